"""Inputs and execution contexts that have broken other libraries' FP8."""

import math
from unittest import mock

import pytest
import quantized_reference as quantized
import torch
import training
from cases import SPARSE_GROUPS, poisoned_allocations, repeat_beside_a_competing_stream
from quantized_cases import (
    BLOCK,
    TENSOR,
    WINDOWS,
    assert_same_bits,
    assert_same_results,
    list_faults,
    list_on_devices,
)

import moefuse
from moefuse import _capi

# These share their kernels, whatever the groups.
RECIPES = ["block", "row", "tensor"]
ON_GPU = pytest.mark.parametrize("name", RECIPES)
ON_BOTH = pytest.mark.parametrize("device, name", list_on_devices(RECIPES, RECIPES))


def prepare(name, device, **changes):
    window = WINDOWS[name].but(**{"sizes": (44, 1, 0, 31)} | changes)
    return window, *window.make(device)


@ON_BOTH
def test_empty_groups_and_dead_rows(device, name):
    for sizes, dead_rows in SPARSE_GROUPS:
        print(f"sizes {sizes}, and {dead_rows} dead rows")
        WINDOWS[name].but(sizes=sizes, dead_rows=dead_rows).check(device)


@ON_BOTH
def test_dead_rows_and_idle_experts_affect_nothing(device, name):
    window, arguments, dy = prepare(name, device, sizes=(1, 1, 0, 1), dead_rows=140)
    results = []
    for filler in (0, math.nan, math.inf, 3e38):
        for tensor in (arguments["x"], arguments["row_scale"], dy):
            tensor.detach()[3:] = filler
        for weight in (arguments["w1"], arguments["w2"]):
            weight.detach()[2] = filler
        with poisoned_allocations():
            results.append(window.run(arguments, dy))
        print(f"filled with {filler}")
        assert_same_results(results[-1], results[0])
    assert results[0]["w1"][3].any() and not results[0]["w1"][2].any()


@pytest.mark.parametrize("device, name", list_on_devices(["block", "row"], ["block", "row"]))
def test_no_block_spans_groups(device, name):
    window, arguments, dy = prepare(name, device, sizes=(44, 1, 31, 180))
    before = window.run(arguments, dy)
    arguments["x"].detach()[44] *= 1e4
    dy[44] *= 1e4
    for key, after in window.run(arguments, dy).items():
        lone = 1 if key in ("w1", "w2") else 44
        assert not torch.equal(after[lone], before[key][lone]), key
        after[lone] = before[key][lone]
        assert_same_bits(key, after, before[key])


@ON_BOTH
def test_zero_and_tiny_blocks(device, name):
    window, arguments, dy = prepare(name, device)
    x, w1, w2 = (arguments[key].detach() for key in ("x", "w1", "w2"))
    x[5], x[6, :128], dy[7], w1[0, :128, 128:], w2[3, 128:] = 0, 1e-38, 0, 0, 0
    got = window.check(device, arguments, dy).result
    assert not got["y"][5].any() and not got["x"][7].any() and not got["y"][45:, 128:].any()

    zeros = window.run(arguments, torch.zeros_like(dy))
    assert [key for key in zeros if zeros[key].any()] == ["y"]
    x.zero_()
    assert [key for key, value in window.run(arguments, dy).items() if value.any()] == []


def find_non_finite(tensor):
    return (~tensor.isfinite()).reshape(len(tensor), -1).any(1).nonzero().flatten().tolist()


@pytest.mark.parametrize(
    "device, name", list_on_devices([*RECIPES, "static", "block-gpt-oss"], [*RECIPES, "static"])
)
def test_nan_reaches_its_row_and_its_experts_weights_alone(device, name):
    for poisoned in ("x", "dy"):
        window, arguments, dy = prepare(name, device)
        {"x": arguments["x"].detach(), "dy": dy}[poisoned][50, 17] = math.nan
        found = {key: find_non_finite(value) for key, value in window.run(arguments, dy).items()}
        assert found["y"] == ([50] if poisoned == "x" else []), poisoned
        assert found["x"] == found["row_scale"] == [50], poisoned
        assert found["w1"] == found["w2"] == [3], poisoned


@pytest.mark.parametrize("device, name", list_on_devices([*RECIPES, "static"], ["static"]))
def test_a_loss_scaler_sees_infinity(device, name):
    window, arguments, dy = prepare(name, device)
    dy[50, 17] = math.inf
    got = window.run(arguments, dy)
    assert 50 in find_non_finite(got["x"])
    assert 3 in find_non_finite(got["w1"]) and 3 in find_non_finite(got["w2"])
    arguments["x"].detach()[20, 200] = -math.inf
    assert 20 in find_non_finite(window.run(arguments, dy)["y"])


def test_gradients_are_e5m2(device):
    window, arguments, dy = prepare("tensor", device, sizes=(64,) * 4)
    # Beside the other experts' gradients, E4M3 would flush these to zero.
    dy[:64] *= 1e-6
    got = window.check(device, arguments, dy).result
    plain = training.expect(window.case, arguments, dy)
    for key in ("w1", "w2"):
        norms = [each[key].double().norm(dim=(1, 2)) for each in (got, plain)]
        torch.testing.assert_close(*norms, rtol=0.03, atol=0)
    misread = TENSOR.expect(arguments, dy, recipe=(quantized.FORMATS["fp8_tensor"],) * 3)
    assert not misread["w1"][0].any()
    assert list_faults(misread, window.expect(arguments, dy), window.case.sizes)


def misalign(tensor):
    buffer = tensor.new_empty(tensor.numel() + 1)
    shifted = buffer.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor.detach())
    return shifted.detach().requires_grad_(tensor.requires_grad)


def test_misaligned_pointers_on_a_warm_call(device):
    window, arguments, dy = prepare("block", device)
    want = window.run(arguments, dy)
    assert_same_results(window.run(training.map_floats(misalign, arguments), misalign(dy)), want)


def test_the_strides_of_a_checkpoints_scales(device):
    window, arguments, dy = prepare("serve-block", device)
    want = window.run(arguments, dy)
    for restride in (lambda t: t.mT.contiguous().mT, lambda t: torch.stack([t, -t], -1)[..., 0]):
        given = {}
        for key in window.given:
            value = moefuse.quantize(arguments[key], "fp8_1x128" if key == "x" else "fp8_128x128")
            given[key] = moefuse.QuantizedTensor(value.data, restride(value.scale), value.format)
        assert_same_bits("y", moefuse.grouped_mlp(**arguments | given), want["y"])


def test_warm_calls_do_not_compile(device):
    window, arguments, dy = prepare("block", device)
    window.run(arguments, dy)
    with mock.patch("moefuse._plans.Program", wraps=_capi.Program) as compile_:
        for rows in range(0, 4097, 128 + 3) if device == "cuda" else (0, 1, 131):
            other = window.but(sizes=(rows // 2, 0, rows // 3, rows // 7), dead_rows=rows % 5)
            other.run(*other.make(device))
    assert compile_.call_count == 0


@pytest.mark.gpu
@ON_GPU
def test_bad_sizes(name):
    window, arguments, dy = prepare(name, "cuda", sizes=(128,) * 4)
    for sizes in ((128, -1, 128, 128), (256,) * 4):
        bad = arguments | {"group_sizes": torch.tensor(sizes, device="cuda")}
        with poisoned_allocations(), torch.no_grad():
            y = window.run(bad, dy)["y"].cpu()
        with pytest.raises(ValueError, match="size"):
            moefuse.check_errors()
        assert not y.any()


@pytest.mark.gpu
def test_many_experts():
    sizes = tuple((37 * expert) % 150 * (expert % 3 > 0) for expert in range(200))
    BLOCK.but(sizes=sizes, hidden=128, dead_rows=1).check("cuda")


@pytest.mark.gpu
@ON_GPU
def test_results_repeat_beside_a_competing_stream(name):
    window = WINDOWS[f"{name}-large"]
    arguments, dy = window.make("cuda")
    want = window.run(arguments, dy)
    for got in repeat_beside_a_competing_stream(lambda: window.run(arguments, dy), 50):
        assert_same_results(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*RECIPES, "static"])
def test_graph_replay(name):
    # Autograd remembers the stream on which it first met a leaf, so the two are the same here.
    window, stream, graph = WINDOWS[name], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        arguments, dy = window.make("cuda")
        call = window.bind(arguments)
        call(dy)
    torch.cuda.synchronize()
    # A capture fails if the call waits for the GPU.
    with torch.cuda.graph(graph, stream=stream):
        captured = call(dy)

    larger = window.run(*window.but(sizes=(2048,) * 4).make("cuda"))
    snapshot = {key: tensor.clone() for key, tensor in larger.items()}
    for sizes in ((300, 0, 12, 100), (0, 0, 0, 512)):
        arguments["group_sizes"].copy_(torch.tensor(sizes))
        # The maxima fall, so any left from the last replay would show.
        arguments["x"].detach().mul_(-0.7)
        dy.mul_(0.3)
        graph.replay()
        assert_same_results(captured, window.check("cuda", arguments, dy).result)
    assert_same_results(larger, snapshot)


@pytest.mark.gpu
def test_intermediates_beyond_32_bit_offsets():
    window = BLOCK.but(activation="srelu", sizes=(128,) * 4, hidden=128, intermediate=4096)
    small, dy = window.make("cuda")
    want = window.check("cuda", small, dy).result
    # Each expert's rows repeat. So do their gradients, and the weights' are that many times larger.
    repeats = torch.tensor([1024, 1024, 1025, 1024], device="cuda")
    blocks = torch.arange(4, device="cuda").repeat_interleave(repeats)
    index = (128 * blocks[:, None] + torch.arange(128, device="cuda")).flatten()
    large = small | {key: small[key].detach()[index].requires_grad_() for key in ("x", "row_scale")}
    got = window.run(large | {"group_sizes": 128 * repeats}, dy[index])
    assert_same_results(got, {key: want[key][index] for key in ("y", "x")})
    for key in ("w1", "w2"):
        scaled = want[key].float() * repeats[:, None, None]
        torch.testing.assert_close(got[key].float(), scaled, rtol=2e-2, atol=1)
    del got
    torch.cuda.empty_cache()
