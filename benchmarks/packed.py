"""Packed bits: word loops against hand-written ones and NumPy, and the cost of converting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import njit, prange

from ast_tools import Packed, PackedArray, bitcast, optimize, pack
from ast_tools.runtime.bits import popcount
from benchmarks import workloads
from benchmarks.harness import Row, milliseconds, race

INDEX_ROWS = 2**28


@njit(parallel=True)
def count_matches_by_hand(a: Any, b: Any, c: Any) -> int:
    count = 0
    for i in prange(len(a)):
        count += popcount((a[i] ^ b[i]) & ~c[i])
    return count


def query(in_stock: Any, red: Any, blue: Any, recalled: Any, chosen: Any) -> int:
    count = 0
    for row in range(len(chosen)):
        wanted = in_stock[row] and (red[row] or blue[row]) and not recalled[row]
        chosen[row] = wanted
        count += wanted
    return count


def query_in_numpy(in_stock: Any, red: Any, blue: Any, recalled: Any, chosen: Any) -> int:
    np.bitwise_or(red, blue, out=chosen)
    chosen &= in_stock
    chosen &= ~recalled
    return int(np.bitwise_count(chosen).sum())


def above(x: Any, limit: float, mask: Any) -> None:
    for i in range(len(x)):
        mask[i] = x[i] > limit


def rows() -> Iterator[Row]:
    if hasattr(np, "bitwise_count"):  # from NumPy 2
        yield from _counting()
        yield _bitmap_index()
    yield _threshold()
    yield from _converting()


def _words(array: PackedArray) -> np.ndarray:
    return array.storage.view(np.uint64)


def _row(work: str, peer: str, ours: float, theirs: float, target: float | None = None) -> Row:
    return Row(work, peer, theirs / ours, target, detail=milliseconds(ours, theirs))


def _counting() -> Iterator[Row]:
    arrays = [pack(array) for array in workloads.arguments("count_matches")]
    kernel, (a, b, c) = optimize(workloads.count_matches), map(_words, arrays)
    contenders = (
        lambda: kernel(*arrays),
        lambda: count_matches_by_hand(a, b, c),
        lambda: np.bitwise_count((a ^ b) & ~c).sum(),
    )
    assert len({int(run()) for run in contenders}) == 1
    ours, by_hand, numpy = race(*contenders)
    work = f"count_matches, 2^{len(arrays[0]).bit_length() - 1} bits"
    yield _row(work, "hand-written words", ours, by_hand, 0.8)
    yield _row(work, "np.bitwise_count", ours, numpy, 3)


def _bitmap_index() -> Row:
    rng, kernel = np.random.default_rng(0), optimize(query)
    columns = [rng.integers(0, 2**64, INDEX_ROWS // 64, np.uint64) for _ in range(5)]
    arrays = [bitcast(column, Packed()) for column in columns[:4]]
    chosen = Packed().zeros(INDEX_ROWS)
    assert kernel(*arrays, chosen) == query_in_numpy(*columns)
    assert np.array_equal(_words(chosen), columns[4])
    times = race(lambda: kernel(*arrays, chosen), lambda: query_in_numpy(*columns))
    return _row("bitmap-index query, 2^28 rows", "NumPy on words", *times)


def _threshold() -> Row:
    x = np.random.default_rng(0).random(2**24, np.float32)
    kernel, mask = optimize(above), Packed().zeros(len(x))
    kernel(x, 0.5, mask)
    assert np.array_equal(mask.storage, np.packbits(x > 0.5, bitorder="little"))
    times = race(lambda: kernel(x, 0.5, mask), lambda: np.packbits(x > 0.5, bitorder="little"))
    return _row("mask of x > limit, 2^24 float32", "np.packbits(x > limit)", *times)


def _converting() -> Iterator[Row]:
    plain = np.random.default_rng(0).integers(0, 2, 2**26, np.bool_)
    packed, raw = pack(plain), np.packbits(plain, bitorder="little")
    assert np.array_equal(packed.storage, raw) and np.array_equal(packed.unpack(), plain)
    times = race(lambda: pack(plain), lambda: np.packbits(plain, bitorder="little"))
    yield _row("pack, 2^26 bits", "np.packbits", *times, target=1)
    times = race(packed.unpack, lambda: np.unpackbits(raw, bitorder="little"))
    yield _row("unpack, 2^26 bits", "np.unpackbits", *times, target=1)
