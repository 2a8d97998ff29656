//===- LowerTables.cpp - moe.groups and moe.route as runtime calls --------===//

#include "Lowerings.h"
#include "moefuse/Conversion/Entry/Entry.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::moe;

/// Calls a function of the runtime that returns a status, and declares it.
static Value callRuntime(TensorBuilder &builder, StringRef name,
                         ValueRange arguments) {
  auto module = builder.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto callee = module.lookupSymbol<func::FuncOp>(name);
  if (!callee) {
    auto atStart = OpBuilder::atBlockBegin(module.getBody());
    callee = func::FuncOp::create(
        atStart, module.getLoc(), name,
        builder.getFunctionType(arguments.getTypes(), builder.getI32Type()));
    callee.setPrivate();
    callee->setAttr("llvm.bareptr", builder.getUnitAttr());
  }
  return func::CallOp::create(builder, callee, arguments).getResult(0);
}

/// Under llvm.bareptr, a memref of rank 0 is passed as a C pointer.
static Value getAddress(TensorBuilder &builder, Value buffer) {
  auto type = MemRefType::get({}, getElementTypeOrSelf(buffer));
  return memref::ReinterpretCastOp::create(builder, type, buffer, /*offset=*/0,
                                           /*sizes=*/ArrayRef<int64_t>(),
                                           /*strides=*/ArrayRef<int64_t>());
}

static Value constant(TensorBuilder &builder, int64_t value, unsigned bits) {
  return arith::ConstantIntOp::create(builder, value, bits);
}

static Value toI64(TensorBuilder &builder, Value index) {
  return arith::IndexCastOp::create(builder, builder.getI64Type(), index);
}

/// A contiguous buffer. `rows` is its first extent, if `type` leaves that open.
static Value allocate(TensorBuilder &builder, RankedTensorType type,
                      Value rows = {}) {
  return memref::AllocOp::create(
      builder, MemRefType::get(type.getShape(), type.getElementType()),
      type.isDynamicDim(0) ? ValueRange(rows) : ValueRange());
}

/// Copies a tensor of integers into a contiguous buffer of i64.
static Value widen(TensorBuilder &builder, Value source) {
  Type i64 = builder.getI64Type();
  auto sizes = tensor::getMixedSizes(builder, builder.getLoc(), source);
  Value buffer =
      allocate(builder, cast<RankedTensorType>(source.getType()).clone(i64),
               dyn_cast<Value>(sizes.front()));
  Value widened =
      linalg::CopyOp::create(builder, source, builder.empty(sizes, i64))
          .getResult(0);
  bufferization::MaterializeInDestinationOp::create(
      builder, Type(), widened, buffer, /*restrict=*/true, /*writable=*/true);
  return buffer;
}

Tables moe::computeSpans(TensorBuilder &builder, GroupsType type, Value source,
                         GroupsEncoding encoding, OpFoldResult rows) {
  Value rowCount = builder.index(rows);
  Value numbers = widen(builder, source);
  Value spans = allocate(builder, getStorageType(type));
  SmallVector<Value> arguments = {getAddress(builder, numbers),
                                  constant(builder, type.getCount(), 64)};
  if (!type.isMasked())
    arguments.push_back(
        constant(builder, encoding == GroupsEncoding::Ends, 32));
  arguments.append({toI64(builder, rowCount), getAddress(builder, spans)});
  Value status = callRuntime(builder,
                             type.isMasked() ? "moefuse_rt_host_masked_groups"
                                             : "moefuse_rt_host_groups",
                             arguments);
  return {builder.view(spans), Value(), status};
}

Tables moe::lowerRoute(TensorBuilder &builder, RouteOp op) {
  GroupsType groupsType = op.getGroups().getType();
  RoutingType routingType = op.getRouting().getType();
  Value tokens = builder.index(builder.getRows(op.getIds()));
  Value ids = widen(builder, op.getIds());
  Value spans = allocate(builder, getStorageType(groupsType));
  Value routing = allocate(builder, getStorageType(routingType), tokens);
  Value status =
      callRuntime(builder, "moefuse_rt_host_route",
                  {getAddress(builder, ids), toI64(builder, tokens),
                   constant(builder, routingType.getTopK(), 64),
                   constant(builder, groupsType.getCount(), 64),
                   getAddress(builder, spans), getAddress(builder, routing)});
  return {builder.view(spans), builder.view(routing), status};
}
