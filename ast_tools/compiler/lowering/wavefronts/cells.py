"""A dynamic program's cell, as one that takes its left-hand neighbours from variables.

d[i, j] = f(d[i - 1, j - 1],            d_above = d[i - 1, j]
            d[i - 1, j],        ->      d_last = f(d_corner, d_above, d_last)
            d[i, j - 1])                d[i, j] = d_last
                                        d_corner = d_above

A row then needs only one element of the row above at a time, which a lane can take from the next.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import forwarding
from ast_tools.compiler.edits.forwarding import Forwarder, Stream, Unfit
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL
from ast_tools.compiler.lowering import reductions


@dataclass(frozen=True)
class FromRowAbove(syntax.Mark):
    """A load of the cell above, which a vectorized wavefront takes from the neighbouring lane."""

    variable: str  # has the value in the row above, when that row is at the same column


class Neighbours(Forwarder):
    """`source` is the array with the row above: the stream's own, or the other of two rows."""

    def __init__(
        self, stream: Stream, source: ast.Name, rows: ir.Loop, cells: ir.Loop, names: Names
    ) -> None:
        super().__init__(stream, cells, names)
        self.source, self.cells = source, cells
        self.above, self.corner = (
            syntax.name(names.new(f"{stream.array.id}_{role}"), stream.type)
            for role in ("above", "corner")
        )
        row = next(evaluate(rows.index).symbols())
        known = all(part.slope(row) is not None for part in stream.index)
        self.up = forwarding.previous(stream.index, rows) if known else None
        self.diagonal = self.up and forwarding.previous(self.up, cells)
        self.used: set[ast.Name] = set()

    def read(self, leaf: ast.expr, stored: bool) -> ast.expr:
        def change(node: ast.AST) -> ast.AST | None:
            index = self.stream.index_of(node, self.source.id)
            if index is None or index not in (self.up, self.diagonal):
                return None
            self.used.add(variable := self.above if index == self.up else self.corner)
            return syntax.clone(variable)

        return syntax.rewrite(super().read(leaf, stored), change)

    def is_beside(self, node: ast.AST) -> bool:
        """Is it a neighbour in the column before, which a row's first cell gets from `preloads`?"""
        corner = self.stream.index_of(node, self.source.id)
        return self.stream.index_of(node) == self.behind or bool(corner and corner == self.diagonal)

    def rewritten(self, body: ir.Block, line: ast.Name | None) -> ir.Block:
        """`line` takes the place of both rows."""
        body, array = self.body(body), line or self.stream.array
        if line:
            stores = {
                n.value for n in ir.nodes(body) if isinstance(n, ast.Subscript) and self.is_store(n)
            }
            seen = stores | forwarding.measures(body)
            uses = (scalars.mentions(body, x.id) for x in (self.source, self.stream.array))
            if self.skips or any(use not in seen for found in uses for use in found):
                raise Unfit
            body = ir.rewrite(body, lambda node: syntax.clone(line) if node in stores else None)
        if not (self.used and self.up):
            return body
        load = syntax.with_mark(forwarding.element(array, self.up), FromRowAbove(self.last.id))
        shift = [ir.assign(self.corner, self.above)] if self.corner in self.used else []
        return (ir.assign(self.above, load), *body, *shift)

    def preloads(self) -> list[ir.Statement]:
        start = evaluate(self.cells.start)
        first = forwarding.at(self.behind, self.cells, start)
        loads = [forwarding.preloaded(self.last, self.stream.array, first)]
        if self.corner in self.used and self.diagonal:
            first = forwarding.at(self.diagonal, self.cells, start)
            loads.append(forwarding.preloaded(self.corner, self.source, first))
        return loads


def by_row(
    function: ir.Function, body: ir.Block, name: str, names: Names
) -> tuple[ir.Block, ir.Block, ir.Block, tuple[str, ...]]:
    """Give each row its own part of a reduction that is exact if rows merge in order.

    Gives what starts a row, the cell, what ends a row, and the variables that this concerns.
    """
    fold, selection = (
        scalars.match_reduction(function, body, name),
        scalars.match_selection(function, body, name),
    )
    fold = fold or (selection.fold if selection else None)
    if fold is None or fold.regroups or fold.resets or fold.operator == "own":
        raise Unfit
    kept = selection.names if selection and selection.companions else (name,)
    types = [fold.type, *(syntax.type_of(scalars.mentions(body, x)[0]) for x in kept[1:])]
    own = {x: syntax.name(names.new(f"{x}_row"), t) for x, t in zip(kept, types, strict=True)}
    opening = [ir.assign(own[name], reductions.start(fold))]
    best = syntax.name(name, fold.type)
    if not (selection and selection.companions):
        return (
            tuple(opening),
            ir.substitute(body, own),
            (reductions.merged(fold, best, own[name]),),
            kept,
        )
    for other, type_ in zip(kept[1:], types[1:], strict=True):
        if not type_ or not type_.is_number or other in flow.upward_exposed(body):
            raise Unfit
        opening.append(ir.assign(own[other], syntax.typed_literal(0, type_)))
    flag, branch = syntax.name(names.new(f"{name}_set"), BOOL), selection.branch
    noting = replace(branch, body=(*branch.body, ir.assign(flag, syntax.literal(True))))
    wins = syntax.expression("a and b", a=flag, b=fold.replacement_test(own[name], best))
    closing = ir.If(wins, tuple(ir.assign(x, value) for x, value in own.items()))
    body = ir.substitute(ir.replace_statements(body, [branch], (noting,)), own)
    return (*opening, ir.assign(flag, syntax.literal(False))), body, (closing,), kept
