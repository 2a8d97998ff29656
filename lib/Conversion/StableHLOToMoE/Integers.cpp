//===- Integers.cpp - The values of shapes and indices --------------------===//

#include "Integers.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

FailureOr<DenseElementsAttr> hlo::readConstant(const GenericOp &op) {
  if (failed(op.check(0, {"value"})))
    return failure();
  auto value = dyn_cast_if_present<ElementsAttr>(op.get("value"));
  if (!value || value.getType() != op.getType())
    return op.reject("'value' to be a " + toString(op.getType()));
  if (auto dense = dyn_cast<DenseIntOrFPElementsAttr>(value))
    return DenseElementsAttr(dense);
  return op.decline("its value is not dense");
}

FailureOr<Direction> hlo::readComparison(const GenericOp &op) {
  if (failed(op.check(2, {"comparison_direction", "compare_type"})))
    return failure();
  FailureOr<unsigned> direction =
      op.readEnum(op.get("comparison_direction"), "comparison_direction",
                  {"EQ", "NE", "GE", "GT", "LE", "LT"});
  if (failed(direction))
    return failure();
  if (Attribute type = op.get("compare_type")) {
    FailureOr<unsigned> order =
        op.readEnum(type, "comparison_type",
                    {"TOTALORDER", "NOTYPE", "FLOAT", "SIGNED", "UNSIGNED"});
    if (failed(order))
      return failure();
    if (*order == 0)
      return op.decline("an activation cannot compare in total order");
  }
  return static_cast<Direction>(*direction);
}

/// Whether `type` can be that of a shape, or of the indices of some columns.
static bool isSmallVector(Type type) {
  constexpr int64_t maxColumns = 1 << 20;
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !(tensor.getElementType().isSignlessInteger(32) ||
                   tensor.getElementType().isSignlessInteger(64)))
    return false;
  ArrayRef<int64_t> shape = tensor.getShape();
  return shape.empty() ||
         (shape[0] > 0 && shape[0] <= maxColumns &&
          (shape.size() == 1 || (shape.size() == 2 && shape[1] == 1)));
}

ArrayRef<Number> Integers::lookup(Value tensor) const {
  auto entry = values.find(tensor);
  return entry == values.end() ? ArrayRef<Number>() : entry->second;
}

std::optional<List> Integers::lookupConstants(Value tensor) const {
  List constants;
  for (Number number : lookup(tensor)) {
    if (number.rowsOf)
      return std::nullopt;
    constants.push_back(number.constant);
  }
  return constants.empty() ? std::nullopt : std::optional(constants);
}

bool Integers::haveEqualRows(Value a, Value b) const {
  int64_t count = cast<RankedTensorType>(a.getType()).getDimSize(0);
  return count == cast<RankedTensorType>(b.getType()).getDimSize(0) &&
         (ShapedType::isStatic(count) || rows.isEquivalent(a, b));
}

bool Integers::isExtent(Number number, Value tensor, unsigned dimension) const {
  if (number.rowsOf)
    return dimension == 0 && haveEqualRows(number.rowsOf, tensor);
  return number.constant >= 0 &&
         number.constant ==
             cast<RankedTensorType>(tensor.getType()).getDimSize(dimension);
}

FailureOr<Integers::Numbers> Integers::evaluate(const GenericOp &op) const {
  StringRef name = op.getName();
  if (!name.consume_front("stablehlo."))
    return failure();
  int64_t size = op.getType().getNumElements();
  Numbers numbers;

  if (name == "constant") {
    FailureOr<DenseElementsAttr> value = readConstant(op);
    if (failed(value))
      return failure();
    for (const APInt &element : value->getValues<APInt>())
      numbers.push_back({element.getSExtValue(), {}});
    return numbers;
  }
  if (name == "iota") {
    if (failed(op.check(0, {"iota_dimension"})) ||
        op.getDimension("iota_dimension", op.getType().getRank()) != 0)
      return failure();
    for (int64_t index = 0; index < size; ++index)
      numbers.push_back({index, {}});
    return numbers;
  }
  if (name == "get_dimension_size") {
    if (failed(op.check(1, {"dimension"})))
      return failure();
    RankedTensorType type = op.getOperandType(0);
    FailureOr<int64_t> dimension = op.getDimension("dimension", type.getRank());
    if (failed(dimension))
      return failure();
    if (!type.isDynamicDim(*dimension))
      return Numbers{{type.getDimSize(*dimension), {}}};
    if (*dimension == 0)
      return Numbers{{0, op.getOperand(0)}};
    return failure();
  }

  if (op->getNumOperands() == 0 ||
      llvm::any_of(op->getOperands(),
                   [&](Value operand) { return lookup(operand).empty(); }))
    return failure();
  ArrayRef<Number> first = lookup(op.getOperand(0));
  // In a vector, none of these can change the order.
  if (name == "convert" || name == "reshape") {
    if (failed(op.check(1)))
      return failure();
    return Numbers(first);
  }
  if (name == "broadcast_in_dim") {
    if (failed(op.check(1, {"broadcast_dimensions"})))
      return failure();
    return first.size() == 1 ? Numbers(size, first[0]) : Numbers(first);
  }
  if (name == "concatenate") {
    if (failed(op.check(op->getNumOperands(), {"dimension"})) ||
        op.getDimension("dimension", op.getType().getRank()) != 0)
      return failure();
    for (Value operand : op->getOperands())
      llvm::append_range(numbers, lookup(operand));
    return numbers;
  }
  if ((name != "add" && name != "multiply") || failed(op.check(2)))
    return failure();
  for (auto [a, b] : llvm::zip(first, lookup(op.getOperand(1)))) {
    std::optional<int64_t> result =
        name == "add" ? llvm::checkedAdd(a.constant, b.constant)
                      : llvm::checkedMul(a.constant, b.constant);
    if (a.rowsOf || b.rowsOf || !result)
      return failure();
    numbers.push_back({*result, {}});
  }
  return numbers;
}

void Integers::readAssertion(const GenericOp &op) {
  auto target = dyn_cast_if_present<StringAttr>(op.get("call_target_name"));
  if (!target || target != "shape_assertion" || op->getNumOperands() == 0 ||
      op->getNumResults() != 0)
    return;
  (void)op.decline("it asserts more than that rows exist or are equally many");
  Operation *condition = op.getOperand(0).getDefiningOp();
  if (!condition || getEffectiveName(condition) != "stablehlo.compare")
    return;
  FailureOr<Direction> direction = readComparison(op.visit(condition));
  if (failed(direction))
    return;
  ArrayRef<Number> left = lookup(condition->getOperand(0)),
                   right = lookup(condition->getOperand(1));
  if (left.size() != 1 || right.size() != 1 || !left[0].rowsOf)
    return;
  if (*direction == Direction::EQ && right[0].rowsOf)
    equateRows(left[0].rowsOf, right[0].rowsOf);
  else if (*direction != Direction::GE || right[0].rowsOf ||
           right[0].constant > 1)
    return;
  known.insert(condition);
  assertions.insert(op.getOperation());
}

void Integers::read(const GenericOp &op) {
  if (op.getName() == "stablehlo.custom_call")
    return readAssertion(op);
  if (op->getNumResults() != 1 || !isSmallVector(op.getResult().getType()))
    return;
  FailureOr<Numbers> numbers = evaluate(op);
  if (failed(numbers))
    return;
  if (static_cast<int64_t>(numbers->size()) != op.getType().getNumElements()) {
    (void)op.reject("a result of " + Twine(numbers->size()) +
                    " elements, but got " + toString(op.getType()));
    return;
  }
  unsigned bits = op.getType().getElementTypeBitWidth();
  if (llvm::any_of(*numbers, [&](Number number) {
        return !llvm::isIntN(bits, number.constant);
      }))
    return;
  values[op.getResult()] = std::move(*numbers);
  known.insert(op.getOperation());
}
