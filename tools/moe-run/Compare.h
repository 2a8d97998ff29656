//===- Compare.h - Measures a result against its reference ------*- C++ -*-===//

#ifndef MOEFUSE_TOOLS_MOE_RUN_COMPARE_H
#define MOEFUSE_TOOLS_MOE_RUN_COMPARE_H

#include "Tensor.h"

namespace mlir::moe {

/// The relative error allowed to a computation that rounds to `type`.
double getTolerance(DataType type);

/// Values of ‖got − want‖ / ‖want‖. They are infinite where `want` is zero
/// throughout and `got` is not, and where only one of the two is finite.
struct Comparison {
  double whole = 0;
  double worstTile = 0;
  /// The first element of the worst tile.
  SmallVector<int64_t, 3> corner;
  /// Elements of `want` that are not finite, which the norms leave out.
  int64_t nonFinite = 0;
};

/// The tensors have one shape, and count as matrices of their rows. One of rank
/// 3 is a matrix for each expert, and no tile spans two of them.
Comparison compare(const Tensor &got, const Tensor &want);

} // namespace mlir::moe

#endif // MOEFUSE_TOOLS_MOE_RUN_COMPARE_H
