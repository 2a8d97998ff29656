"""The quantized suites: the window under each recipe and level of fusion, against bf16."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F

import moefuse

from . import workload
from .common import NAMED, Row, Settings, measure, precompile
from .shapes import Shape
from .workload import Call


@dataclasses.dataclass(frozen=True)
class _Contender:
    recipe: str | None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    #: Of a tile against bf16's. E4M3 alone moves a result by 5% to 7%.
    tolerance: float = 0.1


_CONTENDERS = {
    "bf16": _Contender(None),
    "fp8_block-unfused": _Contender("fp8_block", {"_fuse": False}),
    "fp8_block-partly": _Contender("fp8_block", {"_fuse_epilogues": False}),
    "fp8_block": _Contender("fp8_block"),
    "fp8_row": _Contender("fp8_row"),
    "fp8_tensor": _Contender("fp8_tensor"),
    "mxfp8": _Contender("mxfp8"),
    # Four bits move a result by a quarter, and a gradient by more.
    "nvfp4": _Contender("nvfp4", tolerance=0.5),
}
_FP8 = [name for name in _CONTENDERS if name.startswith("fp8")]
_LEAVES = ("x", "w1", "w2", "row_scale")
#: What passes through E5M2 moves by 9%.
_E5M2_TOLERANCE = 0.14
_TILE = 64


def _check_tiles(name: str, got: torch.Tensor, want: torch.Tensor, tolerance: float) -> float:
    """Returns the relative error of the worst tile, once it is within the tolerance."""

    def sum_squares(values: torch.Tensor) -> torch.Tensor:
        width = values.shape[-1] if values.dim() > 1 else math.gcd(len(values), _TILE)
        return F.avg_pool2d(values.view(1, -1, width).square_(), _TILE, ceil_mode=True)

    norms = sum_squares(want.float()).clamp(min=1e-30)
    worst = float((sum_squares(got.float().sub_(want)) / norms).max().sqrt())
    if not worst <= tolerance:
        raise ArithmeticError(f"{name} is wrong: a tile differs from bf16's by {worst:.2e}")
    return worst


def _bind(name: str, arguments: Mapping[str, Any], shape: Shape) -> Call:
    contender, activation = _CONTENDERS[name], NAMED[shape.activation]

    def call() -> torch.Tensor:
        with moefuse.options(**contender.options):
            return moefuse.grouped_mlp(**arguments, activation=activation, recipe=contender.recipe)

    return call


def _build_kernels(
    calls: Mapping[str, Call], device: str, is_training: bool
) -> dict[str, list[str]]:
    """Each contender's kernels, once it is known to take the path that its name says."""

    def build(call: Call) -> moefuse.Explanation:
        with torch.set_grad_enabled(is_training):
            return precompile(call, device)

    with ThreadPoolExecutor() as pool:
        reports = dict(zip(calls, pool.map(build, calls.values()), strict=True))
    for name, report in reports.items():
        if report.notes or report.fused == bool(_CONTENDERS[name].options):
            raise RuntimeError(f"{name} is not on its own path:\n{report}")
    return {name: [kernel.spec for kernel in report.kernels] for name, report in reports.items()}


def _choose(settings: Settings, defaults: Sequence[str]) -> list[str]:
    """bf16 is always among them, since it is what the others are checked against."""
    return [name for name in _CONTENDERS if name in ("bf16", *(settings.contenders or defaults))]


def run_fp8_forward(shape: Shape, settings: Settings) -> Row:
    inputs = workload.make_inputs(shape, settings.device)

    @functools.cache
    def quantize_operands(name: str | None) -> dict[str, object]:
        if name is None:
            return {}
        recipe = moefuse.Recipe.named(name)
        return {
            "x": moefuse.quantize(inputs.x, recipe.input),
            "w1": moefuse.quantize(inputs.w1, recipe.weight),
            "w2": moefuse.quantize(inputs.w2, recipe.weight),
        }

    names = _choose(settings, _FP8)
    with ThreadPoolExecutor() as pool:
        list(pool.map(quantize_operands, {_CONTENDERS[name].recipe for name in names}))
    calls = {
        name: _bind(name, vars(inputs) | quantize_operands(_CONTENDERS[name].recipe), shape)
        for name in names
    }
    kernels, want = _build_kernels(calls, settings.device, is_training=False), calls["bf16"]()
    errors = {
        name: _check_tiles(name, calls[name](), want, _CONTENDERS[name].tolerance)
        for name in names[1:]
    }
    if "dense" in settings.baselines:
        calls = {"dense": workload.make_dense(inputs), **calls}
    return {**measure(calls, settings.device), "errors": errors, "kernels": kernels}


@torch.enable_grad()
def run_recipe_training(defaults: Sequence[str], shape: Shape, settings: Settings) -> Row:
    inputs = workload.make_inputs(shape, settings.device)
    leaves, dy = (
        [getattr(inputs, name).requires_grad_() for name in _LEAVES],
        torch.randn_like(inputs.x),
    )

    def step(forward: Call) -> Sequence[torch.Tensor]:
        y = forward()
        return y.detach(), *torch.autograd.grad(y, leaves, dy)

    names = _choose(settings, defaults)
    forwards = {name: _bind(name, vars(inputs), shape) for name in names}
    kernels = _build_kernels(forwards, settings.device, is_training=True)
    want, errors = step(forwards["bf16"]), {}
    for name in names[1:]:
        tolerance = _E5M2_TOLERANCE if name == "fp8_tensor" else _CONTENDERS[name].tolerance
        errors[name] = max(
            _check_tiles(f"{name}'s {label}", mine, exact, tolerance)
            for label, mine, exact in zip(("y", *_LEAVES), step(forwards[name]), want, strict=True)
        )
    del want
    calls: dict[str, Callable[[], object]] = {
        name: functools.partial(step, forward) for name, forward in forwards.items()
    }
    return {**measure(calls, settings.device), "errors": errors, "kernels": kernels}
