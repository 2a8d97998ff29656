"""The quantizers suites: each standalone mode and the masked activation, against a device copy.

A mode is credited with the bytes that it must move: its input, codes and scales, once each. A
dynamic scale for a whole tensor cannot be known before all of it is read, so there the input counts
twice. The masked activation counts its ids, and only the rows that it selects.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F

import moefuse

from .common import Results, Row, Settings, capture, leave_default_stream, measure, precompile
from .shapes import Shape
from .workload import check_result

#: On a GPU: 512 MiB in bf16, ten times an H100's L2.
_ELEMENTS = 1 << 28
#: The checks take one row in so many.
_SAMPLING = 13
#: Of a row's error. Three bits of mantissa leave 2.7% on average, two 5.3%, and one 10% to 14%.
_TOLERANCES = {torch.float8_e4m3fn: 0.045, torch.float8_e5m2: 0.09, torch.float4_e2m1fn_x2: 0.22}
_GROUPS = 32
#: FP4's noise would hide a wrong scale, but it averages out of the gain of this many rows.
_BAND = 32
#: Saturation takes 2% off MXFP4's gain, and rounding 0.5% off NVFP4's.
_GAIN_TOLERANCE = 0.05


@dataclasses.dataclass(frozen=True)
class _Mode:
    call: Callable[[], Results]
    #: Takes the mode's name and its results, checks them, and returns the bytes that count.
    audit: Callable[[str, Results], int]


def _check_codes(name: str, x: torch.Tensor, data: torch.Tensor, scale: torch.Tensor) -> None:
    def index_blocks(extent: int, count: int, step: int) -> torch.Tensor:
        block = 128 if count == -(-extent // 128) else extent // count
        return torch.arange(0, extent, step, device=x.device) // block

    scale = scale if scale.dim() == 2 else scale[None]
    scale = scale[index_blocks(len(x), len(scale), _SAMPLING)]
    values = data[::_SAMPLING].float() * scale[:, index_blocks(x.shape[1], scale.shape[1], 1)]
    check_result(name, values, x[::_SAMPLING].float(), _TOLERANCES[data.dtype])


def _make_quantizer(x: torch.Tensor, call: Callable[[], Results], passes: int = 1) -> _Mode:
    def audit(name: str, results: Results) -> int:
        _check_codes(name, x, *results)
        return passes * x.nbytes + sum(each.nbytes for each in results)

    return _Mode(call, audit)


def _make_blockwise(x: torch.Tensor, format: moefuse.Format) -> _Mode:
    def call() -> Results:
        result = moefuse.quantize(x, format)
        return result.data, result.scale

    return _make_quantizer(x, call)


def _draw_sizes(x: torch.Tensor) -> torch.Tensor:
    # In blocks of a row or two, many more of MXFP4's values would saturate.
    groups = min(_GROUPS, math.ceil(len(x) / 16))
    return torch.randint(groups, (len(x),)).bincount(minlength=groups).to(x.device)


def _make_grouped(x: torch.Tensor) -> _Mode:
    sizes = _draw_sizes(x)
    latest: list[moefuse.QuantizedPanels] = []

    def call() -> Results:
        by_rows, by_columns = moefuse.quantize_grouped(x, sizes, "fp8_1x128")
        latest[:] = [by_columns]
        return by_rows.data, by_rows.scale

    def audit(name: str, results: Results) -> int:
        _check_codes(name, x, *results)
        values = latest[0].dequantize()[::_SAMPLING]
        check_result(name, values, x[::_SAMPLING].float(), _TOLERANCES[results[0].dtype])
        return x.nbytes + 2 * sum(each.nbytes for each in results)

    return _Mode(call, audit)


def _make_masked(x: torch.Tensor) -> _Mode:
    """Sorted ids, of which the middle half are local."""
    first, last = _GROUPS // 4, 3 * _GROUPS // 4 - 1
    ids = torch.randint(_GROUPS, (len(x),), dtype=torch.int32).sort().values.to(x.device)
    scales = 0.5 + torch.rand(last - first + 1, device=x.device)
    gate_up, out = torch.cat([x, x.flip(0)], 1), torch.zeros_like(x)

    def audit(name: str, results: Results) -> int:
        local = (ids >= first) & (ids <= last)
        gate, up = gate_up[::_SAMPLING].float().chunk(2, 1)
        factors = local / scales[(ids - first).clamp(0, last - first)]
        check_result(name, out[::_SAMPLING], F.silu(gate) * up * factors[::_SAMPLING, None], 2e-2)
        return ids.nbytes + int(local.sum()) * 3 * x[0].nbytes

    masked = moefuse.ops.silu_and_mul_masked
    return _Mode(lambda: [masked(gate_up, out, ids, scales, first, last)], audit)


def make_fp8_modes(x: torch.Tensor) -> dict[str, _Mode]:
    def make_static(*shape: int, group_shape: tuple[int, int] | None = None) -> _Mode:
        scale = 0.02 + 0.02 * torch.rand(shape, device=x.device)
        return _make_quantizer(x, lambda: vllm(x, scale, group_shape=group_shape))

    vllm, named, (rows, width) = moefuse.ops.scaled_fp8_quant, moefuse.Format.named, x.shape
    per_token = functools.partial(vllm, x, use_per_token_if_dynamic=True)
    bound = torch.full((1,), 4.5, device=x.device)
    transformer_engine = moefuse.Format((1, 128), rule="multiplier", power_of_two=True)
    return {
        "static, per tensor": make_static(1),
        "static, per channel": make_static(width, group_shape=(-1, 1)),
        "static, per token": make_static(rows, 1),
        "static, 1x64 groups": make_static(rows, width // 64),
        "dynamic, per tensor (input counted twice)": _make_quantizer(x, lambda: vllm(x), passes=2),
        "dynamic, per token, bounded": _make_quantizer(x, lambda: per_token(scale_ub=bound)),
        "1x128": _make_blockwise(x, named("fp8_1x128")),
        "1x128, from f32": _make_blockwise(x.float(), named("fp8_1x128")),
        "1x128, fp16 to E5M2": _make_blockwise(
            x.half(), named("fp8_1x128", dtype=torch.float8_e5m2)
        ),
        "1x128, TransformerEngine's powers of two": _make_blockwise(x, transformer_engine),
        "128x128": _make_blockwise(x, named("fp8_128x128")),
        "grouped, 1x128 and 128x1 in one pass": _make_grouped(x),
        "masked SiLU and multiply": _make_masked(x),
    }


def _count_bytes(*values: moefuse.QuantizedTensor | moefuse.QuantizedPanels) -> int:
    """Of narrow formats, without the panels' padding."""

    def count(elements: int, format: moefuse.Format) -> int:
        codes = elements // 2 if format.dtype == torch.float4_e2m1fn_x2 else elements
        return codes + elements // math.prod(format.block)

    return sum(count(math.prod(each.shape), each.format) for each in values)


def _check_narrow(name: str, values: torch.Tensor, x: torch.Tensor, format: moefuse.Format) -> None:
    """Checks each sampled row's error, and each band's gain: the factor that best fits x to it."""
    check_result(name, values[::_SAMPLING], x[::_SAMPLING].float(), _TOLERANCES[format.dtype])

    def correlate(other: torch.Tensor) -> torch.Tensor:
        return (other.float() * x).sum(1).unfold(0, _BAND, 1).sum(1)

    worst = float((correlate(values) / correlate(x) - 1).abs().max())
    if not worst <= _GAIN_TOLERANCE:
        raise ArithmeticError(f"{name} is wrong: the scale of some rows is off by {worst:.1%}")


def _make_narrow(
    x: torch.Tensor,
    quantize: Callable[[], Sequence[moefuse.QuantizedTensor | moefuse.QuantizedPanels]],
    passes: int = 1,
) -> _Mode:
    latest: list[moefuse.QuantizedTensor | moefuse.QuantizedPanels] = []

    def call() -> Results:
        latest[:] = quantize()
        return [each.data for each in latest]

    def audit(name: str, results: Results) -> int:
        for each in latest:
            _check_narrow(name, each.dequantize(), x, each.format)
        return passes * x.nbytes + _count_bytes(*latest)

    return _Mode(call, audit)


def _make_decoder(x: torch.Tensor, format: str) -> _Mode:
    codes = moefuse.quantize(x, format)

    def audit(name: str, results: Results) -> int:
        _check_narrow(name, results[0], x, codes.format)
        return _count_bytes(codes) + x.nbytes

    return _Mode(lambda: [codes.dequantize(x.dtype)], audit)


def make_narrow_modes(x: torch.Tensor) -> dict[str, _Mode]:
    def make_rows(format: str, passes: int = 1) -> _Mode:
        return _make_narrow(x, lambda: [moefuse.quantize(x, format)], passes)

    both_ways = functools.partial(moefuse.quantize_grouped, x, _draw_sizes(x))
    stochastic, seed = moefuse.Format.named("nvfp4", stochastic=True), x.new_ones(1).long()
    return {
        "MXFP8": make_rows("mxfp8"),
        "MXFP8, grouped, both ways in one pass": _make_narrow(x, lambda: both_ways("mxfp8")),
        "MXFP4": make_rows("mxfp4"),
        "MXFP4, grouped, both ways in one pass": _make_narrow(x, lambda: both_ways("mxfp4")),
        "NVFP4 (input counted twice)": make_rows("nvfp4", passes=2),
        "NVFP4, grouped, both ways, Hadamard, stochastic (input counted twice)": _make_narrow(
            x, lambda: both_ways(stochastic, hadamard=True, seed=seed), passes=2
        ),
        "MXFP8 to bf16": _make_decoder(x, "mxfp8"),
        "NVFP4 to bf16": _make_decoder(x, "nvfp4"),
    }


def run_quantizers(
    make_modes: Callable[[torch.Tensor], dict[str, _Mode]], shape: Shape, settings: Settings
) -> Row:
    device, width = settings.device, shape.hidden
    is_cuda = device == "cuda"
    with leave_default_stream(device):
        torch.manual_seed(0)
        rows = _ELEMENTS // width if is_cuda else shape.rows
        x = torch.randn(rows, width, dtype=torch.bfloat16, device=device)
        modes = make_modes(x)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda mode: precompile(mode.call, device), modes.values()))

        calls: dict[str, Callable[[], object]] = {
            "copy": functools.partial(torch.empty_like(x).copy_, x)
        }
        sizes = {"copy": 2 * x.nbytes}
        for name, mode in modes.items():
            calls[name], results = capture(mode.call, device)
            sizes[name] = mode.audit(name, results)
        return {**measure(calls, device), "rows": rows, "bytes": sizes}
