"""Turning scalar expressions into vector ones, for the lanes that a mask leaves active."""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL
from ast_tools.compiler.lowering.lanes.accumulators import Accumulators
from ast_tools.compiler.lowering.lanes.calls import vector
from ast_tools.compiler.lowering.lanes.marks import CompressedStore
from ast_tools.compiler.lowering.masks import Mask, Masking, both, is_slow
from ast_tools.compiler.lowering.staging.marks import Padded, PanelLane, PanelNumber
from ast_tools.errors import UnsupportedError

_MAY_RAISE = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}


class ValueWidener(Masking):
    def __init__(
        self, function: ir.Function, scalar: Accumulators, names: Names, summary: str
    ) -> None:
        super().__init__()
        self.function, self.scalar, self.names, self.summary = function, scalar, names, summary
        self.tail: Mask = None  # the lanes that are inside the loop's range
        self.loaded: dict[str, Mask] = {}  # elements that a test round here read, and its mask

    def refuse(self, node: ast.AST, cause: str = "This has no vector form.") -> UnsupportedError:
        remedy = "Lanes hold real numbers, and read and write arrays one element at a time."
        return UnsupportedError(
            self.summary, syntax.span_of(node) or self.scalar.loop.span, cause, remedy
        )

    def varies(self, node: ast.AST) -> bool:
        return bool(syntax.names_read(node) & self.scalar.varying)

    def any_of(self, mask: ast.expr) -> ast.expr:
        return vector("any_lane", mask)

    def named(self, value: ast.expr, wanted: str = "mask") -> ast.expr:
        self.emitted.append(ir.assign(name := self.names.new(wanted), value))
        return syntax.name(name, type_of(value))

    def kept(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        needed = any(map(self.needs_mask, users)) and not isinstance(test, ast.Name)
        return self.named(test) if needed else test

    def narrowed(self, test: ast.expr, *users: ast.expr) -> Mask:
        return self.named(both(self.mask, test)) if any(map(self.needs_mask, users)) else self.mask

    def needs_mask(self, node: ast.expr) -> bool:
        return self.is_risky(node) or any(map(is_slow, ast.walk(node)))

    def access(self, kind: str, node: ast.Subscript, mask: Mask, *value: ast.expr) -> ast.expr:
        owner, index = type_of(node.value), syntax.indices(node)
        whole = all(not isinstance(part, ast.Slice) and integers.is_integer(part) for part in index)
        usable = owner and owner.kind == "array" and owner.ndim == len(index)
        if not (
            whole
            and usable
            and owner
            and owner.element.is_number
            and owner.element.kind != "complex"
        ) or self.varies(node.value):
            raise self.refuse(node)
        with self.under(mask):
            places = [self.place(part) for part in index]
        if placing := syntax.mark_of(node, CompressedStore):
            counter, step = placing.counter, placing.step
            at = next(at for at, part in enumerate(index) if counter in syntax.names_read(part))
            places[at] = vector("lanes", places[at], self.scalar.lanes, *[step] * (step > 1))
            stored = (node.value, syntax.group(*places), *value)
            return vector("compress", *stored, mask) if mask else vector("store", *stored)
        if not self.varies(node.slice):  # Every lane stores to one element, and the last wins.
            places[-1] = vector("splat", places[-1], self.scalar.lanes)
        if mask is self.tail and syntax.mark_of(node, Padded):
            mask = None
        scalar = self.scalar
        if kind == "load" and not syntax.mark_of(node, Padded):
            if any(varying.follows_index(part, scalar.body, scalar.varying) for part in index):
                masks = [mask] if mask else []
                return vector(
                    "load_run", node.value, syntax.group(*places), *masks, type=owner.element
                )
        given = (*value, *([mask] if mask else []))
        result = None if value else owner.element
        call = vector(kind, node.value, syntax.group(*places), *given, type=result)
        wrap = [] if syntax.info(node).nonnegative else [ast.keyword("wrap", syntax.literal(True))]
        return syntax.noted(call, keywords=wrap)

    def place(self, index: ast.expr) -> ast.expr:
        """Stage lays a buffer out in panels as wide as a vector, and marks their indices."""
        if syntax.mark_of(index, PanelLane):
            return vector("lanes", 0, self.scalar.lanes)
        if syntax.mark_of(index, PanelNumber):
            return syntax.substitute(
                index, {self.scalar.index: syntax.name(self.scalar.first, syntax.INT64)}
            )
        return self.value(index)

    def plain_truth(self, node: ast.expr) -> ast.expr:
        value = self.value(node, truth=True)
        if isinstance(node, ast.Compare) or type_of(node) == BOOL:
            return value if self.varies(node) else vector("splat", value, self.scalar.lanes)
        if self.varies(node):
            return vector("truth", value)
        return vector("splat", expression("bool(v)", v=value), self.scalar.lanes)

    def is_risky(self, node: ast.expr) -> bool:
        """Could evaluating it for a lane that does not ask for it do harm?"""
        loads = (part for part in ast.walk(node) if isinstance(part, ast.Subscript))
        return may_raise(node, self.function.options) or not all(
            flow.is_invariant(x, ()) for x in loads
        )

    def value(self, node: ast.expr, truth: bool = False) -> ast.expr:
        type_, mask = type_of(node), self.mask
        if not self.varies(node):
            if not scalars.is_pure(self.function, node):
                raise self.refuse(node, "It has an effect, which each lane would need in turn.")
            if mask is None or not self.may_be_idle or not self.is_risky(node):
                return node
            type_ = BOOL if truth else type_
            if type_ is None or not type_.is_number:
                raise self.refuse(node)
            node = node if type_ == type_of(node) else expression("bool(v)", v=node)
            zero = syntax.typed_literal(0, type_)
            return syntax.typed(ast.IfExp(vector("any_lane", mask), node, zero))
        if type_ and (not type_.is_number or type_.kind == "complex"):
            raise self.refuse(node, "This differs between lanes, and is not a real number.")
        if isinstance(node, ast.Name):
            return node
        if isinstance(node, ast.Subscript):
            return self.access("load", node, self.loaded.get(syntax.key(node), mask))
        if isinstance(node, ast.IfExp):
            test = self.kept(self.truth(node.test), node.body, node.orelse)
            return vector("where", test, *self.choice(node, test, self.value), type=type_)
        chained = isinstance(node, ast.Compare) and len(node.ops) > 1
        logical = (
            isinstance(node, ast.BoolOp)
            and type_ == BOOL
            or isinstance(getattr(node, "op", None), ast.Not)
        )
        if chained or logical:
            return self.truth(node)
        if isinstance(node, ast.Call) and not node.keywords and syntax.is_bound(node.func):
            return self.called(node)
        if isinstance(node, ast.BinOp) and mask and self.spares_idle_lanes(node):
            if type(node.op) not in _MAY_RAISE:
                raise self.refuse(node)
            operator = expression(f"operator.{_MAY_RAISE[type(node.op)]}")
            operands = self.value(node.left), self.value(node.right)
            masked = vector("apply_where", mask, operator, *operands, type=type_)
            return syntax.noted(masked, error_model=syntax.info(node.op).error_model)
        ordering = isinstance(node, ast.Compare) and not isinstance(
            node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot
        )
        if ordering or isinstance(node, ast.BinOp | ast.UnaryOp):
            return syntax.map_children(
                node, lambda c: self.value(c) if isinstance(c, ast.expr) else c
            )
        raise self.refuse(node)

    def spares_idle_lanes(self, node: ast.expr) -> bool:
        slow = is_slow(node) and self.mask is not self.tail
        return slow or may_raise_itself(node, self.function.options)

    def called(self, node: ast.Call) -> ast.expr:
        types = [type_of(argument) for argument in node.args]
        if not all(type_ is None or type_.is_number for type_ in types) or not scalars.is_pure(
            self.function, node
        ):
            raise self.refuse(
                node, "Only a function of numbers that has no effects can be called in lanes."
            )
        arguments = [self.value(argument) for argument in node.args]
        if self.mask and self.spares_idle_lanes(node):
            return vector("apply_where", self.mask, node.func, *arguments, type=type_of(node))
        return vector("apply", node.func, *arguments, type=type_of(node))
