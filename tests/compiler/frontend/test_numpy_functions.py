"""Whole functions of NumPy: rebound names, helpers, generators, refusals and what gets fused."""

import re

import numba
import numpy as np
import pytest
from numpy_support import follows_numpy
from support import assert_golden, check, chose, floats, refusal, sampled

from ast_tools import UnsupportedError, compare, jit, njit, optimize, unroll_by
from benchmarks.numpy_idioms import IDIOMS, pairwise_distances, periodic_laplacian, softmax


def normalize(x, axis):
    if axis is None:
        return x / np.abs(x).sum()
    return x / np.abs(x).sum(axis=axis, keepdims=True)


def constant_axes(x):
    return normalize(x, 0) + normalize(x, -1) + normalize(x, None)


def rebound(x):
    y = x.sum(axis=0, keepdims=True)
    y = y.astype(int)
    for step in range(3):
        y = y * 0.5 + step
    y = y[0]
    y = y.mean()
    return y


def starts_as_a_number(x):
    total = 0
    for k in range(len(x)):
        total += x[k:].mean(axis=0)
    return total


def generators(x):
    from math import sqrt

    shifted = sum(np.roll(x, k, 0) for k in range(len(x)))
    others = tuple(axis for axis in range(x.ndim) if axis != 1)
    is_large = any(v > 1 for row in x for v in row)
    return shifted, x.max(axis=others), is_large, max(sqrt(abs(v)) for v in x[0])


def lists(x):
    rows = [row - row.mean(keepdims=True) for row in x if row[0] > -9]
    pieces = [x[:1]]
    for k in range(2):
        pieces.append(x[k:] * k)
    mixed = [x, x[0]]
    for part, gain in zip(mixed, (2, 3)):  # noqa: B905
        part *= gain
    return np.array(rows), np.concatenate(pieces), [np.abs(part) for part in mixed][1]


def conditions_with_loops(x):
    count = 0
    while count < 5 and x.std(axis=0).max() > 0.2:
        with np.errstate(all="ignore"):
            x = x / 2 if x.min(axis=1)[0] < 0 else x * x.mean(axis=1)[:, None] / 9
        count += 1
    return x, count


def halve(x):
    x /= 2
    return x.mean(axis=0)


def order_of_effects(x):
    return x * 3 + halve(x)


def selects_twice(x):
    keep = x.mean(axis=1) > -9
    first, second = x[:, 0][keep], x[keep]
    return np.average(second, axis=0, weights=np.exp(first)), first.shape


def flattens_in_place(x):
    y = x - x.min(axis=0)
    y.shape = x.size
    return y


def typed_but_not_compiled(x):
    x[x < 0] = 0
    np.sqrt(x, out=x)


def push(items, value):
    items.append(value)


def lists_that_grow(x):
    found, pushed, shared = [], [x[0, 0]], [0.0]
    for value in x.max(axis=1):
        if value > -9:
            found.append(value)
    push(pushed, x[1, 1])
    alias = shared
    alias.append(1.5)
    sums = [row.sum() for row in x]
    first = [x[0, 0], x[0, 1], x[1, 0]]
    del first[0]
    grown = np.array(found[1:]), np.array(pushed), np.array(shared), np.array(sums + sums)
    return grown, np.array(list(range(len(x)))), first[0], len(first)


def inverse(x):
    with np.errstate(all="ignore"):
        return 1 / x


def python_numbers(x):
    weights, count = [1, 0.5], len(x)
    small = (x > 0).astype(np.uint8).max(axis=0) * min(count / 8, 1)
    return inverse(x).max(axis=0), small, x * weights[1], np.full(2, 2**-count), sum(x > 0)


def lower(x):
    x[x > 0.1] -= 3
    return x[x > 0.1].sum()


def masks_that_change(x):
    y = x + x.min(axis=0)
    x[x < 0], y[x < 0] = 0, 9
    return lower(x), y


def overwrite(x):
    x[0, 0] = 100.0
    return 1.0


def reads_before_a_write(x):
    y = x.max(axis=0)
    for value in (x[0], y):
        y = y + value
    x[0, 0] += overwrite(x)
    none = len(x) // 99
    return y, 0 < none < x[:none].max()


def diagonals_are_views(x):
    square = x[:2, :2]
    diagonal = np.diagonal(square)
    square *= 2
    doubled = diagonal + 0
    np.einsum("ii->i", square)[:] = 0
    return doubled, x.flatten(order="F")


def starred(x):
    rows, *rest = x.shape
    x[0, 0] = np.nan
    return rows, (lambda *parts: parts[0] + parts[1])(x, x), np.median(x, axis=1)


FUNCTIONS = [
    constant_axes, rebound, starts_as_a_number, generators, lists, conditions_with_loops,
    order_of_effects, selects_twice, flattens_in_place, typed_but_not_compiled, lists_that_grow,
    python_numbers, masks_that_change, reads_before_a_write, diagonals_are_views, starred,
]  # fmt: skip


@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions(function):
    kernel = jit(backend="python")(optimize(function))
    for x in (floats(4, 3), -floats(4, 3), floats(5, 2, dtype=np.float32)):
        follows_numpy(kernel, x)


@pytest.mark.parametrize("function", sampled(FUNCTIONS, 2, [typed_but_not_compiled]))
def test_functions_natively(function):
    follows_numpy(optimize(function), floats(40, 30))


@pytest.mark.parametrize("idiom", sampled(IDIOMS, 3), ids=lambda idiom: idiom[0].__name__)
def test_idioms(idiom):
    function, make = idiom
    kernel = jit(math="vector")(optimize(function, reassociate=True))
    follows_numpy(kernel, *make(np.random.default_rng(0)))


@pytest.mark.quick
def test_a_softmax_is_one_pass_over_tiles():
    kernel, x = optimize(softmax), floats(3, 5, 70, dtype=np.float32)
    follows_numpy(kernel, x)
    assert chose("fuse_tiles", kernel, x)


def test_a_broadcast_product_is_reduced_without_being_stored():
    kernel, a, b = optimize(pairwise_distances), floats(9, 4), floats(7, 4)
    follows_numpy(kernel, a, b)
    main = kernel.source(a, b).rpartition("@native")[2]
    assert not re.search(r"empty\(\([^()]*,[^()]*,[^()]*\)", main) and "local_empty((i" not in main


def test_small_matrix_products_in_a_loop():
    def corners(a, b, out):
        for i in range(len(a)):
            out[i] = (a[i] @ b[i])[0, 1] + (a[i] @ b[i, 0])[2] + (b[i, 1] @ a[i])[0]

    check(optimize(corners), lambda: (floats(9, 3, 3), floats(9, 3, 3, seed=1), np.zeros(9)))


def test_long_sums_of_float32_are_as_accurate_as_numpys():
    def totals(x):
        return x.sum(axis=1, keepdims=True), x.mean(), x.var(ddof=1), np.einsum("ij,ij", x, x)

    x = np.random.default_rng(0).random((2, 4_000_000), np.float32) + 1
    for got, want in zip(optimize(totals)(x), totals(x.astype(float)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_integers_raise_what_numpy_raises():
    def shifted(x, step, exponents):
        return (x + step).max(axis=0), exponents[exponents > -2] ** exponents[exponents > -2]

    kernel, x = optimize(shifted), np.full((3, 2), 200, np.uint8)
    follows_numpy(kernel, x, 255, np.array([-2, 2, 0]))
    with pytest.raises(OverflowError, match="out of bounds for uint8"):
        kernel(x, 256, np.array([1]))
    with pytest.raises(ValueError, match="negative integer powers"):
        kernel(x, 1, np.array([-1, 2]))


def test_a_failed_guard_still_gives_numpys_answer():
    def shifted(x, bias):
        return (np.roll(x, 1, axis=1) + bias).max(axis=0)

    kernel = optimize(shifted)
    for bias in (floats(4, 3), floats(1, 3), floats(2, 3)):
        follows_numpy(kernel, floats(4, 3), bias)


def test_a_function_that_numba_types_keeps_numbas_bits():
    def scaled(x):
        return (x * 0.1).sum(axis=0)

    check(optimize(scaled), lambda: (floats(9, 4, dtype=np.float32),))


def test_njit_is_as_strict_as_numba_even_afterwards():
    follows_numpy(optimize(constant_axes), floats(3, 3))
    for decorator in (njit, numba.njit):
        with pytest.raises(numba.TypingError):
            decorator(softmax)(floats(3, 3))


def test_other_decorators_and_callers():
    inner = optimize(softmax)

    def outer(x):
        total = np.zeros(x.shape[1], dtype=float)
        for i in range(len(x)):
            total += inner(x[i:]).max(axis=0)
        return total

    kernel, x = unroll_by(2, "i")(outer), floats(5, 3)
    follows_numpy(kernel, x)
    assert "i + 1" in kernel.source(x)


def test_refusals_name_the_call_and_the_nearest_form():
    def by_rows(x):
        return np.apply_along_axis(np.sum, 0, x)

    def distinct(x):
        return np.unique(x.mean(axis=0, keepdims=True), axis=0)

    def mirrored(x):
        return np.pad(x, 1, mode="mean")

    def squeezed(x):
        return np.squeeze(x)

    def kept(x, keep):
        return x.mean(axis=0, keepdims=keep)

    def either(x):
        y = x.mean(axis=0)
        if x[0, 0] > 0:
            y = x
        return y

    for function, *parts in (
        (by_rows, "`np.apply_along_axis`", "Write it as a loop"),
        (distinct, "`np.unique`", "It works without `axis=`"),
        (mirrored, "`np.pad`", "edge, wrap"),
        (squeezed, "`np.squeeze`", "Pass `axis=`"),
        (kept, "`x.mean`", "`keepdims` is only known at the call"),
        (either, "`y`", "2-D array of float64 on one path"),
    ):
        arguments = (floats(3, 3), True)[: function.__code__.co_argcount]
        text = refusal(optimize(function), *arguments, kind=UnsupportedError)
        assert all(part in text for part in parts) and "test_numpy_functions.py:" in text, text
        assert len(text.splitlines()) <= 6


def test_a_file_is_never_written_while_compiling(tmp_path):
    path = str(tmp_path / "saved.npy")

    def saves(x):
        np.save(path, x.mean(axis=0))
        x.tofile(path)

    assert "`np.save`" in refusal(optimize(saves), floats(3, 3))
    assert not any(tmp_path.iterdir())


def test_compare_checks_against_numpy_and_explain_suggests_vector_math():
    kernel, x = optimize(softmax), floats(50, 70)
    comparison = compare(kernel, x)
    assert [row.name for row in comparison.rows] == ["plain NumPy", "softmax"]
    assert comparison.agrees and comparison["softmax"].speedup > 0
    assert 'math="vector"' in kernel.explain(x).suggestion


def test_emitted_code():
    def spread(x, y):
        gaps = periodic_laplacian(x)[:, None] - y
        return np.sqrt((gaps**2).mean(axis=-1))

    source = unroll_by(2, "k")(spread).source(floats(3, 3), floats(3, 3))
    assert_golden("numpy_forms", re.sub(r"line \d+: ", "", source.rpartition("@native")[2]))
