"""A `while` that only counts becomes a `for`, and leaves its counter as the `while` would."""

import pytest
from support import check, chose, floats, sampled

from ast_tools import optimize, unroll_by

TEMPLATE = """
    def f(x, start, stop):
        k = start
        total = 0.0
        while {test}:
            {before}
            k {step}
            {after}
        else:
            total += 100
        return k, total
"""
ADD, LEAVE = "total += x[k % 7]", "if x[k % 7] > 1: break"
COUNTED = [
    (test, step, before, after)
    for test, step in (
        ("k < stop", "+= 1"), ("k <= stop", "+= 3"), ("stop < k", "-= 1"), ("k >= stop", "= k - 2"),
    )
    for before, after in ((ADD, "pass"), ("pass", ADD))
]  # fmt: skip
RANGES = [lambda a=a: (floats(7), *a) for a in ((0, 10), (10, 0), (4, 4), (-3, 9), (9, -3))]


def build(load_module, test, step, before, after):
    return load_module(TEMPLATE.format(test=test, step=step, before=before, after=after)).f


@pytest.mark.parametrize("case", sampled(COUNTED, 4))
def test_a_step_can_name_the_loop(case, load_module):
    kernel = unroll_by(2, "k")(build(load_module, *case))
    check(kernel, *RANGES)
    assert "while" not in kernel.source()


@pytest.mark.parametrize("test", ["k < stop", "k <= len(x)"])
def test_a_loop_may_break_if_its_range_has_a_length(test, load_module):
    text = TEMPLATE.replace("= start", "= 0").format(
        test=test, step="+= 1", before=LEAVE, after=ADD
    )
    kernel = unroll_by(2, "k")(load_module(text).f)
    check(kernel, *RANGES)
    assert "while" not in kernel.source()


@pytest.mark.parametrize(
    "case",
    [
        ("k < stop", "+= 1", ADD, "stop -= 1"),
        ("k < stop", "+= 1", ADD, "k += int(x[k % 7] > 0)"),
        ("k < stop", "+= 1", ADD, LEAVE),
        ("k <= stop", "+= 1", LEAVE, ADD),  # `stop` may be the largest integer
    ],
)
def test_other_loops_stay_as_they_are(case, load_module):
    kernel = optimize(build(load_module, *case))
    check(kernel, *RANGES)
    assert "while" in kernel.source()


def test_it_gets_the_schedule_of_a_for():
    def product(a, b, c):
        for i in range(len(a)):
            for j in range(b.shape[1]):
                k = 0
                while k < len(b):
                    c[i, j] += a[i, k] * b[k, j]
                    k += 1

    kernel = optimize(product)
    check(kernel, lambda: (floats(31, 40), floats(40, 53), floats(31, 53)))
    assert chose("vectorize", kernel, *[floats(2, 2)] * 3)
