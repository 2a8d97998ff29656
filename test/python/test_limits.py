"""How the limits of docs/limits.md reach Python. test/Pipelines/limits.test has them all."""

import pytest
import torch
from inductor_cases import Rewritten, grouped_mm, make_arguments

import moefuse

MOST_OPS = 512


def repeat_sine(x, count):
    for _ in range(count):
        x = torch.sin(x)
    return x


def call_with_sines(count, requires_grad=False):
    x, weight = torch.ones(1, 8, requires_grad=requires_grad), torch.eye(8)[None]
    sizes = torch.tensor([1])
    return moefuse.grouped_mlp(x, weight, weight, sizes, activation=lambda h: repeat_sine(h, count))


def test_a_traced_activation_at_the_limit_runs():
    want = repeat_sine(torch.ones(1, 8, dtype=torch.float64), MOST_OPS)
    torch.testing.assert_close(call_with_sines(MOST_OPS).double(), want, rtol=1e-5, atol=0)


def test_a_traced_activation_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=f"at most {MOST_OPS} ops .* got {MOST_OPS + 1}"):
        call_with_sines(MOST_OPS + 1)


def test_a_derivative_past_the_limit_is_refused():
    with pytest.raises(ValueError, match=f"at most {MOST_OPS} ops .* derivative"):
        call_with_sines(MOST_OPS // 2, requires_grad=True)


def test_a_long_chain_has_the_right_gradient():
    def chain(gate, up):
        for step in range(35):
            gate = torch.where(gate < 2.5 - step / 20, 1.01 * torch.sin(gate) + 0.01 * up, 0.5)
        return gate

    x = torch.linspace(-3, 3, 64).view(16, 4).T.flip(1).contiguous().requires_grad_()
    weights = torch.eye(16)[None], torch.eye(8)[None]
    moefuse.grouped_mlp(x, *weights, torch.tensor([4]), activation=chain).sum().backward()
    exact = x.detach().double().requires_grad_()
    chain(*exact.chunk(2, dim=1)).sum().backward()
    assert 0 < exact.grad.count_nonzero() < exact.numel()
    torch.testing.assert_close(x.grad.double(), exact.grad, rtol=1e-3, atol=0)


def test_torch_compile_leaves_a_region_past_the_limit_to_pytorch():
    def window(mm, x, w1, w2, ends):
        h = mm(x, w1, ends)
        for _ in range(MOST_OPS // 7):
            h = torch.nn.functional.gelu(h, approximate="tanh")
        return mm(h, w2, ends)

    with torch.no_grad():
        report = moefuse.explain(Rewritten(window), grouped_mm, **make_arguments(window))
    assert f"at most {MOST_OPS} ops" in str(report)
    assert not report.fused
