"""The training suite: the window forward and backward, with every gradient."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from . import workload
from .common import NAMED, Row, Settings, bind, build_kernels, measure
from .shapes import Shape
from .workload import FORMULAS, Call, Formula, Inputs

_NAMES = ("y", "x", "w1", "w2", "row_scale")
_TOLERANCE = 2e-2
# Eager PyTorch rounds after each op.
_BASELINE_TOLERANCE = 6e-2


def _get_leaves(inputs: Inputs) -> list[torch.Tensor]:
    return [getattr(inputs, name) for name in _NAMES[1:]]


def make_dense(inputs: Inputs, dy: torch.Tensor) -> Callable[[], None]:
    """The six batched GEMMs, with equal groups and nothing between them."""
    experts, hidden, intermediate = inputs.w2.shape
    x, dy = inputs.x.detach().view(experts, -1, hidden), dy.view(experts, -1, hidden)
    w1, w2 = inputs.w1.detach(), inputs.w2.detach()
    activated = x.new_empty(experts, x.shape[1], intermediate).normal_()
    dh = x.new_empty(experts, x.shape[1], w1.shape[1]).normal_()
    products = (x, w1.mT), (activated, w2.mT), (dy, w2), (dy.mT, activated), (dh, w1), (dh.mT, x)

    def call() -> None:
        for left, right in products:
            torch.bmm(left, right)

    return call


def compute_reference(inputs: Inputs, formula: Formula, dy: torch.Tensor) -> list[torch.Tensor]:
    """Float64 autograd, one expert at a time, that rounds to bf16 between the steps."""
    want = [torch.empty_like(each, dtype=torch.float32) for each in (dy, *_get_leaves(inputs))]
    end = 0
    for expert, size in enumerate(inputs.group_sizes.tolist()):
        rows = slice(end, end := end + size)
        indices: list[slice | int] = [rows, expert, expert, rows]
        x, w1, w2, scale = leaves = [
            leaf.detach()[index].double().requires_grad_()
            for leaf, index in zip(_get_leaves(inputs), indices, strict=True)
        ]
        h = (x @ w1.T).bfloat16().double()
        activated = formula(*torch.split(h, w2.shape[1], 1)) * scale[:, None]
        y = activated.bfloat16().double() @ w2.T
        found = y.detach(), *torch.autograd.grad(y, leaves, dy[rows].double())
        for whole, index, part in zip(want, indices[:1] + indices, found, strict=True):
            whole[index] = part
    return want


def _check(
    label: str, got: Sequence[torch.Tensor], want: Sequence[torch.Tensor], tolerance: float
) -> float:
    # A token's few weights make no row: their gradients may all be near zero.
    got, want = ([*each[:-1], each[-1].flatten()] for each in (got, want))
    return max(
        workload.check_result(f"{label}'s {name}", mine, exact, tolerance)
        for name, mine, exact in zip(_NAMES, got, want, strict=True)
    )


@dataclasses.dataclass(frozen=True)
class Steps:
    """The ways to take one step of a window or of a layer."""

    leaves: Sequence[torch.Tensor]
    dy: torch.Tensor
    product: Call
    #: Each makes a forward call, and is used only if the settings name it.
    baselines: Mapping[str, Callable[[], Call]]
    make_dense: Callable[[], Callable[[], None]]
    #: The result, and then the leaves' gradients.
    compute_reference: Callable[[], Sequence[torch.Tensor]]

    def _step(self, forward: Call) -> Sequence[torch.Tensor]:
        y = forward()
        return y.detach(), *torch.autograd.grad(y, self.leaves, self.dy)

    def _measure_memory(self, forward: Call) -> dict[str, int]:
        """Bytes beyond the inputs: what forward keeps besides its result, and a step's peak."""
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        y = forward()
        kept = torch.cuda.memory_allocated() - before - y.nbytes
        torch.autograd.grad(y, self.leaves, self.dy)
        peak = torch.cuda.max_memory_allocated() - before
        if peak < sum(leaf.nbytes for leaf in self.leaves):
            raise RuntimeError(
                "the peak is below the gradients' size: earlier memory was freed late"
            )
        return {"kept": kept, "peak": peak}

    def race(self, settings: Settings) -> Row:
        for leaf in self.leaves:
            leaf.requires_grad_()
        forwards = {}
        # NVRTC works while torch.compile does.
        with ThreadPoolExecutor() as pool:
            building = pool.submit(build_kernels, [self.product], settings.device)
            want = self.compute_reference()
            for name, make in self.baselines.items():
                if name in settings.baselines:
                    forwards[name] = make()
                    _check(name, self._step(forwards[name]), want, _BASELINE_TOLERANCE)
        row: Row = {"kernels": [kernel.spec for kernel in building.result()[0].kernels]}
        row["error"] = _check("moefuse", self._step(self.product), want, _TOLERANCE)
        forwards["moefuse"] = self.product
        del want, building

        if settings.device == "cuda":
            row["memory"] = {name: self._measure_memory(f) for name, f in forwards.items()}
        calls: dict[str, Callable[[], object]] = {}
        if "dense" in settings.baselines:
            calls["dense"] = self.make_dense()
        calls |= {name: functools.partial(self._step, f) for name, f in forwards.items()}
        return {**measure(calls, settings.device), **row}


@torch.enable_grad()
def run_training(shape: Shape, settings: Settings) -> Row:
    inputs, formula = workload.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    dy = torch.randn_like(inputs.x)
    baselines = {
        name: functools.partial(workload.make_pytorch, inputs, formula, compiled=name == "compiled")
        for name in ("eager", "compiled")
    }
    return Steps(
        _get_leaves(inputs),
        dy,
        bind(inputs, NAMED[shape.activation]),
        baselines,
        functools.partial(make_dense, inputs, dy),
        functools.partial(compute_reference, inputs, formula, dy),
    ).race(settings)
