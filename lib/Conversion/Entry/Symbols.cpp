//===- Symbols.cpp - Runtime/ABI.h in the LLVM dialect --------------------===//

#include "moefuse/Analysis/Names.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Runtime/ABI.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::moe;

static Type getPointerType(OpBuilder &builder) {
  return builder.getType<LLVM::LLVMPointerType>();
}

static Block *createSymbol(OpBuilder &builder, Location loc, const Twine &name,
                           Type result, size_t pointers) {
  auto type = LLVM::LLVMFunctionType::get(
      result, SmallVector<Type>(pointers, getPointerType(builder)));
  auto function = LLVM::LLVMFuncOp::create(builder, loc, name.str(), type);
  Block *body = function.addEntryBlock(builder);
  builder.setInsertionPointToStart(body);
  return body;
}

Block *moe::createEntry(OpBuilder &builder, Location loc, StringRef name) {
  return createSymbol(builder, loc, getCSymbol(name), builder.getI32Type(),
                      /*pointers=*/3);
}

Block *moe::createWorkspaceSize(OpBuilder &builder, Location loc,
                                StringRef name) {
  return createSymbol(builder, loc, getCSymbol(name) + "_workspace_size",
                      builder.getI64Type(), /*pointers=*/1);
}

void moe::returnIfFailed(OpBuilder &builder, Location loc, Value status) {
  Block *current = builder.getInsertionBlock();
  Block *onFailure = builder.createBlock(current->getParent());
  LLVM::ReturnOp::create(builder, loc, status);
  Block *onSuccess = builder.createBlock(current->getParent());

  builder.setInsertionPointToEnd(current);
  Value ok = LLVM::ConstantOp::create(builder, loc,
                                      builder.getI32IntegerAttr(MOEFUSE_RT_OK));
  Value isOk =
      LLVM::ICmpOp::create(builder, loc, LLVM::ICmpPredicate::eq, status, ok);
  LLVM::CondBrOp::create(builder, loc, isOk, onSuccess, onFailure);
  builder.setInsertionPointToEnd(onSuccess);
}

//===----------------------------------------------------------------------===//
// TensorDescriptor
//===----------------------------------------------------------------------===//

constexpr int32_t kDataField = 0, kSizesField = 1, kStridesField = 2;

Type TensorDescriptor::getType(MLIRContext *context) {
  Type extents = LLVM::LLVMArrayType::get(IntegerType::get(context, 64),
                                          MOEFUSE_RT_MAX_RANK);
  return LLVM::LLVMStructType::getLiteral(
      context, {LLVM::LLVMPointerType::get(context), extents, extents});
}

static Value getAddress(OpBuilder &builder, Location loc, Value array,
                        ArrayRef<LLVM::GEPArg> path) {
  return LLVM::GEPOp::create(builder, loc, getPointerType(builder),
                             TensorDescriptor::getType(builder.getContext()),
                             array, path);
}

Value TensorDescriptor::loadData(OpBuilder &builder, Location loc) const {
  return LLVM::LoadOp::create(
      builder, loc, getPointerType(builder),
      getAddress(builder, loc, array, {index, kDataField}));
}

Value TensorDescriptor::loadSize(OpBuilder &builder, Location loc,
                                 int32_t dim) const {
  return LLVM::LoadOp::create(
      builder, loc, builder.getI64Type(),
      getAddress(builder, loc, array, {index, kSizesField, dim}));
}

Value TensorDescriptor::loadStride(OpBuilder &builder, Location loc,
                                   int32_t dim) const {
  return LLVM::LoadOp::create(
      builder, loc, builder.getI64Type(),
      getAddress(builder, loc, array, {index, kStridesField, dim}));
}

void TensorDescriptor::store(OpBuilder &builder, Location loc, Value data,
                             ValueRange sizes, ValueRange strides) const {
  LLVM::StoreOp::create(builder, loc, data,
                        getAddress(builder, loc, array, {index, kDataField}));
  Value zero =
      LLVM::ConstantOp::create(builder, loc, builder.getI64IntegerAttr(0));
  for (auto [field, values] :
       {std::pair(kSizesField, sizes), std::pair(kStridesField, strides)})
    for (unsigned dim = 0; dim < MOEFUSE_RT_MAX_RANK; ++dim)
      LLVM::StoreOp::create(
          builder, loc, dim < values.size() ? values[dim] : zero,
          getAddress(builder, loc, array,
                     {index, field, static_cast<int32_t>(dim)}));
}

void TensorDescriptor::copyFrom(OpBuilder &builder, Location loc,
                                TensorDescriptor source) const {
  Value to = getAddress(builder, loc, array, {index});
  Value from = getAddress(builder, loc, source.array, {source.index});
  LLVM::MemcpyInlineOp::create(
      builder, loc, to, from,
      builder.getI64IntegerAttr(sizeof(moefuse_rt_tensor)),
      /*isVolatile=*/false);
}
