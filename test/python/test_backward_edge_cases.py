"""Groups, gradients, buffers and execution contexts that have broken other libraries' backward."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import training
from cases import (
    EVERYTHING,
    SPARSE_GROUPS,
    Case,
    misalign,
    pad_rows,
    poisoned_allocations,
    spread,
)
from test_forward import SMALL
from training import assert_same, check, differentiate, make_output_gradient, make_trainable

import moefuse

BIASED = SMALL.but(b1=True, b2=True)


def prepare(case, device):
    return make_trainable(case, device), make_output_gradient(case, device)


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("sizes, dead_rows", SPARSE_GROUPS, ids=str)
def test_empty_groups_and_dead_rows(device, sizes, dead_rows, fuse):
    with moefuse.options(_fuse=fuse):
        check(BIASED.but(sizes=sizes, dead_rows=dead_rows), device, fused=fuse)


def test_many_experts(device):
    sizes = tuple((7 * expert + 3) % 5 for expert in range(200))
    check(BIASED.but(sizes=sizes, hidden=64, intermediate=64), device)


def test_a_single_group_is_a_dense_mlp(device):
    case = BIASED.but(sizes=(200,), dead_rows=0)
    arguments, dy = prepare(case, device)
    want = check(case, device, arguments).result
    assert_same(differentiate(arguments | {"group_sizes": None}, dy), want)
    with pytest.raises(ValueError, match=r"w1 must have shape \[experts=1,"):
        moefuse.grouped_mlp(**BIASED.make(device) | {"group_sizes": None})


@pytest.mark.parametrize("poisoned", ["x", "dy"])
@pytest.mark.parametrize(
    "case",
    [
        *(SMALL.but(activation=name) for name in ("clamped_qgeglu", "reglu", "srelu", "relu")),
        SMALL.but(activation=lambda gate, up: F.relu6(gate) * up.clamp(-1, 1)),
    ],
    ids=lambda case: getattr(case.activation, "__name__", case.activation),
)
def test_nan_reaches_its_row_and_its_experts_weights_alone(device, case, poisoned):
    arguments, dy = prepare(case, device)
    {"x": arguments["x"].detach(), "dy": dy}[poisoned][20, 17] = torch.nan
    got = differentiate(arguments, dy)
    found = {name: training.find_non_finite(value) for name, value in got.items()}
    assert found["w1"] == found["w2"] == [2]
    assert found["row_scale"] == [20]
    # ReLU's derivative is a constant on either side, so it may pass a finite gradient at NaN.
    assert found["x"] == [20] or (case.activation, poisoned) == ("relu", "x")


@pytest.mark.parametrize(
    "restride",
    [
        misalign,
        spread,
        lambda t: pad_rows(t, 3),
        lambda t: pad_rows(t, 8),
        lambda t: t.T.contiguous().T,
    ],
    ids=["misaligned", "every_other", "odd_padding", "aligned_padding", "column_major"],
)
def test_any_layout_of_the_incoming_gradient(device, restride):
    arguments, dy = prepare(BIASED, device)
    assert_same(differentiate(arguments, restride(dy)), differentiate(arguments, dy))


def test_a_gradient_of_stride_zero(device):
    arguments, dy = prepare(BIASED, device)
    want = check(BIASED, device, arguments, torch.ones_like(dy)).result
    report = moefuse.explain(lambda: moefuse.grouped_mlp(**arguments).sum().backward())
    assert_same(
        {n: t.grad for n, t in training.list_leaves(arguments).items()} | {"y": want["y"]}, want
    )
    assert [note.split()[0] for note in report.notes] == ["result0.grad"]


@pytest.mark.parametrize("case", [BIASED, SMALL.but(**EVERYTHING)], ids=["plain", "transposed"])
def test_misaligned_inputs(device, case):
    arguments, dy = prepare(case, device)
    shifted = training.map_floats(misalign, arguments)
    assert_same(differentiate(shifted, dy), differentiate(arguments, dy))


def test_saved_tensors_may_come_back_in_another_layout(device):
    case = SMALL.but(**EVERYTHING)
    arguments, dy = prepare(case, device)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.cpu().contiguous(), lambda t: t.to(device)
    ):
        got = differentiate(arguments, dy)
    assert_same(got, differentiate(arguments, dy))


def test_gate_and_up_as_views_of_one_weight(device):
    arguments, dy = prepare(SMALL, device)

    def split(w1, **rest):
        return moefuse.grouped_mlp(w1=(w1[:, 0::2], w1[:, 1::2]), **rest)

    want = training.expect(SMALL, arguments | {"interleave": 1}, dy)
    training.assert_matches(SMALL, differentiate(arguments, dy, split), want)


def test_backward_twice_and_its_errors(device):
    arguments, dy = prepare(BIASED, device)
    x, y = arguments["x"], moefuse.grouped_mlp(**arguments)
    first, second = (torch.autograd.grad(y, x, dy, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    with pytest.raises(NotImplementedError, match="no double backward"):
        torch.autograd.grad(y, x, dy, create_graph=True)
    arguments["w2"].detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward(dy)


def test_the_result_may_be_changed_in_place(device):
    arguments, dy = prepare(BIASED, device)
    got = differentiate(arguments, dy, lambda **given: moefuse.grouped_mlp(**given).neg_())
    assert torch.equal(got["w1"], differentiate(arguments, -dy)["w1"])


def test_inference_agrees_with_training(device):
    arguments = make_trainable(BIASED, device)
    with torch.no_grad():
        y = moefuse.grouped_mlp(**arguments)
    assert not y.requires_grad
    assert torch.equal(moefuse.grouped_mlp(**arguments), y)


def test_the_forward_calls_options_govern_backward(device):
    arguments, dy = prepare(BIASED, device)
    with moefuse.options(save_activations=True, _fuse=False):
        want = differentiate(arguments, dy)
        y = moefuse.grouped_mlp(**arguments)

    def run_backward():
        # No device has this backend and this target, so any use of them would raise.
        with moefuse.options(backend="hopper", _target="sm_80"):
            y.backward(dy)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(run_backward).result()
    assert_same({n: t.grad for n, t in training.list_leaves(arguments).items()} | {"y": y}, want)


def test_explain_reports_backward_and_runs_none_of_it_for_a_target():
    arguments = make_trainable(Case(), "meta")
    report = moefuse.explain(
        lambda: moefuse.grouped_mlp(**arguments).sum().backward(), target="sm_90a"
    )
    assert [remark.kind for remark in report.remarks] == ["passed", "passed"]
    assert training.list_launches(report) == ["groups", *["linear"] * 4, *["wgrad"] * 2]
    assert arguments["w1"].grad.shape == arguments["w1"].shape
    with torch.no_grad():
        assert len(moefuse.explain(moefuse.grouped_mlp, **arguments, target="sm_90a").kernels) == 3


def split_by_expert(arguments, names, restride=torch.clone):
    """Each in an allocation of its own, and not in ascending order."""

    def split(tensor):
        pieces = [
            restride(piece.detach()).detach().requires_grad_() for piece in tensor.unbind()[::-1]
        ]
        return moefuse.PerExpert(pieces[::-1])

    return arguments | training.map_floats(split, {n: arguments[n] for n in names})


def stack_gradients(value):
    if isinstance(value, moefuse.PerExpert):
        return torch.stack([tensor.grad for tensor in value.tensors])
    return value.grad


@pytest.mark.parametrize(
    "case, restride",
    [
        (BIASED, torch.clone),
        (SMALL.but(**EVERYTHING), torch.clone),
        (BIASED, misalign),
        (BIASED, spread),
    ],
    ids=["plain", "transposed", "misaligned", "every_other"],
)
def test_per_expert(device, case, restride):
    arguments, dy = prepare(case, device)
    want = differentiate(arguments, dy)
    split = split_by_expert(arguments, ("w1", "w2", "b1", "b2"), restride)
    with poisoned_allocations():
        y, saved = training.record_saved(moefuse.grouped_mlp, **split)
        y.backward(dy)
    assert_same({n: stack_gradients(split[n]) for n in training.DIFFERENTIABLE} | {"y": y}, want)
    assert all(tensor.dim() < 3 for tensor in saved)
    with torch.no_grad():
        report = moefuse.explain(moefuse.grouped_mlp, **split)
    assert torch.equal(report.result, y)
    assert report.fused
    is_copied = restride is spread or (restride is misalign and device == "cuda")
    assert len(report.notes) == 2 * is_copied


def test_per_expert_gate_and_up_with_one_frozen_expert(device):
    case = SMALL.but(two_weights=True)
    arguments, dy = prepare(case, device)
    split = split_by_expert(arguments, ["w1"])
    frozen, *others = split["w1"][1].tensors
    frozen.requires_grad_(False)
    moefuse.grouped_mlp(**split).backward(dy)
    assert frozen.grad is None
    assert torch.equal(
        torch.stack([t.grad for t in others]), differentiate(arguments, dy)["w1[1]"][1:]
    )


@pytest.mark.parametrize(
    "change, error, message",
    [
        (lambda w: w[:3], ValueError, r"w2 must have shape \[experts=4,"),
        (lambda w: [*w[:3], w[3][1:]], ValueError, r"w2\[3\] must be like w2\[0\].*\[255, 128\]"),
        (lambda w: [*w[:3], w[3].half()], ValueError, r"w2\[3\] must be like .*float16"),
        (lambda w: [*w[:3], None], TypeError, r"w2\[3\] must be a tensor, but got NoneType"),
        (lambda w: [], ValueError, "at least one tensor"),
    ],
)
def test_bad_per_expert_after_a_good_call(change, error, message):
    arguments = SMALL.make("cpu")
    pieces = list(arguments["w2"])
    moefuse.grouped_mlp(**arguments | {"w2": moefuse.PerExpert(pieces)})
    with pytest.raises(error, match=message):
        moefuse.grouped_mlp(**arguments | {"w2": moefuse.PerExpert(change(pieces))})


@pytest.mark.parametrize("restride", [torch.clone, misalign, spread, lambda t: pad_rows(t, 8)])
def test_the_callers_buffers(device, restride):
    arguments, dy = prepare(BIASED, device)
    want = differentiate(arguments, dy)
    out, grad_input = (restride(torch.full_like(dy, torch.nan)) for _ in range(2))
    for _ in range(2):
        got = differentiate(arguments | {"out": out, "grad_input": grad_input}, dy)
        assert_same(got, want)
        assert (got["y"].data_ptr(), got["x"].data_ptr()) == (out.data_ptr(), grad_input.data_ptr())
        assert not out.requires_grad
    with torch.inference_mode():
        out = torch.full_like(dy, torch.nan)
        moefuse.grouped_mlp(**arguments, out=out)
    assert torch.equal(out, want["y"])


def test_a_leafs_gradient_accumulates_apart_from_the_buffer():
    arguments, dy = prepare(BIASED, "cpu")
    buffer = torch.empty_like(dy)
    for sign in (1, -1):
        moefuse.grouped_mlp(**arguments, grad_input=buffer).backward(sign * dy)
    assert buffer.any() and not arguments["x"].grad.any()


def test_a_buffer_and_a_gradient_that_has_no_memory():
    arguments, dy = prepare(BIASED, "cpu")
    grad_input = torch.full_like(arguments["x"], torch.nan)
    moefuse.grouped_mlp(**arguments, grad_input=grad_input).sgn().backward(dy)
    assert not grad_input.any()


def test_overwriting_a_buffer_that_autograd_saved_is_an_error():
    arguments, dy = prepare(BIASED, "cpu")
    out = torch.empty_like(dy)
    loss = moefuse.grouped_mlp(**arguments, out=out).square().sum()
    moefuse.grouped_mlp(**arguments, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", ["out", "grad_input"])
def test_bad_buffers(name):
    arguments, dy = prepare(BIASED, "cpu")
    for buffer, error, message in (
        (dy[1:], ValueError, r"must be torch.bfloat16 \[84, 256\] on cpu, but is .*\[83, 256\]"),
        (dy.float(), ValueError, "must be torch.bfloat16 .* but is torch.float32"),
        (dy.clone().requires_grad_(), ValueError, "must not require grad"),
        (arguments["x"].detach(), ValueError, "must not overlap x"),
        ([], TypeError, "must be a tensor"),
    ):
        with pytest.raises(error, match=f"{name} {message}"):
            moefuse.grouped_mlp(**arguments, **{name: buffer})
    with pytest.raises(ValueError, match=r"grad_input must not overlap result0.grad"):
        moefuse.grouped_mlp(**arguments, grad_input=dy).backward(dy)


@pytest.mark.gpu
def test_a_warm_step_does_not_wait_for_the_gpu_even_to_copy():
    arguments, dy = prepare(BIASED, "cuda")
    arguments = training.map_floats(misalign, arguments)
    differentiate(arguments, dy)
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    slept = torch.cuda.Event()
    slept.record()
    differentiate(arguments, dy)
    assert not slept.query()
    torch.cuda.synchronize()
