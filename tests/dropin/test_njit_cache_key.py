"""A cached start prints what plain Numba prints, after each kind of dependency has changed.

Each section of the program reads one dependency, whose value comes from the environment or from a
file that the test rewrites. So one cold, one warm and one changed process cover them all.
"""

import textwrap

import pytest

PROGRAM = """
    import collections, ctypes, enum, importlib, os, random, sys
    import numba
    import numpy as np
    from numba import types
    from numba.experimental import jitclass
    from numba.extending import intrinsic, lower_builtin, overload, overload_method
    from numba.extending import register_jitable, type_callable

    njit = importlib.import_module(sys.argv[1]).njit
    import other

    K = int(os.environ["K"])

    def show(name, function, *args):
        try:
            result = function(*args)
        except Exception as error:
            result = type(error).__name__, isinstance(error, Failure), error.args
        print(name, "|", result, "|", len(function.stats.cache_misses))

    class Failure(Exception):
        pass

    show("global", njit(lambda: K))
    SMALL = np.arange(3) * K
    show("array", njit(lambda: SMALL.sum()))
    NESTED = (1, (np.array([K]), 2.0))
    show("array in a tuple", njit(lambda: NESTED[1][0][0]))
    show("closure", (lambda k: njit(lambda: k))(K))
    show("default", njit(lambda k=K: k))
    show("module attribute", njit(lambda: other.SETTING))
    show("callee in another file", njit(lambda: other.outer()))
    show("callee of Numba's", njit(lambda: other.numbas()))
    show("inlined callee", njit(lambda: other.inlined()))
    show("overload's helper", njit(lambda: other.overloaded()))
    show("jitable's callee", njit(lambda: other.jitable()))
    np.patched = K
    show("patched library", njit(lambda: np.patched))
    show("setting", njit(lambda: numba.config.NUMBA_NUM_THREADS))

    @overload_method(types.Integer, "shifted")
    def _(value):
        return lambda value: value + K

    show("method", njit(lambda v: v.shifted()), 1)

    @intrinsic
    def constant(context):
        return types.int64(), lambda context, *_: context.get_constant(types.int64, K)

    show("intrinsic", njit(lambda: constant()))

    def low():
        pass

    type_callable(low)(lambda context: lambda: types.int64)
    lower_builtin(low)(lambda context, *_: context.get_constant(types.int64, K))
    show("lowering", njit(lambda: low()))

    ufunc = numba.vectorize(["i8(i8)"])(lambda v: v + K)
    show("vectorize", njit(lambda v: ufunc(v)), 1)
    stencil = numba.stencil(lambda a: a[-1] + K)
    show("stencil", njit(lambda a: stencil(a).sum()), np.arange(4))
    Level = enum.IntEnum("Level", {"TOP": K})
    show("enum", njit(lambda: Level.TOP.value))

    @jitclass([("v", types.int64)])
    class Box:
        def __init__(self):
            self.v = 1

        def get(self):
            return self.v + K

    show("jitclass", njit(lambda box: box.get()), Box())

    @njit
    def apply(function):
        return function()

    show("function argument", apply, njit(lambda: K))
    passed = njit(lambda: -K)
    show("function passed on", njit(lambda: apply(passed)))

    key = njit(lambda v: v if K == 1 else -v)
    through = register_jitable(lambda function, v: function(v))
    for name in ("first", "second"):  # The second finds the overload compiled already.
        show(f"{name} user of an overload", njit(lambda: through(key, 1) + len(name)))
    real = types.float64(types.float64)
    takes = njit(types.float64(types.FunctionType(real)))(lambda function: function(1.0))
    scaled = njit(lambda v: v * K)
    scaled(1.0)
    show("first-class function", njit(lambda: takes(scaled)))
    NAME = "SETTING"
    show("getattr", njit(lambda: getattr(other, NAME)))
    labs = types.ExternalFunction("labs", (types.int64 if K == 1 else types.int8)(types.int64))
    show("external function", njit(lambda: labs(-1000)))
    show("size of the pool", njit(lambda: numba.set_num_threads(2)))

    LATE = 1

    @intrinsic
    def late(context):
        return types.int64(), lambda context, *_: context.get_constant(types.int64, LATE)

    stated = njit("i8()")(lambda: late())
    LATE = 50 * K
    show("same: changed before the first call", stated)

    @njit
    def fibonacci(n):
        return K if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    show("recursion", fibonacci, np.int32(5))

    @njit
    def even(n):
        if n == 0:
            return 0
        return odd(n - 1)

    @njit
    def odd(n):
        if n == 0:
            return K
        return even(n - 1)

    show("cycle", even, 3)
    print("rest of the cycle |", odd(2), "| 0")

    inverse = njit(lambda v: 1.0 / v)
    if K == 2:
        njit(error_model="numpy")(lambda: inverse(1.0))()
    show("flag from an earlier caller", njit(lambda v: inverse(v)), 0.0)
    reciprocal = njit(lambda v: 2.0 / v)
    njit(error_model="numpy" if K == 2 else "python")(lambda: reciprocal(1.0))()
    print("flag for a later caller |", end=" ")
    try:
        print(reciprocal(0.0), "| 0")
    except ZeroDivisionError:
        print("raised | 0")

    EARLY = K
    frozen = njit(lambda: EARLY)
    njit(lambda: frozen())()
    EARLY = 7
    show("global that a callee froze", njit(lambda: frozen() + 1))
    print("callee that was only typed |", frozen(), "| 0")

    # These are stored once, and point to whatever this process has.
    LARGE = np.full(200_000, K)
    show("same: large array", njit(lambda: LARGE[5]))
    callback = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: K)
    show("same: C function", njit(lambda: callback()))
    Pair = collections.namedtuple("Pair", "a b")
    pair = njit(lambda: Pair(1, 2))
    show("same: named tuple", pair)
    assert type(pair()) is Pair

    @njit
    def fail(v):
        raise Failure("bad", v)

    show("same: exception", fail, 1)
    filled = njit(lambda x, fill=np.nan: x + fill)
    show("same: default that equals no copy", filled, 1.0)
    show("same: callee with that default", njit(lambda: filled(2)))
    show("same: threads", njit(lambda: numba.get_num_threads() > 0))
    show("same: strings", njit(lambda s: {s: 1}["a"] + random.randrange(1)), "a")
"""
OTHER = """
    import importlib, sys
    import numba
    from numba.extending import overload, register_jitable

    njit = importlib.import_module(sys.argv[1]).njit
    SETTING = {0}

    inner = njit(lambda: {0})
    outer = njit(lambda: inner())
    numbas = numba.njit(lambda: inner() + {0})
    inlined = njit(inline="always")(lambda: SETTING)

    def helper():
        return {0}

    def overloaded():
        pass

    @overload(overloaded)
    def _():
        value = helper()
        return lambda: value

    behind = njit(lambda: {0})

    @register_jitable
    def jitable():
        return behind()
"""


@pytest.fixture
def run(run_script, tmp_path):
    def run(library, k):
        (tmp_path / "other.py").write_text(textwrap.dedent(OTHER.format(k)))
        environment = {"K": str(k), "AST_TOOLS_CACHE_DIR": str(tmp_path / "cache")}
        lines = run_script(PROGRAM, library, NUMBA_NUM_THREADS=str(k), **environment).splitlines()
        rows = [line.split(" | ") for line in lines]
        return {name: shown for name, shown, _ in rows}, {x[0] for x in rows if x[2] != "0"}

    return run


def test_each_kind_of_dependency(run):
    (first, _), (second, _) = run("numba", 1), run("numba", 2)
    unchanged = {name for name in first if first[name] == second[name]}
    assert all(name.startswith("same") for name in unchanged)
    assert run("ast_tools", 1)[0] == first
    assert run("ast_tools", 1) == (first, set())
    answers, compiled = run("ast_tools", 2)
    assert answers == second and not any(name.startswith("same") for name in compiled)
    assert run("ast_tools", 2) == (second, set())


def test_a_setting_of_numbas(run_script, tmp_path):
    script = """
        import numpy as np
        from ast_tools import njit

        try:
            print(njit(lambda a: a[:2][2])(np.arange(4)))
        except IndexError:
            print("raised")
    """
    shown = [run_script(script, NUMBA_BOUNDSCHECK=checks) for checks in "010"]
    assert shown == ["2", "raised", "2"]


def test_a_callee_from_numbas_own_cache_is_as_stale_as_under_numba(run_script):
    script = """
        import os
        import numba
        from ast_tools import njit

        first = njit(lambda: 0)
        K = int(os.environ["K"])

        @numba.njit(cache=True)
        def stored():
            return K

        caller = njit(lambda: stored())
        print(caller(), stored(), len(caller.stats.cache_hits))
    """
    assert [run_script(script, K=k) for k in "112"] == ["1 1 0", "1 1 1", "1 1 0"]
