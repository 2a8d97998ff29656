"""The way from an entry point's operands to a plan, and from there to its result."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.autograd import forward_ad

from . import _autograd
from ._destinations import Destinations, fill_buffers
from ._explain import current_recorder
from ._formulas import ActivationLike, identify
from ._ir import DESTINATION, RESULT, SCALE, Formula, Function
from ._launch import PreparedLaunch
from ._operands import Facts, Operands, flatten, gather_facts
from ._options import Flags, current_flags
from ._plans import Plan, get_plan

Activations = Sequence[ActivationLike | Formula]
#: Checks the operands, and builds the function. It also takes the entry point's settings, and
#: whether gradients are wanted.
Build = Callable[[Mapping[str, Facts], Activations, Any, bool], Function]
#: A call without its operands: the builder, its settings and flags, the options in force, and the
#: activations' identities.
_Request = tuple[Build, Hashable, Flags, Flags, tuple[Hashable | None, ...]]

_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_jit_tracing = torch._C._is_tracing

#: In standalone functions of a matrix: the operands whose first extent follows its rows.
_STANDALONE_ROW_OPERANDS = ("x", "input", "scale", "q", "q.scale", "gate_up", "expert_ids", "out")

_MAX_PLANS = 1024
_plans: dict[Hashable, Plan] = {}
#: Enough for a decoder's batches in each kind of layer.
_MAX_LAUNCHES = 4096
_launches: dict[Hashable, PreparedLaunch | None] = {}


def call(
    build: Build,
    operands: Operands,
    row_operands: Sequence[str],
    activations: Activations,
    settings: Hashable,
    destinations: Destinations | None,
    flags: Flags = (),
) -> torch.Tensor:
    """`row_operands` name the input, then those that follow its rows.

    In each, the rows are on the same axis: the input's last but one. `flags` beat the options.
    """
    if torch.compiler.is_compiling():
        if destinations is None:
            return _trace_call(build, operands, activations, settings, flags)
        return _autograd.hide_from_dynamo(_run_call)(
            build, operands, row_operands, activations, settings, destinations, flags
        )
    return _run_call(build, operands, row_operands, activations, settings, destinations, flags)


def call_standalone(
    build: Build,
    operands: Operands,
    settings: Hashable,
    buffers: list[torch.Tensor] | None = None,
    label: str = "",
) -> list[torch.Tensor]:
    """Calls a function that has no linear and no gradient, and returns all of its results.

    `buffers` are one for each result, and messages call them `label`.
    """
    if buffers and buffers[0].requires_grad:
        raise ValueError(f"{label} must not require grad")
    if torch.compiler.is_compiling():
        from ._dynamo import evaluate

        text = evaluate(_serialize_plan, build, operands, (), settings, (), False)
        return _call_standalone_op(text, operands, buffers)
    first: Any = next(iter(operands.values()))
    row_operands = _STANDALONE_ROW_OPERANDS if first.dim() == 2 else ()
    request = _identify_request(build, (), settings, ())
    plan = _find_plan(request, operands, row_operands, 0, ())
    if forward_ad._current_level >= 0:
        _refuse_tangents(operands)
    if _count_dispatch_modes() or _is_jit_tracing():
        return _call_standalone_op(plan.text, operands, buffers)
    device = first.device
    launcher = plan.load(device).forward
    if buffers is None:
        return cast(list[torch.Tensor], [*launcher.run(operands, device, {}).values()])
    _check_rows(operands, ("expert_ids",), first.shape[0], 0)
    fill_buffers(launcher, operands, device, buffers, label)
    return buffers


def _call_standalone_op(
    text: str, operands: Operands, buffers: list[torch.Tensor] | None
) -> list[torch.Tensor]:
    tensors = flatten(value for name, value in operands.items() if name != DESTINATION)
    if buffers is None:
        results: list[torch.Tensor] = torch.ops.moefuse.forward(text, tensors)
        return results
    torch.ops.moefuse.forward_into(text, tensors, buffers)
    return buffers


def _make_plan(
    build: Build,
    operands: Operands,
    activations: Activations,
    settings: Hashable,
    flags: Flags,
    is_grad_enabled: bool,
) -> Plan:
    facts = gather_facts(operands)
    is_training = is_grad_enabled and any(each.requires_grad for each in facts.values())
    function = build(facts, activations, settings, is_training)
    return get_plan(function, tuple(dict(current_flags.get() + flags).items()), is_training)


def _serialize_plan(*arguments: Any) -> str:
    return _make_plan(*arguments).text


def _trace_call(
    build: Build, operands: Operands, activations: Activations, settings: Hashable, flags: Flags
) -> torch.Tensor:
    from ._dynamo import evaluate

    arguments = operands, activations, settings, flags, torch.is_grad_enabled()
    return _call_op(evaluate(_serialize_plan, build, *arguments), operands)


def _call_op(text: str, operands: Operands) -> torch.Tensor:
    results: list[torch.Tensor] = torch.ops.moefuse.forward(text, flatten(operands.values()))
    return results[0]


def _check_rows(operands: Mapping[str, Any], names: Sequence[str], rows: int, axis: int) -> None:
    """The launcher checks the scales of blocks, and buffers."""
    for name in names:
        if name in operands and not name.endswith(SCALE) and operands[name].shape[axis] != rows:
            shape = list(operands[name].shape)
            if len(shape) == 1:
                raise ValueError(f"{name} must have shape [rows={rows}], but has {shape}")
            first, wanted = next(iter(operands)), [*shape[:axis], rows, *shape[axis + 1 :]]
            raise ValueError(
                f"{name} must have shape {wanted} to match {first}'s "
                f"{list(operands[first].shape)}, but has {shape}"
            )


def _refuse_tangents(operands: Operands) -> None:
    for tensor in flatten(operands.values()):
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError("moefuse has no forward-mode derivative")


def _identify_request(
    build: Build, activations: Activations, settings: Hashable, flags: Flags
) -> _Request:
    return build, settings, flags, current_flags.get(), tuple(map(identify, activations))


def _find_plan(
    request: _Request,
    operands: Operands,
    row_operands: Sequence[str],
    row_axis: int,
    activations: Activations,
) -> Plan:
    # The key holds all that _make_plan looks at, except the row count.
    is_grad_enabled = torch.is_grad_enabled()
    parts: list[Hashable] = [request]
    strided = torch.strided
    tensor: Any
    for name, tensor in operands.items():
        if type(tensor) is tuple:
            parts += (len(tensor), is_grad_enabled and any(each.requires_grad for each in tensor))
            tensor = tensor[0]
        shape, layout = tensor.shape, tensor.layout
        if name in row_operands:
            # This is several times faster than slicing a torch.Size.
            extents = [*shape]
            if row_axis < len(extents):
                extents[row_axis] = None
            shape = tuple(extents)
        elif layout is strided:
            layout = tensor.stride()
        requires_grad = is_grad_enabled and tensor.requires_grad
        parts += (name, shape, layout, tensor.dtype, tensor.device, requires_grad)
    key = tuple(parts)

    if (plan := _plans.get(key)) is None:
        build, settings, flags, _, identities = request
        plan = _make_plan(build, operands, activations, settings, flags, is_grad_enabled)
        if None not in identities:
            if len(_plans) >= _MAX_PLANS:
                _plans.clear()
            _plans[key] = plan
        elif recorder := current_recorder.get():
            recorder.note(
                "the activation is traced at each call: it reads state that cannot be watched"
            )
    return plan


def _identify_launch(request: _Request, operands: Mapping[str, Any]) -> Hashable | None:
    """All of a plain call but its addresses. None if it has a gradient, or something watches it."""
    if (
        forward_ad._current_level >= 0
        or _count_dispatch_modes()
        or _is_jit_tracing()
        or current_recorder.get()
    ):
        return None
    is_grad_enabled, strided = torch.is_grad_enabled(), torch.strided
    parts: list[Hashable] = [request]
    for name, tensor in operands.items():
        if type(tensor) is tuple or tensor.layout is not strided:
            return None
        if is_grad_enabled and tensor.requires_grad:
            return None
        parts += (name, tensor.shape, tensor.stride(), tensor.dtype, tensor.device)
    return tuple(parts)


def _run_call(
    build: Build,
    operands: Operands,
    row_operands: Sequence[str],
    activations: Activations,
    settings: Hashable,
    destinations: Destinations | None,
    flags: Flags,
) -> torch.Tensor:
    request = _identify_request(build, activations, settings, flags)
    # Decode is bound by the host, so a call that was seen before skips every check that it passed.
    key = _identify_launch(request, operands) if destinations is None else None
    if key and (launch := _launches.get(key)) and (result := launch.run(operands)) is not None:
        return result

    first: Any = operands[row_operands[0]]
    axis = max(first.dim() - 2, 0)
    plan = _find_plan(request, operands, row_operands, axis, activations)
    _check_rows(operands, row_operands[1:], first.shape[axis], axis)
    if plan.is_training:
        return _autograd.apply(plan, operands, destinations)
    if forward_ad._current_level >= 0:
        _refuse_tangents(operands)
    if destinations is None and (_count_dispatch_modes() or _is_jit_tracing()):
        # Whatever records PyTorch's ops would otherwise see only an empty tensor being made.
        return _call_op(plan.text, operands)
    device = first.device
    launcher = plan.load(device).forward
    buffers = destinations.get_forward_buffers(launcher, operands) if destinations else {}
    result = cast(torch.Tensor, launcher.run(operands, device, buffers)[RESULT])
    if key and key not in _launches and None not in request[-1]:
        if len(_launches) >= _MAX_LAUNCHES:
            _launches.clear()
        _launches[key] = launcher.prepare(operands, device)
    return result
