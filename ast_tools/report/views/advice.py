"""`suggest` finds the one change that would help most, which is the last line of `explain()`.

Before it suggests threads for a loop, it applies `tile_map` to check that they are legal.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.edits.names import unique_name
from ast_tools.compiler.ir.decisions import NeedsVectorMath, Parallelized, Regrouped, select
from ast_tools.compiler.schedule import forms, remedies, vector_math
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.errors import DependenceError, PasteableRemedy, TransformError
from ast_tools.numba_api import internals

if TYPE_CHECKING:
    from ast_tools.backend.specialisation import Specialisation

# The weights of suggestions. One that needs the user to know or rewrite something weighs less.
_THREADS, _VECTOR_MATH, _REMEDY = 4.0, 3.5, 1.5


class Suggestion(NamedTuple):
    text: str  # a whole sentence, with whatever is to be pasted between backticks
    weight: float  # roughly how many times faster the change would make its loop


def find_scalar_math(chosen: Specialisation) -> list[NeedsVectorMath]:
    """Find the loops that `math="vector"` would let the compiler vectorize."""
    if chosen.types is None or chosen.is_interpreted or chosen.options.math == "vector":
        return []
    found = []
    with suppress(TransformError, LimitExceeded), internals.compiling():
        function = forms.scalarize_for(chosen.build_ir(plain=True), ())
        for loop, why in vector_math.find_scalar_math(function):
            found.append(NeedsVectorMath(loop.place, why))
    return found


def suggest(chosen: Specialisation, scalar_math: Sequence[NeedsVectorMath]) -> str | None:
    """Return the suggestion of greatest weight, if there is any."""
    found = []
    for loop in (decision.place for decision in scalar_math):
        text = (
            f'Put `@jit(math="vector")` on top to run loop `{loop.name}` on line {loop.line} '
            "in lanes, which changes the last bits of its functions."
        )
        found.append(Suggestion(text, _VECTOR_MATH))
    if chosen.types is not None:
        with suppress(TransformError, LimitExceeded), internals.compiling():
            found += _suggest_threads(chosen)
    return max(found, key=lambda suggestion: suggestion.weight).text if found else None


def _suggest_threads(chosen: Specialisation) -> Iterator[Suggestion]:
    """Yield a suggestion for each nest that has no threads, those with most loops first."""
    threaded = [x.place for x in select(chosen.rewritten.decisions, Parallelized)]
    if any(place.kind == "sections" for place in threaded):
        return
    function = chosen.build_ir(plain=True)
    loops, lines = ir.loops(function.body), {place.line for place in threaded}
    roots = [loop for loop in loops if not {*function.ancestors(loop)} & {*loops}]
    steps = [pipeline.step_of(request) for request in chosen.steps]
    for root in sorted(roots, key=lambda root: -len(ir.loops([root]))):
        if not lines & {loop.line for loop in ir.loops([root])}:
            if suggestion := _try_map(function, root, steps):
                yield suggestion


def _try_map(function: ir.Function, root: ir.For, steps: Sequence[ir.Step]) -> Suggestion | None:
    def apply(maps: Sequence[ir.Step]) -> ir.Function:
        assert isinstance(maps[0], TileMap)
        return maps[0].map_outermost(function, (root,))

    try:
        mapped = apply([TileMap()])
    except DependenceError as error:
        if not _asks_for_threads(steps):
            return None
        refusal = remedies.add_remedy(error, function, [TileMap()], apply)
        if not isinstance(refusal.remedy, PasteableRemedy):  # It would take another algorithm.
            return None
        stated = "" if any(isinstance(step, TileMap) for step in steps) else " under `tile_map`"
        why = f"Loop `{root.name}` on line {root.line} could have threads{stated}, but for this."
        return Suggestion(f"{why} {refusal.cause} {refusal.remedy}", _REMEDY)
    except TransformError:
        return None
    added = mapped.decisions[len(function.decisions) :]
    line = select(added, Parallelized)[0].place.line
    loop = next(loop for loop in ir.loops([root]) if loop.line == line)
    regroups = bool(select(added, Regrouped))
    if change := _describe_change(steps, unique_name(function, loop), regroups):
        cost = ", which regroups its float sums" if regroups else ""
        text = f"{change} to run loop `{loop.name}` on line {line} on threads{cost}."
        return Suggestion(text, _THREADS)
    return None


def _asks_for_threads(steps: Sequence[ir.Step]) -> bool:
    return any(isinstance(x, TileMap) or isinstance(x, Optimize) and x.threads for x in steps)


def _describe_change(steps: Sequence[ir.Step], loop: str, regroups: bool) -> str:
    """Say what would give the loop threads, or return "" if the scheduler chose against them."""
    if optimizing := [step for step in steps if isinstance(step, Optimize)]:
        return optimizing[-1].suggest_threads(regroups)
    if maps := [step for step in steps if isinstance(step, TileMap)]:
        return "Leave out `run=`" if maps[-1].run == "serial" else ""
    if all(isinstance(step, UnrollBy | Cutoff) for step in steps):
        return f"Put `@{TileMap(((loop, None),))}` on top"
    return ""
