//===- BiasGradient.h - Recognizes a bias's gradient ------------*- C++ -*-===//

#ifndef MOEFUSE_ANALYSIS_BIASGRADIENT_H
#define MOEFUSE_ANALYSIS_BIASGRADIENT_H

#include "moefuse/Dialect/IR/MoE.h"

#include <optional>

namespace mlir::moe {

/// The sum over each group's rows of `gradient`, each row times its `scale`
/// unless that is null.
struct BiasGradient {
  Value gradient, scale;
};

/// Matches an activation that computes this and nothing else.
std::optional<BiasGradient> matchBiasGradient(ActivationOp op);

} // namespace mlir::moe

#endif // MOEFUSE_ANALYSIS_BIASGRADIENT_H
