"""Describes a call while Dynamo traces it. Imported only then, since it imports Dynamo.

Checking operands, tracing activations and spelling IR all happen at compile time, outside the
graph, which gets only the plan's text. What they read is guarded.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import fx
from torch._dynamo.comptime import ComptimeContext, comptime
from torch.fx.experimental.symbolic_shapes import guard_scalar

from . import _options
from ._formulas import ActivationLike, check_activation
from ._ir import Formula
from ._tracing import trace
from .activations import Activation

_T = TypeVar("_T")
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_GRAPH_BREAK = (
    "cannot compile the activation: it breaks torch.compile's graph; "
    "TORCH_LOGS=graph_breaks says where"
)
_state = threading.local()


def _get_example(value: object) -> Any:
    """A tensor's fake, or a number's value, on which the graph is then specialized."""
    node = value.node if isinstance(value, fx.Proxy) else value
    example = node.meta["example_value"] if isinstance(node, fx.Node) else node
    return guard_scalar(example) if isinstance(example, _SYMBOLS) else example


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _take_result() -> Any:
    return vars(_state).pop("result")


def _evaluate_locals(context: ComptimeContext) -> None:
    function, first = (
        context.get_local(name).as_python_constant() for name in ("function", "first")
    )
    rest = fx.node.map_aggregate(cast(Any, context.get_local("rest").as_proxy()), _get_example)
    context.get_local("options").as_python_constant()
    _state.result = function(first, *cast(Any, rest))


def evaluate(function: Callable[..., _T], first: object, *rest: object) -> _T:
    """`function(first, *rest)` as a constant. Only `first` may be a function or a class."""
    if not torch.compiler.is_dynamo_compiling():
        return function(first, *rest)
    options = _options.in_force  # noqa: F841
    comptime(_evaluate_locals)
    return cast(_T, _take_result())


def _spell(kind: type[Activation], parameters: dict[str, float]) -> str:
    return kind(**parameters)._shorthand


def _replay_locals(context: ComptimeContext) -> None:
    """Traces the nodes that the activation added to Dynamo's graph."""
    try:
        proxies = cast(Any, context.get_local("inputs").as_proxy())
    except KeyError:
        # After a break, Dynamo resumes without the locals that no code reads.
        raise ValueError(_GRAPH_BREAK) from None
    inputs = [proxy.node for proxy in proxies]
    result = cast(Any, context.get_local("result").as_proxy())

    def function(*placeholders: torch.Tensor) -> Any:
        values = dict(zip(inputs, placeholders, strict=True))

        def look_up(node: fx.Node) -> Any:
            return values[node] if node in values else _get_example(node)

        node = inputs[-1].next
        while node.op != "root":
            if getattr(node.target, "__name__", "") == "autograd_function_apply":
                raise TypeError("it uses a custom autograd.Function")
            if node.op.startswith("call") and not _holds_number(node):
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), look_up)
                if node.op == "call_method":
                    values[node] = getattr(args[0], node.target)(*args[1:], **kwargs)
                else:
                    values[node] = node.target(*args, **kwargs)
            node = node.next
        return look_up(result.node) if isinstance(result, fx.Proxy) else result

    read = context.get_local("read").as_python_constant()
    _state.result = tuple(read(function, [_get_example(each) for each in inputs]))


def _holds_number(node: fx.Node) -> bool:
    """Dynamo may compute with a captured number in the graph, as a symbol."""
    return isinstance(node.meta.get("example_value"), (*_SYMBOLS, int, float))


def _require_grad(context: ComptimeContext) -> None:
    """Otherwise Dynamo inlines an autograd.Function's forward, and its backward is lost unseen."""
    _get_example(context.get_local("seed").as_proxy()).requires_grad_()


def _trace(function: Callable[..., object], inputs: list[torch.Tensor]) -> tuple[Any, ...]:
    return trace(function, len(inputs))


def freeze(activation: ActivationLike, arity: int) -> Formula:
    check_activation(activation)
    if isinstance(activation, Activation):
        names: tuple[str, ...] = activation.__match_args__
        parameters = {name: getattr(activation, name) for name in names}
        return Formula(activation._arity, evaluate(_spell, type(activation), parameters))
    return Formula(arity, "", *follow(_trace, activation, arity, (1,)))


def follow(
    read: Callable[..., Any], activation: Any, arity: int, shape: tuple[int, ...]
) -> tuple[Any, ...]:
    """`read(activation, inputs)` as constants, with `arity` fake inputs of this shape."""
    # Dynamo follows any kind of callable, and guards whatever it reads. The nodes stay unused.
    seed = torch.zeros(shape, dtype=torch.float32, device="cpu")
    comptime(_require_grad)
    inputs = [seed.clone() for _ in range(arity)]
    result = activation(*inputs)  # noqa: F841
    if not torch.compiler.is_dynamo_compiling():
        raise ValueError(_GRAPH_BREAK)
    comptime(_replay_locals)
    return cast(tuple[Any, ...], _take_result())
