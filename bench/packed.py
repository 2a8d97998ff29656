"""The forward window on 4-bit weights and bf16 activations."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch

import moefuse

from . import workload
from .common import NAMED, Row, Settings, bind, build_kernels, measure
from .routed import RoutedInputs
from .shapes import Shape
from .workload import FORMULAS, TOLERANCE, Inputs

_Inputs = TypeVar("_Inputs", Inputs, RoutedInputs)

_DECODED = ("mxfp4", "nvfp4")
#: No kernel decodes these blocks, so beside nvfp4 it shows what expanding the weights costs.
_EXPANDED = "nvfp4_16x16"


def quantize_weights(inputs: _Inputs, format: str) -> dict[str, moefuse.QuantizedTensor]:
    return {name: moefuse.quantize(getattr(inputs, name), format) for name in ("w1", "w2")}


def _store_like_gpt_oss(inputs: _Inputs) -> dict[str, Any]:
    """Gate and up alternate, and there are biases. Those are zero, so the result stays the same."""
    arguments: dict[str, Any] = {
        "b1": inputs.w1.new_zeros(inputs.w1.shape[:2]),
        "b2": inputs.w2.new_zeros(inputs.w2.shape[:2]),
    }
    if inputs.w1.shape[1] != inputs.w2.shape[2]:
        w1 = torch.stack(inputs.w1.chunk(2, 1), 2).flatten(1, 2)
        inputs, arguments["interleave"] = dataclasses.replace(inputs, w1=w1), 1
    return arguments | quantize_weights(inputs, "mxfp4")


def list_packed(
    inputs: _Inputs, formats: Sequence[str] = _DECODED
) -> Iterator[tuple[dict[str, dict[str, Any]], _Inputs]]:
    """For each format, its contenders' arguments by name, and inputs with their weights' values.

    A reference on those can be held to bf16's tolerance.
    """
    for format in formats:
        codes = quantize_weights(inputs, format)
        w1, w2 = (codes[name].dequantize(torch.float32) for name in ("w1", "w2"))
        biased = {"mxfp4-biased": _store_like_gpt_oss(inputs)} if format == "mxfp4" else {}
        yield {format: codes, **biased}, dataclasses.replace(inputs, w1=w1, w2=w2)


def run_packed_forward(shape: Shape, settings: Settings) -> Row:
    inputs, activation = workload.make_inputs(shape, settings.device), NAMED[shape.activation]
    calls = {"bf16": bind(inputs, activation)}
    want = {"bf16": workload.compute_reference(inputs, FORMULAS[shape.activation])}
    for contenders, exact in list_packed(inputs, (*_DECODED, _EXPANDED)):
        reference = workload.compute_reference(exact, FORMULAS[shape.activation])
        for name, arguments in contenders.items():
            calls[name], want[name] = bind(inputs, activation, **arguments), reference
    reports = build_kernels(list(calls.values()), settings.device)
    errors = {
        name: workload.check_result(name, call(), want[name], TOLERANCE)
        for name, call in calls.items()
    }
    kernels = [[kernel.spec for kernel in report.kernels] for report in reports]
    if "dense" in settings.baselines:
        calls = {"dense": workload.make_dense(inputs), **calls}
    return {**measure(calls, settings.device), "errors": errors, "kernels": kernels}
