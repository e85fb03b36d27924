"""The forms of loops, nests and indices that people write."""

import numba
import numpy as np
from mapcases import refused, runs, zeros
from support import floats, ints

from ast_tools import Blocks, DependenceError, tile_map


@runs(lambda n: (ints(n), ints(n + 9), zeros(n), np.zeros(n), -7), native=True)
@tile_map(16)
def test_indices_and_steps(x, y, out, ramp, step):
    total = 0
    for i, (a, b) in enumerate(zip(x, y)):  # noqa: B905 (Numba has no `strict`)
        rank = i
        rank += 1
        out[i] = x[-i] * rank + a - b
        ramp[i] = -i
    for i in range(2, len(x), 3):
        out[i] += i
    for j in range(len(x) - 1, 10, step):
        total += out[j]
    return total


@runs(lambda n: (ints(n), zeros(n), np.int32(n), np.uint64(n)), native=True)
@tile_map(16)
def test_narrow_and_unsigned_bounds(x, out, small, unsigned):
    i, total = np.int32(0), 0
    for i in range(small):
        out[i] = x[i] + i
    for j in range(unsigned):
        out[j] += 1
        total += x[j]
    return total, np.array([i])


@runs(lambda n: (ints(n, 3), zeros(n, 3), zeros(n + 1)))
@tile_map(4)
def test_other_iterables(a, out, sums):
    for i, j in np.ndindex(a.shape):
        out[i, j] = a[i, j] + i
    for index in np.ndindex(*a.shape):
        out[index] += a[index]
    for source, target in zip(a, out):  # noqa: B905
        target += source
    for k, row in enumerate(a, 1):
        sums[k] = row.sum()
    for p in numba.prange(len(a)):
        sums[p] += 1
    for v in a.ravel():
        sums[0] += v


@runs(lambda n: (floats(7, n, dtype=np.float32).T[::2, ::-1],), native=True)
@tile_map(16)
def test_sums_inside_a_tile_are_exact(table):
    sums = np.empty(table.shape[0], np.float32)
    for i in range(table.shape[0]):
        total = np.float32(0)
        for j in range(table.shape[1]):
            total += table[i, j]
        sums[i] = total
    return sums


@runs(
    lambda n: (floats(n), np.zeros((n, n)), np.zeros(n)),
    sizes=(0, 1, 2, 37),
    says="`d`: Concatenate",
)
@tile_map(4, run="serial")
def test_triangular_and_imperfect(x, d, out):
    for i in range(len(x)):
        total = 0.0
        for j in range(i):
            d[i, j] = d[j, i] = abs(x[i] - x[j])
            total += d[i, j]
        d[i, i] = -1
        out[i] = total


@runs(lambda n: (ints(n, 5), ints(5, 7), zeros(n, 7)), sizes=(0, 1, 11))
@tile_map({"i": 4, "j": Blocks(3)})
def test_two_loops_split_at_once(a, b, c):
    for i in range(len(a)):
        row = a[i]
        for j in range(b.shape[1]):
            total = 0
            for k in range(len(b)):
                total += row[k] * b[k, j]
            c[i, j] = total


@runs(
    lambda n: (floats(n * 12), np.zeros(n * 12), np.zeros(n * 12), n, 3, 4),
    says=("`out`: Concatenate", "`turned`: Concatenate"),
)
@tile_map(4)
def test_flattened_indices(x, out, turned, n, m, p):
    for i in range(n):
        for j in range(m):
            for k in range(p):
                out[(i * m + j) * p + k] += x[i * m * p + j * p + k]
            turned[j * n + i] = x[i * m + j]


@runs(
    lambda n: (zeros(n, 5), zeros(n, 5, 2), ints(n), zeros(n), -3),
    says=("`grid`: Concatenate", "`cube`: Concatenate", "`rolled`: Concatenate"),
)
@tile_map(4)
def test_indices_by_division(grid, cube, x, rolled, shift):
    n, m, p = cube.shape
    for k in range(n * m):
        grid[k // m, k % m] += k
    for k in range(n * m * p):
        i, rest = divmod(k, m * p)
        cube[i, rest // p, rest % p] = k
    for i in range(len(x)):
        rolled[(i + shift) % len(x)] = x[i]


@refused(lambda n: (zeros(3), 3, n), "out[")
@tile_map
def test_a_remainder_that_repeats(out, m, n):
    for k in range(n):
        out[k % m] = out[k % m] * 2 + k


@runs(lambda n: (ints(n), zeros(n), 8), says="`out`: Concatenate")
@tile_map(2)
def test_hand_blocked_loops(x, out, size):
    n = len(x)
    for start in range(0, n, size):
        for i in range(start, min(start + size, n)):
            out[i] = 3 * out[i] + x[i]
    for block in range((n + size - 1) // size):
        for i in range(block * size, min((block + 1) * size, n)):
            out[i] = 3 * out[i] + block
    for start in range(0, n, size):
        chunk = out[start : start + size]
        for j in range(len(chunk)):
            chunk[j] = 3 * chunk[j] + j
    for block in range(n // size):
        out[block * size : (block + 1) * size] = out[block * size : (block + 1) * size] * 3 + 1
    for thread in range(3):
        for i in range(thread, n, 3):
            out[i] = 3 * out[i] + thread


@runs(lambda n: (ints(n), zeros(n)), says="`out`: Concatenate")
@tile_map(1)
def test_even_shares(x, out):
    n = len(x)
    size = (n + 3) // 4
    for t in range(4):
        stop = min((t + 1) * size, n)
        for i in range(t * size, stop):
            out[i] = 3 * out[i] + x[i]


@runs(lambda n: (floats(n), np.zeros(n)), native=True, serial=1)
@tile_map(16)
def test_swapped_buffers(u, v):
    for _ in range(3):
        for i in range(len(u) - 1):
            v[i] = 0.5 * (u[i - 1] + u[i + 1]) + u[-1]
        u, v = v, u
    return u


@runs(lambda n: (ints(2, n),), serial=1)
@tile_map(4)
def test_swapped_rows(u):
    old, new = 0, 1
    for _ in range(3):
        for i in range(1, u.shape[1] - 1):
            u[new, i] = u[old, i - 1] + u[old, i + 1]
        old, new = new, old


def sparse(n):
    starts = np.concatenate([[0], np.cumsum(ints(n, low=0, high=4))]).astype(np.int32)
    count = int(starts[-1])
    return starts, ints(count, low=0, high=n or 1), floats(count), floats(n), np.zeros(n)


@runs(sparse)
@tile_map(4, independent=("data",))
def test_sparse_rows(starts, columns, data, x, y):
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += data[k] * x[columns[k]]
        for k in range(starts[i], starts[i + 1]):
            data[k] = data[k] / (1 + y[i] ** 2)


@runs(lambda n: (ints(n, 4), zeros(n, 4), zeros(4, n)))
@tile_map(4)
def test_slices_temporaries_and_comprehensions(a, out, turned):
    for i in range(len(a)):
        work = a[i] * 2
        work[0] = sum([out[i, j] + a[i, j] for j in range(4) if j != 2])
        out[i, 1:] = work[:-1]
        out[i, a[i] > 50] = 0
        out[i, ...] += np.sort(a[i])
        turned.T[i] = np.array([a[i, 3 - k] for k in range(4)])
        turned[..., i].sort()


@runs(lambda n: (ints(n, low=1, high=99), zeros(n)))
@tile_map(4)
def test_while_in_a_tile(x, steps):
    for i in range(len(x)):
        v, count = x[i], 0
        while True:
            half = v // 2
            if v == 1:
                break
            v = 3 * v + 1 if v % 2 else half
            count += 1
        steps[i] = count + half


@runs(lambda n: (floats(n, n) + 9 * np.eye(n),), sizes=(0, 1, 9), serial=1)
@tile_map(2)
def test_elimination(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]


PARTICLE = np.dtype([("x", "f8"), ("v", "f8"), ("tag", "i4", 2)], align=True)


def particles(n):
    found = np.zeros(n, PARTICLE).view(np.recarray)
    found.x = floats(n)
    return (found,)


@runs(particles, native=True)
@tile_map(16)
def test_fields_of_records(p):
    for i in range(1, len(p)):
        me = p[i]
        me.v += p[i - 1].x
        me.tag[1] = i
    for i in range(len(p) - 1):
        p["x"][i] = p["v"][i + 1]


@refused(particles, "Iteration i=2 reads p[1]", kind=DependenceError)
@tile_map
def test_a_recurrence_in_one_field(p):
    for i in range(1, len(p)):
        p[i].x += p[i - 1]["x"]


@refused(
    lambda n: (floats(n),), "Iteration i=2 reads x[1], which iteration i=1 writes.", "second array"
)
@tile_map
def test_an_array_recurrence(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1]) + x[i]


@refused(lambda n: (ints(n, 3),), "a[")
@tile_map({"i": 2})
def test_a_recurrence_in_a_comprehension(a):
    for i in range(1, len(a)):
        a[i, 0] = sum([a[i - k, 0] for k in range(2)])


@refused(lambda n: (ints(n),), "x[")
@tile_map
def test_a_branch_that_only_overflow_reaches(x):
    for i in range(1, len(x)):
        if i * 2_000_000_011 * 2_000_000_011 < 0:
            x[i] = x[i - 1] // 2


@refused(lambda n: (ints(n), zeros(n)), "stream")
@tile_map({"i": 2})
def test_an_iterator_that_iterations_share(x, out):
    stream = enumerate(x)
    for i in range(len(out)):
        for _, v in stream:
            out[i] = v
            break


@runs(lambda n: (ints(n), zeros(n)))
@tile_map(4)
def test_reversed(x, out):
    found = [0]
    for i in reversed(range(len(x))):
        out[i] = x[i]
    for i, v in enumerate(reversed(x)):
        found.append(v + i)
    return found


@runs(lambda n: (ints(n), [1, 2, 3] * n + [4]))
@tile_map(4)
def test_lists_reversals_and_colours(x, items):
    n = len(x)
    for i in range(n // 2):
        x[i], x[-1 - i] = x[n - 1 - i], x[i] + 1
    for i in range(1, n - 1, 2):
        x[i] = x[i - 1] + x[i + 1]
    for i, v in enumerate(items):
        items[i] = v + i
    for i in range(n // 3):
        k = 3 * i
        for _ in range(3):
            x[k] = 2 * x[k] + i
            k += 1


@runs(lambda n: (floats(64),), sizes=(1,))
@tile_map({"start": 2})
def test_butterflies(a):
    half = 1
    while half < len(a):
        size = 2 * half
        for start in range(0, len(a), size):
            for k in range(start, start + half):
                a[k], a[k + half] = a[k] + a[k + half], a[k] - a[k + half]
        half = size


@runs(lambda n: (ints(n, 6), None), lambda n: (ints(n, 6), zeros(n, 6)))
@tile_map(4)
def test_state_that_belongs_to_one_iteration(a, out):
    if out is None:
        out = np.empty_like(a)
    for i in range(len(a)):
        old, new, stack = np.zeros(6, np.int64), np.zeros(6, np.int64), [0]
        for _ in range(3):
            new[1:] = old[:-1] + a[i, 1:]
            old, new = new, old
            stack.append(old[-1])
        out[i] = old + stack.pop()
    return out
