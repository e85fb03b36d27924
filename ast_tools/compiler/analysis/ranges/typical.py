"""A guess at where in a loop's range a value lies. Speed may depend on it, but never an answer."""

from __future__ import annotations

import ast

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges import context
from ast_tools.compiler.analysis.ranges.affine import Affine, Symbol, alternatives
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.ir import syntax

_SIZE, _SMALL = 1000, 2


class Typical:
    """Sizes are large, and the indices of outer loops are half of that.

    Other numbers are small, and so is a size that only an inner loop counts to, as a filter's is.
    """

    def __init__(self, function: ir.Function, place: ir.Statement, loop: ir.Loop) -> None:
        self.definitions: dict[Symbol, Affine] = {}
        for fact in context.known_at(function, place):
            name, factor = fact.value.terms[0] if fact.kind == "==" else (None, 0)
            if isinstance(name, Symbol) and isinstance(name.node, ast.Name) and factor == 1:
                self.definitions[name] = self.expanded(Affine.of(name) - fact.value)
        self.outer = {s.variable for s in function.ancestors(place) if isinstance(s, ir.Loop)}
        start, stop = (self.expanded(evaluate(bound)) for bound in (loop.start, loop.stop))
        ends = (term for end in alternatives(stop, "min") for term in end.terms)
        self.sizes = {s for atom, factor in ends if factor > 0 for s in Affine.of(atom).symbols()}
        inner = [evaluate(x.stop) for x in ir.loops(loop.body) if isinstance(x, ir.Loop)]
        self.windows = {atom for end in inner for atom, _ in self.expanded(end).terms}
        # So is the size in `min(i + len(weights) // 2, n)`, which says how far a window reaches.
        index = next(evaluate(loop.index).symbols())
        reaches = (end for stop_ in inner for end in alternatives(self.expanded(stop_), "min"))
        self.windows |= {s for end in reaches if end.slope(index) == 1 for s in end.symbols()}
        # A length that an inner loop reaches back by is a window's, though it adds to this range.
        starts = (evaluate(x.start) for x in ir.loops(loop.body) if isinstance(x, ir.Loop))
        reaches = (part for start in starts for part in alternatives(self.expanded(start), "max"))
        back = {atom for part in reaches for atom, factor in part.terms if factor < 0}
        if self.sizes - back:
            self.sizes, self.windows = self.sizes - back, self.windows - self.sizes | back
        self.start, self.stop = self.guess(start), self.guess(stop)

    def expanded(self, value: Affine) -> Affine:
        return value.replacing(lambda symbol: self.definitions.get(symbol, symbol))

    def guess(self, value: Affine) -> int:
        def number(symbol: Symbol) -> Affine:
            extent = is_extent(symbol) and symbol not in self.windows
            if extent or symbol in self.sizes:
                return Affine.of(_SIZE)
            return Affine.of(_SIZE // 2 if symbol.key in self.outer else _SMALL)

        return value.replacing(number).constant

    def unbounded(self, *values: Affine) -> list[ast.expr]:
        """The numbers in these that are neither sizes of arrays nor indices, and may be huge."""
        symbols = (symbol for value in values for symbol in value.symbols())
        return [
            symbol.node
            for symbol in dict.fromkeys(symbols)
            if symbol.node and symbol.key not in self.outer
            if not all(map(is_extent, self.expanded(Affine.of(symbol)).symbols()))
        ]

    def share(self, value: Affine) -> float:
        """0 at the loop's start, and 1 at its stop."""
        return (self.guess(self.expanded(value)) - self.start) / max(self.stop - self.start, 1)


def is_extent(symbol: Symbol) -> bool:
    # An unsigned field that is called `shape` has such a key too, and is converted to int64.
    converted = symbol.node is not None and syntax.calls(symbol.node, np.int64)
    return symbol.nonnegative and ".shape[" in symbol.key and not converted
