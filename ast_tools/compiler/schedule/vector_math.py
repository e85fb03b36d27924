"""This pattern vectorizes loops whose time goes in elementary functions or random draws.

It matches a loop that calls `exp`, `sin` or the like, or draws a random number, on a value that
changes in each iteration. It proposes `vectorize` for that loop or for one of the two around it.
Such a call costs more than a gather or a mask, so this choice comes before the ranked candidates.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering.vectors.vectorizer import LONG_ROW
from ast_tools.compiler.options import Options
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop, Stride
from ast_tools.compiler.schedule.iterations import is_irregular
from ast_tools.compiler.schedule.nests import ignores_index
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.host.target import host

SUM_LANES = 16  # This fixes how floats are grouped, so it must not depend on the machine.


def vectorize_calls(
    schedule: PartialSchedule, loops: Sequence[ir.For], reassociate: bool
) -> PartialSchedule:
    """Vectorize the loops that match, outermost first, which also serves the calls further in."""
    options = schedule.function.options
    for name in [schedule.name(loop) for loop in loops if _own_calls(loop)]:
        loop = schedule.loop(name)
        if not isinstance(loop, ir.Loop) or not _can_vectorize(schedule.function, loop):
            continue
        choices = _candidates(schedule, loop, reassociate)
        if _is_profitable(loop, options):
            schedule, _ = schedule.attempt_first(loop, *choices)
        elif (why := describe_scalar_math(loop)) and any(choices):
            schedule = schedule.record_skipped(loop, why, decisions.NotVectorized)
    return schedule


def keeps_rows_whole(schedule: PartialSchedule, leaf: ir.Loop, steps: Sequence[ir.Step]) -> bool:
    """Whether `steps` may be applied to `leaf`, given any vector-math loop beside it.

    If there is one, as beside the loop for a softmax's maximum, `leaf` may only be vectorized. Any
    other step would distribute the two loops, and lose the cached row and the threads around them.
    """
    function = schedule.function
    around = [s for s in function.ancestors(leaf) if isinstance(s, ir.For)]
    beside = (x for x in ir.loops(around[-1:]) if isinstance(x, ir.Loop) and x.vectorized)
    if not any(elementary.has_vector_calls(loop, function.options) for loop in beside):
        return True
    return all(isinstance(step, Vectorize) and step.loop == schedule.name(leaf) for step in steps)


def _is_profitable(loop: ir.Loop, options: Options) -> bool:
    """Whether vectorizing pays. Draws alone do not make up for lanes that wait in a `while`."""
    calls = [call for call in _own_calls(loop) if elementary.has_vector_form(call, options)]
    if options.math == "vector" and any(map(elementary.vector_math_name, calls)):
        return True
    return bool(calls) and not any(isinstance(s, ir.While) for s in ir.walk(loop.body))


def describe_scalar_math(loop: ir.Loop) -> str:
    """Return a sentence about the loop's scalar math calls, or "" if it has none."""
    names = dict.fromkeys(filter(None, map(elementary.vector_math_name, _own_calls(loop))))
    if not names:
        return ""
    listed = " and ".join(", ".join(f"`{name}`" for name in names).rsplit(", ", 1))
    return (
        f"it calls the C library's {listed} for one number at a time; "
        '`jit(math="vector")` has vector forms, within 4 ULP'
    )


def _own_calls(loop: ir.For) -> list[ast.AST]:
    """Return the math calls and draws that vary with the loop, outside any inner `for`."""
    inside = {id(node) for inner in ir.loops(loop.body) for node in ir.nodes(inner.body)}
    changing = flow.assigned([loop])
    return [
        node
        for node in ir.nodes(loop.body)
        if elementary.vector_math_name(node) or elementary.is_random_draw(node)
        if id(node) not in inside and syntax.names_read(node) & changing
    ]


def _can_vectorize(function: ir.Function, loop: ir.Loop) -> bool:
    near = [*function.ancestors(loop), *ir.loops([loop])]
    return not any(isinstance(other, ir.Loop) and other.vectorized for other in near)


def _candidates(
    schedule: PartialSchedule, loop: ir.Loop, reassociate: bool
) -> Iterator[list[ir.Step]]:
    """Yield `Vectorize` for the loop, then for those around it, in case it is short or serial."""
    hot = InnerLoop(schedule.function, loop)
    if hot.nest.effects.obstacles or any(a.base.type and a.base.type.packed for a in hot.accesses):
        return
    for across in hot.loops[:-4:-1]:
        others = [x for x in ir.loops(across.body) if x not in hot.loops]
        if not all(_can_follow(schedule.function, other, across, hot) for other in others):
            return
        if is_irregular(schedule.function, across):
            return  # `iterations` has priced it.
        if hot.is_long(across) and _can_vectorize(schedule.function, across):
            regroups = reassociate and _has_float_sum(hot, across)
            lanes = SUM_LANES if regroups else _choose_lanes(_own_calls(loop), across)
            yield [Vectorize(schedule.name(across), lanes, regroups)]


def _can_follow(function: ir.Function, loop: ir.For, across: ir.Loop, around: InnerLoop) -> bool:
    """Whether `loop` loses little if the enclosing loop `across` is vectorized in its place."""
    if not isinstance(loop, ir.Loop):
        return False
    hot = InnerLoop(function, loop)
    moving = [access for access in hot.accesses if hot.stride(access, loop)]
    if not hot.is_long(loop) or not moving:
        return True
    if across not in hot.loops or any(access.writes for access in moving):
        return False
    if _own_calls(loop):  # `loop` could be vectorized itself, so `across` must need no gather.
        return all(hot.stride(access, across) <= Stride.UNIT for access in moving)
    # Allow a dot product for each row, as in a regression, unless blocking could reuse rows.
    alone = across is around.leaf and all(map(ignores_index, around.outer))
    return alone and function.options.may_reassociate and (hot.trips(loop) or 0) <= LONG_ROW


def _has_float_sum(hot: InnerLoop, loop: ir.Loop) -> bool:
    folds = [
        scalars.match_reduction(hot.function, loop.body, name) for name in flow.loop_carried(loop)
    ]
    folds += [access.fold for access in hot.accumulated(loop)]
    return any(fold and fold.regroups for fold in folds)


def _choose_lanes(calls: Sequence[ast.AST], across: ir.Loop) -> int:
    """Return lanes for two registers, as one vector math call takes, or four for a lone draw."""
    if len(calls) == 1 and elementary.is_random_draw(calls[0]) and not ir.loops(across.body):
        return 4 * host().vector_bytes // 8
    sizes = [type_.itemsize for call in calls if (type_ := syntax.type_of(call))]
    return 2 * host().vector_bytes // min(sizes, default=8)
