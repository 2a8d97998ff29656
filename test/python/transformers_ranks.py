"""Two processes share the model in a directory by transformers' own plans, and match one."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig
from transformers_cases import assert_same_step, make_tokens, run_fused, train, transformers

RANKS = 2
load = transformers.Qwen3MoeForCausalLM.from_pretrained
# Qwen3's own plan has these rules in transformers 5.17, but not in 5.27.
SPLIT_EXPERTS = {
    "model.layers.*.mlp.experts.gate_up_proj": "packed_colwise",
    "model.layers.*.mlp.experts.down_proj": "rowwise",
    "model.layers.*.mlp.experts": "moe_tp_experts",
}


def take_shard(whole, like, rank):
    if not isinstance(like, DTensor) or not hasattr(placement := like.placements[0], "dim"):
        return whole
    # Tensor parallelism splits gate and up separately.
    dim, parts = placement.dim % whole.dim(), getattr(placement, "split_factor", 1)
    return whole.unflatten(dim, (parts, RANKS, -1)).select(dim + 1, rank).flatten(dim, dim + 1)


def run_rank(rank, directory):
    want = train(load(directory, experts_implementation="eager"), make_tokens())
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=RANKS)
    shapes = []
    for by_expert in (True, False):
        plan = None if by_expert else SPLIT_EXPERTS
        config = DistributedConfig(tp_size=RANKS, tp_plan=plan, enable_expert_parallel=by_expert)
        model = load(directory, experts_implementation="moefuse", distributed_config=config)
        got = run_fused(train, model, make_tokens())
        assert_same_step(
            {name: v.to_local() if isinstance(v, DTensor) else v for name, v in got.items()},
            {name: take_shard(want[name], got[name], rank) for name in want},
        )
        local = model.model.layers[0].mlp.experts.down_proj.to_local()
        shapes.append(list(local.shape))
    dist.destroy_process_group()
    # Not to standard output, where some versions of Gloo write too.
    Path(directory, f"rank{rank}.json").write_text(json.dumps(shapes))


if __name__ == "__main__":
    # Forked, so that the imports are paid for once.
    torch.multiprocessing.start_processes(run_rank, (sys.argv[1],), RANKS, start_method="fork")
