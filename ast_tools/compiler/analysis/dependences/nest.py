"""This module tests legality: whether a new order of execution preserves every dependence.

A step describes its new order as a `Reversal`. For each pair of accesses to one array, of which at
least one writes, the solver looks for two iterations that touch the same element and would swap
order. If there are some only for unusual arguments, the result is a guard that excludes those
arguments. Otherwise it is a `Conflict`.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import aliases, origins
from ast_tools.compiler.analysis.dependences.collisions import are_plainly_disjoint, find_collision
from ast_tools.compiler.analysis.dependences.witness import Conflict
from ast_tools.compiler.analysis.ranges import context, solver
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    at_most,
    every,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.integers import Level
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError

Reversal = Callable[[Access, Access], Condition]
"""The condition under which the first access runs before the second, but would not after a rewrite.

Primed symbols stand for the iteration of the second access.
"""


@dataclass(frozen=True)
class Verdict:
    """The result of a legality test: a conflict, or else the guards that rule one out."""

    conflict: Conflict | None = None
    guards: tuple[ir.Guard, ...] = ()


def runs_before(levels: Sequence[Level], tie: bool = False, sign: int = 1) -> Condition:
    """Return when the first iteration is lexicographically before the second, in these loops.

    With `sign=-1` it is after the second. `tie` is the result for the same iteration.
    """
    result = TRUE if tie else FALSE
    for level in reversed(levels):
        result = level.precedes(sign) | level.same() & result
    return result


def can_commute(first: Access, second: Access) -> bool:
    """Return whether both accesses belong to one exact reduction, whose order cannot matter."""
    return first.fold is not None and first.fold == second.fold and first.fold.is_exact


class Nest:
    """The dependence analysis of a loop nest, or of any adjacent statements of a function."""

    def __init__(
        self, function: ir.Function, block: Sequence[ir.Statement], at: ir.Statement | None = None
    ) -> None:
        """If the block is not in the function, `at` is the statement whose place it takes."""
        self.function, self.block = function, tuple(block)
        self.effects = effects_of(function, block)
        self.facts = context.facts_at(function, at or block[0])
        self.by_base: dict[Base, list[Access]] = defaultdict(list)
        for access in self.effects.accesses:
            self.by_base[access.base].append(access)
        self._answers: dict[Condition, bool] = {}

    def require_known_effects(self, summary: str) -> None:
        """Refuse if any effect is unknown, or any memory cannot be checked for overlap."""
        for obstacle in self.effects.obstacles:
            span = syntax.span_of(obstacle.node)
            raise UnsupportedError(summary, span, obstacle.cause, obstacle.remedy)
        for base in aliases.find_unguardable(self.by_base):
            raise UnsupportedError(
                summary,
                syntax.span_of(self.by_base[base][0].node),
                f"The analysis cannot see what `{base.name}` does, or which memory it holds.",
                "Take the arrays and numbers out of it before the loop.",
            )

    def require_no_sync(self, summary: str) -> None:
        for node in self.effects.waits + self.effects.signals:
            raise UnsupportedError(
                summary,
                syntax.span_of(node),
                "It synchronises with another thread, which depends on the order of execution.",
                'Give each tile or section a thread, as in tile_map(Blocks(2), run="must") or '
                'parallel_sections(run="must"), or leave this step out.',
            )

    def relevant_facts(self, condition: Condition) -> Condition:
        return context.relevant_facts(self.facts, condition)

    def is_possible(self, condition: Condition) -> bool:
        if condition not in self._answers:
            if len(self._answers) > limits.MAX_DEPENDENCE_QUERIES:
                raise solver.LimitExceeded
            self._answers[condition] = solver.is_satisfiable(
                condition & self.relevant_facts(condition)
            )
        return self._answers[condition]

    def is_nonnegative(self, access: Access, value: Affine) -> bool:
        """Return whether `value` is nonnegative wherever the access runs."""
        return not self.is_possible(access.domain & less(value, 0))

    def parameters_for(self, condition: Condition) -> Condition:
        """Return the condition on the parameters under which some iteration meets `condition`."""
        return solver.project(condition, self.relevant_facts(condition))

    def can_guarantee(self, access: Access, condition: Condition) -> bool:
        """Return whether some arguments make `condition` hold wherever the access runs."""
        return self.is_avoidable(self.parameters_for(access.domain & ~condition), access, access)

    def is_avoidable(self, unsafe: Condition, first: Access, second: Access) -> bool:
        """Return whether some arguments avoid `unsafe` without making the loops nearly empty."""
        if unsafe in (TRUE, FALSE):
            return unsafe == FALSE
        both = first.domain & second.domain.primed
        for level in first.shared_levels(second):
            if self.is_possible(longer := both & ~level.within(3)):
                both = longer  # The loop must run at least four times, if it ever can.
        try:
            return not solver.implies(both & self.relevant_facts(both & unsafe), unsafe)
        except solver.LimitExceeded:
            return True  # A guard that always fails is slow, but right.

    def check(self, reversal: Reversal, bases: Iterable[Base] | None = None) -> Verdict:
        """Look for a dependence that `reversal` reverses, within each of these arrays."""
        guards: list[ir.Guard] = []
        for base in self.by_base if bases is None else bases:
            verdict = self.check_pairs(reversal, self.pairs(base, base))
            if verdict.conflict:
                return verdict
            guards += verdict.guards
        return Verdict(guards=tuple(guards))

    def pairs(self, one: Base, other: Base) -> list[tuple[Access, Access]]:
        firsts, seconds = _deduplicate(self.by_base[one]), _deduplicate(self.by_base[other])
        writes = [access for access in seconds if access.writes]
        if (
            sum(len(seconds if a.writes else writes) for a in firsts)
            > 50 * limits.MAX_DEPENDENCE_QUERIES
        ):
            raise solver.LimitExceeded
        return [(a, b) for a in firsts for b in (seconds if a.writes else writes)]

    def check_pairs(
        self, reversal: Reversal, pairs: list[tuple[Access, Access]], promised: bool = False
    ) -> Verdict:
        """Test pairs of accesses. If the user `promised` independence, skip uncertain accesses."""
        failing: list[Condition] = []
        asked: set[object] = set()
        for first, second in sorted(pairs, key=lambda pair: (not pair[0].writes, pair[1].writes)):
            if are_plainly_disjoint(first, second) or (order := reversal(first, second)) == FALSE:
                continue
            if (query := (order, _footprint(first), _footprint(second))) in asked:
                continue
            asked.add(query)
            found = find_collision(first, second, self.is_nonnegative, self.can_guarantee)
            # An array that is allocated inside a loop is a new one in each iteration.
            private = first.shared_levels(second)[: first.base.depth]
            both = every([order, first.domain, second.domain.primed, *(v.same() for v in private)])
            for condition, guardable in (
                (found.as_written, found.guardable),
                (found.with_wrapping, True),
            ):
                if condition == FALSE or not self.is_possible(collides := both & condition):
                    continue
                if promised and not all(map(_is_exact, (first, second))):
                    continue
                guardable = guardable or promised or self.needs_negative(collides, first, second)
                unsafe = self.parameters_for(collides) if guardable else TRUE
                if not self.is_avoidable(unsafe, first, second):
                    return Verdict(
                        Conflict(first, second, collides & self.relevant_facts(collides))
                    )
                failing.append(unsafe)
        if not failing:
            return Verdict()
        reason = f"an index of `{pairs[0][0].base.name}` wraps round or reaches another iteration's"
        return Verdict(
            guards=(ir.Guard(self.parameters_for(some(failing)).node(), reason + " elements"),)
        )

    def needs_negative(self, collides: Condition, first: Access, second: Access) -> bool:
        """Return whether a collision needs a negative offset, as `w < 0` in `best[c - w]`."""
        gaps = (
            one.value - other.value for one, other in zip(first.index, second.index, strict=False)
        )
        offsets = {s for gap in gaps for s in gap.symbols() if not s.varies and not s.nonnegative}
        usual = every(at_most(0, Affine.of(symbol)) for symbol in offsets)
        return bool(offsets) and not self.is_possible(collides & usual)

    def alias_guards(self, reversal: Reversal, apart: Iterable[Base] = ()) -> tuple[ir.Guard, ...]:
        """Return the guards against aliasing, and those that check `Effects.assumptions`.

        Two arrays outside `apart` may be the very same view, if that reverses no dependence.
        """
        guards = [
            ir.Guard(fails.node(), reason, silent=True)
            for fails, reason in dict.fromkeys(self.effects.assumptions)
            if self.is_possible(fails)
        ]
        outer = [base for base in self.by_base if base.node is not None]
        for base in outer:
            if aliases.may_overlap_itself(self.function, base):
                if any(reversal(*pair) != FALSE for pair in self.pairs(base, base)):
                    guards.append(aliases.self_overlap_guard(base))
            elif aliases.changes_members(base, self.by_base[base]):
                if not origins.is_allocated_here(self.function, base.node):
                    guards.append(aliases.member_overlap_guard(base))
        for one, other in combinations(outer, 2):
            if not aliases.may_overlap(self.function, one, other):
                continue
            pairs = self.pairs(one, other) + self.pairs(other, one)
            pairs = [(replace(first, fold=None), second) for first, second in pairs]
            if any(reversal(*pair) != FALSE for pair in pairs):
                alike = aliases.can_be_same_view(one, other) and not {one, other} & set(apart)
                alike = alike and self.check_pairs(reversal, pairs) == Verdict()
                if not any(access.writes for access in self.by_base[one]):
                    one, other = other, one
                guards.append(aliases.overlap_guard(one, other, alike))
        return tuple(guards)

    def require_legal(
        self,
        reversal: Reversal,
        summary: str,
        remedy: str,
        atomic: bool = True,
        exempt: Collection[str] = (),
    ) -> tuple[ir.Guard, ...]:
        """Return the guards under which a new order on one thread is legal, or refuse.

        `atomic` says that the new order keeps the read and the write of each `+=` together. The
        caller checks the elements of the arrays in `exempt` itself.
        """
        self.require_known_effects(summary)
        self.require_no_sync(summary)

        def harmful(first: Access, second: Access) -> Condition:
            return FALSE if atomic and can_commute(first, second) else reversal(first, second)

        verdict = self.check(harmful, [base for base in self.by_base if base.name not in exempt])
        if verdict.conflict:
            raise verdict.conflict.error(summary, remedy)
        early = [
            read
            for base, accesses in self.by_base.items()
            if any(a.skipped for a in accesses) and self.check(reversal, [base]) != Verdict()
            for access in accesses
            for read in access.skipped
        ]
        # Aliased arrays may differ in type, so `alias_guards` never lets their updates commute.
        return verdict.guards + self.alias_guards(harmful) + self.speculation_guards(early, summary)

    def speculation_guards(self, reads: Iterable[ast.AST], summary: str) -> tuple[ir.Guard, ...]:
        """Return guards under which reads may run where the plain loop skips them, or refuse."""
        guards = []
        for access in self.accesses_at(reads):
            fails = self.unsafe_to_speculate(access)
            if fails == TRUE:
                raise UnsupportedError(
                    summary,
                    syntax.span_of(access.node),
                    "The result so far decides whether this is read, and its index may be out of "
                    "bounds where the plain loop skips it.",
                    "If it is always in bounds, read it into a variable on the line before.",
                )
            if fails != FALSE:
                reason = f"`{access.base.name}` is too short for a read that the loop may skip"
                guards.append(ir.Guard(fails.node(), reason))
        return tuple(guards)

    def accesses_at(self, nodes: Iterable[ast.AST]) -> list[Access]:
        wanted = set(nodes)
        return [access for access in self.effects.accesses if access.node in wanted]

    def unsafe_to_speculate(self, access: Access) -> Condition:
        """Return the parameters for which a speculative access may be out of bounds."""
        if any(_proves_in_bounds(other, access) for other in self.by_base[access.base]):
            return FALSE
        return self.out_of_bounds(access, access.domain)

    def out_of_bounds(self, access: Access, where: Condition) -> Condition:
        outside = []
        for axis, place in enumerate(access.index):
            length, span = access.base.extent(axis), _span_by_type(access, axis)
            low, high = span if span and place.value.is_opaque else (place.value, place.value)
            outside += [less(low, -length if place.wraps else 0), at_most(length, high)]
            outside += [less(value, 0) for value in place.needs]
        fails = self.parameters_for(where & some(outside)) if outside else FALSE
        return fails if self.is_avoidable(fails, access, access) else TRUE

    def negative_index(self, access: Access, axis: int) -> Condition:
        """Return the parameters for which the index along this axis is ever negative."""
        value = access.index[axis].value
        return (
            FALSE
            if self.is_nonnegative(access, value)
            else self.parameters_for(access.domain & less(value, 0))
        )


def _proves_in_bounds(other: Access, access: Access) -> bool:
    """Return whether `other` has already touched the same element whenever `access` runs."""
    return (
        other.order < access.order
        and other.unconditional
        and other.index == access.index
        and other.levels == access.levels[: len(other.levels)]
        and other.reached in (TRUE, access.reached)
    )


def _span_by_type(access: Access, axis: int) -> tuple[Affine, Affine] | None:
    """Return the least and greatest index if it is a byte, as in `table[text[i]]`."""
    if not access.direct or not isinstance(access.node, ast.Subscript):
        return None
    type_ = syntax.type_of(syntax.indices(access.node)[axis])
    if type_ is None or type_.itemsize > 1:
        return None
    low = -128 if type_.kind == "int" else 0
    return Affine.of(low), Affine.of(low + 255)


def _is_exact(access: Access) -> bool:
    return access.certain and not any(place.value.is_opaque for place in access.index)


def _footprint(access: Access) -> object:
    return access.index, access.levels, access.reached, access.certain


def _deduplicate(accesses: list[Access]) -> list[Access]:
    """Drop the reads that one statement repeats, which need testing only once."""
    kept = {
        (_footprint(a), a.field, a.writes, a.statement, a.fold, a.writes and a.order): a
        for a in reversed(accesses)
    }
    return sorted(kept.values(), key=lambda access: access.order)
