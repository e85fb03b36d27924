"""This module computes the bounds of interchanged loops, by Fourier-Motzkin elimination.

for i in range(n):                  for j in range(n - 1):
    for j in range(i):       ->         for i in range(j + 1, n):

Eliminating an inner index can only widen a range. If that loses a constraint, such as a step that
starts from an outer index, the solver finds it missing, and it becomes an `if` around the body.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import context, extremes, solver
from ast_tools.compiler.analysis.ranges.affine import (
    TRUE,
    Affine,
    Apply,
    Atom,
    Condition,
    alternatives,
    apply_op,
    at_most,
    every,
)
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.edits import bands
from ast_tools.compiler.ir import syntax


class Prover:
    """A prover of conditions on the indices of new loops that replace the statement `place`."""

    def __init__(
        self, function: ir.Function, place: ir.Statement, loops: Iterable[ir.Loop]
    ) -> None:
        # What was known of these variables before the loops does not hold for the new indices.
        indices = {loop.variable for loop in loops}
        known = context.facts_at(function, place)
        self.facts = [fact for fact in known if not fact.variables & indices]

    def implies(self, known: Condition, wanted: Condition) -> bool:
        return not self.possible(known & ~wanted)

    def possible(self, condition: Condition) -> bool:
        return solver.is_satisfiable(condition & context.relevant_facts(self.facts, condition))

    def extreme(self, op: str, *values: Affine) -> Affine:
        return extremes.prune_choices(op, values, self.possible)

    def unproved(self, known: Condition, wanted: Condition) -> list[Condition]:
        """Return the parts of `wanted` that have no quick proof, and need a test at run time."""
        parts = wanted.parts if wanted.kind == "and" else (wanted,)
        return [x for x in parts if not solver.prove_quickly(partial(self.implies, known, x))]


def wrap_in_if(conditions: Sequence[Condition], body: ir.Block) -> ir.Block:
    if not conditions or not body:
        return body
    return (ir.If(every(conditions).node(), body, line=body[0].line),)


def permute_nest(
    prover: Prover, old: Sequence[ir.Loop], new: Sequence[ir.Loop], body: ir.Block, summary: str
) -> ir.Loop:
    """Nest `new`, a permutation of `old`, around `body`, with the same iteration space."""
    known = tuple(fact for loop in old for fact in loop.facts)
    headers = list(new)
    missing: list[Condition] = []
    stranded = [x for at, x in enumerate(new) if syntax.names_read(*x.bounds) & _indices(new[at:])]
    if stranded:
        if (found := _new_headers(prover, old, new)) is None:
            raise bands.irregular_range_error(stranded[0], summary)
        headers, missing = found
    headers = [replace(header, facts=()) for header in headers]
    headers[-1] = replace(headers[-1], facts=() if missing else known)
    return bands.build_nest(headers, wrap_in_if(missing, body))


def narrow_nest(prover: Prover, loops: Sequence[ir.Loop], body: ir.Block) -> ir.Loop:
    """Nest the loops around `body`, omitting outer iterations whose inner loop is empty."""
    found = _new_headers(prover, loops, loops)
    return bands.build_nest(found[0] if found and not found[1] else loops, body)


def _new_headers(
    prover: Prover, old: Sequence[ir.Loop], new: Sequence[ir.Loop]
) -> tuple[list[ir.Loop], list[Condition]] | None:
    """Return the loops `new` with bounds that cover the space of `old`, and the tests needed."""
    variables = _indices(old)
    used = syntax.names_read(*(bound for loop in old for bound in loop.bounds)) & variables
    linked = [x for x in old if x.variable in used or syntax.names_read(*x.bounds) & variables]
    levels = {loop: bands.level_of(loop) for loop in linked}
    if not all(level.is_exact for level in levels.values()):
        return None
    ordered = [loop for loop in new if loop in levels]
    own = _eliminate([levels[loop] for loop in ordered], list(levels.values()))
    headers: dict[ir.Loop, ir.Loop] = {}
    reached = TRUE
    for at, loop in enumerate(ordered):
        level, inner = levels[loop], [levels[x] for x in ordered[at + 1 :]]
        header = _new_header(loop, level, _prune(prover, own[level], level, reached), inner)
        if at == 0 and loop is linked[0]:  # Narrower bounds would only skip an empty nest.
            header = loop
        if header is None or syntax.names_read(*header.bounds) & _indices(ordered[at:]):
            return None
        headers[loop] = header
        reached &= bands.level_of(header).domain
    missing = prover.unproved(reached, every(level.domain for level in levels.values()))
    return [headers.get(loop, loop) for loop in new], missing


def _indices(loops: Iterable[ir.Loop]) -> set[str]:
    return {loop.variable for loop in loops}


def _mentions(value: Affine | Atom, level: Level) -> bool:
    return level.symbol.key in Affine.of(value).variables


def _eliminate(ordered: Sequence[Level], old: Sequence[Level]) -> dict[Level, list[Affine]]:
    """Return each level's constraints `gap >= 0`, with the indices of inner levels eliminated."""
    ends = []
    for level in old:
        sign = 1 if level.step.constant > 0 else -1
        ends += [(level.index - level.start) * sign, (level.stop - level.index) * sign - 1]
    gaps = [gap for end in ends for gap in alternatives(end, "min")]

    def constraints_on(level: Level, inner: Sequence[Level]) -> list[Affine]:
        def is_outer(atom: Atom) -> bool:
            return not any(_mentions(atom, loop) for loop in (level, *inner))

        found = solver.project_convex(gaps, lambda atom: atom == level.symbol or is_outer(atom))
        return [gap for gap in found if gap.coefficient_of(level.symbol)]

    return {level: constraints_on(level, ordered[at + 1 :]) for at, level in enumerate(ordered)}


def _prune(prover: Prover, gaps: list[Affine], level: Level, outside: Condition) -> list[Affine]:
    """Return the constraints on a level that the others do not imply."""
    kept = gaps
    for gap in reversed(gaps):
        others = [other for other in kept if other is not gap]
        side = [
            x
            for x in others
            if x.coefficient_of(level.symbol) * gap.coefficient_of(level.symbol) > 0
        ]
        rest = outside & every(at_most(0, x) for x in others)
        if side and not prover.unproved(rest, at_most(0, gap)):
            kept = others
    return kept


def _new_header(
    loop: ir.Loop, level: Level, gaps: list[Affine], inner: Collection[Level]
) -> ir.Loop | None:
    lows, highs = [], []
    for gap in gaps:
        slope = gap.coefficient_of(level.symbol)
        rest = gap - level.index * slope
        if slope > 0:
            lows.append((-rest + slope - 1) // slope)
        else:
            highs.append(rest // -slope)
    if not lows or not highs:
        return None
    anchor, stride = _lattice(level.start, abs(level.step.constant), inner)
    if level.step.constant > 0:
        start = apply_op("max", [_round_down(low + stride - 1, anchor, stride) for low in lows])
        stop, step = apply_op("min", [high + 1 for high in highs]), stride
    else:
        start = apply_op("min", [_round_down(high, anchor, stride) for high in highs])
        stop, step = apply_op("max", [low - 1 for low in lows]), -stride
    bounds: list[ast.expr] = [
        written if value == old else value.node()
        for written, old, value in zip(
            loop.bounds,
            (level.start, level.stop, level.step),
            (start, stop, Affine.of(step)),
            strict=True,
        )
    ]
    return replace(loop, start=bounds[0], stop=bounds[1], step=bounds[2])


def _round_down(value: Affine, anchor: Affine, stride: int) -> Affine:
    return anchor + (value - anchor) // stride * stride


def _residue(atom: Atom, stride: int) -> Affine:
    """Return the atom, or the first argument of a min or max of values equal modulo `stride`."""
    if isinstance(atom, Apply) and atom.function in ("min", "max"):
        first, *others = atom.arguments
        if all((other - first).is_multiple_of(stride) for other in others):
            return first
    return Affine.of(atom)


def _lattice(value: Affine, stride: int, inner: Collection[Level]) -> tuple[Affine, int]:
    """Return an anchor that is free of the `inner` indices, and a divisor of `stride`.

    `value` is always a multiple of that divisor away from the anchor.
    """
    anchor = Affine.of(value.constant)
    for atom, factor in value.terms:
        if factor % stride == 0:
            continue
        level = next((level for level in inner if level.symbol == atom), None)
        if level:
            stride = math.gcd(stride, factor * level.step.constant)
            part, stride = _lattice(level.start * factor, stride, inner)
        elif not any(_mentions(atom, level) for level in inner):
            part = _residue(atom, stride) * factor
        elif isinstance(atom, Apply) and atom.function in ("min", "max"):
            options = [_lattice(argument * factor, stride, inner) for argument in atom.arguments]
            part = options[0][0]
            for other, divisor in options:
                apart = other - part
                stride = math.gcd(stride, divisor, apart.constant, *(f for _, f in apart.terms))
        else:
            part, stride = Affine(), math.gcd(stride, factor)
        anchor += part
    return Affine(tuple(t for t in anchor.terms if t[1] % stride), anchor.constant), stride
