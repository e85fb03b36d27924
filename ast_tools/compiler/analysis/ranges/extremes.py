"""This module is bounds inference: it bounds an index over some loops, and their trip counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ast_tools.compiler.analysis.ranges.affine import (
    Affine,
    Apply,
    Condition,
    Symbol,
    alternatives,
    apply_op,
    every,
    less,
)
from ast_tools.compiler.analysis.ranges.integers import Level


def extreme(value: Affine, levels: Sequence[Level], highest: bool) -> Affine | None:
    """Return an upper or lower bound of `value` over these loops, or None if none is known."""
    result: Affine | None = value
    for level in reversed(levels):
        result = None if result is None else extreme_over(result, level, highest)
    return None if result is None or result.is_opaque else result


def extreme_over(value: Affine, level: Level, highest: bool) -> Affine | None:
    """Bound `value` over one loop. An opaque loop bound may make the result opaque."""
    result = Affine.of(value.constant)
    for atom, coefficient in value.terms:
        term: Affine | None = Affine.of(atom)
        upper = highest == (coefficient > 0)
        if atom == level.symbol:
            if not (stride := level.step.value):
                return None
            term = level.stop - (1 if stride > 0 else -1) if upper == (stride > 0) else level.start
        elif Affine.of(atom).depends_on(level.symbol):
            if not isinstance(atom, Apply):
                return None
            parts = [extreme_over(argument, level, upper) for argument in atom.arguments]
            if atom.function == "%":
                term = atom.arguments[1] - 1 if upper else Affine()
            else:
                known = [part for part in parts if part is not None]
                term = apply_op(atom.function, known) if len(known) == len(parts) else None
        if term is None:
            return None
        result += term * coefficient
    return result


def common_bound(values: Sequence[tuple[Affine, Sequence[Level]]], highest: bool) -> Affine | None:
    """Return one computable bound for several values, each over its own loops, or None."""
    found = [extreme(value, levels, highest) for value, levels in values]
    known = [bound for bound in found if bound is not None and is_computable(bound)]
    return apply_op("max" if highest else "min", known) if len(known) == len(found) else None


def prune_choices(
    function: str, values: Sequence[Affine], possible: Callable[[Condition], bool]
) -> Affine:
    """Return the "min" or "max" of the values, leaving out those that can never decide it."""
    sign = 1 if function == "min" else -1
    kept = list(dict.fromkeys(part for value in values for part in alternatives(value, function)))
    for part in list(kept):
        others = [other for other in kept if other != part]
        if others and not possible(every(less(part * sign, other * sign) for other in others)):
            kept = others
    return apply_op(function, kept)


def is_computable(value: Affine | None) -> bool:
    """Return whether code before the loops can compute this value."""
    return value is not None and all(s.node is not None and not s.varies for s in value.symbols())


def max_trips(level: Level, around: Sequence[Level]) -> Affine | None:
    """Bound a loop's trip count by a value that is computable outside the loops `around`."""
    if not (stride := level.step.value):
        return None
    spans = alternatives((level.stop - level.start) * (1 if stride > 0 else -1), "min")
    bounds = [extreme(span, around, highest=True) for span in spans]
    known = [bound for bound in bounds if bound is not None and is_computable(bound)]
    # A tiled loop has many bounds. Keep the constants (tile sizes) and the simplest of the rest.
    fixed = [bound for bound in known if bound.value is not None]
    plain = [b for b in known if b.terms and all(isinstance(atom, Symbol) for atom, _ in b.terms)]
    chosen = fixed + sorted(plain, key=lambda bound: len(bound.terms))[:1] or known[:1]
    return (apply_op("min", chosen) + abs(stride) - 1) // abs(stride) if chosen else None
