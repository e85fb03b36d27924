"""Writing out the copies of a jammed loop's body, with their inner loops merged."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import apply_op
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError


def has_loops(statement: ir.Statement) -> bool:
    return any(isinstance(inner, ir.For | ir.While) for inner in ir.walk([statement]))


def interleaved(loop: ir.Loop, offsets: list[ast.expr], names: Names) -> ir.Block:
    """The body of one batch."""
    private = flow.assigned(loop.body) - flow.loop_carried(loop)
    shared = _shared(loop, private)
    versions = []
    for at, offset in enumerate(offsets):
        # The last copy keeps the user's names, whose values may be read after the loop.
        own = sorted(private - shared) if at < len(offsets) - 1 else []
        renamed = {name: syntax.name(names.new(f"{name}_{at}")) for name in own}
        copy = ir.substitute(loop.body, {loop.variable: offset, **renamed})
        versions.append(ir.clone_uncommented(copy) if at else copy)
    jammer = _Jammer(shared, flow.assigned([s for copy in versions for s in copy]), names)
    if len(loop.body) == 1 and isinstance(loop.body[0], ir.Loop):
        stop = syntax.add(loop.index, syntax.times(len(offsets), loop.step))
        row = ir.index_target(names.new(f"{loop.variable}_row"))
        body = ir.substitute(loop.body, {loop.variable: syntax.loaded(row)})
        jammer.rolled[versions[0][0]] = ir.Loop(row, loop.index, stop, loop.step, body=body)
    body = jammer.blocks(versions)
    if not jammer.fused and any(map(has_loops, loop.body)):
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
        if name in syntax.names_read(*statement.leaves):
            return False
        if any(name in flow.rebound_names(leaf) for leaf in statement.leaves):
            if isinstance(statement, ir.Simple):
                return name not in flow.assigned(block[:at] + block[at + 1 :])
            if not isinstance(statement, ir.Loop) or name in flow.assigned(statement.body):
                return False
            if not _is_scoped(statement.orelse, name):
                return False
        elif not all(_is_scoped(inner, name) for inner in statement.blocks):
            return False
    return True


def _is_constant(node: ast.AST, differing: set[str]) -> bool:
    """Does it read no memory and none of these variables?"""
    if isinstance(node, ast.expr) and flow.is_invariant(node, differing):
        return True
    if isinstance(node, ast.Call):
        callee = syntax.bound_to(node.func)
        pure = getattr(callee, "name", "") in ("lanes", "splat") or syntax.calls(
            node, len, range, min, max
        )
        sized = [
            type_ for part in node.args if (type_ := syntax.type_of(part)) and not type_.is_number
        ]
        return pure and not sized and all(_is_constant(part, differing) for part in node.args)
    if isinstance(node, ast.Assign):
        return [type(t) for t in node.targets] == [ast.Name] and _is_constant(node.value, differing)
    type_ = syntax.type_of(node)
    if isinstance(node, ast.BinOp | ast.Compare) and type_ and type_.is_number:
        return all(_is_constant(part, differing) for part in integers.operands(node))
    return False


def _is_runtime(node: ast.AST, *names: str) -> bool:
    callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
    return isinstance(callee, syntax.Import) and callee.name in names


def _in_place_of(text: str, name: ast.expr, node: ast.AST) -> ast.AST | None:
    return syntax.clone(name) if isinstance(node, ast.Call) and syntax.key(node) == text else None


class _Jammer:
    def __init__(self, shared: set[str], changed: set[str], names: Names) -> None:
        self.shared, self.differing, self.names = shared, changed - shared, names
        self.fused = False
        # For a loop that is the whole body, a loop over its copies, which is shorter than they are.
        self.rolled: dict[ir.Statement, ir.Loop] = {}

    def blocks(self, versions: Sequence[ir.Block]) -> ir.Block:
        result: list[ir.Statement] = []
        pending: list[list[ir.Statement]] = [[] for _ in versions]
        for twins in zip(*versions, strict=True):
            if has_loops(twins[0]):
                result += [*self.together(pending), *self.nests(twins)]
                pending = [[] for _ in versions]
                continue
            made = flow.assigned([twins[0]]) if isinstance(twins[0], ir.Simple) else None
            for run, twin in zip(
                pending[: 1 if made and made <= self.shared else None], twins, strict=False
            ):
                run.append(twin)
        return (*result, *self.together(pending))

    def together(self, runs: list[list[ir.Statement]]) -> ir.Block:
        """One copy's statements after another's, with a name for each vector that all load."""
        block = tuple(statement for run in runs for statement in run)
        nodes = list(ir.nodes(block))
        stores = any(isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) for n in nodes)
        calls = [
            n for n in nodes if isinstance(n, ast.Call) and not _is_runtime(n, "load", "lanes")
        ]
        unknown = [n for n in calls if _is_runtime(n, "store") or syntax.info(n.func).written]
        if stores or unknown or not all(isinstance(statement, ir.Simple) for statement in block):
            return block
        changing = self.differing | flow.assigned(block)
        loads = [n for n in nodes if _is_runtime(n, "load") and not syntax.names_read(n) & changing]
        for text, load in {syntax.key(load): load for load in loads}.items():
            assert isinstance(load, ast.Call)
            stem = getattr(load.args[0], "id", "row").removesuffix("_staged")
            name = syntax.name(self.names.new(f"{stem}_lanes"), syntax.type_of(load))
            at = next(at for at, s in enumerate(block) if text in syntax.key(s.leaves[0]))
            rest = ir.rewrite(block[at:], partial(_in_place_of, text, name))
            block = (*block[:at], ir.assign(name, load), *rest)
        return block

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
        invariant = all(
            flow.is_invariant(bound, changed) for loop in loops for bound in loop.bounds
        )
        narrow = any(syntax.type_of(x) != syntax.INT64 for x in loops[0].leaves)
        return (
            self.staggered(loops) if invariant and loops[0].stride and not narrow else tuple(twins)
        )

    def common(self, loops: list[ir.Loop], **bounds: ast.expr) -> ir.Loop:
        self.fused = True
        return replace(loops[0], body=self.blocks([loop.body for loop in loops]), **bounds)  # type: ignore[arg-type]

    def staggered(self, loops: list[ir.Loop]) -> ir.Block:
        """Copies whose ranges differ run alone until all have started, and once one has ended."""
        first = loops[0]
        late, early = ("max", "min") if (first.stride or 0) > 0 else ("min", "max")

        def extreme(function: str, bounds: list[ast.expr]) -> ast.expr:
            return apply_op(function, map(integers.evaluate, bounds)).node()

        starts, stops = [loop.start for loop in loops], [loop.stop for loop in loops]
        if first.masked:
            return (self.common(loops, start=extreme(early, starts), stop=extreme(late, stops)),)
        level = all(syntax.same(start, first.start) for start in starts)
        if not level and abs(first.stride or 0) != 1:
            return tuple(loops)
        opening, closing = (self.names.new(f"{first.variable}_{end}") for end in ("from", "to"))
        start = first.start if level else syntax.name(opening, syntax.INT64)
        middle = replace(first, start=start, stop=extreme(early, stops))
        end = syntax.add(start, syntax.times(copies.trip_count(middle), first.step))
        rolled = self.rolled.get(first)
        alone = [x for x in rolled.body if isinstance(x, ir.Loop)] if rolled else loops
        heads = [] if level else [replace(x, stop=extreme(early, [x.stop, start])) for x in alone]
        tails = [replace(loop, start=syntax.name(closing, syntax.INT64)) for loop in alone]
        if rolled:
            heads, tails = ([replace(rolled, body=(x,)) for x in ends] for ends in (heads, tails))
        return (
            *([] if level else [ir.assign(opening, extreme(late, starts))]),
            ir.assign(closing, end),
            *ir.clone_uncommented(tuple(heads)),
            self.common(loops, start=start, stop=syntax.name(closing, syntax.INT64)),
            *ir.clone_uncommented(tuple(tails)),
        )
