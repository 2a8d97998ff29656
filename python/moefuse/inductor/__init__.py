"""The torch.compile backend "moefuse", and the same rewrite as a pass for Inductor."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files

from .._capi import get_version
from .._explain import current_recorder
from . import _settings
from ._rewrite import rewrite, rewrite_module

__all__ = ["FusePass", "backend"]


def backend(
    module: fx.GraphModule,
    example_inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Hands grouped matmuls and the elementwise ops around them to moefuse, the rest to Inductor.

    `mode` and `options` are those of `torch.compile`, and go to Inductor.
    """
    config = dict(torch._inductor.list_mode_options(mode)) if mode else {}
    config |= {name.replace("-", "_"): value for name, value in (options or {}).items()}
    if rewrite_module(module) and (recorder := current_recorder.get()):
        # This graph serves explain alone. If that runs no program, no result is worth Inductor's
        # time, and if it does, it would see nothing of a replay.
        if not recorder.runs:
            return module.forward
        config["triton.cudagraphs"] = False
    compiled: Callable[..., Any] = torch._inductor.compile(module, example_inputs, config)
    return compiled


class FusePass(CustomGraphPass):
    """The backend's rewrite, for Inductor's option `pre_grad_custom_pass`.

    That option holds one pass, so this one first runs `others`: by default, the pass that
    Inductor's configuration holds when this one is made.
    """

    def __init__(self, others: Sequence[Callable[[fx.Graph], None]] | None = None) -> None:
        if others is None:
            held: Any = torch._inductor.config.pre_grad_custom_pass or ()
            others = (held,) if callable(held) else held
        if not isinstance(others, Sequence) or not all(map(callable, others)):
            raise TypeError(f"others must be a list of graph passes, but got {others!r}")
        self._others: list[Callable[[fx.Graph], None]] = []
        for other in others:
            self._others += other._others if isinstance(other, FusePass) else [other]

    def __eq__(self, other: object) -> bool:
        # Dynamo compares options, and would compile each layer again for a pass of its own.
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __call__(self, graph: fx.Graph) -> None:
        # Inductor brings each subgraph here by itself.
        for other in self._others:
            other(graph)
        rewrite(graph)

    def uuid(self) -> object:
        """All that the rewrite depends on besides the graph, or None if another pass cannot say."""
        others = [
            each.uuid() if isinstance(each, CustomGraphPass) else None for each in self._others
        ]
        if None in others:
            return None
        # Where Inductor asks for this, a hit in its cache skips the pass, and so the pass's guard.
        _settings.guard()
        sources = tuple(sorted(map(str, Path(__file__).parent.parent.rglob("*.py"))))
        return get_hash_for_files(sources, repr((get_version(), _settings.describe(), others)))
