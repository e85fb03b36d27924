"""Bringing filters and stencils to a plain form, for which there are candidates."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import prepare
from ast_tools.compiler.edits.middle import Middle
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.schedule.cost.nests import InnerLoop
from ast_tools.compiler.schedule.draft import Draft
from ast_tools.compiler.transforms.collapse import Collapse
from ast_tools.compiler.transforms.peel import Peel
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew

_WIDEST = 48  # window to gather. The compiler gives a wider one lanes, and its edges would be long.


def gathered(draft: Draft, names: list[str]) -> Draft:
    """Turn `out[i + p] += ...` round, so that each element collects its own terms, in their order.

    for i in range(n):                  for p in range(n + r - 1):
        for p in range(r):       ->         for i in range(max(p - r + 1, 0), min(p + 1, n)):
            out[i + p] += x[i] * w[p]           out[p] += x[i] * w[p - i]
    """
    for name in names:
        leaf = draft.loop(name)
        if not isinstance(leaf, ir.Loop) or ir.loops(leaf.body) or flow.carried(leaf):
            continue
        hot = InnerLoop(draft.function, leaf)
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
        # A read that moves with both would be walked along a diagonal.
        reads = [access for access in hot.accesses if access.base != writes[0].base]
        plain &= not any(all(hot.stride(a, x) for x in pair) for a in reads for pair in pairs)  # type: ignore[arg-type]
        plain &= (hot.trips(leaf) or 0) <= _WIDEST
        if pairs and plain and leaf in moved and len(moved) == 2 * len(pairs):
            sources, windows = (tuple(map(draft.name, side)) for side in zip(*pairs, strict=True))  # type: ignore[arg-type]
            skews = map(Skew, windows, sources)
            trial, done = draft.attempt(leaf, *skews, Reorder(windows + sources))
            unknown = hot.count(leaf) is not None and hot.trips(leaf) is None
            draft = replace(trial, most=(*trial.most, *[(name, _WIDEST)] * (done and unknown)))
    return draft


def peeled(draft: Draft, names: list[str]) -> Draft:
    """Each of these loops, the outermost first, if its edges hold up an innermost loop."""
    for name in names:
        loop = draft.loop(name)
        if not isinstance(loop, ir.Loop) or loop.stride != 1 or loop.aliases or _is_packed(loop):
            continue
        function = draft.function
        middle = Middle(function, loop, prepare.canonical(loop, Names.at(function, loop))[1])
        if (middle.lows or middle.highs) and (middle.has_window or not ir.loops(loop.body)):
            draft, _ = draft.attempt(loop, Peel(name))
    return draft


def centred(draft: Draft, names: list[str]) -> Draft:
    """Count a window from its centre, as in `range(-r, r + 1)`, so that lanes share its range."""
    for name in names:
        window = draft.loop(name)
        if not isinstance(window, ir.Loop) or ir.loops(window.body):
            continue
        around = [s for s in draft.function.ancestors(window) if isinstance(s, ir.Loop)]
        start, stop = evaluate(window.start), evaluate(window.stop)
        for loop in reversed(around):
            index = next(evaluate(loop.index).symbols())
            if start.slope(index) == stop.slope(index) == 1 and not loop.aliases:
                draft, _ = draft.attempt(window, Skew(name, draft.name(loop), -1))
                break
    return draft


def collapsed(draft: Draft, names: list[str]) -> Draft:
    """Run along a row of an image, and not along the few colours of each pixel."""
    for name in names:
        pixels = draft.loop(name)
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
        costly = elementary.is_in_loop(colours, draft.function.options)
        if images and (few or costly or all(image.element.itemsize == 1 for image in images)):
            draft, _ = draft.attempt(pixels, Collapse(name, draft.name(colours)))
    return draft


def _is_packed(loop: ir.Loop) -> bool:
    return any((type_ := syntax.type_of(node)) and type_.packed for node in ir.nodes([loop]))
