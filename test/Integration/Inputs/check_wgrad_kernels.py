"""`LIBRARY TILING` compiles variants of the wgrad kernel, and prints what NVRTC reports."""

import ctypes
import itertools
import json
import re
import sys

# The result's element type and encoding, and whether it has an addend.
RESULTS = [("bf16", "", False), ("bf16", "", True), ("f32", ", #moe.per_expert", True)]
BIAS_TERMS = {None: "", "%d": "", "%scaled": "%scaled = arith.mulf %d, %s : f32"}


def write_function(name, transposed, result, term):
    element, encoding, accumulates = result
    dw = f"tensor<8x{'768x1024' if transposed else '1024x768'}x{element}{encoding}>"
    bias = f"""
      %db = moe.activation (%dy, row %scale) by %g : !moe.groups<8>
          : (!dy, tensor<?xf32>) -> (group tensor<8x1024xbf16>) {{
      ^bb0(%d: f32, %s: f32):
        {BIAS_TERMS[term]}
        moe.yield {term} : f32
      }}"""
    values, types = ("%dw, %db", f"{dw}, tensor<8x1024xbf16>") if term else ("%dw", dw)
    return f"""
    func.func @{name}(%dy: !dy, %x: !x, %scale: tensor<?xf32>, %g: !moe.groups<8>, %main: {dw})
        -> ({types}) {{
      %dw = moe.grouped_wgrad {"transposed" * transposed} %dy, %x by %g
          {"into %main" * accumulates} : !dy, !x -> {dw}
      {bias if term else ""}
      return {values} : {types}
    }}"""


def build_kernels(library, source, options):
    library.moefuse_last_error.restype = ctypes.c_char_p
    library.moefuse_program_describe.restype = ctypes.c_char_p
    program = ctypes.c_void_p()
    size = ctypes.c_size_t(len(source))
    status = library.moefuse_compile(source.encode(), size, options.encode(), ctypes.byref(program))
    if status or library.moefuse_program_build_kernels(program):
        sys.exit(library.moefuse_last_error().decode())
    return json.loads(library.moefuse_program_describe(program))["kernels"]


def main(path, tiling):
    variants = itertools.product([False, True], zip(RESULTS, BIAS_TERMS, strict=True))
    source = "!dy = tensor<?x1024xbf16>\n!x = tensor<?x768xbf16>" + "".join(
        write_function(f"f{index}", transposed, *rest)
        for index, (transposed, rest) in enumerate(variants)
    )
    for kernel in build_kernels(ctypes.CDLL(path), source, f"target=sm_90a tiling={tiling}"):
        spills = set(re.findall(r"(\d+) bytes spill (?:stores|loads)", kernel["log"]))
        is_clean = spills == {"0"} and "Potential Performance Loss" not in kernel["log"]
        print("clean:" if is_clean else f"SLOW: {kernel['log']}", kernel["spec"])


main(*sys.argv[1:])
