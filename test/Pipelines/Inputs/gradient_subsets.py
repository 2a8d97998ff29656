"""Prints two windows with biases and a scale, once for each subset of their gradients."""

import itertools

print("""
!x = tensor<?x64xbf16>
!h = tensor<?x128xbf16>
!w = tensor<2x64x64xbf16>
!b = tensor<2x64xbf16>
!wide_w = tensor<2x128x64xbf16>
!wide_b = tensor<2x128xbf16>
!s = tensor<?xbf16>
""")

WINDOWS = {
    "packed": (
        ["%w1: !wide_w", "%b1: !wide_b"],
        """%h = moe.grouped_linear %x, %w1 by %g bias %b1 : !x, !wide_w -> !h
        %a = moe.activation clamped_qgeglu(pair %h, row %s) : (!h, !s) -> !x""",
    ),
    "apart": (
        ["%gate_w: !w", "%up_w: !w"],
        """%gate = moe.grouped_linear %x, %gate_w by %g : !x, !w -> !x
        %up = moe.grouped_linear %x, %up_w by %g : !x, !w -> !x
        %a = moe.activation swiglu(%gate, %up, row %s) : (!x, !x, !s) -> !x""",
    ),
}

for name, (own, start) in WINDOWS.items():
    parameters = ["%x: !x", *own, "%w2: !w", "%b2: !b", "%s: !s"]
    subsets = itertools.product(["", " {moe.frozen}"], repeat=len(parameters))
    for index, marks in enumerate(subsets):
        marked = ", ".join(map("".join, zip(parameters, marks, strict=True)))
        print(f"""func.func @{name}{index}({marked}, %g: !moe.groups<2>) -> !x {{
        {start}
        %y = moe.grouped_linear %a, %w2 by %g bias %b2 scaled_by %s : !s : !x, !w -> !x
        return %y : !x
        }}""")
