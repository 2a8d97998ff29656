"""Prints a JAX expert MLP in the form that moe-import-stablehlo reads. Needs no GPU.

python examples/jax_export.py > mlp.mlir
moe-opt --allow-unregistered-dialect --moe-import-stablehlo mlp.mlir | moe-run - --verify
"""

import itertools

import jax
import jax.numpy as jnp
from jax.extend.mlir import ir
from jax.interpreters import mlir


def mlp(
    x: jax.Array, w1: jax.Array, w2: jax.Array, sizes: jax.Array, scale: jax.Array
) -> jax.Array:
    gate, up = jnp.split(jax.lax.ragged_dot(x, w1, sizes), 2, axis=1)
    hidden = jax.nn.silu(gate) * up * scale[:, None]
    return jax.lax.ragged_dot(hidden.astype(x.dtype), w2, sizes)


def to_generic_form(text: str) -> str:
    """Only this form can be read without StableHLO. Locations carry the arguments' names."""
    with mlir.make_ir_context():
        module = ir.Module.parse(text)
        return str(module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True))


def main() -> None:
    (rows,) = jax.export.symbolic_shape("rows")
    types = [
        ((rows, 128), jnp.bfloat16),
        ((4, 128, 256), jnp.bfloat16),
        ((4, 128, 128), jnp.bfloat16),
        ((4,), jnp.int32),
        ((rows,), jnp.float32),
    ]
    arguments = itertools.starmap(jax.ShapeDtypeStruct, types)
    exported = jax.export.export(jax.jit(mlp), platforms=["cuda"])(*arguments)
    print(to_generic_form(exported.mlir_module()))


if __name__ == "__main__":
    main()
