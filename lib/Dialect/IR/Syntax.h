//===- Syntax.h - What the custom parsers share -----------------*- C++ -*-===//

#ifndef MOEFUSE_LIB_DIALECT_IR_SYNTAX_H
#define MOEFUSE_LIB_DIALECT_IR_SYNTAX_H

#include "mlir/IR/OpImplementation.h"

namespace mlir::moe {

class FormatAttr;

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

/// `%groups : !moe.groups<count>`.
ParseResult parseGroups(OpAsmParser &parser,
                        std::optional<OpAsmParser::UnresolvedOperand> &groups,
                        Type &type);
void printGroups(OpAsmPrinter &printer, Operation *op, Value groups, Type type);

/// `%routing : !moe.routing<k>`.
ParseResult parseRouting(OpAsmParser &parser,
                         OpAsmParser::UnresolvedOperand &routing, Type &type);
void printRouting(OpAsmPrinter &printer, Operation *op, Value routing,
                  Type type);

/// A format within a type or a recipe: a name, `<fields>`, or a whole attribute
/// such as an alias.
ParseResult parseNestedFormat(AsmParser &parser, FormatAttr &format);
void printNestedFormat(AsmPrinter &printer, FormatAttr format);

} // namespace mlir::moe

#endif // MOEFUSE_LIB_DIALECT_IR_SYNTAX_H
