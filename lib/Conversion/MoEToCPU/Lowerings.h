//===- Lowerings.h - The moe ops as linalg on tensors -----------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H
#define MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H

#include "TensorBuilder.h"
#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {

/// Each builds the values of the op's results. `spans` is the tensor that
/// stands for the op's groups, or null if it has none.
Value lowerLinear(TensorBuilder &builder, GroupedLinearOp op, Value spans);
SmallVector<Value> lowerActivation(TensorBuilder &builder, ActivationOp op,
                                   Value spans);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H
