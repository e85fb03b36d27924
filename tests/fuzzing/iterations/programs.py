"""The module of a seed, and the arguments of its function `kernel`."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fuzzing.dice import Dice
from fuzzing.iterations.scope import Module, Scope

HEADER = """\
import math
from collections import namedtuple

import numpy as np
from numba import njit, prange

Point = namedtuple("Point", "x y tag")
WEIGHTS = (0.25, -1.5, 3.0)
TABLE = np.array([0.5, -1.0, 0.1, 2.0, 0.0])
STEPS = np.array([2, 0, -1, 3])
GRID = np.arange(9.0).reshape(3, 3) / 7
"""
PARAMETERS = "a, m, columns, long, k, z, c, w, f, out, rows, count, zout, total, digest"
_DIGESTS = {
    "real": "{0}",
    "whole": "{0}",
    "test": "{0}",
    "complex": "{0}.real - {0}.imag",
    "triple": "{0}[0] + {0}[1] - {0}[2]",
    "point": "{0}.x - {0}.y + {0}.tag",
    "nest": "{0}[0] + {0}[1][0] - {0}[1][1]",
}


class Program(NamedTuple):
    source: str
    used: Counter  # the constructs in it


def random_program(seed):
    module = Module(Dice(seed))
    s = Scope(module)
    s.indent = 2
    s.define("real", "a[i]")
    s.define("whole", "k[i]")
    s.matrices += [("GRID", "3", False)] * s.chance(20)
    s.statements(3, 4, 5, 7)
    # Everything that the iteration has computed reaches the output.
    terms = [_DIGESTS[kind].format(x) for kind, names in s.variables.items() for x in names]
    for term in terms + [f"{x[0]}[0, -1] + {x[0]}[1, 1]" for x in s.matrices]:
        s.say(f"digest[i] += {term}")
    for vector in s.vectors:
        s.say(
            f"for at in range({vector.length}):", f"    digest[i] += {vector.text}[at] * (at + 1)"
        )
    prelude = [f"    {line}" for line in module.prelude]
    kernel = [f"def kernel({PARAMETERS}):", *prelude, "    for i in range(len(a)):", *s.lines]
    source = "\n\n\n".join([HEADER.rstrip(), *module.definitions, "\n".join(kernel)])
    return Program(source + "\n", module.used)


def arguments(n, is_odd=False, overlaps=False):
    """Return the arguments for `n` iterations. Odd ones hold zeros, infinities and NaNs."""
    random = np.random.default_rng(n)

    def reals(*shape):
        values = random.normal(size=shape)
        if is_odd:
            rare = random.choice([0.0, -0.0, 3.0, 1.0, np.inf, np.nan, 1e300], shape)
            values = np.where(random.random(shape) < 0.1, rare, values)
        return values

    with np.errstate(all="ignore"):
        inputs = reals(n), reals(n, 5), reals(5, n), reals(n + 5), random.integers(-6, 9, n)
        z, zout = (reals(2 * n).view(complex) for _ in range(2))
        outputs = reals(n).astype("f4"), reals(n), reals(n, 5), random.integers(0, 4, n), zout
    if overlaps:  # `out` lies in `long`, and `rows` is `m`.
        outputs = outputs[0], inputs[3][2 : n + 2], inputs[1], *outputs[3:]
    return [*inputs, z, 0.7, 2 + n % 4, *outputs, np.zeros(5), np.zeros(n)]
