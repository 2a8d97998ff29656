"""Finds the grouped matmuls, and what each node downstream of one would be in the dialect."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import (
    free_symbols,
    guard_scalar,
    has_free_unbacked_symbols,
)

from .._layout import fit_strides, is_stored_transposed
from .._operands import FLOATS, INTEGERS
from .._scalar import Value, as_condition, as_float
from .._tracing.rules import RULES
from .._tracing.tracer import convert
from ._dataflow import Dataflow
from ._nodes import (
    COPIES,
    FALLBACK_MATMUL,
    MATMUL,
    VIEWS,
    Call,
    describe,
    get_example,
    have_one_shape,
    is_known,
    is_plain,
    list_tensors,
    split_names,
)
from ._terms import select_columns

_FILLS = {"zeros_like": 0.0, "ones_like": 1.0, "full_like": None}
#: Inductor serves any number in these with one graph, so a rewrite must too.
_ARITHMETIC = split_names("add div divide mul multiply rsub sub subtract true_divide truediv")
_SYMBOLS = torch.SymInt | torch.SymFloat | torch.SymBool


class Matmul(NamedTuple):
    input: fx.Node
    #: `[experts, in, out]`.
    weight: fx.Node
    ends: fx.Node
    #: Otherwise they are uninitialized.
    has_zero_dead_rows: bool

    @property
    def reads(self) -> tuple[fx.Node, ...]:
        return (self.input,)


class View(NamedTuple):
    """Some columns of all rows. Its example value says which."""

    reads: tuple[fx.Node, ...]


class Compute(NamedTuple):
    reads: tuple[fx.Node, ...]
    #: Given an element of each tensor or number that it reads, an element of its result.
    evaluate: Callable[[Callable[[fx.Node], Value]], Value]


#: A string says why the node has no meaning in the dialect, and reads on from "it".
Step = Matmul | View | Compute | str


class _UnsupportedError(Exception):
    pass


def find_ends(call: Call) -> fx.Node | None:
    """The `offs` of a grouped matmul. Without them it is a batched one, and no concern of ours."""
    ends = call.get(2, "offs") if call.name in (MATMUL, FALLBACK_MATMUL) else None
    return ends if isinstance(ends, fx.Node) else None


def list_columns(tensor: torch.Tensor) -> tuple[int, ...]:
    """Where the elements of its first row lie. It specializes the graph on all but the rows."""
    offsets = [int(tensor.storage_offset())]
    for extent, stride in zip(map(int, tensor.shape[1:]), tensor.stride()[1:], strict=True):
        step = int(stride) if extent > 1 else 0
        offsets = [offset + index * step for offset in offsets for index in range(extent)]
    return tuple(offsets)


def _check_operand(flow: Dataflow, operand: fx.Node, node: fx.Node) -> torch.Tensor:
    tensor: torch.Tensor = get_example(operand)
    if not is_plain(tensor):
        raise _UnsupportedError(f"needs plain tensors, but has a {type(tensor).__name__}")
    if flow.is_reshaped_after(operand, node):
        raise _UnsupportedError("has a tensor whose shape or history is later changed in place")
    if has_free_unbacked_symbols([*tensor.shape[1:]]):
        raise _UnsupportedError("has a width that depends on data")
    return tensor


def _may_specialize(numbers: Any, rows: Any) -> bool:
    return not (has_free_unbacked_symbols(numbers) or free_symbols(numbers) & free_symbols(rows))


def _check_rows(tensor: torch.Tensor, source: torch.Tensor, is_view: bool) -> None:
    """Each row must come from the same row of `source`, and lie apart from the others."""
    if tensor.dim() < 2 or not is_known(tensor.shape[0] == source.shape[0]):
        raise _UnsupportedError("does not keep the rows")
    layout = [*tensor.shape[1:], *tensor.stride(), tensor.storage_offset()]
    if not _may_specialize(layout, tensor.shape[0]):
        raise _UnsupportedError("has columns that depend on data or on the row count")
    if not (columns := list_columns(tensor)):
        raise _UnsupportedError("has no columns")
    if is_known(tensor.shape[0] <= 1):
        return
    stride = int(tensor.stride(0))
    if max(columns) >= stride or (is_view and stride != int(source.stride(0))):
        raise _UnsupportedError("does not keep the rows")


def _read_matmul(flow: Dataflow, node: fx.Node, ends: fx.Node) -> Matmul:
    call = flow.calls[node]
    source, weight = call.get(0, "input", "self", "mat_a"), call.get(1, "mat2", "mat_b", "weight")
    x, w, offs, y = (_check_operand(flow, each, node) for each in (source, weight, ends, node))
    if (x.dim(), w.dim()) != (2, 3):
        raise _UnsupportedError(
            f"multiplies ranks {x.dim()} and {w.dim()}, not rows by a stack of weights"
        )
    if call.get(3, "bias") is not None:
        raise _UnsupportedError("passes a bias")
    if x.dtype not in FLOATS or not x.dtype == w.dtype == y.dtype or offs.dtype not in INTEGERS:
        raise _UnsupportedError(
            f"multiplies {x.dtype} by {w.dtype} into {y.dtype}, with offs of {offs.dtype}"
        )
    if not x.device == w.device == offs.device or x.device.type not in ("cpu", "cuda", "meta"):
        raise _UnsupportedError(f"has tensors on {x.device}, {w.device} and {offs.device}")
    if has_free_unbacked_symbols([*w.shape, *w.stride()]) or 0 in map(int, w.shape):
        raise _UnsupportedError("has weights that are empty, or whose shape depends on data")
    shape, strides = tuple(map(int, w.shape)), tuple(map(int, w.stride()))
    if not (fit_strides(shape, strides) or is_stored_transposed(shape, strides)):
        raise _UnsupportedError(f"has weights with strides {list(strides)}, which need a copy")
    return Matmul(source, weight, ends, call.name == FALLBACK_MATMUL)


def _read_number(argument: Any, rows: Any, may_vary: bool = False) -> Any:
    """Dynamo may hold a number as a symbol. It stays a node, or the graph is specialized on it."""
    if not isinstance(argument, fx.Node) or isinstance(get_example(argument), torch.Tensor):
        return argument
    value = get_example(argument)
    if value is None:
        raise _UnsupportedError(f"reads {describe(argument)}, which has no example value")
    if not isinstance(value, _SYMBOLS):
        return value
    if may_vary and free_symbols(value) and not isinstance(value, torch.SymBool):
        return argument
    if not _may_specialize(value, rows):
        raise _UnsupportedError("uses a number that depends on data or on the row count")
    return guard_scalar(value)


def _read_copy(source: fx.Node, dtype: torch.dtype) -> Compute:
    # Like Inductor, it keeps f32 between ops. Only a cast to another type rounds.
    if get_example(source).dtype == dtype:
        return Compute((source,), lambda read: read(source))
    return Compute((source,), lambda read: convert(read(source), dtype))


def _read_rule(flow: Dataflow, node: fx.Node, result: torch.Tensor) -> Compute:
    call = flow.calls[node]
    number = functools.partial(_read_number, rows=result.shape[0])
    if call.name in _FILLS:
        fill = number(call.get(1, "fill_value", default=_FILLS[call.name]))
        if not isinstance(fill, int | float):
            raise _UnsupportedError("fills with no number")
        return Compute((call.input,), lambda _: convert(fill, result.dtype))

    args = [number(each, may_vary=call.name in _ARITHMETIC) for each in call.args]
    kwargs = {name: number(each) for name, each in call.kwargs.items()}
    if call.name == "nan_to_num" and result.dtype in FLOATS:
        largest = torch.finfo(result.dtype).max
        defaults = {"input": None, "nan": 0, "posinf": largest, "neginf": -largest}
        given = dict(zip(defaults, args, strict=False)) | kwargs
        args, kwargs = [], defaults | {k: v for k, v in given.items() if v is not None}
    reads = tuple(each for each in (*args, *kwargs.values()) if isinstance(each, fx.Node))
    tensors = [each for each in reads if not isinstance(get_example(each), _SYMBOLS)]
    for operand in tensors:
        tensor = _check_operand(flow, operand, node)
        if tensor.dtype not in (*FLOATS, torch.bool) or tensor.device != result.device:
            raise _UnsupportedError(f"reads a tensor of {tensor.dtype} on {tensor.device}")

    def evaluate(read: Callable[[fx.Node], Any]) -> Value:
        value = RULES[call.name](*fx.map_arg(args, read), **fx.map_arg(kwargs, read))
        return as_condition(value) if result.dtype == torch.bool else as_float(value)

    masks = [each for each in tensors if get_example(each).dtype == torch.bool]
    try:
        evaluate(lambda each: Value("", is_condition=each in masks))
    except (TypeError, ArithmeticError) as error:
        raise _UnsupportedError(f"is not elementwise in this form: {error}") from None
    return Compute(reads, evaluate)


def _read_glu(source: fx.Node, result: torch.Tensor) -> Compute:
    if result.dim() != 2:
        raise _UnsupportedError("does not split the columns of a matrix")
    _check_rows(result, get_example(source), is_view=False)
    width = int(result.shape[1])

    def evaluate(read: Callable[[fx.Node], Value]) -> Value:
        up, gate = (select_columns(read(source), range(n, n + width)) for n in (0, width))
        return up * RULES["sigmoid"](gate)

    return Compute((source,), evaluate)


def _is_idle_dropout(call: Call) -> bool:
    rate, is_training = (
        call.get(1, "p", default=0.5),
        call.get(2, "training", "train", default=True),
    )
    return call.name == "dropout" and (is_training is False or rate == 0)


def _read_user(flow: Dataflow, node: fx.Node, sources: list[fx.Node]) -> View | Compute:
    """`sources` are its arguments that come from a matmul."""
    call = flow.calls[node]
    is_copy = call.name in COPIES or _is_idle_dropout(call)
    if (is_copy or call.name in VIEWS) and flow.get_owner(node) in map(flow.get_owner, sources):
        owner = get_example(flow.get_owner(node))
        for tensor in list_tensors(node):
            if tensor.dtype != owner.dtype:
                raise _UnsupportedError("reinterprets the bits")
            _check_rows(tensor, owner, is_view=True)
        return View((call.input,))
    if call.name == "glu":
        return _read_glu(call.input, _check_operand(flow, node, node))
    if not (is_copy or call.name in RULES or call.name in _FILLS):
        raise _UnsupportedError("is not a supported elementwise function")

    result = _check_operand(flow, node, node)
    if result.dtype not in (*FLOATS, torch.bool):
        raise _UnsupportedError(f"computes in {result.dtype}")
    step = _read_copy(call.input, result.dtype) if is_copy else _read_rule(flow, node, result)
    for source in map(get_example, sources):
        _check_rows(result, source, is_view=False)
        if result.device != source.device:
            raise _UnsupportedError("moves to another device")
        if not (is_copy or have_one_shape(result, source)):
            raise _UnsupportedError("broadcasts the matmul's result")
    if flow.get_owner(node) not in (node, *map(flow.get_owner, sources)):
        raise _UnsupportedError(f"writes into the result of {describe(flow.get_owner(node))}")
    return step


def find_steps(flow: Dataflow) -> dict[fx.Node, Step]:
    """Covers the matmuls, and each user of a node that is no string here. In order."""
    steps: dict[fx.Node, Step] = {}
    for node, call in flow.calls.items():
        sources = [
            each
            for each in node.all_input_nodes
            if not isinstance(steps.get(each, ""), str)
            and (call.name in _FILLS or not flow.is_query(node, each))
        ]
        try:
            if ends := find_ends(call):
                steps[node] = _read_matmul(flow, node, ends)
            elif sources:
                steps[node] = _read_user(flow, node, sources)
        except _UnsupportedError as error:
            steps[node] = str(error)
    return steps
