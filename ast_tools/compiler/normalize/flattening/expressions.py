"""`Evaluator` reduces an expression to real numbers, emitting the statements that that takes."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, is_array, type_of
from ast_tools.compiler.ir.types import BOOL, FLOAT64, INT64, NONE, Type, is_real, part_types
from ast_tools.compiler.normalize.flattening import complex_numbers, signs
from ast_tools.compiler.normalize.flattening.arrays import Slice
from ast_tools.compiler.normalize.flattening.values import (
    Parts,
    Value,
    View,
    constant_of,
    map_numbers,
    views_in,
)
from ast_tools.compiler.normalize.flattening.variables import Variables, member_names

Index = list[ast.expr | Slice]


class Evaluator(Variables, ABC):
    @abstractmethod
    def evaluate_call(self, node: ast.Call) -> Value: ...

    def evaluate(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Name):
            return self.read(node)
        if isinstance(node, ast.Constant) or syntax.is_bound(node):
            return self.from_outside(node)
        if isinstance(node, ast.Call):
            return self.evaluate_call(node)
        if isinstance(node, ast.Subscript):
            return self.evaluate_subscript(node)
        if isinstance(node, ast.Attribute):
            return self.evaluate_attribute(node)
        if isinstance(node, ast.IfExp):
            return self.evaluate_choice(node)
        if isinstance(node, ast.Tuple) and (type_ := type_of(node)):
            return Parts(type_, tuple(self.evaluate_all(node.elts)))
        is_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        if is_not or isinstance(node, ast.BoolOp) and type_of(node) == BOOL:
            return self.evaluate_test(node)
        if isinstance(node, ast.Compare):
            return self.evaluate_comparison(node)
        if isinstance(node, ast.BinOp):
            return self.evaluate_operator(node)
        if isinstance(node, ast.UnaryOp):
            operand = self.evaluate(node.operand)
            if isinstance(operand, Parts):
                signed = (syntax.with_type(ast.UnaryOp(node.op, x)) for x in operand.numbers)
                return Parts(operand.type, tuple(signed))
            return self.rebuild(node, [node.operand], [operand])
        raise self.refuse(node, "This expression has no form on numbers.")

    def number(self, node: ast.expr) -> ast.expr:
        return self.to_node(node, self.evaluate(node))

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """Evaluate in order. An operand is saved if statements for a later one come before it."""
        values: list[Value] = []
        for node in nodes:
            with self.capture() as statements:
                value = self.evaluate(node)
            values = [*map(self.save, values), value] if statements else [*values, value]
            self.emitted += statements
        return values

    def save(self, value: Value) -> Value:
        """Compute now whatever in the value reads memory, has an effect, or may raise."""

        def save_number(node: ast.expr) -> ast.expr:
            is_calm = not any(isinstance(x, ast.Subscript | ast.Call) for x in syntax.walk(node))
            return (
                node if is_calm and not may_raise(node, self.function.options) else self.bind(node)
            )

        return map_numbers(value, save_number)

    def to_node(self, node: ast.AST, value: Value) -> ast.expr:
        """Return an expression for a value, for an operation that flattening does not know."""
        for view in views_in(value):  # The operation may write it.
            self.note_store(node, view.storage)
        if isinstance(value, View):
            if value.storage.is_private or not value.is_whole:
                raise self.refuse(node, "This operation on a whole array has no form as a loop.")
            return value.storage.node
        if isinstance(value, ast.expr):
            return value
        if value.node:
            return value.node
        items = [self.to_node(node, item) for item in value.items]
        if value.type.kind == "complex":
            return syntax.call(expression("complex"), *items, type=value.type)
        if not member_names(value.type)[0].isdigit():
            raise self.refuse(node, "This passes a named tuple to code that cannot be inlined.")
        return syntax.copy_with(syntax.tuple_of(*items), type=value.type)

    def rebuild(
        self, node: ast.expr, operands: Sequence[ast.AST], values: Sequence[Value]
    ) -> Value:
        """Return the same operation on new operands. Its result must hold no array."""
        new = {old: self.to_node(node, value) for old, value in zip(operands, values, strict=True)}

        def change(child: Any) -> Any:
            if isinstance(child, ast.keyword):
                return syntax.map_children(child, change)
            return new.get(child, child)

        result, type_ = syntax.map_children(node, change), type_of(node)
        if any(type(old) is ast.BinOp and type(x) is not ast.BinOp for old, x in new.items()):
            result = syntax.copy_with(result, source=None)  # Its brackets are not needed now.
        if isinstance(result, ast.Call) and is_real(type_):
            if may_raise_itself(result, self.function.options):  # Its effects keep their order.
                return self.bind(result)
        if type_ is None or is_real(type_) or type_.kind == "constant":
            return self.fold(result) if is_real(type_) else result
        if not type_.is_immutable:
            raise self.refuse(node, "This makes an array or an object, and has no form as a loop.")
        return self.from_outside(self.assign(self.new_variable("result"), result))

    # Operators and tests

    def evaluate_operator(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate_all([node.left, node.right])
        if syntax.kind_of(node) == "complex":
            return complex_numbers.apply_operator(self, node, left, right)
        if isinstance(node.op, ast.Pow) and isinstance(right, ast.expr):
            right = self.keep_exponent(node, right)
        return self.rebuild(node, [node.left, node.right], [left, right])

    def keep_exponent(self, node: ast.BinOp, exponent: ast.expr) -> ast.expr:
        """Keep Numba from seeing a constant exponent where the source has none."""
        value, type_ = syntax.value_of(exponent), type_of(exponent)
        was_constant = syntax.value_of(node.right) is not syntax.UNBOUND
        if value is syntax.UNBOUND or was_constant or not type_:
            return exponent
        is_alike = type_of(node.left) == FLOAT64 and type_ == INT64 and 0 <= value < 2**16
        return exponent if is_alike else syntax.cast(exponent, type_)

    def evaluate_comparison(self, node: ast.Compare) -> ast.expr:
        if node.ops[1:]:
            return self.evaluate_chain(node)
        sides = [node.left, *node.comparators]
        values = self.evaluate_all(sides)
        nones = [_is_none(value) for value in values]
        if isinstance(node.ops[0], ast.Is | ast.IsNot) and True in nones and None not in nones:
            for value in values:
                self.save(value)
            return syntax.literal(all(nones) == isinstance(node.ops[0], ast.Is))
        if "complex" in map(syntax.kind_of, sides):
            return complex_numbers.compare(self, node, *values)
        test = self.to_node(node, self.rebuild(node, sides, values))
        return complex_numbers.compare_magnitude(self, test) if type(test) is ast.Compare else test

    def evaluate_chain(self, node: ast.Compare) -> ast.expr:
        """Evaluate `a < b < f(c)` as `a < b and b < f(c)`, with `b` computed once."""
        sides, names = [node.left, node.comparators[0]], []
        for side, value in zip(sides, self.evaluate_all(sides), strict=True):
            self.state.bound[name := self.declare("side")] = self.save(value)
            names.append(syntax.name(name, type_of(side)))
        first = ast.Compare(names[0], node.ops[:1], [names[1]])
        rest = ast.Compare(names[1], node.ops[1:], node.comparators[1:])
        links = [syntax.copy_with(link, type=BOOL) for link in (first, rest)]
        test = self.evaluate_test(syntax.bool_op(ast.And(), [*links]))
        for side in names:
            self.state.bound.pop(side.id, None)
        return test

    def evaluate_test(self, node: ast.expr) -> ast.expr:
        """Evaluate an expression of which only the truth matters."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            operand = self.evaluate_test(node.operand)
            return self.fold(syntax.copy_with(node, operand=operand, type=BOOL))
        if not isinstance(node, ast.BoolOp):
            return self.number(node)
        is_and, tests = isinstance(node.op, ast.And), list[ast.expr]()
        for operand in node.values:
            so_far = syntax.bool_op(node.op, tests) if tests else syntax.literal(is_and)
            before, was_reachable = self.state.copy(), self.is_reachable
            self.state.lows = signs.refine(so_far, before.lows) if is_and else self.state.lows
            with self.capture(so_far if is_and else syntax.negate(so_far)) as statements:
                test = self.evaluate_test(operand)
            if tests:  # This operand may have been skipped.
                self.state, self.is_reachable = before.merge(self.state), was_reachable
            if statements and tests:
                flag = syntax.name(self.new_variable("holds"), BOOL)
                body = (*statements, ir.assign(flag, _to_bool(test)))
                self.emitted.append(ir.assign(flag, _to_bool(so_far)))
                self.emitted.append(ir.If(flag if is_and else syntax.negate(flag), body))
                tests = [flag]
                continue
            self.emitted += statements
            truth = constant_of(test)
            if truth is None or bool(truth) != is_and:
                tests.append(test)
            if truth is not None and bool(truth) != is_and:
                break
        if len(tests) == len(node.values) and len(tests) > 1:
            return syntax.copy_with(node, values=tests)
        return syntax.bool_op(node.op, tests) if tests else syntax.literal(is_and)

    def evaluate_choice(self, node: ast.IfExp) -> Value:
        test, type_ = self.evaluate_test(node.test), type_of(node)
        if (truth := constant_of(test)) is not None:
            return self.convert(node, self.evaluate(node.body if truth else node.orelse), type_)
        self.frame.merged.add(name := self.declare("chosen"))
        variable, values = syntax.name(name, type_), list[Value]()

        def arm(source: ast.expr) -> Callable[[], None]:
            def run() -> None:
                values.append(value := self.evaluate(source))
                self.write([(variable, value)])

            return run

        branch = self.run_arms(test, arm(node.body), arm(node.orelse))
        if is_real(type_) and len(branch.body) == len(branch.orelse) == 1:
            return syntax.copy_with(node, test=test, body=values[0], orelse=values[1])
        self.emitted.append(branch)
        return self.read(variable)

    @abstractmethod
    def run_arms(self, test: ast.expr, *arms: Callable[[], None]) -> ir.If:
        """Return a branch on the test, whose arms hold what these two functions emit."""

    # Members and elements

    def evaluate_attribute(self, node: ast.Attribute) -> Value:
        owner, name = self.evaluate(node.value), node.attr
        if isinstance(owner, Parts) and name in member_names(owner.type):
            return self.select(owner, member_names(owner.type).index(name))
        if not isinstance(owner, View):
            return self.rebuild(node, [node.value], [owner])
        if name == "shape" and (type_ := type_of(node)):
            return Parts(type_, owner.shape)
        if name == "size":
            size: ast.expr = syntax.literal(1)
            for length in owner.shape:
                size = self.compute("a * b", a=length, b=size)
            return size
        if name in ("ndim", "dtype", "T"):
            dtype = syntax.number_class(owner.storage.element)
            known = {"ndim": syntax.literal(len(owner.shape)), "dtype": dtype}
            return known.get(name) or owner.transpose()
        return self.rebuild(node, [node.value], [owner])

    def select(self, owner: Parts, at: int) -> Value:
        """Return one item. The others are still computed, in case they raise."""
        raises = any(may_raise(item, self.function.options) for item in owner.numbers)
        if owner.node is None and (raises or owner.type.kind == "tuple"):
            return [self.save(item) for item in owner.items][at]
        return owner.items[at]

    def evaluate_place(self, node: ast.Subscript) -> tuple[Value, Index]:
        """Evaluate the owner and the index of a subscript."""
        parts = syntax.indices(node)
        ends = [[x.lower, x.upper, x.step] if isinstance(x, ast.Slice) else [x] for x in parts]
        owner, *values = self.evaluate_all([node.value, *filter(None, sum(ends, []))])
        index: Index = []
        for part, own in zip(parts, ends, strict=True):
            given: list[Any] = [end and values.pop(0) for end in own]
            if isinstance(part, ast.Slice):
                step = syntax.integer_of(given[2]) if given[2] else 1
                if not step or step < 0 and (step != -1 or any(given[:2])):
                    raise self.refuse(node, "The step of this slice is not a positive constant.")
                index.append(Slice(given[0], given[1], step))
            else:
                index += getattr(given[0], "items", given)  # A tuple has an index for each item.
        numbers = (x for part in index for x in (part[:2] if isinstance(part, Slice) else [part]))
        if not all(x is None or isinstance(x, ast.expr) and _is_integer(x) for x in numbers):
            raise self.refuse(node, "This index is neither an integer nor a slice.")
        return owner, index

    def evaluate_subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.evaluate_place(node)
        if isinstance(owner, Parts):
            return self.index_tuple(node, owner, index[0])
        places = [part for part in index if isinstance(part, ast.expr)]
        if not isinstance(owner, View):
            if places != index:
                raise self.refuse(node, "This slices something other than an array of numbers.")
            return self.rebuild(node, [node.value, node.slice], [owner, syntax.group(*places)])
        if is_array(node):
            return self.subscript(owner, index)
        return self.read_element(node, owner, places)

    def read_element(self, node: ast.AST, view: View, index: list[ast.expr]) -> Value:
        type_ = view.storage.element
        if type_.kind != "complex":
            return self.load(node, view, index)
        element = self.load(node, view, [self.bind(place, "index") for place in index])
        parts = (ast.Attribute(element, name, ast.Load()) for name in ("real", "imag"))
        return Parts(type_, tuple(syntax.copy_with(x, type=part_types(type_)[0]) for x in parts))

    def index_tuple(self, node: ast.Subscript, owner: Parts, index: ast.expr | Slice) -> Value:
        type_, count = type_of(node), len(owner.items)
        assert type_ is not None
        if isinstance(index, Slice):
            start, stop = (syntax.integer_of(end) if end else None for end in index[:2])
            items = [self.save(item) for item in owner.items][start : stop : index.step]
            if (start is None, stop is None) != (not index.start, not index.stop):
                raise self.refuse(node, "The ends of this slice of a tuple are not constants.")
            return Parts(type_, tuple(items))
        if (at := syntax.integer_of(index)) is not None and -count <= at < count:
            return self.select(owner, at)
        self.note_indices([index])
        self.assume_spans(index, syntax.literal(count))
        if not type_.is_immutable:
            raise self.refuse(node, "Which array this picks is known only at run time.")
        whole = self.to_node(node, owner)
        item = syntax.copy_with(node, value=whole, slice=self.bind(index, "index"))
        return self.detach(self.from_outside(item))

    def detach(self, value: Value) -> Value:
        """Forget the expression for a whole tuple, because it reads variables that may change."""
        if not isinstance(value, Parts):
            return value
        return Parts(value.type, tuple(map(self.detach, value.items)))

    def items_of(self, node: ast.AST, value: Value, count: int) -> list[Value]:
        """Return the items that unpacking the value gives."""
        if isinstance(value, Parts):
            return list(value.items)
        if not isinstance(value, View):
            raise self.refuse(node, "This unpacks something other than a tuple or an array.")
        self.require_shape(node, value, (syntax.literal(count), *value.shape[1:]))
        places = [[syntax.literal(at)] for at in range(count)]
        if len(value.shape) > 1:
            return [self.subscript(value, place) for place in places]
        return [self.read_element(node, value, place) for place in places]


def _is_none(value: Value) -> bool | None:
    """Whether the value is `None`, if its type tells."""
    if not isinstance(value, ast.expr) or is_real(type_of(value)):
        return False
    return True if type_of(value) == NONE or syntax.value_of(value) is None else None


def _is_integer(node: ast.expr) -> bool:
    type_: Type | None = type_of(node)
    return type_ is not None and type_.is_integer


def _to_bool(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.BoolOp):
        return syntax.bool_op(test.op, [*map(_to_bool, test.values)])
    return test if type_of(test) == BOOL else expression("bool(x)", x=test)
