"""Markers for a place inside a function. Each also works when the function runs undecorated."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from ast_tools.decorators import unroll_by

__all__ = ["fork", "inline", "section", "unroll", "unroll_by"]

T = TypeVar("T")


def unroll(iterable: Iterable[T], /) -> Iterable[T]:
    """`for i in unroll(range(3)):` becomes one copy of its body for each value."""
    return iterable


def inline(condition: object, /) -> bool:
    """`if inline(FLAG):` becomes the branch that the condition chooses."""
    return bool(condition)


def section() -> AbstractContextManager[None]:
    """Under `parallel_sections`, adjacent `with section():` blocks run side by side."""
    return nullcontext()


def fork(*results: Any) -> tuple[Any, ...]:
    """Under `parallel_sections`, evaluate the arguments side by side and return them in order."""
    return results
