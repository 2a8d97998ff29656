//===- MoE.h - The moe dialect ----------------------------------*- C++ -*-===//

#ifndef MOEFUSE_DIALECT_IR_MOE_H
#define MOEFUSE_DIALECT_IR_MOE_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "moefuse/Dialect/IR/MoEDialect.h.inc"
#include "moefuse/Dialect/IR/MoEEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "moefuse/Dialect/IR/MoEAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "moefuse/Dialect/IR/MoETypes.h.inc"

#define GET_OP_CLASSES
#include "moefuse/Dialect/IR/MoEOps.h.inc"

namespace mlir::moe {

/// Whether `type` is a tensor with the encoding #moe.per_expert.
bool isPerExpert(Type type);

/// Whether a tensor in this role has a value at each point of the grid.
inline bool coversGrid(Role role) {
  return role == Role::Each || role == Role::Pair;
}

/// The groups whose dead rows this use ignores, or null.
Value getGroupsOfUse(OpOperand &use);

/// What a result of a moe.fused is inside it. Any other value is itself.
Value getYielded(Value value);

} // namespace mlir::moe

#endif // MOEFUSE_DIALECT_IR_MOE_H
