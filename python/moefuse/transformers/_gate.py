"""The activation of an experts module, and how gate and up lie in its first weight."""

from collections.abc import Callable, Hashable
from typing import Any, cast

import torch

from .._explain import current_recorder
from .._formulas import ActivationLike
from .._ir import Formula
from .._tracing import fingerprint, trace
from ._splitting import split_gate

#: The arguments `activation` and `interleave`.
Gate = tuple[ActivationLike, int | None]

#: Two, so that a function which mixes rows is found out.
_PROBE_ROWS = 2
_MAX_GATES = 1024
#: By what the function computes, so that a model's layers share one entry.
_gates: dict[Hashable, Gate] = {}


def find_activation(module: Any, columns: int) -> Gate:
    """`columns` is the width of the first linear's result."""
    if not module.has_gate:
        return module.act_fn, None
    function, shape = module._apply_gate, (_PROBE_ROWS, columns)
    if torch.compiler.is_dynamo_compiling():
        from .._dynamo import follow

        return _assemble(*follow(_read_like, function, 1, shape))

    identity = fingerprint(function)
    if (gate := _gates.get((identity, columns))) is None:
        gate = _assemble(*_read(function, shape))
        if identity is not None:
            if len(_gates) >= _MAX_GATES:
                _gates.clear()
            _gates[identity, columns] = gate
        elif recorder := current_recorder.get():
            recorder.note("the gate is traced at each call: it reads state that cannot be watched")
    return gate


def _read(function: Callable[..., object], shape: tuple[int, int]) -> tuple[Any, ...]:
    """In plain tuples, which Dynamo takes as constants."""
    activation, interleave = split_gate(function, shape)
    return interleave, *trace(activation, 2)


def _read_like(function: Callable[..., object], inputs: list[torch.Tensor]) -> tuple[Any, ...]:
    return _read(function, (_PROBE_ROWS, int(inputs[0].shape[1])))


def _assemble(interleave: int | None, *region: Any) -> Gate:
    # Dynamo cannot take the type of a constant that it was handed, but can of a new one.
    return cast(ActivationLike, Formula(2, "", *region)), int(interleave) if interleave else None
