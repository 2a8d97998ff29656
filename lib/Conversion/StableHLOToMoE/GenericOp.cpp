//===- GenericOp.cpp - Checked access to an unregistered op ---------------===//

#include "GenericOp.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

template <typename Printable>
static std::string print(Printable printable) {
  std::string text;
  llvm::raw_string_ostream(text) << printable;
  return text;
}

std::string hlo::toString(Type type) { return print(type); }

/// An op's own attributes are its properties, or in older IR lie among the
/// rest.
static DictionaryAttr getAllAttributes(Operation *op) {
  NamedAttrList all(op->getRawDictionaryAttrs());
  if (auto properties =
          dyn_cast_if_present<DictionaryAttr>(op->getPropertiesAsAttribute()))
    for (NamedAttribute property : properties)
      all.set(property.getName(), property.getValue());
  return all.getDictionary(op->getContext());
}

StringRef hlo::getEffectiveName(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name != "stablehlo.composite")
    return name;
  auto wrapped = getAllAttributes(op).getAs<StringAttr>("name");
  return wrapped && wrapped.getValue().starts_with("chlo.") ? wrapped : name;
}

bool hlo::isShardingConstraint(Operation *op) {
  return getEffectiveName(op) == "sdy.sharding_constraint" &&
         op->getNumOperands() == 1 && op->getNumRegions() == 0 &&
         llvm::equal(op->getOperandTypes(), op->getResultTypes());
}

bool hlo::hasRowShape(RankedTensorType type) {
  return (type.getRank() == 1 ||
          (type.getRank() == 2 && type.getDimSize(1) > 0)) &&
         type.getDimSize(0) != 0;
}

std::optional<List> hlo::readList(Attribute attribute) {
  if (auto array = dyn_cast_if_present<DenseI64ArrayAttr>(attribute))
    return List(array.asArrayRef());
  // A splat can be of any length, and no list is longer than a rank.
  constexpr int64_t maxLength = 64;
  auto dense = dyn_cast_if_present<DenseIntElementsAttr>(attribute);
  if (!dense || !dense.getElementType().isSignlessInteger(64) ||
      dense.getType().getRank() != 1 || dense.size() > maxLength)
    return std::nullopt;
  return List(dense.getValues<int64_t>());
}

GenericOp::GenericOp(Operation *op, Findings &findings)
    : op(op), findings(&findings), name(getEffectiveName(op)),
      attributes(getAllAttributes(op)) {
  if (name == op->getName().getStringRef())
    return;
  attributes = attributes.getAs<DictionaryAttr>("composite_attributes");
  if (!attributes)
    attributes = DictionaryAttr::get(op->getContext());
}

LogicalResult GenericOp::decline(const Twine &reason) const {
  findings->reasons[op] = reason.str();
  return failure();
}

LogicalResult GenericOp::reject(const Twine &expectation) const {
  findings->hasErrors = true;
  return emitError(op->getLoc())
         << "'" << name << "' op expects " << expectation.str();
}

LogicalResult GenericOp::check(unsigned operands, ArrayRef<StringRef> known,
                               unsigned regions) const {
  if (op->getNumOperands() != operands || op->getNumResults() != 1 ||
      op->getNumRegions() != regions)
    return reject(
        Twine(operands) + " operands, 1 result and " + Twine(regions) +
        " regions, but got " + Twine(op->getNumOperands()) + ", " +
        Twine(op->getNumResults()) + " and " + Twine(op->getNumRegions()));
  if (op->getNumSuccessors() != 0)
    return reject("no successors");

  SmallVector<Type> types(op->getOperandTypes());
  types.push_back(getResult().getType());
  for (Type type : types) {
    if (!isa<TensorType>(type))
      return reject("tensors, but got " + print(type));
    auto ranked = dyn_cast<RankedTensorType>(type);
    if (!ranked || ranked.getEncoding())
      return decline(print(type) + " has no rank, or an encoding");
  }

  if (name != op->getName().getStringRef()) {
    auto version = getAllAttributes(op).getAs<IntegerAttr>("version");
    if (!version || !version.getValue().isOne())
      return decline("only version 1 of its composite is known");
  }
  // Those with a dialect's prefix are hints, such as shardings.
  for (NamedAttribute attribute : attributes) {
    StringRef key = attribute.getName();
    if (!key.contains('.') && !llvm::is_contained(known, key))
      return decline("its attribute '" + key + "' would be lost");
  }
  return success();
}

LogicalResult GenericOp::checkShape(StringRef what, RankedTensorType type,
                                    ArrayRef<int64_t> shape) const {
  if (type.getShape() == shape)
    return success();
  std::string wanted = print(type.clone(shape));
  if (failed(verifyCompatibleShape(type.getShape(), shape)))
    return reject(what + " to be " + wanted + ", but got " + print(type));
  return decline(what + " is " + print(type) + " and not " + wanted);
}

LogicalResult GenericOp::checkElementType(unsigned operand) const {
  Type got = getOperandType(operand).getElementType();
  if (got == getType().getElementType())
    return success();
  return reject("operand #" + Twine(operand) + " to hold " +
                print(getType().getElementType()) + ", but got " + print(got));
}

FailureOr<int64_t> GenericOp::getDimension(StringRef key, int64_t rank) const {
  auto number = dyn_cast_if_present<IntegerAttr>(get(key));
  if (!number || !number.getType().isSignlessInteger(64) ||
      number.getValue().uge(rank))
    return reject("'" + key + "' to be an i64 below the rank, " + Twine(rank));
  return number.getInt();
}

FailureOr<List> GenericOp::getList(StringRef key, size_t size) const {
  std::optional<List> list = readList(get(key));
  if (!list || list->size() != size)
    return reject("'" + key + "' to be an array of " + Twine(size) + " i64");
  return *list;
}

FailureOr<unsigned> GenericOp::readEnum(Attribute attribute, StringRef kind,
                                        ArrayRef<StringRef> cases) const {
  std::string text = attribute ? print(attribute) : "none";
  StringRef word = text;
  if (auto string = dyn_cast_if_present<StringAttr>(attribute)) {
    word = string;
  } else {
    word = word.split('<').second.ltrim();
    if (!word.consume_front(kind) || !word.consume_back(">"))
      word = {};
  }
  const StringRef *match = llvm::find(cases, word.trim());
  if (match == cases.end())
    return reject("a " + kind + " among " + llvm::join(cases, ", ") +
                  ", but got " + text);
  return match - cases.begin();
}

static bool consume(StringRef &text, StringRef token) {
  text = text.ltrim();
  return text.consume_front(token);
}

static bool consumeNumber(StringRef &text, List &list) {
  text = text.ltrim();
  return !text.consumeInteger(10, list.emplace_back());
}

static bool consumeValue(StringRef &text, List &list) {
  if (!consume(text, "[")) {
    if (!consumeNumber(text, list))
      return false;
    llvm::erase(list, 0);
    return true;
  }
  while (!consume(text, "]"))
    if ((!list.empty() && !consume(text, ",")) || !consumeNumber(text, list))
      return false;
  return true;
}

static std::optional<Lists> parseFields(StringRef text, StringRef mnemonic,
                                        ArrayRef<StringRef> fields) {
  if (!consume(text, "#") || !consume(text, mnemonic) || !consume(text, "<"))
    return std::nullopt;
  Lists lists(fields.size());
  SmallVector<StringRef> seen;
  while (!consume(text, ">")) {
    if (!seen.empty() && !consume(text, ","))
      return std::nullopt;
    StringRef key;
    std::tie(key, text) = text.split('=');
    const StringRef *field = llvm::find(fields, key.trim());
    if (field == fields.end() || llvm::is_contained(seen, *field) ||
        !consumeValue(text, lists[field - fields.begin()]))
      return std::nullopt;
    seen.push_back(*field);
  }
  return lists;
}

FailureOr<Lists> GenericOp::getFields(StringRef key, StringRef mnemonic,
                                      ArrayRef<StringRef> fields) const {
  std::string text = get(key) ? print(get(key)) : "none";
  if (std::optional<Lists> lists = parseFields(text, mnemonic, fields))
    return *lists;
  return reject("'" + key + "' to be a #" + mnemonic + " with fields among " +
                llvm::join(fields, ", ") + ", but got " + text);
}
