"""Checks the operands of grouped_mlp and of experts, and builds their functions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ._formats import find_implied_recipe
from ._formulas import ActivationLike, make_formula
from ._ir import (
    ELEMENT_TYPES,
    SCALE,
    SEED,
    Builder,
    FormatSpec,
    Formula,
    Function,
    RecipeSpec,
    Value,
)
from ._operands import FLOATS, INTEGERS, Facts, join_quantized

#: The operands of grouped_mlp that follow the row count, and those of experts.
ROW_OPERANDS = ("x", f"x{SCALE}", "row_scale")
TOKEN_OPERANDS = ("x", f"x{SCALE}", "expert_ids", "expert_weights")
STATIC_SCALES = ("input_scale", "activation_scale")
#: Of the operands that no linear multiplies.
_DTYPES = {
    "group_sizes": INTEGERS,
    "row_scale": FLOATS,
    "expert_ids": INTEGERS,
    "expert_weights": FLOATS,
    SEED: (torch.int64,),
}


class Window(NamedTuple):
    """What a call says besides its tensors and its activation."""

    interleave: int | None
    #: Of the result, and of every operand of a linear that is not quantized.
    dtype: torch.dtype
    formats: tuple[tuple[str, FormatSpec], ...]
    #: As the caller gave it.
    recipe: RecipeSpec | None


def _settle_recipe(window: Window) -> Window:
    """Quantized operands may imply one. Warm calls are spared the search."""
    if window.recipe is not None or not window.formats:
        return window
    recipe = find_implied_recipe(dict(window.formats), "x")
    return window if recipe is None else window._replace(recipe=recipe._freeze())


def _check_dtypes(facts: Mapping[str, Facts], dtype: torch.dtype) -> None:
    for name, each in facts.items():
        if each.format is not None or name in STATIC_SCALES:
            continue
        if name in _DTYPES:
            each.check_dtype(_DTYPES[name])
        else:
            each.check_linear_dtype(dtype)


def _join_operands(facts: Mapping[str, Facts], window: Window) -> tuple[dict[str, Facts], Window]:
    """Gives codes their formats and scales, and the window its recipe. Checks all dtypes."""
    window = _settle_recipe(window)
    joined = join_quantized(facts, window.formats, window.recipe)
    _check_dtypes(joined, window.dtype)
    return joined, window


def _check_weights(facts: Mapping[str, Facts], experts: int | None) -> None:
    """If `experts` is None, the first weight says how many there are."""
    hidden, w2 = facts["x"].shape[-1], facts["w2"]
    weights = [each for name, each in facts.items() if name.startswith("w1")]
    biases = [each for name, each in facts.items() if name.startswith("b1")]
    if biases and len(biases) != len(weights):
        raise ValueError("b1 must be a (gate, up) pair if w1 is one, and one tensor otherwise")
    columns = None
    for weight in weights:
        if len(weight.shape) == 3 and weight.shape[2] != hidden and weight.shape[1] == hidden:
            raise ValueError(
                f"{weight.name} must have shape [experts, columns, hidden={hidden}], but has "
                f"{list(weight.shape)}; pass weights that are stored as [experts, in, out] as w.mT"
            )
        weight.check_shape(experts=experts, columns=columns, hidden=hidden)
        experts, columns = weight.shape[:2]
    for bias in biases:
        bias.check_shape(experts=experts, columns=columns)
    w2.check_shape(experts=experts, out=None, intermediate=None)
    if "b2" in facts:
        facts["b2"].check_shape(experts=experts, out=w2.shape[1])
    for name, shape, *_ in (*weights, w2):
        if 0 in shape:
            raise ValueError(f"{name} must have no empty dimension, but has shape {list(shape)}")


def _find_arity(facts: Mapping[str, Facts], width: int) -> int:
    """Whether the weights' shapes make the activation unary or gated."""
    if "w1_gate" in facts:
        if (columns := facts["w1_gate"].shape[1]) != width:
            raise ValueError(f"w2 takes {width} features, but w1's gate and up each give {columns}")
        return 2
    columns = int(facts["w1"].shape[1])
    if columns not in (width, 2 * width):
        raise ValueError(
            f"w2 takes {width} features, so w1 must give {width}, or {2 * width} for a gated "
            f"activation, but it gives {columns}"
        )
    return columns // width


def _check_interleave(interleave: int, has_pair: bool, width: int) -> None:
    if not has_pair:
        raise ValueError("interleave needs a gated activation, with gate and up in one w1")
    if interleave < 1 or width % interleave:
        raise ValueError(f"interleave must be positive and divide {width}, but is {interleave}")


def _make_formula(
    facts: Mapping[str, Facts], activation: ActivationLike | Formula, interleave: int | None
) -> Formula:
    width = int(facts["w2"].shape[2])
    arity = _find_arity(facts, width)
    if interleave is not None:
        _check_interleave(interleave, arity == 2 and "w1" in facts, width)
    formula = make_formula(activation, arity)
    if formula.arity != arity:
        label = formula.shorthand if formula is activation else type(activation).__name__
        raise ValueError(
            f"w2 takes {width} features, so for {label} w1 must give {formula.arity * width}, "
            f"but it gives {arity * width}"
        )
    return formula


def _make_arguments(
    facts: Mapping[str, Facts], row_operands: Sequence[str], is_training: bool
) -> dict[str, Value]:
    return {
        name: each.make_argument(has_rows=name in row_operands, is_training=is_training)
        for name, each in facts.items()
    }


def _add_window(
    builder: Builder,
    given: Mapping[str, Value],
    x: Value,
    groups: Value,
    scale: Value | None,
    formula: Formula,
    window: Window,
) -> Value:
    element = ELEMENT_TYPES[window.dtype]

    def scale_statically(value: Value, name: str) -> Value:
        if name not in given or window.recipe is None:
            return value
        format = window.recipe.input
        return builder.add_quantize(f"{value.name}_q", value, format, groups, scale=given[name])

    x = scale_statically(x, "input_scale")
    products = [
        builder.add_linear(
            f"h{part}", element, x, given[f"w1{part}"], groups, given.get(f"b1{part}")
        )
        for part in (("",) if "w1" in given else ("_gate", "_up"))
    ]
    activated = builder.add_activation("a", formula, products, groups, scale, window.interleave)
    activated = scale_statically(activated, "activation_scale")
    return builder.add_linear("y", element, activated, given["w2"], groups, given.get("b2"), scale)


def _check_rows(facts: Mapping[str, Facts], is_masked: bool) -> None:
    """A traced row count may be unknown, so rows are compared when the call runs."""
    x, sizes, scale = facts["x"], facts["group_sizes"], facts.get("row_scale")
    if not is_masked and len(x.shape) != 2:
        raise ValueError(
            "x must have shape [rows, hidden] or [experts, max_rows, hidden], "
            f"but has {list(x.shape)}"
        )
    sizes.check_shape(experts=None)
    if is_masked:
        x.check_shape(experts=sizes.shape[0], max_rows=None, hidden=None)
        if scale:
            scale.check_shape(experts=sizes.shape[0], max_rows=None)
    elif scale and len(scale.shape) != 1:
        scale.check_shape(rows=x.shape[0])
    x.check_groups(sizes.shape[0])


def _check_tokens(facts: Mapping[str, Facts]) -> None:
    facts["x"].check_shape(tokens=None, hidden=None)
    if groups := facts["x"].groups:
        raise ValueError(f"tokens are in no groups, so x must have one global scale, not {groups}")
    facts["expert_ids"].check_shape(tokens=None, top_k=None)
    top_k = int(facts["expert_ids"].shape[1])
    if not top_k:
        raise ValueError("expert_ids must have at least one id for each token, but has none")
    facts["expert_weights"].check_shape(tokens=None, top_k=top_k)


def build_window(
    facts: Mapping[str, Facts],
    activations: Sequence[ActivationLike | Formula],
    window: Window,
    is_training: bool,
) -> Function:
    facts, window = _join_operands(facts, window)
    is_masked = len(facts["x"].shape) == 3
    _check_rows(facts, is_masked)
    _check_weights(facts, facts["group_sizes"].shape[0])
    formula = _make_formula(facts, activations[0], window.interleave)

    if is_masked:
        # The function takes all experts' rows as one axis.
        for name in facts.keys() & ROW_OPERANDS:
            facts[name] = facts[name]._replace(shape=facts[name].shape[1:])
    given, builder = _make_arguments(facts, ROW_OPERANDS, is_training), Builder()
    sizes = given["group_sizes"]
    if is_masked:
        builder.add_masked_groups(sizes)
    y = _add_window(builder, given, given["x"], sizes, given.get("row_scale"), formula, window)
    return builder.finish("grouped_mlp", list(given.values()), y, window.recipe)


def build_layer(
    facts: Mapping[str, Facts],
    activations: Sequence[ActivationLike | Formula],
    window: Window,
    is_training: bool,
) -> Function:
    facts, window = _join_operands(facts, window)
    _check_tokens(facts)
    _check_weights(facts, experts=None)
    formula = _make_formula(facts, activations[0], window.interleave)

    given, builder = _make_arguments(facts, TOKEN_OPERANDS, is_training), Builder()
    ids = given["expert_ids"]
    builder.add_route(ids, int(facts["w2"].shape[0]))
    scale = builder.add_gather("row_scale", given["expert_weights"], ids, per_slot=True)
    rows = builder.add_gather("rows", given["x"], ids)
    y = _add_window(builder, given, rows, ids, scale, formula, window)
    total = builder.add_combine("sum", y, ids)
    return builder.finish("experts", list(given.values()), total, window.recipe)
