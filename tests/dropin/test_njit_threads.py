"""A `prange` loop that can tell its thread, writes through indices, or divides into an array."""

import warnings

import numba
import numpy as np
import pytest
from support import assert_identical, check, floats, ints

from ast_tools import GuardWarning, RaceWarning, njit, prange

parallel = njit(parallel=True)


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_each_thread_gets_the_iterations_that_numba_gives_it(run_script, layer):
    script = """
        import numba
        import numpy as np
        import ast_tools

        @numba.njit
        def draw():
            return np.random.random()

        def shares(count):
            for thread in numba.prange(numba.get_num_threads()):
                np.random.seed(thread)
            owners, draws = np.empty(count, np.int64), np.empty(count)
            for i in numba.prange(2, count + 2):
                owners[i - 2], draws[i - 2] = numba.get_thread_id(), draw()
            return owners, draws

        ours, numbas = (njit(parallel=True)(shares) for njit in (ast_tools.njit, numba.njit))
        for threads, chunk in ((3, 0), (2, 0), (3, 7)):
            numba.set_num_threads(threads)
            for count in (0, 2, 5, 100, 100_001):
                with numba.parallel_chunksize(chunk):
                    got, want = ours(count), numbas(count)
                assert np.array_equal(got, want), (threads, chunk, count)
        print(ours.source().count("run_pinned("))
    """
    assert run_script(script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3") == "2"


def test_an_exception_leaves_a_loop_that_has_numbas_shares():
    @parallel
    def noisy(x):
        total = 0.0
        for i in prange(len(x)):
            if x[i] < 0:
                raise ValueError(i)
            total += x[i] + 0 * np.random.random()
        return total

    x = np.ones(1000)
    assert noisy(x) == 1000 and "run_pinned(" in noisy.source()
    x[[400, 900]] = -1
    with pytest.raises(ValueError, match="400"):
        noisy(x)


def test_indirect_writes_are_inspected_and_repeats_run_in_order():
    @parallel
    def mixed(slots, state):
        for i in prange(len(slots)):
            state[slots[i]] = state[slots[i]] * 31 + i

    count = 1_000_000
    distinct = np.random.default_rng(0).permutation(count)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(mixed, lambda: (distinct, ints(count)))
    assert "mixed_claims" in mixed.source() and 'independent="state"' in mixed.explain()
    for repeated in (1, count - 1):  # in one part of the inspector, and in two
        slots, got, want = distinct.copy(), ints(count), ints(count)
        slots[repeated] = slots[0]
        with pytest.warns(RaceWarning, match="one element of `state`") as caught:
            mixed(slots, got)
        numba.njit(mixed.py_func)(slots, want)
        assert_identical((got, len(caught)), (want, 1))


def test_a_dependence_that_is_certain_at_some_sizes_is_guarded():
    @parallel
    def ends(x, n):
        for i in prange(n):
            if 0 < i < n - 1:
                continue
            x[i] = x[i - 1] + 1

    x = np.arange(300_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ends(x, len(x) - 1)
    assert "run_may(" in ends.source() and (x[0], x[-2]) == (300_000, 299_998)
    x[-1] = 7
    with pytest.warns(GuardWarning, match="an index of `x` wraps round"):
        ends(x, len(x))
    assert (x[0], x[-1]) == (8, 299_999)


def test_a_neighbour_that_is_read_under_a_test_on_data_keeps_the_loop_in_order():
    @parallel
    def fill_gaps(missing, x):
        for i in prange(1, len(x)):
            if missing[i]:
                x[i] = x[i - 1]

    x = np.arange(300_000)
    fill_gaps(x > 0, x)
    assert not x.any() and "run_may(" not in fill_gaps.source()
    assert "reads x[1], which iteration i=1 writes" in fill_gaps.explain()


def test_a_mask_of_low_bits_keeps_neighbours_apart():
    @parallel
    def sweep(x, colour):
        for i in prange(1, len(x) - 1):
            if i & 1 == colour:
                x[i] = x[i - 1] + x[i + 1]

    check(sweep, lambda: (ints(300_001), 0), lambda: (ints(300_001), 1))
    assert "run_may(" in sweep.source() and "trusted" not in sweep.explain()


def test_a_loop_that_runs_on_trust_has_the_overlap_guards():
    @parallel
    def shifted(source, target):
        for i in prange(len(source)):
            target[i] = source[i] + 1 + 0 * np.random.randint(2)

    x = np.zeros(300_000, int)
    with pytest.warns(GuardWarning, match="overlap"):
        shifted(x[:-1], x[1:])
    assert_identical(x, np.arange(300_000))


def test_a_short_prange_inside_a_time_loop_is_rewritten():
    @parallel
    def peak(x):
        best, at = -3.0, -1
        for t in range(3):
            for i in prange(len(x)):
                if x[i] * t >= best:
                    best, at = x[i] * t, i
        return best, at

    check(peak, lambda: (floats(7),), lambda: (floats(300_001),))
    assert peak.source().count("run_may(") == 1


def test_dividing_into_an_array_is_a_reduction():
    @parallel
    def left_over(layers):
        left = np.ones(layers.shape[1:])
        for i in prange(len(layers)):
            left /= layers[i]
        return left

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(left_over, lambda: (1 + floats(900, 20, 20) / 1000,), close=True)
    assert "run_may(" in left_over.source()


def test_a_loop_that_does_little_but_append_runs_in_order():
    @parallel
    def signs(values):
        found = []
        for i in prange(len(values)):
            found.append(1 if values[i] > 0 else -1)
        return found

    check(signs, lambda: (ints(1000),))
    assert "Joining a `found`" in signs.explain()


def test_a_stencil_that_numba_compiles_only_in_parallel_is_left_to_it():
    @parallel
    def window_sums(x, reach):
        def kernel(a, reach):
            total = 0.0
            for offset in range(-reach, reach + 1):
                total += a[offset]
            return total

        return numba.stencil(kernel, neighborhood=((-reach, reach),))(x, reach)

    assert list(window_sums(np.ones(7), 2)) == [0, 0, 5, 5, 5, 0, 0]
    assert "cannot compile it in any other way" in window_sums.explain()


def test_array_code_without_a_rewrite_does_not_get_numbas_parallel_pipeline():
    @parallel
    def ramp(count):
        return np.linspace(0.0, 1.0, count)

    check(ramp, lambda: (200_000,))
    assert "parallel_for" not in ramp.inspect_llvm(ramp.signatures[0])


def escape_times(x, out):
    for i in prange(len(x)):
        z = 0.0
        for n in range(int(x[i] * 4)):  # noqa: B007
            z = z * z + x[i]
            if z > 2:
                break
        out[i] = n


def last_steps(x, out):
    for i in prange(len(x)):
        while x[i] > 0.5:
            step = x[i] / 2
            x[i] -= step
        out[i] = step


def last_rows(x, out):
    for i in prange(len(x) - 1):
        if x[i] > 1:
            row = x[i : i + 2] * 2
        elif x[i] < -1 or i == 0:
            row = x[i : i + 2] + 1
        out[i] = row[0] - row[1]


@pytest.mark.parametrize("function", [escape_times, last_steps, last_rows])
def test_a_value_that_an_iteration_may_not_set_is_carried_on_threads(function):
    def make():
        x = floats(300_001)
        x[100_000:220_000] = 0  # Many parts in a row set nothing.
        return x, np.zeros(len(x))

    kernel = parallel(function)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check(kernel, make)
    assert "last_setter(" in kernel.source()


def test_a_part_that_waits_for_a_value_hears_that_an_earlier_one_raised():
    @parallel
    def held(x, out):
        for i in prange(len(x)):
            if x[i] < 0:
                raise ValueError(i)
            if x[i] > 0:
                level = x[i]
            out[i] = level

    x = np.zeros(2_000_000)
    x[0], x[900_000] = 1, -1
    check(held, lambda: (x, np.zeros(len(x))))
    assert "last_setter(" in held.source()


def test_a_worker_process_gives_each_thread_its_share(run_script):
    script = """
        import multiprocessing
        import numba
        import numpy as np
        from ast_tools import njit, prange

        @njit(parallel=True)
        def owners(count):
            found = np.empty(count, np.int64)
            for i in prange(count):
                found[i] = numba.get_thread_id()
            return found

        child = multiprocessing.get_context("fork").Process(target=lambda: print(owners(4)))
        child.start()
        child.join()
    """
    assert run_script(script, NUMBA_NUM_THREADS="2") == "[0 0 1 1]"
