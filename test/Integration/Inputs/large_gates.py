"""Writes inputs for the backward pass of examples/mish.mlir, with every gate at 128."""

import json
import math
import struct
import sys
from pathlib import Path


def bf16(value, *shape):
    return "BF16", shape, struct.pack("<f", value)[2:] * math.prod(shape)


tensors = {
    "x": bf16(1, 1, 512),
    "w1": bf16(1, 8, 768, 512),
    "w2": bf16(1, 8, 512, 384),
    "scale": ("F32", (1,), struct.pack("<f", 1)),
    "saved.0": ("I32", (9, 2), struct.pack("<18i", 0, 1, *[1, 0] * 8)),
    "saved.1": bf16(128, 1, 768),
    "result0.grad": bf16(1, 1, 512),
}
header, data = {}, b""
for name, (dtype, shape, contents) in tensors.items():
    offsets = [len(data), len(data) + len(contents)]
    header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    data += contents
text = json.dumps(header).encode()
Path(sys.argv[1]).write_bytes(struct.pack("<Q", len(text)) + text + data)
