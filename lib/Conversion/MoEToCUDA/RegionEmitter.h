//===- RegionEmitter.h - Prints a scalar region as CUDA ---------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_MOETOCUDA_REGIONEMITTER_H
#define MOEFUSE_LIB_CONVERSION_MOETOCUDA_REGIONEMITTER_H

#include "mlir/IR/Block.h"

#include <string>

namespace mlir::moe {

/// The statements of `void apply(const float *in, float *out)`, one a line.
/// Only what the terminator needs is computed. Names are generated and
/// constants are bit patterns, so equal regions give equal text and none of it
/// is the user's. Fails with a diagnostic on an op that has no CUDA form.
FailureOr<SmallVector<std::string>> emitRegion(Block &body);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CONVERSION_MOETOCUDA_REGIONEMITTER_H
