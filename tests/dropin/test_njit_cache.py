"""`njit` and `guvectorize` use the disk cache by default. `test_njit_cache_key` tests the key."""

import errno
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numba
import numpy as np
import pytest

import ast_tools
from ast_tools import RaceWarning, jit, njit
from ast_tools.backend import cache

MODULE = """
    from ast_tools import njit

    def scaled(x):
        return {factor} * x

    def make(**options):
        return njit(**options)(scaled)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "cache"


@pytest.fixture
def module(load_module):
    return load_module(MODULE.format(factor=2))


def was_loaded(function):
    return bool(function.stats.cache_hits) and not function.stats.cache_misses


def test_a_function_left_to_numba_is_loaded_with_its_reason(module, folder, capsys):
    first, second = module.make(), module.make()
    assert first(1) == second(1) == 2 and (was_loaded(first), was_loaded(second)) == (False, True)
    assert first.stats.cache_path == str(folder) and cache.info().entries == 1
    assert "no `for` loop" in second.explain() and "not cached" not in second.explain()
    second.inspect_types()
    assert "return 2 * x" in capsys.readouterr().out
    assert "shl" in second.inspect_llvm((numba.int64,))


def test_it_can_be_turned_off(module, folder, monkeypatch):
    function = module.make(cache=False)
    assert function(1) == 2 and function.stats.cache_path is None
    assert "because it has `cache=False`" in function.explain()
    monkeypatch.setenv("AST_TOOLS_CACHE", "0")
    for function in (module.make(), module.make(cache=True), jit(module.scaled)):
        assert function(1) == 2 and "because AST_TOOLS_CACHE is 0" in function.explain()
    assert not folder.exists()


def test_a_cached_caller_does_not_type_an_uncached_callee_again():
    def make():
        callee = njit(cache=False)(lambda x: x + 1)
        return callee, njit(lambda x: 2 * callee(x))

    assert make()[1](1) == 4
    callee, caller = make()
    assert caller(1) == 4 and was_loaded(caller) and not callee.stats.cache_misses
    alone = make()[0]
    assert alone(1) == 2 and alone.stats.cache_misses and not alone.stats.cache_hits


def test_only_cache_true_honours_numbas_folder(module, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    function = module.make(cache=True)
    assert (function(1), function(1.25), module.make(cache=True, math="vector")(1)) == (2, 2.5, 2)
    assert (cache.info(tmp_path / "chosen/ast_tools").entries, cache.info().entries) == (3, 0)
    assert module.make()(1) == 2 and cache.info().entries == 1


def test_options_and_constants_keep_entries_apart(load_module):
    module = load_module(MODULE.format(factor="1 / x"))
    assert np.isnan(module.make(error_model="numpy")(0.0))
    with pytest.raises(ZeroDivisionError):
        module.make()(0.0)
    pair = load_module("pair = lambda x: x + 1, lambda x: x + 2", "lambdas").pair
    assert [njit(function)(1) for function in pair] == [2, 3]


def test_declared_variables_do_not_change_the_key_of_a_later_signature():
    def count(n):
        total = 0
        while total < n:
            total += 2
        return total

    first, second = (njit(locals={"total": numba.int32})(count) for _ in "12")
    assert (first(3), first(3.0), second(3.0)) == (4, 4, 4) and was_loaded(second)


def test_recompile_sees_new_globals(load_module):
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
            return njit(lambda x: x + n)

        def reading(table):
            return njit(lambda i: table[i])

        def making():
            Pair = namedtuple("Pair", "a b")
            return Pair, njit(lambda: Pair(1, 2))

        def first(pair):
            return pair.a

        pairs = namedtuple("Pair", "a b")(1, 2), namedtuple("Pair", "b a")(1, 2)
        """
    )
    assert [module.adding(n)(1) for n in (1, 2, 1)] == [2, 3, 2]
    assert [njit(module.first)(pair) for pair in module.pairs] == [1, 2]
    readers = [module.reading(np.full(200_000, value)) for value in (1.0, 2.0)]
    assert [read(7) for read in (*readers, *readers)] == [1, 2, 1, 2]
    assert all(type(make()) is cls for cls, make in [module.making(), module.making()])


def test_a_function_has_an_entry_for_each_function_that_it_is_given():
    def solver(k):
        inner = njit(lambda: k)
        return njit(lambda: inner())

    for is_warm in (False, True):
        given = njit(lambda: 1), njit(lambda: 2), solver(3), solver(4)
        apply = njit(lambda function: function())
        assert [*map(apply, given)] == [1, 2, 3, 4] and was_loaded(apply) == is_warm


def test_code_is_loaded_again_after_its_function_was_freed():
    table = np.arange(9.0).reshape(3, 3)

    def make(column):
        return njit(lambda: np.full(2, column[0]))

    for at in (0, 1, 2, 2):
        function = make(table[:, at])
        assert function().tolist() == [at, at]
        del function
        for _ in range(3):
            gc.collect()


def test_a_reloaded_module_gets_its_own_classes(load_module):
    text = """
        from ast_tools import njit

        class Failure(Exception):
            pass

        @njit
        def fail():
            raise Failure("bad")
    """
    for _ in range(2):
        module = load_module(text, "reloaded")
        with pytest.raises(module.Failure):
            module.fail()


def test_a_pickle_keeps_the_cache_off(module):
    data = pickle.dumps(module.make(cache=False))
    type(module.make())._memo.clear()
    assert pickle.loads(data).stats.cache_path is None


def test_a_gufunc_is_loaded_whole_and_its_core_never_serves_python(run_script):
    script = """
        import sys
        import numpy as np
        from ast_tools import guvectorize, njit

        def core(a, out):
            out[0] = a[0] + 1

        stated = guvectorize(["f8[:], f8[:]"], "(n)->(n)")(core)
        print(stated(np.ones((2, 1))).sum(), "numba.np.linalg" in sys.modules)
        strided = np.ones(4)[::2]
        njit(core)(strided, strided)
        guvectorize(["f8[:], f8[:]"], "(n)->(n)", target="parallel")(core)(strided, strided)
        guvectorize("(n)->(n)")(core)(strided, strided)
        print(strided[0])
    """
    assert [run_script(script).split() for _ in "12"] == [
        ["4.0", "True", "4.0"],
        ["4.0", "False", "4.0"],
    ]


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


def test_new_pickles_name_only_what_released_ones_do(module):
    data = pickle.dumps([njit(math="vector")(module.scaled), jit(module.scaled)])
    assert b"ast_tools.jitted" in data and b"ast_tools.dropin" not in data
    assert b"honours_prange" not in data and isinstance(pickle.loads(data)[0], ast_tools.Kernel)


def test_an_entry_is_as_private_as_the_umask_asks(module, folder):
    usual = os.umask(0o077)
    try:
        assert module.make()(3) == 6
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}


def test_warnings_are_repeated_by_a_load_even_if_they_were_ignored(load_module):
    module = load_module(
        """
        import numpy as np
        from ast_tools import njit, prange

        def racing(x):
            for i in prange(1, len(x)):
                x[i] = x[i - 1] + 1

        def make():
            inner = njit(lambda a: np.dot(a[::2], a[::2]))
            return njit(parallel=True)(racing), njit(lambda a: inner(a))
        """
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for function in module.make():
            function(np.ones(4))
    functions = module.make()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for function in functions:
            function(np.ones(4))
    assert all(map(was_loaded, functions))
    found = [(x.category, x.lineno) for x in caught if x.filename == module.__file__]
    assert found == [(RaceWarning, 6), (numba.NumbaPerformanceWarning, 11)]
    strict = module.make()[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            with pytest.raises(RaceWarning):
                strict(np.ones(4))


def test_a_full_disk_leaves_nothing_behind(module, folder, monkeypatch):
    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_half)
    function = module.make()
    assert function(1) == 2 and not [*folder.iterdir()]
    assert "the cache folder cannot be written: No space left" in function.explain()


def test_a_read_only_folder_is_still_read(module, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError(errno.EROFS, os.strerror(errno.EROFS))

    assert module.make()(1) == 2
    monkeypatch.setattr(Path, "write_bytes", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    function = module.make()
    assert function(1) == 2 and was_loaded(function) and function(1.5) == 3


PROGRAM = """
    import numpy as np
    from ast_tools import njit, prange

    @njit
    def square(v):
        return v * v

    @njit(parallel=True)
    def total(x):
        s = 0
        for i in prange(len(x)):
            s += square(x[i])
        return s

    print(total(np.arange(100_000)), len(total.stats.cache_hits))
"""
TOTAL = sum(v * v for v in range(100_000))


def test_processes_that_start_together_and_damaged_files(run_script, folder, tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(PROGRAM))
    environment = {**os.environ, "PYTHONPATH": str(Path(ast_tools.__file__).parents[1])}
    command = [sys.executable, "-B", tmp_path / "script.py"]
    started = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in "123"]
    assert [int(each.communicate()[0].split()[0]) for each in started] == [TOTAL] * 3
    assert run_script(PROGRAM) == f"{TOTAL} 1"
    for at, path in enumerate(sorted(folder.glob("*.image"))):
        path.write_bytes(path.read_bytes()[:-1]) if at % 2 else path.unlink()
    assert [run_script(PROGRAM) for _ in "12"] == [f"{TOTAL} 0", f"{TOTAL} 1"]


def test_a_loaded_helper_is_inlined_as_a_compiled_one_is(run_script):
    """Otherwise the caller would get other tiles, and so other bits in its float sum."""
    script = """
        import sys
        import numpy as np
        from ast_tools import njit, prange

        TABLE = np.arange(1.0, 4.0)

        @njit("f8(f8)")
        def square(v):
            return v * v

        @njit
        def weighted(v):
            return TABLE[1] * square(v)

        @njit(parallel=True, cache=False)
        def total(x):
            s = 0.0
            for i in prange(len(x)):
                s += weighted(x[i])
            return s

        x = np.random.default_rng(0).random(100_000)
        print(total(x).hex(), "weighted(" in total.source(x), len(weighted.stats.cache_hits))
    """
    cold, warm = (run_script(script).split() for _ in "12")
    assert cold[1:] == ["False", "0"] and warm == [cold[0], "False", "1"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("with numba.objmode(y='int64'): y = x\n    return y", "it has an `objmode` block"),
        ("return lazy(x)", "`lazy` holds a `DUFunc`"),
        ("return outside(x)", "it calls `outside`, which is not cached"),
    ],
)
def test_what_cannot_be_accounted_for_is_not_cached(load_module, body, reason):
    module = load_module(
        "import numba\nfrom ast_tools import njit\nlazy = numba.vectorize(lambda v: v)\n"
        f"@njit\ndef outside(x): return lazy(x)\n@njit\ndef function(x):\n    {body}"
    )
    assert module.function(3) == 3 and cache.info().entries == 0
    assert f"compiled again in each process, because {reason}" in module.function.explain()


CACHED_OVERLOAD = """
import sys
import numba, ast_tools
from numba.extending import overload

def twice(x):
    pass

@overload(twice, jit_options={"cache": True})
def _twice(x):
    return lambda x: 2 * x

if sys.argv[1] == "explain":
    ast_tools.njit(lambda x: twice(x)).explain(21)
njit = numba.njit if sys.argv[1] == "numba" else ast_tools.njit
print(njit(cache=False)(lambda x: twice(x))(21))
"""


def test_an_overload_with_numbas_cache_leaves_no_entry_that_crashes(run_script):
    assert run_script(CACHED_OVERLOAD, "explain") == "42"
    assert [run_script(CACHED_OVERLOAD, who) for who in ("ours", "ours", "numba")] == ["42"] * 3
