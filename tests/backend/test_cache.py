import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from ast_tools import jit, tile_map, unroll_by
from ast_tools.backend import cache
from ast_tools.backend.fingerprint import Unstable, cache_key, fingerprint

A, B, C = "a" * 64, "b" * 64, "c" * 64


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def reading(value):
    return jit(lambda: value)


def was_loaded(kernel):
    return not kernel._dispatcher._rewrites


def test_least_recently_used_goes_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 300)
    for age, name in enumerate((A, B)):
        cache.write(name, bytes(100))
        os.utime(folder / f"{name}.kernel", (age, age))
    cache.read(A)
    cache.write(C, bytes(100))
    assert [cache.read(name) is not None for name in (A, B, C)] == [True, False, True]


def test_clear_leaves_other_files(folder):
    cache.write(A, b"data")
    (folder / "notes.kernel").write_text("mine")
    assert (cache.info().entries, cache.info().size, cache.info().folder) == (1, 37, folder)
    assert cache.clear() == 1
    assert [path.name for path in folder.iterdir()] == ["notes.kernel"]


def test_concurrent_writers_leave_a_whole_entry():
    def write_and_read(n):
        cache.write(A, bytes([n]) * 100_000)
        return len(set(cache.read(A)))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, range(64))) == {1}
    assert cache.info().entries == 1


def test_a_damaged_entry_is_replaced(folder):
    assert reading(1)() == 1
    (path,) = folder.glob("*.kernel")
    content = path.read_bytes()
    path.write_bytes(content[:-200] + bytes(200))
    second, third = reading(1), reading(1)
    assert second() == third() == 1
    assert (was_loaded(second), was_loaded(third)) == (False, True)


def test_a_folder_that_cannot_be_written(folder):
    folder.write_text("a file is in the way, even for root")
    assert reading(2)() == 2
    assert cache.info().entries == 0


def test_cache_off():
    assert jit(cache=False)(reading(3))() == 3
    assert cache.info().entries == 0


def test_everything_that_changes_the_code_changes_the_fingerprint():
    def helper(k):
        return lambda a=k: a

    square = np.arange(4).reshape(2, 2)
    plain = helper(1)

    def kernels():
        values = [
            1, True, 1.0, 0.0, -0.0, np.float32(1), "1", (1,), [1], square, square + 1, square.T,
            square.astype("u8"), np.sin, np.cos, np, plain, helper(2), numba.njit(plain),
            numba.njit(fastmath=True)(plain), jit(plain), unroll_by(2)(plain), ValueError, KeyError,
        ]  # fmt: skip
        decorators = [unroll_by(2), unroll_by(3), tile_map(2), jit(fastmath=True)]
        return [*map(reading, values), *(decorate(reading(1)) for decorate in decorators)]

    first, second = ([fingerprint(kernel) for kernel in kernels()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_module_attributes_are_followed_under_any_name(load_module):
    settings = load_module("SCALE = 1\nUNUSED = object()")

    def scale(module):
        return module.SCALE

    kernel = jit(lambda: scale(settings))
    before = fingerprint(kernel)
    settings.SCALE = 2
    assert fingerprint(kernel) != before


def test_argument_types_and_numba_settings_are_in_the_key(monkeypatch):
    kinds = [numba.int64, numba.int64[:], numba.int64[::1], *map(numba.types.Omitted, (1, 2, 1.0))]
    keys = {cache_key("state", False, (kind,)) for kind in kinds} | {
        cache_key("state", True, (numba.int64,))
    }
    monkeypatch.setattr(numba.config, "LOOP_VECTORIZE", 0)
    assert len(keys | {cache_key("state", False, (numba.int64,))}) == len(kinds) + 2


def test_what_cannot_be_fingerprinted_is_not_cached():
    class Local:
        pass

    for value in (object(), os.environ, Local, open):
        with pytest.raises(Unstable):
            fingerprint(reading(value))
    doubled = numba.vectorize(lambda v: 2 * v)
    kernel = jit(lambda: doubled(2))
    assert kernel() == 4 and cache.info().entries == 0
    assert "compiled again in each process, because `doubled` holds a `DUFunc`" in kernel.explain()


def test_values_frozen_earlier_do_not_poison_the_cache(load_module):
    module = load_module("VALUE = 1\ndef inner(): return VALUE")
    inner = jit(module.inner)
    assert inner() == 1
    module.VALUE = 2
    assert inner() == jit(lambda: inner())() == 1
    assert cache.info().entries == 1
    assert jit(module.inner)() == 2


def test_values_freeze_at_the_first_call_not_at_inspection(load_module):
    module = load_module("VALUE = 1\ndef plus(a): return a + VALUE")
    kernel = jit(module.plus)
    assert "VALUE = 1" in kernel.source(0)
    module.VALUE = 2
    assert kernel(0) == 2
    module.VALUE = 3
    assert "VALUE = 2" in kernel.source(0)


PROGRAM = """
    import sys
    import numba
    import numpy as np
    from ast_tools import jit, tile_map
    import settings

    def make(factor):
        @tile_map(1024)
        def total(x):
            result = 0
            for i in range(len(x)):
                result += factor * settings.weight(x[i])
            return result
        return total

    print(*(make(int(factor))(np.arange(200_000)) for factor in sys.argv[1:]))
    print(any(name in sys.modules for name in ("islpy", "libcst", "ast_tools.compiler.pipeline")))
"""


def test_across_processes(run_script, tmp_path):
    whole = sum(range(200_000))
    (tmp_path / "settings.py").write_text("def weight(v): return v")
    assert run_script(PROGRAM, "2").split() == [str(2 * whole), "True"]
    assert run_script(PROGRAM, "3").split() == [str(3 * whole), "True"]
    # Numba gave these two the same symbols, but for the token in their names.
    assert run_script(PROGRAM, "2", "3").split() == [str(2 * whole), str(3 * whole), "False"]
    (tmp_path / "settings.py").write_text("def weight(v): return -v")
    assert run_script(PROGRAM, "2").split() == [str(-2 * whole), "True"]


def test_recursive_and_parallel_code_loads_in_a_new_process(run_script):
    script = """
        import sys
        import numba
        from ast_tools import jit

        @numba.njit(parallel=True)
        def triangle(n):
            total = 0
            for i in numba.prange(n):
                total += i
            return total

        @jit
        def pyramid(n):
            return 0 if n == 0 else triangle(n) + pyramid(n - 1)

        print(pyramid(5), "ast_tools.compiler.pipeline" in sys.modules)
    """
    assert [run_script(script) for _ in range(2)] == ["20 True", "20 False"]


def test_a_caller_in_numbas_own_cache(run_script):
    script = """
        import sys
        import numba
        import numpy as np
        from ast_tools import tile_map

        @tile_map(1024)
        def total(x):
            result = 0
            for i in range(len(x)):
                result += x[i]
            return result

        @numba.njit(cache=True)
        def caller(x):
            return total(x)

        print(globals()[sys.argv[1]](np.arange(200_000)), len(caller.stats.cache_hits))
    """
    whole = sum(range(200_000))
    runs = [run_script(script, name) for name in ("total", "caller", "caller")]
    assert runs == [f"{whole} 0", f"{whole} 0", f"{whole} 1"]


INTRINSIC = """
    from llvmlite import binding, ir
    from numba import types
    from numba.extending import intrinsic

    WORD = ir.IntType(64)

    @intrinsic
    def bits(context, value):
        return types.int64(value), lambda context, builder, signature, values: {}
"""


def test_an_intrinsic_is_cached_by_what_it_emits(load_module):
    def kernel(emitted):
        bits = load_module(INTRINSIC.format(emitted), "intrinsics").bits
        return jit(lambda value: bits(value))

    kernels = [kernel(f"builder.{op}(values[0], WORD(2))") for op in ("add", "add", "shl")]
    assert [each(3) for each in kernels] == [5, 5, 12]
    assert list(map(was_loaded, kernels)) == [False, True, False]
    with pytest.raises(Unstable):
        fingerprint(kernel("binding.add_symbol('callback', 1)"))


def test_other_imports_keep_an_entry_and_an_edited_overload_does_not(run_script, tmp_path):
    extension = """
from numba import types
from numba.extending import overload_method

@overload_method(types.Integer, "{}")
def method(value):
    return lambda value: value * {}
"""
    script = """
        import importlib, sys
        from ast_tools import jit
        import package

        for name in sys.argv[1:]:
            importlib.import_module(name)
        result = jit(lambda x: (package.ONE * x).scaled())(1)
        print(result, "ast_tools.compiler.pipeline" in sys.modules)
    """
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("ONE = 1")
    (tmp_path / "package/scaled.py").write_text(extension.format("unused", 0))
    (tmp_path / "used.py").write_text(extension.format("scaled", 2))
    assert run_script(script, "package.scaled", "used") == "2 True"
    assert run_script(script, "used") == "2 False"
    (tmp_path / "used.py").write_text(extension.format("scaled", 30))
    assert run_script(script, "used") == "30 True"
