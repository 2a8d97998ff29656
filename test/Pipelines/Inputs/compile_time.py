"""Measures how a tool's CPU time and peak memory grow with a module's size.

For example, with the tools on the PATH:

    compile_time.py chain 100 1000 -- --moe-to-cuda='target=sm_90a differentiate=true'
    compile_time.py --tool=moe-compile chain 100 1000 -- --target=cpu -o chain.o

Without a pipeline it prints the larger module.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TYPES = """
!x = tensor<?x128xbf16>
!h = tensor<?x256xbf16>
!w1 = tensor<4x256x128xbf16>
!w2 = tensor<4x128x128xbf16>
!q1 = !moe.quantized<4x256x128, fp8_128x128>
!q2 = !moe.quantized<4x128x128, fp8_128x128>
!b1 = tensor<4x256xbf16>
!ids = tensor<?x2xi32>
!slots = tensor<?x2xf32>
!row = tensor<?xf32>
!g = !moe.groups<4>
!r = !moe.routing<2>
"""
PARAMETERS = "%w1_{i}: !w1, %b1_{i}: !b1, %w2_{i}: !w2, %ids{i}: !ids, %weights{i}: !slots"
LAYER = """
  %g{i}, %r{i} = moe.route %ids{i} : !ids -> !g, !r
  %xs{i} = moe.gather %x{i} by %r{i} : !r : !x -> !x
  %s{i} = moe.gather %weights{i} by %r{i} : !r : !slots -> !row
  %h{i} = moe.grouped_linear %xs{i}, %w1_{i} by %g{i} bias %b1_{i} : !x, !w1 -> !h
  %a{i} = moe.activation swiglu(pair %h{i}, row %s{i}) : (!h, !row) -> !x
  %y{i} = moe.grouped_linear %a{i}, %w2_{i} by %g{i} : !x, !w2 -> !x
  %x{next} = moe.combine %y{i} by %r{i} : !r : !x -> !x"""
CALL = """
  %x{next} = call @layer(%x{i}, %w1_{i}, %b1_{i}, %w2_{i}, %ids{i}, %weights{i})
      : (!x, !w1, !b1, !w2, !ids, !slots) -> !x"""
TIED_WINDOW = """
  %h{i} = moe.grouped_linear %x{i}, %w1 by %g : !x, !w1 -> !h
  %a{i} = moe.activation swiglu(pair %h{i}) : (!h) -> !x
  %x{next} = moe.grouped_linear %a{i}, %w2 by %g : !x, !w2 -> !x"""
QUANTIZED_PARAMETERS = PARAMETERS.replace("!w1", "!q1").replace("!w2", "!q2")
QUANTIZED_LAYER = LAYER.replace("!w1", "!q1").replace("!w2", "!q2")
STABLEHLO_WINDOW = """
  %h{i} = "chlo.ragged_dot"(%x{i}, %w1_{i}, %sizes{i}) <{{ragged_dot_dimension_numbers = #dot}}>
      : (!x, !w2, !sizes) -> !x
  %a{i} = "stablehlo.tanh"(%h{i}) : (!x) -> !x
  %x{next} = "chlo.ragged_dot"(%a{i}, %w2_{i}, %sizes{i}) <{{ragged_dot_dimension_numbers = #dot}}>
      : (!x, !w2, !sizes) -> !x"""
STABLEHLO_PARAMETERS = '%w1_{i}: !w2 loc("w1_{i}"), %w2_{i}: !w2 loc("w2_{i}"), %sizes{i}: !sizes'
STABLEHLO_ALIASES = """!sizes = tensor<4xi32>
#dot = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1],
                        lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>
"""
SCALAR_OPS = ["math.tanh %v{i}", "arith.mulf %v{i}, %up", "arith.addf %v{i}, %v0", "math.sin %v{i}"]


def make_function(name: str, count: int, step: str, own: str = PARAMETERS) -> str:
    """Steps share the parameters that have no index."""
    parameters = ", ".join(dict.fromkeys(own.format(i=i) for i in range(count)))
    body = "".join(step.format(i=i, next=i + 1) for i in range(count))
    return f"func.func {name}(%x0: !x, {parameters}) -> !x {{{body}\n  return %x{count} : !x\n}}\n"


def make_region(count: int) -> str:
    ops = "".join(
        f"\n    %v{i + 1} = {SCALAR_OPS[i % len(SCALAR_OPS)].format(i=i)} : f32"
        for i in range(count)
    )
    return f"""func.func @f(%x: !x, %w1: !w1, %w2: !w2, %g: !g) -> !x {{
  %h = moe.grouped_linear %x, %w1 by %g : !x, !w1 -> !h
  %a = moe.activation (pair %h) : (!h) -> !x {{
  ^bb0(%v0: f32, %up: f32):{ops}
    moe.yield %v{count} : f32
  }}
  %y = moe.grouped_linear %a, %w2 by %g : !x, !w2 -> !x
  return %y : !x
}}
"""


SHAPES = {
    "functions": lambda n: "".join(make_function(f"@f{i}", 1, LAYER) for i in range(n)),
    "chain": lambda n: make_function("@f", n, LAYER),
    "calls": lambda n: make_function("private @layer", 1, LAYER) + make_function("@f", n, CALL),
    "quantized": lambda n: make_function("@f", n, QUANTIZED_LAYER, QUANTIZED_PARAMETERS),
    "tied": lambda n: make_function("@f", n, TIED_WINDOW, "%w1: !w1, %w2: !w2, %g: !g"),
    "stablehlo": lambda n: (
        STABLEHLO_ALIASES + make_function("@f", n, STABLEHLO_WINDOW, STABLEHLO_PARAMETERS)
    ),
    "region": make_region,
}
OPT_FLAGS = [
    *("--remarks-filter=.*", "--remark-format=yaml", "--remarks-output-file=-"),
    *("--mlir-disable-threading", "-o", os.devnull),
]


def measure(tool: str, module: str, pipeline: list[str]) -> tuple[float, float]:
    """CPU seconds, on which the machine's load has little effect, and peak resident MiB."""
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "module.mlir")
        source.write_text(module)
        command = [tool, source, *pipeline, *(OPT_FLAGS if tool == "moe-opt" else [])]
        log = Path(directory, "log")
        with log.open("w") as errors:
            process = subprocess.Popen(
                command, cwd=directory, stdout=subprocess.DEVNULL, stderr=errors
            )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{tool} failed with status {process.returncode}: {log.read_text()[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--slack", type=float, help="fail if a unit costs this many times more")
    parser.add_argument("--tool", default="moe-opt", help="runs in a temporary directory")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("sizes", type=int, nargs=2, help="in windows, or in a region's ops")
    parser.add_argument("pipeline", nargs="*")
    options = parser.parse_args()
    few, many = options.sizes
    modules = [TYPES + SHAPES[options.shape](size) for size in options.sizes]
    if not options.pipeline:
        print(modules[-1])
        return

    # A busy machine may spoil one measurement, but a quadratic cost shows in each.
    for _ in range(3):
        small, large = (measure(options.tool, module, options.pipeline) for module in modules)
        print("{:.2f} s, {:.0f} MiB -> {:.2f} s, {:.0f} MiB".format(*small, *large))
        growth = max(after / before for before, after in zip(small, large, strict=True))
        if not options.slack or growth < options.slack * many / few:
            return
    sys.exit(f"{many / few:g} times the size costs {growth:.1f} times as much")


if __name__ == "__main__":
    main()
