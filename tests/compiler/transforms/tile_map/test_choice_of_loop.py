"""Which loop a `tile_map` that names none takes."""

import pytest
from support import check, floats, ints

from ast_tools import DependenceError, tile_map, vectorize


def test_a_time_loop_that_only_adds_stays_serial():
    @tile_map(16)
    def drift(position, speed, steps):
        for _ in range(steps):
            for i in range(len(position)):
                position[i] += 0.1 * speed[i]

    check(drift, lambda: (floats(1001), floats(1001, seed=1), 300))
    assert "i_outer" in drift.source()


def test_the_refusal_speaks_of_the_sweep_and_not_of_the_time_loop():
    @tile_map
    def smooth(x, steps):
        for _ in range(steps):
            for i in range(1, len(x)):
                x[i] += 0.5 * x[i - 1]

    with pytest.raises(DependenceError, match="Iteration i=2 reads x\\[1\\]"):
        smooth(floats(9), 2)


def test_lanes_add_to_one_element_under_a_condition():
    @vectorize("j", 4)
    def positives(a, totals):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] > 0:
                    totals[i] += a[i, j]

    check(positives, lambda: (ints(9, 11), ints(9)), lambda: (-abs(ints(3, 5)), ints(3)))
