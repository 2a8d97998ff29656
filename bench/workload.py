"""The inputs of a window, and the ways to compute it without moefuse."""

import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F

from .shapes import Shape

Formula = Callable[..., torch.Tensor]
Call = Callable[[], torch.Tensor]

#: For a row of a forward result. Eager PyTorch rounds after each op, and FP8 alone moves a row by
#: 5% to 7%.
TOLERANCE, BASELINE_TOLERANCE, FP8_TOLERANCE = 1e-2, 3e-2, 0.12


def _clamped_qgeglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    gate = gate.clamp(max=7.0)
    return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7.0, 7.0) + 1)


FORMULAS: dict[str, Formula] = {
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu": lambda gate, up: F.gelu(gate, approximate="tanh") * up,
    "mish": lambda gate, up: F.mish(gate) * up,
    "clamped_qgeglu": _clamped_qgeglu,
    "srelu": lambda x: F.relu(x).square(),
}


@dataclasses.dataclass(frozen=True)
class Inputs:
    x: torch.Tensor
    w1: torch.Tensor
    w2: torch.Tensor
    group_sizes: torch.Tensor
    row_scale: torch.Tensor


def draw_normal(device: str, *extents: int, deviation: float = 1.0) -> torch.Tensor:
    return torch.empty(extents, dtype=torch.bfloat16, device=device).normal_(0, deviation)


def draw_weights(shape: Shape, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    def draw(outputs: int, inputs: int) -> torch.Tensor:
        return draw_normal(device, shape.experts, outputs, inputs, deviation=inputs**-0.5)

    return draw(shape.columns, shape.hidden), draw(shape.hidden, shape.intermediate)


def draw_ids(shape: Shape) -> torch.Tensor:
    """Of a router that favours some experts. On the CPU, so that every machine gets the same."""
    scores = torch.randn(shape.tokens, shape.experts) + 0.25 * torch.randn(shape.experts)
    return scores.topk(shape.top_k).indices


def make_inputs(shape: Shape, device: str) -> Inputs:
    """Normal bf16 data, in ragged groups."""
    torch.manual_seed(0)
    sizes = draw_ids(shape).flatten().bincount(minlength=shape.experts)
    x = draw_normal(device, shape.rows, shape.hidden)
    scale = torch.rand(shape.rows).to(device, torch.bfloat16)
    return Inputs(x, *draw_weights(shape, device), sizes.to(device), scale)


def make_dense(inputs: Inputs) -> Call:
    """Batched GEMMs of the same size, with equal groups and no activation between them."""
    experts, hidden, intermediate = inputs.w2.shape
    x, w1, w2 = inputs.x.view(experts, -1, hidden), inputs.w1.mT, inputs.w2.mT
    activated = x.new_empty(experts, x.shape[1], intermediate).normal_()

    def call() -> torch.Tensor:
        torch.bmm(x, w1)
        return torch.bmm(activated, w2)

    return call


def run_window(
    formula: Formula,
    x: torch.Tensor,
    w1: torch.Tensor,
    w2: torch.Tensor,
    scale: torch.Tensor,
    ends: torch.Tensor,
) -> torch.Tensor:
    h = torch._grouped_mm(x, w1.mT, offs=ends)
    activated = formula(*torch.split(h, w2.shape[2], 1)) * scale[:, None]
    return torch._grouped_mm(activated, w2.mT, offs=ends)


def compile_afresh(function: Formula) -> Formula:
    # Each shape is a recompilation, and Dynamo allows only so many.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def make_pytorch(inputs: Inputs, formula: Formula, *, compiled: bool) -> Call:
    """torch._grouped_mm around the activation. Its offsets are computed outside the timing."""
    ends = inputs.group_sizes.cumsum(0).int()
    run = compile_afresh(run_window) if compiled else run_window
    return lambda: run(formula, inputs.x, inputs.w1, inputs.w2, inputs.row_scale, ends)


def compute_reference(inputs: Inputs, formula: Formula) -> torch.Tensor:
    """A float64 loop over experts that rounds to bf16 between the steps."""
    sizes, outputs = inputs.group_sizes.tolist(), []
    groups = torch.split(inputs.x, sizes), torch.split(inputs.row_scale, sizes)
    for x, scale, w1, w2 in zip(*groups, inputs.w1, inputs.w2, strict=True):
        h = (x.double() @ w1.double().T).bfloat16().double()
        activated = (formula(*torch.split(h, w2.shape[1], 1)) * scale[:, None]).bfloat16()
        outputs.append((activated.double() @ w2.double().T).float())
    return torch.cat(outputs)


def check_result(name: str, got: torch.Tensor, want: torch.Tensor, tolerance: float) -> float:
    """Returns the relative error of the worst row, once it is within the tolerance.

    An expert's matrix counts as a row, and so does a whole vector.
    """
    got, want = (each.flatten(1) if each.dim() > 1 else each[None] for each in (got, want))
    errors = (got - want).norm(dim=1) / want.norm(dim=1).clamp(min=1e-30)
    worst = float(errors.max())
    if not worst <= tolerance:
        raise ArithmeticError(f"{name} is wrong: a row's relative error is {worst:.2e}")
    return worst
