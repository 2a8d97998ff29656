"""What the suites share."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import moefuse
from moefuse import activations

from .timing import race
from .workload import Call, Formula, Inputs

Row = dict[str, Any]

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


def bind(inputs: Inputs, activation: activations.Activation | Formula) -> Call:
    return functools.partial(moefuse.grouped_mlp, **vars(inputs), activation=activation)


def build_kernels(calls: Sequence[Call]) -> list[moefuse.Explanation]:
    """In parallel, which first calls would not do."""
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(moefuse.precompile, calls))
    for report in reports:
        if not report.fused or report.notes:
            raise RuntimeError(f"the window is not on the fast path:\n{report}")
    return reports


def measure(calls: Mapping[str, Callable[[], object]], device: str) -> Row:
    rounds = race(calls, device)
    return {"ms": {name: statistics.median(ms) for name, ms in rounds.items()}, "rounds": rounds}
