"""Rewrites the .mlir files beside it with what the installed JAX prints.

PYTHONPATH=. python test/Conversion/StableHLOToMoE/Inputs/generate.py
"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax.lax import ragged_dot

from examples.jax_export import mlp, to_generic_form


def interleaved(x, w1, w2, sizes, scale):
    h = ragged_dot(x, w1, sizes, preferred_element_type=jnp.float32).astype(x.dtype)
    hidden = jax.nn.relu(h[:, ::2]) * jnp.clip(h[:, 1::2], -7, 7)
    return {"y": ragged_dot(hidden, w2.mT, sizes) * scale[:, None].astype(x.dtype)}


def backward(x, w1, w2, sizes, scale):
    def loss(x, w1, w2, scale):
        return mlp(x, w1, w2, sizes, scale).sum()

    return jax.grad(loss, argnums=(0, 1, 2, 3))(x, w1, w2, scale)


def normalized(x, w1, w2, sizes, scale):
    h = ragged_dot(x, w1, sizes)[:, :16]
    return ragged_dot(h - h.max(axis=1, keepdims=True), w2, sizes)


def get_arguments(rows):
    matrices = [(rows, 16), (2, 16, 32), (2, 16, 16)]
    return [
        *(jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in matrices),
        jax.ShapeDtypeStruct((2,), jnp.int32),
        jax.ShapeDtypeStruct((rows,), jnp.float32),
    ]


def lower(function):
    traced = jax.jit(function).trace(*get_arguments(24))
    return traced.lower(lowering_platforms=("cuda",)).as_text(debug_info=True)


def export(function):
    arguments = get_arguments(*jax.export.symbolic_shape("rows"))
    return jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()


if __name__ == "__main__":
    # Keeps file names out of the locations.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for name, text in {
        "lowered": lower(mlp),
        "exported": export(interleaved),
        "backward": lower(backward),
        "normalized": lower(normalized),
    }.items():
        header = f"// Printed by JAX {jax.__version__}, through generate.py.\n"
        Path(__file__).with_name(f"{name}.mlir").write_text(header + to_generic_form(text))
