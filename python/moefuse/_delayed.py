"""Weight gradients that backward leaves for later."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._explain import current_recorder
from ._launch import Launcher
from ._operands import Operand, Operands, flatten, get_tensors


def _hold(operand: Operand) -> Operand:
    """An alias keeps no graph alive, and outlasts a trainer's `tensor.data = ...`."""
    return operand.detach() if isinstance(operand, torch.Tensor) else operand


class DelayedWork:
    """All delayed gradients of one backward call. One function computes them together."""

    def __init__(
        self, launcher: Launcher, values: Operands, buffers: Operands, device: torch.device
    ) -> None:
        self._launcher, self._buffers, self._device = launcher, buffers, device
        self._values: Operands | None = {
            port.name: _hold(values[port.name]) for port in launcher.arguments
        }
        # Main gradients may change meanwhile: the kernels add to what they hold by then.
        self._versions = {
            name: value._version
            for name, value in self._values.items()
            if isinstance(value, torch.Tensor)
            and not name.endswith(".addend")
            and not value.is_inference()
        }
        self._recorder = current_recorder.get()
        self._results: Operands = {}
        self._mark_stream()
        self._home = self._stream

    def _mark_stream(self) -> None:
        is_cuda = self._device.type == "cuda"
        self._stream = torch.cuda.current_stream(self._device) if is_cuda else None
        self._event = self._stream.record_event() if self._stream is not None else None

    def _check_unchanged(self, values: Operands) -> None:
        """Autograd's own check of saved tensors ended with backward."""
        for name, version in self._versions.items():
            if get_tensors(values[name])[0]._version != version:
                raise RuntimeError(f"{name} was changed in place between backward and backward_dw")

    def take(self, name: str) -> Operand | None:
        """The gradient, ready on the current stream."""
        stream = None if self._stream is None else torch.cuda.current_stream(self._device)
        if stream is not None and self._event is not None and stream != self._stream:
            stream.wait_event(self._event)
        if self._values is not None:
            self._check_unchanged(self._values)
            values, self._values = self._values, None
            with self._recorder.watching() if self._recorder else contextlib.nullcontext():
                self._results = self._launcher.run(values, self._device, self._buffers)
            if stream != self._home:
                _record_stream(list(values.values()), stream)
            self._mark_stream()
        result = self._results.pop(name, None)
        if result is not None and not stream == self._stream == self._home:
            _record_stream([result], stream)
            _record_stream([result], self._home)
        return result


def _record_stream(operands: Sequence[Operand], stream: torch.cuda.Stream | None) -> None:
    """Keeps the allocator from reusing memory that another stream still works on."""
    assert stream is not None
    for tensor in flatten(operands):
        tensor.record_stream(stream)


class DelayedGradient(NamedTuple):
    work: DelayedWork
    name: str
    parameters: Operand
    into_main_grad: bool

    @torch.no_grad()
    def finish(self) -> None:
        gradient = self.work.take(f"{self.name}.grad")
        if gradient is None or self.into_main_grad:
            return
        pieces = tuple(gradient) if isinstance(self.parameters, tuple) else get_tensors(gradient)
        for parameter, piece in zip(get_tensors(self.parameters), pieces, strict=True):
            if parameter.grad is None:
                parameter.grad = piece.to(parameter.dtype)
            else:
                parameter.grad += piece
