"""This module builds the reduction code that is common to threads, vectors and unrolling.

Each keeps partial results, which start from the operator's neutral value and are merged in the end.
"""

from __future__ import annotations

import ast
from functools import reduce
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.errors import UnsupportedError


def find_reductions(function: ir.Function, loop: ir.For) -> dict[str, Fold]:
    """Return the numeric variables that the loop reduces into, with their operators."""
    found = {}
    for name in sorted(flow.loop_carried(loop)):
        types = map(type_of, scalars.mentions(loop.body, name))
        if all(type_ and type_.is_number for type_ in types):
            if fold := scalars.match_reduction(function, loop.body, name):
                found[name] = fold
    return found


def find_regrouped(function: ir.Function, loop: ir.For) -> dict[str, Fold]:
    """Return the reductions whose result depends on the grouping, such as float sums."""
    return {name: fold for name, fold in find_reductions(function, loop).items() if fold.regroups}


def neutral_of(fold: Fold) -> ast.expr:
    return syntax.typed_literal(fold.neutral, fold.type)


def merge_partials(name: str, fold: Fold, *partials: ast.expr) -> ir.Statement:
    """Merge partial results into the variable, in order."""
    value = reduce(fold.combine, [syntax.name(name, fold.type), *partials])
    return ir.assign(name, syntax.cast(value, fold.type) if _changes_type(fold) else value)


def _changes_type(fold: Fold) -> bool:
    """Return whether the operator's result may need a cast back to the variable's type."""
    if fold.operator == "own":  # The user's operator may return anything.
        return fold.type.is_number
    return fold.type.is_integer and fold.type != INT64  # Arithmetic widens a narrow integer.


def typed_neutral(variable: ast.expr, neutral: Any, type_: Type) -> ast.expr:
    """Return the variable's neutral value as an expression of this type, or refuse it."""
    name = syntax.key(variable)
    try:
        return _build_constant(neutral, type_, f"{name}_neutral")
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise UnsupportedError(
            f"tile_map cannot start a partial result for `{name}`",
            syntax.span_of(variable),
            f"The neutral value {neutral!r} is no {type_.name}.",
            "Give combine= a neutral value of that type.",
        ) from None


def _build_constant(value: Any, type_: Type, name: str) -> ast.expr:
    if type_.kind == "tuple":
        items = [_build_constant(*pair, name) for pair in zip(value, type_.items, strict=True)]
        if (kind := getattr(type_.native, "instance_class", None)) is not None:
            return syntax.call(syntax.global_name(kind, kind.__name__), *items, type=type_)
        return syntax.tuple_of(*items)
    if type_.kind == "array":
        array = np.array(value, type_.element.name)
        if array.ndim != type_.ndim:
            raise ValueError
        return expression(
            "a.copy()", a=syntax.copy_with(syntax.global_name(array, name), type=type_)
        )
    if not type_.is_number:
        if isinstance(value, str | None):
            return syntax.literal(value)
        return syntax.copy_with(syntax.global_name(value, name), type=type_)
    if isinstance(value, str) or type_.is_integer and int(value) != value:
        raise ValueError
    return syntax.typed_literal(value, type_)


def reset_array(node: ast.expr, type_: Type, neutral: Any, may_reshape: bool = False) -> ir.Block:
    """Rebind an array variable to a new array like it, filled with the neutral value.

    With `may_reshape`, the operator takes whole arrays, so a neutral array keeps its own shape.
    """
    array = syntax.name(syntax.key(node))
    if rank := np.ndim(neutral):
        block = Type("array", type_.name, min(rank, type_.ndim), items=type_.items)
        pattern = typed_neutral(node, neutral, block)
        if may_reshape and rank == type_.ndim:
            return (ir.assign(array, pattern),)
        allocate = ir.from_template("a = np.empty_like(a)", a=array)
        return allocate, ir.from_template("a[:] = v", a=array, v=pattern)
    if type_.element.kind not in ("float", "complex") and neutral == 0:
        return (ir.from_template("a = np.zeros_like(a)", a=array),)
    value = typed_neutral(node, neutral, type_.element)
    return (ir.from_template("a = np.full_like(a, v)", a=array, v=value),)


def merge_into(fold: Fold, target: ast.expr, later: ast.expr) -> ir.Statement:
    """Merge a later partial result into the target. An element needs no cast: a store narrows."""
    if isinstance(target, ast.Name) and _changes_type(fold):
        return merge_partials(target.id, fold, later)
    if len(fold.operator) == 1:  # one of + * & | ^
        return ir.from_template(f"a {fold.operator}= b", a=target, b=later)
    return ir.assign(target, fold.combine(target, later))
