"""The inputs of a whole expert layer, and the ways to compute it without moefuse."""

import dataclasses
import functools

import torch

from . import workload
from .shapes import Shape
from .workload import Call, Formula, Inputs


@dataclasses.dataclass(frozen=True)
class RoutedInputs:
    x: torch.Tensor
    w1: torch.Tensor
    w2: torch.Tensor
    expert_ids: torch.Tensor
    expert_weights: torch.Tensor

    @property
    def _order(self) -> torch.Tensor:
        return self.expert_ids.flatten().argsort(stable=True)

    def gather(self, by_token: torch.Tensor) -> torch.Tensor:
        return by_token.detach()[self._order // self.expert_ids.shape[1]]

    def unsort(self, by_row: torch.Tensor) -> torch.Tensor:
        """Gives `[tokens, top_k, ...]`."""
        return by_row[self._order.argsort().view_as(self.expert_ids)]

    def sort(self) -> Inputs:
        """The window within this layer."""
        sizes = self.expert_ids.flatten().bincount(minlength=len(self.w1))
        scale = self.expert_weights.detach().flatten()[self._order]
        return Inputs(self.gather(self.x), self.w1, self.w2, sizes, scale)


def make_inputs(shape: Shape, device: str) -> RoutedInputs:
    """With the routing and the weights of the window's inputs."""
    torch.manual_seed(0)
    ids = workload.draw_ids(shape).to(device)
    x = workload.draw_normal(device, shape.tokens, shape.hidden)
    scales = torch.rand(ids.shape).to(device, torch.bfloat16)
    return RoutedInputs(x, *workload.draw_weights(shape, device), ids, scales)


def make_layer(formula: Formula, *, compiled: bool) -> Formula:
    """Sort, gather, the window on torch._grouped_mm, and the sum back to tokens."""

    def layer(
        x: torch.Tensor,
        w1: torch.Tensor,
        w2: torch.Tensor,
        ids: torch.Tensor,
        scales: torch.Tensor,
    ) -> torch.Tensor:
        sorted_ids, order = ids.flatten().sort()
        experts = torch.arange(w1.shape[0], device=x.device)
        ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
        rows = x[order // ids.shape[1]]
        y = workload.run_window(formula, rows, w1, w2, scales.flatten()[order], ends)
        places = torch.empty_like(order).scatter_(0, order, torch.arange(len(y), device=x.device))
        return y[places].view(*ids.shape, -1).sum(1)

    return workload.compile_afresh(layer) if compiled else layer


def make_pytorch(inputs: RoutedInputs, formula: Formula, *, compiled: bool) -> Call:
    return functools.partial(make_layer(formula, compiled=compiled), *vars(inputs).values())


def compute_reference(inputs: RoutedInputs, formula: Formula) -> torch.Tensor:
    return inputs.unsort(workload.compute_reference(inputs.sort(), formula)).sum(1)
