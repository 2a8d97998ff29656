//===- Lowerings.h - The moe ops as linalg on tensors -----------*- C++ -*-===//

#ifndef MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H
#define MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H

#include "TensorBuilder.h"
#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {

/// Each builds the values of the op's results. `spans` is the tensor that
/// stands for the op's groups, or null if it has none.
/// `weight` and `addend` stand for those operands, and are memrefs of matrices
/// if the operands are #moe.per_expert.
Value lowerLinear(TensorBuilder &builder, GroupedLinearOp op, Value spans,
                  Value weight);
SmallVector<Value> lowerActivation(TensorBuilder &builder, ActivationOp op,
                                   Value spans);
Value lowerWgrad(TensorBuilder &builder, GroupedWgradOp op, Value spans,
                 Value addend);

/// Writes a #moe.per_expert result into `destination`, a memref of matrices.
void lowerWgradInto(TensorBuilder &builder, GroupedWgradOp op, Value spans,
                    Value addend, Value destination);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_CONVERSION_MOETOCPU_LOWERINGS_H
