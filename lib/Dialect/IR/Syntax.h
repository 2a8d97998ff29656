//===- Syntax.h - What the custom parsers share -----------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_IR_SYNTAX_H
#define MOEFUSE_LIB_DIALECT_IR_SYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace mlir::moe {

/// Parses an optional attribute dictionary. Left unchecked, one of the op's own
/// attributes with the wrong type would be dropped without a word.
inline ParseResult parseAttributes(OpAsmParser &parser,
                                   OperationState &result) {
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseOptionalAttrDict(result.attributes))
    return failure();
  return result.name.verifyInherentAttrs(result.attributes,
                                         [&] { return parser.emitError(loc); });
}

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_IR_SYNTAX_H
