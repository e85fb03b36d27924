"""Each of `benchmarks/programs` runs with the changed import, as the first thing in its process."""

import pickle
import re
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import small_runs
from support import FUZZ

from benchmarks.program_runner import PROGRAMS, agree, with_our_import

SCRIPT = """
    import pickle
    import sys
    from pathlib import Path

    import numpy as np

    name, helpers, answer, *kernels = sys.argv[1:]
    sys.path.append(helpers)
    import program
    import small_runs

    result = getattr(small_runs, name)(program, np.random.default_rng(0))
    Path(answer).write_bytes(pickle.dumps(result))
    for kernel in kernels:
        from ast_tools.compiler.ir.decisions import LeftToNumba, select

        for left in select(getattr(program, kernel)._latest().rewritten.decisions, LeftToNumba):
            print(kernel, left.reason)
"""


def in_cpython(path):
    """The program with no compiler at all."""

    def njit(function=None, **options):
        return function or njit

    module = ModuleType(path.stem)
    vars(module).update(njit=njit, prange=range)
    exec(path.read_text("utf-8").replace("from numba import njit, prange", ""), vars(module))
    return module


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_answer_is_right_and_the_parallel_kernels_are_rewritten(path, run_script, tmp_path):
    text, answer = with_our_import(path), tmp_path / "answer"
    (tmp_path / "program.py").write_text(text, "utf-8")
    kernels = re.findall(r"@njit\(parallel=True.*\ndef (\w+)", text)
    assert kernels
    # LLVM's optimiser takes much of the time, so only `make fuzz` runs it.
    environment = {} if FUZZ else {"NUMBA_OPT": "0"}
    untouched = run_script(
        SCRIPT, path.stem, Path(__file__).parent, answer, *kernels, **environment
    )
    with np.errstate(all="ignore"), pytest.MonkeyPatch.context() as patch:
        generator = np.random.RandomState()  # A program may seed NumPy's global generator.
        patch.setattr(np.random, "seed", generator.seed)
        patch.setattr(np.random, "standard_normal", generator.standard_normal)
        want = getattr(small_runs, path.stem)(in_cpython(path), np.random.default_rng(0))
    assert agree(pickle.loads(answer.read_bytes()), want)
    assert untouched == ""
