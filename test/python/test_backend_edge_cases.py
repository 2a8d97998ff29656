"""Inputs that have broken other libraries, in both passes, on every backend and in every format.

The tests of one setting share their kernels. `--dist loadgroup` gives them to one worker.
"""

import contextlib
import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import quantized_reference as quantized
import reference
import torch
import torch.nn.functional as F
import training
from backend_cases import CUDNN_FEATURES, Plain, get_field
from cases import (
    RAGGED,
    SPARSE_GROUPS,
    forbid_syncs,
    list_launched,
    misalign,
    poisoned_allocations,
)
from layer_cases import SERVE, Layer, run_twice
from quantized_cases import WINDOWS, assert_same_bits, assert_same_results, list_faults
from setting_cases import FORMATS, SETTINGS, Setting, call_with_bad_sizes
from test_quantized_mlp_api import call_mlp, make_mlp
from torch.utils import checkpoint

import moefuse

#: Row 44 is alone in its group, and no group ends at a block's edge.
UNEVEN = (44, 1, 31, 180)
WEIGHTS, BY_ROW = ("w1", "w2"), {"y", "x", "row_scale"}


def on(*names, where=lambda setting: True, worker=None):
    """Gives a test each of these settings, by default all."""
    parameters = []
    for name in names or SETTINGS:
        if where(setting := Setting.named(name)):
            marks = [pytest.mark.gpu, pytest.mark.xdist_group(worker or name)]
            parameters.append(pytest.param(setting, id=name, marks=marks * is_on_gpu(setting)))
    return pytest.mark.parametrize("setting", parameters)


def is_on_gpu(setting):
    return setting.device == "cuda"


def synchronize(device):
    if device == "cuda":
        torch.cuda.synchronize()


def explain_for_hopper(window, bind):
    arguments, dy = window.make("cpu")
    with moefuse.options(_features=CUDNN_FEATURES):
        return moefuse.explain(bind(arguments), dy, target="sm_90a")


@pytest.mark.parametrize("name", [name for name in SETTINGS if not name.startswith("cpu")])
def test_a_setting_gets_its_backend(name):
    setting = Setting.named(name)
    report = explain_for_hopper(setting.window, setting.bind)
    linears = [kernel for kernel in report.kernels if get_field(kernel, "kind") == "linear"]
    backend = "hopper" if setting.backend == "decode" else setting.backend
    assert [kernel.backend for kernel in linears[:2]] == [backend] * 2
    # The other backends leave quantizers, and cuDNN most activations, to kernels of their own.
    assert report.fused or backend == "cudnn" or (backend == "portable" and setting.window.recipe)


@on(where=lambda setting: setting.backend == "decode")
def test_the_decode_settings_decode(setting):
    arguments, _ = setting.but(sizes=(128, 128, 0, 128), dead_rows=256).make()
    forward = setting.bind(arguments, lambda **given: setting.function(**given).detach())
    assert list_launched(functools.partial(forward, None)).count("moefuse_decode") == 2


# Groups


@on()
def test_empty_experts(setting):
    """The check takes nothing but zeros for their gradients, and for dead rows."""
    for sizes, dead_rows in SPARSE_GROUPS:
        print(f"sizes {sizes}, and {dead_rows} dead rows")
        setting.but(sizes=sizes, dead_rows=dead_rows).check()


@on(
    *("cpu-bf16", "hopper-bf16", "hopper-fp8_tensor", "hopper-nvfp4"),
    *("portable-bf16", "portable-fp8_block", "cudnn-bf16"),
)
def test_an_empty_expert_adds_nothing_to_a_preset_gradient(setting):
    for sizes in ((0, 256, 0, 128), (0, 0, 0, 384)):
        arguments, dy = setting.but(sizes=sizes).make()
        recipe = setting.window._make_recipe(setting.device)
        mlp = make_mlp(arguments, recipe, recipe, accumulate_into_main_grad=True)
        weights = {"w1": mlp[0].weight, "w2": mlp[2].weight}
        for weight in weights.values():
            weight.main_grad = torch.full(weight.shape, 3.0, device=setting.device)
        frozen = {name: arguments[name].detach() for name in WEIGHTS}
        with poisoned_allocations():
            got = setting.bind(arguments | frozen, lambda mlp=mlp, **a: call_mlp(mlp, a))(dy)
        added = {name: weight.main_grad - 3 for name, weight in weights.items()}
        assert not any(value[arguments["group_sizes"] == 0].any() for value in added.values())
        setting.window.assert_matches(got | added, arguments, dy)


@on()
def test_the_tail_is_zero_and_changes_nothing(setting):
    setting = setting.but(sizes=(128, 128, 0, 128), dead_rows=256)
    arguments, dy = setting.make()
    got = run_twice(setting.bind(arguments), dy, fused=None).result
    cut = {name: arguments[name].detach()[:384].requires_grad_() for name in ("x", "row_scale")}
    for name in BY_ROW:
        assert not got[name][384:].any(), name
        got[name] = got[name][:384]
    assert_same_results(got, setting.run(arguments | cut, dy[:384]))


@on()
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (44, 1, 0, 31)], ids=["single", "idle"])
def test_dead_rows_and_idle_experts_affect_nothing(setting, sizes):
    arguments, dy = setting.but(sizes=sizes, dead_rows=140).make()
    results = []
    for filler in (0, math.nan, math.inf, 3e38):
        for tensor in (arguments["x"], arguments["row_scale"], dy):
            tensor.detach()[sum(sizes) :] = filler
        for name in WEIGHTS:
            arguments[name].detach()[arguments["group_sizes"] == 0] = filler
        with poisoned_allocations():
            results.append(setting.run(arguments, dy))
        print(f"filled with {filler}")
        assert_same_results(results[-1], results[0])
    assert all(value.isfinite().all() and value.any() for value in results[0].values())


@on(where=lambda setting: setting.window.recipe not in (None, "fp8_tensor"))
def test_no_scale_block_spans_groups(setting):
    arguments, dy = setting.but(sizes=UNEVEN).make()
    before = setting.run(arguments, dy)
    arguments["x"].detach()[44] *= 1e4
    dy[44] *= 1e4
    for name, after in setting.run(arguments, dy).items():
        lone = 44 if name in BY_ROW else 1
        assert not torch.equal(after[lone], before[name][lone]), name
        after[lone] = before[name][lone]
        assert_same_bits(name, after, before[name])


@on(where=lambda setting: not setting.is_routed)
def test_bad_sizes(setting):
    arguments, dy = setting.make()
    for sizes in ((128, -1, 128, 128), (256,) * 4):
        bad = arguments | {"group_sizes": torch.tensor(sizes, device=setting.device)}
        with poisoned_allocations():
            if is_on_gpu(setting):
                got = setting.bind(bad, call_with_bad_sizes)(dy)
                assert [name for name in got if got[name].any()] == []
            else:
                with pytest.raises(ValueError, match="size"):
                    setting.run(bad, dy)
    moefuse.check_errors()
    setting.check(arguments, dy)


# Values


@on()
def test_zero_and_tiny_blocks(setting):
    arguments, dy = setting.but(sizes=(44, 1, 0, 31)).make()
    x, w1, w2 = (arguments[name].detach() for name in ("x", *WEIGHTS))
    x[5], x[6, :128], dy[7], w1[0, :128, 128:], w2[3, 128:] = 0, 1e-38, 0, 0, 0
    got = setting.check(arguments, dy)
    assert not got["y"][5].any() and not got["x"][7].any() and not got["y"][45:, 128:].any()

    zeros = setting.run(arguments, torch.zeros_like(dy))
    assert [name for name in zeros if zeros[name].any()] == ["y"]
    x.zero_()
    assert [name for name, value in setting.run(arguments, dy).items() if value.any()] == []


@on(where=lambda setting: is_on_gpu(setting) or not setting.is_routed)
def test_nan_passes_a_clamp_to_its_row_and_its_expert_alone(setting):
    clamped = "srelu" if setting.format == "unary" else "clamped_qgeglu_defaults"
    setting = setting.but(sizes=(44, 1, 0, 31), activation=clamped)
    for poisoned in ("x", "dy"):
        arguments, dy = setting.make()
        {"x": arguments["x"].detach(), "dy": dy}[poisoned][50, 17] = math.nan
        got = setting.run(arguments, dy)
        want = {name: [50] if name in BY_ROW else [3] for name in got}
        want |= {"y": []} if poisoned == "dy" else {}
        assert {name: training.find_non_finite(got[name]) for name in got} == want, poisoned


@on(
    *("cpu-fp8_tensor", "hopper-fp8_tensor", "decode-fp8_tensor-experts"),
    *("portable-fp8_tensor", "cudnn-fp8_tensor"),
)
def test_an_activation_saturates_in_fp8(setting):
    """Both linears are the identity, so each row's result is its scale, as E4M3 holds it."""
    values, codes = [98, 448, 464, 465, 1e4, -1e4], [96, 448, 448, 448, 448, -448]
    sizes = torch.tensor(setting.pad((2, 4)), device=setting.device)
    like = {"dtype": torch.float16, "device": setting.device}
    x, identity = torch.ones(6, 128, **like), torch.eye(128, **like).repeat(len(sizes), 1, 1)
    one = torch.ones(1, device=setting.device)
    with setting.options():
        y = setting.function(
            x,
            w1=identity,
            w2=identity,
            group_sizes=sizes,
            row_scale=one.new_tensor(values),
            activation=moefuse.activations.ReLU(),
            recipe=moefuse.Recipe.named("fp8_tensor", input_scale=one, activation_scale=one),
        )
    assert y.tolist() == [[code] * 128 for code in codes]


@on(where=lambda setting: setting.format == "fp8_tensor")
def test_gradients_are_read_as_e5m2(setting):
    window = (setting := setting.but(sizes=(64,) * 4)).window
    arguments, dy = setting.make()
    # Beside the other experts' gradients, E4M3 would flush these to zero.
    dy[:64] *= 1e-6
    got, plain = setting.check(arguments, dy), training.expect(window.case, arguments, dy)
    for name in WEIGHTS:
        norms = [each[name].double().norm(dim=(1, 2)) for each in (got, plain)]
        torch.testing.assert_close(*norms, rtol=0.03, atol=0)
    misread = window.expect(arguments, dy, recipe=(quantized.FORMATS["fp8_tensor"],) * 3)
    assert not misread["w1"][0].any()
    assert list_faults(misread, window.expect(arguments, dy), window.case.sizes)


# Shapes and addresses


@on()
def test_misaligned_pointers_on_a_warm_call(setting):
    arguments, dy = setting.make()
    want = setting.run(arguments, dy)
    shifted = training.map_floats(misalign, arguments)
    got = setting.check(shifted | {"group_sizes": misalign(arguments["group_sizes"])}, misalign(dy))
    # A portable kernel reads misaligned rows in place, and sums a row in another order.
    assert_same_results(got, want, want.keys() - {"row_scale"})


@on("cpu-fp8_block", "auto-bf16", "auto-bf16-experts", "auto-fp8_block", "auto-mxfp8")
@pytest.mark.parametrize("hidden, intermediate", [(100, 72), (7, 1)])
def test_widths_that_hopper_declines(setting, hidden, intermediate):
    setting = setting.but(sizes=RAGGED, dead_rows=3, hidden=hidden, intermediate=intermediate)
    setting.check()
    assert "hopper declines" in str(explain_for_hopper(setting.window, setting.bind))


@on("hopper-bf16-experts", "hopper-mxfp8-experts")
@pytest.mark.parametrize("hidden, intermediate", [(2880, 2880), (256, 192)])
def test_widths_that_end_within_a_tile(setting, hidden, intermediate):
    """The first groups are small enough to decode."""
    for sizes in ((3, 17), (131, 260)):
        setting.but(sizes=sizes, hidden=hidden, intermediate=intermediate, trained=()).check()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name, tile, trained",
    [
        ("portable-bf16", "160x128", ()),
        ("portable-bf16", "128x256", training.DIFFERENTIABLE),
        ("portable-fp8_block", "128x128", training.DIFFERENTIABLE),
    ],
    ids=["bf16-160x128", "bf16-128x256", "fp8_block-128x128"],
)
def test_the_portable_tilings_that_are_no_default(name, tile, trained):
    with moefuse.options(_tiling=f"{tile}-cooperative-1"):
        for input_scale in (1, 0.02):
            Setting.named(name).but(sizes=RAGGED, input_scale=input_scale, trained=trained).check()


@pytest.fixture
def _returning_memory():
    yield
    torch.cuda.empty_cache()


@pytest.mark.usefixtures("_returning_memory")
@on(
    *("hopper-bf16", "hopper-bf16-experts", "hopper-mxfp8", "portable-bf16", "cudnn-bf16"),
    worker="large",
)
def test_intermediates_beyond_32_bit_offsets(setting):
    check_repeated_rows(setting.but(hidden=128, intermediate=2048))


@pytest.mark.usefixtures("_returning_memory")
@on("hopper-fp8_block", "portable-fp8_block", worker="large")
def test_codes_beyond_32_bit_offsets(setting):
    check_repeated_rows(setting.but(activation="srelu", hidden=128, intermediate=4096))


@pytest.mark.usefixtures("_returning_memory")
@on("hopper-bf16", worker="large")
def test_standalone_kernels_beyond_32_bit_offsets(setting):
    with moefuse.options(_fuse=False):
        check_repeated_rows(setting.but(hidden=128, intermediate=2048))


def check_repeated_rows(setting, repeats=(1024, 1024, 1025, 1024)):
    """Each expert's 128 rows repeat. So do their results, and the weights' gradients add up."""
    small, dy = setting.make()
    want = setting.check(small, dy)
    repeats = torch.tensor(repeats, device=setting.device)
    index = torch.arange(512, device=setting.device).view(4, 128)
    index = index.repeat_interleave(repeats, dim=0).flatten()
    large = small | {n: small[n].detach()[index].requires_grad_() for n in ("x", "row_scale")}
    got = setting.run(large | {"group_sizes": 128 * repeats}, dy[index])
    sizes = (128 * repeats).tolist()
    for name, value in want.items():
        value = value[index] if name in BY_ROW else value.double() * repeats[:, None, None]
        if name == "y":
            reference.assert_close(got[name], value, sizes)
        else:
            reference.assert_gradient_close(name, got[name], value.double(), sizes, dy.dtype)


@pytest.mark.usefixtures("_returning_memory")
@on(
    *("cpu-bf16", "hopper-bf16", "hopper-fp8_block", "portable-bf16", "cudnn-bf16"),
    # 200 rows are few enough for 513 experts to decode.
    "hopper-bf16-experts",
    worker="large",
)
def test_weights_beyond_32_bit_offsets(setting):
    """The last of 513 experts starts at element 2³¹. The CPU never touches the others' memory."""
    trained = training.DIFFERENTIABLE if is_on_gpu(setting) else ("x", "row_scale")
    rows = 200 if is_on_gpu(setting) else 3
    setting = setting.but(sizes=(rows,), hidden=1024, intermediate=2048, trained=trained)
    arguments, dy = setting.make()
    large = arguments | {"group_sizes": F.pad(arguments["group_sizes"], (512, 0))}
    for name in WEIGHTS:
        large[name] = arguments[name].new_empty(513, *arguments[name].shape[1:])
        if is_on_gpu(setting):
            large[name].fill_(math.nan)
        large[name][-1] = arguments[name].detach()[0]
        large[name].requires_grad_(name in trained)
    got = setting.run(large, dy)
    for name in got.keys() - BY_ROW:
        assert not got[name][:-1].any(), name
        got[name] = got[name][-1:]
    setting.window.assert_matches(got, arguments, dy)


# Streams, graphs and the host


def on_a_new_stream(device):
    return torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext()


@on()
def test_new_threads_call_at_once_on_their_own_streams(setting):
    inputs = [setting.but(sizes=(40 + n, 3, 0, 90), seed=n).make() for n in range(3)]
    calls = [functools.partial(setting.bind(arguments), dy) for arguments, dy in inputs]
    synchronize(setting.device)

    def work(call):
        with on_a_new_stream(setting.device):
            return [call() for _ in range(10 if is_on_gpu(setting) else 2)]

    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(work, calls))
    synchronize(setting.device)
    for call, outputs in zip(calls, results, strict=True):
        want = call()
        for got in outputs:
            assert_same_results(got, want)


@on(where=is_on_gpu)
def test_graph_replay(setting):
    """A capture also fails if the call waits for the GPU, or uses the default stream."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # Autograd ties each leaf to the stream of its first use.
    with torch.cuda.stream(stream):
        arguments, dy = setting.make()
        call = setting.bind(arguments)
        call(dy)
        with torch.cuda.graph(graph, stream=stream):
            captured = call(dy)
        larger = setting.run(*setting.but(sizes=(2048,) * 4).make())
        snapshot = {name: tensor.clone() for name, tensor in larger.items()}
        for sizes in ((300, 0, 12, 100), (0, 0, 0, 512)):
            arguments["group_sizes"].copy_(torch.tensor(setting.pad(sizes)))
            # The maxima fall, so any left from the last replay would show.
            arguments["x"].detach().mul_(-0.7)
            dy.mul_(0.3)
            graph.replay()
            assert_same_results(captured, setting.check(arguments, dy))
        assert_same_results(larger, snapshot)


def route_2048_tokens(format):
    return Layer(FORMATS[format], experts=16, top_k=8, tokens=2048).but(b1=True, b2=True)


REPEATED = {
    **{
        name: route_2048_tokens(name.partition("-")[2])
        for name in (
            *("hopper-bf16", "hopper-fp8_block", "hopper-fp8_tensor", "hopper-nvfp4"),
            *("portable-bf16", "portable-fp8_block", "cudnn-bf16"),
        )
    },
    "hopper-decode": SERVE.but(tokens=16),
    # These fill the ring of stages many times for each tile.
    **{f"hopper-deep-{name}": WINDOWS[f"{name}-large"] for name in ("block", "row", "tensor")},
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", REPEATED)
def test_results_repeat_beside_a_competing_stream(name):
    """The other stream runs large matmuls, and the same call."""
    subject = REPEATED[name]
    arguments, dy = subject.make("cuda")
    call = functools.partial(subject.bind(arguments), dy)
    noise, competitor = torch.randn(2048, 2048, device="cuda"), torch.cuda.Stream()
    with moefuse.options(backend=name.partition("-")[0]):
        results = [call()]
        torch.cuda.synchronize()
        for _ in range(50):
            with torch.cuda.stream(competitor):
                noise @ noise
                results.append(call())
            results.append(call())
        torch.cuda.synchronize()
    subject.assert_matches(results[0], arguments, dy)
    for got in results:
        training.assert_same(got, results[0])


@on(
    *("cpu-bf16-experts", "hopper-bf16-experts", "hopper-nvfp4-experts", "decode-bf16-experts"),
    *("cpu-nvfp4", "hopper-nvfp4", "portable-bf16", "portable-nvfp4", "cudnn-bf16"),
)
def test_two_checkpointed_and_compiled_layers(setting):
    def stack(wrap):
        def two_layers(x, **rest):
            def layer(x):
                return setting.function(x, **rest)

            return wrap(layer, wrap(layer, x))

        return two_layers

    def run(setting, function):
        torch.manual_seed(3)
        return setting.bind(arguments, function)(dy)

    setting = setting.but(sizes=UNEVEN)
    arguments, dy = setting.make()
    plain = stack(lambda layer, x: layer(x))
    checkpointed = stack(functools.partial(checkpoint.checkpoint, use_reentrant=False))
    variants = [setting]
    if setting.format == "nvfp4":
        # Without a seed each layer draws its own, which recomputation must draw again.
        variants = [setting.but(seed=seed) for seed in (None, torch.tensor([7], device=dy.device))]
    for each in variants:
        torch.compiler.reset()
        compiled = torch.compile(checkpointed, backend="aot_eager", fullgraph=True)
        # With this on, a GPU draws what it will recompute from generators of the graph's own.
        with torch._functorch.config.patch(graphsafe_rng_functionalization=False):
            assert_same_results(run(each, compiled), run(each, plain))


@on("hopper-bf16", "hopper-bf16-experts", "portable-bf16", "cudnn-bf16")
def test_launches_and_host_time_do_not_grow_with_experts(setting):
    def time_call():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    launches, seconds = [], []
    for experts in (8, 64, 256):
        narrow = setting.but(sizes=(8192 // experts,) * experts, hidden=64, trained=())
        arguments, dy = narrow.make()
        call = functools.partial(narrow.bind(arguments), dy)
        launches.append(len(list_launched(call)))
        seconds.append(min(time_call() for _ in range(100)))
    assert launches == launches[:1] * 3
    # A microsecond for each expert would exceed this.
    assert seconds[2] < 2 * seconds[0], seconds


def store_up_transposed(w1, **arguments):
    return moefuse.grouped_mlp(w1=(w1[0], w1[1].mT.contiguous().mT), **arguments)


_SERVED = Plain(trained=())
#: Each breaks one condition of fusion, and is named by words of the reason.
OBSTACLES = {
    "interleave": ("hopper", _SERVED.but(interleave=24, intermediate=192), moefuse.grouped_mlp),
    "transposed": ("hopper", _SERVED.but(two_weights=True), store_up_transposed),
    "gate and up": ("cudnn", _SERVED, moefuse.grouped_mlp),
    "bias": ("portable", Plain().but(b1=True), moefuse.grouped_mlp),
    "not decoded": (
        "auto",
        FORMATS["mxfp4_weights"].but(out=100, trained=()),
        moefuse.grouped_mlp,
    ),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_no_fallback_is_silent(device, reason):
    backend, window, function = OBSTACLES[reason]
    bind = functools.partial(window.bind, function=function)
    with moefuse.options(backend=backend):
        report = explain_for_hopper(window, bind)
        assert not report.fused
        assert [r for r in report.remarks if r.kind == "missed" and reason in r.message], report
        with moefuse.options(strict=True), pytest.raises(ValueError, match=reason):
            explain_for_hopper(window, bind)
        if device == "cuda":
            arguments, dy = window.make(device)
            call = bind(arguments)
            with forbid_syncs(device):
                got = call(dy)
            window.assert_matches(got, arguments, dy)
