"""Training runs of examples/expert_parallel.py. As a script, it is one rank, and makes them all."""

import dataclasses
import datetime
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import moefuse

EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 8, 3, 64, 32
#: Of each parameter. A step changes the results a lot, and the chosen experts not at all.
RATES = {"router": 2**-13, "experts.w1": 2**-6, "experts.w2": 2**-6}


@dataclasses.dataclass(frozen=True)
class Run:
    #: How many ranks share each expert, and along which dimension.
    fsdp: int = 1
    dim: int = 0
    dtype: torch.dtype = torch.float32
    #: For each step: the tokens of the even and of the odd ranks, and the experts that they use.
    steps: tuple = (((37, 50), range(EXPERTS)), ((45, 22), range(EXPERTS)))

    def make_parameters(self):
        generator = torch.Generator().manual_seed(0)
        router = torch.randn(EXPERTS, HIDDEN, generator=generator)
        w1 = torch.randn(EXPERTS, 2 * INTERMEDIATE, HIDDEN, generator=generator)
        w2 = torch.randn(EXPERTS, HIDDEN, INTERMEDIATE, generator=generator)
        return torch.eye(EXPERTS, HIDDEN) + router / 100, w1 / HIDDEN**0.5, w2 / INTERMEDIATE**0.5

    def make_batch(self, step, rank):
        """x, the result's gradient, and the ids, which x's first features decide beyond doubt."""
        counts, used = self.steps[step]
        tokens, generator = counts[rank % 2], torch.Generator().manual_seed(1 + 10 * step + rank)
        x, dy = torch.randn(2, tokens, HIDDEN, generator=generator)
        order = torch.rand(tokens, len(used), generator=generator).argsort(dim=1)
        ids = torch.tensor(used)[order[:, :TOP_K]]
        x[:, :EXPERTS] = (x[:, :EXPERTS] / 4 - 3).scatter_add(1, ids, torch.full(ids.shape, 6.0))
        return x.to(self.dtype), dy.to(self.dtype), ids


RUNS = {
    "expert_parallel": Run(),
    "expert_parallel_bf16": Run(dtype=torch.bfloat16),
    "a_rank_receives_nothing": Run(steps=(((37, 50), range(4)), ((45, 22), range(EXPERTS)))),
    "a_rank_sends_nothing": Run(steps=(((37, 0), range(EXPERTS)), ((0, 22), range(EXPERTS)))),
    "a_rank_does_neither": Run(steps=(((37, 50), range(EXPERTS)), ((0, 22), range(4, 8)))),
    "fsdp_dim_0": Run(fsdp=2),
    "fsdp_dim_1": Run(fsdp=2, dim=1),
    "fsdp_dim_1_bf16": Run(fsdp=2, dim=1, dtype=torch.bfloat16),
}
GPU_RUN = Run(dtype=torch.bfloat16, steps=(((301,), range(EXPERTS)), ((50,), range(EXPERTS))))


def train(example, run, mesh):
    """What each step gave. Parameters' gradients are whole."""
    device = mesh.device_type
    router, w1, w2 = (each.to(device) for each in run.make_parameters())
    layer = example.MoE(router, example.Experts(w1, w2, mesh["ep"]), TOP_K, mesh["ep"])
    example.shard(layer, mesh, run.dtype, run.dim)
    shape = [EXPERTS // mesh["ep"].size(), 2 * INTERMEDIATE, HIDDEN]
    shape[run.dim] //= run.fsdp
    assert list(layer.experts.w1.to_local().shape) == shape
    optimizer = torch.optim.SGD(
        [{"params": [layer.get_parameter(name)], "lr": rate} for name, rate in RATES.items()]
    )
    seen = {}
    layer.experts.register_forward_pre_hook(
        lambda experts, inputs: seen.update(received=len(inputs[0]), w1=experts.w1.to_local())
    )
    steps = []
    for step in range(len(run.steps)):
        x, dy, _ = (each.to(device) for each in run.make_batch(step, dist.get_rank()))
        report = moefuse.explain(layer, x.requires_grad_())
        was_freed = not seen["w1"].untyped_storage().nbytes()
        report.result.backward(dy)
        tensors = {name: layer.get_parameter(name).grad.full_tensor() for name in RATES}
        tensors |= {"y": report.result, "x": x.grad}
        steps.append(
            {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
            | {"fused": report.fused, "was_freed": was_freed, "received": seen["received"]}
        )
        optimizer.step()
        optimizer.zero_grad()
    return steps


def pass_a_dtensor(example, mesh):
    """The error's message."""
    _, w1, w2 = (each.to(mesh.device_type) for each in Run().make_parameters())
    x, _, ids = (each.to(mesh.device_type) for each in Run().make_batch(0, 0))
    experts = example.Experts(w1, w2, mesh["ep"])
    try:
        moefuse.experts(x, experts.w1, experts.w2, ids, ids.float(), activation=torch.mul)
    except TypeError as error:
        return str(error)


def main(directory, device, rank, ranks):
    from examples import expert_parallel as example

    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(
        "nccl" if device == "cuda" else "gloo",
        store=dist.FileStore(str(directory / "store"), ranks),
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=120),
    )
    runs = {"gpu": GPU_RUN} if device == "cuda" else RUNS
    meshes = {
        n: example.init_device_mesh(device, (n, ranks // n), mesh_dim_names=("fsdp", "ep"))
        for n in sorted({run.fsdp for run in runs.values()})
    }
    results = {name: train(example, run, meshes[run.fsdp]) for name, run in runs.items()}
    results["dtensor"] = pass_a_dtensor(example, meshes[1])
    results["losses"] = example.train(meshes[1], steps=15)
    torch.save(results, directory / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
