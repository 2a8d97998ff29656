"""Compiler options, local to a thread or an asyncio task."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar

#: The flags of moe-to-cuda that are set, as sorted (name, value) pairs.
Flags = tuple[tuple[str, str], ...]

current_flags: ContextVar[Flags] = ContextVar("moefuse_flags", default=())

_BACKENDS = ("auto", "hopper", "portable", "cudnn", "cpu")


def __getattr__(name: str) -> str:
    # Dynamo cannot guard a context variable, but it can a module's attribute.
    if name == "in_force":
        return repr(current_flags.get())
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def check_word(name: str, value: object) -> str:
    """Keeps a user's string from being read as further flags."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, but got {value!r}")
    if not re.fullmatch(r"[\w-]+", value, re.ASCII):
        raise ValueError(f"{name} must be a single word, but got {value!r}")
    return value


def _check_backend(name: str, value: object) -> str:
    if value not in _BACKENDS:
        *others, last = map(repr, _BACKENDS)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, but got {value!r}")
    return str(value)


def _check_words(name: str, value: object) -> str:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of strings, but got {value!r}")
    return ",".join(check_word(name, each) for each in value)


def _check_switch(name: str, value: object) -> str:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, but got {value!r}")
    return "true" if value else "false"


@contextlib.contextmanager
def _adding(flags: Mapping[str, str]) -> Iterator[None]:
    token = current_flags.set(tuple(sorted({**dict(current_flags.get()), **flags}.items())))
    try:
        yield
    finally:
        current_flags.reset(token)


def options(
    *,
    backend: str | None = None,
    strict: bool | None = None,
    precise_math: bool | None = None,
    save_activations: bool | None = None,
    decode: bool | None = None,
    _target: str | None = None,
    _features: Sequence[str] | None = None,
    _tiling: str | None = None,
    _fuse: bool | None = None,
    _fuse_epilogues: bool | None = None,
    _fuse_only: str | None = None,
    _fold_gathers: str | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Sets compiler options for the calls inside a `with` block, on this thread or task alone.

    An option that is left out keeps its value from the enclosing block. Those in force at a call
    also govern its backward pass.

    Args:
        backend: Whose kernels run the GEMMs on a GPU. "auto", the default, picks for each launch.
            "hopper" and "portable" run them all, or raise. "cudnn" runs those that cuDNN takes.
            "cpu" makes a call on a GPU raise.
        strict: Whether a window that does not fuse whole is an error. Off by default.
        precise_math: Whether activations avoid the GPU's approximate functions even for 16-bit
            results. Off by default.
        save_activations: Whether backward keeps the second linear's input instead of recomputing
            it. Off by default.
        decode: Whether `experts` may run kernels made for a few tokens. They sum in another order,
            so turn it off for results that do not depend on the batch. On by default.
    """
    flags = {}
    for name, value, check in (
        ("backend", backend, _check_backend),
        ("strict", strict, _check_switch),
        ("precise_math", precise_math, _check_switch),
        ("save_activations", save_activations, _check_switch),
        ("decode", decode, _check_switch),
        ("_target", _target, check_word),
        ("_features", _features, _check_words),
        ("_tiling", _tiling, check_word),
        ("_fuse", _fuse, _check_switch),
        ("_fuse_epilogues", _fuse_epilogues, _check_switch),
        ("_fuse_only", _fuse_only, check_word),
        ("_fold_gathers", _fold_gathers, check_word),
    ):
        if value is not None:
            flags[name.lstrip("_").replace("_", "-")] = check(name, value)
    return _adding(flags)
