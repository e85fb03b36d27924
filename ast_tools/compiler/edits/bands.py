"""This module finds bands of nested loops by name, and strip-mines their loops.

for i in range(n):      ->      for i_outer in range(0, n, 64):
                                    for i in range(i_outer, min(i_outer + 64, n)):

A band is held as a `chain`: a list of loops, each inside the one before. Here and in the other
edits, `summary` is the first line of the refusal that is raised if the edit cannot be made.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.integers import Level, evaluate
from ast_tools.compiler.edits.names import Names, find_loops, has_name, split_labels
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError, UntriedRemedy


def find_chains(block: Sequence[ir.Statement], names: Sequence[str]) -> list[list[ir.For]]:
    """Return each chain from an outermost named loop to an innermost named loop.

    The chains with the most named loops, and then the most loops inside their last, come first.
    """
    wanted = set(names)
    named = [x for x in ir.loops(block) if not wanted.isdisjoint(x.labels + x.aliases)]
    found = []
    for loop in named:
        if not any(inner in named for inner in ir.loops([loop])[1:]):
            around = [s for s, _ in ir.path_to(tuple(block), loop) if isinstance(s, ir.For)] + [
                loop
            ]
            found.append(around[min(at for at, s in enumerate(around) if s in named) :])
    found.sort(key=lambda chain: (-sum(x in named for x in chain), -len(ir.loops(chain[-1].body))))
    return found


def find_chain_per_nest(
    function: ir.Function, names: Sequence[str], step: object
) -> list[list[ir.For]]:
    """Return the best chain of each nest, in source order. Refuse a name that matches no loop."""
    for name in names:
        find_loops(function, name, step)  # This raises the refusal.
    kept: dict[ir.For, list[ir.For]] = {}
    for chain in find_chains(function.body, names):
        kept.setdefault(chain[0], chain)
    return sorted(kept.values(), key=lambda chain: chain[0].line)


def find_enclosing(function: ir.Function, loop: ir.For, name: str) -> ir.For | None:
    """Return the nearest loop called `name` whose body contains `loop`."""
    for owner, block in reversed(ir.path_to(function.body, loop)):
        if isinstance(owner, ir.For) and block is owner.body and has_name(owner, name):
            return owner
    return None


def positions_inside(function: ir.Function, inner: str, outer: str, step: object) -> list[int]:
    """Return the positions, among the loops called `inner`, of those inside one called `outer`."""
    find_loops(function, outer, step)  # This refuses a name that matches no loop.
    named = find_loops(function, inner, step)
    places = [at for at, loop in enumerate(named) if find_enclosing(function, loop, outer)]
    if not places:
        raise UnsupportedError(
            f"{step} needs loop `{inner}` to be inside loop `{outer}`",
            named[0].span,
            remedy="Name the inner loop first.",
        )
    return places


def chain_ending_at(function: ir.Function, last: ir.For, length: int) -> list[ir.For]:
    """Find a chain again by its last loop, after an edit has replaced the loops around it."""
    return [*(s for s in function.ancestors(last) if isinstance(s, ir.For)), last][-length:]


def select_by_name(loop: ir.For, sizes: Sequence[tuple[str, object]]) -> object | None:
    return next((size for name, size in sizes if has_name(loop, name)), None)


def build_nest(headers: Sequence[ir.Loop], body: ir.Block) -> ir.Loop:
    for header in reversed(headers):
        body = (replace(header, body=body),)
    assert isinstance(body[0], ir.Loop)
    return body[0]


def level_of(loop: ir.Loop) -> Level:
    """Describe a loop with invariant bounds to the solver. Its variable is the index symbol."""
    return Level(loop, next(evaluate(loop.index).symbols()), *map(evaluate, loop.bounds))


def covering_range(
    loop: ir.Loop, around: Sequence[ir.Loop], summary: str, aligned: bool = True
) -> tuple[ast.expr, ast.expr]:
    """Return a start and a stop that cover the loop's range in every iteration of `around`.

    If `aligned`, each index of the loop must be a whole number of steps from that start.
    """
    variables = {outer.variable for outer in around}
    ends = []
    for bound, is_stop in ((loop.start, False), (loop.stop, True)):
        if not syntax.names_read(bound, loop.step) & variables:
            ends.append(bound)
            continue
        levels, rising = [level_of(outer) for outer in around], (loop.stride or 0) > 0
        found = extremes.extreme(evaluate(bound), levels, highest=is_stop == rising)
        usable = loop.stride and (is_stop or abs(loop.stride) == 1 or not aligned)
        if found is None or not usable or not extremes.is_computable(found):
            raise irregular_range_error(loop, summary)
        if syntax.names_read(found.node()) & variables:
            raise irregular_range_error(loop, summary)
        ends.append(found.node())
    return ends[0], ends[1]


def irregular_range_error(loop: ir.For, summary: str) -> UnsupportedError:
    return UnsupportedError(
        summary,
        loop.span,
        f"The range of `{loop.name}` changes within the nest in a way that cannot be turned round.",
        "Use a constant step, and bounds that add up multiples of the outer indices.",
    )


def strip_mine(
    loop: ir.Loop, size: ast.expr, around: Sequence[ir.Loop], names: Names, summary: str
) -> tuple[ir.Loop, ir.Loop]:
    """Return the loop over tiles, which can stand outside `around`, and the loop within a tile."""
    start, stop = covering_range(loop, around, summary, aligned=False)
    step = syntax.times(size, loop.step)
    outer = ir.Loop(
        ir.index_target(names.new(f"{loop.name}_outer")), start, stop, step,
        body=(), labels=split_labels(loop, "outer"), role="tiles", origins=loop.origins,
        span=loop.span, line=loop.line,
    )  # fmt: skip
    first: ast.expr = outer.index
    end = syntax.add(first, step)
    if loop.stride is None:
        text = "min(end, stop) if step > 0 else max(end, stop)"
        end = syntax.expression(text, end=end, stop=loop.stop, step=loop.step)
        return outer, replace(label_as_inner(loop), start=first, stop=end)
    early, late = ("min", "max") if loop.stride > 0 else ("max", "min")
    end = syntax.call(syntax.expression(early), end, loop.stop, type=syntax.INT64)
    if start is not loop.start:
        sign = 1 if loop.stride > 0 else -1
        lag = (evaluate(loop.start) - evaluate(start)) * sign % abs(loop.stride)
        first = (evaluate(first) + lag * sign).node()
        first = syntax.call(syntax.expression(late), first, loop.start, type=syntax.INT64)
    return outer, replace(label_as_inner(loop), start=first, stop=end)


def label_as_inner(loop: ir.Loop) -> ir.Loop:
    return replace(
        loop, labels=split_labels(loop, "inner"), role="tile", aliases=loop.labels + loop.aliases
    )


def is_rectangular(chain: Sequence[ir.Loop]) -> bool:
    bounds = [bound for loop in chain for bound in loop.bounds]
    return not syntax.names_read(*bounds) & {loop.variable for loop in chain}


def require_invariant(chain: Sequence[ir.Loop], summary: str) -> None:
    """Refuse a chain whose bounds depend on anything that it assigns, except outer indices."""
    changed = flow.assigned(chain[:1])
    for loop in chain:
        if not all(
            flow.is_invariant(b, changed) and not evaluate(b).is_opaque for b in loop.bounds
        ):
            raise irregular_range_error(loop, summary)
        changed.discard(loop.variable)


def require_permutable(
    nest: Nest, chain: Sequence[ir.Loop], reversal: Reversal, summary: str
) -> tuple[ir.Guard, ...]:
    """Return the guards under which a perfect nest may reorder its iterations, or refuse."""
    live = flow.live_after(nest.function, chain[0])
    if is_rectangular(chain):  # The last iteration is the same in any order.
        live -= flow.assigned_first(chain[-1].body)
    scalars.require_order_free(nest, chain[0], summary, live)
    scalars.require_order_free(nest, chain[-1], summary, set())
    outer, inner = chain[0].name, chain[-1].name
    remedy = UntriedRemedy(
        f'Skew the inner loop by the outer one first, as in skew("{inner}", "{outer}").'
    )
    early = scalars.skipped_reads(nest.function, chain[-1].body, flow.loop_carried(chain[-1]))
    return nest.require_legal(reversal, summary, remedy) + nest.speculation_guards(early, summary)
