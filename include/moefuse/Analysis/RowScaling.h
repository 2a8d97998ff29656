//===- RowScaling.h - Finds activations that only scale rows ----*- C++ -*-===//

#ifndef MOEFUSE_ANALYSIS_ROWSCALING_H
#define MOEFUSE_ANALYSIS_ROWSCALING_H

#include "moefuse/Dialect/IR/MoE.h"

#include <optional>

namespace mlir::moe {

/// An activation that multiplies each row of one matrix by a factor, or clears
/// it, as its `row` inputs say.
struct RowScaling {
  ActivationOp op;
  /// The region's argument for the matrix.
  BlockArgument element;
  /// The region's ops that round the scaled element to the matrix's own type,
  /// or widen it again.
  SmallVector<Operation *, 2> roundings;
};

std::optional<RowScaling> matchRowScaling(ActivationOp op);

} // namespace mlir::moe

#endif // MOEFUSE_ANALYSIS_ROWSCALING_H
