"""The gate of an experts module: its layouts, its changes, and what is refused."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reference import TOLERANCES
from torch.utils.flop_counter import FlopCounterMode
from transformers_cases import (
    WIDTH,
    assert_near,
    make_inputs,
    make_module,
    run_fused,
    select,
    transformers,
)

import moefuse
from moefuse.transformers import _gate


def with_gate(function):
    """This class's eager form calls the gate, so it is a reference for any."""
    module = make_module("deepseek_v4", "DeepseekV4Experts")
    module._apply_gate = function
    return module


@torch.no_grad()
def check_result(module, call=None):
    want = select(module, "eager")(*make_inputs())
    select(module, "moefuse")
    assert_near(
        run_fused(module if call is None else call, *make_inputs()), want, TOLERANCES[torch.float32]
    )


def swapped(h):
    up, gate = torch.split(h, h.shape[-1] // 2, dim=-1)
    return F.silu(gate) * up


def interleaved_and_swapped(h):
    return F.silu(h[:, 1::2]) * h[:, ::2]


def in_blocks(h):
    gate, up = h.view(h.size(0), -1, 2, 8).unbind(2)
    return (F.silu(gate) * up).flatten(1)


def computed_before_the_split(h):
    gate, up = h.float().clamp(-3, 3).unflatten(-1, (-1, 2)).unbind(-1)
    return (gate.sigmoid() * up).type_as(h)


def in_place(h):
    h = h.clone()
    gate, up = h.narrow(1, 0, WIDTH), h[..., WIDTH:]
    before = gate.clone()
    gate.mul_(0.5)
    return torch.where(gate > 1, before, torch.zeros_like(gate)) + up.add_(1)


@pytest.mark.parametrize(
    "gate", [swapped, interleaved_and_swapped, in_blocks, computed_before_the_split, in_place]
)
def test_the_layout_comes_from_the_gate(gate):
    check_result(with_gate(gate))


def changes_a_view(h):
    gate = h[:, :WIDTH]
    h.mul_(2)
    return gate * h[:, WIDTH:]


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clamp(-1, 1))
    backward = staticmethod(lambda ctx, gradient: gradient)


SLOPES = torch.ones(WIDTH)
REFUSED = {
    "uses mean, which is not": lambda h: h[:, :WIDTH] * h[:, WIDTH:].mean(-1, keepdim=True),
    "uses softmax, which is not": lambda h: h[:, :WIDTH].softmax(-1) * h[:, WIDTH:],
    "uses flip, which is not": lambda h: h[:, :WIDTH].flip(0) * h[:, WIDTH:],
    "two halves of each row": lambda h: h[:, 1 : WIDTH + 1] * h[:, WIDTH:],
    "blocks that alternate": lambda h: h.view(2, -1, WIDTH)[0] * h.view(2, -1, WIDTH)[1],
    "half as wide": lambda h: h.relu(),
    "captured tensor": lambda h: h[:, :WIDTH] * h[:, WIDTH:] * SLOPES[0].item(),
    "through another view": changes_a_view,
    "custom autograd.Function": lambda h: StraightThrough.apply(h[:, :WIDTH]) * h[:, WIDTH:],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_gate_that_cannot_be_compiled_is_an_error(message):
    with pytest.raises(ValueError, match=f"cannot compile .*{message}"):
        select(with_gate(REFUSED[message]), "moefuse")(*make_inputs())


def test_every_activation_without_parameters_is_taken():
    module = select(make_module("mixtral", "MixtralExperts"), "moefuse")
    refused = set()
    for name in transformers.activations.ACT2FN:
        module.act_fn = transformers.activations.ACT2FN[name]
        try:
            _gate.find_activation(module, 2 * WIDTH)
        except ValueError as error:
            assert "captured tensor" in str(error)
            refused.add(name)
    assert refused == {"prelu", "xielu"}


def test_a_change_is_noticed():
    module = make_module("deepseek_v4", "DeepseekV4Experts")
    check_result(module)
    module.limit = 2.0
    check_result(module)
    module.act_fn = torch.nn.LeakyReLU(0.25)
    check_result(module)
    module.act_fn.negative_slope = 0.5
    check_result(module)


def test_a_change_is_noticed_under_torch_compile():
    module = make_module("gpt_oss", "GptOssExperts")
    torch.compiler.reset()
    compiled = torch.compile(module, backend="eager", fullgraph=True)
    # From the second value on, Dynamo takes it for a symbol.
    for module.limit in (7.0, 2.0, 3.0):
        check_result(module, compiled)


@torch.no_grad()
def test_layers_share_one_trace(monkeypatch):
    first, second = (select(make_module("mixtral", "MixtralExperts"), "moefuse") for _ in range(2))
    want = first(*make_inputs())
    monkeypatch.setattr(_gate, "split_gate", None)
    assert second(*make_inputs()).equal(want)


@torch.no_grad()
def test_a_gate_that_cannot_be_watched_is_traced_at_each_call():
    factor = np.ones(1)
    module = with_gate(lambda h: swapped(h) * float(factor[0]))
    check_result(module)
    factor[0] = 2
    check_result(module)
    [note] = moefuse.explain(module, *make_inputs()).notes
    assert "traced at each call" in note


@pytest.mark.parametrize("kind", [("olmoe", "OlmoeExperts"), ("nemotron_h", "NemotronHExperts")])
def test_the_first_call_may_come_under_a_tracker_of_modules(kind):
    module = make_module(*kind)
    module.act_fn = torch.nn.LeakyReLU(0.375)
    with FlopCounterMode(display=False):
        check_result(module)


def test_the_first_call_may_come_under_any_mode(monkeypatch):
    module, inputs = select(with_gate(in_place), "moefuse").requires_grad_(False), make_inputs()
    monkeypatch.setattr(_gate, "_gates", {})
    with torch.inference_mode():
        want = run_fused(module, *inputs)
    monkeypatch.setattr(_gate, "_gates", {})
    program = torch.export.export(module, inputs, strict=False)
    assert run_fused(program.module(), *inputs).equal(want)
