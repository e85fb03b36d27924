import io
import pdb
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from ast_tools import Blocks, jit, tile_map, vectorize


def test_a_breakpoint_in_a_tile_opens_pdb_on_the_rewrite(monkeypatch):
    @jit(backend="python")
    @tile_map(2)
    def squares(x):
        total = 0
        for i in range(len(x)):
            if i == 3:
                breakpoint()
            total += x[i] * x[i]
        return total

    typed, screen = io.StringIO("p part, i\nlonglist\ncontinue\n"), io.StringIO()
    debugger = pdb.Pdb(stdin=typed, stdout=screen, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    tracer = sys.gettrace()
    try:
        assert squares(np.arange(5)) == 30
    finally:
        sys.settrace(tracer)
    for text in ("<rewritten squares", "(Pdb) (1, 3)", "i_outer = tile * 2"):
        assert text in screen.getvalue()


def divide(x, y, out, scale=1.0):
    for i in range(len(x)):
        out[i] = x[i] / y[i] * scale


@pytest.mark.parametrize("step", [vectorize("i", 4), tile_map(Blocks(2), run="must")])
def test_cpython_follows_the_error_model(step):
    x, y, out = np.arange(9.0), np.zeros(9), np.zeros(9)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        jit(backend="python", error_model="numpy")(step(divide))(x, y, out)
    assert np.isnan(out[0]) and np.isposinf(out[1:]).all()


def test_everything_but_timing_works_without_the_compiler(run_script):
    script = """
        import numpy as np
        from ast_tools import compare, jit, tile_map, vectorize

        @jit(error_model="numpy")
        @tile_map(8)
        @vectorize("i", 4)
        def inverses(x, out):
            for i in range(len(x)):
                out[i] = 1 / x[i]

        x, out = np.arange(21.0), np.zeros(21)
        inverses(x, out)
        print(out[:3], out[-1], "tiles of 8" in inverses.explain(x, out))
        try:
            compare(inverses, x, out)
        except RuntimeError as error:
            print(error)
    """
    assert run_script(script, NUMBA_DISABLE_JIT="1").splitlines() == [
        "[inf 1.  0.5] 0.05 True",
        "compare times compiled code: unset NUMBA_DISABLE_JIT",
    ]


def test_type_checkers_see_the_functions_signature(tmp_path):
    decorators = """jit jit(cache=False) optimize optimize() tile_map tile_map(8) unroll_by(2)
        parallel_sections parallel_sections() tile({"i":8}) reorder("i","j") fuse("i","j")
        skew("j","i") vectorize("i") stage("x","i")""".split()
    lines = ["from ast_tools import *"]
    for at, decorator in enumerate(decorators):
        lines += [f"@{decorator}", f"def f{at}(x: int, *, y: str = '') -> float: return 0"]
        lines += [f"reveal_type(f{at}(1, y='a'))", f"f{at}('wrong')"]
    lines += ["text: str = f0.source(1)", "agrees: bool = compare(f0, 1).agrees"]
    (tmp_path / "typed.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", tmp_path / "typed.py"]  # More flags miss lint's cache.
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.count('float"\n') == len(decorators), done.stdout
    assert done.stdout.count("[arg-type]") == done.stdout.count("error:") == len(decorators)
