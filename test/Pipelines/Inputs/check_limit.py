"""Gives each command a module at a limit, which it must take, and one past it, which it must not.

Prints the errors.
"""

import argparse
import re
import shlex
import subprocess
import sys

X = "tensor<?x8xf32>"


def make_function(arguments, body, result=X, name="@f"):
    return f"func.func {name}({arguments}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


def make_linear(groups=2, rows="?", inputs=8, outputs=8, encoding=""):
    x, y = (f"tensor<{rows}x{width}xf32>" for width in (inputs, outputs))
    w = f"tensor<{groups}x{outputs}x{inputs}xf32{encoding}>"
    body = f"%y = moe.grouped_linear %x, %w by %g : {x}, {w} -> {y}"
    return make_function(f"%x: {x}, %w: {w}, %g: !moe.groups<{groups}>", body, y)


def make_route(experts=2, k=2):
    ids, routing = f"tensor<?x{k}xi32>", f"!moe.routing<{k}>"
    body = f"""%g, %r = moe.route %ids : {ids} -> !moe.groups<{experts}>, {routing}
    %y = moe.gather %x by %r : {routing} : {X} -> {X}"""
    return make_function(f"%x: {X}, %ids: {ids}", body)


def make_mask(ids):
    body = f"""%y = moe.activation relu(%x) where %ids : tensor<?xi32> in [1, {ids}] into %old
    : ({X}) -> {X}"""
    return make_function(f"%x: {X}, %ids: tensor<?xi32>, %old: {X}", body)


def make_grouped(groups):
    body = f"%y = moe.activation relu(%x) by %g : !moe.groups<{groups}> : ({X}) -> {X}"
    return make_function(f"%x: {X}, %g: !moe.groups<{groups}>", body)


def make_stack(experts=2, rows=1, block=8):
    shape = f"{experts}x{rows}x8"
    codes = f"!moe.quantized<{shape}, <f8E4M3FN, block = [1, {block}]>>"
    body = f"%y = moe.quantize %w : tensor<{shape}xf32> -> {codes}"
    return make_function(f"%w: tensor<{shape}xf32>", body, codes)


def make_activation(ops=1, inputs=1, name="@f"):
    """Its region adds up the inputs, and has sines for the rest of its ops."""
    steps = [f"arith.addf %v{i}, %s{i + 1}" for i in range(inputs - 1)]
    steps += [f"math.sin %v{i}" for i in range(inputs - 1, ops)]
    scalars = ", ".join(["%v0: f32", *(f"%s{i}: f32" for i in range(1, inputs))])
    tensors = [f"%x{i}" for i in range(inputs)]
    lines = [
        f"%y = moe.activation ({', '.join(tensors)}) : ({', '.join([X] * inputs)}) -> {X} {{",
        f"^bb0({scalars}):",
        *(f"%v{i + 1} = {step} : f32" for i, step in enumerate(steps)),
        f"moe.yield %v{len(steps)} : f32 }}",
    ]
    return make_function(", ".join(f"{x}: {X}" for x in tensors), "\n".join(lines), name=name)


def make_caller(name, callees):
    """Calls each on the result of the one before."""
    values = ["%x", *(f"%c{i}" for i in range(1, len(callees))), "%y"]
    calls = (
        f"{result} = call {callee}({value}) : ({X}) -> {X}"
        for callee, value, result in zip(callees, values, values[1:], strict=False)
    )
    return make_function(f"%x: {X}", "\n".join(calls), name=name)


def make_nested_calls(depth, calls=1):
    callers = (make_caller(f"private @f{i}", [f"@f{i - 1}"] * calls) for i in range(1, depth))
    leaf = make_activation(name="private @f0")
    return make_caller("@f", [f"@f{depth - 1}"]) + "".join(callers) + leaf


def make_inlined(ops):
    whole, rest = divmod(ops, 512)
    return (
        make_activation(511, name="private @large")
        + make_activation(0, name="private @small")
        + make_caller("@f", ["@large"] * whole + ["@small"] * rest)
    )


def make_brackets(depth):
    """Those in comments and strings do not count, and arrows close none."""
    noise = "([{<" * depth
    nest = "[() -> (), " * (depth - 2) + "[0]" + "]" * (depth - 2)
    attributes = f'test.text = "\\"{noise}", test.nest = {nest}'
    return f"// {noise}\nmodule attributes {{{attributes}}} {{ {make_activation()} }}"


def make_scaled(ops):
    """A window with a scaling behind it, whose regions have that many ops together."""
    w, row = "tensor<2x8x8xf32>", "tensor<?xf32>"
    body = f"""%a = call @feeder(%x) : ({X}) -> {X}
    %h = moe.grouped_linear %a, %w by %g : {X}, {w} -> {X}
    %y = moe.activation (%h, row %s) : ({X}, {row}) -> {X} {{
    ^bb0(%value: f32, %scale: f32):
      %product = arith.mulf %value, %scale : f32
      moe.yield %product : f32
    }}"""
    arguments = f"%x: {X}, %w: {w}, %s: {row}, %g: !moe.groups<2>"
    return make_activation(ops - 1, name="private @feeder") + make_function(arguments, body)


def make_stablehlo(ops):
    x, w, sizes = "tensor<8x8xf32>", "tensor<2x8x8xf32>", "tensor<2xi32>"
    dimensions = """#chlo.ragged_dot<lhs_contracting_dimensions = [1],
    rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>"""
    values = [*(f"%v{i}" for i in range(ops)), "%y"]
    lines = [
        f'%v0 = "chlo.ragged_dot"(%x, %w, %s) <{{ragged_dot_dimension_numbers = {dimensions}}}>',
        f": ({x}, {w}, {sizes}) -> {x}",
        *(f'{values[i + 1]} = "stablehlo.sine"({values[i]}) : ({x}) -> {x}' for i in range(ops)),
    ]
    return make_function(f"%x: {x}, %w: {w}, %s: {sizes}", "\n".join(lines), x)


MODULES = {
    "rows": lambda n: make_linear(rows=n),
    "inputs": lambda n: make_linear(inputs=n),
    "outputs": lambda n: make_linear(outputs=n),
    "groups": make_grouped,
    "experts": lambda n: make_linear(groups=n),
    "block": lambda n: make_stack(block=n),
    "separate-experts": lambda n: make_linear(groups=n, encoding=", #moe.per_expert"),
    "stacked-experts": lambda n: make_stack(experts=n),
    "stacked-rows": lambda n: make_stack(experts=1, rows=n),
    "routed-experts": lambda n: make_route(experts=n),
    "slots": lambda n: make_route(k=n),
    "mask": make_mask,
    "ports": lambda n: make_activation(inputs=n),
    "region": make_activation,
    "scaled-region": make_scaled,
    "stablehlo-region": make_stablehlo,
    "calls": make_nested_calls,
    "doubling-calls": lambda n: make_nested_calls(n, calls=2),
    "inlined": make_inlined,
    "brackets": make_brackets,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--may-pass", action="store_true", help="print what a success says, too")
parser.add_argument("module", choices=MODULES)
parser.add_argument("limit", type=int)
parser.add_argument("commands", type=shlex.split, nargs="+")
options = parser.parse_args()
for command in options.commands:
    for size in (options.limit, options.limit + 1):
        source = MODULES[options.module](size)
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode != (size > options.limit and not options.may_pass):
            sys.exit(f"{command} gave status {done.returncode} at {size}: {done.stderr[:2000]}")
        for message in re.findall(r"(?:error|remark): (?!backend ).*", done.stderr):
            print(f"{options.module}: {message}")
