"""This module holds what the steps that tile a series of sweeps share: guards, loops and threads.

Those steps prove that their tiles are independent, so they mark the loop without `tile_map`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.dependences.stages import StatementGraph
from ast_tools.compiler.edits import series
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NONE, STRING

# Returns the guards under which no exception can show the order of these statements, or refuses.
OrderCheck = Callable[[ir.Function, ir.Block], Sequence[ir.Guard]]


def frame(variable: str, bounds: Sequence[syntax.Piece], body: Iterable[ir.Statement]) -> ir.Loop:
    """Return a loop that moves the window of rows. `bounds` are the arguments of `range`."""
    loop = replace(ir.range_loop(variable, bounds[0], bounds[1], body), role="frame")
    return replace(loop, step=syntax.to_node(bounds[2])) if bounds[2:] else loop


def overlap_guards(
    graph: StatementGraph, bases: Iterable[Base], same: Callable[[Base, Base], bool] | None = None
) -> list[ir.Guard]:
    """Return guards that each written array is apart from the others, or is the `same` view."""
    function, guards = graph.function, []
    bases = sorted(bases, key=lambda base: (graph.array_of(base) not in graph.written, base.name))
    for base in bases:
        if graph.array_of(base) in graph.written and aliases.may_overlap_itself(function, base):
            guards.append(aliases.self_overlap_guard(base))
    for one, other in combinations(bases, 2):
        if graph.array_of(one) in graph.written and aliases.may_overlap(function, one, other):
            is_swapped = graph.array_of(one) == graph.array_of(other)
            if not is_swapped and series.are_related(function, one.name, other.name):
                statement = next(x for x in graph.stages if any(a.base == one for a in x.accesses))
                cause = f"`{one.label}` and `{other.label}` may be views of one array."
                raise graph.refuse(statement.statement, cause)
            guards.append(aliases.overlap_guard(one, other, bool(same and same(one, other))))
    assumed = dict.fromkeys(graph.effects.assumptions)
    guards += [
        ir.Guard(fails.node(), why) for fails, why in assumed if graph.nest.is_possible(fails)
    ]
    return [replace(guard, silent=True) for guard in guards]


def map_tiles(
    loop: ir.Loop,
    counts: tuple[ast.expr, ast.expr],
    work: ast.expr,
    partials: Sequence[ir.Partial],
    unaliased: Collection[str],
    names: Names,
) -> ir.Block:
    """Put a loop over tiles on threads. `counts` holds its tiles, and the most parts to make."""
    tiles, parts = names.new("tiles"), names.new("parts")
    texts = (syntax.copy_with(ast.Constant(name), type=STRING) for name in sorted(unaliased))
    hot = ir.Simple(ast.Expr(syntax.call(syntax.runtime("threads.hot"), *texts, type=NONE)))
    partials = (ir.Partial((hot,)), *(partial for partial in partials if partial.children))
    mark = ir.Mapped("may", 1, names.new("part"), parts, tiles, work, False, partials, {})
    most = syntax.expression("max(min(a, b), 1)", a=syntax.name(tiles, syntax.INT64), b=counts[1])
    return ir.assign(tiles, counts[0]), ir.assign(parts, most), replace(loop, mapped=mark)
