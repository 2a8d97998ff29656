"""One small run of each kind of kernel, for compute-sanitizer.

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m pytest -m sanitize

Without PyTorch's cache each tensor is an allocation of its own, whose bounds the tool knows. For
the same reason these tests put no fence around results, and keep the reference off the GPU.
"""

import pytest
import reference
import torch
import training
from backend_cases import Plain
from cases import EVERYTHING, TILINGS, Case
from layer_cases import LAYER, SERVE, in_masked_layout

import moefuse

pytestmark = [pytest.mark.gpu, pytest.mark.sanitize]

# The last group ends within a tile, at the end of the tensor.
RAGGED = Case(sizes=(1, 0, 129, 67), hidden=136, intermediate=72)
CASES = [
    RAGGED.but(b1=True, b2=True),
    RAGGED.but(interleave=1, dead_rows=70, **EVERYTHING),
    RAGGED.but(two_weights=True, dtype=torch.float16, sizes_dtype=torch.int32),
    RAGGED.but(activation="srelu", scale_dtype=torch.bfloat16, dead_rows=1),
]


def check(case, fused):
    report = moefuse.explain(moefuse.grouped_mlp, **case.make("cuda"))
    assert report.fused == fused
    reference.assert_close(report.result, case.expect(case.make("cpu")), case.sizes)


@pytest.mark.parametrize("index, tiling", list(enumerate(TILINGS)))
def test_fused(index, tiling):
    with moefuse.options(_tiling=tiling):
        check(CASES[index % len(CASES)], fused=True)


def test_unfused():
    check(RAGGED.but(interleave=3, dead_rows=3), fused=False)
    with moefuse.options(_fuse=False):
        check(RAGGED, fused=False)


def check_backward(case):
    def prepare(device):
        return training.make_trainable(case, device), training.make_output_gradient(case, device)

    got = training.differentiate(*prepare("cuda"))
    training.assert_matches(case, got, training.expect(case, *prepare("cpu")))


@pytest.mark.parametrize("index, tiling", list(enumerate(TILINGS)))
def test_backward(index, tiling):
    with moefuse.options(_tiling=tiling):
        check_backward(CASES[index % len(CASES)])


def test_backward_unfused():
    with moefuse.options(_fuse=False):
        check_backward(CASES[0].but(dead_rows=3))


@pytest.mark.parametrize(
    "case",
    [
        CASES[0],
        RAGGED.but(hidden=101, intermediate=35, interleave=5, dead_rows=3, **EVERYTHING),
        RAGGED.but(activation="srelu", hidden=7, intermediate=1, dtype=torch.float32),
    ],
    ids=["aligned", "odd", "f32"],
)
def test_portable(case):
    with moefuse.options(backend="portable"):
        check_backward(case)


def test_main_gradients_of_separate_experts():
    like = {"device": "cuda", "dtype": torch.bfloat16}
    layer = moefuse.nn.GroupedLinear(4, 136, 72, accumulate_into_main_grad=True, **like)
    weights = [getattr(layer, f"weight{expert}") for expert in range(4)]
    for weight in weights:
        weight.main_grad = torch.full((72, 136), 3.0, device="cuda")
    y = layer(torch.ones(sum(RAGGED.sizes), 136, **like), torch.tensor(RAGGED.sizes, device="cuda"))
    y.backward(torch.ones_like(y))
    found = [weight.main_grad.cpu().unique().tolist() for weight in weights]
    assert found == [[3 + size] for size in RAGGED.sizes]


@pytest.mark.parametrize("sizes", [(64, -1, 64, 64), (197,) * 4])
def test_bad_sizes(sizes):
    arguments = RAGGED.make("cuda") | {"group_sizes": torch.tensor(sizes, device="cuda")}
    y = moefuse.grouped_mlp(**arguments).cpu()
    with pytest.raises(ValueError, match="size"):
        moefuse.check_errors()
    assert not y.any()


def move_to_cpu(results):
    return {name: tensor.cpu() for name, tensor in results.items()}


@pytest.mark.parametrize(
    "layer, fold",
    [
        (LAYER.but(tokens=131, b2=False), "always"),
        (LAYER.but(tokens=131, b2=False), "never"),
        (SERVE.but(tokens=3), "auto"),
    ],
    ids=["folded", "unfolded", "decode"],
)
def test_experts(layer, fold):
    arguments, dy = layer.make("cuda")
    with moefuse.options(_fold_gathers=fold):
        layer.assert_matches(move_to_cpu(layer.bind(arguments)(dy)), *layer.make("cpu"))


def test_masked():
    window = Plain(case=Case(sizes=(1, 0, 67, 131), b1=True, b2=True))
    arguments, dy = window.make("cuda")
    got = window.bind(arguments, in_masked_layout(131))(dy)
    window.assert_matches(move_to_cpu(got), *window.make("cpu"))
