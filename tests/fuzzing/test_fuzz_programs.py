"""A few of the random programs that `make fuzz` runs in bulk, and the fuzzer's own parts."""

import os
import signal
from collections import Counter

import pytest

from fuzzing.programs import oracle, writer
from fuzzing.programs.driver import Child, standalone_script
from fuzzing.programs.generator import random_program
from fuzzing.programs.modules import reference_module, users_module

SEEDS = (172, 306, 366, 397, 523, 613)
DOUBLING = """
@njit
def kernel(x):
    for i in range(len(x)):
        x[i] *= 2
    if x[0] > 0:
        raise ValueError("positive", len(x))
main = kernel
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_is_rewritten_and_agrees_with_numba(seed):
    program, _ = random_program(seed)
    tally = oracle.check(program)
    assert tally["calls"] >= 5
    assert tally["rewritten"]
    assert tally["rewritten with threads"] == ("parallel=True" in program.source)


def test_every_construct_is_written_into_some_program():
    used = sum((random_program(seed)[1] for seed in range(700)), Counter())
    tables = (writer.BLOCKS, writer.STATEMENTS, writer.FLOATS, writer.WHOLES, writer.TESTS)
    entries = [entry.__name__ for table in (*tables, writer.POSITIONS) for entry in table.entries]
    assert [name for name in entries if not used[name]] == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("len(x))\n", "len(x) + 1)\n", "the exception's arguments"),
        ("range(len(x))", "range(len(x) + 1)", "the buffer of `x` after ValueError"),
    ],
)
def test_the_oracle_sees_another_exception_and_a_write_past_the_end(old, new, complaint):
    calls = [{"x": oracle.Array("float64", (5,), ("integers", 1, 9))}]
    wrong = users_module(DOUBLING.replace(old, new))
    with pytest.raises(AssertionError, match=complaint):
        oracle.check(oracle.Program(wrong, reference_module(DOUBLING), calls))


def test_a_standalone_script_holds_the_same_program():
    program, script = random_program(SEEDS[0])[0], {"__name__": "script"}
    exec(standalone_script(SEEDS[0], "a complaint\nof two lines"), script)
    assert (script["SOURCE"], script["REFERENCE"], script["CALLS"]) == program[:3]


@pytest.mark.skipif(os.name != "posix", reason="the driver needs process groups")
def test_the_death_of_the_child_fails_one_seed(monkeypatch):
    child = Child(timeout=120)
    receive = child._receive

    def killing_after_the_reference():
        if (reply := receive()) == "reference done":
            os.kill(child.process.pid, signal.SIGKILL)
        return reply

    monkeypatch.setattr(child, "_receive", killing_after_the_reference)
    try:
        report = child.check(SEEDS[1])
        assert (report.verdict, report.text) == ("failed", "The process died with status -9.")
        assert child.process is None  # The next seed gets a new one.
    finally:
        child.stop()
