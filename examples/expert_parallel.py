"""Trains a MoE layer whose experts are spread over several processes, under FSDP2.

    torchrun --standalone --nproc-per-node 2 examples/expert_parallel.py

Each process takes a GPU, or with --device cpu shares the CPU. moefuse sees only a rank's own
experts, as plain tensors. All communication is PyTorch's.
"""

import argparse
import math
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed._functional_collectives import all_to_all_single_autograd as all_to_all
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

import moefuse

ELSEWHERE = -1


class Experts(torch.nn.Module):
    """Each rank of `mesh` holds an equal run of the experts, and takes ids within that run."""

    w1: DTensor
    w2: DTensor

    def __init__(self, w1: torch.Tensor, w2: torch.Tensor, mesh: DeviceMesh) -> None:
        super().__init__()
        if len(w1) % mesh.size():
            raise ValueError(f"{len(w1)} experts do not divide among {mesh.size()} ranks")
        for name, weight in (("w1", w1), ("w2", w2)):
            shards = distribute_tensor(weight, mesh, [Shard(0)])
            self.register_parameter(name, torch.nn.Parameter(shards))

    def forward(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        w1, w2 = self.w1.to_local(), self.w2.to_local()
        return moefuse.experts(x, w1, w2, ids, weights, activation=moefuse.activations.SwiGLU())


class MoE(torch.nn.Module):
    def __init__(self, router: torch.Tensor, experts: Experts, top_k: int, mesh: DeviceMesh):
        super().__init__()
        self.router, self.experts = torch.nn.Parameter(router), experts
        self.top_k, self.mesh = top_k, mesh

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weights, ids = F.linear(x.float(), self.router.float()).softmax(dim=1).topk(self.top_k)

        # A token goes once to each rank that has any of its experts.
        mesh, per_rank = self.mesh, len(self.router) // self.mesh.size()
        ranks = torch.arange(mesh.size(), device=x.device)
        is_there = ids // per_rank == ranks[:, None, None]  # [ranks, tokens, top_k]
        goes_there = is_there.any(dim=2)
        to_rank, tokens = goes_there.nonzero(as_tuple=True)
        local_ids = torch.where(is_there[to_rank, tokens], ids[tokens] % per_rank, ELSEWHERE)

        # An all-to-all takes its sizes from the host.
        counts = goes_there.sum(dim=1)
        sent, received = counts.tolist(), all_to_all(counts, None, None, mesh).tolist()

        # A rank that gets no tokens runs all of this too, since the others wait for it.
        outgoing = x[tokens], local_ids, weights[tokens]
        sums = self.experts(*(all_to_all(each, received, sent, mesh) for each in outgoing))
        returned = all_to_all(sums, sent, received, mesh)

        y = torch.zeros_like(x, dtype=torch.float32)
        return y.index_add(0, tokens, returned.float()).to(x.dtype)


def shard(layer: MoE, mesh: DeviceMesh, dtype: torch.dtype, dim: int = 0) -> None:
    """Shards the router over all ranks, and each rank's experts along `dim` over mesh["fsdp"]."""
    # Casting the experts' inputs would round the routing weights too.
    policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    experts = fully_shard(
        layer.experts, mesh=mesh["fsdp"], shard_placement_fn=lambda _: Shard(dim), mp_policy=policy
    )
    # Experts get tokens from every rank, so the mean is over all, not over mesh["fsdp"] alone.
    experts.set_gradient_divide_factor(mesh.size())
    # gloo can only sum. On a mesh of one rank, PyTorch 2.11 would then divide twice.
    experts.set_force_sum_reduction_for_comms(mesh["fsdp"].size() > 1)

    everyone = init_device_mesh(mesh.device_type, (mesh.size(),))
    fully_shard(layer, mesh=everyone, mp_policy=MixedPrecisionPolicy(dtype, torch.float32))


def train(mesh: DeviceMesh, steps: int, experts: int = 8, width: int = 64) -> list[float]:
    """Learns a fixed function, from other samples on each rank. Returns each step's mean loss."""
    device = mesh.device_type

    def draw(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device) / math.sqrt(width)

    torch.manual_seed(0)
    w1, w2 = draw(experts, 2 * width, width), draw(experts, width, width)
    teacher = draw(width, width)
    layer = MoE(draw(experts, width), Experts(w1, w2, mesh["ep"]), top_k=2, mesh=mesh["ep"])
    shard(layer, mesh, torch.bfloat16)
    # A foreach optimizer cannot mix parameters that lie on different meshes.
    groups = [layer.router], list(layer.experts.parameters())
    optimizer = torch.optim.Adam([{"params": group} for group in groups], lr=1e-2)

    torch.manual_seed(1 + dist.get_rank())
    losses = torch.zeros(steps, device=device)
    for step in range(steps):
        x = torch.randn(256, width, device=device)
        loss = F.mse_loss(layer(x).float(), F.silu(x @ teacher))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses[step] = loss.detach() / mesh.size()
    dist.all_reduce(losses)
    return losses.tolist()


def main() -> None:
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default=default)
    parser.add_argument("--fsdp", type=int, default=1, help="how many ranks share each expert")
    options = parser.parse_args()

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    if options.fsdp < 1 or dist.get_world_size() % options.fsdp:
        parser.error("--fsdp must divide the number of processes")
    shape = options.fsdp, dist.get_world_size() // options.fsdp
    losses = train(init_device_mesh(options.device, shape, mesh_dim_names=("fsdp", "ep")), steps=60)
    if dist.get_rank() == 0:
        for step in range(9, len(losses), 10):
            print(f"step {step + 1:2}: loss {losses[step]:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
