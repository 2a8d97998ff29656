"""Several processes that run examples/expert_parallel.py, against one in float64."""

import concurrent.futures

import distributed_cases
import pytest
import reference
import torch
import torch.nn.functional as F
from cases import start_python
from distributed_cases import EXPERTS, GPU_RUN, RATES, RUNS, TOP_K

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def run_ranks(directory, device, count):
    """Each rank's results."""
    script = distributed_cases.__file__
    processes = [
        start_python(script, directory, device, rank, count, OMP_NUM_THREADS=1, **LOOPBACK)
        for rank in range(count)
    ]
    try:
        # A rank whose pipe is full would stall the others.
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            errors = list(pool.map(lambda each: each.communicate(timeout=300)[1], processes))
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * count, "\n".join(errors)
    return [torch.load(directory / f"{rank}.pt") for rank in range(count)]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run_ranks(tmp_path_factory.mktemp("ranks"), "cpu", 2)


def expect(run, parameters, x, dy, ids):
    """Every expert on every token, rounded where the layer rounds. Gradients are sums."""

    def rounded(value):
        return value.to(run.dtype).double()

    router, w1, w2, x = leaves = [
        rounded(each).detach().requires_grad_() for each in (*parameters, x)
    ]
    weights, chosen = (x @ router.T).softmax(dim=1).topk(TOP_K)
    assert torch.equal(chosen.sort().values, ids.sort().values)
    scales = x.new_zeros(len(x), EXPERTS).scatter(1, chosen, weights)
    gate, up = rounded(torch.einsum("th,eih->tei", x, w1)).chunk(2, dim=2)
    hidden = rounded(F.silu(gate) * up * scales[..., None])
    y = rounded(torch.einsum("tei,ehi->teh", hidden, w2)).sum(dim=1)
    gradients = torch.autograd.grad(y, leaves, dy.double())
    return {"y": y.detach(), **dict(zip((*RATES, "x"), gradients, strict=True))}


def check(run, results):
    """`results` are the steps of each rank."""
    parameters = [each.double() for each in run.make_parameters()]
    tolerance = reference.TOLERANCES[run.dtype]
    for step, got in enumerate(zip(*results, strict=True)):
        batches = [run.make_batch(step, rank) for rank in range(len(got))]
        batch = [torch.cat(each) for each in zip(*batches, strict=True)]
        want, counts = expect(run, parameters, *batch), [len(x) for x, *_ in batches]
        for name, bound in (("y", tolerance), ("x", 2 * tolerance)):
            joined = torch.cat([each[name] for each in got])
            assert joined.dtype == run.dtype
            reference.assert_close(joined, want[name], counts, bound)
        for each in got:
            assert each["fused"]
            assert each["was_freed"], "FSDP2 kept the weights between forward and backward"
            for name in RATES:
                # One group for each expert, or for the whole router.
                groups = [0] if name == "router" else [0] * EXPERTS
                groups[0] = sum(counts)
                mean = want[name] / len(got)
                found = each[name].view(len(groups), -1, mean.shape[-1])
                reference.assert_gradient_close(name, found, mean.view_as(found), groups, run.dtype)
        if step:
            stale = expect(run, run.make_parameters(), *batch)["y"]
            assert (stale - want["y"]).norm() > 4 * tolerance * stale.norm(), (
                "the step was too small"
            )
        for parameter, (name, rate) in zip(parameters, RATES.items(), strict=True):
            # In bf16, the error that a gradient is allowed would round weights the other way.
            gradient = want[name] / len(got) if run.dtype == torch.float32 else got[0][name]
            parameter -= rate * gradient


@pytest.mark.parametrize("name", RUNS)
def test_two_processes_match_one(ranks, name):
    check(RUNS[name], [results[name] for results in ranks])


def test_a_token_goes_once_to_each_rank_that_it_needs(ranks):
    def list_received(name, step):
        return [results[name][step]["received"] for results in ranks]

    assert list_received("a_rank_receives_nothing", 0) == [87, 0]
    assert list_received("a_rank_does_neither", 1) == [0, 22]
    ids = torch.cat([RUNS["expert_parallel"].make_batch(0, rank)[2] for rank in (0, 1)])
    needed = [sum(rank in homes for homes in (ids // 4).tolist()) for rank in (0, 1)]
    assert list_received("expert_parallel", 0) == needed


def test_a_dtensor_is_refused(ranks):
    assert "w1 must be a plain tensor, but got DTensor" in ranks[0]["dtensor"]
    assert "to_local()" in ranks[0]["dtensor"]


def test_the_example_learns(ranks):
    losses = ranks[0]["losses"]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.gpu
def test_one_nccl_rank(tmp_path):
    (results,) = run_ranks(tmp_path, "cuda", 1)
    check(GPU_RUN, [results["gpu"]])
    assert results["losses"][-1] < 0.8 * results["losses"][0]
