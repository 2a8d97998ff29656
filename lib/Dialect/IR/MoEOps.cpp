//===- MoEOps.cpp - moe.groups, moe.grouped_linear and moe.fused ----------===//

#include "Shapes.h"
#include "Syntax.h"
#include "moefuse/Dialect/IR/MoE.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::moe;

#define GET_OP_CLASSES
#include "moefuse/Dialect/IR/MoEOps.cpp.inc"

//===----------------------------------------------------------------------===//
// GroupsOp
//===----------------------------------------------------------------------===//

ParseResult GroupsOp::parse(OpAsmParser &parser, OperationState &result) {
  SMLoc encodingLoc = parser.getCurrentLocation();
  StringRef keyword;
  (void)parser.parseOptionalKeyword(&keyword);
  std::optional<GroupsEncoding> encoding = symbolizeGroupsEncoding(keyword);
  if (!encoding)
    return parser.emitError(encodingLoc, "expected 'sizes' or 'ends'");
  result.getOrAddProperties<Properties>().encoding =
      GroupsEncodingAttr::get(parser.getContext(), *encoding);

  OpAsmParser::UnresolvedOperand source;
  RankedTensorType type;
  SMLoc typeLoc;
  if (parser.parseOperand(source) || parseAttributes(parser, result) ||
      parser.parseColon() || parser.getCurrentLocation(&typeLoc) ||
      parser.parseType(type) ||
      parser.resolveOperand(source, type, result.operands))
    return failure();
  if (type.getRank() != 1 || type.getDimSize(0) <= 0)
    return parser.emitError(typeLoc, "expects 'source' to be [count] with a "
                                     "positive, static count, but got ")
           << type;
  result.addTypes(GroupsType::get(parser.getContext(), type.getDimSize(0)));
  return success();
}

void GroupsOp::print(OpAsmPrinter &printer) {
  printer << ' ' << stringifyGroupsEncoding(getEncoding()) << ' '
          << getSource();
  printer.printOptionalAttrDict((*this)->getAttrs(), {getEncodingAttrName()});
  printer << " : " << getSource().getType();
}

LogicalResult GroupsOp::verify() {
  return verifyShape(*this, "'source'", getSource(), "[count]",
                     getType().getCount());
}

//===----------------------------------------------------------------------===//
// GroupedLinearOp
//===----------------------------------------------------------------------===//

ParseResult GroupedLinearOp::parse(OpAsmParser &parser,
                                   OperationState &result) {
  auto &properties = result.getOrAddProperties<Properties>();
  OpAsmParser::UnresolvedOperand input, weight, groups, bias, scale;
  if (parser.parseOperand(input) || parser.parseComma())
    return failure();
  if (succeeded(parser.parseOptionalKeyword("transposed")))
    properties.transposed = parser.getBuilder().getUnitAttr();
  if (parser.parseOperand(weight) || parser.parseKeyword("by") ||
      parser.parseOperand(groups))
    return failure();

  bool hasBias = succeeded(parser.parseOptionalKeyword("bias"));
  if (hasBias && parser.parseOperand(bias))
    return failure();
  Type scaleType;
  bool hasScale = succeeded(parser.parseOptionalKeyword("scaled_by"));
  if (hasScale &&
      (parser.parseOperand(scale) || parser.parseColonType(scaleType)))
    return failure();
  properties.operandSegmentSizes = {1, 1, 1, hasBias, hasScale};

  RankedTensorType inputType, weightType, resultType;
  SMLoc weightLoc;
  if (parseAttributes(parser, result) || parser.parseColonType(inputType) ||
      parser.parseComma() || parser.getCurrentLocation(&weightLoc) ||
      parser.parseType(weightType) || parser.parseArrow() ||
      parser.parseType(resultType))
    return failure();
  result.addTypes(resultType);

  // The types of the groups and the bias follow from the weight's.
  if (weightType.getRank() != 3 || weightType.getDimSize(0) <= 0)
    return parser.emitError(weightLoc, "expects 'weight' to have rank 3 and a "
                                       "positive, static number of experts, "
                                       "but got ")
           << weightType;
  int64_t experts = weightType.getDimSize(0);
  Type groupsType = GroupsType::get(parser.getContext(), experts);
  Type biasType = RankedTensorType::get(
      {experts, weightType.getDimSize(properties.transposed ? 2 : 1)},
      weightType.getElementType());
  return failure(
      parser.resolveOperand(input, inputType, result.operands) ||
      parser.resolveOperand(weight, weightType, result.operands) ||
      parser.resolveOperand(groups, groupsType, result.operands) ||
      (hasBias && parser.resolveOperand(bias, biasType, result.operands)) ||
      (hasScale && parser.resolveOperand(scale, scaleType, result.operands)));
}

void GroupedLinearOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getInput() << ", " << (getTransposed() ? "transposed " : "")
          << getWeight() << " by " << getGroups();
  if (getBias())
    printer << " bias " << getBias();
  if (getBiasScale())
    printer << " scaled_by " << getBiasScale() << " : "
            << getBiasScale().getType();
  printer.printOptionalAttrDict(
      (*this)->getAttrs(),
      {getTransposedAttrName(), getOperandSegmentSizeAttr()});
  printer << " : " << getInput().getType() << ", " << getWeight().getType()
          << " -> " << getType();
}

LogicalResult GroupedLinearOp::verify() {
  StringRef weightLayout =
      getTransposed() ? "[experts, in, out]" : "[experts, out, in]";
  if (failed(verifyLayout(*this, "'input'", getInput(), "[rows, in]", 2,
                          /*startsWithRows=*/true)) ||
      failed(verifyLayout(*this, "'weight'", getWeight(), weightLayout, 3,
                          /*startsWithRows=*/false)))
    return failure();

  int64_t rows = getInput().getType().getDimSize(0);
  int64_t experts = getGroups().getType().getCount();
  int64_t out = getWeight().getType().getDimSize(getTransposed() ? 2 : 1);
  int64_t weightShape[] = {experts, out, getInFeatures()};
  if (getTransposed())
    std::swap(weightShape[1], weightShape[2]);
  if (failed(verifyShape(*this, "'weight'", getWeight(), weightLayout,
                         weightShape)) ||
      failed(verifyShape(*this, "the result", getResult(), "[rows, out]",
                         {rows, out})))
    return failure();
  if (getBias() && failed(verifyShape(*this, "'bias'", getBias(),
                                      "[experts, out]", {experts, out})))
    return failure();
  if (getBiasScale()) {
    if (!getBias())
      return emitOpError("has a 'bias_scale' but no 'bias' to scale");
    if (failed(
            verifyShape(*this, "'bias_scale'", getBiasScale(), "[rows]", rows)))
      return failure();
  }

  Type wanted = getInput().getType().getElementType();
  std::pair<StringRef, TypedValue<RankedTensorType>> others[] = {
      {"'weight'", getWeight()},
      {"'bias'", getBias()},
      {"the result", getResult()}};
  for (auto [name, tensor] : others)
    if (tensor && tensor.getType().getElementType() != wanted)
      return emitOpError("expects ")
             << name << " to have the element type of 'input', " << wanted
             << ", but got " << tensor.getType().getElementType();
  return success();
}

bool GroupedLinearOp::isPerRow(OpOperand &operand) {
  return &operand == &getInputMutable() ||
         (getBiasScale() && &operand == &getBiasScaleMutable()[0]);
}

//===----------------------------------------------------------------------===//
// FusedOp
//===----------------------------------------------------------------------===//

LogicalResult FusedOp::verify() {
  Block &body = *getBody();
  if (body.empty() || !isa<YieldOp>(body.back()))
    return emitOpError("expects its region to end in moe.yield");
  for (Operation &op : body.without_terminator())
    if (!isa<GroupedLinearOp, ActivationOp>(op))
      return emitOpError("expects only moe.grouped_linear and moe.activation "
                         "in its region, but got ")
             << op.getName();
  if (getNumResults() == 0)
    return emitOpError("expects at least one result");
  if (!llvm::equal(body.back().getOperandTypes(), getResultTypes()))
    return emitOpError("expects its region to yield (")
           << getResultTypes() << "), but got ("
           << body.back().getOperandTypes() << ")";
  return success();
}
