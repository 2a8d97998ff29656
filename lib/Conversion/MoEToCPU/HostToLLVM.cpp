//===- HostToLLVM.cpp - Lowers CPU code to LLVM and the C ABI -------------===//

#include "CheckAllocations.h"
#include "OutlineLoops.h"
#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Conversion/MoEToCPU/Passes.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Runtime/ABI.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::moe {
#define GEN_PASS_DEF_HOSTTOLLVMPASS
#include "moefuse/Conversion/MoEToCPU/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using namespace mlir::moe;

static bool fitsDescriptor(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.getRank() <= MOEFUSE_RT_MAX_RANK &&
         buffer.isStrided() && !buffer.getMemorySpace() &&
         buffer.getElementType().isIntOrFloat();
}

/// Whether this is a memref of matrices, which is only ever loaded from.
static bool isExpertTable(Value argument) {
  auto table = dyn_cast<MemRefType>(argument.getType());
  return table && table.getRank() == 1 &&
         fitsDescriptor(table.getElementType()) &&
         cast<MemRefType>(table.getElementType()).getRank() == 2 &&
         llvm::all_of(argument.getUsers(), llvm::IsaPred<memref::LoadOp>);
}

/// A memref at `data`, with the dimensions of `tensor` from `firstDim` on.
static Value loadMemRef(OpBuilder &builder, Location loc,
                        const LLVMTypeConverter &converter, MemRefType type,
                        Value data, TensorDescriptor tensor, int32_t firstDim) {
  Value offset =
      LLVM::ConstantOp::create(builder, loc, builder.getI64IntegerAttr(0));
  SmallVector<Value> fields = {data, data, offset};
  for (int32_t dim = 0; dim < type.getRank(); ++dim)
    fields.push_back(tensor.loadSize(builder, loc, firstDim + dim));
  for (int32_t dim = 0; dim < type.getRank(); ++dim)
    fields.push_back(tensor.loadStride(builder, loc, firstDim + dim));
  Value packed = MemRefDescriptor::pack(builder, loc, converter, type, fields);
  return UnrealizedConversionCastOp::create(builder, loc, type, packed)
      .getResult(0);
}

/// Replaces the uses of an argument with what `load` builds before each
/// outermost op that has any. So no value lives through a long function.
static void loadAtUses(Value argument, function_ref<Value(OpBuilder &)> load) {
  DenseMap<Operation *, Value> loaded;
  for (OpOperand &use : llvm::make_early_inc_range(argument.getUses())) {
    Operation *outer =
        argument.getParentRegion()->findAncestorOpInRegion(*use.getOwner());
    OpBuilder builder(outer);
    Value &value = loaded[outer];
    if (!value)
      value = load(builder);
    use.set(value);
  }
}

/// The caller's table holds bare addresses, so each load builds its memref.
static void replaceExpertLoads(Value table, const LLVMTypeConverter &converter,
                               TensorDescriptor tensor) {
  for (Operation *user : llvm::make_early_inc_range(table.getUsers())) {
    auto load = cast<memref::LoadOp>(user);
    OpBuilder builder(load);
    Location loc = load.getLoc();
    Value addresses = tensor.loadData(builder, loc);
    Type pointer = addresses.getType();
    Value expert = arith::IndexCastOp::create(
        builder, loc, builder.getI64Type(), load.getIndices().front());
    Value data = LLVM::LoadOp::create(
        builder, loc, pointer,
        LLVM::GEPOp::create(builder, loc, pointer, pointer, addresses, expert));
    load.replaceAllUsesWith(loadMemRef(builder, loc, converter,
                                       cast<MemRefType>(load.getType()), data,
                                       tensor, /*firstDim=*/1));
    load.erase();
  }
}

/// Makes a public function take one array of moefuse_rt_tensor.
static LogicalResult takeDescriptors(func::FuncOp function,
                                     const LLVMTypeConverter &converter) {
  auto isBuffer = [](Value argument) {
    return fitsDescriptor(argument.getType()) || isExpertTable(argument);
  };
  if (function.isExternal() ||
      !llvm::all_of(function.getArguments(), isBuffer) ||
      function.getNumResults() != 1 ||
      !function.getResultTypes().front().isSignlessInteger(32))
    return function.emitOpError("expects memrefs in and an i32 status out, as "
                                "moe-bufferize-entries makes, but got ")
           << function.getFunctionType();

  Location loc = function.getLoc();
  Block &body = function.front();
  SmallVector<BlockArgument> buffers(body.getArguments());
  Value tensors =
      body.addArgument(LLVM::LLVMPointerType::get(function.getContext()), loc);
  for (auto [index, buffer] : llvm::enumerate(buffers)) {
    TensorDescriptor tensor(tensors, static_cast<int32_t>(index));
    auto type = cast<MemRefType>(buffer.getType());
    if (isExpertTable(buffer))
      replaceExpertLoads(buffer, converter, tensor);
    else
      loadAtUses(buffer, [&](OpBuilder &builder) {
        return loadMemRef(builder, loc, converter, type,
                          tensor.loadData(builder, loc), tensor,
                          /*firstDim=*/0);
      });
  }
  body.eraseArguments(0, buffers.size());
  function.setType(FunctionType::get(function.getContext(), tensors.getType(),
                                     function.getResultTypes()));
  return success();
}

/// Moves the body of such a function into its C entry.
static void replaceBySymbols(func::FuncOp function) {
  OpBuilder builder(function);
  Location loc = function.getLoc();
  // Temporaries come from malloc.
  createWorkspaceSize(builder, loc, function.getName());
  Value noBytes =
      LLVM::ConstantOp::create(builder, loc, builder.getI64IntegerAttr(0));
  LLVM::ReturnOp::create(builder, loc, noBytes);

  builder.setInsertionPoint(function);
  Block *entry = createEntry(builder, loc, function.getName());
  // It does little but allocate and call, and may be too long for LLVM's
  // passes.
  auto symbol = cast<LLVM::LLVMFuncOp>(entry->getParentOp());
  symbol.setNoInline(true);
  symbol.setOptimizeNone(true);
  function.getArgument(0).replaceAllUsesWith(entry->getArgument(0));
  Region &body = function.getBody();
  entry->getOperations().splice(entry->end(), body.front().getOperations());
  body.front().erase();
  Region &target = *entry->getParent();
  target.getBlocks().splice(target.end(), body.getBlocks());
  function.erase();

  for (Block &block : target)
    if (auto exit = dyn_cast<func::ReturnOp>(block.getTerminator())) {
      builder.setInsertionPoint(exit);
      LLVM::ReturnOp::create(builder, exit.getLoc(), exit.getOperands());
      exit.erase();
    }
}

/// As upstream's convert-scf-to-cf, but from the last op to the first. Each
/// loop moves the rest of its block to a new one, and this keeps that short.
static LogicalResult lowerLoops(ModuleOp module) {
  SmallVector<Operation *> ops;
  for (auto function : module.getOps<func::FuncOp>())
    for (Operation &op : function.getOps())
      if (op.getNumRegions() > 0)
        ops.push_back(&op);
  std::reverse(ops.begin(), ops.end());

  ConversionTarget target(*module.getContext());
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  target.addIllegalOp<scf::ForOp, scf::IfOp>();
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  return applyPartialConversion(ops, target, std::move(patterns));
}

/// uitofp to bf16 → truncf (uitofp to f32), which is then expanded.
static LogicalResult convertThroughF32(arith::UIToFPOp op,
                                       PatternRewriter &rewriter) {
  Value wide = arith::UIToFPOp::create(rewriter, op.getLoc(),
                                       rewriter.getF32Type(), op.getIn());
  rewriter.replaceOpWithNewOp<arith::TruncFOp>(op, op.getType(), wide);
  return success();
}

/// Rewrites the ops whose usual lowering will not do. It spells expm1 and log1p
/// with exp and log, which is imprecise near 0, and has LLVM round to bf16 by a
/// call that older versions of libgcc lack.
static LogicalResult expandScalarOps(ModuleOp module) {
  MLIRContext *context = module.getContext();
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  target.addIllegalOp<math::ErfOp, math::ExpM1Op, math::Log1pOp>();
  target.addDynamicallyLegalOp<arith::TruncFOp, arith::UIToFPOp>(
      [](Operation *op) { return !op->getResult(0).getType().isBF16(); });
  target.addDynamicallyLegalOp<arith::ExtFOp>(
      [](arith::ExtFOp op) { return !op.getIn().getType().isBF16(); });

  RewritePatternSet patterns(context);
  populateMathToLibmConversionPatterns(patterns);
  arith::populateExpandBFloat16Patterns(patterns);
  patterns.add(convertThroughF32);
  return applyPartialConversion(module, target, std::move(patterns));
}

namespace {

struct HostToLLVM : moe::impl::HostToLLVMPassBase<HostToLLVM> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    // Tools without the moe dialect must be able to read the result.
    module->removeAttr(TargetAttr::moduleAttrName);
    LLVMTypeConverter converter(&getContext());
    // Once its conversions are expanded, bf16 is only stored. LLVM would round
    // even a value that it merely passes between blocks, by a libgcc call.
    converter.addConversion([](BFloat16Type type) {
      return IntegerType::get(type.getContext(), 16);
    });
    auto entries = llvm::filter_to_vector(
        module.getOps<func::FuncOp>(),
        [](func::FuncOp function) { return function.isPublic(); });
    for (func::FuncOp entry : entries)
      if (failed(takeDescriptors(entry, converter)))
        return signalPassFailure();
    SmallVector<func::FuncOp> loops = outlineLoops(entries);
    if (failed(lowerLoops(module)))
      return signalPassFailure();
    llvm::for_each(llvm::concat<func::FuncOp>(entries, loops),
                   checkAllocations);
    llvm::for_each(entries, replaceBySymbols);
    if (failed(expandScalarOps(module)))
      return signalPassFailure();

    RewritePatternSet patterns(&getContext());
    arith::populateArithToLLVMConversionPatterns(converter, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
    populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
    populateFuncToLLVMConversionPatterns(converter, patterns);
    populateMathToLLVMConversionPatterns(converter, patterns);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    if (failed(applyFullConversion(module, target, std::move(patterns))))
      return signalPassFailure();

    SmallVector<UnrealizedConversionCastOp> casts;
    module.walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
    reconcileUnrealizedCasts(casts);
  }
};

} // namespace
