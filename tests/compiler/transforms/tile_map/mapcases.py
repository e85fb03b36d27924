"""Turning a decorated loop into a test of it against the untransformed function."""

import os

import numba
import numpy as np
from support import FUZZ, assert_identical, check, notes_of, outcome, plain_njit, refusal

from ast_tools import TransformError, jit

SMALL = (0, 1, 2, 37, 130)
LARGE = 20_011  # enough work to be launched on threads
ALL_NATIVE = bool(FUZZ or os.environ.get("AST_TOOLS_TEST_ALL_NATIVE"))


def zeros(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


def notes(kernel, args, topic):
    found = notes_of(kernel, *args)
    return [note.text for note in found if note.topic == topic]


def runs(*makers, says=(), native=False, close=False, warns=0, serial=0, sizes=None):
    """A test that the kernel gives the plain answer on the arguments that each maker gives.

    Makers take a size. `says` are phrases of the combinators' notes, and `serial` counts the loops
    that stay serial. Unless `native`, both sides run in CPython, which spares two compilations;
    `make fuzz` runs them all natively.
    """

    def make_test(kernel):
        def test():
            compiled = native or ALL_NATIVE
            subject = kernel if compiled else jit(backend="python")(kernel)
            # Numba itself has no `reversed`.
            has_reference = compiled and "reversed" not in kernel.py_func.__code__.co_names
            reference = plain_njit(kernel.py_func) if has_reference else kernel.py_func
            chosen = sizes or (*SMALL, *[LARGE] * compiled)
            calls = [lambda make=make, n=n: make(n) for make in makers for n in chosen]
            with np.errstate(all="ignore"):
                check(subject, *calls, close=close, warns=warns, reference=reference)
            if compiled and not warns:
                _check_thread_counts(subject, calls[-1])
            told = " ".join(notes(subject, calls[-1](), "combinator"))
            assert all(phrase in told for phrase in ([says] if isinstance(says, str) else says))
            passed_over = notes(subject, calls[-1](), "passed over")
            assert len(passed_over) == serial, passed_over

        return test

    return make_test


def _check_thread_counts(kernel, make):
    most, results = numba.get_num_threads(), []
    try:
        for count in sorted({1, min(2, most), most}):
            numba.set_num_threads(count)
            results.append(outcome(kernel, make()))
    finally:
        numba.set_num_threads(most)
    for result in results[1:]:
        assert_identical(result, results[0])


def refused(make, *phrases, kind=TransformError):
    """A test that the kernel is refused, with the user's line and each of these phrases."""

    def make_test(kernel):
        def test():
            text = refusal(kernel, *make(9), kind=kind)
            assert "^" in text and os.path.basename(kernel.py_func.__code__.co_filename) in text
            assert all(phrase in text for phrase in phrases), text

        return test

    return make_test
