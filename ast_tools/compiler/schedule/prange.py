"""This module puts each `prange` loop on threads, unless it can show a dependence.

A loop that is proved independent, and that has inner loops, vectorizable calls or a float max, is
left to the search, which may also tile or reorder it. Any other is mapped as it stands.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import kinds, scans
from ast_tools.compiler.analysis.combinators.assumptions import Race, Unprofitable
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering.threads.partial_variables import blank_value
from ast_tools.compiler.schedule.cost.inner_loop import finds_float_extremes
from ast_tools.compiler.schedule.iterations import vectorize_iterations
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.errors import TransformError

_Key = tuple[int, tuple[str, ...], str]


def _is_prange(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Loop) and statement.prange


def schedule_pranges(function: ir.Function) -> ir.Function:
    """Schedule the function. A `prange` loop that threads would get wrong runs in order."""
    independent: set[_Key] = set()  # the loops that any schedule may move
    while waiting := [x for x in _unmapped_pranges(function.body) if _key(x) not in independent]:
        loop = waiting[0]
        function = _initialize_unassigned(function, loop)
        try:
            mapped = _map_loop(function, loop)
        except (TransformError, LimitExceeded) as refusal:
            function = function.record(_keep_serial(loop, refusal))
            function = function.replace_statements([loop], [replace(loop, prange=False)])
            continue
        costly = elementary.has_vector_calls(loop, function.options)
        has_more = costly or ir.loops(loop.body) or finds_float_extremes(function, loop)
        if _is_proved_independent(mapped, loop, costly) and has_more:
            independent.add(_key(loop))
        else:
            function = _vectorize_and_map(function, loop) or mapped
    # If the search leaves an independent loop without threads, map that loop and search again.
    while True:
        result = _optimize(function)
        lost = independent - _threaded_keys(result.body)
        if not lost:
            return result
        for key in sorted(lost):
            loop = next(x for x in _unmapped_pranges(function.body) if _key(x) == key)
            function = _map_loop(function, loop)
        independent -= lost


def _vectorize_and_map(function: ir.Function, loop: ir.Loop) -> ir.Function | None:
    """Map the loop after vectorizing whole iterations in it, or return None if none gain."""
    plan = vectorize_iterations(PartialSchedule(function), loop, reassociate=True)
    function = plan.function.record(*plan.skipped)
    if not plan.steps and not plan.skipped:
        return None
    with suppress(TransformError, LimitExceeded):
        return _map_loop(
            function, next(x for x in _unmapped_pranges(function.body) if _key(x) == _key(loop))
        )
    return None


def _keep_serial(loop: ir.Loop, refusal: Exception) -> decisions.KeptSerial:
    cause = getattr(refusal, "cause", "") or "Its dependences took too long to decide."
    if isinstance(refusal, Unprofitable):
        return decisions.KeptSerial(loop.place, cause, "unprofitable")
    why: Literal["race", "unsupported"] = "race" if isinstance(refusal, Race) else "unsupported"
    return decisions.KeptSerial(loop.place, cause, why)


def _initialize_unassigned(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Assign the zero that Numba gives a variable which an iteration may read unassigned.

    An example is `label` in `if distance < best: label = k`, if that test might never hold.
    """
    unset = flow.loop_carried(loop) & flow.upward_exposed(function.body) - {*function.parameters}
    starts = []
    for name in sorted(unset):
        type_ = scans.incoming_type(loop.body, name)
        if type_ and (blank := blank_value(type_)):
            starts.append(ir.assign(syntax.name(name, type_), blank))
    at = function.first_statement
    return replace(function, body=(*function.body[:at], *starts, *function.body[at:]))


def _map_loop(function: ir.Function, loop: ir.Loop) -> ir.Function:
    return ir.run_stage(TileMap(assume_independent=True).map, function, [loop])


def _unmapped_pranges(block: ir.Block) -> Iterator[ir.Loop]:
    """Yield the outermost `prange` loops not yet on threads. As in Numba, inner ones are serial."""
    for statement in block:
        if isinstance(statement, ir.Loop) and statement.mapped:
            continue
        if isinstance(statement, ir.Loop) and statement.prange:
            yield statement
            continue
        for inner in ir.rewritable_blocks(statement):
            yield from _unmapped_pranges(inner)


def _is_proved_independent(mapped: ir.Function, loop: ir.Loop, costly: bool) -> bool:
    """Whether the map needed no assumed independence, pinned iterations or regrouped floats.

    Under `fastmath` the search may regroup floats too, and has more to offer a `costly` loop.
    """
    marks = [mark for x, mark in ir.maps(mapped.body).items() if x.line == loop.line]
    combinators = (item for mark in marks for item in mark.combinators.values())
    if any(isinstance(item, kinds.CarriedValue) for item in combinators):
        return False  # Only a `prange` gets that combinator.
    may_regroup = costly and mapped.options.may_reassociate
    return all(mark.is_proved and (may_regroup or not mark.regroups) for mark in marks)


def _key(loop: ir.For) -> _Key:
    """Identify a loop across steps. Array code puts several on a line, so add the 2 of "i#2"."""
    return loop.line, loop.origins, loop.labels[-1].partition("#")[2] if loop.labels else ""


def _threaded_keys(block: ir.Block) -> set[_Key]:
    """Return the keys of the `prange` loops that are mapped, or were moved inside a mapped loop."""
    return {
        _key(loop)
        for outer in ir.maps(block)
        for loop in ir.loops([outer])
        if _is_prange(loop) and loop.line <= outer.line
    }


def _optimize(function: ir.Function) -> ir.Function:
    """Run the search, keeping the maps that the function already has."""
    existing = ir.maps(function.body)
    result = ir.run_stage(Optimize().schedule, function)

    def remove_cutoff(guarded: ir.Statement) -> ir.Block:
        """Drop cutoffs, whose fallback is serial. A launch has a cost threshold of its own."""
        if not isinstance(guarded, ir.Guarded) or not any(map(_is_prange, ir.loops(guarded.body))):
            return (guarded,)
        return (replace(guarded, guards=tuple(g for g in guarded.guards if not g.is_cost_check)),)

    lines = {outer.line for loop in existing for outer in (loop, *function.ancestors(loop))}
    skipped = decisions.select(result.decisions[len(function.decisions) :], decisions.Skipped)
    moot = [decision for decision in skipped if decision.place.line in lines]
    return replace(
        result,
        body=ir.transform(result.body, remove_cutoff),
        decisions=tuple(decision for decision in result.decisions if decision not in moot),
        schedule=() if existing else result.schedule,  # No decorator can spell a `prange` map.
    )
