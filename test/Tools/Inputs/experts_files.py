"""Runs a routed layer's forward and backward pass on files, against PyTorch's autograd.

--verify checks how derived functions were compiled. This checks how they were derived.
"""

import subprocess
import sys

import torch
from safetensors.torch import load_file, save_file

source, scratch = sys.argv[1:]


def run(entry, tensors):
    save_file(tensors, f"{scratch}.in")
    flags = [f"--entry={entry}", f"--inputs={scratch}.in", f"--outputs={scratch}.out"]
    subprocess.run(["moe-run", source, "--device=cpu", "--differentiate", *flags], check=True)
    return {name: tensor.clone() for name, tensor in load_file(f"{scratch}.out").items()}


torch.manual_seed(0)
shapes = {"x": (4, 5), "w": (3, 6, 5), "b": (3, 6), "weights": (4, 2)}
inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
ids = torch.tensor([[2, 0], [2, 2], [-1, 3], [3, 0]])
gradient = torch.randn(4, 6)

got = run("layer_forward", {**inputs, "ids": ids})
slots, rows = got["saved.1"].view(-1, 2).T.tolist()
assert slots == [1, 7, 0, 2, 3, -1, -1, -1], slots
assert rows == [2, 0, 3, 4, -1, -1, -1, 1], rows
got |= run("layer_backward", {**inputs, **got, "result0.grad": gradient})

x, w, b, weights = leaves = [tensor.double().requires_grad_() for tensor in inputs.values()]
want = torch.zeros(4, 6, dtype=torch.float64)
for token, slot in ((ids >= 0) & (ids < 3)).nonzero().tolist():
    expert = ids[token, slot]
    want[token] += weights[token, slot] * torch.relu(w[expert] @ x[token] + b[expert])
want.backward(gradient.double())

torch.testing.assert_close(got["result0"], want.float())
for name, leaf in zip(inputs, leaves, strict=True):
    torch.testing.assert_close(got[f"{name}.grad"], leaf.grad.float())
