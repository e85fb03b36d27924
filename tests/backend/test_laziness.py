"""Each thing is compiled once, and only if it runs."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from support import check, floats, outcome

from ast_tools import njit, optimize, prange
from ast_tools.numba_api.fallbacks import Fallback


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path / "cache"))


def only(dispatcher):
    (result,) = getattr(dispatcher, "_dispatcher", dispatcher).overloads.values()
    return result


def fallbacks(dispatcher):
    """Whether each fallback of a function has been compiled."""
    slots = {slot for image in only(dispatcher).library.closure() for slot in image.slots.values()}
    return [slot.code is not None for slot in slots if isinstance(slot, Fallback)]


def smooth(a, b):
    b[1:-1] = 0.5 * (a[:-2] + a[2:])


@pytest.mark.parametrize("decorate", [njit, optimize])
def test_a_fallback_is_compiled_when_its_guard_first_fails(decorate):
    kernel = decorate(smooth)
    check(kernel, *(lambda n=n: (floats(n), np.zeros(n)) for n in (5, 100_000, 3, 2, 1, 0)))
    assert "@on_demand" in kernel.source() and fallbacks(kernel) == [False]
    check(kernel, lambda: (floats(9), np.zeros(5)), lambda: (floats(3), np.zeros(9)))
    check(kernel, lambda: (floats(9),) * 2)
    assert outcome(kernel, (floats(9), np.zeros(5)))[0] is ValueError
    assert fallbacks(kernel) == [True]


def test_a_short_last_chunk_compiles_nothing():
    def chunks(x, out):
        for at in range(len(out)):
            start = 4 * at
            out[at] = x[start : start + 4].sum()

    def windows(x, out):
        for at in range(0, len(x), 4):
            out[at // 4] = x[at : at + 4].sum()

    for kernel in map(njit, (chunks, windows)):
        check(kernel, lambda: (floats(8), np.zeros(2)))
        before = fallbacks(kernel)
        check(kernel, lambda: (floats(1001), np.zeros(251)))
        assert "total" in kernel.source() and fallbacks(kernel) == before


def test_a_warm_up_with_one_row_prepares_for_broadcasting():
    kernel = njit(lambda x, bias: x * 2 + bias)
    check(kernel, lambda: (floats(1, 4), floats(1, 4)))
    assert fallbacks(kernel) == [True]
    check(kernel, lambda: (floats(50, 4), floats(1, 4)))


def test_a_fallback_is_compiled_under_a_launch():
    def shift_rows(a, offsets):
        for i in prange(len(a)):
            row, start = a[i], offsets[i]
            row[:8] = row[start : start + 8] * 2.0

    kernel = njit(parallel=True)(shift_rows)
    check(kernel, lambda: (floats(20_000, 16), np.full(20_000, 8)))
    assert "run_may" in kernel.source() and set(fallbacks(kernel)) == {False}
    check(kernel, lambda: (floats(20_000, 16), np.arange(20_000) % 9))
    check(kernel, lambda: (floats(20_000, 16), np.arange(20_000) % 12))
    assert any(fallbacks(kernel))


FALLBACK = """
    import sys
    import numpy as np
    import ast_tools
    import settings

    WEIGHTS = np.array([1.0, 2.0])

    @ast_tools.njit
    def shared(v):
        return v + WEIGHTS[0]

    def private(v):
        return v * WEIGHTS[1] * settings.GAIN

    def under_njit(a, b):
        b[:] = a * shared(1.0) * WEIGHTS[1] * settings.GAIN

    def under_optimize(a, b):
        b[:] = a * private(2.0) + WEIGHTS[0]

    kernels = ast_tools.njit(under_njit), ast_tools.optimize(under_optimize)
    for kernel in kernels:
        kernel(np.ones((3, 3)), np.ones((3, 3)))
    WEIGHTS[:], settings.GAIN = 0, 0
    for kernel in kernels[: int(sys.argv[1])]:
        kernel(np.ones((3, 1)), b := np.ones((3, 3)))
        print(b.sum())
    print("numba.np.linalg" in sys.modules, "ast_tools.compiler.pipeline" in sys.modules)
"""


def test_a_fallback_keeps_frozen_values_and_is_cached_once_compiled(run_script, tmp_path):
    (tmp_path / "settings.py").write_text("GAIN = 3.0")
    assert run_script(FALLBACK, "0") == "True True"
    assert run_script(FALLBACK, "2").splitlines() == ["108.0", "117.0", "True False"]
    assert run_script(FALLBACK, "2").splitlines() == ["108.0", "117.0", "False False"]


def test_a_caller_in_numbas_cache_holds_the_fallback_itself(run_script):
    script = """
        import numba
        import numpy as np
        from ast_tools import njit

        @njit
        def smooth(a, b):
            b[1:-1] = a[:-2] + a[2:]

        @numba.njit(cache=True)
        def caller(a):
            smooth(a, a)
            return a.sum()

        print(caller(np.ones(5)), len(smooth.signatures))
    """
    assert [run_script(script) for _ in "12"] == ["8.0 1", "8.0 0"]


def test_an_inlined_callee_gets_code_only_when_it_is_called(load_module):
    module = load_module(
        """
        import numpy as np
        from ast_tools import njit, prange

        OFFSET, TABLE = 1.0, np.ones(2)

        @njit
        def shifted(v):
            return v + OFFSET + TABLE[0]

        @njit(parallel=True)
        def fill(x):
            for i in prange(len(x)):
                x[i] = shifted(x[i])

        @njit("f8(f8[:])")
        def stated(x):
            if len(x) == 0:
                return 0.0
            return x[0] + OFFSET + TABLE[0] + stated(x[1:])
        """
    )
    module.fill(x := np.zeros(100_000))
    assert (x == 2).all() and only(module.shifted).code is None is only(module.stated).code
    module.OFFSET, module.TABLE[0] = 10.0, 10.0
    assert (module.shifted(0.0), module.stated(np.zeros(3))) == (2, 6)


def test_a_large_callee_is_emitted_once_and_has_no_wrapper():
    inner = njit(lambda x: np.sort(x)[0] + np.median(x))
    middle = njit(lambda x: inner(x) + 1)
    outer = njit(lambda x: middle(x) + inner(x))
    assert outer(np.arange(3.0)) == 3
    assert not only(inner).library.wrappers and not only(middle).library.wrappers
    own, *large = only(outer).library.closure()
    assert large and {*large} <= {*only(inner).library.closure()}
    defined = {x.name for x in own.linkable().functions if not x.is_declaration}
    declared = {x.name for x in own.linkable().functions} - defined
    assert all(image.exports & declared for image in own.requires)
    assert only(middle).library.image().object_code is None
    assert inner(np.arange(3.0)) == 1 and only(inner).library.wrappers


def test_code_that_is_generated_late_has_the_overloads_of_its_own_flags(load_module):
    module = load_module(
        """
        from numba.extending import register_jitable
        from ast_tools import njit

        inverse = register_jitable(lambda v: 1.0 / v)
        strict = njit("f8(f8)")(lambda v: inverse(v))
        callee = njit(error_model="python")(lambda v: inverse(v + 1))
        quiet = njit(error_model="numpy")(lambda v: callee(v) + inverse(v))
        """
    )
    assert module.quiet(0.0) == np.inf
    with pytest.raises(ZeroDivisionError):
        module.strict(0.0)
    with pytest.raises(ZeroDivisionError):
        module.quiet(-1.0)


def test_an_operator_may_gain_overloads_between_typing_and_lowering(run_script):
    """The first rewrite imports our vectors, which overload the operators."""
    script = """
        import sys
        import numba
        import numpy as np
        from ast_tools import njit

        @njit
        def sums(table, out):
            for j in range(len(out)):
                value = table[0, j]
                while value < 100.0:
                    value = value * 1.5 + 1.0
                out[j] = value
            return 1

        negated = njit("i8(i8)")(lambda v: -v)
        numbas = numba.njit(lambda table, out: ~sums(table, out))
        print("ast_tools.runtime.vectors" in sys.modules, numbas(np.ones((2, 2)), np.ones(2)))
        print("ast_tools.runtime.vectors" in sys.modules, negated(3))
    """
    assert run_script(script).split() == ["False", "-2", "True", "-3"]


def test_a_typed_caller_keeps_the_code_of_a_callee_that_is_recompiled(load_module):
    module = load_module(
        """
        from ast_tools import njit

        VALUE = 1
        callee = njit(lambda: VALUE)
        caller = njit("i8()")(lambda: callee())
        """
    )
    module.VALUE = 50
    module.callee.recompile()
    assert (module.caller(), module.callee()) == (1, 50)


def test_a_result_outlives_its_dispatcher():
    for _ in ("compiled", "loaded"):
        result = only(njit("f8(f8[:])")(lambda x: (x * 2).sum()))
        gc.collect()
    assert result.entry_point(np.ones(3)) == 6


def test_no_thread_sees_only_some_of_the_signatures():
    twice = njit(["i8(i8)", "f8(f8)"])(lambda v: v + v)
    with ThreadPoolExecutor(64) as pool:
        first, later = pool.submit(twice, 1), []
        while not (first.done() and later):
            later.append(pool.submit(twice, 1.25))
            time.sleep(0.01)
    assert {each.result() for each in later} == {2.5}


def test_numba_is_left_as_it_was():
    context = numba.core.registry.cpu_target.target_context
    before = context.cached_internal_func, context.codegen()._library_class
    assert njit(lambda n: np.zeros(n).sum())(3) == 0
    assert (context.cached_internal_func, context.codegen()._library_class) == before
    assert "compile" not in vars(numba.core.registry.CPUDispatcher)
