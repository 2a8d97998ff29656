"""Tells whether some places still hold the same objects, in loops that run in C."""

import types
import weakref
from collections.abc import Callable, Collection
from itertools import chain, repeat
from operator import is_
from typing import Any

MISSING = object()


class Watch:
    """Add the places, then call `start`. It refers to its `subject` weakly."""

    def __init__(self, subject: object, on_death: Callable[[], object]) -> None:
        self._subject_id = id(subject)
        self._subject = weakref.proxy(subject, lambda _: on_death())
        self._owners: list[object] = []
        self._attributes: list[str] = []
        self._scopes: list[dict[str, Any]] = []
        self._variables: list[str] = []
        self._filled: list[Collection[object]] = []
        self._empty: list[Collection[object]] = []
        self._lengths: list[int] = []
        self._seen: list[object] = []

    def add_attributes(self, owner: object, *names: str) -> None:
        self._owners += [self._subject if self.is_subject(owner) else owner] * len(names)
        self._attributes += names

    def add_variable(self, scope: dict[str, Any], name: str) -> None:
        self._scopes.append(scope)
        self._variables.append(name)

    def add_items(self, container: Collection[object]) -> None:
        if not container:
            self._empty.append(container)
        elif isinstance(container, dict | types.MappingProxyType):
            self._filled += container, container.values()
        else:
            self._filled.append(container)

    def is_subject(self, value: object) -> bool:
        return id(value) == self._subject_id

    def start(self) -> bool:
        """False if it would keep its subject alive, or if a place gives a new object each time."""
        self._lengths = [*map(len, self._filled)]
        self._seen = [*self._read()]
        return not any(map(self.is_subject, self._seen)) and self.is_unchanged()

    def is_unchanged(self) -> bool:
        return (
            not any(self._empty)
            and [*map(len, self._filled)] == self._lengths
            and all(map(is_, self._read(), self._seen))
        )

    def _read(self) -> "chain[object]":
        return chain(
            map(getattr, self._owners, self._attributes, repeat(MISSING)),
            map(dict.get, self._scopes, self._variables, repeat(MISSING)),
            *self._filled,
        )
