"""Widening turns a scalar expression into a vector one. Uniform parts stay scalars.

a * np.sqrt(x[i])    ->    a * apply(np.sqrt, load(x, i, mask))

Whatever could fault or raise in an inactive lane gets the mask, and so do slow calls.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, array_type, is_real, part_types
from ast_tools.compiler.lowering.buffers.marks import Padded, PanelLane, PanelNumber
from ast_tools.compiler.lowering.masks import IfConverter, Mask, and_, is_slow
from ast_tools.compiler.lowering.vectors.calls import vector
from ast_tools.compiler.lowering.vectors.marks import CompressedStore
from ast_tools.compiler.lowering.vectors.preparation import PreparedBody
from ast_tools.errors import UnsupportedError

_MAY_RAISE = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}
_NO_VECTOR_FORM = (ast.In, ast.NotIn, ast.Is, ast.IsNot)


class ValueWidener(IfConverter):
    def __init__(self, scalar: PreparedBody) -> None:
        super().__init__()
        self.scalar, self.function, self.names = scalar, scalar.function, Names(scalar.names.taken)
        self.tail: Mask = None  # the lanes that are inside the loop's range
        self.loaded: dict[str, Mask] = {}  # the elements that enclosing tests read, and their masks

    def refuse(self, node: ast.AST, cause: str = "This has no vector form.") -> UnsupportedError:
        remedy = "Lanes hold real numbers, and read and write arrays one element at a time."
        span = syntax.span_of(node) or self.scalar.loop.span
        return UnsupportedError(self.scalar.summary, span, cause, remedy)

    def varies(self, node: ast.AST) -> bool:
        return bool(syntax.names_read(node) & self.scalar.varying)

    def is_private(self, node: ast.AST) -> bool:
        """Whether this is an element of an array that has a last axis for the lanes."""
        return (
            isinstance(node, ast.Subscript) and getattr(node.value, "id", "") in self.scalar.private
        )

    def any_active(self, mask: ast.expr) -> ast.expr:
        return vector("any_lane", mask)

    def bind(self, value: ast.expr, wanted: str = "mask") -> ast.expr:
        self.emitted.append(ir.assign(name := self.names.new(wanted), value))
        return syntax.name(name, type_of(value))

    def save_test(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        needed = any(map(self.needs_mask, users)) and not isinstance(test, ast.Name)
        return self.bind(test) if needed else test

    def narrow_mask(self, test: ast.expr, *users: ast.expr) -> Mask:
        return self.bind(and_(self.mask, test)) if any(map(self.needs_mask, users)) else self.mask

    def needs_mask(self, node: ast.expr) -> bool:
        return self.is_risky(node) or any(map(is_slow, ast.walk(node)))

    def widen_access(
        self, kind: str, node: ast.Subscript, mask: Mask, *value: ast.expr
    ) -> ast.expr:
        """Return a vector "load" or "store" of the element, as `kind` says."""
        owner, index = type_of(node.value), syntax.indices(node)
        if not owner or owner.kind != "array" or owner.ndim != len(index):
            raise self.refuse(node)
        is_element = all(not isinstance(x, ast.Slice) and integers.is_integer(x) for x in index)
        is_private = self.is_private(node)
        if (
            not is_element
            or not is_real(owner.element)
            or self.varies(node.value)
            and not is_private
        ):
            raise self.refuse(node)
        with self.under_mask(mask):
            places = [self.widen_index(part) for part in index]
            if is_private and not value and not (self.varies(node.slice) or self.may_be_empty):
                mask = None  # Every lane has this element, as one of them reads it.
        if is_private:
            place = syntax.group(*places, vector("lanes", 0, self.scalar.lanes))
            operands = (node.value, place, *value, *filter(None, [mask]))
            return vector(kind, *operands, type=None if value else owner.element)
        if compressed := syntax.mark_of(node, CompressedStore):
            counter, step = compressed.counter, compressed.step
            at = next(at for at, part in enumerate(index) if counter in syntax.names_read(part))
            stride = [step] if step > 1 else []
            places[at] = vector("lanes", places[at], self.scalar.lanes, *stride)
            stored = (node.value, syntax.group(*places), *value)
            return vector("compress", *stored, mask) if mask else vector("store", *stored)
        if not self.varies(node.slice):  # Every lane stores to one element, and the last wins.
            places[-1] = vector("splat", places[-1], self.scalar.lanes)
        if mask is self.tail and syntax.mark_of(node, Padded):
            mask = None
        operands = (node.value, syntax.group(*places), *value, *([mask] if mask else []))
        if kind == "load" and not syntax.mark_of(node, Padded):
            if any(
                varying.is_almost_consecutive(x, self.scalar.body, self.scalar.varying)
                for x in index
            ):
                return vector("load_run", *operands, type=owner.element)
        call = vector(kind, *operands, type=None if value else owner.element)
        wrap = [] if syntax.info(node).nonnegative else [ast.keyword("wrap", syntax.literal(True))]
        return syntax.copy_with(call, keywords=wrap)

    def widen_index(self, index: ast.expr) -> ast.expr:
        """Widen an index. `buffers/marks.py` explains the marks on a staged buffer's indices."""
        if syntax.mark_of(index, PanelLane):
            return vector("lanes", 0, self.scalar.lanes)
        if syntax.mark_of(index, PanelNumber):
            first = syntax.name(self.scalar.first, syntax.INT64)
            return syntax.substitute(index, {self.scalar.index: first})
        return self.widen(index)

    def simple_to_mask(self, node: ast.expr) -> ast.expr:
        value = self.widen(node, as_test=True)
        if isinstance(node, ast.Compare) or type_of(node) == BOOL:
            return value if self.varies(node) else vector("splat", value, self.scalar.lanes)
        if self.varies(node):
            return vector("truth", value)
        return vector("splat", expression("bool(v)", v=value), self.scalar.lanes)

    def is_risky(self, node: ast.expr) -> bool:
        """Return whether evaluating the node for an inactive lane could raise or fault."""
        loads = (part for part in ast.walk(node) if isinstance(part, ast.Subscript))
        reads_memory = not all(flow.is_invariant(x, ()) for x in loads)
        return reads_memory or may_raise(node, self.function.options)

    def widen(self, node: ast.expr, as_test: bool = False) -> ast.expr:
        """Widen an expression. With `as_test`, only its truth matters."""
        type_, mask = type_of(node), self.mask
        if not self.varies(node):
            if not scalars.is_pure(self.function, node):
                raise self.refuse(node, "It has an effect, which each lane would need in turn.")
            if mask is None or not self.may_be_empty or not self.is_risky(node):
                return node
            type_ = BOOL if as_test else type_
            if type_ is None or not type_.is_number:
                raise self.refuse(node)
            node = node if type_ == type_of(node) else expression("bool(v)", v=node)
            zero = syntax.typed_literal(0, type_)
            return syntax.with_type(ast.IfExp(vector("any_lane", mask), node, zero))
        if type_ and not is_real(type_):
            raise self.refuse(node, "This differs between lanes, and is not a real number.")
        if isinstance(node, ast.Name):
            return node
        if choice := _choose_item(node):
            return self.widen_choice(*choice)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Subscript):
            if syntax.kind_of(node.value) == "complex":
                return self.widen_access("load", part_of(node.value, node.attr), mask)
        if isinstance(node, ast.Subscript):
            return self.widen_access("load", node, self.loaded.get(syntax.key(node), mask))
        if isinstance(node, ast.IfExp):
            test = self.save_test(self.to_mask(node.test), node.body, node.orelse)
            return vector("where", test, *self.translate_arms(node, test, self.widen), type=type_)
        chained = isinstance(node, ast.Compare) and len(node.ops) > 1
        logical = isinstance(node, ast.BoolOp) and type_ == BOOL
        if chained or logical or isinstance(getattr(node, "op", None), ast.Not):
            return self.to_mask(node)
        if isinstance(node, ast.Call) and not node.keywords and syntax.is_bound(node.func):
            return self.widen_call(node)
        if isinstance(node, ast.BinOp) and mask and self.must_mask(node):
            if type(node.op) not in _MAY_RAISE:
                raise self.refuse(node)
            operator = expression(f"operator.{_MAY_RAISE[type(node.op)]}")
            operands = self.widen(node.left), self.widen(node.right)
            masked = vector("apply_where", mask, operator, *operands, type=type_)
            return syntax.copy_with(masked, error_model=syntax.info(node.op).error_model)
        compares = isinstance(node, ast.Compare) and not isinstance(node.ops[0], _NO_VECTOR_FORM)
        if compares or isinstance(node, ast.BinOp | ast.UnaryOp):
            return syntax.map_children(
                node, lambda c: self.widen(c) if isinstance(c, ast.expr) else c
            )
        raise self.refuse(node)

    def widen_choice(self, index: ast.expr, items: list[ast.expr]) -> ast.expr:
        """Widen `items[index]` as a chain of blends. An index out of range raises, as in Numba."""
        at = self.bind(
            vector("splat", self.widen(syntax.convert(index, INT64)), self.scalar.lanes), "index"
        )
        count = len(items)
        outside = and_(self.mask, expression("(k < -n) | (k >= n)", k=at, n=count))
        fail = ir.from_template('raise IndexError("tuple index out of range")')
        self.emitted.append(ir.If(self.any_active(outside), (fail,)))
        chosen = self.widen(items[-1])
        for place in reversed(range(count - 1)):
            is_chosen = expression("(k == a) | (k == b)", k=at, a=place, b=place - count)
            chosen = vector("where", is_chosen, self.widen(items[place]), chosen)
        return vector("splat", chosen, self.scalar.lanes)

    def must_mask(self, node: ast.expr) -> bool:
        slow = is_slow(node) and self.mask is not self.tail
        slow = slow and not elementary.is_root(node, self.function.options)
        return slow or may_raise_itself(node, self.function.options)

    def widen_call(self, node: ast.Call) -> ast.expr:
        types = [type_of(argument) for argument in node.args]
        takes_numbers = all(type_ is None or type_.is_number for type_ in types)
        if not takes_numbers or not scalars.is_pure(self.function, node):
            cause = "Only a function of numbers that has no effects can be called in lanes."
            raise self.refuse(node, cause)
        arguments = [self.widen(argument) for argument in node.args]
        if self.mask and self.must_mask(node):
            return vector("apply_where", self.mask, node.func, *arguments, type=type_of(node))
        return vector("apply", node.func, *arguments, type=type_of(node))


def _choose_item(node: ast.expr) -> tuple[ast.expr, list[ast.expr]] | None:
    """For `pairs[k][0]` or the like, return `k`, and the expression for each value of it."""
    if not isinstance(node, ast.Subscript | ast.Attribute):
        return None
    owner = type_of(node.value)
    if owner is None or owner.kind != "tuple":
        return None
    if isinstance(node, ast.Subscript) and syntax.integer_of(node.slice) is None:
        places = range(len(owner.items))
        items = getattr(node.value, "elts", None) or [
            syntax.element(node.value, at) for at in places
        ]
        return node.slice, items
    found = _choose_item(node.value)
    return found and (found[0], [syntax.copy_with(node, value=item) for item in found[1]])


def part_of(element: ast.Subscript, part: str) -> ast.Subscript:
    """Return `z.real[i]` or `z.imag[i]`, for the element `z[i]` of a complex array."""
    array = type_of(element.value)
    if array is None or array.kind != "array" or array.element.kind != "complex":
        return element
    real = part_types(array.element)[0]
    view = ast.Attribute(element.value, part, ast.Load())
    view = syntax.copy_with(view, type=array_type(real, array.ndim, "A"))
    return syntax.copy_with(element, value=view, type=real, source=None)
