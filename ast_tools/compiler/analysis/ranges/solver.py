"""This module decides and projects conditions over the integers, and is the only user of isl.

A product or a division of symbols reaches isl as a new variable, with a few axioms about it.
"""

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
    apply_op,
    at_most,
    equal,
    every,
    less,
    primed,
    some,
)
from ast_tools.compiler.analysis.ranges.elimination import is_refuted
from ast_tools.host import forks, platforms

P = ParamSpec("P")
R = TypeVar("R")
_LOCK = forks.register_lock(threading.RLock())


class LimitExceeded(Exception):
    """An analysis exceeded one of the bounds in `ast_tools.limits`."""


@cache
def _isl() -> tuple[Any, Any]:
    try:
        import islpy
    except ImportError as error:
        raise ImportError(platforms.NO_SOLVER) from error

    context = islpy.Context()
    context.set_max_operations(limits.MAX_SOLVER_STEPS)
    return islpy, context


def _with_step_limit(query: Callable[P, R]) -> Callable[P, R]:
    @wraps(query)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        isl, context = _isl()
        with _LOCK:
            context.reset_operations()
            try:
                return query(*args, **kwargs)
            except isl.Error as error:
                raise LimitExceeded from error

    return limited


def prove_quickly(query: Callable[[], bool]) -> bool:
    """Run an optional proof with 1% of the solver's step limit. Return False if that runs out."""
    context = _isl()[1]
    with _LOCK:
        context.set_max_operations(limits.MAX_SOLVER_STEPS // 100)
        try:
            return query()
        except LimitExceeded:
            return False
        finally:
            context.set_max_operations(limits.MAX_SOLVER_STEPS)


def is_satisfiable(condition: Condition) -> bool:
    _isl()  # A missing isl is reported for every function, and not only for the harder ones.
    if condition in (TRUE, FALSE):
        return condition == TRUE
    space = _Space([condition])
    return not is_refuted(condition & space.axioms) and _has_points(space.format_set(condition))


@lru_cache(maxsize=4096)
@_with_step_limit
def _has_points(text: str) -> bool:
    """Test a set for points. Its text numbers the symbols, so equal queries share a result."""
    isl, context = _isl()
    return not isl.Set.read_from_str(context, text).is_empty()


@_with_step_limit
def implies(known: Condition, wanted: Condition) -> bool:
    # Test for a subset, because isl's parser would multiply out `known & ~wanted`.
    space = _Space([known, wanted])
    return bool(space.set(known).is_subset(space.set(wanted)))


def find_solution(condition: Condition) -> dict[Symbol, int] | None:
    """Return values that satisfy the condition, small ones if that is quick, or None."""
    if not is_satisfiable(condition):
        return None
    try:
        return _find_solution(condition, lows=(0, -9))
    except LimitExceeded:
        return _find_solution(condition, lows=())


@_with_step_limit
def _find_solution(condition: Condition, lows: tuple[int, ...]) -> dict[Symbol, int]:
    space = _Space([condition])
    varying = sorted(space.symbols, key=lambda symbol: not symbol.varies)
    found = space.set(condition, varying)
    for low in lows:  # Prefer the least solution in which no symbol is below `low`.
        box = every(at_most(low, Affine.of(symbol)) for symbol in varying)
        if not (small := found & space.set(box, varying)).is_empty():
            found = small.lexmin()
            break
    point, kind = found.sample_point(), _isl()[0].dim_type.set
    return {s: point.get_coordinate_val(kind, at).to_python() for at, s in enumerate(varying)}


@_with_step_limit
def project(
    condition: Condition, given: Condition = TRUE, keep: Callable[[Symbol], bool] | None = None
) -> Condition:
    """Eliminate symbols: return the condition under which some values of them satisfy `condition`.

    The result mentions only the symbols that `keep` accepts, by default the parameters that code
    can compute. It is simplified on the assumption that `given` holds.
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
    return some(space.read_condition(basic) for basic in found.get_basic_sets())


@_with_step_limit
def project_convex(gaps: Sequence[Affine], kept: Callable[[Atom], bool]) -> list[Affine]:
    """Project the region where all `gaps` are nonnegative onto the `kept` atoms.

    The result is a list of values that are nonnegative there. They bound a convex region, which may
    be larger than the exact projection.
    """
    placeholders: dict[Atom, Symbol] = {}

    def abstract(value: Affine) -> Affine:
        result = Affine.of(value.constant)
        for atom, coefficient in value.terms:
            if isinstance(atom, Symbol) or kept(atom):
                symbol = placeholders.setdefault(atom, Symbol(str(len(placeholders))))
                result += Affine.of(symbol) * coefficient
            else:
                result += apply_op(atom.function, map(abstract, atom.arguments)) * coefficient
        return result

    region = every(at_most(0, abstract(gap)) for gap in gaps)
    space, atoms = _Space([region]), {symbol: atom for atom, symbol in placeholders.items()}
    hidden = [symbol for symbol in space.symbols if not kept(atoms[symbol])]
    found = space.set(region, hidden).remove_divs().params().remove_divs().simple_hull()
    bounds = []
    for constraint in found.get_constraints():
        value = space.read_affine(constraint.get_aff()).substitute(lambda s: Affine.of(atoms[s]))
        bounds += [value, -value] if constraint.is_equality() else [value]
    return bounds


class _Space:
    """A numbering of the symbols in some conditions, for translating to and from isl's sets."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        symbols = dict.fromkeys(s for condition in conditions for s in condition.symbols())
        self.axioms = _axioms(symbols)
        symbols.update(dict.fromkeys(self.axioms.symbols()))
        self.symbols = {symbol: f"v{at}" for at, symbol in enumerate(symbols)}

    def set(self, condition: Condition, dimensions: list[Symbol] | None = None) -> Any:
        isl, context = _isl()
        return isl.Set.read_from_str(context, self.format_set(condition, dimensions))

    def format_set(self, condition: Condition, dimensions: list[Symbol] | None = None) -> str:
        chosen = list(self.symbols) if dimensions is None else dimensions
        parameters = ", ".join(name for s, name in self.symbols.items() if s not in chosen)
        variables = ", ".join(self.symbols[symbol] for symbol in chosen)
        formula = self.format_condition(condition & self.axioms)
        return f"[{parameters}] -> {{ [{variables}] : {formula} }}"

    def format_condition(self, condition: Condition) -> str:
        if condition.kind in (">=", "=="):
            return f"{self.format_affine(condition.value)} {condition.kind.replace('==', '=')} 0"
        if not condition.parts:
            return "0 = 0" if condition == TRUE else "1 = 0"
        return "(" + f" {condition.kind} ".join(map(self.format_condition, condition.parts)) + ")"

    def format_affine(self, value: Affine) -> str:
        terms = (f" {'-' if c < 0 else '+'} {abs(c)}*{self.format_atom(a)}" for a, c in value.terms)
        return str(value.constant) + "".join(terms)

    def format_atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        parts = [self.format_affine(argument) for argument in atom.arguments]
        if atom.function == "//":
            return f"floor(({parts[0]})/{parts[1]})"
        if atom.function == "%":
            return f"(({parts[0]}) mod {parts[1]})"
        return f"({atom.function}({', '.join(parts)}))"

    def read_condition(self, basic: Any) -> Condition:
        parts = []
        for constraint in basic.get_constraints():
            value = self.read_affine(constraint.get_aff())
            parts.append(equal(value, 0) if constraint.is_equality() else at_most(0, value))
        return every(parts)

    def read_affine(self, aff: Any) -> Affine:
        """Convert an isl expression, rounding it down."""
        kinds, by_name = _isl()[0].dim_type, {name: s for s, name in self.symbols.items()}
        denominator = aff.get_denominator_val()
        aff = aff.scale_val(denominator)
        value = Affine.of(aff.get_constant_val().to_python())
        for kind in (kinds.param, kinds.div):
            for at in range(aff.dim(kind)):
                if coefficient := aff.get_coefficient_val(kind, at).to_python():
                    if kind == kinds.param:
                        value += Affine.of(by_name[aff.get_dim_name(kind, at)]) * coefficient
                    else:
                        value += self.read_affine(aff.get_div(at)) * coefficient
        return value // denominator.to_python()


def _axioms(symbols: Iterable[Symbol]) -> Condition:
    """Return what is always true of these sizes, products and divisions."""
    axioms, present, divided = [], list(symbols), set()
    divides = any(symbol.division for symbol in present)
    for symbol in present:
        value = Affine.of(symbol)
        if symbol.nonnegative:
            axioms.append(at_most(0, value))
        if (division := symbol.division) and division.key not in divided:
            divided.add(division.key)
            axioms += _division_axioms(division, present)
            present += [s for s in division.dividend.symbols() if s.division]
        if not symbol.factors:
            continue
        negative = some(less(factor, 0) for factor in symbol.factors)
        axioms.append(negative | ~negative & at_most(0, value))
        if divides and not symbol.varies:  # This proves `m != 0` inside `range(n * m)`.
            axioms.append(equal(value, 0) | every(~equal(factor, 0) for factor in symbol.factors))
        if symbol.varies and len(symbol.factors) == 2 and primed(symbol) in present:
            count, size = sorted(symbol.factors, key=lambda factor: not factor.varies)
            if not size.varies:
                axioms.append(
                    less(size, 0)
                    | equal(count, count.primed) & equal(value, value.primed)
                    | less(count, count.primed) & at_most(value + size, value.primed)
                    | less(count.primed, count) & at_most(value.primed + size, value)
                )
    return every(axioms)


def _division_axioms(division: Division, present: list[Symbol]) -> list[Condition]:
    """Return enough to prove that `k // n, k % n` and `(i + c) % n` differ between iterations."""
    dividend, divisor = division.dividend, division.divisor
    quotient, remainder = map(Affine.of, division.results())
    signs = less(dividend, 0) & less(quotient, 0) | at_most(0, dividend) & at_most(0, quotient)
    axioms = [at_most(0, remainder) & less(remainder, divisor) & signs]
    if any(symbol in present for symbol in division.primed.results()):
        gap = dividend.primed - dividend
        rise, shift = quotient.primed - quotient, remainder.primed - remainder
        axioms.append(
            equal(rise, 0) & equal(gap, shift)
            | less(0, rise) & at_most(divisor + shift, gap)
            | less(rise, 0) & at_most(gap, shift - divisor)
        )
    return [at_most(divisor, 0) | every(axioms)]
