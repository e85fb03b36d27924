"""Loop canonicalization: loops over arrays, `enumerate`, `zip` and the like become `range` loops.

for i, v in enumerate(x):       for i in range(len(x)):
    out[i] = 2 * v         ->       v = x[i]
                                    out[i] = 2 * v

An iterator over several axes becomes a nest. That of `numba.pndindex` has a `prange` outermost:

for index in pndindex(a.shape):     for index_0 in prange(a.shape[0]):
    b[index] = a[index]        ->       for index_1 in range(a.shape[1]):
                                            b[index_0, index_1] = a[index_0, index_1]
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.ranges import context, integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, Type


@dataclass(frozen=True)
class _Sequence:
    length: ast.expr
    item: Callable[[ast.expr], ast.expr]


def convert_to_ranges(function: ir.Function) -> ir.Function:
    names = Names.anywhere(function)
    kept = 0  # the number of leading loops that could not be converted
    # The loops are listed anew each time, since a rewrite may copy those that stand inside it.
    while waiting := [loop for loop in ir.loops(function.body) if isinstance(loop, ir.ForEach)][
        kept:
    ]:
        each = waiting[0]
        builder = _RangeBuilder(function, each, names)
        if loop := builder.convert_grid() or builder.convert_sequence():
            function = function.replace_statements(
                [each], ir.inherit_comments(each, [*builder.before, loop])
            )
        else:
            kept += 1
    return function


def _as_range(node: ast.expr) -> range | None:
    """Return the range that equals a literal such as `(-1, 0, 1)`, if there is one."""
    items = [syntax.integer_of(item) for item in getattr(node, "elts", ())]
    values = [item for item in items if item is not None and abs(item) < 2**31]
    if isinstance(node, ast.Set) or not 1 < len(values) == len(items) or values[0] == values[1]:
        return None
    step = values[1] - values[0]
    found = range(values[0], values[-1] + (1 if step > 0 else -1), step)
    return found if len(found) == len(values) and list(found) == values else None


class _RangeBuilder:
    def __init__(self, function: ir.Function, each: ir.ForEach, names: Names) -> None:
        self.function, self.each, self.names = function, each, names
        self.before: list[ir.Statement] = []
        self.changed = flow.assigned([each])
        self.stem = each.name

    def capture(self, node: ast.expr, suffix: str) -> ast.expr:
        """Return an expression for the value that `node` has when the loop starts."""
        if flow.is_invariant(node, self.changed):
            return node
        variable = self.names.new(f"{self.stem}_{suffix}")
        self.before.append(ir.assign(variable, node))
        return syntax.name(variable, type_of(node))

    def build_loop(self, variable: str, bounds: tuple[ast.expr, ...], body: ir.Block) -> ir.Loop:
        kept = {field.name: getattr(self.each, field.name) for field in fields(ir.For)}
        start, stop, step = bounds
        return ir.Loop(ir.index_target(variable), start, stop, step, **{**kept, "body": body})

    def convert_sequence(self) -> ir.Loop | None:
        target, iterable = self.each.target, self.each.iterable
        if isinstance(target, ast.Name) and (steps := _as_range(iterable)):
            bounds = tuple(map(syntax.literal, (steps.start, steps.stop, steps.step)))
            return self.build_loop(target.id, bounds, self.each.body)
        sequence = self.sequence(iterable)
        if sequence is None:
            return None
        numbered = isinstance(iterable, ast.Call) and len(iterable.args) == 1
        first = target.elts[0] if isinstance(target, ast.Tuple) else None
        if numbered and syntax.is_call_to(iterable, enumerate) and isinstance(first, ast.Name):
            variable = first.id
        else:
            variable = self.names.new(f"{self.stem}_index")
        loads = _unpack(target, sequence.item(syntax.name(variable, INT64)))
        bounds = syntax.literal(0), sequence.length, syntax.literal(1)
        return self.build_loop(variable, bounds, (*loads, *self.each.body))

    def sequence(self, node: ast.expr) -> _Sequence | None:
        if isinstance(node, ast.Call):
            if ir.is_range(node):
                return self.range_sequence(node)
            if syntax.is_call_to(node, enumerate, zip, reversed):
                return self.wrapper_sequence(node)
        type_ = type_of(node)
        if type_ is None or not self.has_fixed_length(node, type_):
            return None
        items = self.capture(node, "items")
        one = type_.items[0]
        if type_.kind == "array" and type_.ndim > 1:
            one = replace(
                type_, ndim=type_.ndim - 1, layout=type_.layout.replace("F", "A"), native=None
            )
        length = syntax.copy_with(expression("len(items)", items=items), type=INT64)
        return _Sequence(length, lambda at: syntax.copy_with(syntax.element(items, at), type=one))

    def has_fixed_length(self, node: ast.expr, type_: Type) -> bool:
        if type_.kind == "list":
            return not any(self.may_resize(part, node, type_) for part in ir.nodes(self.each.body))
        if type_.kind == "tuple":
            return len(set(type_.items)) == 1
        return type_.kind == "array" and type_.ndim > 0

    def may_resize(self, part: ast.AST, items: ast.expr, type_: Type) -> bool:
        """Whether `part` may resize the list `items`, which any list of its type could alias."""
        if syntax.is_call_to(part, len):
            return False
        if isinstance(part, ast.Subscript):
            moves = isinstance(part.ctx, ast.Del) or isinstance(part.slice, ast.Slice)
            if isinstance(part.ctx, ast.Load) or not moves:
                return False
        for child in syntax.children(part):
            found = type_of(child)
            if found and (type_.name in found.name or objects.is_class_instance(found)):
                if not origins.are_distinct(self.function, child, items):
                    return True
        calls_closure = isinstance(part, ast.Call) and syntax.is_local(part.func)
        return isinstance(part, ast.Delete) or calls_closure

    def range_sequence(self, node: ast.Call) -> _Sequence | None:
        if any(type_of(bound) != INT64 for bound in node.args):
            return None
        start, stop, step = map(self.capture, ir.range_bounds(node), ("start", "stop", "step"))
        length = expression("len(range(a, b, c))", a=start, b=stop, c=step)
        if syntax.integer_of(step) == 1:
            length = syntax.subtract(stop, start)
        return _Sequence(length, lambda at: syntax.add(start, syntax.times(at, step)))

    def wrapper_sequence(self, node: ast.Call) -> _Sequence | None:
        given = node.args if syntax.is_call_to(node, zip) else node.args[:1]
        found = [self.sequence(argument) for argument in given]
        parts = [part for part in found if part]
        if not parts or len(parts) < len(found):
            return None
        inner = parts[0]
        if syntax.is_call_to(node, zip):
            shortest = syntax.call(expression("min"), *(part.length for part in parts), type=INT64)
            length = shortest if len(parts) > 1 else inner.length
            return _Sequence(length, lambda at: syntax.tuple_of(*(p.item(at) for p in parts)))
        if syntax.is_call_to(node, reversed):
            last = syntax.plus(inner.length, -1)
            return _Sequence(inner.length, lambda at: inner.item(syntax.subtract(last, at)))
        first = self.capture(node.args[1], "start") if node.args[1:] else syntax.literal(0)
        return _Sequence(
            inner.length, lambda at: syntax.tuple_of(syntax.add(at, first), inner.item(at))
        )

    def convert_grid(self) -> ir.Loop | None:
        """Convert `np.ndindex`, `pndindex`, `np.ndenumerate` or `.flat` to a loop per axis."""
        each, node = self.each, self.each.iterable
        # The arguments are dropped, because `is_call_to` would reject `ndindex(*shape)`.
        callee = ast.Call(node.func, [], []) if isinstance(node, ast.Call) else node
        is_parallel = ir.calls_numba(callee, "pndindex")
        if not (is_parallel or syntax.is_call_to(callee, np.ndindex) or _iterated_array(node)):
            return None
        if each.orelse or any(isinstance(jump, ast.Break) for jump in flow.jumps(each.body)):
            return None
        target: ast.expr | None = each.target
        array = item = None
        if iterated := _iterated_array(node):
            array, type_ = self.capture(iterated, "items"), type_of(iterated)
            assert type_ is not None
            lengths = (expression("a.shape[n]", a=array, n=axis) for axis in range(type_.ndim))
            sizes = [syntax.copy_with(length, type=INT64) for length in lengths]
            target, item = _index_and_item(each.target, isinstance(node, ast.Call))
        else:
            given = [size for part in getattr(node, "args", ()) for size in self.sizes(part)]
            sizes = [self.trip_count(size) for size in given]
        given = target.elts if isinstance(target, ast.Tuple) else []
        variables = [part.id for part in given if isinstance(part, ast.Name)]
        body, loads = each.body, list[ir.Statement]()
        changed = flow.assigned(body) | {*(syntax.assigned_names(item) if item else ())}
        outside = flow.live_after(self.function, each)
        if len(set(variables)) != len(sizes) or (changed | outside) & {*variables}:
            stem = self.stem.lstrip("_") or "index"
            variables = [self.names.new(f"{stem}_{axis}") for axis in range(len(sizes))]
            index = syntax.tuple_of(*(syntax.name(variable, INT64) for variable in variables))
            loads = _unpack(target, index) if target else []
            if isinstance(target, ast.Name) and target.id not in changed:
                body = _substitute_indices(body, target.id, index)
                loads = loads if target.id in outside | flow.read(body) else []
        if array and item:
            place = [syntax.name(variable, INT64) for variable in variables]
            value: ast.expr = syntax.element(array, *place)
            if isinstance(node, ast.Call) and not target:
                value = syntax.tuple_of(syntax.tuple_of(*map(syntax.clone, place)), value)
            loads += _unpack(item, value)
        body = (*loads, *body)
        # Each variable has two labels, such as `i` and `i#1`, which go to the loop of its axis.
        labels = (
            each.labels[: 2 * len({*syntax.assigned_names(target)})] if target else each.labels[:2]
        )
        loop = None
        for axis, (variable, size) in reversed(list(enumerate(zip(variables, sizes, strict=True)))):
            own = labels[2 * axis : 2 * axis + 2] or (variable,)
            loop = self.build_loop(variable, (syntax.literal(0), size, syntax.literal(1)), body)
            trailing = "" if axis else each.trailing
            unrolled = each.unrolled if axis == len(sizes) - 1 else None
            loop = replace(loop, labels=own, origins=own[:1], unrolled=unrolled)
            loop = replace(loop, comments=(), trailing=trailing)
            body = (loop,)
        return loop and replace(loop, prange=is_parallel)

    def trip_count(self, size: ast.expr) -> ast.expr:
        """Numba's `ndindex` gives one index for an axis of negative length."""
        if context.is_plainly_nonnegative(self.function, self.each, integers.evaluate(size)):
            return size
        return self.capture(expression("n if n >= 0 else 1", n=size), "length")

    def sizes(self, node: ast.expr) -> list[ast.expr]:
        node = node.value if isinstance(node, ast.Starred) else node
        if isinstance(node, ast.Tuple):
            return [size for item in node.elts for size in self.sizes(item)]
        type_, value = type_of(node), self.capture(node, "shape")
        found: list[ast.expr] = [value]
        if type_ and type_.kind == "tuple":
            parts = [syntax.element(value, axis) for axis in range(len(type_.items))]
            found = [
                syntax.copy_with(p, type=item) for p, item in zip(parts, type_.items, strict=True)
            ]
        return [size if type_of(size) == INT64 else syntax.cast(size, INT64) for size in found]


def _substitute_indices(body: ir.Block, variable: str, index: ast.Tuple) -> ir.Block:
    """Use the loop variables directly where the body indexes by the tuple, or takes it apart."""

    def is_tuple(node: ast.AST) -> bool:
        return syntax.is_local(node) and syntax.key(node) == variable

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
            return node
        if not isinstance(node, ast.Subscript):
            return None
        at, owner = syntax.integer_of(node.slice), type_of(node.value)
        if is_tuple(node.value) and at is not None and -len(index.elts) <= at < len(index.elts):
            return syntax.clone(index.elts[at])
        if is_tuple(node.slice) and owner and owner.kind == "array":
            places = syntax.group(*map(syntax.clone, index.elts))
            return syntax.copy_with(node, value=syntax.rewrite(node.value, change), slice=places)
        return None

    def split_unpacking(statement: ir.Statement) -> ir.Block:
        node = statement.leaves[0] if isinstance(statement, ir.Simple) else None
        if isinstance(node, ast.Assign) and len(node.targets) == 1 and is_tuple(node.value):
            return ir.inherit_comments(statement, _unpack(node.targets[0], syntax.clone(index)))
        return (statement,)

    return ir.transform(ir.rewrite(body, change), split_unpacking)


def _iterated_array(node: ast.expr) -> ast.expr | None:
    """Return the array in `np.ndenumerate(array)` or `array.flat`, and None for any other node."""
    array = None
    if isinstance(node, ast.Call) and syntax.is_call_to(node, np.ndenumerate):
        array = node.args[0]
    elif isinstance(node, ast.Attribute) and node.attr == "flat":
        array = node.value
    type_ = type_of(array) if array else None
    return array if type_ and type_.kind == "array" and type_.ndim else None


def _index_and_item(target: ast.expr, is_pair: bool) -> tuple[ast.expr | None, ast.expr]:
    """Split the target `index, item` in two. For any other target, return None and the target."""
    parts = target.elts if isinstance(target, ast.Tuple) and is_pair else []
    if len(parts) == 2 and not any(isinstance(part, ast.Starred) for part in parts):
        return parts[0], parts[1]
    return None, target


def _unpack(target: ast.expr, value: ast.expr) -> list[ir.Statement]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        starred = any(isinstance(item, ast.Starred) for item in target.elts)
        if len(target.elts) == len(value.elts) and not starred:
            pairs = zip(target.elts, value.elts, strict=True)
            return [statement for pair in pairs for statement in _unpack(*pair)]
    return [] if syntax.is_same(target, value) else [ir.assign(target, value)]
