"""The forward function for experts that are not quantized."""

from typing import Any

import torch

from .._mlp import experts
from .._operands import find_autocast_dtype
from ._gate import find_activation


def forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    # Each is read once: under a parametrization such as LoRA, reading computes it.
    w1, w2 = module.gate_up_proj if module.has_gate else module.up_proj, module.down_proj
    b1 = b2 = None
    if module.has_bias:
        b1 = module.gate_up_proj_bias if module.has_gate else module.up_proj_bias
        b2 = module.down_proj_bias
    if module.is_transposed:
        w1, w2 = w1.mT, w2.mT
    activation, interleave = find_activation(module, w1.shape[1])

    # As transformers' own functions do, it computes in the weights' dtype and returns the input's.
    x, dtype = hidden_states, hidden_states.dtype
    if dtype != w1.dtype and w1.itemsize > 1 and not find_autocast_dtype(x):
        x = x.to(w1.dtype)
    y = experts(
        x,
        w1,
        w2,
        top_k_index,
        top_k_weights,
        activation=activation,
        b1=b1,
        b2=b2,
        interleave=interleave,
    )
    return y if y.dtype == dtype else y.to(dtype)
