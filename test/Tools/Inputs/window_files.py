"""Files for window.mlir.

`write DIR` and `write-large DIR` make good and bad inputs; `check FILE` checks a result.
"""

import json
import struct
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

SIZES = [4, 0, 5]
SHAPES = {"x": (11, 8), "w1": (3, 12, 8), "b1": (3, 12), "w2": (3, 6, 8), "b2": (3, 8)}

random = np.random.default_rng(0)
inputs = {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
inputs["scale"] = random.standard_normal(11).astype(np.float16)
inputs["sizes"] = np.array(SIZES)


def with_entry(name, length_at_least=0, **fields):
    good = save(inputs)
    (length,) = struct.unpack_from("<Q", good)
    header = json.loads(good[8 : 8 + length])
    header[name].update(fields)
    text = json.dumps(header).encode().ljust(length_at_least)
    return struct.pack("<Q", len(text)) + text + good[8 + length :]


def write(directory):
    files = {
        "good": save(inputs, metadata={"format": "np"}),
        "extra": save(inputs | {"router": inputs["x"]}),
        "missing": save({name: value for name, value in inputs.items() if name != "b2"}),
        "dtype": save(inputs | {"x": inputs["x"].astype(np.float64)}),
        "rank": save(inputs | {"b1": inputs["b1"].ravel()}),
        "shape": save(inputs | {"w2": inputs["w2"].reshape(3, 8, 6)}),
        "rows": save(inputs | {"scale": inputs["scale"][:10]}),
        "sizes": save(inputs | {"sizes": np.array([4, 4, 4])}),
        "cut": save(inputs)[:-2],
        "cut-unused": save(inputs | {"mask": np.ones(3, bool)})[:-2],
        "crlf": save(inputs | {"sizes": np.array([10, 0, 1])}).replace(b"\n", b"\r\n"),
        "overlap": with_entry("x", data_offsets=[0, 352]),
        "unused-entry": save(inputs | {"mask": np.ones(3, bool)}).replace(
            b'[3],"data_offsets":[2366,2369]', b'[3],"data_offsets":[2369,2366]'
        ),
        "offsets": with_entry("x", data_offsets=[8, 16]),
        "huge": with_entry("x", shape=[2**62, 8]),
        "entry": with_entry("x", shape="11x8"),
        "crowded": save({f"t{index:02}": inputs["sizes"] for index in range(25)}),
        "brackets": with_entry("x", note='\\"' + "[" * 100),
        "deepest": with_entry("x", note=json.loads("[" * 14 + "]" * 14)),
        "too-deep": with_entry("x", note=json.loads("[" * 15 + "]" * 15)),
        "empty": b"",
        "text": b"This is not a safetensors file.",
        "json": struct.pack("<Q", 2) + b"{x",
    }
    for name, contents in files.items():
        (directory / name).write_bytes(contents)


def write_large(directory):
    (directory / "largest").write_bytes(with_entry("x", length_at_least=2**24))
    (directory / "too-large").write_bytes(with_entry("x", length_at_least=2**24 + 1))
    (directory / "bottomless").write_bytes(struct.pack("<Q", 10**6) + b"[" * 10**6)


def check(file):
    x, w1, b1, w2, b2, scale = (inputs[name].astype(np.float64) for name in [*SHAPES, "scale"])
    want = np.zeros((11, 8))
    for row, expert in enumerate(np.repeat(range(3), SIZES)):
        h = w1[expert] @ x[row] + b1[expert]
        gate, up = h[[0, 1, 4, 5, 8, 9]], h[[2, 3, 6, 7, 10, 11]]
        want[row] = scale[row] * ((gate / (1 + np.exp(-gate)) * up) @ w2[expert] + b2[expert])
    got = load_file(file)["result0"]
    assert got.shape == want.shape
    assert np.linalg.norm(got - want) < 1e-5 * np.linalg.norm(want)
    assert not got[sum(SIZES) :].any()


{"write": write, "write-large": write_large, "check": check}[sys.argv[1]](Path(sys.argv[2]))
