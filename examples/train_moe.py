"""Trains a small MoE with a custom activation, beside the same model in plain PyTorch.

Runs on an H100, or else on the CPU. moefuse derives the activation's backward pass itself.
"""

import argparse
import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F

import moefuse

HIDDEN, INTERMEDIATE, EXPERTS, TOP_K, TOKENS = 32, 32, 4, 2, 256

Experts = Callable[..., torch.Tensor]


def capped_mish_glu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.mish(gate) * 4 * torch.tanh(up / 4)


def run_moefuse(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, sizes: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    return moefuse.grouped_mlp(x, w1, w2, sizes, activation=capped_mish_glu, row_scale=scale)


def run_pytorch(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, sizes: torch.Tensor, scale: torch.Tensor
) -> torch.Tensor:
    outputs = [
        F.linear(capped_mish_glu(*F.linear(rows, first).chunk(2, dim=1)), second)
        for rows, first, second in zip(torch.split(x, sizes.tolist()), w1, w2, strict=True)
    ]
    return torch.cat(outputs) * scale[:, None]


class MoE(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = torch.nn.Linear(HIDDEN, EXPERTS)
        self.w1 = torch.nn.Parameter(torch.randn(EXPERTS, 2 * INTERMEDIATE, HIDDEN) / HIDDEN**0.5)
        self.w2 = torch.nn.Parameter(torch.randn(EXPERTS, HIDDEN, INTERMEDIATE) / INTERMEDIATE**0.5)

    def forward(self, x: torch.Tensor, run_experts: Experts) -> torch.Tensor:
        scores, chosen = self.router(x).float().softmax(dim=1).topk(TOP_K)
        order = chosen.flatten().argsort(stable=True)
        tokens, sizes = order // TOP_K, chosen.flatten().bincount(minlength=EXPERTS)
        y = run_experts(x[tokens], self.w1, self.w2, sizes, scores.flatten()[order])
        return torch.zeros_like(x).index_add(0, tokens, y.to(x.dtype))


def train(model: MoE, run_experts: Experts, steps: int, device: str) -> list[float]:
    """Learns a fixed function from noisy samples of it. Returns each step's loss."""
    generator = torch.Generator().manual_seed(1)
    first, second = torch.randn(2, HIDDEN, HIDDEN, generator=generator).to(device) / HIDDEN**0.5
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for _ in range(steps):
        x, noise = torch.randn(2, TOKENS, HIDDEN, generator=generator).to(device)
        target = F.silu(x @ first) @ second + 0.1 * noise
        with torch.autocast(device, torch.bfloat16):
            loss = F.mse_loss(model(x, run_experts), target)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    has_hopper = torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda" if has_hopper else "cpu"
    )
    device = parser.parse_args().device

    torch.manual_seed(0)
    model, steps, period = MoE().to(device), 200, 20
    curves = [train(copy.deepcopy(model), run, steps, device) for run in (run_moefuse, run_pytorch)]
    print(f"Mean loss, on {device}\n{'steps':>9} {'moefuse':>9} {'PyTorch':>9}")
    for start in range(0, steps, period):
        means = (sum(curve[start : start + period]) / period for curve in curves)
        print(f"{f'{start + 1}-{start + period}':>9}", *(f"{mean:9.5f}" for mean in means))


if __name__ == "__main__":
    main()
