"""Results that go somewhere other than a new tensor: a caller's buffer, or a main gradient."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ._delayed import DelayedGradient, DelayedWork
from ._ir import DESTINATION, ELEMENT_TYPES, RESULT
from ._launch import Launcher
from ._operands import FLOATS, Operand, Operands, check_experts, check_tensor, flatten, get_tensors
from ._plans import Plan

_ACCUMULATES = "moe.grad_accumulate"
_share_storage = torch._C._is_alias_of  # type: ignore[attr-defined]


def _find_span(tensor: torch.Tensor) -> range:
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.itemsize if tensor.numel() and not tensor.is_meta else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + size)


def _check_apart(label: str, buffer: torch.Tensor, operands: Mapping[str, Operand]) -> None:
    """Kernels read their operands while they write their results."""
    span = _find_span(buffer)
    for name, operand in operands.items():
        if isinstance(operand, torch.Tensor):
            other = _find_span(operand)
            if max(span.start, other.start) < min(span.stop, other.stop):
                raise ValueError(f"{label} must not overlap {name}")


def _check_buffer(label: str, buffer: torch.Tensor, operands: Mapping[str, Operand]) -> None:
    if buffer.requires_grad:
        raise ValueError(f"{label} must not require grad")
    _check_apart(label, buffer, operands)


def fill_buffers(
    launcher: Launcher,
    operands: Operands,
    device: torch.device,
    buffers: Sequence[torch.Tensor],
    label: str,
) -> None:
    """Runs a function that has no gradient, with a buffer for each result.

    Unless it is also an argument, a buffer may have spare rows, which are left alone.
    """
    rows, named = launcher.count_rows(operands), {}
    for port, buffer in zip(launcher.results, buffers, strict=True):
        if port.shape[0] is None and DESTINATION not in operands:
            wanted = port.get_stored_shape(rows)[0]
            buffer = buffer[:wanted] if buffer.shape[0] > wanted else buffer
        port.check(buffer, rows, device, label)
        for name, operand in operands.items():
            # Comparing storages is several times quicker than comparing spans.
            if name != DESTINATION and _share_storage(buffer, get_tensors(operand)[0]):
                _check_apart(label, buffer, {name: operand})
        named[port.name] = buffer
    torch.autograd.graph.increment_version(buffers)
    launcher.run(operands, device, named)


def _get_main_grad(label: str, parameter: torch.Tensor) -> torch.Tensor:
    # Megatron's FSDP allocates it on request.
    if hasattr(parameter, "get_main_grad"):
        parameter.main_grad = parameter.get_main_grad()  # type: ignore[attr-defined]
    if (main_grad := getattr(parameter, "main_grad", None)) is None:
        raise ValueError(f"accumulate_into_main_grad is set, but {label} has no main_grad")
    main_grad = check_tensor(f"{label}.main_grad", main_grad)
    if main_grad.dtype not in FLOATS:
        raise TypeError(f"{label}.main_grad must have a dtype of {FLOATS}, not {main_grad.dtype}")
    if main_grad.shape != parameter.shape and main_grad.numel() == parameter.numel():
        return main_grad.view(parameter.shape)
    return main_grad


class WeightSink(NamedTuple):
    """A weight whose gradient takes another way than through autograd."""

    parameters: Operand
    into_main_grad: bool
    #: Where backward leaves the work for later, if it is delayed.
    queue: collections.deque[DelayedGradient] | None

    def get_attributes(self, name: str) -> tuple[str, ...]:
        attributes: tuple[str, ...] = () if self.queue is None else ("moe.grad_delayed",)
        if not self.into_main_grad:
            return attributes
        parameters = get_tensors(self.parameters)
        overwrites = {bool(getattr(each, "overwrite_main_grad", False)) for each in parameters}
        if len(overwrites) > 1:
            raise ValueError(f"the experts of {name} must agree on overwrite_main_grad")
        # The forward pass may come before main_grad does. It is the same for every dtype.
        dtype = getattr(getattr(parameters[0], "main_grad", None), "dtype", torch.float32)
        attributes += (f"moe.grad_type = {ELEMENT_TYPES[dtype] if dtype in FLOATS else 'f32'}",)
        return attributes if True in overwrites else (*attributes, _ACCUMULATES)

    def get_main_grads(self, name: str) -> Operand:
        if isinstance(self.parameters, torch.Tensor):
            return _get_main_grad(name, self.parameters)
        found = [_get_main_grad(f"{name}[{i}]", each) for i, each in enumerate(self.parameters)]
        return check_experts(f"{name}.main_grad", found)

    def make_placeholders(self) -> list[torch.Tensor | None]:
        """Megatron's hooks run only if autograd gets a gradient, whose values they then ignore."""
        parameters, unset = get_tensors(self.parameters), None
        placeholders: list[torch.Tensor | None] = [None] * len(parameters)
        for index, parameter in enumerate(parameters):
            if self.into_main_grad and hasattr(parameter, "grad_added_to_main_grad"):
                parameter.grad_added_to_main_grad = True
                if getattr(parameter, "zero_out_wgrad", False):
                    placeholders[index] = torch.zeros_like(parameter)
                else:
                    unset = torch.empty_like(parameter) if unset is None else unset
                    # Autograd copies a gradient to which there is another reference.
                    placeholders[index] = unset.detach()
        return placeholders


@dataclasses.dataclass
class Destinations:
    out: torch.Tensor | None = None
    grad_input: torch.Tensor | None = None
    #: By the names of weights that require grad.
    sinks: Mapping[str, WeightSink] = dataclasses.field(default_factory=dict)

    def adapt(self, plan: Plan) -> Plan:
        if not self.sinks:
            return plan
        return plan.with_attributes({n: sink.get_attributes(n) for n, sink in self.sinks.items()})

    def get_forward_buffers(self, launcher: Launcher, operands: Operands) -> Operands:
        """Also checks grad_input, while the caller can still tell which call is at fault."""
        x = flatten(operands.values())[0]
        if self.grad_input is not None:
            buffer = self.grad_input = check_tensor("grad_input", self.grad_input)
            if x.dtype not in FLOATS:
                raise ValueError("grad_input must be None, since a quantized input has no gradient")
            if (buffer.shape, buffer.dtype, buffer.device) != (x.shape, x.dtype, x.device):
                raise ValueError(
                    f"grad_input must be {x.dtype} {list(x.shape)} on {x.device}, "
                    f"but is {buffer.dtype} {list(buffer.shape)} on {buffer.device}"
                )
            _check_buffer("grad_input", buffer, operands)
        if self.out is None:
            return {}
        rows = launcher.count_rows(operands)
        out, self.out = check_tensor("out", self.out), None
        launcher.results[0].check(out, rows, x.device, "out")
        _check_buffer("out", out, operands)
        torch.autograd.graph.increment_version(out)
        # The alias takes the history, so that the buffer can serve again.
        return {RESULT: out.detach()}

    def run_backward(
        self, plan: Plan, values: Operands, device: torch.device
    ) -> Mapping[str, Operand | Sequence[torch.Tensor | None]]:
        # The dispatcher would do this for an op: neither a wrapper nor a gradient known to be zero
        # has memory.
        gradient = check_tensor("the result's gradient", values[f"{RESULT}.grad"])
        values[f"{RESULT}.grad"] = gradient.clone() if gradient._is_zerotensor() else gradient
        buffers: Operands = {}
        for name, sink in self.sinks.items():
            if sink.into_main_grad:
                main_grad = sink.get_main_grads(name)
                buffers[f"{name}.grad"] = values[f"{name}.grad.addend"] = main_grad
        executable = self.adapt(plan).load(device)
        launchers = executable.backward, executable.backward_weights
        ports = {port.name: port for each in launchers if each for port in each.results}
        for name, sink in self.sinks.items():
            if sink.into_main_grad:
                main_grad = buffers[f"{name}.grad"]
                if port := ports.get(f"{name}.grad"):
                    port.check(main_grad, 0, device, f"{name}.main_grad")
                elif _ACCUMULATES not in sink.get_attributes(name):
                    # The result does not depend on this weight, so no kernel writes its gradient.
                    for tensor in get_tensors(main_grad):
                        tensor.zero_()
        if self.grad_input is not None:
            _check_apart("grad_input", self.grad_input, values)
            torch.autograd.graph.increment_version(self.grad_input)
            buffers[f"{plan.function.arguments[0].name}.grad"] = self.grad_input

        results: Operands = {}
        if executable.backward:
            executable.backward.check(values, device)
            results = executable.backward.run(values, device, buffers)
        if executable.backward_weights:
            values = values | results
            executable.backward_weights.check(values, device)
            work = DelayedWork(executable.backward_weights, values, buffers, device)
            for name, (parameters, into_main_grad, queue) in self.sinks.items():
                if queue is not None:
                    queue.append(DelayedGradient(work, name, parameters, into_main_grad))
        return {**results, **{f"{n}.grad": s.make_placeholders() for n, s in self.sinks.items()}}
