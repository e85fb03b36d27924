import numpy as np
import pytest
from loop_cases import agrees, headers
from support import check, floats, refusal

from ast_tools import unswap

RUNS = [lambda t=t: (floats(9), floats(9, seed=1), floats(9, seed=2), t) for t in range(-1, 8)]


def heat(u, v, w, steps):
    for t in range(1, steps):
        for i in range(1, len(u)):
            v[i] = u[i - 1] + t * u[i]
        u, v = v, u
    return u


def through_a_third_name(u, v, w, steps):
    for _ in range(steps):
        v[1:] = u[:-1] + 1
        spare = u
        u = v
        v = spare
    return u, v


def wave(u, v, w, steps):
    for _ in range(steps):
        for i in range(1, len(u)):
            w[i] = 2 * v[i - 1] - u[i]
        u, v, w = v, w, u
    return v


@pytest.mark.quick
@pytest.mark.parametrize("function", [heat, through_a_third_name, wave])
@pytest.mark.parametrize("least_bytes", [0, 1000])
def test_any_number_of_steps(function, least_bytes):
    name = "t" if function is heat else "_"
    agrees(unswap(name, least_bytes=least_bytes)(function), *RUNS)


def test_the_rest_runs_as_written():
    found = headers(unswap("t")(heat), *RUNS[-1]())
    assert found[0] == "for t_cycle in range(t_cycles):"
    assert found[3] == "for t in range(2 * t_cycles + 1, steps):"


def test_refusals():
    def no_swap(u, v, w, steps):
        for _ in range(steps):
            v[0] += u[0]
            u = v

    def spare_is_read(u, v, w, steps):
        for _ in range(steps):
            v[0] += w[0]
            w = u
            u = v
            v = w

    for function in (no_swap, spare_is_read):
        assert "swapping arrays" in refusal(unswap("_")(function), *RUNS[-1]())
    mixed = floats(9), floats(18)[::2], floats(9), 3
    assert "of one type" in refusal(unswap("t")(heat), *mixed)
    with pytest.raises(ValueError, match="least_bytes"):
        unswap("t", least_bytes=-1)


def test_a_variable_keeps_its_type_from_turn_to_turn():
    def traced(u, v, out):
        last = 0.0
        for t in range(len(out)):
            out[t] = last * u[3]
            last = v[5]
            u, v = v, u

    grids = (floats(9, dtype=np.float32, seed=seed) for seed in (0, 1))
    check(unswap("t")(traced), lambda grids=(*grids,): (*grids, np.zeros(7)))
