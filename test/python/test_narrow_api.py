"""How MXFP8, MXFP4 and NVFP4 are passed, saved and refused, and meet PyTorch's features."""

import copy
import functools
import io
import re
from unittest import mock

import narrow_reference as narrow
import pytest
import torch
from cases import Case
from layer_cases import find_live_rows
from narrow_cases import GPT_OSS, MXFP8, count_packed_linears, to_tensor
from quantized_cases import split_experts
from test_quantized_api import E4M3, ONE, assert_all_same_bits, normal
from test_quantized_mlp_api import call_mlp, capture_step, make_mlp, prequantize, train_delayed
from test_quantized_mlp_api import train as train_case
from torch.utils import _pytree, checkpoint
from training import assert_same, make_output_gradient

import moefuse
from moefuse import Format, PerExpert, QuantizedTensor, Recipe, _capi, nn, quantize

FP4, E8M0 = narrow.E2M1, narrow.E8M0
SMALL = Case(sizes=(5, 0, 130), dead_rows=2, hidden=64, intermediate=32, out=16)
#: For calls that run, which then share their kernels with the tests of windows.
CASE = MXFP8.case
STOCHASTIC = Format.named("nvfp4", stochastic=True)

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def make(name, *shape):
    """Without a call of the compiler."""
    return to_tensor(narrow.quantize(normal(*shape), narrow.FORMATS[name]))


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.uint8)


def assert_same_tensor(got, want):
    (parts, structure), (wanted_parts, wanted) = map(_pytree.tree_flatten, (got, want))
    assert (structure, got.shape) == (wanted, want.shape)
    for part, wanted_part in zip(parts, wanted_parts, strict=True):
        assert part.dtype == wanted_part.dtype
        assert torch.equal(part.double(), wanted_part.double())


def train(arguments, function=moefuse.grouped_mlp, case=CASE):
    return train_case(arguments, function, case)


def explain(arguments):
    return moefuse.explain(moefuse.grouped_mlp, **arguments, target="sm_90a")


# Formats and recipes


@pytest.mark.parametrize("name", narrow.FORMATS)
def test_a_named_format_is_the_compilers(name):
    assert Format.named(name) == make(name, 16, 32).format
    report = moefuse.explain(quantize, normal(1, 16, 32), name, target="sm_90a")
    assert re.search(rf"!moe.quantized<[?x16]+x32, {name}>", report.fused_ir)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_a_named_recipe_is_the_compilers(name):
    arguments = CASE.make("meta") | {"recipe": name}
    arguments["w1"].requires_grad_()
    source = explain(arguments).ir
    by_name, count = re.subn(r"#moe\.recipe<input = .*>", f"#moe.recipe<{name}>", source)
    assert count == 1
    flags = "target=sm_90a differentiate=true"
    spelled, named = (_capi.Program(ir, flags).describe()["fused_ir"] for ir in (source, by_name))
    assert spelled == named


X, SIZES = normal(4, 32), torch.tensor([1, 3])
GROUPED = QuantizedTensor(
    zeros(137, 32), zeros(137, 4), "nvfp4", global_scale=ONE, group_sizes=SIZES
)


def build(format, data=(2, 4, 16), scale=(2, 4, 2), **keywords):
    return QuantizedTensor(zeros(*data), zeros(*scale), format, **keywords)


def call(**changes):
    return explain(SMALL.make("cpu") | changes)


def route(x):
    arguments, ids = SMALL.make("cpu"), torch.zeros(137, 1, dtype=torch.int32)
    return moefuse.experts(x, arguments["w1"], arguments["w2"], ids, ids.float(), activation=max)


def apply_linear(x):
    return nn.GroupedLinear(3, 64, 16, bias=False, device="cpu")(x, torch.tensor([1, 2, 3]))


WRONG_TYPES = {
    "stochastic must be True or False": lambda: Format.named("nvfp4", stochastic=1),
    "hadamard must be True or False": lambda: Recipe.named("nvfp4", hadamard="no"),
    "seed must be an int": lambda: Recipe.named("nvfp4", seed=1.0),
    "seed must have dtype torch.int64": lambda: quantize(X, STOCHASTIC, seed=ONE),
    "holds torch.float4_e2m1fn_x2, but data has .*e4m3fn": lambda: QuantizedTensor(
        zeros(4, 16).view(E4M3), zeros(4, 1), "mxfp4"
    ),
    "scale must have dtype .*e8m0fnu or torch.uint8, but has .*e4m3fn": lambda: QuantizedTensor(
        zeros(4, 16), zeros(4, 1).view(E4M3), "mxfp4"
    ),
    "global_scale must be a tensor": lambda: build("nvfp4", global_scale=0.5),
    "make a moefuse.QuantizedTensor": lambda: call(w2=zeros(3, 16, 16)),
}
WRONG_VALUES = {
    "needs one of the rules": lambda: Format((1, 32), dtype=FP4),
    r"needs one of the blocks .* but got \(1, 16\)": lambda: Format.named("mxfp4", block=(1, 16)),
    "'two_level' needs the dtype": lambda: Format.named("nvfp4", dtype=E4M3),
    "'exponent_up' has no epsilon": lambda: Format.named("mxfp8", epsilon=1e-4),
    "stochastic needs the dtype": lambda: Format.named("mxfp8", stochastic=True),
    "hadamard needs .* the gradient has": lambda: Recipe.named("nvfp4", gradient="mxfp8"),
    "hadamard needs .* the format has": lambda: moefuse.quantize_grouped(
        X, SIZES, "mxfp4", hadamard=True
    ),
    "seed needs a stochastic format": lambda: Recipe.named("mxfp8", seed=1),
    "but there is none": lambda: quantize(X, "nvfp4", seed=1),
    "seed must fit in 64 bits": lambda: quantize(X, STOCHASTIC, seed=2**64),
    "seed must have one element": lambda: quantize(X, STOCHASTIC, seed=SIZES),
    "seed must be on x's device": lambda: call(
        recipe=Recipe.named("nvfp4", seed=SIZES[:1].to("meta"))
    ),
    "takes neither scale nor upper_bound": lambda: quantize(X, "mxfp8", upper_bound=ONE),
    "even number of columns": lambda: quantize(X[:, :31], "mxfp4"),
    "format mismatch: quantize_grouped": lambda: moefuse.quantize_grouped(X, SIZES, "nvfp4_16x16"),
    r"shape \[2, 4, 32\] .* needs a scale of shape \[2, 4, 1\]": lambda: build("mxfp4"),
    "needs a global_scale": lambda: build("nvfp4"),
    "has no global_scale": lambda: build("mxfp4", scale=(2, 4, 1), global_scale=ONE),
    r"global_scale must have shape \[2\] or one element, but has shape \[2, 2\]": lambda: build(
        "nvfp4", global_scale=torch.ones(2, 2)
    ),
    "group_sizes need a matrix": lambda: build("nvfp4", global_scale=ONE, group_sizes=SIZES),
    "no transposed view": lambda: GROUPED.mT,
    "x must have one global scale, or one for each of the 3 groups": lambda: call(x=GROUPED),
    "input must have one global scale, or one for each": lambda: apply_linear(GROUPED),
    "tokens are in no groups": lambda: route(GROUPED),
    "flatten them before quantizing": lambda: apply_linear(make("nvfp4", 2, 3, 64)),
    "x must be packed along its columns": lambda: call(
        x=build(Format.named("mxfp4", block=(32, 1)), (64, 69), (2, 138)).mT
    ),
    r"w2 must have shape \[experts=3.*has \[2, 16, 32\]": lambda: call(w2=make("mxfp4", 2, 16, 32)),
    r"weight has blocks of \(16, 16\), but w2 has \(1, 32\)": lambda: call(
        w2=make("mxfp4", 3, 16, 32), recipe="nvfp4"
    ),
    "for other blocks or scales": lambda: call(
        w1=make("mxfp8", 3, 64, 64), w2=make("nvfp4", 3, 16, 32)
    ),
    "must be packed along the same axis": lambda: call(
        w2=PerExpert([make("nvfp4_16x16", 16, 32)] * 2 + [make("nvfp4_16x16", 32, 16).mT])
    ),
}


@pytest.mark.parametrize("message", [*WRONG_TYPES, *WRONG_VALUES])
def test_bad_argument(message):
    with pytest.raises(TypeError if message in WRONG_TYPES else ValueError, match=message):
        (WRONG_TYPES | WRONG_VALUES)[message]()


@pytest.mark.parametrize(
    "given, recipe",
    [
        ({"w2": "mxfp8"}, "mxfp8"),
        ({"x": "mxfp8", "w2": "mxfp4"}, "mxfp8"),
        ({"x": "nvfp4", "w2": "nvfp4"}, "nvfp4"),
        ({"w1": "nvfp4_16x16", "w2": "mxfp4"}, None),
    ],
)
def test_the_recipe_follows_from_the_operands(given, recipe):
    arguments = CASE.make("cpu")
    arguments |= {key: make(name, *arguments[key].shape) for key, name in given.items()}
    source = explain(arguments).ir
    assert source == explain(arguments | {"recipe": recipe}).ir
    assert ("moe.recipe" in source) == bool(recipe)


# Quantized tensors


def list_samples():
    return [make("mxfp8", 3, 40), make("mxfp4", 2, 6, 64).mT, make("nvfp4", 2, 6, 32), GROUPED]


def test_copies_keep_everything():
    samples = list_samples()
    recipe = Recipe.named("nvfp4", hadamard=False, seed=5)
    torch.save((samples, recipe), file := io.BytesIO())
    assert b"moefuse._" not in file.getvalue()
    file.seek(0)
    loaded, loaded_recipe = torch.load(file, weights_only=True)
    assert loaded_recipe == recipe
    parts, structure = _pytree.tree_flatten(samples)
    rebuilt = _pytree.treespec_loads(_pytree.treespec_dumps(structure)).unflatten(parts)
    for copies in (loaded, rebuilt, copy.deepcopy(samples), [q.to("cpu") for q in samples]):
        for got, want in zip(copies, samples, strict=True):
            assert_same_tensor(got, want)
    assert [q.shape for q in loaded] == [(3, 40), (2, 64, 6), (2, 6, 32), (137, 64)]
    assert all(part.is_meta for part in _pytree.tree_leaves(GROUPED.to("meta")))


def test_files_without_the_newer_fields_load():
    def leave_out(*names):
        def reduce(value, _):
            state = {key: field for key, field in vars(value).items() if key not in names}
            return *object.__reduce_ex__(value, 2)[:2], state

        return reduce

    def reduce_to_call(q, _):
        return QuantizedTensor, (q.data, q.scale, q.format)

    saved = QuantizedTensor(zeros(2, 4).view(E4M3), ONE, "fp8_tensor"), Recipe.named("fp8_row")
    with (
        mock.patch.object(Format, "__reduce_ex__", leave_out("stochastic")),
        mock.patch.object(Recipe, "__reduce_ex__", leave_out("hadamard", "seed")),
        mock.patch.object(QuantizedTensor, "__reduce_ex__", reduce_to_call),
    ):
        torch.save(saved, file := io.BytesIO())
    assert not re.search(b"stochastic|hadamard|global_scale", file.getvalue())
    file.seek(0)
    q, recipe = torch.load(file, weights_only=True)
    assert_same_tensor(q, saved[0])
    assert recipe == saved[1]


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4_16x16"])
def test_a_transposed_view_keeps_its_values(device, name):
    want = narrow.quantize(normal(2, 2, 19, 40, device=device), narrow.FORMATS[name])
    q = to_tensor(want)
    assert (q.mT.shape, q.mT.data.shape) == ((2, 2, 40, 19), (2, 2, 20, 19))
    assert torch.equal(q.mT.dequantize(), want.dequantize().mT)
    assert_same_tensor(q.mT.mT, q)


def test_each_dtype_of_codes_and_scales_is_a_view():
    want = make("nvfp4", 2, 4, 32)
    for dtype in (FP4, torch.int8):
        data, scale = want.data.view(dtype), want.scale.view(torch.uint8)
        q = QuantizedTensor(data, scale, "nvfp4", global_scale=want.global_scale)
        assert_same_tensor(q, want)
        assert (q.data.data_ptr(), q.scale.data_ptr()) == (data.data_ptr(), scale.data_ptr())
    assert (want.data.dtype, want.scale.dtype) == (torch.uint8, E4M3)
    assert build("nvfp4", global_scale=2 * ONE).global_scale.tolist() == [2, 2]


# Checkpoints


def assert_runs_in_place(arguments, weights, values):
    """`values` are the weights', exactly, in bf16."""
    got = moefuse.grouped_mlp(**arguments | weights)
    want = moefuse.grouped_mlp(**arguments | values)
    assert (got - want).float().norm() < 2e-3 * want.float().norm()
    report = explain(arguments | weights)
    assert report.fused
    assert report.notes == ()
    assert count_packed_linears(report) == 2


def test_gpt_oss_loads_without_copies(device):
    arguments = GPT_OSS.case.make(device)
    weights, values = {}, {}
    for name in ("w1", "w2"):
        want = narrow.quantize(arguments[name], narrow.FORMATS["mxfp4"])
        blocks, scales = want.data.unflatten(-1, (-1, 16)), want.scale
        weights[name] = q = QuantizedTensor(blocks, scales, "mxfp4")
        assert (q.shape, q.scale.dtype) == (arguments[name].shape, E8M0)
        assert (q.data.data_ptr(), q.scale.data_ptr()) == (blocks.data_ptr(), scales.data_ptr())
        values[name] = want.dequantize(torch.bfloat16)
    assert_runs_in_place(arguments, weights, values)


def test_vllms_nvfp4_loads_without_copies(device):
    arguments = CASE.make(device)
    w13, w2 = (narrow.quantize(arguments[n], narrow.FORMATS["nvfp4"]) for n in ("w1", "w2"))
    exponents = torch.tensor([[-12, -13], [-14, -11], [-13, -12], [-11, -13]], device=device)
    w13_scale_2, w2_scale_2 = 2.0**exponents, 2.0 ** exponents[:, 0]
    halves = w13.data.chunk(2, 1), w13.scale.view(E4M3).chunk(2, 1), w13_scale_2.unbind(1)
    gate, up = (
        QuantizedTensor(data, scale, "nvfp4", global_scale=global_scale)
        for data, scale, global_scale in zip(*halves, strict=True)
    )
    down = QuantizedTensor(w2.data, w2.scale.view(E4M3), "nvfp4", global_scale=w2_scale_2)
    assert up.global_scale.data_ptr() == w13_scale_2[0, 1].data_ptr()
    values = {
        "w1": (w13.expand() * w13_scale_2.repeat_interleave(128, 1)[..., None]).bfloat16(),
        "w2": (w2.expand() * w2_scale_2[:, None, None]).bfloat16(),
    }
    assert_runs_in_place(arguments, {"w1": (gate, up), "w2": down}, values)


def test_weights_stored_transposed_serve_functions_and_modules(device):
    arguments = CASE.make(device)
    turned = Format.named("nvfp4", block=(16, 1))
    weights = {name: quantize(arguments[name].mT, turned).mT for name in ("w1", "w2")}
    got = moefuse.grouped_mlp(**arguments | weights)
    want = moefuse.grouped_mlp(**prequantize(arguments, w1="nvfp4", w2="nvfp4"))
    assert (got - want).float().norm() < 2e-3 * want.float().norm()
    assert torch.equal(call_mlp(make_mlp(weights), arguments), got)


def test_a_masked_input_has_a_global_scale_for_each_expert(device):
    arguments = CASE.but(scale_dtype=None, dead_rows=0).make(device) | {"recipe": "nvfp4"}
    live = find_live_rows(arguments["group_sizes"], 136)
    x = arguments["x"].new_zeros(4, 136, 256).index_put((live,), arguments["x"])
    got = moefuse.grouped_mlp(**arguments | {"x": quantize(x, "nvfp4")})
    assert torch.equal(got[live], moefuse.grouped_mlp(**arguments))


def test_autocast_leaves_global_scales_alone():
    arguments = prequantize(CASE.make("cpu"), w1="nvfp4", w2="nvfp4")
    want = moefuse.grouped_mlp(**arguments)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(moefuse.grouped_mlp(**arguments | {"x": arguments["x"].float()}), want)


# Seeds


def test_a_recipes_seed(device):
    def find_gradient(seed):
        return train(CASE.make(device) | {"recipe": Recipe.named("nvfp4", seed=seed)})["x"]

    torch.manual_seed(1)
    drawn = [find_gradient(None), find_gradient(None)]
    torch.manual_seed(1)
    assert torch.equal(find_gradient(None), drawn[0])
    assert not torch.equal(*drawn)
    tensor = torch.tensor(-2, device=device)
    assert torch.equal(find_gradient(tensor), find_gradient(2**64 - 2))
    assert not torch.equal(find_gradient(tensor), find_gradient(2))


def test_inference_mode_draws_no_seed():
    arguments, state = CASE.make("cpu") | {"recipe": "nvfp4"}, torch.get_rng_state()
    with torch.inference_mode():
        inferred = moefuse.grouped_mlp(**arguments)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(inferred, train(arguments)["y"])


@pytest.mark.parametrize("reentrant", [True, False], ids=["reentrant", "plain"])
def test_eager_checkpoints_draw_the_same_seeds(device, reentrant):
    def run(wrapper):
        def two_layers(x, w1, w2, **rest):
            def layer(*tensors):
                return moefuse.grouped_mlp(*tensors, **rest)

            return wrapper(layer, wrapper(layer, x, w1, w2), w1, w2)

        torch.manual_seed(3)
        return train(CASE.make(device) | {"recipe": "nvfp4"}, two_layers)

    checkpointed = functools.partial(checkpoint.checkpoint, use_reentrant=reentrant)
    assert_same(run(checkpointed), run(lambda layer, *tensors: layer(*tensors)))


# Graphs


def make_training_arguments(kind, device, case=CASE):
    arguments = case.make(device)
    if kind == "weights":
        return prequantize(arguments, w1="nvfp4", w2="mxfp4")
    return arguments | {"recipe": Recipe.named(kind, seed=7) if kind == "nvfp4" else kind}


@pytest.mark.parametrize("kind", ["mxfp8", "nvfp4", "weights"])
def test_one_graph_trains_with_every_row_count(device, kind):
    compiled = torch.compile(moefuse.grouped_mlp, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (200, 300):
        case = CASE.but(sizes=(5, 0, 1, rows))
        arguments = make_training_arguments(kind, device, case)
        if kind == "weights":
            # It is traced with as many arguments as the weights' logical shapes call for.
            arguments["activation"] = lambda gate, up: gate.relu() * up
        with torch.compiler.set_stance("default" if rows == 200 else "fail_on_recompile"):
            assert_same(train(arguments, compiled, case), train(arguments, case=case))


def test_inductor_stacks_the_experts_scales(device):
    arguments, _ = GPT_OSS.but(trained=()).make(device)
    arguments |= {name: split_experts(quantize(arguments[name], "mxfp4")) for name in ("w1", "w2")}
    compiled = torch.compile(moefuse.grouped_mlp, fullgraph=True)
    assert torch.equal(compiled(**arguments), moefuse.grouped_mlp(**arguments))


def test_one_graph_serves_the_quantizers(device):
    def call_each(x, sizes):
        q = quantize(x, "mxfp4")
        rebuilt = QuantizedTensor(q.data, q.scale.view(torch.uint8), "mxfp4")
        results = moefuse.quantize_grouped(x, sizes, STOCHASTIC, hadamard=True, seed=4)
        values = [each.dequantize() for each in (rebuilt, *results)]
        return [*values, results[1].global_scale, quantize(x, "nvfp4").global_scale.view(1)]

    compiled = torch.compile(call_each, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (300, 400):
        arguments = normal(rows, 64, device=device), torch.tensor([44, 200], device=device)
        with torch.compiler.set_stance("default" if rows == 300 else "fail_on_recompile"):
            assert_all_same_bits(compiled(*arguments), call_each(*arguments))


def test_a_quantized_tensor_crosses_an_exported_program():
    class Layer(torch.nn.Module):
        def forward(self, w2):
            return quantize(moefuse.grouped_mlp(**arguments | {"w2": w2}), "mxfp4")

    arguments = prequantize(CASE.make("cpu"), w1="nvfp4", w2="nvfp4")
    program = torch.export.export(Layer(), (arguments["w2"],))
    w2 = make("nvfp4", *arguments["w2"].shape)
    assert_same_tensor(program.module()(w2), Layer()(w2))


def test_precompile_builds_the_kernels_for_packed_weights():
    arguments = SMALL.make("meta")
    arguments |= {name: make("mxfp4", *arguments[name].shape).to("meta") for name in ("w1", "w2")}
    report = moefuse.precompile(moefuse.grouped_mlp, **arguments, target="sm_90a")
    assert count_packed_linears(report) == 2
    assert all(kernel.cached is not None for kernel in report.kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["mxfp8", "nvfp4", "weights"])
def test_training_in_a_cuda_graph(kind):
    def step():
        y = moefuse.grouped_mlp(**arguments)
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]

    arguments, dy = make_training_arguments(kind, "cuda"), make_output_gradient(CASE, "cuda")
    if kind == "nvfp4":
        arguments["recipe"] = kind
    names = ("x",) if kind == "weights" else ("x", "w1", "w2")
    leaves = [arguments[name].requires_grad_() for name in names]
    graph, captured = capture_step(step)
    arguments["group_sizes"].copy_(torch.tensor([129, 3, 0, 1]))
    torch.manual_seed(5)
    graph.replay()
    torch.manual_seed(5)
    assert_all_same_bits(captured, first := step())
    # Each replay draws a new seed.
    graph.replay()
    assert torch.equal(captured[1], first[1]) == (kind != "nvfp4")


# Modules


@pytest.mark.parametrize("kind", ["mxfp8", "nvfp4"])
def test_modules_train_like_the_function(device, kind):
    arguments = make_training_arguments(kind, device)
    mlp = make_mlp(arguments, arguments["recipe"], arguments["recipe"], delay_wgrad_compute=True)
    assert_same(train_delayed(mlp, arguments, CASE), train(arguments))


def test_layers_with_different_seeds_are_compiled_apart():
    def is_fused(*seeds):
        mlp = make_mlp(arguments, *(Recipe.named("nvfp4", seed=seed) for seed in seeds))
        with torch.no_grad():
            return moefuse.explain(call_mlp, mlp, arguments, target="sm_90a").ir.count("-----") == 0

    arguments, tensor = CASE.make("cpu"), torch.tensor(1)
    assert is_fused(None, None) and is_fused(1000, 1000) and is_fused(tensor, tensor)
    assert not (is_fused(1, 2) or is_fused(None, 1) or is_fused(tensor, tensor.clone()))


def test_fp4_weights_are_buffers_that_no_cast_touches(device):
    arguments = make_training_arguments("weights", "cpu")
    blanks = {"w1": make("nvfp4", 4, 256, 256), "w2": make("mxfp4", 4, 256, 128)}
    state, mlp = make_mlp(arguments).state_dict(), copy.deepcopy(make_mlp(blanks))
    assert [key[2:] for key in state] == [
        *("weight", "weight_scale", "weight_scale_2"),
        *("weight", "weight_scale"),
    ]
    mlp.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"2\.weight_scale is .*e8m0fnu in the module, but"):
        mlp.load_state_dict(state | {"2.weight_scale": state["2.weight_scale"].view(torch.uint8)})
    mlp.to(device, torch.bfloat16)
    arguments = _pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments)
    want = moefuse.grouped_mlp(**arguments)
    assert torch.equal(call_mlp(mlp, arguments), want)
    compiled = torch.compile(call_mlp, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(mlp, arguments), want)


def test_a_layer_takes_a_weight_for_each_expert(device):
    linear = nn.GroupedLinear(3, 32, 16, bias=False, device=device, dtype=torch.bfloat16)
    weight, x = make("nvfp4", 3, 16, 32).to(device), normal(6, 32, device=device)
    linear.weight0, linear.weight1, linear.weight2 = split_experts(weight).tensors
    got = linear(x, torch.tensor([2, 2, 2], device=device)).float()
    want = (x.float().view(3, 2, 32) @ weight.dequantize().mT).flatten(0, 1)
    assert (got - want).norm() < 4e-3 * want.norm()
    linear.weight1 = make("mxfp4", 16, 32)
    assert [key for key in linear.state_dict() if "1" in key] == ["weight1", "weight1_scale"]
