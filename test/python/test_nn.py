"""moefuse.nn: its modules alone and together, and what Megatron asks of them."""

import contextlib
import copy
import inspect
import pickle
from unittest import mock

import pytest
import reference
import torch
import torch.nn.functional as F
import training
from cases import poisoned_allocations
from test_forward import SMALL
from training import assert_same, make_output_gradient

import moefuse
from moefuse import nn

BF16 = torch.bfloat16
CASE = SMALL.but(b1=True, b2=True, hidden=72, intermediate=64)


class Window:
    """A case as a Sequential. As Megatron does, it builds on meta, then assigns parameters."""

    def __init__(self, device, case=CASE, activation=None, single=False, **options):
        self.case, self.single = case, single
        self.arguments = training.make_trainable(case, device)
        self.dy = make_output_gradient(case, device)
        self.x, self.sizes, self.scale = (
            self.arguments[n] for n in ("x", "group_sizes", "row_scale")
        )
        self.fc1 = self._make_linear("w1", "b1", options)
        self.fc2 = self._make_linear("w2", "b2", options | {"scale_bias": True})
        activation = activation or nn.ScaledSwiGLU(case.interleave)
        self.model = nn.Sequential(self.fc1, activation, self.fc2)
        self.extras = self.sizes, self.scale, self.sizes, *[self.scale] * case.b2

    def _make_linear(self, weight, bias, options):
        experts, outputs, inputs = self.arguments[weight].shape
        singles = {"single_grouped_weight": self.single, "single_grouped_bias": self.single}
        like = {"bias": bias in self.arguments, "device": "meta", "dtype": self.case.dtype}
        layer = nn.GroupedLinear(experts, inputs, outputs, **like, **singles, **options)
        for stem, name in (("weight", weight), ("bias", bias)):
            if name in self.arguments:
                value = self.arguments[name].detach()
                for suffix, piece in [("", value)] if self.single else enumerate(value):
                    setattr(layer, f"{stem}{suffix}", torch.nn.Parameter(piece.clone()))
        return layer

    def get_parameters(self, name):
        layer, stem = {"1": self.fc1, "2": self.fc2}[name[1]], {"w": "weight", "b": "bias"}[name[0]]
        return [value for key, value in layer.named_parameters() if key.startswith(stem)]

    def gather(self, name, attribute="grad"):
        found = [getattr(parameter, attribute) for parameter in self.get_parameters(name)]
        return found[0] if self.single else torch.stack(found)

    def set_on_weights(self, **attributes):
        for weight in (*self.get_parameters("w1"), *self.get_parameters("w2")):
            for name, value in attributes.items():
                setattr(weight, name, value(weight) if callable(value) else value)

    def step(self, model=None, dy=None, **keywords):
        self.x.grad = self.scale.grad = None
        self.y = (model or self.model)(self.x, *self.extras, **keywords)
        self.y.backward(self.dy if dy is None else dy)

    def collect(self, weights="grad"):
        found = {"y": self.y.detach(), "x": self.x.grad, "row_scale": self.scale.grad}
        found |= {name: self.gather(name, weights) for name in ("w1", "w2")}
        return found | {name: self.gather(name) for name in ("b1", "b2") if name in self.arguments}

    def assert_right(self, got=None):
        want = training.expect(self.case, self.arguments, self.dy)
        training.assert_matches(self.case, got or self.collect(), want)


MODULES = {
    "swiglu": nn.ScaledSwiGLU,
    "clamped_swiglu": lambda: nn.ScaledClampedSwiGLU(limit=0.75),
    "clamped_qgeglu": lambda: nn.ScaledClampedQGeGLU(limit=1.25, alpha=2.5, glu_linear_offset=-0.5),
    "clamped_qgeglu_defaults": nn.ScaledClampedQGeGLU,
    "situglu": lambda: nn.ScaledSiTUGLU(beta1=0.5, beta2=1.5),
    "situglu_defaults": nn.ScaledSiTUGLU,
    "geglu": nn.ScaledGeGLU,
    "reglu": nn.ScaledReGLU,
    "srelu": nn.ScaledSReLU,
    "tanh_srelu": lambda: nn.ScaledTanhSReLU(clamp_scale=0.75),
    "relu": nn.ScaledReLU,
    "gelu": nn.ScaledGELU,
    "silu": nn.ScaledSiLU,
}


def check_activation(module, formula, shape, device, scale_dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    width = shape[-1] // (1 + module.gated)
    x = (4 * torch.randn(shape, generator=generator)).to(device, BF16).requires_grad_()
    scale = torch.rand(shape[:-1], generator=generator).to(device, scale_dtype).requires_grad_()
    dy = torch.randn((*shape[:-1], width), generator=generator).to(device, BF16)
    with poisoned_allocations():
        report = moefuse.explain(module, x, scale, target="sm_90a")
        y = module(x, scale)
        got = y, *torch.autograd.grad(y, (x, scale), dy)
    assert [tensor.shape for tensor in got] == [dy.shape, x.shape, scale.shape]
    assert training.list_launches(report) == ["activation"] * 2

    rows, factors = (
        t.detach().double().requires_grad_() for t in (x.view(-1, shape[-1]), scale.view(-1))
    )
    inputs = (
        reference.split_gate_and_up(rows, module.glu_interleave_size) if module.gated else [rows]
    )
    exact = formula(*inputs) * factors[:, None]
    want = exact, *torch.autograd.grad(exact, (rows, factors), dy.view(-1, width).double())
    reference.assert_close(y.view(-1, width), exact, [len(rows)])
    for name, mine, theirs in zip(("x", "row_scale"), got[1:], want[1:], strict=True):
        reference.assert_gradient_close(name, mine.view(theirs.shape), theirs, [len(rows)], BF16)


@pytest.mark.parametrize("name", reference.NAMED)
def test_activation_alone(device, name):
    check_activation(MODULES[name](), reference.NAMED[name][1], (3, 37, 384), device)


@pytest.mark.parametrize(
    "shape, interleave",
    [((128,), None), ((70, 14), None), ((5, 8200), 1), ((2, 3, 11, 192), 32), ((70, 36), 3)],
    ids=str,
)
def test_any_callable_on_any_shape(device, shape, interleave):
    def formula(gate, up):
        return F.mish(gate) * up

    check_activation(
        nn.ScaledActivation(formula, interleave, gated=True), formula, shape, device, BF16
    )


def test_an_activation_on_no_rows(device):
    x = torch.zeros(2, 0, 16, dtype=BF16, device=device, requires_grad=True)
    y = nn.ScaledSwiGLU()(x, torch.zeros(2, 0, device=device))
    y.sum().backward()
    assert (y.shape, x.grad.shape) == ((2, 0, 8), x.shape)


def test_an_activation_between_dense_layers(device):
    torch.manual_seed(0)
    first, second = torch.nn.Linear(16, 64, device=device), torch.nn.Linear(32, 8, device=device)
    x, scale = torch.randn(3, 5, 16, device=device), torch.rand(3, 5, device=device)
    got = nn.Sequential(first, nn.ScaledSwiGLU(), second)(x, scale)
    want = second(reference.swiglu(*first(x).chunk(2, -1)) * scale[..., None])
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), first.weight) for y in (got, want))
    )


@pytest.mark.parametrize("single", [False, True], ids=["separate", "single"])
@pytest.mark.parametrize(
    "case", [CASE, CASE.but(b1=False, b2=False, interleave=32)], ids=["biased", "interleaved"]
)
def test_a_window_is_grouped_mlp(device, case, single):
    window = Window(device, case, single=single)
    with poisoned_allocations(), moefuse.options(strict=True):
        report = moefuse.explain(window.step)
    assert report.fused and not report.notes
    assert report.ir.count("moe.groups sizes") == 1
    window.assert_right()
    assert_same(window.collect(), training.differentiate(window.arguments, window.dy))


def test_modules_called_one_by_one(device):
    window = Window(device)

    def model(x, sizes, scale, *rest):
        return window.fc2(window.model[1](window.fc1(x, sizes), scale), *rest)

    # An activation alone knows no groups, so its dead rows must hold numbers.
    window.scale.detach().nan_to_num_(1.0)
    window.step(model)
    window.assert_right()


def test_equal_splits_in_two_tensors_and_two_scales(device):
    window = Window(device)
    window.extras = window.sizes, window.scale, window.sizes.clone(), window.scale.clone()
    window.step()
    window.assert_right()


def test_foreign_modules_hooks_and_nesting_divide_the_runs():
    window, seen = Window("cpu", CASE.but(dead_rows=0)), []
    fc1, activation, fc2 = window.model

    def count_programs(*modules):
        window.model.zero_grad()
        report = moefuse.explain(window.step, nn.Sequential(*modules))
        window.assert_right()
        return report.ir.count("func.func")

    assert count_programs(torch.nn.Identity(), fc1, activation, fc2, torch.nn.Identity()) == 1
    assert count_programs(fc1, activation, torch.nn.Identity(), fc2) == 2
    assert count_programs(window.model[:1], window.model[1:]) == 2
    activation.register_forward_hook(lambda *_: seen.append(True))
    assert count_programs(*window.model) == 3
    assert seen == [True]


def test_a_longer_run_with_a_reused_module(device):
    torch.manual_seed(0)
    layer = nn.GroupedLinear(2, 64, 64, device=device, dtype=BF16, single_grouped_weight=True)
    x = torch.randn(90, 64, device=device, dtype=BF16, requires_grad=True)
    sizes, dy, silu = torch.tensor([20, 70], device=device), torch.randn_like(x), nn.ScaledSiLU()
    together = nn.Sequential(silu, layer, silu, layer, layer)(x, None, sizes, None, sizes, sizes)
    apart = layer(layer(silu(layer(silu(x, None), sizes), None), sizes), sizes)
    got, want = (torch.autograd.grad(y, (x, layer.weight), dy) for y in (together, apart))
    reference.assert_close(together, apart, [20, 70])
    for name, mine, theirs in zip(("x", "w"), got, want, strict=True):
        reference.assert_gradient_close(name, mine, theirs, [20, 70], BF16)


def test_one_group_is_a_dense_layer(device):
    torch.manual_seed(0)
    layer = nn.GroupedLinear(1, 64, 32, device=device, dtype=BF16)
    torch.nn.init.normal_(layer.bias0)
    x = torch.randn(3, 50, 64, device=device, dtype=BF16)
    y, want = layer(x, None), F.linear(x.double(), layer.weight0.double(), layer.bias0.double())
    assert y.shape == want.shape
    reference.assert_close(y.flatten(0, 1), want.flatten(0, 1), [150])


@pytest.mark.parametrize(
    "recompute, option, kept", [(None, None, 0), (None, True, 1), (False, None, 1), (True, True, 0)]
)
def test_activation_recomputation(recompute, option, kept):
    window = Window("cpu", activation=nn.ScaledSwiGLU(activation_recompute_in_mlp=recompute))
    with moefuse.options(save_activations=option):
        saved = training.record_saved(window.step)[1]
    window.assert_right()
    assert [tensor.shape for tensor in saved].count((len(window.x), CASE.intermediate)) == kept


@pytest.mark.parametrize("by", ["module", "index"])
def test_buffers_through_op_kwargs(device, by):
    window = Window(device)
    out, grad_input = (torch.full_like(window.dy, torch.nan) for _ in range(2))
    first, last = (window.fc1, window.fc2) if by == "module" else (0, -1)
    op_kwargs = {first: {"grad_input": grad_input}, last: {"output": out}}
    assert moefuse.explain(window.step, op_kwargs=op_kwargs).ir.count("func.func") == 1
    window.assert_right(window.collect() | {"y": out, "x": grad_input})


def test_buffers_inside_a_window_divide_it():
    window = Window("cpu", CASE.but(dead_rows=0))
    h, da = (torch.full((len(window.x), n), torch.nan, dtype=BF16) for n in (128, 64))
    window.step(op_kwargs={0: {"output": h}, 2: {"grad_input": da}})
    window.assert_right()
    assert torch.equal(h, window.fc1(window.x, window.sizes))
    assert da.isfinite().all()


@pytest.mark.parametrize("options", [{}, {"single": True}, {"delay_wgrad_compute": True}], ids=str)
def test_torch_compile(device, options):
    torch.compiler.reset()
    case = CASE.but(activation=lambda gate, up: F.mish(gate) * up)
    window = Window(device, case, nn.ScaledActivation(case.activation, gated=True), **options)
    whole = not window.fc1.need_backward_dw()
    window.step(torch.compile(window.model, backend="aot_eager", fullgraph=whole, dynamic=True))
    for layer in (window.fc2, window.fc1):
        layer.backward_dw()
    assert_same(window.collect(), training.differentiate(window.arguments, window.dy))


def test_parameters_and_their_initial_values():
    forks = []

    class Tracker:
        def fork(self):
            forks.append(True)
            return contextlib.nullcontext()

    layer = nn.GroupedLinear(2, 256, 64, device="cpu", rng_state_tracker_function=Tracker)
    assert list(layer.state_dict()) == ["weight0", "weight1", "bias0", "bias1"]
    assert len(forks) == 2
    assert 0.06 < layer.weight1.max() <= 256**-0.5 and not layer.bias1.any()
    assert torch.equal(copy.deepcopy(layer).weight1, layer.weight1)
    single = nn.GroupedLinear(2, 256, 64, bias=False, device="cpu", single_grouped_weight=True)
    assert {name: value.shape for name, value in single.state_dict().items()} == {
        "weight": (2, 64, 256)
    }


@pytest.mark.parametrize("how", ["first_call", "to_empty"])
def test_construction_on_the_meta_device(device, how):
    with torch.device("meta"):
        layer = nn.GroupedLinear(2, 64, 64, dtype=BF16, delay_wgrad_compute=True)
    x, sizes = torch.ones(5, 64, dtype=BF16, device=device), torch.tensor([2, 3], device=device)
    moefuse.explain(layer, x.to("meta"), sizes.to("meta"), target="sm_90a")
    assert layer.weight1.is_meta
    if how == "to_empty":
        layer.to_empty(device=device).reset_parameters()
    y = layer(x, sizes)
    assert layer.weight1.skip_backward_post_hook
    reference.assert_close(y[2:], F.linear(x[2:].double(), layer.weight1.double()), [3])


@contextlib.contextmanager
def setting_default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("choose", [torch.device, setting_default_device])
def test_a_chosen_cpu_wins_over_a_gpu(choose):
    with mock.patch.object(torch.cuda, "is_available", return_value=True):
        with choose("cpu"):
            direct, late = (nn.GroupedLinear(2, 8, 8, device=each) for each in (None, "meta"))
            late.reset_parameters()
        assert nn._linear._choose_device().type == "cuda"
    assert {each.device.type for each in (*direct.parameters(), *late.parameters())} == {"cpu"}


def test_copies_and_loaded_layers_keep_their_values_and_flags():
    def make(device):
        return nn.GroupedLinear(2, 8, 8, device=device, delay_wgrad_compute=True)

    layer = make("cpu")
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    for other, assign in (
        (make("meta"), False),
        (make("meta"), True),
        (make("meta").to_empty(device="cpu"), False),
    ):
        other.load_state_dict(layer.state_dict(), assign=assign)
        copies.append(other.cpu())
    for other in copies:
        assert torch.equal(other(X, SIZES), layer(X, SIZES))
        assert other.weight1.skip_backward_post_hook


def test_megatron_finds_the_arguments_that_it_looks_for():
    for kind in (nn.ScaledSwiGLU, nn.ScaledClampedQGeGLU, nn.ScaledSiTUGLU, nn.ScaledSReLU):
        assert "activation_recompute_in_mlp" in inspect.signature(kind).parameters


X, SIZES, SCALE = torch.ones(5, 8), torch.tensor([2, 3]), torch.ones(5)


def linear(**options):
    return nn.GroupedLinear(2, 8, 8, device="cpu", **options)


def relu(recompute):
    return nn.ScaledReLU(activation_recompute_in_mlp=recompute)


def half_frozen():
    layer = linear(delay_wgrad_compute=True)
    layer.weight0.requires_grad_(False)
    return layer


MISTAKES = [
    (lambda: nn.GroupedLinear(0, 8, 8), ValueError, "num_groups must be a positive int, but got 0"),
    (lambda: linear(dtype=torch.float64), TypeError, "dtype must be .* but got torch.float64"),
    (lambda: linear()(X[:, :4], SIZES), ValueError, "takes 8 features, but gets 4"),
    (lambda: linear()(X[0, 0], SIZES), ValueError, r"input must have shape \[..., features\]"),
    (lambda: linear()(X.half(), SIZES), TypeError, "op0_weight must have dtype torch.float16"),
    (lambda: linear()(X, [2, 3]), TypeError, "op0_split_sizes must be a tensor, but got list"),
    (lambda: linear()(X, SIZES[:1]), ValueError, r"split_sizes must have shape \[num_groups=2\]"),
    (lambda: linear()(X, SIZES, SCALE), TypeError, "a scale only with bias=True and scale_bias"),
    (lambda: linear(scale_bias=True)(X, SIZES), TypeError, "scale must be a tensor"),
    (lambda: half_frozen()(X, SIZES), ValueError, "must require grad, or none"),
    (
        lambda: nn.ScaledSwiGLU()(X, SCALE[1:]),
        ValueError,
        r"scale must have shape \[rows=5\], but has \[4",
    ),
    (
        lambda: nn.ScaledSwiGLU()(X, SCALE[None]),
        ValueError,
        r"must have shape \[5\], but has \[1, 5",
    ),
    (lambda: nn.ScaledSwiGLU()(X, SCALE.long()), TypeError, "op0_scale must have dtype"),
    (lambda: nn.ScaledSwiGLU(3)(X, SCALE), ValueError, "multiple of 6 features, but gets 8"),
    (lambda: nn.ScaledSwiGLU(0), ValueError, "glu_interleave_size must be a positive int"),
    (lambda: nn.ScaledActivation(F.silu), TypeError, "gated must be True or False"),
    (lambda: nn.ScaledActivation(F.silu, 2, gated=False), ValueError, "needs a gated activation"),
    (lambda: nn.ScaledActivation(F.silu, gated=True)(X, SCALE), ValueError, "of two tensors"),
    (lambda: nn.ScaledActivation(moefuse.activations.ReLU(), gated=True), ValueError, "gated=True"),
    (lambda: relu(True)(X, SCALE), ValueError, "needs a GroupedLinear"),
    (
        lambda: nn.Sequential(relu(True), linear(), relu(False), linear())(X, *[SCALE, SIZES] * 2),
        ValueError,
        "must agree on activation_recompute_in_mlp",
    ),
    (
        lambda: nn.Sequential(linear(), relu(None))(X, SIZES),
        TypeError,
        r"2 tensors .*\(1 for GroupedL.* got 1",
    ),
    (lambda: nn.Sequential(linear())(X, SIZES, op_kwargs={1: {}}), ValueError, "1 names 0"),
    (lambda: nn.Sequential(linear())(X, SIZES, op_kwargs={0: {"out": X}}), TypeError, "'out'"),
]


@pytest.mark.parametrize("mistake, error, message", MISTAKES, ids=[m[2] for m in MISTAKES])
def test_mistake(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
