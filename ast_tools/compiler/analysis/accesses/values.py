"""What the analysis knows of a value: an integer's formula, or the memory that it may share."""

from __future__ import annotations

from dataclasses import dataclass

from ast_tools.compiler.analysis.accesses.views import View
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine


@dataclass(frozen=True)
class Views:
    """A value that may share memory with any of these. With none, it is plain data."""

    views: tuple[View, ...]


@dataclass(frozen=True)
class Items:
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
    """Something that lies within any of these values."""
    return Views(tuple(dict.fromkeys(v.blurred for value in values for v in views_in(value))))


def either(options: list[Value]) -> Value:
    if all(option == options[0] for option in options):
        return options[0]
    if all(isinstance(option, Affine) for option in options):
        return integers.unknown()
    tuples = [option.items for option in options if type(option) is Items]
    if len(tuples) == len(options) and len({*map(len, tuples)}) == 1:
        return Items(tuple(either(list(column)) for column in zip(*tuples, strict=True)))
    if all(isinstance(option, Views) or option is None for option in options):
        return Views(tuple(dict.fromkeys(v for option in options for v in views_in(option))))
    return inside(*options)
