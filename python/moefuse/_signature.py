"""Checks the arguments of grouped_mlp, and reduces them to what its IR depends on."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from ._layout import Layout
from ._scalar import Region
from ._tracing import trace
from .activations import Activation

ActivationLike = Activation | Callable[..., torch.Tensor]
TensorOrPair = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
#: A call's tensors by name, in the order of the compiled function's arguments.
Operands = dict[str, torch.Tensor]

#: The operands whose first dimension is the row count.
ROW_OPERANDS = ("x", "row_scale")

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


class Argument(NamedTuple):
    name: str
    dtype: torch.dtype
    #: In stored order, with None for the row count.
    shape: tuple[int | None, ...]
    transposed: bool = False


class Signature(NamedTuple):
    """Hashable. It holds no row count, stride, address or device."""

    arguments: tuple[Argument, ...]
    experts: int
    #: The activation's output columns.
    width: int
    out_features: int
    #: The dialect's shorthand, or a traced function.
    activation: str | Region
    interleave: int | None


def name_operands(
    x: torch.Tensor,
    w1: TensorOrPair,
    w2: torch.Tensor,
    group_sizes: torch.Tensor,
    row_scale: torch.Tensor | None,
    b1: TensorOrPair | None,
    b2: torch.Tensor | None,
) -> Operands:
    operands = {"x": x, "group_sizes": group_sizes}
    _add_tensor_or_pair(operands, "w1", w1)
    operands["w2"] = w2
    if row_scale is not None:
        operands["row_scale"] = row_scale
    if b1 is not None:
        _add_tensor_or_pair(operands, "b1", b1)
    if b2 is not None:
        operands["b2"] = b2
    for name, tensor in operands.items():
        if type(tensor) is not torch.Tensor:
            _check_holds_memory(name, tensor)
    return operands


def _add_tensor_or_pair(operands: Operands, name: str, value: TensorOrPair) -> None:
    if not isinstance(value, (tuple, list)):
        operands[name] = value
    elif len(value) == 2:
        operands[f"{name}_gate"], operands[f"{name}_up"] = value
    else:
        raise ValueError(
            f"{name} must be a tensor or a (gate, up) pair, but has {len(value)} items"
        )


def _check_holds_memory(name: str, value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, but got {type(value).__name__}")
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} must be a plain tensor, but got {type(value).__name__}")


def _check_dtype(name: str, tensor: torch.Tensor, allowed: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise TypeError(f"{name} must have dtype {wanted}, but has {tensor.dtype}")


def _check_shape(name: str, tensor: torch.Tensor, **wanted: int | None) -> None:
    """An extent of None may be anything."""
    if tensor.dim() != len(wanted) or any(
        extent not in (None, actual)
        for extent, actual in zip(wanted.values(), tensor.shape, strict=True)
    ):
        extents = ", ".join(key if n is None else f"{key}={n}" for key, n in wanted.items())
        raise ValueError(f"{name} must have shape [{extents}], but has {list(tensor.shape)}")


def check_row_count(operands: Operands) -> None:
    """The one check that the rest of a call's description does not settle."""
    if (scale := operands.get("row_scale")) is not None:
        rows = operands["x"].shape[0]
        if scale.shape != (rows,):
            _check_shape("row_scale", scale, rows=rows)


def check_operands(operands: Operands) -> None:
    x = operands["x"]
    _check_dtype("x", x, _FLOATS)
    special = {"group_sizes": (torch.int32, torch.int64), "row_scale": _FLOATS}
    for name, tensor in operands.items():
        if tensor.device != x.device:
            raise ValueError(f"{name} must be on x's device, {x.device}, but is on {tensor.device}")
        if tensor.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, but has layout {tensor.layout}")
        _check_dtype(name, tensor, special.get(name, (x.dtype,)))

    _check_shape("x", x, rows=None, hidden=None)
    check_row_count(operands)
    _check_shape("group_sizes", operands["group_sizes"], experts=None)
    experts, hidden = len(operands["group_sizes"]), x.shape[1]
    weights = [name for name in operands if name.startswith("w1")]
    biases = [name for name in operands if name.startswith("b1")]
    if biases and len(biases) != len(weights):
        raise ValueError("b1 must be a (gate, up) pair if w1 is one, and one tensor otherwise")
    columns = None
    for name in weights:
        _check_shape(name, operands[name], experts=experts, columns=columns, hidden=hidden)
        columns = operands[name].shape[1]
    for name in biases:
        _check_shape(name, operands[name], experts=experts, columns=columns)
    _check_shape("w2", operands["w2"], experts=experts, out=None, intermediate=None)
    if "b2" in operands:
        _check_shape("b2", operands["b2"], experts=experts, out=operands["w2"].shape[1])
    for name in (*weights, "w2"):
        if 0 in (shape := list(operands[name].shape)):
            raise ValueError(f"{name} must have no empty dimension, but has shape {shape}")


def _find_arity(operands: Operands, width: int) -> int:
    """Whether the weights' shapes make the activation unary or gated."""
    if "w1_gate" in operands:
        if (columns := operands["w1_gate"].shape[1]) != width:
            raise ValueError(f"w2 takes {width} features, but w1's gate and up each give {columns}")
        return 2
    columns = operands["w1"].shape[1]
    if columns not in (width, 2 * width):
        raise ValueError(
            f"w2 takes {width} features, so w1 must give {width}, or {2 * width} for a gated "
            f"activation, but it gives {columns}"
        )
    return columns // width


def _check_interleave(interleave: int, operands: Operands, arity: int, width: int) -> None:
    if arity != 2 or "w1" not in operands:
        raise ValueError("interleave needs a gated activation, with gate and up in one w1")
    if interleave < 1 or width % interleave:
        raise ValueError(f"interleave must be positive and divide {width}, but is {interleave}")


def _describe_activation(activation: ActivationLike, arity: int, width: int) -> str | Region:
    if isinstance(activation, Activation):
        if activation._arity != arity:
            raise ValueError(
                f"w2 takes {width} features, so for {type(activation).__name__} w1 must give "
                f"{activation._arity * width}, but it gives {arity * width}"
            )
        return activation._shorthand
    if isinstance(activation, type) or not callable(activation):
        raise TypeError(
            "activation must be a function or an instance such as moefuse.activations.SwiGLU(), "
            f"but got {activation!r}"
        )
    return trace(activation, arity)


def describe(
    operands: Operands,
    layouts: Mapping[str, Layout],
    activation: ActivationLike,
    interleave: int | None,
) -> Signature:
    """`operands` have passed check_operands."""
    experts, out_features, width = operands["w2"].shape
    arity = _find_arity(operands, width)
    if interleave is not None:
        _check_interleave(interleave, operands, arity, width)
    arguments = tuple(
        Argument(name, tensor.dtype, layouts[name].shape, layouts[name].transposed)
        for name, tensor in operands.items()
    )
    formula = _describe_activation(activation, arity, width)
    return Signature(arguments, experts, width, out_features, formula, interleave)
