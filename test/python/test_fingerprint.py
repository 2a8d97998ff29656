"""A callable is known by its code and what it captures, so a changed constant is never missed."""

import dataclasses
import functools
import gc
import types
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import moefuse
from moefuse import _formulas
from moefuse._tracing.fingerprint import _Walk, fingerprint

ONE = torch.ones(1, 1, 1)
FACTOR = None


def call(activation):
    """The activation's value at 1."""
    return moefuse.grouped_mlp(ONE[0], ONE, ONE, torch.tensor([1]), activation=activation).item()


def times_global(x):
    return x * FACTOR


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Derived(Scale):
    def forward(self, x):
        return super().forward(x)


class ReadsGlobalWhenBuilt(Scale):
    def __init__(self):
        super().__init__(FACTOR)


@dataclasses.dataclass
class Config:
    factor: float

    @property
    def same(self):
        return self.factor

    def __call__(self, x):
        return x * self.factor


class Layer(nn.Module):
    """Has much that its activation does not read."""

    def __init__(self):
        super().__init__()
        self.linear, self.act_fn, self.config = nn.Linear(2, 2), nn.ReLU(), Config(0)
        self.steps = iter(range(10))

    def gate(self, x):
        return self.act_fn(x) * self.config.same


def mutate(target, name, activation):
    """One callable, whose captured state changes under it."""

    def prepare(factor):
        if isinstance(target, dict | list):
            target[name] = factor
        else:
            setattr(target, name, factor)
        return activation

    return prepare


def make_ways_to_capture():
    module, config, layer = Scale(0), Config(0), Layer()
    table, items, settings = {}, [0], types.ModuleType("settings")
    space, hooked = types.SimpleNamespace(), nn.Identity()
    hooked.register_forward_hook(lambda module, inputs, output: output * items[0])

    class Shared:
        def __call__(self, x):
            return x * self.factor

    class Options(dict):
        def __call__(self, x):
            return x * self.factor

    options = Options()

    def set_option(factor):
        options.factor = factor
        return options

    return {
        "dict_subclass": set_option,
        "constant": lambda c: eval(f"lambda x: x * {c}"),
        "closure": lambda c: lambda x: F.relu(x) * c,
        "nested_closure": lambda c: lambda x: sum(x * c for _ in range(1)),
        "default": lambda c: lambda x, factor=c: x * factor,
        "keyword_default": lambda c: lambda x, *, factor=c: x * factor,
        "partial": lambda c: functools.partial(torch.mul, other=c),
        "numpy": lambda c: functools.partial(lambda k, x: x * float(k), np.float32(c)),
        "global": mutate(globals(), "FACTOR", times_global),
        "callee's_global": mutate(globals(), "FACTOR", lambda x: times_global(x)),
        "constructor's_global": mutate(globals(), "FACTOR", lambda x: ReadsGlobalWhenBuilt()(x)),
        "dict": mutate(table, "factor", lambda x: x * table.get("factor")),
        "list": mutate(items, 0, lambda x: x * items[0]),
        "python_module": mutate(settings, "factor", lambda x: x * settings.factor),
        "namespace": mutate(space, "factor", lambda x: x * vars(space)["factor"]),
        "new_module": Scale,
        "super": lambda c: Derived(c).forward,
        "module_attribute": mutate(module, "factor", module),
        "submodule": mutate(module, "factor", nn.Sequential(module)),
        "library_module": lambda c: nn.Threshold(5, c),
        "hook": mutate(items, 0, hooked),
        "object": mutate(config, "factor", config),
        "class_attribute": mutate(Shared, "factor", Shared()),
        "method": mutate(layer.config, "factor", layer.gate),
    }


WAYS = make_ways_to_capture()


@pytest.mark.parametrize("way", WAYS)
def test_a_changed_value_is_seen_and_an_unchanged_one_is_not_traced(way):
    make = WAYS[way]
    assert [call(make(factor)) for factor in (2.0, 3.0, 2.0)] == [2, 3, 2]
    with mock.patch.object(_formulas, "trace", side_effect=AssertionError("traced again")):
        assert call(make(3.0)) == 3


class Double(nn.Module):
    def forward(self, x):
        return 2 * x


def make_watched():
    """A module that reads from each kind of place that a watch covers."""
    settings = types.ModuleType("settings")
    settings.factor = 1.0
    scope = {"settings": settings, "factor": 1.0}
    forward = "lambda self, x, k=1.0: self.f(x) * settings.factor * factor * abs(k) * self.n[0]"
    inner = type("Inner", (nn.Module,), {"forward": eval(forward, scope), "n": [1.0]})()
    inner.f = functools.partial(torch.mul, other=1.0)

    class Outer(nn.Module):
        def gate(self, x):
            return self.inner(x) * self.factor

    outer = Outer()
    outer.inner, outer.factor, outer.weight = inner, 1.0, nn.Parameter(ONE.clone())
    return outer, scope


CHANGES = [
    "outer.factor = 2.0",
    "outer.inner = Double()",
    "inner.f.keywords['other'] = 2.0",
    "inner.n = [2.0]",
    "inner.n[0] = 2.0",
    "inner.forward = lambda x: 2 * x",
    "inner.register_forward_hook(lambda module, inputs, output: 2 * output)",
    "inner.__class__ = Double",
    "inner.__dict__ = {**vars(inner), 'n': [2.0]}",
    "type(inner).n = [2.0]",
    "type(inner).__call__ = lambda self, x: 2 * x",
    "type(inner).forward.__defaults__ = (2.0,)",
    "type(inner).forward.__code__ = (lambda self, x, k: 2 * x).__code__",
    "type(outer).factor = property(lambda self: 2.0)",
    "type(outer).gate = lambda self, x: 2 * x",
    "scope['factor'] = 2.0",
    "scope['abs'] = lambda k: 2.0",
    "scope['settings'].factor = 2.0",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_module_is_walked_again_only_when_it_has_changed(change):
    outer, scope = make_watched()
    assert call(outer.gate) == 1
    with mock.patch.object(_Walk, "run", side_effect=AssertionError("walked again")):
        assert call(outer.gate) == 1
    exec(change, {"outer": outer, "inner": outer.inner, "scope": scope, "Double": Double})
    assert call(outer.gate) == 2


@pytest.mark.parametrize(
    "reference", ["None", "outer", "[outer]", "outer.gate", "lambda: outer", "outer.weight"]
)
def test_a_watch_keeps_no_weight_alive(reference):
    outer, _ = make_watched()
    vars(outer.inner)["extra"] = eval(f"lambda outer: {reference}", {})(outer)
    assert fingerprint(outer.gate)
    weight = weakref.ref(outer.weight)
    del outer
    if reference != "None":
        gc.collect()
    assert weight() is None


def test_the_zeros_differ():
    def make(zero):
        return lambda x: (x / zero).clamp(-1, 1)

    assert [call(make(0.0)), call(make(-0.0))] == [1, -1]


def test_a_recursive_function():
    def power(x, *, n=3):
        return x * 2 * power(x, n=n - 1) if n else x

    assert call(power) == 8


def test_hidden_state_is_traced_at_each_call_and_reported():
    factors = np.array([2.0])

    def activation(x):
        return x * float(factors[0])

    assert call(activation) == 2
    factors[0] = 3
    assert call(activation) == 3
    assert "traced at each call" in str(moefuse.explain(call, activation))
    assert not moefuse.explain(call, lambda x: F.mish(x)).notes
