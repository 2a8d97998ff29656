"""Puts one region to the compiler, which alone decides whether it fuses."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from .._explain import is_fused
from .._operands import FLOATS
from .._options import current_flags
from .._plans import Plan, get_plan
from ._dataflow import Dataflow
from ._interpreter import DeclinedError, Interpreter
from ._nodes import get_example
from ._regions import Region
from ._spelling import Speller
from ._terms import Activation, Linear, Operand, Source, list_elements, may_zero_dead_rows

#: How the compiler begins to say that it moved a row scale above a linear.
_HOISTED = "hoisted "


class Offer(NamedTuple):
    region: Region
    plan: Plan
    operands: list[Operand]
    #: Whether the program returns a narrower type than the graph had. That adds a rounding,
    #: unless the compiler hoists the last ops, and so takes one away.
    is_narrowed: bool


def _list_matrices(activation: Activation) -> list[Source]:
    return [leaf.source for leaf in list_elements(activation.value) if leaf.width]


def _count_layers(source: Source) -> int:
    """The most linears on any path to it."""
    if isinstance(source, Activation):
        return max(map(_count_layers, _list_matrices(source)), default=0)
    return 1 + _count_layers(source.input) if isinstance(source, Linear) else 0


def _fit_result(result: Source) -> Source | None:
    """None if Inductor does better with the ops after the last linear.

    It merges them into what follows, and so writes neither a wider result nor another matrix.
    """
    if not isinstance(result, Activation):
        return result
    matrices, layers = _list_matrices(result), _count_layers(result)
    linears = [each for each in matrices if isinstance(each, Linear)]
    if not linears or (layers > 1 and len(linears) < len(matrices)):
        return None
    if result.dtype == linears[0].dtype:
        return result
    # With two layers, only these ops are behind a linear that a scale can be hoisted above.
    has_rows = len(matrices) < len(list_elements(result.value))
    if result.dtype == torch.float32 and layers == 2 and has_rows:
        return dataclasses.replace(result, dtype=linears[0].dtype)
    return None


def _list_offers(flow: Dataflow, region: Region) -> Iterator[Offer]:
    """With the biases that are proven in the linears, and then with them as plain matrices."""
    root = get_example(region.root)
    if len(region.members) == 1 or root.dtype not in FLOATS:
        return
    if int(root.stride(0)) != math.prod(map(int, root.shape[1:])):
        # Another grouped matmul would need that alignment, and `contiguous` would stop copying.
        raise DeclinedError("PyTorch pads the rows of the result, which later ops may rely on")
    flags = current_flags.get()
    # In f16 the scaled activation could leave the range where the scaled result does not.
    if all(get_example(matmul).dtype != torch.float16 for matmul in region.matmuls):
        flags += (("hoist-row-scales", "true"),)
    for finds_biases in (True, False):
        interpreter = Interpreter(flow, region, finds_biases=finds_biases)
        if (result := _fit_result(interpreter.run())) is None:
            return
        if not may_zero_dead_rows(result):
            raise DeclinedError("the result is not zero in the rows past the last group")
        speller = Speller(interpreter.ends, root.shape[0], root.requires_grad)
        function, operands = speller.finish(result), speller.operands
        has_gradients = any(each.requires_grad for each in operands)
        plan = get_plan(function, flags, root.requires_grad and has_gradients)
        yield Offer(region, plan, operands, is_narrowed=result.dtype != root.dtype)
        if all(operand.kind != "bias" for operand in operands):
            return


def negotiate(flow: Dataflow, region: Region) -> Offer | str:
    """The offer that the compiler takes. Or else why it takes none, if there was a window."""
    device, reason = get_example(region.root).device, ""
    device = torch.device("cpu") if device.type == "meta" else device
    try:
        for offer in _list_offers(flow, region):
            try:
                remarks = offer.plan.list_remarks(device)
            except ValueError as error:
                reason = str(error)
                continue
            is_hoisted = any(each.message.startswith(_HOISTED) for each in remarks)
            if is_fused(remarks) and (is_hoisted or not offer.is_narrowed):
                return offer
            reason = "; ".join(each.message for each in remarks if each.kind == "missed")
    except DeclinedError as error:
        return str(error)
    return reason
