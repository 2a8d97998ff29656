"""Tiny experts modules and models of transformers, and comparisons with their eager forms."""

import copy
import importlib
import inspect

import pytest
import torch
from reference import TOLERANCES

import moefuse

transformers = pytest.importorskip("transformers")
importlib.import_module("moefuse.transformers")

EXPERTS, HIDDEN, WIDTH, TOP_K = 4, 64, 48, 2
#: Under each name that a config has for them.
SIZES = {
    **dict.fromkeys(("hidden_size", "moe_hidden_size"), HIDDEN),
    **dict.fromkeys(("intermediate_size", "moe_intermediate_size"), WIDTH),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS),
}


def import_modeling(model):
    return importlib.import_module(f"transformers.models.{model}.modeling_{model}")


def make_module(model, name):
    """With the defaults of the config that is named most like the class, apart from its sizes."""
    configs = vars(importlib.import_module(f"transformers.models.{model}.configuration_{model}"))
    names = [key for key in configs if key.endswith("Config")]
    fitting = [key for key in names if name.startswith(key.removesuffix("Config"))]
    config = configs[max(fitting, key=len)]().get_text_config()
    vars(config).update(SIZES)
    cls = getattr(import_modeling(model), name)
    return fill(cls(config, *[0] * ("layer_idx" in inspect.signature(cls).parameters)))


def fill(module):
    """The first linear's results are large enough to reach the models' clamps."""
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return module


def make_inputs(dtype=torch.float32, device="cpu", *, tokens=24, hidden=HIDDEN):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(tokens, hidden, generator=generator)
    weights, ids = torch.rand(tokens, EXPERTS, generator=generator).topk(TOP_K)
    return x.to(device, dtype), ids.to(device), weights.to(device, dtype)


def select(module, implementation):
    module.config._experts_implementation = implementation
    return module


def take_step(module, x, ids, weights):
    """The result and every gradient, by name."""
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    leaves = {"x": x, "weights": weights}
    leaves |= {
        name.removeprefix("_orig_mod."): parameter
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    }
    y = module(x, ids, weights)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(2)).to(y)
    gradients = torch.autograd.grad(y, [*leaves.values()], dy)
    return {"y": y.detach(), **dict(zip(leaves, gradients, strict=True))}


def run_fused(function, *arguments, **keywords):
    report = moefuse.explain(function, *arguments, **keywords)
    assert report.fused, report
    return report.result


def assert_near(got, want, tolerance, name="y"):
    assert got.shape == want.shape, name
    got, want = got.detach().double(), want.detach().double()
    assert want.any(), f"{name}: a reference of zeros proves nothing"
    error = float((got - want).norm() / want.norm())
    assert error <= tolerance, f"{name} is wrong by {error:.2e}"


def assert_same_step(got, want, tolerance=TOLERANCES[torch.float32]):
    assert got.keys() == want.keys()
    for name in want:
        assert got[name].dtype == want[name].dtype, name
        assert_near(got[name], want[name], tolerance * (1 if name == "y" else 2), name)


def check_module(module, inputs=None, tolerance=TOLERANCES[torch.float32], against="eager"):
    inputs = inputs or make_inputs()
    want = take_step(select(module, against), *inputs)
    assert_same_step(run_fused(take_step, select(module, "moefuse"), *inputs), want, tolerance)


def explain_on_hopper(module, *inputs):
    report = moefuse.explain(select(module, "moefuse"), *inputs, target="sm_90a")
    assert report.fused, report
    assert {kernel.backend for kernel in report.kernels} - {None} == {"hopper"}, report
    assert not report.notes
    return report


def in_bf16(module):
    return copy.deepcopy(module).bfloat16()


def make_model(**changes):
    """A Qwen3-MoE whose experts are a large part of its result."""
    fields = {
        "vocab_size": 96,
        "hidden_size": HIDDEN,
        "moe_intermediate_size": WIDTH,
        "num_experts": EXPERTS,
        "num_experts_per_tok": TOP_K,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "initializer_range": 0.2,
    }
    torch.manual_seed(0)
    return transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**fields | changes))


def make_tokens(device="cpu"):
    return torch.randint(96, (2, 7), generator=torch.Generator().manual_seed(3)).to(device)


def train(model, tokens):
    """The logits and every gradient, by name."""
    model.zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return {"y": output.logits.detach(), **{name: p.grad for name, p in model.named_parameters()}}
