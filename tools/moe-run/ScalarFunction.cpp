//===- ScalarFunction.cpp - An activation's region in float64 -------------===//

#include "ScalarFunction.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "moefuse/Execution/Error.h"
#include "moefuse/Execution/Signature.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moe;
using Operator = ScalarFunction::Operator;

static double maximum(double a, double b) {
  if (std::isunordered(a, b))
    return NAN;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

/// The ops that have no attribute to consult.
static Operator getPlainOperator(StringRef name) {
#define OPERATOR(NAME, EXPRESSION)                                             \
  if (name == NAME)                                                            \
    return [](double a, double b, double c) -> double { return EXPRESSION; };
  OPERATOR("arith.addf", a + b)
  OPERATOR("arith.subf", a - b)
  OPERATOR("arith.mulf", a * b)
  OPERATOR("arith.divf", a / b)
  OPERATOR("arith.negf", -a)
  OPERATOR("arith.maximumf", maximum(a, b))
  OPERATOR("arith.minimumf", -maximum(-a, -b))
  OPERATOR("arith.maxnumf", std::fmax(a, b))
  OPERATOR("arith.minnumf", std::fmin(a, b))
  OPERATOR("arith.select", a != 0 ? b : c)
  OPERATOR("arith.andi", a != 0 && b != 0)
  OPERATOR("arith.ori", a != 0 || b != 0)
  OPERATOR("arith.xori", a != b)
  OPERATOR("arith.uitofp", a)
  OPERATOR("arith.extf", a)
  OPERATOR("math.absf", std::fabs(a))
  OPERATOR("math.ceil", std::ceil(a))
  OPERATOR("math.copysign", std::copysign(a, b))
  OPERATOR("math.cos", std::cos(a))
  OPERATOR("math.erf", std::erf(a))
  OPERATOR("math.exp", std::exp(a))
  OPERATOR("math.exp2", std::exp2(a))
  OPERATOR("math.expm1", std::expm1(a))
  OPERATOR("math.floor", std::floor(a))
  OPERATOR("math.fma", std::fma(a, b, c))
  OPERATOR("math.log", std::log(a))
  OPERATOR("math.log1p", std::log1p(a))
  OPERATOR("math.log2", std::log2(a))
  OPERATOR("math.powf", std::pow(a, b))
  OPERATOR("math.roundeven", std::nearbyint(a))
  OPERATOR("math.rsqrt", 1 / std::sqrt(a))
  OPERATOR("math.sin", std::sin(a))
  OPERATOR("math.sqrt", std::sqrt(a))
  OPERATOR("math.tanh", std::tanh(a))
  OPERATOR("math.trunc", std::trunc(a))
#undef OPERATOR
  return nullptr;
}

static Operator getOperator(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    auto real = dyn_cast<FloatAttr>(constant.getValue());
    double value =
        real ? real.getValueAsDouble()
             : cast<IntegerAttr>(constant.getValue()).getValue().getBoolValue();
    return [value](double, double, double) { return value; };
  }
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    return [type = *getDataType(truncate.getType())](double a, double, double) {
      return roundTo(type, a);
    };
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return [predicate = compare.getPredicate()](double a, double b, double) {
      return arith::applyCmpPredicate(predicate, APFloat(a), APFloat(b));
    };
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return [predicate = compare.getPredicate()](double a, double b, double) {
      return arith::applyCmpPredicate(predicate, APInt(1, a != 0),
                                      APInt(1, b != 0));
    };
  return getPlainOperator(op->getName().getStringRef());
}

Expected<ScalarFunction> ScalarFunction::create(Block &block) {
  ScalarFunction function;
  DenseMap<Value, unsigned> numbers;
  auto define = [&](Value value) { numbers.insert({value, numbers.size()}); };
  for (Value argument : block.getArguments())
    define(argument);
  for (Operation &op : block.without_terminator()) {
    Step step{getOperator(&op)};
    if (!step.apply)
      return invalidArgument("--verify has no reference for '{0}'",
                             op.getName().getStringRef());
    for (OpOperand &operand : op.getOpOperands())
      step.operands[operand.getOperandNumber()] = numbers.at(operand.get());
    function.steps.push_back(std::move(step));
    define(op.getResult(0));
  }
  for (Value value : block.getTerminator()->getOperands())
    function.yielded.push_back(numbers.at(value));
  return function;
}

void ScalarFunction::evaluate(SmallVectorImpl<double> &values) const {
  for (const Step &step : steps)
    values.push_back(step.apply(values[step.operands[0]],
                                values[step.operands[1]],
                                values[step.operands[2]]));
  size_t defined = values.size();
  for (unsigned number : yielded)
    values.push_back(values[number]);
  values.erase(values.begin(), values.begin() + defined);
}
