"""Comparing a kernel with its untransformed function, and its source with a golden file."""

import functools
import os
import re
import warnings
from pathlib import Path
from random import Random

import numba
import numpy as np
import pytest

from ast_tools import GuardWarning, TransformError
from ast_tools.report.views.notes import render

GOLDEN = Path(__file__).parent / "golden"
_RATES = re.compile(r"\(\d+\.\d+, \d+\.\d+\)")  # A trial's predictions depend on the CPU.
FUZZ = int(os.environ.get("AST_TOOLS_FUZZ", "0"))  # `make fuzz` sets how many stacks to try


def sampled(cases, count, always=()):
    """A seeded few of these cases with those that are `always` run; under `make fuzz`, them all."""
    cases = list(cases)
    chosen = [*always, *Random(0).sample(cases, count)]
    return [case for case in cases if FUZZ or case in chosen]


def ints(*shape, low=-100, high=100, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def floats(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def outcome(function, args):
    """All that a caller can see: the result and the arguments afterwards, or the exception."""
    try:
        return function(*args), args
    except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
        return type(error), error.args


def assert_identical(got, want, close=False):
    """The same types and bits, any NaN equalling any NaN; with `close`, floats may be regrouped."""
    if isinstance(want, tuple | list | numba.typed.List):
        assert type(got) is type(want) and len(got) == len(want), (got, want)
        for mine, theirs in zip(got, want, strict=True):
            assert_identical(mine, theirs, close)
        return
    if not isinstance(want, int | float | complex) and not hasattr(want, "__array__"):
        assert got == want
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if close and want.dtype.kind in "fc":
        tolerance = np.finfo(want.dtype).eps ** 0.6
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
        return
    np.testing.assert_array_equal(got, want)
    if want.dtype.kind == "f":
        assert (np.isnan(want) | (np.signbit(got) == np.signbit(want))).all(), "a zero's sign"


@functools.cache
def plain_njit(function):
    """Tests of one function share its reference, which nothing calls through a C pointer."""
    return numba.njit(function, no_cfunc_wrapper=True)


def schedule_of(kernel, *args):
    """The steps that `optimize` chose. `explain()` lists them too, and compiles again to do so."""
    return kernel._specialise(args, {}).rewritten.schedule


def notes_of(kernel, *args):
    """The notes of `explain()`, except those on machine code, for which it compiles again."""
    return [render(decision) for decision in kernel._select_rewrite(args, {}).rewritten.decisions]


def chose(step, kernel, *args):
    return any(chosen.startswith(step) for chosen in schedule_of(kernel, *args))


def check(kernel, *makers, close=False, warns=0, reference=None):
    """Assert that the kernel does what plain `njit` does, on the arguments that each maker gives.

    Each call must issue exactly `warns` guard warnings. Pass `reference` for a function that
    `njit` cannot compile as it stands, having macros or plain helpers.
    """
    reference = reference or plain_njit(kernel.py_func)
    for make in makers:
        want = outcome(reference, make())
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            got = outcome(kernel, make())
        assert_identical(got, want, close)
        assert sum(issubclass(w.category, GuardWarning) for w in caught) == warns


def refusal(kernel, *args, kind=TransformError):
    """The text of the error with which the kernel refuses these arguments."""
    with pytest.raises(kind) as raised:
        kernel(*args)
    return str(raised.value)


def assert_golden(name, text):
    """Compare with tests/golden/NAME.txt. AST_TOOLS_UPDATE_GOLDEN=1 writes that file instead."""
    path = GOLDEN / f"{name}.txt"
    text = _RATES.sub("(RATE, RATE)", text) if "start_trial" in text else text
    if os.environ.get("AST_TOOLS_UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
