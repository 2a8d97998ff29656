"""grouped_mlp."""

import torch

from ._call import call
from ._destinations import Destinations
from ._formulas import ActivationLike
from ._ir import Formula
from ._operands import (
    Operand,
    Operands,
    PerExpert,
    autocast,
    check_experts,
    check_tensor,
    find_autocast_dtype,
    get_tensors,
    make_one_group,
)
from ._window import ROW_OPERANDS, build_window

Parameter = torch.Tensor | PerExpert
ParameterOrPair = Parameter | tuple[Parameter, Parameter]


def grouped_mlp(
    x: torch.Tensor,
    w1: ParameterOrPair,
    w2: Parameter,
    group_sizes: torch.Tensor | None,
    *,
    activation: ActivationLike,
    row_scale: torch.Tensor | None = None,
    b1: ParameterOrPair | None = None,
    b2: Parameter | None = None,
    interleave: int | None = None,
    recipe: None = None,
    out: torch.Tensor | None = None,
    grad_input: torch.Tensor | None = None,
) -> torch.Tensor:
    """Computes `row_scale * (activation(x·w1ᵀ + b1)·w2ᵀ + b2)` with each row's expert.

    It is differentiable in `x`, the weights, the biases and `row_scale`.

    Args:
        x: `[rows, hidden]`, sorted by expert; bf16 or fp16, or on the CPU f32.
        w1: `[experts, intermediate, hidden]`. For a gated activation, either a `(gate, up)` pair
            of such tensors or one with twice the `intermediate`.
        w2: `[experts, out, intermediate]`. Weights may be stored either way round, and any weight
            or bias may be a `PerExpert`.
        group_sizes: `[experts]`, int32 or int64, on the device of `x`. Rows past their sum affect
            nothing, and are zero in the result. None gives every row to a single expert.
        activation: One of `moefuse.activations`, or an elementwise PyTorch function of one tensor
            or of gate and up.
        row_scale: `[rows]`, of any of the float types. It applies before the second linear.
        b1: Shaped like `w1` without its last dimension.
        b2: `[experts, out]`.
        interleave: Gate and up alternate within `w1` in blocks of this size. By default the gate
            is the first half.
        recipe: Reserved for quantization.
        out: A buffer for the result, which then shares its memory.
        grad_input: A buffer for the gradient of `x`.

    Returns:
        `[rows, out]`, of the dtype of `x`.
    """
    if recipe is not None:
        raise NotImplementedError(f"recipe must be None, not {recipe!r}: there is no quantization")
    if interleave is not None and type(interleave) is not int:
        raise TypeError(f"interleave must be an int or None, but got {interleave!r}")

    operands: Operands = {"x": check_tensor("x", x)}
    sizes = make_one_group(x) if group_sizes is None else group_sizes
    operands["group_sizes"] = check_tensor("group_sizes", sizes)
    _add_parameter_or_pair(operands, "w1", w1)
    operands["w2"] = _convert_parameter("w2", w2)
    if b1 is not None:
        _add_parameter_or_pair(operands, "b1", b1)
    if b2 is not None:
        operands["b2"] = _convert_parameter("b2", b2)
    if dtype := find_autocast_dtype(x):
        operands = {name: autocast(operand, dtype) for name, operand in operands.items()}
    if row_scale is not None:
        operands["row_scale"] = check_tensor("row_scale", row_scale)

    formula: ActivationLike | Formula = activation
    if torch.compiler.is_dynamo_compiling():
        from ._dynamo import freeze

        formula = freeze(activation, 2 if _is_gated(operands) else 1)
    destinations = None if out is None and grad_input is None else Destinations(out, grad_input)
    return call(build_window, operands, ROW_OPERANDS, (formula,), interleave, destinations)


def _convert_parameter(name: str, value: Parameter) -> Operand:
    if not isinstance(value, PerExpert):
        return check_tensor(name, value)
    tensors = check_experts(name, value.tensors)
    return tensors if name.startswith("w") else torch.stack(tensors)


def _add_parameter_or_pair(operands: Operands, name: str, value: ParameterOrPair) -> None:
    if not isinstance(value, (tuple, list)):
        operands[name] = _convert_parameter(name, value)
    elif len(value) == 2:
        operands[f"{name}_gate"] = _convert_parameter(f"{name}_gate", value[0])
        operands[f"{name}_up"] = _convert_parameter(f"{name}_up", value[1])
    else:
        raise ValueError(
            f"{name} must be a tensor or a (gate, up) pair, but has {len(value)} items; "
            "for one tensor an expert, use moefuse.PerExpert"
        )


def _is_gated(operands: Operands) -> bool:
    if "w1" not in operands:
        return True
    return get_tensors(operands["w1"])[0].shape[-2] != get_tensors(operands["w2"])[0].shape[-1]
