"""Modules with the constructor arguments and call order of TransformerEngine's te.ops."""

from ._activations import (
    ScaledActivation,
    ScaledClampedQGeGLU,
    ScaledClampedSwiGLU,
    ScaledGeGLU,
    ScaledGELU,
    ScaledReGLU,
    ScaledReLU,
    ScaledSiLU,
    ScaledSiTUGLU,
    ScaledSReLU,
    ScaledSwiGLU,
    ScaledTanhSReLU,
)
from ._linear import GroupedLinear
from ._sequential import Sequential

__all__ = [
    "GroupedLinear",
    "ScaledActivation",
    "ScaledClampedQGeGLU",
    "ScaledClampedSwiGLU",
    "ScaledGELU",
    "ScaledGeGLU",
    "ScaledReGLU",
    "ScaledReLU",
    "ScaledSReLU",
    "ScaledSiLU",
    "ScaledSiTUGLU",
    "ScaledSwiGLU",
    "ScaledTanhSReLU",
    "Sequential",
]
