"""The shapes on which a schedule would lose to the plain loop, for a test at the call."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, takewhile

from ast_tools.compiler.schedule.cost.sizes import Sizes

TINY = 4  # iterations, up to which the compiler unrolls a loop whose length is only bounded
_SHORT = (2, 3, 5, 7, 11, 15, 23, 31, 47)  # none of them a whole number of vectors
_MIDDLING, _LONG = (95, 191), (511, 2047)
_MOST_LENGTHS = 4  # that are tried in every combination, the innermost first
_MOST_CASES = 6


def losses(
    loses: Callable[[Sizes], bool], sizes: Sizes, lengths: list[str]
) -> list[dict[str, int]]:
    """Each smallest set of lengths whose being short makes it lose, with how short that is.

    One length at least stays long, since a cutoff on the work covers the rest.
    """
    lengths, found = lengths[:_MOST_LENGTHS], list[dict[str, int]]()

    def is_covered(case: Mapping[str, int]) -> bool:
        return any(all(case.get(k, math.inf) <= n for k, n in old.items()) for old in found)

    def grow(fixed: Mapping[str, int], growing: Sequence[str], sizes_: Sequence[int]) -> bool:
        cases = ({**fixed, **dict.fromkeys(growing, size)} for size in sizes_)
        fresh = (case for case in cases if not is_covered(case))
        losing = [*takewhile(lambda case: loses(stretched(sizes, lengths, case)), fresh)]
        found.extend(losing[-1:])
        return bool(losing)

    for chosen in _subsets(lengths):
        if grow({}, chosen, _SHORT + _MIDDLING * (len(chosen) > 1)) and len(chosen) == 2:
            # What loses is often a small product of the two.
            few = min(found[-1][chosen[0]] // 2 + 1, 11)
            for one, other in (chosen, chosen[::-1]):
                longer = [size for size in _SHORT + _MIDDLING + _LONG if size > 2 * few]
                grow({one: few}, [other], longer)
    return found[:_MOST_CASES]


def stretched(sizes: Sizes, lengths: list[str], short: Mapping[str, int]) -> Sizes:
    """With these lengths short, and the others long enough for the work to be worth a thought."""
    rest = [key for key in lengths if key not in short and key not in sizes.values]
    long = max(sizes.long, int(100_000 ** (1 / max(len(rest), 1))))
    return sizes.where({**dict.fromkeys(rest, long), **short})


def _subsets(lengths: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, len(lengths)):
        yield from combinations(lengths, size)
