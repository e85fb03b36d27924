"""Reductions as loops, each in Numba's order and with its accumulator.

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
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import converted, expression, typed_literal
from ast_tools.compiler.ir.types import BOOL, FLOAT64, INT64, NONE, Type
from ast_tools.compiler.normalize.arrays import arithmetic, expressions, indexing, stores
from ast_tools.compiler.normalize.arrays.site import Nest, Site, memory_order
from ast_tools.compiler.normalize.arrays.stores import augmented
from ast_tools.compiler.normalize.arrays.values import (
    ZERO,
    Body,
    Index,
    Unconvertible,
    Value,
    is_array,
    is_plain,
)

Step = Callable[[ast.expr, Body], ir.Statement | ir.Block]
_ALONG_AXES = ("sum", "count_nonzero", "argmin", "argmax")
_OF_MASKED = ("sum", "prod", "mean", "any", "all", "count_nonzero", "nansum", "nanprod", "nanmean")
_OF_COMPLEX = ("sum", "prod", "dot")
_BY_BLAS = ("dot", "norm")


@dataclass(frozen=True)
class Call:
    name: str
    operands: tuple[ast.expr, ...]
    axis: int | None = None


def recognised(node: ast.AST, regroups: bool) -> Call | None:
    """`regroups`: short products too may become loops, which add in another order than BLAS."""
    name, arguments = expressions.numpy_call(node)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        name, arguments = "dot", [node.left, node.right]
    keywords = {keyword.arg: keyword.value for keyword in getattr(node, "keywords", ())}
    if name not in _REDUCERS or not arguments or not is_plain(syntax.type_of(arguments[0])):
        return None
    types = [type_ for argument in arguments if (type_ := syntax.type_of(argument))]
    if name in _BY_BLAS:
        vectors = [type_.ndim for type_ in types] == [1] * (1 + (name == "dot"))
        return Call(name, tuple(arguments)) if regroups and vectors and not keywords else None
    more = [*arguments[1:], *keywords.values()]
    if not more or len(more) == 1 and {*keywords} <= {"axis"} and syntax.type_of(more[0]) == NONE:
        return Call(name, (arguments[0],))
    axis, ndim = syntax.integer_of(more[0]), types[0].ndim
    if name not in _ALONG_AXES or len(more) > 1 or {*keywords} - {"axis"} or axis is None:
        return None
    return Call(name, (arguments[0],), axis % ndim) if -ndim <= axis < ndim else None


def reduced(site: Site, call: Call, target: ast.Name, type_: Type) -> tuple[ir.Block, Index]:
    """Statements that assign the variable, which they do not read before, and its shape."""
    values = [expressions.value_of(site, operand) for operand in call.operands]
    value = values[0]
    if value.dtype.kind == "complex" and call.name not in _OF_COMPLEX:
        raise Unconvertible
    if any(x.mask for x in values) and (call.name not in _OF_MASKED or is_array(target)):
        raise Unconvertible
    if call.name == "dot":
        site.same([values[0].shape[0], values[1].shape[0]])
        value = stores.applied(site, np.multiply, values, type_)
    is_flat = call.name in ("argmin", "argmax") or value.mask
    order = memory_order(None if is_flat else syntax.type_of(call.operands[0]), len(value.shape))
    if call.axis is not None and is_array(target):
        return _along(site, call, value, order, target, type_)
    reducer = _Reducer(site, value, order, target.id, type_)
    return reducer.run(call.name), ()


def _along(
    site: Site, call: Call, value: Value, order: list[int], target: ast.Name, type_: Type
) -> tuple[ir.Block, Index]:
    axis, dtype = call.axis or 0, type_.element
    kept = [other for other in range(len(value.shape)) if other != axis]
    shape = tuple(value.shape[other] for other in kept)
    by_rows = call.name == "sum" and order[-1] != axis  # They are added as they lie in memory.
    array, allocation = site.allocation(target.id, shape, type_, "zeros" if by_rows else "empty")
    out = replace(indexing.whole(site, array), shape=shape)
    if by_rows:
        nest = site.nest(replace(value, starts=(None,) * len(order)), order)

        def add(body: Body) -> ir.Statement:
            item = converted(value.item(nest.index, body), dtype)
            return augmented(out.at(tuple(nest.index[x] for x in kept), body), ast.Add(), item)

        return (allocation, *nest.around(nest.body(add))), shape
    for length in shape if call.name.startswith("arg") else ():
        site.require(length - 1, "an array is empty")
    nest = site.nest(out, [kept.index(other) for other in order if other != axis])

    def at(index: Index, body: Body) -> ast.expr:
        return value.at((*nest.index[:axis], *index, *nest.index[axis:]), body)

    row = Value(value.shape[axis : axis + 1], value.dtype, at, value.starts[axis : axis + 1])
    inner = replace(
        site, scope=replace(site.scope, indices=(*site.scope.indices, *nest.variables.values()))
    )
    name = site.names.new(NAMES.get(call.name, call.name))
    block = _Reducer(inner, row, [0], name, dtype).run(call.name)
    store = ir.assign(out.at(nest.index, Body()), syntax.name(name, dtype))
    return (allocation, *nest.around((*block, store))), shape


class _Reducer:
    """Reduces all of a value to one number."""

    def __init__(self, site: Site, value: Value, order: list[int], name: str, type_: Type) -> None:
        self.site, self.value, self.order, self.type = site, value, order, type_
        self.result = syntax.name(name, type_)
        self.block: list[ir.Statement] = []
        self.skips_nan = self.is_sum = False

    def run(self, name: str) -> ir.Block:
        self.skips_nan = name.startswith("nan")
        self.is_sum = name in ("sum", "prod", "mean", "var", "std")
        value = _REDUCERS[name](self)
        if value is not self.result:
            self.block.append(ir.assign(self.result, converted(value, self.type)))
        return tuple(self.block)

    def variable(self, wanted: str | None, first: ast.expr) -> ast.Name:
        """None stands for the result's own variable."""
        name = self.result
        if wanted:
            name = syntax.name(self.site.names.new(wanted), syntax.type_of(first))
        self.block.append(ir.assign(name, first))
        return name

    def each(self, step: Step, after: ir.Block = (), nest: Nest | None = None) -> None:
        loops = nest or self.site.nest(self.value, self.order)

        def visit(body: Body) -> ir.Statement | ir.Block:
            item = self.value.item(loops.index, body)
            if not self.skips_nan or self.value.dtype.kind != "float":
                return step(item, body)
            item, inner = body.let("item", item), body.inner()
            last = step(item, inner)
            block = (*inner.statements, *(last if isinstance(last, tuple) else [last]))
            return ir.If(syntax.negation(_is_nan(item)), block)

        body = loops.body(lambda body: stores.where(self.value, loops, body, visit))
        block = loops.around(body, after=after)
        # Under `parallel=True` Numba regroups a sum of its own accord, to run it on threads.
        outermost = not (self.site.scope.depth or self.site.scope.indices or after)
        if outermost and self.is_sum and self.site.options.honours_prange:
            block = tuple(replace(x, prange=True) if type(x) is ir.Loop else x for x in block)
        self.block += block

    def size(self) -> ast.expr:
        """Of a value that must not be empty."""
        result: ast.expr = syntax.literal(1)
        for length in self.value.shape:
            self.site.require(length - 1, "an array is empty")
            result = syntax.times(length.node(), result)
        return result

    def first(self) -> ast.expr:
        self.size()
        body = Body(self.site.names)
        item = self.value.item((ZERO,) * len(self.order), body)
        self.block += body.statements
        return item

    def folded(self, op: ast.operator, type_: Type, wanted: str | None = None) -> ast.Name:
        total = self.variable(wanted, typed_literal(int(isinstance(op, ast.Mult)), type_))
        self.each(lambda item, body: augmented(total, op, converted(item, type_)))
        return total

    def counted(self, type_: Type, term: Callable[[ast.expr, Body], ast.expr]) -> list[ast.expr]:
        """A sum over the elements that take part, and how many those are."""
        total = self.variable("total", typed_literal(0, type_))
        count = self.variable("count", syntax.literal(0))
        self.each(
            lambda item, body: (
                augmented(total, ast.Add(), converted(term(item, body), type_)),
                augmented(count, ast.Add(), syntax.literal(1)),
            )
        )
        return [total, count]

    def sum(self) -> ast.expr:
        return self.folded(ast.Add(), self.type)

    def prod(self) -> ast.expr:
        return self.folded(ast.Mult(), self.type)

    def count_nonzero(self) -> ast.expr:
        count = self.variable(None, typed_literal(0, self.type))
        self.each(lambda x, body: augmented(count, ast.Add(), converted(_truth(x), self.type)))
        return count

    def mean(self) -> ast.expr:
        dtype = self.value.dtype if self.value.dtype.kind == "float" else FLOAT64
        if self.skips_nan:
            return _quotient(*self.counted(FLOAT64, lambda item, body: item))
        if not self.value.mask:
            size = self.size()
            return converted(_quotient(self.folded(ast.Add(), dtype, "total"), size), dtype)
        total, count = self.counted(dtype, lambda item, body: item)
        nothing = syntax.call(expression("np.empty"), 0, syntax.number_class(self.value.dtype))
        empty = syntax.call(expression("np.mean"), nothing, type=self.type)
        mean = converted(_quotient(total, count), self.type)
        return expression("mean if count else empty", mean=mean, count=count, empty=empty)

    def var(self) -> ast.expr:
        mean = self.variable("mean", self.mean())

        def square(item: ast.expr, body: Body) -> ast.expr:
            gap = body.let("deviation", syntax.typed(ast.BinOp(item, ast.Sub(), mean)))
            return expression("a * a", a=gap)

        if self.skips_nan:
            total, count = self.counted(FLOAT64, square)
            usual, nan = _quotient(total, count), syntax.literal(np.nan)
            return expression("a if count else b", a=usual, count=count, b=nan)
        total = self.variable("squares", syntax.literal(0.0))
        self.each(lambda x, body: augmented(total, ast.Add(), converted(square(x, body), FLOAT64)))
        return _quotient(total, self.size())

    def std(self) -> ast.expr:
        return syntax.noted(ast.BinOp(self.var(), ast.Pow(), syntax.literal(0.5)), type=FLOAT64)

    def norm(self) -> ast.expr:
        # In doubles, so that the squares of float32 values cannot overflow.
        total = self.variable("squares", syntax.literal(0.0))

        def add(item: ast.expr, body: Body) -> ir.Statement:
            wide = body.let("item", converted(item, FLOAT64))
            return augmented(total, ast.Add(), expression("a * a", a=wide))

        self.each(add)
        root = arithmetic.called(np.sqrt, [total])
        if self.value.dtype != FLOAT64:
            return root
        # BLAS scales the elements. Where plain squares leave the range of doubles, start again.
        result = self.variable(None, root)
        usual, self.block = self.block, []
        self.variable(None, syntax.literal(0.0))
        self.each(lambda x, body: ir.assign(result, arithmetic.called(np.hypot, [result, x])))
        extreme = expression("total < 1e-280 or total > 1e280", total=total)
        self.block = [*usual, ir.If(extreme, tuple(self.block))]
        return result

    def extreme(self, sign: str) -> ast.expr:
        """A NaN wins, and of equal values the first; where NaN is skipped, the last."""
        best = self.variable(None, converted(self.first(), self.type))
        builtin = expression("min" if sign == "<" else "max")
        if self.value.dtype.kind != "float":
            self.each(lambda item, body: ir.assign(best, syntax.call(builtin, best, item)))
            return best
        if self.skips_nan:

            def keep(item: ast.expr, body: Body) -> ir.Statement:
                worse = expression(f"not best {sign} item", best=best, item=item)
                return ir.If(worse, (ir.assign(best, item),))

            self.each(keep)
            return best
        # Apart from the search, the test for NaN does not hold up the next iteration.
        has_nan = self.variable("has_nan", syntax.literal(False))

        def step(item: ast.expr, body: Body) -> ir.Block:
            item = body.let("item", item)
            better = ir.assign(best, syntax.call(builtin, best, item))
            return better, augmented(has_nan, ast.BitOr(), _is_nan(item))

        self.each(step)
        nan = typed_literal(np.nan, self.type)
        return expression("nan if has_nan else best", nan=nan, has_nan=has_nan, best=best)

    def place(self, sign: str) -> ast.expr:
        best = self.variable("best", self.first())
        found = self.variable(None, syntax.literal(0))
        nest = self.site.nest(self.value, self.order)
        flat: ast.expr = Affine().node()
        for place, length in zip(nest.index, self.value.shape, strict=True):
            is_first = syntax.integer_of(flat) == 0
            flat = (
                place.node()
                if is_first
                else syntax.add(syntax.times(flat, length.node()), place.node())
            )

        floats = self.value.dtype.kind == "float" and nest.variables
        leave = ir.Simple(ast.Break())

        def step(item: ast.expr, body: Body) -> ir.Block:
            item = body.let("item", item)
            taken = (ir.assign(best, item), ir.assign(found, flat))
            better = ir.If(expression(f"item {sign} best", item=item, best=best), taken)
            # The first NaN ends the search.
            return (
                (ir.If(_is_nan(item), (*ir.clone(taken), leave)), better) if floats else (better,)
            )

        self.each(step, (ir.If(_is_nan(best), (leave,)),) if floats else (), nest)
        return found

    def search(self, wanted: bool) -> ast.expr:
        """Stop at the first element whose truth is this."""
        result = self.variable(None, syntax.literal(not wanted))
        nest = self.site.nest(self.value, self.order)
        leave = (ir.Simple(ast.Break()),) if nest.variables else ()

        def step(item: ast.expr, body: Body) -> ir.Statement:
            test = _truth(item) if wanted else syntax.negation(_truth(item))
            return ir.If(test, (ir.assign(result, syntax.literal(wanted)), *leave))

        self.each(step, (ir.If(result if wanted else syntax.negation(result), leave),), nest)
        return result


def _truth(item: ast.expr) -> ast.expr:
    return item if syntax.type_of(item) == BOOL else expression("a != 0", a=item)


def _is_nan(item: ast.expr) -> ast.expr:
    return arithmetic.called(np.isnan, [item])


def _quotient(total: ast.expr, count: ast.expr) -> ast.expr:
    assert syntax.type_of(count) == INT64
    return arithmetic.called(np.divide, [converted(total, FLOAT64), count])


_PLAIN: dict[str, Callable[[_Reducer], ast.expr]] = {
    "sum": _Reducer.sum, "prod": _Reducer.prod, "mean": _Reducer.mean, "var": _Reducer.var,
    "std": _Reducer.std, "min": lambda r: r.extreme("<"), "max": lambda r: r.extreme(">"),
}  # fmt: skip
_REDUCERS = {
    **_PLAIN,
    **{f"nan{name}": reducer for name, reducer in _PLAIN.items()},
    "argmin": lambda r: r.place("<"), "argmax": lambda r: r.place(">"),
    "any": lambda r: r.search(True), "all": lambda r: r.search(False),
    "count_nonzero": _Reducer.count_nonzero, "dot": _Reducer.sum, "norm": _Reducer.norm,
}  # fmt: skip
NAMES = {
    "sum": "total", "prod": "product", "min": "lowest", "max": "highest", "any": "some",
    "all": "every", "count_nonzero": "count", "var": "variance",
}  # fmt: skip
