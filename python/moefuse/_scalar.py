"""Scalar expressions, and their spelling as the body of a moe.activation."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple


def format_float(value: float) -> str:
    """A finite number as an MLIR literal, which needs a decimal point."""
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")


def format_f32(value: float) -> str:
    rounded = ctypes.c_float(value).value
    if math.isfinite(rounded):
        return format_float(float(f"{rounded:.9g}"))
    return "0x" + struct.pack(">f", rounded).hex().upper()


class Value:
    """A node of an expression: an f32, or an i1 if it is a condition."""

    __slots__ = ("is_condition", "operands", "template")

    def __init__(self, template: str, *operands: Value, is_condition: bool = False) -> None:
        #: The op's text, with {} for each operand.
        self.template = template
        self.operands = operands
        self.is_condition = is_condition

    @property
    def op(self) -> str:
        return self.template.partition(" ")[0]

    def __neg__(self) -> Value:
        return apply("arith.negf", self)

    def __add__(self, other: Scalar) -> Value:
        return apply("arith.addf", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("arith.addf", other, self)

    def __sub__(self, other: Scalar) -> Value:
        return apply("arith.subf", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("arith.subf", other, self)

    def __mul__(self, other: Scalar) -> Value:
        return apply("arith.mulf", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("arith.mulf", other, self)

    def __truediv__(self, other: Scalar) -> Value:
        return apply("arith.divf", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("arith.divf", other, self)

    def __lt__(self, other: Scalar) -> Value:
        return compare("olt", self, other)

    def __le__(self, other: Scalar) -> Value:
        return compare("ole", self, other)

    def __gt__(self, other: Scalar) -> Value:
        return compare("ogt", self, other)

    def __ge__(self, other: Scalar) -> Value:
        return compare("oge", self, other)


Scalar = Value | float


def as_float(x: Scalar) -> Value:
    if not isinstance(x, Value):
        return Value(f"arith.constant {format_f32(float(x))} : f32")
    return select(x, 1.0, 0.0) if x.is_condition else x


def as_condition(x: Scalar) -> Value:
    return x if isinstance(x, Value) and x.is_condition else compare("une", x, 0.0)


def apply(op: str, *operands: Scalar) -> Value:
    """An op whose operands and result are all f32."""
    return Value(f"{op} {', '.join(['{}'] * len(operands))} : f32", *map(as_float, operands))


def compare(predicate: str, a: Scalar, b: Scalar) -> Value:
    template = f"arith.cmpf {predicate}, {{}}, {{}} : f32"
    return Value(template, as_float(a), as_float(b), is_condition=True)


def combine(op: str, a: Scalar, b: Scalar) -> Value:
    """An op on two conditions."""
    return Value(f"{op} {{}}, {{}} : i1", as_condition(a), as_condition(b), is_condition=True)


def select(condition: Scalar, a: Scalar, b: Scalar) -> Value:
    return Value("arith.select {}, {}, {} : f32", as_condition(condition), as_float(a), as_float(b))


def round_to(narrow_type: str, x: Scalar) -> Value:
    narrow = Value(f"arith.truncf {{}} : f32 to {narrow_type}", as_float(x))
    return Value(f"arith.extf {{}} : {narrow_type} to f32", narrow)


def list_nodes(result: Value) -> list[Value]:
    """The nodes of an expression, once each, and operands before their users."""
    nodes: dict[Value, None] = {}
    pending = [result]
    while pending:
        if missing := [operand for operand in pending[-1].operands if operand not in nodes]:
            pending += reversed(missing)
        else:
            nodes[pending.pop()] = None
    return list(nodes)


def substitute(result: Value, replacements: Mapping[Value, Value]) -> Value:
    copies = dict(replacements)
    for value in list_nodes(result):
        if value not in copies:
            operands = (copies[operand] for operand in value.operands)
            copies[value] = Value(value.template, *operands, is_condition=value.is_condition)
    return copies[result]


class Region(NamedTuple):
    """A scalar function as text. Equal computations have equal regions."""

    arguments: tuple[str, ...]
    ops: tuple[str, ...]
    result: str


def make_region(arguments: Sequence[Value], result: Value) -> Region:
    """Spells the ops that `result` needs, once each. An argument's template is its name."""
    names = {argument: argument.template for argument in arguments}
    ops: dict[str, str] = {}
    for value in list_nodes(result):
        if value not in names:
            text = value.template.format(*(names[operand] for operand in value.operands))
            names[value] = ops.setdefault(text, f"%v{len(ops)}")
    return Region(
        tuple(argument.template for argument in arguments),
        tuple(f"{name} = {text}" for text, name in ops.items()),
        names[result],
    )
