"""Triton and JAX each bring an LLVM of their own into the process."""

import pytest
from environments import read_example

TRITON = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def double(pointer):
    tl.store(pointer, tl.load(pointer) * 2)

source = triton.compiler.ASTSource(double, {"pointer": "*fp32"})
assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""

JAX = """
import jax
assert jax.jit(lambda value: value * 2 + 1)(3.0) == 7
"""


@pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])
def test_compiles_beside_them(with_torch, wheel, order):
    with_torch.borrow("jax")
    with_torch.install("--no-index", wheel)
    with_torch.run_python("".join([read_example(), TRITON, JAX][::order]))
