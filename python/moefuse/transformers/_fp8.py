"""The forward function for the experts of FP8 checkpoints."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._formats import Format, Recipe
from .._ir import WHOLE, count_blocks
from .._mlp import experts
from .._quantized import QuantizedTensor
from . import _experts
from ._gate import find_activation

_REFUSED_FLAGS = {**_experts.UNKNOWN_FLAGS, _experts.POST_NORM: False}


def forward(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    first = "gate_up_proj" if module.has_gate else "up_proj"
    codes1, codes2 = getattr(module, first), module.down_proj
    if codes1.itemsize > 1:
        # The checkpoint left this layer unquantized.
        return _experts.forward(module, hidden_states, top_k_index, top_k_weights)
    if codes1.dtype != torch.float8_e4m3fn:
        raise NotImplementedError(
            f"moefuse takes FP8 experts, but {first} holds {codes1.dtype}, as FP4 experts do; load "
            "with FineGrainedFP8Config(dequantize=True), or with another experts_implementation"
        )
    _experts.refuse_flags(module, _REFUSED_FLAGS)
    count, columns, _ = codes1.shape
    activation, interleave = find_activation(module, columns)
    scale1 = _decode(getattr(module, f"{first}_scale_inv"), count)
    scale2 = _decode(module.down_proj_scale_inv, count)
    make_recipe = _make_recipe if torch.compiler.is_compiling() else _get_recipe
    recipe = make_recipe(*module.block_size or (WHOLE, WHOLE))

    static_scales = None
    if module.activation_scheme == "static":
        static_scales = [_get_static_scale(module, name, count) for name in (first, "down_proj")]
        scale1 = scale1 * static_scales[0][:, None, None]
        scale2 = scale2 * static_scales[1][:, None, None]
    layer = functools.partial(
        experts,
        w1=_join(codes1, scale1, recipe.weight, may_split=module.has_gate and not interleave),
        w2=QuantizedTensor(codes2, scale2, recipe.weight),
        activation=activation,
        interleave=interleave,
    )
    if static_scales is None:
        y = layer(
            hidden_states, expert_ids=top_k_index, expert_weights=top_k_weights, recipe=recipe
        )
    else:
        slots = _run_static(layer, recipe, hidden_states, top_k_index, *static_scales)
        # The routing weights come last, since the scales were calibrated without them.
        y = _experts.sum_slots(slots, top_k_weights)
    return y if y.dtype == hidden_states.dtype else y.to(hidden_states.dtype)


def _run_static(
    layer: Callable[..., Tensor],
    recipe: Recipe,
    x: Tensor,
    ids: Tensor,
    input_scale: Tensor,
    activation_scale: Tensor,
) -> Tensor:
    """Each slot's result, `[tokens * top_k, hidden]`.

    A recipe has one static scale for all experts. So each slot is divided by its expert's here and
    then quantized with a scale of one, and the layer's weight scales multiply that back.
    """
    local_ids, one = ids.clamp(max=input_scale.shape[0] - 1), input_scale.new_ones(1)
    return layer(
        (x[:, None] / input_scale[local_ids][..., None]).to(x.dtype).flatten(0, 1),
        expert_ids=ids.reshape(-1, 1),
        expert_weights=activation_scale.reciprocal()[local_ids].reshape(-1, 1),
        recipe=Recipe(
            "fp8_tensor", recipe.weight, recipe.gradient, input_scale=one, activation_scale=one
        ),
    )


def _make_recipe(rows: int, columns: int) -> Recipe:
    """For weights in such blocks. Inputs get a scale for each row and block of columns."""
    input, gradient = (Format.named("fp8_1x128", block=(1, size)) for size in (columns, rows))
    return Recipe(input, Format((rows, columns)), gradient)


_get_recipe = functools.cache(_make_recipe)


def _decode(scale: Tensor, count: int) -> Tensor:
    """As `[experts, rows, columns]` in f32. Scales for whole matrices may come with fewer axes."""
    if scale.dtype != torch.float32:
        # Some checkpoints hold UE8M0 as plain bytes.
        scale = (scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale).float()
    return scale if scale.dim() == 3 else scale.reshape(count, -1, 1)


def _join(
    codes: Tensor, scale: Tensor, format: Format, may_split: bool
) -> QuantizedTensor | tuple[QuantizedTensor, QuantizedTensor]:
    """Gate and up that were quantized apart may have more scales than the joined matrix would."""
    rows, block = codes.shape[1], format.block[0]
    if may_split and count_blocks(rows, block) != scale.shape[1] == 2 * count_blocks(
        rows // 2, block
    ):
        gate, up = codes.chunk(2, dim=1)
        of_gate, of_up = scale.chunk(2, dim=1)
        return QuantizedTensor(gate, of_gate, format), QuantizedTensor(up, of_up, format)
    return QuantizedTensor(codes, scale, format)


def _get_static_scale(module: Any, linear: str, count: int) -> Tensor:
    name = f"{linear}_activation_scale"
    scale: Tensor = getattr(module, name)
    if scale.numel() != count:
        raise ValueError(
            f"{name} must hold one scale for each of the {count} experts here, "
            f"but has shape {list(scale.shape)}"
        )
    return scale.detach().float().reshape(count)
