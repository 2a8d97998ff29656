"""A region's values, before they are spelled: operands, linears and activations."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import fx

from .._scalar import Value, list_nodes, substitute
from ._nodes import get_example


@dataclasses.dataclass(eq=False)
class Operand:
    """A tensor or a number from outside the region, as `reader` sees it."""

    kind: Literal["ends", "weight", "bias", "matrix", "row", "number"]
    node: fx.Node
    reader: fx.Node
    #: As the program takes it.
    dtype: torch.dtype
    #: Of a matrix: the extents, past the rows, to which it is broadcast.
    extents: tuple[int, ...] = ()

    @property
    def requires_grad(self) -> bool:
        return self.kind != "number" and get_example(self.node).requires_grad

    def prepare(self, tensor: Any, rows: Any, neighbor: Any) -> Any:
        """Gives `tensor`, which is its example value or a proxy, the program's shape and type.

        `neighbor` is any tensor on the program's device.
        """
        if self.kind == "number":
            # PyTorch would specialize the graph on a float that new_full takes.
            return neighbor.new_ones((rows,), dtype=self.dtype) * tensor
        example = get_example(self.node)
        if example.dtype != self.dtype:
            tensor = tensor.to(self.dtype)
        if self.kind == "weight":
            return tensor.transpose(1, 2)
        if self.kind == "row":
            if example.dim() > 1:
                tensor = tensor.squeeze(tuple(range(1, example.dim())))
            return tensor.expand(rows)
        if self.kind == "matrix":
            return tensor.expand(rows, *self.extents).flatten(1)
        return tensor


@dataclasses.dataclass(eq=False)
class Linear:
    input: Source
    weight: Operand
    bias: Operand | None
    dtype: torch.dtype
    width: int
    has_zero_dead_rows: bool


@dataclasses.dataclass(eq=False)
class Activation:
    value: Value
    dtype: torch.dtype
    width: int


Source = Operand | Linear | Activation


class Element(Value):
    """A leaf of an expression: what `source` holds in the same row, in one of `columns`."""

    __slots__ = ("columns", "source", "width")

    def __init__(self, source: Source, width: int, columns: tuple[int, ...] | None = None) -> None:
        super().__init__("")
        self.source = source
        #: That of the source, or 0 if it has one value for each row.
        self.width = width
        self.columns = tuple(range(width)) if columns is None else columns

    @property
    def is_whole(self) -> bool:
        return self.columns == tuple(range(self.width))


def list_elements(value: Value) -> list[Element]:
    return [each for each in list_nodes(value) if isinstance(each, Element)]


def select_columns(value: Value, indices: Sequence[int]) -> Value:
    """An elementwise expression's columns are those of its leaves."""

    def select(leaf: Element) -> Element:
        columns = tuple(leaf.columns[index] for index in indices) if leaf.width else ()
        return Element(leaf.source, leaf.width, columns)

    return substitute(value, {leaf: select(leaf) for leaf in list_elements(value)})


class _Dead(enum.IntEnum):
    """What PyTorch leaves in the rows past the last group, from least to most definite."""

    GARBAGE = 0
    GARBAGE_OR_ZERO = 1
    ANYTHING = 2


def _judge_op(value: Value, operands: list[_Dead]) -> _Dead:
    garbage, zero, anything = _Dead
    if value.op == "arith.constant":
        return zero if value.template.split()[1] in ("0.0", "-0.0") else anything
    if value.op in ("arith.negf", "arith.truncf", "arith.extf", "arith.divf"):
        if operands[0] != anything or garbage not in operands:
            return operands[0]
    elif value.op == "arith.select":
        return garbage if operands[0] == garbage else max(operands[1:])
    elif value.op in ("arith.andi", "arith.ori"):
        return garbage if max(operands) == garbage else anything
    elif value.op == "arith.mulf":
        # A factor that is no constant may be a mask.
        is_scaled = any(each.op == "arith.constant" for each in value.operands)
        if zero in operands or (anything in operands and garbage in operands and not is_scaled):
            return zero
    elif value.op in ("arith.addf", "arith.subf") and set(operands) == {zero}:
        return zero
    return garbage if garbage in operands else anything


def _judge(source: Source) -> _Dead:
    if isinstance(source, Operand):
        return _Dead.ANYTHING
    if isinstance(source, Linear):
        if not source.has_zero_dead_rows:
            return _Dead.GARBAGE
        return _Dead.ANYTHING if source.bias else _Dead.GARBAGE_OR_ZERO
    states: dict[Value, _Dead] = {}
    for value in list_nodes(source.value):
        if isinstance(value, Element):
            states[value] = _judge(value.source)
        else:
            states[value] = _judge_op(value, [states[each] for each in value.operands])
    return states[source.value]


def may_zero_dead_rows(result: Source) -> bool:
    """The dialect makes them zero, so PyTorch must not have defined them as something else."""
    return _judge(result) != _Dead.ANYTHING
