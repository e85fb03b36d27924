"""Checking and expanding the marks that steps left on statements, in a fixed order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ast_tools.compiler import ir
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.lowering import outline
from ast_tools.compiler.lowering.assume import assumed, without_repeats
from ast_tools.compiler.lowering.error_models import apply_error_models
from ast_tools.compiler.lowering.lanes import forms, lane_loops
from ast_tools.compiler.lowering.sections import joining, marks
from ast_tools.compiler.lowering.staging import holders
from ast_tools.compiler.lowering.unrolling import jam, unrolled
from ast_tools.compiler.lowering.words import word_loops
from ast_tools.compiler.normalize.expand import erase_fork

Action = Callable[[ir.Function, ir.Loop], ir.Function]
Found = TypeVar("Found", bound=ir.Statement)


def checked(function: ir.Function) -> ir.Function:
    """Stage arrays, and refuse or guard the loops whose iterations are to run together."""
    function = _each(function, lambda loop: loop.staged, holders.expanded, inner_first=False)
    for marked, check in ((_is_jammed, jam.checked), (lambda x: x.vectorized, forms.check)):
        for at in range(len(_marked(function, marked))):
            function = ir.run_stage(check, function, _marked(function, marked)[at])
    return function


def finished(function: ir.Function) -> ir.Function:
    """A function of plain loops, branches and statements, ready to be emitted."""
    function = ir.run_stage(apply_error_models, lowered(function))
    definitions = tuple(replace(made, body=_tidied(made.body)) for made in function.definitions)
    return replace(function, body=_tidied(function.body), definitions=definitions)


def lowered(function: ir.Function) -> ir.Function:
    """With every mark expanded. It refuses just where `finished` does."""
    if function.types is not None:
        function = checked(ir.run_stage(word_loops.in_words, function))
        function = guarding.remove_empty_guards(ir.run_stage(assumed, function))
        function = _each(function, lambda loop: loop.vectorized, lane_loops.expanded)
        function = ir.run_stage(guarding.expand_guards, ir.run_stage(joining.prepared, function))
    function = ir.run_stage(unrolled.uncounted, function)
    # Code is cut out before a loop round it is copied, and after those inside it are.
    while found := [s for s in ir.walk_rewritable(function.body) if _is_unwritten(s)]:
        function = ir.run_stage(_written_out, function, _innermost(found))
    return function


def _tidied(block: ir.Block) -> ir.Block:
    """Without the markers that no step took up."""
    return without_repeats(ir.rewrite(ir.transform(block, _without_section), erase_fork))


def _is_unwritten(statement: ir.Statement) -> bool:
    copied_or_cut = isinstance(statement, ir.Loop) and (statement.unrolled or statement.mapped)
    return bool(copied_or_cut or marks.launches(statement))


def _written_out(function: ir.Function, statement: ir.Statement) -> ir.Function:
    if marks.launches(statement):
        return joining.outlined(function, statement)
    assert isinstance(statement, ir.Loop)
    return (outline.outlined if statement.mapped else unrolled.expanded)(function, statement)


def _innermost(found: list[Found]) -> Found:
    return next(s for s in found if sum(inner in found for inner in ir.walk([s])) == 1)


def _without_section(statement: ir.Statement) -> ir.Block:
    return (
        ir.inherit_comments(statement, statement.body)
        if isinstance(statement, ir.Section)
        else (statement,)
    )


def _is_jammed(loop: ir.Loop) -> bool:
    return loop.unrolled is not None and loop.unrolled.jam


def _marked(function: ir.Function, marked: Callable[[ir.Loop], object]) -> list[ir.Loop]:
    return [loop for loop in ir.loops(function.body) if isinstance(loop, ir.Loop) and marked(loop)]


def _each(
    function: ir.Function,
    marked: Callable[[ir.Loop], object],
    action: Action,
    inner_first: bool = True,
) -> ir.Function:
    """Apply an action, which clears the mark, until no loop has it."""
    while found := _marked(function, marked):
        function = ir.run_stage(action, function, _innermost(found) if inner_first else found[0])
    return function
