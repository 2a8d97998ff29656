//===- NamedActivations.h - Shorthand for common regions --------*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_IR_NAMEDACTIVATIONS_H
#define MOEFUSE_LIB_DIALECT_IR_NAMEDACTIVATIONS_H

#include "moefuse/Dialect/IR/MoE.h"

namespace mlir::moe {

struct ActivationDefinition;

/// A name with values for its parameters. It exists only while parsing.
class NamedActivation {
public:
  /// Parses what follows the name: nothing, or `<parameter = value, ...>`.
  static FailureOr<NamedActivation> parse(AsmParser &parser, StringRef name,
                                          SMLoc nameLoc);

  /// Fills the empty region of an op with these roles, or reports that they do
  /// not suit this activation.
  LogicalResult expand(Region &region, Location loc, ArrayRef<Role> inputRoles,
                       ArrayRef<Role> resultRoles) const;

private:
  const ActivationDefinition *definition = nullptr;
  /// In the order of the definition's parameters.
  SmallVector<float> values;
};

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_IR_NAMEDACTIVATIONS_H
