//===- NamedActivations.cpp - Shorthand for common regions ----------------===//
//
// To add a name, add an entry to getDefinitions and a row to
// docs/activations.md.
//
//===----------------------------------------------------------------------===//

#include "NamedActivations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;
using namespace mlir::moe;

//===----------------------------------------------------------------------===//
// Formulas
//===----------------------------------------------------------------------===//

namespace {

/// An f32 value whose operators build ops. C++ leaves open which operand is
/// evaluated first, so in a formula at most one of the two may build anything:
/// the ops then come in the same order under every compiler.
class Scalar {
public:
  Scalar(ImplicitLocOpBuilder &builder, Value value)
      : builder(&builder), value(value) {}

  Value get() const { return value; }

  template <typename Op, typename... Args>
  Scalar build(Args... args) const {
    return {*builder, Op::create(*builder, args...)};
  }
  Scalar constant(float number) const {
    return build<arith::ConstantOp>(builder->getF32FloatAttr(number));
  }

  Scalar operator-() const { return build<arith::NegFOp>(value); }
  Scalar operator+(Scalar rhs) const {
    return build<arith::AddFOp>(value, rhs.value);
  }
  Scalar operator*(Scalar rhs) const {
    return build<arith::MulFOp>(value, rhs.value);
  }
  Scalar operator/(Scalar rhs) const {
    return build<arith::DivFOp>(value, rhs.value);
  }
  Scalar operator+(float rhs) const { return *this + constant(rhs); }
  Scalar operator*(float rhs) const { return *this * constant(rhs); }
  Scalar operator/(float rhs) const { return *this / constant(rhs); }

private:
  ImplicitLocOpBuilder *builder;
  Value value;
};

struct Parameter {
  StringLiteral name;
  /// Nothing if the parameter is required.
  std::optional<float> defaultValue;
  bool mustBePositive = true;
};

using Values = ArrayRef<float>;

} // namespace

/// `gate(a)` for a unary activation, and `gate(a) * up(u)` for a gated one.
struct mlir::moe::ActivationDefinition {
  using Formula = Scalar (*)(Scalar, Values);

  StringLiteral name;
  std::vector<Parameter> parameters;
  Formula gate;
  Formula up = nullptr;
};

/// `x predicate bound ? bound : x`. An ordered predicate lets NaN through, and
/// its strictness decides the derivative at the bound: 1 if strict, else 0.
static Scalar replaceIf(Scalar x, arith::CmpFPredicate predicate, float bound) {
  Value constant = x.constant(bound).get();
  Value isPast = x.build<arith::CmpFOp>(predicate, x.get(), constant).get();
  return x.build<arith::SelectOp>(isPast, constant, x.get());
}

static Scalar clampAbove(Scalar x, float limit) {
  return replaceIf(x, arith::CmpFPredicate::OGT, limit);
}

static Scalar clampBothSides(Scalar x, float limit) {
  return replaceIf(clampAbove(x, limit), arith::CmpFPredicate::OLT, -limit);
}

static Scalar tanh(Scalar x) { return x.build<math::TanhOp>(x.get()); }

static Scalar square(Scalar x) { return x * x; }

/// `factor * σ(x)`, in the form that matchLogistic finds.
static Scalar timesLogistic(Scalar factor, Scalar x) {
  return factor / (x.build<math::ExpOp>((-x).get()) + 1);
}

/// Close to `x` while it is small, and never beyond ±`bound`.
static Scalar softClamp(Scalar x, float bound) {
  return tanh(x / bound) * bound;
}

static Scalar identity(Scalar x, Values = {}) { return x; }

static Scalar relu(Scalar x, Values = {}) {
  return replaceIf(x, arith::CmpFPredicate::OLE, 0);
}

static Scalar silu(Scalar x, Values = {}) { return timesLogistic(x, x); }

static Scalar gelu(Scalar x, Values = {}) {
  return x * (tanh(x * (square(x) * 0.03567741F + 0.79788456F)) * 0.5F + 0.5F);
}

static ArrayRef<ActivationDefinition> getDefinitions() {
  static const ActivationDefinition definitions[] = {
      {"swiglu", {}, silu, identity},
      {"clamped_swiglu",
       {{"limit", 7}},
       [](Scalar a, Values p) { return silu(clampAbove(a, p[0])); },
       [](Scalar u, Values p) { return clampBothSides(u, p[0]); }},
      {"clamped_qgeglu",
       {{"limit", 7},
        {"alpha", 1.702F, /*mustBePositive=*/false},
        {"offset", 1, /*mustBePositive=*/false}},
       [](Scalar a, Values p) {
         Scalar clamped = clampAbove(a, p[0]);
         return timesLogistic(clamped, clamped * p[1]);
       },
       [](Scalar u, Values p) { return clampBothSides(u, p[0]) + p[2]; }},
      {"situglu",
       {{"gate_beta", 4}, {"up_beta", 25}},
       [](Scalar a, Values p) { return timesLogistic(softClamp(a, p[0]), a); },
       [](Scalar u, Values p) { return softClamp(u, p[1]); }},
      {"geglu", {}, gelu, identity},
      {"reglu", {}, relu, identity},
      {"srelu", {}, [](Scalar a, Values) { return square(relu(a)); }},
      {"tanh_srelu",
       {{"clamp_scale", std::nullopt}},
       [](Scalar a, Values p) { return square(softClamp(relu(a), p[0])); }},
      {"relu", {}, relu},
      {"gelu", {}, gelu},
      {"silu", {}, silu}};
  return definitions;
}

//===----------------------------------------------------------------------===//
// NamedActivation
//===----------------------------------------------------------------------===//

template <typename Range>
static std::string joinNames(const Range &range) {
  return llvm::join(
      llvm::map_range(range, [](const auto &item) { return item.name; }), ", ");
}

static std::string joinRoles(ArrayRef<Role> roles) {
  return llvm::join(llvm::map_range(roles, stringifyRole), ", ");
}

/// The literal as an f32, or nothing if it is no number.
static std::optional<float> toFloat(Attribute literal) {
  APFloat number(0.0F);
  if (auto real = dyn_cast<FloatAttr>(literal)) {
    bool losesInfo = false;
    number = real.getValue();
    number.convert(APFloat::IEEEsingle(), APFloat::rmNearestTiesToEven,
                   &losesInfo);
    return number.convertToFloat();
  }
  auto integer = dyn_cast<IntegerAttr>(literal);
  if (!integer || !integer.getType().isSignlessInteger(64))
    return std::nullopt;
  return static_cast<float>(integer.getInt());
}

/// Parses `parameter = value` into that parameter's place in `given`.
static ParseResult parseParameter(AsmParser &parser,
                                  const ActivationDefinition &definition,
                                  MutableArrayRef<std::optional<float>> given) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef name;
  Attribute literal;
  if (parser.parseKeyword(&name) || parser.parseEqual() ||
      parser.parseAttribute(literal))
    return failure();

  auto parameter = llvm::find_if(definition.parameters,
                                 [&](const auto &p) { return p.name == name; });
  auto emitError = [&] { return parser.emitError(loc) << definition.name; };
  if (parameter == definition.parameters.end())
    return emitError() << " has no parameter '" << name << "'; it takes "
                       << (given.empty() ? "none"
                                         : joinNames(definition.parameters));

  std::optional<float> &value =
      given[parameter - definition.parameters.begin()];
  if (value)
    return emitError() << " is given '" << name << "' twice";
  value = toFloat(literal);
  if (!value || !std::isfinite(*value) ||
      (parameter->mustBePositive && *value <= 0))
    return emitError() << " expects '" << name << "' to be a "
                       << (parameter->mustBePositive ? "positive, " : "")
                       << "finite f32, but got " << literal;
  return success();
}

FailureOr<NamedActivation>
NamedActivation::parse(AsmParser &parser, StringRef name, SMLoc nameLoc) {
  ArrayRef<ActivationDefinition> definitions = getDefinitions();
  NamedActivation named;
  named.definition =
      llvm::find_if(definitions, [&](const auto &d) { return d.name == name; });
  if (named.definition == definitions.end())
    return parser.emitError(nameLoc, "has no activation named '")
           << name << "'; write a region, or one of " << joinNames(definitions);

  ArrayRef<Parameter> parameters = named.definition->parameters;
  SmallVector<std::optional<float>> given(parameters.size());
  if (parser.parseCommaSeparatedList(
          AsmParser::Delimiter::OptionalLessGreater,
          [&] { return parseParameter(parser, *named.definition, given); }))
    return failure();

  for (auto [parameter, value] : llvm::zip_equal(parameters, given)) {
    if (!value && !parameter.defaultValue)
      return parser.emitError(nameLoc)
             << name << " needs a value for '" << parameter.name << "'";
    named.values.push_back(value ? *value : *parameter.defaultValue);
  }
  return named;
}

LogicalResult NamedActivation::expand(Region &region, Location loc,
                                      ArrayRef<Role> inputRoles,
                                      ArrayRef<Role> resultRoles) const {
  ImplicitLocOpBuilder builder(loc, loc.getContext());
  Block *body = builder.createBlock(&region);
  SmallVector<Scalar> arguments, scales;
  for (Role role : inputRoles)
    for (int i = 0; i < (role == Role::Pair ? 2 : 1); ++i)
      (role == Role::Row ? scales : arguments)
          .emplace_back(builder, body->addArgument(builder.getF32Type(), loc));

  bool isGated = definition->up != nullptr;
  if (arguments.size() != (isGated ? 2 : 1) || scales.size() > 1 ||
      llvm::is_contained(inputRoles, Role::Group))
    return emitError(loc) << definition->name << " expects "
                          << (isGated ? "one 'pair' input or two 'each' inputs"
                                      : "one 'each' input")
                          << " and at most one 'row' input, but got ("
                          << joinRoles(inputRoles) << ")";
  if (resultRoles.size() != 1 || resultRoles.front() != Role::Each)
    return emitError(loc) << definition->name
                          << " expects one 'each' result, but got ("
                          << joinRoles(resultRoles) << ")";

  Scalar value = definition->gate(arguments[0], values);
  if (isGated)
    value = value * definition->up(arguments[1], values);
  if (!scales.empty())
    value = value * scales.front();
  YieldOp::create(builder, value.get());
  return success();
}
