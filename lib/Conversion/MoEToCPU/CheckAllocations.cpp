//===- CheckAllocations.cpp - Fails a call that lacks memory --------------===//

#include "CheckAllocations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Dominance.h"
#include "moefuse/Runtime/ABI.h"

using namespace mlir;

/// For each of `allocs`, the others that are sure to be held when it runs.
static SmallVector<SmallVector<Value>>
findHeldBuffers(ArrayRef<memref::AllocOp> allocs) {
  DominanceInfo dominance;
  PostDominanceInfo postDominance;
  SmallVector<SmallVector<Value>> held(allocs.size());
  for (memref::AllocOp buffer : allocs) {
    auto deallocs = llvm::filter_to_vector(buffer->getUsers(),
                                           llvm::IsaPred<memref::DeallocOp>);
    if (deallocs.size() != 1)
      continue;
    for (auto [index, alloc] : llvm::enumerate(allocs))
      if (dominance.properlyDominates(buffer.getOperation(), alloc) &&
          !dominance.dominates(deallocs.front(), alloc) &&
          postDominance.postDominates(deallocs.front(), alloc))
        held[index].push_back(buffer);
  }
  return held;
}

/// Goes on from `alloc` only if its address is not null.
static void branchIfNull(memref::AllocOp alloc, Block *failure) {
  Block *block = alloc->getBlock();
  Block *rest = block->splitBlock(alloc->getNextNode());
  auto builder = ImplicitLocOpBuilder::atBlockEnd(alloc.getLoc(), block);
  Value address =
      memref::ExtractAlignedPointerAsIndexOp::create(builder, alloc);
  Value null = arith::ConstantIndexOp::create(builder, 0);
  Value isNull =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, address, null);
  cf::CondBranchOp::create(builder, isNull, failure, rest);
}

void moe::checkAllocations(func::FuncOp function) {
  Region &body = function.getBody();
  auto allocs = llvm::to_vector(body.getOps<memref::AllocOp>());
  if (allocs.empty())
    return;
  SmallVector<SmallVector<Value>> held = findHeldBuffers(allocs);

  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  Block *exit = builder.createBlock(&body, body.end());
  Value status = arith::ConstantIntOp::create(builder, MOEFUSE_RT_FAILED, 32);
  func::ReturnOp::create(builder, status);

  // A block frees one buffer and goes on to the next. Failures share the tails
  // of these chains, which keeps the code linear in the number of buffers.
  DenseMap<std::pair<Value, Block *>, Block *> cleanups;
  for (auto [alloc, buffers] : llvm::zip_equal(allocs, held)) {
    Block *next = exit;
    for (Value buffer : buffers) {
      Block *&cleanup = cleanups[{buffer, next}];
      if (!cleanup) {
        cleanup = builder.createBlock(next);
        memref::DeallocOp::create(builder, buffer);
        cf::BranchOp::create(builder, next);
      }
      next = cleanup;
    }
    branchIfNull(alloc, next);
  }
}
