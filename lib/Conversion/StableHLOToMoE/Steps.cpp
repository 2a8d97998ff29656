//===- Steps.cpp - What an op is inside an activation ---------------------===//

#include "Steps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

const Step *Steps::lookup(Value value) const {
  auto entry = steps.find(value);
  return entry == steps.end() ? nullptr : &entry->second;
}

const Step *Steps::lookupInner(Value value) const {
  const Step *step = value ? lookup(value) : nullptr;
  return step && step->kind != Step::RowSum ? step : nullptr;
}

bool hlo::isColumn(RankedTensorType type) {
  return type.getRank() == 1 ||
         (type.getRank() == 2 && type.getDimSize(1) == 1);
}

Variation Steps::getVariation(Value value) const {
  if (const Step *step = lookupInner(value))
    return step->variation;
  return isColumn(cast<RankedTensorType>(value.getType())) ? Variation::ByRow
                                                           : Variation::ByPoint;
}

bool Steps::isZero(Value value) const {
  const Step *step = lookup(value);
  return step && step->splat == 0.0;
}

static Step makeSplat(APFloat value, Type type) {
  bool isInexact;
  if (auto floatType = dyn_cast<FloatType>(type))
    value.convert(floatType.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                  &isInexact);
  value.convert(APFloat::IEEEdouble(), APFloat::rmNearestTiesToEven,
                &isInexact);
  Step step(Step::Map, {});
  step.splat = value.convertToDouble();
  step.rule = getConstantRule(*step.splat, type);
  return step;
}

static FailureOr<Step> readSplat(const GenericOp &op) {
  FailureOr<DenseElementsAttr> value = readConstant(op);
  if (failed(value))
    return failure();
  Type type = op.getType().getElementType();
  if (!value->isSplat() || !type.isIntOrFloat())
    return op.decline("it is not one real number; pass it as an argument");
  if (isa<FloatType>(type))
    return makeSplat(value->getSplatValue<APFloat>(), type);
  APFloat number(0.0);
  number.convertFromAPInt(value->getSplatValue<APInt>(),
                          !type.isUnsignedInteger() && !type.isInteger(1),
                          APFloat::rmNearestTiesToEven);
  return makeSplat(number, type);
}

FailureOr<Step> Steps::readMap(const GenericOp &op) {
  // A Python number reaches a function as an integer or an f64.
  if (op.getName() == "stablehlo.convert") {
    if (failed(op.check(1)))
      return failure();
    const Step *source = lookup(op.getOperand(0));
    Type type = op.getType().getElementType();
    if (source && source->splat && isMoEFloat(type)) {
      if (failed(op.checkShape("the result", op.getType(),
                               op.getOperandType(0).getShape())))
        return failure();
      if (op.getType().getRank() > 0)
        integers.equateRows(op.getOperand(0), op.getResult());
      return makeSplat(APFloat(*source->splat), type);
    }
  }
  FailureOr<ScalarRule> rule = readElementwise(op);
  if (failed(rule))
    return failure();
  Step step(Step::Map, op->getOperands());
  step.rule = std::move(*rule);
  return step;
}

/// A dynamic op's second operand is its result's shape.
LogicalResult Steps::readResultRows(const GenericOp &op, bool isDynamic) {
  RankedTensorType type = op.getType();
  if (!isDynamic)
    return type.hasStaticShape()
               ? success()
               : op.reject("a static result, but got " + toString(type));
  if (failed(op.checkShape("the shape", op.getOperandType(1), type.getRank())))
    return failure();
  ArrayRef<Number> shape = integers.lookup(op.getOperand(1));
  if (!shape.empty() && shape[0].rowsOf)
    integers.equateRows(shape[0].rowsOf, op.getResult());
  return success();
}

FailureOr<Step> Steps::readBroadcast(const GenericOp &op, bool isDynamic) {
  if (failed(op.check(1 + isDynamic,
                      {"broadcast_dimensions", "known_expanding_dimensions",
                       "known_nonexpanding_dimensions"})) ||
      failed(op.checkElementType(0)) || failed(readResultRows(op, isDynamic)))
    return failure();
  RankedTensorType from = op.getOperandType(0), to = op.getType();
  FailureOr<List> dimensions =
      op.getList("broadcast_dimensions", from.getRank());
  if (failed(dimensions))
    return failure();
  for (auto [extent, dimension] : llvm::zip(from.getShape(), *dimensions))
    if (dimension < 0 || dimension >= to.getRank() ||
        llvm::count(*dimensions, dimension) > 1 ||
        (extent != 1 &&
         failed(verifyCompatibleDims({extent, to.getDimSize(dimension)}))))
      return op.reject("'broadcast_dimensions' to map " + toString(from) +
                       " into " + toString(to));

  Value source = op.getOperand(0);
  Variation variation = getVariation(source);
  if (variation == Variation::None || from.getRank() == 0)
    return Step(Step::Alias, source);
  if (dimensions->front() != 0 ||
      !integers.haveEqualRows(source, op.getResult()))
    return op.decline("only a constant or a value per row can be broadcast");
  if (variation == Variation::ByPoint && from != to)
    return op.decline(
        "a column that was cut from a matrix cannot be broadcast");
  return Step(Step::Alias, source);
}

FailureOr<Step> Steps::readReshape(const GenericOp &op, bool isDynamic) {
  if (failed(op.check(1 + isDynamic)) || failed(op.checkElementType(0)) ||
      failed(readResultRows(op, isDynamic)))
    return failure();
  Value source = op.getOperand(0);
  Variation variation = getVariation(source);
  if (variation == Variation::None ||
      (variation == Variation::ByRow && isColumn(op.getOperandType(0)) &&
       isColumn(op.getType()) &&
       integers.haveEqualRows(source, op.getResult())))
    return Step(Step::Alias, source);
  return op.decline("only a constant or a value per row can be reshaped");
}

bool hlo::hasSumAsBody(const GenericOp &op) {
  Region &region = op->getRegion(0);
  if (!region.hasOneBlock() || region.getNumArguments() != 2 ||
      !llvm::hasNItems(region.front(), 2))
    return false;
  Operation &sum = region.front().front(), &exit = region.front().back();
  return getEffectiveName(&sum) == "stablehlo.add" &&
         llvm::equal(sum.getOperands(), region.getArguments()) &&
         getEffectiveName(&exit) == "stablehlo.return" &&
         sum.getNumResults() == 1 &&
         llvm::equal(exit.getOperands(), sum.getResults());
}

FailureOr<Step> Steps::readReduce(const GenericOp &op) {
  const char *reason = "the only reduction is a sum over each row of a matrix";
  if (op->getNumResults() > 1)
    return op.decline(reason);
  if (failed(op.check(2, {"dimensions"}, /*regions=*/1)))
    return failure();
  std::optional<List> dimensions = readList(op.get("dimensions"));
  if (!dimensions)
    return op.reject("'dimensions' to be an array of i64");
  RankedTensorType type = op.getOperandType(0);
  if (!hasRowShape(type) || type.getRank() != 2 || *dimensions != List{1} ||
      !isMoEFloat(type.getElementType()) ||
      type.getElementType() != op.getType().getElementType() ||
      !isZero(op.getOperand(1)) || !hasSumAsBody(op))
    return op.decline(reason);
  if (failed(op.checkShape("the result", op.getType(), type.getDimSize(0))))
    return failure();
  Value source = op.getOperand(0);
  bool isOneTerm =
      type.getDimSize(1) == 1 && getVariation(source) != Variation::ByPoint;
  return Step(isOneTerm ? Step::Alias : Step::RowSum, source);
}

FailureOr<Step> Steps::classify(const GenericOp &op) {
  StringRef name = op.getName();
  if (isElementwise(name))
    return readMap(op);
  if (isShardingConstraint(op.getOperation()) &&
      succeeded(op.check(1, {"sharding"})))
    return Step(Step::Alias, op.getOperand(0));
  if (!name.consume_front("stablehlo."))
    return failure();
  if (name == "constant")
    return readSplat(op);
  if (name == "broadcast_in_dim" || name == "dynamic_broadcast_in_dim")
    return readBroadcast(op, name != "broadcast_in_dim");
  if (name == "reshape" || name == "dynamic_reshape")
    return readReshape(op, name != "reshape");
  if (name == "slice" || name == "real_dynamic_slice")
    return readSlice(op, name != "slice");
  if (name == "gather" || name == "dynamic_gather")
    return readGather(op, name != "gather");
  if (name == "concatenate")
    return readConcatenate(op);
  if (name == "pad")
    return readPad(op);
  if (name == "scatter")
    return readScatter(op);
  if (name == "reduce")
    return readReduce(op);
  return failure();
}

/// What no step computes must be an activation's input.
LogicalResult Steps::checkOperand(const GenericOp &op, Value operand) const {
  auto type = cast<RankedTensorType>(operand.getType());
  if (lookup(operand) ||
      (hasRowShape(type) && isMoEFloat(type.getElementType())))
    return success();
  return op.decline("an activation's inputs hold bf16, f16 or f32 and are "
                    "[rows] or [rows, width], but this one is " +
                    toString(type));
}

void Steps::read(const GenericOp &op) {
  FailureOr<Step> step = classify(op);
  if (failed(step))
    return;
  for (Value operand : step->operands) {
    if (!operand)
      continue;
    if (failed(checkOperand(op, operand)))
      return;
    step->variation = std::max(step->variation, getVariation(operand));
    if (const Step *source = lookupInner(operand)) {
      step->isPair |= source->isPair;
      if (step->kind == Step::Alias)
        step->splat = source->splat;
    }
  }
  if (step->kind == Step::Join)
    step->variation = Variation::ByPoint;
  if (step->kind != Step::Map && step->kind != Step::Alias)
    step->isPair = step->kind == Step::Join;

  Value result = op.getResult();
  if (step->variation != Variation::None && !hasRowShape(op.getType())) {
    (void)op.decline("an activation's values are [rows] or [rows, width], but "
                     "this one is " +
                     toString(op.getType()));
    return;
  }
  // A constant may be broadcast to any row count. Other steps keep theirs.
  if (step->kind != Step::Alias || step->variation != Variation::None)
    for (Value operand : step->operands)
      if (operand && cast<RankedTensorType>(operand.getType()).getRank() > 0)
        integers.equateRows(operand, result);

  // JAX takes a row sum to [rows, 1] and back, which needs no activation.
  if (step->kind == Step::Alias && step->variation == Variation::ByRow)
    for (const Step *link = &*step; link && link->kind == Step::Alias;
         link = lookup(link->operands[0]))
      if (link->operands[0].getType() == result.getType())
        result.replaceAllUsesWith(link->operands[0]);
  steps.try_emplace(result, std::move(*step));
}
