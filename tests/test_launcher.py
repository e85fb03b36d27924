"""`install()` and `python -m ast_tools run`, each in a new process, against plain `python`."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def python(tmp_path):
    """Write files, run Python beside them, and return its status, output and errors."""

    def run(line, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        search = os.pathsep.join([str(ROOT), str(tmp_path / "extra")])
        environment = {**os.environ, "PYTHONPATH": search, "TMPDIR": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, *line.split()],
            cwd=tmp_path,
            env={**environment, "NUMBA_NUM_THREADS": "2"},
            input="typed\n",
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.returncode, done.stdout, done.stderr

    return run


PLAIN = """
    import atexit, sys
    atexit.register(print, "at exit")
    print(sys.argv, __name__, __file__, sys.path, input(), sys.flags, "numba" in sys.modules)
    if sys.argv[1] == "raise":
        raise KeyError(1)
    sys.exit(eval(sys.argv[1]))
"""


@pytest.mark.quick
@pytest.mark.parametrize(
    "options, line",
    [
        ("", "plain.py 3 --compare -- --json -m -h"),
        ("-O -W error", "plain.py raise"),
        ("", "-m plain 'text'"),
        ("", "-m plain raise"),
    ],
)
def test_a_program_runs_as_under_python(python, options, line):
    assert python(f"{options} -m ast_tools run {line}", plain=PLAIN) == python(f"{options} {line}")


def test_the_users_own_sitecustomize_still_runs(python, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/sitecustomize.py").write_text("import sys\nsys.customized = True\n")
    assert python("-m ast_tools run a.py", a="import sys; print(sys.customized)")[1] == "True\n"


@pytest.mark.parametrize(
    "line, message",
    [
        ("missing.py", "there is no file missing.py"),
        ("-m missing", "there is no module missing"),
        ("--compare", "run needs a script"),
        ("--json a.py b.py", "would overwrite a.py"),
        ("--json nowhere/out.json a.py", "cannot write nowhere/out.json"),
        ("--fast a.py", "unrecognized arguments: --fast"),
    ],
)
def test_a_mistake_gets_one_line(python, tmp_path, line, message):
    status, output, errors = python(f"-m ast_tools run {line}", a="print(1)", b="")
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors
    assert (tmp_path / "a.py").read_text() == "print(1)"


LIBRARY = """
    import numba as nb

    @nb.jit(nopython=True)
    def double(x):
        return 2 * x

    @nb.njit
    def fail():
        raise ValueError("no")
"""
EVERYWHERE = """
    import multiprocessing, os, pickle, sys
    os.environ["NUMBA_NUM_THREADS"] = "3"
    import numba, library
    from numba.experimental import jitclass
    from numba.typed import typedlist

    def kind(function):
        return type(function).__name__

    def in_child(_):
        return kind(library.double)

    @jitclass
    class Box:
        def __init__(self):
            pass

    if __name__ == "__main__":
        print(numba.config.NUMBA_NUM_THREADS, kind(library.double), library.double(2))
        print(kind(typedlist._append), kind(Box.class_type.jit_methods["__init__"]))
        copy = pickle.loads(pickle.dumps(numba.njit))
        print(kind(numba.jit(forceobj=True)(kind)), copy is numba.njit)
        for method in "spawn", "forkserver", "fork":
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(*pool.map(in_child, [0]))
"""


def test_libraries_and_children_get_ours_and_numba_keeps_its_own(python):
    status, output, errors = python("-m ast_tools run main.py", main=EVERYWHERE, library=LIBRARY)
    assert (status, errors) == (0, "")
    assert output.splitlines() == [
        "3 Jitted 4",
        "CPUDispatcher CPUDispatcher",
        "CPUDispatcher True",
        *["Jitted"] * 3,
    ]


def test_a_kernels_first_traceback_is_numbas(python):
    want = python("main.py", main="import library\nlibrary.fail()", library=LIBRARY)
    assert python("-m ast_tools run main.py") == want
    errors = python("-m ast_tools run --compare main.py")[2]
    if sys.version_info < (3, 11):  # There a handler cannot take its own frame out.
        errors = re.sub(r'  File ".*recorder.py".*\n.*\n', "", errors)
    assert errors.startswith(want[2])


def test_install_takes_effect_from_then_on(python):
    script = """
        import numba, ast_tools
        before = numba.njit(lambda: 1)
        ast_tools.install()
        ast_tools.install()
        import library
        print([isinstance(f, ast_tools.Kernel) for f in (before, library.fail)])
    """
    assert python("main.py", main=script, library=LIBRARY) == (0, "[False, True]\n", "")


PROGRAM = """
    import ctypes, math, multiprocessing, sys
    import numpy as np
    from numba import float64, guvectorize, njit, objmode, prange
    from numba.experimental import jitclass

    SCALE = 2.0

    @njit
    def price(s):
        return math.exp(-s) * math.log(s)

    @njit
    def book(s, out):
        for i in range(len(s)):
            out[i] += price(s[i])

    @njit(parallel=True)
    def total(x):
        result = 0.0
        for i in prange(len(x)):
            result += x[i] * SCALE
        return result

    @njit(parallel=True)
    def shift(x):
        for i in prange(len(x)):
            x[i] = -i  # Numba's index is unsigned, so there this is huge.

    @njit
    def draw():
        np.random.seed(1)
        return np.random.rand()

    @njit
    def say():
        print("said")

    @njit
    def outer():
        say()

    @njit
    def escape():
        with objmode():
            sys.stdout.write("escaped\\n")

    absolute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(abs)

    @njit
    def foreign():
        return absolute(-1)

    @jitclass([("size", float64)])
    class Box:
        def __init__(self):
            self.size = 1.0

    @njit
    def grow(box):
        box.size += 1

    @guvectorize(["void(float64[:], float64[:])"], "(n)->()")
    def largest(x, out):
        out[0] = x[0]
        for value in x:
            out[0] = max(out[0], value)

    @njit
    def in_child(x):
        return x[0]

    def work(n):
        return in_child(np.full(3, n))

    if __name__ == "__main__":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(work, range(3)))
        s = np.linspace(1, 2, 10**6)
        out, box = np.zeros_like(s), Box()
        book(s[:2], out[:2])
        for _ in range(20):
            book(s, out)
        print(out[-1], round(total(s)), draw(), foreign(), largest(s.reshape(2, -1)))
        outer(), escape(), grow(box), shift(out)
        print(box.size)
        SCALE = 3.0
        sys.exit(5)
"""


def test_compare_reports_each_kernel_and_changes_nothing(python, tmp_path):
    status, output, errors = python("-m ast_tools run --compare --json out.json a.py", a=PROGRAM)
    assert (status, output) == python("a.py")[:2] and status == 5
    found = json.loads((tmp_path / "out.json").read_text())["kernels"]
    rows = {row["name"]: row for row in found}
    assert [row["seconds"] for row in found] == sorted((x["seconds"] for x in found), reverse=True)
    unchecked = {name: row["detail"] for name, row in rows.items() if row["answer"] == "unchecked"}
    reasons = {"draw": "random", "outer": "prints", "escape": "objmode", "foreign": "absolute"}
    for name, word in {**reasons, "grow": "Box"}.items():
        assert word in unchecked.pop(name)
    assert not unchecked
    assert rows["shift"]["answer"] == "different" and "x[1] is -1.0" in rows["shift"]["detail"]
    assert rows.pop("total")["answer"] in ("close", "identical")
    checked = {name: row["calls"] for name, row in rows.items() if row["answer"] == "identical"}
    assert checked == {"book": 21, "largest": 1, "in_child": 3}
    book = rows["book"]
    assert book["speedup"] > 0 and book["compile_seconds"] > 0 and 0 < book["share"] < 1
    change = book["suggestion"]
    assert 'math="vector"' in change["text"] and change["file"] == str(tmp_path / "a.py")
    assert "for i in" in (tmp_path / "a.py").read_text().splitlines()[change["line"] - 1]
    assert f"a.py:{change['line']}: {change['text']}" in errors
    assert [line.split()[0] for line in errors.splitlines() if "(a.py:" in line] == [
        row["name"] for row in found
    ]
    assert not list(tmp_path.glob("ast_tools-*"))


def test_compare_says_when_no_kernel_ran(python):
    status, output, errors = python("-m ast_tools run --compare a.py", a="print(1)")
    assert (status, output) == (0, "1\n") and errors.endswith("Python called no kernel.\n")


AWKWARD = """
    import mmap, multiprocessing, threading, weakref
    import numpy as np
    from numba import njit
    from numba.extending import register_jitable

    memory = mmap.mmap(-1, 8000)
    TABLE = np.ndarray(1000, float, memory)

    @njit
    def look(i):
        return TABLE[i]

    @njit
    def first(x):
        return x[0]

    @njit(nogil=True)
    def wait(flag):
        while flag[0] == 0:
            flag[1:] = np.sort(flag[1:])

    def make(n):
        @njit
        def fill(x):
            for i in range(n):
                x[i] = 1
        return fill

    def work(_):
        make(3)(np.zeros(3))

    @register_jitable
    def helper():
        return first

    @njit
    def choose(x):
        return helper()(x), first

    if __name__ == "__main__":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(work, [0])
        other = make(10**9)
        x = np.ones(4)
        print(look(3), first(x), choose(x)[0])
        gone = weakref.ref(x)
        del x
        print(gone())
        memory.close()
        flag = np.ones(3)
        wait(flag)
        flag[0] = 0
        threading.Timer(0.3, flag.fill, [1]).start()
        wait(flag)
"""


def test_compare_holds_no_argument_and_replays_nothing_that_could_crash_or_hang(python, tmp_path):
    status, output, errors = python("-m ast_tools run --json out.json a.py", a=AWKWARD)
    assert "Traceback" not in errors and "leaked" not in errors
    assert (status, output) == (0, "0.0 1.0 1.0\nNone\n")
    rows = json.loads((tmp_path / "out.json").read_text())["kernels"]
    assert {row["name"]: row["answer"] for row in rows} == {
        **dict.fromkeys(["look", "wait", "fill"], "unchecked"),
        **dict.fromkeys(["first", "choose"], "identical"),
    }
