"""Turning scalar statements into vector ones. A branch becomes a mask on the lanes that take it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.varying import VectorCode
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.lowering.lanes import ordered_sums
from ast_tools.compiler.lowering.lanes.accumulators import Accumulators
from ast_tools.compiler.lowering.lanes.calls import vector
from ast_tools.compiler.lowering.lanes.marks import AllLanes
from ast_tools.compiler.lowering.lanes.widen_values import ValueWidener
from ast_tools.compiler.lowering.masks import Mask, both, inverse, is_costly


class Widener(ValueWidener):
    def __init__(
        self, function: ir.Function, scalar: Accumulators, names: Names, summary: str
    ) -> None:
        super().__init__(function, scalar, names, summary)
        self.defined = set(scalar.running)
        self.relaxed: set[str] = set()  # the elements that the test round here compares
        self.expendable: set[str] = set()  # whose inactive lanes nothing reads

    def body(self, tail: Mask) -> ir.Block:
        self.mask, self.tail, self.busy = tail, tail, (tail,)
        known = {self.scalar.index: syntax.INT64} | ir.variable_types(self.scalar.body)
        last = [
            ir.assign(name, vector("last_lane", own, *([tail] if tail else []), type=known[own]))
            for name, own in self.scalar.handed_out.items()
        ]
        sums = [self.added(name, terms) for name, terms in self.scalar.terms.items()]
        return (*self.block(self.scalar.body), *last, *sums)

    def added(self, name: str, terms: list[ast.expr]) -> ir.Statement:
        type_ = type_of(terms[0])
        assert type_ is not None
        if self.tail:
            terms = [vector("where", self.tail, x, ordered_sums.nothing(type_)) for x in terms]
        else:
            terms = [x if self.varies(x) else vector("splat", x, self.scalar.lanes) for x in terms]
        total = syntax.name(name, type_)
        return ir.assign(total, vector("add_in_order", total, *terms, type=type_))

    def block(self, block: ir.Block) -> ir.Block:
        result: list[ir.Statement] = []
        for statement in block:
            with self.apart() as new:
                self.statement(statement)
            result += ir.inherit_comments(statement, new)
        return tuple(result)

    def statement(self, statement: ir.Statement) -> None:
        before = set(self.defined)
        self.translate(statement)
        if isinstance(statement, ir.Loop | ir.While) and (new := self.defined - before):
            # It may not have run, and then these hold nothing that a later mask could keep.
            body = replace(self.function, body=self.scalar.body)
            kept = flow.live_after(body, statement) | {*self.scalar.handed_out.values()}
            self.defined -= new - kept

    def translate(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Simple):
            self.simple(statement)
        elif isinstance(statement, ir.If):
            self.branch(statement)
        elif isinstance(statement, ir.While) and self.varies(statement.test):
            self.repeat(statement)
        elif isinstance(statement, ir.Loop | ir.While):
            for leaf in statement.leaves:
                if self.varies(leaf) or not scalars.is_pure(self.function, leaf):  # type: ignore[arg-type]
                    raise self.refuse(leaf)
            with self.unless_idle():
                self.emitted.append(replace(statement, body=self.block(statement.body)))
        else:
            raise self.refuse(statement.leaves[-1] if statement.leaves else self.scalar.loop.target)

    def arm(self, block: ir.Block, mask: ast.expr) -> None:
        """One test of the mask serves all that the lanes share and that must not run idly."""
        shared = (n for n in ir.nodes(block) if isinstance(n, ast.Subscript | ast.BinOp))
        needed = any(not self.varies(node) and self.is_risky(node) for node in shared)
        skippable = all(
            len(scalars.mentions(block, name)) == len(scalars.mentions(self.scalar.body, name))
            for name in flow.assigned(block) - self.defined - self.scalar.counters
        )
        with (
            self.under(mask),
            self.unless_idle((needed or is_costly(ir.nodes(block))) and skippable),
        ):
            self.emitted.extend(self.block(block))

    def branch(self, branch: ir.If) -> None:
        mask, all_lanes = self.mask, syntax.mark_of(branch.test, AllLanes)
        if all_lanes and self.varies(branch.test):
            going = vector("any_lane", both(mask, syntax.negation(branch.test)))
            self.emitted.append(replace(branch, test=syntax.negation(going)))
        elif all_lanes:  # Its `break` ends an inner loop, not a search.
            self.emitted.append(branch)
        elif not self.varies(branch.test):
            test, before = self.value(branch.test), set(self.defined)
            body, taken = self.block(branch.body), self.defined
            self.defined = before
            orelse = self.block(branch.orelse)
            self.defined |= taken
            self.emitted.append(replace(branch, test=test, body=body, orelse=orelse))
        else:
            expendable, self.expendable = self.expendable, set()
            taken_by, loaded = self.named(both(mask, self.truth(branch.test))), self.loaded
            steady = _elements(branch.test, flow.assigned([branch]))
            self.loaded = {**dict.fromkeys(steady, mask), **loaded}
            sides = integers.operands(branch.test) if updates.is_ordering(branch.test) else []
            relaxed, own = self.relaxed, {syntax.key(side) for side in sides if self.is_own(side)}
            self.relaxed = set() if branch.orelse else own & self.loaded.keys()
            self.arm(branch.body, taken_by)
            self.relaxed = relaxed
            if branch.orelse:
                self.arm(branch.orelse, self.named(both(mask, inverse(taken_by))))
            self.expendable, self.loaded = expendable, loaded

    def repeat(self, loop: ir.While) -> None:
        """Go on until the last lane is done."""
        running = self.named(both(self.mask, self.truth(loop.test)), "running")
        expendable, self.expendable = self.expendable, set()
        if self.mask is self.tail:
            live = flow.live_after(replace(self.function, body=self.scalar.body), loop)
            self.expendable = (
                flow.assigned([loop])
                - live
                - self.scalar.running
                - {*self.scalar.handed_out.values()}
            )
        with self.under(running), self.apart() as body:
            body += self.block(loop.body)
            body.append(ir.assign(running, both(running, self.truth(loop.test))))
        self.expendable = expendable
        self.emitted.append(replace(loop, test=self.any_of(running), body=tuple(body)))

    def simple(self, statement: ir.Simple) -> None:
        node, mask = statement.node, self.mask
        if (
            isinstance(node, ast.Pass)
            or isinstance(getattr(node, "value", None), ast.Constant)
            and isinstance(node, ast.Expr)
        ):
            return
        if (
            isinstance(node, ast.Expr)
            and getattr(syntax.bound_to(getattr(node.value, "func", node)), "name", "") == "assume"
        ):
            self.emitted += [statement] * (mask is self.tail and not self.varies(node))
        elif isinstance(node, ast.Assert) and not (node.msg and self.varies(node.msg)):
            failing = both(mask, inverse(self.truth(node.test)))
            self.emitted.append(
                ir.Simple(syntax.noted(node, test=syntax.negation(vector("any_lane", failing))))
            )
        elif isinstance(node, ast.Raise) and not self.varies(node):
            self.emitted.append(
                ir.If(vector("any_lane", mask), (statement,)) if mask else statement
            )
        elif isinstance(node, ast.Break):  # A search goes back to the start of this vector.
            assert self.scalar.loop.vectorized is not None
            first = syntax.name(self.scalar.first, syntax.INT64)
            with self.unless_idle():
                self.emitted += [ir.assign(self.scalar.loop.vectorized.resume, first), statement]
        elif syntax.mark_of(node, VectorCode) and isinstance(node, ast.AugAssign):
            count = vector("count_lanes", mask) if mask else self.scalar.lanes
            self.emitted.append(
                ir.Simple(syntax.noted(node, value=syntax.times(node.value, count)))
            )
        elif syntax.mark_of(node, VectorCode):
            self.emitted.append(statement)
        elif (
            isinstance(node, ast.AugAssign) and not flow.is_in_place(node) or _updates_element(node)
        ):
            assert isinstance(node, ast.AugAssign)
            value = syntax.noted(
                ast.BinOp(syntax.loaded(node.target), node.op, node.value), type=type_of(node)
            )
            self.assign([(node.target, value)], statement)
        elif isinstance(node, ast.Assign):
            self.assign(
                [pair for target in node.targets for pair in syntax.pairs(target, node.value)],
                statement,
            )
        else:
            raise self.refuse(node)

    def assign(self, pairs: list[tuple[ast.expr, ast.expr]], statement: ir.Simple) -> None:
        values = [self.value(value) for _, value in pairs]
        if all(isinstance(target, ast.Name) for target, _ in pairs):
            merged = [self.merged(t, v, new) for (t, v), new in zip(pairs, values, strict=True)]
            node = statement.node
            if isinstance(node, ast.AugAssign) and isinstance(merged[0], ast.BinOp):
                self.emitted.append(
                    replace(statement, node=syntax.noted(node, value=merged[0].right))
                )
            else:
                new = ir.assign(
                    syntax.group(*(target for target, _ in pairs)), syntax.group(*merged)
                )
                self.emitted.append(replace(new, trailing=statement.trailing))
            return
        if len(pairs) > 1:  # Every value is computed before any is stored.
            for at, value in enumerate(values):
                values[at] = self.named(value, "value")
        for (target, written), value in zip(pairs, values, strict=True):
            if isinstance(target, ast.Name):
                self.emitted.append(ir.assign(target, self.merged(target, written, value)))
            elif isinstance(target, ast.Subscript):
                store = self.stored(target, value)
                self.emitted.append(ir.Simple(ast.Expr(store), trailing=statement.trailing))
            elif (
                self.varies(written)
                or not isinstance(target, ast.Tuple)
                or flow.assigned([statement]) & self.scalar.varying
            ):
                raise self.refuse(target)
            else:
                self.emitted.append(ir.assign(target, value))

    def stored(self, target: ast.Subscript, value: ast.expr) -> ast.expr:
        """In `if new < a[j]: a[j] = new` the other lanes store what is there, with no mask."""
        key, array = syntax.key(target), type_of(target.value)
        if key not in self.relaxed or self.mask is None or not array or array.packed:
            return self.access("store", target, self.mask, value)
        if type_of(value) != array.element:
            value = vector(
                "apply",
                syntax.number_class(array.element),
                vector("splat", value, self.scalar.lanes),
                type=array.element,
            )
        old = self.access("load", syntax.loaded(target), self.loaded[key])  # type: ignore[arg-type]
        blended = vector("where", self.mask, value, old, type=array.element)
        return self.access("store", target, self.loaded[key], blended)

    def is_own(self, node: ast.AST) -> bool:
        """Is it an element that lies next to those of the neighbouring lanes?"""
        if not isinstance(node, ast.Subscript) or not syntax.info(node).nonnegative:
            return False
        *rows, last = syntax.indices(node)
        index = integers.evaluate(syntax.name(self.scalar.index, syntax.INT64))
        offset = integers.evaluate(last, self.scalar.varying - {self.scalar.index}) - index
        return not (offset.is_opaque or self.varies(offset.node()) or any(map(self.varies, rows)))

    def merged(self, target: ast.expr, written: ast.expr, value: ast.expr) -> ast.expr:
        """What a variable holds after some of its lanes take a new value."""
        assert isinstance(target, ast.Name)
        name, type_, mask = target.id, type_of(target) or type_of(written), self.mask
        if name not in self.scalar.varying:
            return value
        if type_ and (not type_.is_number or type_.kind == "complex"):
            raise self.refuse(target, f"`{name}` differs between lanes, and is not a real number.")
        keeps = (
            name in self.scalar.running
            or mask is not self.tail
            and name in self.defined - self.expendable
        )
        self.defined.add(name)
        if mask and keeps:
            if _is_rounded_by_merging(self.scalar.body, name):
                raise self.refuse(target, f"`{name}` has several types; give it one.")
            return vector("where", mask, value, syntax.loaded(target), type=type_)
        return value if self.varies(written) else vector("splat", value, self.scalar.lanes)


def _is_rounded_by_merging(body: ir.Block, name: str) -> bool:
    """Lanes hold one type for all of a variable's values. 64 bits do not survive a float."""
    updates = {n.target: n for n in ir.nodes(body) if isinstance(n, ast.AugAssign)}
    uses = scalars.mentions(body, name)
    held = {type_ for use in uses for type_ in map(type_of, (use, updates.get(use, use))) if type_}
    kinds = {type_.kind for type_ in held}
    as_float = "float" in kinds or "int" in kinds and any(type_.name == "uint64" for type_ in held)
    reads = (type_of(use) for use in uses if isinstance(use.ctx, ast.Load) or use in updates)
    return as_float and any(type_ and type_.is_integer and type_.itemsize == 8 for type_ in reads)


def _elements(test: ast.expr, changed: set[str]) -> Iterator[str]:
    """Those that the test always reads, at indices that stay as they are."""
    if isinstance(test, ast.BoolOp):
        yield from _elements(test.values[0], changed)
    elif isinstance(test, ast.Subscript):
        if all(flow.is_invariant(part, changed) for part in (test.value, *syntax.indices(test))):
            yield syntax.key(test)
    elif isinstance(test, ast.Compare | ast.BinOp | ast.UnaryOp):
        for operand in integers.operands(test)[:2]:
            yield from _elements(operand, changed)


def _updates_element(node: ast.stmt) -> bool:
    type_ = type_of(node.target) if isinstance(node, ast.AugAssign) else None
    return type_ is not None and type_.is_number
