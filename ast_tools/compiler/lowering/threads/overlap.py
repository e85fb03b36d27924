"""This lowering is overlap-add: a part writes in place, except where earlier parts reach too.

An iteration updates a window of elements, which slides forwards. Only a part's first iterations can
touch its boundary: the elements that earlier parts reach. They are peeled into a loop that diverts
such updates to the part's row of `out_edges`. After the join, the rows are merged in order.

out[i + k] += v     ->      if i + k - i_first < width:  # in the peeled loop
                                out_edges[part, i + k - i_first] += v
                            else:
                                out[i + k] += v
"""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import reduce

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators.kinds import WindowReduction
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op
from ast_tools.compiler.edits import bands, guarding
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, RANGE, Type
from ast_tools.compiler.lowering.reductions import merge_into, typed_neutral
from ast_tools.compiler.lowering.threads.partials import Partials


def lower_windows(
    partials: Partials, windows: list[WindowReduction], outer: ir.Loop, inners: list[ir.Loop]
) -> ir.Block:
    """Return the statements of one tile. A part is a run of whole iterations of `outer`."""
    names, inner = partials.names, inners[0]
    first = syntax.name(names.new(f"{inner.variable}_first"), INT64)
    find_first = ir.assign(first, _first_index(partials, outer, inner))
    boundaries = [_Boundary(partials, item, first) for item in windows]
    finish = ir.range_loop(
        partials.part.id,
        0,
        partials.parts,
        [find_first, *(boundary.merge_edges() for boundary in boundaries)],
    )
    partials.code.append(ir.Partial(setup=(find_first,), finish=(finish,)))

    def divert(statement: ir.Statement) -> ir.Statement:
        update = updates.match(statement)
        for boundary in boundaries:
            if update and any(access.node is update.target for access in boundary.item.accesses):
                return boundary.divert(statement, update)
        return statement

    reach = _largest(*(boundary.iterations for boundary in boundaries))
    clear = syntax.name(names.new(f"{inner.variable}_clear"), INT64)
    beyond = syntax.add(first, syntax.times(reach, inner.step))
    find_clear = ir.assign(clear, expression("max(a, b)", a=inner.start, b=beyond))

    def within(body: ir.Block) -> ir.Block:
        return (bands.build_nest(inners[1:], body),) if inners[1:] else body

    edge_body = ir.clone_uncommented(
        guarding.copy_untransformed(within(partials.instrument_body(divert)))
    )
    edge_body = ir.transform(
        edge_body, lambda s: [replace(s, labels=(), aliases=()) if isinstance(s, ir.For) else s]
    )
    stop = expression("min(a, b)", a=clear, b=inner.stop)
    edge = ir.Loop(inner.target, inner.start, stop, inner.step, body=edge_body, line=inner.line)
    edge = replace(
        edge, comments=("# The first iterations of a part share elements with earlier parts.",)
    )
    return find_clear, edge, replace(inner, start=clear, body=within(partials.instrument_body()))


def _first_index(partials: Partials, outer: ir.Loop, inner: ir.Loop) -> ast.expr:
    counts = partials.part, partials.parts, partials.tiles
    share = syntax.call(syntax.runtime("threads.share"), *counts, type=RANGE)
    offset = syntax.times(expression("tiles.start", tiles=share), outer.step)
    return syntax.substitute(inner.start, {outer.variable: syntax.add(outer.start, offset)})


def _largest(*values: ast.expr) -> ast.expr:
    return values[0] if len(values) == 1 else syntax.call(expression("max"), *values, type=INT64)


def _at_least(value: Affine, least: int) -> ast.expr:
    return apply_op("max", [value, Affine.of(least)]).node()


class _Boundary:
    """The elements of one array that a part shares with the parts before it."""

    def __init__(self, partials: Partials, item: WindowReduction, first: ast.expr) -> None:
        window, type_ = item.window, item.type
        self.partials, self.item, self.axis, self.rank = partials, item, window.axis, type_.ndim
        span = window.high - window.low + 1
        self.width = _at_least(span - window.advance, 0)
        # After this many iterations, a part's window has left the boundary.
        if window.advance.value:
            self.iterations = _at_least((span - 1) // window.advance.value, 0)
        else:
            operands = {"a": _at_least(span - 1, 0), "b": _at_least(window.advance, 1)}
            self.iterations = expression("a // b", **operands)
        self.start = syntax.add(syntax.times(window.slope.node(), first), window.low.node())
        # A slice that starts in the boundary is diverted whole.
        stored = syntax.add(self.width, _at_least(span, 0)) if window.sliced else self.width
        edges_type = Type("array", "edges", type_.ndim + 1, "C", type_.items)
        self.edges = partials.new_private(f"{item.name}_edges", edges_type)
        self.shape = [expression("a.shape[n]", a=item.node, n=axis) for axis in range(type_.ndim)]
        self.shape[self.axis] = stored
        partials.array_sizes.append(reduce(syntax.times, self.shape))
        shape = syntax.tuple_of(partials.parts, *self.shape)
        partials.before.append(
            ir.from_template(
                "edges = np.full(shape, v, a.dtype)",
                edges=self.edges,
                shape=shape,
                v=typed_neutral(item.node, item.neutral, type_.element),
                a=item.node,
            )
        )
        partials.record_allocation(
            f"each part keeps only a boundary of `{item.name}`, {syntax.key(stored)} wide",
        )

    def offset(self, place: ast.expr) -> ast.expr:
        return syntax.subtract(syntax.convert(place, INT64), self.start)

    def divert(self, statement: ir.Statement, update: updates.Update) -> ir.Statement:
        """Return a branch that makes the update in the edges if it falls in the boundary."""
        assert isinstance(update.target, ast.Subscript)
        index = syntax.indices(update.target)
        place = index[self.axis]
        if isinstance(place, ast.Slice):
            assert place.upper is not None
            offset = self.offset(place.lower or syntax.literal(0))
            end = expression("min(b, a.shape[n])", a=self.item.node, b=place.upper, n=self.axis)
            stop = expression("max(n, 0)", n=self.offset(end))
            index[self.axis] = ast.Slice(offset, stop, place.step)
        else:
            offset = index[self.axis] = self.offset(place)
        edge = syntax.element(self.edges, self.partials.part, *index)

        def change(node: ast.AST) -> ast.AST | None:
            if isinstance(node, ast.Subscript) and node in update.running_nodes:
                return syntax.copy_with(edge, ctx=node.ctx, type=syntax.type_of(node))
            return None

        near = expression("at < width", at=offset, width=self.width)
        if self.partials.function.options.boundscheck and not isinstance(place, ast.Slice):
            text = "near and at < a.shape[n]"  # Past the end, the original update must raise.
            near = expression(text, near=near, at=place, a=self.item.node, n=self.axis)
        return ir.If(near, ir.rewrite((statement,), change), (statement,), line=statement.line)

    def merge_edges(self) -> ir.Statement:
        """Return the loops that fold the current part's edges into the array."""
        names, item = self.partials.names, self.item
        index = [
            syntax.name(names.new("at" if self.rank == 1 else f"at{n}"), INT64)
            for n in range(self.rank)
        ]
        place: list[ast.expr] = [*index]
        place[self.axis] = syntax.add(self.start, index[self.axis])
        edge = syntax.element(self.edges, self.partials.part, *index)
        inside = expression("0 <= at < a.shape[n]", at=place[self.axis], a=item.node, n=self.axis)
        result: ir.Statement = ir.If(
            inside, (merge_into(item.fold, syntax.element(item.node, *place), edge),)
        )
        for variable, length in reversed(list(zip(index, self.shape, strict=True))):
            result = ir.range_loop(variable.id, 0, length, [result])
        return result
