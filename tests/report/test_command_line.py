import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ast_tools
from ast_tools.__main__ import main
from ast_tools.report.measure import timing

ROOT = Path(__file__).parents[2]
SAMPLE = """\
import numpy as np
from ast_tools import tile_map, unroll_by

@unroll_by(2)
def total(x):
    result = 0
    for i in range(len(x)):
        result += x[i]
    return result

@tile_map
def running(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1] // 2

def small(): return np.arange(9)
def named(): return {"x": np.arange(9)}
def two(): return 1, 2
def number(): return 1.5
def nothing(): pass
def failing(): return 1 / 0
def wrong(x): return -1

if __name__ == "__main__":
    raise SystemExit("this is not for the command line to run")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "loops.py").write_text(SAMPLE)
    (tmp_path / "bad.py").write_text("x = 1\nimport no_such_module\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(timing, "SECONDS_EACH", 0.01)

    def run(line):
        try:
            return main(line.split()), *capsys.readouterr()
        finally:
            sys.modules.pop("loops", None)
            sys.modules.pop("bad", None)

    return run


@pytest.mark.quick
@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("show loops.py:total", "result += x[i + 1]"),
        ("diff loops.py:total --args small", "-    for i in range(len(x)):"),
        ("explain loops.py:total --args named", "step: unrolled by 2"),
        ("compare loops.py:total --args small", "identical"),
    ],
)
def test_commands(run, line, text):
    status, out, err = run(line)
    assert (status, err) == (0, "") and text in out


def test_a_wrong_answer_fails(run):
    status, out, _ = run("compare loops.py:total --args small --against wrong --json")
    assert status == 1 and json.loads(out)["rows"][-1]["detail"] == "result is -1, not 36"


def test_a_refusal_is_shown_whole(run):
    status, out, err = run("show loops.py:running --args small")
    assert (status, out) == (1, "")
    assert err.startswith("DependenceError: tile_map cannot") and "loops.py:14" in err


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("", "required: command"),
        ("draw loops.py:total", "invalid choice: 'draw'"),
        ("show loops.py", "expected FILE:KERNEL"),
        ("show absent.py:total", "there is no file absent.py"),
        ("show bad.py:total", "No module named 'no_such_module' (bad.py, line 2)"),
        ("show loops.py:small", "no kernel `small`: its kernels are total, running"),
        ("compare loops.py:total", "required: --args"),
        ("show loops.py:total --args big", "no function `big`: its functions are"),
        ("show loops.py:total --args two", "too many positional arguments"),
        ("show loops.py:total --args number", "TypingError: No implementation of function"),
        ("show loops.py:total --args nothing", "`nothing` returned None"),
        ("show loops.py:total --args failing", "division by zero (loops.py, line 21)"),
        ("cache empty", "invalid choice: 'empty'"),
    ],
)
def test_a_mistake_gets_one_line(run, line, text):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and text in err


def test_the_cache(run, tmp_path, monkeypatch):
    from ast_tools.backend import cache

    monkeypatch.setenv("AST_TOOLS_CACHE_DIR", str(tmp_path / "cache"))
    cache.write("0" * 64, b"code")
    assert f"folder:  {tmp_path / 'cache'}\nentries: 1\n" in run("cache info")[1]
    assert run("cache clear")[1].startswith("removed 1 entry from")
    assert "entries: 0" in run("cache info")[1]


def test_the_module_runs():
    command = [sys.executable, "-m", "ast_tools", "--version"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert printed == f"ast_tools {ast_tools.__version__}\n"


BRIEF_PROGRAM = """
import sys, numba
for _ in range(int(sys.argv[1])):
    print(f"{type(numba.njit(lambda: 1)()).__name__}: 0.5 s")
"""
BRIEF_DEMO = """
import pathlib, sys
from ast_tools.report.measure import benchmark
from ast_tools.report.measure import timing
sys.path.insert(0, sys.argv[1])
import demo

timing.SECONDS_EACH, benchmark.INTERPRETER_SECONDS = 0.01, 0
calls = demo.everyday_calls()[-1:]  # `make installs` runs them all.
demo.everyday_calls = lambda: calls
demo.PROGRAM = pathlib.Path(sys.argv[3])
sys.exit(demo.main(sys.argv[2]))
"""


def test_the_demo(run_script, tmp_path):
    (program := tmp_path / "brief.py").write_text(
        BRIEF_PROGRAM
    )  # `make installs` runs the real one.
    printed = run_script(BRIEF_DEMO, ROOT / "examples", tmp_path / "demo.png", program)
    assert "The same findings: int" in printed and "second start" in printed
    assert re.search(r"ruggedness +numpy .* (close|identical)", printed)
    answers = dict(re.findall(r"(\w+) +numba .* ms +[\d.]+x +(\w+)", printed))
    assert answers.pop("contrast") in ("regrouped", "identical")
    assert answers == dict.fromkeys(["covariance", "hillshade", "describe"], "identical")
    assert "ast_tools  is wrong in 0 of" in printed and "def histogram_merge" in printed
    assert "(pixels[i + 3] - mean) ** 2" in printed and "\x1b" not in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_colours_and_the_same_text(run, monkeypatch):
    _, plain, _ = run("explain loops.py:total")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, coloured, _ = run("explain loops.py:total")
    assert coloured != plain == re.sub("\x1b\\[[\\d;]*m", "", coloured)
