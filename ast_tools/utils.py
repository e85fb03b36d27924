"""This module defines `BiMap`, a many-to-many map that can be read in both directions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

__all__ = ["BiMap"]


class BiMap(MutableMapping[Any, Any]):
    """A many-to-many map. `m[k] = v` adds a pair, and `m[k]` is the frozenset of `k`'s values."""

    def __init__(self, pairs: Mapping[Any, Any] | None = None) -> None:
        self._forward: dict[Any, set[Any]] = {}
        self._backward: dict[Any, set[Any]] = {}
        self._inverse: BiMap | None = None
        for key, entry in (pairs or {}).items():
            for value in entry if isinstance(pairs, BiMap) else [entry]:
                self[key] = value

    @property
    def i(self) -> BiMap:
        """The inverse. A change to either map shows in both."""
        if self._inverse is None:
            inverse = self._inverse = BiMap()
            inverse._forward, inverse._backward = self._backward, self._forward
            inverse._inverse = self
        return self._inverse

    def __getitem__(self, key: Any) -> frozenset[Any]:
        return frozenset(self._forward[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        hash((key, value))  # Fail on an unhashable pair before either direction changes.
        self._forward.setdefault(key, set()).add(value)
        self._backward.setdefault(value, set()).add(key)

    def __delitem__(self, key: Any) -> None:
        for value in self._forward.pop(key):
            self._backward[value].remove(key)
            if not self._backward[value]:
                del self._backward[value]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._forward)

    def __len__(self) -> int:
        return len(self._forward)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._forward!r})"
