"""The named activations.

Each class only spells the dialect's shorthand. The compiler holds the formulas and the defaults,
and checks the parameters' values at the first call. Below, σ is the logistic function.
"""

import dataclasses
import functools
import numbers
import sys
from typing import ClassVar

from ._scalar import format_float

__all__ = [
    "GELU",
    "Activation",
    "ClampedQGeGLU",
    "ClampedSwiGLU",
    "GeGLU",
    "ReGLU",
    "ReLU",
    "SReLU",
    "SiLU",
    "SiTUGLU",
    "SwiGLU",
    "TanhSReLU",
]


@dataclasses.dataclass(frozen=True)
class Activation:
    """The base of the named activations. For one of your own, write a PyTorch function."""

    _name: ClassVar[str]
    _arity: ClassVar[int]

    def __post_init__(self) -> None:
        if not hasattr(self, "_name"):
            raise TypeError("use one of the named activations, or write a PyTorch function")
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            name = f"{type(self).__name__}'s {field.name}"
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise TypeError(f"{name} must be a number, but got {value!r}")
            # Dynamo cannot apply math.isfinite to a symbol.
            if not abs(float(value)) <= sys.float_info.max:
                raise ValueError(f"{name} must be finite, but got {value!r}")

    @functools.cached_property
    def _shorthand(self) -> str:
        parameters = ", ".join(
            f"{name} = {format_float(float(value))}"
            for name, value in dataclasses.asdict(self).items()
            if value is not None
        )
        return f"{self._name}<{parameters}>" if parameters else self._name


class SwiGLU(Activation):
    """`gate·σ(gate) · up`."""

    _name, _arity = "swiglu", 2


@dataclasses.dataclass(frozen=True)
class ClampedSwiGLU(Activation):
    """SwiGLU of `min(gate, limit)` and `clamp(up, ±limit)`, as in DeepSeek-V4."""

    _name, _arity = "clamped_swiglu", 2
    limit: float | None = None


@dataclasses.dataclass(frozen=True)
class ClampedQGeGLU(Activation):
    """`g·σ(alpha·g) · (clamp(up, ±limit) + offset)` with `g = min(gate, limit)`.

    The defaults are gpt-oss's: 7, 1.702 and 1.
    """

    _name, _arity = "clamped_qgeglu", 2
    limit: float | None = None
    alpha: float | None = None
    offset: float | None = None


@dataclasses.dataclass(frozen=True)
class SiTUGLU(Activation):
    """`gate_beta·tanh(gate/gate_beta)·σ(gate) · up_beta·tanh(up/up_beta)`; by default 4 and 25."""

    _name, _arity = "situglu", 2
    gate_beta: float | None = None
    up_beta: float | None = None


class GeGLU(Activation):
    """`GELU(gate) · up`, in the tanh form."""

    _name, _arity = "geglu", 2


class ReGLU(Activation):
    """`max(gate, 0) · up`."""

    _name, _arity = "reglu", 2


class SReLU(Activation):
    """`max(x, 0)²`."""

    _name, _arity = "srelu", 1


@dataclasses.dataclass(frozen=True)
class TanhSReLU(Activation):
    """`(s·tanh(max(x, 0)/s))²` with `s = clamp_scale`: SReLU that saturates at `s²`."""

    _name, _arity = "tanh_srelu", 1
    clamp_scale: float


class ReLU(Activation):
    """`max(x, 0)`."""

    _name, _arity = "relu", 1


class GELU(Activation):
    """GELU, in the tanh form."""

    _name, _arity = "gelu", 1


class SiLU(Activation):
    """`x·σ(x)`."""

    _name, _arity = "silu", 1
