"""What becomes of a loop whose author wrote `prange`."""

import ctypes
import threading
import warnings

import numba
import numpy as np
import pytest
from support import assert_identical, floats, ints, notes_of

from ast_tools import GuardWarning, RaceWarning, njit, prange, tile_map

parallel = njit(parallel=True)
needs_threads = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="one thread")


def notes(kernel, *args):
    """What `explain` would say under each topic, without compiling anything."""
    found = {}
    for note in notes_of(kernel, *args):
        found[note.topic] = f"{found.get(note.topic, '')}{note.text}\n"
    return found


def test_updates_that_numba_loses_are_kept_and_float_sums_group_as_under_tile_map():
    def statistics(bins, x, counts):
        total, best, at = 0.0, -np.inf, -1
        for i in prange(len(x)):
            counts[bins[i]] += 1
            total += x[i]
            if x[i] > best:
                best, at = x[i], i
        return total, at

    bins, x, counts = ints(300_001, low=0, high=7), floats(300_001), np.zeros(7, int)
    total, at = parallel(statistics)(bins, x, counts)
    assert_identical((counts, at), (np.bincount(bins), x.argmax()))
    assert total == tile_map(statistics)(bins, x, counts)[0]


@needs_threads
def test_what_cannot_be_decided_runs_on_threads_with_its_reductions():
    meeting, seen = threading.Barrier(2), set()

    @ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    def foreign(value):
        if len(seen) < 2:
            seen.add(threading.get_ident())
            meeting.wait(30)
        return 2 * value

    @parallel
    def mixed(order, out, counts):
        inside = 0
        for i in prange(len(order)):
            out[order[i] - 1] = foreign(i)
            inside += np.random.random() < 2
            counts[np.random.randint(3)] += 1
        return inside

    order, out, counts = np.arange(40, 0, -1), np.empty(40), np.zeros(3, int)
    assert mixed(order, out, counts) == 40 == counts.sum()
    assert list(out) == list(range(78, -1, -2)) and len(seen) == 2
    assert "`foreign`" in notes(mixed)["trusted"] and "random" in notes(mixed)["trusted"]


@pytest.mark.quick
def test_a_certain_dependence_runs_in_order_with_one_warning():
    @parallel
    def running(x, out):
        for i in prange(1, len(x)):
            x[i] += x[i - 1]
        for i in prange(len(x)):
            out[i] = 2 * x[i]

    x, out = np.ones(500_000, int), np.empty(500_000, int)
    with pytest.warns(RaceWarning) as caught:
        running(x, out)
        running(np.ones(9, int), out)
    assert_identical(out, 2 * np.arange(1, 500_001))
    (warning,) = caught
    assert warning.lineno == running.py_func.__code__.co_firstlineno + 2
    assert "i=2 reads x[1], which iteration i=1 writes" in str(warning.message)
    assert "numba.njit(parallel=True)" in str(warning.message)
    assert running.source().count("run_may(") == 1


def smoothing(x, out):
    level = 0.0
    for i in prange(len(x)):
        level = 0.5 * level + x[i]
    out[0] = level


def running_total(x, out):
    total = 0.0
    for i in prange(len(x)):
        total += x[i]
        out[i] = total


def differences(x, out):
    last = 0.0
    for i in prange(len(x)):
        out[i] = x[i] - last
        last = x[i]


def set_and_read_under_one_test(x, out):
    root = 0.0
    for i in prange(len(x)):
        if x[i] > 0:
            root = np.sqrt(x[i])
        if x[i] > 1:
            out[i] = root


def quotient(x, out):
    result = 1.0
    for i in prange(len(x)):
        result /= x[i]
    out[0] = result


def by_a_mask(x, out):
    for i in prange(1, len(x)):
        if x[i] > 0:
            out[i] = out[i - 1]


def by_owner(x, out):
    for owner in prange(4):
        for j in range(len(x)):
            if x[j] == owner:
                out[j] = 2 * out[j] + owner


def after_a_check(x, out):
    for i in prange(1, len(x)):
        if x[i] < 0:
            raise ValueError("negative")
        out[i] = out[i - 1] + x[i]


def leaves_early(x, out):
    for i in prange(len(x)):
        if x[i] < 0:
            break
        out[i] = 1


def over_a_grid(x, out):
    for index in numba.pndindex(x.shape):
        out[index] = x[index]


@njit(inline="always")
def inlined(x, out):
    for i in prange(len(x)):
        out[i] = x[i]


def by_an_inlined_helper(x, out):
    inlined(x, out)


def whole_arrays(x, out):
    for _ in range(3):
        out[:] = np.sqrt(x) + out


def damped_row_sums(a, out):
    for i in range(len(a)):
        out[0] = 0.5 * out[0] + np.sum(a[i] * a[i])


def test_an_iteration_whose_search_finds_nothing_keeps_the_last_result():
    @parallel
    def labelled(x, centres, out):
        for i in prange(len(x)):
            best = np.inf
            for k in range(len(centres)):
                if abs(x[i] - centres[k]) < best:
                    best, label = abs(x[i] - centres[k]), k
            out[i] = label

    x, centres = floats(200_003), floats(9)
    x[:5] = x[7::13] = x[30_000:150_000] = np.nan  # Whole parts find nothing.
    got, want = np.empty(len(x), int), np.empty(len(x), int)
    labelled(x, centres, got)
    numba.njit(labelled.py_func)(x, centres, want)
    assert_identical(got, want)
    assert (
        "threads" in notes(labelled)["step"]
        and "waits for the part" in notes(labelled)["combinator"]
    )


@needs_threads
def test_the_thread_id_is_that_of_the_thread():
    @parallel
    def logged(log, counts):
        for i in prange(log.shape[1]):
            thread = numba.get_thread_id()
            log[thread, counts[thread]] = i
            counts[thread] += 1

    threads = numba.get_num_threads()
    for _ in range(100):  # On a busy machine, one thread may do it all.
        log, counts = np.zeros((threads, 10**6), int), np.zeros(threads, int)
        logged(log, counts)
        assert counts.sum() == 10**6 and log.sum() == sum(range(10**6))
        if counts.max() < 10**6:
            return
    pytest.fail("one thread ran every iteration")


@pytest.mark.parametrize(
    ("function", "topics"),
    [
        (smoothing, {"race"}),
        (running_total, {"race"}),
        (differences, {"race"}),
        (after_a_check, {"race"}),
        (by_a_mask, {"in order"}),
        (by_owner, {"trusted"}),
        (set_and_read_under_one_test, set()),
        (quotient, {"floats"}),
        (leaves_early, {"in order"}),
        (over_a_grid, set()),
        (by_an_inlined_helper, set()),
    ],
)
def test_only_a_dependence_that_can_be_shown_takes_the_threads_away(function, topics):
    found = notes(parallel(function), np.ones(3), np.ones(3))
    assert {*found} & {"race", "trusted", "untouched", "floats", "in order"} == topics
    assert ("threads" in found.get("step", "")) == topics.isdisjoint({"race", "in order"})


def test_operations_on_whole_arrays_keep_their_threads():
    x = np.ones(3)
    found = notes(parallel(whole_arrays), x, x)
    assert "threads" in found["step"]

    found = notes(parallel(damped_row_sums), np.ones((2, 2)), x)
    assert "untouched" not in found and "as loops" in found["arrays"]

    @parallel
    def shares(x):
        counts = np.zeros(4)
        for i in prange(len(x)):
            counts[x[i]] += 1
        return counts / np.sum(x >= 0)

    assert list(shares(np.arange(400_000) % 4)) == [0.25] * 4
    assert "untouched" not in notes(shares)


def test_division_by_zero_gives_infinity_inside_the_loop_and_raises_outside():
    @parallel
    def ratios(x, y, out, parts):
        share = len(x) // parts
        for i in prange(len(x)):
            if x[i] < 0:
                raise ValueError("negative")
            out[i] = x[i] / y[i]
        return share

    x, y, out = np.ones(100_000), np.zeros(100_000), np.empty(100_000)
    assert ratios(x, y, out, 2) == 50_000 and np.isposinf(out).all()
    with pytest.raises(ZeroDivisionError):
        ratios(x, y, out, 0)
    with pytest.raises(ValueError, match="negative"):
        ratios(-x, y, out, 2)
    with pytest.warns(GuardWarning, match="overlap"):
        ratios(x[:-1], y, x[1:], 2)
    assert np.isposinf(x[1:]).all()


def test_the_scheduler_may_not_move_the_threads_to_a_loop_that_has_few_iterations():
    @parallel
    def layers(a, out):
        for k in range(a.shape[0]):
            for i in prange(a.shape[1]):
                for j in range(a.shape[2]):
                    out[k, i, j] = np.sin(a[k, i, j])

    a = np.ones((1, 2, 3))
    assert "tiles of `i`" in notes(layers, a, a)["step"]


def test_prange_is_range_without_parallel():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "race" not in notes(njit(running_total), np.ones(3), np.ones(3))


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_scratch_space_by_thread_id_is_never_shared(run_script, layer):
    script = """
        import multiprocessing
        import numba
        import numpy as np
        from ast_tools import njit, prange

        @njit
        def own(scratch):
            return scratch[numba.get_thread_id()]

        @njit(parallel=True)
        def clashes(n):
            scratch, found = np.empty((numba.get_num_threads(), 500)), 0
            for i in prange(n):
                mine = own(scratch)
                for k in range(500):
                    mine[k] = i
                found += numba.get_thread_id() >= len(scratch)
                for k in range(500):
                    found += mine[k] != i
            return found

        print(clashes(50_000), flush=True)
        assert "run_pinned(" in clashes.source()
        child = multiprocessing.get_context("fork").Process(target=lambda: print(clashes(50_000)))
        child.start()
        child.join()
    """
    assert run_script(script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3") == "0\n0"


def test_a_variable_that_only_some_iterations_set_leaves_the_loop_on_threads():
    @parallel
    def both(x, counts):
        for i in prange(len(x)):
            counts[int(x[i])] += 1
        root = total = 0.0
        for i in prange(len(x)):
            if x[i] > 0:
                root = np.sqrt(x[i])
            if x[i] > 1:
                total += root
        return total

    counts = np.zeros(5, int)
    assert both(np.tile([0.0, 4.0], 200_000), counts) == 400_000
    assert list(counts) == [200_000, 0, 0, 0, 200_000]
    assert notes(both)["step"].count("on Numba's threads") == 2
    assert "__numba_parfor_gufunc" not in both.inspect_llvm(both.signatures[0])


def test_arrays_that_may_be_one_view_are_unaliased_only_where_that_cannot_matter():
    def in_place(order, x, out):
        for i in prange(len(x)):
            out[i] = x[i] * order[i % 2]

    def read_and_cleared(order, x, out):
        for i in prange(len(x)):
            before = x[i]
            out[i] = order[i % 2]
            out[i] += before

    def through_a_view(order, x, out):
        rest = out[1:]
        for i in prange(len(x)):
            rest[order[i] * i] = out[0]

    args = np.arange(3), np.ones(3), np.ones(3)
    for function, call in (
        (in_place, 'hot("order", "out", "x")'),
        (read_and_cleared, 'hot("order")'),
        (through_a_view, "hot()"),
    ):
        assert call in parallel(function).source(*args)
