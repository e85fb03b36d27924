"""Lanes for loops whose time goes in `exp`, its kin and random draws.

Such a call costs more than a gather or a mask, so these loops choose before any other.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering.lanes.lane_loops import LONG_ROW
from ast_tools.compiler.options import Options
from ast_tools.compiler.schedule.cost.nests import InnerLoop, Stride
from ast_tools.compiler.schedule.draft import Draft
from ast_tools.compiler.schedule.threads import repeats
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.host.target import host

SUM_LANES = 16  # fixes how floats are grouped, so it must not depend on the machine


def in_lanes(draft: Draft, loops: Sequence[ir.For], reassociate: bool) -> Draft:
    """Outer loops choose first: lanes that serve their own calls serve those further in too."""
    options = draft.function.options
    for name in [draft.name(loop) for loop in loops if _own_calls(loop)]:
        loop = draft.loop(name)
        if not isinstance(loop, ir.Loop) or not _is_open(draft.function, loop):
            continue
        choices = _choices(draft, loop, reassociate)
        if _repays_lanes(loop, options):
            draft, _ = draft.first_of(loop, *choices)
        elif _held_back(loop) and any(choices):
            draft = draft.declining(loop, _held_back(loop), decisions.NeedsVectorMath)
    return draft


def leaves_rows_whole(draft: Draft, leaf: ir.Loop, steps: Sequence[ir.Step]) -> bool:
    """A pass beside a costly loop, as a softmax's maximum is, may only take lanes of its own.

    Anything more would part the two, and lose the row in cache and the threads round both.
    """
    function = draft.function
    around = [s for s in function.ancestors(leaf) if isinstance(s, ir.For)]
    beside = (x for x in ir.loops(around[-1:]) if isinstance(x, ir.Loop) and x.vectorized)
    if not any(elementary.is_in_loop(loop, function.options) for loop in beside):
        return True
    return all(isinstance(step, Vectorize) and step.loop == draft.name(leaf) for step in steps)


def held_back(function: ir.Function) -> Iterator[tuple[ir.Loop, str]]:
    """The loops that would get lanes from `math="vector"`, each with a sentence that says so."""
    draft = Draft(replace(function, options=replace(function.options, math="vector")))
    for loop in ir.loops(function.body) if function.options.math != "vector" else ():
        if isinstance(loop, ir.Loop) and (why := _held_back(loop)):
            if draft.first_of(loop, *_choices(draft, loop, True))[1]:
                yield loop, why


def _repays_lanes(loop: ir.Loop, options: Options) -> bool:
    """Draws alone gain too little to make up for lanes that wait for each other in a `while`."""
    calls = [call for call in _own_calls(loop) if elementary.is_in_lanes(call, options)]
    if options.math == "vector" and any(map(elementary.name_of, calls)):
        return True
    return bool(calls) and not any(isinstance(s, ir.While) for s in ir.walk(loop.body))


def _held_back(loop: ir.Loop) -> str:
    names = dict.fromkeys(filter(None, map(elementary.name_of, _own_calls(loop))))
    listed = " and ".join(", ".join(f"`{name}`" for name in names).rsplit(", ", 1))
    return listed and (
        f"it calls the C library's {listed} for one number at a time; "
        '`jit(math="vector")` has vector forms, within 4 ULP'
    )


def _own_calls(loop: ir.For) -> list[ast.AST]:
    """Those that change from one iteration to the next, and are in no `for` further in."""
    inside = {id(node) for inner in ir.loops(loop.body) for node in ir.nodes(inner.body)}
    changing = flow.assigned([loop])
    return [
        node
        for node in ir.nodes(loop.body)
        if elementary.name_of(node) or elementary.is_draw(node)
        if id(node) not in inside and syntax.variables(node) & changing
    ]


def _is_open(function: ir.Function, loop: ir.Loop) -> bool:
    near = [*function.ancestors(loop), *ir.loops([loop])]
    return not any(isinstance(other, ir.Loop) and other.vectorized for other in near)


def _choices(draft: Draft, loop: ir.Loop, reassociate: bool) -> Iterator[list[ir.Step]]:
    """The loop itself, and then those round it, for when it is short or a recurrence."""
    hot = InnerLoop(draft.function, loop)
    if hot.nest.effects.obstacles or any(a.base.type and a.base.type.packed for a in hot.accesses):
        return
    for across in hot.loops[:-4:-1]:
        others = [x for x in ir.loops(across.body) if x not in hot.loops]
        if not all(_can_follow(draft.function, other, across, hot) for other in others):
            return
        if hot.is_long(across) and _is_open(draft.function, across):
            regroups = reassociate and _has_float_sum(hot, across)
            lanes = SUM_LANES if regroups else _lanes(_own_calls(loop), not ir.loops(across.body))
            yield [Vectorize(draft.name(across), lanes, regroups)]


def _can_follow(function: ir.Function, loop: ir.For, across: ir.Loop, around: InnerLoop) -> bool:
    """Does a loop inside `across` lose little by running once in each of its lanes?"""
    if not isinstance(loop, ir.Loop):
        return False
    hot = InnerLoop(function, loop)
    moving = [access for access in hot.accesses if hot.stride(access, loop)]
    if not hot.is_long(loop) or not moving:
        return True
    if across not in hot.loops or any(access.writes for access in moving):
        return False
    if _own_calls(loop):  # It could have lanes of its own, so these must need no gather.
        return all(hot.stride(access, across) <= Stride.UNIT for access in moving)
    # The score of each row, as in a regression. With other rows to reuse, blocking does better.
    alone = across is around.leaf and all(map(repeats, around.outer))
    return alone and function.options.may_reassociate and (hot.trips(loop) or 0) <= LONG_ROW


def _has_float_sum(hot: InnerLoop, loop: ir.Loop) -> bool:
    folds = [scalars.folded(hot.function, loop.body, name) for name in flow.carried(loop)]
    folds += [access.fold for access in hot.accumulated(loop)]
    return any(fold and fold.regroups for fold in folds)


def _lanes(calls: Sequence[ast.AST], is_innermost: bool) -> int:
    """Two registers, which is what one call takes. A lone draw waits less with four."""
    if len(calls) == 1 and elementary.is_draw(calls[0]) and is_innermost:
        return 4 * host().vector_bytes // 8
    sizes = [type_.itemsize for call in calls if (type_ := syntax.type_of(call))]
    return 2 * host().vector_bytes // min(sizes, default=8)
