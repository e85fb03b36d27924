"""Runs of nested loops: finding them by name, splitting their loops, and nesting them anew."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, integers, ranges
from ast_tools.analysis.affine import Affine, Symbol, alternatives, applied, at_most, every
from ast_tools.analysis.dependences import Nest
from ast_tools.analysis.integers import Level, evaluate
from ast_tools.errors import UnsupportedError
from ast_tools.transforms.names import Names, find, is_called, split_labels


def chains(function: ir.Function, names: Sequence[str], step: object) -> list[list[ir.For]]:
    """Each run of nested loops from an outermost named loop to a named one that has none inside.

    Where runs share a loop, the one with the most named loops, and then the deepest, is kept.
    """
    named = [loop for name in names for loop in find(function, name, step)]
    found = []
    for loop in ir.loops(function.body):
        if loop in named and not any(inner in named for inner in ir.loops(loop.body)):
            around = [s for s in function.ancestors(loop) if isinstance(s, ir.For)] + [loop]
            found.append(around[min(at for at, s in enumerate(around) if s in named) :])
    found.sort(key=lambda chain: (-sum(x in named for x in chain), -len(ir.loops(chain[-1].body))))
    kept: dict[ir.For, list[ir.For]] = {}
    for chain in found:
        kept.setdefault(chain[0], chain)
    return sorted(kept.values(), key=lambda chain: chain[0].line)


def chosen(loop: ir.For, sizes: Sequence[tuple[str, object]]) -> object | None:
    return next((size for name, size in sizes if is_called(loop, name)), None)


def nested(headers: Sequence[ir.Loop], body: ir.Block) -> ir.Loop:
    for header in reversed(headers):
        body = (replace(header, body=body),)
    assert isinstance(body[0], ir.Loop)
    return body[0]


def level_of(loop: ir.Loop) -> Level:
    """A loop with settled bounds, its index being a symbol of the same name."""
    return Level(loop, next(evaluate(loop.index).symbols()), *map(evaluate, loop.bounds))


def hull(loop: ir.Loop, around: Sequence[ir.Loop], summary: str) -> tuple[ast.expr, ast.expr]:
    """A start and a stop that cover the loop's range in every iteration of the loops around it."""
    variables = {outer.variable for outer in around}
    ends = []
    for bound, is_stop in ((loop.start, False), (loop.stop, True)):
        if not syntax.variables(bound, loop.step) & variables:
            ends.append(bound)
            continue
        levels, rising = [level_of(outer) for outer in around], (loop.stride or 0) > 0
        found = ranges.extreme(evaluate(bound), levels, highest=is_stop == rising)
        usable = loop.stride and (is_stop or abs(loop.stride) == 1) and ranges.is_computable(found)
        if found is None or not usable or syntax.variables(found.node()) & variables:
            raise _irregular(loop, summary)
        ends.append(found.node())
    return ends[0], ends[1]


def _irregular(loop: ir.Loop, summary: str) -> UnsupportedError:
    return UnsupportedError(
        summary,
        loop.span,
        f"The range of `{loop.name}` depends on an outer loop in a way that cannot be turned round.",
        "Use a step of 1, and bounds that add up multiples of the outer indices.",
    )


def strip_mined(
    loop: ir.Loop, size: ast.expr, around: Sequence[ir.Loop], names: Names, summary: str
) -> tuple[ir.Loop, ir.Loop]:
    """A loop over tiles of `size` iterations that can stand outside `around`, and one over a tile."""
    start, stop = hull(loop, around, summary)
    step = syntax.times(size, loop.step)
    outer = ir.Loop(
        ir.index_target(names.new(f"{loop.name}_outer")), start, stop, step,
        body=(), labels=split_labels(loop, "outer"), span=loop.span, line=loop.line,
    )  # fmt: skip
    first, end = outer.index, syntax.add(outer.index, step)
    if loop.stride is None:
        text = "min(end, stop) if step > 0 else max(end, stop)"
        end = syntax.expression(text, end=end, stop=loop.stop, step=loop.step)
    else:
        early, late = ("min", "max") if loop.stride > 0 else ("max", "min")
        end = syntax.call(syntax.expression(early), end, loop.stop, fact=syntax.INT64)
        if start is not loop.start:
            first = syntax.call(syntax.expression(late), first, loop.start, fact=syntax.INT64)  # type: ignore[assignment]
    return outer, replace(renamed_inner(loop), start=first, stop=end)


def renamed_inner(loop: ir.Loop) -> ir.Loop:
    return replace(loop, labels=split_labels(loop, "inner"), aliases=loop.labels + loop.aliases)


def reordered(
    nest: Nest, old: Sequence[ir.Loop], new: Sequence[ir.Loop], summary: str
) -> list[ir.Loop]:
    """The headers `new`, a permutation of `old`, with bounds that visit the same points."""
    variables = {loop.variable for loop in old}
    used = syntax.variables(*(bound for loop in old for bound in loop.bounds)) & variables
    linked = [x for x in old if x.variable in used or syntax.variables(*x.bounds) & variables]
    levels = {loop: level_of(loop) for loop in linked}
    gaps = [gap for level in levels.values() for gap in _gaps(level, summary)]
    ordered = [levels[loop] for loop in new if loop in levels]
    own: dict[Level, list[Affine]] = {}
    for level in reversed(ordered):  # Fourier-Motzkin elimination
        slopes = {gap: gap.slope(level.symbol) for gap in gaps}
        if None in slopes.values():
            raise _irregular(level.loop, summary)  # type: ignore[arg-type]
        own[level] = [gap for gap, slope in slopes.items() if slope]
        lower = [(gap, slope) for gap, slope in slopes.items() if slope and slope > 0]
        upper = [(gap, slope) for gap, slope in slopes.items() if slope and slope < 0]
        derived = [low * -down + high * up for low, up in lower for high, down in upper]
        gaps = list(dict.fromkeys([gap for gap, slope in slopes.items() if not slope] + derived))
    headers, known = {}, []
    for at, level in enumerate(ordered):
        kept = list(own[level])
        for gap in reversed(own[level]):
            others = [other for other in kept if other is not gap]
            side = [
                x for x in others if x.factor_of(level.symbol) * gap.factor_of(level.symbol) > 0
            ]
            rest = every(at_most(0, other) for other in known + others)
            if side and not nest.possible(rest & ~at_most(0, gap)):
                kept = others
        known += kept
        headers[level.loop] = _header(level, kept, [x.symbol for x in ordered[at + 1 :]], summary)
    return [headers.get(loop, loop) for loop in new]


def _gaps(level: Level, summary: str) -> list[Affine]:
    """Values that are not negative, exactly where the index is between its bounds."""
    if not level.is_exact:
        raise _irregular(level.loop, summary)  # type: ignore[arg-type]
    sign = 1 if level.step.constant > 0 else -1
    ends = (level.index - level.start) * sign, (level.stop - level.index) * sign - 1
    return [gap for end in ends for gap in alternatives(end, "min")]


def _header(level: Level, gaps: list[Affine], inner: list[Symbol], summary: str) -> ir.Loop:
    loop = level.loop
    assert isinstance(loop, ir.Loop) and loop.stride
    lows, highs = [], []
    for gap in gaps:
        slope = gap.factor_of(level.symbol)
        rest = gap - level.index * slope
        if slope > 0:
            lows.append((-rest + slope - 1) // slope)
        else:
            highs.append(rest // -slope)
    stride = abs(loop.stride)
    if loop.stride > 0:
        start, stop = applied("max", lows), applied("min", [high + 1 for high in highs])
    else:
        start, stop = applied("min", highs), applied("max", [low - 1 for low in lows])
    if stride > 1:
        anchor = Affine(tuple(t for t in level.start.terms if t[1] % stride), level.start.constant)
        if any(anchor.depends_on(symbol) for symbol in inner):
            raise _irregular(loop, summary)
        kind = "max" if loop.stride > 0 else "min"
        parts = [part - anchor for part in alternatives(start, kind)]
        rounded = [(part + (stride - 1) * (loop.stride > 0)) // stride * stride for part in parts]
        start = applied(kind, [anchor + part for part in rounded])
    return replace(
        loop,
        start=loop.start if start == level.start else start.node(),
        stop=loop.stop if stop == level.stop else stop.node(),
    )


def is_rectangular(chain: Sequence[ir.Loop]) -> bool:
    bounds = [bound for loop in chain for bound in loop.bounds]
    return not syntax.variables(*bounds) & {loop.variable for loop in chain}


def require_settled(chain: Sequence[ir.Loop], summary: str) -> None:
    """The bounds of a perfect nest may depend on its indices, but on nothing else that it assigns."""
    indices = {loop.variable for loop in chain}
    changed = flow.assigned(chain[-1].body)
    for loop in chain:
        known = all(
            flow.is_settled(b, changed) and not integers.evaluate(b).is_opaque for b in loop.bounds
        )
        if not known or len(indices) < len(chain):
            raise _irregular(loop, summary)
