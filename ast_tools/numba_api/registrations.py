"""This module indexes what has been registered with Numba, by `@overload` or at a lower level.

It reads only the lists of registrations, so Numba need not load its own implementations first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ast_tools.numba_api import checked  # noqa: F401

# isort: split
from numba.core import imputils
from numba.core.typing import templates


@dataclass(frozen=True, eq=False)
class Registration:
    """`definition` is Python code that gives a function, or an attribute, its compiled meaning."""

    target: object  # the function, or None
    attribute: str  # the name of a method or attribute, or ""
    definition: Any
    details: tuple[Any, ...]  # its options, and the types that it is for
    overload: Any = None  # the template, if this is an `@overload`

    def dispatchers(self) -> list[Any]:
        """Return the implementations that an `@overload` has given so far. Numba reuses them."""
        cached = getattr(self.overload, "_impl_cache", {}).values()
        return [each[0] for each in cached if each[0] is not None]


class Index:
    """The registrations for which `is_wanted` holds, kept up to date by `refresh`."""

    def __init__(self, is_wanted: Callable[[Registration], bool]) -> None:
        self._is_wanted = is_wanted
        self._counts: dict[int, int] = {}
        self.all: list[Registration] = []
        self.by_target: dict[int, list[Registration]] = {}

    def refresh(self) -> None:
        typing, lowering = templates.builtin_registry, imputils.builtin_registry
        sources: list[tuple[Any, Callable[..., Iterator[Registration]]]] = [
            (typing.functions, _of_template),
            (typing.attributes, _of_template),
            (lowering.functions, _of_lowering),
            *((each, _of_accessor) for each in (lowering.getattrs, lowering.setattrs)),
            *((each, _of_conversion) for each in (lowering.casts, lowering.constants)),
        ]
        for items, convert in sources:
            start, self._counts[id(items)] = self._counts.get(id(items), 0), len(items)
            for item in items[start:]:
                for found in filter(self._is_wanted, convert(item)):
                    self.all.append(found)
                    self.by_target.setdefault(id(found.target), []).append(found)


def _of_template(template: Any) -> Iterator[Registration]:
    key, attribute = getattr(template, "key", None), getattr(template, "_attr", "")
    if function := getattr(template, "_overload_func", None):
        inline = getattr(getattr(template, "_inline", None), "value", None)
        options = getattr(template, "_jit_options", None), inline, template.prefer_literal
        if attribute:
            yield Registration(None, attribute, function, (str(key), *options), template)
        else:
            yield Registration(key, "", function, options, template)
    elif not hasattr(template, "_definition_func"):  # An intrinsic holds its own definition.
        if generic := vars(template).get("generic"):
            yield Registration(key, "", _unwrap(generic), ())


def _of_lowering(item: Any) -> Iterator[Registration]:
    implementation, target, kinds = item
    yield Registration(target, "", implementation, tuple(kinds))


def _of_accessor(item: Any) -> Iterator[Registration]:
    implementation, attribute, kinds = item
    yield Registration(None, attribute or "", _unwrap(implementation), tuple(kinds))


def _of_conversion(item: Any) -> Iterator[Registration]:
    implementation, kinds = item
    yield Registration(None, "", implementation, tuple(kinds))


def _unwrap(function: Any) -> Any:
    """Return the function that one of Numba's decorators wrapped, or else the argument."""
    cells = getattr(function, "__closure__", None) or ()
    if cells and function.__module__.startswith("numba."):
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            if name in ("typing_func", "real_impl"):
                return cell.cell_contents
    return function
