"""moe-differentiate on whole functions, against float64 autograd."""

import math
import random

import pytest
import torch
from differentiated import spell_type, train

SIZES, ROWS, WIDTH = [3, 0, 4], 9, 4
EXPERTS, LIVE = len(SIZES), sum(SIZES)
EXPERT_OF_ROW = torch.repeat_interleave(torch.tensor(SIZES))
# The reference holds the live rows alone.
SHAPES = {
    "each": (LIVE, WIDTH),
    "pair": (LIVE, 2 * WIDTH),
    "row": (LIVE,),
    "columns": (EXPERTS, WIDTH),
    "scalars": (EXPERTS,),
}
ROLES = {"each": "each", "pair": "pair", "row": "row", "columns": "group", "scalars": "group"}


def has_rows(tensor):
    return len(tensor) == LIVE


def with_dead_rows(tensor, filler):
    tensor = tensor.detach().float()
    if not has_rows(tensor):
        return tensor
    return torch.cat([tensor, torch.full((ROWS - LIVE, *tensor.shape[1:]), filler)])


class RandomGraph:
    """Spells a DAG of linears and activations, and runs it in PyTorch as it grows."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.values, self.attributes, self.lines = {}, {}, []
        for _ in range(self.rng.randint(3, 6)):
            self.rng.choice([self.add_linear, self.add_activation])()
        computed = [name for name in self.values if name not in self.attributes]
        self.results = [computed[-1], *self.rng.choices(computed, k=2)]

    def draw(self, shape):
        return torch.randn(shape, generator=self.generator).double()

    def type_of(self, name):
        return spell_type(self.values[name].float(), has_rows(self.values[name]))

    def pick(self, shape):
        """An earlier value, or a new argument."""
        known = [name for name, value in self.values.items() if value.shape == shape]
        if known and self.rng.random() < 0.75:
            return self.rng.choice(known + known[-1:] * 2)
        options = ["", "", "moe.frozen"]
        if len(shape) == 3:
            options += ["moe.grad_accumulate", "moe.grad_delayed"]
        name = self.define((0.7 * self.draw(shape)).float().double().requires_grad_())
        self.attributes[name] = self.rng.choice(options)
        return name

    def define(self, value):
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def add_linear(self):
        k, n = self.rng.choices([WIDTH, WIDTH, 2 * WIDTH], k=2)
        is_transposed = self.rng.random() < 0.5
        x, w = (
            self.pick((LIVE, k)),
            self.pick((EXPERTS, k, n) if is_transposed else (EXPERTS, n, k)),
        )
        weight = self.values[w] if is_transposed else self.values[w].mT
        y = torch.einsum("rk,rkn->rn", self.values[x], weight[EXPERT_OF_ROW])
        op = f"moe.grouped_linear %{x}, {'transposed' * is_transposed} %{w} by %g"
        if self.rng.random() < 0.6:
            b = self.pick((EXPERTS, n))
            bias = self.values[b][EXPERT_OF_ROW]
            op += f" bias %{b}"
            if self.rng.random() < 0.5:
                s = self.pick((LIVE,))
                bias = bias * self.values[s][:, None]
                op += f" scaled_by %{s} : {self.type_of(s)}"
            y = y + bias
        y = self.define(y)
        self.lines.append(
            f"%{y} = {op} : {self.type_of(x)}, {self.type_of(w)} -> {self.type_of(y)}"
        )

    def add_activation(self):
        inputs = [self.rng.choice(["each", "pair"]), *self.rng.choices(list(SHAPES), k=2)]
        self.rng.shuffle(inputs)
        results = self.rng.choices(["each", "each", "pair", "row", "columns"], k=2)
        if self.rng.random() < 0.1:
            inputs, results = ["row", "row"], ["row"]
        block = self.rng.choice([1, 2, WIDTH])

        names, scalars = [self.pick(SHAPES[kind]) for kind in inputs], []
        for kind, name in zip(inputs, names, strict=True):
            value = (
                self.values[name] if ROLES[kind] != "group" else self.values[name][EXPERT_OF_ROW]
            )
            if kind == "pair":
                scalars += [half.flatten(1) for half in value.view(LIVE, -1, 2, block).unbind(2)]
            else:
                scalars.append(value.reshape(LIVE, -1))
        scalars = torch.broadcast_tensors(*scalars)
        region = [f"^bb0({', '.join(f'%s{index}: f32' for index in range(len(scalars)))}):"]
        yielded = []

        def add_scalar():
            a, b, c = self.rng.choices(range(len(scalars)), k=3)
            y = f"%y{len(yielded)}"
            region.append(f"{y}t = math.tanh %s{a} : f32")
            region.append(f"{y} = math.fma {y}t, %s{b}, %s{c} : f32")
            yielded.append(y)
            return scalars[a].tanh() * scalars[b] + scalars[c]

        outputs = []
        for kind in results:
            y = add_scalar()
            if kind == "pair":
                halves = [half.view(LIVE, -1, block) for half in (y, add_scalar())]
                y = torch.stack(halves, 2).flatten(1)
            elif kind == "row":
                y = y.sum(1)
            elif kind == "columns":
                y = y.new_zeros(SHAPES[kind]).index_add(0, EXPERT_OF_ROW, y)
            outputs.append(self.define(y))

        operands = ", ".join(f"{ROLES[k]} %{name}" for k, name in zip(inputs, names, strict=True))
        types = [f"{ROLES[k]} {self.type_of(y)}" for k, y in zip(results, outputs, strict=True)]
        self.lines += [
            f"{', '.join(f'%{y}' for y in outputs)} = moe.activation ({operands})",
            f"by %g : !moe.groups<{EXPERTS}>",
            f"interleave {block}" if "pair" in inputs + results else "",
            f": ({', '.join(map(self.type_of, names))}) -> ({', '.join(types)}) {{",
            *region,
            f"moe.yield {', '.join(yielded)} : {', '.join(['f32'] * len(yielded))} }}",
        ]

    def spell(self):
        sizes = f"tensor<{EXPERTS}xi64>"
        parameters = [f"%{x}: {self.type_of(x)} {{{text}}}" for x, text in self.attributes.items()]
        types = ", ".join(map(self.type_of, self.results))
        return "\n".join(
            [
                f"func.func @f(%sizes: {sizes}, {', '.join(parameters)}) -> ({types}) {{",
                f"%g = moe.groups sizes %sizes : {sizes}",
                *self.lines,
                f"return {', '.join(f'%{name}' for name in self.results)} : {types} }}",
            ]
        )


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    given = {name: graph.values[name] for name in graph.attributes}
    loss = 0
    for index, name in enumerate(graph.results):
        given[f"result{index}.grad"] = graph.draw(graph.values[name].shape)
        loss += (given[f"result{index}.grad"] * graph.values[name]).sum()
    loss.backward()
    for name, attribute in graph.attributes.items():
        if attribute == "moe.grad_accumulate":
            given[f"{name}.grad.addend"] = graph.draw(given[name].shape)

    inputs = {name: with_dead_rows(value, math.nan) for name, value in given.items()}
    flags = f"save-activations={seed % 4 == 3}"
    got = train(graph.spell(), inputs | {"sizes": torch.tensor(SIZES)}, flags)

    for index, name in enumerate(graph.results):
        want = with_dead_rows(graph.values[name], 0.0)
        assert (got[f"result{index}"] - want).norm() <= 1e-5 * want.norm()
    for name, attribute in graph.attributes.items():
        leaf = given[name]
        if attribute == "moe.frozen":
            assert f"{name}.grad" not in got
            continue
        addend = given.get(f"{name}.grad.addend", torch.zeros_like(leaf))
        want = with_dead_rows(addend if leaf.grad is None else addend + leaf.grad, 0.0)
        # Only a weight's gradient may be left out, if it is zero.
        found = got.get(f"{name}.grad", addend) if leaf.dim() == 3 else got[f"{name}.grad"]
        assert (found - want).norm() <= 2e-5 * want.norm(), f"{name} in\n{graph.spell()}"


@pytest.mark.parametrize("name", ["swiglu", "clamped_qgeglu", "situglu", "geglu"])
def test_recomputation_is_exact(name):
    source = f"""
    func.func @f(%h: tensor<?x64xf32>, %scale: tensor<?xf32>, %sizes: tensor<1xi64>,
                 %w: tensor<1x2x32xf32> {{moe.grad_delayed}})
        -> (tensor<?x2xf32>, tensor<?x32xf32> {{moe.frozen}}) {{
      %g = moe.groups sizes %sizes : tensor<1xi64>
      %a = moe.activation {name}(pair %h, row %scale) by %g : !moe.groups<1>
          : (tensor<?x64xf32>, tensor<?xf32>) -> tensor<?x32xf32>
      %y = moe.grouped_linear %a, %w by %g : tensor<?x32xf32>, tensor<1x2x32xf32> -> tensor<?x2xf32>
      return %y, %a : tensor<?x2xf32>, tensor<?x32xf32>
    }}"""
    generator = torch.Generator().manual_seed(0)
    shapes = {"h": (50, 64), "scale": (50,), "w": (1, 2, 32), "result0.grad": (50, 2)}
    values = {key: 4 * torch.randn(shape, generator=generator) for key, shape in shapes.items()}
    got = train(source, values | {"sizes": torch.tensor([50])})
    # The delayed wgrad makes the backward pass return what it has recomputed.
    assert torch.equal(got["saved.1"].view(torch.int32), got["result1"].view(torch.int32))
