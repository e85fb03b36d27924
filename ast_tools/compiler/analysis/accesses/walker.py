"""`Walker` executes statements symbolically, to collect the memory accesses that they make."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.calls import Caller
from ast_tools.compiler.analysis.accesses.counting import filling_store, induction_step, upper_bound
from ast_tools.compiler.analysis.accesses.evaluator import is_identity_test
from ast_tools.compiler.analysis.accesses.records import Effects, Fill
from ast_tools.compiler.analysis.accesses.values import Items, Value, Views, inside, join, views_in
from ast_tools.compiler.analysis.accesses.views import Base, View
from ast_tools.compiler.analysis.effects import objects, updates
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op
from ast_tools.compiler.analysis.ranges.integers import BranchFacts, Level
from ast_tools.compiler.ir import syntax, verify
from ast_tools.compiler.ir.ranges import is_range, range_bounds
from ast_tools.host.environment import VERIFYING

_MUTABLE: WeakKeyDictionary[ir.Function, set[str]] = WeakKeyDictionary()


def effects_of(function: ir.Function, block: Sequence[ir.Statement]) -> Effects:
    """Return the block's effects, in terms of the variables that it reads before assigning them.

    The result is cached, so a caller must not change it.
    """
    if not block:
        return Effects()
    # The walk reads only these parts of the function, and they outlast most stages.
    context = function.types, function.members, function.names, function.options, function.helpers
    known, rest = _known_effects(block[0]), tuple(block[1:])
    if rest not in known or not all(map(operator.is_, known[rest][0], context)):
        known[rest] = context, _collect_effects(function, block)
    return known[rest][1]


@ir.cache_per_statement
def _known_effects(first: ir.Statement) -> dict[ir.Block, tuple[tuple[object, ...], Effects]]:
    """Return the table of blocks that start with this statement, by their other statements."""
    return {}


def _collect_effects(function: ir.Function, block: Sequence[ir.Statement]) -> Effects:
    if VERIFYING:
        verify.verify_elements(block)
    assigned: set[str] = set()
    while True:
        walker = Walker(function)
        walker.assigned_fields = assigned
        walker.block(tuple(block))
        if not walker.constant_fields & assigned:  # Walk again if a "constant" field was assigned.
            return walker.effects


class Walker(Caller):
    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.returned: list[Value] = []

    def block(self, block: ir.Block) -> None:
        if self.own_variables is None:
            self.own_variables = flow.assigned(block) - flow.upward_exposed(block)
        for statement in block:
            if not self.stack:
                self.statement = statement
            if self.update is None and (update := updates.match(statement)):
                self.run_update(statement, update)
            else:
                self.run(statement)

    def run_update(self, statement: ir.Statement, update: updates.Update) -> None:
        """Run a statement whose accesses to its own target are part of a reduction."""
        accesses, first = self.effects.accesses, len(self.effects.accesses)
        risky = any(may_raise(node, self.function.options) for node in update.skipped)
        self.update = None if risky else update
        self.run(statement)
        self.update = None
        if update.branches and any(
            a.writes and a.node not in update.running_nodes for a in accesses[first:]
        ):
            # The running value decides how often another write happens, so this is no reduction.
            accesses[first:] = [replace(access, fold=None) for access in accesses[first:]]

    def run(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Simple):
            self.simple(statement.node)
        elif isinstance(statement, ir.If):
            self.run_if(statement)
        elif isinstance(statement, ir.For | ir.While):
            self.loop(statement)
        elif isinstance(statement, ir.Guarded) and statement.guards:
            self.branch(BranchFacts(), statement)
        else:
            self.block(statement.blocks[0])

    def operand(self, node: ast.expr) -> Value:
        # Later operands of a test may be skipped.
        with self.conditionally():
            value = self.value(node)
            self.touch(value, node)
        return value

    def run_if(self, statement: ir.If) -> None:
        values: dict[ast.expr, Value] = {}

        def as_data(node: ast.expr) -> Value:
            value = values.get(node) or self.flags.get(node) or self.literal(node)
            if not isinstance(value, Affine):
                return None
            return value.substitute(lambda symbol: replace(symbol, opaque=False))

        def operand(node: ast.expr) -> Value:
            values[node] = None if node in identities else self.operand(node)
            return values[node]

        identities = set(_compared_by_identity(statement.test))
        test = integers.evaluate_test(statement.test, operand)
        on_data = None if test.exact else integers.evaluate_test(statement.test, as_data)
        self.branch(test, statement, on_data)

    @staticmethod
    def literal(node: ast.expr) -> Value:
        return None if (value := syntax.integer_of(node)) is None else Affine.of(value)

    def branch(
        self, test: BranchFacts, statement: ir.Statement, on_data: BranchFacts | None = None
    ) -> None:
        """Run both arms. `on_data` is the condition on array contents, which `reached` omits."""
        before, tests = (self.variables, self.reached, self.certain), self.tests
        ends = []
        for block, side in zip(statement.blocks, ("true", "false"), strict=True):
            self.variables, self.reached = dict(before[0]), before[1] & getattr(test, side)
            self.certain = before[2] and test.exact
            self.tests = (*tests, getattr(on_data, side)) if on_data else tests
            self.block(block)
            if not flow.always_exits(block):
                ends.append((self.variables, self.reached, self.certain, self.tests))
        if len(ends) == 1:
            self.variables, self.reached, self.certain, self.tests = ends[0]
            if not statement.blocks[1] and not any(flow.jumps([statement])):
                self.certain = before[2]  # An `if bad: raise` is treated like an `assert`.
            return
        self.variables, self.reached, self.tests = dict(before[0]), before[1], tests
        self.certain = before[2] and not any(flow.jumps([statement]))
        for name in flow.assigned([statement]) if ends else ():
            options = [variables.get(name) or self.entry_value(name) for variables, *_ in ends]
            self.variables[name] = join(options)

    def loop(self, loop: ir.For | ir.While) -> None:
        bounds = [Affine.of(0), integers.unknown(), Affine.of(1)]
        item: Value = None
        if isinstance(loop, ir.Loop):
            bounds = [self.integer(bound) for bound in loop.bounds]
        elif isinstance(loop, ir.ForEach):
            item = self.item_of(loop.iterable)
        counter = None
        if isinstance(loop, ir.While) and (counted := upper_bound(loop)):
            if isinstance(first := self.variables.get(counted[0]), Affine):
                counter, bounds[:2] = counted[0], (first, self.integer(counted[1]))
        index = loop.index if isinstance(loop, ir.Loop) and not self.stack else None
        level = self.effects.levels[loop] = Level(loop, integers.fresh_index(index), *bounds)
        inductions, filling = self.induction_variables(loop, level), self.find_fill_counters(loop)
        with self.inside_loop(loop, level):
            for name, (first, step) in inductions.items():
                self.variables[name] = first + (level.index - level.start) * step
            if counter:
                self.variables[counter] = level.index
            if isinstance(loop, ir.While):
                self.reached &= integers.evaluate_test(loop.test, self.operand).true
            else:
                assert isinstance(loop, ir.Loop | ir.ForEach)
                self.assign(loop.target, level.index if isinstance(loop, ir.Loop) else item)
            for fact in loop.facts if isinstance(loop, ir.Loop) else ():
                # A fact such as `i != k` is added, because the loop's bounds cannot express it.
                if isinstance(fact, ast.Compare) and isinstance(fact.ops[0], ast.NotEq):
                    self.reached &= integers.evaluate_test(fact, self.operand).true
            self.block(loop.body)
        for name, (first, step) in inductions.items():
            self.variables[name] = (
                first + apply_op("max", [level.stop - level.start, Affine()]) * step
            )
        for name, view in filling.items():
            if name not in inductions and isinstance(stop := self.variables[name], Affine):
                self.effects.fills.append(Fill(view.base, view.coordinates(), stop))
        with self.conditionally():
            self.branch(BranchFacts(), ir.If(syntax.literal(True), loop.orelse))

    def item_of(self, iterable: ast.expr) -> Value:
        """Return a value that stands for any item of the iterable."""
        if isinstance(iterable, ast.Call) and objects.is_literal_unroll(iterable):
            iterable = iterable.args[0]
        items = self.value(iterable)
        if type(items) is Items and items.items:
            return join(list(items.items))
        self.touch(items, iterable)
        return inside(items)

    def find_fill_counters(self, loop: ir.For | ir.While) -> dict[str, View]:
        """Return the counters with which the loop fills buffers, each with its first element."""
        found = {}
        for name in flow.loop_carried(loop):
            first = self.variables.get(name)
            if isinstance(first, Affine) and (store := filling_store(loop, name)):
                views = views_in(self.place(store))
                if len(views) == 1 and views[0].axes == () and views[0].is_exact:
                    if first.value is not None and views[0].coordinates()[-1].value == first:
                        found[name] = views[0]
        return found

    def induction_variables(
        self, loop: ir.For | ir.While, level: Level
    ) -> dict[str, tuple[Affine, int]]:
        """Return each variable that grows by a constant, with its first value and its step."""
        if not isinstance(loop, ir.Loop) or level.step.value != 1:
            return {}
        # The walked statements must set the first value, or its formula would be the name itself.
        known = {name: self.variables.get(name) for name in flow.loop_carried(loop)}
        return {
            name: (first, step)
            for name, first in known.items()
            if isinstance(first, Affine) and (step := induction_step(loop, name))
        }

    @contextmanager
    def inside_loop(self, loop: ir.For | ir.While, level: Level) -> Iterator[None]:
        """Forget what the loop assigns, both on entering it and on leaving it."""
        saved = self.levels, self.reached, self.certain, self.pools, self.tests
        changed = flow.assigned([loop])
        feeding = self.alias_sources(loop, changed & _mutable_names(self.function))
        sources = [self.variables.get(name) or self.entry_value(name) for name in sorted(feeding)]
        lasting = inside(*sources)
        carried = self.alias_sources(loop, flow.loop_carried(loop) & _mutable_names(self.function))
        if carried:
            pool = Base(f"`{min(carried)}`", None, None, len(self.levels), id(level))
            self.pools = {**dict.fromkeys(carried, pool), **self.pools}
            lasting = Views((*lasting.views, *(View.of(self.pools[name]) for name in carried)))
        self.forget(changed, lasting)
        self.levels = (*self.levels, level)
        jumps = list(flow.jumps(loop.body))
        self.certain &= isinstance(loop, ir.Loop) and all(type(j) is ast.Continue for j in jumps)
        first = len(self.allocations)
        yield
        self.levels, self.reached, self.certain, self.pools, self.tests = saved
        self.certain &= not any(isinstance(jump, ast.Return) for jump in jumps)
        self.forget(changed, Views((*lasting.views, *map(View.of, self.allocations[first:]))))

    def forget(self, names: set[str], memory: Views) -> None:
        mutable, blurred = _mutable_names(self.function), inside(memory)
        for name in names:
            self.variables[name] = blurred if name in mutable else integers.unknown()

    def alias_sources(self, loop: ir.Statement, names: set[str]) -> set[str]:
        """Return these variables, and those whose arrays the loop may assign to them."""
        if not names:
            return names
        mutable = _mutable_names(self.function)
        flows = [
            (
                flow.assigned([s])
                if isinstance(s, ir.Simple)
                else set(syntax.assigned_names(s.leaves[0])),
                s,
            )
            for s in ir.walk([loop])
            if s.leaves
        ]
        found = set(names)
        while True:
            leaves = [leaf for targets, s in flows if targets & found for leaf in s.leaves]
            more = {read.id for leaf in leaves for read in _aliased_names(leaf)} & mutable
            more |= {name for leaf in leaves for name in flow.rebound_names(leaf)} & mutable
            if more <= found:
                return found
            found |= more

    def simple(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Assign):
            targets = {name for target in node.targets for name in syntax.assigned_names(target)}
            first = len(self.allocations)
            value = self.value(node.value)
            for name in sorted(targets & {*self.pools})[:1]:
                value = _move_to_pool(value, self.allocations[first:], self.pools[name])
            for target in node.targets:
                self.assign(target, value)
        elif isinstance(node, ast.AugAssign):
            self.augment(node)
        elif isinstance(node, ast.Return):
            value = self.value(node.value) if node.value else None
            self.returned.append(value)
        elif isinstance(node, ast.Expr | ast.Assert | ast.Raise):
            if not isinstance(node, ast.Expr):
                self.effects.checks.append(node)
            for part in integers.operands(node):
                value = self.value(part)
                if not isinstance(node, ast.Expr):
                    self.touch(value, part)
        elif not isinstance(node, ast.Pass | ast.Break | ast.Continue):
            kind = {ast.FunctionDef: "def", ast.Delete: "del"}.get(type(node), type(node).__name__)
            self.add_obstacle(node, f"The analysis does not follow a `{kind.lower()}` statement.")
            self.forget(set(syntax.assigned_names(node)), Views(()))

    def augment(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Name) and not flow.is_in_place(node):
            result = ast.BinOp(syntax.as_load(target), node.op, node.value)
            self.variables[target.id] = self.value(
                syntax.copy_with(result, type=syntax.type_of(node))
            )
            return
        if isinstance(target, ast.Attribute):
            self.assigned_fields.add(target.attr)
        place = self.value(target) if isinstance(target, ast.Name) else self.place(target)
        operand = self.value(node.value)
        self.touch(operand, node.value)
        type_ = syntax.type_of(target)
        if type_ and type_.kind == "list":  # `+=` only appends; `*=` also reads the list.
            place = inside(place)
            self.check_escape(type_, None if type_.element.is_immutable else operand, node)
            if isinstance(node.op, ast.Add) and isinstance(target, ast.Name):
                self.touch(place, target, writes=True, appends=True)
                return
        self.touch(place, target)
        self.touch(place, target, writes=True)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            type_ = syntax.type_of(target)
            if type_ and type_.is_integer and not isinstance(value, Affine):
                value = integers.unknown()
            lost = type_ and type_.is_immutable and isinstance(value, Views)
            self.variables[target.id] = Views(()) if value is None or lost else value
        elif isinstance(target, ast.Tuple | ast.List):
            items = value.items if type(value) is Items else ()
            if len(items) != len(target.elts):
                self.touch(value, target)
                items = (inside(value),) * len(target.elts)
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part, item)
        elif isinstance(target, ast.Subscript | ast.Attribute):
            place = self.place(target)
            self.touch(value, target)
            owner = syntax.type_of(target.value)
            self.check_escape(owner and objects.strip_optional(owner), value, target)
            if isinstance(target, ast.Attribute):
                self.assign_field(target, place)
            sliced = isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
            if owner and owner.kind == "list" and sliced:  # This store may move every later item.
                place = Views(tuple(replace(View.of(v.base), axes=None) for v in views_in(place)))
            self.touch(place, target, writes=True)
        else:
            self.add_obstacle(target, "The analysis does not follow `*`.")

    def assign_field(self, target: ast.Attribute, place: Value) -> None:
        self.assigned_fields.add(target.attr)
        owner = syntax.type_of(target.value)
        fields = (
            dict(zip(objects.jitclass_fields(owner), owner.items, strict=False)) if owner else {}
        )
        if target.attr in fields and not fields[target.attr].is_immutable:
            if any(view.base.node for view in views_in(place)):
                cause = f"It points `{syntax.key(target)}` at other memory."
                remedy = "Copy into it with `[:] =`, or assign it afterwards."
                self.add_obstacle(target, cause, remedy)

    def comprehension(self, node: Any) -> Value:
        saved = dict(self.variables), self.reached, self.certain
        self.certain, result = False, self.allocate(node)
        for part in node.generators:
            if is_range(part.iter):
                bounds = map(self.integer, range_bounds(part.iter))
                # Its iterations are in no loop that a step can see, so its index counts as unknown.
                level = Level(ir.Statement(), next(integers.unknown().symbols()), *bounds)
                self.reached &= level.domain
                self.assign(part.target, level.index)
            else:
                self.assign(part.target, self.item_of(part.iter))
            for test in part.ifs:
                self.operand(test)  # This records the test's accesses.
        found = [self.operand(element) for element in integers.operands(node)]
        assigned = {name: self.variables[name] for name in syntax.assigned_names(node)}
        self.variables, self.reached, self.certain = saved
        self.variables.update({name: inside(value) for name, value in assigned.items()})
        return Views((*result.views, *inside(*found).views))

    def run_body(self, helper: ir.Function, arguments: dict[str, Value]) -> Value:
        saved = self.function, self.variables, self.returned, self.reached, self.certain
        saved_update = self.update, self.pools, self.tests
        self.function, self.variables, self.returned = helper, arguments, []
        self.update, self.pools = None, {}
        self.block(helper.body)
        results = self.returned
        self.function, self.variables, self.returned, self.reached, self.certain = saved
        self.update, self.pools, self.tests = saved_update
        if len(results) == 1 and helper.body and isinstance(helper.body[-1], ir.Simple):
            if isinstance(helper.body[-1].node, ast.Return):
                return results[0]
        if not any(isinstance(statement, ir.For | ir.While) for statement in ir.walk(helper.body)):
            return inside(*results)
        # The indices of the results may refer to loops that have ended.
        return Views(tuple(View.of(v.base).inexact for r in results for v in views_in(r)))


def _compared_by_identity(test: ast.expr) -> Iterator[ast.expr]:
    """Yield the variables in tests such as `a is None`, which read no element."""
    for node in syntax.walk(test):
        if is_identity_test(node):
            sides = integers.operands(node)
            yield from (side for side in sides if flow.is_invariant(side, ()))


def _move_to_pool(value: Value, new: list[Base], pool: Base) -> Value:
    """Replace new arrays by the shared pool, since a variable carries them out of the iteration."""
    if isinstance(value, Items):
        return replace(value, items=tuple(_move_to_pool(item, new, pool) for item in value.items))
    if isinstance(value, Views):
        return Views(tuple(View.of(pool) if view.base in new else view for view in value.views))
    return value


def _mutable_names(function: ir.Function) -> set[str]:
    if function not in _MUTABLE:
        known = function.types or {}
        names = {name for name, types in known.items() if not all(t.is_immutable for t in types)}
        _MUTABLE[function] = names.union(*map(_mutable_in, function.body))
    return _MUTABLE[function]


@ir.cache_per_statement
def _mutable_in(statement: ir.Statement) -> set[str]:
    nodes = (node for leaf in statement.leaves for node in syntax.walk(leaf))
    names = (node for node in nodes if isinstance(node, ast.Name))
    own = {x.id for x in names if (type_ := syntax.type_of(x)) and not type_.is_immutable}
    return own.union(*map(_mutable_in, statement.children))


def _aliased_names(node: ast.AST) -> Iterator[ast.Name]:
    """Yield the variables whose memory the value of `node` may share."""
    type_ = syntax.type_of(node) if isinstance(node, ast.expr) else None
    if type_ and (type_.is_immutable or isinstance(node, ast.BinOp) and type_.kind == "array"):
        return
    if isinstance(node, ast.Name):
        yield node
    for child in syntax.children(node):
        yield from _aliased_names(child)
