"""Runs a region on expressions instead of tensors, which leaves no view and no write."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx

from .._ir import ELEMENT_TYPES
from .._scalar import Value, as_condition
from ._bias import find_bias
from ._dataflow import Dataflow
from ._nodes import describe, get_example, is_known, is_plain
from ._regions import Region
from ._steps import Compute, Matmul, list_columns
from ._terms import Activation, Element, Linear, Operand, Source, select_columns


class DeclinedError(Exception):
    """The region has no spelling in the dialect."""


def _drop_last_rounding(value: Value, dtype: torch.dtype) -> Value:
    """An activation rounds its result anyway."""
    if value.op == "arith.extf" and value.template.split()[3] == ELEMENT_TYPES[dtype]:
        return value.operands[0].operands[0]
    return value


class Interpreter:
    def __init__(self, flow: Dataflow, region: Region, *, finds_biases: bool) -> None:
        self._flow = flow
        self._region = region
        self._finds_biases = finds_biases
        #: For each buffer, by its owner: the columns that were written, and with what, in order.
        self._writes: dict[fx.Node, list[tuple[tuple[int, ...], Value]]] = {}
        self._operands: dict[Hashable, Operand] = {}
        node, self._first = next(iter(region.matmuls.items()))
        self.ends = self._take("ends", self._first.ends, node)

    def run(self) -> Source:
        for node, step in self._region.members.items():
            if isinstance(step, Matmul):
                self._write(node, self._run_matmul(node, step))
            elif isinstance(step, Compute):
                self._write(node, self._add_bias(node) or self._run_compute(node, step))
        return self._materialize(self._region.root, self._region.root)

    def _take(
        self, kind: Any, node: fx.Node, reader: fx.Node, dtype: Any = None, extents: Any = ()
    ) -> Operand:
        dtype = dtype or get_example(node).dtype
        key = kind, self._flow.identify(node, reader), dtype, extents
        return self._operands.setdefault(key, Operand(kind, node, reader, dtype, extents))

    def _write(self, node: fx.Node, value: Value) -> None:
        writes = self._writes.setdefault(self._flow.get_owner(node), [])
        writes.append((list_columns(get_example(node)), value))

    def _read(self, node: fx.Node, reader: fx.Node) -> Value:
        wanted = list_columns(get_example(node))
        for columns, value in reversed(self._writes[self._flow.get_owner(node)]):
            if columns == wanted:
                return value
            indices = {column: index for index, column in enumerate(columns)}
            if indices.keys() >= set(wanted):
                return select_columns(value, [indices[column] for column in wanted])
            if not indices.keys().isdisjoint(wanted):
                break
        raise DeclinedError(f"{describe(reader)} reads columns that were written by different ops")

    def _read_outside(self, node: fx.Node, reader: fx.Node) -> Value:
        tensor, grid = get_example(node), get_example(reader)
        if not isinstance(tensor, torch.Tensor):
            return Element(self._take("number", node, reader, torch.float32), 0)
        is_mask = tensor.dtype == torch.bool
        # Broadcasting aligns the last dimensions.
        across = tensor.shape[1:] if tensor.dim() == grid.dim() else tensor.shape
        if all(is_known(extent == 1) for extent in across):
            value = Element(self._take("row", node, reader, torch.float32 if is_mask else None), 0)
        else:
            dtype = get_example(self._first.input).dtype if is_mask else None
            extents = tuple(map(int, grid.shape[1:]))
            value = Element(self._take("matrix", node, reader, dtype, extents), math.prod(extents))
        return as_condition(value) if is_mask else value

    def _run_compute(self, node: fx.Node, step: Compute) -> Value:
        def read(operand: fx.Node) -> Value:
            is_member = operand in self._region.members
            return self._read(operand, node) if is_member else self._read_outside(operand, node)

        return step.evaluate(read)

    def _materialize(self, node: fx.Node, reader: fx.Node) -> Source:
        tensor = get_example(node)
        if node not in self._region.members:
            return self._take("matrix", node, reader, extents=(int(tensor.shape[1]),))
        value = _drop_last_rounding(self._read(node, reader), tensor.dtype)
        source = value.source if isinstance(value, Element) and value.is_whole else None
        if isinstance(source, Linear | Activation) and source.dtype == tensor.dtype:
            return source
        activation = Activation(value, tensor.dtype, math.prod(map(int, tensor.shape[1:])))
        # Later readers share it.
        self._write(node, Element(activation, activation.width))
        return activation

    def _run_matmul(self, node: fx.Node, step: Matmul) -> Value:
        source, weight = (
            self._materialize(step.input, node),
            self._take("weight", step.weight, node),
        )
        width = int(get_example(node).shape[1])
        linear = Linear(source, weight, None, weight.dtype, width, step.has_zero_dead_rows)
        return Element(linear, width)

    def _add_bias(self, node: fx.Node) -> Value | None:
        """The sum of a linear and each row's own expert's bias is a linear."""
        call, members = self._flow.calls[node], self._region.members
        if not self._finds_biases or call.name != "add" or call.kwargs or len(call.args) != 2:
            return None
        product, addend = call.args if call.args[0] in members else reversed(call.args)
        if product not in members or addend in members or not is_plain(get_example(addend)):
            return None
        value = self._read(product, node)
        if not isinstance(value, Element) or not value.is_whole:
            return None
        linear = value.source
        if (
            not isinstance(linear, Linear)
            or linear.bias
            or get_example(addend).dtype != linear.dtype
        ):
            return None
        found = find_bias(self._flow, addend, node, self.ends.node, self.ends.reader)
        wanted = [int(get_example(self.ends.node).shape[0]), linear.width]
        if found is None or [*map(int, get_example(found[0]).shape)] != wanted:
            return None
        bias = self._take("bias", *found, linear.dtype)
        return Element(dataclasses.replace(linear, bias=bias), linear.width)
