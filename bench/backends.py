"""The backends suite: the bf16 forward window on each backend, against dense cuBLAS."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

import moefuse

from . import workload
from .common import NAMED, Row, Settings, bind, measure, precompile
from .shapes import Shape
from .workload import FORMULAS, Call


def _list_backends(device: str) -> tuple[str, ...]:
    if device == "cpu":
        return ("cpu",)
    has_hopper = torch.cuda.get_device_capability() == (9, 0)
    return ("hopper", "portable", "cudnn") if has_hopper else ("portable", "cudnn")


def _bind_each(inputs: workload.Inputs, shape: Shape, device: str) -> dict[str, Call]:
    window = bind(inputs, NAMED[shape.activation])

    def call(backend: str) -> torch.Tensor:
        with moefuse.options(backend=backend):
            return window()

    return {name: functools.partial(call, name) for name in _list_backends(device)}


def prepare_backends(shapes: Sequence[Shape], settings: Settings) -> None:
    """Compiles for all shapes at once. A failure comes up again when its shape runs."""

    def fake(*extents: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.empty((), dtype=dtype, device=settings.device).expand(extents)

    with ThreadPoolExecutor() as pool:
        for shape in shapes:
            inputs = workload.Inputs(
                x=fake(1, shape.hidden),
                w1=fake(shape.experts, shape.columns, shape.hidden),
                w2=fake(shape.experts, shape.hidden, shape.intermediate),
                group_sizes=fake(shape.experts, dtype=torch.int64),
                row_scale=fake(1),
            )
            for call in _bind_each(inputs, shape, settings.device).values():
                pool.submit(precompile, call, settings.device)


def run_backends(shape: Shape, settings: Settings) -> Row:
    inputs = workload.make_inputs(shape, settings.device)
    want = workload.compute_reference(inputs, FORMULAS[shape.activation])
    windows = _bind_each(inputs, shape, settings.device)
    reports = {name: precompile(call, settings.device) for name, call in windows.items()}
    for name, report in reports.items():
        # Asked for cuDNN, the compiler fills in with its own GEMMs. Those are not to be timed here.
        if report.notes or any(kernel.backend not in (None, name) for kernel in report.kernels):
            raise RuntimeError(f"{name} is not on its own path:\n{report}")
    errors = {
        name: workload.check_result(name, call(), want, workload.TOLERANCE)
        for name, call in windows.items()
    }
    calls = {"dense": workload.make_dense(inputs)} if "dense" in settings.baselines else {}
    kernels = {name: [kernel.spec for kernel in report.kernels] for name, report in reports.items()}
    return {**measure(calls | windows, settings.device), "errors": errors, "kernels": kernels}
