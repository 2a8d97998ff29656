//===- BufferizeEntries.cpp - Bufferizes into the caller's buffers --------===//

#include "moefuse/Conversion/Entry/Entry.h"
#include "moefuse/Conversion/MoEToCPU/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::moe {
#define GEN_PASS_DEF_BUFFERIZEENTRIESPASS
#include "moefuse/Conversion/MoEToCPU/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;
using moe::getCallerBufferType;

static void bufferizeSignature(func::FuncOp function) {
  Block &body = function.front();
  auto builder = OpBuilder::atBlockBegin(&body);
  for (BlockArgument argument : body.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type)
      continue;
    argument.setType(getCallerBufferType(type));
    auto tensor = bufferization::ToTensorOp::create(
        builder, argument.getLoc(), type, argument, /*restrict=*/true);
    argument.replaceAllUsesExcept(tensor, tensor);
  }

  Operation *terminator = body.getTerminator();
  builder.setInsertionPoint(terminator);
  SmallVector<Value> scalars;
  for (unsigned index = 0; index < terminator->getNumOperands(); ++index) {
    Value result = terminator->getOperand(index);
    // A returned buffer is a destination already, and takes its result's place.
    if (auto destination = dyn_cast<BlockArgument>(result);
        destination && isa<MemRefType>(result.getType())) {
      result.replaceAllUsesWith(
          body.addArgument(result.getType(), result.getLoc()));
      body.eraseArgument(destination.getArgNumber());
      continue;
    }
    auto type = dyn_cast<RankedTensorType>(result.getType());
    if (!type) {
      scalars.push_back(result);
      continue;
    }
    Location loc = terminator->getLoc();
    bufferization::MaterializeInDestinationOp::create(
        builder, loc, Type(), result,
        body.addArgument(getCallerBufferType(type), loc), /*restrict=*/true,
        /*writable=*/true);
  }
  terminator->setOperands(scalars);
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.setType(builder.getFunctionType(body.getArgumentTypes(),
                                           terminator->getOperandTypes()));
}

static LogicalResult bufferize(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().back()))
    return function.emitOpError("expects one block that ends in func.return");
  bufferizeSignature(function);
  IRRewriter rewriter(function.getContext());
  if (failed(bufferization::eliminateEmptyTensors(rewriter, function)))
    return failure();

  bufferization::OneShotBufferizationOptions options;
  // Aligning by integer arithmetic would hide from LLVM that allocations are
  // distinct, and keep the matmul's sums out of registers.
  options.bufferAlignment = 0;
  // A strided memref.copy would call into MLIR's runner library.
  options.memCpyFn = [](OpBuilder &builder, Location loc, Value from,
                        Value to) {
    linalg::CopyOp::create(builder, loc, from, to);
    return success();
  };
  bufferization::BufferizationState state;
  return bufferization::runOneShotBufferize(function, options, state);
}

namespace {

struct BufferizeEntries
    : moe::impl::BufferizeEntriesPassBase<BufferizeEntries> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic() && failed(bufferize(function)))
        return signalPassFailure();
  }
};

} // namespace
