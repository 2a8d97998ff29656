"""Prints a line for each function in the output of moe-plan-buffers, with its kernels in order."""

import re
import sys

text = sys.stdin.read()
specs = dict(re.findall(r'moe_launch\.kernel @(\w+) "([^"]*)"', text))
for function in text.split("func.func @")[1:]:
    names = [
        re.sub(r"_\d+$", "", kernel) + ("*" if "gathered=" in specs[kernel] else "")
        for kernel in re.findall(r"moe_launch\.enqueue @(\w+)", function)
    ]
    print(f"{function.partition('(')[0]}:", *names)
