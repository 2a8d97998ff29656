"""The scalar differentiator: random regions against finite differences, and the edges."""

import ctypes
import math
import operator
import random
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from differentiated import differentiate_pointwise

NAN, INF = math.nan, math.inf


def to_integer(x):
    return (x - x.round()).abs()


def to_each_other(a, b):
    return (a - b).abs()


def to_negative(x, *_):
    return x


# What each op computes, and how far its operands are from a kink, a pole or its domain's end.
ARITHMETIC = {
    "arith.addf": (2, operator.add, None),
    "arith.subf": (2, operator.sub, None),
    "arith.mulf": (2, operator.mul, None),
    "arith.divf": (2, operator.truediv, lambda a, b: b.abs()),
    "arith.negf": (1, operator.neg, None),
    "arith.maximumf": (2, torch.maximum, to_each_other),
    "arith.minimumf": (2, torch.minimum, to_each_other),
    "arith.maxnumf": (2, torch.fmax, to_each_other),
    "arith.minnumf": (2, torch.fmin, to_each_other),
    "math.absf": (1, torch.abs, torch.abs),
    "math.copysign": (2, torch.copysign, lambda a, b: torch.minimum(a.abs(), b.abs())),
    "math.fma": (3, lambda a, b, c: a * b + c, None),
    "math.floor": (1, torch.floor, to_integer),
    "math.ceil": (1, torch.ceil, to_integer),
    "math.trunc": (1, torch.trunc, to_integer),
    "math.roundeven": (1, torch.round, lambda x: to_integer(x + 0.5)),
    "math.exp": (1, torch.exp, None),
    "math.exp2": (1, torch.exp2, None),
    "math.expm1": (1, torch.expm1, None),
    "math.log": (1, torch.log, to_negative),
    "math.log2": (1, torch.log2, to_negative),
    "math.log1p": (1, torch.log1p, lambda x: x + 1),
    "math.sqrt": (1, torch.sqrt, to_negative),
    "math.rsqrt": (1, torch.rsqrt, to_negative),
    "math.powf": (2, torch.pow, to_negative),
    "math.tanh": (1, torch.tanh, None),
    "math.erf": (1, torch.erf, None),
    "math.sin": (1, torch.sin, None),
    "math.cos": (1, torch.cos, None),
}
LOGIC = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.cmpi eq,": operator.eq,
}
COMPARISONS = {"olt": operator.lt, "oge": operator.ge, "ugt": operator.gt}
POINTS, INPUTS = 64, 3


class RandomRegion:
    """Spells a region, and evaluates it on float64 points as it grows."""

    def __init__(self, rng, inputs):
        self.rng = rng
        self.lines = []
        self.values = {f"%x{index}": x for index, x in enumerate(inputs)}
        self.floats, self.conditions = list(self.values), []
        self.unused = list(self.values)
        #: Where finite differences and f32 are both accurate.
        self.is_smooth = torch.ones(POINTS, dtype=torch.bool)
        for _ in range(rng.randint(2, 10)):
            self.grow()
        total = self.floats[-1]
        for name in [name for name in self.unused if name != total]:
            total = self.apply(rng.choice(["arith.addf", "arith.subf", "arith.mulf"]), total, name)
        self.lines = [re.sub(rf"{total}\b", "%y", line) for line in self.lines]
        self.output = self.values[total]

    def add(self, text, value):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.values[name] = value
        if value.is_floating_point():
            self.is_smooth &= value[0].abs() < 30
        return name

    def constant(self, number):
        return self.add(
            f"arith.constant {number:e} : f32", torch.full_like(self.values["%x0"], number)
        )

    def apply(self, op, *names):
        _, function, distance = ARITHMETIC[op]
        operands = [self.values[name] for name in names]
        if distance:
            self.is_smooth &= distance(*operands)[0] > 0.05
        return self.add(f"{op} {', '.join(names)} : f32", function(*operands))

    def pick(self, may_be_constant=True):
        if may_be_constant and self.rng.random() < 0.3:
            return self.constant(self.rng.choice([-2, -1, -0.75, 0.5, 1, 1.5, 2, 3]))
        name = self.rng.choice(self.floats + self.floats[-2:] * 2)
        self.unused = [other for other in self.unused if other != name]
        return name

    def pick_condition(self):
        if self.conditions and self.rng.random() < 0.4:
            return self.rng.choice(self.conditions)
        if self.conditions and self.rng.random() < 0.4:
            op = self.rng.choice(list(LOGIC))
            a, b = self.rng.choice(self.conditions), self.pick_condition()
            name = self.add(f"{op} {a}, {b} : i1", LOGIC[op](self.values[a], self.values[b]))
        else:
            predicate = self.rng.choice(list(COMPARISONS))
            a, b = self.rng.choice(self.floats), self.constant(self.rng.choice([-0.5, 0.25, 1]))
            self.is_smooth &= to_each_other(self.values[a], self.values[b])[0] > 0.01
            holds = COMPARISONS[predicate](self.values[a], self.values[b])
            name = self.add(f"arith.cmpf {predicate}, {a}, {b} : f32", holds)
        self.conditions.append(name)
        return name

    def grow(self):
        kind = self.rng.random()
        if kind < 0.2:
            c, a, b = self.pick_condition(), self.pick(), self.pick()
            chosen = torch.where(self.values[c], self.values[a], self.values[b])
            name = self.add(f"arith.select {c}, {a}, {b} : f32", chosen)
        elif kind < 0.23:
            c = self.pick_condition()
            name = self.add(f"arith.uitofp {c} : i1 to f32", self.values[c].double())
        elif kind < 0.3:
            exp = self.apply("math.exp", self.pick(False))
            denominator = self.apply("arith.addf", exp, self.constant(1))
            name = self.apply("arith.divf", self.pick(), denominator)
        else:
            op = "arith.mulf" if kind < 0.42 else self.rng.choice(list(ARITHMETIC))
            count = ARITHMETIC[op][0]
            varying = self.rng.randrange(count)
            name = self.apply(op, *(self.pick(index != varying) for index in range(count)))
        self.floats.append(name)
        self.unused.append(name)


def test_every_op_is_covered():
    source = (Path(__file__).parents[2] / "lib/Dialect/IR/ScalarOps.cpp").read_text()
    spelled = {op.split()[0] for op in (*ARITHMETIC, *LOGIC)}
    others = {f"arith.{op}" for op in ("cmpf", "constant", "extf", "select", "truncf", "uitofp")}
    assert set(re.findall(r'"((?:arith|math)\.\w+)"', source)) == spelled | others


@pytest.mark.parametrize("seed", range(2))
def test_random_regions(seed):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    # Each input is evaluated at the points themselves, then a step up and down each axis.
    step = 1e-6
    axes = torch.eye(INPUTS, dtype=torch.float64)
    offsets = step * torch.cat([torch.zeros(INPUTS, 1), axes, -axes], dim=1)
    regions, cases = [], []
    while len(regions) < 70:
        *inputs, gradient = 4 * torch.rand(INPUTS + 1, POINTS, generator=generator) - 1.5
        shifted = [x.double() + offset[:, None] for x, offset in zip(inputs, offsets, strict=True)]
        region = RandomRegion(rng, shifted)
        if region.is_smooth.sum() >= POINTS // 4:
            regions.append(region)
            cases.append((region.lines, inputs, gradient))
    text = "\n".join(line for region in regions for line in region.lines)
    assert all(f"{op} " in text for op in ARITHMETIC)

    for region, case, got in zip(regions, cases, differentiate_pointwise(cases), strict=True):
        up, down = region.output[1:].chunk(2)
        want = ((up - down) / (2 * step) * case[2])[:, region.is_smooth]
        error = (torch.stack(got)[:, region.is_smooth] - want).abs()
        assert (error <= 5e-5 * (1 + want.abs().amax(0))).all(), "\n".join(region.lines)


def silu_slope(c, alpha=1.0):
    s = 1 / (1 + math.exp(-alpha * c))
    return s + alpha * c * s * (1 - s)


def silu(c, alpha=1.0):
    return c / (1 + math.exp(-alpha * c))


PAST_7 = 7 + 2**-21
TANH_1 = math.tanh(1)
# Inputs, then their gradients for an output gradient of 1.
NAMED_EDGES = {
    "swiglu": [
        ((0, 3), (1.5, 0)),
        ((-200, 3), (0, 0)),
        ((200, 3), (3, 200)),
        ((-3e38, 1), (0, 0)),
    ],
    "clamped_swiglu": [
        ((0, 7), (3.5, 0)),
        ((7, 7), (7 * silu_slope(7), silu(7))),
        ((7, -7), (-7 * silu_slope(7), silu(7))),
        ((PAST_7, 2), (0, silu(7))),
        ((-20, PAST_7), (7 * silu_slope(-20), 0)),
        ((1, -PAST_7), (-7 * silu_slope(1), 0)),
        ((INF, -INF), (0, 0)),
    ],
    "clamped_qgeglu<limit = 2>": [
        ((0, 0), (0.5, 0)),
        ((2, 2), (3 * silu_slope(2, 1.702), silu(2, 1.702))),
        ((2, -2), (-silu_slope(2, 1.702), silu(2, 1.702))),
        ((2 + 2**-22, -2 - 2**-22), (0, 0)),
        ((-200, 1), (0, 0)),
    ],
    "situglu": [((0, 25), (12.5 * TANH_1, 0)), ((400, 0), (0, 4)), ((-400, 1), (0, 0))],
    "geglu": [((0, 3), (1.5, 0)), ((50, 3), (3, 50)), ((-50, 3), (0, 0))],
    "reglu": [((0, 3), (0, 0)), ((2**-100, 3), (3, 2**-100)), ((-1, 3), (0, 0))],
    "srelu": [((0,), (0,)), ((3,), (6,)), ((-INF,), (0,))],
    "tanh_srelu<clamp_scale = 2>": [
        ((0,), (0,)),
        ((2,), (4 * TANH_1 * (1 - TANH_1**2),)),
        ((-1,), (0,)),
        ((1e4,), (0,)),
    ],
    "relu": [((0,), (0,)), ((-0.0,), (0,)), ((2**-149,), (1,)), ((-INF,), (0,))],
    "gelu": [((0,), (0.5,)), ((50,), (1,)), ((-50,), (0,))],
    "silu": [((0,), (0.5,)), ((-200,), (0,)), ((200,), (1,))],
}


def test_named_activations_at_their_edges():
    cases = [
        (name, list(zip(*(inputs for inputs, _ in points), strict=True)), [1] * len(points))
        for name, points in NAMED_EDGES.items()
    ]
    for (name, points), got in zip(
        NAMED_EDGES.items(), differentiate_pointwise(cases), strict=True
    ):
        for (inputs, wanted), found in zip(points, torch.stack(got).T.tolist(), strict=True):
            for want, value in zip(wanted, found, strict=True):
                is_exact = want == ctypes.c_float(want).value
                assert value == pytest.approx(want, rel=0 if is_exact else 1e-6, abs=0), (
                    f"{name}{inputs}"
                )


def test_clamps_do_not_hide_nan():
    # Whatever is not NaN is past its clamp.
    gated = ([9, 9, NAN, -9], [9, NAN, 9, -9]), [NAN, 1, 1, NAN]
    unary = ([-1, NAN],), [NAN, 1]
    cases = [(name, *gated) for name in ("clamped_swiglu", "clamped_qgeglu", "reglu")]
    cases += [(name, *unary) for name in ("relu", "srelu", "tanh_srelu<clamp_scale = 2>")]
    for (name, *_), (gradient, *_) in zip(cases, differentiate_pointwise(cases), strict=True):
        assert gradient.isnan().all(), name


def binary(op):
    return [f"%y = {op} %x0, %x1 : f32"]


def power_of(exponent):
    return [f"%n = arith.constant {exponent:e} : f32", "%y = math.powf %x0, %n : f32"]


ZERO = "%zero = arith.constant 0.0 : f32"
POSITIVE = [ZERO, "%c = arith.cmpf ogt, %x0, %zero : f32"]
TIES = [[1, 2, 3, 0, INF], [2, 2, 1, -0.0, INF]]
LIKE_PYTORCH = [
    (binary("arith.maximumf"), TIES, torch.maximum),
    (binary("arith.minimumf"), TIES, torch.minimum),
    (binary("arith.maxnumf"), [[1, NAN, 3], [2, 2, NAN]], torch.fmax),
    (binary("arith.minnumf"), [[1, NAN, 3], [2, 2, NAN]], torch.fmin),
    (binary("math.copysign"), [[0, -2, 2, -2], [1, 1, -1, -0.0]], torch.copysign),
    (binary("math.powf"), [[0, 0, 0, 0, 0, 2, -2], [0, 0.5, 1, 2, -1, 0, 3]], torch.pow),
    *((power_of(n), [[0, -2, 3]], lambda x, n=n: x**n) for n in (0, 1, 2, 3)),
    (["%y = math.absf %x0 : f32"], [[0, -0.0, -2, 2]], torch.abs),
    (["%y = math.sqrt %x0 : f32"], [[0, 4]], torch.sqrt),
    (
        [*POSITIVE, "%r = arith.select %c, %x0, %zero : f32", "%y = math.sqrt %r : f32"],
        [[-1, 0, 4]],
        lambda x: F.relu(x).sqrt(),
    ),
    (
        [
            "%narrow = arith.truncf %x0 : f32 to bf16",
            "%r = arith.extf %narrow : bf16 to f32",
            "%y = arith.mulf %r, %r : f32",
        ],
        [[1.003, -2.51]],
        lambda x: (x + (x.bfloat16().float() - x).detach()) ** 2,
    ),
]


def test_edges_follow_pytorch():
    cases = [(lines, inputs, [1.1] * len(inputs[0])) for lines, inputs, _ in LIKE_PYTORCH]
    gradients = differentiate_pointwise(cases)
    for (lines, inputs, function), got in zip(LIKE_PYTORCH, gradients, strict=True):
        leaves = [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in inputs]
        want = torch.autograd.grad((1.1 * function(*leaves)).sum(), leaves)
        torch.testing.assert_close(
            got, list(want), rtol=3e-7, atol=0, equal_nan=True, msg=lines[-1]
        )


def test_a_branch_not_taken_adds_nothing():
    root = [*POSITIVE, "%root = math.sqrt %x0 : f32"]
    once = [*root, "%y = arith.select %c, %root, %x0 : f32"]
    twice = [
        *root,
        "%one = arith.constant 1.0 : f32",
        "%large = arith.cmpf ogt, %x0, %one : f32",
        "%a = arith.select %c, %root, %zero : f32",
        "%b = arith.select %large, %root, %zero : f32",
        "%y = arith.addf %a, %b : f32",
    ]
    cases = [(lines, [[-1, 0, 0.25, 4]], [1] * 4) for lines in (once, twice)]
    got = [gradient.tolist() for (gradient,) in differentiate_pointwise(cases)]
    assert got == [[1, 1, 1, 0.25], [0, 0, 1, 0.5]]


def test_a_long_chain_has_the_gradient_of_pytorch():
    """It has more factors, and more conditions, than the differentiator keeps apart."""
    x = torch.linspace(-3, 3, 25, dtype=torch.float64, requires_grad=True)
    lines = ["%zero = arith.constant 0.0 : f32", "%gain = arith.constant -1.03125 : f32"]
    y, name = x, "%x0"
    for step in range(69):
        # The first bound and the last each stop some points that no other does.
        bound = {0: 1.1, 68: 0.4}.get(step, 2)
        y = torch.where(y > bound, 0, torch.sin(y) * -1.03125)
        result = "%y" if step == 68 else f"%v{step}"
        lines += [
            f"%bound{step} = arith.constant {bound:e} : f32",
            f"%stops{step} = arith.cmpf ogt, {name}, %bound{step} : f32",
            f"%sine{step} = math.sin {name} : f32",
            f"%scaled{step} = arith.mulf %sine{step}, %gain : f32",
            f"{result} = arith.select %stops{step}, %zero, %scaled{step} : f32",
        ]
        name = result
    (got,) = differentiate_pointwise([(lines, [x.tolist()], [1] * len(x))])[0]
    (want,) = torch.autograd.grad(y.sum(), x)
    assert 5 < want.count_nonzero() < (x <= 1.1).sum()
    torch.testing.assert_close(got.double(), want, rtol=1e-4, atol=0)
