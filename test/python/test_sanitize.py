"""One small run of each kind of kernel, for compute-sanitizer; see docs/contributing.md.

Without PyTorch's cache each tensor is an allocation of its own, whose bounds the tool knows. For
the same reason these tests put no fence around results, and keep the reference off the GPU.
"""

import dataclasses
import itertools

import narrow_cases
import narrow_reference as narrow
import pytest
import quantized_cases
import quantized_reference as quantized
import torch
from backend_cases import CUDNN_FEATURES, Plain, get_field
from cases import EVERYTHING, TILINGS, Case
from layer_cases import LAYER, SERVE, Layer, call_experts, in_masked_layout
from setting_cases import call_with_bad_sizes
from test_narrow_quantizers import assert_stored

import moefuse


def sanitized(test):
    return pytest.mark.gpu(pytest.mark.sanitize(test))


@dataclasses.dataclass(frozen=True)
class Run:
    subject: quantized_cases.Window | Layer
    options: dict = dataclasses.field(default_factory=dict)
    is_masked: bool = False
    #: It has a Hopper FP8 GEMM, on which racecheck raises a false alarm.
    stages_scales: bool = False

    def bind(self, arguments):
        if self.is_masked:
            return self.subject.bind(arguments, in_masked_layout(max(SIZES)))
        return self.subject.bind(arguments)


#: The last group ends within a tile, at the end of the tensor.
SIZES = (1, 0, 129, 67)
RAGGED = Plain(case=Case(sizes=SIZES, hidden=136, intermediate=72))
BIASED = RAGGED.but(b1=True, b2=True)
LAYOUTS = [
    BIASED,
    RAGGED.but(interleave=1, dead_rows=70, **EVERYTHING),
    RAGGED.but(two_weights=True, dtype=torch.float16, sizes_dtype=torch.int32),
    RAGGED.but(activation="srelu", scale_dtype=torch.bfloat16, dead_rows=1),
]
QUANTIZED = {
    name: window.but(sizes=SIZES, dead_rows=0)
    for name, window in (quantized_cases.WINDOWS | narrow_cases.WINDOWS).items()
}
ROUTED = LAYER.but(tokens=131, b2=False)
ROUTED_FP8 = LAYER.quantized("fp8_block", given=("w1", "w2"), trained=())
HOPPER, PORTABLE, CUDNN = {"backend": "hopper"}, {"backend": "portable"}, {"backend": "cudnn"}

RUNS = {
    **{
        f"{tiling}-{name}": Run(window.but(**changes), {"_tiling": tiling})
        for tiling, window in zip(TILINGS, LAYOUTS, strict=True)
        for name, changes in (("train", {}), ("serve", {"trained": ()}))
    },
    "unfused": Run(BIASED.but(dead_rows=3), {"_fuse": False}),
    "interleave3": Run(RAGGED.but(interleave=3, dead_rows=3, trained=())),
    **{
        name: Run(QUANTIZED[name], HOPPER, stages_scales=True)
        for name in (
            "block-partial-halves",
            "row-biased-transposed",
            "tensor-unary-f16",
            "serve-static",
        )
    },
    **{
        name: Run(QUANTIZED[name], HOPPER)
        for name in (
            "mxfp8-unary-partial-blocks",
            "nvfp4",
            "weights-gpt-oss",
            "weights-vllm-per-expert",
        )
    },
    "portable": Run(BIASED, PORTABLE),
    "portable-odd": Run(
        RAGGED.but(hidden=101, intermediate=35, interleave=5, dead_rows=3, **EVERYTHING), PORTABLE
    ),
    "portable-f32": Run(
        RAGGED.but(activation="srelu", hidden=7, intermediate=1, dtype=torch.float32), PORTABLE
    ),
    "portable-block": Run(QUANTIZED["block-partial-halves"], PORTABLE),
    "portable-nvfp4": Run(QUANTIZED["nvfp4-nearest-partial-blocks"], PORTABLE),
    "cudnn": Run(LAYOUTS[3].but(b2=True, trained=()), CUDNN),
    "cudnn-row": Run(QUANTIZED["row"].but(dead_rows=3, trained=()), CUDNN),
    "experts-folded": Run(ROUTED, {"_fold_gathers": "always"}),
    "experts-unfolded": Run(ROUTED, {"_fold_gathers": "never"}),
    "experts-block": Run(
        ROUTED.quantized("fp8_block"), {"_fold_gathers": "always"}, stages_scales=True
    ),
    "experts-mxfp4": Run(Layer(narrow_cases.GPT_OSS.but(trained=()), 4, 2, tokens=67)),
    "decode": Run(SERVE.but(tokens=3)),
    "decode-block": Run(ROUTED_FP8.but(tokens=3)),
    "decode-mxfp4": Run(Layer(narrow_cases.GPT_OSS.but(trained=()), 4, 2, tokens=5)),
    "decode-nvfp4": Run(Layer(narrow_cases.VLLM.but(trained=()), 4, 2, tokens=5)),
    "masked": Run(BIASED, is_masked=True),
    "masked-block": Run(QUANTIZED["block"], is_masked=True, stages_scales=True),
}


@sanitized
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.stages_scales] * run.stages_scales)
        for name, run in RUNS.items()
    ],
)
def test_run(name):
    run = RUNS[name]
    arguments, dy = run.subject.make("cuda")
    with moefuse.options(**run.options):
        got = {key: value.cpu() for key, value in run.bind(arguments)(dy).items()}
    run.subject.assert_matches(got, *run.subject.make("cpu"), is_exact=False)


def test_the_runs_reach_every_kind_of_kernel():
    kernels = []
    for run in RUNS.values():
        arguments, dy = run.subject.make("cpu")
        with moefuse.options(**run.options, _features=CUDNN_FEATURES):
            kernels += moefuse.explain(run.bind(arguments), dy, target="sm_90a").kernels

    def find_kinds(field="kind"):
        return {(get_field(k, "kind"), k.backend) for k in kernels if get_field(k, field)}

    gemms = set(itertools.product(["linear", "wgrad"], ["hopper", "portable"]))
    others = ("groups", "activation", "group_sum", "quantize", "route", "gather", "combine")
    assert find_kinds() == gemms | {("linear", "cudnn")} | {(kind, None) for kind in others}
    assert find_kinds("formats") == gemms | {("linear", "cudnn")}
    assert find_kinds("global_scales") == gemms
    assert find_kinds("gathered") == {("linear", "hopper"), ("wgrad", "hopper"), ("quantize", None)}
    assert find_kinds("gaps") >= {("groups", None), ("quantize", None), ("linear", "hopper")}
    assert find_kinds("packed_weights") == find_kinds("decode") == {("linear", "hopper")}


@sanitized
def test_main_gradients_of_separate_experts():
    like = {"device": "cuda", "dtype": torch.bfloat16}
    layer = moefuse.nn.GroupedLinear(4, 136, 72, accumulate_into_main_grad=True, **like)
    weights = [getattr(layer, f"weight{expert}") for expert in range(4)]
    for weight in weights:
        weight.main_grad = torch.full((72, 136), 3.0, device="cuda")
    y = layer(torch.ones(sum(SIZES), 136, **like), torch.tensor(SIZES, device="cuda"))
    y.backward(torch.ones_like(y))
    found = [weight.main_grad.cpu().unique().tolist() for weight in weights]
    assert found == [[3 + size] for size in SIZES]


@sanitized
@pytest.mark.parametrize("name", ["128x256-cooperative-1-train", "portable", "cudnn", "nvfp4"])
def test_bad_sizes(name):
    run = RUNS[name]
    arguments, dy = run.subject.make("cuda")
    for sizes in ((64, -1, 64, 64), (197,) * 4):
        bad = arguments | {"group_sizes": torch.tensor(sizes, device="cuda")}
        with moefuse.options(**run.options):
            got = run.subject.bind(bad, call_with_bad_sizes)(dy)
        assert [key for key in got if got[key].cpu().any()] == []


@sanitized
@pytest.mark.parametrize("tokens", [3, 1100], ids=["one_launch", "two_launches"])
def test_bad_ids(tokens):
    """Past 8,192 slots, routing counts them in a launch of its own."""
    arguments, dy = SERVE.but(tokens=tokens).make("cpu")
    ids = arguments["expert_ids"]
    ids[3:], ids[0, 1] = -1, -1
    given = SERVE.but(tokens=tokens).make("cuda")[0] | {"expert_ids": ids.cuda()}
    given["expert_ids"][0, 1] = 2**32
    y = call_experts(**given).cpu()
    with pytest.raises(ValueError, match="expert ids"):
        moefuse.check_errors()
    SERVE.assert_matches({"y": y}, arguments, dy)


def make_odd_matrix(columns):
    return torch.randn(257, columns, generator=torch.Generator().manual_seed(0)).half()


@sanitized
@pytest.mark.parametrize("name", quantized.FORMATS)
def test_quantizer(name):
    x, format = make_odd_matrix(131), quantized.FORMATS[name]
    got = moefuse.quantize(x.cuda(), quantized_cases.to_format(format)).to("cpu")
    quantized_cases.assert_quantized(got.data, got.scale, quantized.quantize(x, format), x)


@sanitized
@pytest.mark.parametrize("name", narrow.FORMATS)
def test_narrow_quantizer(name):
    x = make_odd_matrix(134)
    got, want = moefuse.quantize(x.cuda(), name), narrow.quantize(x, narrow.FORMATS[name])
    values, got = got.dequantize().cpu(), got.to("cpu")
    assert_stored(got.data, got.scale, got.global_scale, want)
    assert torch.equal(values, want.dequantize())


@sanitized
def test_masked_activation():
    like = {"device": "cuda", "dtype": torch.bfloat16}
    ids = torch.tensor([3, 4, 11, 12, -1], dtype=torch.int32, device="cuda")
    out, scales = torch.zeros(5, 131, **like), torch.tensor([1.0] * 7 + [2.0], device="cuda")
    moefuse.ops.silu_and_mul_masked(torch.full((5, 262), 16, **like), out, ids, scales, 4, 11)
    assert [row.unique().tolist() for row in out.cpu()] == [[0], [256], [128], [0], [0]]
