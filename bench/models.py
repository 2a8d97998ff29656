"""The transformers suites: Qwen3-MoE's experts module, and a training step of a whole model."""

import dataclasses
import functools
import gc
import importlib
import importlib.util
import math
from typing import Any

import torch

import moefuse

from . import layer, routed
from .common import Row, Settings, build_kernels, measure
from .routed import RoutedInputs
from .shapes import Shape
from .workload import FORMULAS, Call

LAYERS = 4
#: Qwen3's.
VOCABULARY = 151936
_LONGEST_SEQUENCE = 4096
#: transformers' names for them.
_IMPLEMENTATIONS = {"default": "grouped_mm", "moefuse": "moefuse"}
_TOLERANCE = 0.1


def find_obstacle(settings: Settings) -> str | None:
    return None if importlib.util.find_spec("transformers") else "transformers is not installed"


def _import_model() -> Any:
    importlib.import_module("moefuse.transformers")
    return importlib.import_module("transformers.models.qwen3_moe.modeling_qwen3_moe")


def _make_config(shape: Shape, implementation: str) -> Any:
    """Attention has the proportions of Qwen3-30B-A3B's."""
    heads = shape.hidden // 64
    return _import_model().Qwen3MoeConfig(
        vocab_size=VOCABULARY,
        hidden_size=shape.hidden,
        num_hidden_layers=LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=max(heads // 8, 1),
        head_dim=128,
        moe_intermediate_size=shape.intermediate,
        num_experts=shape.experts,
        num_experts_per_tok=shape.top_k,
        norm_topk_prob=True,
        use_cache=False,
        experts_implementation=implementation,
    )


def _bind_module(shape: Shape, inputs: RoutedInputs, name: str, backend: str | None = None) -> Call:
    with torch.device("meta"):
        module = _import_model().Qwen3MoeExperts(_make_config(shape, _IMPLEMENTATIONS[name]))
    module.gate_up_proj, module.down_proj = inputs.w1, inputs.w2
    if backend:
        # Its name is known only where the package is installed.
        compiler = importlib.import_module("moefuse.inductor").backend
        module = torch.compile(
            module, backend=compiler if backend == "moefuse" else backend, dynamic=False
        )
    call = functools.partial(module, inputs.x, inputs.expert_ids, inputs.expert_weights)
    if backend == "moefuse":
        # The first call compiles, and the second shows what runs.
        call()
        if not (report := moefuse.explain(call)).fused:
            raise RuntimeError(f"the backend fused nothing:\n{report}")
    return call


@torch.enable_grad()
def run_module(shape: Shape, settings: Settings) -> Row:
    inputs = routed.make_inputs(shape, settings.device)
    weights = {name: torch.nn.Parameter(getattr(inputs, name)) for name in ("w1", "w2")}
    inputs = dataclasses.replace(inputs, **weights)
    backends: dict[str, str | None] = {"default": None}
    if "compiled" in settings.baselines:
        torch.compiler.reset()
        backends |= {"inductor": "inductor", "backend": "moefuse"}
    baselines = {
        name: functools.partial(_bind_module, shape, inputs, "default", backend)
        for name, backend in backends.items()
    }
    product = _bind_module(shape, inputs, "moefuse")
    steps = layer.make_steps(inputs, FORMULAS[shape.activation], product, baselines)
    return steps.race(dataclasses.replace(settings, baselines={*settings.baselines, *baselines}))


@torch.no_grad()
def _compare_states(model: Any, tokens: torch.Tensor) -> float:
    """The lower quartile of the tokens' errors, since rounding sends some to other experts."""
    states = {}
    for name, implementation in _IMPLEMENTATIONS.items():
        model.set_experts_implementation(implementation)
        states[name] = model.model(tokens).last_hidden_state.float()
    errors = (states["moefuse"] - states["default"]).norm(dim=-1) / states["default"].norm(dim=-1)
    if not (error := float(errors.quantile(0.25))) <= _TOLERANCE:
        raise ArithmeticError(f"the model is wrong: most tokens' errors are over {error:.2e}")
    return error


@torch.enable_grad()
def run_model(shape: Shape, settings: Settings) -> Row:
    """One model serves both. Its learning rate is zero, so that they meet the same routing."""
    torch.manual_seed(0)
    # Earlier suites and their compilers may have kept memory.
    gc.collect()
    held = torch.cuda.memory_allocated() if settings.device == "cuda" else 0
    with torch.device(settings.device):
        model = _import_model().Qwen3MoeForCausalLM._from_config(
            _make_config(shape, "moefuse"), dtype=torch.bfloat16
        )
        tokens = torch.randint(VOCABULARY, (shape.tokens,))
    tokens = tokens.view(-1, math.gcd(shape.tokens, _LONGEST_SEQUENCE))
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.0, fused=True)
    build_kernels([functools.partial(model.model, tokens)], settings.device)

    def step(implementation: str) -> torch.Tensor:
        model.set_experts_implementation(implementation)
        loss: torch.Tensor = model(tokens, labels=tokens).loss
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    steps = {name: functools.partial(step, each) for name, each in _IMPLEMENTATIONS.items()}
    row: Row = {"layers": LAYERS, "error": _compare_states(model, tokens)}
    # These steps also allocate the optimizer's state.
    row["loss"] = {name: float(call()) for name, call in steps.items()}
    if settings.device == "cuda":
        row["peak"] = {}
        for name, call in steps.items():
            torch.cuda.reset_peak_memory_stats()
            call()
            row["peak"][name] = torch.cuda.max_memory_allocated() - held
    return measure(steps, settings.device) | row
