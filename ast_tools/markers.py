"""The macros are defined here so that the compiler can import them. Users import `macros`."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from types import FunctionType
from typing import Any, TypeVar

T = TypeVar("T")


def unroll(iterable: Iterable[T], /) -> Iterable[T]:
    """`for i in unroll(range(3)):` becomes one copy of its body for each value."""
    return iterable


def unroll_by(iterable: Iterable[T], /, factor: int) -> Iterable[T]:
    """Mark a loop to unroll. The public `unroll_by`, also a decorator, resolves to this marker."""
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


def resolve_marker(value: Any) -> Any:
    """Return the marker that a public function stands for, or else the value itself."""
    return vars(value).get("_ast_tools_marker", value) if isinstance(value, FunctionType) else value
