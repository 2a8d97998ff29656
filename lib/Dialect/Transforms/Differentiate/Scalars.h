//===- Scalars.h - Reverse mode within an activation's region ---*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_SCALARS_H
#define MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_SCALARS_H

#include "Adjoint.h"
#include "llvm/ADT/DenseSet.h"

namespace mlir::moe {

/// An output of a scalar function, and the gradient that arrives at it.
struct Seed {
  Value output, gradient;
};

/// Appends ops to the builder's block, which has no terminator yet, and returns
/// the gradient of each of `inputs`. Leaves dead and repeated ops behind.
SmallVector<Value> differentiateScalars(ScalarBuilder &builder,
                                        ArrayRef<Seed> seeds,
                                        ArrayRef<Value> inputs);

/// `roots` and all that they are computed from.
DenseSet<Value> findSources(ArrayRef<Value> roots);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_SCALARS_H
