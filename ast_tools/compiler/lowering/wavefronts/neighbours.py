"""Scalar replacement keeps a cell's left and diagonal neighbours in variables.

d[i, j] = f(d[i - 1, j - 1],            d_above = d[i - 1, j]
            d[i - 1, j],        ->      d_last = f(d_corner, d_above, d_last)
            d[i, j - 1])                d[i, j] = d_last
                                        d_corner = d_above

A cell then loads only one element of the row above, which a lane can take from its neighbour.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import forwarding
from ast_tools.compiler.edits.forwarding import CannotForward, Forwarder, Stream
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL
from ast_tools.compiler.lowering import reductions


@dataclass(frozen=True)
class FromRowAbove(syntax.Mark):
    """A load of the cell above, which a vectorized wavefront takes from the neighbouring lane."""

    variable: str  # holds a row's latest cell, which the lane of the row below needs next


class NeighbourForwarder(Forwarder):
    """Forwards one array. `source` has the row above: the same array, or the other of two rows."""

    def __init__(
        self, stream: Stream, source: ast.Name, rows: ir.Loop, columns: ir.Loop, names: Names
    ) -> None:
        super().__init__(stream, columns, names)
        self.source, self.columns = source, columns
        self.above = syntax.name(names.new(f"{stream.array.id}_above"), stream.type)
        self.corner = syntax.name(names.new(f"{stream.array.id}_corner"), stream.type)
        row = next(evaluate(rows.index).symbols())
        known = all(part.slope(row) is not None for part in stream.index)
        self.up = forwarding.previous_index(stream.index, rows) if known else None
        self.diagonal = self.up and forwarding.previous_index(self.up, columns)
        self.used: set[ast.Name] = set()

    def read(self, leaf: ast.expr, stored: bool) -> ast.expr:
        def change(node: ast.AST) -> ast.AST | None:
            index = self.stream.index_of(node, self.source.id)
            if index is None or index not in (self.up, self.diagonal):
                return None
            self.used.add(variable := self.above if index == self.up else self.corner)
            return syntax.clone(variable)

        return syntax.rewrite(super().read(leaf, stored), change)

    def is_preloaded(self, node: ast.AST) -> bool:
        """Return whether this is the left or diagonal neighbour, which `preloads` loads first."""
        corner = self.stream.index_of(node, self.source.id)
        return self.stream.index_of(node) == self.previous_index or bool(
            corner and corner == self.diagonal
        )

    def rewrite(self, body: ir.Block, line: ast.Name | None) -> ir.Block:
        """Return the forwarded body. Any `line` replaces both rolling rows; see `rolling.py`."""
        body, array = self.body(body), line or self.stream.array
        if line:
            elements = (n for n in ir.nodes(body) if isinstance(n, ast.Subscript))
            stores = {n.value for n in elements if self.is_store(n)}
            seen = stores | forwarding.shape_uses(body)
            uses = (scalars.mentions(body, x.id) for x in (self.source, self.stream.array))
            if self.skips_stores or any(use not in seen for found in uses for use in found):
                raise CannotForward
            body = ir.rewrite(body, lambda node: syntax.clone(line) if node in stores else None)
        if not (self.used and self.up):
            return body
        load = syntax.with_mark(forwarding.element(array, self.up), FromRowAbove(self.last.id))
        shift = [ir.assign(self.corner, self.above)] if self.corner in self.used else []
        return (ir.assign(self.above, load), *body, *shift)

    def preloads(self) -> list[ir.Statement]:
        """Return the loads that give a row's first cell its neighbours in the column before."""
        start = evaluate(self.columns.start)
        first = forwarding.index_at(self.previous_index, self.columns, start)
        loads = [forwarding.preload(self.last, self.stream.array, first)]
        if self.corner in self.used and self.diagonal:
            first = forwarding.index_at(self.diagonal, self.columns, start)
            loads.append(forwarding.preload(self.corner, self.source, first))
        return loads


def privatize_by_row(
    function: ir.Function, body: ir.Block, name: str, names: Names
) -> tuple[ir.Block, ir.Block, ir.Block, tuple[str, ...]]:
    """Privatize a reduction for each row, which is exact if the rows are merged in order.

    Return a row's prologue, the new cell, a row's epilogue, and the variables that were privatized.
    """
    fold = scalars.match_reduction(function, body, name)
    selection = scalars.match_selection(function, body, name)
    fold = fold or (selection.fold if selection else None)
    if fold is None or fold.regroups or fold.resets or fold.operator == "own":
        raise CannotForward
    variables = selection.names if selection and selection.companions else (name,)
    types = [fold.type, *(syntax.type_of(scalars.mentions(body, x)[0]) for x in variables[1:])]
    own = {x: syntax.name(names.new(f"{x}_row"), t) for x, t in zip(variables, types, strict=True)}
    prologue = [ir.assign(own[name], reductions.neutral_of(fold))]
    best = syntax.name(name, fold.type)
    if not (selection and selection.companions):
        merge = reductions.merge_into(fold, best, own[name])
        return tuple(prologue), ir.substitute(body, own), (merge,), variables
    for other, type_ in zip(variables[1:], types[1:], strict=True):
        if not type_ or not type_.is_number or other in flow.upward_exposed(body):
            raise CannotForward
        prologue.append(ir.assign(own[other], syntax.typed_literal(0, type_)))
    flag, branch = syntax.name(names.new(f"{name}_set"), BOOL), selection.branch
    flagged = replace(branch, body=(*branch.body, ir.assign(flag, syntax.literal(True))))
    wins = syntax.expression("a and b", a=flag, b=fold.replacement_test(own[name], best))
    epilogue = ir.If(wins, tuple(ir.assign(x, value) for x, value in own.items()))
    body = ir.substitute(ir.replace_statements(body, [branch], (flagged,)), own)
    return (*prologue, ir.assign(flag, syntax.literal(False))), body, (epilogue,), variables
