"""Code for the values that partial results start from, and for folding two results into one."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from ast_tools import ir, syntax
from ast_tools.analysis.sharing import Shared
from ast_tools.analysis.updates import Fold
from ast_tools.errors import UnsupportedError
from ast_tools.facts import Type
from ast_tools.syntax import expression, type_of


def neutral(item: Shared, fact: Type) -> ast.expr:
    """The item's neutral value, with this type."""
    try:
        return _typed(item.neutral, fact, f"{item.name}_neutral")
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise UnsupportedError(
            f"tile_map cannot start a partial result for `{item.name}`",
            syntax.span_of(item.node),
            f"The neutral value {item.neutral!r} is no {fact.name}.",
            "Give combine= a neutral value of that type.",
        ) from None


def _typed(value: Any, fact: Type, name: str) -> ast.expr:
    if fact.kind == "tuple":
        items = [_typed(*pair, name) for pair in zip(value, fact.items, strict=True)]
        if (kind := getattr(fact.native, "instance_class", None)) is not None:
            return syntax.call(syntax.refer(kind, kind.__name__), *items)
        return syntax.tuple_of(*items)
    if fact.kind == "array":
        array = np.array(value, fact.element.name)
        if array.ndim != fact.ndim:
            raise ValueError
        return expression("a.copy()", a=syntax.refer(array, name))
    if not fact.is_number:
        return syntax.literal(value) if isinstance(value, str | None) else syntax.refer(value, name)
    if isinstance(value, str) or fact.is_integer and int(value) != value:
        raise ValueError
    return syntax.typed_literal(value, fact)


def started(item: Shared) -> ir.Block:
    """Rebind an array to a new one like it, which holds the neutral value."""
    fact, array = type_of(item.node), syntax.name(item.name)
    assert fact is not None
    if rank := np.ndim(item.neutral):
        pattern = neutral(item, Type("array", fact.name, min(rank, fact.ndim), items=fact.items))
        if item.kind == "fold" and rank == fact.ndim:  # An operator may change the shape.
            return (ir.assign(array, pattern),)
        return ir.code("a = np.empty_like(a)", a=array), ir.code("a[:] = v", a=array, v=pattern)
    if fact.element.kind not in ("float", "complex") and item.neutral == 0:
        return (ir.code("a = np.zeros_like(a)", a=array),)
    return (ir.code("a = np.full_like(a, v)", a=array, v=neutral(item, fact.element)),)


def merged(fold: Fold, target: ast.expr, later: ast.expr) -> ir.Statement:
    # Arithmetic widens a narrow integer. A store into an element narrows it again by itself.
    narrow = fold.fact.is_integer and fold.fact.itemsize < 8 and len(fold.sign) == 1
    if isinstance(target, ast.Name) and fold.fact.is_number and (narrow or fold.sign == "own"):
        return ir.assign(target, syntax.cast(fold.combined(target, later), fold.fact))
    if len(fold.sign) == 1:
        return ir.code(f"a {fold.sign}= b", a=target, b=later)
    return ir.assign(target, fold.combined(target, later))
