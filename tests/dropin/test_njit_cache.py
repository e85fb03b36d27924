"""`cache=True` keeps entries where Numba would, and renews them when Numba would."""

import os
import pickle
from pathlib import Path

import numba
import numpy as np
import pytest

import ast_tools
from ast_tools import jit, njit
from ast_tools.backend import cache

MODULE = """
    from ast_tools import njit

    def scaled(x):
        return {factor} * x

    def make(**options):
        return njit(cache=True, **options)(scaled)
"""


@pytest.fixture(autouse=True)
def _default_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")


def entries(function):
    return sorted(Path(function.stats.cache_path).glob("*.nbc"))


def was_loaded(function):
    return bool(function.stats.cache_hits) and not function.stats.cache_misses


def test_nothing_is_saved_without_it(load_module, tmp_path):
    function = njit(load_module(MODULE.format(factor=2)).scaled)
    assert function(1) == 2 and function.stats.cache_path is None
    assert not [*tmp_path.rglob("*.nbc")] and not cache.info().entries


def test_a_function_left_to_numba_is_loaded_with_its_reason(load_module, tmp_path, capsys):
    module = load_module(MODULE.format(factor=2))
    first, second = module.make(), module.make()
    assert first(1) == second(1) == 2 and (was_loaded(first), was_loaded(second)) == (False, True)
    assert first.stats.cache_path == str(tmp_path / "__pycache__") and not cache.info().entries
    assert "no `for` loop" in second.explain()
    second.inspect_types()
    assert "return 2 * x" in capsys.readouterr().out


def test_each_signature_and_kind_of_math_has_its_own_entry(load_module, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    module = load_module(MODULE.format(factor=2))
    function = module.make()
    assert (function(1), function(1.25), module.make(math="vector")(1)) == (2, 2.5, 2)
    assert len(entries(function)) == 3 and tmp_path / "chosen" in entries(function)[0].parents


def test_an_edited_or_damaged_entry_is_replaced(load_module):
    assert load_module(MODULE.format(factor=2), "edited").make()(1) == 2
    module = load_module(MODULE.format(factor=30), "edited")
    assert (function := module.make())(1) == 30
    (path,) = entries(function)
    path.write_bytes(path.read_bytes()[:-1])
    second, third = module.make(), module.make()
    assert second(1) == third(1) == 30 and (was_loaded(second), was_loaded(third)) == (False, True)


def test_an_edit_removes_the_entries_of_the_earlier_text(load_module):
    function = load_module(MODULE.format(factor=2), "edited").make()
    assert (function(1), function(1.5), len(entries(function))) == (2, 3, 2)
    function = load_module(MODULE.format(factor="x * x"), "edited").make()
    assert (function(2), len(entries(function))) == (8, 1)


def test_options_and_constants_keep_entries_apart(load_module):
    module = load_module(MODULE.format(factor="1 / x"))
    assert np.isnan(module.make(error_model="numpy")(0.0))
    with pytest.raises(ZeroDivisionError):
        module.make()(0.0)
    pair = load_module("pair = lambda x: x + 1, lambda x: x + 2", "lambdas").pair
    assert [njit(cache=True)(function)(1) for function in pair] == [2, 3]


def test_a_gufuncs_core_is_not_loaded_for_a_call_from_python(run_script):
    """The core has no wrapper for Python callers, so such a call would crash."""
    script = """
        import numpy as np
        from ast_tools import guvectorize, njit

        def core(a, out):
            out[0] = a[0] + 1

        guvectorize(["f8[:], f8[:]"], "(n)->(n)", cache=True)(core)
        strided = np.ones(4)[::2]
        njit(cache=True)(core)(strided, strided)
        print(strided[0])
    """
    assert run_script(script) == "2.0"


def test_recompile_drops_the_entries_of_every_signature(load_module):
    module = load_module(MODULE.format(factor="FACTOR"))
    module.FACTOR = 2
    assert module.make()(1.5) == 3 and (function := module.make())(1) == 2
    module.FACTOR = 4
    function.recompile()
    assert (function(1), module.make()(1), module.make()(1.5)) == (4, 4, 6)


def test_closures_and_types_of_one_name_are_kept_apart(load_module):
    module = load_module(
        """
        from collections import namedtuple
        from ast_tools import njit

        def adding(n):
            return njit(cache=True)(lambda x: x + n)

        def first(pair):
            return pair.a

        pairs = namedtuple("Pair", "a b")(1, 2), namedtuple("Pair", "b a")(1, 2)
        """
    )
    assert [module.adding(n)(1) for n in (1, 2, 1)] == [2, 3, 2]
    assert [njit(cache=True)(module.first)(pair) for pair in module.pairs] == [1, 2]


def test_what_numba_cannot_save_gets_numbas_warning(load_module):
    module = load_module(MODULE.format(factor="TABLE[0]"))
    module.TABLE = np.ones(200_000)
    with pytest.warns(numba.NumbaWarning, match="Cannot cache"):
        assert (function := module.make())(2) == 2
    assert not entries(function)


def test_a_kernel_as_an_argument_does_not_break_a_cached_function(run_script):
    script = """
        import numba
        import ast_tools

        def apply(function, x):
            return x

        double = ast_tools.jit(lambda x: 2 * x)
        print(*(njit(cache=True)(apply)(double, 1) for njit in (numba.njit, ast_tools.njit)))
    """
    assert [run_script(script) for _ in range(2)] == ["1 1"] * 2


def test_functions_that_call_each_other_are_compiled_again(run_script):
    """Numba saves them, and crashes when it loads them."""
    script = """
        from ast_tools import njit

        @njit(cache=True)
        def even(n):
            if n == 0:
                return True
            return odd(n - 1)

        @njit(cache=True)
        def odd(n):
            if n == 0:
                return False
            return even(n - 1)

        print(even(4))
    """
    assert [run_script(script) for _ in range(2)] == ["True"] * 2


def test_new_pickles_name_only_what_released_ones_do(load_module):
    function = load_module(MODULE.format(factor=2)).scaled
    data = pickle.dumps([njit(math="vector")(function), jit(function)])
    assert b"ast_tools.jitted" in data and b"ast_tools.dropin" not in data
    assert b"honours_prange" not in data and isinstance(pickle.loads(data)[0], ast_tools.Kernel)


def test_an_entry_is_as_private_as_the_umask_asks(load_module):
    function = load_module(MODULE.format(factor=2)).make()
    usual = os.umask(0o077)
    try:
        assert function(3) == 6
    finally:
        os.umask(usual)
    assert [path.stat().st_mode & 0o777 for path in entries(function)] == [0o600]


CACHED_HELPERS = """
    import os
    import numpy as np
    from ast_tools import njit, prange

    GAIN = float(os.environ["GAIN"])
    TABLE = np.arange(1.0, 4.0)

    @njit("f8(f8)", cache=True)
    def square(v):
        return v * v

    @njit(cache=True)
    def weighted(v):
        return GAIN * TABLE[1] * square(v)

    @njit(parallel=True)
    def total(x):
        s = 0.0
        for i in prange(len(x)):
            s += weighted(x[i])
        return s

    x = np.random.default_rng(0).random(1000)
    print(total(x).hex(), "weighted(" in total.source(x), len(weighted.stats.cache_hits))
"""


def test_a_loaded_helper_is_inlined_as_a_compiled_one_unless_its_globals_differ(run_script):
    cold, warm, other = (run_script(CACHED_HELPERS, GAIN=gain).split() for gain in "223")
    assert cold[1:] == ["False", "0"] and warm == [cold[0], "False", "1"]
    # As under Numba, the loaded code keeps the gain that it was compiled with.
    assert other[1:] == ["True", "1"]
    assert float.fromhex(other[0]) == pytest.approx(float.fromhex(cold[0]), rel=1e-12)


INHERITED = """
    import sys
    import numpy as np
    from ast_tools import njit, prange

    @njit
    def inverse(v):
        return 1.0 / v

    @njit(error_model="numpy")
    def quiet(v):
        return inverse(v)

    @njit(cache=True)
    def twice(v):
        return 2 * inverse(v)

    @njit(parallel=True)
    def fill(x):
        for i in prange(len(x)):
            x[i] = twice(x[i])
        return x[0]

    if sys.argv[1] == "quiet":
        quiet(1.0)  # Now `inverse` has inherited NumPy's error model.
    try:
        print(fill(np.zeros(100_000)))
    except ZeroDivisionError:
        print("raised")
"""


@pytest.mark.parametrize(
    ("first", "second", "want"), [("quiet", "", "inf"), ("", "quiet", "raised")]
)
def test_a_loaded_helper_keeps_the_flags_of_its_own_callees(run_script, first, second, want):
    assert [run_script(INHERITED, mode) for mode in (first, second)] == [want, want]
