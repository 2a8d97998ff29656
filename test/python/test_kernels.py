"""Compiles each kernel variant with NVRTC, and reads its log. Needs no GPU."""

import re

import pytest
import reference
import torch
import torch.nn.functional as F
import training
from cases import EVERYTHING, LAYOUTS, TILINGS, Case

import moefuse

VARIANTS = {
    "bf16": {},
    "f16-biased-transposed": {"dtype": torch.float16, **EVERYTHING},
}


def check_kernels(case, *, fused=True, trained=()):
    # Deep and wide enough that no loop over stages or columns folds away.
    case = case.but(hidden=1024, intermediate=768)
    arguments = training.make_trainable(case, "meta", trained)
    report = moefuse.precompile(moefuse.grouped_mlp, **arguments, target="sm_90a")
    assert report.fused == fused
    assert len(report.kernels) >= 3
    return check_logs(report)


def check_logs(report):
    for kernel in report.kernels:
        spills = re.findall(r"(\d+) bytes spill (?:stores|loads)", kernel.log)
        assert set(spills) == {"0"}, f"{kernel.spec}\n{kernel.log}"
        assert "Potential Performance Loss" not in kernel.log, f"{kernel.spec}\n{kernel.log}"
    return report


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("tiling", TILINGS)
def test_gemm(tiling, layout, variant):
    with moefuse.options(_tiling=tiling):
        report = check_kernels(LAYOUTS[layout].but(**VARIANTS[variant]))
    assert sum(f"tiling={tiling}" in kernel.spec for kernel in report.kernels) == 2


@pytest.mark.parametrize("name", [name for name in reference.NAMED if "defaults" not in name])
def test_named_epilogue(name):
    check_kernels(Case(name))


def test_a_lambda_swiglu_gets_the_named_ones_kernels():
    named, traced = (
        [(kernel.spec, kernel.region) for kernel in check_kernels(Case(activation)).kernels]
        for activation in ("swiglu", lambda gate, up: F.silu(gate) * up)
    )
    assert named == traced


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("function", [F.mish, F.gelu], ids=["mish", "gelu"])
def test_traced_epilogue(function, precise):
    with moefuse.options(precise_math=precise):
        check_kernels(Case(lambda gate, up: function(gate) * up))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_standalone(layout, dtype):
    with moefuse.options(_fuse=False):
        report = check_kernels(LAYOUTS[layout].but(dtype=dtype), fused=False)
    assert any("kind=activation" in kernel.spec for kernel in report.kernels)


@pytest.mark.parametrize("interleave", [3, 24])
def test_awkward_interleave(interleave):
    check_kernels(Case(interleave=interleave, sizes_dtype=torch.int32), fused=False)


def check_backward(case, **expected):
    report = check_kernels(case, trained=training.DIFFERENTIABLE, **expected)
    assert training.list_launches(report).count("wgrad") >= 2


@pytest.mark.parametrize("name", [name for name in reference.NAMED if "defaults" not in name])
def test_named_derivative(name):
    check_backward(Case(name))


@pytest.mark.parametrize("function", [F.mish, F.gelu], ids=["mish", "gelu"])
def test_traced_derivative(function):
    check_backward(Case(lambda gate, up: function(gate) * up))


@pytest.mark.parametrize("tiling", TILINGS)
def test_backward_tiling(tiling):
    with moefuse.options(_tiling=tiling):
        check_backward(Case())


@pytest.mark.parametrize(
    "layout, variant",
    [
        ("interleave1", "f16-biased-transposed"),
        ("interleave32", "bf16"),
        ("two_weights", "bf16"),
        ("unary", "f16-biased-transposed"),
    ],
)
def test_backward_layout(layout, variant):
    check_backward(LAYOUTS[layout].but(**VARIANTS[variant]))


@pytest.mark.parametrize("layout", ["halves", "interleave1", "unary"])
def test_standalone_derivative(layout):
    with moefuse.options(_fuse=False):
        check_backward(LAYOUTS[layout].but(b1=True, b2=True), fused=False)


def test_main_gradients_of_separate_experts():
    like = {"device": "meta", "dtype": torch.bfloat16}
    layer = moefuse.nn.GroupedLinear(4, 1024, 768, accumulate_into_main_grad=True, **like)
    x, sizes = torch.empty(1, 1024, **like), torch.empty(4, dtype=torch.int64, device="meta")
    report = check_logs(moefuse.precompile(layer, x, sizes, target="sm_90a"))
    assert training.list_launches(report) == ["groups", "linear", "wgrad"]
