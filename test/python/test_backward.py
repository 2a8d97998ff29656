"""Gradients of each activation, layout and subset of inputs, against float64 autograd."""

import itertools

import pytest
import reference
import torch
import torch.nn.functional as F
import training
from cases import EVERYTHING, LAYOUTS, TALL_TILINGS, TILINGS, Case
from test_forward import SMALL, TRACED, name_of
from test_tracer import FUNCTIONS, POINTS, make_grid
from training import DIFFERENTIABLE, check, differentiate, make_output_gradient, make_trainable

import moefuse
from moefuse import activations

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
BIASED = SMALL.but(b1=True, b2=True)


@pytest.mark.parametrize("name", reference.NAMED)
def test_named_activation(device, name):
    # Wide enough to meet the default limits.
    case = SMALL.but(activation=name, input_scale=4.0 if name.endswith("defaults") else 1.0)
    check(case, device)


@pytest.mark.parametrize("name", reference.NAMED)
def test_named_activation_in_f32(name):
    scale = 4.0 if name.endswith("defaults") else 1.0
    check(BIASED.but(activation=name, dtype=F32, input_scale=scale, hidden=40), "cpu")


@pytest.mark.parametrize("name", ["swiglu", "situglu"])
def test_f16(device, name):
    check(SMALL.but(activation=name, dtype=F16), device)


@pytest.mark.parametrize("name", TRACED)
def test_traced_activation(device, name):
    check(TRACED[name], device)


@pytest.mark.parametrize(
    "layout, has_everything, fuse",
    [
        *((layout, False, True) for layout in LAYOUTS),
        *((layout, True, True) for layout in ("halves", "interleave1", "two_weights", "unary")),
        *((layout, True, False) for layout in LAYOUTS),
    ],
)
def test_layout(device, layout, has_everything, fuse):
    case = LAYOUTS[layout].but(dead_rows=5, **EVERYTHING if has_everything else {})
    if device == "cpu":
        case = case.but(sizes=SMALL.sizes, hidden=72)
    with moefuse.options(_fuse=fuse, strict=True):
        report = check(case, device, fused=fuse)
    assert not report.notes


def test_awkward_interleave(device):
    check(SMALL.but(interleave=24, intermediate=192, b1=True), device, fused=device == "cpu")


@pytest.mark.parametrize(
    "b2, scale_dtype", [(False, None), (True, None), (True, BF16), (False, F16)], ids=name_of
)
def test_second_bias_and_row_scale(device, b2, scale_dtype):
    check(SMALL.but(b2=b2, scale_dtype=scale_dtype), device)


def test_the_gradient_of_a_scale_of_zero(device):
    arguments = make_trainable(BIASED, device)
    arguments["row_scale"].detach()[5:40:2] = 0
    check(BIASED, device, arguments)


@pytest.mark.parametrize(
    "case",
    [
        Case(hidden=72, intermediate=72, out=328, b1=True, b2=True, sizes_dtype=torch.int32),
        Case(hidden=200, intermediate=72, two_weights=True, **EVERYTHING),
        Case(hidden=8, intermediate=8),
    ],
    ids=lambda case: f"{case.hidden}x{case.intermediate}",
)
def test_odd_widths(device, case):
    check(case.but(dead_rows=3), device)


@pytest.mark.parametrize("hidden, intermediate", [(100, 72), (7, 1)])
def test_widths_that_only_the_cpu_takes(hidden, intermediate):
    check(
        SMALL.but(hidden=hidden, intermediate=intermediate, sizes=(9, 0, 70, 9), **EVERYTHING),
        "cpu",
    )


# More tiles than the device has thread blocks, and edges within a tile.
MANY_TILES = Case(
    sizes=(4000, 0, 1, 9000, 130, 2900), dead_rows=200, hidden=1032, intermediate=1544
)
FORCED = [
    *((MANY_TILES, tiling) for tiling in TILINGS + TALL_TILINGS),
    (Case("srelu", hidden=328, intermediate=584), TILINGS[1]),
    (Case(interleave=1, hidden=328, intermediate=200, **EVERYTHING), TILINGS[2]),
]


@pytest.mark.gpu
@pytest.mark.parametrize("case, tiling", FORCED)
def test_forced_tiling(case, tiling):
    with moefuse.options(_tiling=tiling):
        check(case, "cuda")
        check(
            case.but(sizes=(1, 127, 129, 255, 0, 64)[: len(case.sizes)], input_scale=0.02), "cuda"
        )


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(16, 17, 32, 33), (48, 49, 64, 65), (80, 81, 112, 113)])
def test_wgrads_last_step_has_any_number_of_slices(sizes):
    check(Case(sizes=sizes), "cuda")


@pytest.mark.gpu
def test_a_real_width():
    case = Case("clamped_qgeglu_defaults", sizes=(131, 260), hidden=2880, intermediate=2880)
    check(case.but(interleave=1, **EVERYTHING), "cuda")


@pytest.mark.parametrize("save", [False, True], ids=["recomputed", "saved"])
@pytest.mark.parametrize("fused", ["forward", "backward", "neither", "both"])
def test_each_mix_of_fused_directions(device, fused, save):
    # Parameters that neither direction may drop.
    case = BIASED.but(activation="clamped_qgeglu", interleave=32)
    choice = {"neither": {"_fuse": False}, "both": {}}.get(fused)
    options = {"_fuse_only": f"grouped_mlp_{fused}"} if choice is None else choice
    with moefuse.options(save_activations=save, **options):
        report = check(case, device, fused=None)
    functions = report.fused_ir.split("func.func @")[1:]
    assert ["moe.fused" in text for text in functions] == [
        fused in (direction, "both") for direction in ("forward", "backward")
    ]


@pytest.mark.parametrize("case", [BIASED, BIASED.but(**EVERYTHING)], ids=["plain", "transposed"])
def test_a_gradient_is_stored_like_its_weight_and_not_copied(device, case):
    arguments, addresses = make_trainable(case, device), {}
    for name in ("w1", "w2"):
        arguments[name].register_hook(lambda g, name=name: addresses.update({name: g.data_ptr()}))
    moefuse.grouped_mlp(**arguments).backward(make_output_gradient(case, device))
    for name in ("w1", "w2"):
        gradient = arguments[name].grad
        assert (gradient.stride(), gradient.data_ptr()) == (
            arguments[name].stride(),
            addresses[name],
        )


def name_saved(arguments, saved):
    """An argument by its name, and anything else by its shape."""
    names = {id(value): name for name, value in arguments.items()}
    return sorted(names.get(id(tensor), str(list(tensor.shape))) for tensor in saved)


SUBSETS = [s for n in range(1, 7) for s in itertools.combinations(DIFFERENTIABLE, n)]
TINY = Case(sizes=(5, 0, 7, 3), dead_rows=1, hidden=24, intermediate=16, b1=True, b2=True)
GROUPS, PRODUCT, ACTIVATED = "[5, 2]", "[16, 32]", "[16, 16]"


@pytest.mark.parametrize("trained", SUBSETS, ids="+".join)
def test_frozen_inputs_cost_no_kernel_and_no_saved_tensor(trained):
    def wants(*names):
        return any(name in trained for name in names)

    arguments = make_trainable(TINY, "cpu", trained)
    check(TINY, "cpu", arguments, fused=None)
    needs_dh = wants("x", "w1", "b1")
    needs = {
        GROUPS: True,
        "x": wants("w1"),
        "w1": wants("x"),
        "w2": needs_dh or wants("row_scale"),
        "b2": wants("row_scale"),
        "row_scale": needs_dh or wants("b2") or (wants("w2") and wants("row_scale")),
        PRODUCT: needs_dh or wants("row_scale"),
        # With no other use for the product, the activation is the smaller thing to keep.
        ACTIVATED: wants("w2") and not (needs_dh or wants("row_scale")),
    }
    saved = training.record_saved(moefuse.grouped_mlp, **arguments)[1]
    assert name_saved(arguments, saved) == sorted(name for name in needs if needs[name])

    with moefuse.options(strict=True):
        report = moefuse.explain(moefuse.grouped_mlp, **arguments, target="sm_90a")
    kinds = training.list_launches(report)
    assert kinds.count("groups") == 1
    assert kinds.count("linear") == 2 + needs["w2"] + wants("x")
    assert kinds.count("wgrad") == wants("w1") + wants("w2")
    # A bias's gradient rides on its weight's.
    alone = sum(wants(bias) and not wants(weight) for bias, weight in (("b1", "w1"), ("b2", "w2")))
    assert kinds.count("group_sum") == alone


@pytest.mark.gpu
@pytest.mark.parametrize(
    "trained", [*([n] for n in DIFFERENTIABLE), ["x", "row_scale"]], ids="+".join
)
def test_frozen_inputs_on_the_gpu(trained):
    check(BIASED, "cuda", make_trainable(BIASED, "cuda", trained))


def test_the_option_saves_the_activation():
    arguments = make_trainable(TINY, "cpu")
    recomputed = name_saved(arguments, training.record_saved(moefuse.grouped_mlp, **arguments)[1])
    with moefuse.options(save_activations=True):
        y, saved = training.record_saved(moefuse.grouped_mlp, **arguments)
        with torch.no_grad():
            assert torch.equal(moefuse.grouped_mlp(**arguments), y)
    assert name_saved(arguments, saved) == sorted([*recomputed, ACTIVATED])


def test_a_weight_that_the_activation_ignores(device):
    case = SMALL.but(activation=lambda gate, up: up * up, two_weights=True)
    arguments = make_trainable(case, device)
    moefuse.grouped_mlp(**arguments).backward(make_output_gradient(case, device))
    gate, up = arguments["w1"]
    assert gate.grad is None or not gate.grad.any()
    assert up.grad.isfinite().all() and up.grad.any()


def differentiate_pointwise(activation, inputs, device="cpu", dtype=F32):
    """The derivative by each input at each point, from the standalone kernel."""
    x = torch.stack(inputs, 1).to(device, dtype).requires_grad_()
    y = moefuse.nn.ScaledActivation(activation, gated=len(inputs) == 2)(x, None)
    return torch.autograd.grad(y.sum(), x)[0].cpu()


def differentiate_with_pytorch(formula, inputs):
    leaves = [value.clone().requires_grad_() for value in inputs]
    y = formula(*(leaf.clone() for leaf in leaves))
    return torch.stack(torch.autograd.grad(y.sum(), leaves, materialize_grads=True), 1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_traced_derivatives_are_pytorchs_at_every_edge(name):
    function, arity = FUNCTIONS[name]
    inputs = make_grid(POINTS[POINTS.abs() < 10], arity)
    got, want = (
        differentiate_pointwise(function, inputs),
        differentiate_with_pytorch(function, inputs),
    )
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)


EDGES = {
    **{name: reference.NAMED[name] for name in ("clamped_swiglu", "clamped_qgeglu", "reglu")},
    **{name: reference.NAMED[name] for name in ("srelu", "tanh_srelu", "relu")},
    "traced": (f := lambda gate, up: F.relu6(gate) * up.clamp(-0.75, 1.25) + gate.abs(), f),
}


@pytest.mark.parametrize("name", EDGES)
def test_derivatives_at_clamp_edges_and_zero(device, name):
    activation, formula = EDGES[name]
    points = torch.tensor([-6, -1.25, -0.75, -0.0, 0, 0.5, 0.75, 1.25, 6, 7])
    inputs = make_grid(points, 1 if name in reference.UNARY else 2)
    got = differentiate_pointwise(activation, inputs, device, BF16)
    want = differentiate_with_pytorch(formula, inputs)
    torch.testing.assert_close(got.float(), want, rtol=2e-2, atol=1e-2)


@pytest.mark.parametrize("activation", [activations.SiLU(), F.silu, F.mish, F.softplus, F.gelu])
def test_extreme_inputs_have_finite_derivatives(device, activation):
    inputs = [torch.tensor([-1e4, -200, 200, 1e4])]
    got = differentiate_pointwise(activation, inputs, device, BF16).flatten()
    torch.testing.assert_close(got.float(), torch.tensor([0.0, 0, 1, 1]))


@pytest.mark.parametrize("name", ["y", *DIFFERENTIABLE])
@pytest.mark.parametrize("fault", ["zeros", "slightly_off", "last_is_set"])
def test_the_comparison_catches_a_wrong_gradient(name, fault):
    case = TINY.but(sizes=(5, 7, 3, 0))
    arguments, dy = make_trainable(case, "cpu"), make_output_gradient(case, "cpu")
    got, want = differentiate(arguments, dy), training.expect(case, arguments, dy)
    training.assert_matches(case, got, want)
    if fault == "last_is_set":
        got[name][-1] = 1e-30
    else:
        got[name] *= 0 if fault == "zeros" else 1.03
    with pytest.raises(AssertionError):
        training.assert_matches(case, got, want)
