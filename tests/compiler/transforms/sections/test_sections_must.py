"""Sections and blocks that wait for each other."""

import numpy as np
import pytest
from support import assert_golden, assert_identical, floats, ints, refusal

from ast_tools import (
    Barrier,
    Blocks,
    DependenceError,
    GuardError,
    Signal,
    UnsupportedError,
    compare,
    fork,
    jit,
    parallel_sections,
    section,
    tile_map,
    unroll,
)

pytestmark = pytest.mark.optimized

must = parallel_sections(run="must")
interpreted = jit(backend="python")
every_form = pytest.mark.parametrize(
    "form",
    [
        pytest.param(lambda kernel: kernel, id="native"),
        pytest.param(interpreted, id="python"),
        pytest.param(lambda kernel: kernel._reference(), id="reference"),
        pytest.param(lambda kernel: kernel._reference("python"), id="python reference"),
    ],
)


@must
def stream(source, out):
    ring = np.empty(64)
    written, read = Signal(), Signal()
    with section():
        for i in range(len(source)):
            read.wait(i + 1 - len(ring))
            ring[i % len(ring)] = 2 * source[i]
            written.set(i + 1)
    with section():
        for j in range(len(source)):
            written.wait(j + 1)
            out[j] = ring[j % len(ring)]
            read.set(j + 1)


@pytest.mark.quick
@every_form
def test_ring_buffer(form):
    source, out = floats(3001), np.zeros(3001)
    form(stream)(source, out)
    assert_identical(out, 2 * source)


def test_compare_gives_every_form_its_threads():
    assert compare(stream, floats(200), np.zeros(200)).agrees is True


@pytest.mark.quick
def test_ring_buffer_source():
    assert_golden("sections_ring", stream.source(floats(1), floats(1)).partition("@native")[2])


def test_a_failed_guard_raises():
    whole = floats(9)
    with pytest.raises(GuardError, match="`out` and `source` overlap"):
        stream(whole[1:], whole[:-1])
    assert_identical(whole, floats(9))


def take(box, ready):
    ready.wait()
    return box[0]


def give(box, ready, value):
    if value < 0:
        raise ValueError("negative")
    box[0] = value
    if value:
        ready.set()


@must
def handshake(value):
    box, ready = np.zeros(1, np.int64), Signal()
    return fork(take(box, ready), give(box, ready, value))[0]


@pytest.mark.parametrize("kernel", [handshake, interpreted(handshake)], ids=["native", "python"])
def test_the_first_waits_for_the_second_and_never_hangs(kernel):
    with pytest.raises(ValueError, match="negative"):
        kernel(-1)
    with pytest.raises(RuntimeError, match="deadlock"):
        kernel(0)
    assert kernel(5) == 5


@tile_map(Blocks(8), run="must")
def rotate(values, rounds):
    meeting = Barrier(8)
    total = 0
    for i in range(8):
        for _ in range(rounds):
            taken = values[(i + 1) % 8]
            meeting.wait()
            values[i] = taken
            meeting.wait()
        total += values[i]
    return total


@every_form
def test_eight_blocks_at_a_barrier(form):
    values = ints(8)
    assert form(rotate)(values, 11) == ints(8).sum()
    assert_identical(values, np.roll(ints(8), -11))


def test_blocks_pass_a_signal_backwards():
    @tile_map(Blocks(4), run="must")
    def suffix_sums(x):
        done = Signal()
        for i in range(4):
            done.wait(3 - i)
            x[i] += x[i + 1]
            done.set(4 - i)

    x = ints(5)
    suffix_sums(x)
    assert_identical(x, np.cumsum(ints(5)[::-1])[::-1])


def test_a_wait_in_a_may_map_is_refused():
    assert 'run="must"' in refusal(tile_map({"i": 1})(rotate.py_func), ints(8), 1)


def test_another_steps_guard_cannot_put_the_sections_in_order():
    @must
    @tile_map({"i": 4})
    def rounds(x, y):
        ready = Signal()
        for step in range(2):
            for i in range(len(x)):
                y[i] = x[i] + 1
            with section():
                ready.wait(step + 1)
            with section():
                ready.set(step + 1)

    whole, kernel = ints(9), interpreted(rounds)
    kernel(ints(8), whole[:8])
    assert_identical(whole[:8], ints(8) + 1)
    with pytest.raises(GuardError):
        kernel(whole[1:], whole[:-1])


def test_without_a_wait_conflicts_are_still_refused():
    @must
    def racing(a):
        with section():
            a[0] = 1
        with section():
            a[0] = 2

    assert "Signal" in refusal(racing, ints(1), kind=DependenceError)


def test_a_wait_does_not_share_a_variable():
    @must
    def passing(a):
        ready = Signal()
        with section():
            value = a[0]
            ready.set()
        with section():
            ready.wait()
            a[1] = value

    assert "reads `value`" in refusal(passing, ints(2), kind=DependenceError)


def test_too_many_sections(monkeypatch):
    @must
    def crowd(a):
        for k in unroll(range(4)):
            with section():
                a[k] = 0

    monkeypatch.setattr("ast_tools.limits.MAX_THREADS", 3)
    assert "the limit is 3" in refusal(crowd, ints(4), kind=UnsupportedError)
