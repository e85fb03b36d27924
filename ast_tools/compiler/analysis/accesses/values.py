"""An abstract value is an integer's formula, the memory that a value may share, or a function."""

from __future__ import annotations

from dataclasses import dataclass

from ast_tools.compiler.analysis.accesses.views import View
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine


@dataclass(frozen=True)
class Views:
    """A value that may share memory with any of these views. With none, it is plain data."""

    views: tuple[View, ...]


@dataclass(frozen=True)
class Items:
    """A tuple, with a value for each member."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Instance(Items):
    """A `jitclass` object from outside: the object itself, and then the value of each field."""


@dataclass(frozen=True)
class Callee:
    """A function that is held in a variable."""

    function: object


Value = Affine | Views | Items | Callee | None


def views_in(value: Value) -> tuple[View, ...]:
    if isinstance(value, Items):
        return tuple(view for item in value.items for view in views_in(item))
    return value.views if isinstance(value, Views) else ()


def inside(*values: Value) -> Views:
    """Return a value that may refer to any memory within these values."""
    return Views(tuple(dict.fromkeys(v.inexact for value in values for v in views_in(value))))


def join(options: list[Value]) -> Value:
    """Merge the values that a variable has on different paths."""
    if all(option == options[0] for option in options):
        return options[0]
    if all(isinstance(option, Affine) for option in options):
        return integers.unknown()
    tuples = [option.items for option in options if type(option) is Items]
    if len(tuples) == len(options) and len({*map(len, tuples)}) == 1:
        return Items(tuple(join(list(column)) for column in zip(*tuples, strict=True)))
    if all(isinstance(option, Views) or option is None for option in options):
        return Views(tuple(dict.fromkeys(v for option in options for v in views_in(option))))
    return inside(*options)
