"""What `explain()` says of a call is what happens in it, and what it suggests works."""

import inspect
import math
import re

import numba
import numpy as np
import pytest
from support import floats

import ast_tools
from ast_tools import jit, njit, optimize, prange, unroll_by
from ast_tools.report.views import behaviour
from ast_tools.runtime.vectors import python as vector_values

LARGE = floats(400_000) + 5


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    monkeypatch.setattr(behaviour, "thread_count", lambda: 2)


def section(told, heading):
    """The rows under a heading, as a dict."""
    rows = re.search(rf"^{heading}\n((?:  .*\n?)+)", told, re.M)[1]
    return dict(row.strip().split(": ", 1) for row in rows.splitlines())


def opening(told):
    return list(section(told, r"How \w+ runs").values())


def notes(told, topic):
    return [note.text for note in told.notes if note.topic == topic]


# Numba's pool starts at the first launch that uses threads, so a fork shows whether a call has one.
CLAIMS = """
import os
import numpy as np
from ast_tools import njit, optimize, prange
from ast_tools.numba_api import threads

@njit(parallel=True)
def scale(x, out):
    for i in prange(len(x)):
        out[i] = 2 * x[i] + 1

@njit(parallel=True)
def count(keys, counts):
    for i in prange(len(keys)):
        counts[keys[i]] += 1

@njit
def driver(x):
    half = np.empty(len(x) // 2)
    for _ in range(3):
        scale(x[: len(half)], half)

@optimize
def rows(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[i, j] = a[i, j] * a[i, j] + i

big, keys = np.ones(10**6), np.zeros(10**5, np.int64)
for kernel, *args in [
    (scale, big, big.copy()), (scale, big[:100], big[:100].copy()), (scale, big[1:], big[:-1]),
    (count, keys, keys[:8].copy()), (count, keys, np.zeros(10**7, np.int64)),
    (driver, big), (driver, big[:1000]),
    *((rows, np.ones(shape), np.ones(shape)) for shape in [(900, 900), (100, 100), (5, 5)]),
]:
    said = str(kernel.explain(*args)).splitlines()[1].partition(": ")[2]
    assert not threads.is_started()
    if (child := os.fork()) == 0:
        kernel(*args)
        os._exit(10 + threads.is_started())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) - 10, said)
"""


def test_it_says_on_threads_exactly_when_the_call_uses_them(run_script):
    lines = run_script(CLAIMS, NUMBA_NUM_THREADS="2").splitlines()
    used = [line[0] == "1" for line in lines]
    assert used == [True, False, False, True, False, True, False, True, False, False]
    assert [not line[2:].startswith("on one thread") for line in lines] == used
    assert "too small for threads" in lines[1] and "a guard" in lines[2]
    assert "threads in `scale`" in lines[5]


def recur(x, out):
    for a in range(x.shape[1]):
        level = 0.0
        for t in range(x.shape[0]):
            level = level * 0.9 + x[t, a] if level < 5 else 0.0
            out[t, a] = level


@pytest.mark.parametrize("columns", [1, 64])
def test_it_says_in_vectors_exactly_when_the_call_makes_some(columns, monkeypatch):
    kernel, made = jit(backend="python")(optimize(threads=False)(recur)), []
    real = vector_values.PythonVector.__init__
    monkeypatch.setattr(vector_values.PythonVector, "__init__", lambda *x: made.append(real(*x)))
    args = floats(200, columns), np.empty((200, columns))
    (said,) = opening(kernel.explain(*args))
    kernel(*args)
    assert ("in vectors" in said) == bool(made) == (columns == 64)


@njit
def mix(picture, out):
    for i in range(picture.shape[0]):
        if i >= 0:
            for c in range(picture.shape[1]):
                out[i, c] = picture[i, c] + 1.0
        else:
            print(i)


def test_a_vector_loop_that_is_too_short_to_enter_is_scalar():
    short, long = (mix.explain(floats(9, n), floats(9, n)) for n in (3, 500))
    assert notes(short, "machine code") == ["scalar"] and "in vectors" not in opening(short)[0]
    assert "it has 3 iterations" in notes(short, "passed over")[-1]
    assert re.fullmatch(r"vectorised, \d+ x float64", *notes(long, "machine code"))
    mix(floats(9, 3), floats(9, 3))
    assert re.fullmatch(
        r"vectorised only if .* \d+ iterations", *notes(mix.explain(), "machine code")
    )


@njit
def search(edges, x, out):
    for i in range(len(x)):
        seen = np.zeros(len(edges))
        low, high = 0, len(edges)
        while low < high:
            middle = (low + high) // 2
            seen[middle] = 1
            if edges[middle] < x[i]:
                low = middle + 1
            else:
                high = middle
        out[i] = low + seen[0]
        if low < 0:
            print(low)


def test_a_search_is_no_memset_and_has_a_reason_to_be_scalar():
    told = search.explain(LARGE[:999], LARGE, LARGE.copy())
    (loop,) = (n for n in told.notes if n.topic == "machine code" and "while" in n.subject)
    assert loop.text == "scalar"
    assert any("`low < high`" in text for text in notes(told, "passed over"))


def test_each_scalar_loop_has_a_reason_that_names_a_value():
    @optimize(threads=False)
    def four(x, keys, counts, out):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * x[i] + 1
        for j in range(len(keys)):
            counts[keys[j]] += 1
        total = 0.0
        for k in range(len(x)):
            total += x[k] * x[k]
        for m in range(len(x)):
            out[m] = math.lgamma(x[m]) if x[m] > 0 else math.exp(x[m])
        return total

    told = four.explain(LARGE.copy(), np.zeros(10**5, np.int64), np.zeros(9), LARGE.copy())
    for loop, value in {"i": "x[", "j": "counts[", "k": "`total`", "m": "`exp`"}.items():
        own = {n.topic: n.text for n in told.notes if n.subject == f"loop `{loop}`"}
        assert "vectorised" not in own["machine code"]
        assert any(value in n.text for n in told.notes if n.subject == f"loop `{loop}`"), own


@njit
def square(v):
    return v * v


@numba.njit
def numbas_own(x):
    x[:3].sort()


@njit(parallel=True)
def step(x, out):
    for i in prange(len(x)):
        out[i] = square(x[i])


@njit
def wave(x, out):
    for i in range(len(x)):
        out[i] = math.sin(x[i]) * math.exp(-x[i])
    if len(x) == 0:
        raise ValueError("empty")


def test_a_driver_lists_its_callees_and_suggests_a_change_to_the_slowest():
    @njit
    def simulate(x, steps):
        out = np.empty_like(x)
        for _ in range(steps):
            step(x, out)
            wave(out, x)
        numbas_own(x)

    told = simulate.explain(LARGE, 10)
    rows = {name.split("`")[1]: text for name, text in section(told, "What simulate calls").items()}
    assert sorted(rows) == ["numbas_own", "square", "step", "wave"]
    assert "runs on threads" in rows["step"] and rows["square"] == "inlined into `step`"
    assert 'pass `math="vector"`' in told.suggestion.lower()
    assert (
        "runs on one thread"
        in section(simulate.explain(LARGE[:9], 10), "What simulate calls")[
            f"`step`, line {step.py_func.__code__.co_firstlineno}"
        ]
    )


def test_no_line_is_long():
    def many(a, b, c, d, e, f, g, h, nodes, hist):
        a[:] = b + c + d + e + f + g + h
        for k in range(nodes):
            best = 0.0
            for m in range(hist.shape[1]):
                for n in range(63):
                    best = max(best, hist[k, m, n] / (hist[k, m, n + 1] + a[k]))
            b[k] = c[k] = d[k] = e[k] = best

    told = njit(many).explain(*floats(8, 99), 5, floats(9, 9, 64))
    assert "guard" in told and max(map(len, told.splitlines())) < 200


def decay(x, out):
    for i in range(len(x)):
        out[i] = math.exp(-x[i]) * math.log(x[i]) + math.sin(x[i])


def horner(x, out):
    for i in range(len(x)):
        out[i] = ((x[i] * 3 + 1) * x[i] + 2) * x[i] + 5


def energy(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    out[:1] = total


def dots(x, out):
    for a in range(1, 4):
        total = out[a - 1]
        for i, value in enumerate(x):
            total += value * x[i]
        out[a] = total


def ratios(x, out):
    for a in range(400):
        level = 1.0
        for t in range(1000):
            level = (level + x[400 * t + a]) / (level + t)
            out[400 * t + a] = level


def paste(decorator, function, suggestion, load_module):
    """Edit the function's source as the suggestion says, and return the new kernel."""
    edits, source = (
        re.findall(r"`([^`]+)`", suggestion.partition(" to run ")[0]),
        inspect.getsource(function),
    )
    if "prange" in edits:
        source = source.replace("range(", "prange(", 1)
    options = ", ".join(edit for edit in edits if re.match(r"\w+=", edit))
    above = "".join(f"{edit}\n" for edit in edits if edit.startswith("@"))
    decorator = (
        f"{decorator[:-1]}{', ' * (decorator[-2] != '(')}{options})" if options else decorator
    )
    header = "import math\nfrom ast_tools import jit, njit, optimize, prange, tile_map, unroll_by\n"
    return getattr(load_module(f"{header}{above}@{decorator}\n{source}"), function.__name__)


@pytest.mark.parametrize(
    "decorator, function, expected",
    [
        ("njit()", decay, 'Pass `math="vector"`'),
        ("njit()", horner, "Pass `parallel=True`"),
        ("njit()", energy, "Pass `parallel=True` and write `prange`"),
        ("njit('void(f8[::1], f8[::1])')", dots, 'Pass `fastmath={"reassoc"}`'),
        ("njit(parallel=True, fastmath={'nsz'})", energy, "Write `prange`"),
        ("njit('void(f8[::1], f8[::1])')", ratios, 'Pass `error_model="numpy"`'),
        ("optimize()", decay, 'Put `@jit(math="vector")` on top'),
        ("optimize()", energy, "Pass `reassociate=True`"),
        ("unroll_by(2)", horner, "Put `@tile_map("),
    ],
)
def test_a_suggestion_works_when_pasted(decorator, function, expected, load_module):
    kernel = eval(decorator, vars(ast_tools) | {"njit": njit, "unroll_by": unroll_by})(function)
    told = kernel.explain(LARGE, np.zeros_like(LARGE))
    assert told.suggestion.startswith(expected)
    promised = re.search("on threads|in vectors", told.suggestion)[0]
    changed = paste(decorator, function, told.suggestion, load_module)
    got, want = np.zeros_like(LARGE), np.zeros_like(LARGE)
    changed(LARGE, got)
    numba.njit(function)(LARGE, want)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
    assert promised in opening(changed.explain(LARGE, got))[0]


def test_each_slow_loop_gets_its_own_suggestion():
    @njit
    def two(x, out):
        for i in range(len(x)):
            out[i] = math.exp(x[i])
        total = 0.0
        for j in range(len(x)):
            total += out[len(x) - 1 - j] * x[j]
        return total

    told = two.explain(LARGE, LARGE.copy())
    assert 'math="vector"' in told.suggestion and "loop `i`" in told.suggestion
    assert "loop `j`" in "".join(notes(told, "would help"))


def test_rows_of_one_array_do_not_overlap_and_each_level_has_its_own_size():
    @njit
    def levels(both):
        for k in range(20):
            n = both.shape[1] >> k
            step(both[k % 2, :n], both[1 - k % 2, :n])

    assert opening(levels.explain(np.ones((2, 2**20)))) == ["in order, with threads in `step`"]


def test_a_vector_loop_that_calls_the_c_library_is_not_in_vectors():
    told = njit(decay).explain(LARGE, LARGE.copy())
    assert opening(told) == ["on one thread"]
    assert "vectorised" not in notes(told, "machine code")[0]
