//===- ActivationDraft.h - Builds a moe.activation piece by piece *- C++
//-*-===//

#ifndef MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_ACTIVATIONDRAFT_H
#define MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_ACTIVATIONDRAFT_H

#include "Adjoint.h"
#include "mlir/IR/IRMapping.h"
#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {

/// An activation whose inputs and results are not all known yet.
class ActivationDraft {
public:
  explicit ActivationDraft(Location loc)
      : body(std::make_unique<Block>()), scalars(loc, loc.getContext()) {
    scalars.setInsertionPointToEnd(body.get());
  }

  ScalarBuilder &getScalarBuilder() { return scalars; }

  /// Returns the region's arguments for the input: two for a pair, else one.
  SmallVector<Value, 2> addInput(Value tensor, Role role);

  /// Adds the inputs and the ops of `op`, and maps its scalars to their copies.
  IRMapping addCopyOf(ActivationOp op);

  /// Returns the result's index.
  unsigned addResult(Type type, Role role, ValueRange values);

  /// Creates the op, without dead or repeated scalar ops, and without inputs
  /// that it does not read, unless one has to set the grid. Ends the draft.
  ActivationOp finish(OpBuilder &builder, Value groups,
                      IntegerAttr interleave = {});

private:
  struct Input {
    Value tensor;
    Role role;
    SmallVector<Value, 2> arguments;
  };

  void dropUnreadInputs();

  std::unique_ptr<Block> body;
  ScalarBuilder scalars;
  SmallVector<Input> inputs;
  SmallVector<Type> resultTypes;
  SmallVector<Role> resultRoles;
  SmallVector<Value> yielded;
};

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_TRANSFORMS_DIFFERENTIATE_ACTIVATIONDRAFT_H
