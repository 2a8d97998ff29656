"""Activations, layouts, types and widths against the float64 reference."""

import re

import pytest
import reference
import torch
import torch.nn.functional as F
from cases import EVERYTHING, LAYOUTS, TALL_TILINGS, TILINGS, Case

import moefuse
from moefuse import activations

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
# Few rows, for what does not depend on tiles.
SMALL = Case(sizes=(3, 0, 70, 9), dead_rows=2)


def name_of(value):
    return str(value).removeprefix("torch.")


@pytest.mark.parametrize("dtype", [BF16, F16], ids=name_of)
@pytest.mark.parametrize("name", reference.NAMED)
def test_named_activation(device, name, dtype):
    # Wide enough to meet the default limits.
    scale = 4.0 if name.endswith("defaults") else 1.0
    SMALL.but(activation=name, dtype=dtype, input_scale=scale).check(device)


@pytest.mark.parametrize("name", reference.NAMED)
def test_named_activation_in_f32(name):
    scale = 4.0 if name.endswith("defaults") else 1.0
    SMALL.but(activation=name, dtype=F32, input_scale=scale, b1=True, b2=True).check("cpu")


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("extras", [{}, EVERYTHING], ids=["plain", "biased-transposed"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(device, layout, extras, fuse):
    with moefuse.options(_fuse=fuse):
        LAYOUTS[layout].but(dead_rows=5, **extras).check(device, fused=fuse)


@pytest.mark.parametrize("interleave", [3, 24])
def test_awkward_interleave_runs_unfused_on_the_gpu(device, interleave):
    case = SMALL.but(interleave=interleave, intermediate=192, b1=True)
    case.check(device, fused=device == "cpu")


@pytest.mark.parametrize("transposed", ["w1_transposed", "w2_transposed"])
def test_each_weight_has_its_own_orientation(device, transposed):
    # Square weights: only the strides tell the orientation.
    case = SMALL.but(activation="silu", hidden=128, **{transposed: True})
    assert not case.check(device).notes


def test_gate_and_up_stored_differently(device):
    case = SMALL.but(two_weights=True)
    arguments = case.make(device)
    gate, up = arguments["w1"]
    arguments["w1"] = gate, up.mT.contiguous().mT
    case.check(device, arguments, fused=device == "cpu")


@pytest.mark.parametrize("scale_dtype", [None, F32, BF16, F16], ids=name_of)
@pytest.mark.parametrize("b1, b2", [(False, False), (True, False), (False, True), (True, True)])
def test_biases_and_row_scale(device, b1, b2, scale_dtype):
    SMALL.but(b1=b1, b2=b2, scale_dtype=scale_dtype).check(device)


def test_int32_sizes_and_another_output_width(device):
    SMALL.but(sizes_dtype=torch.int32, out=328, b2=True).check(device)


@pytest.mark.parametrize(
    "case",
    [
        Case("clamped_qgeglu_defaults", hidden=2880, intermediate=2880, interleave=1, **EVERYTHING),
        Case("srelu", hidden=2688, intermediate=1856),
        Case(hidden=256, intermediate=192),
        Case(hidden=72, intermediate=72, b1=True, b2=True),
        Case(hidden=200, intermediate=72, two_weights=True, **EVERYTHING),
        Case(hidden=72, intermediate=96, interleave=32, dtype=F16),
        Case(hidden=8, intermediate=8),
    ],
    ids=lambda case: f"{case.hidden}x{case.intermediate}",
)
def test_odd_widths(device, case):
    if case.hidden > 1024:
        case = case.but(sizes=(3, 2) if device == "cpu" else (131, 260))
    case.but(dead_rows=3).check(device)


@pytest.mark.parametrize("hidden, intermediate", [(100, 72), (7, 1)])
@pytest.mark.parametrize("dtype", [BF16, F32], ids=name_of)
def test_widths_that_hopper_declines(hidden, intermediate, dtype):
    case = SMALL.but(hidden=hidden, intermediate=intermediate, dtype=dtype, **EVERYTHING)
    assert not case.check("cpu").notes
    arguments = case.make("meta") | {"target": "sm_90a"}
    reason = rf"multiple of 8.*{hidden}|bf16 or f16"
    report = moefuse.explain(moefuse.grouped_mlp, **arguments)
    assert report.fused and not report.notes
    assert [kernel.backend for kernel in report.kernels] == [None, "portable", "portable"]
    assert re.search(rf"Backends:\n.*hopper declines.*({reason})", str(report))
    with moefuse.options(backend="hopper"), pytest.raises(ValueError, match=reason):
        moefuse.explain(moefuse.grouped_mlp, **arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", TILINGS + TALL_TILINGS)
@pytest.mark.parametrize(
    "case",
    [
        Case(),
        Case("srelu", hidden=328, intermediate=584, dead_rows=200),
        Case(interleave=1, hidden=328, intermediate=200, dtype=F16, **EVERYTHING),
        Case(interleave=32, intermediate=416, b1=True),
        Case(two_weights=True, intermediate=328, **EVERYTHING),
        # More tiles than the device has thread blocks.
        Case(sizes=(4000, 0, 1, 9000, 130, 2900), hidden=1024, intermediate=640),
    ],
    ids=["halves", "unary", "interleave1", "interleave32", "two_weights", "many_tiles"],
)
def test_forced_tiling(case, tiling):
    with moefuse.options(_tiling=tiling):
        report = case.check("cuda")
        if case.dtype == BF16:
            case.but(input_scale=0.02).check("cuda")
    assert sum(f"tiling={tiling}" in kernel.spec for kernel in report.kernels) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 129, 192, 257, 320, 448])
def test_a_rows_result_does_not_depend_on_its_tile(size):
    # Tiles overlap where a group has 3, 5 or 7 boxes of 64 rows. Both linears end in a narrow tile.
    case = Case("srelu", sizes=(512, 0, 0, 0), hidden=440, intermediate=696)
    arguments = case.make("cuda")
    whole = case.check("cuda", arguments).result
    arguments["group_sizes"][0] = size
    assert torch.equal(case.check("cuda", arguments).result[:size], whole[:size])


@pytest.mark.parametrize("name", ["swiglu", "situglu", "tanh_srelu"])
def test_precise_math(device, name):
    with moefuse.options(precise_math=True):
        SMALL.but(activation=name, dtype=F16).check(device)


def mixture(gate, up):
    curve = torch.where(gate > 0, torch.log1p(gate.abs()), torch.expm1(gate.clamp(max=0)))
    wave = torch.sin(up) * torch.cos(gate) + torch.erf(up) * torch.rsqrt(1 + up**2)
    roots = torch.sqrt(2 + gate.tanh()) - torch.log(1.5 + up.sigmoid()) + up.abs() ** 1.5
    return curve * torch.maximum(up, -gate) + wave * ((up < 1) & ~(gate >= 2)) + roots / 4


TRACED = {
    "swiglu": SMALL.but(activation=lambda gate, up: F.silu(gate) * up),
    "mish": SMALL.but(activation=lambda gate, up: F.mish(gate) * up, input_scale=8.0),
    "mixture": SMALL.but(activation=mixture),
    "module": SMALL.but(activation=torch.nn.Softplus(beta=2), gated=False),
    "ignores_gate": SMALL.but(activation=lambda gate, up: up, scale_dtype=None),
}


@pytest.mark.parametrize("name", TRACED)
def test_traced_activation(device, name):
    TRACED[name].check(device)


def apply_elementwise(activation, values, device, dtype=BF16):
    """The activation of each value, through identity weights."""
    x = torch.as_tensor(values).to(device, dtype)[:, None].repeat(1, 8)
    identity = torch.eye(8, dtype=dtype, device=device)[None]
    sizes = torch.tensor([len(x)], device=device)
    y = moefuse.grouped_mlp(x, identity, identity, sizes, activation=activation)
    return y[:, 0].cpu()


def test_tanh_srelu_saturates(device):
    got = apply_elementwise(activations.TanhSReLU(clamp_scale=3), [-1e4, 0, 40, 1e4, 3e38], device)
    assert got.tolist() == [0, 0, 9, 9, 9]


def test_tanh_srelu_approaches_srelu(device):
    values = torch.linspace(-2, 8, 81)
    want = values.double().relu() ** 2

    def distance(scale):
        got = apply_elementwise(activations.TanhSReLU(clamp_scale=scale), values, device)
        return ((got - want).norm() / want.norm()).item()

    assert distance(4) > 0.3 > distance(16) > 0.03
    assert distance(1e4) < reference.TOLERANCES[BF16]


def test_a_cast_inside_an_activation_rounds(device):
    values = [1 + 2**-10, 1 + 2**-7 + 2**-9]
    got = apply_elementwise(lambda x: (x - x.bfloat16()) * 1024, values, device, F16)
    assert got.tolist() == [1, 2]


def test_the_first_product_is_rounded_before_the_activation(device):
    x = torch.zeros(1, 8, dtype=BF16, device=device)
    x[0, 0], x[0, 1] = 1, 2**-10
    ones = torch.ones(1, 8, 8, dtype=BF16, device=device)
    sizes = torch.tensor([1], device=device)
    y = moefuse.grouped_mlp(x, ones, ones, sizes, activation=lambda h: (h - 1) * 1024 + 1)
    assert y.tolist() == [[8] * 8]


@pytest.mark.parametrize("activation", [activations.SiLU(), F.silu, F.mish, F.softplus])
def test_extreme_inputs_do_not_overflow(device, activation):
    got = apply_elementwise(activation, [-(2.0**100), -200, 200, 2.0**100], device)
    assert got.tolist() == [0, 0, 200, 2.0**100]


@pytest.mark.parametrize("fault", ["zeros", "tile", "lone_row", "dead_row", "nan"])
def test_the_comparison_catches_a_fault(fault):
    case = Case(dead_rows=1)
    want = case.expect(case.make("cpu"))
    got = want.to(BF16)
    reference.assert_close(got, want, case.sizes)
    region, change = {
        "zeros": (got, -got),
        "tile": (got[128:192, 64:128], 0.03 * got[128:192, 64:128]),
        "lone_row": (got[0], 0.03 * got[0]),
        "dead_row": (got[-1, 5], 1e-30),
        "nan": (got[7, 7], torch.nan),
    }[fault]
    region += change
    with pytest.raises(AssertionError):
        reference.assert_close(got, want, case.sizes)
