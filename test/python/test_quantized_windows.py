"""FP8 windows and their gradients, against a float64 reference that quantizes as the IR does."""

import functools
import runpy

import pytest
import quantized_reference as quantized
import torch
import training
from cases import ROOT, run_python
from quantized_cases import (
    BLOCK,
    FUSION_LEVELS,
    WINDOWS,
    assert_same_results,
    list_faults,
    list_on_devices,
)

import moefuse

RECIPES = ["block", "row", "tensor", "static"]


@pytest.mark.parametrize(
    "device, name",
    list_on_devices(
        WINDOWS,
        [
            "block",
            "static",
            "block-pair-per-expert",
            "row-biased-transposed",
            "row-frozen-fp8-weights",
            "tensor-unary-f16",
            "block-fp8-input",
            "serve-block-interleave32",
        ],
    ),
)
def test_window(device, name):
    WINDOWS[name].check(device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["block", "tensor"])
def test_wgrads_last_panel_is_about_half_full(name):
    WINDOWS[name].but(sizes=(64, 65, 192, 193)).check("cuda")


def test_the_check_tells_recipes_apart():
    arguments, dy = BLOCK.make("cpu")
    want, sizes = BLOCK.expect(arguments, dy), BLOCK.case.sizes
    inputs, weights, gradients = quantized.RECIPES["fp8_block"]

    def find_wrong(got):
        return {fault.split(",")[0] for fault in list_faults(got, want, sizes)}

    assert not find_wrong(want)
    assert find_wrong(training.expect(BLOCK.case, arguments, dy)) >= {"y", "x", "w1", "w2"}
    other = (inputs, weights, gradients.but(power_of_two=True))
    assert find_wrong(BLOCK.expect(arguments, dy, recipe=other)) & {"y", "x", "w2"} == {"x", "w2"}


@pytest.mark.gpu
@pytest.mark.parametrize("level", ["partly", "unfused"])
@pytest.mark.parametrize("name", [*RECIPES, "block-partial-halves"])
def test_fusion_changes_no_bit(name, level):
    window = WINDOWS[name]
    arguments, dy = window.make("cuda")
    with moefuse.options(**FUSION_LEVELS[level]):
        got = window.check("cuda", arguments, dy, fused=False).result
    # The other gradients are sums whose order depends on the kernel.
    assert_same_results(got, window.run(arguments, dy), ["y", "x", "w1", "w2"])


@pytest.mark.parametrize("device, name", list_on_devices(RECIPES, ["block"]))
def test_inference_agrees_with_training(device, name):
    window = WINDOWS[name]
    arguments, dy = window.make(device)
    with torch.no_grad():
        inferred = window.run(arguments, dy)
    assert_same_results(window.run(arguments, dy), inferred)


@pytest.mark.parametrize("device, name", list_on_devices(RECIPES[:3], ["block"]))
def test_quantizing_beforehand_changes_no_bit(device, name):
    window = WINDOWS[name].but(trained=())
    arguments, dy = window.make(device)
    given = window.but(given=("x", "w1", "w2"))
    assert_same_results(given.run(arguments, dy), window.run(arguments, dy))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tiling", [f"128x{n}-cooperative-{cluster}" for n in (128, 256) for cluster in (1, 2)]
)
def test_every_tiling(tiling):
    window = BLOCK.but(activation="srelu", intermediate=384, hidden=384)
    with moefuse.options(_tiling=tiling):
        for input_scale in (1, 0.02):
            window.but(input_scale=input_scale).check("cuda")


@pytest.mark.parametrize(
    "device, name", list_on_devices(["block", "row", "block-delayed"], ["block-delayed"])
)
def test_gradients_accumulate_in_f32(device, name):
    window = WINDOWS[name.split("-")[0]].but(sizes=(0, 256, 1, 130), dead_rows=3)
    arguments, dy = window.make(device)
    options = {"bias": False, "device": device, "dtype": torch.bfloat16}
    options |= {"accumulate_into_main_grad": True, "delay_wgrad_compute": "delayed" in name}
    options |= {"single_grouped_weight": True, "recipe": window.recipe}
    first, _, second = mlp = moefuse.nn.Sequential(
        moefuse.nn.GroupedLinear(4, 256, 256, **options),
        moefuse.nn.ScaledSwiGLU(),
        moefuse.nn.GroupedLinear(4, 128, 256, **options),
    )
    layers = {"w1": first, "w2": second}
    for key, layer in layers.items():
        layer.weight = torch.nn.Parameter(arguments[key].detach())
        layer.weight.main_grad = torch.full(layer.weight.shape, 3.0, device=device)

    x, sizes, scale = (arguments[key] for key in ("x", "group_sizes", "row_scale"))
    for _ in range(2):
        y = mlp(x, sizes, scale, sizes)
        gradients = torch.autograd.grad(y, [x, scale], dy)
        for layer in layers.values():
            layer.backward_dw()
    got = {"y": y.detach(), "x": gradients[0], "row_scale": gradients[1]}
    got |= {key: (layer.weight.main_grad - 3) / 2 for key, layer in layers.items()}
    window.assert_matches(got, arguments, dy)
    assert (got["w1"] != got["w1"].bfloat16())[1].float().mean() > 0.9


def test_gradients_accumulate_in_bf16(device):
    """The wgrad's 384 columns make a wide tile and a narrow one, and its rows end within a box."""
    torch.manual_seed(0)
    like = {"device": device, "dtype": torch.bfloat16}
    sizes = torch.tensor([0, 256, 1, 130], device=device)
    x, dy = torch.randn(390, 384, **like), torch.randn(390, 208, **like)
    options = {"bias": False, "single_grouped_weight": True, "recipe": "fp8_block", **like}
    plain = moefuse.nn.GroupedLinear(4, 384, 208, **options)
    plain(x, sizes).backward(dy)
    layer = moefuse.nn.GroupedLinear(4, 384, 208, accumulate_into_main_grad=True, **options)
    before = torch.randn_like(layer.weight)
    layer.weight.main_grad = before.clone()
    layer(x, sizes).backward(dy)

    gradient = plain.weight.grad.float()
    assert gradient[1].std() > 10
    error = (layer.weight.main_grad - (before + gradient)).abs()
    assert (error <= 2**-7 * (before.abs() + gradient.abs())).all()
    assert torch.equal(layer.weight.main_grad[0], before[0])


@pytest.mark.gpu
@pytest.mark.parametrize("width", [32, 256])
def test_the_training_example_learns_as_in_bf16(width):
    arguments = "--device", "cuda", "--recipe", "fp8_block", "--width", width
    output, _ = run_python(ROOT / "examples" / "train_moe.py", *arguments, OMP_NUM_THREADS=1)
    print(output)
    first, *_, last = ([*map(float, line.split()[1:])] for line in output.splitlines()[2:])
    assert last[0] < 0.6 * first[0]
    assert last[0] != last[1]
    assert last[0] == pytest.approx(last[1], rel=0.02)


def test_the_examples_loss_tells_good_gradients_from_bad(device):
    example = runpy.run_path(ROOT / "examples" / "train_moe.py")

    def train(recipe):
        torch.manual_seed(0)
        run = functools.partial(example["run_moefuse"], recipe=recipe)
        return sum(example["train"](example["MoE"](32).to(device), run, 200, device)[-20:])

    # Under so large a scale, most gradients flush to zero.
    coarse = moefuse.Format.named("fp8_1x128", min_scale=0.05)
    good, bad = train("fp8_block"), train(moefuse.Recipe.named("fp8_block", gradient=coarse))
    assert good == pytest.approx(bf16 := train(None), rel=0.02)
    assert bad > 1.02 * bf16
