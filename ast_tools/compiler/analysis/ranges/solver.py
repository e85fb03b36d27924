"""Deciding conditions over the integers. The only module that speaks to isl."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

from ast_tools import limits
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Atom,
    Condition,
    Division,
    Symbol,
    applied,
    at_most,
    equal,
    every,
    less,
    primed,
    some,
)
from ast_tools.host import forks, platforms

P = ParamSpec("P")
R = TypeVar("R")
_LOCK = forks.guarded(threading.RLock())


class TooHard(Exception):
    """A question went past the solver's limit."""


@cache
def _isl() -> tuple[Any, Any]:
    try:
        import islpy
    except ImportError as error:
        raise ImportError(platforms.NO_SOLVER) from error

    context = islpy.Context()
    context.set_max_operations(limits.MAX_SOLVER_STEPS)
    return islpy, context


def _limited(question: Callable[P, R]) -> Callable[P, R]:
    @wraps(question)
    def asked(*args: P.args, **kwargs: P.kwargs) -> R:
        isl, context = _isl()
        with _LOCK:
            context.reset_operations()
            try:
                return question(*args, **kwargs)
            except isl.Error as error:
                raise TooHard from error

    return asked


def if_quick(question: Callable[[], bool]) -> bool:
    """Its answer, or False if that is slow to find. For questions that only tidy the code."""
    context = _isl()[1]
    with _LOCK:
        context.set_max_operations(limits.MAX_SOLVER_STEPS // 100)
        try:
            return question()
        except TooHard:
            return False
        finally:
            context.set_max_operations(limits.MAX_SOLVER_STEPS)


@_limited
def possible(condition: Condition) -> bool:
    if condition in (TRUE, FALSE):
        return condition == TRUE
    return _has_points(_Space([condition]).spelt(condition))


@lru_cache(maxsize=4096)
def _has_points(text: str) -> bool:
    """Steps ask the same questions of the same nest again, and the text has no names of its own."""
    isl, context = _isl()
    return not isl.Set.read_from_str(context, text).is_empty()


@_limited
def implies(known: Condition, wanted: Condition) -> bool:
    # isl's parser would multiply out the negation of a union.
    space = _Space([known, wanted])
    return bool(space.set(known).is_subset(space.set(wanted)))


def example(condition: Condition) -> dict[Symbol, int] | None:
    """Values that satisfy the condition, as small as they can be if that is quick to find."""
    if not possible(condition):
        return None
    try:
        return _example(condition, lows=(0, -9))
    except TooHard:
        return _example(condition, lows=())


@_limited
def _example(condition: Condition, lows: tuple[int, ...]) -> dict[Symbol, int]:
    space = _Space([condition])
    varying = sorted(space.symbols, key=lambda symbol: not symbol.varies)
    found = space.set(condition, varying)
    for low in lows:
        box = every(at_most(low, Affine.of(symbol)) for symbol in varying)
        if not (small := found & space.set(box, varying)).is_empty():
            found = small.lexmin()
            break
    point, kind = found.sample_point(), _isl()[0].dim_type.set
    return {s: point.get_coordinate_val(kind, at).to_python() for at, s in enumerate(varying)}


@_limited
def projected(
    condition: Condition, given: Condition = TRUE, keep: Callable[[Symbol], bool] | None = None
) -> Condition:
    """When some values of the other symbols satisfy `condition`, simplified by what is `given`.

    The result speaks of the parameters that code can compute, unless `keep` chooses others.
    """
    keep = keep or (lambda symbol: not symbol.varies and symbol.node is not None)
    space = _Space([condition, given])
    own = _Space([condition]).symbols
    hidden = [symbol for symbol in space.symbols if not keep(symbol) or symbol not in own]
    shown = set(condition.symbols())
    known = space.set(given, [s for s in space.symbols if s not in shown or s in hidden]).params()
    found = space.set(condition, hidden).params().align_params(known.get_space())
    known = known.align_params(found.get_space())
    if (found & known).is_empty():
        return FALSE
    if known.is_subset(found):
        return TRUE
    found = found.compute_divs().coalesce().gist(known).compute_divs()
    return some(space.condition(basic) for basic in found.get_basic_sets())


@_limited
def shadow(gaps: Sequence[Affine], kept: Callable[[Atom], bool]) -> list[Affine]:
    """Values that are not negative where none of `gaps` is, in terms of the `kept` atoms alone.

    They bound a convex region, which may be wider than the exact projection.
    """
    stand_ins: dict[Atom, Symbol] = {}

    def abstracted(value: Affine) -> Affine:
        result = Affine.of(value.constant)
        for atom, factor in value.terms:
            if isinstance(atom, Symbol) or kept(atom):
                result += (
                    Affine.of(stand_ins.setdefault(atom, Symbol(f"{len(stand_ins)}"))) * factor
                )
            else:
                result += applied(atom.function, map(abstracted, atom.arguments)) * factor
        return result

    region = every(at_most(0, abstracted(gap)) for gap in gaps)
    space, atoms = _Space([region]), {symbol: atom for atom, symbol in stand_ins.items()}
    hidden = [symbol for symbol in space.symbols if not kept(atoms[symbol])]
    found = space.set(region, hidden).remove_divs().params().remove_divs().simple_hull()
    bounds = []
    for constraint in found.get_constraints():
        value = space.affine(constraint.get_aff()).replacing(lambda s: Affine.of(atoms[s]))
        bounds += [value, -value] if constraint.is_equality() else [value]
    return bounds


class _Space:
    def __init__(self, conditions: Iterable[Condition]) -> None:
        symbols = dict.fromkeys(s for condition in conditions for s in condition.symbols())
        self.facts = _facts(symbols)
        symbols.update(dict.fromkeys(self.facts.symbols()))
        self.symbols = {symbol: f"v{at}" for at, symbol in enumerate(symbols)}

    def set(self, condition: Condition, dimensions: list[Symbol] | None = None) -> Any:
        isl, context = _isl()
        return isl.Set.read_from_str(context, self.spelt(condition, dimensions))

    def spelt(self, condition: Condition, dimensions: list[Symbol] | None = None) -> str:
        chosen = list(self.symbols) if dimensions is None else dimensions
        parameters = ", ".join(name for s, name in self.symbols.items() if s not in chosen)
        variables = ", ".join(self.symbols[symbol] for symbol in chosen)
        return f"[{parameters}] -> {{ [{variables}] : {self.text(condition & self.facts)} }}"

    def text(self, condition: Condition) -> str:
        if condition.kind in (">=", "=="):
            return f"{self.sum(condition.value)} {condition.kind.replace('==', '=')} 0"
        if not condition.parts:
            return "0 = 0" if condition == TRUE else "1 = 0"
        return "(" + f" {condition.kind} ".join(map(self.text, condition.parts)) + ")"

    def sum(self, value: Affine) -> str:
        terms = (f" {'+-'[f < 0]} {abs(f)}*{self.atom(atom)}" for atom, f in value.terms)
        return str(value.constant) + "".join(terms)

    def atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        parts = [self.sum(argument) for argument in atom.arguments]
        if atom.function == "//":
            return f"floor(({parts[0]})/{parts[1]})"
        if atom.function == "%":
            return f"(({parts[0]}) mod {parts[1]})"
        return f"({atom.function}({', '.join(parts)}))"

    def condition(self, basic: Any) -> Condition:
        parts = []
        for constraint in basic.get_constraints():
            value = self.affine(constraint.get_aff())
            parts.append(equal(value, 0) if constraint.is_equality() else at_most(0, value))
        return every(parts)

    def affine(self, aff: Any) -> Affine:
        """An isl expression, rounded down."""
        kinds, by_name = _isl()[0].dim_type, {name: s for s, name in self.symbols.items()}
        denominator = aff.get_denominator_val()
        aff = aff.scale_val(denominator)
        value = Affine.of(aff.get_constant_val().to_python())
        for kind in (kinds.param, kinds.div):
            for at in range(aff.dim(kind)):
                if factor := aff.get_coefficient_val(kind, at).to_python():
                    named = kind == kinds.param
                    atom = by_name[aff.get_dim_name(kind, at)] if named else None
                    value += (Affine.of(atom) if atom else self.affine(aff.get_div(at))) * factor
        return value // denominator.to_python()


def _facts(symbols: Iterable[Symbol]) -> Condition:
    """What is true of sizes and of products, though no condition says so."""
    facts, present, divided = [], list(symbols), set()
    divides = any(symbol.division for symbol in present)
    for symbol in present:
        value = Affine.of(symbol)
        if symbol.nonnegative:
            facts.append(at_most(0, value))
        if (division := symbol.division) and division.key not in divided:
            divided.add(division.key)
            facts += _division_facts(division, present)
            present += [s for s in division.dividend.symbols() if s.division]
        if not symbol.factors:
            continue
        negative = some(less(factor, 0) for factor in symbol.factors)
        facts.append(negative | ~negative & at_most(0, value))
        if divides and not symbol.varies:  # A loop to `n * m` may then divide by `m`.
            facts.append(equal(value, 0) | every(~equal(factor, 0) for factor in symbol.factors))
        if symbol.varies and len(symbol.factors) == 2 and primed(symbol) in present:
            count, size = sorted(symbol.factors, key=lambda factor: not factor.varies)
            if not size.varies:
                facts.append(
                    less(size, 0)
                    | equal(count, count.primed) & equal(value, value.primed)
                    | less(count, count.primed) & at_most(value + size, value.primed)
                    | less(count.primed, count) & at_most(value.primed + size, value)
                )
    return every(facts)


def _division_facts(division: Division, present: list[Symbol]) -> list[Condition]:
    """Enough to see that `k // n, k % n` and `(i + shift) % n` differ between iterations."""
    dividend, divisor = division.dividend, division.divisor
    quotient, remainder = map(Affine.of, division.results())
    signs = less(dividend, 0) & less(quotient, 0) | at_most(0, dividend) & at_most(0, quotient)
    facts = [at_most(0, remainder) & less(remainder, divisor) & signs]
    if any(symbol in present for symbol in division.primed.results()):
        gap = dividend.primed - dividend
        rise, shift = quotient.primed - quotient, remainder.primed - remainder
        facts.append(
            equal(rise, 0) & equal(gap, shift)
            | less(0, rise) & at_most(divisor + shift, gap)
            | less(rise, 0) & at_most(gap, shift - divisor)
        )
    return [at_most(divisor, 0) | every(facts)]
