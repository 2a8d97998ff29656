"""Changes a graph: replaces a region by its program, or marks a matmul that stays."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from .._explain import current_recorder
from ._dataflow import Dataflow
from ._nodes import get_example
from ._offers import Offer

#: What a new node takes over from the one that it stands for.
_INHERITED = ("stack_trace", "nn_module_stack", "source_fn_stack", "custom")


def _report(ends: torch.Tensor, message: str) -> torch.Tensor:
    if recorder := current_recorder.get():
        recorder.miss(message)
    return ends.clone()


_library: Any = torch.library.Library("moefuse", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("_report(Tensor ends, str message) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("_report", _report, "CompositeExplicitAutograd")
_library.impl("_report", _report, "Meta")


class _Tracer(fx.proxy.GraphAppendingTracer):
    """Gives its nodes the example values that later passes expect."""

    def __init__(self, model: fx.Node) -> None:
        super().__init__(model.graph)
        self._meta = {key: model.meta[key] for key in _INHERITED if key in model.meta}

    def create_node(self, kind: str, target: Any, *rest: Any, **options: Any) -> fx.Node:
        node: fx.Node = super().create_node(kind, target, *rest, **options)
        args, kwargs = fx.map_arg((node.args, node.kwargs), get_example)
        if kind == "call_method":
            target, args = getattr(args[0], target), args[1:]
        node.meta.update(self._meta, example_value=target(*args, **kwargs))
        return node


@contextlib.contextmanager
def _before(node: fx.Node) -> Iterator[_Tracer]:
    with node.graph.inserting_before(node):
        yield _Tracer(node)


def mark(matmul: fx.Node, ends: fx.Node, message: str) -> None:
    """Makes the graph tell explain why `matmul` stayed, at each call and from any cache.

    The op is on the path of the ends, so that no compiler drops it.
    """
    with _before(matmul) as tracer:
        op = torch.ops.moefuse._report.default
        matmul.replace_input_with(
            ends, tracer.create_node("call_function", op, (ends, message), {})
        )


def replace(flow: Dataflow, offer: Offer) -> None:
    region, plan, operands, is_narrowed = offer
    root, matmul = region.root, next(iter(region.matmuls.values()))

    def count_rows(tracer: _Tracer) -> Any:
        rows = get_example(root).shape[0]
        return rows if isinstance(rows, int) else tracer.proxy(matmul.input).size(0)

    def get_extents(node: fx.Node) -> list[int]:
        return [int(extent) for extent in get_example(node).shape[1:]]

    tensors = []
    for operand in operands:
        tensor = operand.node
        if operand.kind != "number" and flow.list_writers(tensor, operand.reader, None):
            # The program reads it later than the graph did, and may save it for backward.
            with _before(operand.reader) as tracer:
                tensor = tracer.proxy(tensor).clone().node
        with _before(root) as tracer:
            if operand.requires_grad and not plan.is_training:
                tensor = tracer.proxy(tensor).detach().node
            rows, neighbor = count_rows(tracer), tracer.proxy(matmul.input)
            tensors.append(operand.prepare(tracer.proxy(tensor), rows, neighbor))
    with _before(root) as tracer:
        op = torch.ops.moefuse.forward.default
        result = tracer.create_proxy("call_function", op, (plan.text, tensors), {})[0]
        if is_narrowed:
            result = result.float()
        if len(extents := get_extents(root)) > 1:
            result = result.unflatten(1, extents)

    for node in reversed(region.members):
        for user in list(node.users):
            if user not in flow.calls or not flow.is_query(user, node):
                user.replace_input_with(node, result.node)
                continue
            with _before(user) as tracer:
                shape, dtype = [count_rows(tracer), *get_extents(node)], get_example(node).dtype
                stand_in = tracer.proxy(matmul.input).new_empty(shape, dtype=dtype)
            user.replace_input_with(node, stand_in.node)
        node.graph.erase_node(node)
