"""Tensors that hold no memory of their own: wrapper subclasses, and those that were freed."""

import pytest
import torch
import training
from cases import Case
from layer_cases import Layer, call_experts
from torch.distributed import _functional_collectives as collectives
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import moefuse
from moefuse import PerExpert, QuantizedTensor, Recipe, nn, ops

CASE = Case(sizes=(5, 0, 9), hidden=16, intermediate=8, b1=True, b2=True)


@pytest.fixture
def in_flight(monkeypatch):
    """Makes the AsyncCollectiveTensor of a collective whose values arrive only at its wait."""
    arriving = {}

    def wait(tensor):
        if found := arriving.pop(tensor.untyped_storage().data_ptr(), None):
            found[0].copy_(found[1])
        return tensor

    class Collective(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values):
            buffer = torch.zeros_like(values)
            arriving[buffer.data_ptr()] = buffer.data, values.detach()
            return collectives.AsyncCollectiveTensor(buffer)

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    monkeypatch.setattr(collectives, "wait_tensor", wait)
    return Collective.apply


def call_with_buffers(wrap, **arguments):
    out, grad_input = (wrap(torch.zeros_like(arguments["x"].detach().clone())) for _ in range(2))
    return moefuse.grouped_mlp(**arguments, out=out, grad_input=grad_input)


def call_per_expert(wrap, w1, b2, **arguments):
    # Views of a wrapper are wrappers, at an offset.
    return moefuse.grouped_mlp(**arguments, w1=PerExpert(w1.unbind()), b2=PerExpert(b2.unbind()))


def call_modules(wrap, x, w1, w2, b1, b2, group_sizes, row_scale, **_):
    def linear(weight, **options):
        single = {"single_grouped_weight": True, "single_grouped_bias": True}
        experts, out, features = weight.shape
        return nn.GroupedLinear(experts, features, out, dtype=x.dtype, **single, **options)

    mlp = nn.Sequential(linear(w1), nn.ScaledSwiGLU(), linear(w2, scale_bias=True))
    parameters = {"0.weight": w1, "0.bias": b1, "2.weight": w2, "2.bias": b2}
    return torch.func.functional_call(
        mlp, parameters, (x, group_sizes, row_scale, group_sizes, row_scale)
    )


WINDOWS = {
    "grouped_mlp": lambda wrap, **arguments: moefuse.grouped_mlp(**arguments),
    "experts": lambda wrap, **arguments: call_experts(**arguments),
    "buffers": call_with_buffers,
    "per_expert": call_per_expert,
    "modules": call_modules,
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_wait_for_collectives(name, in_flight):
    if name == "experts":
        arguments, dy = Layer(experts=3, top_k=2).but(hidden=16, intermediate=8).make("cpu")
    else:
        arguments = training.make_trainable(CASE, "cpu")
        dy = training.make_output_gradient(CASE, "cpu")

    def run(wrap):
        def call(**arguments):
            return WINDOWS[name](wrap, **tree_map_only(torch.Tensor, wrap, arguments))

        results = training.differentiate(arguments, wrap(dy), call)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                results[mode.__name__] = call(**arguments)
        assert all(each.any() for each in results.values())
        return results

    training.assert_same(run(in_flight), run(torch.clone))


def test_functions_without_gradients_wait_for_collectives(in_flight):
    arguments = CASE.make("cpu")
    x, sizes, scale = arguments["x"], arguments["group_sizes"], torch.tensor([0.5])
    q, ids = moefuse.quantize(x, "fp8_row"), torch.arange(len(x)) % 3

    def run(wrap):
        codes, out = wrap(torch.zeros_like(q.data)), wrap(torch.ones_like(x[:, :8]))
        ops.scaled_fp8_quant(wrap(x), wrap(scale), output=codes)
        ops.silu_and_mul_masked(wrap(x), out, wrap(ids), wrap(scale), 1, 1)
        recipe = Recipe.named("fp8_tensor", input_scale=wrap(scale))
        results = [
            (codes, out, ops.scaled_fp8_quant(wrap(x))),
            moefuse.quantize(wrap(x), "fp8_row", upper_bound=wrap(scale)),
            moefuse.quantize_grouped(wrap(x), wrap(sizes), "fp8_row")[1].dequantize(),
            QuantizedTensor(wrap(q.data), wrap(q.scale), "fp8_row").dequantize(),
            moefuse.grouped_mlp(**arguments, recipe=recipe),
        ]
        return {index: each.float() for index, each in enumerate(tree_leaves(results))}

    training.assert_same(run(in_flight), run(torch.clone))


def test_a_wrapper_that_changes_before_backward_is_noticed(in_flight):
    arguments = training.make_trainable(CASE, "cpu", trained=("w1",))
    x = in_flight(arguments["x"])
    y = moefuse.grouped_mlp(**arguments | {"x": x})
    x += y.detach()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


class Box(torch.Tensor):
    """Ops run on the tensor inside, and return plain tensors."""

    def __new__(cls, inner):
        box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        box.inner = inner
        return box

    def __tensor_flatten__(self):
        return ["inner"], None

    def open(self):
        return self.inner

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        result = op(*tree_map_only(cls, cls.open, args), **kwargs or {})
        return cls(result) if op is torch.ops.aten.detach.default else result


class Decoding(Box):
    def open(self):
        return 2 * self.inner


class Contagious(Box):
    @classmethod
    def __torch_dispatch__(cls, *arguments):
        return cls(super().__torch_dispatch__(*arguments))


class Unwilling(Box):
    def open(self):
        raise NotImplementedError


class Overriding(Box):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})


@pytest.mark.parametrize("kind", [Decoding, Contagious, Unwilling, Overriding])
def test_a_wrapper_with_a_meaning_of_its_own_is_refused(kind):
    arguments = CASE.make("cpu")
    with pytest.raises(TypeError, match=f"w2 must be a plain tensor, but got {kind.__name__}"):
        moefuse.grouped_mlp(**arguments | {"w2": kind(arguments["w2"])})


def test_a_wrapped_parameter_gets_its_delayed_gradient():
    arguments = CASE.make("cpu")
    linear = nn.GroupedLinear(3, 16, 8, dtype=CASE.dtype, device="cpu", delay_wgrad_compute=True)
    linear.weight0 = torch.nn.Parameter(Box(linear.weight0.detach()))
    linear(arguments["x"], arguments["group_sizes"]).sum().backward()
    linear.backward_dw()
    want = arguments["x"][:5].double().sum(0).expand(8, -1)
    torch.testing.assert_close(linear.weight0.grad, want.to(CASE.dtype))


def test_a_wrapper_that_passes_the_checks_unseen_is_refused(in_flight):
    q = tree_map(in_flight, moefuse.quantize(CASE.make("cpu")["x"], "fp8_row"))
    with pytest.raises(ValueError, match=r"q has no memory: .* AsyncCollectiveTensor"):
        q.dequantize()


def free(tensor):
    tensor.untyped_storage().resize_(0)


@pytest.mark.parametrize(
    "name, view",
    [
        ("w2", lambda t: t),
        ("w2", lambda t: torch.stack([t, t])[1]),
        ("w2", lambda t: t.mT.contiguous().mT),
        ("w2", lambda t: torch.cat([t, t], dim=2)[..., :8]),
        ("x", lambda t: torch.stack([t, t], dim=2)[..., 1]),
        ("group_sizes", lambda t: t),
    ],
    ids=["dense", "offset", "transposed", "padded", "copied", "sizes"],
)
def test_a_freed_operand_is_refused(name, view):
    arguments = CASE.make("cpu")
    arguments[name] = view(arguments[name])
    moefuse.grouped_mlp(**arguments)
    free(arguments[name])
    with pytest.raises(ValueError, match=f"{name} has no memory: its storage was freed"):
        moefuse.grouped_mlp(**arguments)


def test_a_freed_expert_or_buffer_is_refused():
    arguments = CASE.make("cpu")
    weights, out = [each.clone() for each in arguments["w2"]], torch.empty_like(arguments["x"])
    free(weights[2])
    free(out)
    for change in ({"w2": PerExpert(weights)}, {"out": out}):
        with pytest.raises(ValueError, match="has no memory"):
            moefuse.grouped_mlp(**arguments | change)


def test_backward_reads_a_weight_where_it_lies_by_then():
    arguments = training.make_trainable(CASE, "cpu")
    dy = training.make_output_gradient(CASE, "cpu")
    want, w2 = training.differentiate(arguments, dy), arguments["w2"].data
    y, values, old = moefuse.grouped_mlp(**arguments), w2.clone(), w2.untyped_storage().nbytes()
    w2.fill_(torch.nan)
    free(w2)
    with pytest.raises(ValueError, match="w2 has no memory"):
        y.backward(dy, retain_graph=True)
    # A larger block is not the one that was freed.
    w2.untyped_storage().resize_(64 * old)
    w2.copy_(values)
    y.backward(dy)
    assert torch.equal(arguments["x"].grad, want["x"])
