"""Spells a signature as a module of the moe dialect, unfused."""

from collections.abc import Sequence

import torch

from ._scalar import Region
from ._signature import Argument, Signature

_ELEMENT_TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.int32: "i32",
    torch.int64: "i64",
}


def _type(value: Argument) -> str:
    extents = "".join("?x" if extent is None else f"{extent}x" for extent in value.shape)
    return f"tensor<{extents}{_ELEMENT_TYPES[value.dtype]}>"


def _linear(
    result: Argument,
    source: Argument,
    weight: Argument,
    bias: Argument | None,
    bias_scale: Argument | None = None,
) -> list[str]:
    order = "transposed " if weight.transposed else ""
    op = f"%{result.name} = moe.grouped_linear %{source.name}, {order}%{weight.name} by %groups"
    if bias:
        op += f" bias %{bias.name}"
    if bias and bias_scale:
        op += f" scaled_by %{bias_scale.name} : {_type(bias_scale)}"
    return [op, f"    : {_type(source)}, {_type(weight)} -> {_type(result)}"]


def _region(region: Region, is_scaled: bool) -> list[str]:
    arguments, ops, result = region
    if is_scaled:
        arguments += ("%scale",)
        ops += (f"%scaled = arith.mulf {result}, %scale : f32",)
        result = "%scaled"
    header = f"^bb0({', '.join(f'{name}: f32' for name in arguments)}):"
    return [header, *(f"  {op}" for op in (*ops, f"moe.yield {result} : f32")), "}"]


def _activation(
    result: Argument, products: Sequence[Argument], scale: Argument | None, signature: Signature
) -> list[str]:
    inputs = [("each" if p.shape == result.shape else "pair", p) for p in products]
    if scale:
        inputs.append(("row", scale))
    formula = signature.activation
    shorthand = formula if isinstance(formula, str) else ""
    operands = ", ".join(f"{role} %{value.name}" for role, value in inputs)
    op = f"%{result.name} = moe.activation {shorthand}({operands})"
    op += f" by %groups : !moe.groups<{signature.experts}>"
    if signature.interleave:
        op += f" interleave {signature.interleave}"
    types = f"    : ({', '.join(_type(value) for _, value in inputs)}) -> {_type(result)}"
    if isinstance(formula, str):
        return [op, types]
    return [op, types + " {", *_region(formula, scale is not None)]


def build_forward(signature: Signature) -> str:
    given = {argument.name: argument for argument in signature.arguments}
    x, scale = given["x"], given.get("row_scale")
    body = [f"%groups = moe.groups sizes %group_sizes : {_type(given['group_sizes'])}"]

    products = []
    for suffix in ("",) if "w1" in given else ("_gate", "_up"):
        weight = given[f"w1{suffix}"]
        columns = weight.shape[2 if weight.transposed else 1]
        products.append(Argument(f"h{suffix}", x.dtype, (None, columns)))
        body += _linear(products[-1], x, weight, given.get(f"b1{suffix}"))

    activated = Argument("a", x.dtype, (None, signature.width))
    body += _activation(activated, products, scale, signature)
    y = Argument("y", x.dtype, (None, signature.out_features))
    body += _linear(y, activated, given["w2"], given.get("b2"), scale)
    body.append(f"return %y : {_type(y)}")

    parameters = ",\n".join(f"    %{a.name}: {_type(a)}" for a in signature.arguments)
    header = f"func.func @grouped_mlp(\n{parameters}) -> {_type(y)} {{"
    return "\n".join([header, *(f"  {line}" for line in body), "}\n"])
