"""`propose_changes` lists the small edits that might speed up a kernel, for `advice` to try.

Trying one means planning the function again, so each is proposed only where it could matter.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.failures import divisor_of
from ast_tools.compiler.edits.names import unique_name
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.decisions import Parallelized, select
from ast_tools.compiler.schedule import forms, remedies
from ast_tools.compiler.schedule.nests import outermost_loops
from ast_tools.compiler.schedule.njit import Njit
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.errors import DependenceError, PasteableRemedy, TransformError
from ast_tools.report.views.behaviour import Behaviour, lines_of, thread_count

_MAX_NESTS = 4  # the heaviest nests, which get a change of their own


@dataclass(frozen=True)
class Change:
    text: str  # the start of a sentence, such as "Pass `parallel=True`"
    steps: Sequence[ir.Step]
    options: dict[str, Any] = field(default_factory=dict)
    appeal: float = 1.0  # less if it changes results, or asks more of the user
    cost: str = ""  # completes "which ..."


@dataclass(frozen=True)
class Remedy:
    """A change that is right only if the user knows something that the compiler does not."""

    text: str
    line: int


def propose_changes(run: Behaviour, is_called: bool) -> Iterator[Change | Remedy]:
    assert run.code is not None
    steps = [pipeline.step_of(request) for request in run.chosen.steps]
    function = run.code.build_ir(plain=True)
    scalarized = forms.scalarize_for(function, steps)
    if not ir.loops(scalarized.body):
        return
    last = steps[-1] if steps else None
    has_sums = _has_float_sum(scalarized) or _has_array_call(function)
    # Threads may not suit a helper whose caller is not known, and a ufunc has its own.
    is_helper = isinstance(last, Njit) and (last.is_ufunc or last.is_helper and not is_called)
    wants_threads = not (run.is_nested or is_helper) and thread_count() > 1
    if wants_threads:
        yield from _propose_threads(run, function, steps)
    if isinstance(last, Optimize) and not isinstance(last, Njit) and not last.reassociate:
        if has_sums and not function.options.may_reassociate:
            yield from _edit_last("Pass `reassociate=True`", steps, 0.8, reassociate=True)
    yield from _propose_options(run, scalarized, steps, has_sums)


def _edit_last(text: str, steps: Sequence[Any], appeal: float, **fields: Any) -> Iterator[Change]:
    yield Change(text, [*steps[:-1], replace(steps[-1], **fields)], appeal=appeal)


def _propose_options(
    run: Behaviour, function: ir.Function, steps: Sequence[ir.Step], has_sums: bool
) -> Iterator[Change]:
    njit = next((step for step in steps if isinstance(step, Njit)), None)
    options, has_math = function.options, run.own_work.math.total() > 0

    def change(option: str, appeal: float, cost: str, **changes: Any) -> Change:
        text = f"Pass `{option}`" if njit else f"Put `@jit({option})` on top"
        return Change(text, steps, changes, appeal, cost)

    wants_math = has_math and options.math != "vector"
    if wants_math and not (njit and njit.is_ufunc):  # `guvectorize` has no such option.
        yield change('math="vector"', 0.95, "changes the last bits of its functions", math="vector")
    divides = any(divisor_of(node) is not None for node in ir.nodes(function.body))
    if njit and divides and options.error_model == "python":
        cost = "makes a division by zero give `inf` or `nan`, where it would raise"
        yield change('error_model="numpy"', 0.9, cost, error_model="numpy")
    wants_sums = has_sums and not options.may_reassociate
    if njit and wants_sums:
        flags = frozenset({"reassoc", *(options.fastmath or ())})  # type: ignore[misc]
        listed = ", ".join(f'"{flag}"' for flag in sorted(flags))
        yield change(f"fastmath={{{listed}}}", 0.75, "regroups its float sums", fastmath=flags)
    # Only `fastmath=True` gives both of those at once, and lets `@` on small arrays be flattened.
    is_only_way = wants_math and (wants_sums or njit and njit.is_ufunc) or _has_product(function)
    if options.fastmath is not True and is_only_way:
        cost = "changes the last bits of its floats, and assumes that none is `nan` or `inf`"
        math = run.chosen.stated_math or "vector"
        yield change("fastmath=True", 0.6, cost, fastmath=True, math=math)


def _has_float_sum(function: ir.Function) -> bool:
    for loop in ir.loops(function.body):
        folds = (scalars.match_reduction(function, loop.body, x) for x in flow.loop_carried(loop))
        if any(fold and fold.regroups for fold in folds):
            return True
    sums = (x.target for x in ir.nodes(function.body) if isinstance(x, ast.AugAssign))
    return any((kind := syntax.type_of(target)) and kind.kind == "float" for target in sums)


def _has_array_call(function: ir.Function) -> bool:
    """Return whether an array goes to a call or an `@`, which may hold a sum."""
    calls = (x for x in ir.nodes(function.body) if isinstance(x, ast.Call | ast.BinOp))
    wanted = (x for x in calls if isinstance(x, ast.Call) or isinstance(x.op, ast.MatMult))
    return any(syntax.is_array(child) for x in wanted for child in syntax.children(x))


def _has_product(function: ir.Function) -> bool:
    return any(isinstance(node, ast.MatMult) for node in ir.nodes(function.body))


def _propose_threads(
    run: Behaviour, function: ir.Function, steps: Sequence[ir.Step]
) -> Iterator[Change | Remedy]:
    threaded = [x.place for x in select(run.chosen.rewritten.decisions, Parallelized)]
    if any(place.kind == "sections" for place in threaded):
        return
    last, lines = steps[-1] if steps else None, {place.line for place in threaded}
    if isinstance(last, Njit) and not last.threads:
        step = replace(last, threads=True)
        yield Change("Pass `parallel=True`", [step], {"honours_prange": True})
    elif isinstance(last, Optimize) and not last.threads:
        yield from _edit_last("Pass `threads=True`", steps, 1.0, threads=True)
        both = "Pass `reassociate=True, threads=True`"
        yield from _edit_last(both, steps, 0.8, threads=True, reassociate=True)
    elif isinstance(last, TileMap) and last.run == "serial":
        yield from _edit_last("Leave out `run=`", steps, 1.0, run="may")
    extents = {x.lineno: lines_of(x) for x in ast.walk(run.tree) if isinstance(x, ast.For)}
    roots = [x for x in outermost_loops(function.body) if x.line in extents]
    roots = [root for root in roots if lines.isdisjoint(extents[root.line])]
    roots.sort(key=lambda root: -run.time(extents[root.line], run.own_work))
    for root in roots[:_MAX_NESTS]:
        yield from _propose_map(run, function, root, steps)


def _propose_map(
    run: Behaviour, function: ir.Function, root: ir.For, steps: Sequence[ir.Step]
) -> Iterator[Change | Remedy]:
    """Propose threads for the outermost loop of a nest that `tile_map` can prove safe."""

    def apply(maps: Sequence[ir.Step]) -> ir.Function:
        assert isinstance(maps[0], TileMap)
        return maps[0].map_outermost(function, (root,))

    last = steps[-1] if steps else None
    try:
        mapped = apply([TileMap()])
    except DependenceError as error:
        if any(isinstance(x, TileMap) or type(x) is Optimize and x.threads for x in steps):
            refusal = remedies.add_remedy(error, function, [TileMap()], apply)
            stated = "" if any(isinstance(x, TileMap) for x in steps) else " under `tile_map`"
            why = (
                f"Loop `{root.name}` on line {root.line} could have threads{stated}, but for this."
            )
            if isinstance(refusal.remedy, PasteableRemedy):  # Any other takes a new algorithm.
                yield Remedy(f"{why} {refusal.cause} {refusal.remedy}", root.line)
        return
    except TransformError:
        return
    line = select(mapped.decisions[len(function.decisions) :], Parallelized)[0].place.line
    loop = next(loop for loop in ir.loops([root]) if loop.line == line)
    if isinstance(last, Njit) and _is_over_range(run, line):
        step = replace(last, threads=True, as_prange=(line,))
        text = "Write `prange`" if last.threads else "Pass `parallel=True` and write `prange`"
        yield Change(f"{text} for `range`", [step], {"honours_prange": True}, 0.8)
    elif all(isinstance(step, UnrollBy | Cutoff) for step in steps):
        added = TileMap(((unique_name(function, loop), None),))
        yield Change(f"Put `@{added}` on top", [*steps, added])


def _is_over_range(run: Behaviour, line: int) -> bool:
    loops = (x for x in ast.walk(run.tree) if isinstance(x, ast.For) and x.lineno == line)
    calls = (loop.iter for loop in loops if isinstance(loop.iter, ast.Call))
    return any(getattr(call.func, "id", "") == "range" for call in calls)
