//===- Logistic.h - Recognizes the logistic function ------------*- C++ -*-===//

#ifndef MOEFUSE_ANALYSIS_LOGISTIC_H
#define MOEFUSE_ANALYSIS_LOGISTIC_H

#include "mlir/IR/Value.h"

#include <optional>

namespace mlir::moe {

/// `numerator / (1 + exp(exponent))`, that is `numerator * σ(-exponent)`.
struct Logistic {
  Value numerator, exponent;
};

/// The math dialect has no op for σ. Taken op by op it is slower, and its
/// derivative is NaN where exp overflows.
std::optional<Logistic> matchLogistic(Value value);

} // namespace mlir::moe

#endif // MOEFUSE_ANALYSIS_LOGISTIC_H
