"""Reductions become loops. All but `dot` and `norm` keep Numba's order and accumulator type.

s = np.sum(x[i] * y)     ->     s = 0.0
                                for j in range(len(y)):
                                    s += x[i, j] * y[j]
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, equal
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import convert, expression, is_array, typed_literal
from ast_tools.compiler.ir.types import BOOL, FLOAT64, INT64, NONE, Type
from ast_tools.compiler.normalize.arrays import arithmetic, expressions, indexing, stores
from ast_tools.compiler.normalize.arrays.site import Grid, Site, memory_order
from ast_tools.compiler.normalize.arrays.stores import aug_assign
from ast_tools.compiler.normalize.arrays.values import (
    Body,
    Index,
    Unconvertible,
    Value,
    is_numeric_array,
)
from ast_tools.numba_api import internals

Update = Callable[[ast.expr, Body], ir.Statement | ir.Block]  # the code for one element
_ALONG_AXES = ("sum", "count_nonzero", "argmin", "argmax")  # These are converted with an `axis`.
_OF_MASKED = ("sum", "prod", "mean", "any", "all", "count_nonzero", "nansum", "nanprod", "nanmean")
_OF_COMPLEX = ("sum", "prod", "dot")
_BY_BLAS = ("dot", "norm")
_MOST_VERSIONS = 4  # Along an axis that is a variable, each axis gets loops of its own.


@dataclass(frozen=True)
class Reduction:
    name: str
    operands: tuple[ast.expr, ...]
    axis: int | None = None
    chosen_axis: ast.expr | None = None  # an axis that is only known at the call


def match_reduction(node: ast.AST, reassociate: bool) -> Reduction | None:
    """Recognize a reduction. `dot` and `norm` need `reassociate`, as BLAS adds in another order."""
    name, arguments = expressions.numpy_call(node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        name, arguments = "dot", [node.left, node.right]
    keywords = {keyword.arg: keyword.value for keyword in getattr(node, "keywords", ())}
    if name not in _REDUCERS or not arguments or not is_numeric_array(syntax.type_of(arguments[0])):
        return None
    types = [type_ for argument in arguments if (type_ := syntax.type_of(argument))]
    if name in _BY_BLAS:
        vectors = [type_.ndim for type_ in types] == ([1, 1] if name == "dot" else [1])
        is_loop = reassociate and vectors and not keywords
        return Reduction(name, tuple(arguments)) if is_loop else None
    more = [*arguments[1:], *keywords.values()]
    if not more or len(more) == 1 and {*keywords} <= {"axis"} and syntax.type_of(more[0]) == NONE:
        return Reduction(name, (arguments[0],))
    axis, ndim = syntax.integer_of(more[0]), types[0].ndim
    if name not in _ALONG_AXES or len(more) > 1 or {*keywords} - {"axis"}:
        return None
    if axis is None:
        is_variable = syntax.type_of(more[0]) == INT64 and 1 < ndim <= _MOST_VERSIONS
        return Reduction(name, (arguments[0],), None, more[0]) if is_variable else None
    return Reduction(name, (arguments[0],), axis % ndim) if -ndim <= axis < ndim else None


def build_reduction(
    site: Site, call: Reduction, target: ast.Name, type_: Type
) -> tuple[ir.Block, Index]:
    """Return the statements that compute `target`, and its shape. No operand may read `target`."""
    values = [expressions.value_of(site, operand) for operand in call.operands]
    value = values[0]
    if value.dtype.kind == "complex" and call.name not in _OF_COMPLEX:
        raise Unconvertible
    if any(x.mask for x in values) and (call.name not in _OF_MASKED or is_array(target)):
        raise Unconvertible
    if call.name == "dot":
        site.require_equal([values[0].shape[0], values[1].shape[0]])
        value = stores.ufunc_value(site, np.multiply, values, type_)
    is_flat = call.name in ("argmin", "argmax", "ptp") or value.mask
    order = memory_order(None if is_flat else syntax.type_of(call.operands[0]), len(value.shape))
    if call.chosen_axis is not None:
        return _reduce_chosen_axis(site, call, value, order, target, type_)
    if call.axis is not None and is_array(target):
        return _reduce_axis(site, call, value, order, target, type_)
    reducer = _Reducer(site, value, order, target.id, type_)
    return reducer.run(call.name), ()


def _reduce_chosen_axis(
    site: Site, call: Reduction, value: Value, order: list[int], target: ast.Name, type_: Type
) -> tuple[ir.Block, Index]:
    """Build a version for each axis. One that does not exist fails a guard, and Numba raises."""
    assert call.chosen_axis is not None
    chosen, ndim = site.integer(call.chosen_axis), len(order)
    wraps = call.name.startswith("arg") or internals.sums_along_negative_axes()
    for margin in (chosen + (ndim if wraps else 0), -chosen + (ndim - 1)):
        site.require_nonnegative(margin, "the axis does not exist")
    *versions, block = (
        _reduce_axis(site, replace(call, axis=axis), value, order, target, type_)[0]
        for axis in range(ndim)
    )
    for axis, version in reversed(list(enumerate(versions))):
        test = equal(chosen, axis) | equal(chosen, axis - ndim)
        block = (ir.If(test.node(), version, block),)
    return block, tuple(integers.extent(target, axis) for axis in range(ndim - 1))


def _reduce_axis(
    site: Site, call: Reduction, value: Value, order: list[int], target: ast.Name, type_: Type
) -> tuple[ir.Block, Index]:
    axis, dtype = call.axis or 0, type_.element
    kept = [other for other in range(len(value.shape)) if other != axis]
    shape = tuple(value.shape[other] for other in kept)
    by_rows = call.name == "sum" and order[-1] != axis  # Whole rows are added, in memory order.
    array, allocation = site.allocate(target.id, shape, type_, "zeros" if by_rows else "empty")
    out = replace(indexing.whole_array(site, array), shape=shape)
    if by_rows:
        grid = Grid(site, replace(value, starts=(None,) * len(order)), order)

        def add(body: Body) -> ir.Statement:
            item = convert(value.item(grid.index, body), dtype)
            return aug_assign(out.at(tuple(grid.index[x] for x in kept), body), ast.Add(), item)

        return (allocation, *grid.wrap(grid.body(add))), shape
    for length in shape if call.name.startswith("arg") else ():
        site.require_nonnegative(length - 1, "an array is empty")
    grid = Grid(site, out, [kept.index(other) for other in order if other != axis])

    def at(index: Index, body: Body) -> ast.expr:
        return value.at((*grid.index[:axis], *index, *grid.index[axis:]), body)

    row = Value(value.shape[axis : axis + 1], value.dtype, at, value.starts[axis : axis + 1])
    inner = replace(
        site, scope=replace(site.scope, indices=(*site.scope.indices, *grid.variables.values()))
    )
    name = site.names.new(NAMES.get(call.name, call.name))
    block = _Reducer(inner, row, [0], name, dtype).run(call.name)
    store = ir.assign(out.at(grid.index, Body()), syntax.name(name, dtype))
    return (allocation, *grid.wrap((*block, store))), shape


class _Reducer:
    """Builds the loops that reduce a whole value to one number."""

    def __init__(self, site: Site, value: Value, order: list[int], name: str, type_: Type) -> None:
        self.site, self.value, self.order, self.type = site, value, order, type_
        self.result = syntax.name(name, type_)
        self.block: list[ir.Statement] = []
        self.skips_nan = self.is_parallel_in_numba = self.only_adds = False

    def run(self, name: str) -> ir.Block:
        self.skips_nan, self.only_adds = name.startswith("nan"), name in ("sum", "mean")
        self.is_parallel_in_numba = name in ("sum", "prod", "mean", "var", "std")
        value = _REDUCERS[name](self)
        if value is not self.result:
            self.block.append(ir.assign(self.result, convert(value, self.type)))
        return tuple(self.block)

    def add_variable(self, wanted: str | None, first: ast.expr) -> ast.Name:
        """Initialize a new variable named after `wanted`, or the result's own if that is None."""
        name = self.result
        if wanted:
            name = syntax.name(self.site.names.new(wanted), syntax.type_of(first))
        self.block.append(ir.assign(name, first))
        return name

    def add_loops(self, update: Update, after: ir.Block = (), grid: Grid | None = None) -> None:
        loops = grid or Grid(self.site, self.value, self.order)

        def visit(body: Body) -> ir.Statement | ir.Block:
            item = self.value.item(loops.index, body)
            if not self.skips_nan or self.value.dtype.kind != "float":
                return update(item, body)
            item, inner = body.let("item", item), body.inner()
            block = inner.finish(update(item, inner))
            return ir.If(syntax.negate(_is_nan(item)), block)

        def select(body: Body) -> ir.Statement | ir.Block:
            selected = stores.apply_mask(self.value, loops, body, visit)
            if not (self.value.mask and self.only_adds) or self.value.is_costly:
                return selected
            assert isinstance(selected, ir.If)
            return _without_branch(body.let("taken", selected.test), selected.body)

        body = loops.body(select)
        block = loops.wrap(body, after=after)
        # Under `parallel=True` Numba itself regroups these reductions, to run them on threads.
        outermost = not (self.site.scope.depth or self.site.scope.indices or after)
        if outermost and self.is_parallel_in_numba and self.site.options.honours_prange:
            block = tuple(replace(x, prange=True) if type(x) is ir.Loop else x for x in block)
        self.block += block

    def nonempty_size(self) -> ast.expr:
        """Return the number of elements, and require that there is at least one."""
        result: ast.expr = syntax.literal(1)
        for length in self.value.shape:
            self.site.require_nonnegative(length - 1, "an array is empty")
            result = syntax.times(length.node(), result)
        return result

    def fold(self, op: ast.operator, type_: Type, wanted: str | None = None) -> ast.Name:
        total = self.add_variable(wanted, typed_literal(int(isinstance(op, ast.Mult)), type_))
        self.add_loops(lambda item, body: aug_assign(total, op, convert(item, type_)))
        return total

    def sum_and_count(
        self, type_: Type, term: Callable[[ast.expr, Body], ast.expr]
    ) -> list[ast.expr]:
        """Return the sum of `term` over the elements that take part, and their number."""
        total = self.add_variable("total", typed_literal(0, type_))
        count = self.add_variable("count", syntax.literal(0))
        self.add_loops(
            lambda item, body: (
                aug_assign(total, ast.Add(), convert(term(item, body), type_)),
                aug_assign(count, ast.Add(), syntax.literal(1)),
            )
        )
        return [total, count]

    def sum(self) -> ast.expr:
        return self.fold(ast.Add(), self.type)

    def prod(self) -> ast.expr:
        return self.fold(ast.Mult(), self.type)

    def count_nonzero(self) -> ast.expr:
        count = self.add_variable(None, typed_literal(0, self.type))
        self.add_loops(lambda x, body: aug_assign(count, ast.Add(), convert(_truth(x), self.type)))
        return count

    def mean(self) -> ast.expr:
        dtype = self.value.dtype if self.value.dtype.kind == "float" else FLOAT64
        if self.skips_nan:
            return _quotient(*self.sum_and_count(FLOAT64, lambda item, body: item))
        if not self.value.mask:
            size = self.nonempty_size()
            return convert(_quotient(self.fold(ast.Add(), dtype, "total"), size), dtype)
        total, count = self.sum_and_count(dtype, lambda item, body: item)
        nothing = syntax.call(expression("np.empty"), 0, syntax.number_class(self.value.dtype))
        empty = syntax.call(expression("np.mean"), nothing, type=self.type)
        mean = convert(_quotient(total, count), self.type)
        return expression("mean if count else empty", mean=mean, count=count, empty=empty)

    def var(self) -> ast.expr:
        mean = self.add_variable("mean", self.mean())

        def square(item: ast.expr, body: Body) -> ast.expr:
            offset = body.let("deviation", syntax.with_type(ast.BinOp(item, ast.Sub(), mean)))
            return expression("a * a", a=offset)

        if self.skips_nan:
            total, count = self.sum_and_count(FLOAT64, square)
            usual, nan = _quotient(total, count), syntax.literal(np.nan)
            return expression("a if count else b", a=usual, count=count, b=nan)
        total = self.add_variable("squares", syntax.literal(0.0))
        self.add_loops(
            lambda x, body: aug_assign(total, ast.Add(), convert(square(x, body), FLOAT64))
        )
        return _quotient(total, self.nonempty_size())

    def std(self) -> ast.expr:
        return syntax.copy_with(ast.BinOp(self.var(), ast.Pow(), syntax.literal(0.5)), type=FLOAT64)

    def norm(self) -> ast.expr:
        # The sum is a float64, so that the squares of float32 values cannot overflow.
        total = self.add_variable("squares", syntax.literal(0.0))

        def add(item: ast.expr, body: Body) -> ir.Statement:
            wide = body.let("item", convert(item, FLOAT64))
            return aug_assign(total, ast.Add(), expression("a * a", a=wide))

        self.add_loops(add)
        root = arithmetic.call_ufunc(np.sqrt, [total])
        if self.value.dtype != FLOAT64:
            return root
        # BLAS scales to avoid overflow and underflow. If the sum nears either, redo it by `hypot`.
        result = self.add_variable(None, root)
        usual, self.block = self.block, []
        self.add_variable(None, syntax.literal(0.0))
        self.add_loops(
            lambda x, body: ir.assign(result, arithmetic.call_ufunc(np.hypot, [result, x]))
        )
        extreme = expression("total < 1e-280 or total > 1e280", total=total)
        self.block = [*usual, ir.If(extreme, tuple(self.block))]
        return result

    def worst(self, sign: str) -> ast.expr:
        """Return the start of a `min` or `max`. Reading an element here would prevent fusion."""
        self.nonempty_size()
        fold = Fold("min" if sign == "<" else "max", self.value.dtype)
        if fold.type.kind == "float" and self.site.options.assumes_finite:
            largest = float(np.finfo(fold.type.name).max)
            return typed_literal(largest if sign == "<" else -largest, fold.type)
        return typed_literal(fold.neutral, fold.type)

    def find_extremes(self, wanted: dict[str, str | None]) -> tuple[list[ast.Name], ast.expr]:
        """Find the `min` for "<" and the `max` for ">". Also return whether the answer is NaN.

        Ties go to the first element, or to the last if NaN is skipped. A flag of its own keeps the
        test for NaN off the critical path.
        """
        found = {sign: self.add_variable(name, self.worst(sign)) for sign, name in wanted.items()}
        is_float, skips = self.value.dtype.kind == "float", self.skips_nan
        flag: ast.expr = syntax.literal(False)
        if is_float:
            flag = self.add_variable("has_number" if skips else "has_nan", flag)

        def update(item: ast.expr, body: Body) -> ir.Block:
            item, block = body.let("item", item), list[ir.Statement]()
            for sign, best in found.items():
                if is_float and skips:
                    test = expression(f"item {sign}= best", item=item, best=best)
                    block.append(ir.If(test, (ir.assign(best, item),)))
                else:
                    builtin = expression("min" if sign == "<" else "max")
                    block.append(ir.assign(best, syntax.call(builtin, best, item)))
            if is_float:
                test = syntax.negate(_is_nan(item)) if skips else _is_nan(item)
                block.append(aug_assign(flag, ast.BitOr(), test))
            return tuple(block)

        self.skips_nan = False  # A NaN fails every comparison anyway.
        self.add_loops(update)
        return [*found.values()], syntax.negate(flag) if is_float and skips else flag

    def or_nan(self, value: ast.expr, is_nan: ast.expr) -> ast.expr:
        if self.value.dtype.kind != "float":
            return value
        nan = typed_literal(np.nan, self.type)
        return expression("nan if test else value", nan=nan, test=is_nan, value=value)

    def extreme(self, sign: str) -> ast.expr:
        (best,), is_nan = self.find_extremes({sign: None})
        return self.or_nan(best, is_nan)

    def ptp(self) -> ast.expr:
        if self.value.dtype.kind != "float":
            raise Unconvertible
        (low, high), is_nan = self.find_extremes({"<": "lowest", ">": "highest"})
        span = syntax.with_type(ast.BinOp(high, ast.Sub(), low))
        return self.or_nan(convert(span, self.type), is_nan)

    def arg_extreme(self, sign: str) -> ast.expr:
        """Build `argmin` or `argmax`. The first NaN wins, and else the first of the extremes."""
        best = self.add_variable("best", self.worst(sign))
        found, size = self.add_variable(None, syntax.literal(0)), self.nonempty_size()
        first_nan = (
            self.add_variable("first_nan", size) if self.value.dtype.kind == "float" else None
        )
        grid = Grid(self.site, self.value, self.order)
        flat: ast.expr = Affine().node()
        for place, length in zip(grid.index, self.value.shape, strict=True):
            if syntax.integer_of(flat) == 0:
                flat = place.node()
            else:
                flat = syntax.add(syntax.times(flat, length.node()), place.node())

        def update(item: ast.expr, body: Body) -> ir.Block:
            item = body.let("item", item)
            taken = (ir.assign(best, item), ir.assign(found, flat))
            better = ir.If(expression(f"item {sign} best", item=item, best=best), taken)
            if first_nan is None:
                return (better,)
            earliest = syntax.call(expression("min"), first_nan, flat)
            return better, ir.If(_is_nan(item), (ir.assign(first_nan, earliest),))

        self.add_loops(update, grid=grid)
        if first_nan is None:
            return found
        return expression("a if a < n else b", a=first_nan, n=size, b=found)

    def search(self, wanted: bool) -> ast.expr:
        """Build `any` or `all`: stop at the first element whose truth value is `wanted`."""
        result = self.add_variable(None, syntax.literal(not wanted))
        grid = Grid(self.site, self.value, self.order)
        leave = (ir.Simple(ast.Break()),) if grid.variables else ()

        def update(item: ast.expr, body: Body) -> ir.Statement:
            test = _truth(item) if wanted else syntax.negate(_truth(item))
            return ir.If(test, (ir.assign(result, syntax.literal(wanted)), *leave))

        self.add_loops(update, (ir.If(result if wanted else syntax.negate(result), leave),), grid)
        return result


def _without_branch(test: ast.expr, block: ir.Block) -> ir.Block:
    """Turn `if test: total += x` into `total += x if test else 0`, which is never mispredicted.

    A sum that starts at zero is never minus zero, so adding a zero leaves its bits as they are.
    """

    def change(node: ast.AST) -> ast.AST | None:
        if not isinstance(node, ast.AugAssign):
            return None
        zero = typed_literal(0, arithmetic.type_of(node.value))
        term = syntax.with_type(ast.IfExp(syntax.clone(test), node.value, zero))
        return syntax.copy_with(node, value=term)

    return ir.rewrite(block, change)


def _truth(item: ast.expr) -> ast.expr:
    return item if syntax.type_of(item) == BOOL else expression("a != 0", a=item)


def _is_nan(item: ast.expr) -> ast.expr:
    return arithmetic.call_ufunc(np.isnan, [item])


def _quotient(total: ast.expr, count: ast.expr) -> ast.expr:
    assert syntax.type_of(count) == INT64
    return arithmetic.call_ufunc(np.divide, [convert(total, FLOAT64), count])


_PLAIN: dict[str, Callable[[_Reducer], ast.expr]] = {
    "sum": _Reducer.sum, "prod": _Reducer.prod, "mean": _Reducer.mean, "var": _Reducer.var,
    "std": _Reducer.std, "min": lambda r: r.extreme("<"), "max": lambda r: r.extreme(">"),
}  # fmt: skip
_REDUCERS = {
    **_PLAIN,
    **{f"nan{name}": reducer for name, reducer in _PLAIN.items()},
    "argmin": lambda r: r.arg_extreme("<"), "argmax": lambda r: r.arg_extreme(">"),
    "any": lambda r: r.search(True), "all": lambda r: r.search(False),
    "ptp": _Reducer.ptp, "count_nonzero": _Reducer.count_nonzero,
    "dot": _Reducer.sum, "norm": _Reducer.norm,
}  # fmt: skip
NAMES = {
    "sum": "total", "prod": "product", "min": "lowest", "max": "highest", "any": "some",
    "all": "every", "count_nonzero": "count", "var": "variance", "ptp": "span",
}  # fmt: skip
