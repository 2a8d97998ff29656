"""Compiles few routed layers and many, and fails if the time for each layer grows much."""

import argparse
import resource
import subprocess

TYPES = """
!x = tensor<?x128xbf16>
!h = tensor<?x256xbf16>
!w1 = tensor<4x256x128xbf16>
!w2 = tensor<4x128x128xbf16>
!b1 = tensor<4x256xbf16>
!ids = tensor<?x2xi32>
!slots = tensor<?x2xf32>
!row = tensor<?xf32>
!r = !moe.routing<2>
"""
ARGUMENTS = "%w1_{i}: !w1, %b1_{i}: !b1, %w2_{i}: !w2, %ids{i}: !ids, %weights{i}: !slots"
LAYER = """
  %g{i}, %r{i} = moe.route %ids{i} : !ids -> !moe.groups<4>, !r
  %xs{i} = moe.gather %x{i} by %r{i} : !r : !x -> !x
  %s{i} = moe.gather %weights{i} by %r{i} : !r : !slots -> !row
  %h{i} = moe.grouped_linear %xs{i}, %w1_{i} by %g{i} bias %b1_{i} : !x, !w1 -> !h
  %a{i} = moe.activation swiglu(pair %h{i}, row %s{i}) : (!h, !row) -> !x
  %y{i} = moe.grouped_linear %a{i}, %w2_{i} by %g{i} : !x, !w2 -> !x
  %x{next} = moe.combine %y{i} by %r{i} : !r : !x -> !x"""


def make_function(name: str, layers: int) -> str:
    arguments = ", ".join(ARGUMENTS.format(i=i) for i in range(layers))
    body = "".join(LAYER.format(i=i, next=i + 1) for i in range(layers))
    return f"func.func @{name}(%x0: !x, {arguments}) -> !x {{{body}\n  return %x{layers} : !x\n}}\n"


def time_each_layer(functions: int, layers: int, pipeline: str) -> float:
    """In CPU seconds, on which the machine's load has little effect."""
    module = TYPES + "".join(make_function(f"f{i}", layers) for i in range(functions))
    remarks = ["--remarks-filter=moe-fuse", "--remark-format=yaml", "--remarks-output-file=-"]
    command = ["moe-opt", pipeline, "--mlir-disable-threading", "-o", "/dev/null", *remarks]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run(command, input=module, text=True, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    return (after - before) / (functions * layers)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, required=True)
parser.add_argument("--pipeline", required=True)
parser.add_argument("--apart", action="store_true", help="one function for each layer")
options = parser.parse_args()
few, many = (
    time_each_layer(*((count, 1) if options.apart else (1, count)), options.pipeline)
    for count in (options.layers // 10, options.layers)
)
print(f"{few * 1e3:.2f} ms for each of few layers, {many * 1e3:.2f} ms for each of many")
assert many < 2 * few
