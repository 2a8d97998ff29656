//===- RegionEmitter.cpp - Prints a scalar region as CUDA -----------------===//

#include "RegionEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "moefuse/Analysis/Logistic.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::moe;

namespace {
/// A CUDA expression in which $0, $1 and $2 stand for the operands. Operands
/// are always plain names, so precedence never matters.
struct Expression {
  std::string pattern;
  SmallVector<Value, 3> operands;
  std::string comment = {};
};
} // namespace

static StringRef getPattern(OperationName name) {
  return llvm::StringSwitch<StringRef>(name.getStringRef())
      .Case("arith.addf", "$0 + $1")
      .Case("arith.subf", "$0 - $1")
      .Case("arith.mulf", "$0 * $1")
      .Case("arith.divf", "Math::div($0, $1)")
      .Case("arith.negf", "-$0")
      .Case("arith.maximumf", "maximum($0, $1)")
      .Case("arith.minimumf", "minimum($0, $1)")
      .Case("arith.maxnumf", "fmaxf($0, $1)")
      .Case("arith.minnumf", "fminf($0, $1)")
      .Case("arith.select", "$0 ? $1 : $2")
      .Case("arith.andi", "$0 && $1")
      .Case("arith.ori", "$0 || $1")
      .Case("arith.xori", "$0 != $1")
      .Case("arith.uitofp", "$0 ? 1.0f : 0.0f")
      // A 16-bit value is held in a float, already rounded.
      .Case("arith.extf", "$0")
      .Case("math.absf", "fabsf($0)")
      .Case("math.copysign", "copysignf($0, $1)")
      .Case("math.fma", "fmaf($0, $1, $2)")
      .Case("math.floor", "floorf($0)")
      .Case("math.ceil", "ceilf($0)")
      .Case("math.trunc", "truncf($0)")
      .Case("math.roundeven", "rintf($0)")
      .Case("math.exp", "Math::exp($0)")
      .Case("math.exp2", "Math::exp2($0)")
      .Case("math.expm1", "Math::expm1($0)")
      .Case("math.log", "Math::log($0)")
      .Case("math.log2", "Math::log2($0)")
      .Case("math.log1p", "Math::log1p($0)")
      .Case("math.sqrt", "Math::sqrt($0)")
      .Case("math.rsqrt", "Math::rsqrt($0)")
      .Case("math.powf", "Math::pow($0, $1)")
      .Case("math.tanh", "Math::tanh($0)")
      .Case("math.erf", "Math::erf($0)")
      .Case("math.sin", "Math::sin($0)")
      .Case("math.cos", "Math::cos($0)")
      .Default("");
}

/// C's comparisons are ordered, except for `!=`.
static StringRef getPattern(arith::CmpFPredicate predicate) {
  using Predicate = arith::CmpFPredicate;
  // clang-format off
  switch (predicate) {
  case Predicate::AlwaysFalse: return "false";
  case Predicate::OEQ:         return "$0 == $1";
  case Predicate::OGT:         return "$0 > $1";
  case Predicate::OGE:         return "$0 >= $1";
  case Predicate::OLT:         return "$0 < $1";
  case Predicate::OLE:         return "$0 <= $1";
  case Predicate::ONE:         return "$0 < $1 || $0 > $1";
  case Predicate::ORD:         return "$0 == $0 && $1 == $1";
  case Predicate::UEQ:         return "!($0 < $1 || $0 > $1)";
  case Predicate::UGT:         return "!($0 <= $1)";
  case Predicate::UGE:         return "!($0 < $1)";
  case Predicate::ULT:         return "!($0 >= $1)";
  case Predicate::ULE:         return "!($0 > $1)";
  case Predicate::UNE:         return "$0 != $1";
  case Predicate::UNO:         return "$0 != $0 || $1 != $1";
  case Predicate::AlwaysTrue:  return "true";
  }
  // clang-format on
  llvm_unreachable("unknown predicate");
}

static StringRef getPattern(arith::CmpIPredicate predicate) {
  using Predicate = arith::CmpIPredicate;
  // clang-format off
  switch (predicate) {
  case Predicate::eq:  return "$0 == $1";
  case Predicate::ne:  return "$0 != $1";
  case Predicate::ult: return "!$0 && $1";
  case Predicate::ule: return "!$0 || $1";
  case Predicate::ugt: return "$0 && !$1";
  case Predicate::uge: return "$0 || !$1";
  default:             return "";
  }
  // clang-format on
}

static Expression expressConstant(Attribute attribute) {
  auto number = dyn_cast<FloatAttr>(attribute);
  if (!number)
    return {cast<IntegerAttr>(attribute).getValue().isZero() ? "false" : "true",
            {}};
  APFloat value(number.getValue().convertToFloat());
  SmallString<16> decimal;
  value.toString(decimal, /*FormatPrecision=*/7);
  return {
      llvm::formatv("fromBits({0:x8}u)", value.bitcastToAPInt().getZExtValue()),
      {},
      decimal.str().str()};
}

/// An earlier `1 / d` for a quotient `n / d`, or null.
static Value findReciprocal(Operation *quotient) {
  for (Operation *user : quotient->getOperand(1).getUsers())
    if (isa<arith::DivFOp>(user) && user->isBeforeInBlock(quotient) &&
        matchPattern(user->getOperand(0), m_OneFloat()))
      return user->getResult(0);
  return {};
}

static Expression expressLogistic(Operation *quotient, Logistic logistic) {
  // A derivative needs both σ and n·σ.
  if (Value sigma = findReciprocal(quotient))
    return {"$0 * $1", {logistic.numerator, sigma}};

  Expression expression{"Math::logistic(-$0)", {logistic.exponent}};
  if (auto negation = logistic.exponent.getDefiningOp<arith::NegFOp>())
    expression = {"Math::logistic($0)", {negation.getOperand()}};
  if (!matchPattern(logistic.numerator, m_OneFloat())) {
    expression.pattern.insert(0, "$1 * ");
    expression.operands.push_back(logistic.numerator);
  }
  return expression;
}

static bool isScalarType(Type type) {
  return type.isF32() || type.isBF16() || type.isF16() || type.isInteger(1);
}

/// The pattern is empty if `op` has no CUDA form.
static Expression express(Operation *op) {
  if (op->getNumResults() != 1 || !isScalarType(op->getResult(0).getType()))
    return {};
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return expressConstant(constant.getValue());
  if (std::optional<Logistic> logistic = matchLogistic(op->getResult(0)))
    return expressLogistic(op, *logistic);

  StringRef pattern = getPattern(op->getName());
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    pattern = getPattern(compare.getPredicate());
  else if (auto compare = dyn_cast<arith::CmpIOp>(op))
    pattern = getPattern(compare.getPredicate());
  else if (auto round = dyn_cast<arith::TruncFOp>(op))
    pattern =
        round.getType().isBF16() ? "roundTo<BF16>($0)" : "roundTo<F16>($0)";
  return {pattern.str(), op->getOperands()};
}

static std::string substitute(const Expression &expression,
                              const DenseMap<Value, std::string> &names) {
  std::string text;
  const std::string &pattern = expression.pattern;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '$')
      text += names.at(expression.operands[pattern[++i] - '0']);
    else
      text += pattern[i];
  }
  return text;
}

FailureOr<SmallVector<std::string>> moe::emitRegion(Block &body) {
  // Backwards, to leave out what only other results or a matched σ needed.
  OperandRange yielded = body.getTerminator()->getOperands();
  DenseSet<Value> needed(yielded.begin(), yielded.end());
  SmallVector<std::pair<Value, Expression>> steps;
  for (Operation &op : llvm::reverse(body.without_terminator())) {
    if (llvm::none_of(op.getResults(),
                      [&](Value result) { return needed.contains(result); }))
      continue;
    Expression expression = express(&op);
    if (expression.pattern.empty())
      return op.emitOpError("has no CUDA form");
    needed.insert_range(expression.operands);
    steps.emplace_back(op.getResult(0), std::move(expression));
  }

  DenseMap<Value, std::string> names;
  for (BlockArgument argument : body.getArguments())
    names[argument] = llvm::formatv("in[{0}]", argument.getArgNumber());

  SmallVector<std::string> lines;
  for (auto &[value, expression] : llvm::reverse(steps)) {
    std::string name = "v" + std::to_string(lines.size());
    lines.push_back(llvm::formatv(
        "const {0} {1} = {2};", value.getType().isInteger() ? "bool" : "float",
        name, substitute(expression, names)));
    if (!expression.comment.empty())
      lines.back() += " // " + expression.comment;
    names[value] = name;
  }
  for (auto [index, value] : llvm::enumerate(yielded))
    lines.push_back(llvm::formatv("out[{0}] = {1};", index, names.at(value)));
  return lines;
}
