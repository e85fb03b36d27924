"""`Caller` finds the effects of calls: a library's from a table, a helper's by running its body."""

from __future__ import annotations

import ast
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from ast_tools import declarations, limits, markers
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.evaluator import Evaluator
from ast_tools.compiler.analysis.accesses.values import (
    Callee,
    Items,
    Value,
    Views,
    inside,
    views_in,
)
from ast_tools.compiler.analysis.accesses.views import OUTPUT, RANDOM_STATE, REFERENCE, View
from ast_tools.compiler.analysis.effects import library, objects
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Affine, less
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import Type

Place = int | str  # an argument's position, with a method's object at 0, or its keyword
Arguments = dict[str, Value]


class Caller(Evaluator):
    """The part of `Walker` that handles calls."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.recursions: dict[ir.Function, list[Arguments]] = {}
        self.pure_helpers: set[ir.Function] = set()  # these access no memory if given only numbers
        self.helper_runs = 0

    @abstractmethod
    def run_body(self, helper: ir.Function, arguments: Arguments) -> Value: ...

    def call(self, node: ast.Call) -> Value:
        callee, owner, method = syntax.bound_to(node.func), None, ""
        nodes: dict[Place, ast.expr] = dict(enumerate(node.args))
        if callee is syntax.UNBOUND and isinstance(node.func, ast.Attribute):
            owner, method = type_of(node.func.value), node.func.attr
            owner = owner and objects.strip_optional(owner)
            if isinstance(node.func.value, ast.List | ast.ListComp):
                owner = Type("list", "list")
            nodes = dict(enumerate([node.func.value, *node.args]))
        elif callee is syntax.UNBOUND and isinstance(value := self.value(node.func), Callee):
            callee = value.function
        nodes.update({keyword.arg or "**": keyword.value for keyword in node.keywords})
        if declarations.declared_writes(callee) is not None:
            return self.call_declared(node, callee, nodes)
        values = {place: self.value(argument) for place, argument in nodes.items()}
        if function := objects.method_of(owner, method):
            return self.call_helper(node, function, nodes, values)
        if syntax.is_call_to(node, len) and (type(values[0]) is Items or _is_array(nodes[0])):
            return Affine.of(len(values[0].items)) if isinstance(values[0], Items) else None
        if syntax.is_call_to(node, len) and _is_list(nodes[0]) and not _is_flat(type_of(nodes[0])):
            lists = views_in(values[0])
            self.touch(Views(tuple(_references(v, type_of(nodes[0])) for v in lists)), nodes[0])
            return None
        if syntax.is_call_to(node, len) and (
            size := objects.method_of(type_of(nodes[0]), "__len__")
        ):
            return self.call_helper(node, size, nodes, values)
        if constructor := objects.constructor_of(callee):
            return self.construct(node, constructor, nodes, values)
        if callee is markers.fork:
            return Items(tuple(values.values()))
        if owner and owner.kind == "sync":
            (self.effects.waits if method == "wait" else self.effects.signals).append(node)
            return None
        if getattr(callee, "_ast_tools_sync", False):  # It constructs a Signal or a Barrier.
            return None
        numbers = [value for value in values.values() if isinstance(value, Affine)]
        if numbers and len(numbers) == len(values):
            if (result := integers.apply_affine(node, numbers)) is not None:
                return result
            if syntax.is_call_to(node, divmod) and integers.reads_as_signed(node, numbers):
                return Items(tuple(integers.divide(*numbers)))
            if len(numbers) == 1 and self.survives_cast(node, numbers[0]):
                return numbers[0]
        if isinstance(callee, syntax.Import):
            if callee.name == "assume":
                return None
            return self.library_call(node, library.of_runtime(callee), nodes, values)
        effect = library.of_method(owner, node) if owner else library.of_function(callee, node)
        if effect is None and self.is_number_class(node.func):
            effect = library.FRESH
        if effect is None:
            return self.call_helper(node, callee, nodes, values)
        return self.library_call(node, effect, nodes, values, method)

    def survives_cast(self, node: ast.Call, value: Affine) -> bool:
        """Whether the call is a cast that keeps the integer's value, under a guard if need be.

        A cast to 8 or 16 bits that the user wrote gets no guard, as it may well be meant to wrap.
        """
        kind, type_ = syntax.bound_to(node.func), type_of(node)
        if not (isinstance(kind, type) and issubclass(kind, np.integer) and type_):
            return False
        low, high = (extremes.extreme(value, self.levels, highest) for highest in (False, True))
        if low is None or high is None or not all(map(extremes.is_computable, (low, high))):
            return False
        room = np.iinfo(kind)
        fails = less(low, room.min) | (less(room.max, high) if type_.itemsize < 8 else FALSE)
        if fails != FALSE:
            if fails == TRUE or type_.itemsize < 4 and syntax.info(node).source:
                return False
            reason = f"an index does not fit in {type_.name}"
            self.effects.assumptions.append((fails, reason))
        return True

    def call_special(self, node: ast.expr, method: object, operands: list[ast.expr]) -> Value:
        nodes: dict[Place, ast.expr] = dict(enumerate(operands))
        return self.call_helper(node, method, nodes, {at: self.value(x) for at, x in nodes.items()})

    def construct(
        self, node: ast.Call, init: object, nodes: dict[Place, ast.expr], values: dict[Place, Value]
    ) -> Value:
        instance = self.allocate(node)
        self.call_helper(node, init, _with_self(node, nodes), _with_self(instance, values))
        return instance

    def is_number_class(self, node: ast.expr) -> bool:
        options = (self.function.types or {}).get(getattr(node, "id", "")) or [type_of(node)]
        return all(objects.has_numba_class(type_, "NumberClass") for type_ in options)

    def library_call(
        self,
        node: ast.Call,
        effect: library.Effect,
        nodes: dict[Place, ast.expr],
        values: dict[Place, Value],
        method: str = "",
    ) -> Value:
        starred = any(isinstance(argument, ast.Starred) for argument in node.args)
        written = [place for place in values if place in effect.writes or starred and effect.writes]
        appends = method in ("append", "extend")
        fills = (method == "fill" or effect.overwrites) and not starred
        for place, value in values.items():
            if isinstance(value, Callee) and not library.of_function(value.function):
                self.add_obstacle(node, "It passes a function on.")
            if effect.reads and not (place in written and (appends or fills)):
                self.touch(value, nodes[place])
        for place in written:
            whole = values[place] if fills else inside(values[place])
            self.touch(whole, nodes[place], writes=True, appends=appends)
        if written and (method or _is_list(nodes[written[0]])):
            stored = [x for place, x in values.items() if place and _may_hold_memory(nodes[place])]
            if not (method == "extend" and _is_flat(type_of(nodes[0]))):
                self.check_escape(type_of(nodes[0]), Items(tuple(stored)), node)
        if effect.state:
            state = RANDOM_STATE if effect.state == "random" else OUTPUT
            self.touch(Views((View.of(state),)), node, writes=True)
        type_ = type_of(node)
        if type_ and type_.is_immutable:
            return None
        fresh = (
            effect.fresh
            or _is_flat(type_)
            and (method == "copy" or syntax.is_call_to(node, list, sorted))
        )
        shared = inside(*(v for place, v in values.items() if not fresh or place in written))
        new = self.allocate(node)
        result = Views((*shared.views, *new.views))
        if effect.fresh_items and type_:
            places = range(len(type_.items))
            return Items(tuple(new if at in effect.fresh_items else result for at in places))
        return result

    def call_declared(self, node: ast.Call, callee: Any, nodes: dict[Place, ast.expr]) -> Value:
        """Analyse the body of a helper with `@effects`. If that fails, use its declaration."""
        arrays = {place: _without_pointer(argument) for place, argument in nodes.items()}
        values = {place: self.value(argument) for place, argument in arrays.items()}
        effects = self.effects
        accesses, obstacles = len(effects.accesses), len(effects.obstacles)
        if arrays == nodes:
            result = self.call_helper(node, callee, nodes, values)
            if len(effects.obstacles) == obstacles:
                return result
            del effects.accesses[accesses:], effects.obstacles[obstacles:]
        effect = library.Effect(writes=declarations.declared_writes(callee) or ())
        with self.conditionally():
            return self.library_call(node, effect, arrays, values)

    def call_helper(
        self, node: ast.expr, callee: Any, nodes: dict[Place, ast.expr], values: dict[Place, Value]
    ) -> Value:
        elementwise = objects.is_dufunc(callee)
        target = callee._dispatcher.py_func if elementwise else callee
        call = ir.bind_call(self.function, node, target, nodes, follow_overloads=True)
        if call and elementwise:
            call = replace(call, types={name: x and x.element for name, x in call.types.items()})
        helper = call.callee if call else None
        if call is None or helper is None or len(self.stack) > 2 * limits.MAX_NESTING:
            self.report_unreadable(node)
            return inside(*values.values())
        if elementwise:
            assert isinstance(node, ast.Call)
            self.follow(helper, node, dict.fromkeys(call.parameters))  # This records its effects.
            return self.library_call(node, library.FRESH, nodes, values)
        by_node = {nodes[place]: value for place, value in values.items()}
        arguments = {
            name: by_node[call.passed[name]]
            if name in call.passed
            else _default(call.defaults[name])
            for name in call.parameters
        }
        first = len(self.effects.accesses)
        result = self.follow(helper, node, arguments)
        self.attribute_to_update(first, nodes, values)
        return result

    def report_unreadable(self, node: ast.expr) -> None:
        called = node.func if isinstance(node, ast.Call) else node
        cause = f"It calls `{syntax.key(called)}`, whose effects are not known."
        callee = syntax.bound_to(called)
        home = str(getattr(callee, "__module__", "")).partition(".")[0]
        if home in ("numba", "numpy") or not declarations.can_declare(callee):
            return self.add_obstacle(node, cause)
        assert isinstance(node, ast.Call)
        name = syntax.key(called)
        remedy = f"If it writes nothing, say so with `{name} = effects(writes=())({name})`"
        if any(map(_may_hold_memory, [*node.args, *(keyword.value for keyword in node.keywords)])):
            remedy += "; else list in `writes` the parameters that it writes"
        self.add_obstacle(node, cause, remedy + ".")

    def attribute_to_update(
        self, first: int, nodes: dict[Place, ast.expr], values: dict[Place, Value]
    ) -> None:
        """In `a[k] = op(a[k], b)`, count the reads of `a[k]` inside `op` as part of the update."""
        update, accesses = self.update, self.effects.accesses
        own = [place for place in nodes if update and nodes[place] in update.running_nodes]
        if update is None or update.fold.function is None or len(own) != 1:
            return
        others = {v.base for place in values if place != own[0] for v in views_in(values[place])}
        bases = {view.base for view in views_in(values[own[0]])} - others
        for at, access in enumerate(accesses[first:], first):
            if access.base in bases and not access.writes:
                accesses[at] = replace(access, fold=update.fold, node=nodes[own[0]])

    def follow(self, helper: ir.Function, node: ast.expr, arguments: Arguments) -> Value:
        """Run a helper's body, and iterate to a fixed point if the helper is recursive."""
        if helper in self.stack:
            self.recursions.setdefault(helper, []).append(arguments)
            return Views((*inside(*arguments.values()).views, *self.allocate(node).views))
        if any(isinstance(s, ir.For | ir.While) for s in ir.walk(helper.body)):
            self.effects.looping_calls.add(node)
        numeric = not any(isinstance(v, Callee | Items) or views_in(v) for v in arguments.values())
        if numeric and helper in self.pure_helpers:
            return None
        before, loops = self.effects.count, len(self.effects.looping_calls)
        first_new = len(self.allocations)
        result = self.run_helper(helper, arguments)
        deeper: Arguments | None = None
        while calls := self.recursions.pop(helper, []):
            # One run stands for all deeper calls, so it takes any integers and any array parts.
            self.effects.looping_calls.add(node)
            calls.append(deeper or arguments)
            widened = {
                name: self.widen([call[name] for call in calls], first_new) for name in arguments
            }
            if widened != deeper:
                deeper = widened
                with self.conditionally():
                    result = inside(result, self.run_helper(helper, widened))
        if len(self.effects.looping_calls) > loops:
            self.effects.looping_calls.add(node)
        elif numeric and self.effects.count == before and not self.recursions:
            if result is None or result == Views(()):
                self.pure_helpers.add(helper)
        return result

    def widen(self, options: list[Value], first_new: int) -> Value:
        if isinstance(options[0], Callee) and len(set(options)) == 1:
            return options[0]
        own = self.allocations[first_new:]  # No other iteration sees what this call allocates.
        views = inside(*reversed(options)).views
        return Views(tuple(view for view in views if view.base not in own))

    def run_helper(self, helper: ir.Function, arguments: Arguments) -> Value:
        self.helper_runs += 1
        if self.helper_runs > limits.MAX_ACCESSES:
            raise LimitExceeded
        self.stack.append(helper)
        result = self.run_body(helper, dict(arguments))
        self.stack.pop()
        return result


def _with_self(first: Any, rest: dict[Place, Any]) -> dict[Place, Any]:
    return {0: first, **{at + 1 if isinstance(at, int) else at: x for at, x in rest.items()}}


def _default(value: object) -> Value:
    return Affine.of(value) if type(value) is int else Callee(value) if callable(value) else None


def _without_pointer(node: ast.expr) -> ast.expr:
    """Return `array` for `array.ctypes` or `array.ctypes.data`, and any other node as it is."""
    pointer = node.value if isinstance(node, ast.Attribute) and node.attr == "data" else node
    if isinstance(pointer, ast.Attribute) and pointer.attr == "ctypes" and _is_array(pointer.value):
        return pointer.value
    return node


def _references(view: View, type_: Type | None) -> View:
    """Narrow a list of arrays to its references, since `len` reads no array's elements."""
    return replace(view, field=REFERENCE) if view.base.type == type_ else view


def _is_array(node: ast.expr) -> bool:
    return (type_ := type_of(node)) is not None and objects.strip_optional(type_).kind == "array"


def _is_list(node: ast.expr) -> bool:
    return (type_ := type_of(node)) is not None and type_.kind == "list"


def _is_flat(type_: Type | None) -> bool:
    """Whether it is a list of immutable values, such as numbers."""
    return type_ is not None and type_.kind == "list" and type_.element.is_immutable


def _may_hold_memory(node: ast.expr) -> bool:
    type_ = type_of(node)
    return type_ is None or not type_.is_immutable
