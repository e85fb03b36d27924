"""`Flattener` runs statements: it takes decided branches, and unrolls loops where that helps."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import may_raise_itself
from ast_tools.compiler.edits import copies, jumps
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, is_real
from ast_tools.compiler.normalize.flattening import signs
from ast_tools.compiler.normalize.flattening.arrays import SMALL
from ast_tools.compiler.normalize.flattening.builder import SHORT
from ast_tools.compiler.normalize.flattening.calls import Caller
from ast_tools.compiler.normalize.flattening.values import (
    Parts,
    State,
    Storage,
    Value,
    View,
    constant_of,
    views_in,
)

_MAX_UNROLLED_NODES = 2400  # in all the copies of one loop's body


class _TooLong(Exception):
    """A `while` loop that was being unrolled has not ended after `SMALL` iterations."""


@dataclass
class _Trial:
    """A loop that was flattened without unrolling, and the variables that its indices needed."""

    statement: ir.Statement
    indexing: set[str]


class Flattener(Caller):
    def __init__(
        self, function: ir.Function, root: ir.Loop, summary: str, assumed: Mapping[str, int]
    ) -> None:
        super().__init__(function, root, summary, assumed)
        self.jumps: list[State] = []  # the states at the jumps of the innermost loop

    def run_block(self, block: ir.Block) -> None:
        tests, pending = self.tests, list(reversed(block))
        while pending and self.is_reachable:
            statement, start = pending.pop(), len(self.emitted)
            self.run(statement, pending)
            source = replace(statement, line=0) if self.frame.is_call else statement
            self.emitted[start:] = ir.inherit_comments(source, self.emitted[start:])
        self.tests = tests

    def run(self, statement: ir.Statement, later: list[ir.Statement]) -> None:
        """Run a statement. It may also take the next one from the end of `later`, and run that."""
        if isinstance(statement, ir.Simple):
            self.run_simple(statement)
        elif isinstance(statement, ir.If):
            self.run_if(self.evaluate_test(statement.test), statement.body, statement.orelse)
        elif isinstance(statement, ir.Guarded):
            is_safe = all(self.exclude(self.evaluate_test(x.fails)) for x in statement.guards)
            self.run_block(statement.body if is_safe else statement.original)
        elif isinstance(statement, ir.Loop):
            self.run_for(statement)
        elif isinstance(statement, ir.While):
            self.run_while(statement, later)
        else:
            node = statement.leaves[-1] if statement.leaves else self.root.target
            raise self.refuse(node, "This loop's iterations cannot be counted.")

    def run_simple(self, statement: ir.Simple) -> None:
        node, start = statement.node, len(self.emitted)
        if isinstance(node, ast.Assign):
            self.run_assignment(node)
        elif isinstance(node, ast.AugAssign):
            self.run_update(node)
        elif isinstance(node, ast.Expr):
            value = self.evaluate(node.value)
            if isinstance(value, ast.Call):
                self.emitted.append(ir.Simple(ast.Expr(value)))
            else:
                self.save(value)
        elif isinstance(node, ast.Assert) and not (node.msg and syntax.names_read(node.msg)):
            self.emitted.append(
                ir.Simple(syntax.copy_with(node, test=self.evaluate_test(node.test)))
            )
        elif isinstance(node, ast.Break | ast.Continue | ast.Raise) and not syntax.names_read(node):
            self.emitted.append(ir.Simple(node))
            self.jumps += [] if isinstance(node, ast.Raise) else [self.state.copy()]
            self.is_reachable = False
        elif not isinstance(node, ast.Pass):
            raise self.refuse(node, "This statement has no form on numbers.")
        if statement.trailing and len(self.emitted) == start + 1:
            self.emitted[-1] = replace(self.emitted[-1], trailing=statement.trailing)

    # Assignments

    def run_assignment(self, node: ast.Assign) -> None:
        written = syntax.pair_targets(node.targets[0], node.value)
        if len(written) > 1 and all(is_array(value) for _, value in written):
            values = []
            for target, source in written:
                self.stem = getattr(target, "id", "array")
                values.append(self.evaluate(source))
            value: Value = Parts(type_of(node.value) or INT64, tuple(values))
        else:
            self.stem = getattr(node.targets[0], "id", "array")
            value = self.evaluate(node.value)
        pairs = [pair for target in node.targets for pair in self.unpack(target, value)]
        variables = [(target, item) for target, item in pairs if isinstance(target, ast.Name)]
        if len(node.targets) == 1 and len(variables) == len(pairs):
            return self.write(variables)
        if len(pairs) > 1:  # Every value is computed before any is stored.
            value = self.freeze_all(value)
            pairs = [pair for target in node.targets for pair in self.unpack(target, value)]
            pairs = [(target, self.freeze_all(item)) for target, item in pairs]
        homes = {home.storage for home in self.homes.values()}
        for at, (target, item) in enumerate(pairs):
            if isinstance(target, ast.Name):
                later = (view.storage for _, x in pairs[at + 1 :] for view in views_in(x))
                if any(views_in(item)) and not homes.isdisjoint(later):
                    raise self.refuse(target, "This replaces an array that it also stores.")
                self.write([(target, item)])
            elif isinstance(target, ast.Subscript):
                self.run_store(target, item)
            else:
                raise self.refuse(target, "This assigns to a field of an object.")

    def freeze_all(self, value: Value) -> Value:
        if isinstance(value, Parts):
            return Parts(value.type, tuple(map(self.freeze_all, value.items)))
        if isinstance(value, ast.expr) and is_real(type_of(value)):
            return self.freeze(value, "value")
        return value

    def unpack(self, target: ast.expr, value: Value) -> list[tuple[ast.expr, Value]]:
        if not isinstance(target, ast.Tuple | ast.List):
            return [(target, value)]
        items = self.items_of(target, value, len(target.elts))
        return [
            pair for both in zip(target.elts, items, strict=True) for pair in self.unpack(*both)
        ]

    def run_store(self, target: ast.Subscript, value: Value) -> None:
        with self.capture() as statements:
            owner, index = self.evaluate_place(target)
        value = self.save(value) if statements else value
        self.emitted += statements
        if not isinstance(owner, View):
            raise self.refuse(target, "This stores into something other than an array of numbers.")
        places = [part for part in index if isinstance(part, ast.expr)]
        if len(places) == len(owner.shape):
            return self.store(target, owner, places, self.to_node(target, value))
        view = self.subscript(owner, index)
        if isinstance(value, Parts) and value.type.kind == "tuple":
            self.require_shape(target, view, [syntax.literal(len(value.items))])
            for at, item in enumerate([self.save(item) for item in value.items]):
                self.store(target, view, [syntax.literal(at)], self.to_node(target, item))
        elif isinstance(value, View):
            self.require_shape(target, view, value.shape)
            overlaps = self.may_overlap(target, view, value)
            source = self.copy(target, "source", value) if overlaps else value
            self.fill(target, view, lambda at: self.load(target, source, at))
        else:
            self.fill_with(target, view, value)

    def run_update(self, node: ast.AugAssign) -> None:
        target = node.target
        if flow.is_in_place(node) or not isinstance(target, ast.Name | ast.Subscript):
            raise self.refuse(node, "This update of a whole array has no form as a loop.")
        if isinstance(target, ast.Name):
            value = self.apply_update(node, syntax.as_load(target), node.value)
            self.write([(syntax.copy_with(target, type=type_of(node)), value)])
        else:
            self.update_element(node, target)
        self.emitted[-1] = _as_update(self.emitted[-1], node)

    def apply_update(self, node: ast.AugAssign, old: ast.expr, operand: ast.expr) -> Value:
        return self.evaluate(syntax.copy_with(ast.BinOp(old, node.op, operand), type=type_of(node)))

    def update_element(self, node: ast.AugAssign, target: ast.Subscript) -> None:
        """The index is evaluated once. The old value is read last, if that gives the same one."""
        owner, index = self.evaluate_place(target)
        if not isinstance(owner, View):
            raise self.refuse(target, "This updates something other than an array of numbers.")
        places = [part for part in index if isinstance(part, ast.expr)]
        places = [self.bind(x, "index") if _has_call(x) else x for x in places]
        old = self.read_element(target, owner, places)
        with self.capture() as statements:
            operand = self.evaluate(node.value)
        if any(self.may_change(x, owner.storage) for x in ir.nodes(statements)):
            old = self.save(old)
        self.emitted += statements
        left, right = self.declare("old"), self.declare("operand")
        self.state.bound |= {left: old, right: operand}
        given = syntax.name(right, type_of(node.value)) if statements else node.value
        value = self.apply_update(node, syntax.name(left, type_of(target)), given)
        del self.state.bound[left], self.state.bound[right]
        self.store(target, owner, places, self.to_node(node, value))

    def may_change(self, node: ast.AST, storage: Storage) -> bool:
        if isinstance(node, ast.Call):
            return may_raise_itself(node, self.function.options)
        if not (isinstance(node, ast.Subscript) and syntax.is_store(node)):
            return False
        apart = (x for x in self.private if x is not storage)
        return not any(syntax.is_same(x.node, node.value) for x in apart)

    # Branches

    def run_if(self, test: ast.expr, body: ir.Block, orelse: ir.Block) -> None:
        if (truth := constant_of(test)) is not None:
            return self.run_block(body if truth else orelse)
        self.emitted.append(
            self.run_arms(test, lambda: self.run_block(body), lambda: self.run_block(orelse))
        )

    def run_arms(self, test: ast.expr, *arms: Callable[[], None]) -> ir.If:
        before, blocks, ends = self.state, [], []
        for run, holds in zip(arms, (test, syntax.negate(test)), strict=True):
            self.state, self.is_reachable = before.copy(), True
            fact, self.state.lows = self.as_fact(holds), signs.refine(holds, before.lows)
            with self.capture(holds) as block:
                run()
            blocks.append(tuple(block))
            ends += [(self.state, fact)] if self.is_reachable else []
        self.is_reachable = bool(ends)
        self.state = ends[0][0].merge(ends[-1][0]) if ends else before
        if len(ends) == 1:  # The other arm has jumped.
            self.tests = [*self.tests, ends[0][1]]
        return ir.If(test, *blocks)

    # Loops

    def run_for(self, loop: ir.Loop) -> None:
        bounds = [self.to_node(loop.target, x) for x in self.evaluate_all(loop.bounds)]
        bounds = [self.compute("n", n=x) if type_of(x) == INT64 else x for x in bounds]
        ends = [end for bound in bounds if (end := syntax.integer_of(bound)) is not None]
        values = range(*ends) if len(ends) == 3 and ends[2] else None
        self.shortens |= self.frame.is_call
        is_marked = loop.unrolled or loop.staged or loop.vectorized
        if values is not None and len(values) < 2 and not is_marked:
            return self.unroll_for(loop, values)
        restore = self.checkpoint()
        trial = self.run_rolled(loop, bounds)
        if values is not None and len(values) <= SHORT and not is_marked:
            nodes = sum(isinstance(x, ast.expr) for x in ir.nodes([trial.statement]))
            counters = restore.constants | {self.flat_name((loop.variable,))}
            if trial.indexing & counters & flow.assigned([trial.statement]):
                if nodes * len(values) <= _MAX_UNROLLED_NODES:
                    restore()
                    return self.unroll_for(loop, values)
        self.indexing |= trial.indexing
        self.emitted.append(trial.statement)

    def unroll_for(self, loop: ir.Loop, values: range) -> None:
        names = Names({*self.frame.own, *self.frame.function.names})
        going = syntax.name(names.new("going"), BOOL) if copies.has_break(loop.body) else None
        body = jumps.remove_breaks(loop.body, going, names)
        block: list[ir.Statement] = [ir.assign(going, syntax.literal(True))] if going else []
        for value in values:
            index = syntax.typed_literal(value, type_of(loop.target) or INT64)
            copy = (
                ir.assign(loop.target, index),
                *(ir.clone_uncommented(body) if block[1:] else body),
            )
            block += [ir.If(going, copy)] if going else copy
        for flag in flow.assigned(block) - self.frame.own:
            self.frame.own.add(flag)
            self.frame.flat[flag,] = self.new_variable(flag)
        self.run_block(tuple(block))

    def run_while(self, loop: ir.While, later: list[ir.Statement]) -> None:
        restore = self.checkpoint()
        trial = self.run_rolled(loop, [])
        counters = restore.constants & trial.indexing & flow.assigned([trial.statement])
        if counters and not any(flow.jumps(loop.body)):
            restore()
            # A statement that uses the final count goes to each exit, where that is a constant.
            follows = later and isinstance(later[-1], ir.Simple) and not any(flow.jumps(later[-1:]))
            last = (
                tuple(later[-1:])
                if follows and flow.read(later[-1:]) & flow.assigned([loop])
                else ()
            )
            try:
                self.unroll_while(loop, last, SMALL)
                del later[len(later) - len(last) :]
                return
            except _TooLong:
                restore()
                trial = self.run_rolled(loop, [])
        self.indexing |= trial.indexing
        self.emitted.append(trial.statement)

    def unroll_while(self, loop: ir.While, last: ir.Block, trips: int) -> None:
        def iterate() -> None:
            if not trips:
                raise _TooLong
            self.run_block(ir.clone_uncommented(loop.body))
            self.unroll_while(loop, last, trips - 1)

        test = self.evaluate_test(loop.test)
        if (truth := constant_of(test)) is None:
            self.emitted.append(self.run_arms(test, iterate, lambda: self.run_block(last)))
        elif truth:
            iterate()
        else:
            self.run_block(last)

    def run_rolled(self, loop: ir.Loop | ir.While, bounds: list[ast.expr]) -> _Trial:
        """Flatten a loop's body, until the state at its head is a fixed point."""
        assigned, headers = flow.assigned([loop]), [*map(self.as_fact, bounds)]
        carried = flow.loop_carried(loop) | syntax.names_read(*loop.leaves) & assigned
        for name in self.flat_names(assigned):
            self.state.formulas.pop(name, None)
            self.state.bound.pop(name, None)
        outer, lowered = (self.loops, self.jumps, self.indexing), set[str]()
        try:
            while True:
                head, restore = self.state.copy(), self.checkpoint()
                older = {*self.private}
                self.jumps, self.indexing = [], set()
                statement = self.run_iteration(loop, bounds, headers)
                after = reduce(State.merge, self.jumps + [self.state] * self.is_reachable, head)
                again = after.restrict(older | {*self.outside.values()})
                falling = {x for x, low in again.lows.items() if low < head.lows[x]}
                if not again.knows_less(head, self.flat_names(carried)):
                    self.state, self.is_reachable = after, True
                    return _Trial(statement, self.indexing)
                restore()
                # A bound that falls twice may fall for ever.
                again.lows = {x: low for x, low in again.lows.items() if x not in falling & lowered}
                self.state, lowered = again, lowered | falling
        finally:
            self.loops, self.jumps, self.indexing = outer

    def flat_names(self, variables: set[str]) -> set[str]:
        return {flat for path, flat in self.frame.flat.items() if path[0] in variables}

    def run_iteration(
        self, loop: ir.Loop | ir.While, bounds: list[ast.expr], headers: list[ast.expr]
    ) -> ir.Statement:
        if isinstance(loop, ir.While):
            with self.capture() as body:
                test = self.evaluate_test(loop.test)
                self.jumps.append(self.state.copy())
                if body:  # The test needs statements, so it moves into the loop.
                    body.append(ir.If(syntax.negate(test), (ir.Simple(ast.Break()),)))
                self.state.lows = signs.refine(test, self.state.lows)
                test = syntax.literal(True) if body else test
                self.run_block(loop.body)
            return ir.While(test, tuple(body))
        name = self.flat_name((loop.variable,))
        target = syntax.copy_with(loop.target, id=name)
        new = replace(loop, target=target, start=bounds[0], stop=bounds[1], step=bounds[2])
        is_index = type_of(target) == INT64 and loop.variable not in flow.assigned(loop.body)
        step = syntax.integer_of(bounds[2]) or 0
        least = headers[0] if step > 0 else headers[1]
        is_bounded = step and type_of(target) == INT64 and self.is_stable(least)
        low = self.lower_bound(least) if is_bounded else None
        self.learn(name, None, None if low is None else low + (step < 0))
        if is_index:
            self.changing.discard(name)
            self.loops = self.loops | {
                name: replace(new, start=headers[0], stop=headers[1], step=headers[2])
            }
        try:
            with self.capture() as body:
                self.run_block(loop.body)
        finally:
            self.changing.add(name)
        if self.frame.is_call:
            new = replace(new, labels=(name, f"{name}#1"), origins=(name,), line=0, prange=False)
        return replace(new, body=tuple(body), facts=(), comments=())

    def checkpoint(self) -> _Checkpoint:
        return _Checkpoint(self)


class _Checkpoint:
    """Calling this undoes everything that the flattener has done since it was made."""

    def __init__(self, owner: Flattener) -> None:
        self.owner, self.state, self.frame = owner, owner.state.copy(), owner.frame
        self.lengths = len(owner.emitted), len(owner.guards), len(owner.private)
        self.taken, self.homes = set(owner.names.taken), dict(owner.homes)
        self.flat, self.own = dict(owner.frame.flat), set(owner.frame.own)
        formulas = self.state.formulas.items()
        self.constants = {name for name, value in formulas if constant_of(value) is not None}

    def __call__(self) -> None:
        owner = self.owner
        statements, guards, arrays = self.lengths
        del owner.emitted[statements:], owner.guards[guards:], owner.private[arrays:]
        owner.state, owner.frame, owner.is_reachable = self.state.copy(), self.frame, True
        owner.names.taken, owner.homes = set(self.taken), dict(self.homes)
        self.frame.flat, self.frame.own = dict(self.flat), set(self.own)


def _has_call(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call | ast.Subscript) for part in syntax.walk(node))


def _as_update(statement: ir.Statement, written: ast.AugAssign) -> ir.Statement:
    """Turn `a = a + b` back into the `a += b` that it came from."""
    node = statement.leaves[0]
    if not isinstance(node, ast.Assign) or not isinstance(value := node.value, ast.BinOp):
        return statement
    if not syntax.is_same(node.targets[0], value.left) or value.op is not written.op:
        return statement
    target = syntax.as_store(value.left)
    return ir.Simple(syntax.copy_with(written, target=target, value=value.right))
