import collections
import io
import json
import sys
import time

import numba
import numpy as np
import pytest
from matplotlib.figure import Figure

from ast_tools import (
    Barrier,
    Blocks,
    DependenceError,
    Signal,
    compare,
    jit,
    pack,
    tile_map,
    unroll_by,
)
from ast_tools.report.measure import benchmark, timing
from ast_tools.report.measure.comparison import Comparison, Row, format_duration
from ast_tools.report.measure.differences import find_differences
from ast_tools.report.views.copies import Copies


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(timing, "SECONDS_EACH", 0.01)


@tile_map(16)
def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@tile_map(16)
def add(x, out, *, kernel=1):
    for i in range(len(x)):
        out[i] += x[i] * kernel


X = np.random.default_rng(0).random(1000)


def answers(comparison):
    return {row.name: row.answer for row in comparison.rows}


@pytest.mark.quick
def test_the_table():
    found = compare(dot, X, X)
    assert answers(found) == {"CPython": "identical", "njit": "reference", "dot": "regrouped"}
    assert found.agrees and found["njit"].speedup == 1
    assert all(row.seconds > 0 and row.spread >= 0 for row in found.rows)
    assert found["dot"].compile_seconds > 0 and found["CPython"].compile_seconds is None
    assert json.loads(json.dumps(found.to_dict()))["rows"][2]["seconds"] == found["dot"].seconds
    assert str(found).split()[:5] == ["time", "spread", "speed-up", "compile", "answer"]
    with pytest.raises(KeyError, match="choose from CPython, njit, dot"):
        found["numpy"]


def test_scaling_covers_thread_counts_and_puts_the_count_back():
    found = compare(dot, X, X)
    width = numba.get_num_threads()
    assert found.threads == width == numba.config.NUMBA_NUM_THREADS
    assert sorted(found.scaling)[:: max(len(found.scaling) - 1, 1)] == [1, width][: 2 * (width > 1)]


def test_further_contenders_are_judged():
    def broken(x, y):
        raise ValueError("no\nmore")

    rivals = {
        "same": dot.py_func,
        "rounded": lambda x, y: np.float32(np.dot(x, y)),
        "short": lambda x, y: np.dot(x[1:], y[1:]),
        "spoils": lambda x, y: (dot.py_func(x, y), x.fill(0))[0],
        "broken": broken,
    }
    found = compare({"mine": dot, **rivals}, X, X)
    assert [row.answer for row in found.rows[3:]] == ["identical", "close"] + ["different"] * 3
    assert not found.agrees and X.all()
    assert found["spoils"].detail.startswith("x[0] is 0.0, not 0.63")
    assert (found["broken"].detail, found["broken"].seconds) == ("raised ValueError: no", None)


def test_a_list_is_named_by_its_functions():
    found = compare([dot, dot.py_func, np.dot], X, X)
    assert list(answers(found))[2:] == ["dot", "dot #2", "dot #3"]


def test_every_call_starts_from_the_same_values_and_keywords_are_the_kernels():
    out, seen = np.ones(1000), set()

    def spy(x, out, kernel):
        seen.add(out.tobytes())
        return np.add(out, x * kernel, out=out)

    found = compare([add, spy], X, out, kernel=3)
    assert found["add"].answer == found["spy"].answer == "identical"
    assert seen == {out.tobytes()} and (out == 1).all()


def test_overlapping_arguments_stay_so_and_the_guard_is_reported():
    buffer = X.copy()
    found = compare(add, buffer[:-1], buffer[1:], kernel=1)
    assert found["add"].answer == "identical"
    assert sum("add ran untransformed" in note for note in found.notes) == 1


def test_a_rewrite_that_regroups_nothing_is_held_to_every_bit(monkeypatch):
    monkeypatch.setattr(benchmark._Trial, "may_regroup", lambda *_: False)
    found = compare(dot, X, X)
    assert found["dot"].answer == "different" and not found.agrees


def test_cpython_is_skipped_or_stopped_when_slow(monkeypatch):
    monkeypatch.setattr(benchmark, "INTERPRETER_SECONDS", 0.0)
    assert "CPython: one call would take too long" in str(compare(dot, X, X))
    monkeypatch.setattr(benchmark, "_INTERPRETER_FACTOR", 0)
    tracer = sys.gettrace()
    assert compare(dot, X, X)["CPython"].answer == "skipped"
    assert sys.gettrace() is tracer


def test_cpython_may_disagree_where_integers_wrap():
    @unroll_by(2)
    def power(n):
        result = 1
        for _ in range(n):
            result *= 3
        return result

    found = compare(power, 50)
    assert answers(found) == {"CPython": "different", "njit": "reference", "power": "identical"}
    assert found.agrees and not found.scaling


def test_a_random_function_is_timed_but_not_checked():
    found = compare(jit(lambda: np.random.random()))
    assert found["<lambda>"].answer == "unchecked" and found["<lambda>"].seconds > 0
    assert not found.agrees


def test_tiles_that_wait_for_each_other_do_not_hang():
    @tile_map(Blocks(2), run="must")
    def swap(x, out, barrier):
        for i in range(2):
            x[i] += 1
            barrier.wait()
            out[i] = x[1 - i]

    found = compare(swap, np.arange(2), np.zeros(2, np.int64), Barrier(2))
    assert answers(found) == {"CPython": "identical", "njit": "reference", "swap": "identical"}
    assert "keep the threads" in found.notes[0]


def test_mistakes():
    with pytest.raises(TypeError, match="the kernel and then its arguments, not ndarray"):
        compare(X, dot)
    with pytest.raises(TypeError, match="missing a required argument: 'y'"):
        compare(dot, X)
    with pytest.raises(ValueError, match="its own contender called 'njit'"):
        compare({"njit": dot}, X, X)
    with pytest.raises(ValueError, match="needs a kernel"):
        compare([], X, X)

    @tile_map
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1] // 2

    with pytest.raises(DependenceError):
        compare(running, X)


def test_a_long_run_shows_progress_in_a_terminal_only(monkeypatch):
    monkeypatch.setattr(timing, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (True, False):
        stream = io.StringIO()
        stream.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr(sys, "stderr", stream)
        timing.Timer(Copies((), {}), set()).time_all({"clock": timing.Runner(time.time, 1)})
        assert ("timing" in stream.getvalue()) == bool(stream.getvalue()) == is_terminal


def test_names_stay_text_in_html_and_in_the_chart():
    name = "<b>$\\x$[red]"
    rows = (
        Row("CPython", "skipped", "slow"),
        Row("njit", "reference", "", 4e-3, 0.01, 1.0, 0.2),
        Row(name, "identical", "", 1e-3, 0.02, 4.0, 0.01, cached=True),
    )
    found = Comparison(name, rows, 2, {1: 2e-3, 2: 1e-3})
    assert str(found).splitlines()[1:] == [
        "CPython             -       -         -        -  skipped",
        "njit          4.00 ms     ±1%     1.00x   200 ms  reference",
        f"{name}  1.00 ms     ±2%     4.00x   cached  identical",
        f"{name} on 1 thread 2.00 ms, 2 threads 1.00 ms (2.00x)",
        "CPython: slow",
    ]
    assert "<b>" not in found._repr_html_() and "&lt;b&gt;" in found._repr_html_()
    ax = found.plot(ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [1, 2, 4]
    ax.figure.savefig(io.BytesIO())


def test_durations():
    shown = map(format_duration, (12.34, 0.99999, 0.09996, 3e-6, 4.2e-8))
    assert list(shown) == ["12.3 s", "1.00 s", "100 ms", "3.00 µs", "42.0 ns"]


def test_copies_keep_strides_alignment_and_overlap():
    grid = np.arange(60.0).reshape(6, 10)
    views = [grid[::-2, 1:], grid.T, grid.view(np.uint8)[1, 3:], np.broadcast_to(grid[0], (4, 10))]
    views += [grid[:0], np.array(3), np.zeros(3, "i1,f8").view(np.recarray)]
    copies = Copies(views, {})
    for twin, view in zip(copies.args, views, strict=True):
        assert numba.typeof(twin) == numba.typeof(view) and np.array_equal(twin, view)
        assert not np.shares_memory(twin, view)
        if view.size:
            assert (twin.strides, twin.ctypes.data % 64) == (view.strides, view.ctypes.data % 64)
    assert copies.changed() == set()
    copies.args[1][1, 5] = -1
    assert copies.args[0][0, 0] == -1 and grid[5, 1] == 51
    (at,) = copies.changed()
    copies.blocks[at].restore()
    assert copies.args[0][0, 0] == 51


def test_copies_reach_into_containers():
    a, bits, signal = np.zeros(4), pack(np.zeros(20, bool)), Signal()
    signal.set(3)
    pair = collections.namedtuple("Pair", "a b")(a[2:], 1)
    given = (a, [a], pair, numba.typed.List([a]), bits[3:], bits.storage, signal, signal)
    copies = Copies(given, {"last": (a,)})
    mine, listed, named, typed, packed, storage, first, second = copies.args
    mine[2], packed[0] = 7, True
    assert listed[0][2] == named.a[0] == typed[0][2] == copies.kwargs["last"][0][2] == 7
    assert storage[0] == 8 and not a.any() and not bits.any()
    first.set(5)
    assert (repr(second), repr(signal)) == ("<Signal at 5>", "<Signal at 3>")
    copies.renew()
    assert repr(copies.args[-1]) == "<Signal at 3>"
    with pytest.raises(TypeError, match="cannot copy an argument of type generator"):
        Copies([(x for x in a)], {})


@pytest.mark.parametrize(
    ("got", "want", "text", "is_close"),
    [
        (np.array([np.nan, np.inf]), np.array([-np.nan, np.inf]), None, None),
        ([1, (2.0, "a")], [1, (2.0, "a")], None, None),
        (0.0, -0.0, "r is 0.0, not -0.0", True),
        (1 + 1e-12j, 1 + 0j, "r is (1+1e-12j), not (1+0j)", True),
        (np.array([1.0, np.nan]), np.ones(2), "r[1] is nan, not 1.0", False),
        (np.array([np.inf, 2]), np.array([np.inf, 1]), "r[1] is 2.0, not 1.0", False),
        (1e-30, 0.0, "r is 1e-30, not 0.0", False),
        (2**62 + 1, 2**62, f"r is {2**62 + 1}, not {2**62}", False),
        (np.ones(2, "f4"), np.ones(2), "r is float32, not float64", False),
        (np.ones(2), np.ones(3), "r has shape (2,), not (3,)", False),
        ((1, 2), (1,), "r has 2 items, not 1", False),
        ({"a": 1}, {"a": 2}, "r['a'] is 1, not 2", False),
        (None, 1, "r is None, not of type int", False),
        (np.ones(1, "i1,f8"), np.array([(1, 2)], "i1,f8"), "r['f1'][0] is 1.0, not 2.0", False),
        (pack([True, False]), pack([True, True]), "r[1] is False, not True", False),
    ],
)
def test_differences(got, want, text, is_close):
    found = [(d.text, d.error is not None) for d in find_differences(got, want, "r", typed=True)]
    assert found == ([(text, is_close)] if text else [])
