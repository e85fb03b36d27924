"""Random array code gives NumPy's answer in CPython, and Numba's when it is compiled."""

import os
import warnings
from random import getrandbits
from unittest.mock import patch

import numba
import numpy as np
import pytest
from array_support import in_loops, unscheduled
from fuzzing import arrays, loading
from fuzzing.dice import Dice
from fuzzing.trials import as_if_large
from support import FUZZ, assert_identical

from ast_tools.compiler.normalize.arrays import broadcasting

FIRST = int(os.environ.get("AST_TOOLS_FUZZ_SEED", getrandbits(32) if FUZZ else 0))
ODDITIES = ("overlapping", "same", "broadcasting", "column", "longer")
CALLS = [(6, None), (5, None), (2, None), (1, None), (0, None), *((5, odd) for odd in ODDITIES)]


def outcome(function, call):
    arguments, buffers = arrays.random_arguments(*call)
    try:
        result = function(*arguments)
    except ValueError:
        result = "It raised."
    return result, buffers


def try_seed(seed, folder, native=False):
    source = arrays.random_source(Dice(seed))
    plain = loading.subject(source, folder)
    kernel = in_loops(plain, backend="numba" if native else "python")
    reference = numba.njit(plain) if native else plain
    for call in CALLS:
        try:
            # Numba checks neither an index nor the shapes of an in-place operator.
            if _raises(plain, call) and native:
                continue
        except IndexError:
            continue
        want = outcome(reference, call)
        try:
            got = outcome(kernel, call)
            assert_identical(*(map(_unsigned, (got, want)) if not native else (got, want)))
        except Exception as error:
            raise AssertionError(f"seed {seed}, call {call}\n{source}") from error


def _raises(plain, call):
    return isinstance(outcome(plain, call)[0], str)


def _unsigned(value):
    """NumPy's sum of negative zeros is negative, and Numba's is not."""
    if isinstance(value, tuple | list):
        return list(map(_unsigned, value))
    return value if isinstance(value, str) else np.asarray(value) + 0.0


@pytest.mark.quick
@pytest.mark.parametrize("scheduled", [False, True])
def test_random_array_code_in_cpython(scheduled, tmp_path):
    count = (FUZZ // 16 or 2) if scheduled else (FUZZ // 2 or 25)
    with as_if_large(True, False) if scheduled else unscheduled():
        for seed in range(FIRST, FIRST + count):
            with patch.object(broadcasting, "is_wanted", lambda _, seed=seed: seed % 2 == 1):
                try_seed(seed + 10**6 * scheduled, tmp_path)


@pytest.mark.skipif(not FUZZ, reason="Numba takes seconds over each")
def test_random_array_code_compiled(tmp_path):
    with as_if_large(True, True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in range(FIRST, FIRST + max(FUZZ // 32, 1)):
            try_seed(seed, tmp_path, native=True)
