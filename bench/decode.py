"""The decode suites: the layer on a few tokens, where weights and the host set the pace."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence

import torch

from . import routed, workload
from .common import (
    NAMED,
    Row,
    Settings,
    bind_layer,
    build_kernels,
    capture,
    leave_default_stream,
    measure,
)
from .packed import list_packed, quantize_weights
from .routed import RoutedInputs
from .shapes import Shape
from .timing import time_host
from .workload import BASELINE_TOLERANCE, FORMULAS, FP8_TOLERANCE, TOLERANCE, Call

TOKENS = (1, 16, 128)
#: Taken in turn, so that no weight is still in L2 when it is next read.
ROUTINGS = 16
HOST_EXPERTS = (8, 64, 256)
#: For each element, with the scales of the 4-bit formats.
_WEIGHT_BYTES = {
    "compiled": 2,
    "moefuse": 2,
    "fp8_block": 1,
    "mxfp4": 17 / 32,
    "mxfp4-biased": 17 / 32,
    "nvfp4": 9 / 16,
}


def _run_in_turn(calls: Sequence[Call]) -> list[torch.Tensor]:
    return [call() for call in calls]


def _race_tokens(shape: Shape, settings: Settings) -> Row:
    inputs, formula = routed.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    turns = [
        dataclasses.replace(inputs, expert_ids=workload.draw_ids(shape).to(settings.device))
        for _ in range(ROUTINGS)
    ]
    activation = NAMED[shape.activation]
    contenders: dict[str, tuple[Callable[[RoutedInputs], Call], float]] = {}
    want = dict.fromkeys(_WEIGHT_BYTES, routed.compute_reference(turns[-1], formula))
    if "compiled" in settings.baselines:
        layer = routed.make_layer(formula, compiled=True)
        contenders["compiled"] = (
            lambda turn: functools.partial(layer, *vars(turn).values()),
            BASELINE_TOLERANCE,
        )
    contenders["moefuse"] = (lambda turn: bind_layer(turn, activation), TOLERANCE)
    bind_codes = functools.partial(bind_layer, activation=activation)
    codes = quantize_weights(inputs, "fp8_128x128")
    contenders["fp8_block"] = (functools.partial(bind_codes, **codes), FP8_TOLERANCE)
    for packed, exact in list_packed(turns[-1]):
        want |= dict.fromkeys(packed, routed.compute_reference(exact, formula))
        for name, arguments in packed.items():
            contenders[name] = (functools.partial(bind_codes, **arguments), TOLERANCE)
    ours = [bind(inputs) for name, (bind, _) in contenders.items() if name != "compiled"]
    build_kernels(ours, settings.device)

    graphs = {}
    for name, (bind, tolerance) in contenders.items():
        calls = [bind(turn) for turn in turns]
        graphs[name], results = capture(functools.partial(_run_in_turn, calls), settings.device)
        workload.check_result(name, results[-1], want[name], tolerance)

    active = statistics.mean(len({*turn.expert_ids.flatten().tolist()}) for turn in turns)
    elements = active * (inputs.w1[0].numel() + inputs.w2[0].numel())
    timed = measure(graphs, settings.device)
    return {
        "us": {name: 1e3 * ms / ROUTINGS for name, ms in timed["ms"].items()},
        "bytes": {name: elements * _WEIGHT_BYTES[name] for name in graphs},
        "rounds": timed["rounds"],
    }


def run_decode(shape: Shape, settings: Settings) -> Row:
    batches = {str(tokens): dataclasses.replace(shape, tokens=tokens) for tokens in TOKENS}
    with leave_default_stream(settings.device):
        return {"tokens": {key: _race_tokens(batch, settings) for key, batch in batches.items()}}


def _time_hosts(shape: Shape, settings: Settings) -> Row:
    inputs, formula = routed.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    calls = {}
    if "eager" in settings.baselines:
        calls["eager"] = routed.make_pytorch(inputs, formula, compiled=False)
    calls["moefuse"] = bind_layer(inputs, NAMED[shape.activation])
    calls["lambda"] = bind_layer(inputs, formula)
    want = routed.compute_reference(inputs, formula)
    for name, call in calls.items():
        workload.check_result(name, call(), want, BASELINE_TOLERANCE)
    times = {name: time_host(call, settings.device) for name, call in calls.items()}
    return {"experts": shape.experts, "tokens": shape.tokens, "us": times}


def run_host(shape: Shape, settings: Settings) -> Row:
    cases = [dataclasses.replace(shape, tokens=16, experts=count) for count in HOST_EXPERTS]
    return {"cases": [_time_hosts(case, settings) for case in (*cases, shape)]}
