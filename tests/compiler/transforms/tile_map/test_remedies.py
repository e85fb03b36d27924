"""Each option or decorator that a refusal offers is pasted, and must give the plain answer."""

import math
import re

import numpy as np
import pytest
from idiomcases import agrees
from numba import types
from numba.extending import intrinsic
from support import check, floats, ints, refusal

import ast_tools
from ast_tools import Signal, jit, optimize, tile_map

NAMES = {name: getattr(ast_tools, name) for name in ast_tools.__all__ if name != "distribute"}
OPTION = re.compile(r"[Pp]ass (\w+=(?:\(.*?\)|\{.*?\}|\"\w+\"|\w+))[.,;:]")
MODULUS = 1009


def pasted(decorator, text):
    """A stack of decorators, from the top, for each offer in the text."""
    for option in OPTION.findall(text):
        given = re.sub(rf",? ?{option.partition('=')[0]}=(\(.*?\)|\w+)", "", decorator)
        yield [f"{given[:-1]}, {option})".replace("(, ", "(")]
    for added in re.findall(r"put @(.*?\)) below", text):
        yield [decorator, added]
    for option in re.findall(r"[Ll]eave out (\w+=True)", text):
        yield [decorator.replace(f", {option}", "")]
    if "use unroll_by" in text:
        yield ["unroll_by(4)"]


def stacked(stack):
    def decorate(function):
        for decorator in reversed(stack):
            function = eval(decorator, {**globals(), **NAMES})(function)
        return function

    return decorate


def members(targets, index):
    for i in range(len(index)):
        targets[0][index[i] ^ 1] = i


def all_members(targets, index):
    for i in range(len(index)):
        for k in range(len(targets)):
            targets[k][index[i] ^ 1] += i * targets[k][index[i] ^ 1]


def two_scatters(first, second, index):
    for i in range(len(index)):
        first[index[i] ^ 1] = i
        second[index[i] ^ 1] = i


def scatter_and_recurrence(out, x, index):
    for i in range(1, len(index)):
        out[index[i] ^ 1] = i
        x[i] += x[i - 1] // 2


def modular_sum(x):
    total = 0
    for value in x:
        total = (total + value * value) % MODULUS
    return total


def modular_product(x):
    total = 1
    for value in x:
        total = total * (abs(value) + 1) % 101
    return total


def divisors(x, out):
    for i in range(len(x)):
        out[i % 2] = math.gcd(out[i % 2], 6 * x[i])


def total_of(a):
    total = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j]
    return total


def wavefront(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 2):
            a[i, j] += a[i - 1, j + 2]


def mirrored(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += a[i - 1, a.shape[1] - 1 - j]


def four_back(x):
    for i in range(4, len(x)):
        x[i] += x[i - 4]


def two_sweeps(x, y):
    for i in range(len(x)):
        x[i] += 1
    for i in range(len(x) - 3):
        y[i] = x[i + 3]


def index():
    return np.arange(12)[::-1].copy()


def whole_floats():
    return (ints(5, 9).astype(float),)


CASES = [
    (members, "tile_map(2)", lambda: ((ints(12), 0.5), index()), 3),
    (all_members, "tile_map({'i': 2})", lambda: (tuple(ints(2, 12)), index()), 2),
    (two_scatters, "tile_map(2)", lambda: (*ints(2, 12), index()), 3),
    (two_scatters, "tile_map(2, independent=('first',))", lambda: (*ints(2, 12), index()), 3),
    (scatter_and_recurrence, "tile_map(2)", lambda: (*ints(2, 12), index()), 1),
    (modular_sum, "tile_map(2)", lambda: (ints(12),), 2),
    (modular_product, "tile_map(2)", lambda: (ints(12, low=-9, high=9),), 2),
    (divisors, "tile_map(2)", lambda: (ints(12), np.zeros(2, np.int64)), 2),
    (total_of, "tile_map({'i': 2}, exact=True)", whole_floats, 1),
    (total_of, "vectorize('j', lanes=4)", whole_floats, 1),
    (total_of, "unroll_by(2, 'i', jam=True)", whole_floats, 1),
    (wavefront, "tile({'i': 2, 'j': 2})", lambda: (ints(5, 9),), 1),
    (wavefront, "reorder('j', 'i')", lambda: (ints(5, 9),), 1),
    (wavefront, "unroll_by(2, 'i', jam=True)", lambda: (ints(5, 9),), 1),
    (mirrored, "tile({'i': 2, 'j': 2})", lambda: (ints(5, 9),), 0),
    (four_back, "vectorize('i', lanes=8)", lambda: (ints(21),), 1),
    (two_sweeps, "fuse('i')", lambda: tuple(ints(2, 12)), 1),
]


@pytest.mark.parametrize(("function", "decorator", "make", "count"), CASES)
def test_what_is_offered_works(function, decorator, make, count):
    text = refusal(jit(backend="python")(stacked([decorator])(function)), *make())
    offers = list(pasted(decorator, text.splitlines()[-1]))
    assert len(offers) == count, text
    for stack in offers:
        agrees(function, make, step=stacked(stack))


def test_the_offer_for_a_wait_works():
    def relay(out):
        ready = Signal()
        for i in range(2):
            if i:
                ready.wait()
                out[1] = out[0]
            else:
                out[0] = 7
                ready.set()

    offer = re.search(r"as in (.*\)),", refusal(tile_map(relay), ints(2)))[1]
    jit(backend="python")(stacked([offer])(relay))(out := ints(2))
    assert list(out) == [7, 7]


def test_the_offer_for_an_unreadable_helper_works():
    @intrinsic
    def doubled(typing_context, value):
        return types.int64(value), lambda context, builder, _, given: builder.add(*given * 2)

    def mapped(x):
        for i in range(len(x)):
            x[i] = doubled(x[i])

    offer = re.search(r"say so with `(.*?)`", refusal(tile_map(mapped), ints(9)))[1]
    exec(offer, {**NAMES, "doubled": doubled})
    check(tile_map(mapped), lambda: (ints(9),), reference=_twice)


def _twice(x):
    x *= 2


def test_the_offer_for_a_random_generator_works(load_module):
    text = """
        import numpy as np
        import ast_tools
        def drawn(seed, out):
            for index in range(len(out)):
                out[index] = {}
    """
    refused = refusal(tile_map(load_module(text.format("np.random.random()")).drawn), 1, floats(9))
    offer = re.search(r"Use (\S+ \S+\)),", refused)[1]
    agrees(load_module(text.format(offer)).drawn, lambda: (1, floats(9)))


def test_explain_ends_with_an_offer_that_works():
    arguments = lambda: (*ints(2, 12), index())  # noqa: E731
    told = jit(backend="python")(optimize(two_scatters)).explain(*arguments())
    assert "under `tile_map`" in told.suggestion
    agrees(two_scatters, arguments, step=stacked(next(pasted("tile_map()", told.suggestion))))
