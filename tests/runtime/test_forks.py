"""A child can call kernels, whatever its parent's other threads were doing at the fork."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")

SCRIPT = """
    import faulthandler, os, sys, threading, time
    import numpy as np
    import ast_tools

    def square(x, out):
        for i in range(len(x)):
            out[i] = x[i] * x[i]

    def use(dtype):
        x, out = np.full(200_000, 3, dtype), np.zeros(200_000, dtype)
        ast_tools.jit(cache=False)(ast_tools.tile_map(square))(x, out)
        bits = ast_tools.Packed().zeros(9)
        bits[3] = True
        return (out == 9).all() and bits.sum() == 1

    def fork_during(name, work, begun, after=lambda: None):
        # The thread outlives the fork. As it ends, GNU OpenMP's workers lock libgcc's table of
        # stack frames, and a child that is forked at that instant can load no machine code.
        over = threading.Event()
        thread = threading.Thread(target=lambda: (work(), over.wait()))
        thread.start()
        while not begun():
            time.sleep(0.001)
        if not (pid := os.fork()):
            faulthandler.dump_traceback_later(60, exit=True)
            os._exit(0 if use(np.int16) else 2)
        after()
        over.set()
        thread.join()
        print(name, os.waitpid(pid, 0)[1], flush=True)

    fork_during("import", lambda: use(np.int8), lambda: "numba" in sys.modules)

    import llvmlite.binding.ffi, numba.core.compiler_lock, numba.extending
    from ast_tools.host import forks

    inside, forked = threading.Event(), threading.Event()

    def blocked():
        pass

    @numba.extending.overload(blocked)
    def _():  # Holds the compiler's lock and LLVM's until the fork is over.
        with llvmlite.binding.ffi.lib._lock:
            inside.set()
            forked.wait()
        return lambda: None

    forks._SLICE = 0.2
    fork_during("blocked", numba.njit(lambda: blocked()), inside.is_set, forked.set)
    forks._SLICE = 1.0

    def compiling():
        with numba.core.compiler_lock.global_compiler_lock:
            inside.set()
            use(np.int32)
            finished.append(True)

    inside.clear()
    finished = []
    fork_during("compile", compiling, inside.is_set, lambda: print("waited", finished))
"""


def test_a_fork_while_another_thread_imports_compiles_or_is_blocked(run_script):
    lines = run_script(SCRIPT, OMP_WAIT_POLICY="passive").splitlines()
    assert lines == ["import 0", "blocked 0", "waited [True]", "compile 0"]
