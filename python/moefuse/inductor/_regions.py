"""Grows regions: sets of nodes that one op can replace, since only their last result is seen."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import fx

from ._dataflow import Dataflow
from ._nodes import describe, get_example, have_one_shape, locate
from ._steps import Compute, Matmul, Step, View, list_columns


class Region(NamedTuple):
    #: In order. The first is a matmul, and the last is the root.
    members: dict[fx.Node, Matmul | View | Compute]

    @property
    def root(self) -> fx.Node:
        return next(reversed(self.members))

    @property
    def matmuls(self) -> dict[fx.Node, Matmul]:
        return {node: step for node, step in self.members.items() if isinstance(step, Matmul)}


class RegionFinder:
    """Works on whole buffers, so that no view or write outside a region can see into it.

    A value with a user outside stays outside, and is an operand. So no path leaves a region and
    comes back, and its op can stand where its root stood.
    """

    def __init__(self, flow: Dataflow, steps: dict[fx.Node, Step]) -> None:
        self._flow = flow
        self._steps = steps

    def _identify_ends(self, matmul: fx.Node) -> object:
        step = self._steps[matmul]
        assert isinstance(step, Matmul)
        return self._flow.identify(step.ends, matmul)

    def _list_users(self, node: fx.Node) -> list[fx.Node]:
        return [user for user in node.users if not self._flow.is_query(user, node)]

    def _list_reads(self, node: fx.Node) -> tuple[fx.Node, ...]:
        step = self._steps.get(node, "")
        return () if isinstance(step, str) else step.reads

    def _is_whole(self, node: fx.Node) -> bool:
        """Whether it is all of its buffer, in the same order."""
        tensor, owner = get_example(node), get_example(self._flow.get_owner(node))
        if isinstance(tensor, tuple | list) or not have_one_shape(tensor, owner):
            return False
        return list_columns(tensor) == tuple(sorted(list_columns(owner)))

    def _collect(self, root: fx.Node) -> dict[fx.Node, list[fx.Node]]:
        """The buffers upstream of `root` that the dialect can express, by their owners."""
        flow, end = self._flow, self._flow.positions[root]
        buffers: dict[fx.Node, list[fx.Node]] = {}
        ends: set[object] = set()
        pending = [flow.get_owner(root)]
        while pending:
            # The latest first, so that the matmul nearest to the root sets the groups.
            owner = max(pending, key=flow.positions.__getitem__)
            pending = [each for each in pending if each is not owner]
            nodes = flow.get_buffer(owner)
            if not buffers:
                nodes = [node for node in nodes if flow.positions[node] <= end]
            if any(
                not self._list_reads(node)
                or flow.positions[node] > end
                or flow.modes[node] != flow.modes[root]
                for node in nodes
            ):
                continue
            if isinstance(self._steps[owner], Matmul):
                if ends and self._identify_ends(owner) not in ends:
                    continue
                ends.add(self._identify_ends(owner))
            buffers[owner] = nodes
            owners = (flow.get_owner(each) for node in nodes for each in self._list_reads(node))
            pending += (each for each in owners if each not in buffers)
        return buffers

    def grow(self, root: fx.Node) -> Region | None:
        """The largest region that ends at `root`."""
        flow = self._flow
        if not isinstance(self._steps[root], Matmul | Compute) or not self._is_whole(root):
            return None
        buffers, last = self._collect(root), flow.get_owner(root)

        def is_hidden(node: fx.Node, user: fx.Node) -> bool:
            if user in buffers.get(flow.get_owner(user), ()) and node in self._list_reads(user):
                return True
            is_later = flow.positions[user] > flow.positions[root]
            return flow.get_owner(node) is last and is_later and self._is_whole(node)

        def belongs(owner: fx.Node) -> bool:
            is_fed = any(flow.get_owner(each) in buffers for each in self._list_reads(owner))
            uses = ((node, user) for node in buffers[owner] for user in self._list_users(node))
            is_matmul = isinstance(self._steps[owner], Matmul)
            return (is_fed or is_matmul) and all(is_hidden(*use) for use in uses)

        while strays := [owner for owner in buffers if not belongs(owner)]:
            for owner in strays:
                del buffers[owner]
        if last not in buffers:
            return None
        nodes = {node for each in buffers.values() for node in each}
        steps = self._steps.items()
        return Region({n: step for n, step in steps if n in nodes and not isinstance(step, str)})

    def _list_obstacles(self, matmul: fx.Node) -> Iterator[str]:
        flow, seen, pending = self._flow, {matmul}, [matmul]
        while pending:
            for user in self._list_users(pending.pop()):
                if user in seen:
                    continue
                seen.add(user)
                step = self._steps[user]
                if user.op == "output":
                    yield describe(user)
                elif isinstance(step, str):
                    yield f"{describe(user)}, which {step}"
                elif flow.modes[user] != flow.modes[matmul]:
                    yield f"{describe(user)}, which runs in another grad mode or stream"
                elif (
                    isinstance(step, Compute) and flow.get_buffer(user) == [user] and not user.users
                ):
                    yield f"{describe(user)}, whose result is not used"
                elif not isinstance(step, Matmul):
                    pending.append(user)
                elif self._identify_ends(user) != self._identify_ends(matmul):
                    yield f"the grouped matmul{locate(user)}, which has other offs"

    def explain_alone(self, matmul: fx.Node) -> str:
        """Why `matmul` is in no region with a window."""
        if isinstance(step := self._steps[matmul], str):
            return f"it {step}"
        assert isinstance(step, Matmul)
        source = self._flow.get_owner(step.input)
        reason = f"it can join nothing: its input comes from {describe(source)}"
        if isinstance(obstacle := self._steps.get(source), str):
            reason += f", which {obstacle}"
        elif isinstance(obstacle, Compute) and len(self._list_users(source)) > 1:
            reason += ", which has other users"
        if obstacles := " and ".join(self._list_obstacles(matmul)):
            reason += f", and its result reaches {obstacles}"
        return reason
