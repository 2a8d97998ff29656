"""Gathers consecutive modules into one call."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .._call import call
from .._destinations import Destinations, WeightSink
from .._formulas import ActivationLike
from .._ir import Formula
from .._operands import (
    Operand,
    Operands,
    autocast,
    check_tensor,
    find_autocast_dtype,
    make_one_group,
)
from .._options import Flags
from ._steps import INPUT, ActivationStep, LinearStep, Step, build_steps

ExtraInputs = Sequence[torch.Tensor | None]


class Fusible(torch.nn.Module):
    """A module that a Sequential compiles together with its neighbours."""

    #: How many tensors it takes after its input.
    num_extra_inputs: int

    def _add_to(self, chain: Chain, extra_inputs: ExtraInputs) -> None:
        raise NotImplementedError


class Chain:
    """Operands are named after the first step that uses them, as in op0_weight."""

    def __init__(self, x: torch.Tensor, grad_input: torch.Tensor | None = None) -> None:
        if check_tensor(INPUT, x).dim() == 0:
            raise ValueError(f"{INPUT} must have shape [..., features], but has []")
        self.device = x.device
        self._leading_shape = x.shape[:-1]
        self._dtype = find_autocast_dtype(x)
        self._x = x if x.dim() == 2 else x.unsqueeze(0).flatten(0, -2)
        self._grad_input = grad_input
        self._operands: Operands = {INPUT: self._cast(self._x)}
        self._row_operands = [INPUT]
        self._shared: list[tuple[torch.Tensor | None, str]] = []
        self._steps: list[Step] = []
        self._activations: list[ActivationLike | Formula] = []
        self._sinks: dict[str, WeightSink] = {}
        self._recomputes: list[bool | None] = []

    def _cast(self, operand: Operand) -> Operand:
        return autocast(operand, self._dtype) if self._dtype else operand

    def _name(self, role: str) -> str:
        return f"op{len(self._steps)}_{role}"

    def _find_shared(self, tensor: torch.Tensor | None, role: str) -> str | None:
        for other, name in self._shared:
            if other is tensor and name.endswith(role):
                return name
        return None

    def _add_sizes(self, sizes: torch.Tensor | None) -> str:
        if (name := self._find_shared(sizes, "split_sizes")) is None:
            name = self._name("split_sizes")
            self._shared.append((sizes, name))
            given = make_one_group(self._x) if sizes is None else sizes
            self._operands[name] = check_tensor(name, given)
        return name

    def _add_scale(self, scale: torch.Tensor | None) -> str | None:
        if scale is None:
            return None
        if (name := self._find_shared(scale, "scale")) is None:
            name = self._name("scale")
            self._shared.append((scale, name))
            self._row_operands.append(name)
            if check_tensor(name, scale).dim() != 1 and scale.shape != self._leading_shape:
                raise ValueError(
                    f"{name} must have shape {list(self._leading_shape)}, "
                    f"but has {list(scale.shape)}"
                )
            self._operands[name] = scale if scale.dim() == 1 else scale.reshape(-1)
        return name

    def add_linear(
        self,
        shape: tuple[int, int, int],
        weight: Operand,
        bias: torch.Tensor | None,
        sizes: torch.Tensor | None,
        bias_scale: torch.Tensor | None,
        sink: WeightSink | None,
    ) -> None:
        """`shape` is the groups, the input features and the output features."""
        weight_name, bias_name = self._name("weight"), None
        self._operands[weight_name] = self._cast(weight)
        if bias is not None:
            bias_name = self._name("bias")
            self._operands[bias_name] = self._cast(bias)
        if sink is not None:
            self._sinks[weight_name] = sink
        names = weight_name, bias_name, self._add_sizes(sizes), self._add_scale(bias_scale)
        self._steps.append(LinearStep(*names, *shape))
        self._recomputes.append(None)

    def add_activation(
        self,
        activation: ActivationLike,
        arity: int,
        interleave: int | None,
        scale: torch.Tensor | None,
        recompute: bool | None,
    ) -> None:
        if torch.compiler.is_dynamo_compiling():
            from .._dynamo import freeze

            self._activations.append(freeze(activation, arity))
        else:
            self._activations.append(activation)
        self._steps.append(ActivationStep(arity, interleave, self._add_scale(scale)))
        self._recomputes.append(recompute)

    def _get_flags(self) -> Flags:
        *inner, last = self._recomputes
        if last:
            raise ValueError(
                "activation_recompute_in_mlp=True needs a GroupedLinear that is compiled together "
                "with the activation, after it in a Sequential"
            )
        if True in inner and False in inner:
            raise ValueError(
                "activations compiled together must agree on activation_recompute_in_mlp"
            )
        if True in inner or False in inner:
            return (("save-activations", "false" if True in inner else "true"),)
        return ()

    def run(self, out: torch.Tensor | None = None) -> torch.Tensor:
        destinations = None
        if self._sinks or out is not None or self._grad_input is not None:
            destinations = Destinations(out, self._grad_input, self._sinks)
        y = call(
            build_steps,
            self._operands,
            self._row_operands,
            self._activations,
            tuple(self._steps),
            destinations,
            self._get_flags(),
        )
        return y if len(self._leading_shape) == 1 else y.view(*self._leading_shape, y.shape[1])
