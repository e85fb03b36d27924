"""`with section():` and `fork(...)` under run="may"."""

import numba
import numpy as np
import pytest
from support import assert_golden, assert_identical, check, floats, ints, refusal

from ast_tools import (
    DependenceError,
    Signal,
    UnsupportedError,
    fork,
    jit,
    parallel_sections,
    section,
    tile_map,
    unroll,
    unroll_by,
)

LARGE = 200_001  # enough work for a launch
interpreted = jit(backend="python")


def agrees(kernel, *makers, **options):
    check(kernel, *makers, reference=kernel._reference(), **options)


def agrees_in_python(kernel, *makers, **options):
    """The same rewrite and guards, at no cost in compiling."""
    check(interpreted(kernel), *makers, reference=kernel.py_func, **options)


def extremes(x):
    low = high = x[0]
    for value in x:
        low, high = min(low, value), max(high, value)
    return low, high


def total_of(x):
    total = 0
    for value in x:
        total += value
    return total


def fill(view, value):
    for i in range(len(view)):
        view[i] = value + i


@parallel_sections
def describe(x, y):
    # The range of x
    with section():
        low, high = extremes(x)
    with section():
        mean = total_of(y) / len(y)

    spread, (a, b) = fork(total_of(x), extremes(y))
    return low, high, mean, spread, a, b


@pytest.mark.quick
def test_sections_and_forks():
    agrees(describe, *(lambda n=n: (floats(n), floats(n + 1)) for n in (1, LARGE)))
    assert_golden("sections_describe", describe.source().partition("@native")[2])


def test_results_of_any_type_keep_their_types():
    @parallel_sections
    def kinds(x, flag):
        narrow, kept, outer = np.float32(1), 7, []
        with section():
            for value in x:
                narrow *= value
                outer.append(value)
            pair, text = (np.uint8(200), x[::2]), "left"
        with section():
            made, inner = np.empty(3, np.int16), []
            made[:] = 3
            maybe = 2 if flag else None
            if flag:
                kept = 2.5
        inner.append(1)
        return narrow * narrow, pair[0], pair[1], text, made, maybe, kept, outer, inner

    agrees(kinds, *(lambda f=f: (floats(9, dtype=np.float32), f) for f in (False, True)))


def test_containers_that_start_empty():
    @parallel_sections
    def tally(x, y):
        last = {}
        other = {}
        kept = numba.typed.List()
        with section():
            for i in range(len(x)):
                last[x[i]] = i
        with section():
            for i in range(len(y)):
                other[y[i]] = i
                kept.append(y[i])
        return len(last), other[y[0]], kept

    agrees(tally, lambda: (ints(300), ints(200)))


def test_names_that_are_assigned_only_sometimes():
    @parallel_sections
    def search(x, y):
        answers = np.zeros(3)
        for round in range(3):
            with section():
                for i in range(len(x)):
                    if x[i] > round:
                        above = x[i]
            with section():
                if round == 0 and len(y):
                    rest = y[1:]
            if len(y):
                answers[round] = above + rest.sum()
        return answers

    makers = [lambda n=n: (np.array([0.5, 1.5, 0.25]), np.ones(n)) for n in (0, 4)]
    agrees(search, *makers)
    agrees_in_python(search, *makers)


def test_a_name_of_two_types_that_has_no_value_before():
    @parallel_sections
    def either(n):
        with section():
            if n > 0:
                value = 1
            elif n < 0:
                value = 0.5
        with section():
            other = n + 1
        return value + other

    agrees(either, lambda: (3,), lambda: (-3,))


def test_temporaries_and_old_values_are_private():
    @parallel_sections
    def private(x, scale):
        with section():
            t = 0
            for i in range(len(x)):
                t += x[i] * scale
            first = t
        with section():
            t, scale = 1.5, scale + 1
            for i in range(len(x)):
                t -= x[i]
            second = t
        return first, second, scale

    agrees(private, lambda: (ints(LARGE), 3))


def test_forks_anywhere_in_an_expression():
    def mark(log, at):
        log[at] = log[:3].max() + 1 if at < 3 else 1
        return at

    def put(log, at):
        log[at] += 1
        return at

    @parallel_sections
    def anywhere(log, n):
        ordered = mark(log, 1) + fork(mark(log, 0), put(log, 3))[1] + mark(log, 2)
        skipped = n > 0 and fork(put(log, 4), put(log, 5))[0] > 0
        chosen = fork(put(log, 6), n)[1] if n > 0 else -1
        (a, b), c = fork(fork(put(log, 7), (n, 0.5)), put(log, 8))
        while min(fork(n, 5)) > 0:
            n -= 1
        for i in range(*fork(n + 1, n + 3)):
            n += i
        return ordered, skipped, chosen, a, b, c, n

    makers = [lambda n=n: (np.zeros(9, np.int64), n) for n in (0, 2)]
    agrees_in_python(anywhere, *makers)
    assert anywhere.source(*makers[0]()).count("fork_may(") == 7


def test_recursion():
    @parallel_sections
    def tree_sum(x):
        if len(x) <= 100:
            return x.sum()
        left, right = fork(tree_sum(x[: len(x) // 2]), tree_sum(x[len(x) // 2 :]))
        return left + right

    assert tree_sum(ints(5000)) == ints(5000).sum()


def test_sections_in_loops_and_branches_nested_and_holding_tiles():
    def nested(x, y, z):
        sums = 0
        for step in range(5):
            if step % 2:
                continue
            with section():
                with section():
                    for i in range(len(x)):
                        x[i] += step
                with section():
                    for i in range(len(y)):
                        sums += y[i]
            with section():
                for k in range(len(z)):
                    if z[k] > 90:
                        break
                    z[k] += 1
        return sums

    tiled = tile_map({"i": 1000})
    kernel = unroll_by(2, "step")(tiled(parallel_sections(nested)))
    agrees(kernel, lambda: (ints(LARGE), ints(LARGE, seed=1), ints(99)))
    other = parallel_sections(unroll_by(2, "step")(tiled(nested)))
    body = other.source(ints(1), ints(1), ints(1)).partition("\n")[2]
    assert body == kernel.source().partition("\n")[2]
    assert body.count("def nested_section") == 4 and "run_may(" in body


def test_sections_inside_a_mapped_loop():
    @parallel_sections
    @tile_map(4)
    def rows(table, lows):
        total = 0
        for i in range(len(table)):
            with section():
                lows[i] = table[i].min()
            with section():
                total += table[i].max()
        return total

    agrees_in_python(rows, lambda: (ints(13, 5), ints(13)))


def test_an_unrolled_loop_gives_a_section_for_each_value():
    @parallel_sections
    def thirds(a):
        for k in unroll(range(3)):
            with section():
                a[k::3] = k

    agrees_in_python(thirds, lambda: (ints(10),))
    assert thirds.source(ints(10)).count("def thirds_section") == 3


def halves(a):
    n = len(a)
    with section():
        a[: n // 2] = 1
    with section():
        a[n // 2 :] += 2


def halves_by_a_helper(a):
    n = len(a)
    fork(fill(a[: n // 2], 1), fill(a[n // 2 :], 200))


def halves_by_loops(a):
    with section():
        for i in range(len(a) // 2):
            a[i] = -1
    with section():
        for i in range(len(a) // 2, len(a)):
            a[i] *= 2


def named_halves(a):
    left, right = a[:3], a[3:]
    fork(fill(left, 1), fill(right, 200))


def even_and_odd(a):
    with section():
        for i in range(0, len(a), 2):
            a[i] = 0
    with section():
        fill(a[1::2], 5)


def columns(a):
    with section():
        a[:, 0] = a[:, 2]
    with section():
        fill(a[:, 1], a[0, 2])


@pytest.mark.parametrize(
    "function", [halves, halves_by_a_helper, halves_by_loops, named_halves, even_and_odd, columns]
)
def test_disjoint_parts_of_one_array(function):
    shape = (3,) if function is columns else ()
    agrees_in_python(parallel_sections(function), *(lambda n=n: (ints(n, *shape),) for n in (1, 7)))


def test_a_failed_guard_warns_once_and_runs_in_order():
    @parallel_sections
    def twice(x, y):
        for _ in range(3):
            with section():
                x += 1
            with section():
                for i in range(len(y)):
                    y[i] *= 2
            first, second = fork(fill(x[:2], 1), total_of(y))
        return second

    def overlapping():
        whole = ints(LARGE)
        return whole[:-1], whole[1:]

    def side_by_side():
        whole = ints(LARGE)
        return whole[:99], whole[99:]

    agrees(twice, side_by_side)
    agrees(twice, overlapping, warns=1)


def test_an_index_that_wraps_round_is_guarded():
    @parallel_sections
    def neighbours(a, k):
        with section():
            a[0] += 1
        with section():
            for i in range(k, 0):
                a[i] *= 2

    agrees_in_python(neighbours, lambda: (ints(5), -4))
    agrees_in_python(neighbours, lambda: (ints(5), -5), warns=1)


def test_the_first_exception_in_program_order():
    @parallel_sections
    def failing(x, first, second):
        with section():
            total = 0.0
            for value in x:
                total += np.sin(value)
            if first:
                raise ValueError("the slow one", total)
        with section():
            if second:
                raise IndexError("the quick one")
            size = np.abs(x).max()
        return total, size

    flags = [(True, True), (False, True), (False, False)]
    agrees(failing, *(lambda f=f: (floats(LARGE), *f) for f in flags))


def test_an_exception_under_njit_and_keywords():
    caller = numba.njit(lambda x: describe(y=x, x=x)[2])
    assert_identical(caller(np.ones(4)), 1.0)


def reads_a_result(a):
    with section():
        low = a.min()
    with section():
        span = a.max() - low
    return span


def one_total(a):
    total = 0
    with section():
        total += a[0]
    with section():
        total += a[1]
    return total


def one_result(a):
    with section():
        best = a[0]
    with section():
        best = a[1]
    return best


def one_element(a):
    with section():
        a[:4] = 0
    with section():
        a[3:] = 1


def one_element_by_helpers(a):
    return fork(fill(a[2:], 0), total_of(a[:3]))


def through_a_view(a):
    with section():
        view = a[1:]
        view[0] = 5
    with section():
        a[2] = a[1]


def returns(a):
    with section():
        return a[0]
    with section():
        a[1] = 0


def breaks(a):
    for i in range(3):
        with section():
            a[0] = i
        with section():
            if a[1]:
                break


def draws(a):
    return fork(np.random.random(), a.sum())


def prints(a):
    fork(print(1), print(2))


def waits(a):
    ready = Signal()
    with section():
        ready.wait()
    with section():
        a[0] = 1


def pause(signal):
    signal.wait()


def waits_in_a_helper(a):
    ready = Signal()
    fork(pause(ready), ready.set())


def lonely(a):
    for i in range(len(a)):
        with section():
            a[i] = 0


def assigns_in_a_fork(a):
    return fork(low := a.min(), a.max()), low


def spreads(a):
    return fork(*a.shape, 1)


def comprehends(a):
    return [fork(i, i)[0] for i in range(3)]


def tries(a):
    try:
        with section():
            a[0] = 1
    except Exception:
        pass


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (reads_a_result, DependenceError, "reads `low`, which the section on line"),
        (one_total, DependenceError, "reads `total`"),
        (one_result, DependenceError, "assigns `best`, which the section on line"),
        (one_element, DependenceError, "writes a[3], which the section on line"),
        (one_element_by_helpers, DependenceError, "may read a[2], which `fill(a[2:], 0)` writes"),
        (through_a_view, DependenceError, "reads a[1]"),
        (returns, UnsupportedError, "This `return` leaves a section"),
        (breaks, UnsupportedError, "This `break` leaves a section"),
        (draws, UnsupportedError, "ast_tools.random"),
        (prints, DependenceError, "the program's output"),
        (waits, UnsupportedError, 'run="must"'),
        (waits_in_a_helper, UnsupportedError, 'run="must"'),
        (lonely, UnsupportedError, "nothing to run side by side"),
        (assigns_in_a_fork, UnsupportedError, "An argument assigns `low`"),
        (spreads, UnsupportedError, "must be written out"),
        (comprehends, UnsupportedError, "comprehension"),
        (tries, UnsupportedError, "`try`"),
    ],
)
def test_refusals(function, kind, words):
    message = refusal(parallel_sections(function), ints(8), kind=kind)
    assert words in message and "test_sections_marked.py:" in message and "^" in message
