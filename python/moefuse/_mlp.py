"""grouped_mlp: describes a call, finds its program, and runs it."""

from collections.abc import Hashable

import torch

from ._explain import current_recorder
from ._ir import build_forward
from ._launch import Launcher
from ._layout import Layout, find_layout, find_reason_to_copy
from ._options import current_flags
from ._programs import find_target, get_program
from ._signature import (
    ROW_OPERANDS,
    ActivationLike,
    Operands,
    TensorOrPair,
    check_operands,
    check_row_count,
    describe,
    name_operands,
)
from ._tracing import fingerprint
from .activations import Activation

_MAX_LAUNCHERS = 1024
_launchers: dict[Hashable, Launcher] = {}


def grouped_mlp(
    x: torch.Tensor,
    w1: TensorOrPair,
    w2: torch.Tensor,
    group_sizes: torch.Tensor,
    *,
    activation: ActivationLike,
    row_scale: torch.Tensor | None = None,
    b1: TensorOrPair | None = None,
    b2: torch.Tensor | None = None,
    interleave: int | None = None,
    recipe: None = None,
) -> torch.Tensor:
    """Computes `row_scale * (activation(x·w1ᵀ + b1)·w2ᵀ + b2)` with each row's expert.

    Args:
        x: `[rows, hidden]`, sorted by expert; bf16 or fp16, or on the CPU f32.
        w1: `[experts, intermediate, hidden]`. For a gated activation, either a `(gate, up)` pair
            of such tensors or one with twice the `intermediate`.
        w2: `[experts, out, intermediate]`. Weights may be stored either way round.
        group_sizes: `[experts]`, int32 or int64, on the device of `x`. Rows past their sum affect
            nothing, and are zero in the result.
        activation: One of `moefuse.activations`, or an elementwise PyTorch function of one tensor
            or of gate and up.
        row_scale: `[rows]`, of any of the float types. It applies before the second linear.
        b1: Shaped like `w1` without its last dimension.
        b2: `[experts, out]`.
        interleave: Gate and up alternate within `w1` in blocks of this size. By default the gate
            is the first half.
        recipe: Reserved for quantization.

    Returns:
        `[rows, out]`, of the dtype of `x`.
    """
    if recipe is not None:
        raise NotImplementedError(f"recipe must be None, not {recipe!r}: there is no quantization")
    if interleave is not None and type(interleave) is not int:
        raise TypeError(f"interleave must be an int or None, but got {interleave!r}")
    operands = name_operands(x, w1, w2, group_sizes, row_scale, b1, b2)
    if torch.is_grad_enabled():
        _reject_gradients(operands)
    forward = _forward
    if torch.compiler.is_compiling():
        # Dynamo must not trace code that holds raw addresses.
        forward = torch.compiler.disable(forward)  # type: ignore[no-untyped-call]
    return forward(operands, activation, interleave)


def _forward(
    operands: Operands, activation: ActivationLike, interleave: int | None
) -> torch.Tensor:
    recorder = current_recorder.get()
    if recorder is None:
        launcher = _find_launcher(operands, activation, interleave)
    else:
        launcher = _make_launcher(operands, activation, interleave, recorder.target)
        recorder.record(launcher.program, _list_overheads(operands, activation, launcher))

    x = operands["x"]
    rows = x.shape[0]
    y = torch.empty(rows, operands["w2"].shape[1], dtype=x.dtype, device=x.device)
    if recorder and not recorder.runs:
        return y.zero_()
    launcher.run((*operands.values(), y), rows)
    return y


def _reject_gradients(operands: Operands) -> None:
    for name, tensor in operands.items():
        if tensor.requires_grad:
            raise NotImplementedError(
                f"{name} requires grad, but grouped_mlp has no backward pass; "
                "call it under torch.no_grad()"
            )


def _identify(activation: ActivationLike) -> Hashable | None:
    return activation._shorthand if isinstance(activation, Activation) else fingerprint(activation)


def _find_launcher(
    operands: Operands, activation: ActivationLike, interleave: int | None
) -> Launcher:
    """The warm path. Its key holds all that _make_launcher looks at, except the row count."""
    identity = _identify(activation)
    parts: list[Hashable] = [identity, interleave, current_flags.get()]
    for name, tensor in operands.items():
        # Slicing a tuple is several times faster than slicing a torch.Size.
        shape = (*tensor.shape,)[1:] if name in ROW_OPERANDS else tensor.shape
        strides = tensor.stride() if tensor.layout is torch.strided else None
        parts += (name, shape, strides, tensor.dtype, tensor.device)
    key = tuple(parts)
    if launcher := _launchers.get(key):
        check_row_count(operands)
        return launcher
    launcher = _make_launcher(operands, activation, interleave)
    if identity is not None:
        if len(_launchers) >= _MAX_LAUNCHERS:
            _launchers.clear()
        _launchers[key] = launcher
    return launcher


def _make_launcher(
    operands: Operands,
    activation: ActivationLike,
    interleave: int | None,
    target: str | None = None,
) -> Launcher:
    check_operands(operands)
    layouts = {name: find_layout(t, has_rows=name in ROW_OPERANDS) for name, t in operands.items()}
    signature = describe(operands, layouts, activation, interleave)
    device = operands["x"].device
    target = target or find_target(device)
    program = get_program(build_forward, signature, target, current_flags.get())
    result = Layout((None, signature.out_features), (signature.out_features, 1))
    return Launcher(program, [*layouts.values(), result], device)


def _list_overheads(
    operands: Operands, activation: ActivationLike, launcher: Launcher
) -> list[str]:
    notes = [
        f"{name} is copied at each call: {reason}"
        for (name, tensor), layout in zip(operands.items(), launcher.layouts, strict=False)
        if (reason := find_reason_to_copy(tensor, layout))
    ]
    if _identify(activation) is None:
        notes.append("the activation is traced at each call: it reads state that cannot be watched")
    return notes
