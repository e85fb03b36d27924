"""A program written against release 82ea14f, with what `released_programs.py` does not have.

Floats hold small whole numbers, so that regrouping a sum changes nothing.
"""

import math
import operator

import numba
import numpy as np
from released_programs import flags, larger, values

import ast_tools as at
from ast_tools import Barrier, Blocks, Scan, Signal, inline, prange, section, unroll, unroll_by
from ast_tools.random import bits, fast_normal, fast_uniform, normal, uniform

DOUBLES = True
FLAGS = numba.typeof(flags(2))


@at.tile_map(Blocks(3), combine={"top": Scan(larger, -1.0)}, exact=True)
def scanned(x, out):
    top = 0.0
    for i in range(len(x)):
        top = larger(top, x[i])
        out[i] = top


@at.specialize("i", {"j": 4})
@at.cutoff("i", 1, short=[{"i": 2}], long={"j": 48})
def specialized(a):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += i * j


@at.jit
def marked(x):
    for i in unroll_by(range(len(x)), 2):
        for k in unroll(range(2)):
            if inline(DOUBLES):
                x[i] += 2 * k


def _declared():
    @at.effects(writes=("row",))
    def fill(row, value):  # No name imports it, so it is stored with its declaration.
        row[:] = value

    @at.tile_map
    def declared(table):
        for i in range(len(table)):
            fill(table[i], i)

    return declared


declared = _declared()


@at.jit
def drawn(out):
    for i in range(len(out)):
        out[i, 0] = bits(7, i) % np.uint64(64)
        out[i, 1] = uniform(7, i) + fast_uniform(7, i, 1)
        out[i, 2] = (normal(7, i) > 0) + 2 * (fast_normal(7, i) > 0)


@at.parallel_sections(run="must")
def met(x):
    alone, ready = Barrier(1), Signal()
    with section():
        alone.wait()
        ready.set(1)
    with section():
        ready.wait(1)
        got = x[1]
    return got


@at.vectorize("i", 4)
@at.jit(math="vector")
def vector_math(x, out):
    for i in range(len(x)):
        out[i] = math.exp(x[i]) > 100


@at.jit((FLAGS,))
def signed(a):
    count = 0
    for i in range(len(a)):
        count += a[i]
    return count


@at.optimize(threads=False)
def distance(a, b):
    above = np.arange(len(b) + 1).astype(np.int32)
    row = np.empty_like(above)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
        above, row = row, above
    return int(above[-1])


@at.vectorize("j", 4)
@at.vectorize("i", 4)
def crosswise(x, counts, kept):
    found = running = 0
    for i in range(len(x)):
        if x[i] > 5:
            kept[found] = x[i]
            found += 1
    for j in range(len(counts)):
        running += counts[j]
        counts[j] = running
    return found


@at.optimize(threads=False)
@at.jit(math="vector")
def in_order(x):
    total = 0.0
    for i in range(len(x)):
        total += math.exp(x[i] / 8)
    return int(total)


@at.optimize(threads=False)
def scratch(x):
    for i in range(len(x)):
        zeros = np.zeros(3)
        empty = np.empty(3)
        empty[:] = x[i]
        zeros += empty
        zeros[i % 3] = empty[i % 2] = 1.0
        x[i] = zeros.sum() + empty.sum()


@at.tile_map({"j": 2})
@at.tile_map({"i": 2})
def inspected(order, starts, x, y):
    for i in range(len(order)):
        if y[0] >= 0:
            x[order[order[i]]] = x[order[order[i]]] * 2 + i
    for j in range(len(starts) - 1):
        for k in range(starts[j], starts[j] + 2):
            y[k] = y[k] * 2 + j


@at.tile_map({"j": 1})
@at.tile_map({"i": 1})
def listed(rows, others, lists):
    for i in range(len(rows)):
        rows[i][0] = others[i][1]
    for j in range(len(lists)):
        lists[j][0] = j


def to_tune(x, out):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[j, i] = x[i, j]


@at.njit
def serial(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@at.njit(parallel=True)
def parallel(x, n):
    step = 12 // n
    for i in prange(len(x)):
        x[i] += step


@at.njit(parallel=True)
def left_to_numba(x, counts):
    for i in prange(len(x)):
        counts[int(x[i])] += 1
    root = total = 0.0
    for i in prange(len(x)):
        if x[i] > 0:
            root = np.sqrt(x[i])
        if x[i] > 1:
            total += root
    return total


@at.jit(math="vector")
@at.njit(fastmath={"contract"})
def with_math(x):
    return math.exp(x) > 100


@at.njit(["f8(f8)", "i8(i8)"], locals={"two": numba.int32}, nogil=True)
def eager(x):
    two = 2
    return two * x


@at.njit
def calling(x):
    return eager(x) + 1


def running_sum(x, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        out[i] = total


def rows():
    return numba.typed.List([values(3), -values(3)])


# For each kernel, a maker of its arguments.
CASES = {
    "scanned": lambda: (values(9)[::-1].copy(), values(9)),
    "specialized": lambda: (values(5, 3),),
    "marked": lambda: (values(5),),
    "declared": lambda: (values(4, 3),),
    "drawn": lambda: (values(5, 3),),
    "met": lambda: (values(3),),
    "vector_math": lambda: (values(19), values(19)),
    "signed": lambda: (flags(3),),
    "distance": lambda: (values(70, dtype=np.uint8), values(75, dtype=np.uint8) % 7),
    "crosswise": lambda: (values(19), values(11, dtype=np.int64), values(19)),
    "in_order": lambda: (values(99),),
    "scratch": lambda: (values(7),),
    "inspected": lambda: (np.arange(5)[::-1].copy(), np.array([0, 4, 2, 7]), values(5), values(7)),
    "listed": lambda: (
        rows(),
        rows(),
        numba.typed.List([numba.typed.List([5]), numba.typed.List([6])]),
    ),
}
# The same for the functions under `njit`.
JITTED = {
    "serial": lambda: (values(9),),
    "parallel": lambda: (values(9), 4),
    "left_to_numba": lambda: (values(9) % 2 * 4, values(5, dtype=np.int64)),
    "with_math": lambda: (5.0,),
    "eager": lambda: (3.0,),
    "calling": lambda: (3.0,),
}


def plain_values():
    """What holds no code of the user's."""
    folds = [kind(operator.add, 0) for kind in (at.Reduce, at.Overlap, Scan)]
    others = [Blocks(3), at.Concatenate(), at.Overwrite(), at.Packed(2)]
    markers = [at.fork, section, inline, unroll, unroll_by, at.macros.unroll_by, prange]
    types = [FLAGS, *map(numba.typeof, (at.Packed(2), Signal(), Barrier(1)))]
    return [*folds, *others, *markers, *types, at.pack, at.ops.conv, at.ops.pool, at.ops.from_onnx]
