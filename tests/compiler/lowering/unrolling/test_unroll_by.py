"""`unroll_by` under Numba, as a decorator and as a macro."""

import numba
import numpy as np
import pytest
from support import assert_golden, check, floats, ints, refusal

import ast_tools as tools
from ast_tools import UnsupportedError, jit, unroll_by

LARGEST = 2**63 - 1
FACTOR = 3


def each(*calls):
    return [lambda arguments=arguments: arguments for arguments in calls]


def body_of(source):
    return source[source.index("@native") :]


def test_whole_batches_need_no_remainder():
    @unroll_by(10)
    def total(x):
        """The docstring stays."""
        result = 0
        for i in range(100):
            result += x * i
        return result

    assert_golden("unroll_by_ten", body_of(total.source()))
    check(total, *each((3,)))


def test_a_float_sum_keeps_its_order_and_comments():
    @unroll_by(4)
    def total(x):
        result = 0.1
        # above the loop
        for i in range(len(x)):  # beside it
            if x[i] < -1:
                continue
            result += x[i]
            # closing it
        return result
        # closing the function

    assert_golden("unroll_by_remainder", body_of(total.source()))
    check(total, *each(*((floats(n),) for n in range(14))))


@unroll_by(4)
def trail(start, stop, step):
    """Records the first indices."""
    seen = []
    for i in range(start, stop, step):
        seen.append(i)
        if len(seen) == 11:
            break
    return seen


def test_any_range():
    small = [(a, b, c) for a in (-3, 9) for b in (-8, 2, 9, 30) for c in (-3, -1, 0, 1, 2, 7)]
    extreme = [
        (0, LARGEST, 2),
        (0, LARGEST, 2**60),
        (0, LARGEST, 2**62),
        (0, -LARGEST, -(2**61)),
        (LARGEST - 7, LARGEST, 2),
        (-LARGEST + 6, -LARGEST - 1, -1),
        (5, 9, LARGEST),
    ]
    check(trail, *each(*small, *extreme))
    assert_golden("unroll_by_any_step", body_of(trail.source()))


def test_constant_steps_at_the_ends_of_int64():
    @unroll_by(4)
    def ends(start, stop):
        up = down = wide = 0
        for i in range(start, stop):
            up += i & 255
        for i in range(stop, start, -1):
            down += i & 255
        for i in range(0, LARGEST, 1152921504606846976):
            wide += i >> 58
        return up, down, wide

    check(ends, *each((LARGEST - 9, LARGEST), (-LARGEST - 1, -LARGEST + 7), (3, 3), (4, -4)))


@pytest.mark.parametrize(("kind", "start"), [(np.int32, 2**31 - 12), (np.uint64, 2**63 - 5)])
def test_the_index_keeps_its_type(kind, start):
    @unroll_by(4)
    def last(start, stop, x):
        total, i = 0.0, start
        for i in range(start, stop):
            total += (i + x) % 7
        return total, i, i - x

    check(last, *each(*((kind(start), kind(start + n), 1) for n in (0, 3, 4, 11))))


def test_break_continue_return_and_else():
    @unroll_by(3, "i")
    def search(x, wanted, log):
        i = -5
        for i in range(len(x)):
            if x[i] % 2:
                if x[i] == 5:
                    continue
                log[0] += 1
            if x[i] == wanted:
                break
            if x[i] == -wanted:
                return 100 + i
            log[1] = log[1] * 3 + i
        else:
            log[2] += 1
        return i

    cases = [(n, wanted) for n in (0, 6, 8) for wanted in range(-8, 9)]
    check(search, *(lambda n=n, w=w: (np.arange(n), w, np.zeros(3, int)) for n, w in cases))


@numba.njit
def quota(ledger):
    ledger[0] += 1
    return 9 + ledger[0]


def test_bounds_are_read_once_and_the_index_can_be_assigned_or_shadowed():
    @unroll_by(2)
    def awkward(n, ledger):
        total = 0
        for i in range(n):
            i = 2 * i + 1
            n -= 1
            total = total * 3 + i
        for i in range(quota(ledger)):
            total += n * i - i**2 + (~i) % 3 + sum([i * i for i in range(i + 2)])
        return total, n

    check(awkward, lambda: (7, np.zeros(1, int)))


def test_arrays_enumerate_and_zip():
    @unroll_by(3)
    def mixed(x, y):
        total = 0.0
        for value in x:
            total = total / 2 + value
        for at, (a, b) in enumerate(zip(x, y)):  # noqa: B905
            total = total / 2 + at * a - b
        return total, value

    check(mixed, *each((floats(7), ints(9)), (floats(6), ints(2))))


def test_loops_that_cannot_be_counted():
    @unroll_by(3)
    def grow(n):
        queue, total = [1], 0
        for item in queue:
            if item == 7:
                break
            if item < n:
                queue.append(item + 1)
            if item % 2:
                continue
            total = total * 3 + item
        else:
            total = -total
        return total, item

    check(grow, *each(*((n,) for n in range(9))))
    assert_golden("unroll_by_iterator", body_of(grow.source()))


def test_a_variable_whose_type_changes_at_the_header():
    @unroll_by(2)
    def smooth(x):
        last, total = 0.0, 0
        for i in range(len(x)):
            total += last * x[i]
            last = x[i]
        return total, last

    check(smooth, *each(*((floats(n, dtype=np.float32),) for n in (0, 4, 5))))


def test_a_generator():
    @unroll_by(2)
    def squares(n):
        for i in range(n):
            yield i * i

    assert list(squares(5)) == [0, 1, 4, 9, 16]


def two_nests(x):
    for i in range(len(x)):
        for j in range(i):
            x[i] += x[j]
    for i in range(len(x)):
        x[i] *= 2


def test_named_loops_and_stacking():
    assert "x[j + 1]" not in unroll_by(2, "i#2")(two_nests).source()
    stacked = unroll_by(2, "i")(unroll_by(2, "i#2")(unroll_by(3, "j")(two_nests)))
    assert "x[i + 3] *= 2" in stacked.source() and "x[i + 1] += x[j + 2]" in stacked.source()
    check(stacked, lambda: (ints(11),))
    with pytest.raises(UnsupportedError, match="`i#1`, `j`, `i#2`"):
        unroll_by(2, "k")(two_nests).source()


def test_the_macro_under_any_name():
    batch, width = unroll_by, 2

    def total(x):
        result = 0
        for i in batch(range(len(x)), factor=FACTOR):
            result = result * 3 + x[i]
        for value in tools.macros.unroll_by(x, width + 2):
            result = result * 2 - value
        return result

    kernel = jit(total)
    assert kernel(ints(11)) == total(ints(11))
    assert "x[i + 2]" in kernel.source() and "x[value_index + 3]" in kernel.source()


def test_reassociate_gives_each_copy_its_own_sum():
    @unroll_by(4, reassociate=True)
    def total(x):
        result = 1.0
        for i in range(len(x)):
            if x[i] > 2:
                break
            result += x[i]
        return result

    check(total, *each(*((floats(n),) for n in (0, 3, 8, 203))), close=True)
    assert "result_3 += x[i + 3]" in total.source()


def test_the_loops_that_count_tiles_are_refused():
    @tools.tile_map({"i": 3, "j": 2})
    def fill(x):
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                x[i, j] = i - j

    for name in ("i_outer", "j_outer"):
        assert "already dealt" in refusal(unroll_by(2, name)(fill), ints(7, 5))


def test_refusals():
    def loopless(n):
        while n:
            n -= 1

    def sized(x, n):
        for i in unroll_by(range(len(x)), n):
            x[i] = 0

    def guarded(x):
        try:
            for i in unroll_by(range(len(x)), 2):
                x[i] = 0
        except Exception:
            pass

    assert "no `for` loop" in refusal(unroll_by(2)(loopless), 1)
    assert "`n` has no value yet" in refusal(jit(sized), ints(3), 2)
    assert "outside `try`" in refusal(jit(guarded), ints(3))
    with pytest.raises(UnsupportedError, match="the limit is 2,048"):
        unroll_by(10**9)(two_nests).source()
    with pytest.raises(UnsupportedError, match="the limit is 2,048"):
        unroll_by(100, "i")(unroll_by(100, "j")(two_nests)).source()
    with pytest.raises(ValueError):
        unroll_by(0)
