"""The one change that would help most, with which `explain()` ends.

Any note may carry a suggestion. Those about threads are worked out here, and only when asked for,
by trying the change: so what is suggested is known to apply.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.edits.names import address
from ast_tools.compiler.ir.notes import ON_THREADS, Note, Suggestion
from ast_tools.compiler.schedule import elementary, remedies
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.errors import DependenceError, TransformError
from ast_tools.numba_api import internals

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

# Weights. A remedy that asks the user to know or to rewrite something counts for less.
_THREADS, _VECTOR_MATH, _REMEDY = 4.0, 3.5, 1.5
# A remedy with nothing to paste asks for another algorithm, which is no small change.
_PASTED = re.compile(r"\w=|ast_tools\.")


def scalar_math(chosen: Specialisation) -> list[Note]:
    """A note on each loop that `math="vector"` would give lanes."""
    if chosen.types is None or chosen.is_interpreted or chosen.options.math == "vector":
        return []
    found = []
    with suppress(TransformError, TooHard), internals.compiling():
        for loop, why in elementary.held_back(chosen.stepped(plain=True)):
            change = (
                f'Put `@jit(math="vector")` on top to run loop `{loop.name}` on line {loop.line}'
            )
            text = f"{change} in lanes, which changes the last bits of its functions."
            suggestion = Suggestion(text, _VECTOR_MATH)
            found.append(Note(f"loop `{loop.name}`", loop.line, "passed over", why, "", suggestion))
    return found


def best(chosen: Specialisation, notes: Sequence[Note]) -> Suggestion | None:
    found = [note.suggestion for note in notes if note.suggestion]
    if chosen.types is not None:
        with suppress(TransformError, TooHard), internals.compiling():
            found += _for_threads(chosen, notes)
    return max(found, key=lambda suggestion: suggestion.weight, default=None)


def _for_threads(chosen: Specialisation, notes: Sequence[Note]) -> Iterator[Suggestion]:
    """For the nests that have no threads, the deepest first."""
    threaded = [note for note in notes if note.brief == ON_THREADS]
    if any(note.subject == "sections" for note in threaded):
        return
    function = chosen.stepped(plain=True)
    loops, lines = ir.loops(function.body), {note.line for note in threaded}
    roots = [loop for loop in loops if not {*function.ancestors(loop)} & {*loops}]
    steps = [pipeline.step_of(request) for request in chosen.steps]
    for root in sorted(roots, key=lambda root: -len(ir.loops([root]))):
        if not lines & {loop.line for loop in ir.loops([root])}:
            if suggestion := _for_nest(function, root, steps):
                yield suggestion


def _for_nest(function: ir.Function, root: ir.For, steps: Sequence[ir.Step]) -> Suggestion | None:
    def apply(maps: Sequence[ir.Step]) -> ir.Function:
        assert isinstance(maps[0], TileMap)
        return maps[0].outermost(function, (root,))

    try:
        mapped = apply([TileMap()])
    except DependenceError as error:
        if not _asks_for_threads(steps):
            return None
        refusal = remedies.tried(error, function, [TileMap()], apply)
        if not _PASTED.search(refusal.remedy):
            return None
        stated = "" if any(isinstance(step, TileMap) for step in steps) else " under `tile_map`"
        why = f"Loop `{root.name}` on line {root.line} could have threads{stated}, but for this."
        return Suggestion(f"{why} {refusal.cause} {refusal.remedy}", _REMEDY)
    except TransformError:
        return None
    made = mapped.notes[len(function.notes) :]
    line = next(note.line for note in made if note.brief == ON_THREADS)
    loop = next(loop for loop in ir.loops([root]) if loop.line == line)
    regroups = any(note.topic == "floats" for note in made)
    if change := _change(steps, address(function, loop), regroups):
        cost = ", which regroups its float sums" if regroups else ""
        text = f"{change} to run loop `{loop.name}` on line {line} on threads{cost}."
        return Suggestion(text, _THREADS)
    return None


def _kinds(steps: Sequence[ir.Step]) -> dict[str, ir.Step]:
    return {type(step).__name__: step for step in steps}


def _asks_for_threads(steps: Sequence[ir.Step]) -> bool:
    return any(
        kind == "TileMap" or getattr(step, "parallel", kind == "Optimize")
        for kind, step in _kinds(steps).items()
        if getattr(step, "threads", True)
    )


def _change(steps: Sequence[ir.Step], loop: str, regroups: bool) -> str:
    """What gives threads to a loop that can have them. Empty if the choice was against them."""
    kinds = _kinds(steps)
    if "Njit" in kinds:
        if not _asks_for_threads(steps):
            return "Pass `parallel=True`" + " and write `prange`" * regroups
        return "Write `prange`" if regroups else ""
    if optimize := kinds.get("Optimize"):
        options = ["reassociate=True"] * (regroups and not getattr(optimize, "reassociate", False))
        options += ["threads=True"] * (not _asks_for_threads(steps))
        return f"Pass `{', '.join(options)}`" if options else ""
    added = TileMap(((loop, None),))
    if "TileMap" in kinds:
        return "Leave out `run=`" if getattr(kinds["TileMap"], "run", "") == "serial" else ""
    return f"Put `@{added}` on top" if kinds.keys() <= {"UnrollBy", "Cutoff"} else ""
