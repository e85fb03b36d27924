"""Turning scalar statements into vector ones. A branch becomes a mask on the lanes that take it."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars, varying
from ast_tools.errors import UnsupportedError
from ast_tools.facts import BOOL
from ast_tools.syntax import expression, type_of
from ast_tools.transforms.names import Names

if TYPE_CHECKING:
    from ast_tools.transforms.accumulators import Accumulators

Mask = ast.expr | None
_MAY_RAISE = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}


def vector(function: str, *arguments: syntax.Piece) -> ast.Call:
    return syntax.call(syntax.runtime(f"vectors.{function}"), *arguments)


class Widener:
    def __init__(
        self, function: ir.Function, scalar: Accumulators, names: Names, summary: str
    ) -> None:
        self.function, self.scalar, self.names, self.summary = function, scalar, names, summary
        self.tail: Mask = None  # the lanes that are inside the loop's range
        self.defined = set(scalar.running)
        self.expendable: set[str] = set()  # whose inactive lanes nothing reads
        self.emitted: list[ir.Statement] = []

    def body(self, tail: Mask) -> ir.Block:
        self.tail = tail
        last = [
            ir.assign(name, vector("last_lane", own, *([tail] if tail else [])))
            for name, own in self.scalar.handed_out.items()
        ]
        return (*self.block(self.scalar.body, tail), *last)

    def refuse(self, node: ast.AST, cause: str = "This has no vector form.") -> UnsupportedError:
        remedy = "Lanes hold real numbers, and read and write arrays one element at a time."
        return UnsupportedError(
            self.summary, syntax.span_of(node) or self.scalar.loop.span, cause, remedy
        )

    def varies(self, node: ast.AST) -> bool:
        return bool(syntax.variables(node) & self.scalar.varying)

    def block(self, block: ir.Block, mask: Mask) -> ir.Block:
        outer = self.emitted
        result: list[ir.Statement] = []
        for statement in block:
            self.emitted = []
            self.statement(statement, mask)
            result += ir.in_place_of(statement, self.emitted)
        self.emitted = outer
        return tuple(result)

    def named(self, wanted: str, value: ast.expr) -> ast.expr:
        if isinstance(value, ast.Name):
            return value
        self.emitted.append(ir.assign(name := self.names.new(wanted), value))
        return syntax.name(name)

    def narrowed(self, mask: Mask, test: ast.expr, wanted: str = "mask") -> ast.expr:
        name = self.names.new(wanted)
        self.emitted.append(ir.assign(name, _both(mask, test)))
        return syntax.name(name)

    def statement(self, statement: ir.Statement, mask: Mask) -> None:
        if isinstance(statement, ir.Simple):
            self.simple(statement, mask)
        elif isinstance(statement, ir.If):
            self.branch(statement, mask)
        elif isinstance(statement, ir.While) and self.varies(statement.test):
            self.repeat(statement, mask)
        elif isinstance(statement, ir.Loop | ir.While):
            for leaf in statement.leaves:
                if self.varies(leaf) or not scalars.is_pure(self.function, leaf):  # type: ignore[arg-type]
                    raise self.refuse(leaf)
            new: ir.Statement = replace(statement, body=self.block(statement.body, mask))
            idle = mask is not None and mask is not self.tail
            self.emitted.append(ir.If(vector("any_lane", mask), (new,)) if mask and idle else new)
        else:
            raise self.refuse(statement.leaves[-1] if statement.leaves else self.scalar.loop.target)

    def branch(self, branch: ir.If, mask: Mask) -> None:
        if hasattr(branch.test, "all_lanes") and self.varies(branch.test):
            going = vector("any_lane", _both(mask, syntax.negation(branch.test)))
            self.emitted.append(replace(branch, test=syntax.negation(going)))
        elif not self.varies(branch.test):
            test, before = self.value(branch.test, mask), set(self.defined)
            body, taken = self.block(branch.body, mask), self.defined
            self.defined = before
            orelse = self.block(branch.orelse, mask)
            self.defined |= taken
            self.emitted.append(replace(branch, test=test, body=body, orelse=orelse))
        else:
            expendable, self.expendable = self.expendable, set()
            taken_by = self.narrowed(mask, self.test(branch.test, mask))
            self.emitted += self.block(branch.body, taken_by)
            if branch.orelse:
                others = self.narrowed(mask, expression("~m", m=taken_by))
                self.emitted += self.block(branch.orelse, others)
            self.expendable = expendable

    def repeat(self, loop: ir.While, mask: Mask) -> None:
        """Go on until the last lane is done."""
        running = self.narrowed(mask, self.test(loop.test, mask), "running")
        expendable, self.expendable = self.expendable, set()
        if mask is self.tail:
            live = flow.live_after(replace(self.function, body=self.scalar.body), loop)
            self.expendable = (
                flow.assigned([loop])
                - live
                - self.scalar.running
                - {*self.scalar.handed_out.values()}
            )
        body = self.block(loop.body, running)
        outer, self.emitted = self.emitted, []
        self.emitted.append(ir.assign(running, _both(running, self.test(loop.test, running))))
        again, self.emitted, self.expendable = self.emitted, outer, expendable
        self.emitted.append(replace(loop, test=vector("any_lane", running), body=(*body, *again)))

    def simple(self, statement: ir.Simple, mask: Mask) -> None:
        node = statement.node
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
            failing = _both(mask, expression("~m", m=self.test(node.test, mask)))
            self.emitted.append(
                ir.Simple(syntax.noted(node, test=syntax.negation(vector("any_lane", failing))))
            )
        elif isinstance(node, ast.Raise) and not self.varies(node):
            self.emitted.append(
                ir.If(vector("any_lane", mask), (statement,)) if mask else statement
            )
        elif isinstance(node, ast.Break):
            self.emitted.append(statement)
        elif isinstance(node, ast.AugAssign) and not flow.in_place(node) or _updates_element(node):
            assert isinstance(node, ast.AugAssign)
            value = syntax.noted(
                ast.BinOp(syntax.loaded(node.target), node.op, node.value), fact=type_of(node)
            )
            self.assign([(node.target, value)], mask, statement)
        elif isinstance(node, ast.Assign):
            self.assign(
                [pair for target in node.targets for pair in _pairs(target, node.value)],
                mask,
                statement,
            )
        else:
            raise self.refuse(node)

    def assign(
        self, pairs: list[tuple[ast.expr, ast.expr]], mask: Mask, statement: ir.Simple
    ) -> None:
        values = [self.value(value, mask) for _, value in pairs]
        if all(isinstance(target, ast.Name) for target, _ in pairs):
            merged = [
                self.merged(t, v, new, mask) for (t, v), new in zip(pairs, values, strict=True)
            ]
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
                self.emitted.append(ir.assign(held := self.names.new("value"), value))
                values[at] = syntax.name(held)
        for (target, written), value in zip(pairs, values, strict=True):
            if isinstance(target, ast.Name):
                self.emitted.append(ir.assign(target, self.merged(target, written, value, mask)))
            elif isinstance(target, ast.Subscript):
                store = self.access("store", target, mask, value)
                self.emitted.append(ir.Simple(ast.Expr(store), trailing=statement.trailing))
            elif (
                self.varies(written)
                or not isinstance(target, ast.Tuple)
                or flow.assigned([statement]) & self.scalar.varying
            ):
                raise self.refuse(target)
            else:
                self.emitted.append(ir.assign(target, value))

    def merged(self, target: ast.expr, written: ast.expr, value: ast.expr, mask: Mask) -> ast.expr:
        """What a variable holds after some of its lanes take a new value."""
        assert isinstance(target, ast.Name)
        name, fact = target.id, type_of(target) or type_of(written)
        if name not in self.scalar.varying:
            return value
        if fact and (not fact.is_number or fact.kind == "complex"):
            raise self.refuse(target, f"`{name}` differs between lanes, and is not a real number.")
        keeps = (
            name in self.scalar.running
            or mask is not self.tail
            and name in self.defined - self.expendable
        )
        self.defined.add(name)
        if mask and keeps:
            kinds = {
                (t.kind == "float", t.itemsize) for t in (self.function.types or {}).get(name, ())
            }
            reads = {
                type_of(n)
                for n in scalars.mentions(self.scalar.body, name)
                if isinstance(n.ctx, ast.Load)
            }
            if (False, 8) in kinds and len(
                reads
            ) > 1:  # 64 bits do not survive a trip through a float
                raise self.refuse(target, f"`{name}` has several types; give it one.")
            return vector("where", mask, value, syntax.loaded(target))
        return value if self.varies(written) else vector("splat", value, self.scalar.lanes)

    def access(self, kind: str, node: ast.Subscript, mask: Mask, *value: ast.expr) -> ast.expr:
        owner, index = type_of(node.value), syntax.indices(node)
        whole = all(
            not isinstance(part, ast.Slice) and (type_of(part) or syntax.INT64).is_integer
            for part in index
        )
        usable = owner and owner.kind == "array" and owner.ndim == len(index)
        if not (
            whole
            and usable
            and owner
            and owner.element.is_number
            and owner.element.kind != "complex"
        ) or self.varies(node.value):
            raise self.refuse(node)
        places = [self.place(part, mask) for part in index]
        if not self.varies(node.slice):  # Every lane stores to one element, and the last wins.
            places[-1] = vector("splat", places[-1], self.scalar.lanes)
        if mask is self.tail and hasattr(node, "padded"):
            mask = None
        scalar = self.scalar
        if kind == "load" and not hasattr(node, "padded"):
            if any(varying.follows_index(part, scalar.body, scalar.varying) for part in index):
                masks = [mask] if mask else []
                return vector("load_run", node.value, syntax.group(*places), *masks)
        call = vector(kind, node.value, syntax.group(*places), *value, *([mask] if mask else []))
        wrap = [] if hasattr(node, "natural") else [ast.keyword("wrap", syntax.literal(True))]
        return syntax.noted(call, keywords=wrap)

    def place(self, index: ast.expr, mask: Mask) -> ast.expr:
        """Stage lays a buffer out in panels as wide as a vector, and marks their indices."""
        role = getattr(index, "panel", None)
        if role == "lane":
            return vector("lanes", 0, self.scalar.lanes)
        if role == "number":
            return syntax.substitute(index, {self.scalar.index: syntax.name(self.scalar.first)})
        return self.value(index, mask)

    def test(self, node: ast.expr, mask: Mask) -> ast.expr:
        """The lanes for which `node` is true."""
        if not self.varies(node):
            value = self.value(node, mask, truth=True)
            plain = value if type_of(node) == BOOL else expression("bool(v)", v=value)
            return vector("splat", plain, self.scalar.lanes)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return expression("~m", m=self.test(node.operand, mask))
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            sides = [node.left, *node.comparators]
            steps = zip(sides, node.ops, node.comparators, strict=False)
            node = ast.BoolOp(
                ast.And(),
                [syntax.noted(ast.Compare(a, [op], [b]), fact=BOOL) for a, op, b in steps],
            )
        if not isinstance(node, ast.BoolOp):
            value = self.value(node, mask)
            return (
                value
                if isinstance(node, ast.Compare) or type_of(node) == BOOL
                else vector("truth", value)
            )
        both, result = isinstance(node.op, ast.And), self.test(node.values[0], mask)
        for operand in node.values[1:]:
            undecided = mask
            if self.is_risky(operand):
                result = self.named("mask", result)
                undecided = self.narrowed(mask, result if both else expression("~m", m=result))
            result = expression(
                "a & b" if both else "a | b", a=result, b=self.test(operand, undecided)
            )
        return result

    def is_risky(self, node: ast.expr) -> bool:
        """Could evaluating it for a lane that does not ask for it do harm?"""
        loads = (part for part in ast.walk(node) if isinstance(part, ast.Subscript))
        return scalars.may_raise(node, self.function.options) or not all(
            flow.is_settled(x, ()) for x in loads
        )

    def value(self, node: ast.expr, mask: Mask, truth: bool = False) -> ast.expr:
        fact = type_of(node)
        if not self.varies(node):
            if not scalars.is_pure(self.function, node):
                raise self.refuse(node, "It has an effect, which each lane would need in turn.")
            if mask is None or mask is self.tail or not self.is_risky(node):
                return node
            fact = BOOL if truth or fact is None else fact
            if not fact.is_number:
                raise self.refuse(node)
            node = node if fact == type_of(node) else expression("bool(v)", v=node)
            return ast.IfExp(vector("any_lane", mask), node, syntax.typed_literal(0, fact))
        if fact and (not fact.is_number or fact.kind == "complex"):
            raise self.refuse(node, "This differs between lanes, and is not a real number.")
        if isinstance(node, ast.Name):
            return node
        if isinstance(node, ast.Subscript):
            return self.access("load", node, mask)
        if isinstance(node, ast.IfExp):
            return self.choice(node, mask)
        chained = isinstance(node, ast.Compare) and len(node.ops) > 1
        logical = (
            isinstance(node, ast.BoolOp)
            and fact == BOOL
            or isinstance(getattr(node, "op", None), ast.Not)
        )
        if chained or logical:
            return self.test(node, mask)
        if isinstance(node, ast.Call) and not node.keywords and hasattr(node.func, "bound"):
            return self.called(node, mask)
        if (
            isinstance(node, ast.BinOp)
            and mask
            and scalars.raises_itself(node, self.function.options)
        ):
            operator = expression(f"operator.{_MAY_RAISE[type(node.op)]}")
            return vector(
                "apply_where",
                mask,
                operator,
                self.value(node.left, mask),
                self.value(node.right, mask),
            )
        ordering = isinstance(node, ast.Compare) and not isinstance(
            node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot
        )
        if ordering or isinstance(node, ast.BinOp | ast.UnaryOp):
            return syntax.map_children(
                node, lambda c: self.value(c, mask) if isinstance(c, ast.expr) else c
            )
        raise self.refuse(node)

    def choice(self, node: ast.IfExp, mask: Mask) -> ast.expr:
        test = self.test(node.test, mask)
        masks: list[Mask] = [mask, mask]
        for at, arm in enumerate((node.body, node.orelse)):
            if self.is_risky(arm):
                test = self.named("mask", test)
                masks[at] = self.narrowed(mask, expression("~m", m=test) if at else test)
        return vector(
            "where", test, self.value(node.body, masks[0]), self.value(node.orelse, masks[1])
        )

    def called(self, node: ast.Call, mask: Mask) -> ast.expr:
        facts = [type_of(argument) for argument in node.args]
        if not all(fact is None or fact.is_number for fact in facts) or not scalars.is_pure(
            self.function, node
        ):
            raise self.refuse(
                node, "Only a function of numbers that has no effects can be called in lanes."
            )
        arguments = [self.value(argument, mask) for argument in node.args]
        if mask and not scalars.is_arithmetic(syntax.bound_to(node.func)):
            return vector("apply_where", mask, node.func, *arguments)
        return vector("apply", node.func, *arguments)


def _both(mask: Mask, test: ast.expr) -> ast.expr:
    return test if mask is None else expression("a & b", a=mask, b=test)


def _updates_element(node: ast.stmt) -> bool:
    fact = type_of(node.target) if isinstance(node, ast.AugAssign) else None
    return fact is not None and fact.is_number


def _pairs(target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    if (
        isinstance(target, ast.Tuple)
        and isinstance(value, ast.Tuple)
        and len(target.elts) == len(value.elts)
    ):
        return [
            pair for both in zip(target.elts, value.elts, strict=True) for pair in _pairs(*both)
        ]
    return [(target, value)]
