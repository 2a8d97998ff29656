"""What each PyTorch function means on scalars.

Rules take PyTorch's parameter names. Piecewise functions are selects whose condition is false for
NaN, so that NaN survives, and whose edges fall so that the select's derivative is PyTorch's. A
branch that is not taken stays finite, or its derivative would be zero times infinity.
"""

import functools
import math
import numbers
import re
from collections.abc import Callable
from typing import TypeVar

from .._scalar import Scalar, Value, apply, as_condition, as_float, combine, compare, select

Rule = Callable[..., Value]
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}

# Beyond this, tanh(softplus(x)) is 1 in f32, and softplus(x) is x.
_SOFTPLUS_IS_LINEAR = 20.0
# Beyond this, asinh(x) is log(2x) in f32, and x² may overflow.
_ASINH_IS_LOGARITHM = 1e4
_MAX_F32 = 3.4028234663852886e38
_MAX_UNROLLED_POWER = 64
_INPLACE_OPERATOR = re.compile(
    r"i(add|sub|mul|(true|floor)?div|mod|pow|and|or|xor|[lr]shift|matmul)"
)


def parse_name(name: str) -> tuple[str, bool]:
    """A function's key in RULES, and whether its name says that it works in place."""
    stem = name.strip("_").removeprefix("special_")
    if _INPLACE_OPERATOR.fullmatch(stem):
        return stem[1:], True
    return stem, name.endswith("_") and not name.endswith("__")


def _rule(*aliases: str) -> Callable[[_R], _R]:
    """Registers a function under its name, less the underscore, and under `aliases`."""

    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys((function.__name__[1:], *aliases), function))
        return function

    return register


def _number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a Python number")
    return float(value)


def _times(x: Scalar, factor: float) -> Value:
    return as_float(x) if factor == 1 else as_float(x) * factor


def _are_conditions(*values: Scalar) -> bool:
    return all(v.is_condition if isinstance(v, Value) else isinstance(v, bool) for v in values)


# Ops of the dialects, as they are.


def _make_unary(op: str) -> Rule:
    return lambda input: apply(op, input)


def _make_binary(build: Callable[[str, Scalar, Scalar], Value], op: str) -> Rule:
    return lambda input, other: build(op, input, other)


def _make_bitwise(op: str) -> Rule:
    def rule(input: Scalar, other: Scalar) -> Value:
        if not _are_conditions(input, other):
            raise TypeError("its operands must be conditions")
        return combine(op, input, other)

    return rule


def _register_plain_ops() -> None:
    for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos"):
        RULES[name] = _make_unary(f"math.{name}")
    RULES["neg"] = RULES["negative"] = _make_unary("arith.negf")
    RULES["maximum"] = RULES["max"] = _make_extremum("arith.maximumf")
    RULES["minimum"] = RULES["min"] = _make_extremum("arith.minimumf")
    for predicate, *names in (
        ("olt", "lt", "less"),
        ("ole", "le", "less_equal"),
        ("ogt", "gt", "greater"),
        ("oge", "ge", "greater_equal"),
        ("oeq", "eq"),
        ("une", "ne", "not_equal"),
    ):
        RULES.update(dict.fromkeys(names, _make_binary(compare, predicate)))
    for name in ("and", "or", "xor"):
        RULES[f"logical_{name}"] = _make_binary(combine, f"arith.{name}i")
        for spelling in (name, f"r{name}", f"bitwise_{name}"):
            RULES[spelling] = _make_bitwise(f"arith.{name}i")


def _make_extremum(op: str) -> Rule:
    def rule(input: Value, other: object = None, *more: object, **options: object) -> Value:
        if not isinstance(other, Value) or more or options:
            raise TypeError("without a second tensor it is a reduction, which is not elementwise")
        return apply(op, input, other)

    return rule


_register_plain_ops()

# Arithmetic.


@_rule("radd")
def _add(input: Scalar, other: Scalar, *, alpha: float = 1) -> Value:
    if _are_conditions(input, other):
        return combine("arith.ori", input, other)
    return input + _times(other, alpha)


@_rule("subtract")
def _sub(input: Scalar, other: Scalar, *, alpha: float = 1) -> Value:
    return input - _times(other, alpha)


@_rule()
def _rsub(input: Scalar, other: Scalar, *, alpha: float = 1) -> Value:
    return _sub(other, input, alpha=alpha)


@_rule("multiply", "rmul")
def _mul(input: Scalar, other: Scalar) -> Value:
    if _are_conditions(input, other):
        return combine("arith.andi", input, other)
    return as_float(input) * other


@_rule("divide", "true_divide", "truediv")
def _div(input: Scalar, other: Scalar, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise TypeError(f"rounding_mode={rounding_mode!r} is not supported")
    return as_float(input) / other


@_rule("rtruediv")
def _rdiv(input: Scalar, other: Scalar) -> Value:
    return _div(other, input)


@_rule()
def _reciprocal(input: Value) -> Value:
    return 1 / input


@_rule()
def _square(input: Value) -> Value:
    return input * input


def _unroll_power(base: Value, exponent: int) -> Value:
    if exponent <= 1:
        return base if exponent else as_float(1)
    square = _square(_unroll_power(base, exponent // 2))
    return square * base if exponent % 2 else square


@_rule()
def _pow(input: Scalar, exponent: Scalar) -> Value:
    base = as_float(input)
    if not isinstance(exponent, Value):
        if abs(exponent) == 0.5:
            return apply("math.sqrt" if exponent > 0 else "math.rsqrt", base)
        if abs(exponent) <= _MAX_UNROLLED_POWER and exponent == int(exponent):
            power = _unroll_power(base, abs(int(exponent)))
            return power if exponent >= 0 else 1 / power
    return apply("math.powf", base, exponent)


@_rule()
def _rpow(input: Scalar, other: Scalar) -> Value:
    return _pow(other, input)


@_rule()
def _addcmul(input: Value, tensor1: Value, tensor2: Value, *, value: float = 1) -> Value:
    return input + _times(tensor1, value) * tensor2


@_rule()
def _addcdiv(input: Value, tensor1: Value, tensor2: Value, *, value: float = 1) -> Value:
    return input + _times(tensor1, value) / tensor2


@_rule()
def _lerp(input: Value, end: Value, weight: Scalar) -> Value:
    return input + weight * (end - input)


# Elementary functions that the dialects' ops compose.

_exp = functools.partial(apply, "math.exp")
_tanh = functools.partial(apply, "math.tanh")


@_rule()
def _exp2(input: Value) -> Value:
    return _exp(input * math.log(2))


@_rule()
def _log2(input: Value) -> Value:
    return apply("math.log", input) * (1 / math.log(2))


@_rule()
def _log10(input: Value) -> Value:
    return apply("math.log", input) * (1 / math.log(10))


@_rule()
def _tan(input: Value) -> Value:
    return apply("math.sin", input) / apply("math.cos", input)


@_rule()
def _sinh(input: Value) -> Value:
    return 0.5 * (apply("math.expm1", input) - apply("math.expm1", -input))


@_rule()
def _cosh(input: Value) -> Value:
    return 0.5 * (_exp(input) + _exp(-input))


@_rule("arcsinh")
def _asinh(input: Value) -> Value:
    sign = select(input < 0, -1, 1)
    size = sign * input
    small = _clamp(size, max=_ASINH_IS_LOGARITHM)
    curve = apply(
        "math.log1p", small + _square(small) / (1 + apply("math.sqrt", 1 + _square(small)))
    )
    tail = apply("math.log", _clamp(size, min=_ASINH_IS_LOGARITHM)) + math.log(2)
    return sign * select(size > _ASINH_IS_LOGARITHM, tail, curve)


@_rule("arccosh")
def _acosh(input: Value) -> Value:
    return apply("math.log", input + apply("math.sqrt", input - 1) * apply("math.sqrt", input + 1))


@_rule("arctanh")
def _atanh(input: Value) -> Value:
    return 0.5 * (apply("math.log1p", input) - apply("math.log1p", -input))


@_rule()
def _logit(input: Value, eps: float | None = None) -> Value:
    if eps is not None:
        input = _clamp(input, _number("eps", eps), 1 - eps)
    return apply("math.log", input / (1 - input))


@_rule()
def _logaddexp(input: Value, other: Value) -> Value:
    # Equal infinities have no difference.
    gap = select(compare("oeq", input, other), 0, _abs(input - other))
    return apply("arith.maximumf", input, other) + apply("math.log1p", _exp(-gap))


@_rule()
def _erfc(input: Value) -> Value:
    return 1 - apply("math.erf", input)


@_rule()
def _ndtr(input: Value) -> Value:
    return 0.5 * (1 + apply("math.erf", input * math.sqrt(0.5)))


# Conditions and pieces.


@_rule()
def _logical_not(input: Value) -> Value:
    return compare("oeq", input, 0)


@_rule("invert")
def _bitwise_not(input: Value) -> Value:
    return RULES["xor"](input, True)


@_rule()
def _isnan(input: Value) -> Value:
    return compare("une", input, input)


@_rule()
def _isinf(input: Value) -> Value:
    return _abs(input) > _MAX_F32


@_rule()
def _isfinite(input: Value) -> Value:
    return _abs(input) <= _MAX_F32


@_rule()
def _nan_to_num(
    input: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    result = select(input > _MAX_F32, _MAX_F32 if posinf is None else posinf, input)
    result = select(input < -_MAX_F32, -_MAX_F32 if neginf is None else neginf, result)
    return select(_isnan(input), 0 if nan is None else nan, result)


@_rule()
def _fmax(input: Value, other: Value) -> Value:
    return select(combine("arith.ori", input >= other, _isnan(other)), input, other)


@_rule()
def _fmin(input: Value, other: Value) -> Value:
    return select(combine("arith.ori", input <= other, _isnan(other)), input, other)


@_rule()
def _where(condition: Value, input: Scalar, other: Scalar) -> Value:
    chosen = select(condition, input, other)
    return as_condition(chosen) if _are_conditions(input, other) else chosen


@_rule()
def _masked_fill(input: Value, mask: Value, value: Scalar) -> Value:
    return _where(mask, value, input)


@_rule("clip")
def _clamp(input: Value, min: Scalar | None = None, max: Scalar | None = None) -> Value:
    if min is None and max is None:
        raise TypeError("it needs min or max")
    for bound, predicate in ((min, "olt"), (max, "ogt")):
        if bound is not None:
            input = select(compare(predicate, input, bound), bound, input)
        if isinstance(bound, Value):
            input = select(_isnan(bound), bound, input)
    return input


@_rule()
def _clamp_min(input: Value, min: Scalar) -> Value:
    return _clamp(input, min=min)


@_rule()
def _clamp_max(input: Value, max: Scalar) -> Value:
    return _clamp(input, max=max)


@_rule("absolute")
def _abs(input: Value) -> Value:
    return select(input < 0, -input, _relu(input))


@_rule("sgn")
def _sign(input: Value) -> Value:
    return select(input > 0, 1, select(input < 0, -1, 0))


# torch.nn.functional.


@_rule("expit")
def _sigmoid(input: Value) -> Value:
    return 1 / (1 + _exp(-input))


@_rule()
def _silu(input: Value) -> Value:
    return input / (1 + _exp(-input))


@_rule()
def _mish(input: Value) -> Value:
    # With e = exp(x) and n = e·(e + 2), tanh(log(1 + e)) = n / (n + 2).
    e = _exp(_clamp(input, max=_SOFTPLUS_IS_LINEAR))
    n = e * (e + 2)
    return input * (n / (n + 2))


@_rule()
def _gelu(input: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return input * _ndtr(input)
    if approximate != "tanh":
        raise TypeError(f"approximate must be 'none' or 'tanh', but got {approximate!r}")
    k = math.sqrt(2 / math.pi)
    return input * (0.5 + 0.5 * _tanh(input * (k + 0.044715 * k * _square(input))))


@_rule()
def _softplus(input: Value, beta: float = 1, threshold: float = _SOFTPLUS_IS_LINEAR) -> Value:
    scaled = _times(input, beta)
    curve = apply("math.log1p", _exp(_clamp(scaled, max=threshold)))
    return select(scaled > threshold, input, _times(curve, 1 / beta))


@_rule("logsigmoid")
def _log_sigmoid(input: Value) -> Value:
    return -_softplus(-input)


@_rule()
def _softsign(input: Value) -> Value:
    return input / (1 + _abs(input))


@_rule()
def _tanhshrink(input: Value) -> Value:
    return input - _tanh(input)


@_rule()
def _threshold(input: Value, threshold: float, value: float) -> Value:
    return select(input <= _number("threshold", threshold), _number("value", value), input)


@_rule()
def _relu(input: Value) -> Value:
    return _threshold(input, 0, 0)


@_rule()
def _leaky_relu(input: Value, negative_slope: float = 0.01) -> Value:
    return select(input > 0, input, input * _number("negative_slope", negative_slope))


@_rule()
def _elu(input: Value, alpha: float = 1) -> Value:
    curve = apply("math.expm1", _clamp(input, max=0))
    return select(input > 0, input, _times(curve, _number("alpha", alpha)))


@_rule()
def _celu(input: Value, alpha: float = 1) -> Value:
    curve = apply("math.expm1", _times(_clamp(input, max=0), 1 / _number("alpha", alpha)))
    return select(input > 0, input, _times(curve, alpha))


@_rule()
def _selu(input: Value) -> Value:
    return 1.0507009873554805 * _elu(input, 1.6732632423543772)


@_rule()
def _hardtanh(input: Value, min_val: float = -1, max_val: float = 1) -> Value:
    if _number("min_val", min_val) > _number("max_val", max_val):
        raise TypeError(f"min_val ({min_val}) exceeds max_val ({max_val})")
    # Unlike clamp, it has no gradient at its edges.
    return select(input >= max_val, max_val, _threshold(input, min_val, min_val))


@_rule()
def _relu6(input: Value) -> Value:
    return _hardtanh(input, 0, 6)


@_rule()
def _hardsigmoid(input: Value) -> Value:
    return _relu6(input + 3) * (1 / 6)


@_rule()
def _hardswish(input: Value) -> Value:
    return input * _hardsigmoid(input)


@_rule()
def _hardshrink(input: Value, lambd: float = 0.5) -> Value:
    return select(_abs(input) <= _number("lambd", lambd), 0, input)


@_rule()
def _softshrink(input: Value, lambd: float = 0.5) -> Value:
    return select(_abs(input) <= _number("lambd", lambd), 0, input - _sign(input) * lambd)
