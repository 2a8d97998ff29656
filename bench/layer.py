"""The layer suites: unsorted tokens with their top-k ids and weights, in and out."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch

from . import routed, training, workload
from .common import NAMED, Row, Settings, bind_layer, build_kernels, measure
from .routed import RoutedInputs
from .shapes import Shape
from .workload import BASELINE_TOLERANCE, FORMULAS, TOLERANCE, Call, Formula


def run_layer_forward(shape: Shape, settings: Settings) -> Row:
    inputs, formula = routed.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    product = bind_layer(inputs, NAMED[shape.activation])
    calls: dict[str, Call] = {}
    with ThreadPoolExecutor() as pool:
        building = pool.submit(build_kernels, [product], settings.device)
        want = routed.compute_reference(inputs, formula)
        if "dense" in settings.baselines:
            calls["dense"] = workload.make_dense(inputs.sort())
        if "compiled" in settings.baselines:
            calls["compiled"] = routed.make_pytorch(inputs, formula, compiled=True)
            workload.check_result("compiled", calls["compiled"](), want, BASELINE_TOLERANCE)
    kernels = [kernel.spec for kernel in building.result()[0].kernels]
    error = workload.check_result("moefuse", product(), want, TOLERANCE)
    calls["moefuse"] = product
    return {**measure(calls, settings.device), "error": error, "kernels": kernels}


def make_steps(
    inputs: RoutedInputs,
    formula: Formula,
    product: Call,
    baselines: Mapping[str, Callable[[], Call]],
) -> training.Steps:
    leaves = [inputs.x, inputs.w1, inputs.w2, inputs.expert_weights]
    dy = torch.randn_like(inputs.x)

    def compute_reference() -> list[torch.Tensor]:
        y, dx, dw1, dw2, ds = training.compute_reference(inputs.sort(), formula, inputs.gather(dy))
        return [inputs.unsort(y).sum(1), inputs.unsort(dx).sum(1), dw1, dw2, inputs.unsort(ds)]

    return training.Steps(
        leaves,
        dy,
        product,
        baselines,
        make_dense=lambda: training.make_dense(inputs.sort(), inputs.gather(dy)),
        compute_reference=compute_reference,
    )


@torch.enable_grad()
def run_layer_training(shape: Shape, settings: Settings) -> Row:
    inputs, formula = routed.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    baselines = {"compiled": functools.partial(routed.make_pytorch, inputs, formula, compiled=True)}
    steps = make_steps(inputs, formula, bind_layer(inputs, NAMED[shape.activation]), baselines)
    return steps.race(settings) | {"pre_activation": 2 * shape.rows * shape.columns}
