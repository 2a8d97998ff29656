//===- Syntax.cpp - What the custom parsers share -------------------------===//

#include "Syntax.h"
#include "moefuse/Dialect/IR/MoE.h"

using namespace mlir;

ParseResult
moe::parseGroups(OpAsmParser &parser,
                 std::optional<OpAsmParser::UnresolvedOperand> &groups,
                 Type &type) {
  if (parser.parseOperand(groups.emplace()))
    return failure();
  // Without the type, the op's signature follows, also after a colon.
  if (succeeded(parser.parseOptionalColon()) &&
      failed(parser.parseOptionalLParen()) && parser.parseType(type))
    return failure();
  if (!isa_and_present<GroupsType>(type))
    return parser.emitError(groups->location,
                            "expects the type of its groups, as in 'by ")
           << groups->name << " : !moe.groups<8>'";
  return success();
}

void moe::printGroups(OpAsmPrinter &printer, Operation *, Value groups,
                      Type type) {
  printer << groups << " : " << type;
}

ParseResult moe::parseRouting(OpAsmParser &parser,
                              OpAsmParser::UnresolvedOperand &routing,
                              Type &type) {
  if (parser.parseOperand(routing) || parser.parseColonType(type))
    return failure();
  if (!isa<RoutingType>(type))
    return parser.emitError(routing.location,
                            "expects the type of its routing, as in 'by ")
           << routing.name << " : !moe.routing<8>'";
  return success();
}

void moe::printRouting(OpAsmPrinter &printer, Operation *, Value routing,
                       Type type) {
  printer << routing << " : " << type;
}
