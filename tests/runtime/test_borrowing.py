"""A body's arrays have no reference counts, unless a view of them could outlast the launch."""

import numba
import numpy as np
import pytest
from numba.extending import intrinsic
from numba.typed import List

from ast_tools.runtime.threads import run_may


@intrinsic
def is_counted(typer, array):
    def emit(context, builder, signature, values):
        owner = context.make_array(array)(context, builder, values[0]).meminfo
        return builder.icmp_unsigned("!=", owner, owner.type(None))

    return numba.boolean(array), emit


def test_views_in_a_body_are_not_counted():
    @numba.njit
    def tail(row):
        return row[1:]

    @numba.njit
    def body(i, a, pair, out):
        out[i] = is_counted(tail(a[i])) + is_counted(pair[0]) + 10 * tail(a[i]).sum() + pair[1]

    out = np.zeros(3)
    numba.njit(lambda a, out: run_may(body, 3, (a, (a, 100), out), 1e9))(np.ones((3, 4)), out)
    assert list(out) == [130] * 3


def test_a_view_that_is_returned_keeps_its_array():
    body, last = numba.njit(lambda i, a: a[i]), numba.njit(lambda left, right: right)
    row = numba.njit(lambda: run_may(body, 3, (np.ones((3, 4)),), 1e9, last))()
    assert row.base is not None and list(row) == [1] * 4


def test_a_view_that_is_put_in_a_list_keeps_its_array():
    @numba.njit
    def body(i, a, rows):
        rows[i] = a[i]

    rows = List([np.zeros(4)] * 3)
    numba.njit(lambda rows: run_may(body, 3, (np.ones((3, 4)), rows), 1e9))(rows)
    assert all(row.base is not None and list(row) == [1] * 4 for row in rows)


def test_a_view_in_an_exception_keeps_its_array():
    @numba.njit
    def body(i, a):
        if i == 1:
            raise ValueError(a[i])

    with pytest.raises(ValueError) as caught:
        numba.njit(lambda: run_may(body, 3, (np.ones((3, 4)),), 1e9))()
    (row,) = caught.value.args
    assert row.base is not None and list(row) == [1] * 4
