//===- Copies.h - Where backward's copies are made --------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_COPIES_H
#define MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_COPIES_H

#include "Tensors.h"

namespace mlir::moe {

/// Gives each stage that reads a gathered matrix, or a conversion of one, a
/// single op of its own that makes it. May leave dead ops.
void repeatGathers(Block &body, DenseMap<Operation *, Stage> &stages);

/// Chooses the stage of each quantize, dequantize and relayout that the
/// backward pass added to `body`, which holds no dead op. The forward pass
/// takes the first `numArguments` of its arguments.
void placeCopies(Block &body, unsigned numArguments,
                 DenseMap<Operation *, Stage> &stages);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_COPIES_H
