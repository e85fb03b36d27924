"""Comparing a translated function with NumPy itself."""

import copy
import warnings

import numpy as np
from support import notes_of

ERRORS = (np.exceptions.AxisError, IndexError, ValueError, TypeError)


def _run(function, arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*arguments), arguments
        except ERRORS as error:
            return next(kind for kind in ERRORS if isinstance(error, kind))


def assert_close(got, want):
    """The same shapes, dtypes and NaN, and floats that agree to rounding."""
    if isinstance(want, type) or isinstance(got, type) or want is None:
        assert got is want
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), (got, want)
        for mine, theirs in zip(got, want, strict=True):
            assert_close(mine, theirs)
    else:
        if isinstance(want, np.ndarray) and want.ndim:  # A number comes back as a Python one.
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
        dtype = np.asarray(want).dtype
        assert np.shape(got) == np.shape(want)
        assert np.asarray(got).dtype.kind.replace("u", "i") == dtype.kind.replace("u", "i")
        if dtype.kind in "fc":
            tolerance = np.finfo(dtype).eps ** 0.6
            scale = np.abs(np.asarray(want)[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(got, want, tolerance, tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)


def _clone(value):
    """Copy an argument with its strides, since they decide its type."""
    if not isinstance(value, np.ndarray) or value.flags.forc:
        return copy.deepcopy(value)
    padded = np.zeros([2 * length for length in value.shape], value.dtype)
    view = padded[(slice(None, None, 2),) * value.ndim]
    view[...] = value
    return view


def follows_numpy(kernel, *arguments):
    """Assert that the kernel was translated, and does what its function does in NumPy."""
    want = _run(kernel.py_func, [*map(_clone, arguments)])
    assert_close(_run(kernel, [*map(_clone, arguments)]), want)
    assert any("NumPy's" in note.text for note in notes_of(kernel, *map(_clone, arguments)))
