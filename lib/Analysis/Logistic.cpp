//===- Logistic.cpp - Recognizes the logistic function --------------------===//

#include "moefuse/Analysis/Logistic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

std::optional<moe::Logistic> moe::matchLogistic(Value value) {
  auto quotient = value.getDefiningOp<arith::DivFOp>();
  if (!quotient)
    return std::nullopt;
  auto sum = quotient.getRhs().getDefiningOp<arith::AddFOp>();
  if (!sum)
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    auto exp = sum->getOperand(side).getDefiningOp<math::ExpOp>();
    if (exp && matchPattern(sum->getOperand(1 - side), m_OneFloat()))
      return Logistic{quotient.getLhs(), exp.getOperand()};
  }
  return std::nullopt;
}
