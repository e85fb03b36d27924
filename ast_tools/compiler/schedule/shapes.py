"""This module finds the shapes on which a schedule loses to the plain loop, for a guard to test."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, takewhile

from ast_tools.compiler.schedule.cost.sizes import Sizes

TINY = 4  # the largest bound on a trip count at which LLVM still unrolls the loop fully
_SHORT = (2, 3, 5, 7, 11, 15, 23, 31, 47)  # trip counts to try, which all leave a partial vector
_MEDIUM, _LONG = (95, 191), (511, 2047)
_MAX_LENGTHS = 4  # how many lengths are tried in every combination, the innermost first
_MAX_CASES = 6


def find_losing_shapes(
    loses: Callable[[Sizes], bool], sizes: Sizes, lengths: list[str]
) -> list[dict[str, int]]:
    """Return each minimal set of `lengths` on which, if all are short, the schedule loses.

    A length is a symbol in the loops' bounds. Each is returned with the largest value that loses.
    At least one length stays long, since the cutoff on the work covers the case in which none does.
    """
    lengths, found = lengths[:_MAX_LENGTHS], list[dict[str, int]]()

    def is_covered(case: Mapping[str, int]) -> bool:
        return any(all(case.get(k, math.inf) <= n for k, n in old.items()) for old in found)

    def grow(fixed: Mapping[str, int], growing: Sequence[str], sizes_: Sequence[int]) -> bool:
        cases = ({**fixed, **dict.fromkeys(growing, size)} for size in sizes_)
        fresh = (case for case in cases if not is_covered(case))
        losing = [*takewhile(lambda case: loses(make_lopsided(sizes, lengths, case)), fresh)]
        found.extend(losing[-1:])
        return bool(losing)

    for chosen in _subsets(lengths):
        trials = _SHORT + _MEDIUM if len(chosen) > 1 else _SHORT
        if grow({}, chosen, trials) and len(chosen) == 2:
            # A schedule often loses when the product of two lengths is small.
            few = min(found[-1][chosen[0]] // 2 + 1, 11)
            for one, other in (chosen, chosen[::-1]):
                longer = [size for size in _SHORT + _MEDIUM + _LONG if size > 2 * few]
                grow({one: few}, [other], longer)
    return found[:_MAX_CASES]


def make_lopsided(sizes: Sizes, lengths: list[str], short: Mapping[str, int]) -> Sizes:
    """Return sizes with these lengths short, and the others long enough to give real work."""
    rest = [key for key in lengths if key not in short and key not in sizes.values]
    long = max(sizes.long, int(100_000 ** (1 / max(len(rest), 1))))
    return sizes.with_values({**dict.fromkeys(rest, long), **short})


def _subsets(lengths: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, len(lengths)):
        yield from combinations(lengths, size)
