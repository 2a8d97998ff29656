//===- FreeTemporaries.cpp - Frees each buffer after its last use ---------===//

#include "moefuse/Conversion/MoEToCPU/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::moe {
#define GEN_PASS_DEF_FREETEMPORARIESPASS
#include "moefuse/Conversion/MoEToCPU/Passes.h.inc"
} // namespace mlir::moe

using namespace mlir;

/// The last op of its block that uses `alloc` or a view of it, at any depth.
static Operation *findLastUser(memref::AllocOp alloc,
                               const BufferViewFlowAnalysis &views) {
  Operation *last = alloc;
  for (Value view : views.resolve(alloc)) {
    // The analysis takes even the status of a call for a view of its operands.
    if (!isa<BaseMemRefType>(view.getType()))
      continue;
    for (Operation *user : view.getUsers())
      if (Operation *outer = alloc->getBlock()->findAncestorOpInBlock(*user);
          outer && last->isBeforeInBlock(outer))
        last = outer;
  }
  return last;
}

static void freeTemporaries(func::FuncOp function) {
  // All are found first, since an insertion may renumber the whole block.
  BufferViewFlowAnalysis views(function);
  SmallVector<std::pair<memref::AllocOp, Operation *>> lastUsers;
  for (auto alloc : function.getOps<memref::AllocOp>())
    lastUsers.emplace_back(alloc, findLastUser(alloc, views));

  OpBuilder builder(function.getContext());
  for (auto [alloc, last] : lastUsers) {
    if (isa<func::ReturnOp>(last))
      continue;
    builder.setInsertionPointAfter(last);
    Operation *dealloc =
        memref::DeallocOp::create(builder, alloc.getLoc(), alloc);
    for (Operation *op : {alloc.getOperation(), dealloc})
      op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                  builder.getUnitAttr());
  }
}

namespace {

struct FreeTemporaries : moe::impl::FreeTemporariesPassBase<FreeTemporaries> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock())
        freeTemporaries(function);
  }
};

} // namespace
