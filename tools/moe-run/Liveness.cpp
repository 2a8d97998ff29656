//===- Liveness.cpp - Which values a block's results depend on ------------===//

#include "Liveness.h"

#include "mlir/Interfaces/CallInterfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "moefuse/Dialect/IR/MoE.h"

using namespace mlir;
using namespace mlir::moe;

Block *moe::getCalledBlock(Operation *op) {
  auto call = dyn_cast<CallOpInterface>(op);
  auto callee = dyn_cast_if_present<FunctionOpInterface>(
      call ? call.resolveCallable() : nullptr);
  return callee && callee.getFunctionBody().hasOneBlock() ? &callee.front()
                                                          : nullptr;
}

bool Liveness::isAnyLive(ValueRange values) const {
  return llvm::any_of(values,
                      [&](Value value) { return live.contains(value); });
}

BitVector Liveness::getLiveResults(Operation *op) const {
  BitVector results;
  for (Value result : op->getResults())
    results.push_back(live.contains(result));
  return results;
}

void Liveness::add(Block &block, const BitVector &wanted) {
  for (unsigned index : wanted.set_bits())
    live.insert(block.getTerminator()->getOperand(index));
  for (Operation &op : llvm::reverse(block))
    if (isAnyLive(op.getResults()))
      addOperands(&op);
}

void Liveness::addOperands(Operation *op) {
  BitVector results = getLiveResults(op);
  if (auto fused = dyn_cast<FusedOp>(op))
    return add(*fused.getBody(), results);
  if (Block *callee = getCalledBlock(op)) {
    Liveness inside(*callee, results);
    for (auto [argument, operand] :
         llvm::zip_equal(callee->getArguments(),
                         cast<CallOpInterface>(op).getArgOperands()))
      if (inside.isAnyLive(argument))
        live.insert(operand);
    return;
  }
  auto activation = dyn_cast<ActivationOp>(op);
  if (!activation)
    return live.insert_range(op->getOperands());

  BitVector scalars;
  for (unsigned index = 0; index < results.size(); ++index)
    scalars.resize(scalars.size() + activation.getYieldedValues(index).size(),
                   results[index]);
  add(*activation.getBody(), scalars);

  // If it reads no input like the one that sets the grid, that one stays.
  unsigned count = activation.getInputs().size();
  unsigned grid = activation.getGridInput().getOperandNumber();
  auto isRead = [&](unsigned index) {
    return isAnyLive(activation.getInputArguments(index));
  };
  if (llvm::none_of(llvm::seq(count), [&](unsigned index) {
        return isRead(index) && coversGrid(activation.getInputRole(index)) ==
                                    coversGrid(activation.getInputRole(grid));
      }))
    live.insert_range(activation.getInputArguments(grid));
  for (OpOperand &use : op->getOpOperands())
    if (use.getOperandNumber() >= count || isRead(use.getOperandNumber()))
      live.insert(use.get());
}
