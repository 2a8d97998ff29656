"""Builds the arguments of a call, and checks one against the reference."""

import contextlib
import ctypes
import dataclasses
import math
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import reference
import torch
import torch.nn.functional as F

import moefuse

ROOT = Path(__file__).resolve().parents[2]
TILINGS = (
    "128x256-cooperative-1",
    "128x256-cooperative-2",
    "128x128-pingpong-1",
    "128x128-pingpong-2",
)
TALL_TILINGS = ("256x128-cooperative-1", "256x128-cooperative-2")
RAGGED = (1, 127, 129, 255)
#: Group sizes, and the dead rows after them.
SPARSE_GROUPS = [
    ((0, 256, 0, 128), 0),
    ((0, 0, 0, 384), 0),
    ((128, 128, 0, 128), 256),
    ((1, 1, 1, 1), 1),
    ((1, 0, 0, 0), 0),
    ((0, 0, 0, 0), 300),
    ((0, 0, 0, 0), 0),
]


@dataclasses.dataclass(frozen=True)
class Case:
    #: A key of reference.NAMED, or a PyTorch function, which is then its own reference.
    activation: object = "swiglu"
    #: For a function, whether it takes gate and up.
    gated: bool = True
    sizes: tuple = RAGGED
    #: Rows past the last group. They hold NaN.
    dead_rows: int = 0
    hidden: int = 256
    intermediate: int = 128
    out: int | None = None
    dtype: torch.dtype = torch.bfloat16
    sizes_dtype: torch.dtype = torch.int64
    scale_dtype: torch.dtype | None = torch.float32
    b1: bool = False
    b2: bool = False
    interleave: int | None = None
    two_weights: bool = False
    w1_transposed: bool = False
    w2_transposed: bool = False
    input_scale: float = 1.0
    seed: int = 0

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def make(self, device):
        """The keyword arguments of grouped_mlp. The values are the same on every real device."""
        generator = torch.Generator().manual_seed(self.seed)

        def normal(*shape, scale=1.0):
            if device == "meta":
                return torch.empty(shape, dtype=self.dtype, device=device)
            return torch.randn(shape, generator=generator).mul_(scale).to(device, self.dtype)

        def weight(outputs, inputs, transposed):
            shape = (inputs, outputs) if transposed else (outputs, inputs)
            stored = normal(experts, *shape, scale=inputs**-0.5)
            return stored.mT if transposed else stored

        def one_or_two(make):
            return (make(), make()) if self.two_weights else make()

        is_named = isinstance(self.activation, str)
        gated = self.activation in reference.GATED if is_named else self.gated
        experts, live, out = len(self.sizes), sum(self.sizes), self.out or self.hidden
        columns = self.intermediate * (2 if gated and not self.two_weights else 1)
        arguments = {
            "x": normal(live + self.dead_rows, self.hidden, scale=self.input_scale),
            "w1": one_or_two(lambda: weight(columns, self.hidden, self.w1_transposed)),
            "w2": weight(out, self.intermediate, self.w2_transposed),
            "group_sizes": torch.tensor(self.sizes, dtype=self.sizes_dtype, device=device),
            "activation": reference.NAMED[self.activation][0] if is_named else self.activation,
            "interleave": self.interleave,
        }
        arguments["x"][live:] = torch.nan
        if self.scale_dtype:
            scale = 0.25 + torch.rand(live + self.dead_rows, generator=generator)
            scale[live:] = torch.nan
            arguments["row_scale"] = scale.to(device, self.scale_dtype)
        if self.b1:
            arguments["b1"] = one_or_two(lambda: normal(experts, columns, scale=0.5))
        if self.b2:
            arguments["b2"] = normal(experts, out, scale=0.5)
        return arguments

    def expect(self, arguments):
        is_named = isinstance(self.activation, str)
        formula = reference.NAMED[self.activation][1] if is_named else self.activation
        return reference.grouped_mlp(**arguments | {"activation": formula})

    def check(self, device, arguments=None, *, fused=True):
        """Calls through explain, then on the warm path, with poisoned memory."""
        arguments = arguments or self.make(device)
        with poisoned_allocations():
            report = moefuse.explain(moefuse.grouped_mlp, **arguments)
            again = moefuse.grouped_mlp(**arguments)
        assert report.fused == fused, str(report)
        assert (again.dtype, again.device) == (self.dtype, arguments["x"].device)
        sizes = arguments["group_sizes"].tolist()
        reference.assert_close(report.result, self.expect(arguments), sizes)
        assert torch.equal(again, report.result)
        return report


#: Each way to lay out the first linear that has a kernel path of its own.
LAYOUTS = {
    "halves": Case(),
    **{f"interleave{n}": Case(interleave=n) for n in (1, 8, 32, 64)},
    "interleave128": Case(interleave=128, intermediate=256),
    "two_weights": Case(two_weights=True),
    "unary": Case("srelu"),
}
#: Turns on what the plainest case leaves off.
EVERYTHING = {"b1": True, "b2": True, "w1_transposed": True, "w2_transposed": True}


@contextlib.contextmanager
def poisoned_allocations():
    """Fills results and workspaces with 0xFF, since fresh memory is often zero, and fences them."""
    fence, blocks = 4096, []

    def empty(*shape, dtype, device):
        size = math.prod(shape) * dtype.itemsize
        blocks.append(torch.full((size + 2 * fence,), 0xFF, dtype=torch.uint8, device=device))
        return blocks[-1][fence : fence + size].view(dtype).view(shape)

    with mock.patch.object(torch, "empty", empty):
        yield
    assert blocks, "moefuse no longer allocates through torch.empty"
    for block in blocks:
        fences_are_intact = (block[:fence] == 0xFF).all() and (block[-fence:] == 0xFF).all()
        assert fences_are_intact


def misalign(tensor):
    """The same values and strides, from element 1 of a flat buffer."""
    buffer = tensor.new_empty(tensor.numel() + 1)
    shifted = buffer.as_strided(tensor.shape, tensor.stride(), 1).copy_(tensor.detach())
    return shifted.detach().requires_grad_(tensor.requires_grad)


def pad_rows(tensor, extra):
    if tensor.dim() == 1:
        return tensor
    return F.pad(tensor, (0, extra), value=torch.nan)[..., :-extra]


def spread(tensor):
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


@contextlib.contextmanager
def forbid_syncs(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def list_launched(call):
    """The sorted names of the kernels that a warm `call` launches, read from a CUDA graph."""
    call()
    graph, driver = torch.cuda.CUDAGraph(keep_graph=True), ctypes.CDLL("libcuda.so.1")
    with torch.cuda.graph(graph):
        call()
    nodes, count, names = (ctypes.c_void_p * 256)(), ctypes.c_size_t(256), []
    handle = ctypes.c_void_p(graph.raw_cuda_graph())
    assert driver.cuGraphGetNodes(handle, nodes, ctypes.byref(count)) == 0
    for node in map(ctypes.c_void_p, nodes[: count.value]):
        # The parameters begin with the function.
        parameters, name = (ctypes.c_void_p * 16)(), ctypes.c_char_p(b"other")
        if driver.cuGraphKernelNodeGetParams_v2(node, parameters) == 0:
            driver.cuFuncGetName(ctypes.byref(name), ctypes.c_void_p(parameters[0]))
        names.append((name.value or b"other").decode())
    return sorted(names)


def start_python(*arguments, **environment):
    """A new process that imports the moefuse under test, installed or not."""
    paths = Path(moefuse.__file__).parents[1], Path(__file__).parent, ROOT
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            **{name: str(value) for name, value in environment.items()},
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(*arguments, **environment):
    """Its standard output and error, once it has succeeded."""
    process = start_python(*arguments, **environment)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output, errors
