"""`write FILE` makes inputs for wgrad.mlir; `check FILE` checks its result."""

import sys

import numpy as np
from safetensors.numpy import load_file, save_file

SPANS = [(0, 4), (4, 0), (4, 5), (9, 2)]

random = np.random.default_rng(0)
dy = random.standard_normal((11, 70)).astype(np.float16)
x = random.standard_normal((11, 5)).astype(np.float16)
dy[9:] = x[9:] = np.nan
addend = random.standard_normal((3, 5, 70), np.float32)


def write(file):
    groups = np.array(SPANS, np.int32)
    save_file({"dy": dy, "x": x, "groups": groups, "w.grad.addend": addend}, file)


def check(file):
    got = load_file(file)["w.grad"]
    for expert, (start, length) in enumerate(SPANS[:-1]):
        rows = slice(start, start + length)
        want = addend[expert] + x[rows].T.astype(np.float64) @ dy[rows].astype(np.float64)
        assert np.linalg.norm(got[expert] - want) < 1e-6 * np.linalg.norm(want)
    assert (got[1] == addend[1]).all()


{"write": write, "check": check}[sys.argv[1]](sys.argv[2])
