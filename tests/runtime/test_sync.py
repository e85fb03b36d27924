"""Signals and barriers, with compiled bodies and with the same bodies in CPython."""

import copy
import threading
import time

import numpy as np
import pytest
from numba import TypingError, int32, njit, typeof, types

from ast_tools import Barrier, Signal
from ast_tools.limits import MAX_THREADS
from ast_tools.runtime.threads import fork_must, run_must

usleep = types.ExternalFunction("usleep", int32(int32))


@njit
def pause(microseconds):
    usleep(microseconds)


@pytest.fixture(params=["compiled", "python"])
def form(request, monkeypatch):
    """Runs a test compiled, and again with every function here in CPython."""
    if request.param == "compiled":
        return
    for name, value in list(globals().items()):
        if hasattr(value, "py_func") and value is not pause:
            monkeypatch.setitem(globals(), name, value.py_func)


@njit
def produce(ring, n, written, read):
    for i in range(n):
        read.wait(i + 1 - len(ring))
        ring[i % len(ring)] = i
        written.set(value=i + 1)


@njit
def consume(ring, n, written, read):
    misplaced = 0
    for i in range(n):
        written.wait(i + 1)
        misplaced += ring[i % len(ring)] != i
        read.set(i + 1)
    return misplaced


@njit
def pipeline(produced, consumed):
    ring, written, read = np.full(4, -1), Signal(), Signal()
    return fork_must(
        consume, (ring, consumed, written, read), produce, (ring, produced, written, read)
    )


@njit
def meet(index, barrier, values, rounds, failing):
    for step in range(rounds):
        if index == failing:
            pause(20_000)
            raise KeyError(index)
        values[index] = step
        barrier.wait()
        for value in values:
            if value != step:
                raise AssertionError("the barrier opened early")
        barrier.wait()


@njit
def meeting(barrier, values, rounds, failing):
    run_must(meet, len(values), (barrier, values, rounds, failing))


@njit
def inner(index, row, signal, sets):
    if row == 1 and index == 1:
        pause(250_000)
        if sets:
            signal.set()
    else:
        signal.wait()


@njit
def outer(row, signal, sets):
    run_must(inner, 2, (row, signal, sets))


@njit
def nested(sets):
    signal = Signal()
    run_must(outer, 2, (signal, sets))
    return signal


def test_ring_buffer(form):
    assert pipeline(3000, 3000) == (0, None)


@pytest.mark.parametrize(("produced", "consumed"), [(10, 11), (20, 10)])
def test_waiting_for_a_party_that_has_ended_raises(form, produced, consumed):
    with pytest.raises(RuntimeError, match="deadlock"):
        pipeline(produced, consumed)


def test_barrier_is_reusable(form):
    values = np.zeros(8, np.int64)
    meeting(Barrier(8), values, 50, -1)
    assert (values == 49).all()


@pytest.mark.parametrize("failing", [0, 7])
def test_a_failure_ends_the_waits_and_leaves_the_barrier_usable(form, failing):
    barrier, values = Barrier(8), np.zeros(8, np.int64)
    with pytest.raises(KeyError, match=str(failing)):
        meeting(barrier, values, 1, failing)
    meeting(barrier, values, 5, -1)
    assert (values == 4).all()


def test_too_few_parties_raise(form):
    with pytest.raises(RuntimeError, match="deadlock"):
        meeting(Barrier(4), np.zeros(3, np.int64), 1, -1)


def test_nested_launches_deadlock_only_together(form):
    assert repr(nested(True)) == "<Signal at 1>"
    with pytest.raises(RuntimeError, match="deadlock"):
        nested(False)


def test_thread_limit(form):
    with pytest.raises(ValueError, match=f"at most {MAX_THREADS}"):
        meeting(Barrier(1), np.zeros(MAX_THREADS + 1, np.int64), 1, -1)


def test_as_many_threads_as_the_limit():
    values = np.zeros(MAX_THREADS, np.int64)
    meeting(Barrier(MAX_THREADS), values, 2, -1)
    assert values.all()


def test_a_wait_outside_a_launch_lets_python_run():
    ring, written, read = np.zeros(4, np.int64), Signal(), Signal()
    consume(ring, 0, written, read)
    setter = threading.Thread(target=lambda: (time.sleep(0.05), written.set()))
    setter.start()
    assert consume(ring, 1, written, read) == 0
    setter.join()
    assert repr(read) == "<Signal at 1>"


def test_a_signal_only_rises_and_copies_are_separate():
    signal = Signal()
    signal.set(5)
    signal.set(2)
    twin = copy.deepcopy(signal)
    signal.set(6)
    assert (repr(signal), repr(twin)) == ("<Signal at 6>", "<Signal at 5>")
    assert repr(copy.deepcopy(Barrier(3))) == "Barrier(3)"


def test_bad_arguments():
    make = njit(lambda n: Barrier(n=n))
    assert repr(make(2)) == "Barrier(2)"
    for maker in (make, Barrier):
        with pytest.raises(ValueError, match="at least one party"):
            maker(0)
    with pytest.raises(TypeError):
        Signal().set(1.5)
    with pytest.raises(OverflowError):
        Signal().wait(2**63)
    with pytest.raises(TypingError, match="takes integers"):
        njit(lambda: Signal().set(1.5))()


def test_markers():
    for value in (Signal(), Barrier(1)):
        assert type(value)._ast_tools_sync and type(typeof(value)).is_sync
