"""Everyday ways of writing a loop whose iterations are independent."""

import ctypes
import ctypes.util
import heapq

import numba
import numpy as np
import pytest
from idiomcases import agrees, mapped
from numba import types
from numba.extending import intrinsic, overload
from support import check, floats, ints, refusal

from ast_tools import effects, tile_map, vectorize

WEEK = np.timedelta64(7, "D")
LAYOUTS = [lambda: ints(4, 3, 5), lambda: ints(4, 3, 5).T, lambda: ints(4, 3, 0)]


def flat_store(a, out):
    for i in range(a.size):
        out.flat[i] = a.flat[i] + i


def flat_items(a, out):
    for i, value in enumerate(a.flat):
        out.flat[i] = value


def flat_total(a, out):
    total = 0
    for value in a.flat:
        total += value
    return total


def by_index(a, out):
    for index, value in np.ndenumerate(a):
        out[index] = value * index[0]


def by_axes(a, out):
    for (i, j, k), value in np.ndenumerate(a):
        out[i, j, k] = value + k


def by_pairs(a, out):
    for pair in np.ndenumerate(a):
        out[pair[0]] = pair[1]


@pytest.mark.parametrize("function", [flat_store, flat_total, by_index, by_axes, by_pairs])
def test_walking_a_whole_array(function):
    agrees(function, *(lambda make=make: (make(), make()) for make in LAYOUTS))


def test_flat_beside_other_indices():
    agrees(flat_items, lambda: (ints(4, 3), ints(3, 4)))

    def first_row(a):
        for i in range(a.size):
            a.flat[i] += a[0, 0]

    assert "a[0, 0]" in refusal(tile_map(first_row), ints(3, 4))


def test_a_temporary_under_a_flag():
    def scaled(x, out, weights, mode):
        for i in range(len(x)):
            odd = x[i] % 2 == 1
            if len(weights) > 0:
                weight = weights[i]
            if not odd:
                half = x[i] // 2
            out[i] = x[i] if odd else half
            for _ in range(2):
                if len(weights) > 0 and mode:
                    out[i] *= weight

    kernel = agrees(scaled, *(lambda n=n: (ints(9), ints(9), ints(n), True) for n in (0, 9)))
    assert mapped(kernel) == ["i"] and kernel.source().count("run_may(") == 1

    def stale(x, out):
        half = 0
        for i in range(len(x)):
            odd = x[i] % 2 == 1
            if odd:
                half = x[i] // 2
            odd = x[i] > 0
            if odd:
                out[i] = half

    for step in tile_map(2), vectorize("i", 4):
        agrees(stale, lambda: (ints(41), ints(41)), step=step)


def test_scratch_and_sums_for_each_thread():
    def medians(rows, out):
        scratch = np.zeros((numba.get_num_threads(), rows.shape[1]), np.int64)
        sums = np.zeros(numba.get_num_threads(), np.int64)
        for i in range(len(rows)):
            mine = scratch[numba.get_thread_id()]
            mine[:] = rows[i]
            mine.sort()
            out[i] = mine[2]
            sums[numba.get_thread_id()] += mine[0]
        return scratch, sums

    agrees(medians, lambda: (ints(23, 5), ints(23)))

    def carried(x, out):
        last = np.zeros(numba.get_num_threads(), np.int64)
        for i in range(len(x)):
            out[i] = last[numba.get_thread_id()]
            last[numba.get_thread_id()] = x[i]

    assert "reads last[" in refusal(tile_map(carried), ints(9), ints(9))


FILLED = """
    import numba
    import numpy as np
    def f(rows, out):
        work = np.zeros((numba.get_num_threads(), rows.shape[1] + 1), np.int64)
        for i in range(len(rows)):
            buffer, n = work[numba.get_thread_id()], 0
            for value in rows[i]:
                if value > 0:
                    buffer[n] = value
                    n += {step}
            {use}
        return {result}
"""


@pytest.mark.parametrize(
    ("holds", "changes"),
    [
        (True, {}),
        (True, {"use": "if n: buffer[:n].sort(); out[i] = buffer[n // 2]"}),
        (True, {"use": "for k in range(n): out[i] += k * buffer[k]"}),
        (False, {"use": "out[i] = buffer[n // 2]"}),
        (False, {"use": "out[i] = buffer[: n + 1].sum()"}),
        (False, {"use": "out[i] = buffer[: n - 1].sum()"}),
        (False, {"step": 2}),
        (False, {"result": "work"}),
    ],
)
def test_scratch_that_a_counter_fills(holds, changes, load_module):
    fields = {"step": 1, "use": "out[i] = buffer[:n].sum()", "result": 0, **changes}
    function, step = load_module(FILLED.format(**fields)).f, tile_map({"i": 2})
    if holds:
        agrees(function, lambda: (ints(23, 3), ints(23)), step=step)
    else:
        assert "work[" in refusal(step(function), ints(23, 3), ints(23))


def test_scratch_that_is_read_before_a_counter_fills_it():
    def early(counts, out):
        buffer = np.zeros(9, np.int64)
        for i in range(len(counts)):
            count, n = counts[i], 0
            for k in range(count):
                out[i] += buffer[k]
            for _ in range(count):
                buffer[n] = i
                n += 1

    assert "buffer[" in refusal(tile_map({"i": 2})(early), ints(9), ints(9))


def test_an_operand_that_the_compiler_prunes():
    def centred(rows, weights=None):
        for i in range(len(rows)):
            rows[i, 0] = rows[i].sum() if weights is None else rows[i].dot(weights)

    agrees(centred, lambda: (ints(9, 2),))


def test_heaps():
    def second_least(rows, out):
        for i in range(len(rows)):
            heap = [rows[i, 0]]
            for value in rows[i, 1:]:
                heapq.heappush(heap, value)
            heapq.heappop(heap)
            out[i] = heap[0]

    assert mapped(agrees(second_least, lambda: (ints(9, 5), ints(9)))) == ["i"]

    def shared(x):
        heap = [x[0]]
        for value in x:
            heapq.heappush(heap, value)

    assert "heap[" in refusal(tile_map(shared), ints(9))


def test_dates_under_a_chunk_size():
    def gaps(dates, out):
        with numba.parallel_chunksize(8):
            for i in numba.prange(len(out)):
                out[i] = dates[i + 1] - dates[i] > WEEK

    agrees(gaps, lambda: (ints(24, low=0).astype("M8[D]"), ints(23)))
    assert numba.get_parallel_chunksize() == 0


def store(out, at, value):
    out[at] = value


@overload(store)
def _store(out, at, value):
    if isinstance(value, types.Integer):

        def there(out, at, value):
            out[at] = value

        return there

    def at_the_front(out, at, value):
        out[0] += out[at] * value

    return at_the_front


def test_an_overload_is_read_for_the_types_of_the_call():
    def stored(x, out):
        for i in range(len(x)):
            store(out, i, x[i])

    agrees(stored, lambda: (ints(9), ints(9)))
    assert "out[0]" in refusal(tile_map(stored), floats(9), floats(9))


@intrinsic
@effects(writes=("row",))
def clear_first(typing_context, value, row):
    def emit(context, builder, signature, arguments):
        array = context.make_array(signature.args[1])(context, builder, arguments[1])
        builder.store(arguments[0], array.data)

    return types.none(value, row), emit


def test_effects_on_what_cannot_be_read():
    modf = ctypes.CDLL(ctypes.util.find_library("m")).modf
    modf.argtypes, modf.restype = (ctypes.c_double, ctypes.c_void_p), ctypes.c_double
    modf = effects(writes=(1,))(modf)

    def parts(x, whole, firsts):
        for i in range(len(x)):
            x[i] = modf(x[i], whole[i].ctypes.data)
            clear_first(i, firsts[i])

    check(tile_map(2)(parts), lambda: (9 * floats(23), floats(23, 1), ints(23, 2)))

    def one_row(rows):
        for i in range(len(rows)):
            clear_first(i, rows[0])

    assert "rows[0, 0]" in refusal(tile_map(one_row), ints(9, 2))


def test_effects_does_not_overrule_what_can_be_read():
    @effects()
    def untrue(out, value):
        out[0] += out[1] * value

    def calls(x, out):
        for i in range(len(x)):
            untrue(out, x[i])
            out[1] += 1

    assert "out[" in refusal(tile_map(calls), ints(9), ints(9))


def test_effects_checks_its_arguments():
    with pytest.raises(ValueError, match="`store` has no parameter 'x': it has `out`, `at`"):
        effects(writes=("x",))(store)
    with pytest.raises(TypeError, match=r"call it, as in @effects\(writes=\(\)\)"):
        effects(store)
    with pytest.raises(TypeError, match="names or positions"):
        effects(writes=(1.5,))
    with pytest.raises(TypeError, match="a function of your own"):
        effects()(len)


def test_no_guard_on_what_the_kernel_has_made():
    def made(pair, x, out=None):
        if out is None:
            out = np.zeros((len(x), 2), np.int64)
        column, given = out[:, 0], np.asarray(x)[::-1]
        now, then = np.zeros(len(x), np.int64), np.ones(len(x), np.int64)
        for _ in range(3):
            for i in range(1, len(x)):
                now[i] = then[i - 1] + pair[0][i]
                column[i] += given[i]
            now, then = then, now
        return out, now

    assert "overlap" not in agrees(made, lambda: ((ints(9),), ints(9))).source()


@pytest.mark.parametrize(
    "alias",
    [
        "b = a[1:]",
        "c = (a, 1); b = c[0][1:]",
        "c = [x]; d = c; d.append(a); b = c[1][1:]",
        "b = x; b, a = a[1:], a",
        "b = np.asarray(a)[1:] if len(x) else x",
        "c = b = a; b = c[1:]",
        "c = {0: x}; c[0] = a; b = c[0][1:]",
    ],
)
def test_a_guard_on_what_may_be_a_view_of_it(alias, load_module):
    function = load_module(f"""
        import numpy as np
        def f(x):
            a = np.zeros(len(x), np.int64)
            {alias}
            for i in range(len(x) - 1):
                b[i] = a[i] + 1
            return a
    """).f
    agrees(function, lambda: (ints(9),), warns=1)
