"""Whether a float scan gets threads decides how it is grouped, so the choice must stay stable."""

import math

import numpy as np
import pytest

from ast_tools import optimize


def cast_in_the_first_pass(x, y):
    total = 0.0
    for i in range(len(x)):
        total += np.float64(x[int(x[i])])
        y[i] = math.exp(total) + x[i]


def roots_in_the_second_pass(x, y):
    total = 0.0
    for i in range(len(x)):
        total += math.exp(x[i])
        y[i] = math.sqrt(total) + math.sqrt(total + 1) + math.sqrt(x[i]) + math.floor(x[i])


def divisions_in_the_second_pass(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[int(x[i])]
        y[i] = total / x[i] / 3 / x[i]


@pytest.mark.parametrize(
    ("function", "gets_threads"),
    [
        (cast_in_the_first_pass, True),
        (roots_in_the_second_pass, False),
        (divisions_in_the_second_pass, False),
    ],
)
def test_a_single_instruction_counts_as_one_operation(function, gets_threads):
    source = optimize(reassociate=True)(function).source(np.ones(9), np.ones(9))
    assert ("run_may(" in str(source)) is gets_threads
