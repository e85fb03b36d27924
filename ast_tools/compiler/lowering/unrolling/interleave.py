"""This module does the "jam" of unroll-and-jam: it fuses the inner loops of a body's copies.

Each copy gets its own variables, except for those that are equal in all copies. Where the copies'
inner ranges differ, only the common range is fused. `jam.py` has an example, and checks legality.
"""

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
from ast_tools.compiler.ir.syntax import calls_runtime
from ast_tools.compiler.lowering.vectors.marks import Remainder
from ast_tools.errors import UnsupportedError


def has_loops(statement: ir.Statement) -> bool:
    return any(isinstance(inner, ir.For | ir.While) for inner in ir.walk([statement]))


def jam_copies(loop: ir.Loop, offsets: list[ast.expr], names: Names, live: set[str]) -> ir.Block:
    """Return the body of one batch, with a copy for each index in `offsets`.

    `live` holds the variables that are read after the loop.
    """
    private = flow.assigned(loop.body) - flow.loop_carried(loop)
    shared = _uniform_variables(loop, private)
    versions = []
    for at, offset in enumerate(offsets):
        # The last copy keeps the user's names, whose values may be read after the loop.
        own = sorted(private - shared) if at < len(offsets) - 1 else []
        renamed = {name: syntax.name(names.new(f"{name}_{at}")) for name in own}
        copy = ir.substitute(loop.body, {loop.variable: offset, **renamed})
        versions.append(ir.clone_uncommented(copy) if at else copy)
    jammer = _Jammer(shared, flow.assigned([s for copy in versions for s in copy]), names)
    stop = syntax.add(loop.index, syntax.times(len(offsets), loop.step))
    row = ir.index_target(names.new(f"{loop.variable}_row"))
    for at, statement in enumerate(loop.body):
        later = live | flow.upward_exposed(loop.orelse) | flow.upward_exposed(loop.body[at + 1 :])
        passed = flow.upward_exposed([statement]) | flow.assigned([statement]) & later
        if statement.blocks and not passed & (private - shared):
            body = ir.substitute((statement,), {loop.variable: syntax.as_load(row)})
            jammer.rolled[versions[0][at]] = ir.Loop(row, loop.index, stop, loop.step, body=body)
    body = jammer.merge(versions)
    if not jammer.has_fused and any(map(has_loops, loop.body)):
        raise UnsupportedError(
            f"unroll_by cannot jam loop `{loop.name}`",
            loop.span,
            "The copies of its inner loop have no range in common that is known beforehand.",
            "Leave out jam=True.",
        )
    return body


def _uniform_variables(loop: ir.Loop, private: set[str]) -> set[str]:
    """Return the variables that have the same value in every copy."""
    shared = {name for name in private if _is_scoped(loop.body, name)}
    while True:
        differing = flow.assigned([loop]) - shared
        lost = {
            name
            for statement in ir.walk(loop.body)
            if isinstance(statement, ir.Simple) and not _is_uniform(statement.node, differing)
            for name in flow.assigned([statement])
        }
        if not lost & shared:
            return shared
        shared -= lost


def _is_scoped(block: ir.Block, name: str) -> bool:
    """Whether each read of `name` is inside the block or loop of the one assignment it sees."""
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


def _is_uniform(node: ast.AST, differing: set[str]) -> bool:
    """Whether the node is equal in all copies: it reads no memory, and nothing in `differing`."""
    if isinstance(node, ast.expr) and flow.is_invariant(node, differing):
        return True
    if isinstance(node, ast.Call):
        pure = calls_runtime(node, "lanes", "splat") or syntax.is_call_to(
            node, len, range, min, max
        )
        scalar = all(type_.is_number for type_ in filter(None, map(syntax.type_of, node.args)))
        return pure and scalar and all(_is_uniform(part, differing) for part in node.args)
    if isinstance(node, ast.Assign):
        return [type(t) for t in node.targets] == [ast.Name] and _is_uniform(node.value, differing)
    type_ = syntax.type_of(node)
    if isinstance(node, ast.BinOp | ast.Compare) and type_ and type_.is_number:
        return all(_is_uniform(part, differing) for part in integers.operands(node))
    return False


def _replace_call(text: str, name: ast.expr, node: ast.AST) -> ast.AST | None:
    return syntax.clone(name) if isinstance(node, ast.Call) and syntax.key(node) == text else None


class _Jammer:
    def __init__(self, shared: set[str], changed: set[str], names: Names) -> None:
        self.shared, self.differing, self.names = shared, changed - shared, names
        self.has_fused = False
        # A statement that neither takes nor leaves a variable of one copy can run in a loop over
        # the copies, which is less code. That serves a remainder, and iterations that do not fuse.
        self.rolled: dict[ir.Statement, ir.Loop] = {}

    def merge(self, versions: Sequence[ir.Block]) -> ir.Block:
        """Merge the copies of a block. An assignment to shared variables is kept only once."""
        result: list[ir.Statement] = []
        pending: list[list[ir.Statement]] = [[] for _ in versions]
        for peers in zip(*versions, strict=True):
            if fused := self.fuse_nests(peers) if has_loops(peers[0]) else self.roll(peers):
                result += [*self.concatenate(pending), *fused]
                pending = [[] for _ in versions]
                continue
            assigned = flow.assigned([peers[0]]) if isinstance(peers[0], ir.Simple) else None
            needed = peers[:1] if assigned and assigned <= self.shared else peers
            for run, peer in zip(pending, needed, strict=False):
                run.append(peer)
        return (*result, *self.concatenate(pending))

    def roll(self, peers: Sequence[ir.Statement]) -> ir.Block:
        """Return one remainder for all the copies of a vectorized loop, or else nothing."""
        first, rolled = peers[0], self.rolled.get(peers[0])
        if not (rolled and isinstance(first, ir.If) and syntax.mark_of(first.test, Remainder)):
            return ()
        if not all(syntax.is_same(first.test, peer.leaves[0]) for peer in peers):
            return (rolled,)
        return (replace(first, body=(replace(rolled, body=rolled.body[0].blocks[0]),)),)

    def concatenate(self, runs: list[list[ir.Statement]]) -> ir.Block:
        """Concatenate the copies' loop-free statements, loading each common vector only once."""
        block = tuple(statement for run in runs for statement in run)
        nodes = list(ir.nodes(block))
        stores = any(isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) for n in nodes)
        calls = [n for n in nodes if type(n) is ast.Call and not calls_runtime(n, "load", "lanes")]
        unknown = [n for n in calls if calls_runtime(n, "store") or syntax.info(n.func).source]
        if stores or unknown or not all(isinstance(statement, ir.Simple) for statement in block):
            return block
        changing = self.differing | flow.assigned(block)
        loads = [n for n in nodes if calls_runtime(n, "load")]
        loads = [load for load in loads if not syntax.names_read(load) & changing]
        for text, load in {syntax.key(load): load for load in loads}.items():
            assert isinstance(load, ast.Call)
            stem = getattr(load.args[0], "id", "row").removesuffix("_staged")
            name = syntax.name(self.names.new(f"{stem}_lanes"), syntax.type_of(load))
            at = next(at for at, s in enumerate(block) if text in syntax.key(s.leaves[0]))
            rest = ir.rewrite(block[at:], partial(_replace_call, text, name))
            block = (*block[:at], ir.assign(name, load), *rest)
        return block

    def fuse_nests(self, peers: Sequence[ir.Statement]) -> ir.Block:
        """Fuse the copies of a statement that contains loops, or else leave them in sequence."""
        first = peers[0]
        same_header = all(
            syntax.is_same(mine, theirs) and _is_uniform(mine, self.differing)
            for peer in peers
            for mine, theirs in zip(first.leaves, peer.leaves, strict=True)
        )
        if isinstance(first, ir.If) and same_header:
            body, orelse = (self.merge([peer.blocks[at] for peer in peers]) for at in (0, 1))
            return (replace(first, body=body, orelse=orelse),)
        loops = [peer for peer in peers if isinstance(peer, ir.Loop)]
        if not loops or loops[0].variable not in self.shared or loops[0].orelse:
            return tuple(peers)
        same_step = all(syntax.is_same(loop.step, loops[0].step) for loop in loops)
        if any(flow.jumps(loops[0].body)) or not same_step:
            return tuple(peers)
        if same_header:
            return (self.fuse(loops),)
        changed = flow.assigned(loops)
        invariant = all(flow.is_invariant(x, changed) for loop in loops for x in loop.bounds)
        narrow = any(syntax.type_of(x) != syntax.INT64 for x in loops[0].leaves)
        if invariant and loops[0].stride and not narrow:
            return self.fuse_overlap(loops)
        return tuple(peers)

    def fuse(self, loops: list[ir.Loop], **bounds: ast.expr) -> ir.Loop:
        self.has_fused = True
        return replace(loops[0], body=self.merge([loop.body for loop in loops]), **bounds)  # type: ignore[arg-type]

    def fuse_overlap(self, loops: list[ir.Loop]) -> ir.Block:
        """Fuse loops over their common range. Each runs alone before and after that range."""
        first = loops[0]
        late, early = ("max", "min") if (first.stride or 0) > 0 else ("min", "max")

        def extreme(function: str, bounds: list[ast.expr]) -> ast.expr:
            return apply_op(function, map(integers.evaluate, bounds)).node()

        starts, stops = [loop.start for loop in loops], [loop.stop for loop in loops]
        if first.is_masked:
            return (self.fuse(loops, start=extreme(early, starts), stop=extreme(late, stops)),)
        aligned = all(syntax.is_same(start, first.start) for start in starts)
        if not aligned and abs(first.stride or 0) != 1:
            return tuple(loops)
        opening, closing = (self.names.new(f"{first.variable}_{end}") for end in ("from", "to"))
        start = first.start if aligned else syntax.name(opening, syntax.INT64)
        middle = replace(first, start=start, stop=extreme(early, stops))
        end = syntax.add(start, syntax.times(copies.trip_count(middle), first.step))
        rolled = self.rolled.get(first)
        alone = [x for x in rolled.body if isinstance(x, ir.Loop)] if rolled else loops
        heads = [] if aligned else [replace(x, stop=extreme(early, [x.stop, start])) for x in alone]
        tails = [replace(loop, start=syntax.name(closing, syntax.INT64)) for loop in alone]
        if rolled:
            heads, tails = ([replace(rolled, body=(x,)) for x in ends] for ends in (heads, tails))
        return (
            *([] if aligned else [ir.assign(opening, extreme(late, starts))]),
            ir.assign(closing, end),
            *ir.clone_uncommented(tuple(heads)),
            self.fuse(loops, start=start, stop=syntax.name(closing, syntax.INT64)),
            *ir.clone_uncommented(tuple(tails)),
        )
