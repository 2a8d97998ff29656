"""The peers suite: the forward window against DeepGEMM, which requirements/peers.txt installs."""

import dataclasses
import importlib.util
from typing import Any

import torch
import torch.nn.functional as F

import moefuse

from . import workload
from .common import NAMED, Row, Settings, bind, build_kernels, measure
from .shapes import Shape
from .workload import BASELINE_TOLERANCE, FORMULAS, FP8_TOLERANCE, TOLERANCE, Call, Formula, Inputs

_BLOCK = 128
_FP8_MAX = 448.0


def find_obstacle(settings: Settings) -> str | None:
    if settings.device != "cuda":
        return "DeepGEMM needs a GPU"
    if importlib.util.find_spec("deep_gemm") is None:
        return "DeepGEMM is not installed; see requirements/peers.txt"
    return None


def _pad(inputs: Inputs) -> tuple[Inputs, torch.Tensor]:
    """DeepGEMM's contiguous layout: whole blocks of rows, each with its expert or else -1."""
    sizes = inputs.group_sizes.tolist()
    parts = [torch.full((size,), expert) for expert, size in enumerate(sizes)]
    owners = torch.cat([F.pad(part, (0, -len(part) % _BLOCK), value=-1) for part in parts])
    owners = owners.to(inputs.x.device, torch.int32)

    def spread(values: torch.Tensor) -> torch.Tensor:
        padded = values.new_zeros(len(owners), *values.shape[1:])
        padded[owners >= 0] = values
        return padded

    padded = dataclasses.replace(inputs, x=spread(inputs.x), row_scale=spread(inputs.row_scale))
    return padded, owners


def _split(value: moefuse.QuantizedTensor) -> tuple[torch.Tensor, torch.Tensor]:
    return value.data, value.scale


def _make_deepgemm(inputs: Inputs, owners: torch.Tensor, formula: Formula, *, fp8: bool) -> Call:
    """Its grouped GEMM on default settings, around a compiled activation and quantizer."""
    deep_gemm = importlib.import_module("deep_gemm")
    width = inputs.w2.shape[2]

    def activate(h: torch.Tensor, scale: torch.Tensor) -> Any:
        activated = formula(*torch.split(h, width, 1)) * scale[:, None]
        if not fp8:
            return activated
        blocks = activated.float().view(len(h), -1, _BLOCK)
        scales = blocks.abs().amax(2, keepdim=True).clamp(min=1e-4) / _FP8_MAX
        codes = (blocks / scales).to(torch.float8_e4m3fn).view_as(activated)
        # With scales by column it need not transpose them.
        return codes, scales[..., 0].T.contiguous().T

    operands: list[Any] = [inputs.x, inputs.w1, inputs.w2]
    gemm = deep_gemm.m_grouped_bf16_gemm_nt_contiguous
    if fp8:
        codes, scales = _split(moefuse.quantize(inputs.x, "fp8_1x128"))
        weights = [_split(moefuse.quantize(weight, "fp8_128x128")) for weight in operands[1:]]
        operands = [(codes, scales.T.contiguous().T), *weights]
        gemm = deep_gemm.m_grouped_fp8_gemm_nt_contiguous
    x, w1, w2 = operands
    compiled = torch.compile(activate, dynamic=False, fullgraph=True)

    def call() -> torch.Tensor:
        h, y = (inputs.x.new_empty(len(owners), w.shape[1]) for w in (inputs.w1, inputs.w2))
        gemm(x, w1, h, owners)
        gemm(compiled(h, inputs.row_scale), w2, y, owners)
        return y

    return call


def run_peers(shape: Shape, settings: Settings) -> Row:
    inputs, formula = workload.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    want, (padded, owners) = workload.compute_reference(inputs, formula), _pad(inputs)
    formats = {"x": "fp8_1x128", "w1": "fp8_128x128", "w2": "fp8_128x128"}
    codes = {name: moefuse.quantize(getattr(inputs, name), each) for name, each in formats.items()}
    ours = [bind(inputs, NAMED[shape.activation], **operands) for operands in ({}, codes)]
    build_kernels(ours, settings.device)
    torch.compiler.reset()
    contenders = {
        "deepgemm": (_make_deepgemm(padded, owners, formula, fp8=False), BASELINE_TOLERANCE),
        "bf16": (ours[0], TOLERANCE),
        "deepgemm-fp8": (_make_deepgemm(padded, owners, formula, fp8=True), FP8_TOLERANCE),
        "fp8_block": (ours[1], FP8_TOLERANCE),
    }
    calls = {"dense": workload.make_dense(inputs)} if "dense" in settings.baselines else {}
    for name, (call, tolerance) in contenders.items():
        got = call() if call in ours else call()[owners >= 0]
        workload.check_result(name, got, want, tolerance)
        calls[name] = call
    return measure(calls, settings.device)
