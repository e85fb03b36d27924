"""A program that calls decorated kernels, and runs each `check_*` named on its command line.

Numba fixes its threading layer once per process, and a fault here hangs or aborts.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba import int32, int64, types
from numba.core.runtime import rtsys

from ast_tools import Barrier, Blocks, Signal, fork, jit, parallel_sections, section, tile_map

THREADS = numba.config.NUMBA_NUM_THREADS
LARGE = 10**6
usleep = types.ExternalFunction("usleep", int32(int32))
thread_self = types.ExternalFunction("pthread_self", int64())


@tile_map(1)
def visit(ran_on, microseconds, claimed):
    """`claimed` is work that the estimate counts, and that the compiler drops."""
    total = 0
    for i in range(len(ran_on)):
        for _ in range(claimed):
            total += 1
        if microseconds:
            usleep(microseconds)
        ran_on[i] = thread_self()
    return total


@parallel_sections
def visit_both(left, right, microseconds, claimed):
    return fork(visit(left, microseconds, claimed), visit(right, microseconds, claimed))


@numba.njit(cache=True, parallel=True)
def visit_in_prange(rows):
    total = 0
    for i in numba.prange(len(rows)):
        first, second = visit_both(rows[i, 0], rows[i, 1], 0, LARGE)
        total += first + second
    return total


@parallel_sections(run="must")
def relay(n, ready, dawdle):
    with section():
        ready.wait()
        made = np.empty(n)
    with section():
        for _ in range(dawdle):
            usleep(1000)
            ready.wait(0)
        ready.set()
    return len(made)


@jit
def wait_for(ready):
    ready.wait()


@tile_map(Blocks(8), run="must")
def rotate(values):
    meeting = Barrier(8)
    for i in range(8):
        taken = values[(i + 1) % 8]
        meeting.wait()
        values[i] = taken


def slots(*shape):
    return np.zeros(shape, np.int64)


def threads_used(kernel=visit):
    ran_on = slots(12)
    assert kernel(ran_on, 5000, LARGE) == 12 * LARGE and ran_on.all()
    return len(set(ran_on))


def exit_with_threads_used(kernel):
    assert relay(3, Signal(), 0) == 3
    os._exit(threads_used(kernel))


def threads_used_in_child(method):
    child = multiprocessing.get_context(method).Process(target=exit_with_threads_used, args=[visit])
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


def check_fork_before_a_launch():
    visit(slots(1), 0, 0), relay(0, Signal(), 0)
    assert 1 < threads_used_in_child("fork") <= THREADS


def check_first_call_from_eight_threads():
    @jit(cache=False)
    @parallel_sections
    def fresh(a, b):
        with section():
            while a % 7:
                a += 1
        with section():
            while b % 5:
                b += 1
        return a, b

    start = threading.Barrier(8)

    def call(n):
        start.wait()
        return fresh(n, n), visit_both(slots(3), slots(2), 100, LARGE), relay(n, Signal(), 0)

    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(call, range(8)))
    assert got == [((n + -n % 7, n + -n % 5), (3 * LARGE, 2 * LARGE), n) for n in range(8)]
    assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]


def check_small_sections_stay_on_the_calling_thread():
    ran_on = slots(2, 6)
    visit_both(*ran_on, 2000, 1)
    assert set(ran_on.flat) == {threading.get_ident()}


def check_kernels_in_sections_share_the_threads():
    for limit in (1, 2, THREADS):
        numba.set_num_threads(limit)
        ran_on = slots(2, 8)
        visit_both(*ran_on, 10_000, LARGE)
        assert limit // 2 < len(set(ran_on.flat)) <= limit


def check_kernel_in_njit_and_prange():
    rows = slots(5, 2, 3)
    assert visit_in_prange(rows) == rows.size * LARGE and rows.all()
    assert numba.njit(lambda ran_on: visit(ran_on, 0, LARGE) + 1)(slots(3)) == 3 * LARGE + 1


def check_set_num_threads():
    for limit in (1, 2, THREADS):
        numba.set_num_threads(limit)
        assert min(limit, 2) <= threads_used() <= limit


def check_fork_after_a_launch():
    threads_used()
    assert 1 < threads_used_in_child("fork") <= THREADS


def check_spawn():
    assert 1 < threads_used_in_child("spawn") <= THREADS


def check_pickled_kernels():
    assert threads_used(pickle.loads(pickle.dumps(visit))) > 1


def seconds_to_stop(kernel, *args):
    # A timer stands in for the key.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    with contextlib.suppress(KeyboardInterrupt):
        kernel(*args)  # Would take minutes, or for ever.
        raise AssertionError("it was not interrupted")
    return time.monotonic() - start - 0.05


def check_ctrl_c():
    passed = Signal()
    passed.set()
    wait_for(passed)
    for call in (
        lambda: (visit, slots(LARGE), 1000, LARGE),
        lambda: (visit_both, slots(LARGE), slots(LARGE), 1000, LARGE),
        lambda: (wait_for, Signal()),
    ):
        # A busy machine may hold up one try.
        assert any(seconds_to_stop(*call()) < 1 for _ in range(5))
        assert threads_used() > 1


def check_ctrl_c_while_one_section_blocks_and_another_never_does():
    assert any(seconds_to_stop(relay, 1, Signal(), LARGE) < 1 for _ in range(5))
    assert relay(3, Signal(), 0) == 3


def check_no_leak():
    left, right = slots(2), slots(2)

    def live_after(calls):
        for _ in range(calls):
            visit_both(left, right, 0, LARGE)
        for _ in range(calls // 100):
            relay(5, Signal(), 0)
        stats = rtsys.get_allocation_stats()
        return stats.alloc - stats.free, stats.mi_alloc - stats.mi_free

    def threads():
        return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0

    numba.set_num_threads(2)
    live, running = live_after(100), threads()
    assert live_after(100_000) == live
    assert threads() <= running + THREADS  # TBB starts its workers when it sees fit.
    numba.set_num_threads(THREADS)


def check_eight_blocks_at_a_barrier():
    values = np.arange(8)
    rotate(values)
    assert list(values) == [*range(1, 8), 0]


if __name__ == "__main__":
    faulthandler.enable()
    for name in sys.argv[1:]:
        faulthandler.dump_traceback_later(240, exit=True)
        try:
            globals()[f"check_{name}"]()
            print(name, "passed", flush=True)
        except Exception:
            traceback.print_exc()
