import copy
import ctypes
import functools
import inspect
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from ast_tools import DependenceError, Kernel, UnsupportedError, jit, tile_map, unroll_by

X = np.arange(11)


@unroll_by(2)
def weighted(x, scale=2, shift=None):
    """Sum a line."""
    result = 0
    for i in range(len(x)):
        result += scale * x[i]
    if shift is None:
        return result
    return result + shift


def test_has_the_functions_face():
    assert isinstance(weighted, Kernel)
    assert str(inspect.signature(weighted)) == "(x, scale=2, shift=None)"
    assert (weighted.__name__, weighted.__doc__) == ("weighted", "Sum a line.")
    assert inspect.isfunction(weighted.py_func)
    assert "unroll_by(2)" in repr(weighted)
    assert copy.deepcopy(weighted) is weighted


@pytest.mark.quick
def test_defaults_and_keywords():
    assert weighted(X) == 110
    assert weighted(shift=1, x=X, scale=3) == 166
    with pytest.raises(TypeError):
        weighted()
    with pytest.raises(TypeError):
        weighted(X, wrong=1)


def test_keyword_only_and_starred_parameters():
    @jit
    def scaled(a, /, *, by=2, plus):
        return a * by + plus

    @jit
    def count(first, *rest):
        return first + len(rest)

    assert (scaled(5, plus=1), scaled(5, by=3, plus=1)) == (11, 16)
    assert count(1, 7, 7) == 3
    assert count._specialise((1, 7, 7), {}) is count._latest()
    with pytest.raises(TypeError):
        scaled(5, 3, 1)


def test_binds_as_a_method():
    class Holder:
        bound = weighted

    holder = Holder()
    assert Holder.bound is weighted
    assert (holder.bound.__self__, holder.bound.__func__) == (holder, weighted)


def test_called_from_njit_and_from_kernels():
    def twice(x):
        return 2 * weighted(x)

    assert numba.njit(twice)(X) == jit(twice)(X) == 220


def test_a_wrapper_of_a_kernel_that_has_run_is_compiled_itself():
    inner = jit(lambda x: x + 1)
    assert inner(1) == 2

    @jit
    @functools.wraps(inner)
    def outer(x):
        return 10 * inner(x)

    assert outer(1) == 20


def test_refusal_reaches_every_caller():
    @tile_map(4)
    def recurrence(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * x[i - 1] + 1

    def outer(x):
        recurrence(x)

    for caller in (recurrence, numba.njit(outer), jit(outer), recurrence):
        with pytest.raises(DependenceError):
            caller(X.copy())


def test_decorating_leaves_the_input_unchanged():
    changed = jit(error_model="numpy")(unroll_by(3)(weighted))
    assert (len(weighted._steps), len(changed._steps)) == (1, 2)
    assert weighted._settings.error_model is None
    assert jit(boundscheck=True)(changed)._settings.error_model == "numpy"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "cuda"}, ValueError),
        ({"error_model": 1}, TypeError),
        ({"fastmath": "yes"}, TypeError),
        ({"fastmath": {"quick"}}, ValueError),
        ({"cache": 1}, TypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error, match=next(iter(options))):
        jit(**options)(weighted)


@pytest.mark.parametrize("thing", [len, int, np.sin, lambda **keywords: 0])
def test_not_a_function(thing):
    with pytest.raises(TypeError):
        unroll_by(2)(thing)


def test_njit_options_carry_over():
    def ratio(a, b):
        return a / b

    assert jit(numba.njit(error_model="numpy")(ratio))(1.0, 0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        jit(ratio)(1.0, 0.0)


def test_signatures_and_locals_carry_over():
    @numba.njit("float32(float64)", locals={"whole": numba.int64})
    def third(a):
        whole = a
        return whole / 3

    kernel = jit(third)
    assert kernel(1.9) == kernel(1) == third(1.9) == np.float32(1 / 3)
    assert kernel._specialise((1,), {}).arguments == (numba.float64,)
    with pytest.raises(TypeError):
        kernel(X)


def test_boundscheck():
    with pytest.raises(IndexError):
        jit(boundscheck=True)(lambda x: x[20])(X)


def test_releases_the_gil():
    @jit
    def spin(flags, pause):
        flags[0] = 1
        for _ in range(20_000):
            if flags[1]:
                return True
            pause(1000)
        return False

    usleep = ctypes.CDLL(None).usleep
    usleep.argtypes, usleep.restype = [ctypes.c_int64], ctypes.c_int
    flags = np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(spin, flags, usleep)
        while not flags[0] and not seen.done():
            usleep(1000)
        flags[1] = 1
        assert seen.result()


def test_first_call_from_eight_threads():
    kernel = jit(cache=False)(weighted)
    barrier = threading.Barrier(8)

    def call(n):
        barrier.wait()
        return kernel(X.astype(np.int32) if n % 2 else X, n)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [55 * n for n in range(8)]
    assert len(kernel._dispatcher.signatures) == 2


@pytest.mark.quick
def test_recursion_with_other_types():
    @unroll_by(2)
    def halves(x):
        total = 0
        for i in range(len(x)):
            total += x[i]
        return total if len(x) < 2 else total + halves(x[::2])

    assert halves(X) == halves._reference("python")(X) == 55 + 30 + 12 + 8
    assert halves._reference("numba")(X) == 105


def test_recursion_through_a_helper():
    def odd(n):
        return False if n == 0 else even(n - 1)

    @jit
    def even(n):
        return True if n == 0 else odd(n - 1)

    assert (even(10), even(7)) == (True, False)


def test_kernels_that_call_each_other_are_refused():
    @jit
    def odd(n):
        return False if n == 0 else even(n - 1)

    @jit
    def even(n):
        return True if n == 0 else odd(n - 1)

    with pytest.raises(UnsupportedError, match="calls itself"):
        even(4)


def test_own_name_means_something_else():
    class Shapes:
        @staticmethod
        @jit
        def abs(a):
            return abs(a) + 1

    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    assert Shapes.abs(-2) == 3
    assert jit(factorial)(5) == 120


def test_python_backend_shows_the_rewritten_lines():
    @jit(backend="python")
    @unroll_by(2)
    def inverses(n, top=6):
        total = 0
        for i in range(n):
            total += top // (3 - i)
        return total

    assert inverses(3) == 11
    with pytest.raises(ZeroDivisionError) as caught:
        inverses(4)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert frame.filename.startswith("<rewritten inverses")
    assert frame.line == inverses.source().splitlines()[frame.lineno - 1].strip()
    assert frame.line == "total += top // (2 - i)"  # the second copy


def test_a_rewrite_is_compiled_only_when_its_result_is_asked_for():
    kernel = unroll_by(3)(weighted.py_func)
    chosen = kernel._specialise((X,), {})
    entry = chosen._namespace[chosen.rewritten.entry]
    assert not entry.signatures
    library = chosen.result().library
    assert "define" in library.get_llvm_str() and "weighted" in library.get_asm_str()
    assert len(entry.signatures) == 1


def test_pickles_by_reference(load_module):
    module = load_module("from ast_tools import jit\n@jit\ndef one(): return 1")
    assert pickle.loads(pickle.dumps(module.one)) is module.one


def test_pickles_by_value_for_a_process_without_the_source(run_script, load_module, tmp_path):
    module = load_module(
        """
        from ast_tools import jit, unroll_by

        def make(base):
            def weight(i):
                return base + i

            @unroll_by(2)
            def tree(n):
                total = 0
                for i in range(n):
                    total += weight(i) + tree(i)
                return total

            return tree
        """
    )
    kernel = module.make(3)
    (tmp_path / "kernel.pickle").write_bytes(pickle.dumps(kernel))
    (tmp_path / f"{module.__name__}.py").unlink()
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))(4))"
    assert run_script(script, tmp_path / "kernel.pickle") == "56"


def test_disabled_jit(run_script):
    script = """
        import fractions, sys, warnings
        import numpy as np
        from ast_tools import tile_map, unroll_by

        def square(v):
            return v * v

        @tile_map(4)
        def squares(x):
            out = np.zeros(len(x))
            for i in range(len(x)):
                out[i] = square(x[i])
            return out.sum()

        @unroll_by(2)
        def twice(a):
            for _ in range(1):
                a = a + a
            return a

        files = set()
        squares.source(np.arange(11))
        warnings.simplefilter("error")
        squares(np.arange(11))
        sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
        print(squares(np.arange(11)), "<rewritten squares>" in files)
        sys.setprofile(None)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(twice(fractions.Fraction(1, 3)), len(caught))
    """
    assert run_script(script, NUMBA_DISABLE_JIT="1").split() == ["385.0", "True", "2/3", "1"]
