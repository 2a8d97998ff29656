"""GroupedLinear."""

import collections
import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch

from .._delayed import DelayedGradient
from .._destinations import WeightSink
from .._formats import Format, Recipe, as_recipe
from .._gathering import AnyTensor, stack_scales
from .._ir import FP4, NARROW_RULES, TWO_LEVEL, FormatSpec
from .._operands import FLOATS, Operand, check_experts, check_tensor
from .._quantized import QuantizedTensor
from ._chain import Chain, ExtraInputs, Fusible, Quantization

_Device = torch.device | str | int

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _list_suffixes(rule: str) -> tuple[str, ...]:
    """What checkpoints add to a weight's name, for its scales and for any global scale."""
    if rule == TWO_LEVEL:
        return "_scale", "_scale_2"
    return ("_scale",) if rule in NARROW_RULES else ("_scale_inv",)


def _has_chosen_device() -> bool:
    """Whether `set_default_device` or `with torch.device` is in force, if only for the CPU."""
    # PyTorch loads it on first use.
    from torch.utils._device import DeviceContext

    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return any(isinstance(mode, DeviceContext) for mode in modes)


def _choose_device() -> torch.device:
    """For parameters that need memory. Unless told otherwise it prefers a GPU, as te.ops does."""
    default = torch.get_default_device()
    if default.type != "meta" and (default.type != "cpu" or _has_chosen_device()):
        return default
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _check_recipe(value: Recipe | str | None) -> Recipe | None:
    recipe = None if value is None else as_recipe(value)
    if recipe is not None and recipe.activation_scale is not None:
        raise ValueError(
            "a GroupedLinear has one input, so its recipe takes no activation_scale; give that to "
            "the next layer's recipe as input_scale"
        )
    return recipe


def _check_parameters(stem: str, tensors: list[torch.Tensor], is_single: bool) -> Operand:
    return check_tensor(stem, tensors[0]) if is_single else check_experts(stem, tensors)


class GroupedLinear(Fusible):
    """Applies one linear layer to each group of rows: `module(x, split_sizes[, scale])`.

    `x` may be a `QuantizedTensor`. Assigning one to a weight replaces the parameter with
    buffers: the codes under its name, f32 scales under that name plus `_scale_inv`, other scales
    plus `_scale`, and a global scale plus `_scale_2`.

    Args:
        bias: Whether there are biases.
        device: By default PyTorch's default device if one was set, or else a GPU if there is one.
            "meta" parameters wait to be replaced, or for `reset_parameters` or the first call.
        rng_state_tracker_function: Returns a tracker, within whose `fork()` weights are drawn.
        accumulate_into_main_grad: Whether a weight's gradient is added to its `main_grad`, or
            replaces it if the weight has `overwrite_main_grad` set.
        single_grouped_weight: One parameter `weight`, instead of `weight0`, `weight1` and so on.
        single_grouped_bias: Likewise `bias`.
        delay_wgrad_compute: Whether the weights' gradients wait for `backward_dw`.
        scale_bias: Whether a call also takes a scale for each row, which multiplies the bias.
        recipe: A `Recipe`, or the name of one. Its `input_scale` is for this layer's input. By
            default it is the named one that has the blocks of the quantized operands, if any. FP4
            weights alone imply none.
    """

    def __init__(
        self,
        num_groups: int,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        device: _Device | None = None,
        dtype: torch.dtype | None = None,
        rng_state_tracker_function: Callable[[], Any] | None = None,
        accumulate_into_main_grad: bool = False,
        single_grouped_weight: bool = False,
        single_grouped_bias: bool = False,
        delay_wgrad_compute: bool = False,
        scale_bias: bool = False,
        recipe: Recipe | str | None = None,
    ) -> None:
        super().__init__()
        sizes = {"num_groups": num_groups, "in_features": in_features, "out_features": out_features}
        for name, size in sizes.items():
            if type(size) is not int or size < 1:
                raise ValueError(f"{name} must be a positive int, but got {size!r}")
        #: The result's, if every operand is quantized.
        self._out_dtype = dtype or torch.bfloat16
        dtype = dtype or torch.get_default_dtype()
        if dtype not in FLOATS:
            raise TypeError(f"dtype must be {' or '.join(map(str, FLOATS))}, but got {dtype}")
        self.num_groups, self.in_features, self.out_features = num_groups, in_features, out_features
        self.use_bias = bias
        self.single_grouped_weight = single_grouped_weight
        self.single_grouped_bias = single_grouped_bias
        self.num_extra_inputs = 2 if scale_bias and bias else 1
        self.recipe = _check_recipe(recipe)
        #: By the names of the weights that are quantized.
        self._formats: dict[str, Format] = {}
        self._get_rng_tracker = rng_state_tracker_function
        self._into_main_grad = accumulate_into_main_grad
        self._delayed: collections.deque[DelayedGradient] | None = (
            collections.deque() if delay_wgrad_compute else None
        )
        self._delayed_hooks: list[Callable[[], object]] = []

        if device is None:
            is_meta = torch.get_default_device().type == "meta"
            device = "meta" if is_meta else _choose_device()
        self._weight_names = self._register(
            "weight", single_grouped_weight, (out_features, in_features), device, dtype
        )
        self._bias_names = self._register(
            "bias", single_grouped_bias, (out_features,) if bias else None, device, dtype
        )
        if torch.device(device).type != "meta":
            self.reset_parameters()

    def _register(
        self,
        stem: str,
        is_single: bool,
        shape: tuple[int, ...] | None,
        device: _Device,
        dtype: torch.dtype,
    ) -> tuple[str, ...]:
        names = (stem,) if is_single else tuple(f"{stem}{i}" for i in range(self.num_groups))
        for name in names:
            parameter = None
            if shape:
                extents = (self.num_groups, *shape) if is_single else shape
                parameter = torch.nn.Parameter(torch.empty(extents, device=device, dtype=dtype))
            self.register_parameter(name, parameter)
        return names if shape else ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "recipe":
            value = _check_recipe(value)
        elif isinstance(value, QuantizedTensor) and name in self._weight_names:
            self._check_quantized(name, value)
            self._drop_scales(name)
            delattr(self, name)
            self.register_buffer(name, value.data)
            scales = [scale for scale in (value.scale, value.global_scale) if scale is not None]
            for suffix, scale in zip(_list_suffixes(value.format.rule), scales, strict=True):
                self.register_buffer(name + suffix, scale.contiguous())
            self._formats[name] = value.format
            return
        elif isinstance(value, QuantizedTensor) and name.startswith(("weight", "bias")):
            raise TypeError(
                f"only {', '.join(self._weight_names[:2])} may be quantized, not {name}"
            )
        elif isinstance(value, torch.nn.Parameter):
            self._drop_scales(name)
        super().__setattr__(name, value)

    def _check_quantized(self, name: str, weight: QuantizedTensor) -> None:
        """Its buffers keep neither its groups, nor the axis along which it is packed."""
        wanted = [self.num_groups] * self.single_grouped_weight
        wanted += self.out_features, self.in_features
        if list(weight.shape) != wanted:
            raise ValueError(f"{name} must have shape {wanted}, but has {list(weight.shape)}")
        if weight.group_sizes is not None:
            raise ValueError(f"{name} must have one global scale, not one for each group of rows")

    def _list_scales(self, name: str) -> list[str]:
        """The buffers that go with a weight."""
        format = self._formats.get(name)
        return [name + suffix for suffix in _list_suffixes(format.rule)] if format else []

    def _drop_scales(self, name: str) -> None:
        for key in self._list_scales(name):
            delattr(self, key)
        self._formats.pop(name, None)

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._mark_if_delayed(name)

    def _mark_if_delayed(self, *names: str) -> None:
        for name in names if self._delayed is not None else ():
            if name.startswith("weight") and (weight := self._parameters.get(name)) is not None:
                # Megatron's DDP then waits for backward_dw's hooks instead of autograd's.
                weight.skip_backward_post_hook = True  # type: ignore[attr-defined]

    # Copying and moving a module make parameters that bypass register_parameter.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._mark_if_delayed(*self._weight_names)

    def _apply(self, *args: Any, **kwargs: Any) -> "GroupedLinear":
        # As integers, codes and scales follow a move and escape a cast.
        buffers: Any = self._buffers
        keys = [key for name in self._formats for key in (name, *self._list_scales(name))]
        dtypes = {key: buffers[key].dtype for key in keys}
        for key, dtype in dtypes.items():
            buffers[key] = buffers[key].view(_BITS[dtype.itemsize])
        try:
            super()._apply(*args, **kwargs)  # type: ignore[no-untyped-call]
        finally:
            for key, dtype in dtypes.items():
                buffers[key] = buffers[key].view(dtype)
        self._mark_if_delayed(*self._weight_names)
        return self

    def _find_cast_of_codes(self, state: dict[str, Any], prefix: str) -> str | None:
        """Loading casts whatever it copies, and codes mean nothing in another dtype."""
        for name in (
            key for each in self._weight_names for key in (each, *self._list_scales(each))
        ):
            if not isinstance(source := state.get(prefix + name), torch.Tensor):
                continue
            own = getattr(self, name).dtype
            if source.dtype != own and 1 in (own.itemsize, source.itemsize):
                return (
                    f"format mismatch: {prefix}{name} is {own} in the module, but {source.dtype} "
                    "in the state dict; assign the weight a QuantizedTensor or a Parameter that "
                    "matches"
                )
        return None

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        if mismatch := self._find_cast_of_codes(state, prefix):
            *_, error_messages = args
            error_messages.append(mismatch)
            return
        # PyTorch copies nothing into meta parameters, and the first call would draw new values.
        source = state.get(prefix + self._weight_names[0])
        has_values = isinstance(source, torch.Tensor) and not source.is_meta
        if has_values and not metadata.get("assign_to_params_buffers") and self._is_waiting():
            self.reset_parameters()
        super()._load_from_state_dict(state, prefix, metadata, *args)

    def _is_waiting(self) -> bool:
        return not self._formats and all(parameter.is_meta for parameter in self.parameters())

    def _materialize(self, device: torch.device) -> None:
        for name, parameter in list(self.named_parameters(recurse=False)):
            if parameter.is_meta:
                empty = torch.empty_like(parameter, device=device)
                self.register_parameter(name, torch.nn.Parameter(empty, parameter.requires_grad))

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws each weight as torch.nn.Linear does, and zeroes the biases.

        Quantized weights stay as they are.
        """
        self._materialize(_choose_device())
        for name in self._weight_names:
            if name in self._formats:
                continue
            weight = getattr(self, name)
            for matrix in weight if self.single_grouped_weight else (weight,):
                tracker = self._get_rng_tracker() if self._get_rng_tracker else None
                with contextlib.nullcontext() if tracker is None else tracker.fork():
                    torch.nn.init.kaiming_uniform_(matrix, a=math.sqrt(5))
        for name in self._bias_names:
            getattr(self, name).zero_()

    def _gather(self, stem: str, names: tuple[str, ...], is_single: bool) -> Operand:
        return _check_parameters(stem, [getattr(self, name) for name in names], is_single)

    def _make_sink(self, parameters: list[torch.Tensor]) -> WeightSink | None:
        if not torch.is_grad_enabled() or (not self._into_main_grad and self._delayed is None):
            return None
        trained = [tensor.requires_grad for tensor in parameters]
        if any(trained) != all(trained):
            raise ValueError(
                "with accumulate_into_main_grad or delay_wgrad_compute, all experts' weights must "
                "require grad, or none"
            )
        weight = parameters[0] if self.single_grouped_weight else tuple(parameters)
        return WeightSink(weight, self._into_main_grad, self._delayed) if trained[0] else None

    def _get_format(self) -> FormatSpec | None:
        """Of the weights, if they are quantized."""
        if not self._formats:
            return None
        first, format = next(iter(self._formats.items()))
        for name in self._weight_names:
            if (other := self._formats.get(name)) is not format and other != format:
                raise ValueError(
                    f"format mismatch: {first} has {format}, but {name} has {other or 'none'}"
                )
        if format.dtype != FP4:
            return format._freeze()
        # Only the codes of a transposed view have a byte for each input.
        return format._freeze(packs_rows=getattr(self, first).shape[-1] == self.in_features)

    def _gather_quantization(self) -> Quantization:
        if (format := self._get_format()) is None:
            return Quantization(self.recipe, None, ())
        scales = []
        for suffix in _list_suffixes(format.rule):
            names = tuple(name + suffix for name in self._weight_names)
            stem = f"weight{suffix}"
            found = self._gather(stem, names, self.single_grouped_weight)
            scale = stack_scales(stem, found) if isinstance(found, tuple) else found
            # load_state_dict(assign=True) may have left a checkpoint's 16-bit scales.
            scales.append(scale.float() if scale.dtype in FLOATS else scale)
        return Quantization(self.recipe, format, tuple(scales))

    def _can_follow(self, chain: Chain) -> bool:
        return chain.takes_linear(self.recipe, self._get_format())

    def _add_to(self, chain: Chain, extra_inputs: ExtraInputs) -> None:
        is_meta = getattr(getattr(self, self._weight_names[0]), "is_meta", False)
        if is_meta and chain.device.type != "meta" and self._is_waiting():
            with torch.inference_mode(False):
                self._materialize(chain.device)
                self.reset_parameters()
        quantization = self._gather_quantization()
        parameters = [getattr(self, name) for name in self._weight_names]
        weight = _check_parameters("weight", parameters, self.single_grouped_weight)
        bias = None
        if self.use_bias:
            biases = self._gather("bias", self._bias_names, self.single_grouped_bias)
            bias = torch.stack(biases) if isinstance(biases, tuple) else biases
        scale = check_tensor("scale", extra_inputs[1]) if self.num_extra_inputs == 2 else None
        shape = self.num_groups, self.in_features, self.out_features
        sizes, sink = extra_inputs[0], self._make_sink(parameters)
        chain.add_linear(shape, weight, bias, sizes, scale, sink, quantization, self._out_dtype)

    def forward(
        self,
        input: AnyTensor,
        split_sizes: torch.Tensor | None,
        scale: torch.Tensor | None = None,
        *,
        output: torch.Tensor | None = None,
        grad_input: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`output` and `grad_input` are `[rows, features]` buffers for those results."""
        if scale is not None and self.num_extra_inputs == 1:
            raise TypeError("a GroupedLinear takes a scale only with bias=True and scale_bias=True")
        chain = Chain(input, grad_input)
        self._add_to(chain, (split_sizes, scale))
        return chain.run(output)

    def need_backward_dw(self) -> bool:
        return self._delayed is not None

    def backward_dw(self) -> None:
        """Finishes the oldest delayed weight gradient, if there is one, on the current stream."""
        if self._delayed:
            self._delayed.popleft().finish()
            for hook in self._delayed_hooks:
                hook()

    def register_wgrad_accumulation_and_reduce_hooks(self, hook: Callable[[], object]) -> None:
        """`hook` is called whenever `backward_dw` has finished a gradient."""
        self._delayed_hooks.append(hook)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.in_features}, {self.out_features}, bias={self.use_bias}"
