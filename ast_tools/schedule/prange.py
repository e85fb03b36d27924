"""Threads for each loop whose author wrote `prange`, unless it has a dependence for certain."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import replace

from ast_tools import ir
from ast_tools.analysis import flow
from ast_tools.analysis.combinators.trust import Race
from ast_tools.analysis.effects import elementary
from ast_tools.analysis.ranges.solver import TooHard
from ast_tools.errors import TransformError
from ast_tools.ir import syntax
from ast_tools.ir.notes import ON_THREADS
from ast_tools.ir.types import RANGE
from ast_tools.schedule.optimize import NOTHING_FOUND, Optimize
from ast_tools.steps.tile_map import TileMap

# Combinators with which Numba too gives the right answer.
_NUMBAS = ("disjoint", "fold", "last")
_OVERRULE = "To have threads regardless, decorate this one function with numba.njit(parallel=True)."

_Key = tuple[int, tuple[str, ...], str]


def is_marked(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Loop) and statement.prange


def threaded(function: ir.Function) -> ir.Function:
    """A loop that can be neither threaded nor shown to race is left as a `prange`, for Numba."""
    independent: set[_Key] = set()  # the loops that any schedule may move
    while waiting := [x for x in _unthreaded(function.body) if _key(x) not in independent]:
        function, loop = _with_own_results(function, waiting[0])
        try:
            mapped = _mapped(function, loop)
        except Race as race:
            text = f"runs in order, on one thread. {race.cause} {_OVERRULE}"
            function = function.noting(loop, "race", text)
            function = function.replacing([loop], [replace(loop, prange=False)])
            continue
        except (TransformError, TooHard) as refusal:
            why = getattr(refusal, "cause", "") or "Its dependences took too long to decide."
            function = function.noting(
                loop, "numba", f"is left to Numba's prange. {why}", brief=ON_THREADS
            )
            function = function.replacing([loop], [_for_numba(loop)])
            continue
        costly = elementary.is_in_loop(loop, function.options)
        if _is_plain(mapped, loop, costly) and (costly or ir.loops(loop.body)):
            independent.add(_key(loop))
        else:
            function = mapped
    if any(note.topic == "numba" for note in function.notes):
        # The scheduler would rewrite inside those, where Numba has its own types for indices.
        return _all_mapped(function, independent) if mends(function) else function
    # The scheduler may do more for those, but it may not take their threads away.
    while True:
        result = _optimized(function)
        lost = independent - _threaded_keys(result.body)
        if not lost:
            return result
        function, independent = _all_mapped(function, lost), independent - lost


def mends(function: ir.Function) -> bool:
    """Would Numba's threads give a wrong answer for one of its `prange` loops?"""
    return any(note.topic == "race" for note in function.notes) or any(
        getattr(item, "kind", "") not in _NUMBAS
        for loop in ir.loops(function.body)
        if isinstance(loop, ir.Loop) and loop.mapped and any(map(is_marked, ir.loops([loop])))
        for item in loop.mapped.combinators.values()
    )


def _with_own_results(function: ir.Function, loop: ir.Loop) -> tuple[ir.Function, ir.Loop]:
    """Start each iteration afresh with what a search in it sets, as in `if d < best: label = k`.

    Nothing else gives such a variable a value, so the author takes the search to find something.
    """
    inner = [statement for statement in loop.body if isinstance(statement, ir.For | ir.While)]
    outside = function.replacing([loop], [])
    elsewhere = flow.assigned([s for s in loop.body if s not in inner]) | {*function.parameters}
    elsewhere |= flow.assigned(outside.body) | flow.read(outside.body) | flow.read(inner)
    starts = []
    for name in sorted(flow.carried(loop) - elsewhere):
        type_, *others = (function.types or {})[name]
        if type_.is_number and not others:
            starts.append(ir.assign(syntax.name(name, type_), syntax.typed_literal(0, type_)))
            text = f"each iteration is taken to set `{name}` before it reads it"
            function = function.noting(loop, "combinator", text)
    if not starts:
        return function, loop
    new = replace(loop, body=(*starts, *loop.body))
    return function.replacing([loop], [new]), new


def _for_numba(loop: ir.Loop) -> ir.Each:
    iterable = syntax.call(syntax.runtime("threads.prange"), *loop.written_bounds, type=RANGE)
    fields = {field.name: getattr(loop, field.name) for field in dataclasses.fields(ir.For)}
    return ir.Each(loop.target, iterable, **{**fields, "body": _unmarked(loop.body)})


def _unmarked(block: ir.Block) -> ir.Block:
    return ir.transform(block, lambda s: [replace(s, prange=False) if is_marked(s) else s])  # type: ignore[call-arg]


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
    """Did its threads need neither the author's word nor regrouped floats?

    Under `fastmath` the scheduler may regroup them too, and has more to offer a costly loop.
    """
    topics = ("trusted",) if costly and mapped.options.may_reassociate else ("trusted", "floats")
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
