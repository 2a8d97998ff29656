"""Draws a valid program: one or two windows, with what may stand before, beside and after them."""

from dataclasses import dataclass

from dice import Dice
from formats import (
    NUMERICS,
    PACKED_WEIGHTS,
    RECIPES,
    draw_operand_formats,
    draw_recipe,
    draw_row_format,
)
from function import Function
from regions import spell_region

GATED = ("swiglu", "clamped_swiglu<limit = 2>", "clamped_qgeglu", "situglu", "geglu", "reglu")
UNARY = ("srelu", "tanh_srelu<clamp_scale = 2>", "relu", "gelu", "silu")
FLOATS = ("f32", "bf16", "f16")
#: Around the edges of tiles and panels.
GROUP_SIZES = (0, 0, 1, 2, 7, 16, 17, 63, 64, 65, 127, 128, 129, 257)


@dataclass(frozen=True)
class Program:
    seed: int
    numerics: str
    source: str
    #: The flags of both pipelines, without dashes.
    options: tuple
    #: The flags that shape moe-run's inputs, but for their seed.
    inputs: tuple
    #: The names of results that sum over rows or columns, which a GPU adds in any order.
    sums: frozenset
    features: frozenset

    @property
    def trains(self):
        return "differentiate=true" in self.options


@dataclass(frozen=True)
class Storage:
    """How a weight arrives."""

    is_transposed: bool
    is_apart: bool
    format: str | None
    is_prequantized: bool


class Builder:
    def __init__(self, seed):
        self.seed, self.dice = seed, Dice(seed)
        self.function, self.has_gradient = Function(), False
        self.options, self.inputs, self.features, self.sums = [], [], set(), set()
        self.numerics = NUMERICS[seed % len(NUMERICS)]
        self.has_recipe = self.numerics in (*RECIPES, "custom recipe")
        # Any oddity may keep a window from Hopper's fused kernels, so half the programs have none.
        self.is_plain = self.maybe(0.5, "plain")
        self.float = self.numerics
        if self.numerics not in FLOATS:
            self.float = self.dice.pick(
                *["bf16"] * 7, "f16", "f16", "bf16" if self.is_plain else "f32"
            )
        self.trains = self.maybe(0.55, "differentiation")
        self.step = self.dice.pick(*((16, 32, 64, 128) if self.is_plain else (1, 1, 1, 8, 16, 64)))
        self.features.add("odd widths" if self.step == 1 else "aligned widths")
        if self.step == 1 and self.numerics not in (*FLOATS, "fp8_block", "fp8_row", "fp8_tensor"):
            # Two 4-bit codes share a byte.
            self.step = 1 if self.numerics == "mxfp8" else 2
        # A tall program has more tiles than a GPU has multiprocessors.
        self.is_tall = self.maybe(0.03, "tall")
        self.widest = 48 if self.is_tall else self.dice.pick(48, 160, 160, 160, 400)
        self.routing, self.weights = None, {}

    def maybe(self, probability, feature):
        if happens := self.dice.chance(probability):
            self.features.add(feature)
        return happens

    def oddly(self, probability, feature):
        return not self.is_plain and self.maybe(probability, feature)

    def choose(self, *features):
        self.features.add(feature := self.dice.pick(*features))
        return feature

    def draw_width(self):
        # One width may take a kernel's ring of stages round several times.
        if not self.features & {"tall", "wide"} and self.maybe(0.04, "wide"):
            return self.step * self.dice.between(600 // self.step, 1600 // self.step)
        return self.step * self.dice.between(1, max(2, self.widest // self.step))

    def argument(self, stem, shape, element, *, is_sum=False, attributes=(), **options):
        """A float argument. `is_sum` describes its gradient."""
        if self.trains and stem != "x" and self.maybe(0.1, "frozen argument"):
            attributes = ["moe.frozen"]
        else:
            self.has_gradient = True
        value = self.function.argument(stem, shape, element, attributes=attributes, **options)
        if is_sum:
            self.sums.add(f"{value.name}.grad")
        return value

    # Groups and routing

    def draw_sizes(self):
        if self.oddly(0.05, "no live row"):
            return [0] * self.experts
        largest = self.dice.pick(4, 40, 130, 300) if self.experts <= 8 else 12
        if self.is_tall:
            return [self.dice.between(0, 40_000 // self.experts) for _ in range(self.experts)]
        edges = [size for size in GROUP_SIZES if size <= largest]
        return [
            self.dice.pick(self.dice.pick(*edges), self.dice.between(0, largest))
            for _ in range(self.experts)
        ]

    def add_groups(self):
        self.experts = self.dice.pick(1, 2, 2, 3, 3, 4, 4, 5, 8, 33)
        sizes = self.draw_sizes()
        if 0 in sizes:
            self.features.add("empty group")
        spare = self.dice.pick(1, 9, 140) if self.maybe(0.5, "dead rows") else 0
        self.layout = self.choose("sizes", "sizes", "ends", "masked", "routed", "routed")
        k = self.dice.pick(1, 2, 2, 3, 8) if self.layout == "routed" else 1
        count = -(-(sum(sizes) + spare) // k)
        if self.layout == "masked":
            count = self.experts * (max(sizes) + spare % 10)
        self.inputs.append(f"--group-sizes={','.join(map(str, sizes))}")
        if count and self.maybe(0.1, "static rows"):
            self.tokens, self.rows = count, count * k
        else:
            self.tokens = self.rows = "?"
            self.inputs.append(f"--rows={count}")

        is_masked = self.layout == "masked"
        groups_type = f"!moe.groups<{self.experts}{', masked' * is_masked}>"
        self.by = f"by {'masked ' * is_masked}%groups"
        self.by_typed = f"by %groups : {groups_type}"
        integer = self.dice.pick("i32", "i64")
        if self.layout == "routed":
            ids = self.function.argument("ids", (self.tokens, k), integer)
            self.k, self.routing = k, f"by %routing : !moe.routing<{k}>"
            op = f"%groups, %routing = moe.route {ids} : {ids.type}"
            self.function.lines.append(f"{op} -> {groups_type}, !moe.routing<{k}>")
        else:
            kind = "counts" if is_masked else self.layout
            source = self.function.argument(kind, (self.experts,), integer)
            self.function.lines.append(f"%groups = moe.groups {kind} {source} : {source.type}")

    def gather(self, x, shape):
        op = f"moe.gather {x} {self.routing} : {x.type}"
        return self.function.define("gathered", op, shape, x.element, x.is_quantized)

    def combine(self, y):
        op = f"moe.combine {y} {self.routing} : {y.type}"
        return self.function.define("combined", op, (self.tokens, y.width), y.element)

    def add_input(self):
        shape = (self.tokens, self.draw_width())
        if self.formats[0] and self.maybe(0.4, "prequantized input"):
            format = self.formats[0]
            if format == "nvfp4" and not self.routing and self.dice.chance(0.5):
                format += f", groups {self.experts}"
            x = self.function.argument("x", shape, format, True)
        else:
            x = self.argument("x", shape, self.float)
        return self.gather(x, (self.rows, x.width)) if self.routing else x

    def add_row_scale(self):
        element = self.dice.pick("f32", *FLOATS)
        if not self.routing:
            return self.argument("scale", (self.rows,), element, is_sum=True)
        weights = self.argument("scale", (self.tokens, self.k), element, is_sum=True)
        return self.gather(weights, (self.rows,))

    # Quantization and linears

    def quantize(self, x, format):
        is_stack = len(x.shape) == 3
        op = f"moe.quantize {x} {'' if is_stack else self.by_typed}"
        if format == "fp8_tensor" and self.maybe(0.5, "static scale"):
            scale = self.function.argument("static", (*x.shape[:-2], 1, 1), "f32")
            op += f" scale {scale} : {scale.type}"
        elif format == "fp8_row" and self.maybe(0.3, "bound"):
            op += f" bound {self.function.argument('bound', (1,), 'f32')}"
        elif "stochastic" in format:
            seed = self.function.argument("random", (1,), "i64")
            op += f" seed {seed} stream {self.dice.between(0, 5)}"
        return self.function.define("q", f"{op} : {x.type}", x.shape, format, True)

    def dequantize(self, q, element):
        op = f"moe.dequantize {q} {self.by_typed} : {q.type}"
        return self.function.define("restored", op, q.shape, element)

    def add_quantized_results(self, x):
        """Copies along either axis, which one kernel should write together."""
        for _ in range(self.dice.between(1, 3)):
            format = draw_row_format(self.dice, self.experts, self.step % 2 == 0)
            q = self.quantize(x, format)
            if format == "fp8_tensor" and self.maybe(0.5, "relayout"):
                op = f"moe.relayout {q} {self.by_typed} : {q.type}"
                format += f", token_major {self.experts}"
                q = self.function.define("q", op, q.shape, format, True)
            if self.maybe(0.2, "dequantize"):
                q = self.dequantize(q, self.dice.pick(*FLOATS))
            self.function.results.append(q)

    def draw_gradient_attributes(self):
        offered = ("moe.grad_type = f32", "moe.grad_accumulate", "moe.grad_delayed")
        return [text for text in offered if self.trains and self.maybe(0.15, text.split()[0])]

    def draw_storage(self):
        is_transposed = self.maybe(0.2, "transposed weight")
        format = self.formats[1]
        # A recipe wants the blocks of a transposed weight turned.
        if self.has_recipe and (is_transposed or self.dice.chance(0.6)):
            format = None
        is_prequantized = format and (self.numerics != "quantized" or self.dice.chance(0.7))
        is_apart = self.maybe(0.15, "per-expert weight")
        return Storage(is_transposed, is_apart, format, bool(is_prequantized))

    def add_weight(self, shape, storage):
        # A second use of a weight adds to its gradient.
        if shape in self.weights and self.maybe(0.5, "shared weight"):
            return self.weights[shape]
        if storage.is_prequantized:
            self.features.add("prequantized weight")
            layout = ", column_major" * self.dice.chance(0.15) + ", per_expert" * storage.is_apart
            return self.function.argument("w", shape, storage.format + layout, True)
        weight = self.argument(
            "w",
            shape,
            self.float,
            attributes=[] if storage.format else self.draw_gradient_attributes(),
            encoding=", #moe.per_expert" * storage.is_apart,
        )
        if not storage.is_apart:
            self.weights[shape] = weight
        return self.quantize(weight, storage.format) if storage.format else weight

    def linear(self, x, width, bias_scale=None, storage=None):
        storage = storage or self.draw_storage()
        shape = (x.width, width) if storage.is_transposed else (width, x.width)
        weight = self.add_weight((self.experts, *shape), storage)
        op = f"moe.grouped_linear {x}, {'transposed ' * storage.is_transposed}{weight} {self.by}"
        if self.maybe(0.35, "bias"):
            delayed = ["moe.grad_delayed"] * (self.trains and self.dice.chance(0.15))
            shape = (self.experts, width)
            op += f" bias {self.argument('b', shape, self.float, is_sum=True, attributes=delayed)}"
            if bias_scale and self.maybe(0.8, "scaled bias"):
                op += f" scaled_by {bias_scale} : {bias_scale.type}"
        op += f" : {x.type}, {weight.type}"
        return self.function.define("h", op, (self.rows, width), self.float)

    def prepare_input(self, x):
        """Without a recipe, quantizers are spelled out."""
        if self.numerics == "quantized" and not x.is_quantized and self.dice.chance(0.85):
            return self.quantize(x, self.formats[0])
        return x

    def add_wgrad(self, gradient, x):
        is_transposed = self.dice.chance(0.3)
        shape = (x.width, gradient.width) if is_transposed else (gradient.width, x.width)
        type = (self.experts, *shape), self.dice.pick(self.float, "f32")
        encoding = ", #moe.per_expert" * self.dice.chance(0.2)
        op = f"moe.grouped_wgrad {'transposed ' * is_transposed}{gradient}, {x} {self.by}"
        if self.dice.chance(0.4):
            op += f" into {self.function.argument('addend', *type, encoding=encoding)}"
        op += f" : {gradient.type}, {x.type}"
        self.function.results.append(self.function.define("dw", op, *type, encoding=encoding))

    # Activations

    def activation(self, inputs, results, *, name="", interleave=None, body=None):
        """`inputs` and `results` hold roles and values."""
        roles = [role for role, _ in inputs + results]
        op = f"moe.activation {name}({', '.join(f'{role} {x}' for role, x in inputs)})"
        # Without groups, what a masked linear leaves unwritten would reach the results.
        needs_groups = "group" in roles or self.layout == "masked"
        if needs_groups or not self.oddly(0.15, "activation without groups"):
            op += f" {self.by_typed}"
        if interleave:
            op += f" interleave {interleave}"
        op += f" : ({', '.join(x.type for _, x in inputs)})"
        op += f" -> ({', '.join(f'{role} {y.type}' for role, y in results)})"
        op = f"{', '.join(str(y) for _, y in results)} = {op}"
        if name:
            self.function.lines.append(op)
            return

        def count(ports):
            return sum(2 if role == "pair" else 1 for role, _ in ports)

        body = body or spell_region(self.dice, count(inputs), count(results))
        self.function.lines += [op + " {", *body, "}"]

    def draw_side_inputs(self, width):
        inputs = []
        if self.oddly(0.3, "group input"):
            shape = self.dice.pick((self.experts,), (self.experts, width))
            inputs.append(("group", self.argument("g", shape, "f32", is_sum=True)))
        if not self.routing and self.oddly(0.3, "matrix input"):
            element = self.dice.pick(self.float, self.float, "f32")
            inputs.append(("each", self.argument("m", (self.rows, width), element)))
        return inputs

    def draw_side_results(self, width):
        if not self.oddly(0.4, "several results"):
            return []
        role, shape, element = self.dice.pick(
            ("each", (self.rows, width), self.float),
            ("pair", (self.rows, 2 * width), self.float),
            ("row", (self.rows,), "f32"),
            ("group", (self.experts, width), "f32"),
        )
        self.function.results.append(result := self.function.value("side", shape, element))
        if role in ("row", "group"):
            self.sums.add(result.name)
        return [(role, result)]

    def add_masked_activation(self, x):
        ids = self.function.argument("ids", (self.rows,), self.dice.pick("i32", "i64"))
        first, count = self.dice.between(0, 4), self.dice.between(1, 5)
        factors = self.function.argument("g", (count,), "f32")
        destination = self.function.argument("destination", x.shape, x.element)
        self.function.results.append(y := self.function.value("masked", x.shape, x.element))
        self.function.lines += [
            f"{y} = moe.activation ({x}, group {factors}) where {ids} : {ids.type}"
            f" in [{first}, {first + count - 1}] into {destination}"
            f" : ({x.type}, {factors.type}) -> {y.type} {{",
            *spell_region(self.dice, 2, 1),
            "}",
        ]

    def add_bystanders(self, x, h, a):
        """Other users of a window's input, pre-activation and activation."""
        if self.maybe(0.15, "inner value returned"):
            self.function.results.append(self.dice.pick(h, a))
        if self.oddly(0.3, "quantized results"):
            self.add_quantized_results(self.dice.pick(h, a, a, a if x.is_quantized else x))
        if self.oddly(0.15, "third linear"):
            self.function.results.append(self.linear(self.dice.pick(h, a), self.draw_width()))
        if self.trains:
            return
        if not x.is_quantized and self.maybe(0.15, "wgrad"):
            self.add_wgrad(self.dice.pick(h, a), x)
        if self.layout in ("sizes", "ends") and self.oddly(0.3, "masked activation"):
            self.add_masked_activation(self.dice.pick(h, a))

    def add_residual(self, x, y):
        result = self.function.value("mixed", y.shape, y.element)
        self.activation([("each", y), ("each", x)], [("each", result)])
        return result

    def scale_rows(self, y, scale):
        result = self.function.value("scaled", y.shape, y.element)
        body = ["^bb0(%y: f32, %s: f32):", "  %p = arith.mulf %y, %s : f32", "  moe.yield %p : f32"]
        self.activation([("each", y), ("row", scale)], [("each", result)], body=body)
        return result

    def window(self, x):
        width, interleave = self.draw_width(), None
        gate = self.choose("halves", "halves", "interleaved", "two weights", "no gate")
        if gate == "interleaved":
            blocks = (1, 1, 2, 4, 8, 16, 32, 64, 128, *(() if self.is_plain else (3, width)))
            interleave = self.dice.pick(*(block for block in blocks if width % block == 0))
        operand = self.prepare_input(x)
        if gate in ("halves", "interleaved"):
            inputs = [("pair", self.linear(operand, 2 * width))]
        else:
            count = 2 if gate == "two weights" else 1
            # Gate and up fuse only if they are stored alike.
            storage = self.draw_storage() if self.is_plain or self.dice.chance(0.6) else None
            inputs = [("each", self.linear(operand, width, storage=storage)) for _ in range(count)]
        h = inputs[0][1]

        scaling = self.choose("no row scale", "row scale", "row scale", "row scale after")
        scale = None if scaling == "no row scale" else self.add_row_scale()
        early = scale if scaling == "row scale" else None
        inputs += [("row", early)] * bool(early)
        a = self.function.value("a", (self.rows, width), self.float)
        results, name = [("each", a)], ""
        if self.choose("named activation", "random region", "random region") == "random region":
            inputs += self.draw_side_inputs(width)
            results += self.draw_side_results(width)
        else:
            name = self.dice.pick(*(UNARY if gate == "no gate" else GATED))
        self.activation(inputs, results, name=name, interleave=interleave)

        self.add_bystanders(x, h, a)
        operand = self.prepare_input(a)
        if self.oddly(0.12, "no second linear"):
            if scaling == "row scale after":
                return self.scale_rows(a, scale)
            return operand if not self.trains and not self.routing else a
        y = self.linear(operand, self.dice.pick(x.width, self.draw_width()), early)
        if scaling == "row scale after":
            y = self.scale_rows(y, scale)
        if y.width == x.width and self.oddly(0.3, "residual"):
            y = self.add_residual(self.dequantize(x, self.float) if x.is_quantized else x, y)
        return y

    def build(self):
        attributes, self.formats = "", RECIPES.get(self.numerics, (None, None))
        if self.numerics in RECIPES:
            self.options.append(f"recipe={self.numerics}")
        elif self.numerics == "custom recipe":
            attributes = f"attributes {{moe.recipe = #moe.recipe<{draw_recipe(self.dice)}>}} "
        elif self.numerics == "quantized":
            self.formats = draw_operand_formats(self.dice)
        elif self.numerics == "4-bit weights":
            self.formats = None, self.dice.pick(*PACKED_WEIGHTS)

        self.add_groups()
        y = self.window(self.add_input())
        # Tolerances are for one window. FP8 tensor cores add with few bits, and each further
        # quantizer magnifies that.
        may_use_fp8_cores = self.numerics not in (*FLOATS, "mxfp8", "nvfp4", "4-bit weights")
        if self.maybe(0 if may_use_fp8_cores else 0.12, "two windows"):
            y = self.window(y)
        y = self.combine(y) if self.routing else y
        if y not in self.function.results:
            self.function.results.append(y)

        # With every argument quantized or frozen, there would be no backward function to check.
        if self.trains and self.has_gradient:
            self.options.append("differentiate=true")
            self.options += ["save-activations=true"] * self.maybe(0.2, "saved activations")
        source = self.function.spell(attributes)
        if self.routing and "moe.grad_delayed" in source and self.rows == "?":
            # The delayed pass may take no tokens, and --rows then counts rows.
            self.inputs = [flag for flag in self.inputs if not flag.startswith("--rows")]
        if "row scale after" in self.features and self.maybe(0.6, "hoisted row scale"):
            self.options.append("hoist-row-scales=true")
        return Program(
            self.seed,
            self.numerics,
            source,
            tuple(self.options),
            tuple(self.inputs),
            frozenset(self.sums),
            frozenset(self.features),
        )


def generate(seed):
    return Builder(seed).build()
