//===- RowScaling.cpp - Finds activations that only scale rows ------------===//

#include "moefuse/Analysis/RowScaling.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::moe;

/// Whether `op`, which uses one of `multiples`, makes another such multiple of
/// the element. All other values follow from the row inputs alone.
static bool makesMultiple(Operation *op, const DenseSet<Value> &multiples) {
  if (isa<arith::MulFOp>(op))
    return multiples.contains(op->getOperand(0)) !=
           multiples.contains(op->getOperand(1));
  if (auto quotient = dyn_cast<arith::DivFOp>(op))
    return !multiples.contains(quotient.getRhs());
  if (isa<arith::SelectOp>(op))
    return llvm::all_of(op->getOperands().drop_front(), [&](Value branch) {
      return multiples.contains(branch) ||
             matchPattern(branch, m_AnyZeroFloat());
    });
  return isa<arith::NegFOp>(op);
}

std::optional<RowScaling> moe::matchRowScaling(ActivationOp op) {
  if (op.isMasked() || op.getNumResults() != 1 ||
      op.getResultRole(0) != Role::Each)
    return std::nullopt;
  unsigned matrix = op.getGridInput().getOperandNumber();
  for (unsigned index = 0; index < op.getInputs().size(); ++index)
    if (op.getInputRole(index) != (index == matrix ? Role::Each : Role::Row))
      return std::nullopt;

  RowScaling scaling{op, op.getInputArguments(matrix).front(), {}};
  Type ownType = getElementTypeOrSelf(op.getInputs()[matrix]);
  DenseSet<Value> multiples = {scaling.element};
  auto isMultiple = [&](Value value) { return multiples.contains(value); };
  for (Operation &scalarOp : op.getBody()->without_terminator()) {
    if (llvm::none_of(scalarOp.getOperands(), isMultiple))
      continue;
    Value result = scalarOp.getResult(0);
    if (isa<arith::ExtFOp>(scalarOp) ||
        (isa<arith::TruncFOp>(scalarOp) && result.getType() == ownType))
      scaling.roundings.push_back(&scalarOp);
    else if (!makesMultiple(&scalarOp, multiples))
      return std::nullopt;
    multiples.insert(result);
  }
  if (!isMultiple(op.getYieldedValues(0).front()))
    return std::nullopt;
  return scaling;
}
