"""The symbolic value of an expression, and the accesses that evaluating it makes."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ast_tools import ir, limits, macros, syntax
from ast_tools.analysis import integers, library
from ast_tools.analysis.accesses import Access, Effects, Obstacle
from ast_tools.analysis.affine import TRUE, Affine
from ast_tools.analysis.integers import Level
from ast_tools.analysis.solver import TooHard
from ast_tools.analysis.updates import Update
from ast_tools.analysis.views import OUTPUT, RANDOM_STATE, Base, Index, Position, Slice, View
from ast_tools.facts import Type
from ast_tools.syntax import type_of

_SHAPE_ATTRIBUTES = ("shape", "size", "ndim", "dtype", "strides", "itemsize", "nbytes", "encoding")


@dataclass(frozen=True)
class Views:
    """A value that may share memory with any of these. With none, it is plain data."""

    views: tuple[View, ...]


@dataclass(frozen=True)
class Items:
    items: tuple[Value, ...]


Value = Affine | Views | Items | None


def views_in(value: Value) -> tuple[View, ...]:
    if isinstance(value, Items):
        return tuple(view for item in value.items for view in views_in(item))
    return value.views if isinstance(value, Views) else ()


def _inside(*values: Value) -> Views:
    return Views(tuple(dict.fromkeys(v.blurred for value in values for v in views_in(value))))


class Evaluator:
    """The half of `Walker` that knows expressions."""

    def __init__(self, function: ir.Function) -> None:
        self.function, self.effects = function, Effects()
        self.variables: dict[str, Value] = {}
        self.levels: tuple[Level, ...] = ()
        self.reached, self.certain = TRUE, True
        self.statement = ir.Statement()
        self.update: Update | None = None
        self.contested: list[ast.expr] = []  # the target of an update that is a whole `if`
        self.stack: list[ir.Function] = []
        self.recursions: list[tuple[ir.Function, Value, ast.Call]] = []
        self.returned: list[Value] = []
        self.made: list[Base] = []
        # An array that outlives its iteration is allocated from a pool that iterations share.
        self.pools: dict[str, Base] = {}
        self.pool: Base | None = None
        self.typed: dict[str, Type] = {}

    def inline(self, helper: ir.Function, arguments: dict[str, Value]) -> Value:
        raise NotImplementedError

    def mutable_names(self) -> set[str]:
        known = self.function.types or {}
        names = {name for name, types in known.items() if not all(t.is_immutable for t in types)}
        made = (
            n for n in ir.nodes(self.function.body) if isinstance(n, ast.Name) and n.id not in known
        )
        return names | {n.id for n in made if (fact := type_of(n)) and not fact.is_immutable}

    @contextmanager
    def uncertainly(self) -> Iterator[None]:
        certain, self.certain = self.certain, False
        yield
        self.certain = certain

    def touch(
        self, value: Value, node: ast.AST, writes: bool = False, appends: bool = False
    ) -> None:
        found = views_in(value)
        own = self.update is not None and any(node is part for part in self.update.own)
        for view in found:
            direct = (
                isinstance(node, ast.Subscript)
                and not self.stack
                and view.axes == ()
                and syntax.key(node.value) == view.base.name
                and len(syntax.indices(node)) == view.base.rank
                and all(map(integers.is_integer, syntax.indices(node)))
            )
            self.effects.accesses.append(
                Access(
                    view.base,
                    view.coordinates(),
                    writes,
                    self.levels,
                    self.reached,
                    self.certain and len(found) == 1 and view.is_exact,
                    len(self.effects.accesses),
                    node,
                    self.statement,
                    direct,
                    self.update.fold if own and self.update and len(found) == 1 else None,
                    appends,
                )
            )
        if len(self.effects.accesses) > limits.MAX_ACCESSES:
            raise TooHard

    def keep(self, container: Value, value: Value, node: ast.AST) -> None:
        """Storing an array in a list or an object makes an alias that is not followed."""
        holders = [v.base.fact for v in views_in(container)]
        if all(fact and fact.kind == "array" for fact in holders):
            return
        stored = [view.base for view in views_in(value)]
        holder = type_of(getattr(node, "value", node))
        if any(base.node or base.depth < len(self.levels) for base in stored):
            if not (holder and holder.kind == "array"):
                cause = (
                    "It stores a reference to an array or list, which the analysis cannot follow."
                )
                self.effects.obstacles.append(Obstacle(node, cause, "Store a `.copy()` of it."))

    def outer(self, name: str) -> Value:
        """The value that a variable has on entry."""
        options = (self.function.types or {}).get(name) or ()
        fact = self.typed.get(name) or min(options, key=lambda t: t.is_immutable, default=None)
        if self.stack or fact is None:
            return None
        return self.given(syntax.name(name, fact))

    def given(self, node: ast.expr) -> Value:
        fact = type_of(node)
        if fact is None or fact.is_integer:
            return integers.evaluate(node) if integers.is_integer(node) else None
        if fact.kind == "tuple":
            members = enumerate(fact.items)
            parts = (syntax.noted(syntax.element(node, at), fact=item) for at, item in members)
            return Items(tuple(map(self.given, parts)))
        if fact.is_immutable or fact.kind == "sync":
            return None
        return Views((View.of(Base(syntax.key(node), syntax.loaded(node), fact)),))

    def either(self, options: list[Value]) -> Value:
        if all(option == options[0] for option in options):
            return options[0]
        if all(isinstance(option, Affine) for option in options):
            return integers.unknown()
        if all(isinstance(option, Views) or option is None for option in options):
            return Views(tuple(dict.fromkeys(v for option in options for v in views_in(option))))
        return _inside(*options)

    def integer(self, node: ast.expr) -> Affine:
        value = self.value(node)
        return value if isinstance(value, Affine) else integers.unknown()

    def allocated(self, node: ast.expr) -> Views:
        if self.pool:
            return Views((View.of(self.pool),))
        base = Base(f"`{syntax.key(node)}`", None, type_of(node), len(self.levels), len(self.made))
        self.made.append(base)
        return Views((View.of(base),))

    def value(self, node: ast.expr) -> Value:
        value, fact = self.computed(node), type_of(node)
        if fact and fact.is_integer:
            return value if isinstance(value, Affine) else integers.unknown()
        if isinstance(value, Affine):
            return value if integers.is_integer(node) else None
        return None if fact and fact.is_immutable and isinstance(value, Views) else value

    def computed(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Constant) or hasattr(node, "bound"):
            constant = syntax.integer_of(node)
            if constant is not None:
                return Affine.of(constant)
            return self.given(node) if type_of(node) else None
        if isinstance(node, ast.Name):
            if node.id in self.variables:
                return self.variables[node.id]
            if fact := type_of(node):
                self.typed[node.id] = fact
            return self.given(node) if fact or not hasattr(node, "written") else self.outer(node.id)
        if size := integers.measured(node):
            lengths = {view.extent(size[1]) for view in views_in(self.value(size[0]))}
            return lengths.pop() if len(lengths) == 1 else None
        if isinstance(node, ast.Subscript | ast.Attribute):
            place = self.place(node)
            fact = type_of(node)
            owner = type_of(node.value)
            if not (owner and owner.kind == "tuple") and not (fact and _is_view(node, fact)):
                self.touch(place, node)
            return place
        if isinstance(node, ast.Call):
            return self.call(node)
        if isinstance(node, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in node.elts):
            return Items(tuple(map(self.value, node.elts)))
        if isinstance(node, ast.NamedExpr):
            value = self.value(node.value)
            old = self.variables.get(node.target.id)
            self.variables[node.target.id] = self.either([value, old]) if old else value
            return value
        return self.compound(node)

    def compound(self, node: ast.expr) -> Value:
        if isinstance(node, ast.Lambda | ast.Yield | ast.YieldFrom | ast.Await):
            kind = type(node).__name__.lower()
            self.effects.obstacles.append(Obstacle(node, f"The analysis does not follow `{kind}`."))
            return None
        if isinstance(node, syntax.COMPREHENSIONS):
            return self.comprehension(node)
        operands = integers.operands(node)
        if isinstance(node, ast.BoolOp | ast.IfExp):
            with self.uncertainly():
                values = [self.value(operand) for operand in operands]
            self.touch(_inside(*values[: 1 if isinstance(node, ast.IfExp) else None]), node)
            return self.either(values[isinstance(node, ast.IfExp) :])
        values = [self.value(operand) for operand in operands]
        if isinstance(node, ast.BinOp | ast.UnaryOp) and all(isinstance(v, Affine) for v in values):
            result = integers.arithmetic(node, values)  # type: ignore[arg-type]
            return result if result is not None else _invariant(node, values)
        for operand, value in zip(operands, values, strict=True):
            self.touch(value, operand)
        fact = type_of(node)
        if fact and fact.kind == "array":
            return self.allocated(node)
        if fact and fact.is_immutable:
            return None
        return Views((*_inside(*values).views, *self.allocated(node).views))

    def comprehension(self, node: Any) -> Value:
        saved, found = dict(self.variables), []
        with self.uncertainly():
            for part in node.generators:
                items = self.value(part.iter)
                self.touch(items, part.iter)
                self.variables.update(dict.fromkeys(syntax.binds(part.target), _inside(items)))
                for test in part.ifs:
                    self.touch(self.value(test), test)
            for result in integers.operands(node):
                found.append(self.value(result))
                self.touch(found[-1], result)
        self.variables = saved
        # Without types inside it, only the list's own type says whether it holds arrays.
        return Views(
            (*self.allocated(node).views, *(() if _is_flat(node) else _inside(*found).views))
        )

    def place(self, node: ast.expr) -> Value:
        """What `a[...]` or `a.name` stands for, without reading it."""
        assert isinstance(node, ast.Subscript | ast.Attribute)
        owner, fact = self.value(node.value), type_of(node.value)
        if isinstance(node, ast.Attribute):
            return self.attribute(node, owner)
        if isinstance(owner, Items):
            at = (
                self.value(node.slice)
                if not isinstance(node.slice, ast.Slice)
                else self.slice(node.slice)
            )
            if (
                isinstance(at, Affine)
                and at.value is not None
                and -len(owner.items) <= at.value < len(owner.items)
            ):
                return owner.items[at.value]
            return _inside(owner)
        index = [item for part in syntax.indices(node) for item in self.index(part)]
        if fact is None or fact.kind not in ("array", "list"):
            return _inside(owner)
        found = tuple(view.indexed(index) for view in views_in(owner))
        if fact.kind == "list" and isinstance(node.slice, ast.Slice):
            return _inside(Views(found))
        return Views(found) if fact.element.is_number else _inside(Views(found))

    def attribute(self, node: ast.Attribute, owner: Value) -> Value:
        fact = type_of(node.value)
        if node.attr == "shape" and fact and fact.kind == "array" and len(views_in(owner)) == 1:
            return Items(tuple(views_in(owner)[0].extent(axis) for axis in range(fact.ndim)))
        if node.attr in _SHAPE_ATTRIBUTES and (fact is None or fact.kind == "array"):
            return None
        if node.attr == "T" and fact and fact.kind == "array":
            return Views(tuple(replace(v, axes=v.axes and v.axes[::-1]) for v in views_in(owner)))
        if node.attr in ("ctypes", "data", "storage") and fact and fact.kind == "array":
            self.effects.obstacles.append(Obstacle(node, "It reaches the array's raw memory."))
        if (
            isinstance(owner, Items)
            and type_of(node)
            and integers.flow.is_settled(node, self.variables)
        ):
            return self.given(node)  # a field of a named tuple
        return _inside(owner)

    def index(self, node: ast.expr) -> list[Index]:
        if isinstance(node, ast.Slice):
            return [self.slice(node)]
        if syntax.calls(node, np.uint64) and integers.is_integer(node.args[0]):  # type: ignore[attr-defined]
            return [Position(self.integer(node.args[0]), signed=False)]  # type: ignore[attr-defined]
        value, fact = self.value(node), type_of(node)
        if isinstance(value, Affine):
            return [Position(value, signed=not fact or fact.kind == "int")]
        if isinstance(value, Items) and all(isinstance(item, Affine) for item in value.items):
            return [Position(item, signed=True) for item in value.items]  # type: ignore[arg-type]
        self.touch(value, node)
        return [None]

    def slice(self, node: ast.Slice) -> Slice:
        start, stop, step = (
            part and self.integer(part) for part in (node.lower, node.upper, node.step)
        )
        return Slice(start or Affine.of(0), stop, 1 if step is None else step.value or 0)

    def call(self, node: ast.Call) -> Value:
        callee = syntax.bound_to(node.func)
        nodes: dict[int | str, ast.expr] = dict(enumerate(node.args))
        owner = None
        if callee is syntax.UNBOUND and isinstance(node.func, ast.Attribute):
            owner = type_of(node.func.value) or self.untyped(node.func.value)
            nodes = dict(enumerate([node.func.value, *node.args]))
        nodes.update({keyword.arg or "**": keyword.value for keyword in node.keywords})
        values = {place: self.value(argument) for place, argument in nodes.items()}
        if callee is macros.fork:
            return Items(tuple(values.values()))
        if owner and owner.kind == "sync":
            waits = node.func.attr == "wait"  # type: ignore[attr-defined]
            (self.effects.waits if waits else self.effects.signals).append(node)
            return None
        if values and all(isinstance(value, Affine) for value in values.values()):
            if (result := integers.arithmetic(node, list(values.values()))) is not None:  # type: ignore[arg-type]
                return result
        effect = library.of_method(owner, node) if owner else library.of_function(callee)
        held = type_of(node.func)
        if getattr(callee, "name", "") == "assume" and isinstance(callee, syntax.Import):
            return None
        if (
            effect is None
            and isinstance(callee, syntax.Import)
            or held
            and held.name.startswith("class(")
        ):
            effect = library.FRESH
        if getattr(callee, "_ast_tools_sync", False):
            return None
        if effect is None:
            return self.helper(node, callee, nodes, values)
        return self.library_call(node, effect, nodes, values)

    def untyped(self, node: ast.expr) -> Type | None:
        """Inside a comprehension, the one type of the variable that `node` indexes."""
        while isinstance(node, ast.Subscript):
            node = node.value
        options = (self.function.types or {}).get(getattr(node, "id", ""), ())
        return next(iter(options)) if len(options) == 1 else None

    def library_call(
        self,
        node: ast.Call,
        effect: library.Effect,
        nodes: dict[int | str, ast.expr],
        values: dict[int | str, Value],
    ) -> Value:
        method = getattr(node.func, "attr", "") if not hasattr(node.func, "bound") else ""
        starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        written = [place for place in values if place in effect.writes or starred and effect.writes]
        for place, value in values.items():
            if callable(syntax.bound_to(nodes[place])) and not library.of_function(
                syntax.bound_to(nodes[place])
            ):
                self.effects.obstacles.append(Obstacle(node, "It passes a function on."))
            only_written = place == 0 and method in ("append", "fill")
            if effect.reads and not only_written:
                self.touch(value, nodes[place])
        for place in written:
            whole = values[place] if method == "fill" else _inside(values[place])
            self.touch(whole, nodes[place], writes=True, appends=method in ("append", "extend"))
            if method and method != "fill":
                self.keep(whole, Items(tuple(values.values())[1:]), node)
        if effect.state:
            state = RANDOM_STATE if effect.state == "random" else OUTPUT
            self.touch(Views((View.of(state),)), node, writes=True)
        fact = type_of(node)
        if fact and fact.is_immutable:
            return None
        shared = _inside(
            *(value for place, value in values.items() if not effect.fresh or place in written)
        )
        return Views((*shared.views, *self.allocated(node).views))

    def helper(
        self,
        node: ast.Call,
        callee: Any,
        nodes: dict[int | str, ast.expr],
        values: dict[int | str, Value],
    ) -> Value:
        elementwise = type(callee).__name__ == "DUFunc"
        source = callee._dispatcher.py_func if elementwise else getattr(callee, "py_func", callee)
        places = _parameters(source, node)
        types = {
            place: type_of(argument) or self.guessed(argument) for place, argument in nodes.items()
        }
        helper = None
        if places is not None and self.function.helpers and all(types.values()):
            given = [None if place is None else types[place] for place in places.values()]
            given = [fact.element if fact and elementwise else fact for fact in given]
            helper = self.function.helpers(source, given)
        if helper is None or places is None or len(self.stack) > 2 * limits.MAX_NESTING:
            cause = f"It calls `{syntax.key(node.func)}`, whose effects are not known."
            self.effects.obstacles.append(Obstacle(node, cause))
            return _inside(*values.values())
        if elementwise:
            self.inline_once(helper, node, dict.fromkeys(places))
            return self.library_call(node, library.FRESH, nodes, values)
        arguments = {name: None if at is None else values[at] for name, at in places.items()}
        return self.inline_once(helper, node, arguments)

    def guessed(self, node: ast.expr) -> Type | None:
        """The type of a function or a tuple that is passed as it is written."""
        if isinstance(node, ast.Tuple):
            items = [type_of(item) or self.guessed(item) for item in node.elts]
            return Type("tuple", "tuple", items=tuple(items)) if all(items) else None  # type: ignore[arg-type]
        return None

    def inline_once(
        self, helper: ir.Function, node: ast.Call, arguments: dict[str, Value]
    ) -> Value:
        given = _inside(*arguments.values())
        if helper in self.stack:
            self.touch(given, node)
            self.recursions.append((helper, given, node))
            return Views((*given.views, *self.allocated(node).views))
        first = len(self.effects.accesses)
        self.stack.append(helper)
        result = self.inline(helper, arguments)
        self.stack.pop()
        inner = [call for call in self.recursions if call[0] is helper]
        if inner or any(isinstance(s, ir.For | ir.While) for s in ir.walk(helper.body)):
            self.effects.looping_calls.add(node)
        if inner:
            # Deeper calls may reach any element of what the first was given.
            self.recursions = [call for call in self.recursions if call[0] is not helper]
            memory = _inside(given, *(passed for _, passed, _ in inner))
            whole = Views(
                tuple(View.of(view.base).blurred for view in memory.views if view.base.node)
            )
            writes = any(access.writes for access in self.effects.accesses[first:])
            self.touch(
                Views((*given.views, *(() if given.views else whole.views))), node, writes=writes
            )
        return result


def _parameters(function: Any, call: ast.Call) -> dict[str, int | str | None] | None:
    """Which argument of the call each parameter takes; None for its default."""
    if not inspect.isfunction(function) or any(isinstance(a, ast.Starred) for a in call.args):
        return None
    signature = inspect.signature(function, follow_wrapped=False)
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
        return None
    try:
        bound = signature.bind(
            *range(len(call.args)), **{k.arg or "": k.arg for k in call.keywords}
        )
    except TypeError:
        return None
    return {name: bound.arguments.get(name) for name in signature.parameters}


def _invariant(node: ast.expr, operands: list[Any]) -> Affine:
    """`n // m` is the same in every iteration, though no guard can safely compute it."""
    if any(operand.varies for operand in operands):
        return integers.unknown()
    kind = type(node.op).__name__  # type: ignore[attr-defined]
    return Affine.of(integers.Symbol(f"{kind}{[integers.key_of(part) for part in operands]}"))


def _is_view(node: ast.Subscript | ast.Attribute, fact: Type) -> bool:
    """Does evaluating it leave the elements unread?"""
    owner = type_of(node.value)
    if fact.kind != "array" or owner is None or owner.kind != "array":
        return False
    parts = syntax.indices(node) if isinstance(node, ast.Subscript) else []
    return all(isinstance(part, ast.Slice) or integers.is_integer(part) for part in parts)


def _is_flat(node: Any) -> bool:
    """Does the comprehension compute its items, so that none is a view?"""
    return isinstance(getattr(node, "elt", None), ast.BinOp | ast.Constant | ast.Compare)
