"""The changed import on series of loops and on extremes, against the better of Numba's forms."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import numba
import numpy as np

from ast_tools import njit
from benchmarks.harness import Row, milliseconds, race
from benchmarks.peers import timed
from benchmarks.series_kernels import KERNELS

TARGETS = {"fusion": 2, "extremes": 3}
LIBRARY = {
    "x.max()": lambda x: x.max(),
    "np.argmin(x)": lambda x: np.argmin(x),
    "np.nanmin(x)": lambda x: np.nanmin(x),
}


def group_rows(group: str) -> Iterator[Row]:
    rows = []
    for plain, maker, options in KERNELS[group]:

        def make(maker=maker):
            return maker(np.random.default_rng(0))

        serial = numba.njit(plain, **{**options, "parallel": False})
        peers = [serial, *([numba.njit(plain, **options)] if options.get("parallel") else [])]
        ours, *theirs = timed(serial, make, njit(plain, **options), *peers, exact=not options)
        peer = "`njit`" if min(theirs) == theirs[0] else "`parallel=True`"
        detail = milliseconds(ours, min(theirs))
        rows.append(Row(f"`{plain.__name__}`", peer, min(theirs) / ours, 0.9, detail=detail))
    slowest, mean = min(rows, key=lambda row: row.ratio), geometric_mean(x.ratio for x in rows)
    yield from rows if group in TARGETS else ()
    detail = f"{len(rows)} kernels; the slowest is {slowest.work}, at {slowest.ratio:.2f}x"
    yield Row(
        f"{group}, geometric mean", "the better peer", mean, TARGETS.get(group), detail=detail
    )


def against_numpy() -> Iterator[Row]:
    for text, function in LIBRARY.items():
        for dtype in (np.float64, np.float32):
            x, kernel = np.random.default_rng(0).standard_normal(2_000_000, dtype), njit(function)
            assert kernel(x) == function(x)
            ours, theirs = race(partial(kernel, x), partial(function, x))
            detail = milliseconds(ours, theirs)
            yield Row(f"`{text}`, {dtype.__name__}", "NumPy", theirs / ours, 0.9, detail=detail)


def rows() -> Iterator[Row]:
    for group in KERNELS:
        yield from group_rows(group)
    yield from against_numpy()
