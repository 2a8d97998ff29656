"""What the suites share."""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import moefuse
from moefuse import activations

from .routed import RoutedInputs
from .timing import race
from .workload import Call, Formula, Inputs

Row = dict[str, Any]
Results = Sequence[torch.Tensor]

NAMED = {
    "swiglu": activations.SwiGLU(),
    "geglu": activations.GeGLU(),
    "clamped_qgeglu": activations.ClampedQGeGLU(),
    "srelu": activations.SReLU(),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    device: str
    baselines: Collection[str]
    #: The recipes that race bf16. If there are none, each suite has its own.
    contenders: Collection[str] = ()


def bind(inputs: Inputs, activation: activations.Activation | Formula, **replaced: Any) -> Call:
    return functools.partial(moefuse.grouped_mlp, **vars(inputs) | replaced, activation=activation)


def bind_layer(
    inputs: RoutedInputs, activation: activations.Activation | Formula, **replaced: Any
) -> Call:
    return functools.partial(moefuse.experts, **vars(inputs) | replaced, activation=activation)


def precompile(call: Callable[[], object], device: str) -> moefuse.Explanation:
    """The CPU has no kernels to store, so there it only reports."""
    return moefuse.explain(call, target="cpu") if device == "cpu" else moefuse.precompile(call)


def build_kernels(calls: Sequence[Call], device: str) -> list[moefuse.Explanation]:
    """In parallel, which first calls would not do."""
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda call: precompile(call, device), calls))
    for report in reports:
        if not report.fused or report.notes:
            raise RuntimeError(f"the window is not on the fast path:\n{report}")
    return reports


def leave_default_stream(device: str) -> contextlib.AbstractContextManager[object]:
    """A graph cannot be captured on the default stream."""
    if device != "cuda":
        return contextlib.nullcontext()
    return torch.cuda.stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]


def capture(call: Callable[[], Results], device: str) -> tuple[Callable[[], object], Results]:
    """A call without host overhead, and the results of running it once."""
    results = call()
    if device != "cuda":
        return call, results
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = call()
    graph.replay()
    return graph.replay, results


def measure(calls: Mapping[str, Callable[[], object]], device: str) -> Row:
    rounds = race(calls, device)
    return {"ms": {name: statistics.median(ms) for name, ms in rounds.items()}, "rounds": rounds}
