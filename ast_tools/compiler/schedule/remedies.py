"""This module finds a remedy for a refused step, and checks that it works before offering it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations

from ast_tools.combinators import Overwrite
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import DependenceError, PasteableRemedy, TransformError, UntriedRemedy

Steps = Sequence[ir.Step]
Apply = Callable[[Steps], object]  # raises if the steps are refused
MAX_TRIALS = 12


def add_remedy(
    error: TransformError, function: ir.Function, steps: Steps, apply: Apply
) -> TransformError:
    """Return the refusal, with a remedy that has been shown to make the steps legal."""
    if not isinstance(error, DependenceError):
        return error
    remedy = error.remedy
    maps = [at for at, step in enumerate(steps) if isinstance(step, TileMap)]
    if isinstance(remedy, UntriedRemedy):
        candidates = islice(_candidates(function, steps), MAX_TRIALS)
        working = (text for text, changed in candidates if _refusal(apply, changed) is None)
        remedy = next(working, "Leave this step out, or give it loops that are independent.")
    elif offers := next(filter(None, (_map_remedies(error, steps, at, apply) for at in maps)), []):
        remedy = PasteableRemedy(" ".join([*offers, f"Else {remedy[0].lower()}{remedy[1:]}"]))
    return type(error)(error.summary, error.span, error.cause, remedy)


def _refusal(apply: Apply, steps: Steps) -> TransformError | None:
    try:
        apply(steps)
    except TransformError as error:
        return error
    except LimitExceeded:
        return TransformError("too hard to decide")
    return None


def _replace_step(steps: Steps, at: int, *new: ir.Step) -> Steps:
    return [*steps[:at], *new, *steps[at + 1 :]]


def _map_remedies(error: TransformError, steps: Steps, at: int, apply: Apply) -> list[str]:
    step = steps[at]
    assert isinstance(step, TileMap)

    def as_independent(names: list[str]) -> Steps:
        return _replace_step(steps, at, replace(step, independent=(*step.independent, *names)))

    def as_overwritten(names: list[str]) -> Steps:
        stated = tuple((name, Overwrite()) for name in names)
        return _replace_step(steps, at, replace(step, combine=step.combine + stated))

    offers, taken = [], {*step.independent, *dict(step.combine)}
    if names := _arrays_to_name(error, as_independent, apply, taken):
        listed = ", ".join(
            json.dumps(name, ensure_ascii=False) for name in (*step.independent, *names)
        )
        comma = "," if len(step.independent) + len(names) == 1 else ""
        offers.append(
            f"If iterations touch different elements, pass independent=({listed}{comma})."
        )
    if names := _arrays_to_name(error, as_overwritten, apply, taken):
        listed = ", ".join(f'"{name}": Overwrite()' for name in names)
        change = f"add {listed} to combine" if step.combine else f"pass combine={{{listed}}}"
        offers.append(f"If the last to write should win, {change}.")
    return offers


def _arrays_to_name(
    error: TransformError, declare: Callable[[list[str]], Steps], apply: Apply, taken: set[str]
) -> list[str]:
    """Return the arrays to name so that no refusal is left, or [] if naming never suffices."""
    names: list[str] = []
    refusal: TransformError | None = error
    while refusal is not None:
        if not refusal._shared_array or refusal._shared_array in (*names, *taken):
            return []
        names.append(refusal._shared_array)
        refusal = _refusal(apply, declare(names))
    return names


def _candidates(function: ir.Function, steps: Steps) -> Iterator[tuple[str, Steps]]:
    for at, step in enumerate(steps):
        if isinstance(step, Vectorize | UnrollBy) and not step.reassociate:
            text = "Pass reassociate=True, which lets a float sum be regrouped."
            yield text, _replace_step(steps, at, replace(step, reassociate=True))
        if isinstance(step, Vectorize):
            for lanes in (8, 4, 2):
                if lanes < (step.lanes or lanes + 1):
                    text = (
                        f"Pass lanes={lanes}: with fewer lanes, the two fall in different vectors."
                    )
                    yield text, _replace_step(steps, at, replace(step, lanes=lanes))
        if isinstance(step, Fuse):
            for shift in (1, 2, 3, 4, 8, 16):
                text = f"Pass shift={shift}, so that the later loop runs behind."
                yield text, _replace_step(steps, at, replace(step, shift=shift))
    for factor in (1, 2, 3, 4):
        for at, step in enumerate(steps):
            for outer, inner in _skewable_pairs(function, step):
                skew = Skew(inner, outer, factor)
                yield (
                    f"Skew the inner loop first: put @{skew} below this step.",
                    _replace_step(steps, at, skew, step),
                )


def _skewable_pairs(function: ir.Function, step: ir.Step) -> Iterator[tuple[str, str]]:
    """Yield the pairs of an outer and an inner loop whose order the step changes."""
    loops = ir.loops(function.body)
    if isinstance(step, Tile | Reorder):
        names = step.loops if isinstance(step, Reorder) else [name for name, _ in step.sizes]
        pairs = [*permutations(names, 2)]
    elif isinstance(step, UnrollBy) and step.jam and step.loop:
        pairs = [(step.loop, loop.name) for loop in loops]
    else:
        return
    for outer, inner in dict.fromkeys(pairs):
        around = (loop for loop in loops if outer in loop.labels)
        if any(inner in below.labels for loop in around for below in ir.loops(loop.body)):
            yield outer, inner
