"""Quantized tensors, and the functions that make them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from ._call import call_standalone
from ._formats import Format, as_format
from ._ir import SCALE, WHOLE, count_blocks
from ._operands import FLOATS, Operands, check_scalar, check_tensor, detach
from ._standalone import Dequantization, build_dequantize, build_quantize, build_quantize_grouped

#: kPanelRows of Runtime/Format.h.
_PANEL_ROWS = 128
_GROUPED_BLOCKS = ((1, _PANEL_ROWS), (1, WHOLE), (WHOLE, WHOLE))


def _check_matrices(name: str, value: object) -> torch.Tensor:
    tensor = check_tensor(name, value)
    if tensor.dim() < 2:
        raise ValueError(
            f"{name} must have shape [..., rows, columns], but has {list(tensor.shape)}"
        )
    return detach(tensor)


def _find_scale_shape(shape: Sequence[int], format: Format) -> tuple[int, ...]:
    rows, columns = format.block
    return (*shape[:-2], count_blocks(shape[-2], rows), count_blocks(shape[-1], columns))


def _fit_scale(value: object, data: torch.Tensor, format: Format) -> torch.Tensor:
    """The scale as f32, with one entry for each block. Only what has one reading is reshaped."""
    scale = detach(check_tensor("scale", value))
    if scale.dtype not in FLOATS:
        wanted_dtypes = " or ".join(map(str, FLOATS))
        raise TypeError(f"scale must have dtype {wanted_dtypes}, but has {scale.dtype}")
    if scale.device != data.device:
        raise ValueError(f"scale must be on {data.device}, but is on {scale.device}")
    scale, wanted = scale.float(), _find_scale_shape(data.shape, format)
    if scale.shape == wanted:
        return scale
    rows, columns = format.block
    kept = [n for n, extent in zip(wanted[-2:], (rows, columns), strict=True) if extent != WHOLE]
    if scale.shape == (*wanted[:-2], *kept):
        return scale.view(wanted)
    if not kept and scale.numel() == 1:
        return scale.view(()).expand(wanted)
    problem = "is ambiguous" if scale.dim() < data.dim() else "does not divide it into such blocks"
    raise ValueError(
        f"a tensor of shape {list(data.shape)} in blocks of {format.block} needs a scale of shape "
        f"{list(wanted)}; the shape {list(scale.shape)} {problem}"
    )


def _fold(tensor: torch.Tensor, format: Format) -> torch.Tensor:
    """Merges leading axes: into the rows, whose count is free, if each row has its own scales."""
    if tensor.dim() == 2:
        return tensor
    return tensor.flatten(0, -2 if format.block[0] == 1 else -3)


class QuantizedTensor:
    """FP8 codes and their scales: each value is its code times its block's scale.

    It shares the memory of `data`, and of an f32 `scale`. It has no gradient.

    Args:
        data: `[..., rows, columns]`, of the format's dtype.
        scale: One entry for each block, partial ones included; f32, bf16 or fp16, with any strides.
            It may leave out the axes that a block covers whole.
        format: A `Format`, or the name of one.
    """

    __module__ = "moefuse"

    def __init__(self, data: torch.Tensor, scale: torch.Tensor, format: Format | str) -> None:
        self._format = as_format("format", format)
        self._data = _check_matrices("data", data)
        if data.dtype != self._format.dtype:
            raise TypeError(
                f"format mismatch: the format holds {self._format.dtype}, but data has {data.dtype}"
            )
        self._scale = _fit_scale(scale, data, self._format)

    @property
    def data(self) -> torch.Tensor:
        return self._data

    @property
    def scale(self) -> torch.Tensor:
        """f32, with the rank of `data` and one entry for each block."""
        return self._scale

    @property
    def format(self) -> Format:
        return self._format

    @property
    def shape(self) -> torch.Size:
        return self._data.shape

    @property
    def mT(self) -> QuantizedTensor:
        """A view with the last two axes swapped, those of the block too."""
        rows, columns = self._format.block
        format = dataclasses.replace(self._format, block=(columns, rows))
        return wrap(self._data.mT, self._scale.mT, format)

    def to(self, device: torch.device | str | int) -> QuantizedTensor:
        if not isinstance(device, (torch.device, str, int)):
            raise TypeError(f"to takes a device, but got {device!r}; for a dtype, use dequantize")
        return wrap(self._data.to(device), self._scale.to(device), self._format)

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The values, computed in f32 and rounded once to `dtype`."""
        format = self._format
        operands: Operands = {
            "q": _fold(self._data, format),
            f"q{SCALE}": _fold(self._scale, format),
        }
        settings = Dequantization(format._freeze(), dtype)
        (values,) = call_standalone(build_dequantize, operands, settings)
        return values if self._data.dim() == 2 else values.view(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedTensor, (self._data, self._scale, self._format)

    def __repr__(self) -> str:
        return f"QuantizedTensor({list(self.shape)}, {self._format}, device='{self._data.device}')"


def wrap(data: torch.Tensor, scale: torch.Tensor, format: Format) -> QuantizedTensor:
    """Without the checks."""
    result = object.__new__(QuantizedTensor)
    result._data, result._scale, result._format = data, scale, format
    return result


class QuantizedPanels:
    """Rows in groups, quantized along the rows, as `quantize_grouped` returns them.

    Each group's rows fill panels of 128, and a panel holds each column's codes together. The
    constructor is private.
    """

    __module__ = "moefuse"

    def __init__(
        self, codes: torch.Tensor, scale: torch.Tensor, format: Format, group_sizes: torch.Tensor
    ) -> None:
        self._codes, self._scale, self._format, self._sizes = codes, scale, format, group_sizes

    @property
    def data(self) -> torch.Tensor:
        """`[panels, columns, 128]`."""
        panels, columns = self._codes.shape[0] // _PANEL_ROWS, self._codes.shape[1]
        return self._codes[: panels * _PANEL_ROWS].view(panels, columns, _PANEL_ROWS)

    @property
    def scale(self) -> torch.Tensor:
        """One row for each panel, for each group or for the whole tensor, as the block says."""
        return self._scale

    @property
    def format(self) -> Format:
        """As given, so its block is (columns, rows) here."""
        return self._format

    @property
    def group_sizes(self) -> torch.Tensor:
        """The caller's tensor, not a copy."""
        return self._sizes

    @property
    def shape(self) -> torch.Size:
        """`[rows, columns]` of the tensor that was quantized."""
        padding = self.group_sizes.shape[0] * (_PANEL_ROWS - 1)
        return torch.Size((self._codes.shape[0] - padding, self._codes.shape[1]))

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """`[rows, columns]`, with zeros past the last group. It reads `group_sizes` anew."""
        operands: Operands = {"q": self._codes, f"q{SCALE}": self.scale}
        operands["group_sizes"] = self.group_sizes
        settings = Dequantization(self.format._freeze(), dtype)
        return call_standalone(build_dequantize, operands, settings)[0]

    def __repr__(self) -> str:
        return f"QuantizedPanels({list(self.shape)}, {self.format}, device='{self.scale.device}')"


def quantize(
    x: torch.Tensor,
    format: Format | str,
    *,
    scale: torch.Tensor | None = None,
    upper_bound: torch.Tensor | None = None,
) -> QuantizedTensor:
    """Quantizes `x` in blocks over its last two axes. The result has no gradient.

    Args:
        x: `[..., rows, columns]`; bf16, fp16 or f32. Leading axes are a stack of matrices, and no
            block spans two of them.
        format: A `Format`, or the name of one.
        scale: Static scales, shaped as for `QuantizedTensor`. By default each block's scale
            follows from its largest magnitude.
        upper_bound: One f32, the most that a block's largest magnitude counts as.
    """
    x, format = _check_matrices("x", x), as_format("format", format)
    operands: Operands = {"x": _fold(x, format)}
    if scale is not None and upper_bound is not None:
        raise ValueError("upper_bound limits the scales that are computed, so it excludes scale")
    if scale is not None:
        operands["scale"] = _fold(_fit_scale(scale, x, format), format)
    if upper_bound is not None:
        operands["upper_bound"] = check_scalar("upper_bound", upper_bound).view(1)
    data, scales = call_standalone(build_quantize, operands, format._freeze())
    if x.dim() == 2:
        return wrap(data, scales, format)
    return wrap(data.view(x.shape), scales.view(_find_scale_shape(x.shape, format)), format)


def quantize_grouped(
    x: torch.Tensor, group_sizes: torch.Tensor, format: Format | str
) -> tuple[QuantizedTensor, QuantizedPanels]:
    """Quantizes `x` along its columns and along its rows, in one pass.

    Args:
        x: `[rows, columns]`, sorted by group. Rows past the last group affect no scale, and their
            codes are zero.
        group_sizes: `[groups]`, int32 or int64.
        format: With a block of (1, 128), (1, -1) or (-1, -1). The second result swaps its axes,
            and the first two then start anew at each group.

    Returns:
        `(by_rows, by_columns)`: what a linear and a weight gradient take.
    """
    format = as_format("format", format)
    if format.block not in _GROUPED_BLOCKS:
        raise ValueError(
            f"format mismatch: quantize_grouped takes one of the blocks {_GROUPED_BLOCKS}, "
            f"but got {format.block}"
        )
    operands: Operands = {"x": detach(check_tensor("x", x))}
    operands["group_sizes"] = group_sizes = check_tensor("group_sizes", group_sizes)
    results = call_standalone(build_quantize_grouped, operands, format._freeze())
    by_columns = QuantizedPanels(results[2], results[3], format, group_sizes)
    return wrap(results[0], results[1], format), by_columns


def _dump_format(format: Format) -> dict[str, Any]:
    return {**dataclasses.asdict(format), "dtype": str(format.dtype).removeprefix("torch.")}


def _load_format(fields: dict[str, Any]) -> Format:
    return Format(**{**fields, "dtype": getattr(torch, fields["dtype"])})


def _unflatten(parts: Iterable[torch.Tensor], format: Format) -> QuantizedTensor:
    data, scale = parts
    return wrap(data, scale, format)


# So that torch.export, checkpointing and make_graphed_callables find the tensors inside.
_pytree.register_pytree_node(
    QuantizedTensor,
    lambda q: ([q.data, q.scale], q.format),
    _unflatten,
    serialized_type_name="moefuse.QuantizedTensor",
    to_dumpable_context=_dump_format,
    from_dumpable_context=_load_format,
    flatten_with_keys_fn=lambda q: (
        [(_pytree.GetAttrKey("data"), q.data), (_pytree.GetAttrKey("scale"), q.scale)],
        q.format,
    ),
)
torch.serialization.add_safe_globals([QuantizedTensor])
