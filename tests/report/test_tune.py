"""`tune` and `Kernel.loops`. No test depends on a real timing."""

import numpy as np
import pytest
from support import assert_identical, floats, ints

import ast_tools
from ast_tools import jit, njit, optimize, tile, tune
from ast_tools.backend import cache
from ast_tools.compiler.schedule.alternatives import Alternatives
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.report.measure import autotuner


def column_sums(a, out):
    for j in range(a.shape[1]):
        for i in range(len(a)):
            out[j] += a[i, j]


def sparse(starts, columns, x, out):
    seen = 0
    for i in range(len(out)):
        for at in range(starts[i], starts[i + 1]):
            out[i] += x[columns[at]]
        seen += 1
    return seen


def decorated(printed, function):
    for line in reversed(printed.splitlines()[1:]):
        name = line[1:].partition("(")[0]
        function = eval(line[1:], {name: getattr(ast_tools, name)})(function)
    return function


def test_the_winner_is_printed_returned_and_remembered(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path))
    timed = []

    def first_wins(self, kernel, rival):
        timed.append(kernel)
        self.end = 0
        return 2.0

    monkeypatch.setattr(autotuner._Tuner, "gain", first_wins)
    a, out = floats(70, 130), floats(130)
    before, want = out.copy(), out.copy()
    kernel = tune(column_sums, a, out=out, seconds=1000)
    printed = capsys.readouterr().out
    assert kernel is timed[0] and "2.0" in printed
    assert_identical(out, before)
    kernel(a, out), column_sums(a, want)
    assert_identical(out, want)
    assert decorated(printed, column_sums)._steps == kernel._steps

    timed.clear()
    assert tune(column_sums, a, out=out)._steps == kernel._steps and not timed
    name = autotuner._Tuner(jit(column_sums), (a,), {"out": out}, 0).cache_key()
    for damaged in b"[('Tile', ((('nowhere', 4),),))]", b"\xff[(", b"[('Unheard', ())]", b"7":
        cache.write(name, damaged)
        assert autotuner._Tuner(jit(column_sums), (a,), {"out": out}, 0).load(name) is None


def test_an_exception_is_passed_on_and_the_arguments_are_untouched():
    def failing(x):
        x[0] = 99
        raise ValueError("no luck")

    x = np.zeros(3)
    with pytest.raises(ValueError, match="no luck"):
        tune(failing, x)
    assert not x.any()


@pytest.mark.parametrize(
    ("seconds", "error"), [(0, ValueError), (np.nan, ValueError), ("1", TypeError)]
)
def test_bad_seconds(seconds, error):
    with pytest.raises(error, match="seconds must"):
        tune(column_sums, floats(2, 2), floats(2), seconds=seconds)


def test_missing_arguments_are_named():
    with pytest.raises(TypeError, match="tune passes all.*'out'"):
        tune(column_sums, floats(2, 2))


def test_a_regrouped_sum_has_no_alternatives():
    def norms(a, out):
        for i in range(len(a)):
            for k in range(a.shape[1]):
                out[i] += a[i, k] * a[i, k]

    function = jit(norms)._specialise((floats(2, 2), floats(2)), {}).build_ir()
    options = Alternatives(function, Optimize(reassociate=True), (("i", 9), ("k", 900)))
    assert any("reassociate" in str(step) for step in options.first[1])
    assert not [*options.ranked(), *options.nearby(options.first)]
    exact = Alternatives(function, Optimize(), (("i", 9), ("k", 900)))
    others = [step for _, steps in [*exact.ranked(), *exact.nearby(exact.first)] for step in steps]
    assert others and not any("reassociate" in str(step) for step in others)


@pytest.mark.quick
@pytest.mark.parametrize("decorator", [jit, njit, optimize])
def test_loops_are_measured_on_the_arguments(decorator):
    j, i = decorator(column_sums).loops(np.asfortranarray(floats(5, 7)), floats(7))
    assert (j.name, j.parent, j.depth, j.trips, j.independent) == ("j", None, 0, 7, True)
    assert (i.name, i.parent, i.depth, i.trips, i.independent) == ("i", "j", 1, 5, False)
    assert i.bounds == ("0", "len(a)", "1")
    assert {walk.array: walk.stride for walk in j.accesses} == {"a": 5, "out": 1}
    assert {walk.array: walk.stride for walk in i.accesses} == {"a": 1, "out": 0}


def test_loops_say_what_data_decides():
    i, at = jit(sparse).loops(ints(4), ints(9), floats(9), floats(3))
    assert (i.trips, at.trips, i.carries) == (3, None, {"seen": "+"})
    strides = {walk.text: walk.stride for walk in at.accesses}
    assert strides == {"columns[at]": 1, "x[columns[at]]": None, "out[i]": 0}


def test_loops_are_those_that_the_steps_leave():
    loops = tile({"j": 4})(column_sums).loops(floats(5, 10), floats(10))
    assert [(x.name, x.trips) for x in loops] == [("j_outer", 3), ("j_inner", 4), ("i", 5)]
