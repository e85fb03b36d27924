import numba
import numpy as np
import pytest
from numba.extending import overload, register_jitable

from ast_tools import jit

pytestmark = pytest.mark.quick


def test_a_helper_takes_each_kernels_options():
    @numba.njit
    def ratio(a, b):
        return a / b

    def call(a, b):
        return ratio(a, b)

    assert jit(error_model="numpy")(call)(1.0, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        jit(call)(1.0, 0.0)
    assert not ratio.signatures


def test_a_helper_keeps_its_own_signature_locals_and_options():
    @numba.njit("float64(int64, float64)", error_model="numpy", locals={"narrow": numba.int8})
    def ratio(a, b):
        narrow = a
        return narrow / b

    @jit
    def call(a):
        return ratio(a, 2), ratio(a, 0)

    assert call(257.5) == (0.5, np.inf)


def test_helpers_in_modules_transitively(load_module):
    tools = load_module(
        """
        import numba

        BASE = 10

        def factorial(n):
            return 1 if n < 2 else n * factorial(n - 1)

        @numba.njit(inline="always")
        def shifted(n, by=1):
            return factorial(n) + by
        """
    )
    assert jit(lambda n: tools.shifted(n) + tools.factorial(n) + tools.BASE)(4) == 59


def test_what_numba_already_types_is_left_alone():
    def special(a):
        raise AssertionError("the Python body is not the implementation")

    overload(special)(lambda a: lambda a: a + 1)

    @register_jitable
    def double(a):
        return 2 * a

    assert jit(lambda a: special(double(a)))(3) == 7


def test_a_helper_with_an_assert_in_a_test_module():
    def checked(a):
        assert a > 0, "not positive"
        return a

    kernel = jit(lambda a: checked(a))
    assert kernel(2) == 2
    with pytest.raises(AssertionError, match="not positive"):
        kernel(0)
