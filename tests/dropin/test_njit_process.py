"""`njit` in a new process, and beside the rest of Numba."""

import gc
import pickle
import shutil
import weakref

import numba
import numpy as np
import pytest

from ast_tools import njit, optimize


def test_the_first_compilation_leaves_the_types_of_its_callers_alone(run_script):
    script = """
        import operator, sys
        import numpy as np
        import ast_tools
        from ast_tools import njit

        @njit
        def square(a, out):
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    for k in range(a.shape[1]):
                        out[i, j] += a[i, k] * a[k, j]

        @njit
        def driver(a):
            out = np.zeros_like(a)
            square(a, out)
            return operator.add(out[0, 0], 1)

        @njit
        def bits(x):
            return ast_tools.pack(x, ast_tools.Packed(2)).sum()

        @njit
        def counted(x):
            return bits(np.ones_like(x))

        print(driver(np.ones((10, 10))), "ast_tools.packed" in sys.modules)
        print("ast_tools.runtime.vectors" in sys.modules, counted(np.zeros(5, np.uint8)))
    """
    assert run_script(script).split() == ["11.0", "False", "True", "5"]


def test_a_function_from_a_notebook_is_pickled_with_its_source(run_script, tmp_path):
    script = """
        import linecache, pathlib, pickle, sys
        import numpy as np

        CELL = '''
        from ast_tools import njit, prange

        @njit(parallel=True)
        def histogram(values, counts):
            for i in prange(len(values)):
                counts[values[i]] += 1
        '''
        stored = pathlib.Path(sys.argv[1])
        if stored.exists():
            print("run_may(" in pickle.loads(stored.read_bytes()).source(*np.ones((2, 2), int)))
        else:
            name = "<ipython-input-1-0123456789ab>"
            linecache.cache[name] = len(CELL), None, CELL.splitlines(keepends=True), name
            exec(compile(CELL, name, "exec"))
            stored.write_bytes(pickle.dumps(histogram))
    """
    assert [run_script(script, tmp_path / "stored") for _ in range(2)] == ["", "True"]


def test_a_pickle_that_holds_no_source_opens():
    kernel = njit(lambda x: x + 1)
    states = {**kernel._reduce_states(), "uuid": "another"}
    del states["sources"]
    assert pickle.loads(pickle.dumps(type(kernel)._rebuild(**states)))(1) == 2


def test_debug_information_and_the_workqueue_layer_break_no_launch(run_script):
    script = """
        import numba
        import numpy as np
        from ast_tools import njit, optimize, prange

        @njit(parallel=True)
        def swap_pairs(values):
            for i in prange(0, len(values) - 1, 2):
                values[i], values[i + 1] = values[i + 1], values[i]

        @numba.njit(parallel=True)
        def double(row):
            for j in prange(len(row)):
                row[j] *= 2

        @optimize
        def double_rows(table):
            for i in range(len(table)):
                double(table[i])

        values, table = np.arange(100_000), np.ones((200, 20_000))
        swap_pairs(values)
        double_rows(table)
        print((values == np.arange(100_000) ^ 1).all(), (table == 2).all())
    """
    settings = {"NUMBA_DEBUGINFO": "1", "NUMBA_THREADING_LAYER": "workqueue"}
    assert run_script(script, NUMBA_NUM_THREADS="4", **settings) == "True True"


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_an_extension_built_by_pycc_needs_nothing_of_ours(run_script, tmp_path):
    pytest.importorskip("setuptools")
    builder = """
        import sys
        from numba.pycc import CC
        from ast_tools import njit

        @njit
        def column_sums(a, out):
            for j in range(a.shape[1]):
                for i in range(a.shape[0]):
                    out[j] += a[i, j]

        module = CC("built")
        module.output_dir = sys.argv[1]
        module.export("sums", "void(f8[:, :], f8[:])")(lambda a, out: column_sums(a, out))
        module.compile()
        print("overlap(" in column_sums.source())
    """
    user = """
        import numpy as np, built
        out = np.zeros(300)
        built.sums(np.ones((200, 300)), out)
        print(out.sum())
    """
    assert (run_script(builder, tmp_path), run_script(user)) == ("True", "60000.0")


def test_an_edit_to_what_an_overloaded_method_calls_is_seen_by_the_cache(run_script, tmp_path):
    (tmp_path / "extension.py").write_text(
        "import numba, numba.extending, weights\n"
        "@numba.extending.overload_method(numba.types.Array, 'weighted')\n"
        "def weighted(a):\n"
        "    return lambda a: weights.weight(a[0])\n"
    )
    script = """
        import sys
        import numpy as np
        import extension
        from ast_tools import jit

        print(jit(lambda x: x.weighted())(np.ones(1)), "ast_tools.compiler.pipeline" in sys.modules)
    """
    seen = []
    for factor in (2, 2, 30):
        text = f"import numba\nweight = numba.njit(lambda v: v * {factor})\n"
        (tmp_path / "weights.py").write_text(text)
        seen.append(run_script(script))
    assert seen == ["2.0 True", "2.0 False", "30.0 True"]


def test_a_launch_that_raises_leaks_nothing(run_script):
    script = """
        import contextlib
        import numpy as np
        from numba.core.runtime import rtsys
        from ast_tools import njit, prange

        share = njit(lambda value: 9 // value)

        @njit(parallel=True)
        def histogram(values, bins):
            counts = np.zeros(bins, np.int64)
            for i in prange(len(values)):
                if values[i] < 0:
                    raise ValueError("negative")
                counts[share(values[i])] += 1
            return counts

        for bad in (-1, 0, 1):
            values = np.arange(500_000) % 10 + 1
            values[[200_000, 400_000]] = bad
            with contextlib.suppress(ValueError, ZeroDivisionError):
                histogram(values, 10)
        stats = rtsys.get_allocation_stats()
        print(stats.mi_alloc > 20, stats.mi_alloc - stats.mi_free, stats.alloc - stats.free)
    """
    assert run_script(script, NUMBA_NRT_STATS="1") == "True 0 0"


def closure_over(weights):
    tables = (weights, np.zeros(200))

    def column_sums(a, out):
        for j in range(a.shape[1]):
            for i in range(a.shape[0]):
                out[j] += a[i, j] * tables[0][j]

    return column_sums


@pytest.mark.parametrize("decorator", [njit, njit(parallel=True)])
def test_what_a_function_reads_is_freed_with_it(decorator):
    weights = np.ones(200)
    kernel, watched = decorator(closure_over(weights)), weakref.ref(weights)
    kernel(np.ones((200, 200)), np.zeros(200))
    assert "captured(" in kernel.source()
    symbol = kernel.overloads[kernel.signatures[0]].fndesc.mangled_name
    assert __name__ in symbol and "closure_over" in symbol and "ast_tools" not in symbol
    del kernel, weights
    for _ in range(4):  # Numba lets go of a callee only once its caller has been collected.
        gc.collect()
    assert watched() is None


def test_a_dispatcher_is_in_no_cycle():
    kernel = njit(lambda x: x + 1)
    watched = weakref.ref(kernel)
    assert kernel(1) == 2
    del kernel
    assert watched() is None


def parse(number):
    return float(f"{number}.5")


def test_object_mode_sees_the_functions_own_globals():
    @optimize
    def parsed(out):
        for i in range(len(out)):
            with numba.objmode(value="float64"):
                value = parse(i)
            out[i] = value

    out = np.zeros(2)
    parsed(out)
    assert list(out) == [0.5, 1.5]
