"""Spells a function of the moe dialect, unfused."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

ELEMENT_TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.int32: "i32",
    torch.int64: "i64",
}

FROZEN = "moe.frozen"
#: The compiler's name for a function's first result.
RESULT = "result0"


class Value(NamedTuple):
    name: str
    element: str
    #: In stored order, with None for the row count.
    shape: tuple[int | None, ...]
    #: Whether stored order swaps a weight's last two dimensions.
    transposed: bool = False
    per_expert: bool = False
    #: Of an argument: what moe-differentiate does about its gradient.
    attributes: tuple[str, ...] = ()

    @property
    def type(self) -> str:
        extents = "".join("?x" if extent is None else f"{extent}x" for extent in self.shape)
        encoding = ", #moe.per_expert" if self.per_expert else ""
        return f"tensor<{extents}{self.element}{encoding}>"


class Formula(NamedTuple):
    """An activation of `arity` values: the dialect's shorthand, or else a region."""

    arity: int
    shorthand: str = ""
    arguments: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    result: str = ""


class Function(NamedTuple):
    """Hashable. It holds no row count, stride, address or device."""

    name: str
    arguments: tuple[Value, ...]
    body: tuple[str, ...]
    result_type: str

    def spell(self) -> str:
        parameters = ",\n".join(
            f"    %{value.name}: {value.type}"
            + (f" {{{', '.join(value.attributes)}}}" if value.attributes else "")
            for value in self.arguments
        )
        header = f"func.func @{self.name}(\n{parameters}) -> {self.result_type} {{"
        return "\n".join([header, *(f"  {line}" for line in self.body), "}\n"])


def _spell_region(formula: Formula, is_scaled: bool) -> list[str]:
    arguments, ops, result = formula.arguments, formula.ops, formula.result
    if is_scaled:
        arguments += ("%factor",)
        ops += (f"%scaled = arith.mulf {result}, %factor : f32",)
        result = "%scaled"
    header = f"^bb0({', '.join(f'{name}: f32' for name in arguments)}):"
    return [header, *(f"  {op}" for op in (*ops, f"moe.yield {result} : f32")), "}"]


class Builder:
    """Ops name their groups by the argument that holds the sizes."""

    def __init__(self) -> None:
        self._body: list[str] = []
        self._groups: dict[Value, str] = {}

    def _get_groups(self, sizes: Value) -> str:
        if sizes not in self._groups:
            self._groups[sizes] = name = f"%groups{len(self._groups) or ''}"
            self._body.append(f"{name} = moe.groups sizes %{sizes.name} : {sizes.type}")
        return self._groups[sizes]

    def add_linear(
        self,
        name: str,
        source: Value,
        weight: Value,
        sizes: Value,
        bias: Value | None,
        bias_scale: Value | None = None,
    ) -> Value:
        result = Value(name, source.element, (None, weight.shape[2 if weight.transposed else 1]))
        order = "transposed " if weight.transposed else ""
        op = f"%{name} = moe.grouped_linear %{source.name}, {order}%{weight.name}"
        op += f" by {self._get_groups(sizes)}"
        if bias:
            op += f" bias %{bias.name}"
        if bias and bias_scale:
            op += f" scaled_by %{bias_scale.name} : {bias_scale.type}"
        self._body += [op, f"    : {source.type}, {weight.type} -> {result.type}"]
        return result

    def add_activation(
        self,
        name: str,
        formula: Formula,
        sources: Sequence[Value],
        sizes: Value | None,
        scale: Value | None,
        interleave: int | None,
    ) -> Value:
        """One source for a gated formula is a pair."""
        is_pair = len(sources) < formula.arity
        width = (sources[0].shape[1] or 0) // (2 if is_pair else 1)
        result = Value(name, sources[0].element, (None, width))
        inputs = [("pair" if is_pair else "each", source) for source in sources]
        if scale:
            inputs.append(("row", scale))
        operands = ", ".join(f"{role} %{value.name}" for role, value in inputs)
        op = f"%{name} = moe.activation {formula.shorthand}({operands})"
        if sizes:
            op += f" by {self._get_groups(sizes)} : !moe.groups<{sizes.shape[0]}>"
        if interleave:
            op += f" interleave {interleave}"
        types = f"    : ({', '.join(value.type for _, value in inputs)}) -> {result.type}"
        if formula.shorthand:
            self._body += [op, types]
        else:
            self._body += [op, types + " {", *_spell_region(formula, scale is not None)]
        return result

    def finish(self, name: str, arguments: Sequence[Value], result: Value) -> Function:
        body = (*self._body, f"return %{result.name} : {result.type}")
        return Function(name, tuple(arguments), body, result.type)
