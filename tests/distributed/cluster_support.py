"""Comparing a distributed call with the local kernel."""

import dask.array as da
import numpy as np
from support import assert_identical


def copies(args):
    return [value.copy() if hasattr(value, "copy") else value for value in args]


def chunked(chunks, only=None):
    """Turns NumPy arguments, or those at the positions `only`, into Dask arrays."""

    def convert(args):
        return [
            da.from_array(value, chunks=chunks)
            if isinstance(value, np.ndarray) and (only is None or at in only)
            else value
            for at, value in enumerate(copies(args))
        ]

    return convert


def computed(value, client):
    if isinstance(value, tuple | list):
        return [computed(member, client) for member in value]
    return client.compute(value).result() if isinstance(value, da.Array) else value


def assert_same_bits(run, kernel, client, args, *conversions):
    """The result and the arguments afterwards, for NumPy arrays and after each conversion."""
    local = copies(args)
    want = computed([kernel(*local), local], client)
    for convert in (copies, *conversions):
        given = convert(args)
        assert_identical(computed([run(*given), given], client), want)
