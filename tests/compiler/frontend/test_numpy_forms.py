"""Each form gives NumPy's answer, over ranks, dtypes, layouts and empty axes.

Hypothesis draws the types of a kernel, and then several arrays for it, since compiling is the cost.
Most kernels run their rewritten source in CPython, and a seeded few run natively.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy_support import follows_numpy
from support import FUZZ, sampled

from ast_tools import jit, optimize

# The import is something that Numba rejects, so that even a form that it has is translated.
TEMPLATE = """
def f(x, y, axis):
    import numpy as np
    from numpy.lib.stride_tricks import sliding_window_view
    {}
"""
REAL = ["float64", "float32", "int64", "int32", "uint8", "bool"]
NUMBERS, FLOATS = [*REAL[:-1], "complex128"], REAL[:2]
ANY = [*REAL, "complex128"]

# In each case, `x` and `y` have one shape and dtype, and AXIS is a constant that `x` has.
FORMS = {
    "np.sum(x, AXIS), x.sum(axis=(0, -1), keepdims=True), x.sum(dtype=np.complex128)": (2, ANY),
    "x.sum(axis), np.mean(x * y, axis=axis, keepdims=True)": (2, REAL),
    "x.prod(AXIS), np.cumprod(x, AXIS), np.cumsum(x, axis=AXIS), np.cumsum(x)": (1, ANY),
    "x.mean(AXIS), x.var(AXIS, ddof=1), x.std(axis=AXIS, keepdims=True), x.var()": (1, ANY),
    "x.min(AXIS), np.amax(x, axis=AXIS, keepdims=True), np.max(x, initial=1)": (1, REAL),
    "x.argmin(AXIS), np.argmax(x, axis=AXIS, keepdims=True)": (1, NUMBERS[:-1]),
    "np.nanargmin(x, AXIS), np.nanargmax(x)": (1, FLOATS),
    "x.any(AXIS), np.all(x, axis=AXIS, keepdims=True), np.count_nonzero(x, AXIS)": (1, ANY),
    "np.nansum(x, AXIS), np.nanprod(x, axis=AXIS), np.nancumsum(x, AXIS)": (1, REAL),
    "np.nanmean(x, AXIS), np.nanvar(x, AXIS, ddof=1), np.nanstd(x, keepdims=True)": (1, FLOATS),
    "np.nanmin(x, AXIS), np.nanmax(x, axis=AXIS, keepdims=True)": (1, REAL),
    "np.diff(x, axis=AXIS), np.diff(x, 2, AXIS)": (1, ANY),
    "np.linalg.norm(x, axis=AXIS), np.linalg.norm(x, 1, AXIS, True), np.linalg.norm(x)": (1, ANY),
    "np.add.outer(x, y), np.maximum.outer(x, y.ravel())": (1, REAL),
    "np.logical_xor.reduce(x, AXIS), np.add.reduce(x), np.minimum.accumulate(x, AXIS)": (1, REAL),
    "np.subtract.reduce(x, AXIS), np.ptp(x, AXIS)": (1, REAL[:-1]),
    "np.roll(x, 1, AXIS), np.roll(x, (-2, 20), (0, -1)), np.roll(x, axis, axis)": (1, ANY),
    "np.roll(x, 3) + np.roll(y, -1, AXIS)": (1, ANY),
    "np.pad(x, 1), np.pad(x, (0, 2), constant_values=(1, 0))": (1, ANY),
    "np.pad(x, 2, 'edge'), np.pad(x, (5, 1), mode='wrap')": (1, ANY),
    "np.pad(x, 5, 'reflect'), np.pad(x, ((1, 6),), 'symmetric')": (1, ANY),
    "np.tile(x, 2), np.tile(x, (2, 1, 3)), np.repeat(x, 2, AXIS), x.repeat(axis + 1, 0)": (1, ANY),
    "np.repeat(x, np.arange(x.shape[AXIS]), axis=AXIS)": (1, ANY),
    "np.meshgrid(x, y.ravel()[1:]), np.meshgrid(x, y, indexing='ij', sparse=True)": (1, REAL),
    "np.mgrid[0 : len(x), 1:4], np.ogrid[-1:1:3j, : x.size : 2], np.mgrid[0:1:0.3]": (1, REAL[:1]),
    "np.moveaxis(x, 0, -1), x.swapaxes(0, AXIS), np.flip(x, AXIS), x.T * 2": (1, ANY),
    "np.expand_dims(x, (0, -1)).squeeze(0), x.sum(AXIS, keepdims=True).squeeze(AXIS)": (2, ANY),
    "sliding_window_view(x, 2, AXIS).sum(-1), sliding_window_view(x, (1,) * x.ndim)": (1, REAL),
    "x.T.reshape(-1), x.reshape(x.size, 1) * 2, x.flatten()": (1, ANY),
    "x.reshape([1, x.size], order='F'), x.T.reshape(x.shape), (x * y).ravel()": (1, ANY),
    "np.einsum('...i,...i', x, y), np.einsum('i...->...', x)": (2, NUMBERS),
    "np.einsum('...ij->...ji', x), np.dot(x, y.swapaxes(-1, -2)), x[:1] @ y[0].T": (2, NUMBERS),
    "np.einsum('...ii->...', x @ y.swapaxes(-1, -2)), np.tensordot(x, y, (0, 0))": (2, NUMBERS),
    "np.einsum('i...,i...,i...->i', x, y, x, optimize=True), np.inner(x, y)": (1, NUMBERS),
    "x[x > y], x[x > 0] + y[x > 0], x[y > 0].sum(), x[y > 0].mean(), x[y > 0].std()": (1, REAL),
    "x[y > 0].max(), x[..., y.sum(tuple(range(x.ndim - 1))) > 0]": (2, REAL),
    "x[y.any(tuple(range(1, x.ndim)))].mean(axis=0), x[y.all(-1)]": (2, REAL),
    "x[np.nonzero(y)], x[[0, -1], [1, 0]], x[np.arange(2)[:, None], ..., [0, 1]]": (2, ANY),
    "x[0, ..., [0, 1]], x[1:, None, [[0], [1]]], np.take(x, [1, -1], AXIS)": (2, ANY),
    "x * 2.5, x + 3, x / y, -x, x ** 2, x * y + y, abs(x), x > 0.1": (1, NUMBERS[:-1]),
    "np.clip(x, 1, 2), np.where(x > 0, x, 0.5), x + y, np.sqrt(x * 1.5) ** -1": (1, REAL),
    "np.zeros(x.shape, dtype=bool), np.ones([2, len(x)], int), x.astype(float)": (1, REAL),
    "np.full_like(x, 2), np.zeros_like(x, dtype=complex), np.ndarray([0, 2])": (1, ANY),
    "np.concatenate([x, y * 0.5], axis), np.stack([x, y], -1), np.array([x, y])": (1, REAL),
    "np.linspace(-3, 4, x.size, dtype=int), np.linspace(0, 1, len(x), False)": (1, REAL[:1]),
    "np.sort(x, AXIS), np.argsort(y, AXIS, kind='stable')": (1, REAL[2:-1]),
    "np.median(x, axis=AXIS), np.percentile(y, 30, axis=AXIS, keepdims=True)": (1, REAL[2:4]),
    "np.gradient(x, 0.5), np.gradient(y, axis=AXIS), np.average(x, AXIS, y + 1)": (1, REAL[:3]),
    "np.indices(x.shape), np.fromfunction(lambda i, j: i - j, (2, len(x)))": (1, REAL[:1]),
    "np.diagonal(x, axis1=0, axis2=-1), np.linalg.det(x[None, ..., :2, :2])": (2, REAL[2:4]),
    "np.histogram(x, 3, weights=y), np.histogram(x, [0, 1, 3], weights=y)": (1, REAL[:-2]),
}  # fmt: skip
STORES = {
    "x[x > 0] = y[x > 0] * x[x > 0]; y[x < 1] = 1; x[y > 1] += 2": (1, NUMBERS[:-1]),
    "x[y.any(-1)] = 1; x[y > 0] = np.arange((y > 0).sum())": (2, REAL),
    "x[[0, 1], [1, 1]] = 3; y[:, [0, 0]] += x[:, :2]; x[[1, 0]] = x[:2]": (2, NUMBERS),
    "np.add.at(x, [0, 0, -1], y[0]); np.maximum.at(y, ([0, 1], 0), 2)": (2, REAL[:-1]),
    "np.multiply(x, y, out=x); np.add(x, 1, y); x[1:] += x[:-1]": (2, NUMBERS),
    "np.sum(y, 0, out=x[0]); np.clip(y, 1, None, out=y)": (2, FLOATS),
    "np.negative(y, out=x, where=y > 0); x *= 0.5": (1, NUMBERS[:-1]),
}  # fmt: skip
CASES = [(f"return {text}", *kinds) for text, kinds in FORMS.items()]
CASES += [(text, *kinds) for text, kinds in STORES.items()]


def elements(dtype):
    if dtype.kind in "fc":
        return st.sampled_from(
            [0.0, -1.5, 2.25, 0.1, 3.0, 1.0, -0.3, 7.5, np.nan, np.inf][
                : 10 - 2 * (dtype.kind == "c")
            ]
        )
    return st.booleans() if dtype.kind == "b" else st.sampled_from([0, 1, 2, 3, 100])


def arrange(array, layout):
    if layout == "strided":
        return np.repeat(array, 2, -1)[..., ::2]
    return np.asarray(array, order=layout)


def check(case, data, load_module, options):
    text, least_rank, dtypes = case
    rank, dtype = (
        data.draw(st.integers(least_rank, 3)),
        np.dtype(data.draw(st.sampled_from(dtypes))),
    )
    axes, layout = st.integers(-rank, rank - 1), data.draw(st.sampled_from(["C", "F", "strided"]))
    source = TEMPLATE.format(text.replace("AXIS", str(data.draw(axes))))
    kernel = jit(**options)(optimize(load_module(source).f))
    for least in (2, 2, int("[0]" in text)):  # As in Numba, a plain integer index is not checked.
        shape = data.draw(
            arrays.array_shapes(min_dims=rank, max_dims=rank, min_side=least, max_side=4)
        )
        x, y = (
            data.draw(
                arrays.arrays(
                    dtype, shape, elements=elements(dtype).map(dtype.type), fill=st.nothing()
                )
            )
            for _ in "xy"
        )
        follows_numpy(kernel, arrange(x, layout), arrange(y, layout), data.draw(axes))


def drawn(examples):
    """Hypothesis starts with the simplest example, so the second is the first that varies."""
    quiet = [HealthCheck.too_slow, HealthCheck.function_scoped_fixture]
    return settings(max_examples=examples, suppress_health_check=quiet, phases=[Phase.generate])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0][:40])
@drawn(FUZZ // 300 or 2)
@given(data=st.data())
def test_in_cpython(case, data, load_module):
    check(case, data, load_module, {"backend": "python"})


@pytest.mark.parametrize("case", sampled(CASES, 5), ids=lambda case: case[0][:40])
@drawn(FUZZ // 1000 or 2)
@given(data=st.data())
def test_natively(case, data, load_module):
    check(case, data, load_module, {})
