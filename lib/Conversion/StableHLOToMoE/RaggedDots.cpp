//===- RaggedDots.cpp - Ragged dots as linears and wgrads -----------------===//

#include "Import.h"

#include "moefuse/Dialect/IR/MoE.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

namespace {

/// The lists of dimension numbers, in the order that the composite has them.
enum Field {
  LhsBatching,
  RhsBatching,
  LhsContracting,
  RhsContracting,
  LhsRagged,
  RhsGroup,
  FieldCount
};

/// A dot's operand, seen through its transposes and sharding constraints.
struct Operand {
  Value source;
  /// The source's dimension for each of the operand's.
  List dimensions;

  RankedTensorType getType() const {
    return cast<RankedTensorType>(source.getType());
  }
};

/// A dot's result, and the ops after it that the GEMM does as well.
struct Outcome {
  SmallVector<Operation *, 3> ops;
  bool isTransposed = false;

  Value getValue() const { return ops.back()->getResult(0); }
  RankedTensorType getType() const {
    return cast<RankedTensorType>(getValue().getType());
  }
};

} // namespace

static FailureOr<Lists> readDimensionNumbers(const GenericOp &op) {
  StringRef key = "ragged_dot_dimension_numbers";
  auto array = dyn_cast_if_present<ArrayAttr>(op.get(key));
  if (!array)
    return op.getFields(key, "chlo.ragged_dot",
                        {"lhs_batching_dimensions", "rhs_batching_dimensions",
                         "lhs_contracting_dimensions",
                         "rhs_contracting_dimensions", "lhs_ragged_dimensions",
                         "rhs_group_dimensions"});
  Lists lists;
  for (Attribute element : array)
    if (std::optional<List> list = readList(element))
      lists.push_back(*list);
  if (array.size() != FieldCount || lists.size() != FieldCount)
    return op.reject("'" + key + "' to be 6 lists of i64");
  return lists;
}

static LogicalResult checkDimensionNumbers(const GenericOp &op,
                                           const Lists &numbers) {
  for (auto [field, list] : llvm::enumerate(numbers)) {
    // The operands take turns.
    RankedTensorType type = op.getOperandType(field % 2);
    for (int64_t dimension : list)
      if (dimension < 0 || dimension >= type.getRank())
        return op.reject("dimensions of " + toString(type) + ", but got " +
                         Twine(dimension));
  }
  if (numbers[LhsRagged].size() != 1 || numbers[RhsGroup].size() > 1 ||
      numbers[LhsContracting].size() != numbers[RhsContracting].size() ||
      (!numbers[RhsGroup].empty() &&
       llvm::is_contained(numbers[RhsContracting], numbers[RhsGroup][0])))
    return op.reject("one ragged dimension, at most one group dimension that "
                     "is not contracted, and contracting dimensions in pairs");
  if (!numbers[LhsBatching].empty() || !numbers[RhsBatching].empty())
    return op.decline("it has batching dimensions");
  if (numbers[LhsContracting].size() != 1 ||
      op.getOperandType(0).getRank() != 2)
    return op.decline("it does not contract one dimension of a matrix");
  return success();
}

/// Every precision is met, since products are exact or f32, and sums are f32.
static LogicalResult checkPrecision(const GenericOp &op) {
  Attribute config = op.get("precision_config");
  if (!config)
    return success();
  if (!isa<ArrayAttr>(config))
    return op.reject("'precision_config' to be an array");
  for (Attribute precision : cast<ArrayAttr>(config))
    if (failed(op.readEnum(precision, "precision",
                           {"DEFAULT", "HIGH", "HIGHEST"})))
      return failure();
  return success();
}

/// The permutation of `op`, if it is a well-formed transpose.
static FailureOr<List> readTranspose(const GenericOp &op) {
  if (op.getName() != "stablehlo.transpose" ||
      failed(op.check(1, {"permutation"})) || failed(op.checkElementType(0)))
    return failure();
  RankedTensorType type = op.getOperandType(0);
  FailureOr<List> permutation = op.getList("permutation", type.getRank());
  if (failed(permutation))
    return failure();
  List shape;
  for (int64_t dimension : *permutation) {
    if (dimension < 0 || dimension >= type.getRank() ||
        llvm::count(*permutation, dimension) > 1)
      return op.reject("'permutation' to name each dimension once");
    shape.push_back(type.getDimSize(dimension));
  }
  if (failed(op.checkShape("the result", op.getType(), shape)))
    return failure();
  return permutation;
}

static Operand readOperand(const GenericOp &dot, unsigned index) {
  Operand operand{dot.getOperand(index),
                  llvm::to_vector<3>(
                      llvm::seq<int64_t>(dot.getOperandType(index).getRank()))};
  while (Operation *producer = operand.source.getDefiningOp()) {
    if (isShardingConstraint(producer)) {
      operand.source = producer->getOperand(0);
      continue;
    }
    FailureOr<List> permutation = readTranspose(dot.visit(producer));
    if (failed(permutation))
      break;
    for (int64_t &dimension : operand.dimensions)
      dimension = (*permutation)[dimension];
    operand.source = producer->getOperand(0);
  }
  return operand;
}

/// A GEMM rounds its f32 sums once, so it can do a convert from f32 to `narrow`
/// itself. With no `narrow` type, it is a wgrad, which can round to any and
/// transpose too.
static Outcome readOutcome(const GenericOp &dot, Type narrow) {
  Outcome outcome{{dot.getOperation()}};
  while (outcome.getValue().hasOneUse()) {
    GenericOp user = dot.visit(*outcome.getValue().user_begin());
    if (user->getBlock() != dot->getBlock())
      break;
    RankedTensorType type = outcome.getType();
    if (user.getName() == "stablehlo.convert") {
      if (failed(user.check(1)))
        break;
      Type element = user.getType().getElementType();
      if (!type.getElementType().isF32() || !isMoEFloat(element) ||
          (narrow && element != narrow) ||
          user.getType().getShape() != type.getShape())
        break;
    } else if (!narrow && readTranspose(user) == List{0, 2, 1}) {
      outcome.isTransposed = !outcome.isTransposed;
    } else if (!isShardingConstraint(user.getOperation())) {
      break;
    }
    outcome.ops.push_back(user.getOperation());
  }
  return outcome;
}

static void replace(const Outcome &outcome, Value gemm) {
  outcome.getValue().replaceAllUsesWith(gemm);
  for (Operation *op : llvm::reverse(outcome.ops))
    op->erase();
}

namespace {

class DotImporter {
public:
  explicit DotImporter(bool mayRound) : mayRound(mayRound) {}

  LogicalResult import(const GenericOp &op);

private:
  LogicalResult checkTypes(const GenericOp &op);
  LogicalResult importLinear(const GenericOp &op, const Lists &numbers);
  LogicalResult importWgrad(const GenericOp &op, const Lists &numbers);
  Value getGroups(const GenericOp &op);

  const bool mayRound;

  /// Those of the dot at hand.
  Operand lhs, rhs;
  int64_t groupCount = 0;

  DenseMap<Value, Value> groupsOfSizes;
};

} // namespace

/// The groups directly follow their sizes, so that any activation can adopt
/// them.
Value DotImporter::getGroups(const GenericOp &op) {
  Value sizes = op.getOperand(2);
  Value &groups = groupsOfSizes[sizes];
  if (!groups) {
    OpBuilder builder(op->getContext());
    builder.setInsertionPointAfterValue(sizes);
    groups = GroupsOp::create(
        builder, op->getLoc(),
        GroupsType::get(op->getContext(), groupCount, /*masked=*/false),
        GroupsEncoding::Sizes, sizes);
  }
  return groups;
}

LogicalResult DotImporter::importLinear(const GenericOp &op,
                                        const Lists &numbers) {
  if (numbers[RhsGroup].empty() || op.getOperandType(1).getRank() != 3)
    return op.decline("its weight is not one matrix for each group");
  if (lhs.dimensions[numbers[LhsRagged][0]] != 0 ||
      rhs.dimensions[numbers[RhsGroup][0]] != 0)
    return op.decline("its rows, or its weight's groups, are not stored along "
                      "the first dimension");
  RankedTensorType input = lhs.getType(), weight = rhs.getType();
  if (!hasRowShape(input) || !weight.hasStaticShape() ||
      llvm::is_contained(weight.getShape(), 0))
    return op.decline("only the row count may be dynamic, and no extent 0");

  bool isTransposed = rhs.dimensions[numbers[RhsContracting][0]] == 1;
  int64_t in = input.getDimSize(1),
          out = weight.getDimSize(isTransposed ? 2 : 1);
  if (failed(op.checkShape("the weight", weight,
                           isTransposed ? List{groupCount, in, out}
                                        : List{groupCount, out, in})) ||
      failed(op.checkShape("the result", op.getType(),
                           {input.getDimSize(0), out})))
    return failure();

  Type element = input.getElementType();
  Outcome outcome = readOutcome(op, element);
  bool converts = outcome.getType().getElementType() != element;
  if (converts && !element.isF32() && !mayRound)
    return op.decline(
        "a linear rounds to its operands' " + toString(element) +
        ", but preferred_element_type is " +
        toString(op.getType().getElementType()) +
        "; convert the result back before any other use, or allow the "
        "rounding with round-dots=true");
  Value groups = getGroups(op);
  OpBuilder builder(op.getOperation());
  Value result = GroupedLinearOp::create(
      builder, op->getLoc(), outcome.getType().clone(element), lhs.source,
      rhs.source, groups, /*bias=*/Value(), /*bias_scale=*/Value(),
      isTransposed, /*dgrad=*/false);
  // The activation that follows takes this in, like any other convert.
  if (converts)
    result = builder
                 .create(OperationState(op->getLoc(), "stablehlo.convert",
                                        result, outcome.getType()))
                 ->getResult(0);
  replace(outcome, result);
  return success();
}

LogicalResult DotImporter::importWgrad(const GenericOp &op,
                                       const Lists &numbers) {
  if (!numbers[RhsGroup].empty() || op.getOperandType(1).getRank() != 2)
    return op.decline("it contracts its ragged dimension with no matrix");
  if (lhs.dimensions[numbers[LhsRagged][0]] != 0 ||
      rhs.dimensions[numbers[RhsContracting][0]] != 0)
    return op.decline("its rows are not stored along the first dimension");
  RankedTensorType input = lhs.getType(), gradient = rhs.getType();
  if (!hasRowShape(input) || !hasRowShape(gradient))
    return op.decline("only the row count may be dynamic, and no extent 0");
  if (failed(op.checkShape("operand #1", gradient,
                           {input.getDimSize(0), gradient.getDimSize(1)})) ||
      failed(op.checkShape(
          "the result", op.getType(),
          {groupCount, input.getDimSize(1), gradient.getDimSize(1)})))
    return failure();

  Outcome outcome = readOutcome(op, /*narrow=*/Type());
  Value groups = getGroups(op);
  OpBuilder builder(op.getOperation());
  replace(outcome,
          GroupedWgradOp::create(builder, op->getLoc(), outcome.getType(),
                                 rhs.source, lhs.source, groups,
                                 /*addend=*/Value(), !outcome.isTransposed));
  return success();
}

LogicalResult DotImporter::checkTypes(const GenericOp &op) {
  Type left = op.getOperandType(0).getElementType(),
       right = op.getOperandType(1).getElementType(),
       result = op.getType().getElementType();
  if (left != right || !isMoEFloat(left) || !isMoEFloat(result))
    return op.decline("it makes " + toString(result) + " of " + toString(left) +
                      " and " + toString(right) +
                      ", but a GEMM's tensors hold bf16, f16 or f32, and its "
                      "operands the same");
  RankedTensorType sizes = op.getOperandType(2);
  if (sizes.getRank() != 1 || sizes.getDimSize(0) < 1 ||
      !(sizes.getElementType().isSignlessInteger(32) ||
        sizes.getElementType().isSignlessInteger(64)))
    return op.decline("its group sizes are " + toString(sizes) +
                      ", and not a static vector of i32 or i64");
  groupCount = sizes.getDimSize(0);
  return success();
}

LogicalResult DotImporter::import(const GenericOp &op) {
  if (failed(
          op.check(3, {"ragged_dot_dimension_numbers", "precision_config"})) ||
      failed(checkPrecision(op)))
    return failure();
  FailureOr<Lists> numbers = readDimensionNumbers(op);
  if (failed(numbers) || failed(checkDimensionNumbers(op, *numbers)) ||
      failed(checkTypes(op)))
    return failure();
  lhs = readOperand(op, 0);
  rhs = readOperand(op, 1);
  return (*numbers)[LhsRagged] == (*numbers)[LhsContracting]
             ? importWgrad(op, *numbers)
             : importLinear(op, *numbers);
}

void hlo::importRaggedDots(Block &block, bool mayRound, Findings &findings) {
  DotImporter importer(mayRound);
  for (Operation *op :
       llvm::filter_to_vector(llvm::make_pointer_range(block), isRaggedDot))
    if (!findings.hasErrors)
      (void)importer.import(GenericOp(op, findings));
}
