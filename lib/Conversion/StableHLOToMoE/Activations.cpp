//===- Activations.cpp - Steps become activations -------------------------===//
//
// A step whose value must be a tensor is a root. Its scalar is traced back
// through the steps to tensors that exist anyway, which become the inputs. A
// slice passes its side down to them, so it may stand anywhere on the way. What
// two activations share is computed by both.
//
//===----------------------------------------------------------------------===//

#include "Import.h"
#include "Steps.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"
#include "moefuse/Dialect/IR/MoE.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

namespace {

/// One scalar of the region: a tensor's element, on some side. A null tensor
/// stands for the zeros of a Join.
using Term = std::pair<Value, Side>;
using Input = std::pair<Value, Role>;

struct Result {
  Value root;
  Role role;
  SmallVector<Term, 2> terms;
};

/// An activation to be built.
struct Plan {
  SmallVector<Result, 1> results;
  SetVector<Input> inputs;
  /// Each comes after those that it is made of.
  SetVector<Term> terms;
  std::optional<PairLayout> layout;
  /// 0 if all inputs and results are rows.
  int64_t width = 0;
  /// The most ops other than steps on a path to its inputs. An activation can
  /// depend only on those that are less deep.
  unsigned depth = 0;
};

/// Finds the inputs and the terms of one root.
class Tracer {
public:
  Tracer(const Steps &steps, const Integers &integers, const GenericOp &root)
      : steps(steps), integers(integers), root(root) {}

  FailureOr<Plan> trace();

private:
  LogicalResult addTerms(Term last);
  LogicalResult visit(Term term);
  LogicalResult addGridInput();

  const Steps &steps;
  const Integers &integers;
  const GenericOp &root;
  Plan plan;
};

} // namespace

static RankedTensorType getType(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}

/// Only what varies along a row has sides that differ.
static Term makeTerm(const Steps &steps, Value tensor, Side side) {
  bool hasSides = tensor && steps.getVariation(tensor) == Variation::ByPoint;
  return {tensor, hasSides ? side : Side::Whole};
}

/// The terms that `term` is made of. An input has none.
static SmallVector<Term, 3> getParts(const Steps &steps, Term term) {
  auto [tensor, side] = term;
  const Step *step = steps.lookupInner(tensor);
  if (!step)
    return {};
  if (step->kind == Step::Half)
    return {makeTerm(steps, step->operands[0], step->side)};
  if (step->kind == Step::Join)
    return {{step->operands[side == Side::Up], Side::Whole}};
  SmallVector<Term, 3> parts;
  for (Value operand : step->operands)
    parts.push_back(makeTerm(steps, operand, side));
  return parts;
}

/// A tensor of shape [rows, 1] is a matrix only on a grid of that width.
static Input getInput(Term term, int64_t width) {
  RankedTensorType type = getType(term.first);
  if (isColumn(type) && (type.getRank() == 1 || width != 1))
    return {term.first, Role::Row};
  return {term.first, term.second == Side::Whole ? Role::Each : Role::Pair};
}

LogicalResult Tracer::visit(Term term) {
  auto [tensor, side] = term;
  const Step *step = steps.lookupInner(tensor);
  if (tensor && !step)
    plan.inputs.insert(getInput(term, plan.width));
  if (!step || (step->kind != Step::Half && step->kind != Step::Join))
    return success();
  if ((step->kind == Step::Half) != (side == Side::Whole))
    return root.decline("it needs matrices of more widths than a pair's and "
                        "its half");
  if (plan.layout.value_or(step->layout) != step->layout)
    return root.decline("it needs both halves and alternating columns");
  plan.layout = step->layout;
  return success();
}

LogicalResult Tracer::addTerms(Term last) {
  SmallVector<Term> pending = {last};
  while (!pending.empty()) {
    Term term = pending.back();
    if (failed(visit(term)))
      return failure();
    SmallVector<Term, 3> parts = getParts(steps, term);
    const Term *missing = llvm::find_if(
        parts, [&](Term part) { return !plan.terms.contains(part); });
    if (missing == parts.end())
      plan.terms.insert(pending.pop_back_val());
    else
      pending.push_back(*missing);
  }
  return success();
}

/// An input sets the grid. If no term needs one, as for the gradient of a sum,
/// an argument of that shape serves.
LogicalResult Tracer::addGridInput() {
  if (llvm::any_of(plan.inputs, [&](Input input) {
        return plan.width == 0 || coversGrid(input.second);
      }))
    return success();
  for (Value argument : root->getBlock()->getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (type && !type.getEncoding() && hasRowShape(type) &&
        isMoEFloat(type.getElementType()) &&
        (type.getRank() == 2 ? type.getDimSize(1) : 0) == plan.width &&
        integers.haveEqualRows(argument, root.getResult())) {
      plan.inputs.insert(getInput({argument, Side::Whole}, plan.width));
      return success();
    }
  }
  return root.decline("an activation takes its shape from an input, and no "
                      "tensor of that shape is at hand");
}

FailureOr<Plan> Tracer::trace() {
  Value value = root.getResult();
  const Step &step = *steps.lookup(value);
  RankedTensorType type = root.getType();
  if (!hasRowShape(type) || !isMoEFloat(type.getElementType()))
    return root.decline("an activation's results hold bf16, f16 or f32 and "
                        "have rows, but this one would be " +
                        toString(type));

  Result result{value, Role::Row, {{value, Side::Whole}}};
  if (step.kind == Step::RowSum) {
    result.terms = {{step.operands[0], Side::Whole}};
    plan.width = getType(step.operands[0]).getDimSize(1);
  } else if (step.isPair) {
    result = {value, Role::Pair, {{value, Side::Gate}, {value, Side::Up}}};
    plan.width = type.getDimSize(1) / 2;
  } else if (type.getRank() == 2) {
    result.role = Role::Each;
    plan.width = type.getDimSize(1);
  }
  for (Term term : result.terms)
    if (failed(addTerms(term)))
      return failure();
  if (failed(addGridInput()))
    return failure();
  plan.results.push_back(result);
  return std::move(plan);
}

/// Roots that read the same matrix share an activation, as a derivative's
/// results do.
static bool mergeInto(Plan &plan, const Plan &other) {
  auto isShared = [&](Input input) {
    return coversGrid(input.second) && plan.inputs.contains(input);
  };
  if (plan.depth != other.depth || plan.width != other.width ||
      (plan.layout && other.layout && plan.layout != other.layout) ||
      llvm::none_of(other.inputs, isShared))
    return false;
  plan.results.append(other.results);
  plan.inputs.insert_range(other.inputs);
  plan.terms.insert_range(other.terms);
  if (other.layout)
    plan.layout = other.layout;
  return true;
}

/// A last rounding to the result's type is the activation's own.
static Value skipRounding(Value scalar, Type type) {
  auto widened = scalar.getDefiningOp<arith::ExtFOp>();
  if (!widened || widened.getIn().getType() != type)
    return scalar;
  return widened.getIn().getDefiningOp<arith::TruncFOp>().getIn();
}

static void buildRegion(ActivationOp op, const Plan &plan, const Steps &steps) {
  Block &body = op.getRegion().emplaceBlock();
  auto builder = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), &body);
  DenseMap<Term, Value> scalars;
  for (auto [tensor, role] : plan.inputs)
    for (Side side : {Side::Whole, Side::Gate, Side::Up})
      if ((side != Side::Whole) == (role == Role::Pair))
        scalars[{tensor, side}] =
            body.addArgument(builder.getF32Type(), op.getLoc());
  Value padding =
      arith::ConstantOp::create(builder, builder.getF32FloatAttr(0));
  scalars[{Value(), Side::Whole}] = padding;

  for (Term term : plan.terms) {
    const Step *step = steps.lookupInner(term.first);
    if (!step)
      continue;
    SmallVector<Value, 3> parts;
    for (Term part : getParts(steps, term))
      parts.push_back(scalars.at(part));
    Operation *source = term.first.getDefiningOp();
    builder.setLoc(source->getLoc());
    // JAX joins two sides by adding them, each padded with zeros.
    if (getEffectiveName(source) == "stablehlo.add" &&
        llvm::is_contained(parts, padding))
      scalars[term] = parts[parts[0] == padding];
    else
      scalars[term] =
          step->kind == Step::Map ? step->rule(builder, parts) : parts[0];
  }

  SmallVector<Value> yielded;
  for (const Result &result : plan.results)
    for (Term term : result.terms)
      yielded.push_back(steps.lookupInner(result.root)
                            ? skipRounding(scalars.at(term),
                                           getElementTypeOrSelf(result.root))
                            : scalars.at(term));
  YieldOp::create(builder, op.getLoc(), yielded);

  for (Operation &scalarOp : llvm::make_early_inc_range(llvm::reverse(body)))
    if (scalarOp.use_empty() && !isa<YieldOp>(scalarOp))
      scalarOp.erase();
  IRRewriter rewriter(op);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
}

static bool isZero(Attribute value) {
  auto number = dyn_cast_if_present<FloatAttr>(value);
  return number && number.getValue().isZero();
}

/// The value of `op`, if that of some of its operands settles it.
static Attribute evaluate(Operation &op,
                          const DenseMap<Value, Attribute> &values) {
  SmallVector<Attribute, 3> operands;
  for (Value operand : op.getOperands())
    operands.push_back(values.lookup(operand));
  // Whatever a dead row of another input holds, it affects nothing.
  if (isa<arith::MulFOp>(op) && llvm::is_contained(operands, Attribute()) &&
      llvm::any_of(operands, isZero))
    return operands[0] ? operands[0] : operands[1];
  if (isa<arith::SelectOp>(op) && isZero(operands[1]) && isZero(operands[2]))
    return operands[1];

  // A fold may change its op.
  OwningOpRef<Operation *> copy = op.clone();
  SmallVector<OpFoldResult, 1> folded;
  if (failed(copy->fold(operands, folded)) || folded.empty())
    return {};
  if (auto value = dyn_cast<Value>(folded[0]))
    return values.lookup(value);
  return cast<Attribute>(folded[0]);
}

/// A ragged dot's dead rows are zero, but f(0) need not be. So an activation
/// gets its linears' groups only if, in each result, the dead rows are zero or
/// nothing reads them. Otherwise it computes them, as JAX does.
static Value findGroups(ActivationOp op) {
  Value groups;
  DenseMap<Value, Attribute> inDeadRows;
  for (auto [index, input] : llvm::enumerate(op.getInputs())) {
    auto linear = input.getDefiningOp<GroupedLinearOp>();
    if (!linear)
      continue;
    if ((groups && groups != linear.getGroups()) ||
        areMasked(linear.getGroups()))
      return {};
    groups = linear.getGroups();
    for (Value argument : op.getInputArguments(index))
      inDeadRows[argument] = FloatAttr::get(argument.getType(), 0);
  }
  if (!groups)
    return {};
  for (Operation &scalarOp : op.getBody()->without_terminator()) {
    Attribute value = evaluate(scalarOp, inDeadRows);
    inDeadRows[scalarOp.getResult(0)] = value;
  }
  for (auto [index, result] : llvm::enumerate(op.getResults()))
    if (!llvm::all_of(
            op.getYieldedValues(index),
            [&](Value scalar) { return isZero(inDeadRows.lookup(scalar)); }) &&
        !llvm::all_of(result.getUses(), [&](OpOperand &use) {
          return getGroupsOfUse(use) == groups;
        }))
      return {};
  return groups;
}

/// Turns [rows, 1] into [rows]. No moe op reshapes, but a sum of one term does.
static Value buildVector(Value column) {
  OpBuilder builder(column.getContext());
  builder.setInsertionPointAfterValue(column);
  auto getRoles = [&](Role role) {
    return builder.getArrayAttr(RoleAttr::get(builder.getContext(), role));
  };
  Type type = getType(column).clone(getType(column).getShape().take_front());
  auto op = ActivationOp::create(builder, column.getLoc(), type, column,
                                 /*groups=*/Value(), getRoles(Role::Each),
                                 getRoles(Role::Row), IntegerAttr());
  Block *body = builder.createBlock(&op.getRegion(), {}, builder.getF32Type(),
                                    op.getLoc());
  YieldOp::create(builder, op.getLoc(), body->getArguments());
  return op.getResult(0);
}

/// `vectors` has the [rows] form of each [rows, 1] tensor that has needed one.
static ActivationOp buildActivation(const Plan &plan, const Steps &steps,
                                    DenseMap<Value, Value> &vectors) {
  Operation *first = plan.results.front().root.getDefiningOp();
  OpBuilder builder(first);
  bool hasPair = false;
  auto getRoleAttr = [&](Role role) {
    hasPair |= role == Role::Pair;
    return RoleAttr::get(builder.getContext(), role);
  };
  SmallVector<Value> inputs;
  SmallVector<Type> types;
  SmallVector<Attribute> inputRoles, resultRoles;
  for (auto [tensor, role] : plan.inputs) {
    bool needsVector = role == Role::Row && getType(tensor).getRank() == 2;
    if (needsVector && !vectors.contains(tensor))
      vectors[tensor] = buildVector(tensor);
    inputs.push_back(needsVector ? vectors.at(tensor) : tensor);
    inputRoles.push_back(getRoleAttr(role));
  }
  for (const Result &result : plan.results) {
    types.push_back(result.root.getType());
    resultRoles.push_back(getRoleAttr(result.role));
  }
  auto op = ActivationOp::create(
      builder, first->getLoc(), types, inputs, /*groups=*/Value(),
      builder.getArrayAttr(inputRoles), builder.getArrayAttr(resultRoles),
      hasPair && plan.layout == PairLayout::Alternating
          ? builder.getI64IntegerAttr(1)
          : IntegerAttr());
  buildRegion(op, plan, steps);
  return op;
}

static bool isInnerStep(Operation *op, const Steps &steps) {
  return op->getNumResults() == 1 && steps.lookupInner(op->getResult(0));
}

/// Whether anything but an activation's region may need `value`.
static bool escapes(Value value, const Steps &steps, const Integers &integers) {
  if (!steps.lookupInner(value))
    return !value.use_empty();
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return !integers.isKnown(user) &&
           !(user->getNumResults() == 1 && steps.lookup(user->getResult(0)));
  });
}

static bool feedsGemm(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    return isa<GroupedLinearOp, GroupedWgradOp>(use.getOwner()) &&
           getType(use.get()).getRank() == 2;
  });
}

static SmallVector<Plan, 0> planActivations(Block &block, const Steps &steps,
                                            const Integers &integers,
                                            Findings &findings) {
  SmallVector<Plan, 0> plans;
  DenseMap<Value, unsigned> depths;
  DenseSet<Value> fromLinears;
  for (Operation &op : block) {
    unsigned depth = 0;
    op.walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        depth = std::max(depth, depths.lookup(operand));
    });
    for (Value result : op.getResults())
      depths[result] = depth + !isInnerStep(&op, steps);
    if (op.getNumResults() != 1)
      continue;

    Value value = op.getResult(0);
    const Step *step = steps.lookup(value);
    if (isa<GroupedLinearOp>(op) ||
        (step && llvm::any_of(op.getOperands(), [&](Value operand) {
           return fromLinears.contains(operand);
         })))
      fromLinears.insert(value);
    if (!step || !escapes(value, steps, integers) ||
        !(fromLinears.contains(value) || feedsGemm(value)))
      continue;
    GenericOp root(&op, findings);
    FailureOr<Plan> plan = Tracer(steps, integers, root).trace();
    if (failed(plan))
      continue;
    plan->depth = depth;
    // One root may link several plans.
    for (Plan *other = plans.begin(); other != plans.end();) {
      if (!mergeInto(*other, *plan)) {
        ++other;
        continue;
      }
      *plan = std::move(*other);
      other = plans.erase(other);
    }
    plans.push_back(std::move(*plan));
  }
  return plans;
}

SmallVector<Operation *> hlo::buildActivations(Block &block, const Steps &steps,
                                               const Integers &integers,
                                               Findings &findings) {
  SmallVector<Plan, 0> plans =
      planActivations(block, steps, integers, findings);
  SmallVector<Operation *> activations;
  DenseMap<Value, Value> vectors;
  for (const Plan &plan : plans)
    activations.push_back(buildActivation(plan, steps, vectors));
  for (auto [plan, op] : llvm::zip_equal(plans, activations))
    for (auto [result, value] : llvm::zip_equal(plan.results, op->getResults()))
      Value(result.root).replaceAllUsesWith(value);
  // An activation stands at one root, maybe before another one's inputs.
  sortTopologically(&block, block.without_terminator());
  return activations;
}

void hlo::skipDeadRows(Operation *activation) {
  auto op = cast<ActivationOp>(activation);
  if (Value groups = findGroups(op))
    op.getGroupsMutable().assign(groups);
}
