"""Checking and expanding the marks that steps left on loops, in a fixed order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ast_tools import ir
from ast_tools.frontend.probes import without_fork
from ast_tools.transforms import guarding, jam, outline, stage, unroll, vectorize
from ast_tools.transforms.assume import assumed

Action = Callable[[ir.Function, ir.Loop], ir.Function]


def checked(function: ir.Function) -> ir.Function:
    """Stage arrays, and refuse or guard the loops whose iterations are to run together."""
    function = _each(function, lambda loop: loop.staged, stage.expanded, inner_first=False)
    for marked, check in ((_is_jammed, jam.checked), (lambda x: x.vectorized, vectorize.checked)):
        for at in range(len(_marked(function, marked))):
            function = check(function, _marked(function, marked)[at])
    return function


def finished(function: ir.Function) -> ir.Function:
    """A function of plain loops, branches and statements, ready to be emitted."""
    if function.types is not None:
        function = guarding.without_idle_guards(assumed(checked(function)))
        function = _each(function, lambda loop: loop.vectorized, vectorize.expanded)
        function = guarding.spelt_out(function)
    # A mapped loop is cut out before a loop round it is copied, and after those inside it are.
    function = _each(function, lambda loop: loop.unrolled or loop.mapped, _written_out)
    body = ir.transform(function.body, _without_section)
    return replace(function, body=ir.rewrite(body, without_fork))


def _written_out(function: ir.Function, loop: ir.Loop) -> ir.Function:
    return (outline.outlined if loop.mapped else unroll.expanded)(function, loop)


def _without_section(statement: ir.Statement) -> ir.Block:
    return (
        ir.in_place_of(statement, statement.body)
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
        ready = (x for x in found if not any(inner in found for inner in ir.loops([x])[1:]))
        function = action(function, next(ready) if inner_first else found[0])
    return function
