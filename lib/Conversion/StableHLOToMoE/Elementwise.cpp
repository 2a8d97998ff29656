//===- Elementwise.cpp - StableHLO's elementwise ops as scalar ops --------===//

#include "Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::moe;
using namespace mlir::moe::hlo;

using Predicate = arith::CmpFPredicate;

/// Builds a scalar op whose result has the type of its last operand.
static Value apply(ImplicitLocOpBuilder &builder, StringRef name,
                   ValueRange operands) {
  OperationState state(builder.getLoc(), name, operands,
                       operands.back().getType());
  return builder.create(state)->getResult(0);
}

static Value constant(ImplicitLocOpBuilder &builder, double value) {
  return arith::ConstantOp::create(builder, builder.getF32FloatAttr(value));
}

static Value truth(ImplicitLocOpBuilder &builder, bool value) {
  return arith::ConstantOp::create(builder, builder.getBoolAttr(value));
}

static Value compare(ImplicitLocOpBuilder &builder, Predicate predicate,
                     Value a, Value b) {
  return arith::CmpFOp::create(builder, predicate, a, b);
}

static Value roundTo(ImplicitLocOpBuilder &builder, Type type, Value value) {
  Value narrow = arith::TruncFOp::create(builder, type, value);
  return arith::ExtFOp::create(builder, builder.getF32Type(), narrow);
}

static Value keep(ImplicitLocOpBuilder &, ValueRange x) { return x[0]; }

static Value buildLogistic(ImplicitLocOpBuilder &b, ValueRange x) {
  Value one = constant(b, 1);
  Value exp = apply(b, "math.exp", apply(b, "arith.negf", x));
  return apply(b, "arith.divf", {one, apply(b, "arith.addf", {one, exp})});
}

static Value buildSquare(ImplicitLocOpBuilder &b, ValueRange x) {
  return apply(b, "arith.mulf", {x[0], x[0]});
}

static Value buildErfc(ImplicitLocOpBuilder &b, ValueRange x) {
  return apply(b, "arith.subf", {constant(b, 1), apply(b, "math.erf", x)});
}

/// Zeros and NaN are their own sign.
static Value buildSign(ImplicitLocOpBuilder &b, ValueRange x) {
  return apply(b, "arith.select",
               {compare(b, Predicate::ONE, x[0], constant(b, 0)),
                apply(b, "math.copysign", {constant(b, 1), x[0]}), x[0]});
}

static Value buildClamp(ImplicitLocOpBuilder &b, ValueRange x) {
  return apply(b, "arith.minimumf",
               {apply(b, "arith.maximumf", {x[1], x[0]}), x[2]});
}

static Value buildIsFinite(ImplicitLocOpBuilder &b, ValueRange x) {
  return compare(b, Predicate::OLT, apply(b, "math.absf", x),
                 constant(b, std::numeric_limits<double>::infinity()));
}

static Value buildNot(ImplicitLocOpBuilder &b, ValueRange x) {
  return apply(b, "arith.xori", {x[0], truth(b, true)});
}

namespace {
struct Elementwise {
  StringLiteral name;
  /// The operands and then the result: `f` is one float type, `b` is i1, and
  /// `?` either. An operand in upper case may have rank 0.
  StringLiteral signature;
  /// The one scalar op that it is, if any.
  StringRef scalarOp = {};
  Value (*build)(ImplicitLocOpBuilder &, ValueRange) = nullptr;
};
} // namespace

static const Elementwise *findElementwise(StringRef name) {
  static constexpr Elementwise table[] = {
      {"chlo.erf", "ff", "math.erf"},
      {"chlo.erfc", "ff", {}, buildErfc},
      {"chlo.square", "ff", {}, buildSquare},
      {"stablehlo.abs", "ff", "math.absf"},
      {"stablehlo.add", "fff", "arith.addf"},
      {"stablehlo.and", "bbb", "arith.andi"},
      {"stablehlo.ceil", "ff", "math.ceil"},
      {"stablehlo.clamp", "FfFf", {}, buildClamp},
      {"stablehlo.compare", "ffb"},
      {"stablehlo.convert", "??"},
      {"stablehlo.cosine", "ff", "math.cos"},
      {"stablehlo.divide", "fff", "arith.divf"},
      {"stablehlo.exponential", "ff", "math.exp"},
      {"stablehlo.exponential_minus_one", "ff", "math.expm1"},
      {"stablehlo.floor", "ff", "math.floor"},
      {"stablehlo.is_finite", "fb", {}, buildIsFinite},
      {"stablehlo.log", "ff", "math.log"},
      {"stablehlo.log_plus_one", "ff", "math.log1p"},
      {"stablehlo.logistic", "ff", {}, buildLogistic},
      {"stablehlo.maximum", "fff", "arith.maximumf"},
      {"stablehlo.minimum", "fff", "arith.minimumf"},
      {"stablehlo.multiply", "fff", "arith.mulf"},
      {"stablehlo.negate", "ff", "arith.negf"},
      {"stablehlo.not", "bb", {}, buildNot},
      {"stablehlo.or", "bbb", "arith.ori"},
      {"stablehlo.power", "fff", "math.powf"},
      {"stablehlo.reduce_precision", "ff"},
      {"stablehlo.round_nearest_even", "ff", "math.roundeven"},
      {"stablehlo.rsqrt", "ff", "math.rsqrt"},
      {"stablehlo.select", "Bfff", "arith.select"},
      {"stablehlo.sign", "ff", {}, buildSign},
      {"stablehlo.sine", "ff", "math.sin"},
      {"stablehlo.sqrt", "ff", "math.sqrt"},
      {"stablehlo.subtract", "fff", "arith.subf"},
      {"stablehlo.tanh", "ff", "math.tanh"},
      {"stablehlo.xor", "bbb", "arith.xori"}};
  const Elementwise *entry = llvm::find_if(
      table, [&](const Elementwise &each) { return each.name == name; });
  return entry == std::end(table) ? nullptr : entry;
}

bool hlo::isElementwise(StringRef name) { return findElementwise(name); }

ScalarRule hlo::getConstantRule(double value, Type type) {
  return [=](ImplicitLocOpBuilder &builder, ValueRange) {
    return type.isInteger(1) ? truth(builder, value != 0)
                             : constant(builder, value);
  };
}

static LogicalResult checkTypes(const GenericOp &op, StringRef signature) {
  Type floatType;
  for (auto [index, letter] : llvm::enumerate(signature)) {
    bool isOperand = index < op->getNumOperands();
    RankedTensorType type = isOperand ? op.getOperandType(index) : op.getType();
    if (!(llvm::isUpper(letter) && type.getRank() == 0) &&
        failed(op.checkShape("operand #" + std::to_string(index), type,
                             op.getType().getShape())))
      return failure();
    Type element = type.getElementType();
    char kind = llvm::toLower(letter);
    if (!(kind != 'b' && isMoEFloat(element)) &&
        !(kind != 'f' && element.isSignlessInteger(1)))
      return op.decline("an activation has no such op on " + toString(element));
    if (kind != 'f')
      continue;
    if (floatType && element != floatType)
      return op.reject("one float type, but got " + toString(floatType) +
                       " and " + toString(element));
    floatType = element;
  }
  return success();
}

/// Only a convert to a narrower type rounds: arithmetic stays in f32.
static ScalarRule getConvertRule(Type from, Type to) {
  if (from == to || (isMoEFloat(from) && to.isF32()))
    return keep;
  return [=](ImplicitLocOpBuilder &builder, ValueRange x) -> Value {
    if (from.isInteger(1))
      return arith::UIToFPOp::create(builder, builder.getF32Type(), x[0]);
    if (to.isInteger(1))
      return compare(builder, Predicate::UNE, x[0], constant(builder, 0));
    return roundTo(builder, to, x[0]);
  };
}

static FailureOr<ScalarRule> readReducePrecision(const GenericOp &op) {
  auto exponent = dyn_cast_if_present<IntegerAttr>(op.get("exponent_bits"));
  auto mantissa = dyn_cast_if_present<IntegerAttr>(op.get("mantissa_bits"));
  if (!exponent || !mantissa)
    return op.reject("'exponent_bits' and 'mantissa_bits' to be integers");
  if (exponent.getValue() == 8 && mantissa.getValue() == 23)
    return ScalarRule(keep);
  // To f16's bits it flushes what f16 would hold as subnormals.
  if (exponent.getValue() != 8 || mantissa.getValue() != 7)
    return op.decline("it rounds to neither bf16 nor f32");
  return ScalarRule([](ImplicitLocOpBuilder &builder, ValueRange x) {
    return roundTo(builder, builder.getBF16Type(), x[0]);
  });
}

FailureOr<ScalarRule> hlo::readElementwise(const GenericOp &op) {
  const Elementwise &entry = *findElementwise(op.getName());
  if (entry.name == "stablehlo.compare") {
    FailureOr<Direction> direction = readComparison(op);
    if (failed(direction) || failed(checkTypes(op, entry.signature)))
      return failure();
    static constexpr Predicate predicates[] = {Predicate::OEQ, Predicate::UNE,
                                               Predicate::OGE, Predicate::OGT,
                                               Predicate::OLE, Predicate::OLT};
    Predicate predicate = predicates[static_cast<int>(*direction)];
    return ScalarRule([=](ImplicitLocOpBuilder &builder, ValueRange x) {
      return compare(builder, predicate, x[0], x[1]);
    });
  }

  bool reducesPrecision = entry.name == "stablehlo.reduce_precision";
  if (failed(reducesPrecision ? op.check(1, {"exponent_bits", "mantissa_bits"})
                              : op.check(entry.signature.size() - 1)) ||
      failed(checkTypes(op, entry.signature)))
    return failure();
  if (reducesPrecision)
    return readReducePrecision(op);
  if (entry.name == "stablehlo.convert")
    return getConvertRule(op.getOperandType(0).getElementType(),
                          op.getType().getElementType());
  if (entry.build)
    return ScalarRule(entry.build);
  return ScalarRule(
      [name = entry.scalarOp](ImplicitLocOpBuilder &builder, ValueRange x) {
        return apply(builder, name, x);
      });
}
