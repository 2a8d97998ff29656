"""What a Dynamo graph's edges leave unsaid: which nodes share memory, and when it is written."""

import operator
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.multiprocessing.reductions import StorageWeakRef

from ._nodes import VIEWS, Call, get_example, is_plain, list_tensors, read_call, split_names

#: In place, these change the example value that earlier nodes hold too.
_RESHAPES = split_names(
    "as_strided detach requires_grad resize resize_as set squeeze swapaxes swapdims t transpose "
    "unsqueeze"
)
#: These read their first argument's shape and type alone.
_QUERIES = split_names(
    "dim empty_like full_like new_empty new_full new_ones new_zeros numel ones_like size sym_numel "
    "sym_size zeros_like"
)
#: And these their second's.
_IMITATIONS = split_names("expand_as reshape_as to type_as view_as")
#: Equal arguments give these equal results.
_REPEATABLE = VIEWS | split_names("cumsum int long")


def _get_storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _list_nodes(value: Any) -> list[fx.Node]:
    nodes: list[fx.Node] = []
    fx.map_arg(value, nodes.append)
    return nodes


def _list_subgraphs(node: fx.Node) -> list[fx.Graph]:
    names = (str(each.target) for each in node.all_input_nodes if each.op == "get_attr")
    values = (operator.attrgetter(name)(node.graph.owning_module) for name in names)
    return [each.graph for each in values if isinstance(each, fx.GraphModule)]


def _list_written(node: fx.Node, call: Call) -> list[fx.Node]:
    """The arguments that it may write. Unknown code may write them all."""
    if call.name:
        return _list_nodes((call.input if call.is_inplace else None, call.kwargs.get("out")))
    target: Any = node.target
    if isinstance(target, OpOverloadPacket):
        names = target.overloads()  # type: ignore[no-untyped-call]
        may_write = any(getattr(target, name)._schema.is_mutable for name in names)
    elif isinstance(target, HigherOrderOperator) and (subgraphs := _list_subgraphs(node)):
        may_write = any(Dataflow(each).writes_inputs() for each in subgraphs)
    else:
        may_write = target._schema.is_mutable if isinstance(target, OpOverload) else True
    return node.all_input_nodes if may_write and node.op != "output" else []


class Dataflow:
    """A *buffer* is the nodes that share one storage, in order. The first one made it."""

    def __init__(self, graph: fx.Graph) -> None:
        self.positions = {node: index for index, node in enumerate(graph.nodes)}
        self.calls = {node: read_call(node) for node in graph.nodes}
        self._buffers: dict[fx.Node, list[fx.Node]] = {}
        self._writers: dict[fx.Node, list[fx.Node]] = defaultdict(list)
        by_storage: dict[StorageWeakRef, list[fx.Node]] = {}
        for node, call in self.calls.items():
            storages = set(map(_get_storage, list_tensors(node)))
            buffer = by_storage.setdefault(storages.pop(), []) if len(storages) == 1 else []
            buffer.append(node)
            self._buffers[node] = buffer
            for written in _list_written(node, call):
                self._writers[self.get_owner(written)].append(node)
        self.modes = self._list_modes()

    def _list_modes(self) -> dict[fx.Node, Hashable]:
        """Equal for nodes that run in the same grad mode, and on the same stream."""
        switches = [call for call in self.calls.values() if call.name == "set_grad_enabled"]
        # Dynamo records only those calls that change the mode.
        is_enabled = not (switches and switches[0].input)
        inference_switches = 0
        modes: dict[fx.Node, Hashable] = {}
        for node, call in self.calls.items():
            if call.name == "set_grad_enabled":
                is_enabled = call.input
            inference_switches += call.name.endswith("_inference_mode")
            modes[node] = is_enabled, inference_switches, node.meta.get("custom", {}).get("stream")
        return modes

    def get_buffer(self, node: fx.Node) -> list[fx.Node]:
        return self._buffers[node]

    def get_owner(self, node: fx.Node) -> fx.Node:
        return self._buffers[node][0]

    def list_writers(self, node: fx.Node, start: fx.Node, end: fx.Node | None) -> list[fx.Node]:
        """The nodes that may write the buffer of `node` after `start`, and before any `end`."""
        first, last = self.positions[start], self.positions[end] if end else len(self.positions)
        writers = self._writers[self.get_owner(node)]
        return [each for each in writers if first < self.positions[each] < last]

    def writes_inputs(self) -> bool:
        return any(writers for node, writers in self._writers.items() if node.op == "placeholder")

    def is_reshaped_after(self, node: fx.Node, reader: fx.Node) -> bool:
        """If so, its example value is not what `reader` saw."""
        calls = map(self.calls.__getitem__, self.list_writers(node, reader, None))
        return any(call.name in _RESHAPES for call in calls)

    def is_query(self, user: fx.Node, node: fx.Node) -> bool:
        """Whether `user` needs the shape and the type of `node`, but none of its elements."""
        call = self.calls[user]
        if call.name in _QUERIES:
            return node not in _list_nodes(call.args[1:])
        return call.name in _IMITATIONS and call.input is not node

    def identify(self, node: fx.Node, reader: fx.Node) -> Hashable:
        """Equal only for equal tensors, as their readers see them: two casts of one input, say."""
        call, owner = self.calls[node], self.get_owner(node)
        if is_plain(get_example(node)) and get_example(node) is get_example(call.input):
            return self.identify(call.input, reader)
        writes = len(self.list_writers(node, owner, reader))
        if writes or call.name not in _REPEATABLE:
            return node, writes

        def identify_argument(argument: Any) -> Any:
            return self.identify(argument, node) if isinstance(argument, fx.Node) else argument

        arguments = fx.node.map_aggregate((call.args, call.kwargs), identify_argument)
        return call.name, repr(arguments), self.modes[node]
