"""Reduces an activation, named or written in PyTorch, to its formula."""

from collections.abc import Callable, Hashable

import torch

from ._ir import Formula
from ._tracing import fingerprint, trace
from .activations import Activation

ActivationLike = Activation | Callable[..., torch.Tensor]


def identify(activation: ActivationLike | Formula) -> Hashable | None:
    """Equal only for equal formulas. None if there is no telling without a trace."""
    if isinstance(activation, Activation):
        return activation._shorthand
    return activation if type(activation) is Formula else fingerprint(activation)


def check_activation(activation: object) -> None:
    if isinstance(activation, type) or not (
        isinstance(activation, (Activation, Formula)) or callable(activation)
    ):
        raise TypeError(
            "activation must be a function or an instance such as moefuse.activations.SwiGLU(), "
            f"but got {activation!r}"
        )


def make_formula(activation: ActivationLike | Formula, arity: int) -> Formula:
    """A function is traced with `arity` arguments. A named activation keeps its own arity."""
    check_activation(activation)
    if isinstance(activation, Formula):
        return activation
    if isinstance(activation, Activation):
        return Formula(activation._arity, activation._shorthand)
    return Formula(arity, "", *trace(activation, arity))
