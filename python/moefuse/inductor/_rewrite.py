"""Goes through a graph's regions, the largest first, and replaces those that fuse whole."""

from torch import fx

from .._explain import current_recorder
from .._options import current_flags
from . import _editing, _settings
from ._dataflow import Dataflow
from ._nodes import get_example, is_plain, locate, read_call
from ._offers import Offer, negotiate
from ._regions import RegionFinder
from ._steps import Matmul, find_ends, find_steps


def _decide(flow: Dataflow) -> tuple[list[Offer], dict[fx.Node, str]]:
    """The offers that were taken, from last to first, and why each other matmul stays."""
    steps = find_steps(flow)
    finder = RegionFinder(flow, steps)
    offers: list[Offer] = []
    reasons: dict[fx.Node, str] = {}
    taken: set[fx.Node] = set()
    declined: set[fx.Node] = set()
    for root in reversed(steps):
        region = None if root in taken else finder.grow(root)
        if region is None or not declined.isdisjoint(region.matmuls):
            continue
        outcome = negotiate(flow, region)
        if isinstance(outcome, Offer):
            offers.append(outcome)
            taken.update(region.members)
        elif outcome:
            reasons |= dict.fromkeys(region.matmuls, outcome)
            # A region can do without the ops after its last matmul, but is not taken to pieces.
            if isinstance(steps[root], Matmul):
                declined.update(region.matmuls)
    left = (node for node, call in flow.calls.items() if find_ends(call) and node not in taken)
    return offers, {node: reasons.get(node) or finder.explain_alone(node) for node in left}


def rewrite(graph: fx.Graph) -> bool:
    """Returns whether the graph has a grouped matmul. It leaves subgraphs alone."""
    if not any(find_ends(read_call(node)) for node in graph.nodes):
        return False
    _settings.guard()
    flow = Dataflow(graph)
    offers, reasons = _decide(flow)
    messages = {
        node: f"left to PyTorch: the grouped matmul{locate(node)}, because {reason}"
        for node, reason in reasons.items()
    }
    flags = dict(current_flags.get())
    # To run a matmul in PyTorch would ignore either option.
    if messages and (flags.get("strict") == "true" or flags.get("backend", "auto") != "auto"):
        option = "strict=True" if flags.get("strict") == "true" else f"backend={flags['backend']!r}"
        raise ValueError("\n".join([*messages.values(), f"{option} makes this an error"]))

    if recorder := current_recorder.get():
        for node, message in messages.items():
            recorder.miss(message)
            if (ends := find_ends(flow.calls[node])) and is_plain(get_example(ends)):
                _editing.mark(node, ends, message)
    for offer in offers:
        _editing.replace(flow, offer)
    return True


def rewrite_module(module: fx.GraphModule) -> bool:
    """Rewrites its subgraphs too, such as those of checkpoints."""
    found = False
    for each in module.modules():
        if isinstance(each, fx.GraphModule) and rewrite(each.graph):
            each.recompile()
            found = True
    return found
