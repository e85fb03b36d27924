"""Unroll-and-jam: the copies of an outer loop's body share its inner loops.

for i in range(m):                  for i in range(0, m, 2):
    for j in range(n):       ->         for j in range(n):
        y[j] += a[i, j]                     y[j] += a[i, j]
                                            y[j] += a[i + 1, j]
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from ast_tools import ir, syntax
from ast_tools.analysis import flow, integers, scalars
from ast_tools.analysis.affine import applied
from ast_tools.analysis.lockstep import in_lockstep
from ast_tools.errors import UnsupportedError
from ast_tools.transforms import copies, guarding, prepare
from ast_tools.transforms.names import Names


def checked(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Refuse, or put the loop under the guards that jamming needs."""
    mark = loop.unrolled
    assert mark is not None
    summary = f"unroll_by cannot jam loop `{loop.name}`"
    prepare.require_unmapped(loop, summary)
    scalars.forbid_jumps(loop, summary)
    runs = _runs(loop.body)
    nest, upset = in_lockstep(
        function, loop, mark.factor, lambda a, b: runs[b.statement] < runs[a.statement]
    )
    carried = flow.carried(loop)
    for name in sorted(carried):
        fold = scalars.folded(function, loop.body, name)
        free = fold is not None and (fold.is_exact or fold.regroups and mark.reassociate)
        holders = [s for s in loop.body if scalars.mentions((s,), name)]
        straight = len({runs[s] for s in holders}) == 1 and not any(map(_has_loops, holders))
        if not (free or straight):
            remedy = "Pass reassociate=True to let a float sum be regrouped, or leave out jam=True."
            raise scalars.carried_error(nest, loop, name, summary, remedy)
    live = flow.live_after(function, loop) | flow.exposed(loop.orelse)
    for name in sorted(flow.assigned([loop]) & live - carried - flow.always_assigned(loop.body)):
        raise UnsupportedError(
            summary,
            syntax.span_of(scalars.mentions((loop,), name)[0]),
            f"`{name}` is read after the loop, and each copy would have its own.",
            "Give it a new value after the loop, or leave out jam=True.",
        )
    guards = nest.require(upset, summary, "Skew the inner loop first, or leave out jam=True.")
    return guarding.guarded(function, nest.block, guards)


def _has_loops(statement: ir.Statement) -> bool:
    return any(isinstance(inner, ir.For | ir.While) for inner in ir.walk([statement]))


def _runs(body: ir.Block) -> dict[ir.Statement, int]:
    """Number the stretches between loops. Within one, each copy finishes before the next starts."""
    numbers, found = count(), {}

    def visit(block: ir.Block) -> None:
        current = next(numbers)
        for statement in block:
            if not _has_loops(statement):
                found.update(dict.fromkeys(ir.walk([statement]), current))
                continue
            found[statement] = next(numbers)
            for inner in statement.blocks:
                visit(inner)
            current = next(numbers)

    visit(body)
    return found


def jammed(function: ir.Function, loop: ir.Loop, offsets: list[ast.expr], names: Names) -> ir.Block:
    """The body of one batch."""
    private = flow.assigned(loop.body) - flow.carried(loop)
    shared = _shared(loop, private)
    versions = []
    for at, offset in enumerate(offsets):
        # The last copy keeps the user's names, whose values may be read after the loop.
        own = sorted(private - shared) if at < len(offsets) - 1 else []
        renamed = {name: syntax.name(names.new(f"{name}_{at}")) for name in own}
        copy = ir.substitute(loop.body, {loop.variable: offset, **renamed})
        versions.append(ir.without_comments(copy) if at else copy)
    jammer = _Jammer(shared, flow.assigned([s for copy in versions for s in copy]), names)
    body = jammer.blocks(versions)
    if not jammer.fused and any(map(_has_loops, loop.body)):
        raise UnsupportedError(
            f"unroll_by cannot jam loop `{loop.name}`",
            loop.span,
            "The copies of its inner loop have no range in common that is known beforehand.",
            "Leave out jam=True.",
        )
    return body


def _shared(loop: ir.Loop, private: set[str]) -> set[str]:
    """The variables that have the same value in every copy."""
    shared = {name for name in private if _is_scoped(loop.body, name)}
    while True:
        differing = flow.assigned([loop]) - shared
        lost = {
            name
            for statement in ir.walk(loop.body)
            if isinstance(statement, ir.Simple) and not _is_constant(statement.node, differing)
            for name in flow.assigned([statement])
        }
        if not lost & shared:
            return shared
        shared -= lost


def _is_scoped(block: ir.Block, name: str) -> bool:
    """Is each read in the block, or the loop, that holds the one assignment which it sees?"""
    for at, statement in enumerate(block):
        if name in syntax.variables(*statement.leaves):
            return False
        if any(name in flow.binds(leaf) for leaf in statement.leaves):
            if isinstance(statement, ir.Simple):
                return name not in flow.assigned(block[at + 1 :])
            if not isinstance(statement, ir.Loop) or name in flow.assigned(statement.body):
                return False
            if not _is_scoped(statement.orelse, name):
                return False
        elif not all(_is_scoped(inner, name) for inner in statement.blocks):
            return False
    return True


def _is_constant(node: ast.AST, differing: set[str]) -> bool:
    """Does it read no memory and none of these variables?"""
    if isinstance(node, ast.expr) and flow.is_settled(node, differing):
        return True
    if isinstance(node, ast.Call):
        callee = syntax.bound_to(node.func)
        pure = getattr(callee, "name", "") in ("lanes", "splat") or syntax.calls(
            node, len, range, min, max
        )
        sized = [
            fact for part in node.args if (fact := syntax.type_of(part)) and not fact.is_number
        ]
        return pure and not sized and all(_is_constant(part, differing) for part in node.args)
    if isinstance(node, ast.Assign):
        return [type(t) for t in node.targets] == [ast.Name] and _is_constant(node.value, differing)
    fact = syntax.type_of(node)
    if isinstance(node, ast.BinOp | ast.Compare) and (fact is None or fact.is_number):
        return all(_is_constant(part, differing) for part in integers.operands(node))
    return False


class _Jammer:
    def __init__(self, shared: set[str], changed: set[str], names: Names) -> None:
        self.shared, self.differing, self.names = shared, changed - shared, names
        self.fused = False

    def blocks(self, versions: Sequence[ir.Block]) -> ir.Block:
        result: list[ir.Statement] = []
        pending: list[list[ir.Statement]] = [[] for _ in versions]
        for twins in zip(*versions, strict=True):
            if _has_loops(twins[0]):
                result += [statement for run in pending for statement in run] + [*self.nests(twins)]
                pending = [[] for _ in versions]
                continue
            made = flow.assigned([twins[0]]) if isinstance(twins[0], ir.Simple) else None
            for run, twin in zip(
                pending[: 1 if made and made <= self.shared else None], twins, strict=False
            ):
                run.append(twin)
        return (*result, *(statement for run in pending for statement in run))

    def nests(self, twins: Sequence[ir.Statement]) -> ir.Block:
        first = twins[0]
        agreed = all(
            syntax.same(mine, theirs) and _is_constant(mine, self.differing)
            for twin in twins
            for mine, theirs in zip(first.leaves, twin.leaves, strict=True)
        )
        if isinstance(first, ir.If) and agreed:
            body, orelse = (self.blocks([twin.blocks[at] for twin in twins]) for at in (0, 1))
            return (replace(first, body=body, orelse=orelse),)
        loops = [twin for twin in twins if isinstance(twin, ir.Loop)]
        if not loops or loops[0].variable not in self.shared or loops[0].orelse:
            return tuple(twins)
        if any(flow.jumps(loops[0].body)) or not all(
            syntax.same(x.step, loops[0].step) for x in loops
        ):
            return tuple(twins)
        if agreed:
            return (self.common(loops),)
        changed = flow.assigned(loops)
        settled = all(flow.is_settled(bound, changed) for loop in loops for bound in loop.bounds)
        narrow = any(syntax.type_of(x) not in (None, syntax.INT64) for x in loops[0].leaves)
        return self.staggered(loops) if settled and loops[0].stride and not narrow else tuple(twins)

    def common(self, loops: list[ir.Loop], **bounds: ast.expr) -> ir.Loop:
        self.fused = True
        return replace(loops[0], body=self.blocks([loop.body for loop in loops]), **bounds)  # type: ignore[arg-type]

    def staggered(self, loops: list[ir.Loop]) -> ir.Block:
        """Copies whose ranges differ run alone until all have started, and once one has ended."""
        first = loops[0]
        late, early = ("max", "min") if (first.stride or 0) > 0 else ("min", "max")

        def extreme(function: str, bounds: list[ast.expr]) -> ast.expr:
            return applied(function, map(integers.evaluate, bounds)).node()

        starts, stops = [loop.start for loop in loops], [loop.stop for loop in loops]
        if first.masked:
            return (self.common(loops, start=extreme(early, starts), stop=extreme(late, stops)),)
        level = all(syntax.same(start, first.start) for start in starts)
        if not level and abs(first.stride or 0) != 1:
            return tuple(loops)
        opening, closing = (self.names.new(f"{first.variable}_{end}") for end in ("from", "to"))
        start = first.start if level else syntax.name(opening)
        middle = replace(first, start=start, stop=extreme(early, stops))
        end = syntax.add(start, syntax.times(copies.trip_count(middle), first.step))
        heads = [] if level else [replace(x, stop=extreme(early, [x.stop, start])) for x in loops]
        tails = [replace(loop, start=syntax.name(closing)) for loop in loops]
        return (
            *([] if level else [ir.assign(opening, extreme(late, starts))]),
            ir.assign(closing, end),
            *ir.without_comments(tuple(heads)),
            self.common(loops, start=start, stop=syntax.name(closing)),
            *ir.without_comments(tuple(tails)),
        )
