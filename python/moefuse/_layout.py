"""How a tensor is stored, and whether compiled code can read it where it lies."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

#: Kernels want addresses and strides that are multiples of this many bytes. The CPU follows the
#: same rule, so that it reports the copies that a GPU would make.
ALIGNMENT = 16


class Layout(NamedTuple):
    """Of a tensor whose dimensions are in stored order. A row count is None."""

    shape: tuple[int | None, ...]
    strides: tuple[int, ...]
    #: Whether stored order swaps the last two dimensions.
    transposed: bool = False
    #: Why the tensor must first be copied, if it must.
    flaw: str | None = None


def get_dense_strides(shape: Sequence[int | None]) -> tuple[int, ...]:
    strides = [1]
    for extent in reversed(shape[1:]):
        strides.insert(0, strides[0] * (extent or 1))
    return tuple(strides)


def _fit_strides(
    shape: Sequence[int | None], strides: Sequence[int], item_size: int
) -> tuple[int, ...] | None:
    """The strides to pass if each dimension nests within the one before, at an aligned step."""
    fitted: list[int] = []
    span = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        # PyTorch leaves any stride on a dimension of one element.
        stride = span if extent == 1 else stride
        is_padded = bool(fitted) and stride > span and stride * item_size % ALIGNMENT == 0
        if stride != span and not is_padded:
            return None
        fitted.insert(0, stride)
        span = stride * (extent or 1)
    return tuple(fitted)


def _swap_last(values: Sequence[int]) -> tuple[int, ...]:
    return (*values[:-2], values[-1], values[-2])


def find_layout(tensor: torch.Tensor, *, has_rows: bool) -> Layout:
    """A weight, the only kind of tensor with three dimensions, may be stored either way round."""
    shape = (None, *tensor.shape[1:]) if has_rows else tuple(tensor.shape)
    if strides := _fit_strides(shape, tensor.stride(), tensor.itemsize):
        return Layout(shape, strides)
    if tensor.dim() == 3:
        swapped = _swap_last(tensor.shape)
        if strides := _fit_strides(swapped, _swap_last(tensor.stride()), tensor.itemsize):
            return Layout(swapped, strides, transposed=True)
    flaw = (
        f"its strides are {list(tensor.stride())}, but the innermost must be 1, and the others "
        f"multiples of {ALIGNMENT} bytes that do not overlap"
    )
    return Layout(shape, get_dense_strides(shape), flaw=flaw)


def find_reason_to_copy(tensor: torch.Tensor, layout: Layout) -> str | None:
    if layout.flaw or not (excess := tensor.data_ptr() % ALIGNMENT):
        return layout.flaw
    return f"its address is {excess} bytes past a multiple of {ALIGNMENT}"


def copy_densely(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    stored = tensor.mT if layout.transposed else tensor
    return stored.clone(memory_format=torch.contiguous_format)
