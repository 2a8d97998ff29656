"""grouped_mlp on [experts, max_rows, hidden]. Dead rows hold NaN throughout."""

from unittest import mock

import pytest
import torch
import training
from backend_cases import Plain, get_field
from cases import EVERYTHING, Case, poisoned_allocations
from layer_cases import check_masked, find_live_rows, in_masked_layout, pad_groups
from quantized_cases import Window, list_on_devices

import moefuse
from moefuse import _capi

#: Groups are empty, full, and end within a tile; and no later one starts at a tile's edge.
MAX_ROWS = 131
CASE = Case(sizes=(1, 0, 131, 67), b1=True, b2=True)
PLAIN = Plain(case=CASE)
TINY = PLAIN.but(hidden=32, intermediate=16)
_SERVING = {"given": ("x", "w1", "w2"), "trained": ()}

WINDOWS = {
    "biased": PLAIN,
    "fp8_block": Window("fp8_block", CASE),
    "fp8_row": Window("fp8_row", CASE),
    "fp8_tensor": Window("fp8_tensor", CASE),
    "serve-fp8_block": Window("fp8_block", CASE, **_SERVING),
    "serve-fp8_row": Window("fp8_row", CASE, **_SERVING),
    "serve-fp8_tensor": Window("fp8_tensor", CASE, given=("w1", "w2"), trained=()),
}
WINDOWS_ON_CPU = {
    "other": TINY.but(two_weights=True, per_expert=True, scale_dtype=None, **EVERYTHING),
    "fp8_row": Window("fp8_row", TINY.case),
    "fp8_tensor": Window("fp8_tensor", TINY.case),
    "fp8_tensor-input": Window("fp8_tensor", TINY.case, given=("x",)),
    "static": Window("fp8_tensor", TINY.case, static=True),
}


def make_masked(window, device, max_rows=MAX_ROWS):
    """The arguments, the result's gradient, and which rows are live."""
    arguments, dy = window.make(device)
    live = find_live_rows(arguments["group_sizes"], max_rows)
    for name in ("x", "row_scale"):
        padded = pad_groups(arguments[name].detach(), live)
        arguments[name] = padded.requires_grad_(arguments[name].requires_grad)
    return arguments, pad_groups(dy, live), live


@pytest.mark.parametrize("device, name", list_on_devices(WINDOWS, ["biased", "fp8_block"]))
def test_window(device, name):
    report = check_masked(WINDOWS[name], MAX_ROWS, device)
    assert not report.notes
    assert all(get_field(kernel, "gaps") for kernel in report.kernels if kernel.backend)


@pytest.mark.parametrize("name", WINDOWS_ON_CPU)
def test_window_on_the_cpu(name):
    check_masked(WINDOWS_ON_CPU[name], MAX_ROWS, "cpu")


@pytest.mark.gpu
def test_portable():
    with moefuse.options(backend="portable"):
        # Its wgrads leave the biases' gradients to other kernels.
        report = check_masked(PLAIN, MAX_ROWS, "cuda", fused=False)
    assert {kernel.backend for kernel in report.kernels} == {None, "portable"}


def test_cudnn_declines():
    arguments = TINY.but(trained=()).make("meta")[0]
    arguments |= {name: arguments[name][:8].unflatten(0, (4, 2)) for name in ("x", "row_scale")}
    with moefuse.options(backend="cudnn"):
        report = moefuse.explain(moefuse.grouped_mlp, **arguments, target="sm_90a")
    assert {kernel.backend for kernel in report.kernels} == {None, "hopper"}
    assert "masked" in str(report).partition("Backends:")[2].partition("Kernels:")[0]


def test_max_rows_is_not_compiled_in(device):
    check_masked(PLAIN, MAX_ROWS, device)
    with mock.patch("moefuse._plans.Program", wraps=_capi.Program) as compile_:
        for sizes, max_rows in (((0,) * 4, 0), ((0,) * 4, 5), ((1,) * 4, 1), ((3, 0, 9, 2), 256)):
            check_masked(PLAIN.but(sizes=sizes), max_rows, device)
    assert not compile_.called


#: How to cut a tensor from a larger one, and whether that takes a copy.
CUTS = {
    "dense": (lambda t: t, False),
    "wider": (lambda t: torch.cat([t, t], 2)[..., : t.shape[2]], False),
    "taller": (lambda t: torch.cat([t, t], 1)[:, : t.shape[1]], True),
}


@pytest.mark.parametrize("cut", CUTS)
def test_buffers_keep_their_dead_rows(device, cut):
    (restride, is_copied), (arguments, dy, live) = CUTS[cut], make_masked(PLAIN, device)
    want = training.differentiate(arguments, dy)
    marks = torch.arange(dy.numel(), device=device).view(dy.shape).remainder(251).to(dy.dtype)
    out, grad_input = restride(marks.clone()), restride(marks.clone())
    arguments["x"] = restride(arguments["x"].detach()).requires_grad_()
    with poisoned_allocations():
        report = moefuse.explain(
            training.differentiate, arguments | {"out": out, "grad_input": grad_input}, dy
        )
    assert report.result["y"].data_ptr() == out.data_ptr()
    for buffer, name in ((out, "y"), (grad_input, "x")):
        assert torch.equal(buffer, torch.where(live[..., None], want[name], marks)), name
    assert {note.split()[0] for note in report.notes} == (
        {"x", "result0", "x.grad"} if is_copied else set()
    )


def test_scales_that_are_stored_by_column(device):
    """As DeepEP and DeepGEMM store them."""
    window = WINDOWS["serve-fp8_block"]

    def by_column(x, **arguments):
        live = find_live_rows(arguments["group_sizes"], MAX_ROWS)
        x, scale = pad_groups(x, live), pad_groups(arguments.pop("row_scale"), live)
        x = moefuse.QuantizedTensor(x.data, x.scale.mT.contiguous().mT, x.format)
        return moefuse.grouped_mlp(x, row_scale=scale, **arguments)[live]

    arguments, dy = window.make(device)
    report = moefuse.explain(window.bind(arguments, by_column), dy)
    assert [note.split()[0] for note in report.notes] == ["x.scale"]
    window.assert_matches(report.result, arguments, dy)
    training.assert_same(report.result, window.bind(arguments, in_masked_layout(MAX_ROWS))(dy))


@pytest.mark.parametrize("counts", [(1, -1, 0, 0), (0, 0, MAX_ROWS + 1, 0)], ids=str)
def test_bad_counts(device, counts):
    arguments, dy, _ = make_masked(PLAIN, device)
    arguments |= {"group_sizes": torch.tensor(counts, device=device), "out": torch.ones_like(dy)}

    def call_and_check():
        moefuse.grouped_mlp(**arguments)
        dy.cpu()
        moefuse.check_errors()

    with pytest.raises(ValueError, match=f"masked groups must have 0 to {MAX_ROWS} rows"):
        call_and_check()
    assert (arguments["out"] == 1).all()


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


BAD_ARGUMENTS = {
    r"x must have shape \[experts=4, max_rows, hidden\]": {"x": zeros(5, MAX_ROWS, 32)},
    r"or \[experts, max_rows, hidden\], but has \[1, 4": {"x": zeros(1, 4, MAX_ROWS, 32)},
    r"row_scale must have shape \[experts=4, max_rows\]": {"row_scale": zeros(4 * MAX_ROWS)},
    r"row_scale must have shape \[4, 131\] to match x": {"row_scale": zeros(4, 130)},
    r"out must be torch.bfloat16 \[4, 131, 32\]": {"out": zeros(4 * MAX_ROWS, 32)},
    r"grad_input must be torch.bfloat16 \[4, 131, 32\]": {"grad_input": zeros(4, 130, 32)},
    "group_sizes must hold each expert's count": {"group_sizes": None},
    "x needs one scale that they share, but has 4": {
        "x": moefuse.QuantizedTensor(
            zeros(4, MAX_ROWS, 32).to(torch.float8_e4m3fn), torch.ones(4), "fp8_tensor"
        )
    },
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_bad_argument_after_a_good_call(message):
    arguments = make_masked(TINY, "cpu")[0]
    moefuse.grouped_mlp(**arguments)
    with pytest.raises(ValueError, match=message):
        moefuse.grouped_mlp(**arguments | BAD_ARGUMENTS[message])


def test_one_graph_serves_every_max_rows():
    torch.compiler.reset()
    compiled = torch.compile(moefuse.grouped_mlp, backend="aot_eager", fullgraph=True, dynamic=True)
    for max_rows in (MAX_ROWS, 200):
        arguments, dy, live = make_masked(TINY, "cpu", max_rows)
        with torch.compiler.set_stance("default" if max_rows == MAX_ROWS else "fail_on_recompile"):
            got = training.differentiate(arguments, dy, compiled)
        want = training.differentiate(arguments, dy)
        training.assert_same(got | {"y": got["y"][live]}, want | {"y": want["y"][live]})
