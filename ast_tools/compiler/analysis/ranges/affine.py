"""This module defines quasi-affine integer expressions, and Presburger conditions on them.

A dependence relates two iterations. A symbol's primed form, `i'`, is its value in the second.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ast_tools.compiler.ir import simplify, syntax
from ast_tools.compiler.ir.types import BOOL, INT64


@dataclass(frozen=True)
class Symbol:
    """An integer unknown. One that `varies` has a value per iteration; others are parameters."""

    key: str
    varies: bool = False
    node: ast.expr | None = field(default=None, compare=False)  # code that computes it, if any can
    factors: tuple[Affine, ...] = field(default=(), compare=False)  # `i` and `n`, if it is `i * n`
    opaque: bool = field(default=False, compare=False)  # no formula is known, as for loaded data
    nonnegative: bool = field(default=False, compare=False)
    division: Division | None = field(default=None, compare=False)  # if it is a `//` or a `%`

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def operands(self) -> tuple[Affine, ...]:
        return (self.division.dividend, self.division.divisor) if self.division else self.factors

    @cached_property
    def _primed(self) -> Symbol:
        factors = tuple(factor.primed for factor in self.factors)
        division = self.division and self.division.primed
        return replace(self, key=self.key + "'", factors=factors, division=division)


@dataclass(frozen=True)
class Division:
    """A floor division by a parameter, which is not affine."""

    dividend: Affine
    divisor: Affine
    key: str

    def results(self) -> tuple[Symbol, Symbol]:
        """Return the symbols for the quotient and the remainder."""
        quotient, remainder = (
            Symbol(sign + self.key, True, opaque=True, division=self) for sign in "/%"
        )
        return quotient, remainder

    @property
    def primed(self) -> Division:
        return Division(self.dividend.primed, self.divisor, self.key + "'")


@dataclass(frozen=True)
class Apply:
    """An application of `min` or `max`, or of `//` or `%` by a positive constant."""

    function: str
    arguments: tuple[Affine, ...]


Atom = Symbol | Apply


class Affine:
    """A constant plus a sum of terms, each an atom with its integer coefficient.

    This class and `Condition` are immutable. They are not frozen dataclasses, which are several
    times slower to create, because one function's analysis creates them by the hundred thousand.
    """

    __slots__ = ("_hash", "_primed", "_symbols", "_variables", "constant", "terms")

    def __init__(self, terms: tuple[tuple[Atom, int], ...] = (), constant: int = 0) -> None:
        self.terms, self.constant = terms, constant
        self._hash = 0
        self._primed: Affine | None = None
        self._symbols: tuple[Symbol, ...] | None = None
        self._variables: frozenset[str] | None = None

    @staticmethod
    def of(value: Atom | int | Affine) -> Affine:
        if isinstance(value, Affine):
            return value
        return Affine((), value) if isinstance(value, int) else Affine(((value, 1),))

    def __repr__(self) -> str:
        return f"Affine({self.terms}, {self.constant})"

    def __reduce__(self) -> tuple[object, ...]:
        return Affine, (self.terms, self.constant)  # Another process has other hashes.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Affine):
            return NotImplemented
        if self.constant != other.constant or len(self.terms) != len(other.terms):
            return False
        return self.terms == other.terms or {*self.terms} == {*other.terms}

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((frozenset(self.terms), self.constant))
        return self._hash

    def __add__(self, other: Affine | int) -> Affine:
        return self._add_multiple(other, 1)

    def __sub__(self, other: Affine | int) -> Affine:
        return self._add_multiple(other, -1)

    def _add_multiple(self, other: Affine | int, factor: int) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.terms, self.constant + factor * other)
        terms = self.terms
        if other.terms:
            sums = dict(terms)
            for atom, coefficient in other.terms:
                sums[atom] = sums.get(atom, 0) + factor * coefficient
            terms = tuple([term for term in sums.items() if term[1]])
        return Affine(terms, self.constant + factor * other.constant)

    def __mul__(self, coefficient: int) -> Affine:
        if coefficient == 1:
            return self
        terms = tuple([(atom, own * coefficient) for atom, own in self.terms if coefficient])
        return Affine(terms, self.constant * coefficient)

    def __neg__(self) -> Affine:
        return self * -1

    def __floordiv__(self, divisor: int) -> Affine:
        if self._has_divisible_terms(divisor):
            return Affine(tuple((a, f // divisor) for a, f in self.terms), self.constant // divisor)
        return Affine.of(Apply("//", (self, Affine.of(divisor))))

    def __mod__(self, divisor: int) -> Affine:
        if self._has_divisible_terms(divisor):
            return Affine.of(self.constant % divisor)
        return Affine.of(Apply("%", (self, Affine.of(divisor))))

    def is_multiple_of(self, divisor: int) -> bool:
        return self._has_divisible_terms(divisor) and self.constant % divisor == 0

    def _has_divisible_terms(self, divisor: int) -> bool:
        return all(coefficient % divisor == 0 for _, coefficient in self.terms)

    @property
    def value(self) -> int | None:
        """The number that this equals, or None if it is not a constant."""
        return None if self.terms else self.constant

    @property
    def varies(self) -> bool:
        return any(symbol.varies for symbol in self.symbols())

    @property
    def is_opaque(self) -> bool:
        return any(symbol.opaque for symbol in self.symbols())

    def symbols(self) -> Iterator[Symbol]:
        if self._symbols is None:
            found: list[Symbol] = []
            for atom, _ in self.terms:
                if isinstance(atom, Symbol):
                    found.append(atom)
                else:
                    found += (symbol for part in atom.arguments for symbol in part.symbols())
            self._symbols = tuple(found)
        return iter(self._symbols)

    @property
    def variables(self) -> frozenset[str]:
        """The local variables that the code of its symbols reads."""
        if self._variables is None:
            nodes = (symbol.node for symbol in self.symbols() if symbol.node)
            self._variables = frozenset(syntax.names_read(*nodes))
        return self._variables

    def depends_on(self, wanted: Symbol) -> bool:
        for symbol in self.symbols():
            if symbol.key == wanted.key and symbol.varies == wanted.varies:
                return True
            if symbol.factors and any(factor.depends_on(wanted) for factor in symbol.factors):
                return True
        return False

    def coefficient_of(self, atom: Atom) -> int:
        return dict(self.terms).get(atom, 0)

    def slope(self, symbol: Symbol) -> int | None:
        """Return the change for a unit increase of `symbol`, or None if it is not constant."""
        coefficient = self.coefficient_of(symbol)
        return None if (self - Affine.of(symbol) * coefficient).depends_on(symbol) else coefficient

    def substitute(self, change: Callable[[Symbol], Symbol | Affine]) -> Affine:
        result = Affine.of(self.constant)
        for atom, coefficient in self.terms:
            if isinstance(atom, Symbol):
                result = result._add_multiple(Affine.of(change(atom)), coefficient)
            else:
                parts = [argument.substitute(change) for argument in atom.arguments]
                result += apply_op(atom.function, parts) * coefficient
        return result

    @property
    def primed(self) -> Affine:
        if self._primed is None:
            self._primed = self.substitute(primed)
        return self._primed

    def node(self) -> ast.expr:
        return simplify.build_sum([(_node_of(atom), f) for atom, f in self.terms], self.constant)


def _node_of(atom: Atom) -> ast.expr:
    if isinstance(atom, Symbol):
        assert atom.node is not None, atom
        return syntax.clone(atom.node)
    parts = [argument.node() for argument in atom.arguments]
    if atom.function in ("min", "max"):
        return syntax.call(syntax.expression(atom.function), *parts, type=INT64)
    division = syntax.expression(f"a {atom.function} b", a=parts[0], b=parts[1])
    return syntax.copy_with(division, type=INT64)


def primed(symbol: Symbol) -> Symbol:
    return symbol._primed if symbol.varies else symbol


def apply_op(function: str, arguments: Iterable[Affine]) -> Affine:
    """Apply "min", "max", "//" or "%", simplifying cases such as `min(n, n + 1)`."""
    parts = list(arguments)
    if function in ("//", "%"):
        return parts[0] // parts[1].constant if function == "//" else parts[0] % parts[1].constant
    kept: list[Affine] = []
    for part in (piece for argument in parts for piece in alternatives(argument, function)):
        twin = next((at for at, old in enumerate(kept) if (part - old).value is not None), None)
        if twin is None:
            kept.append(part)
        elif ((part - kept[twin]).constant < 0) == (function == "min"):
            kept[twin] = part
    return kept[0] if len(kept) == 1 else Affine.of(Apply(function, tuple(kept)))


def alternatives(value: Affine, function: str) -> list[Affine]:
    """Return the expressions of which `value` is the "min" or the "max"."""
    for atom, coefficient in value.terms:
        if isinstance(atom, Apply) and atom.function in ("min", "max"):
            if (atom.function == function) == (coefficient > 0):
                rest = value - Affine.of(atom) * coefficient
                parts = (rest + argument * coefficient for argument in atom.arguments)
                return [piece for part in parts for piece in alternatives(part, function)]
    return [value]


_ZERO = Affine()


class Condition:
    """`value >= 0`, `value == 0`, or the "and" or "or" of `parts`. `kind` is that operator."""

    def __init__(self, kind: str, value: Affine = _ZERO, parts: tuple[Condition, ...] = ()) -> None:
        self.kind, self.value, self.parts = kind, value, parts
        self._hash = hash((kind, value, parts))
        self._primed: Condition | None = None
        self._symbols: tuple[Symbol, ...] | None = None

    def __repr__(self) -> str:
        return f"Condition({self.kind!r}, {self.value}, {self.parts})"

    def __reduce__(self) -> tuple[object, ...]:
        return Condition, (self.kind, self.value, self.parts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Condition):
            return NotImplemented
        if self._hash != other._hash:
            return False
        return (self.kind, self.value, self.parts) == (other.kind, other.value, other.parts)

    def __hash__(self) -> int:
        return self._hash

    def __and__(self, other: Condition) -> Condition:
        return every([self, other])

    def __or__(self, other: Condition) -> Condition:
        return some([self, other])

    def __invert__(self) -> Condition:
        return self._negation

    @cached_property
    def _negation(self) -> Condition:
        if self.kind in ("and", "or"):
            return (some if self.kind == "and" else every)(~part for part in self.parts)
        negative = less(self.value, 0)
        return negative if self.kind == ">=" else negative | less(0, self.value)

    def substitute(self, change: Callable[[Symbol], Symbol | Affine]) -> Condition:
        parts = tuple(part.substitute(change) for part in self.parts)
        return Condition(self.kind, self.value.substitute(change), parts)

    @property
    def primed(self) -> Condition:
        if self._primed is None:
            parts = tuple([part.primed for part in self.parts])
            self._primed = Condition(self.kind, self.value.primed, parts)
        return self._primed

    def symbols(self) -> Iterator[Symbol]:
        if self._symbols is None:
            found = list(self.value.symbols())
            for part in self.parts:
                found += part.symbols()
            self._symbols = tuple(found)
        return iter(self._symbols)

    @cached_property
    def variables(self) -> frozenset[str]:
        return self.value.variables.union(*(part.variables for part in self.parts))

    @cached_property
    def linked_keys(self) -> frozenset[tuple[str, bool]]:
        """The keys of its symbols, and of those in the operands of their products and divisions."""
        own = list(self.symbols())
        inner = [s for symbol in own for operand in symbol.operands for s in operand.symbols()]
        return frozenset([(symbol.key, symbol.varies) for symbol in own + inner])

    def node(self) -> ast.expr:
        if self.kind in ("and", "or"):
            if not self.parts:
                return syntax.literal(self.kind == "and")
            word = ast.And() if self.kind == "and" else ast.Or()
            return syntax.bool_op(word, [part.node() for part in self.parts])
        left = Affine(tuple(term for term in self.value.terms if term[1] > 0))
        right = left - self.value
        sign = self.kind
        if sign == ">=" and right.constant > 0:
            sign, right = ">", right - 1
        if not left.terms:
            left, right = right - right.constant, Affine.of(-right.constant)
            sign = sign.replace(">", "<")
        if sign == "<=" and right.constant < 0:
            sign, right = "<", right + 1
        test = syntax.expression(f"a {sign} b", a=left.node(), b=right.node())
        return syntax.copy_with(test, type=BOOL)


TRUE, FALSE = Condition("and"), Condition("or")  # An empty "and" is true; an empty "or" is false.


def _join(kind: str, conditions: Iterable[Condition], absorbing: Condition) -> Condition:
    found: list[Condition] = []
    for condition in conditions:
        found += condition.parts if condition.kind == kind else (condition,)
    if len(found) == 1:
        return found[0]
    parts = dict.fromkeys(found)
    if absorbing in parts:
        return absorbing
    return found[0] if len(parts) == 1 else Condition(kind, _ZERO, tuple(parts))


def every(conditions: Iterable[Condition]) -> Condition:
    return _join("and", conditions, FALSE)


def some(conditions: Iterable[Condition]) -> Condition:
    return _join("or", conditions, TRUE)


def at_most(low: Affine | int, high: Affine | int) -> Condition:
    return _is_nonnegative(Affine.of(high) - low)


def less(low: Affine | int, high: Affine | int) -> Condition:
    return _is_nonnegative(Affine.of(high) - low - 1)


def _is_nonnegative(gap: Affine) -> Condition:
    if not gap.terms:
        return TRUE if gap.constant >= 0 else FALSE
    for function, join in (("min", every), ("max", some)):
        if len(parts := alternatives(gap, function)) > 1:
            return join(map(_is_nonnegative, parts))
    return Condition(">=", gap)


def equal(first: Affine | int, second: Affine | int) -> Condition:
    gap = Affine.of(first) - second
    if gap.value is not None:
        return FALSE if gap.value else TRUE
    return Condition("==", gap)
