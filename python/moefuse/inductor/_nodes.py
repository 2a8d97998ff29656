"""Reads one node of a Dynamo graph: what it calls, and the tensor that it stands for."""

import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._tracing.rules import parse_name


def split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MATMUL = "grouped_mm"
#: What transformers calls instead, for other types than bf16. Its dead rows are zero.
FALLBACK_MATMUL = "grouped_mm_fallback"

#: Each returns a view of its first argument, or else a copy with the elements in the same order.
COPIES = split_names(
    "alias bfloat16 bool clone contiguous flatten float half pos positive reshape reshape_as to "
    "to_copy type type_as"
)
#: Each returns views of its first argument, through which gradients flow.
VIEWS = COPIES | split_names(
    "chunk expand expand_as getitem movedim narrow permute select slice split split_with_sizes "
    "squeeze tensor_split transpose unbind unflatten unsafe_view unsqueeze view view_as"
)

_FALLBACK_OP = "transformers", FALLBACK_MATMUL
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = Path(torch.__file__).parent


class Call(NamedTuple):
    #: The stem that all spellings of a function share. Empty if it is not PyTorch's own.
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_inplace: bool

    def get(self, index: int, *names: str, default: Any = None) -> Any:
        """A parameter, by its position or by any of its names."""
        if index < len(self.args):
            return self.args[index]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    @property
    def input(self) -> Any:
        return self.get(0, "input", "self")


def _find_name(node: fx.Node) -> str:
    target: Any = node.target
    if node.op != "call_function":
        return target if node.op == "call_method" else ""
    if isinstance(target, OpOverload | OpOverloadPacket):
        namespace, name, *_ = str(target).split(".")
        return name if namespace == "aten" or (namespace, name) == _FALLBACK_OP else ""
    module = getattr(getattr(target, "__objclass__", target), "__module__", None) or ""
    name = getattr(target, "__name__", "")
    if module in ("_operator", "builtins"):
        # The underscore of operator.and_ only avoids a keyword.
        return name.rstrip("_")
    is_own = module.partition(".")[0] == "torch" and not isinstance(target, HigherOrderOperator)
    return name if is_own else ""


def read_call(node: fx.Node) -> Call:
    name, is_inplace = parse_name(_find_name(node))
    args, kwargs = node.args, dict(node.kwargs)
    if name and inspect.isfunction(node.target):
        # torch.nn's modules pass `inplace` by position.
        names = list(inspect.signature(node.target).parameters)
        if "inplace" in names[: len(args)]:
            args, kwargs = (), dict(zip(names, args, strict=False)) | kwargs
    is_method = node.op == "call_method" or node.target is torch.Tensor.where
    if name == "where" and is_method:
        # Unlike the function, the method takes its condition second.
        chosen, *rest = args
        args = (rest.pop(0) if rest else kwargs.pop("condition"), chosen, *rest)
    return Call(name, args, kwargs, bool(kwargs.pop("inplace", is_inplace)) or name == "setitem")


def get_example(node: object) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def is_plain(value: object) -> bool:
    """Whether it is a dense tensor, which neither a subclass nor torch.func wraps."""
    return (
        type(value) is FakeTensor
        and value.layout == torch.strided
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def list_tensors(node: object) -> list[torch.Tensor]:
    """Its plain tensors: one, or those of a tuple."""
    example = get_example(node)
    return list(filter(is_plain, example if isinstance(example, tuple | list) else (example,)))


def is_known(condition: Any) -> bool:
    """Whether it holds for every size that the graph serves. Asking adds no guard."""
    return statically_known_true(condition)


def have_one_shape(first: torch.Tensor, second: torch.Tensor) -> bool:
    pairs = zip(first.shape, second.shape, strict=False)
    return first.dim() == second.dim() and all(is_known(a == b) for a, b in pairs)


def locate(node: fx.Node) -> str:
    """The user's line that made it, as in " at model.py:12"."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    places = [
        f" at {Path(file).name}:{n}" for file, n in frames if _TORCH not in Path(file).parents
    ]
    return places[-1] if places else ""


def describe(node: fx.Node) -> str:
    if node.op in ("output", "placeholder"):
        return "the graph's output" if node.op == "output" else "an input of the graph"
    return f"{getattr(node.target, '__name__', node.target)}{locate(node)}"
