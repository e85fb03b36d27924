"""The `Overlap` combinator: a part writes in place, except where earlier parts reach too.

Only a part's first iterations can touch that seam. They run in a loop of their own, which sends
such updates to the part's row of an array of edges. The rows are folded in after the join, in order.
"""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from ast_tools import ir, syntax
from ast_tools.analysis import updates
from ast_tools.analysis.combining import Shared
from ast_tools.facts import INT64, Type
from ast_tools.syntax import expression
from ast_tools.transforms import guarding

if TYPE_CHECKING:
    from ast_tools.transforms.partials import Partials


def seamed(partials: Partials, windows: list[Shared], outer: ir.Loop, inner: ir.Loop) -> ir.Block:
    """The statements of one tile."""
    names, stride = partials.names, inner.stride or 1
    tile = syntax.call(
        syntax.runtime("threads.share"), partials.part, partials.parts, partials.tiles
    )
    number = expression("tiles.start", tiles=tile)
    first = syntax.name(names.new(f"{inner.variable}_first"), INT64)
    tile_start = syntax.add(outer.start, syntax.times(number, outer.step))
    find_first = ir.assign(first, syntax.substitute(inner.start, {outer.variable: tile_start}))
    seams = [_Seam(partials, item, first, stride) for item in windows]
    finish = ir.counting(
        partials.part, 0, partials.parts, [find_first, *(seam.folded_in() for seam in seams)]
    )
    partials.partials.append(ir.Partial(setup=(find_first,), finish=(finish,)))

    def diverted(statement: ir.Statement) -> ir.Statement:
        update = updates.match(statement)
        for seam in seams:
            if update and any(access.node is update.target for access in seam.item.accesses):
                return seam.diverted(statement, update)
        return statement

    # No slope is below one, so this many iterations get clear of every seam.
    reach = (
        seams[0].width
        if len(seams) == 1
        else syntax.call(expression("max"), *(s.width for s in seams))
    )
    clear = syntax.name(names.new(f"{inner.variable}_clear"), INT64)
    beyond = syntax.add(first, syntax.times(reach, stride))
    find_clear = ir.assign(clear, expression("max(a, b)", a=inner.start, b=beyond))
    edge_body = ir.without_comments(guarding.untransformed(partials.instrumented(diverted)))
    edge_body = ir.transform(
        edge_body, lambda s: [replace(s, labels=(), aliases=()) if isinstance(s, ir.For) else s]
    )
    stop = expression("min(a, b)", a=clear, b=inner.stop)
    edge = ir.Loop(inner.target, inner.start, stop, inner.step, body=edge_body, line=inner.line)
    edge = replace(
        edge, comments=("# The first iterations of a part share elements with earlier parts.",)
    )
    return find_clear, edge, replace(inner, start=clear, body=partials.instrumented())


class _Seam:
    def __init__(self, partials: Partials, item: Shared, first: ast.expr, stride: int) -> None:
        window, fact = item.window, syntax.type_of(item.node)
        assert window is not None and fact is not None
        self.partials, self.item, self.axis, self.rank = partials, item, window.axis, fact.ndim
        reach = window.high - window.low - window.slope * stride + 1
        self.width = (
            expression("max(n, 0)", n=reach.node())
            if reach.value is None
            else syntax.literal(max(reach.value, 0))
        )
        self.start = syntax.add(syntax.times(window.slope, first), window.low.node())
        kind = Type("array", "edges", fact.ndim + 1, "C", fact.items)
        self.edges = syntax.name(partials.names.new(f"{item.name}_edges"), kind)
        self.shape = [expression("a.shape[n]", a=item.node, n=axis) for axis in range(fact.ndim)]
        self.shape[self.axis] = self.width
        size = self.shape[0]
        for length in self.shape[1:]:
            size = syntax.times(size, length)
        partials.sizes.append(size)
        shape = syntax.tuple_of(partials.parts, *self.shape)
        neutral = syntax.typed_literal(item.neutral, fact.element)
        partials.before.append(
            ir.code(
                "edges = np.full(shape, v, a.dtype)",
                edges=self.edges,
                shape=shape,
                v=neutral,
                a=item.node,
            )
        )
        partials.function = replace(
            partials.function, private=partials.function.private | {self.edges.id}
        )
        partials.note(
            "memory",
            f"each part keeps only a boundary of `{item.name}`, {syntax.key(self.width)} wide",
        )

    def diverted(self, statement: ir.Statement, update: updates.Update) -> ir.Statement:
        assert isinstance(update.target, ast.Subscript)
        index = syntax.indices(update.target)
        index[self.axis] = syntax.subtract(index[self.axis], self.start)
        edge = syntax.element(self.edges, self.partials.part, *index)

        def change(node: ast.AST) -> ast.AST | None:
            own = any(node is part for part in update.own)
            return syntax.noted(edge, ctx=node.ctx) if own else None  # type: ignore[attr-defined]

        near = expression("at < width", at=index[self.axis], width=self.width)
        return ir.If(near, ir.rewrite((statement,), change), (statement,), line=statement.line)

    def folded_in(self) -> ir.Statement:
        from ast_tools.transforms.partials import merged

        names, item = self.partials.names, self.item
        assert item.fold is not None
        index = [
            syntax.name(names.new("at" if self.rank == 1 else f"at{n}"), INT64)
            for n in range(self.rank)
        ]
        place: list[ast.expr] = [*index]
        place[self.axis] = syntax.add(self.start, index[self.axis])
        edge = syntax.element(self.edges, self.partials.part, *index)
        inside = expression("0 <= at < a.shape[n]", at=place[self.axis], a=item.node, n=self.axis)
        result: ir.Statement = ir.If(
            inside, (merged(item.fold, syntax.element(item.node, *place), edge),)
        )
        for variable, length in reversed(list(zip(index, self.shape, strict=True))):
            result = ir.counting(variable.id, 0, length, [result])
        return result
