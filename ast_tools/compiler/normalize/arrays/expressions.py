"""This module evaluates an array expression symbolically, as a `Value`.

Operators, ufuncs, subscripts and the NumPy functions in `_FUNCTIONS` are understood. Anything else
stays a call, and is hoisted into a variable.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import library, objects
from ast_tools.compiler.analysis.effects.raising import is_arithmetic, may_raise
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import simplify, syntax
from ast_tools.compiler.ir.syntax import convert, expression, is_array
from ast_tools.compiler.ir.types import BOOL, FLOAT64, INT64, NONE, Type
from ast_tools.compiler.normalize.arrays import arithmetic, broadcasting, fusion, indexing
from ast_tools.compiler.normalize.arrays.scope import Binding
from ast_tools.compiler.normalize.arrays.site import MustMaterialize, Site
from ast_tools.compiler.normalize.arrays.values import (
    ONE,
    ZERO,
    Body,
    Index,
    MustHoist,
    Unconvertible,
    Value,
    elements_in,
    is_numeric_array,
)

Combine = Callable[[list[ast.expr], Body], ast.expr]
_ELEMENTWISE = ("where", "clip", "astype", "outer", "diff", "tabulate")
_ALIASES = {"amin": "min", "amax": "max", "conj": "conjugate"}


def numpy_call(node: ast.AST) -> tuple[str, list[ast.expr]]:
    """Return the name and positional arguments of a call of a NumPy function or array method."""
    if not isinstance(node, ast.Call) or any(isinstance(x, ast.Starred) for x in node.args):
        return "", []
    callee = syntax.bound_to(node.func)
    if callee is syntax.UNBOUND:
        if isinstance(node.func, ast.Attribute) and is_array(node.func.value):
            return _ALIASES.get(node.func.attr, node.func.attr), [node.func.value, *node.args]
        return "", []
    if isinstance(callee, syntax.Import):
        return (callee.name, node.args) if callee.module.endswith(".index_maps") else ("", [])
    name = getattr(callee, "__name__", "")
    is_numpys = any(vars(module).get(name) is callee for module in (np, np.linalg))
    return (_ALIASES.get(name, name), node.args) if is_numpys else ("", [])


def is_elementwise(node: ast.AST) -> bool:
    """Whether the node computes a new array from others, element by element."""
    return bool(fusion.operands(node)) or is_array(node) and numpy_call(node)[0] in _ELEMENTWISE


def allocates(node: ast.AST) -> bool:
    """Whether the node's value is a new array that nothing else refers to."""
    if not is_array(node) or not isinstance(node, ast.Call):
        return is_array(node) and isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
    return library.returns_new_memory(node)


def value_of(site: Site, node: ast.expr) -> Value:
    """Evaluate an operand. A number becomes a value without axes."""
    type_ = syntax.type_of(node)
    if type_ and type_.is_number:
        return _scalar(site, node, type_)
    if type_ is None or not is_numeric_array(type_):
        raise Unconvertible
    if isinstance(node, ast.Name) and (binding := site.scope.bindings.get(node.id)):
        return _read_binding(site, node.id, binding)
    if flow.is_invariant(node, ()):
        return indexing.whole_array(site, node)
    try:
        value = _array(site, node, type_)
        value.sample()
    except Unconvertible:
        raise MustHoist(node) from None
    site.computed.append((node, value))
    return value


def unmasked_value(site: Site, node: ast.expr) -> Value:
    value = value_of(site, node)
    if value.mask:
        binding = site.scope.bindings.get(getattr(node, "id", ""))
        raise MustMaterialize(binding) if binding else MustHoist(node)
    return value


def _scalar(site: Site, node: ast.expr, type_: Type) -> Value:
    """Evaluate a number. It is hoisted unless each iteration can cheaply and safely repeat it."""
    calls = [part for part in syntax.walk(node) if isinstance(part, ast.Call)]
    cheap = all(
        is_arithmetic(callee := syntax.bound_to(call.func))
        and (callee is len or isinstance(callee, type))
        for call in calls
    )
    reads = list(elements_in([node]))
    direct = all(
        flow.is_invariant(read.value, site.scope.bindings) and not is_array(read) for read in reads
    )
    others = any(
        isinstance(part, ast.Attribute) and not flow.is_invariant(part, ())
        for part in syntax.walk(node)
    )
    # Stores to arrays are tracked, and changes to a list or any other container are not.
    others |= any(
        not (part_type.is_immutable or part_type.kind in ("array", "tuple"))
        for part in syntax.walk(node)
        if (part_type := syntax.type_of(part))
    )
    if not cheap or not direct or others or may_raise(node, site.options):
        raise MustHoist(node)
    site.scalars += [node] if reads else []
    return Value((), type_, lambda index, body: syntax.clone(node), ())


def _read_binding(site: Site, name: str, binding: Binding) -> Value:
    if binding.is_stale:
        raise MustMaterialize(binding)
    site.needs += binding.needs
    if not binding.array_id:
        return binding.value
    site.used.append(binding)
    value, item = binding.value, f"{name.rstrip('_')}_item"

    def at(index: Index, body: Body) -> ast.expr:
        return body.share((binding, index), item, lambda: value.item(index, body))

    return replace(value, at=at, base=None)


def _array(site: Site, node: ast.expr, type_: Type) -> Value:
    if fusion.operands(node):
        value = _fused(site, node)
        # An element that raises must do so at once, before any store or any later statement.
        if node is not site.assigned and arithmetic.can_fail(value.sample()):
            raise MustHoist(node)
        return value
    if isinstance(node, ast.Subscript) and is_array(node.value):
        return subscript_value(site, node)
    if isinstance(node, ast.Attribute) and node.attr == "T":
        return _transpose(site, node, [node.value], type_)
    if isinstance(node, ast.Attribute) and node.attr in ("real", "imag"):
        return _complex_part(site, node, type_)
    name, arguments = numpy_call(node)
    if name not in _FUNCTIONS or getattr(node, "keywords", None):
        raise Unconvertible
    return _FUNCTIONS[name](site, node, arguments, type_)


def subscript_value(site: Site, node: ast.Subscript) -> Value:
    first = len(site.used)
    owner = value_of(site, node.value)
    site.sliced += site.used[first:]
    return indexing.subscript(site, owner, syntax.indices(node), node, partial(value_of, site))


def _fused(site: Site, node: ast.expr) -> Value:
    def operand(part: ast.expr) -> Value:
        if fusion.is_fused(part):
            return _fused(site, part)
        value = value_of(site, part)
        return replace(value, at=value.item)

    def combine(items: list[ast.expr], body: Body) -> ast.expr:
        if isinstance(node, ast.BinOp):
            return arithmetic.build_operator(node.op, items[0], items[1], site.options, body)
        if isinstance(node, ast.UnaryOp):
            if arithmetic.type_of(items[0]) == BOOL and not isinstance(node.op, ast.Invert):
                raise Unconvertible
            return syntax.with_type(ast.UnaryOp(node.op, items[0]))
        if isinstance(node, ast.Compare):
            return syntax.with_type(ast.Compare(items[0], node.ops, items[1:]))
        assert isinstance(node, ast.Call)
        callee = syntax.bound_to(node.func)
        if objects.is_dufunc(callee):
            # The result type that Numba inferred holds only for exactly these operand types.
            if list(map(syntax.type_of, items)) != [operand.dtype for operand in operands]:
                raise Unconvertible
            return syntax.call(syntax.clone(node.func), *items, type=value_type)
        if callee.nout > 1:
            raise Unconvertible
        return arithmetic.call_ufunc(callee, items, syntax.clone(node.func))

    type_ = syntax.type_of(node)
    parts = fusion.operands(node)
    if type_ is None or not is_numeric_array(type_) or not parts:
        raise Unconvertible
    operands, value_type = list(map(operand, parts)), type_.element
    site.computed += [
        pair for pair in zip(parts, operands, strict=True) if fusion.is_fused(pair[0])
    ]
    return elementwise(site, operands, value_type, combine)


def elementwise(site: Site, operands: Sequence[Value], dtype: Type, combine: Combine) -> Value:
    """Combine operands element by element. Only axes known to have length one broadcast."""
    operands = broadcasting.expand_axes(site, operands)
    ndim = max(len(operand.shape) for operand in operands)
    shape, starts = list[Affine](), list[Affine | None]()
    for axis in range(-ndim, 0):
        long = [x for x in operands if len(x.shape) >= -axis and x.shape[axis] != ONE]
        shape.append(site.require_equal([x.shape[axis] for x in long]) if long else ONE)
        cut = [x.starts[axis] for x in long if x.starts[axis] is not None]
        starts.append(cut[0] if cut else None)

    def at(index: Index, body: Body) -> ast.expr:
        return combine([x.at(broadcast(x, index), body) for x in operands], body)

    mask = common_mask(operands)
    return Value(tuple(shape), dtype, at, tuple(starts), mask=mask.mask if mask else None)


def common_mask(operands: Sequence[Value]) -> Value | None:
    """Return one of the masked operands, or None. All must select the same elements."""
    arrays = [operand for operand in operands if operand.shape]
    if not any(array.mask for array in arrays):
        return None
    if len({(len(x.shape), x.mask and syntax.key(x.sample()[0])) for x in arrays}) > 1:
        raise Unconvertible
    return arrays[0]


def broadcast(value: Value, index: Index) -> Index:
    own = index[len(index) - len(value.shape) :]
    return tuple(Affine() if size == ONE else at for at, size in zip(own, value.shape, strict=True))


def _evaluate_arguments(site: Site, nodes: Sequence[ast.expr]) -> list[Value]:
    """Evaluate a function's arguments. Each is narrowed to its dtype, as a real array would be."""
    return [replace(value, at=value.item) for value in (value_of(site, node) for node in nodes)]


def _where(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    def combine(items: list[ast.expr], body: Body) -> ast.expr:
        def load(part: ast.AST) -> ast.AST | None:
            return body.let("choice", part) if syntax.is_array_access(part) else None

        a, b = (convert(item, type_.element) for item in items[1:])
        # LLVM would choose between the addresses of two loads, and then gather the elements.
        if any(elements_in([a])) and any(elements_in([b])):
            a, b = syntax.rewrite(a, load), syntax.rewrite(b, load)
        return syntax.with_type(ast.IfExp(items[0], a, b))

    if len(arguments) != 3:
        raise Unconvertible
    return elementwise(site, _evaluate_arguments(site, arguments), type_.element, combine)


def _clip(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if len(arguments) != 3 or type_.element.kind == "complex":
        raise Unconvertible
    ends = zip(("max", "min"), arguments[1:], strict=True)
    limits = {name: end for name, end in ends if syntax.type_of(end) != NONE}
    if len(set(map(is_array, limits.values()))) != 1 or not is_array(arguments[0]):
        raise Unconvertible  # If only one limit is an array, Numba converts the other first.

    def combine(items: list[ast.expr], body: Body) -> ast.expr:
        result = items[0]
        for name, limit in zip(limits, items[1:], strict=True):
            result = syntax.call(expression(name), result, limit)
        return result

    return elementwise(
        site, _evaluate_arguments(site, [arguments[0], *limits.values()]), type_.element, combine
    )


def _copy(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    [source] = _evaluate_arguments(site, arguments[:1])
    if source.dtype.kind == "complex" != type_.element.kind or not source.shape:
        raise Unconvertible
    return replace(source, dtype=type_.element, base=None, is_view=False)


def _asarray(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if len(arguments) != 1 or not is_elementwise(arguments[0]):
        raise Unconvertible  # Its result may be another name for its argument.
    return _evaluate_arguments(site, arguments)[0]


def _complex_part(site: Site, node: ast.Attribute, type_: Type) -> Value:
    source = unmasked_value(site, node.value)
    if source.dtype.kind != "complex":
        raise Unconvertible

    def at(index: Index, body: Body) -> ast.expr:
        part = ast.Attribute(source.item(index, body), node.attr, ast.Load())
        return syntax.copy_with(part, type=type_.element)

    return replace(source, dtype=type_.element, at=at, base=None)


def _transpose(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    source, given = unmasked_value(site, arguments[0]), arguments[1:]
    axes = [syntax.integer_of(x) for part in given for x in getattr(part, "elts", [part])]
    order = [axis % type_.ndim for axis in axes if axis is not None and abs(axis) < type_.ndim]
    if axes and (len(axes) != type_.ndim or sorted(order) != list(range(type_.ndim))):
        raise Unconvertible
    return indexing.permute(source, order or range(type_.ndim)[::-1])


def _slice(site: Site, node: ast.expr, source: ast.expr, text: str) -> Value:
    parts = syntax.indices(expression(f"a[{text}]", a="a"))  # type: ignore[arg-type]
    return indexing.subscript(
        site, unmasked_value(site, source), parts, node, partial(value_of, site)
    )


def _flip(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    return _slice(site, node, arguments[0], "::-1, " * type_.ndim)


def _expand_dims(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    axis = syntax.integer_of(arguments[1])
    if axis is None or not -type_.ndim <= axis < type_.ndim:
        raise Unconvertible
    return _slice(site, node, arguments[0], ":, " * (axis % type_.ndim) + "None")


def _outer(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if [getattr(syntax.type_of(argument), "ndim", 0) for argument in arguments] != [1, 1]:
        raise Unconvertible
    sides = [_slice(site, node, *pair) for pair in zip(arguments, (":, None", ":"), strict=True)]

    def multiply(items: list[ast.expr], body: Body) -> ast.expr:
        # This gives the ufunc's result as a `*`, which the scheduler can vectorize and price.
        product = arithmetic.apply_ufunc(np.multiply, items, type_.element, site.options)
        return syntax.convert(product, type_.element)

    return elementwise(site, sides, type_.element, multiply)


def _diff(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if len(arguments) != 1:
        raise Unconvertible
    sides = [_slice(site, node, arguments[0], text) for text in ("..., 1:", "..., :-1")]
    return elementwise(site, sides, type_.element, partial(_apply_operator, site, ast.Sub()))


def _apply_operator(site: Site, op: ast.operator, items: list[ast.expr], body: Body) -> ast.expr:
    return arithmetic.build_operator(op, items[0], items[1], site.options, body)


def _arange(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if len(arguments) > 2 or any(syntax.type_of(argument) != INT64 for argument in arguments):
        raise Unconvertible
    *_, first, stop = Affine(), *map(site.integer, arguments)
    return Value((stop - first,), INT64, lambda index, body: (first + index[0]).node(), (first,))


def _linspace(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    if type_.element != FLOAT64:
        raise Unconvertible
    ends = [value_of(site, argument) for argument in arguments[:2]]
    count = site.integer(arguments[2]) if arguments[2:] else Affine.of(50)
    site.require_nonnegative(count - 2, "`linspace` has fewer than two points")

    def at(index: Index, body: Body) -> ast.expr:
        start, stop = (convert(end.at((), body), FLOAT64) for end in ends)
        i, last = index[0].node(), (count - 1).node()
        span = syntax.with_type(ast.BinOp(stop, ast.Sub(), start))
        step = arithmetic.call_ufunc(np.divide, [span, last])
        inner = expression("start + i * step", start=start, i=i, step=step)
        choice = expression("stop if i == last else inner", stop=stop, i=i, last=last, inner=inner)
        return syntax.clone(choice)

    return Value((count,), FLOAT64, at, (ZERO,))


def _tabulate(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    """Evaluate an index map, whose formula reads its operands only within their bounds."""
    formula: Any = ast.parse(syntax.value_of(arguments[0]), mode="eval").body
    names = [parameter.arg for parameter in formula.args.args]
    first = len(site.used)
    operands = dict(zip(names[type_.ndim :], _evaluate_whole(site, arguments[3:]), strict=True))
    site.sliced += site.used[first:]

    def at(index: Index, body: Body) -> ast.expr:
        def fill(part: Any) -> ast.expr:
            if isinstance(part, ast.Subscript):
                places = map(indexing.as_position, map(fill, syntax.indices(part)))
                return operands[part.value.id].item(tuple(places), body)  # type: ignore[attr-defined]
            if not isinstance(part, ast.Name):
                return simplify.fold_node(syntax.with_type(syntax.map_children(part, fill)))
            if part.id in operands:
                return operands[part.id].item((), body)
            return index[names.index(part.id)].node() if part.id in names else expression(part.id)

        return fill(formula.body)

    shape = _lengths(site, arguments[1])
    return Value(shape, type_.element, at, (ZERO,) * len(shape))


def _windows(site: Site, node: ast.expr, arguments: list[ast.expr], type_: Type) -> Value:
    source = unmasked_value(site, arguments[0])
    axes = [*range(len(source.shape)), *(x.value for x in arguments[3].elts)]  # type: ignore[attr-defined]

    def at(index: Index, body: Body) -> ast.expr:
        places = [ZERO] * len(source.shape)
        for axis, place in zip(axes, index, strict=True):
            places[axis] += place
        return source.item(tuple(places), body)

    shape = _lengths(site, arguments[1])
    return Value(shape, source.dtype, at, (ZERO,) * len(shape), None, source.is_view)


def _evaluate_whole(site: Site, nodes: Sequence[ast.expr]) -> list[Value]:
    return [unmasked_value(site, node) for node in nodes]


def _lengths(site: Site, shape: Any) -> Index:
    return tuple(site.require_size(site.integer(length)) for length in shape.elts)


_FUNCTIONS = {
    "where": _where, "clip": _clip, "astype": _copy, "copy": _copy, "transpose": _transpose,
    "flip": _flip, "expand_dims": _expand_dims, "outer": _outer, "diff": _diff, "arange": _arange,
    "asarray": _asarray, "linspace": _linspace, "tabulate": _tabulate, "windows": _windows,
}  # fmt: skip
