"""Sections: two equal ones against serial code, the cost of a launch, and a ring buffer."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from ast_tools import Signal, fork, parallel_sections, section
from benchmarks.harness import Row, milliseconds, race

LAUNCHES = 1000
RING = 1024


def orbit(x: float, steps: int) -> float:
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


@parallel_sections
def two_orbits(steps: int) -> tuple[float, float]:
    with section():
        first = orbit(0.2, steps)
    with section():
        second = orbit(0.3, steps)
    return first, second


def settle(x: float) -> float:
    """Next to no work, though nothing can tell that before it runs."""
    while x > 1:
        x /= 2
    return x


@parallel_sections
def forked_launches(out: Any) -> None:
    for _ in range(LAUNCHES):
        out[0], out[1] = fork(settle(out[0] + 1), settle(out[1] + 1))


native_settle = numba.njit(settle)


@numba.njit(parallel=True)
def prange_launches(out: Any) -> None:
    for _ in range(LAUNCHES):
        for i in numba.prange(2):
            out[i] = native_settle(out[i] + 1)


@parallel_sections
def two_sums(x: Any, y: Any) -> tuple[float, float]:
    left = 0.0
    for i in range(len(x)):
        left += x[i]
    right = 0.0
    for i in range(len(y)):
        right += y[i]
    return left, right


@parallel_sections(run="must")
def stream(source: Any, out: Any) -> None:
    ring = np.empty(RING)
    written, read = Signal(), Signal()
    with section():
        for i in range(len(source)):
            read.wait(i + 1 - RING)
            ring[i % RING] = 2 * source[i]
            written.set(i + 1)
    with section():
        for j in range(len(source)):
            written.wait(j + 1)
            out[j] = ring[j % RING]
            read.set(j + 1)


def stream_through_a_queue(source: Any, out: Any) -> None:
    ring: queue.Queue[float] = queue.Queue(RING)

    def produce() -> None:
        for value in source.tolist():
            ring.put(2 * value)

    producer = threading.Thread(target=produce)
    producer.start()
    out[:] = [ring.get() for _ in range(len(source))]
    producer.join()


def speed_up() -> Row:
    steps, serial = 5_000_000, two_orbits._reference()
    assert two_orbits(steps) == serial(steps)
    ours, theirs = race(lambda: two_orbits(steps), lambda: serial(steps))
    detail = milliseconds(ours, theirs)
    return Row("two equal compute-bound sections", "serial njit", theirs / ours, 1.7, detail=detail)


def launch() -> Row:
    mine, peers = np.array([0.25, 0.5]), np.array([0.25, 0.5])
    forked_launches(mine)
    prange_launches(peers)
    assert np.array_equal(mine, peers)
    ours, theirs = race(lambda: forked_launches(mine), lambda: prange_launches(peers))
    detail = f"{ours / LAUNCHES * 1e6:.2f} µs against {theirs / LAUNCHES * 1e6:.2f} µs"
    detail += f", {numba.threading_layer()} layer"
    return Row("cost of a may launch", "a bare prange launch", ours / theirs, 1.5, True, detail)


def small_call() -> Row:
    x = np.arange(8.0)
    serial: Any = numba.njit(two_sums.py_func)
    assert two_sums(x, x) == serial(x, x)
    ours, theirs = race(lambda: two_sums(x, x), lambda: serial(x, x))
    detail = f"{ours * 1e9:.0f} ns against {theirs * 1e9:.0f} ns"
    return Row("cost of two sections on 8 elements", "an njit call", ours / theirs, 4, True, detail)


def ring_buffer() -> Row:
    source = np.random.default_rng(0).random(100_000)
    mine, peers = np.zeros_like(source), np.zeros_like(source)
    stream(source, mine)
    stream_through_a_queue(source, peers)
    assert np.array_equal(mine, 2 * source) and np.array_equal(peers, mine)
    ours, theirs = race(lambda: stream(source, mine), lambda: stream_through_a_queue(source, peers))
    rates = " against ".join(f"{len(source) / seconds / 1e6:.3g}" for seconds in (ours, theirs))
    peer = "two Python threads and a queue.Queue"
    return Row("ring buffer", peer, theirs / ours, detail=f"{rates} million items a second")


def rows() -> Iterator[Row]:
    for measure in (speed_up, launch, small_call, ring_buffer):
        yield measure()
