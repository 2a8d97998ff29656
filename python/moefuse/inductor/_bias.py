"""Proves that a matrix holds, in each live row, the bias of that row's expert."""

import torch
from torch import fx

from .._operands import FLOATS, INTEGERS
from ._dataflow import Dataflow
from ._nodes import Call, get_example, is_known, is_plain, split_names

_CASTS = split_names("bfloat16 clone contiguous float half int long to type_as")
_RESHAPES = split_names("flatten reshape view")
#: They hold counts and ids exactly.
_EXACT_TYPES = (*INTEGERS, torch.float32)

#: A node, and the node that reads it, since the answer may depend on a write between the two.
_Use = tuple[fx.Node, fx.Node]


class _Prover:
    def __init__(self, flow: Dataflow, reader: fx.Node) -> None:
        self._flow = flow
        self._mode = flow.modes[reader]

    def trace(self, use: _Use, types: tuple[torch.dtype, ...] = _EXACT_TYPES) -> _Use:
        """Goes back through casts among `types`."""
        node, reader = use
        while (call := self.get_call(node, reader)) and call.name in _CASTS:
            tensors = get_example(node), get_example(call.input)
            if not all(is_plain(each) and each.dtype in types for each in tensors):
                break
            if tensors[0].device != tensors[1].device:
                break
            node, reader = call.input, node
        return node, reader

    def get_call(self, node: object, reader: fx.Node) -> Call | None:
        """The call that made it, if `reader` sees what that returned."""
        if not isinstance(node, fx.Node) or self._flow.list_writers(node, node, reader):
            return None
        return self._flow.calls[node] if self._flow.modes[node] == self._mode else None

    def match(self, use: _Use, name: str) -> tuple[fx.Node, Call] | None:
        node, reader = self.trace(use)
        call = self.get_call(node, reader)
        return (node, call) if call and call.name == name else None

    def are_equal(self, first: _Use, second: _Use) -> bool:
        return self._flow.identify(*self.trace(first)) == self._flow.identify(*self.trace(second))

    def find_counts(self, ends: _Use) -> _Use | None:
        found = self.match(ends, "cumsum")
        if not found or get_example(found[0]).dtype not in _EXACT_TYPES:
            return None
        return found[1].input, found[0]

    def _drop_padding(self, use: _Use, experts: int) -> _Use:
        """Takes the head of a concatenation, if it has one entry for each expert."""
        found = self.match(use, "cat")
        if found and found[1].get(1, "dim", default=0) == 0:
            head = found[1].get(0, "tensors")[0]
            if is_plain(get_example(head)) and is_known(get_example(head).shape[0] == experts):
                return head, found[0]
        return use

    def match_repeats(self, node: fx.Node, call: Call, counts: _Use) -> _Use | None:
        """`bias.repeat_interleave(counts, dim=0)`, perhaps with one more bias for the dead rows."""
        repeats, experts = call.get(1, "repeats"), get_example(counts[0]).shape[0]
        if call.get(2, "dim") != 0 or not isinstance(repeats, fx.Node):
            return None
        if not self.are_equal(self._drop_padding((repeats, node), experts), counts):
            return None
        return self._drop_padding((call.input, node), experts)

    def _is_part(self, node: object, reader: fx.Node, index: int, name: str) -> Call | None:
        """The call of `name`, if `node` is that result of it."""
        part = self.get_call(node, reader)
        if not part or part.name != "getitem" or part.args[1] != index:
            return None
        whole = self._flow.calls[part.input]
        return whole if whole.name == name and isinstance(get_example(part.input), tuple) else None

    def _are_positions(self, node: fx.Node, reader: fx.Node) -> bool:
        """Whether it holds a top-k's indices, none of which is negative."""
        while (call := self.get_call(node, reader)) and call.name in _RESHAPES:
            if get_example(node).dtype != get_example(call.input).dtype:
                return False
            node, reader = call.input, node
        return self._is_part(node, reader, 1, "topk") is not None

    def match_lookup(self, node: fx.Node, call: Call, counts: _Use) -> _Use | None:
        """`bias[ids]`, where the counts are the histogram of the same sorted ids.

        A negative id would take a row but count for no expert, and shift all that follow.
        """
        ids, experts = call.args[1], int(get_example(counts[0]).shape[0])
        if not (found := self.match(counts, "histc")):
            return None
        histogram, histc = found
        bins = histc.get(1, "bins"), histc.get(2, "min", default=0), histc.get(3, "max")
        counted, counter = self.trace((histc.input, histogram))
        if experts < 2 or bins != (experts, 0, experts - 1) or counted is not ids:
            return None
        sort = self._is_part(ids, counter, 0, "sort")
        if not sort or sort.kwargs.keys() - {"stable"} or len(sort.args) != 1:
            return None
        if get_example(ids).dim() != 1 or not self._are_positions(
            sort.input, ids.all_input_nodes[0]
        ):
            return None
        # A clamp to the last expert changes only the ids of dead rows.
        for writer in self._flow.list_writers(ids, ids, node):
            if self._flow.calls[writer][:3] != ("clamp", (ids,), {"max": experts - 1}):
                return None
        return call.input, node


def find_bias(
    flow: Dataflow, addend: fx.Node, reader: fx.Node, ends: fx.Node, matmul: fx.Node
) -> _Use | None:
    """The table from which `addend` takes its rows, by the groups that `ends` gives `matmul`."""
    prover = _Prover(flow, reader)
    node, reader = prover.trace((addend, reader), (get_example(addend).dtype, torch.float32))
    call, counts = prover.get_call(node, reader), prover.find_counts((ends, matmul))
    if not call or not counts:
        return None
    table = None
    if call.name == "repeat_interleave":
        table = prover.match_repeats(node, call, counts)
    elif call.name == "getitem":
        table = prover.match_lookup(node, call, counts)
    if not table or not is_plain(tensor := get_example(table[0])) or tensor.dtype not in FLOATS:
        return None
    return None if flow.is_reshaped_after(*table) else table
