"""Recognizes a callable by its code and by the values that it can read, without running it.

Equal fingerprints mean equal traces. The converse need not hold, since programs are cached by the
trace: a needless difference costs one more trace and no compilation.
"""

import builtins
import dis
import enum
import functools
import numbers
import types
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

import torch

from .watch import MISSING, Watch

# Their functions and classes are taken never to change, and to read no state that matters.
_LIBRARIES = frozenset(
    "torch numpy math operator _operator builtins functools types typing abc".split()  # noqa: SIM905
)
_READS_ANYTHING = frozenset({globals, locals, eval, exec, open, __import__})
_ATOMS = frozenset({int, bool, str, bytes, type(None), torch.dtype, torch.device, range})
_CONTAINERS = (tuple, list, set, frozenset, dict)
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
# What a class holds that plays no part in a trace.
_CLASS_INTERNALS = frozenset(
    """__module__ __doc__ __dict__ __weakref__ __annotations__ __repr__
    __eq__ __hash__ __setattr__ __delattr__ __match_args__ __dataclass_fields__ __replace__
    __dataclass_params__ __firstlineno__ __static_attributes__ __annotate_func__
    __annotations_cache__ __abstractmethods__ _abc_impl""".split()  # noqa: SIM905
)
_INSTANCE_INTERNALS = _CLASS_INTERNALS | {"__init__", "__post_init__"}
_MAX_DEPTH = 16
_MAX_ITEMS = 256
_MAX_WATCHES = 4096

#: The ids of the objects that are being visited, outermost first.
_Path = tuple[int, ...]
#: Whether a variable is global, its name, and the attributes taken from it, as in `self.a.b`.
_Read = tuple[bool, str, tuple[str, ...]]


class _OpaqueError(Exception):
    """The callable can read something whose changes cannot be seen."""


#: By the ids of a module and its method: the fingerprint, or None if no watch can vouch for it.
_watched: dict[tuple[int, int], tuple[Watch, Hashable | None]] = {}


def fingerprint(function: Any) -> Hashable | None:
    """None if there is no telling, in which case the callable must be traced at each call."""
    module, method = function, None
    if type(function) is types.MethodType:
        module, method = function.__self__, function.__func__
    if not isinstance(module, torch.nn.Module):
        return _UNWATCHED.run(function)

    # To walk a module takes half as long as a whole call, so what the walk read is watched instead.
    key = id(module), id(method)
    if (known := _watched.get(key)) and known[0].is_unchanged():
        return known[1] or _UNWATCHED.run(function)
    if len(_watched) >= _MAX_WATCHES:
        _watched.clear()
    forget = functools.partial(_watched.pop, key, None)
    walk = _Walk(Watch(module, forget))
    result = walk.run(function)
    if result and walk.watch and walk.watch.start():
        _watched[key] = walk.watch, result
    else:
        _watched[key] = Watch(module, forget), None
    return result


@functools.lru_cache(maxsize=1024)
def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def _is_plain_library_function(function: types.FunctionType) -> bool:
    return not function.__closure__ and _is_library(function.__globals__.get("__name__"))


def _scan_reads(code: types.CodeType) -> Iterator[_Read]:
    read: _Read | None = None
    for instruction in dis.get_instructions(code):
        op, operand = instruction.opname, instruction.argval
        if op == "EXTENDED_ARG":
            continue
        if read and op in ("LOAD_ATTR", "LOAD_METHOD"):
            read = read[0], read[1], (*read[2], operand)
            continue
        if read:
            yield read
        read = None
        if op in ("LOAD_GLOBAL", "LOAD_NAME"):
            read = True, operand, ()
        elif op == "IMPORT_NAME" and not _is_library(operand):
            yield True, "__import__", ()
        elif "LOAD" in op and ("FAST" in op or "DEREF" in op):
            # Since Python 3.13, one instruction may load two variables.
            *others, last = operand if isinstance(operand, tuple) else (operand,)
            yield from ((False, other, ()) for other in others)
            read = False, last, ()
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _scan_reads(constant)


@functools.lru_cache(maxsize=1024)
def _find_reads(code: types.CodeType, is_method: bool) -> tuple[_Read, ...]:
    """What `code` reads from its globals, its closure and, for a method, its first argument."""
    outer = code.co_freevars + (code.co_varnames[:1] if is_method else ())
    return tuple({read: None for read in _scan_reads(code) if read[0] or read[1] in outer})


def _get_closure(function: types.FunctionType) -> dict[str, object]:
    if not function.__closure__:
        return {}
    try:
        cells = zip(function.__code__.co_freevars, function.__closure__, strict=True)
        return {name: cell.cell_contents for name, cell in cells}
    except ValueError:
        raise _OpaqueError from None


class _Walk:
    """It adds each place that it reads to `watch`.

    It drops the watch on meeting what it reads only in part, or a tensor: to hold on to those might
    keep weights alive.
    """

    def __init__(self, watch: Watch | None) -> None:
        self.watch = watch

    def run(self, function: object) -> Hashable | None:
        try:
            return self._visit(function, ())
        except _OpaqueError:
            return None

    def _visit(self, value: Any, path: _Path) -> object:
        cls = type(value)
        if cls in _ATOMS or value is MISSING:
            return cls, value
        if cls is float:
            # Unlike the number, this tells the zeros apart and is equal for NaN.
            return cls, value.hex()
        if cls is types.FunctionType and _is_plain_library_function(value):
            return value
        if id(value) in path:
            return path.index(id(value))
        if len(path) == _MAX_DEPTH:
            raise _OpaqueError
        path = (*path, id(value))
        if cls is types.FunctionType:
            return self._visit_function(value, path)
        if cls is types.BuiltinFunctionType:
            if value.__self__ is not None and not isinstance(value.__self__, types.ModuleType):
                self.watch = None
                return value.__name__, self._visit(value.__self__, path)
            if not _is_library(value.__module__) or value in _READS_ANYTHING:
                raise _OpaqueError
            return value, None
        if isinstance(value, torch.nn.Module):
            # Most of a module's attributes are empty tables of hooks.
            empty = {name for name in _MODULE_INTERNALS if not vars(value).get(name)}
            return self._visit_state(value, path, empty)
        if isinstance(value, _CONTAINERS):
            return self._visit_container(value, path)
        return self._visit_other(value, path)

    def _visit_all(self, values: Iterable[object], path: _Path) -> object:
        return tuple([self._visit(value, path) for value in values])

    def _visit_function(
        self, function: types.FunctionType, path: _Path, owner: object = MISSING
    ) -> object:
        code, scope = function.__code__, function.__globals__
        if variables := _get_closure(function):
            self.watch = None
        if _is_library(scope.get("__name__")) and owner is MISSING:
            # A decorator's closure holds the user's function.
            return code, self._visit_all(variables.values(), path)
        if owner is not MISSING:
            variables[code.co_varnames[0]] = owner
        parts: list[object] = [code]
        for is_global, name, attributes in _find_reads(code, owner is not MISSING):
            if not is_global:
                value = variables[name]
            elif (value := scope.get(name, MISSING)) is MISSING:
                value = vars(builtins).get(name, MISSING)
            if is_global and self.watch:
                self.watch.add_variable(scope, name)
            for attribute in attributes:
                if self.watch:
                    self._watch_attribute(self.watch, value, attribute)
                value = getattr(value, attribute, MISSING)
            parts.append(self._visit(value, path))
        if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
            extras = function.__defaults__, function.__kwdefaults__, function.__dict__
            parts.append(self._visit_all(extras, path))
        if watch := self.watch:
            watch.add_attributes(function, "__code__", "__defaults__", "__kwdefaults__", "__dict__")
            watch.add_items(function.__dict__)
        return tuple(parts)

    def _watch_attribute(self, watch: Watch, owner: object, name: str) -> None:
        if watch.is_subject(owner) or isinstance(owner, types.ModuleType):
            watch.add_attributes(owner, name)
        else:
            self.watch = None

    def _visit_method(self, method: types.MethodType, path: _Path) -> object:
        """Where it can, it looks only at what the method reads: the owner may be big."""
        function, owner = method.__func__, method.__self__
        if len(path) > 1 or not isinstance(function, types.FunctionType):
            self.watch = None
        if isinstance(function, types.FunctionType):
            code = function.__code__
            calls_super = "__class__" in code.co_freevars
            if (
                code.co_argcount
                and not calls_super
                and not _is_library(function.__globals__.get("__name__"))
            ):
                return types.MethodType, self._visit_function(function, path, owner)
        return types.MethodType, self._visit(function, path), self._visit(owner, path)

    def _visit_class(
        self, cls: type, path: _Path, skipped: frozenset[str] = _CLASS_INTERNALS
    ) -> object:
        if _is_library(cls.__module__):
            return cls
        tables = [vars(base) for base in cls.__mro__ if not _is_library(base.__module__)]
        if watch := self.watch:
            watch.add_attributes(cls, "__mro__")
            for table in tables:
                watch.add_items(table)
        members = [
            member for each in tables for name, member in each.items() if name not in skipped
        ]
        return cls, self._visit_all(members, path)

    def _visit_state(self, owner: object, path: _Path, empty: Collection[str] = ()) -> object:
        state = vars(owner)
        if watch := self.watch:
            watch.add_attributes(owner, "__class__", "__dict__")
            for table in (state, *map(state.get, empty)):
                if isinstance(table, _CONTAINERS):
                    watch.add_items(table)
        attributes = [
            (name, self._visit(value, path)) for name, value in state.items() if name not in empty
        ]
        return self._visit_class(type(owner), path, _INSTANCE_INTERNALS), tuple(attributes)

    def _visit_container(self, value: Any, path: _Path) -> object:
        if len(value) > _MAX_ITEMS:
            raise _OpaqueError
        if self.watch:
            self.watch.add_items(value)
        cls = type(value)
        items = self._visit_all(chain(*value.items()) if isinstance(value, dict) else value, path)
        if cls in _CONTAINERS:
            return cls, items
        # A subclass, such as a configuration, may keep attributes beside its items.
        self.watch = None
        extras = getattr(value, "__dict__", None), cls.__call__ if callable(value) else None
        return cls, items, self._visit_all(extras, path)

    def _visit_other(self, value: Any, path: _Path) -> object:
        if isinstance(value, types.MethodType):
            return self._visit_method(value, path)
        if isinstance(value, type):
            return self._visit_class(value, path)
        if isinstance(value, functools.partial):
            return type(value), self._visit_all((value.func, value.args, value.keywords), path)
        if isinstance(value, staticmethod | classmethod):
            return type(value), self._visit(value.__func__, path)
        if isinstance(value, types.ModuleType) and _is_library(value.__name__):
            return value
        self.watch = None
        if isinstance(value, property):
            return property, self._visit(value.fget, path)
        if isinstance(value, torch.Tensor):
            # A traced function may read nothing else that could enter its result.
            return torch.Tensor, value.dtype, value.device, tuple(value.shape)
        if isinstance(value, numbers.Number):
            return type(value), repr(value)
        if isinstance(value, enum.Enum | types.MethodDescriptorType):
            return type(value), value
        _check_plain(value)
        return self._visit_state(value, path)


_UNWATCHED = _Walk(None)


def _check_plain(value: object) -> None:
    """Other objects may keep state where Python cannot see it."""
    cls = type(value)
    makers = (vars(base).get("__new__") for base in cls.__mro__[:-1])
    is_plain = cls is types.SimpleNamespace or not any(makers)
    if not is_plain or not hasattr(value, "__dict__") or getattr(cls, "__slots__", None):
        raise _OpaqueError
