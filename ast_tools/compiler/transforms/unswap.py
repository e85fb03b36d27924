"""The `unswap` step unrolls a double-buffered loop, and renames the buffers to remove the swap.

for t in range(steps):          for t_cycle in range(steps // 2):
    v[1:] = u[:-1]       ->         v[1:] = u[:-1]
    u, v = v, u                     u[1:] = v[:-1]
                                for t in range(steps // 2 * 2, steps):
                                    ...  # as it was

Each name then means one array throughout, which dependence analysis needs.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import copies, guarding, prepare
from ast_tools.compiler.edits.buffers import find_moves
from ast_tools.compiler.edits.index_sets import copy_subrange, prepare_split
from ast_tools.compiler.edits.names import Names, find_loops
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import UnsupportedError

_MAX_PERIOD = 6


@dataclass(frozen=True)
class Unswap:
    """Unroll a loop by the period of its swap.

    A call whose buffers total less than `least_bytes` runs every iteration in the remainder loop.
    """

    loop: str
    least_bytes: int = 0

    def __str__(self) -> str:
        return format_step("unswap", self.loop, least_bytes=self.least_bytes)

    def apply(self, function: ir.Function) -> ir.Function:
        for loop in find_loops(function, self.loop, self)[::-1]:
            function = self.unroll(function, loop)
        return function

    def unroll(self, function: ir.Function, old: ir.For) -> ir.Function:
        summary = f"{self} cannot write out loop `{old.name}`"
        scalars.forbid_jumps(old, summary)
        before, loop = prepare_split(function, old, summary)
        body, bindings = find_swap(function, old)
        visible = copies.needs_assignment(old, loop.target, flow.live_after(function, old))
        if not bindings or visible or loop.target is not getattr(old, "target", None):
            raise UnsupportedError(
                summary,
                old.span,
                "It does not end by swapping arrays of one type, or its index is needed after it.",
                "End its body with `u, v = v, u`, and assign those names nowhere else in it.",
            )
        body = prepare.insert_casts(function, body, flow.assigned(body))
        names, period = Names.at(function, old), len(bindings)
        cycles = syntax.name(names.new(f"{old.name}_cycles"), syntax.INT64)
        count = syntax.expression("a // b", a=copies.trip_count(loop), b=period)
        if self.least_bytes:
            sizes = [syntax.expression("a.nbytes", a=name) for name in bindings[0].values()]
            total = reduce(syntax.add, sizes)
            count = syntax.expression("a if b >= c else 0", a=count, b=total, c=self.least_bytes)
        whole = ir.range_loop(names.new(f"{old.name}_cycle"), 0, cycles, ())
        first = evaluate(loop.start) + evaluate(whole.index) * period
        phases = [
            replace(loop, body=ir.substitute(body, {**binding, loop.variable: (first + at).node()}))
            for at, binding in enumerate(bindings)
        ]
        later = [copy_subrange(phase, "turn", str(at)) for at, phase in enumerate(phases[1:], 2)]
        body = tuple(statement for phase in (phases[0], *later) for statement in phase.blocks[0])
        new = [
            *before,
            ir.assign(cycles, syntax.copy_with(count, type=syntax.INT64)),
            replace(whole, body=body, labels=old.labels, origins=old.origins, span=old.span),
            copy_subrange(
                loop, "rest", start=(evaluate(loop.start) + evaluate(cycles) * period).node()
            ),
            *loop.orelse,
        ]
        function = guarding.add_guards(function, [old]).replace_statements(
            [old], ir.inherit_comments(old, new)
        )
        return function.record(
            decisions.Transformed(old.place, f"written out {period} times, with no swap")
        )


def find_swap(function: ir.Function, loop: ir.For) -> tuple[ir.Block, list[dict[str, ast.expr]]]:
    """Return the body without its closing swap, and the renaming for each iteration of a period.

    The list is empty if the loop does not end in a swap that can be removed.
    """
    at = len(loop.body)
    while at and find_moves(loop.body[at - 1]):
        at -= 1
    body, sources = loop.body[:at], dict[str, ast.Name]()
    for statement in loop.body[at:]:
        sources |= {
            name: sources.get(node.id, node) for name, node in find_moves(statement).items()
        }
    swapped = {node.id: node for node in sources.values()}
    spare = sources.keys() - swapped.keys()  # as in `t = u; u = v; v = t`
    kinds = {kind for name in sources for kind in (function.types or {}).get(name, ())}
    if (
        [kind.kind for kind in kinds] != ["array"]
        or {sources[name].id for name in swapped if name in sources} != swapped.keys()
        or sources.keys() & flow.assigned(body)
        or spare
        & (flow.read(body) | flow.live_after(function, loop) | flow.upward_exposed(loop.orelse))
        or any(isinstance(node, syntax.FUNCTIONS) for node in ir.nodes(function.body))
    ):
        return body, []
    phases: list[dict[str, ast.expr]] = [dict(sorted(swapped.items()))]
    while (phase := {name: phases[-1][sources[name].id] for name in swapped}) != phases[0]:
        phases.append(phase)
    return body, phases if 1 < len(phases) <= _MAX_PERIOD else []
