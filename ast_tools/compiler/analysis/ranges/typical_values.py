"""This module guesses where in a loop's range a value lies. A guess affects only speed."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import context
from ast_tools.compiler.analysis.ranges.affine import Affine, Symbol, alternatives, apply_op
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.ir import syntax

_SIZE, _SMALL = 1000, 2


class TypicalValues:
    """Typical values for the symbols in a loop's bounds.

    Array sizes are large, and the indices of outer loops are half as large. Other numbers are
    small, and so are `windows`: lengths that bound only an inner loop, such as `len(weights)`.
    """

    def __init__(self, function: ir.Function, place: ir.Statement, loop: ir.Loop) -> None:
        self.definitions: dict[Symbol, Affine] = {}
        for fact in context.facts_at(function, place):
            name, coefficient = fact.value.terms[0] if fact.kind == "==" else (None, 0)
            if isinstance(name, Symbol) and isinstance(name.node, ast.Name) and coefficient == 1:
                self.definitions[name] = self.expand(Affine.of(name) - fact.value)
        self.outer = {s.variable for s in function.ancestors(place) if isinstance(s, ir.Loop)}
        start, stop = map(self.expand, _whole_range(function, place, loop))
        ends = (term for end in alternatives(stop, "min") for term in end.terms)
        self.sizes = {
            s for atom, coefficient in ends if coefficient > 0 for s in Affine.of(atom).symbols()
        }
        inner = [evaluate(x.stop) for x in ir.loops(loop.body) if isinstance(x, ir.Loop)]
        self.windows = {atom for end in inner for atom, _ in self.expand(end).terms}
        self.windows |= {s for end in inner for s in self.expand(end).symbols()}
        # In an inner stop such as `min(i + len(weights) // 2, n)`, `len(weights)` is a window too.
        index = next(evaluate(loop.index).symbols())
        reaches = (end for stop_ in inner for end in alternatives(self.expand(stop_), "min"))
        self.windows |= {s for end in reaches if end.slope(index) == 1 for s in end.symbols()}
        # A length that an inner start subtracts is a window, even if this loop's stop adds it.
        starts = (evaluate(x.start) for x in ir.loops(loop.body) if isinstance(x, ir.Loop))
        reaches = (part for start in starts for part in alternatives(self.expand(start), "max"))
        back = {atom for part in reaches for atom, coefficient in part.terms if coefficient < 0}
        if self.sizes - back:
            self.sizes, self.windows = self.sizes - back, self.windows - self.sizes | back
        self.start, self.stop = self.guess(start), self.guess(stop)

    def expand(self, value: Affine) -> Affine:
        return value.substitute(lambda symbol: self.definitions.get(symbol, symbol))

    def guess(self, value: Affine) -> int:
        def number(symbol: Symbol) -> Affine:
            extent = is_extent(symbol) and symbol not in self.windows
            if extent or symbol in self.sizes:
                return Affine.of(_SIZE)
            return Affine.of(_SIZE // 2 if symbol.key in self.outer else _SMALL)

        return value.substitute(number).constant

    def unbounded_parameters(self, *values: Affine) -> list[ast.expr]:
        """Return the parameters that are neither array sizes nor indices, and may be huge."""
        symbols = (symbol for value in values for symbol in value.symbols())
        return [
            symbol.node
            for symbol in dict.fromkeys(symbols)
            if symbol.node and symbol.key not in self.outer
            if not all(map(is_extent, self.expand(Affine.of(symbol)).symbols()))
        ]

    def relative_position(self, value: Affine) -> float:
        """Return where a value typically lies: 0 at the loop's start, and 1 at its stop."""
        return (self.guess(self.expand(value)) - self.start) / max(self.stop - self.start, 1)


def _whole_range(function: ir.Function, place: ir.Statement, loop: ir.Loop) -> Iterator[Affine]:
    """Yield the loop's start and stop, without the window to which a frame restricts it."""
    frames = [s for s in function.ancestors(place) if getattr(s, "role", "") == "frame"]
    moving = flow.assigned(frames[:1])
    for bound, name in ((evaluate(loop.start), "max"), (evaluate(loop.stop), "min")):
        fixed = [part for part in alternatives(bound, name) if not part.variables & moving]
        yield apply_op(name, fixed) if frames and fixed else bound


def is_extent(symbol: Symbol) -> bool:
    # An unsigned `x.shape[0]` of a non-array has ".shape[" in its key too, but is cast to int64.
    converted = symbol.node is not None and syntax.is_call_to(symbol.node, np.int64)
    return symbol.nonnegative and ".shape[" in symbol.key and not converted
