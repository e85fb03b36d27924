"""A search runs on threads speculatively, in rounds that grow, so that an early match costs little.

`edits.searches` has split the body into the probe, which decides whether to stop, and the work:

i_rest = 0
while i_rest < i_last:
    i_end = i_found = min(i_rest + i_rest // 2 + 64, i_last)
    for i in range(i_rest, i_end):  # on threads, which merge `i_found` by min
        ...  # the probe
    i_rest = i_found
    if i_found != i_end:
        break
for i in range(i_rest):  # on threads
    ...  # the work
for i in range(i_rest, n):
    ...  # the original body
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.combinators.plans import Plan
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.edits import searches
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.lowering.masks import is_slow
from ast_tools.compiler.lowering.threads.builder import Size, build_map

FIRST_ROUND = 64  # iterations in the first round, which has just one if the probe is slow


def map_search(
    search: searches.Search, size: Size, run: str, summary: str
) -> tuple[ir.Function, ir.Loop | None]:
    """Map the probe. Return the function, and the loop over any work, which is not yet mapped."""
    loop, found = search.loop, search.found
    assert loop.stride
    rest, last, end = (
        syntax.name(search.names.new(f"{loop.variable}_{role}"), INT64)
        for role in ("rest", "last", "end")
    )
    early, late, before = ("min", "max", "<") if loop.stride > 0 else ("max", "min", ">")
    fold = Fold(early, INT64)

    def keep_earliest(statement: ir.Statement) -> ir.Block:
        """Assign `found` as a reduction, so that a part's later tiles do not overwrite it."""
        node = statement.leaves[0] if isinstance(statement, ir.Simple) else None
        if isinstance(node, ast.Assign) and syntax.is_same(node.targets[0], found):
            return (ir.assign(found, fold.combine(found, loop.index)),)
        return (statement,)

    def sub_loop(start: ast.expr | None, stop: ast.expr, body: ir.Block) -> ir.Loop:
        """Return a loop over a sub-range. Clamping to the original bounds helps the analysis."""
        first = expression(f"{late}(a, b)", a=start, b=loop.start) if start else loop.start
        stop = expression(f"{early}(a, b)", a=stop, b=loop.stop)
        new = replace(loop, start=first, stop=stop, body=body, orelse=(), comments=())
        return ir.clone((new,))[0]  # type: ignore[return-value]

    is_heavy = any(map(is_slow, ir.nodes(search.probe))) or ir.loops(search.probe)
    done = syntax.subtract(rest, loop.start)
    more = expression(
        "done // twice + first",
        done=done,
        twice=2 * loop.stride,
        first=1 if is_heavy else FIRST_ROUND,
    )
    probe = sub_loop(rest, end, ir.transform(search.probe, keep_earliest))
    work = sub_loop(None, rest, search.work) if search.work else None
    one_round = (
        ir.from_template(
            f"end = {early}(a + b, last)",
            end=end,
            a=rest,
            b=syntax.times(more, loop.step),
            last=last,
        ),
        ir.assign(found, end),
        probe,
        ir.assign(rest, found),
        ir.If(expression("a != b", a=found, b=end), (ir.Simple(ast.Break()),)),
    )
    new = [
        replace(ir.assign(rest, loop.start), comments=loop.comments, line=loop.line),
        ir.assign(last, search.before_last()),
        ir.While(expression(f"a {before} b", a=rest, b=last), one_round, line=loop.line),
        *([work] if work else []),
        *search.rest(rest),
    ]
    function = search.function.replace_statements([loop], new)
    plan = Plan([kinds.VariableReduction(found, fold, fold.neutral)])
    return build_map(Nest(function, [probe]), [probe], {probe: size}, plan, run, summary), work
