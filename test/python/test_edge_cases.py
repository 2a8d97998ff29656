"""Groups, memory layouts and execution contexts that have broken other libraries."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import reference
import torch
import torch.nn.functional as F
from cases import (
    EVERYTHING,
    SPARSE_GROUPS,
    Case,
    poisoned_allocations,
    repeat_beside_a_competing_stream,
)

import moefuse
from moefuse import _capi, _formulas

BIASED = Case(b1=True, b2=True)


def synchronize(device):
    if device == "cuda":
        torch.cuda.synchronize()


def map_tensors(function, arguments):
    return {k: function(v) if isinstance(v, torch.Tensor) else v for k, v in arguments.items()}


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
@pytest.mark.parametrize("sizes, dead_rows", SPARSE_GROUPS, ids=str)
def test_empty_groups_and_dead_rows(device, sizes, dead_rows, fuse):
    with moefuse.options(_fuse=fuse):
        BIASED.but(sizes=sizes, dead_rows=dead_rows).check(device, fused=fuse)


@pytest.mark.parametrize("experts", [1, 33, 1100])
def test_number_of_experts(device, experts):
    sizes = tuple((7 * expert + 3) % 5 for expert in range(experts))
    BIASED.but(sizes=sizes, hidden=64, intermediate=64, dead_rows=1).check(device)


@pytest.mark.parametrize("filler", [0, torch.nan, torch.inf, 3e38])
def test_dead_rows_and_idle_experts_affect_nothing(device, filler):
    case = BIASED.but(sizes=(44, 1, 0, 31), dead_rows=100)
    arguments, live = case.make(device), sum(case.sizes)
    trimmed = arguments | {name: arguments[name][:live] for name in ("x", "row_scale")}
    want = moefuse.grouped_mlp(**trimmed)
    arguments["x"][live:] = arguments["row_scale"][live:] = filler
    for name in ("w1", "w2", "b1", "b2"):
        arguments[name][2] = filler
    assert torch.equal(case.check(device, arguments).result[:live], want)


@pytest.mark.parametrize(
    "case",
    [
        *(Case(name) for name in ("clamped_swiglu", "clamped_qgeglu", "reglu")),
        *(Case(name) for name in ("srelu", "tanh_srelu", "relu")),
        Case(lambda gate, up: F.relu6(gate) * up.clamp(-1, 1)),
    ],
    ids=lambda case: getattr(case.activation, "__name__", case.activation),
)
def test_nan_survives_clamps_and_stays_in_its_row(device, case):
    arguments = case.make(device)
    arguments["x"][130, 17] = torch.nan
    nans = moefuse.grouped_mlp(**arguments).isnan()
    assert nans[130].all()
    assert nans.any(1).sum() == 1


@pytest.mark.parametrize("sizes", [(128, -1, 128, 128), (256,) * 4, (2**32, 0, 0, 1), (2**62,) * 4])
def test_bad_sizes(device, sizes):
    case = Case(sizes=(128,) * 4)
    arguments = case.make(device)
    bad = arguments | {"group_sizes": torch.tensor(sizes, device=device)}
    if device == "cpu":
        with poisoned_allocations(), pytest.raises(ValueError, match="size"):
            moefuse.grouped_mlp(**bad)
    else:
        for later_call in (moefuse.check_errors, lambda: moefuse.grouped_mlp(**arguments)):
            with poisoned_allocations():
                y = moefuse.grouped_mlp(**bad)
            torch.cuda.synchronize()
            with pytest.raises(ValueError, match="size"):
                later_call()
            assert not y.any()
    moefuse.check_errors()
    case.check(device, arguments)


def test_sizes_must_fit_zero_rows():
    arguments = Case(sizes=(0, 0, 0, 0)).make("cpu") | {"group_sizes": torch.tensor([0, 1, 0, 0])}
    with pytest.raises(ValueError, match="size"):
        moefuse.grouped_mlp(**arguments)


def misalign(tensor):
    buffer = tensor.new_empty(tensor.numel() + 1)
    return buffer.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor)


def pad_rows(tensor, extra):
    if tensor.dim() == 1:
        return tensor
    return F.pad(tensor, (0, extra), value=torch.nan)[..., :-extra]


def spread(tensor):
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


def find_copied(arguments, target):
    report = moefuse.explain(moefuse.grouped_mlp, **arguments, target=target)
    return {note.split()[0] for note in report.notes if "is copied" in note}


@pytest.mark.parametrize("case", [BIASED, Case(**EVERYTHING)], ids=["plain", "transposed"])
def test_misaligned_pointers_on_a_warm_call(device, case):
    arguments = case.make(device)
    want = moefuse.grouped_mlp(**arguments)
    shifted = map_tensors(misalign, arguments)
    assert torch.equal(moefuse.grouped_mlp(**shifted), want)
    assert ("past a multiple of 16" in str(case.check(device, shifted))) == (device == "cuda")
    assert find_copied(shifted, "sm_90a") == {"x", "w1", "w2", "b1", "b2"}
    assert find_copied(shifted, "sm_80") == set()


@pytest.mark.parametrize(
    "restride, copied, for_alignment",
    [
        (lambda t: pad_rows(t, 8), set(), set()),
        (lambda t: pad_rows(t, 3), set(), {"x", "w1", "w2", "b1", "b2"}),
        (spread, {"x", "w1", "w2", "b1", "b2", "row_scale", "group_sizes"}, set()),
        (lambda t: t.mT.contiguous().mT if t.dim() == 2 else t, {"x", "b1", "b2"}, set()),
        (lambda t: t[:1].expand_as(t) if t.dim() == 3 else t, {"w1", "w2"}, set()),
    ],
    ids=["aligned_padding", "odd_padding", "every_other", "column_major", "expanded"],
)
def test_strides(device, restride, copied, for_alignment):
    arguments = map_tensors(restride, BIASED.make(device))
    BIASED.check(device, arguments)
    assert find_copied(arguments, "sm_80") == copied
    assert find_copied(arguments, "sm_90a") == copied | for_alignment


@pytest.mark.parametrize(
    "split",
    [lambda w: w.chunk(2, 1), lambda w: (w[:, 0::2], w[:, 1::2])],
    ids=["halves", "alternate"],
)
def test_gate_and_up_as_views_of_one_weight(device, split):
    arguments = Case().make(device)
    arguments["w1"] = split(arguments["w1"])
    assert not Case().check(device, arguments).notes


def test_inputs_are_left_alone(device):
    arguments = BIASED.make(device)
    before = map_tensors(torch.clone, arguments)
    moefuse.grouped_mlp(**arguments)
    for name in ("x", "w1", "w2", "b1", "b2", "row_scale", "group_sizes"):
        assert torch.equal(arguments[name], before[name]), name


def test_parameters_under_no_grad_and_inference_mode(device):
    case = BIASED.but(activation=lambda gate, up: F.silu(gate) * up)
    arguments = case.make(device)
    arguments |= {name: torch.nn.Parameter(arguments[name]) for name in ("w1", "w2")}
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            case.check(device, arguments)


def test_warm_calls_neither_trace_nor_compile(device):
    case = Case(lambda gate, up: F.silu(gate) * up * 1.0625, hidden=64, intermediate=64)
    arguments = case.but(sizes=(1024,) * 4).make(device)
    with (
        mock.patch.object(_formulas, "trace", wraps=_formulas.trace) as trace,
        mock.patch("moefuse._plans.Program", wraps=_capi.Program) as compile_,
    ):
        for step in range(200):
            rows = 4096 if step == 199 else step * 20 if device == "cuda" else step
            sizes = [rows // 2, 0, rows // 3, rows // 7]
            current = arguments | {name: arguments[name][:rows] for name in ("x", "row_scale")}
            current["group_sizes"] = torch.tensor(sizes, device=device)
            got = moefuse.grouped_mlp(**current)
            if step % 33 == 1:
                reference.assert_close(got, case.expect(current), sizes)
    assert (trace.call_count, compile_.call_count) == (1, 1)


def test_launch_count_does_not_grow_with_experts():
    for experts in (8, 64, 256):
        arguments = Case(sizes=(2,) * experts).make("meta")
        assert len(moefuse.explain(moefuse.grouped_mlp, **arguments, target="sm_90a").kernels) == 3


def test_threads_make_their_first_call_at_once(device):
    cases = [Case("geglu", sizes=(40 + n, 3, 0, 90), hidden=136, seed=n) for n in range(4)]
    inputs = [case.make(device) for case in cases]
    synchronize(device)

    def work(arguments):
        stream = torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else None
        with stream or contextlib.nullcontext():
            return [moefuse.grouped_mlp(**arguments) for _ in range(10)]

    with ThreadPoolExecutor(len(cases)) as pool:
        results = list(pool.map(work, inputs))
    synchronize(device)
    for case, arguments, outputs in zip(cases, inputs, results, strict=True):
        want = case.check(device, arguments).result
        assert all(torch.equal(got, want) for got in outputs)


@pytest.mark.gpu
def test_work_goes_to_the_current_stream():
    arguments = Case().make("cuda")
    want = Case().check("cuda", arguments).result
    late = torch.zeros_like(arguments["x"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Warms this stream's pool, since a fresh allocation may synchronize.
        moefuse.grouped_mlp(**arguments)
        # A kernel on any other stream would read `late` too soon.
        torch.cuda._sleep(100_000_000)
        late.copy_(arguments["x"])
        got = moefuse.grouped_mlp(**arguments | {"x": late})
    torch.cuda.synchronize()
    assert torch.equal(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [Case(), Case(interleave=3, intermediate=192)], ids=["fused", "not"]
)
def test_a_warm_call_does_not_wait_for_the_gpu(case):
    arguments = map_tensors(misalign, case.make("cuda"))
    moefuse.grouped_mlp(**arguments)
    torch.cuda.synchronize()
    torch.cuda._sleep(1_000_000_000)
    slept = torch.cuda.Event()
    slept.record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        moefuse.grouped_mlp(**arguments)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not slept.query()
    torch.cuda.synchronize()


@pytest.mark.gpu
def test_results_repeat_beside_a_competing_stream():
    sizes = tuple(1024 + (-1) ** n * 37 * (n // 2) for n in range(16))
    case = BIASED.but(sizes=sizes)
    arguments = case.make("cuda")
    want = case.check("cuda", arguments).result
    call = functools.partial(moefuse.grouped_mlp, **arguments)
    results = repeat_beside_a_competing_stream(call, 50, rival=call)
    assert all(torch.equal(got, want) for got in results)


@pytest.mark.gpu
@pytest.mark.parametrize("prepare", [torch.clone, misalign])
def test_graph_replay(prepare):
    arguments = map_tensors(prepare, BIASED.make("cuda"))
    moefuse.grouped_mlp(**arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = moefuse.grouped_mlp(**arguments)

    larger = BIASED.but(sizes=(2048,) * 4).check("cuda").result
    snapshot = larger.clone()
    for sizes in ((300, 0, 12, 100), (0, 0, 0, 512)):
        arguments["group_sizes"].copy_(torch.tensor(sizes))
        arguments["x"].neg_()
        graph.replay()
        assert torch.equal(captured, BIASED.check("cuda", arguments).result)
    assert torch.equal(larger, snapshot)


@pytest.mark.gpu
def test_a_device_that_is_not_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    Case().check("cuda:1")
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
def test_intermediates_beyond_32_bit_offsets(fuse):
    case = Case(sizes=(128,) * 4, hidden=128, intermediate=2048)
    small = case.make("cuda")
    # Each expert's rows repeat, and so must its results.
    repeats = [1024, 1024, 1025, 1024]
    index = torch.cat([torch.arange(128).repeat(n) + 128 * e for e, n in enumerate(repeats)]).cuda()
    large = small | {name: small[name][index] for name in ("x", "row_scale")}
    large["group_sizes"] = 128 * torch.tensor(repeats, device="cuda")
    with moefuse.options(_fuse=fuse):
        want = case.check("cuda", small, fused=fuse).result
        assert torch.equal(moefuse.grouped_mlp(**large), want[index])


@pytest.mark.gpu
def test_weights_beyond_32_bit_offsets():
    case = Case(sizes=(200,), hidden=1024, intermediate=2048)
    arguments = case.make("cuda")
    for name in ("w1", "w2"):
        last = arguments[name][0]
        arguments[name] = last.new_full((513, *last.shape), torch.nan)
        arguments[name][-1] = last
    arguments["group_sizes"] = F.pad(arguments["group_sizes"], (512, 0))
    case.check("cuda", arguments)
