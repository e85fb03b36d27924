"""This module explains a dependence by a witness: two concrete iterations and their element."""

from __future__ import annotations

from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import OUTPUT, RANDOM_STATE
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.analysis.ranges import solver
from ast_tools.compiler.analysis.ranges.affine import (
    TRUE,
    Affine,
    Condition,
    Symbol,
    equal,
    every,
    primed,
)
from ast_tools.compiler.analysis.ranges.integers import Level, fresh_index
from ast_tools.compiler.ir import syntax
from ast_tools.errors import DependenceError, PasteableRemedy, Span

_STATE_REMEDIES = {
    RANDOM_STATE: PasteableRemedy(
        "Use ast_tools.random.uniform(seed, index), a pure function of its arguments."
    ),
    OUTPUT: "Store the values in an array, and print them after the loop.",
}


@dataclass(frozen=True)
class Conflict:
    """A dependence that a rewrite would break, in the iterations that satisfy `condition`."""

    first: Access
    second: Access
    condition: Condition

    @property
    def span(self) -> Span | None:
        """The second access's source, or for a generated one, its statement's or loop's."""
        nodes = (self.second.node, *self.second.statement.leaves)
        loops = (level.loop for level in reversed(self.second.levels))
        spans = [*map(syntax.span_of, nodes), *(x.span for x in loops if isinstance(x, ir.For))]
        return next(filter(None, spans), None)

    def error(self, summary: str, remedy: str) -> DependenceError:
        base = self.first.base
        is_generator = objects.has_numba_class(base.type, "NumPyRandomGeneratorType")
        remedy = _STATE_REMEDIES.get(RANDOM_STATE if is_generator else base, remedy)
        error = DependenceError(summary, self.span, self.describe(), remedy)
        error._shared_array = base.label if base.node else ""
        return error

    def describe(self, actors: tuple[str, str] | None = None) -> str:
        """Describe a witness in a sentence. `actors` replaces the names of the two iterations."""
        first, second = self.first, self.second
        places = [fresh_index() for _ in first.index]
        located = every(
            equal(Affine.of(s), c.value) for s, c in zip(places, first.index, strict=True)
        )
        values = solver.find_solution(self.condition & located) or {}
        position = ", ".join(
            _format_position(c.value, values, s) for s, c in zip(places, first.index, strict=True)
        )
        element = (
            f"{first.base.label}[{position}]" if places and not first.appends else first.base.label
        )
        indices = [place.value for access in (first, second) for place in access.index]
        loops = [x for x in first.levels + second.levels if isinstance(x.loop, ir.Loop)]
        sure = not any(
            x.is_opaque for x in (*indices, *(b for x in loops for b in (x.start, x.stop)))
        )
        verbs = ["writes" if access.writes else "reads" for access in (first, second)]
        early, late = actors or (
            _format_iteration(first.levels, values),
            _format_iteration(second.levels, values, True),
        )
        action = verbs[1] if sure else f"may {verbs[1][:-1]}"
        also = "also " if verbs[0] == verbs[1] else ""
        sentence = f"{late[0].upper()}{late[1:]} {action} {element}, which {early} {also}{verbs[0]}"
        if (span := syntax.span_of(first.node)) and span.line != second.statement.line:
            sentence += f" on line {span.line}"
        fixed = {s for index in indices for s in index.symbols() if not s.varies and s.node}
        given = sorted(f"{syntax.key(s.node)}={values[s]}" for s in fixed if s.node and s in values)
        return sentence + (f" (with {', '.join(given)})." if given else ".")


def _format_position(index: Affine, values: dict[Symbol, int], place: Symbol) -> str:
    """Format an index as a number, but one with a product, `i * n + j`, as `2 * n + 1`."""
    if any(symbol.factors for symbol in index.symbols()) and not index.is_opaque:
        known = {
            syntax.key(s.node): syntax.literal(v)
            for s, v in values.items()
            if s.node and _is_first_index(s)
        }
        if all(symbol.node for symbol in index.symbols()):
            return syntax.key(syntax.substitute(index.node(), known))
    return str(values.get(place, 0))


def _is_first_index(symbol: Symbol) -> bool:
    # `fresh_index` starts a key with "#", and `primed` adds "'" to it for the second iteration.
    return symbol.key.startswith("#") and "'" not in symbol.key


def _format_iteration(
    levels: tuple[Level, ...], values: dict[Symbol, int], second: bool = False
) -> str:
    named = [
        f"{level.loop.variable}={values.get(primed(level.symbol) if second else level.symbol, 0)}"
        for level in levels
        if isinstance(level.loop, ir.Loop) and level.symbol.node
    ]
    return f"iteration {', '.join(named)}" if named else "a statement"


def describe_carried(name: str, level: Level, given: Condition = TRUE) -> str:
    """Describe a witness of a dependence through a loop-carried variable."""
    values = (
        solver.find_solution(level.domain & level.domain.primed & level.precedes() & given) or {}
    )
    early, late = (_format_iteration((level,), values, second) for second in (False, True))
    return f"{late.capitalize()[0]}{late[1:]} may read the value that {early} leaves in `{name}`."
