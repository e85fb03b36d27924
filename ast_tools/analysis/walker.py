"""Running statements on symbols in place of values, to collect their accesses."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, integers, updates
from ast_tools.analysis.accesses import Effects, Obstacle
from ast_tools.analysis.affine import Affine, at_most
from ast_tools.analysis.evaluator import Evaluator, Items, Value, Views, views_in
from ast_tools.analysis.integers import Level, Test
from ast_tools.analysis.views import Base, View


def effects_of(function: ir.Function, block: Sequence[ir.Statement]) -> Effects:
    """Variables that the block reads before it assigns them are its parameters and its bases."""
    walker = Walker(function)
    walker.block(tuple(block))
    return walker.effects


class Walker(Evaluator):
    def block(self, block: ir.Block) -> None:
        for statement in block:
            if not self.stack:
                self.statement = statement
            self.update = updates.match(statement) or self.update
            self.run(statement)
            if self.update and not any(self.update.target is n for n in self.contested):
                self.update = None

    def run(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Simple):
            self.simple(statement.node)
        elif isinstance(statement, ir.If):
            held, self.contested = self.contested, [self.update.target] if self.update else []
            self.branch(integers.tested(statement.test, self.operand), statement)
            self.contested = held
        elif isinstance(statement, ir.For | ir.While):
            self.loop(statement)
        elif isinstance(statement, ir.Guarded) and statement.guards:
            self.branch(Test(), statement)
        else:
            self.block(statement.blocks[0])

    def operand(self, node: ast.expr) -> Value:
        # Later operands of a test may be skipped.
        with self.uncertainly():
            value = self.value(node)
            self.touch(value, node)
        return value

    def branch(self, test: Test, statement: ir.Statement) -> None:
        before = self.variables, self.reached, self.certain
        ends = []
        for block, condition in zip(statement.blocks, (test.true, test.false), strict=True):
            self.variables, self.reached = dict(before[0]), before[1] & condition
            self.certain = before[2] and test.exact
            self.block(block)
            if not flow.leaves_early(block):
                ends.append((self.variables, self.reached, self.certain))
        if len(ends) == 1:
            self.variables, self.reached, self.certain = ends[0]
            return
        self.variables, self.reached = dict(before[0]), before[1]
        self.certain = before[2] and not any(flow.jumps([statement]))
        for name in flow.assigned([statement]) if ends else ():
            options = [variables.get(name) or self.outer(name) for variables, *_ in ends]
            self.variables[name] = self.either(options)

    def loop(self, loop: ir.For | ir.While) -> None:
        bounds = [Affine.of(0), integers.unknown(), Affine.of(1)]
        item: Value = None
        if isinstance(loop, ir.Loop):
            bounds = [self.integer(bound) for bound in loop.bounds]
        elif isinstance(loop, ir.Each):
            items = self.value(loop.iterable)
            self.touch(items, loop.iterable)
            item = Views(tuple(view.blurred for view in views_in(items)))
            fact = syntax.type_of(loop.iterable)
            if fact and fact.name.startswith("iter") or fact and "generator" in fact.name:
                self.touch(items, loop.iterable, writes=True)
        index = loop.index if isinstance(loop, ir.Loop) and not self.stack else None
        level = self.effects.levels[loop] = Level(loop, integers.variable(index), *bounds)
        with self.repeating(loop, level):
            if isinstance(loop, ir.While):
                self.reached &= integers.tested(loop.test, self.operand).true
            else:
                assert isinstance(loop, ir.Loop | ir.Each)
                self.assign(loop.target, level.index if isinstance(loop, ir.Loop) else item)
            self.block(loop.body)
        with self.uncertainly():
            self.branch(Test(), ir.If(syntax.literal(True), loop.orelse))

    @contextmanager
    def repeating(self, loop: ir.For | ir.While, level: Level) -> Iterator[None]:
        """Forget what the loop assigns, both on entering it and on leaving it."""
        saved = self.levels, self.reached, self.certain, self.pools
        changed = flow.assigned([loop])
        feeding = self.feeding(loop, changed & self.mutable_names())
        sources = [self.variables.get(name) or self.outer(name) for name in sorted(feeding)]
        lasting = Views(tuple(dict.fromkeys(v.blurred for s in sources for v in views_in(s))))
        carried = self.feeding(loop, flow.carried(loop) & self.mutable_names())
        if carried:
            pool = Base(f"`{min(carried)}`", None, None, len(self.levels), id(level))
            self.pools = {**dict.fromkeys(carried, pool), **self.pools}
            lasting = Views((*lasting.views, *(View.of(self.pools[name]) for name in carried)))
        self.forget(changed, lasting)
        self.levels = (*self.levels, level)
        jumps = list(flow.jumps(loop.body))
        self.certain &= level.is_exact and all(isinstance(j, ast.Continue) for j in jumps)
        if not isinstance(loop, ir.Loop):
            self.reached &= at_most(0, level.index)
        first = len(self.made)
        yield
        self.levels, self.reached, self.certain, self.pools = saved
        self.certain &= not any(isinstance(jump, ast.Return) for jump in jumps)
        self.forget(changed, Views((*lasting.views, *map(View.of, self.made[first:]))))

    def forget(self, names: set[str], memory: Views) -> None:
        mutable = self.mutable_names()
        for name in names:
            blurred = Views(tuple(view.blurred for view in memory.views))
            self.variables[name] = blurred if name in mutable else integers.unknown()

    def feeding(self, loop: ir.Statement, names: set[str]) -> set[str]:
        """These variables, and those whose arrays the loop may assign to them."""
        mutable = self.mutable_names()
        flows = [
            (flow.assigned([s]) if isinstance(s, ir.Simple) else set(syntax.binds(s.leaves[0])), s)
            for s in ir.walk([loop])
            if s.leaves
        ]
        found = set(names)
        while True:
            leaves = [leaf for targets, s in flows if targets & found for leaf in s.leaves]
            more = {read.id for leaf in leaves for read in _escaping(leaf)} & mutable
            more |= {name for leaf in leaves for name in flow.binds(leaf)} & mutable
            if more <= found:
                return found
            found |= more

    def simple(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Assign):
            targets = {name for target in node.targets for name in syntax.binds(target)}
            held, self.pool = (
                self.pool,
                next((self.pools[n] for n in targets & {*self.pools}), self.pool),
            )
            value = self.value(node.value)
            self.pool = held
            for target in node.targets:
                self.assign(target, value)
        elif isinstance(node, ast.AugAssign):
            self.augment(node)
        elif isinstance(node, ast.Return):
            value = self.value(node.value) if node.value else None
            self.returned.append(value)
        elif isinstance(node, ast.Expr | ast.Assert | ast.Raise):
            for part in integers.operands(node):  # type: ignore[arg-type]
                self.touch(self.value(part), part)
        elif not isinstance(node, ast.Pass | ast.Break | ast.Continue):
            kind = {ast.FunctionDef: "def", ast.Delete: "del"}.get(type(node), type(node).__name__)
            cause = f"The analysis does not follow a `{kind.lower()}` statement."
            self.effects.obstacles.append(Obstacle(node, cause))
            self.forget(set(syntax.binds(node)), Views(()))

    def augment(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name) and not flow.in_place(node):
            result = ast.BinOp(syntax.loaded(target), node.op, node.value)
            self.variables[target.id] = self.value(
                syntax.noted(result, fact=syntax.type_of(node), written=None)
            )
            return
        place = self.value(target) if isinstance(target, ast.Name) else self.place(target)
        operand = self.value(node.value)
        self.touch(operand, node.value)
        self.touch(place, target)
        self.touch(place, target, writes=True)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            fact = syntax.type_of(target)
            if fact and fact.is_integer and not isinstance(value, Affine):
                value = integers.unknown()
            lost = fact and fact.is_immutable and isinstance(value, Views)
            self.variables[target.id] = Views(()) if value is None or lost else value
        elif isinstance(target, ast.Tuple | ast.List):
            matched = isinstance(value, Items) and len(value.items) == len(target.elts)
            if not matched:
                self.touch(value, target)
            for at, item in enumerate(target.elts):
                inside = Views(tuple(view.blurred for view in views_in(value)))
                self.assign(item, value.items[at] if matched else inside)  # type: ignore[union-attr]
        elif isinstance(target, ast.Subscript | ast.Attribute):
            place = self.place(target)
            self.touch(value, target)
            self.keep(place, value, target)
            owner = syntax.type_of(target.value)
            if (
                owner
                and owner.kind == "list"
                and isinstance(getattr(target, "slice", 0), ast.Slice)
            ):
                place = Views(tuple(replace(View.of(v.base), axes=None) for v in views_in(place)))
            self.touch(place, target, writes=True)
        else:
            self.effects.obstacles.append(Obstacle(target, "The analysis does not follow `*`."))

    def inline(self, helper: ir.Function, arguments: dict[str, Value]) -> Value:
        saved = self.function, self.variables, self.returned, self.reached, self.certain
        held = self.update, self.pools, self.contested
        self.function, self.variables, self.returned = helper, arguments, []
        self.update, self.pools, self.contested = None, {}, []
        self.block(helper.body)
        results = self.returned
        self.function, self.variables, self.returned, self.reached, self.certain = saved
        self.update, self.pools, self.contested = held
        if len(results) == 1 and helper.body and isinstance(helper.body[-1], ir.Simple):
            if isinstance(helper.body[-1].node, ast.Return):
                return results[0]
        # These may speak of loops that have ended.
        return Views(tuple(View.of(v.base).blurred for r in results for v in views_in(r)))


def _escaping(node: ast.AST) -> Iterator[ast.Name]:
    """The variables whose memory the value of `node` may share."""
    fact = syntax.type_of(node) if isinstance(node, ast.expr) else None
    if fact and fact.is_immutable or isinstance(node, ast.BinOp) and fact and fact.kind == "array":
        return
    if isinstance(node, ast.Name):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _escaping(child)
