"""Fourier-Motzkin elimination refutes most unsatisfiable conditions in a fraction of isl's time.

It only ever adds consequences of the condition, so a contradiction is a proof. It is not complete
over the integers, and it gives up on a large problem. The solver asks isl in both cases.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import gcd
from operator import neg

from ast_tools.compiler.analysis.ranges.affine import Affine, Apply, Atom, Condition

# A row holds a coefficient for each variable, and then a constant. It says that their sum is >= 0.
Row = tuple[int, ...]
# A system holds if all its rows do, and at least one system of each of its choices.
System = tuple[tuple[Row, ...], tuple[tuple["System", ...], ...]]
_MAX_ROWS = 3000  # how many rows one proof may copy or derive


class _TooLarge(Exception):
    pass


def is_refuted(condition: Condition) -> bool:
    """Return True if no integers satisfy the condition, and False if that is not known."""
    return _is_refuted(_Translator(condition).system)


@lru_cache(maxsize=4096)
def _is_refuted(system: System) -> bool:
    try:
        return _Prover().refutes({}, system, ())
    except _TooLarge:
        return False


class _Translator:
    """Numbers a condition's atoms. A `//`, `%`, `min` or `max` is a variable with its bounds."""

    def __init__(self, condition: Condition) -> None:
        self.columns: dict[Atom, int] = {}
        self.bounds: list[Affine] = []
        self.number_condition(condition)
        rows, choices = self.translate(condition)
        self.system = (*rows, *map(self.row, self.bounds)), choices

    def number_condition(self, condition: Condition) -> None:
        self.number(condition.value)
        for part in condition.parts:
            self.number_condition(part)

    def number(self, value: Affine) -> None:
        for atom, _ in value.terms:
            if atom not in self.columns:
                self.columns[atom] = len(self.columns)
                for bound in _bounds_of(atom) if isinstance(atom, Apply) else ():
                    self.bounds.append(bound)
                    self.number(bound)

    def row(self, value: Affine) -> Row:
        row = [0] * len(self.columns)
        for atom, coefficient in value.terms:
            row[self.columns[atom]] += coefficient
        return (*row, value.constant)

    def translate(self, condition: Condition) -> System:
        if condition.kind == "or":
            return (), (tuple(map(self.translate, condition.parts)),)
        if condition.kind == "and":
            parts = list(map(self.translate, condition.parts))
            return sum((rows for rows, _ in parts), ()), sum((more for _, more in parts), ())
        row = self.row(condition.value)
        return (row,) if condition.kind == ">=" else (row, tuple(map(neg, row))), ()


def _bounds_of(atom: Apply) -> list[Affine]:
    """Return values that are nonnegative by the definition of the atom's function."""
    value = Affine.of(atom)
    if atom.function in ("min", "max"):
        return [(value - x) * (1 if atom.function == "max" else -1) for x in atom.arguments]
    dividend, divisor = atom.arguments[0], atom.arguments[1].constant
    rest = dividend - Affine.of(Apply("//", atom.arguments)) * divisor
    return [rest, -rest + (divisor - 1)] if atom.function == "//" else [value - rest, rest - value]


class _Prover:
    """Holds the budget of one proof. `known` maps coefficients to their tightest constant."""

    def __init__(self) -> None:
        self.budget = _MAX_ROWS

    def refutes(
        self, outer: dict[Row, int], system: System, later: tuple[tuple[System, ...], ...]
    ) -> bool:
        """Whether `system` contradicts the `outer` rows, whichever `later` choices are made."""
        known, choices = dict(outer), system[1] + later
        self.spend(len(known) + 1)
        if self.add(known, system[0]):
            return True
        needed = {at for row in _rows_in(choices) for at, factor in enumerate(row) if factor}
        while (column := _cheapest_column(known, needed)) is not None:
            if self.eliminate(known, column):
                return True
        return bool(choices) and all(self.refutes(known, x, choices[1:]) for x in choices[0])

    def spend(self, rows: int) -> None:
        self.budget -= rows
        if self.budget < 0:
            raise _TooLarge

    def add(self, known: dict[Row, int], rows: Iterable[Row]) -> bool:
        """Add the rows. Return True if one is false, or contradicts an opposite one."""
        for row in rows:
            form, constant = row[:-1], row[-1]
            if not (divisor := gcd(*form)):
                if constant < 0:
                    return True
                continue
            if divisor > 1:  # The variables are integers, so the constant rounds down.
                form, constant = tuple([x // divisor for x in form]), constant // divisor
            if constant < known.get(form, constant + 1):
                known[form] = constant
                if known.get(tuple(map(neg, form)), -constant) < -constant:
                    return True
        return False

    def eliminate(self, known: dict[Row, int], at: int) -> bool:
        """Replace the rows that have this variable by their combinations that lack it."""
        own = {form: known.pop(form) for form in [form for form in known if form[at]]}
        lower = [(*form, constant) for form, constant in own.items() if form[at] > 0]
        upper = [(*form, constant) for form, constant in own.items() if form[at] < 0]
        for low in lower:
            if low[at] == 1 and (high := tuple(map(neg, low))) in upper:  # an equation
                pairs = [(low, x) for x in upper] + [(x, high) for x in lower]
                break
        else:
            self.spend(len(lower) * len(upper))
            pairs = [(low, high) for low in lower for high in upper]
        return self.add(known, (_combine(low, high, at) for low, high in pairs))


def _combine(low: Row, high: Row, at: int) -> Row:
    a, b = -high[at], low[at]
    return tuple([a * x + b * y for x, y in zip(low, high, strict=True)])


def _cheapest_column(known: dict[Row, int], needed: set[int]) -> int | None:
    """Return the variable to eliminate: one with small coefficients, and few pairs of bounds."""
    best, least = None, (0, 0)
    for at, column in enumerate(zip(*known, strict=True)):
        if at not in needed and (count := len(column) - column.count(0)):
            lower = sum([factor > 0 for factor in column])
            if lower in (0, count):
                return at
            cost = max(max(column), -min(column)), lower * (count - lower)
            if best is None or cost < least:
                best, least = at, cost
    return best


def _rows_in(choices: Iterable[Iterable[System]]) -> list[Row]:
    return [row for choice in choices for rows, more in choice for row in (*rows, *_rows_in(more))]
