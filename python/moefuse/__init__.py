"""Compiles the expert MLP of Mixture-of-Experts models, with any elementwise activation."""

from . import _capi, activations, nn
from ._capi import check_errors
from ._explain import Explanation, explain, precompile
from ._mlp import grouped_mlp
from ._operands import PerExpert
from ._options import options

__all__ = [
    "Explanation",
    "PerExpert",
    "activations",
    "check_errors",
    "explain",
    "grouped_mlp",
    "nn",
    "options",
    "precompile",
]


def __getattr__(name: str) -> str:
    # The library holds the version, and importing the package does not load it.
    if name == "__version__":
        return _capi.get_version()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
