//===- CheckAllocations.cpp - Fails a call that lacks memory --------------===//

#include "CheckAllocations.h"
#include "OutlineLoops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/RegionGraphTraits.h"
#include "moefuse/Runtime/ABI.h"
#include "llvm/ADT/PostOrderIterator.h"

#include <map>

using namespace mlir;

static bool mayFail(Operation *op) {
  return isa<memref::AllocOp>(op) || moe::callsOutlinedLoop(op);
}

namespace {

/// A stack of buffers. Equal stacks are one object, so failures share the tails
/// of their cleanups, which keeps the code linear in the number of buffers.
struct Held {
  Value top;
  Held *rest;
  /// Frees `top`, and goes on to the cleanup of `rest`.
  Block *cleanup = nullptr;
};

/// Finds the buffers that are sure to be held at each op that may fail.
class HeldBuffers {
public:
  explicit HeldBuffers(Region &body);

  Held *lookup(Operation *op) const { return atOp.lookup(op); }

private:
  /// What is held at some point: `stack` less `freed`. Only an op that may fail
  /// settles that, since several buffers are often freed in a row.
  struct State {
    Held *stack = nullptr;
    SmallPtrSet<Value, 4> freed;
  };

  Held *push(Value buffer, Held *rest) {
    auto key = std::pair(buffer.getAsOpaquePointer(), rest);
    return &stacks.try_emplace(key, Held{buffer, rest}).first->second;
  }
  void settle(State &state);
  bool isAlwaysFreed(Value buffer) const;
  void visit(Operation &op, State &state);

  PostDominanceInfo postDominance;
  std::map<std::pair<void *, Held *>, Held> stacks;
  DenseMap<Operation *, Held *> atOp;
};

} // namespace

void HeldBuffers::settle(State &state) {
  SmallVector<Value> kept;
  for (; !state.freed.empty(); state.stack = state.stack->rest)
    if (!state.freed.erase(state.stack->top))
      kept.push_back(state.stack->top);
  for (Value buffer : llvm::reverse(kept))
    state.stack = push(buffer, state.stack);
}

/// Whether it is an allocation that one op frees, on every path.
bool HeldBuffers::isAlwaysFreed(Value buffer) const {
  auto alloc = buffer.getDefiningOp<memref::AllocOp>();
  auto deallocs = llvm::filter_to_vector(buffer.getUsers(),
                                         llvm::IsaPred<memref::DeallocOp>);
  return alloc && deallocs.size() == 1 &&
         postDominance.postDominates(deallocs.front(), alloc);
}

void HeldBuffers::visit(Operation &op, State &state) {
  if (mayFail(&op)) {
    settle(state);
    atOp[&op] = state.stack;
    if (isAlwaysFreed(op.getResult(0)))
      state.stack = push(op.getResult(0), state.stack);
  } else if (auto dealloc = dyn_cast<memref::DeallocOp>(op);
             dealloc && isAlwaysFreed(dealloc.getMemref())) {
    state.freed.insert(dealloc.getMemref());
  }
}

HeldBuffers::HeldBuffers(Region &body) {
  DominanceInfo dominance;
  DenseMap<Block *, State> atEnd;
  for (Block *block : llvm::ReversePostOrderTraversal<Region *>(&body)) {
    State state;
    if (!block->isEntryBlock())
      state = atEnd.at(dominance.getNode(block)->getIDom()->getBlock());
    for (Operation &op : *block)
      visit(op, state);
    atEnd[block] = std::move(state);
  }
}

/// The block that frees `stack` and then goes on to `exit`.
static Block *getCleanup(Held *stack, Block *exit,
                         ImplicitLocOpBuilder &builder) {
  SmallVector<Held *> missing;
  for (; stack && !stack->cleanup; stack = stack->rest)
    missing.push_back(stack);
  Block *next = stack ? stack->cleanup : exit;
  for (Held *held : llvm::reverse(missing)) {
    held->cleanup = builder.createBlock(next);
    memref::DeallocOp::create(builder, held->top);
    cf::BranchOp::create(builder, next);
    next = held->cleanup;
  }
  return next;
}

/// Whether a buffer's address is null, or a status is not MOEFUSE_RT_OK.
static Value isFailure(ImplicitLocOpBuilder &builder, Value outcome) {
  if (!isa<MemRefType>(outcome.getType())) {
    Value ok = arith::ConstantIntOp::create(builder, MOEFUSE_RT_OK, 32);
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, outcome,
                                 ok);
  }
  Value address =
      memref::ExtractAlignedPointerAsIndexOp::create(builder, outcome);
  Value null = arith::ConstantIndexOp::create(builder, 0);
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, address,
                               null);
}

/// Goes on from `op` only if it succeeded.
static void branchIfFailed(Operation *op, Block *failure) {
  Block *block = op->getBlock();
  Block *rest = block->splitBlock(op->getNextNode());
  auto builder = ImplicitLocOpBuilder::atBlockEnd(op->getLoc(), block);
  cf::CondBranchOp::create(builder, isFailure(builder, op->getResult(0)),
                           failure, rest);
}

void moe::checkAllocations(func::FuncOp function) {
  Region &body = function.getBody();
  auto ops =
      llvm::filter_to_vector(llvm::make_pointer_range(body.getOps()), mayFail);
  if (ops.empty())
    return;
  HeldBuffers held(body);

  ImplicitLocOpBuilder builder(function.getLoc(), function.getContext());
  Block *exit = builder.createBlock(&body, body.end());
  Value status = arith::ConstantIntOp::create(builder, MOEFUSE_RT_FAILED, 32);
  func::ReturnOp::create(builder, status);
  // A split moves the rest of the block, which is short in this order.
  for (Operation *op : llvm::reverse(ops))
    branchIfFailed(op, getCleanup(held.lookup(op), exit, builder));
}
