//===- BiasGradient.cpp - Recognizes a bias's gradient --------------------===//

#include "moefuse/Analysis/BiasGradient.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::moe;

/// The input with this role that `scalar` stands for, or null.
static Value findInput(ActivationOp op, Value scalar, Role role) {
  for (auto [index, input] : llvm::enumerate(op.getInputs()))
    if (op.getInputRole(index) == role &&
        op.getInputArguments(index).front() == scalar)
      return input;
  return {};
}

std::optional<BiasGradient> moe::matchBiasGradient(ActivationOp op) {
  if (op.getNumResults() != 1 || op.getResultRole(0) != Role::Group)
    return std::nullopt;
  Value term = op.getYieldedValues(0).front();
  if (Value gradient = findInput(op, term, Role::Each))
    return BiasGradient{gradient, Value()};

  auto product = term.getDefiningOp<arith::MulFOp>();
  if (!product)
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    Value gradient = findInput(op, product.getOperand(side), Role::Each);
    Value scale = findInput(op, product.getOperand(1 - side), Role::Row);
    if (gradient && scale)
      return BiasGradient{gradient, scale};
  }
  return std::nullopt;
}
