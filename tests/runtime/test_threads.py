"""What launches compute and raise. `test_threads_hosts.py` has how they treat their process."""

import traceback

import numpy as np
import pytest
from numba import TypingError, njit, objmode

from ast_tools.runtime.threads import (
    MIN_WORK,
    fork_may,
    fork_must,
    merge_tree,
    run_may,
    run_must,
    run_serial,
    share,
)

body = njit(no_cpython_wrapper=True)
WAYS = range(4)


def launcher(tile, merge=None):
    @njit
    def launch(way, count, *args):
        if way == 0:
            return run_serial(tile, count, args, merge)
        if way == 1:
            return run_must(tile, count, args, merge)
        return run_may(tile, count, args, (way - 2) * MIN_WORK, merge)

    return launch


@body
def shift_tile(i, out, source):
    out[i] = 2 * source[i - 1] + i  # Wraps to the last element only if the index is signed.


@body
def name(i):
    return chr(65 + i % 26)


@body
def bracket(left, right):
    return "(" + left + right + ")"


shift, spell = launcher(shift_tile), launcher(name, bracket)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("count", [-1, 0, 1, 2, 100])
def test_each_index_runs_once(way, count):
    source, out, expected = np.arange(100), np.zeros(100, np.int64), np.zeros(100, np.int64)
    shift(way, count, out, source)
    run_serial(shift_tile.py_func, count, (expected, source))
    assert (out == expected).all()
    assert np.count_nonzero(out) == max(count, 0)


@pytest.mark.parametrize("way", WAYS)
def test_merge_is_one_fixed_tree(way):
    assert spell(way, 7) == "(((AB)(CD))((EF)G))"
    for count in (*range(1, 20), 100):
        expected = merge_tree(bracket.py_func, map(name.py_func, range(count)))
        assert spell(way, count) == expected
    with pytest.raises(ValueError, match="at least one value"):
        spell(way, 0)


def test_launches_in_cpython():
    tile, merge = name.py_func, bracket.py_func
    assert run_may(tile, 3, (), 1e9, merge) == run_must(tile, 3, (), merge) == "((AB)C)"
    for fork in (fork_may, fork_must):
        assert fork(divmod, (7, 2), tile, (1,)) == ((3, 1), "B")
        with pytest.raises(ZeroDivisionError):
            fork(divmod, (7, 0), tile, ("x",))
    with pytest.raises(ValueError, match="at least one value"):
        run_serial(tile, 0, (), merge)


def test_merge_may_mutate_its_left_operand():
    @body
    def extend(left, right):
        left.extend(right)
        return left

    collect = launcher(body(lambda i: [i, -i]), extend)
    for way in WAYS:
        assert collect(way, 300) == [value for i in range(300) for value in (i, -i)]


def test_merge_is_cast_to_the_type_of_the_bodies():
    total = launcher(
        body(lambda i: (np.uint8(200), i == 1)), body(lambda a, b: (a[0] + b[0], b[1]))
    )
    assert total(3, 2) == (144, True)


@body
def failing(i, first):
    if i >= first:
        raise IndexError("tile", i)


def test_an_exception_keeps_its_arguments_and_line():
    launch = launcher(failing)
    for way in WAYS:
        with pytest.raises(IndexError) as caught:
            launch(way, 20, 5)
        assert caught.value.args == ("tile", 5)
        assert traceback.extract_tb(caught.tb)[-1].line == 'raise IndexError("tile", i)'


def test_an_exception_can_be_caught_in_compiled_code():
    @njit
    def attempt(first):
        try:
            run_may(failing, 4, (first,), 1e9)
        except Exception:
            return False
        return True

    assert (attempt(2), attempt(4)) == (False, True)


def refuse(i):
    if i >= 3:
        raise LookupError(i)


def test_an_exception_from_object_mode_arrives():
    @body
    def tile(i):
        with objmode():
            refuse(i)

    launch = launcher(tile)
    for way in WAYS:
        with pytest.raises(LookupError, match="^3$") as caught:
            launch(way, 8)
        assert traceback.extract_tb(caught.tb)[-1].name == "refuse"


@pytest.mark.quick
def test_fork_results_of_any_type():
    array, pair = body(lambda n, m: np.arange(n + m)), body(lambda n: (6 / n, True))
    maybe, nothing = body(lambda n: n if n > 2 else None), body(lambda: None)

    @njit
    def forks(n):
        return fork_may(array, (n, 1), pair, (n,)), fork_must(maybe, (n,), nothing, ())

    (values, both), rest = forks(3)
    assert (values.tolist(), both, rest) == ([0, 1, 2, 3], (2.0, True), (3, None))
    assert forks(2)[1] == (None, None)
    with pytest.raises(ZeroDivisionError):
        forks(0)


@pytest.mark.parametrize("total", [-3, 0, 1, 7, 64, 2**47 - 1, 2**63 - 1])
def test_shares_are_contiguous_and_balanced(total):
    for count in (1, 3, 64, 1000):
        parts = [share(index, count, total) for index in range(count)]
        assert [bounds(index, count, total) for index in range(count)] == [
            (part.start, part.stop, 1) for part in parts
        ]
        assert [0] + [part.stop for part in parts] == [p.start for p in parts] + [max(total, 0)]
        assert max(map(len, parts)) - min(map(len, parts)) <= 1


@njit
def bounds(index, count, total):
    part = share(index, count, total)
    return part.start, part.stop, part.step


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: run_serial(failing, 2, 1), "go in a tuple"),
        (lambda: run_serial(failing, 2.0, (1,)), "integer count"),
        (lambda: run_serial(len, 2, ()), "jitted function"),
        (lambda: fork_may(failing, (1, 1), failing), "after each function"),
    ],
)
def test_misuse_is_a_typing_error(function, message):
    with pytest.raises(TypingError, match=message):
        njit(function)()
