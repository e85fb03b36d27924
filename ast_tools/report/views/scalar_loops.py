"""`explain_scalar_loops` finds out why a loop has no vectors, by trying to give it some."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.decisions import Decision, NotVectorized, Place, Skipped, select
from ast_tools.compiler.schedule import forms, vector_math
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop, Stride
from ast_tools.compiler.schedule.exceptions import ExceptionOrder
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.compiler.schedule.partial_schedule import PartialSchedule
from ast_tools.compiler.transforms.vectorize import Vectorize
from ast_tools.errors import TransformError
from ast_tools.numba_api import internals
from ast_tools.report.views.behaviour import Behaviour
from ast_tools.report.views.notes import Compiled

_FEW = 8  # So few iterations cannot fill a vector.


def explain_scalar_loops(run: Behaviour, decisions: Sequence[Decision]) -> Iterator[Skipped]:
    """Yield a reason for each scalar loop to which the compiler has not given one already."""
    explained = {decision.place.line for decision in select(decisions, NotVectorized)}
    steps = [pipeline.step_of(request) for request in run.chosen.steps]
    function = None
    for code in select(decisions, Compiled):
        if not code.is_scalar or code.place.line in explained or run.code is None:
            continue
        if reason := _reason_from_sizes(run, code):
            yield NotVectorized(code.place, reason)
            continue
        try:
            with internals.compiling():
                function = function or forms.scalarize_for(run.code.build_ir(plain=True), steps)
                first, *outer = _try_vectors(run, function, code.place, steps)
        except (TransformError, LimitExceeded):
            first, outer = (
                NotVectorized(code.place, "vectors, since it is too large to analyse."),
                [],
            )
        yield from (first, *(x for x in outer if x.place.line not in explained))


def _reason_from_sizes(run: Behaviour, code: Compiled) -> str:
    if code.trips is not None:
        has = f"{code.trips} iteration{'s' * (code.trips != 1)}"
        return f"vectors, since it has {has}, and LLVM's vector loop needs {code.least_trips}."
    if all(visit.context.is_fallback for visit in run.sites[code.place]):
        return (
            f"vectors, since a guard or a cutoff on line {code.place.line} chooses the plain loop."
        )
    return ""


def _try_vectors(
    run: Behaviour, function: ir.Function, place: Place, steps: Sequence[ir.Step]
) -> Iterator[Skipped]:
    """Yield the loop's own reason. If it cannot have lanes, try the loop around it too."""
    loops = [loop for loop in ir.loops(function.body) if loop.line == place.line]
    if not loops:
        node = run.statement_at(place.line)
        cause = (
            f"its length depends on the test `{syntax.brief(node.test)}`"
            if isinstance(node, ast.While)
            else f"the analysis does not enter the `try`, `with` or `def` around line {place.line}"
        )
        yield NotVectorized(place, f"vectors, since {cause}.")
        return
    loop, schedule = loops[-1] if place.kind == "statement" else loops[0], PartialSchedule(function)
    around = [x for x in function.ancestors(loop) if isinstance(x, ir.For)]
    step = Vectorize(schedule.name(loop), reassociate=function.options.may_reassociate)
    trial, is_legal = schedule.attempt(loop, step)
    if not is_legal:
        reason = trial.skipped[-1].reason
        if not step.reassociate and schedule.attempt(loop, replace(step, reassociate=True))[1]:
            reason += " That is a float sum, which lanes would regroup."
        yield NotVectorized(place, reason)
        for outer in around[-1:]:
            yield from schedule.attempt(outer, replace(step, loop=schedule.name(outer)))[0].skipped
        return
    order = ExceptionOrder(function, [*around, loop][0])
    why = order.objection(trial.function) if order.signatures else ""
    why = why or (_find_loss(function, loop) if isinstance(loop, ir.Loop) else "")
    if not why and any(isinstance(each, Optimize) for each in steps):
        why = f"It is legal, but line {place.line} is not expected to gain by it."
    why = why or f"It is legal, but no step asks for it, and LLVM leaves line {place.line} scalar."
    yield NotVectorized(place, f"{step}. {why}")


def _find_loss(function: ir.Function, loop: ir.Loop) -> str:
    """Say why lanes would gain little, or return ""."""
    if function.options.math != "vector" and (why := vector_math.describe_scalar_math(loop)):
        return f"{why[0].upper()}{why[1:]}."
    hot = InnerLoop(function, loop)
    if (trips := hot.trips(loop)) is not None and trips < _FEW:
        return f"It has only {trips} iterations."
    for access in hot.accesses:
        if hot.stride(access, loop) > Stride.UNIT:
            node = access.node.target if isinstance(access.node, ast.AugAssign) else access.node
            return f"Lanes would each access `{syntax.brief(node)}` separately, and gain little."
    if carried := sorted(flow.loop_carried(loop)):
        return f"Lanes would gain little, since each iteration waits for `{carried[0]}`."
    return ""
