"""Planning does work in proportion to a program's size. These tests count work, and never time."""

import gc
import sys
import weakref
from pathlib import Path

import numba
import numpy as np
import pytest
from support import check, floats, schedule_of

from ast_tools import UnsupportedError, limits, njit, optimize
from ast_tools.backend import oracle
from ast_tools.compiler import pipeline
from ast_tools.compiler.analysis.accesses import walker
from ast_tools.compiler.analysis.ranges import solver
from ast_tools.compiler.ir import stages
from ast_tools.compiler.lowering import finish
from ast_tools.compiler.normalize.arrays import statements
from ast_tools.compiler.schedule import optimize as scheduler

HEADER = "import numpy as np\nfrom ast_tools import njit\n"
VECTOR, MATRIX = floats(40), floats(40, 40)
NESTS = (
    "for i in range(len(x)):\n        for j in range(len(y)):\n            a[j, i] += b[j, i]",
    "n{0} = len(x) - {0}\n    for i in range(1, n{0}):\n        x[i] = y[i - 1] + y[i]",
    "for i in range(len(x)):\n        for j in range(len(y)):\n            x[i] += a[i, j] * y[j]",
)
SLICES = (
    "b[1:-1, 1:-1] = a[2:, 1:-1] + a[:-2, 1:-1] + {0}",
    "a[0, :] = b[1, :] * {0}",
    "x[1:] += y[:-1]",
)


def repeated(templates, count):
    lines = (templates[k % len(templates)].format(k) for k in range(count))
    return "def f(a, b, x, y):\n" + "".join(f"    {line}\n" for line in lines)


def temporaries(count):
    lines = ["t0 = x * 2.0", "t1 = y + 1.0"]
    lines += [f"t{k} = np.sqrt(t{k - 1}) + t{k - 2}" for k in range(2, count)]
    return repeated([*lines, f"return t{count - 1}"], count + 1)


def chain(depth, calls=1):
    """Each level has a loop, and calls the level below it `calls` times."""
    text = "@njit\ndef level0(x):\n    return x[0]\n"
    for k in range(1, depth + 1):
        below = " + ".join([f"level{k - 1}(x)"] * calls)
        text += f"@njit\ndef level{k}(x):\n    total = 0.0\n    for i in range(len(x)):\n"
        text += f"        total += x[i] * ({below})\n    return total\n"
    return text


@pytest.fixture
def spy(monkeypatch):
    """Replace a function by one that also appends its arguments to the returned list."""

    def install(owner, name):
        calls, original = [], getattr(owner, name)

        def recording(*args, **kwargs):
            calls.append(args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, recording)
        return calls

    return install


@pytest.fixture
def unverified(monkeypatch):
    """The verifier reads the whole function after every stage, which only tests pay for."""
    monkeypatch.setattr(stages, "VERIFYING", False)


def count_calls(action):
    """Return how many of the compiler's functions the action calls."""
    folder, calls = str(Path(pipeline.__file__).parent), 0

    def note(frame, event, _):
        nonlocal calls
        calls += event == "call" and frame.f_code.co_filename.startswith(folder)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(previous)
    return calls


@pytest.mark.parametrize(
    "write",
    [lambda count: repeated(NESTS, count), lambda count: repeated(SLICES, count)],
    ids=["nests", "slices"],
)
def test_a_function_ten_times_as_long(write, load_module, unverified):
    def work(count):
        kernel = njit(load_module(HEADER + write(count)).f)
        return count_calls(lambda: kernel.source(MATRIX, MATRIX, VECTOR, VECTOR))

    work(3)  # Imports and the solver's caches would count against the shorter function.
    assert work(30) <= 12 * work(3)


def test_each_temporary_is_converted_a_few_times(load_module, spy):
    converted = spy(statements, "convert")
    source = njit(load_module(HEADER + temporaries(40)).f).source(MATRIX, MATRIX, VECTOR, VECTOR)
    assert "t39[" in source and len(converted) <= 4 * 40


def product_and_sums(a, b, c, sums):
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    for j in range(c.shape[1]):
        for i in range(c.shape[0]):
            sums[j] += c[i, j]


def arguments():
    return MATRIX, MATRIX, np.zeros((40, 40)), np.zeros(40)


def test_a_schedule_is_lowered_once_and_few_queries_reach_isl(spy):
    lowered, queries = spy(finish, "insert_assumptions"), spy(solver, "is_satisfiable")
    solved, walks = spy(solver, "_has_points"), spy(walker, "_collect_effects")
    assert schedule_of(optimize(product_and_sums), *arguments())
    assert len(lowered) == 1
    assert len(solved) < len(queries) / 2
    assert len({tuple(block) for _, block in walks}) > 0.9 * len(walks)


def test_a_late_refusal_costs_only_the_candidate_that_caused_it(monkeypatch):
    def refuse(function, loop):
        raise UnsupportedError("no unrolling today", loop.span, "The test forbids it.")

    usual = schedule_of(optimize(product_and_sums, threads=False), *arguments())
    monkeypatch.setattr(finish.expansion, "unroll_loop", refuse)
    kernel = optimize(product_and_sums, threads=False)
    chosen = schedule_of(kernel, *arguments())
    assert any("unroll_by" in step for step in usual)
    assert chosen and not any("unroll_by" in step for step in chosen)
    check(kernel, arguments)


def test_a_callee_is_typed_once_for_all_its_callers_and_scheduled_once(load_module, spy):
    typed, planned = spy(oracle, "variable_types"), spy(scheduler, "plan_nest")
    assert load_module(HEADER + chain(5)).level5(np.ones(2)) == 32
    names = [dispatcher.py_func.__name__ for dispatcher, *_ in typed]
    assert sorted(names) == [f"level{k}" for k in range(6)]
    owners = {(schedule.function.node.name, root.line) for schedule, root, *_ in planned}
    # Every callee is inlined, and so never needs a schedule of its own.
    assert {name for name, _ in owners} == {"level5"} and len(planned) <= 2


@pytest.mark.parametrize(
    ("calls", "limit", "most"),
    [(1, "MAX_CALL_DEPTH", 3), (2, "MAX_CALL_TREE_LINES", 40)],
    ids=["chain", "diamond"],
)
def test_a_large_call_tree_is_not_read(calls, limit, most, load_module, spy, monkeypatch):
    monkeypatch.setattr(limits, limit, most)
    module, runs = load_module(HEADER + chain(4, calls)), spy(walker.Walker, "run_helper")
    assert module.level3(np.ones(1)) == calls**3 and runs
    runs.clear()
    assert module.level4(np.ones(1)) == calls**4 and not runs


SCALED = """
    GAIN = 2

    @njit
    def scaled(v):
        return v * GAIN

    def column_sums(table, sums):
        for j in range(table.shape[1]):
            for i in range(table.shape[0]):
                sums[j] += scaled(table[i, j]) // 4
"""


def test_remembered_types_are_those_of_the_code_that_is_called(load_module):
    module = load_module("    from ast_tools import njit\n" + SCALED)

    def make():
        return np.arange(90_000).reshape(300, 300), np.zeros(300)

    for gain in (2, 0.3):
        module.GAIN = gain
        for recompiles in (False, True):
            if recompiles:
                module.scaled.recompile()
            kernel = njit(module.column_sums)
            check(kernel, make, reference=numba.njit(module.column_sums))
            assert "scaled(" not in kernel.source(*make()).rpartition("else:")[2]


def test_planning_keeps_no_function_alive_and_restores_the_collector():
    def build():
        helper = njit(lambda v: 2 * v)

        def column_sums(table, sums):
            for j in range(table.shape[1]):
                for i in range(table.shape[0]):
                    sums[j] += helper(table[i, j])

        assert "rewritten" in njit(column_sums).source(MATRIX, VECTOR)
        return weakref.ref(column_sums), weakref.ref(helper)

    threshold, references = gc.get_threshold(), build()
    assert gc.get_threshold() == threshold
    for _ in range(3):
        gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("options", "is_scheduled_again"),
    [("", False), ("inline='always'", True), ("'void(f8[:, :], f8[:])'", True)],
)
def test_a_caller_schedules_only_a_callee_that_gains(options, is_scheduled_again, load_module):
    module = load_module(f"""
        from ast_tools import njit

        @njit({options})
        def column_sums(table, sums):
            for j in range(table.shape[1]):
                for i in range(table.shape[0]):
                    sums[j] += table[i, j]

        @njit
        def caller(table, sums):
            table[:] = 2 * sums
            column_sums(table, sums)
    """)
    source = module.caller.source(MATRIX, VECTOR)
    assert ("column_sums_optimized" in source) == is_scheduled_again
