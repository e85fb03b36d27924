"""`Evaluator` computes the abstract value of an expression, and records the accesses it makes."""

from __future__ import annotations

import ast
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from ast_tools.compiler.analysis.accesses.recorder import Recorder
from ast_tools.compiler.analysis.accesses.values import (
    Callee,
    Instance,
    Items,
    Value,
    Views,
    inside,
    join,
    views_in,
)
from ast_tools.compiler.analysis.accesses.views import (
    ELEMENTS,
    EVERYTHING,
    REFERENCE,
    Base,
    Index,
    Position,
    Slice,
    View,
)
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import NEVER, Type

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim", "dtype", "strides", "itemsize", "nbytes", "encoding")


def type_of(node: ast.AST) -> Type | None:
    """Return the node's type. An optional array counts as an array, as using None would raise."""
    type_ = syntax.type_of(node)
    inner = type_ and objects.strip_optional(type_)
    return inner if inner and inner.kind in ("array", "list") else type_


def is_identity_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and all(type(op) in (ast.Is, ast.IsNot) for op in node.ops)


class Evaluator(Recorder):
    """The part of `Walker` that handles expressions other than calls."""

    @abstractmethod
    def call(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def call_special(self, node: ast.expr, method: object, operands: list[ast.expr]) -> Value:
        """Run `method`, the `jitclass` getter or `__getitem__` that `node` implicitly calls."""

    @abstractmethod
    def comprehension(self, node: ast.expr) -> Value: ...

    def entry_value(self, name: str) -> Value:
        """Return the value that a variable has before the statements run."""
        if name in (self.own_variables or ()):
            return None
        options = (self.function.types or {}).get(name) or ()
        most_mutable = min(options, key=lambda option: option.is_immutable, default=None)
        type_ = self.entry_types.get(name) or most_mutable
        if self.stack or type_ is None or objects.dispatcher_of(type_) and len(options) > 1:
            return None
        return self.input_value(syntax.name(name, type_))

    def input_value(self, node: ast.expr) -> Value:
        """Return the value of something that the statements do not compute."""
        type_ = type_of(node)
        if type_ is None or type_.is_integer:
            return integers.evaluate(node) if integers.is_integer(node) else None
        if type_.kind == "tuple":
            names, owner = objects.namedtuple_fields(type_), syntax.as_load(node)
            parts = [
                ast.Attribute(owner, names[at], ast.Load()) if names else syntax.element(owner, at)
                for at in range(len(type_.items))
            ]
            pairs = zip(parts, type_.items, strict=True)
            return Items(
                tuple(self.input_value(syntax.copy_with(x, type=item)) for x, item in pairs)
            )
        if (function := objects.dispatcher_of(type_)) is not None:
            return Callee(function)
        if type_.is_immutable or type_.kind == "sync":
            return None
        source_text = self.function.members.get(name := syntax.key(node), "")
        whole = Views((View.of(Base(name, syntax.as_load(node), type_, source_text=source_text)),))
        if not (names := objects.jitclass_fields(type_)):
            return whole
        fields = (
            syntax.copy_with(ast.Attribute(syntax.as_load(node), field, ast.Load()), type=item)
            for field, item in zip(names, type_.items, strict=True)
        )
        values = (
            integers.parameter(x) if integers.is_integer(x) else self.input_value(x) for x in fields
        )
        return Instance((whole, *values))

    def constant(self, node: ast.expr) -> Value:
        value = syntax.value_of(node)
        if callable(value):
            return Callee(value)
        if (plain := _integer_constant(value)) is not None or type_of(node) is None:
            return plain
        if self.stack and not isinstance(node, ast.Constant):
            # Rename a helper's global if a variable of the kernel, or another global, has its name.
            name = self.globals.get(id(value)) or syntax.key(node).rpartition(".")[2]
            while id(value) not in self.globals and name in {*self.names, *self.globals.values()}:
                name += "_"
            self.globals[id(value)] = name
            node = syntax.copy_with(syntax.global_name(value, name), type=type_of(node))
        return self.input_value(node)

    def integer(self, node: ast.expr) -> Affine:
        value = self.value(node)
        return value if isinstance(value, Affine) else integers.unknown()

    def value(self, node: ast.expr) -> Value:
        if syntax.type_of(node) == NEVER:  # Numba prunes this operand.
            return None
        value, type_ = self.evaluate(node), type_of(node)
        if type_ and type_.is_integer:
            return value if isinstance(value, Affine) else integers.unknown()
        if isinstance(value, Affine):
            return value if integers.is_integer(node) else None
        return None if type_ and type_.is_immutable and isinstance(value, Views) else value

    def evaluate(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Constant) or syntax.is_bound(node):
            return self.constant(node)
        if isinstance(node, ast.Name):
            if (plain := _integer_constant(syntax.value_of(node))) is not None:
                return plain
            if node.id in self.variables:
                return self.variables[node.id]
            if (type_ := syntax.type_of(node)) and not self.stack:
                self.entry_types[node.id] = type_
            return self.input_value(node) if type_ else self.entry_value(node.id)
        if size := integers.match_extent(node):
            lengths = {view.extent(size[1]) for view in views_in(self.value(size[0]))}
            return lengths.pop() if len(lengths) == 1 else None
        if isinstance(node, ast.Subscript | ast.Attribute):
            return self.read(node)
        if isinstance(node, ast.Call):
            return self.call(node)
        if isinstance(node, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in node.elts):
            return Items(tuple(map(self.value, node.elts)))
        if isinstance(node, ast.NamedExpr):
            value, name = self.value(node.value), node.target.id
            # The assignment may stand in an operand that is skipped.
            old = self.variables.get(name) or self.entry_value(name)
            self.variables[name] = value if self.certain else join([value, old])
            return value
        return self.compound(node)

    def read(self, node: ast.Subscript | ast.Attribute) -> Value:
        owner = type_of(node.value)
        if isinstance(node, ast.Subscript):
            if method := objects.method_of(owner, "__getitem__"):
                return self.call_special(node, method, [node.value, node.slice])
        elif getter := objects.getter_of(owner, node.attr):
            return self.call_special(node, getter, [node.value])
        elif owner and node.attr in objects.jitclass_fields(owner):
            return self.read_field(node, owner)
        place = self.place(node)
        if _is_reference(node):
            return place
        if owner and owner.kind == "list" and (found := views_in(place)):
            if all(view.field == ELEMENTS for view in found):
                self.touch(Views(tuple(replace(view, field=REFERENCE) for view in found)), node)
                return place
        self.touch(place, node)
        return self.record_lookup(node, place) or place

    def record_lookup(self, node: ast.expr, place: Value) -> Value:
        """Return a symbol for an integer that was just read, and record the element behind it."""
        found, type_ = views_in(place), type_of(node)
        self.flags.pop(node, None)
        if len(found) != 1 or found[0].axes != () or found[0].field or type_ is None:
            return None
        if not (type_.is_integer or type_.kind == "bool"):
            return None
        value = self.flags[node] = integers.unknown()
        self.effects.lookups[next(value.symbols())] = self.effects.accesses[-1]
        return value if type_.is_integer else None

    def read_field(self, node: ast.Attribute, owner: Type) -> Value:
        instance, at = self.value(node.value), objects.jitclass_fields(owner).index(node.attr)
        place = _field(instance, owner, at)
        if not isinstance(instance, Instance):
            self.touch(place, node)
        elif owner.items[at].is_immutable:
            self.touch(place, node)
            if node.attr not in self.assigned_fields:
                self.constant_fields.add(node.attr)
                return instance.items[1 + at]
        return place

    def compound(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Lambda | ast.Yield | ast.YieldFrom | ast.Await):
            kind = type(node).__name__.lower()
            self.add_obstacle(node, f"The analysis does not follow `{kind}`.")
            return None
        if isinstance(node, syntax.COMPREHENSIONS):
            return self.comprehension(node)
        operands = integers.operands(node)
        if isinstance(node, ast.BoolOp | ast.IfExp):
            with self.conditionally():
                values = [self.value(operand) for operand in operands]
            is_choice = isinstance(node, ast.IfExp)
            self.touch(inside(values[0]) if is_choice else inside(*values), node)
            return join(values[1:] if is_choice else values)
        values = [self.value(operand) for operand in operands]
        numbers = [value for value in values if isinstance(value, Affine)]
        if isinstance(node, ast.BinOp | ast.UnaryOp) and len(numbers) == len(values):
            return integers.apply_operator(node, numbers)
        if is_identity_test(node):
            return None
        for operand, value in zip(operands, values, strict=True):
            self.touch(value, operand)
        type_ = type_of(node)
        if type_ and type_.kind == "array":
            return self.allocate(node)
        if type_ and type_.is_immutable:
            return None
        return Views((*inside(*values).views, *self.allocate(node).views))

    def place(self, node: ast.expr) -> Value:
        """Return the memory that `a[...]` or `a.name` refers to, without recording a read."""
        assert isinstance(node, ast.Subscript | ast.Attribute)
        if isinstance(node, ast.Subscript) and (array := _flat_owner(node)):
            return self.flat(array, node.slice)
        owner, type_ = self.value(node.value), type_of(node.value)
        name = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        if type_ and isinstance(name, str) and (field := objects.field_of(type_.element, name)):
            return Views(tuple(view.narrow(type_.element, *field) for view in views_in(owner)))
        if isinstance(node, ast.Attribute):
            return self.attribute(node, owner)
        index = self.indices(node, type_)
        if type(owner) is Items and owner.items and isinstance(index[0], Position):
            at, count = index[0].value.value, len(owner.items)
            known = at is not None and -count <= at < count
            return owner.items[at or 0] if known else join(list(owner.items))
        if type_ is None or type_.kind not in ("array", "list"):
            return inside(owner)
        found = Views(tuple(view.subscript(index) for view in views_in(owner)))
        if type_.kind == "array":
            return found
        if isinstance(node.slice, ast.Slice):
            return inside(found)
        if type_.element.kind == "array" and not isinstance(node.ctx, ast.Store):
            if all(view.axes is not None and view.base.type == type_ for view in found.views):
                return Views(tuple(replace(view, field=ELEMENTS) for view in found.views))
        return found if type_.element.is_number else inside(found)

    def flat(self, array: ast.expr, position: ast.expr) -> Value:
        """Return the element `array.flat[position]`, where the last axis varies fastest."""
        owner, type_, views = self.value(array), type_of(array), []
        assert type_ is not None
        count = self.integer(position)
        for view in views_in(owner):
            rest, index = count, list[Index]()
            for axis in range(type_.ndim - 1, 0, -1):
                rest, place = integers.divide(rest, view.extent(axis))
                index.insert(0, Position(place, signed=False))
            views.append(view.subscript([Position(rest, signed=False), *index]))
        return Views(tuple(views))

    def attribute(self, node: ast.Attribute, owner: Value) -> Value:
        type_, found = type_of(node.value), views_in(owner)
        if node.attr in _SHAPE_ATTRIBUTES and (type_ is None or type_.kind == "array"):
            if node.attr == "shape" and type_ and len(found) == 1:
                return Items(tuple(found[0].extent(axis) for axis in range(type_.ndim)))
            if node.attr == "size" and len(found) == 1 and _is_whole(found[0]):
                size = syntax.copy_with(node, value=found[0].base.node, source=None)
                return integers.parameter(size)
            return None
        if type_ and node.attr in objects.jitclass_fields(type_):
            return _field(owner, type_, objects.jitclass_fields(type_).index(node.attr))
        if type_ and type_.kind == "array":
            if node.attr == "T":
                return Views(tuple(replace(v, axes=v.axes and v.axes[::-1]) for v in found))
            if node.attr in ("ctypes", "data", "storage"):
                self.add_obstacle(node, "It reaches the array's raw memory.")
        if type_ and isinstance(owner, Items) and node.attr in objects.namedtuple_fields(type_):
            return owner.items[objects.namedtuple_fields(type_).index(node.attr)]
        return inside(owner)

    def indices(self, node: ast.Subscript, owner: Type | None) -> list[Index]:
        parts = syntax.indices(node)
        index = [self.index(part) for part in parts]
        dots = [at for at, part in enumerate(parts) if _is_ellipsis(part)]
        if owner and len(dots) == 1:
            given = [item for at, items in enumerate(index) if at != dots[0] for item in items]
            if None not in given:
                index[dots[0]] = [EVERYTHING] * (owner.ndim - len(given))
        return [item for items in index for item in items]

    def index(self, node: ast.expr) -> list[Index]:
        if isinstance(node, ast.Slice):
            ends = (node.lower, node.upper, node.step)
            start, stop, step = (self.integer(part) if part else None for part in ends)
            return [Slice(start or Affine.of(0), stop, 1 if step is None else step.value or 0)]
        value, type_ = self.value(node), type_of(node)
        if isinstance(value, Affine):
            return [Position(value, signed=not type_ or type_.kind == "int")]
        if type(value) is Items and all(isinstance(item, Affine) for item in value.items):
            return [Position(item, True) for item in value.items if isinstance(item, Affine)]
        self.touch(value, node)
        return [None]


def _field(owner: Value, type_: Type, at: int) -> Value:
    """Return the storage of an object's numeric field, or the array or list that a field holds."""
    if not isinstance(owner, Instance):
        return inside(owner)
    if not type_.items[at].is_immutable:
        return owner.items[1 + at]
    return Views(tuple(replace(view, field=(at, at + 1)) for view in views_in(owner.items[0])))


def _is_whole(view: View) -> bool:
    base = view.base
    is_array = base.node is not None and base.type is not None and base.type.kind == "array"
    return is_array and not base.is_optional and view == View.of(base)


def _flat_owner(node: ast.Subscript) -> ast.expr | None:
    if not isinstance(node.value, ast.Attribute) or node.value.attr != "flat":
        return None
    type_ = type_of(node.value.value)
    is_array = type_ is not None and type_.kind == "array" and type_.ndim > 0
    return node.value.value if is_array and integers.is_integer(node.slice) else None


def _integer_constant(value: object) -> Value:
    """Return the value of a constant that is an integer or a tuple of integers."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return integers.constant(int(value))
    items = tuple(map(_integer_constant, value)) if isinstance(value, tuple) else (None,)
    return None if None in items else Items(items)


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def _is_reference(node: ast.Subscript | ast.Attribute) -> bool:
    """Whether evaluating the node only creates a view, and reads no element."""
    type_, owner = type_of(node), type_of(node.value)
    if owner and owner.kind == "tuple":
        return True
    if not (type_ and owner) or not all(
        t.kind == "array" or objects.is_record(t) for t in (type_, owner)
    ):
        return False
    return all(
        isinstance(part, ast.Slice | ast.Constant) or integers.is_integer(part)
        for part in (syntax.indices(node) if isinstance(node, ast.Subscript) else [])
    )
