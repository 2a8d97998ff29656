//===- Masks.h - Which gradients exist only in live rows --------*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_MASKS_H
#define MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_MASKS_H

#include "mlir/IR/Value.h"
#include "llvm/ADT/DenseMap.h"

namespace mlir::moe {

/// An op with masked groups leaves the dead rows of a gradient unwritten, not
/// zero. Whatever is computed from that gradient needs the same groups.
class Masks {
public:
  /// `ops` are those to reverse, last first. Fails with a diagnostic if a
  /// gradient would need masked groups and others too.
  LogicalResult compute(ArrayRef<Operation *> ops,
                        function_ref<bool(Value)> isActive);

  /// The masked groups of a value's gradient or of an op's derivative, or null.
  Value lookup(Value value) const;
  Value lookup(Operation *op) const;

private:
  /// Groups of any kind, or a routing.
  DenseMap<Value, Value> ofValues;
  DenseMap<Operation *, Value> ofOps;
};

/// The masked groups with which some op reads `value`, or null.
Value findMaskOfUses(Value value);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_MASKS_H
