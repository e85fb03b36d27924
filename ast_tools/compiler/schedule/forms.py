"""Which form of a function the steps are given: the most rewritten one that they accept.

With array code as loops comes first, then with helpers in line, and last as it is written. Lanes,
for one, can call a helper whose statements they could not run themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.normalize import helpers
from ast_tools.compiler.normalize.passes import with_loops
from ast_tools.compiler.transforms.sections.step import ParallelSections
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.errors import Declined, TransformError

Result = tuple[ir.Function, ir.Function]  # after the steps, and after lowering
Apply = Callable[[ir.Function], Result]  # raises if the steps are refused


def sees_helpers(step: ir.Step) -> bool:
    """A step that finds its own loops, or knows an operator by name, takes the code as written."""
    if isinstance(step, TileMap):
        return isinstance(step.split, tuple) and not step.combine
    return (
        step.loop is not None if isinstance(step, UnrollBy) else type(step) is not ParallelSections
    )


def best(function: ir.Function, steps: Sequence[ir.Step], apply: Apply, last: Apply) -> Result:
    """`last` is for the attempt whose refusal the user sees."""
    # A failed guard would be fatal under `run="must"`.
    if not steps or any(getattr(step, "run", "") == "must" for step in steps):
        forms = [function]
    elif all(map(sees_helpers, steps)):
        forms = [_with_loops(function, steps), function]
    elif all(isinstance(step, TileMap) for step in steps):
        return _found_by_tile_map(function, apply, last)
    else:
        forms = [function]
    forms += [helpers.as_written(function)] if function.original_nests else []
    if (_labels(forms[0]) - _labels(function)) & _named(steps):
        return last(forms[0])  # No other form has that loop.
    *others, written = dict.fromkeys(forms)
    for form in others:
        with suppress(TransformError, TooHard, Declined):
            return apply(form)
    return last(written)


def _found_by_tile_map(function: ir.Function, apply: Apply, last: Apply) -> Result:
    """It takes the loops that the user wrote, and those of array code only if none will do."""
    inside = _converted(function, False, _labels(function), outside_loops=False)
    spelt_out = _with_loops(function, ())
    if spelt_out is function:
        return last(function)
    try:
        written = apply(function)
    except TransformError:
        with suppress(TransformError, TooHard):
            return apply(spelt_out)
        return last(function if ir.loops(function.body) else spelt_out)
    with suppress(TransformError, TooHard):
        if inside is not function and _mapped((result := apply(inside))[0]) == _mapped(written[0]):
            return result
    return written


def _with_loops(function: ir.Function, steps: Sequence[ir.Step]) -> ir.Function:
    regroups = function.options.may_reassociate
    regroups |= any(getattr(step, "reassociate", False) for step in steps)
    # Whoever asks for threads on a loop has them even in a call for which a guard fails.
    by_hand = all(isinstance(step, TileMap) for step in steps)
    return _converted(function, regroups, _named(steps) if by_hand else set())


def _converted(
    function: ir.Function, regroups: bool, threaded: set[str], outside_loops: bool = True
) -> ir.Function:
    try:
        return with_loops(function, regroups, threaded, outside_loops)
    except (TooHard, RecursionError):
        return function


def _labels(function: ir.Function) -> set[str]:
    return {label for loop in ir.loops(function.body) for label in loop.labels}


def _mapped(function: ir.Function) -> list[tuple[str, ...]]:
    return [loop.origins for loop in ir.loops(function.body) if getattr(loop, "mapped", None)]


def _named(steps: Sequence[ir.Step]) -> set[str]:
    """The strings among their options, and so the loops that they name."""

    def strings(value: object) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        for item in value if isinstance(value, tuple) else ():
            yield from strings(item)

    return {name for step in steps for name in strings(tuple(vars(step).values()))}
