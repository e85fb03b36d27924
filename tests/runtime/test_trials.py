"""Trials pick a form by the clock. Here the forms sleep, for times that no noise could confuse."""

import ctypes

import numba
import numpy as np
import pytest
from numba import prange
from support import check, floats, notes_of

from ast_tools import cutoff, jit, njit, optimize, tile_map, vectorize
from ast_tools.runtime.trials import end_trial, start_trial

WORK = 10**6
usleep = ctypes.CDLL(None).usleep
usleep.argtypes, usleep.restype = [ctypes.c_uint], ctypes.c_int


def new_site():
    @numba.njit
    def site(rate, length, rewritten, plain):
        is_plain, trial = start_trial(WORK, (rate, rate), length)
        if (pause := plain if is_plain else rewritten) < 0:
            raise ValueError
        if pause:
            usleep(pause)
        end_trial(trial)
        return is_plain

    return site


def test_the_faster_form_is_kept_for_each_class_of_sizes():
    site = new_site()
    short = [site(1e6, 3, 20_000, 0) for _ in range(20)]
    long = [site(1e6, 3000, 0, 20_000) for _ in range(20)]
    assert short == [False] * 3 + [True] * 17
    assert long == [False] * 3 + [True] + [False] * 16
    assert site(1e6, 3, 0, 0) and not site(1e6, 3001, 0, 0)


def test_a_clear_winner_never_pays_for_a_trial():
    site = new_site()
    assert not any(site(1e-6, 100, 0, 0) for _ in range(3000))


def test_the_choice_follows_a_change_of_conditions():
    site = new_site()
    assert [site(1e6, 9, 20_000, 0) for _ in range(8)][-1]
    assert not [site(1e6, 9, 0, 2000) for _ in range(60)][-1]


def test_calls_that_raise_do_not_leave_the_rival_running():
    site, raised = new_site(), 0
    for _ in range(30):
        try:
            site(1e6, 9, 0, -1)
        except ValueError:
            raised += 1
    assert 0 < raised <= 6


def scale(a, out):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[j] += 2 * a[i, j]


def total(x):
    result = 0.0
    for i in prange(len(x)):
        result += x[i]
    return result


@pytest.mark.quick
def test_both_forms_give_the_answer():
    kernel = vectorize("j", 8)(cutoff("i", 1, rates=(1e6, 1e6))(scale))
    check(kernel, *[lambda: (floats(300, 70), np.zeros(70))] * 8)
    assert "start_trial(" in kernel.source()
    assert any(
        "timing has found" in note.text for note in notes_of(kernel, floats(2, 2), floats(2))
    )


def test_no_clock_chooses_between_forms_that_round_differently():
    timed = cutoff("i", 1, rates=(1, 1))
    regrouped = tile_map(timed(total)), vectorize("i", reassociate=True)(timed(total))
    for kernel in (*regrouped, optimize(reassociate=True)(total), njit(parallel=True)(total)):
        assert "start_trial" not in kernel.source(floats(9))
    arguments = floats(2, 2), floats(2)
    assert "start_trial" in optimize(scale).source(*arguments)
    assert "start_trial" not in jit(fastmath=True)(optimize(scale)).source(*arguments)
    assert "start_trial" not in jit(fastmath=True)(tile_map(timed(scale))).source(*arguments)


def test_bad_rates():
    with pytest.raises(TypeError, match="two numbers"):
        cutoff("i", 1, rates=3)
    with pytest.raises(ValueError, match="positive and finite"):
        cutoff("i", 1, rates=(1, 0))
