"""Each suite measures one shape, and returns a row of the JSON."""

import dataclasses
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import moefuse

from . import models, peers, workload
from .backends import prepare_backends, run_backends
from .common import NAMED, Row, Settings, bind, build_kernels, measure
from .decode import run_decode, run_host
from .layer import run_layer_forward, run_layer_training
from .packed import run_packed_forward
from .quantizers import make_fp8_modes, make_narrow_modes, run_quantizers
from .recipes import run_fp8_forward, run_recipe_training
from .shapes import FP8_BASELINES, Shape
from .standalone import run_standalone
from .training import run_training
from .workload import BASELINE_TOLERANCE, FORMULAS, TOLERANCE

_WARM_PROCESSES = 3
_NARROW_TO_WIDE = ("fine-grained-7b", "qwen3-30b-a3b", "gpt-oss-20b", "mixtral-8x7b")
_DECODED = ("qwen3-30b-a3b", "gpt-oss-20b")
_SMALL_TO_LARGE = (*_DECODED, "deepseek-v3-ep32", "mixtral-8x7b")
_RAGGED_AND_WIDE = ("gpt-oss-20b", "deepseek-v3-ep32")


def run_forward(shape: Shape, settings: Settings) -> Row:
    inputs, formula = workload.make_inputs(shape, settings.device), FORMULAS[shape.activation]
    want = workload.compute_reference(inputs, formula)
    product = bind(inputs, NAMED[shape.activation])
    calls = {}
    # NVRTC works while torch.compile does.
    with ThreadPoolExecutor() as pool:
        building = pool.submit(build_kernels, [product], settings.device)
        if "dense" in settings.baselines:
            calls["dense"] = workload.make_dense(inputs)
        for name in ("eager", "compiled"):
            if name in settings.baselines:
                calls[name] = workload.make_pytorch(inputs, formula, compiled=name == "compiled")
                workload.check_result(name, calls[name](), want, BASELINE_TOLERANCE)
    kernels = [kernel.spec for kernel in building.result()[0].kernels]
    error = workload.check_result("moefuse", product(), want, TOLERANCE)
    calls["moefuse"] = product
    return {**measure(calls, settings.device), "error": error, "kernels": kernels}


def run_activations(shape: Shape, settings: Settings) -> Row:
    inputs = workload.make_inputs(shape, settings.device)
    contenders = {
        "named SwiGLU": (bind(inputs, NAMED["swiglu"]), FORMULAS["swiglu"]),
        "lambda SwiGLU": (bind(inputs, FORMULAS["swiglu"]), FORMULAS["swiglu"]),
        "Mish gate": (bind(inputs, FORMULAS["mish"]), FORMULAS["mish"]),
    }
    calls = {name: call for name, (call, _) in contenders.items()}
    build_kernels(list(calls.values()), settings.device)
    error = max(
        workload.check_result(name, call(), workload.compute_reference(inputs, f), TOLERANCE)
        for name, (call, f) in contenders.items()
    )
    return {**measure(calls, settings.device), "error": error}


def run_startup(shape: Shape, settings: Settings) -> Row:
    roots = [str(Path(file).parents[1]) for file in (moefuse.__file__, __file__)]
    path = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "bench.first_call", shape.name, settings.device]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"MOEFUSE_CACHE_DIR": cache, "PYTHONPATH": path}
        cold, *warm = (
            json.loads(subprocess.check_output(command, env=environment))
            for _ in range(1 + _WARM_PROCESSES)
        )
    medians = {key: statistics.median(run[key] for run in warm) for key in cold}
    return {"cold_seconds": cold["seconds"], "warm_seconds": medians.pop("seconds"), **medians}


@dataclasses.dataclass(frozen=True)
class Suite:
    run: Callable[[Shape, Settings], Row]
    #: Whether it can run a shape, and whether it does when none is named.
    accepts: Callable[[Shape], bool] = lambda shape: True
    prefers: Callable[[Shape], bool] = lambda shape: True
    #: Is given all the shapes, before the first one runs.
    prepare: Callable[[Sequence[Shape], Settings], None] = lambda shapes, settings: None
    #: Why it cannot run here. Unless it was asked for by name, it is then left out.
    find_obstacle: Callable[[Settings], str | None] = lambda settings: None


SUITES = {
    "forward": Suite(run_forward),
    "training": Suite(run_training),
    "standalone": Suite(run_standalone, prefers=lambda shape: shape.name in _NARROW_TO_WIDE),
    "activations": Suite(
        run_activations,
        accepts=lambda shape: shape.activation == "swiglu",
        prefers=lambda shape: not shape.held_out,
    ),
    "startup": Suite(run_startup, prefers=lambda shape: shape.name == "qwen3-30b-a3b"),
    "fp8-forward": Suite(run_fp8_forward, prefers=lambda shape: not shape.held_out),
    **{
        name: Suite(
            functools.partial(run_recipe_training, recipes),
            prefers=lambda shape: not shape.held_out,
        )
        for name, recipes in (
            ("fp8-training", ["fp8_block"]),
            ("narrow-training", ["mxfp8", "nvfp4"]),
        )
    },
    **{
        name: Suite(
            functools.partial(run_quantizers, make_modes),
            prefers=lambda shape: shape.name in _RAGGED_AND_WIDE,
        )
        for name, make_modes in (
            ("quantizers", make_fp8_modes),
            ("narrow-quantizers", make_narrow_modes),
        )
    },
    "packed-forward": Suite(
        run_packed_forward, prefers=lambda shape: shape.name in _SMALL_TO_LARGE
    ),
    "backends": Suite(
        run_backends, prefers=lambda shape: not shape.held_out, prepare=prepare_backends
    ),
    "layer-forward": Suite(run_layer_forward, prefers=lambda shape: not shape.held_out),
    "layer-training": Suite(run_layer_training),
    "decode": Suite(run_decode, prefers=lambda shape: shape.name in _DECODED),
    "host": Suite(run_host, prefers=lambda shape: shape.name == "qwen3-30b-a3b"),
    "peers": Suite(
        peers.run_peers,
        accepts=lambda shape: shape.name in FP8_BASELINES,
        find_obstacle=peers.find_obstacle,
    ),
    **{
        name: Suite(
            run,
            accepts=lambda shape: shape.activation == "swiglu",
            prefers=lambda shape: shape.name == "qwen3-30b-a3b",
            find_obstacle=models.find_obstacle,
        )
        for name, run in (("transformers", models.run_module), ("model", models.run_model))
    },
}
