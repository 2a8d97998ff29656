"""Runs a function of grouped matmuls through the rewrite, and against itself in float64."""

import itertools

import reference
import torch
import torch.nn.functional as F
from torch._dynamo.backends.registry import lookup_backend

import moefuse
from moefuse.inductor._rewrite import rewrite_module

SIZES = (5, 0, 9, 3)
EXPERTS, HIDDEN, WIDTH = len(SIZES), 32, 16


class Rewritten:
    """The backend, with another in place of Inductor, which is slow. It keeps the graphs."""

    def __init__(self, function, then="eager", **options):
        self.before, self.after = [], []

        def backend(module, inputs):
            self.before.append(list_calls(module))
            rewrite_module(module)
            module.graph.lint()
            self.after.append(list_calls(module))
            return lookup_backend(then)(module, inputs)

        self.function = torch.compile(function, backend=backend, **{"fullgraph": True} | options)

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)

    def count(self, name):
        """How often the last graph calls it."""
        return sum(name in call for call in self.after[-1])


def list_calls(module):
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    return [str(node.target) for graph in graphs for node in graph.nodes if "call" in node.op]


def grouped_mm(x, w, ends):
    return F.grouped_mm(x, w, offs=ends)


def make_exact_mm(dtype):
    """Takes and returns float64, but rounds both as a matmul of `dtype` does."""

    def rounded(tensor):
        return tensor.to(dtype).double()

    def mm(x, w, ends):
        spans = itertools.pairwise([0, *ends.tolist()])
        parts = [rounded(x[a:b]) @ rounded(w[e]) for e, (a, b) in enumerate(spans)]
        return rounded(F.pad(torch.cat(parts), (0, 0, 0, len(x) - int(ends[-1]))))

    return mm


def make_tensors(names, device="cpu", sizes=SIZES, dead_rows=0, dtype=torch.bfloat16):
    """Weights are `[experts, in, out]`, and stored the other way round."""
    generator, rows = torch.Generator().manual_seed(0), sum(sizes) + dead_rows

    def normal(*shape, scale=1.0):
        return (scale * torch.randn(shape, generator=generator)).to(device, dtype)

    def weight(inputs, outputs):
        return normal(EXPERTS, outputs, inputs, scale=inputs**-0.5).mT

    tensors = {
        "x": normal(rows, HIDDEN),
        "w13": weight(HIDDEN, 2 * WIDTH),
        "w1": weight(HIDDEN, WIDTH),
        "w3": weight(HIDDEN, WIDTH),
        "w2": weight(WIDTH, HIDDEN),
        "b1": normal(EXPERTS, WIDTH),
        "b2": normal(EXPERTS, HIDDEN),
        "scale": normal(rows, 1),
        "other": normal(rows, WIDTH),
        "column": normal(WIDTH),
        "number": normal(),
    }
    for tensor in tensors.values():
        tensor.requires_grad_()
    tensors["counts"] = torch.tensor(sizes, device=device)
    tensors["ends"] = tensors["counts"].cumsum(0, dtype=torch.int32)
    tensors["dead"] = torch.arange(rows, device=device)[:, None] >= sum(sizes)
    return {name: tensors[name] for name in names}


def make_arguments(function, **options):
    """One tensor for each of its parameters after the first, which is the matmul."""
    code = function.__code__
    return make_tensors(code.co_varnames[1 : code.co_argcount], **options)


def differentiate(function, arguments, parameters=None):
    """Its results, and the gradients of a fixed weighted sum of them, by name."""
    results = function(**arguments)
    results = results if isinstance(results, tuple) else (results,)
    leaves = {n: t for n, t in (arguments | (parameters or {})).items() if t.requires_grad}
    found = {f"result {index}": result.detach() for index, result in enumerate(results)}
    if outputs := [result for result in results if result.requires_grad]:
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in outputs]
        gradients = torch.autograd.grad(outputs, list(leaves.values()), seeds, allow_unused=True)
        found |= {n: g for n, g in zip(leaves, gradients, strict=True) if g is not None}
    return found


def widen(tensors):
    return {
        name: t.detach().cpu().double().requires_grad_(t.requires_grad)
        if t.is_floating_point()
        else t.cpu()
        for name, t in tensors.items()
    }


def assert_matches(got, want, dtype=torch.bfloat16):
    assert got.keys() == want.keys()
    for name, tensor in got.items():
        assert tensor.shape == want[name].shape, name
        tolerance = reference.TOLERANCES[dtype] * (1 if name.startswith("result") else 2)
        pair = (torch.atleast_2d(each).flatten(0, -2) for each in (tensor, want[name]))
        try:
            flat, exact = pair
            reference.assert_close(flat, exact, [len(flat)], tolerance)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error


def expect(function, arguments, dtype=torch.bfloat16):
    mm = make_exact_mm(dtype)
    return differentiate(lambda **tensors: function(mm, **tensors), widen(arguments))


def run(compiled, arguments, mm=grouped_mm):
    return differentiate(lambda **tensors: compiled(mm, **tensors), arguments)


def check(function, arguments=None, *, mm=grouped_mm, then="eager", **options):
    """Compares results and gradients. Returns the compiled function, and explain's report."""
    arguments = arguments or make_arguments(function)
    compiled = Rewritten(function, then, **options)
    report = moefuse.explain(run, compiled, arguments, mm)
    assert_matches(report.result, expect(function, arguments))
    return compiled, report


def assert_fused(compiled, report, programs=1):
    assert report.fused, str(report)
    assert (compiled.count("grouped_mm"), compiled.count("moefuse.forward")) == (0, programs)


def list_misses(report):
    return "\n".join(remark.message for remark in report.remarks if remark.kind == "missed")
