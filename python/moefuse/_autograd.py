"""The custom ops, which run the forward and the backward function of any plan.

They are registered through torch.library.Library, since the custom_op decorator imports Dynamo at
the first call, and that takes seconds.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch

from ._destinations import Destinations, fill_buffers
from ._explain import current_recorder
from ._ir import DESTINATION, RESULT
from ._launch import Launcher
from ._operands import Operand, Operands, flatten
from ._plans import Executable, Plan, parse_plan, unflatten

_F = TypeVar("_F", bound=Callable[..., Any])
_Tensors = list[torch.Tensor]

_NO_DOUBLE_BACKWARD = "moefuse has no double backward, so its gradients allow no create_graph=True"


def hide_from_dynamo(function: _F) -> _F:
    """Dynamo must not trace what holds raw addresses."""
    if torch.compiler.is_compiling():
        return cast(_F, torch.compiler.disable(function))  # type: ignore[no-untyped-call]
    return function


def _bind(
    is_backward: bool, text: str, tensors: _Tensors, device: torch.device
) -> tuple[Launcher, Operands]:
    """The forward op takes all of the plan's arguments; the backward op, its function's."""
    plan = parse_plan(text)
    executable = plan.load(device)
    if not is_backward:
        return executable.forward, plan.name_tensors(tensors)
    if executable.backward is None:
        raise ValueError("the program has no backward function")
    return executable.backward, unflatten(executable.backward.arguments, tensors)


def _run(is_backward: bool, text: str, tensors: _Tensors) -> _Tensors:
    if not tensors:
        raise ValueError("a program takes at least one tensor, but got none")
    device = tensors[0].device
    launcher, operands = _bind(is_backward, text, tensors, device)
    launcher.check(operands, device)
    return flatten(launcher.run(operands, device, {}).values())


def _run_fake(is_backward: bool, text: str, tensors: _Tensors) -> _Tensors:
    device = tensors[0].device
    # Inside a kernel a fake tensor says that it is meta, but an option may need its GPU.
    claimed = getattr(tensors[0], "fake_device", device)
    # Every target has the same signatures.
    compiled_for = torch.device("cpu") if claimed.type == "meta" else claimed
    launcher, operands = _bind(is_backward, text, tensors, compiled_for)
    return [port.allocate(launcher.count_rows(operands), device) for port in launcher.results]


def _call_op(op: Any, text: str, tensors: Sequence[torch.Tensor]) -> _Tensors:
    with torch._C._AutoDispatchBelowAutograd():
        return cast(_Tensors, op(text, tensors))


def _wants_gradients(tensors: _Tensors) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _differentiate_forward(text: str, tensors: _Tensors) -> _Tensors:
    if not _wants_gradients(tensors):
        return _call_op(torch.ops.moefuse.forward.default, text, tensors)
    plan = parse_plan(text)
    for argument, operand in zip(plan.tensors, plan.name_tensors(tensors).values(), strict=True):
        if _wants_gradients(flatten([operand])) and (argument.attributes or not plan.is_training):
            raise ValueError(f"{argument.name} requires grad, but the program gives it none")
    return list(_Function.apply(plan, None, *tensors))  # type: ignore[no-untyped-call]


def _differentiate_backward(text: str, tensors: _Tensors) -> _Tensors:
    if _wants_gradients(tensors):
        raise NotImplementedError(_NO_DOUBLE_BACKWARD)
    return _call_op(torch.ops.moefuse.backward.default, text, tensors)


def _register(name: str, differentiate: Callable[[str, _Tensors], _Tensors]) -> None:
    is_backward = name == "backward"

    def run(text: str, tensors: _Tensors) -> _Tensors:
        return hide_from_dynamo(_run)(is_backward, text, tensors)

    def run_fake(text: str, tensors: _Tensors) -> _Tensors:
        return _run_fake(is_backward, text, tensors)

    schema = f"{name}(str program, Tensor[] tensors) -> Tensor[]"
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library.impl(name, differentiate, "Autograd")
    # Fake tensors use it too. register_fake would search every loaded module for this one.
    _library.impl(name, run_fake, "Meta")


_library: Any = torch.library.Library("moefuse", "DEF")  # type: ignore[no-untyped-call]
_register("forward", _differentiate_forward)
_register("backward", _differentiate_backward)


def _run_into(text: str, tensors: _Tensors, results: _Tensors) -> None:
    """A masked form's destination is given only as its result."""
    if not tensors or not results:
        raise ValueError("a program takes at least one tensor and one result, but got none")
    has_destination = parse_plan(text).tensors[-1].name == DESTINATION
    device = tensors[0].device
    launcher, operands = _bind(False, text, tensors + results[:has_destination], device)
    launcher.check(operands, device)
    fill_buffers(launcher, operands, device, results, "results")


_library.define(
    "forward_into(str program, Tensor[] tensors, Tensor(a!)[] results) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_library.impl(
    "forward_into", lambda *a: hide_from_dynamo(_run_into)(*a), "CompositeExplicitAutograd"
)
_library.impl("forward_into", lambda *_: None, "Meta")


def _list_saved(executable: Executable, values: Operands) -> list[Any]:
    """The ports of the backward functions that the forward call supplies."""
    launchers = executable.backward, executable.backward_weights
    ports = {port.name: port for each in launchers if each for port in each.arguments}
    return [port for name, port in ports.items() if name in values]


class _Function(torch.autograd.Function):
    """Goes through the ops, for PyTorch's tools to see, unless it has more to do than they can."""

    @staticmethod
    def forward(
        ctx: Any, plan: Plan, destinations: Destinations | None, *tensors: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        device, operands = tensors[0].device, plan.name_tensors(tensors)
        # Backward may run on another thread, which sees neither the options nor the recorder.
        ctx.plan, ctx.destinations, ctx.recorder = plan, destinations, current_recorder.get()
        # On the meta device an op would only make shapes, and explain would see nothing of it.
        # A tracer's tensors, which may claim that device too, need the op.
        is_meta = tensors[0].is_meta and type(tensors[0]) in (torch.Tensor, torch.nn.Parameter)
        ctx.uses_ops = destinations is None and not is_meta
        executable = (destinations.adapt(plan) if destinations else plan).load(device)
        launcher = executable.forward
        if ctx.uses_ops:
            results = _call_op(torch.ops.moefuse.forward.default, plan.text, tensors)
        else:
            buffers = destinations.get_forward_buffers(launcher, operands) if destinations else {}
            results = flatten(launcher.run(operands, device, buffers).values())

        values = operands | unflatten(launcher.results, results)
        ctx.saved_ports = _list_saved(executable, values)
        ctx.save_for_backward(*flatten(values[port.name] for port in ctx.saved_ports))
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(
        ctx: Any, gradient: torch.Tensor | None, *_: None
    ) -> tuple[torch.Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        if torch.is_grad_enabled():
            raise NotImplementedError(_NO_DOUBLE_BACKWARD)
        return None, None, *hide_from_dynamo(_run_backward)(ctx, gradient)


def _run_backward(ctx: Any, gradient: torch.Tensor) -> list[torch.Tensor | None]:
    plan: Plan = ctx.plan
    values = unflatten(ctx.saved_ports, ctx.saved_tensors) | {f"{RESULT}.grad": gradient}
    gradients: dict[str, Operand | Sequence[torch.Tensor | None]] = {}
    with ctx.recorder.watching() if ctx.recorder else contextlib.nullcontext():
        if ctx.destinations:
            gradients |= ctx.destinations.run_backward(plan, values, gradient.device)
        elif launcher := plan.load(gradient.device).backward:
            if ctx.uses_ops:
                tensors = flatten(values[port.name] for port in launcher.arguments)
                results = _call_op(torch.ops.moefuse.backward.default, plan.text, tensors)
                gradients |= zip((port.name for port in launcher.results), results, strict=True)
            else:
                gradients |= launcher.run(values, gradient.device, {})

    flat: list[torch.Tensor | None] = []
    for argument in plan.tensors:
        found = gradients.get(f"{argument.name}.grad")
        if found is None:
            flat += [None] * ((argument.per_expert and argument.shape[0]) or 1)
        elif isinstance(found, torch.Tensor):
            flat += found.unbind() if argument.per_expert else [found]
        else:
            flat += found
    return flat


def apply(plan: Plan, operands: Operands, destinations: Destinations | None) -> torch.Tensor:
    tensors = flatten(operands.values())
    results = _Function.apply(plan, destinations, *tensors)  # type: ignore[no-untyped-call]
    return cast(torch.Tensor, results[0])
