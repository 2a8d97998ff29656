"""Spells a region's values as a function of the dialect."""

from collections import Counter

import torch

from .. import _ir
from .._operands import Facts
from .._scalar import Value, make_region, substitute
from ._interpreter import DeclinedError
from ._nodes import get_example
from ._terms import Activation, Element, Linear, Operand, Source, list_elements


def _find_half(leaf: Element) -> tuple[int, int]:
    """The interleave of the pair that `leaf` is half of, and 0 for its gate or 1 for its up."""
    columns = leaf.columns
    block = next((n for n, column in enumerate(columns) if column != columns[0] + n), len(columns))
    if 2 * len(columns) == leaf.width and not len(columns) % block:
        for half in (0, 1):
            if columns == tuple(n for n in range(leaf.width) if n // block % 2 == half):
                return block, half
    raise DeclinedError(
        f"an op reads {len(columns)} of {leaf.width} columns, from {list(columns[:4])}, which are "
        "neither all of them in order nor the gate or the up of a pair"
    )


class Speller:
    """Names depend on the structure alone, so that a model's layers share their program."""

    def __init__(self, ends: Operand, rows: int | torch.SymInt, is_training: bool) -> None:
        self._rows = rows
        self._is_training = is_training
        self._builder = _ir.Builder()
        self._counts: Counter[str] = Counter()
        self._values: dict[Source, _ir.Value] = {}
        #: The function's arguments, in order.
        self.operands: list[Operand] = []
        self._ends = self._spell(ends)
        self._builder.add_ends(self._ends)

    def finish(self, result: Source) -> _ir.Function:
        value = self._spell(result)
        arguments = [self._values[operand] for operand in self.operands]
        return self._builder.finish("region", arguments, value, None)

    def _make_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def _spell(self, source: Source) -> _ir.Value:
        if source not in self._values:
            if isinstance(source, Operand):
                self._values[source] = self._spell_operand(source)
            elif isinstance(source, Linear):
                self._values[source] = self._spell_linear(source)
            else:
                self._values[source] = self._spell_activation(source)
        return self._values[source]

    def _spell_operand(self, operand: Operand) -> _ir.Value:
        self.operands.append(operand)
        neighbor = get_example(self.operands[0].node)
        tensor = operand.prepare(get_example(operand.node), self._rows, neighbor)
        facts = Facts(
            self._make_name(operand.kind), tensor.shape, tensor, False, operand.requires_grad
        )
        has_rows = operand.kind in ("matrix", "row", "number")
        return facts.make_argument(has_rows=has_rows, is_training=self._is_training)

    def _spell_linear(self, linear: Linear) -> _ir.Value:
        source, weight = self._spell(linear.input), self._spell(linear.weight)
        bias = self._spell(linear.bias) if linear.bias else None
        name, element = self._make_name("linear"), _ir.ELEMENT_TYPES[linear.dtype]
        return self._builder.add_linear(name, element, source, weight, self._ends, bias)

    def _spell_activation(self, activation: Activation) -> _ir.Value:
        #: The region's arguments for each input.
        ports: dict[tuple[str, _ir.Value], list[Value]] = {}
        arguments: dict[Value, Value] = {}
        blocks = set()
        # The first input sets the grid, so rows come last.
        for leaf in sorted(list_elements(activation.value), key=lambda leaf: not leaf.width):
            role, half = "each" if leaf.width else "row", 0
            if not leaf.is_whole:
                role, (block, half) = "pair", _find_half(leaf)
                blocks.add(block)
            names = [Value(f"%in{len(ports)}_{n}") for n in range(2 if role == "pair" else 1)]
            arguments[leaf] = ports.setdefault((role, self._spell(leaf.source)), names)[half]
        if len(blocks) > 1:
            raise DeclinedError(f"gate and up alternate in blocks of both {sorted(blocks)}")
        if all(role == "row" for role, _ in ports):
            raise DeclinedError("an elementwise result depends on no matrix")

        flat = [argument for names in ports.values() for argument in names]
        region = make_region(flat, substitute(activation.value, arguments))
        element = _ir.ELEMENT_TYPES[activation.dtype]
        result = _ir.Value(self._make_name("activation"), element, (None, activation.width))
        interleave = min(blocks - {activation.width}, default=None)
        formula = _ir.Formula(len(flat), "", *region)
        return self._builder.add_elementwise(result, formula, [*ports], self._ends, interleave)
