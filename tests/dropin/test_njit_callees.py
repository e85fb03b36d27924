"""A callee is taken as Numba compiled it, whatever its source would mean today."""

import numba
import numpy as np
import pytest
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.untyped_passes import IRProcessing
from support import assert_identical, check, floats, outcome

from ast_tools import njit, optimize, prange

TABLE = floats(200, 150)


def summing(helper):
    """A nest that the scheduler interchanges, which it does with the helper in line if it can."""

    def column_sums(table):
        sums = np.zeros(table.shape[1])
        for j in range(table.shape[1]):
            for i in range(table.shape[0]):
                sums[j] += helper(table[i, j])
        return sums

    return column_sums


HELPERS = """
    import types
    import numba
    import numpy as np

    GAIN, WEIGHTS = 2.0, np.array([2.0])
    settings = types.ModuleType("settings")
    settings.gain = 2.0

    @numba.njit("f8(f8)")
    def by_number(v):
        return v * GAIN

    @numba.njit("f8(f8)")
    def by_array(v):
        return v * WEIGHTS[0]

    @numba.njit("f8(f8)")
    def by_module(v):
        return v * settings.gain

    GAIN = WEIGHTS[0] = settings.gain = 3.0
"""


@pytest.mark.parametrize(
    ("decorator", "name"),
    [(njit, "by_number"), (njit, "by_array"), (njit, "by_module"), (optimize, "by_number")],
)
def test_a_callee_keeps_the_globals_that_it_was_compiled_with(load_module, decorator, name):
    kernel = decorator(summing(getattr(load_module(HELPERS), name)))
    assert_identical(kernel(np.ones((200, 150))), np.full(150, 400.0))
    if name == "by_number":
        assert "GAIN = 2.0" in kernel.source()  # It is in line, with the value of that time.


def test_a_callee_that_reads_an_unchanged_table_goes_in_line():
    weights = np.array([2.0, 5.0])
    kernel = njit(summing(njit(lambda v: v * weights[1])))
    check(kernel, lambda: (TABLE,))
    assert "weights[1]" in kernel.source()


def test_a_callee_keeps_the_flags_that_it_was_compiled_with():
    @numba.njit("f8(f8)")
    def cleaned(v):
        return 0.0 if v != v else v

    @numba.njit
    def inverse(v):
        return 1.0 / v

    assert (njit(fastmath=True)(summing(cleaned))(np.full((200, 150), np.nan)) == 0).all()
    numba.njit(error_model="numpy")(lambda v: inverse(v))(1.0)
    assert np.isposinf(njit(summing(inverse))(np.zeros((200, 150)))).all()


def test_numba_ignores_the_signature_of_a_callee_that_it_always_inlines():
    kernel = njit(summing(numba.njit("f4(f4)", inline="always")(lambda v: v * v + v)))
    check(kernel, lambda: (TABLE,))
    assert "float32" not in kernel.source() and "untouched" not in kernel.explain()


def test_a_signature_hides_the_layout_of_an_argument():
    @numba.njit("f8(f8[:])")
    def lowest(values):
        flat = values.ravel()
        flat.sort()
        return flat[0]

    def total(a):
        result = 0.0
        for i in range(len(a)):
            result += lowest(a[i])
        return result + (a * a).sum()

    kernel = njit(total)
    check(kernel, lambda: (TABLE.copy(),))
    assert "lowest(a[i])" in kernel.source() and "as loops" in kernel.explain()


@register_pass(mutates_CFG=False, analysis_only=False)
class Doubling(FunctionPass):
    _name = "double_the_float_constants"

    def __init__(self):
        FunctionPass.__init__(self)

    def run_pass(self, state):
        for block in state.func_ir.blocks.values():
            for statement in block.find_insts(ir.Assign):
                if isinstance(statement.value, ir.Const) and type(statement.value.value) is float:
                    statement.value.value *= 2
        return True


class WithDoubling(CompilerBase):
    def define_pipelines(self):
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(Doubling, IRProcessing)
        passes.finalize()
        return [passes]


@pytest.mark.parametrize("decorator", [njit, optimize])
def test_a_callee_keeps_its_own_pipeline(decorator):
    kernel = decorator(summing(numba.njit(pipeline_class=WithDoubling)(lambda v: v * 1.5)))
    assert_identical(kernel(np.ones((200, 150))), np.full(150, 600.0))


def test_a_callee_may_be_given_a_dtype_or_a_function():
    @numba.njit
    def table(count, dtype, function):
        values = np.empty(count, dtype=dtype)
        for i in range(count):
            values[i] = function(i)
        return values

    def both(count):
        return table(count, np.float32, np.sqrt), table(count, np.int16, abs)

    kernel = optimize(both)
    check(kernel, lambda: (1000,))


def test_a_callee_raises_inside_a_prange_where_the_loop_itself_does_not():
    @njit
    def ratio(a, b):
        return a / b

    @njit(parallel=True)
    def ratios(x, own, callees, out):
        for i in prange(len(x)):
            out[i] = x[i] / own[i] + ratio(x[i], callees[i])

    ones, zeros, out = np.ones(100_000), np.zeros(100_000), np.empty(100_000)
    ratios(ones, zeros, ones, out)
    assert np.isposinf(out).all() and "if by_zero:" in ratios.source()
    assert outcome(ratios, (ones, ones, zeros, out)) == (ZeroDivisionError, ("division by zero",))


@njit
def quotient(value, width):
    return value / width


def as_an_index(x, widths, table, out):
    for i in prange(len(x)):
        at = int(quotient(x[i], widths[i]))
        out[i] = table[at]


def through_a_view(x, widths, table, out):
    for i in prange(len(x)):
        own = out[i : i + 1]
        own[0] = quotient(x[i], widths[i])
        out[i] = table[int(out[i])]


def by_a_jump(x, widths, table, out):
    for i in prange(len(x)):
        value, at = quotient(x[i], widths[i]), -(10**12)
        for k in range(3):
            if value > 2 + table[k]:
                continue
            at = k
        out[i] = table[at]


@pytest.mark.parametrize("function", [as_an_index, through_a_view, by_a_jump])
def test_a_quotient_that_decides_an_index_raises_at_once(function):
    looked_up = njit(parallel=True)(function)
    x, out = np.ones(100_000), np.empty(100_000)
    assert outcome(looked_up, (x, 0 * x, x, out)) == (ZeroDivisionError, ("division by zero",))
    assert "quotient(" not in looked_up.source().partition("def ")[2].partition("@native")[0]
    assert "by_zero" not in looked_up.source()


def test_fastmath_keeps_the_c_library_in_a_function_that_is_not_rewritten():
    def product(x, y):
        return np.cos(x) * np.cos(y)

    ours, theirs = njit(fastmath=True)(product), numba.njit(fastmath=True)(product)
    angles = np.linspace(0, 1.5, 200, dtype=np.float32)
    assert [ours(x, -x) for x in angles] == [theirs(x, -x) for x in angles]
    callers = (numba.njit(lambda f, x: f(x, -x)) for _ in range(2))
    helpers = njit(fastmath=True)(product), numba.njit(fastmath=True)(product)
    got, want = ([call(f, x) for x in angles] for call, f in zip(callers, helpers, strict=True))
    assert got == want
