"""The scaled activations.

The keyword arguments are spelled out in each class, since Megatron looks for them in signatures.
"""

import torch

from .. import activations
from .._formulas import ActivationLike, check_activation
from ._chain import Chain, ExtraInputs, Fusible


class ScaledActivation(Fusible):
    """`module(x, scale)` is `activation(x) * scale[..., None]`. A scale of None means 1.

    Args:
        activation: One of `moefuse.activations`, or an elementwise PyTorch function.
        glu_interleave_size: Gate and up alternate in blocks of this size. By default the gate is
            the first half of the last dimension.
        gated: Whether a function takes gate and up, or one tensor. A named activation knows.
        activation_recompute_in_mlp: Whether backward recomputes the result for a GroupedLinear
            that follows, or keeps it. By default it follows the option `save_activations`.
    """

    num_extra_inputs = 1

    def __init__(
        self,
        activation: ActivationLike,
        glu_interleave_size: int | None = None,
        *,
        gated: bool | None = None,
        activation_recompute_in_mlp: bool | None = None,
    ) -> None:
        super().__init__()
        check_activation(activation)
        if isinstance(activation, activations.Activation):
            if gated not in (None, activation._arity == 2):
                raise ValueError(f"gated={gated} does not describe {type(activation).__name__}")
            gated = activation._arity == 2
        if not isinstance(gated, bool):
            raise TypeError(f"for a function, gated must be True or False, but got {gated!r}")
        if glu_interleave_size is not None:
            if type(glu_interleave_size) is not int or glu_interleave_size < 1:
                raise ValueError(
                    f"glu_interleave_size must be a positive int, but got {glu_interleave_size!r}"
                )
            if not gated:
                raise ValueError("glu_interleave_size needs a gated activation")
        if not isinstance(activation_recompute_in_mlp, bool | None):
            raise TypeError(
                "activation_recompute_in_mlp must be True, False or None, "
                f"but got {activation_recompute_in_mlp!r}"
            )
        self.activation = activation
        self.gated = gated
        self.glu_interleave_size = glu_interleave_size
        self.activation_recompute_in_mlp = activation_recompute_in_mlp

    def _add_to(self, chain: Chain, extra_inputs: ExtraInputs) -> None:
        chain.add_activation(
            self.activation,
            2 if self.gated else 1,
            self.glu_interleave_size,
            extra_inputs[0],
            self.activation_recompute_in_mlp,
        )

    def forward(self, input: torch.Tensor, scale: torch.Tensor | None) -> torch.Tensor:
        chain = Chain(input)
        self._add_to(chain, (scale,))
        return chain.run()

    def extra_repr(self) -> str:
        size = self.glu_interleave_size
        return f"{self.activation!r}" + (f", glu_interleave_size={size}" if size else "")


class ScaledSwiGLU(ScaledActivation):
    """`activations.SwiGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
    ) -> None:
        super().__init__(
            activations.SwiGLU(),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledClampedSwiGLU(ScaledActivation):
    """`activations.ClampedSwiGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
        limit: float = 7.0,
    ) -> None:
        super().__init__(
            activations.ClampedSwiGLU(limit),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledClampedQGeGLU(ScaledActivation):
    """`activations.ClampedQGeGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
        limit: float = 7.0,
        alpha: float = 1.702,
        glu_linear_offset: float = 1.0,
    ) -> None:
        super().__init__(
            activations.ClampedQGeGLU(limit, alpha, glu_linear_offset),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledSiTUGLU(ScaledActivation):
    """`activations.SiTUGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
        beta1: float = 4.0,
        beta2: float = 25.0,
    ) -> None:
        super().__init__(
            activations.SiTUGLU(beta1, beta2),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledGeGLU(ScaledActivation):
    """`activations.GeGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
    ) -> None:
        super().__init__(
            activations.GeGLU(),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledReGLU(ScaledActivation):
    """`activations.ReGLU`, times a scale for each row."""

    def __init__(
        self,
        glu_interleave_size: int | None = None,
        *,
        activation_recompute_in_mlp: bool | None = None,
    ) -> None:
        super().__init__(
            activations.ReGLU(),
            glu_interleave_size,
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledSReLU(ScaledActivation):
    """`activations.SReLU`, times a scale for each row."""

    def __init__(self, *, activation_recompute_in_mlp: bool | None = None) -> None:
        super().__init__(
            activations.SReLU(), activation_recompute_in_mlp=activation_recompute_in_mlp
        )


class ScaledTanhSReLU(ScaledActivation):
    """`activations.TanhSReLU`, times a scale for each row."""

    def __init__(
        self, clamp_scale: float, *, activation_recompute_in_mlp: bool | None = None
    ) -> None:
        super().__init__(
            activations.TanhSReLU(clamp_scale),
            activation_recompute_in_mlp=activation_recompute_in_mlp,
        )


class ScaledReLU(ScaledActivation):
    """`activations.ReLU`, times a scale for each row."""

    def __init__(self, *, activation_recompute_in_mlp: bool | None = None) -> None:
        super().__init__(
            activations.ReLU(), activation_recompute_in_mlp=activation_recompute_in_mlp
        )


class ScaledGELU(ScaledActivation):
    """`activations.GELU`, times a scale for each row."""

    def __init__(self, *, activation_recompute_in_mlp: bool | None = None) -> None:
        super().__init__(
            activations.GELU(), activation_recompute_in_mlp=activation_recompute_in_mlp
        )


class ScaledSiLU(ScaledActivation):
    """`activations.SiLU`, times a scale for each row."""

    def __init__(self, *, activation_recompute_in_mlp: bool | None = None) -> None:
        super().__init__(
            activations.SiLU(), activation_recompute_in_mlp=activation_recompute_in_mlp
        )
