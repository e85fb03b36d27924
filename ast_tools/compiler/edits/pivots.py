"""Index-set splitting at a pivot: the one iteration that writes what all the others read.

for j in range(n):                      for j_side in range(2):
    d[j] = min(d[j], d[k] + w[j])  ->       for j in (those before k, and then those after it):
                                                d[j] = min(d[j], d[k] + w[j])
                                            if j_side == 0:
                                                ...  # iteration k, as it was

The order stays, and the iterations of one side no longer depend on each other.
"""

from __future__ import annotations

from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.edits.index_sets import copy_subrange, prepare_split
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64


def find_pivot(function: ir.Function, loop: ir.For) -> Affine | None:
    """Return the one iteration whose write hits an element that every iteration reads, if any."""
    if not isinstance(loop, ir.Loop) or loop.stride != 1:
        return None
    nest = Nest(function, [loop])
    level, found = nest.effects.levels[loop], set[Affine]()
    for accesses in nest.by_base.values():
        for write in (access for access in accesses if access.writes):
            for read in (access for access in accesses if not access.writes):
                for moving, fixed in zip(write.index, read.index, strict=False):
                    point = fixed.value - moving.value + level.index
                    if moving.value.slope(level.symbol) == 1 and not fixed.value.varies:
                        found.add(point)
    known = all(not s.varies and s.node is not None for point in found for s in point.symbols())
    return found.pop() if len(found) == 1 and known else None


def split_at_pivot(
    function: ir.Function, old: ir.For, summary: str
) -> tuple[ir.Function, ir.Loop] | None:
    """Return the new function and its loop over one side, or None if there is no pivot."""
    point = find_pivot(function, old)
    if point is None or old.orelse:
        return None
    function = guarding.add_guards(function, [old])
    before, loop = prepare_split(function, old, summary)
    if syntax.names_read(point.node()) & flow.assigned([loop]):
        return None
    names, start, stop = Names.at(function, old), evaluate(loop.start), evaluate(loop.stop)
    names.taken |= flow.assigned([*before, loop])
    side, low, high = (
        syntax.name(names.new(f"{loop.variable}_{role}"), INT64) for role in ("side", "low", "high")
    )
    after = point + 1
    ends = (
        ir.from_template("x = b if side else a", x=low, a=loop.start, b=after.node(), side=side),
        ir.from_template("x = b if side else a", x=high, a=point.node(), b=loop.stop, side=side),
    )
    inner = replace(
        loop,
        start=apply_op("max", [start, evaluate(low)]).node(),
        stop=apply_op("min", [stop, evaluate(high)]).node(),
        facts=(*loop.facts, expression("i != k", i=loop.index, k=point.node())),
        comments=(),
    )
    first, end = apply_op("max", [start, point]), apply_op("min", [stop, after])
    alone = copy_subrange(loop, "edge", start=first.node(), stop=end.node())
    sides = ir.range_loop(
        side.id, 0, 2, [*ends, inner, ir.If(expression("s == 0", s=side), (alone,))]
    )
    *hoisted, sides = ir.clone(ir.inherit_comments(old, [*before, replace(sides, role="edge")]))  # type: ignore[assignment]
    function = function.replace_statements([old], [*hoisted, sides])
    text = f"iteration {syntax.key(point.node())} runs apart, between those before and after it"
    return function.record(decisions.Transformed(old.place, text)), sides.body[2]  # type: ignore[return-value]
