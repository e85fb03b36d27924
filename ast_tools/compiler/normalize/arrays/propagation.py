"""Shape and integer propagation through the statements that are not converted.

After `n = len(a)` and `t = np.zeros(n)`, the scope knows that `t` is new and as long as `a`, so no
guard has to test that.
"""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays.expressions import allocates, numpy_call
from ast_tools.compiler.normalize.arrays.needs import Inequality
from ast_tools.compiler.normalize.arrays.scope import Scope, Shape
from ast_tools.compiler.normalize.arrays.values import ONE, is_numeric_array

_SHAPE_PRESERVING = ("copy", "empty_like", "zeros_like", "ones_like", "full_like", "astype")


def propagate(scope: Scope, statement: ir.Statement) -> None:
    """Update the scope with what is known after the statement."""
    node, changed = getattr(statement, "node", None), flow.assigned([statement])
    single = isinstance(node, ast.Assign) and len(node.targets) == 1
    pairs = _pairs(node.targets[0], node.value) if single else []  # type: ignore[union-attr]
    shapes = {target: _shape(scope, value) for target, value in pairs if is_array(value)}
    sources = {target: _sources(scope, value) for target, value in pairs}
    scope.forget(changed)
    for target, value in pairs if len(pairs) == len(changed) else ():
        if integers.is_integer(value):
            if not (number := integers.evaluate(value, changed)).is_opaque:
                scope.integers[target.id] = scope.resolve(number)
        elif getattr(syntax.type_of(value), "kind", "") == "tuple":
            for at, item in enumerate(_items(value)):
                number = integers.evaluate(item, changed)
                if integers.is_integer(item) and not number.is_opaque:
                    scope.integers[f"{target.id}[{at}]"] = scope.resolve(number)
        elif is_array(value):
            is_new = allocates(value)
            scope.record_array(target.id, is_new, () if is_new else sources[target] - changed)
            shape = shapes[target]
            if shape and len(shape.lengths) == getattr(syntax.type_of(value), "ndim", 0):
                scope.record_shape(syntax.name(target.id, syntax.type_of(value)), shape, changed)
    if isinstance(node, ast.Assert) and __debug__:  # `python -O` drops the statement.
        scope.assume(integers.evaluate_test(node.test).true)


def _sources(scope: Scope, value: ast.expr) -> set[str]:
    arrays = (part for part in syntax.walk(value) if isinstance(part, ast.Name) and is_array(part))
    return set().union(*map(scope.sources, arrays))


def _pairs(target: ast.expr, value: ast.expr) -> list[tuple[ast.Name, ast.expr]]:
    if isinstance(target, ast.Tuple) and flow.is_shape(value):
        value = syntax.tuple_of(*(syntax.element(value, at) for at in range(len(target.elts))))
    return [(a, b) for a, b in syntax.pair_targets(target, value) if isinstance(a, ast.Name)]


def _shape(scope: Scope, node: ast.expr) -> Shape | None:
    name, arguments = numpy_call(node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        name, arguments = "dot", [node.left, node.right]
    if not arguments or not is_numeric_array(syntax.type_of(node)):
        return None
    if name in ("empty", "zeros", "ones", "full"):
        return _sizes(arguments[:1])
    if name == "reshape":
        return _reshape(scope, _sizes(arguments[1:]), _operand_shape(scope, arguments[0]))
    if name == "array" and isinstance(arguments[0], ast.List | ast.Tuple):
        flat = getattr(syntax.type_of(node), "ndim", 0) == 1
        plain = not any(isinstance(item, ast.Starred) for item in arguments[0].elts)
        return _sizes([syntax.literal(len(arguments[0].elts))]) if flat and plain else None
    if name in _SHAPE_PRESERVING:
        return _operand_shape(scope, arguments[0])
    if name == "dot" and len(arguments) == 2:
        left, right = (_operand_shape(scope, argument) for argument in arguments)
        if left and right:
            return Shape((*left.lengths[:-1], *right.lengths[1:]), left.needs + right.needs)
    return None


def _reshape(scope: Scope, wanted: Shape, old: Shape | None) -> Shape:
    """Return the shape after `reshape`, where a negative length stands for what is left over."""
    sizes = [ONE if scope.resolve(size) == ONE else size for size in wanted.lengths]
    if old and len(old.lengths) == sum(size != ONE for size in sizes) == 1:
        # The call only adds axes, or else it has raised.
        return Shape(tuple(size if size == ONE else old.lengths[0] for size in sizes), old.needs)
    sizes = [integers.unknown() if (scope.resolve(x).value or 0) < 0 else x for x in sizes]
    needs = [Inequality(scope.resolve(x), "a length is negative") for x in sizes if not x.is_opaque]
    return Shape(tuple(sizes), tuple(need for need in needs if not scope.implies(need.condition)))


def _operand_shape(scope: Scope, node: ast.expr) -> Shape | None:
    if isinstance(node, ast.Attribute) and node.attr == "T":
        shape = _operand_shape(scope, node.value)
        return shape and Shape(shape.lengths[::-1], shape.needs)
    if binding := scope.bindings.get(getattr(node, "id", "")):
        lengths = binding.value.shape
        needs = [
            Inequality(scope.resolve(size), "a slice ends before it starts") for size in lengths
        ]
        given = [x for x in (*binding.needs, *needs) if isinstance(x, Inequality)]
        given = [need for need in given if not scope.implies(need.condition)]
        return None if binding.value.mask or binding.is_stale else Shape(lengths, tuple(given))
    return scope.shape(node) if is_array(node) and flow.is_invariant(node, ()) else None


def _sizes(nodes: list[ast.expr]) -> Shape:
    return Shape(tuple(integers.evaluate(item) for node in nodes for item in _items(node)))


def _items(node: ast.expr) -> list[ast.expr]:
    """Return the members of a tuple, or else the node alone."""
    type_ = syntax.type_of(node)
    if type_ is None or type_.kind != "tuple":
        return [node]
    if isinstance(node, ast.Tuple) and not any(type(x) is ast.Starred for x in node.elts):
        return node.elts
    return [syntax.element(node, at) for at in range(len(type_.items))]
