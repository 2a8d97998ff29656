//===- ActivationOp.cpp - Syntax and verifier of moe.activation -----------===//

#include "NamedActivations.h"
#include "Shapes.h"
#include "Syntax.h"
#include "moefuse/Dialect/IR/MoE.h"
#include "moefuse/Dialect/IR/ScalarOps.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::moe;

//===----------------------------------------------------------------------===//
// Accessors
//===----------------------------------------------------------------------===//

static Role getRole(Attribute role) { return cast<RoleAttr>(role).getValue(); }

static bool isMatrix(Attribute role) { return coversGrid(getRole(role)); }

static bool isPair(Attribute role) { return getRole(role) == Role::Pair; }

static bool isRow(Attribute role) { return getRole(role) == Role::Row; }

/// How many of the region's scalars stand for tensors with these roles.
static size_t countScalars(ArrayRef<Attribute> roles) {
  return roles.size() + llvm::count_if(roles, isPair);
}

/// The scalars of the tensor at `index`, out of those of all tensors.
template <typename Range>
static Range sliceScalars(Range scalars, ArrayAttr roles, unsigned index) {
  return scalars.slice(countScalars(roles.getValue().take_front(index)),
                       countScalars(roles[index]));
}

Role ActivationOp::getInputRole(unsigned index) {
  return getRole(getInputRoles()[index]);
}

Role ActivationOp::getResultRole(unsigned index) {
  return getRole(getResultRoles()[index]);
}

bool ActivationOp::isPerRow(OpOperand &operand) {
  unsigned index = operand.getOperandNumber();
  if (index < getInputs().size())
    return getInputRole(index) != Role::Group;
  return !isa<GroupsType>(operand.get().getType());
}

int64_t ActivationOp::getGroupCount() {
  if (isMasked())
    return getLastId() - getFirstId() + 1;
  return getGroups() ? getGroups().getType().getCount() : 0;
}

OpOperand &ActivationOp::getGridInput() {
  ArrayAttr roles = getInputRoles();
  const auto *role = llvm::find_if(roles, isMatrix);
  return (*this)->getOpOperand(role == roles.end() ? 0 : role - roles.begin());
}

int64_t ActivationOp::getWidth() {
  OpOperand &input = getGridInput();
  Role role = getInputRole(input.getOperandNumber());
  if (role == Role::Row)
    return 1;
  int64_t columns = cast<ShapedType>(input.get().getType()).getDimSize(1);
  return role == Role::Pair ? columns / 2 : columns;
}

Block::BlockArgListType ActivationOp::getInputArguments(unsigned index) {
  return sliceScalars(getBody()->getArguments(), getInputRoles(), index);
}

OperandRange ActivationOp::getYieldedValues(unsigned index) {
  return sliceScalars(getBody()->getTerminator()->getOperands(),
                      getResultRoles(), index);
}

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

static Role parseOptionalRole(AsmParser &parser) {
  for (Role role : {Role::Each, Role::Pair, Role::Row, Role::Group})
    if (succeeded(parser.parseOptionalKeyword(stringifyRole(role))))
      return role;
  return Role::Each;
}

static void printOptionalRole(AsmPrinter &printer, Role role) {
  if (role != Role::Each)
    printer << stringifyRole(role) << ' ';
}

static ArrayAttr getRolesAttr(MLIRContext *context, ArrayRef<Role> roles) {
  return ArrayAttr::get(context,
                        llvm::map_to_vector(roles, [&](Role role) -> Attribute {
                          return RoleAttr::get(context, role);
                        }));
}

namespace {

/// `where %ids : type in [first, last] into %destination, ...`
struct MaskSyntax {
  OpAsmParser::UnresolvedOperand ids;
  Type idsType;
  int64_t first = 0, last = 0;
  SmallVector<OpAsmParser::UnresolvedOperand> destinations;

  /// Parses what follows `where`.
  ParseResult parse(OpAsmParser &parser) {
    return failure(parser.parseOperand(ids) || parser.parseColonType(idsType) ||
                   parser.parseKeyword("in") || parser.parseLSquare() ||
                   parser.parseInteger(first) || parser.parseComma() ||
                   parser.parseInteger(last) || parser.parseRSquare() ||
                   parser.parseKeyword("into") ||
                   parser.parseOperandList(destinations));
  }

  /// The destinations have the types of the results.
  ParseResult resolve(OpAsmParser &parser, OperationState &result) const {
    if (destinations.size() != result.types.size())
      return parser.emitError(ids.location,
                              "expects one destination for each of its ")
             << result.types.size() << " results, but got "
             << destinations.size();
    return failure(parser.resolveOperand(ids, idsType, result.operands) ||
                   parser.resolveOperands(destinations, result.types,
                                          ids.location, result.operands));
  }
};

} // namespace

/// Parses `role? type`, or a list of those in parentheses.
static ParseResult parseResults(AsmParser &parser, SmallVectorImpl<Role> &roles,
                                SmallVectorImpl<Type> &types) {
  auto parseOne = [&] {
    roles.push_back(parseOptionalRole(parser));
    return parser.parseType(types.emplace_back());
  };
  if (failed(parser.parseOptionalLParen()))
    return parseOne();
  return failure(parser.parseCommaSeparatedList(parseOne) ||
                 parser.parseRParen());
}

/// MLIR hides the names outside such a region, and would only call one of them
/// undeclared. Until then it stands for a placeholder, which is in no block.
static ParseResult parseIsolatedRegion(OpAsmParser &parser, Region &region) {
  if (parser.parseRegion(region, {}, /*enableNameShadowing=*/true))
    return failure();
  for (Operation &op : region.getOps())
    for (Value operand : op.getOperands())
      if (!operand.getParentBlock())
        return emitError(operand.getLoc(),
                         "expected a value that the activation's region "
                         "defines; it cannot use those from outside, so pass "
                         "tensors as inputs and define constants inside");
  return success();
}

ParseResult ActivationOp::parse(OpAsmParser &parser, OperationState &result) {
  Builder &builder = parser.getBuilder();
  auto &properties = result.getOrAddProperties<Properties>();

  std::optional<NamedActivation> named;
  SMLoc nameLoc = parser.getCurrentLocation();
  StringRef name;
  if (succeeded(parser.parseOptionalKeyword(&name))) {
    named = NamedActivation::parse(parser, name, nameLoc);
    if (!named)
      return failure();
  }

  SmallVector<Role> inputRoles, resultRoles;
  SmallVector<OpAsmParser::UnresolvedOperand> inputs;
  SMLoc inputsLoc = parser.getCurrentLocation();
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, [&] {
        inputRoles.push_back(parseOptionalRole(parser));
        return parser.parseOperand(inputs.emplace_back());
      }))
    return failure();

  std::optional<OpAsmParser::UnresolvedOperand> groups;
  Type groupsType;
  bool hasGroups = succeeded(parser.parseOptionalKeyword("by"));
  if (hasGroups && parseGroups(parser, groups, groupsType))
    return failure();
  MaskSyntax mask;
  bool hasMask = succeeded(parser.parseOptionalKeyword("where"));
  if (hasMask && mask.parse(parser))
    return failure();
  if (hasMask)
    properties.id_range = builder.getDenseI64ArrayAttr({mask.first, mask.last});
  if (succeeded(parser.parseOptionalKeyword("interleave"))) {
    int64_t blockSize = 0;
    if (parser.parseInteger(blockSize))
      return failure();
    properties.interleave = builder.getI64IntegerAttr(blockSize);
  }

  SmallVector<Type> inputTypes;
  if (parseAttributes(parser, result) || parser.parseColon() ||
      parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Paren,
          [&] { return parser.parseType(inputTypes.emplace_back()); }) ||
      parser.parseArrow() || parseResults(parser, resultRoles, result.types) ||
      parser.resolveOperands(inputs, inputTypes, inputsLoc, result.operands) ||
      (groups && parser.resolveOperand(*groups, groupsType, result.operands)) ||
      (hasMask && mask.resolve(parser, result)))
    return failure();
  properties.input_roles = getRolesAttr(builder.getContext(), inputRoles);
  properties.result_roles = getRolesAttr(builder.getContext(), resultRoles);
  properties.operandSegmentSizes = {
      static_cast<int32_t>(inputs.size()), hasGroups, hasMask,
      static_cast<int32_t>(mask.destinations.size())};

  Region &region = *result.addRegion();
  if (named)
    return named->expand(region, result.location, inputRoles, resultRoles);
  return parseIsolatedRegion(parser, region);
}

void ActivationOp::print(OpAsmPrinter &printer) {
  printer << " (";
  llvm::interleaveComma(llvm::enumerate(getInputs()), printer, [&](auto input) {
    printOptionalRole(printer, getInputRole(input.index()));
    printer << input.value();
  });
  printer << ')';
  if (getGroups())
    printer << " by " << getGroups() << " : " << Type(getGroups().getType());
  if (isMasked())
    printer << " where " << getIds() << " : " << getIds().getType() << " in ["
            << getFirstId() << ", " << getLastId() << "] into "
            << getDestinations();
  if (getInterleave())
    printer << " interleave " << *getInterleave();
  printer.printOptionalAttrDict(
      (*this)->getAttrs(), {getInputRolesAttrName(), getResultRolesAttrName(),
                            getInterleaveAttrName(), getIdRangeAttrName(),
                            getOperandSegmentSizeAttr()});

  bool isList = getNumResults() != 1;
  printer << " : (" << getInputs().getTypes() << ") -> " << (isList ? "(" : "");
  llvm::interleaveComma(getResults(), printer, [&](OpResult result) {
    printOptionalRole(printer, getResultRole(result.getResultNumber()));
    printer << result.getType();
  });
  printer << (isList ? ") " : " ");
  printer.printRegion(getRegion());
}

void ActivationOp::getAsmBlockArgumentNames(Region &region,
                                            OpAsmSetValueNameFn setName) {
  // Invalid ops are printed too.
  ArrayAttr roles = getInputRolesAttr();
  if (!roles || !llvm::all_of(roles, llvm::IsaPred<RoleAttr>) ||
      region.getNumArguments() != countScalars(roles.getValue()))
    return;
  for (unsigned index = 0; index < roles.size(); ++index) {
    Block::BlockArgListType arguments =
        sliceScalars(region.getArguments(), roles, index);
    Role role = getRole(roles[index]);
    if (role == Role::Pair) {
      setName(arguments[0], "gate");
      setName(arguments[1], "up");
    } else {
      setName(arguments[0], role == Role::Each ? "in" : stringifyRole(role));
    }
  }
}

//===----------------------------------------------------------------------===//
// Verifier
//===----------------------------------------------------------------------===//

/// Names an input or a result for an error, as in "input #1 (row)".
static std::string describe(StringRef kind, size_t index, Role role) {
  return (kind + " #" + Twine(index) + " (" + stringifyRole(role) + ")").str();
}

static LogicalResult verifyGrid(ActivationOp op) {
  if (llvm::none_of(op.getInputRoles(), isMatrix)) {
    if (op.getInputs().empty() || !llvm::all_of(op.getInputRoles(), isRow) ||
        !llvm::all_of(op.getResultRoles(), isRow))
      return op.emitOpError("expects at least one 'each' or 'pair' input, or "
                            "only 'row' inputs and results");
    return verifyLayout(op, describe("input", 0, Role::Row), op.getInputs()[0],
                        "[rows]", 1, /*startsWithRows=*/true);
  }
  OpOperand &input = op.getGridInput();
  Role role = op.getInputRole(input.getOperandNumber());
  std::string name = describe("input", input.getOperandNumber(), role);
  StringRef layout = role == Role::Pair ? "[rows, 2 * width]" : "[rows, width]";
  if (failed(verifyLayout(op, name, input.get(), layout, 2,
                          /*startsWithRows=*/true)))
    return failure();
  auto type = cast<ShapedType>(input.get().getType());
  if (role == Role::Pair && type.getDimSize(1) % 2 != 0)
    return op.emitOpError("expects ")
           << name << " to have an even number of columns, but got " << type;
  return success();
}

static LogicalResult verifyRole(ActivationOp op, Value tensor, size_t index,
                                Role role, bool isInput) {
  std::string name = describe(isInput ? "input" : "result", index, role);
  int64_t rows =
      cast<ShapedType>(op.getGridInput().get().getType()).getDimSize(0);
  int64_t width = op.getWidth();
  switch (role) {
  case Role::Each:
    return verifyShape(op, name, tensor, "[rows, width]", {rows, width});
  case Role::Pair:
    if (width > std::numeric_limits<int64_t>::max() / 2)
      return op.emitOpError("is too wide for ") << name;
    return verifyShape(op, name, tensor, "[rows, 2 * width]",
                       {rows, 2 * width});
  case Role::Row:
    return verifyShape(op, name, tensor, "[rows]", rows);
  case Role::Group:
    int64_t experts = op.getGroupCount();
    if (experts == 0)
      return op.emitOpError("needs groups for ") << name << ", but has none";
    if (isInput && cast<ShapedType>(tensor.getType()).getRank() == 1)
      return verifyShape(op, name, tensor, "[experts]", experts);
    return verifyShape(op, name, tensor, "[experts, width]", {experts, width});
  }
  llvm_unreachable("unknown role");
}

static LogicalResult verifyInterleave(ActivationOp op) {
  if (!op.getInterleaveAttr())
    return success();
  if (llvm::none_of(op.getInputRoles(), isPair) &&
      llvm::none_of(op.getResultRoles(), isPair))
    return op.emitOpError("has 'interleave' but no 'pair' input or result");
  int64_t blockSize = op.getInterleaveAttr().getInt();
  if (blockSize <= 0 || op.getWidth() % blockSize != 0)
    return op.emitOpError(
               "expects 'interleave' to be a positive divisor of the width, ")
           << op.getWidth() << ", but got " << blockSize;
  return success();
}

static LogicalResult verifyMask(ActivationOp op) {
  if (!op.isMasked()) {
    if (op.getIdRange() || !op.getDestinations().empty())
      return op.emitOpError("has a range of ids or destinations, but no 'ids'");
    return success();
  }
  if (op.getGroups())
    return op.emitOpError("has both groups and a mask");
  ArrayRef<int64_t> range = op.getIdRange().value_or(ArrayRef<int64_t>());
  if (range.size() != 2 || range[0] < 0 || range[0] > range[1] ||
      range[1] > std::numeric_limits<int32_t>::max())
    return op.emitOpError("expects its range of ids to be [first, last] with "
                          "0 <= first <= last < 2^31, but got [")
           << range << "]";
  for (auto [index, role] : llvm::enumerate(op.getResultRoles()))
    if (!isMatrix(role))
      return op.emitOpError("has a mask, so expects only 'each' and 'pair' "
                            "results, but got ")
             << describe("result", index, getRole(role));
  if (!llvm::equal(op.getDestinations().getTypes(), op.getResultTypes()))
    return op.emitOpError("expects destinations of its results' types, (")
           << op.getResultTypes() << "), but got ("
           << op.getDestinations().getTypes() << ")";
  return verifyShape(
      op, "'ids'", op.getIds(), "[rows]",
      cast<ShapedType>(op.getGridInput().get().getType()).getDimSize(0));
}

LogicalResult ActivationOp::verify() {
  if (getInputRoles().size() != getInputs().size())
    return emitOpError("expects one role for each of its ")
           << getInputs().size() << " inputs, but got "
           << getInputRoles().size();
  if (getResultRoles().size() != getNumResults())
    return emitOpError("expects one role for each of its ")
           << getNumResults() << " results, but got "
           << getResultRoles().size();
  if (getNumResults() == 0)
    return emitOpError("expects at least one result");
  if (failed(verifyGrid(*this)) || failed(verifyMask(*this)))
    return failure();
  for (auto [index, input] : llvm::enumerate(getInputs()))
    if (failed(verifyRole(*this, input, index, getInputRole(index),
                          /*isInput=*/true)))
      return failure();
  for (auto [index, result] : llvm::enumerate(getResults()))
    if (failed(verifyRole(*this, result, index, getResultRole(index),
                          /*isInput=*/false)))
      return failure();
  return verifyInterleave(*this);
}

static LogicalResult verifyScalars(ActivationOp op, StringRef verb,
                                   StringRef tensor, TypeRange types,
                                   ArrayAttr roles) {
  size_t count = countScalars(roles.getValue());
  if (types.size() == count && llvm::all_of(types, llvm::IsaPred<Float32Type>))
    return success();
  return op.emitOpError("expects its region to ")
         << verb << " " << count << " f32 (one for each " << tensor
         << ", two for a pair), but got (" << types << ")";
}

LogicalResult ActivationOp::verifyRegions() {
  Block &body = *getBody();
  if (body.empty() || !isa<YieldOp>(body.back()))
    return emitOpError("expects its region to end in moe.yield");
  if (failed(verifyScalars(*this, "take", "input", body.getArgumentTypes(),
                           getInputRoles())) ||
      failed(verifyScalars(*this, "yield", "result",
                           body.back().getOperandTypes(), getResultRoles())))
    return failure();
  if (size_t count = countScalarOps(body); count > kMaxScalarOps)
    return emitOpError("expects at most ")
           << kMaxScalarOps << " ops in its region, but got " << count;
  for (Operation &op : body.without_terminator())
    if (failed(verifyScalarOp(&op)))
      return failure();
  return success();
}
