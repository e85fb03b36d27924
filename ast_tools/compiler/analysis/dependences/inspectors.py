"""This module plans the inspector of an inspector-executor loop, such as one on `out[order[i]]`.

Each iteration claims the elements that it may touch. If no element is claimed twice, the iterations
are independent. A claim depends only on loop indices, parameters, and index arrays that the nest
does not write, so an inspector can enumerate the claims before the loop starts.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences.lookups import Lookups, NotComputable
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.affine import (
    Affine,
    Condition,
    apply_op,
    at_most,
    every,
    less,
)
from ast_tools.compiler.analysis.ranges.integers import Level


@dataclass(frozen=True)
class Claim:
    """The elements from `low` to `high`, in each iteration of `levels` that passes `tests`."""

    levels: tuple[Level, ...]
    tests: frozenset[Condition]
    needs: frozenset[Affine]  # values that must be nonnegative for the claim to be valid
    low: tuple[Affine, ...]
    high: tuple[Affine, ...]  # inclusive
    writes: bool

    @property
    def is_element(self) -> bool:
        return self.low == self.high


@dataclass(frozen=True)
class Inspection:
    """The claims that an inspector must check for one array, along some of its axes."""

    base: Base
    axes: tuple[int, ...]
    claims: tuple[Claim, ...]
    lookups: Lookups
    checked_levels: frozenset[Level]  # the loops whose iterations the check proves independent
    consecutive: bool  # each range starts where the one before it stops, so the ends need only rise

    @property
    def index_arrays(self) -> list[Base]:
        return list(self.lookups.index_arrays)


def plan_inspection(nest: Nest, base: Base) -> Inspection | None:
    """Plan a check that no two iterations share an element of this array, or return None."""
    if base.node is None or base.is_optional or not base.type or base.type.kind != "array":
        return None
    accesses = nest.by_base[base]
    spans = {axis: _spans(nest, accesses, axis) for axis in range(base.rank)}
    found = {axis: span for axis, span in spans.items() if span}
    indirect = [axis for axis, span in found.items() if all(x.is_indirect for x in span)]
    points = [axis for axis, span in found.items() if all(x.is_element for x in span)]
    choices = [tuple(points)] if {*points} & {*indirect} else []
    for axes in dict.fromkeys([*choices, *((axis,) for axis in indirect)]):
        try:
            if result := _plan_along(nest, base, {axis: found[axis] for axis in axes}):
                return result
        except NotComputable:
            continue
    return None


@dataclass(frozen=True)
class _Span:
    """The positions of one access along one axis, over the loops in which no lookup changes."""

    low: Affine
    high: Affine
    needs: tuple[Affine, ...]
    is_indirect: bool

    @property
    def is_element(self) -> bool:
        return self.low == self.high


def _spans(nest: Nest, accesses: Sequence[Access], axis: int) -> list[_Span] | None:
    try:
        lookups = Lookups(nest)
        return [_span(lookups, access, axis) for access in accesses]
    except NotComputable:
        return None


def _span(lookups: Lookups, access: Access, axis: int) -> _Span:
    place, nest = access.index[axis], lookups.nest
    low, high, needs = place.value, place.value, list(place.needs)
    if place.inside:
        low, high, needs = place.inside[0], place.inside[1] - 1, [*place.inside]
    needs = [need for need in needs if not nest.is_nonnegative(access, need)]
    for level in reversed(access.levels):
        if level is access.levels[0] or level in lookups.levels_of_lookups([low, high, *needs]):
            break
        low, high = _extreme(low, level, False), _extreme(high, level, True)
        needs = [_extreme(need, level, False) for need in needs]
    lookups.levels_of([low, high, *needs])  # This raises if an inspector cannot compute them.
    is_indirect = low.varies and high.varies and any(map(lookups.has_lookup, (low, high)))
    return _Span(low, high, tuple(needs), is_indirect)


def _extreme(value: Affine, level: Level, highest: bool) -> Affine:
    if (found := extremes.extreme_over(value, level, highest)) is None:
        raise NotComputable
    return found


def _plan_along(nest: Nest, base: Base, spans: dict[int, list[_Span]]) -> Inspection | None:
    lookups, claims = Lookups(nest), []
    covered: list[set[Level]] = []
    for at, access in enumerate(nest.by_base[base]):
        own = [span[at] for span in spans.values()]
        needs = [need for span in own for need in span.needs]
        levels = lookups.levels_of([*(x.low for x in own), *(x.high for x in own), *needs])
        covered.append({*levels})
        needs += [end for level in levels for end in lookups.slice_ends(level)]
        claims.append(
            Claim(
                tuple(map(lookups.canonical_level, levels)),
                frozenset(lookups.tests(access, levels)),
                frozenset(map(lookups.canonical, needs)),
                tuple(lookups.canonical(span.low) for span in own),
                tuple(lookups.canonical(span.high) for span in own),
                access.writes,
            )
        )
    claims = _merge_claims(nest, claims)
    # A claim that only reads, such as `x[parent[i]]`, would almost surely fail the check.
    if not all(claim.writes and claim.levels for claim in claims):
        return None
    apart = frozenset(set.intersection(*covered))
    if consecutive := len(claims) == 1 and _is_consecutive(lookups, claims[0]):
        claims = [replace(claims[0], tests=frozenset())]
    return Inspection(base, tuple(spans), tuple(claims), lookups, apart, consecutive)


def _merge_claims(nest: Nest, claims: Iterable[Claim]) -> list[Claim]:
    """Merge the claims that one iteration makes on the same element or the same range."""
    kept: list[Claim] = []
    for claim in sorted(claims, key=lambda claim: claim.is_element):
        for at, old in enumerate(kept):
            if old.levels == claim.levels and (joined := _merge_pair(nest, old, claim)):
                kept[at] = joined
                break
        else:
            kept.append(claim)
    return kept


def _merge_pair(nest: Nest, one: Claim, other: Claim) -> Claim | None:
    both = replace(
        one,
        tests=one.tests & other.tests,
        needs=one.needs | other.needs,
        writes=one.writes or other.writes,
    )
    if (one.low, one.high) == (other.low, other.high):
        return both
    if len(one.low) > 1 or one.is_element and (one.low[0] - other.low[0]).value is None:
        return None
    outside = less(other.low[0], one.low[0]) | less(one.high[0], other.high[0])
    if not nest.is_possible(every([*other.tests, at_most(other.low[0], other.high[0]), outside])):
        return both
    low, high = apply_op("min", one.low + other.low), apply_op("max", one.high + other.high)
    return replace(both, low=(low,), high=(high,))


def _is_consecutive(lookups: Lookups, claim: Claim) -> bool:
    if len(claim.levels) != 1 or claim.is_element or not claim.levels[0].step.value:
        return False
    level, low, stop = claim.levels[0], claim.low[0], claim.high[0] + 1
    following = (lookups.shift(low, level, sign * level.step.constant) for sign in (1, -1))
    return stop in following
