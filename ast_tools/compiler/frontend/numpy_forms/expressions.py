"""`Evaluator` translates expressions. It adds to `block` the statements that must precede each."""

from __future__ import annotations

import ast
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.frontend.numpy_forms import elementwise, products, shapes, subscripts
from ast_tools.compiler.frontend.numpy_forms.builder import Builder
from ast_tools.compiler.frontend.numpy_forms.frames import Conflict, Frame, is_data
from ast_tools.compiler.frontend.numpy_forms.operands import (
    UNKNOWN,
    Operand,
    Rebuild,
    blur,
    constant,
    forget_lengths,
    is_mixed,
    is_opaque,
    item_of,
    join,
    pack,
    sample_of,
    type_of,
)
from ast_tools.compiler.frontend.numpy_forms.typist import Typist
from ast_tools.compiler.ir import syntax
from ast_tools.errors import Span, UntranslatableError

Thunk = Callable[[], Operand]
NUMPY_ERRORS = (np.exceptions.AxisError, IndexError, ValueError, TypeError, OverflowError)


class AlwaysRaises(Exception):  # noqa: N818
    """NumPy raises here for all values of these types, and a `raise` has been added to say so."""


class Evaluator(Builder):
    def __init__(self, typist: Typist, names: Names, frame: Frame) -> None:
        self.typist, self.names, self.frame = typist, names, frame
        self.block: list[ir.Statement] = []
        self.subject: ast.AST = ast.Pass()  # the user's expression that is being translated
        self.line = self.stores = 0  # `stores` counts the user's statements that change memory.
        self.masks: dict[object, Operand] = {}  # those of the current statement, by their text

    @abstractmethod
    def call(self, node: ast.Call) -> Operand: ...

    @abstractmethod
    def define(self, node: ast.expr) -> Operand:
        """Translate a comprehension, a lambda or a `:=`, each of which binds variables."""

    @property
    def span(self) -> Span | None:
        return syntax.span_of(self.subject)

    def refuse(self, cause: str, remedy: str = "") -> UntranslatableError:
        called = syntax.key(getattr(self.subject, "func", self.subject)).partition("\n")[0]
        return UntranslatableError(f"cannot compile `{called}`", self.span, cause, remedy)

    def emit(self, statement: ir.Statement) -> None:
        self.block.append(replace(statement, line=self.line))

    def name(self, operand: Operand, wanted: str = "array") -> Operand:
        operand = subscripts.select(self, operand)
        if operand.parts is not None and isinstance(operand.node, ast.Tuple):
            return pack(*(self.name(part, wanted) for part in operand.parts))
        if is_simple(operand):
            return operand
        calls = (x.func for x in syntax.walk(operand.node) if isinstance(x, ast.Call))
        is_shared = wanted == "mask" and all(type(syntax.bound_to(x)) is np.ufunc for x in calls)
        if is_shared and (known := self.masks.get((self.stores, syntax.key(operand.node)))):
            return known
        variable = Operand(syntax.name(self.names.new(wanted)), operand.sample)
        self.emit(ir.assign(variable.node, operand.node))
        if is_shared:
            self.masks[self.stores, syntax.key(operand.node)] = variable
        return variable

    def capture(self, action: Callable[[], Any]) -> tuple[list[ir.Statement], Any]:
        """Return the statements that the action adds, and its result, or None if it raises."""
        outer, self.block, masks = self.block, [], dict(self.masks)
        try:
            return self.block, action()
        except AlwaysRaises:
            return self.block, None
        finally:
            self.block, self.masks = outer, {k: x for k, x in masks.items() if k in self.masks}

    def raise_now(self, error: Exception) -> AlwaysRaises:
        kind = next(kind for kind in NUMPY_ERRORS if isinstance(error, kind))
        raised = syntax.call(constant(kind).node, syntax.literal(str(error)))
        self.emit(ir.Simple(ast.Raise(raised, None)))
        return AlwaysRaises()

    def choose(self, test: Operand, first: Thunk, second: Thunk) -> Operand:
        """Build `first() if test else second()`, as a statement if either needs statements."""
        if test.is_constant:
            return first() if test.sample else second()
        arms = [self.capture(lambda: subscripts.select(self, x())) for x in (first, second)]  # noqa: B023
        values = [value for _, value in arms if value]
        try:
            sample = reduce(join, (value.sample for value in values)) if values else None
        except ValueError:
            raise self.refuse(
                "Its two values differ in type.", "Give both one rank and dtype."
            ) from None
        result = Operand(syntax.name(self.names.new("choice")), blur(sample, keeps_ones=True))
        nodes = [value and self.convert(value, sample).node for _, value in arms]
        if not any(block for block, _ in arms):
            return replace(result, node=ast.IfExp(test.node, *nodes))
        for (block, _), node in zip(arms, nodes, strict=True):
            block += [replace(ir.assign(result.node, node), line=self.line)] if node else []
        self.emit(ir.If(test.node, *(tuple(block) for block, _ in arms)))
        if not values:
            raise AlwaysRaises
        return result

    def convert(self, operand: Operand, sample: Any) -> Operand:
        """Convert the operand to a sample that its own has been joined with."""
        if type_of(operand.sample) == type_of(sample):
            return operand
        if isinstance(sample, tuple):
            return pack(*map(self.convert, self.name(operand).items or (), sample))
        is_numeric = operand.is_numeric and Operand(operand.node, sample).is_numeric
        return self.cast(operand, np.asarray(sample).dtype) if is_numeric else operand

    def operand(self, node: ast.expr) -> Operand:
        return subscripts.select(self, self.value(node))

    def snapshot(self, operand: Operand) -> Operand:
        """Like `name`, but the result also stays the same if a variable is rebound."""
        if operand.is_constant:
            return constant(operand.sample)
        if isinstance(operand.node, ast.Tuple) and operand.parts:
            return pack(*map(self.snapshot, operand.parts))
        operand = subscripts.select(self, operand)
        self.emit(ir.assign(name := self.names.new("item"), operand.node))
        return Operand(syntax.name(name), operand.sample)

    def values(self, nodes: Sequence[ast.expr], earlier: Sequence[Operand] = ()) -> list[Operand]:
        """Translate operands in order, after the `earlier` ones, and return them all.

        If anything changes memory, no operand's statements may overtake an earlier operand.
        """
        found, stores = [*earlier], self.stores
        for node in nodes:
            start = len(self.block)
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            rebinds = ast.NamedExpr in map(type, syntax.walk(node))
            if self.block[start:] and (rebinds or self.stores != stores):
                keep = self.snapshot if rebinds else self.name
                self.block[start:start], found = self.capture(partial(list, map(keep, found)))
            if not isinstance(node, ast.Starred):
                found.append(value)
            elif (items := (value if value.parts else self.name(value)).items) is not None:
                found += items
            else:
                raise self.refuse("The number of its starred items is unknown.", "Pass a tuple.")
        return found

    def value(self, node: ast.expr) -> Operand:
        """Translate an expression. The result may be masked."""
        outer = self.subject
        self.subject = outer if self.frame.kind == "template" else node
        try:
            return self.dispatch(node)
        except NUMPY_ERRORS as error:
            raise self.raise_now(error) from None
        finally:
            self.subject = outer

    def dispatch(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.Constant) or syntax.is_bound(node):
            return self.known(node, getattr(node, "value", None), syntax.bound_to(node))
        match node:
            case ast.Name():
                return self.read(node.id)
            case ast.Call():
                return self.call(node)
            case ast.Attribute():
                return self.attribute(node, self.operand(node.value))
            case ast.Subscript():
                owner, index = self.values([node.value, node.slice])
                return self.index(node, *(subscripts.select(self, x) for x in (owner, index)))
            case ast.Tuple() | ast.List():
                items = pack(*(subscripts.select(self, x) for x in self.values(node.elts)))
                shown = syntax.copy_with(node, elts=[item.node for item in items.parts or ()])
                if isinstance(node, ast.List) and is_mixed(items):  # Only a tuple can hold these.
                    return items
                if isinstance(node, ast.List):
                    return Operand(shown, list(items.sample), parts=items.parts)
                return replace(items, node=shown)
            case ast.Slice():
                given = node.lower, node.upper, node.step
                ends = tuple(self.operand(end) if end else constant(None) for end in given)
                nodes = [None if end.sample is None else end.node for end in ends]
                return Operand(ast.Slice(*nodes), slice(None), not any(nodes), ends)
            case ast.BinOp():
                return self.operate(node, self.values([node.left, node.right]))
            case ast.UnaryOp():
                return self.operate(node, [self.value(node.operand)])
            case ast.Compare(comparators=[ast.Name() | ast.Constant() as middle, last]) if (
                ast.Call in map(type, syntax.walk(last))
            ):
                first = ast.Compare(node.left, node.ops[:1], [middle])
                return self.short_circuit(
                    ast.And(), [first, ast.Compare(middle, node.ops[1:], [last])]
                )
            case ast.Compare():
                return self.operate(node, self.values([node.left, *node.comparators]))
            case ast.IfExp():
                arms = (lambda: self.value(node.body)), lambda: self.value(node.orelse)
                return self.choose(self.operand(node.test), *arms)
            case ast.BoolOp():
                return self.short_circuit(node.op, node.values)
            case ast.ListComp() | ast.GeneratorExp() | ast.Lambda() | ast.NamedExpr():
                return self.define(node)
        return Operand(self.rename(node))

    def rename(self, node: Any) -> Any:
        """Translate only the operands of a node that means nothing to NumPy."""

        def change(child: ast.AST) -> ast.AST:
            return self.operand(child).node if isinstance(child, ast.expr) else self.rename(child)

        return syntax.map_children(node, change)

    def known(self, node: ast.expr, literal: Any, bound: Any) -> Operand:
        """Translate a literal or a global."""
        value = literal if bound is syntax.UNBOUND else bound
        if value is None:
            return constant(None)
        if (
            is_data(value)
            and not hasattr(value, "_fields")
            or not isinstance(value, np.ndarray | tuple)
        ):
            return Operand(node, value, True)
        return Operand(node, sample_of(self.typist.type_of(value)))

    def read(self, name: str) -> Operand:
        frame = self.frame
        while frame.parent and name not in frame.states and name not in frame.arguments:
            frame = frame.parent
        if name in frame.arguments:
            return frame.arguments[name]
        if name not in frame.states:
            return Operand(syntax.name(name))
        sample, is_constant = frame.states[name]
        if isinstance(sample, Conflict):
            remedy = "Give the two values different names, or the same rank and dtype."
            raise self.refuse(f"It is {sample.text}.", remedy)
        if is_constant and (frame.kind != "kernel" or not is_data(sample)):
            return constant(sample)
        return replace(frame.variable(name, sample, self.names), is_constant=is_constant)

    def attribute(self, node: ast.Attribute, owner: Operand) -> Operand:
        name, sample = node.attr, owner.sample
        if owner.is_numeric and name in ("ndim", "dtype", "itemsize"):
            return constant(getattr(np.asarray(sample), name))
        if owner.is_array and name in ("shape", "size"):
            owner = self.name(owner)
            shape = pack(*self.shape(owner))
            if name == "shape":
                return replace(shape, node=syntax.copy_with(node, value=owner.node))
            return reduce(lambda a, b: self.expand("a * b", a=a, b=b), shape.parts or [constant(1)])
        is_static = isinstance(sample, ModuleType | np.dtype | np.finfo | np.iinfo)
        if owner.is_constant and is_static and hasattr(sample, name):
            value = getattr(sample, name)
            return self.known(constant(value).node, None, value)
        if owner.is_array and name == "T":
            return Operand(syntax.copy_with(node, value=owner.node), sample.T)
        return self.generic(lambda nodes: syntax.copy_with(node, value=nodes[0]), [owner])

    def index(self, node: ast.Subscript, owner: Operand, index: Operand) -> Operand:
        def build(nodes: list[ast.expr]) -> ast.expr:
            return syntax.copy_with(node, value=nodes[0], slice=nodes[1], ctx=ast.Load())

        if owner.sample is np.mgrid or owner.sample is np.ogrid:
            return shapes.grid(self, index, owner.sample is np.ogrid)
        if owner.is_array:
            parts = subscripts.parse(self, index if index.parts else self.name_tuple(index))
            if subscripts.is_advanced(parts):
                return subscripts.read(self, owner, parts)
            if not any(is_opaque(part.sample) for part in parts):
                place = (
                    pack(*parts).node
                    if index.parts and isinstance(index.sample, tuple)
                    else index.node
                )
                return Operand(
                    build([owner.node, place]), subscripts.basic_sample(owner.sample, parts)
                )
        ends = index.parts if isinstance(index.sample, slice) else None
        if isinstance(owner.sample, tuple) and all(x.is_constant for x in ends or [index]):
            items = (owner if owner.parts else self.name(owner, "items")).items or ()
            return pack(*items[slice(*(x.sample for x in ends))]) if ends else items[index.sample]
        if isinstance(owner.sample, tuple | list) and owner.sample and index.is_numeric:
            return Operand(build([owner.node, index.node]), item_of(owner.sample))
        return self.generic(build, [owner, index])

    def name_tuple(self, operand: Operand) -> Operand:
        return self.name(operand, "index") if isinstance(operand.sample, tuple) else operand

    def operate(self, node: ast.BinOp | ast.UnaryOp | ast.Compare, given: list[Operand]) -> Operand:
        def build(nodes: list[ast.expr]) -> ast.expr:
            if isinstance(node, ast.UnaryOp):
                return syntax.copy_with(node, operand=nodes[0])
            if isinstance(node, ast.BinOp):
                return syntax.copy_with(node, left=nodes[0], right=nodes[1])
            return syntax.copy_with(node, left=nodes[0], comparators=nodes[1:])

        sign = type(node.ops[0] if isinstance(node, ast.Compare) else node.op)
        if sign is ast.MatMult and all(x.is_array for x in given):
            return products.matmul(self, *(subscripts.select(self, x) for x in given))
        is_numpy = any(x.is_numeric and not x.is_weak for x in given) and len(given) < 3
        if is_numpy and sign in elementwise.UFUNCS:
            if all(x.is_numeric or isinstance(x.sample, list | tuple) for x in given):
                return elementwise.apply_ufunc(self, elementwise.UFUNCS[sign], given, build)
        given = [subscripts.select(self, operand) for operand in given]
        samples = [operand.sample for operand in given]
        if sign in (ast.Is, ast.IsNot) and not any(map(is_opaque, samples)):
            if any(sample is None for sample in samples):
                return constant((samples[0] is samples[1]) == (sign is ast.Is))
        if sign is ast.Pow and isinstance(getattr(given[1].node, "op", None), ast.USub):
            if all(type(sample) is int for sample in samples):  # Numba's would be an integer.
                given[0] = replace(self.cast(given[0], float), sample=float(samples[0]))
        if sign is ast.Add and all(isinstance(sample, tuple) for sample in samples):
            return pack(*(item for operand in given for item in self.name(operand).items or ()))
        if sign is ast.Mult and isinstance(samples[0], tuple) and given[1].is_constant:
            return pack(*operator.mul(self.name(given[0]).items, samples[1]))
        return self.generic(build, given, folds=True)

    def short_circuit(self, sign: ast.boolop, nodes: Sequence[ast.expr]) -> Operand:
        first = self.operand(nodes[0])
        if len(nodes) == 1 or first.is_constant and bool(first.sample) == (type(sign) is ast.Or):
            return first
        if first.is_constant:
            return self.short_circuit(sign, nodes[1:])
        block, rest = self.capture(lambda: self.short_circuit(sign, nodes[1:]))
        if not block:
            is_chain = isinstance(rest.node, ast.BoolOp) and type(rest.node.op) is type(sign)
            node = ast.BoolOp(sign, [first.node, *(rest.node.values if is_chain else [rest.node])])
            with suppress(ValueError):
                return Operand(node, blur(join(first.sample, rest.sample)))
            return Operand(node)
        first = self.name(first, "test")
        arms = (lambda: first), lambda: self.short_circuit(sign, nodes[1:])
        return self.choose(first, *(arms if type(sign) is ast.Or else reversed(arms)))

    def generic(
        self, build: Rebuild, given: Sequence[Operand], folds: bool = False, runs: bool = True
    ) -> Operand:
        """Leave an operation to Numba. If it `runs` safely on samples, that gives its sample."""
        node = build([operand.node for operand in given])
        is_constant = folds and all(operand.is_constant for operand in given)
        value = self.typist.evaluate(build, given, is_constant) if runs else UNKNOWN
        if is_constant and not is_opaque(value) and not isinstance(value, list):
            is_plain = all(is_data(x) for x in (value, *(operand.sample for operand in given)))
            return Operand(node, value, True) if is_plain else constant(value)
        if self.frame.kind != "template":
            self.typist.remember(self.subject, build, given)
        sample = forget_lengths(blur(value))
        return Operand(node, self.typist.ask(build, given) if is_opaque(sample) else sample)


def is_simple(operand: Operand) -> bool:
    """Whether the operand is a variable, a constant or a length, and so may be repeated freely."""
    node = operand.node
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        node = node.value
    if isinstance(node, ast.Attribute) and node.attr == "shape":
        node = node.value
    elif node is not operand.node:
        return False
    return operand.is_constant or isinstance(node, ast.Name | ast.Slice) or syntax.is_bound(node)
