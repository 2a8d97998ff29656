"""Turns a function of gate and up in one tensor into a function of two.

The function runs on a small tensor, and each tensor that it makes gets an expression. The leaves of
an expression say which element of the input stands at each place. A call that only picks elements
is applied to the leaves, and any other is kept for the tracer to judge.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .._tracing import tracer

_PICKS_ELEMENTS = frozenset(
    """__getitem__ chunk split split_with_sizes tensor_split narrow select unbind view reshape
    flatten unflatten squeeze unsqueeze transpose permute movedim""".split()  # noqa: SIM905
)
_QUERIES = {*tracer._QUERIES, "shape", "size", "dim", "ndim"}


class _UnsplittableError(Exception):
    """Not a TypeError, which PyTorch's operators would turn into NotImplemented."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Expression:
    """A call whose tensors are expressions, or a leaf."""

    function: Any = None
    #: Positional and by keyword.
    arguments: Any = ()
    #: Of a leaf: indices into the flattened input.
    places: torch.Tensor | None = None

    def list_places(self) -> Iterator[torch.Tensor]:
        if self.places is not None:
            yield self.places
        for argument in tree_leaves(self.arguments):
            if isinstance(argument, _Expression):
                yield from argument.list_places()

    def pick(self, pick: Callable[[torch.Tensor], torch.Tensor]) -> "_Expression":
        if self.places is not None:
            return _Expression(places=pick(self.places).contiguous())
        arguments = tree_map_only(_Expression, lambda each: each.pick(pick), self.arguments)
        return _Expression(self.function, arguments)

    def evaluate(self, get_leaf: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """Nothing is shared, since a call may work in place."""
        if self.places is not None:
            return get_leaf(self.places).clone()
        args, kwargs = tree_map_only(_Expression, lambda e: e.evaluate(get_leaf), self.arguments)
        return self.function(*args, **kwargs)


class _Follower(TorchFunctionMode):
    def __init__(self, joined: torch.Tensor) -> None:
        super().__init__()
        places = torch.arange(joined.numel(), device="cpu").view(joined.shape)
        # Holds each tensor, so that its id is not reused. None marks one that is out of date.
        self._known: dict[int, tuple[torch.Tensor, _Expression | None]] = {
            id(joined): (joined, _Expression(places=places))
        }

    def get_expression(self, tensor: torch.Tensor) -> _Expression:
        if id(tensor) not in self._known:
            raise _UnsplittableError(
                f"it uses a captured tensor ({tensor.dtype}, shape {list(tensor.shape)}); "
                "it may capture only Python numbers"
            )
        if (expression := self._known[id(tensor)][1]) is None:
            raise _UnsplittableError("it reads a tensor that it has changed through another view")
        return expression

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = tracer._get_name(func), kwargs or {}
        if name in _QUERIES:
            return func(*args, **kwargs)
        # A custom backward, or its absence, would be lost on the way into a region.
        if name == "_set_grad_enabled" or not torch.is_grad_enabled():
            raise _UnsplittableError("it uses torch.no_grad or a custom autograd.Function")
        if name in ("to", "type_as") and isinstance(args[-1], torch.Tensor) and len(args) == 2:
            func, args = torch.Tensor.to, (args[0], args[1].dtype)
        call = _Expression(func, tree_map_only(torch.Tensor, self.get_expression, (args, kwargs)))
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        versions = [tensor._version for tensor in tensors]
        result = func(*args, **kwargs)

        if name in _PICKS_ELEMENTS and len(tensors) == 1:
            self._record_picks(call, self.get_expression(tensors[0]), result)
            return result
        if not isinstance(result, torch.Tensor) or any(
            places.shape != result.shape for places in call.list_places()
        ):
            raise _UnsplittableError(f"it uses {name}, which is not an elementwise function")
        if any(t._version != version for t, version in zip(tensors, versions, strict=True)):
            self._forget_views(result)
        self._known[id(result)] = result, call
        return result

    def _record_picks(self, call: _Expression, source: _Expression, result: Any) -> None:
        for index, part in enumerate(tree_leaves(result)):

            def pick(places: torch.Tensor, index: int = index) -> Any:
                args, kwargs = tree_map_only(_Expression, lambda _: places, call.arguments)
                return tree_leaves(call.function(*args, **kwargs))[index]

            self._known[id(part)] = part, source.pick(pick)

    def _forget_views(self, changed: torch.Tensor) -> None:
        """Those that overlap it. Gate and up share their memory, but no element."""
        memory, elements = changed.untyped_storage(), _list_offsets(changed)
        for key, (tensor, _) in self._known.items():
            shares_memory = tensor.untyped_storage().data_ptr() == memory.data_ptr()
            if shares_memory and torch.isin(_list_offsets(tensor), elements).any():
                self._known[key] = tensor, None


def _list_offsets(tensor: torch.Tensor) -> torch.Tensor:
    offsets = torch.arange(tensor.untyped_storage().nbytes() // tensor.itemsize, device="cpu")
    return offsets.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _find_block(leaves: Sequence[torch.Tensor], rows: int, width: int) -> int:
    """The size of the blocks in which the two halves alternate, if the leaves are those halves."""
    places = torch.arange(rows * 2 * width, device="cpu")
    for block in (size for size in range(width, 0, -1) if width % size == 0):
        halves = [half.reshape(rows, width) for half in places.view(-1, 2, block).unbind(1)]
        if all(any(map(leaf.equal, halves)) for leaf in leaves):
            return block
    raise _UnsplittableError(
        "it must take gate and up as the two halves of each row, or as blocks that alternate"
    )


def split_gate(
    function: Callable[..., object], shape: tuple[int, int]
) -> tuple[Callable[[torch.Tensor, torch.Tensor], Any], int | None]:
    """The same function of two tensors, and their `interleave`. The first lies first in a row."""
    label = getattr(function, "__qualname__", type(function).__name__)
    rows, width = shape[0], shape[1] // 2
    # The probe needs real tensors with versions, and is no part of what a caller may be recording.
    with _disable_current_modes(), torch.inference_mode(False), torch.enable_grad():
        joined = torch.zeros(shape, dtype=torch.float32, device="cpu")
        try:
            with _Follower(joined) as follower:
                result = function(joined)
            if not isinstance(result, torch.Tensor) or result.numel() * 2 != math.prod(shape):
                raise _UnsplittableError("it must return one tensor, half as wide as its input")
            expression = follower.get_expression(result)
            block = _find_block([*expression.list_places()], rows, width)
        except _UnsplittableError as error:
            # The traceback leads to the line at fault.
            failure = ValueError(f"cannot compile the gate {label}: {error}")
            raise failure.with_traceback(error.__traceback__) from None
        is_first = {id(places): not places[0, 0] for places in expression.list_places()}

    def activation(first: torch.Tensor, second: torch.Tensor) -> Any:
        return expression.evaluate(lambda places: first if is_first[id(places)] else second)

    activation.__name__ = label
    return activation, None if block == width else block
