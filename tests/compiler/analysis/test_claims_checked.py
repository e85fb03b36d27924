"""Under `AST_TOOLS_VERIFY=1`, as in these tests, compiled code checks what the compiler proved."""

import numba
import numpy as np
import pytest

from ast_tools import tile, vectorize
from ast_tools.backend import fingerprint
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.edits.bounds import Prover
from ast_tools.runtime.checks import nonnegative
from ast_tools.runtime.scalars import assume
from ast_tools.runtime.vectors import lanes


def shifted(x, out):
    for j in range(len(x)):
        out[j] = x[j - 1]


def test_a_false_assumption_raises_and_is_named(monkeypatch):
    monkeypatch.setattr(Prover, "implies", lambda *_: True)
    kernel, arguments = tile({"j": 4})(shifted), (np.ones(9), np.ones(9))
    assert "assume(j >= 1)\n" in kernel.source(*arguments).replace("j_inner", "j")
    with pytest.raises(AssertionError, match=r"`j\w* >= 1`, at line \d+ of `shifted`"):
        kernel(*arguments)


def test_a_vector_access_that_should_count_from_the_end_raises_and_is_named(monkeypatch):
    monkeypatch.setattr(Nest, "is_nonnegative", lambda *_: True)
    kernel, arguments = vectorize("j", 4)(shifted), (np.ones(9), np.ones(9))
    assert "nonnegative" not in kernel.source(*arguments)
    with pytest.raises(AssertionError, match=r"no lane of `x\[j - 1\]` has a negative index"):
        kernel(*arguments)


def test_only_active_lanes_are_checked():
    @numba.njit
    def check_one(which, first, low, high):
        lane = lanes(0, 4)
        active = (lane >= low) & (lane < high)
        if which == 0:
            nonnegative((-1, lanes(first, 4)), "rising", active)
        elif which == 1:
            nonnegative(lanes(first, 4, -1), "falling", active)
        else:
            nonnegative(lanes(first, 4), "packed", active, True)

    def passes(*arguments):
        try:
            check_one(*arguments)
        except AssertionError:
            return False
        return True

    for first in range(-4, 5):
        for low, high in (0, 4), (1, 3), (3, 4), (2, 2):
            active = range(low, high)
            signs = [all(first + step * lane >= 0 for lane in active) for step in (1, -1, 0)]
            assert [passes(which, first, low, high) for which in range(3)] == signs


def test_an_assumption_written_by_hand_is_checked():
    with pytest.raises(AssertionError, match="an assumption does not hold"):
        numba.njit(lambda n: assume(n > 0))(0)


def test_the_cache_tells_checked_code_from_unchecked(monkeypatch):
    checked = fingerprint.installation.__wrapped__()
    monkeypatch.setattr(fingerprint, "VERIFYING", False)
    assert fingerprint.installation.__wrapped__() != checked
