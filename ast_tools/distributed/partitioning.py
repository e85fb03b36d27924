"""Partitioning cuts a map's parts into runs (ranges of parts) that follow an array's chunks."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from ast_tools.runtime.threads import share


def split_at(edges: Sequence[Fraction], parts: int, tiles: int, wanted: int) -> list[list[range]]:
    """Return the runs of each of about `wanted` tasks, cut at the chunk boundaries `edges`.

    The edges are counted in tiles. A part that crosses one is a run by itself, and ends a task.
    """

    def start(part: int) -> int:
        return share(part, parts, tiles).start

    cuts, crossing = {0, parts}, set()
    for edge in edges:
        part = bisect.bisect(range(parts), int(edge), key=start) - 1
        cuts.add(part)
        if start(part) != edge:
            cuts.add(part + 1)
            crossing.add(part)
    tasks: list[list[range]] = []
    for first, stop in pairwise(sorted(cuts)):
        run = range(first, stop)
        if first in crossing and tasks:
            tasks[-1].append(run)
            continue
        count = max(round(len(run) * wanted / parts), 1)
        pieces = (share(at, count, len(run)) for at in range(count))
        tasks += [[run[piece.start : piece.stop]] for piece in pieces]
    return tasks


def to_subtrees(run: range) -> list[range]:
    """Split a run into subtrees of `merge_tree`: each is 2**k long, at a multiple of 2**k."""
    found = []
    while run:
        longest = 1 << len(run).bit_length() - 1
        length = min(run.start & -run.start or longest, longest)
        found.append(run[:length])
        run = run[length:]
    return found
