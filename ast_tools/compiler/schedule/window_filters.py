"""These patterns normalize window filters and stencils, so that their rows can be vectorized.

A window is the inner loop over an element's neighbours, such as the taps of a filter. The patterns
run before the ranked candidates, in this order. A scatter into a window becomes a gather (`skew`,
`reorder`), which can sum in a register. Clamps and wraps at the borders are peeled (`peel`), which
leaves unit strides. A window is counted from its centre (`skew`), so that all lanes share its
range. Pixels and colours become one loop (`collapse`), long enough to fill vectors.
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import prepare
from ast_tools.compiler.edits.interior import Interior
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.collapse import Collapse
from ast_tools.compiler.transforms.peel import Peel
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew

_MAX_WINDOW = 48  # LLVM vectorizes a wider window as written, and its gather would have long edges.


def normalize_filters(schedule: PartialSchedule, names: list[str]) -> PartialSchedule:
    for pattern in (_scatter_to_gather, _peel_borders, _centre_windows, _collapse_colours):
        schedule = pattern(schedule, names)
    return schedule


def _scatter_to_gather(schedule: PartialSchedule, names: list[str]) -> PartialSchedule:
    """Turn the scatter `out[i + p] += ...` into a gather. Each sum keeps the order of its terms.

    for i in range(n):                  for p in range(n + r - 1):
        for p in range(r):       ->         for i in range(max(p - r + 1, 0), min(p + 1, n)):
            out[i + p] += x[i] * w[p]           out[p] += x[i] * w[p - i]
    """
    for name in names:
        leaf = schedule.loop(name)
        if not isinstance(leaf, ir.Loop) or ir.loops(leaf.body) or flow.loop_carried(leaf):
            continue
        hot = InnerLoop(schedule.function, leaf)
        writes = [access for access in hot.accesses if access.writes]
        if len(writes) != 1 or not writes[0].fold or not writes[0].direct:
            continue
        pairs = []
        for place in writes[0].index:
            levels = [level for level in writes[0].levels if place.value.depends_on(level.symbol)]
            if len(levels) == 2 and all(place.value.slope(x.symbol) == 1 for x in levels):
                pairs.append([level.loop for level in levels])
        moved = [loop for loop in hot.loops if any(loop in pair for pair in pairs)]
        plain = all(loop.stride == 1 and not loop.aliases for loop in moved)
        # After the skew, a read that moves with both loops of a pair would walk a diagonal.
        reads = [access for access in hot.accesses if access.base != writes[0].base]
        plain &= not any(all(hot.stride(a, x) for x in pair) for a in reads for pair in pairs)  # type: ignore[arg-type]
        plain &= (hot.trips(leaf) or 0) <= _MAX_WINDOW
        if pairs and plain and leaf in moved and len(moved) == 2 * len(pairs):
            sources, windows = (tuple(map(schedule.name, x)) for x in zip(*pairs, strict=True))
            skews = map(Skew, windows, sources)
            schedule, done = schedule.attempt(leaf, *skews, Reorder(windows + sources))
            if done and hot.count(leaf) is not None and hot.trips(leaf) is None:
                schedule = replace(schedule, max_trips=(*schedule.max_trips, (name, _MAX_WINDOW)))
    return schedule


def _peel_borders(schedule: PartialSchedule, names: list[str]) -> PartialSchedule:
    """Peel each loop, outermost first, whose boundary handling slows an innermost loop."""
    for name in names:
        loop = schedule.loop(name)
        if not isinstance(loop, ir.Loop) or loop.stride != 1 or loop.aliases or _uses_packed(loop):
            continue
        function = schedule.function
        interior = Interior(function, loop, prepare.canonicalize(loop, Names.at(function, loop))[1])
        if (interior.lows or interior.highs) and (interior.has_window or not ir.loops(loop.body)):
            schedule, _ = schedule.attempt(loop, Peel(name))
    return schedule


def _centre_windows(schedule: PartialSchedule, names: list[str]) -> PartialSchedule:
    """Count a window from its centre, as in `range(-r, r + 1)`, so that lanes share its range."""
    for name in names:
        window = schedule.loop(name)
        if not isinstance(window, ir.Loop) or ir.loops(window.body):
            continue
        around = [s for s in schedule.function.ancestors(window) if isinstance(s, ir.Loop)]
        start, stop = evaluate(window.start), evaluate(window.stop)
        for loop in reversed(around):
            index = next(evaluate(loop.index).symbols())
            if start.slope(index) == stop.slope(index) == 1 and not loop.aliases:
                schedule, _ = schedule.attempt(window, Skew(name, schedule.name(loop), -1))
                break
    return schedule


def _collapse_colours(schedule: PartialSchedule, names: list[str]) -> PartialSchedule:
    """Collapse the loop over the pixels of a row with the loop over their few colours."""
    for name in names:
        pixels = schedule.loop(name)
        colours = pixels.body[0] if pixels and len(pixels.body) == 1 else None
        if not isinstance(pixels, ir.Loop) or not isinstance(colours, ir.Loop) or pixels.aliases:
            continue
        images = [
            type_
            for node in ir.nodes(colours.body)
            if isinstance(node, ast.Subscript) and (type_ := syntax.type_of(node.value))
            if 3 <= type_.ndim == len(syntax.indices(node))
            if syntax.key(syntax.indices(node)[-1]) == colours.variable
        ]
        few = 1 < (syntax.integer_of(colours.stop) or 0) <= 4
        costly = elementary.has_vector_calls(colours, schedule.function.options)
        if images and (few or costly or all(image.element.itemsize == 1 for image in images)):
            schedule, _ = schedule.attempt(pixels, Collapse(name, schedule.name(colours)))
    return schedule


def _uses_packed(loop: ir.Loop) -> bool:
    return any((type_ := syntax.type_of(node)) and type_.packed for node in ir.nodes([loop]))
