"""Threads for each loop whose author wrote `prange`, unless a dependence can be shown."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scans
from ast_tools.compiler.analysis.combinators.trust import Race, Unrepaid
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.notes import Topic
from ast_tools.compiler.lowering.threads.partials import blank_value
from ast_tools.compiler.schedule.optimize import NOTHING_FOUND, Optimize
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.errors import TransformError

_OVERRULE = "To have threads regardless, decorate this one function with numba.njit(parallel=True)."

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
        except (TransformError, TooHard) as refusal:
            why = getattr(refusal, "cause", "") or "Its dependences took too long to decide."
            text = f"runs in order, on one thread. {why}"
            text += "" if isinstance(refusal, Unrepaid) else f" {_OVERRULE}"
            topic: Topic = "race" if isinstance(refusal, Race) else "in order"
            function = function.noting(loop, topic, text)
            function = function.replacing([loop], [replace(loop, prange=False)])
            continue
        costly = elementary.is_in_loop(loop, function.options)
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


def _with_first_values(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Spell out the zero that Numba gives a variable which an iteration may read unassigned.

    That is `label` in `if distance < best: label = k`, where no distance may be the best.
    """
    unset = flow.carried(loop) & flow.exposed(function.body) - {*function.parameters}
    starts = []
    for name in sorted(unset):
        type_ = scans.entering_type(loop.body, name)
        if type_ and (blank := blank_value(type_)):
            starts.append(ir.assign(syntax.name(name, type_), blank))
    at = function.first_statement
    return replace(function, body=(*function.body[:at], *starts, *function.body[at:]))


def _all_mapped(function: ir.Function, keys: set[_Key]) -> ir.Function:
    for key in sorted(keys):
        function = _mapped(function, next(x for x in _unthreaded(function.body) if _key(x) == key))
    return function


def _mapped(function: ir.Function, loop: ir.Loop) -> ir.Function:
    return ir.applied(TileMap(trusting=True).map, function, [loop])


def _unthreaded(block: ir.Block) -> Iterator[ir.Loop]:
    """The outermost `prange` loops that are not on threads. As in Numba, inner ones are serial."""
    for statement in block:
        if isinstance(statement, ir.Loop) and statement.mapped:
            continue
        if isinstance(statement, ir.Loop) and statement.prange:
            yield statement
            continue
        for inner in statement.blocks[: 1 if isinstance(statement, ir.Guarded) else None]:
            yield from _unthreaded(inner)


def _is_plain(mapped: ir.Function, loop: ir.Loop, costly: bool) -> bool:
    """Did its threads need neither the author's word, Numba's shares nor regrouped floats?

    Under `fastmath` the scheduler may regroup them too, and has more to offer a costly loop.
    """
    marks = (
        x.mapped for x in ir.loops(mapped.body) if isinstance(x, ir.Loop) and x.line == loop.line
    )
    kinds = (getattr(x, "kind", "") for mark in marks if mark for x in mark.combinators.values())
    if "carry" in kinds:  # Only a `prange` has that combinator.
        return False
    topics = ["trusted", "guard"]
    if not (costly and mapped.options.may_reassociate):
        topics.append("floats")
    return not any(n.line == loop.line and n.topic in topics for n in mapped.notes)


def _key(loop: ir.For) -> _Key:
    """What a loop keeps through every step. Versions of array code put several on one line."""
    return loop.line, loop.origins, loop.labels[-1].partition("#")[2] if loop.labels else ""


def _threaded_keys(block: ir.Block) -> set[_Key]:
    """Those of the `prange` loops that are dealt out, or have been put inside a loop that is."""
    mapped = [loop for loop in ir.loops(block) if isinstance(loop, ir.Loop) and loop.mapped]
    return {
        _key(loop)
        for outer in mapped
        for loop in ir.loops([outer])
        if is_marked(loop) and loop.line <= outer.line
    }


def _optimized(function: ir.Function) -> ir.Function:
    settled = [
        loop for loop in ir.loops(function.body) if isinstance(loop, ir.Loop) and loop.mapped
    ]
    result = ir.applied(Optimize().apply, function)

    def without_cutoff(site: ir.Statement) -> ir.Block:
        """Behind a cutoff is one thread, and the launch has a threshold of its own."""
        if not isinstance(site, ir.Guarded) or not any(map(is_marked, ir.loops(site.body))):
            return (site,)
        return (replace(site, guards=tuple(guard for guard in site.guards if not guard.shortcut)),)

    lines = {outer.line for loop in settled for outer in (loop, *function.ancestors(loop))}
    idle = [
        note
        for note in result.notes[len(function.notes) :]
        if note.topic == "passed over" and note.line in lines or note.text == NOTHING_FOUND
    ]
    return replace(
        result,
        body=ir.transform(result.body, without_cutoff),
        notes=tuple(note for note in result.notes if note not in idle),
        schedule=() if settled else result.schedule,  # No decorator spells the author's word.
    )
