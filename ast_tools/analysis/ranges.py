"""The least and greatest value of an index over some loops, and how long a nest takes."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from ast_tools import ir, syntax
from ast_tools.analysis import integers
from ast_tools.analysis.accesses import Effects
from ast_tools.analysis.affine import Affine, Apply, Symbol, alternatives, applied
from ast_tools.analysis.integers import Level

UNKNOWN_TRIPS = 64


def extreme(value: Affine, levels: Sequence[Level], highest: bool) -> Affine | None:
    """A bound on `value` in terms of what is outside these loops, if there is one."""
    result: Affine | None = value
    for level in reversed(levels):
        result = None if result is None else _over(result, level, highest)
    return None if result is None or result.is_opaque else result


def _over(value: Affine, level: Level, highest: bool) -> Affine | None:
    result = Affine.of(value.constant)
    for atom, factor in value.terms:
        term: Affine | None = Affine.of(atom)
        upper = highest == (factor > 0)
        if atom == level.symbol:
            if not (stride := level.step.value):
                return None
            term = level.stop - (1 if stride > 0 else -1) if upper == (stride > 0) else level.start
        elif Affine.of(atom).depends_on(level.symbol):
            if not isinstance(atom, Apply):
                return None
            parts = [_over(argument, level, upper) for argument in atom.arguments]
            if atom.function == "%":
                term = atom.arguments[1] - 1 if upper else Affine()
            else:
                known = [part for part in parts if part is not None]
                term = applied(atom.function, known) if len(known) == len(parts) else None
        if term is None:
            return None
        result += term * factor
    return result


def box(values: Sequence[tuple[Affine, Sequence[Level]]], highest: bool) -> Affine | None:
    """One bound on several values, each over its own loops, that code outside can compute."""
    found = [extreme(value, levels, highest) for value, levels in values]
    known = [bound for bound in found if bound is not None and is_computable(bound)]
    return applied("max" if highest else "min", known) if len(known) == len(found) else None


def is_computable(value: Affine | None) -> bool:
    return value is not None and all(s.node is not None and not s.varies for s in value.symbols())


def trips(level: Level, around: Sequence[Level]) -> Affine | None:
    """At most how many iterations a loop has, as code outside the loops `around` can compute."""
    if not (stride := level.step.value):
        return None
    spans = alternatives((level.stop - level.start) * (1 if stride > 0 else -1), "min")
    bounds = [extreme(span, around, highest=True) for span in spans]
    known = [bound for bound in bounds if bound is not None and is_computable(bound)]
    # Of the bounds of a loop over a tile, its size and the length of the whole say enough.
    fixed = [bound for bound in known if bound.value is not None]
    plain = [b for b in known if b.terms and all(isinstance(atom, Symbol) for atom, _ in b.terms)]
    chosen = fixed + sorted(plain, key=lambda bound: len(bound.terms))[:1] or known[:1]
    return (applied("min", chosen) + abs(stride) - 1) // abs(stride) if chosen else None


def saving(loop: ir.Statement) -> int:
    """How many times less a loop costs in vectors of words. Plain elements are read one by one."""
    arrays = [syntax.type_of(n.value) for n in ir.nodes([loop]) if isinstance(n, ast.Subscript)]
    return 4 if any(fact and fact.kind == "array" and not fact.packed for fact in arrays) else 512


class Cost:
    """Roughly how many operations a block takes. It never depends on the machine."""

    def __init__(self, effects: Effects, unknown: int, wordwise: Collection[object] = ()) -> None:
        """`unknown` is the count to assume for a loop whose own is not known beforehand.

        The `wordwise` loops will take packed bits 64 at a time.
        """
        self.wordwise = wordwise
        self.effects, self.unknown, self.is_known = effects, unknown, True

    def of(self, block: ir.Block, around: tuple[Level, ...]) -> Affine:
        total = Affine()
        for statement in block:
            total += sum(self.leaf(node) for leaf in statement.leaves for node in ast.walk(leaf))
            level = self.effects.levels.get(statement)
            if level is None:
                for inner in statement.blocks[: 1 if isinstance(statement, ir.Guarded) else None]:
                    total += self.of(inner, around)
                continue
            count, each = trips(level, around), self.of(statement.blocks[0], (*around, level))
            if count is None:
                count = Affine.of(self.guess() if each.value is not None else 4)
            if statement in self.wordwise:
                count = (count + saving(statement) - 1) // saving(statement)
            total = integers.product(count, each) + _dominant(total)
        return applied("max", [total, Affine.of(1)]) if total.value is not None else total

    def guess(self) -> int:
        self.is_known = False
        return self.unknown

    def leaf(self, node: ast.AST) -> int:
        fact = syntax.type_of(node)
        whole = isinstance(node, ast.BinOp | ast.Call | ast.Slice | ast.AugAssign) and (
            isinstance(node, ast.Slice) or fact is not None and not fact.is_immutable
        )
        if isinstance(node, ast.Call) and not syntax.calls(node, len):
            owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            facts = map(syntax.type_of, [*owner, *node.args])
            whole = whole or any(f is not None and f.kind == "array" for f in facts)
        if whole or node in self.effects.looping_calls or isinstance(node, syntax.COMPREHENSIONS):
            return self.guess()
        if isinstance(node, ast.Call):
            return 1 if syntax.calls(node, len, min, max, abs, int, float) else 16
        return int(isinstance(node, ast.BinOp | ast.AugAssign | ast.Compare | ast.Subscript))


def _dominant(total: Affine) -> Affine:
    """Beside a loop, a few operations do not count."""
    return total if total.value is not None and total.value > 64 else total - total.constant
