"""This module picks the form of a function that the steps get: the most normalized they accept.

The forms are, in order: with array code scalarized, with only helpers inlined, and as written. A
later form can succeed where an earlier one fails. A vector loop, for example, can call a helper
whose statements could not be vectorized.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.normalize import helpers
from ast_tools.compiler.normalize.arrays.loops import scalarize
from ast_tools.compiler.transforms.fuse_tiles import FuseTiles
from ast_tools.compiler.transforms.sections.step import ParallelSections
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.time_tile import TimeTile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.errors import Declined, TransformError

Result = tuple[ir.Function, ir.Function]  # after the steps, and after lowering
Apply = Callable[[ir.Function], Result]  # raises if the steps are refused


def wants_inlining(step: ir.Step) -> bool:
    """Return False for a step that finds its own loops, or whose `combine` may name a helper."""
    if isinstance(step, TileMap):
        return isinstance(step.split, tuple) and not step.combine
    if isinstance(step, UnrollBy):
        return step.loop is not None
    return type(step) is not ParallelSections


def apply_to_best(
    function: ir.Function, steps: Sequence[ir.Step], apply: Apply, last: Apply
) -> Result:
    """Try each form with `apply`. The final attempt, whose refusal the user sees, uses `last`."""
    # Scalarization adds guards, and a failed guard would be fatal under `run="must"`.
    if not steps or any(getattr(step, "run", "") == "must" for step in steps):
        forms = [function]
    elif all(map(wants_inlining, steps)):
        forms = [scalarize_for(function, steps), function]
    elif all(isinstance(step, TileMap) for step in steps):
        return _apply_bare_tile_map(function, apply, last)
    else:
        forms = [function]
    if function.original_nests:
        forms.append(helpers.restore_calls(function))
    if (_labels(forms[0]) - _labels(function)) & _named_loops(steps):
        return last(forms[0])  # A step names a loop that only scalarization creates.
    if any(isinstance(step, FuseTiles | TimeTile) for step in steps):
        return last(forms[0])  # These take no array code, so only this refusal would be of use.
    *others, written = dict.fromkeys(forms)
    for form in others:
        with suppress(TransformError, LimitExceeded, Declined):
            return apply(form)
    return last(written)


def _apply_bare_tile_map(function: ir.Function, apply: Apply, last: Apply) -> Result:
    """Let `tile_map` find its loops: the user's own, and scalarized ones only if none will do."""
    inside = _try_scalarize(function, False, _labels(function), outside_loops=False)
    scalarized = scalarize_for(function, ())
    if scalarized is function:
        return last(function)
    try:
        written = apply(function)
    except TransformError:
        with suppress(TransformError, LimitExceeded):
            return apply(scalarized)
        return last(function if ir.loops(function.body) else scalarized)
    with suppress(TransformError, LimitExceeded):
        if inside is not function and _maps(result := apply(inside)) == _maps(written):
            return result
    return written


def scalarize_for(function: ir.Function, steps: Sequence[ir.Step]) -> ir.Function:
    reassociate = function.options.may_reassociate
    reassociate |= any(getattr(step, "reassociate", False) for step in steps)
    # A loop that `tile_map` names keeps its threads even when a scalarization guard fails.
    by_hand = all(isinstance(step, TileMap) for step in steps)
    return _try_scalarize(function, reassociate, _named_loops(steps) if by_hand else set())


def _try_scalarize(
    function: ir.Function, reassociate: bool, threaded: set[str], outside_loops: bool = True
) -> ir.Function:
    try:
        return ir.run_stage(scalarize, function, reassociate, threaded, outside_loops)
    except (LimitExceeded, RecursionError):
        return function


def _labels(function: ir.Function) -> set[str]:
    return {label for loop in ir.loops(function.body) for label in loop.labels}


def _maps(result: Result) -> list[tuple[str, ...]]:
    return [loop.origins for loop in ir.maps(result[0].body)]


def _named_loops(steps: Sequence[ir.Step]) -> set[str]:
    """Return every string among the steps' options, which includes the loops that they name."""

    def strings(value: object) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        for item in value if isinstance(value, tuple) else ():
            yield from strings(item)

    return {name for step in steps for name in strings(tuple(vars(step).values()))}
