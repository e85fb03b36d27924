"""Threads for each loop whose author wrote `prange`, unless a dependence can be shown."""

from __future__ import annotations

from collections.abc import Iterator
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
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.errors import TransformError

_Key = tuple[int, tuple[str, ...], str]


def is_marked(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Loop) and statement.prange


def threaded(function: ir.Function) -> ir.Function:
    """A loop that cannot be given the plain loop's answer on threads runs in order."""
    independent: set[_Key] = set()  # the loops that any schedule may move
    while waiting := [x for x in _unthreaded(function.body) if _key(x) not in independent]:
        loop = waiting[0]
        function = _with_first_values(function, loop)
        try:
            mapped = _mapped(function, loop)
        except (TransformError, LimitExceeded) as refusal:
            function = function.record(_keep_serial(loop, refusal))
            function = function.replace_statements([loop], [replace(loop, prange=False)])
            continue
        costly = elementary.has_vector_calls(loop, function.options)
        if _is_plain(mapped, loop, costly) and (costly or ir.loops(loop.body)):
            independent.add(_key(loop))
        else:
            function = mapped
    # The scheduler may do more for those, but it may not take their threads away.
    while True:
        result = _optimized(function)
        lost = independent - _threaded_keys(result.body)
        if not lost:
            return result
        function, independent = _all_mapped(function, lost), independent - lost


def _keep_serial(loop: ir.Loop, refusal: Exception) -> decisions.KeptSerial:
    cause = getattr(refusal, "cause", "") or "Its dependences took too long to decide."
    if isinstance(refusal, Unprofitable):
        return decisions.KeptSerial(loop.place, cause, "unprofitable")
    why: Literal["race", "unsupported"] = "race" if isinstance(refusal, Race) else "unsupported"
    return decisions.KeptSerial(loop.place, cause, why)


def _with_first_values(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Spell out the zero that Numba gives a variable which an iteration may read unassigned.

    That is `label` in `if distance < best: label = k`, where no distance may be the best.
    """
    unset = flow.loop_carried(loop) & flow.upward_exposed(function.body) - {*function.parameters}
    starts = []
    for name in sorted(unset):
        type_ = scans.incoming_type(loop.body, name)
        if type_ and (blank := blank_value(type_)):
            starts.append(ir.assign(syntax.name(name, type_), blank))
    at = function.first_statement
    return replace(function, body=(*function.body[:at], *starts, *function.body[at:]))


def _all_mapped(function: ir.Function, keys: set[_Key]) -> ir.Function:
    for key in sorted(keys):
        function = _mapped(function, next(x for x in _unthreaded(function.body) if _key(x) == key))
    return function


def _mapped(function: ir.Function, loop: ir.Loop) -> ir.Function:
    return ir.run_stage(TileMap(assume_independent=True).map, function, [loop])


def _unthreaded(block: ir.Block) -> Iterator[ir.Loop]:
    """The outermost `prange` loops that are not on threads. As in Numba, inner ones are serial."""
    for statement in block:
        if isinstance(statement, ir.Loop) and statement.mapped:
            continue
        if isinstance(statement, ir.Loop) and statement.prange:
            yield statement
            continue
        for inner in ir.rewritable_blocks(statement):
            yield from _unthreaded(inner)


def _is_plain(mapped: ir.Function, loop: ir.Loop, costly: bool) -> bool:
    """Did its threads need neither the author's word, Numba's shares nor regrouped floats?

    Under `fastmath` the scheduler may regroup them too, and has more to offer a costly loop.
    """
    marks = [mark for x, mark in ir.maps(mapped.body).items() if x.line == loop.line]
    combinators = (item for mark in marks for item in mark.combinators.values())
    if any(isinstance(item, kinds.CarriedValue) for item in combinators):
        return False  # Only a `prange` gets that combinator.
    may_regroup = costly and mapped.options.may_reassociate
    return all(mark.is_proved and (may_regroup or not mark.regroups) for mark in marks)


def _key(loop: ir.For) -> _Key:
    """What a loop keeps through every step. Versions of array code put several on one line."""
    return loop.line, loop.origins, loop.labels[-1].partition("#")[2] if loop.labels else ""


def _threaded_keys(block: ir.Block) -> set[_Key]:
    """Those of the `prange` loops that are dealt out, or have been put inside a loop that is."""
    return {
        _key(loop)
        for outer in ir.maps(block)
        for loop in ir.loops([outer])
        if is_marked(loop) and loop.line <= outer.line
    }


def _optimized(function: ir.Function) -> ir.Function:
    settled = ir.maps(function.body)
    result = ir.run_stage(Optimize().schedule, function)

    def without_cutoff(site: ir.Statement) -> ir.Block:
        """Behind a cutoff is one thread, and the launch has a threshold of its own."""
        if not isinstance(site, ir.Guarded) or not any(map(is_marked, ir.loops(site.body))):
            return (site,)
        return (replace(site, guards=tuple(guard for guard in site.guards if not guard.shortcut)),)

    lines = {outer.line for loop in settled for outer in (loop, *function.ancestors(loop))}
    skipped = decisions.select(result.decisions[len(function.decisions) :], decisions.Skipped)
    idle = [decision for decision in skipped if decision.place.line in lines]
    return replace(
        result,
        body=ir.transform(result.body, without_cutoff),
        decisions=tuple(decision for decision in result.decisions if decision not in idle),
        schedule=() if settled else result.schedule,  # No decorator spells the author's word.
    )
