"""The pipeline runs the compiler's stages: read, type, normalize, apply the steps, lower, emit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.emit.functions import emit
from ast_tools.compiler.emit.rewritten import Rewritten
from ast_tools.compiler.frontend.oracle import Oracle
from ast_tools.compiler.frontend.reading import Reader, read
from ast_tools.compiler.frontend.source.capture import Captured
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.lowering.bits import word_loops
from ast_tools.compiler.lowering.fallbacks import outline_fallbacks
from ast_tools.compiler.lowering.finish import lower_function
from ast_tools.compiler.normalize import expand, helpers, members
from ast_tools.compiler.normalize.iteration import convert_to_ranges
from ast_tools.compiler.options import Options
from ast_tools.compiler.schedule import forms, remedies
from ast_tools.compiler.schedule.helpers import optimize_helpers
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.transforms.collapse import Collapse
from ast_tools.compiler.transforms.cutoff import Cutoff
from ast_tools.compiler.transforms.flatten import Flatten
from ast_tools.compiler.transforms.fuse import Fuse
from ast_tools.compiler.transforms.fuse_tiles import FuseTiles
from ast_tools.compiler.transforms.peel import Peel
from ast_tools.compiler.transforms.reorder import Reorder
from ast_tools.compiler.transforms.sections.placement import require_well_placed
from ast_tools.compiler.transforms.sections.step import ParallelSections
from ast_tools.compiler.transforms.skew import Skew
from ast_tools.compiler.transforms.specialize import Specialize
from ast_tools.compiler.transforms.split import Split
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.tile import Tile
from ast_tools.compiler.transforms.tile_map import TileMap
from ast_tools.compiler.transforms.time_tile import TimeTile
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.compiler.transforms.unswap import Unswap
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import Span, TransformError, UnsupportedError
from ast_tools.host.collector import collect_seldom
from ast_tools.steps import Request

_STEPS: dict[str, Callable[..., ir.Step]] = {
    step.__name__: step
    for step in (
        Collapse, Cutoff, Flatten, Fuse, FuseTiles, Optimize, ParallelSections, Peel, Reorder,
        Skew, Specialize, Split, Stage, Tile, TileMap, TimeTile, UnrollBy, Unswap, Vectorize,
    )
}  # fmt: skip


def step_of(request: Request | ir.Step) -> ir.Step:
    return _STEPS[request.kind](*request.fields) if isinstance(request, Request) else request


def format_steps(requests: Sequence[Request]) -> list[str]:
    """Return each step as the text of its decorator."""
    return [str(step_of(request)) for request in requests]


def rewrite(
    captured: Captured,
    requests: Sequence[Request],
    options: Options,
    oracle: Oracle | None,
    arguments: Sequence[Type] | None,
) -> Rewritten:
    """Return the rewritten source. Without `arguments`, only steps that need no types run."""
    with _refuse_if_too_large(captured), collect_seldom():
        lowered = _rewrite_ir(captured, requests, options, oracle, arguments)[1]
        return emit(ir.run_stage(outline_fallbacks, lowered))


def apply_steps(
    captured: Captured,
    requests: Sequence[Request],
    options: Options,
    oracle: Oracle | None,
    arguments: Sequence[Type] | None,
) -> ir.Function:
    """Return the IR after the steps, before lowering has expanded their marks."""
    return _rewrite_ir(captured, requests, options, oracle, arguments)[0]


def _rewrite_ir(
    captured: Captured,
    requests: Sequence[Request],
    options: Options,
    oracle: Oracle | None,
    arguments: Sequence[Type] | None,
) -> forms.Result:
    """Return the IR after the steps, and after lowering."""
    steps = _order_steps([step_of(request) for request in requests])
    if any(isinstance(step, ParallelSections) for step in steps):
        require_well_placed(read(captured, options))
    if oracle is None or arguments is None:
        return _apply_and_lower(_apply_untyped(read(captured, options), steps), ())
    if not steps:
        function = read(captured, options)
        macros = markers.unroll, markers.unroll_by, markers.inline, reversed
        if not (expand.uses(function, *macros) or word_loops.may_apply(function, arguments)):
            return _apply_and_lower(function, ())
    inline = bool(steps) and all(map(forms.wants_inlining, steps))
    function = Reader(oracle, options, inline).read_normalized(captured, arguments)
    return _apply_to_best_form(function, steps)


def _apply_to_best_form(
    function: ir.Function, steps: Sequence[ir.Step], active: tuple[object, ...] = ()
) -> forms.Result:
    apply = partial(_apply_and_lower, steps=steps, active=active)

    def apply_with_remedies(form: ir.Function) -> forms.Result:
        try:
            return apply(form)
        except TransformError as error:
            refusal = remedies.add_remedy(error, form, steps, partial(_apply_and_lower, form))
            raise refusal.with_traceback(error.__traceback__) from None

    return forms.apply_to_best(function, steps, apply, apply_with_remedies)


def _apply_and_lower(
    function: ir.Function, steps: Sequence[ir.Step], active: tuple[object, ...] = ()
) -> forms.Result:
    """Apply the steps, then lower. `active` holds the helpers that are being optimized now."""
    optimize = next((step for step in steps if isinstance(step, Optimize)), None)
    if optimize is None:
        return _run_stages(function, steps)
    try:
        stepped, lowered = _run_stages(replace(function, defers_lowering=True), steps)
    except (TransformError, LimitExceeded):
        # The refusal may be of a candidate that passed its checks. Lowering each one finds it.
        stepped, lowered = _run_stages(function, steps)
    step = optimize.for_helpers()
    lowered = ir.run_stage(optimize_helpers, lowered, step, _apply_to_best_form, active)
    return replace(stepped, defers_lowering=False), lowered


def _run_stages(function: ir.Function, steps: Sequence[ir.Step]) -> forms.Result:
    unchanged = {*function.body, *function.original_nests.values()}
    for step in steps:
        function = ir.run_stage(step.apply, function)
    function = members.restore_members(helpers.restore_calls(function), unchanged)
    return function, lower_function(function)


def reference(
    captured: Captured,
    options: Options,
    oracle: Oracle | None,
    arguments: Sequence[Type] | None,
    requests: Sequence[Request] = (),
) -> Rewritten:
    """Return the untransformed function, with its markers erased.

    Only the steps with `run="must"` are kept, because without them a wait would never end.
    """
    needed = [at for at, r in enumerate(requests) if getattr(step_of(r), "run", "") == "must"]
    if needed and oracle is not None and arguments is not None:
        with suppress(TransformError):  # If they need an earlier step's loop, keep those steps.
            return rewrite(captured, [requests[at] for at in needed], options, oracle, arguments)
        return rewrite(captured, requests[: needed[-1] + 1], options, oracle, arguments)
    with _refuse_if_too_large(captured):
        function = read(captured, options)
        if oracle is not None and arguments is not None:
            if expand.uses(function, markers.unroll, reversed):  # Numba itself has no `reversed`.
                function = Reader(oracle, options).infer_types(captured, arguments)
            if expand.uses(function, reversed):
                function = ir.run_stage(convert_to_ranges, function)
        return emit(lower_function(replace(expand.erase_macros(function), types=None)))


def _order_steps(steps: Sequence[ir.Step]) -> list[ir.Step]:
    """Put `parallel_sections` last, and only once, so that the other steps see the plain code."""
    sections = [step for step in steps if isinstance(step, ParallelSections)]
    return [step for step in steps if not isinstance(step, ParallelSections)] + sections[-1:]


def _apply_untyped(function: ir.Function, steps: Sequence[ir.Step]) -> ir.Function:
    """Apply the leading steps that need no types, and record that the others are pending."""
    try:
        function = expand.expand_macros(function, {})
    except UnsupportedError:  # The length of a tuple argument comes with its type.
        function = expand.erase_macros(function)
    for at, step in enumerate(steps):
        if not isinstance(step, UnrollBy) or step.jam or step.reassociate:
            pending = tuple(map(str, steps[at:]))
            return function.record(decisions.AwaitsTypes(function.place, pending))
        function = ir.run_stage(step.apply, function)
    return function


@contextmanager
def _refuse_if_too_large(captured: Captured) -> Iterator[None]:
    try:
        yield
    except (LimitExceeded, RecursionError) as error:
        code = captured.function.__code__
        deep = isinstance(error, RecursionError)
        raise UnsupportedError(
            f"`{code.co_name}` is too large to analyse",
            Span(captured.filename, code.co_firstlineno),
            "Its statements are nested too deeply."
            if deep
            else "Its dependences took too long to decide.",
            "Split it into smaller functions, or simplify its indices and conditions.",
        ) from None
