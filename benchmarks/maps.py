"""`tile_map` against the same loop with `prange`, and what its partial results cost."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numba import njit, prange

from ast_tools import tile_map
from benchmarks import workloads
from benchmarks.harness import Row, milliseconds
from benchmarks.peers import timed


def with_prange(function: Callable[..., Any], loop: str, **options: bool) -> Any:
    """The function under `parallel=True`, with `prange` for each loop over that variable."""
    tree = ast.parse(inspect.getsource(function))
    for node in ast.walk(tree):
        if isinstance(node, ast.For) and ast.unparse(node.target) == loop:
            node.iter.func.id = "prange"
    names = {"prange": prange}
    exec(compile(tree, "<prange>", "exec"), names)
    return njit(names[function.__name__], parallel=True, **options)


def weighted_histogram(bins, weights, totals):
    for i in range(len(bins)):
        totals[bins[i]] += weights[i]


def doubled(x, out):
    for i in range(len(x)):
        out[i] = 2 * x[i]


def rows() -> Iterator[Row]:
    for name, split, target in (
        ("mandelbrot", None, 1.4),
        ("transpose", {"i": 32, "j": 32}, 1.3),
        ("jacobi", None, 1.0),
        ("dot", None, 0.6),
    ):
        plain, make = getattr(workloads, name), partial(workloads.arguments, name)
        peer = with_prange(plain, "i", fastmath=name == "dot")
        ours, theirs = timed(njit(plain), make, tile_map(split)(plain), peer, exact=name != "dot")
        against = "`prange`" + " with `fastmath`" * (name == "dot")
        yield Row(f"`{name}`", against, theirs / ours, target, detail=milliseconds(ours, theirs))

    def weights(count: int) -> tuple[np.ndarray, ...]:
        rng = np.random.default_rng(0)
        return rng.integers(0, 10**6, count), rng.random(count), np.zeros(10**6)

    for work, plain, make, target in (
        ("`histogram`", workloads.histogram, partial(workloads.arguments, "histogram"), 1.7),
        ("a million bins, 2M weights", weighted_histogram, partial(weights, 2 * 10**6), 1.0),
        ("a million bins, 20M weights", weighted_histogram, partial(weights, 2 * 10**7), 1.0),
    ):
        ours, theirs = timed(njit(plain), make, tile_map(plain), njit(plain), exact=False)
        yield Row(work, "`njit`", theirs / ours, target, detail=milliseconds(ours, theirs))

    ours, theirs = timed(
        doubled, lambda: (np.ones(8), np.ones(8)), tile_map(doubled), njit(doubled)
    )
    detail = f"{ours * 1e9:.0f} ns against {theirs * 1e9:.0f} ns"
    yield Row("cost of a call on 8 elements", "`njit`", ours / theirs, 4, True, detail)
