"""Warns of experts that never call the hook, for which transformers accepts any name."""

import warnings

from torch.nn import Module

NAME = "moefuse"


def _takes_hook(module: Module) -> bool:
    """`use_experts_implementation` sets this flag on each instance."""
    return "has_gate" in vars(module)


def _is_selected(module: Module) -> bool:
    return getattr(vars(module).get("config"), "_experts_implementation", None) == NAME


def _is_like_experts(module: Module) -> bool:
    return type(module).__name__.endswith(("Experts", "MoE", "Moe")) or "experts" in module._modules


def check_submodule(parent: Module, name: str, child: Module | None) -> None:
    """PyTorch calls this before any module gets a child."""
    replaced = parent._modules.get(name)
    # A model is being built, or a quantizer is replacing its experts.
    is_replacing = replaced is not None and _takes_hook(replaced) and _is_selected(replaced)
    is_building = hasattr(type(parent), "set_experts_implementation") and _is_selected(parent)
    if child is None or not (is_building or is_replacing) or any(map(_takes_hook, child.modules())):
        return
    if (found := next(filter(_is_like_experts, child.modules()), None)) is not None:
        warnings.warn(
            f'experts_implementation="{NAME}" has no effect on {type(found).__name__}, which runs '
            "its own code: it lacks transformers' @use_experts_implementation",
            stacklevel=1,
        )
