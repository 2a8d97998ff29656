"""Tensors whose address is not that of their values: wrapper subclasses, and freed ones."""

from typing import Any

import torch
from torch import Tensor

#: A tensor without memory has its offset for an address, so one above this has memory.
MAX_OFFSET = 1 << 40


def check_memory(name: str, tensor: Tensor) -> None:
    if tensor.data_ptr() == tensor.storage_offset() * tensor.itemsize and tensor.numel():
        cause = (
            "its storage was freed, as FSDP does to a parameter outside its module's call"
            if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
            else f"its type is {type(tensor).__name__}"
        )
        raise ValueError(f"{name} has no memory: {cause}")


def unwrap(name: str, tensor: Tensor) -> Tensor:
    """For a subclass: a tensor that holds its values, and passes gradients on to it."""
    kind = type(tensor)
    if hasattr(kind, "to_local"):
        raise TypeError(
            f"{name} must be a plain tensor, but got {kind.__name__}; moefuse computes on one "
            "device, so pass its to_local()"
        )
    # While PyTorch traces, no tensor holds memory.
    if torch.compiler.is_compiling() or kind.__torch_dispatch__ is Tensor.__torch_dispatch__:
        return tensor
    if (values := _find_values(tensor)) is None:
        raise TypeError(f"{name} must be a plain tensor, but got {kind.__name__}")
    if torch._C._len_torch_dispatch_stack():
        # Whatever records PyTorch's ops has seen this one.
        return values
    # An alias shares the wrapper's version, so autograd notices a change in place before backward.
    with torch._C._DisableTorchDispatch():
        alias: Tensor = torch.ops.aten.alias.default(tensor)
    alias.data = values
    return alias


def _find_values(wrapper: Any) -> Tensor | None:
    """The one tensor inside, if ops that the wrapper does not know would simply run on that.

    An AsyncCollectiveTensor waits for its collective here.
    """
    if torch.overrides.has_torch_function_unary(wrapper):
        return None
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else []
    if len(names) != 1:
        return None
    try:
        # It copies nothing, yet is not declared as a view, which a wrapper would wrap again.
        values: Tensor = torch.ops.aten._unsafe_view.default(wrapper, wrapper.shape)
    except (NotImplementedError, TypeError):
        return None
    is_inner = type(values) is Tensor and values.data_ptr() == getattr(wrapper, names[0]).data_ptr()
    return values if is_inner else None
