"""`njit` takes what Numba's does, and its result stands wherever a dispatcher does."""

import copy
import pickle
import warnings

import numba
import numpy as np
import pytest
from numba import types
from numba.experimental import jitclass
from numba.extending import is_jitted, overload
from support import assert_identical, floats, notes_of

import ast_tools
from ast_tools import Kernel, guvectorize, jit, njit, optimize, prange, section, tile_map
from ast_tools.compiler.schedule.njit import Njit
from ast_tools.host import environment


def column_sums(a, scale=1.0):
    out = np.zeros(a.shape[1])
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            out[j] += scale * a[i, j]
    return out


A = floats(130, 90)
SUMS = column_sums(A)
summed = njit(column_sums)


def reason(kernel, *args):
    """Why Numba has the function untouched, or None."""
    notes = notes_of(kernel, *args)
    return next((note.text for note in notes if note.topic == "untouched"), None)


@pytest.mark.quick
def test_a_rewritten_function_is_a_kernel_and_a_dispatcher(capsys):
    assert_identical(summed(A), SUMS)
    assert reason(summed) is None and "run_may" not in summed.source()
    assert isinstance(summed, Kernel) and is_jitted(summed) and prange is numba.prange
    assert type(summed).__call__ is type(numba.njit(column_sums)).__call__
    assert summed.py_func is column_sums and summed.__name__ == "column_sums"
    signature = (types.float64[:, ::1], types.Omitted(1.0))
    assert signature in summed.signatures and summed.compile(signature)
    assert "define" in summed.inspect_llvm(signature) and summed.inspect_asm(signature)
    summed.inspect_types()
    assert "out[" in capsys.readouterr().out
    assert_identical(summed(scale=2.0, a=A), 2 * SUMS)
    assert copy.deepcopy(summed) is pickle.loads(pickle.dumps(summed)) is summed


def test_jitted_code_of_every_kind_can_call_it():
    def through_overload(a):
        raise NotImplementedError

    overload(through_overload)(lambda a: lambda a: summed(a))

    @jitclass([("a", types.float64[:, ::1])])
    class Table:
        def __init__(self, a):
            self.a = a

        def sums(self):
            return summed(self.a)

    @numba.njit
    def caller(function, a):
        return function(a), through_overload(a), Table(a).sums()

    assert_identical(caller(summed, A), (SUMS,) * 3)


def test_signatures_are_compiled_at_once_and_are_the_only_ones():
    @njit(["f4(f4[::1])", (types.int64[::1],)], locals={"total": types.float32}, nogil=True)
    def total(x):
        total = 0
        for value in x:
            total += value
        return total

    assert len(total.signatures) == 2
    assert total(np.array([2**24, 1])) == 2**24
    with pytest.raises(TypeError, match="No matching definition"):
        total(np.ones(3))


def test_recursion_inlining_generators_object_mode_and_literals_go_to_numba():
    @njit
    def counting(n):
        for i in range(n):  # noqa: UP028
            yield i

    @njit
    def escaping(n):
        for _ in range(2):
            with numba.objmode(n="int64"):
                n = len(str(n))
        return n

    @njit
    def literal(n):
        total = 0
        for _ in range(numba.literally(n)):
            total += 1
        return total

    scope = {}
    exec("def made(n):\n    for i in range(3):\n        n += i\n    return n", scope)
    made = njit(scope["made"])
    assert (paths(4), list(counting(2)), escaping(10**11), literal(3)) == (16, [0, 1], 2, 3)
    assert made(1) == 4 and "not kept the source" in made.source() and not made.diff()
    for kernel, word in (
        (paths, "recursive"),
        (counting, "generator"),
        (escaping, "objmode"),
        (literal, "value of an argument"),
        (made, "cannot find the source"),
    ):
        assert word in kernel.explain() and word in kernel.explain(3)


@njit("i8(i8)")
def paths(n):
    total = 1
    for k in range(n):
        total += paths(k)
    return total


def test_any_failure_of_ours_leaves_the_function_to_numba(monkeypatch):
    monkeypatch.setattr(Njit, "apply", lambda *_: 1 / 0)

    @njit(parallel=True)
    def squares(out):
        for i in prange(len(out)):
            out[i] = i * i

    out = np.empty(5)
    with pytest.raises(ZeroDivisionError):  # Under AST_TOOLS_VERIFY, as in these tests.
        squares(out)
    monkeypatch.setattr(environment, "VERIFYING", False)
    squares(out)
    assert list(out) == [0, 1, 4, 9, 16]
    assert "with parallel=True: its rewrite failed with ZeroDivisionError" in squares.explain()
    assert "parallel_for" in squares.inspect_llvm(squares.signatures[0])


def plain_helper(x):
    return x


def calls_plain_helper(x):
    for _ in range(2):
        x = plain_helper(x)
    return x


@pytest.mark.parametrize(
    "misuse",
    [
        lambda njit: njit(3),
        lambda njit: njit(njit(column_sums)),
        lambda njit: njit("f8(nonsense)")(column_sums),
        lambda njit: njit(fast=True)(column_sums)(A),
        lambda njit: njit(fastmath={"quick"})(column_sums)(A),
        lambda njit: njit(parallel="yes")(column_sums)(A),
        lambda njit: njit(error_model="c")(column_sums)(A),
        lambda njit: njit(column_sums)(),
        lambda njit: njit(column_sums)(A, size=2),
        lambda njit: njit(column_sums)("text"),
        lambda njit: njit(calls_plain_helper)(1),
    ],
)
def test_what_numba_rejects_gets_numbas_error(misuse):
    errors = []
    for decorator in (numba.njit, njit):
        with pytest.raises(Exception) as raised:  # noqa: PT011
            misuse(decorator)
        errors.append((raised.type, str(raised.value)[:55]))
    assert errors[0] == errors[1]


def test_overlapping_arguments_are_no_cause_for_a_warning_without_threads():
    @njit
    def transposed(a, out):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                out[j, i] = a[i, j]

    got, want = floats(1100, 1100), floats(1100, 1100)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        transposed(got, got)
    assert reason(transposed) is None
    assert_identical(got, np.triu(want) + np.triu(want, 1).T)


def test_a_callee_inherits_its_callers_error_model_as_in_numba():
    @njit
    def inverses(a, out):
        for j in range(a.shape[1]):
            for i in range(a.shape[0]):
                out[j] += 1 / a[i, j]

    out = np.zeros(200)
    njit(error_model="numpy")(lambda a, out: inverses(a, out))(np.zeros((200, 200)), out)
    assert np.isinf(out).all() and reason(inverses) is None


def test_jit_with_numbas_own_options_is_njit():
    kernel = jit(nopython=True, nogil=True)(lambda x: x + 1)
    assert is_jitted(kernel) and kernel(1) == 2 and "no `for` loop" in kernel.explain()
    assert jit(forceobj=True)(lambda x: x.bit_length())(4) == 3
    with pytest.raises(TypeError, match="nopyton"):
        jit(nopyton=True)


@pytest.mark.parametrize("decorator", [jit, optimize, tile_map, ast_tools.parallel_sections])
def test_older_decorators_take_signatures_and_locals(decorator):
    @decorator("f4(f8[:], f8[:])", locals={"third": types.float32})
    def thirds(x, out):
        for i in range(len(x)):
            third = x[i] / 3
            out[i] = third
        with section():
            x[0] = 1
        with section():
            x[1] = 1
        return 0.1

    out = np.empty(2)
    assert thirds(np.ones(2), out) == float(np.float32(0.1))
    assert list(out) == [float(np.float32(1 / 3))] * 2
    with pytest.raises(TypeError):
        thirds(np.ones(2, int), out)


def test_optimize_can_keep_to_one_thread():
    alone = optimize(threads=False)(column_sums)
    assert "run_may" in optimize(column_sums).source(A) and "run_may" not in alone.source(A)
    assert repr(alone) == "<Kernel column_sums: optimize(threads=False)>"


def test_guvectorize_rewrites_the_core_and_broadcasts_it(monkeypatch):
    applied, apply = [], Njit.apply
    monkeypatch.setattr(Njit, "apply", lambda *args: applied.append(apply(*args)) or applied[-1])

    def core(a, out):
        out[:] = 0
        for j in range(a.shape[1]):
            for i in range(a.shape[0]):
                out[j] += a[i, j]

    stack = np.stack([A, 2 * A])
    fixed = guvectorize(["void(f8[:, :], f8[:])"], "(m,n)->(n)", target="parallel")(core)
    assert_identical(fixed(stack), np.stack([SUMS, 2 * SUMS]))
    assert applied[0].schedule
    out = np.empty((2, 3))
    guvectorize("(),(n)->(n)")(lambda k, x, out: out.fill(k * x[0]))(2.0, np.ones((2, 3)), out)
    assert (out == 2).all()
    with pytest.raises(TypeError, match="one or two positional"):
        guvectorize()


def test_cache_true_loads_the_rewrite_and_repeats_its_warning(run_script):
    script = """
        import sys, warnings
        import numpy as np
        from ast_tools import njit, prange

        @njit(parallel=True, cache=True)
        def both(x, counts):
            for i in prange(1, len(x)):
                x[i] += x[i - 1]
            for i in prange(len(x)):
                counts[x[i] % 2] += 1

        counts = np.zeros(2, int)
        with warnings.catch_warnings(record=True) as caught:
            both(np.ones(10**6, int), counts)
        hits = len(both.stats.cache_hits)
        print(counts, [w.category.__name__ for w in caught], hits, "islpy" in sys.modules)
    """
    assert run_script(script) == "[500000 500000] ['RaceWarning'] 0 True"
    assert run_script(script) == "[500000 500000] ['RaceWarning'] 1 False"


def test_where_kernels_cannot_be_made_njit_is_numbas_with_one_warning(monkeypatch):
    monkeypatch.setattr(ast_tools.numba_api, "unsupported", lambda: "It lacks islpy.")
    ast_tools.dropin.decorators._is_supported.cache_clear()
    try:
        with pytest.warns(RuntimeWarning, match="lacks islpy") as caught:
            kernels = [njit(column_sums), njit(parallel=True)(column_sums)]
    finally:
        ast_tools.dropin.decorators._is_supported.cache_clear()
    assert [w.filename for w in caught] == [__file__]
    assert all(is_jitted(kernel) and not isinstance(kernel, Kernel) for kernel in kernels)


def test_other_decorators_and_compare_take_it():
    def inverse(x):
        return 1 / x

    quiet = jit(error_model="numpy")(njit(inverse))
    assert is_jitted(quiet) and quiet(0.0) == np.inf
    assert repr(tile_map(summed)) == "<Kernel column_sums: tile_map>"
    assert_identical(jit(backend="python")(summed)(A[:2]), column_sums(A[:2]))
    assert "different" not in str(ast_tools.compare(quiet, 2.0))


def test_a_search_that_compiled_code_may_call_stays_scalar():
    def find(row, wanted):
        for j in range(len(row)):
            if row[j] == wanted:
                return j
        return -1

    alone, helper = njit(find), njit(find)
    caller = njit(lambda table: helper(table[0], 3) + helper(table[1], 3))
    table = np.arange(8).reshape(2, 4)
    assert alone(table[0], 3) == 3 and "lanes(" in alone.source()
    assert caller(table) == 2 and "lanes(" not in helper.source()
    assert "lanes(" not in njit("i8(i8[::1], i8)")(find).source()
