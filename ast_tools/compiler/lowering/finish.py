"""This module runs the lowerings, which check and expand the marks that steps left.

The order is fixed: bits, buffers, the legality of jams and vectors, `assume`, vectors, guards, and
then unrolling and outlining, from the inside out. Error models come last.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.lowering import outline, trials
from ast_tools.compiler.lowering.assume import insert_assumptions, remove_redundant_assumptions
from ast_tools.compiler.lowering.bits import word_loops
from ast_tools.compiler.lowering.buffers import reuse, storage
from ast_tools.compiler.lowering.error_models import apply_error_models
from ast_tools.compiler.lowering.sections import fork_join, marks
from ast_tools.compiler.lowering.unrolling import expansion, jam
from ast_tools.compiler.lowering.unswitching import unswitch_flattened
from ast_tools.compiler.lowering.vectors import legalize, vectorizer
from ast_tools.compiler.normalize.expand import erase_fork

LoopTest = Callable[[ir.Loop], object]
Action = Callable[[ir.Function, ir.Loop], ir.Function]
Found = TypeVar("Found", bound=ir.Statement)


def check_marks(function: ir.Function) -> ir.Function:
    """Stage arrays, and then refuse or guard each loop that is jammed or vectorized."""
    function = ir.run_stage(unswitch_flattened, function)
    function = _expand_all(
        function, lambda x: x.staged, storage.stage_first_array, inner_first=False
    )
    for has_mark, check in ((_is_jammed, jam.check), (lambda x: x.vectorized, legalize.check)):
        for at in range(len(_find_loops(function, has_mark))):
            function = ir.run_stage(check, function, _find_loops(function, has_mark)[at])
    return function


def check_new_marks(function: ir.Function, before: ir.Function) -> None:
    """Raise the likely refusals of `expand_marks` for the loops that have changed since `before`.

    This leaves out the lowerings that seldom refuse, and all other loops.
    """
    old = set(ir.loops(before.body))

    if any(_needs_check(loop) for loop in ir.loops(function.body) if loop not in old):
        function = check_marks(ir.run_stage(word_loops.bit_slice_loops, function))
        _expand_all(function, _may_refuse_widening, vectorizer.vectorize_loop)


def _may_refuse_widening(loop: ir.Loop) -> bool:
    """A flattened body is long, and holds only what lanes can run, unless it carries a value."""
    mark = loop.vectorized
    return mark is not None and (not mark.min_trips or bool(flow.loop_carried(loop)))


def _needs_check(loop: ir.For) -> bool:
    return isinstance(loop, ir.Loop) and bool(loop.vectorized or loop.staged or _is_jammed(loop))


def lower_function(function: ir.Function) -> ir.Function:
    """Lower the function to plain loops, branches and statements, ready to be emitted."""
    function = ir.run_stage(apply_error_models, expand_marks(function))
    definitions = tuple(replace(d, body=_clean_up(d.body)) for d in function.definitions)
    return replace(function, body=_clean_up(function.body), definitions=definitions)


def expand_marks(function: ir.Function) -> ir.Function:
    """Expand every mark. This raises the same refusals as `lower_function`, at less cost."""
    if function.types is not None:
        function = trials.remove_inexact_trials(function)
        function = check_marks(ir.run_stage(word_loops.bit_slice_loops, function))
        function = ir.run_stage(reuse.hoist_allocations, function)
        function = guarding.remove_empty_guards(ir.run_stage(insert_assumptions, function))
        function = _expand_all(function, lambda loop: loop.vectorized, vectorizer.vectorize_loop)
        function = ir.run_stage(fork_join.prepare, function)
        function = ir.run_stage(guarding.expand_guards, trials.expand_trials(function))
    function = ir.run_stage(expansion.unroll_iterators, function)
    # Inside out: code is outlined after its inner loops are unrolled, and before outer ones are.
    while found := [s for s in ir.walk_rewritable(function.body) if _needs_unroll_or_outline(s)]:
        function = ir.run_stage(_unroll_or_outline, function, _innermost(found))
    return function


def _clean_up(block: ir.Block) -> ir.Block:
    """Remove redundant assumptions, and each `section` or `fork` that no step used."""
    block = ir.rewrite(ir.transform(block, _unwrap_section), erase_fork)
    return remove_redundant_assumptions(block)


def _needs_unroll_or_outline(statement: ir.Statement) -> bool:
    is_marked = isinstance(statement, ir.Loop) and (statement.unrolled or statement.mapped)
    return bool(is_marked or marks.launches(statement))


def _unroll_or_outline(function: ir.Function, statement: ir.Statement) -> ir.Function:
    if marks.launches(statement):
        return fork_join.outline_launches(function, statement)
    assert isinstance(statement, ir.Loop)
    expand = outline.outline_map if statement.mapped else expansion.unroll_loop
    return expand(function, statement)


def _innermost(found: list[Found]) -> Found:
    return next(s for s in found if sum(inner in found for inner in ir.walk([s])) == 1)


def _unwrap_section(statement: ir.Statement) -> ir.Block:
    if isinstance(statement, ir.Section):
        return ir.inherit_comments(statement, statement.body)
    return (statement,)


def _is_jammed(loop: ir.Loop) -> bool:
    return loop.unrolled is not None and loop.unrolled.jam


def _find_loops(function: ir.Function, has_mark: LoopTest) -> list[ir.Loop]:
    return [x for x in ir.loops(function.body) if isinstance(x, ir.Loop) and has_mark(x)]


def _expand_all(
    function: ir.Function, has_mark: LoopTest, action: Action, inner_first: bool = True
) -> ir.Function:
    """Apply an action, which must clear the mark, until no loop has that mark."""
    while found := _find_loops(function, has_mark):
        function = ir.run_stage(action, function, _innermost(found) if inner_first else found[0])
    return function
