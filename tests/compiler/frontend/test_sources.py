"""Source as people keep it."""

import __future__

import ast
import doctest
import functools
import importlib
import inspect
import itertools
import linecache
import sys
import traceback
import zipfile
from pathlib import Path

import numba
import numpy as np
import pytest

from ast_tools import SourceError, UnsupportedError, jit, tile_map, unroll_by
from ast_tools.compiler.frontend.source.capture import capture, capture_class

X = np.arange(11)
SAMPLE = """\
import math
\f
if True:
    def total(n):
        result = len("é")
        for i in range(n):
# café
            result += math.floor(i / 2)
        return result
"""


def interpreted(function):
    """The whole rewrite, without the time that machine code takes."""
    return jit(backend="python")(unroll_by(4)(function))


def check_sample(function):
    kernel = interpreted(function)
    assert kernel(11) == 26
    assert "# café" in kernel.source()


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode(),
        SAMPLE.replace("    ", "\t").encode(),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.encode("utf-8-sig"),
        f"# coding: latin-1\n{SAMPLE}".encode("latin-1"),
        f"# \u2028 \x1c \x85\n{SAMPLE}".rstrip().encode(),
    ],
    ids=["plain", "tabs", "crlf", "cr", "bom", "latin-1", "separators"],
)
def test_ways_of_saving_a_file(load_module, content):
    check_sample(load_module(content).total)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_zip_archive(tmp_path, monkeypatch, encoding):
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("zipped.py", f"# coding: {encoding}\n{SAMPLE}".encode(encoding))
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    try:
        check_sample(importlib.import_module("zipped").total)
    finally:
        sys.modules.pop("zipped", None)


def test_notebook_cell(monkeypatch):
    """IPython registers a cell in linecache, and compiles it a statement at a time."""
    name, namespace = "<cell 1>", {}
    text = SAMPLE.replace("\f", "") + "await math\n"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    flags = __future__.annotations.compiler_flag
    for statement in ast.parse(text).body[:-1]:
        exec(compile(ast.Module([statement], []), name, "exec", flags), namespace)
    check_sample(namespace["total"])


def test_doctest():
    text = """
    >>> @interpreted
    ... def triangle(n):
    ...     result = 0
    ...     for i in range(n):
    ...         result += i
    ...     return result
    >>> triangle(11)
    55
    """
    test = doctest.DocTestParser().get_doctest(text, {"interpreted": interpreted}, "d", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


def test_no_source():
    namespace = {}
    exec(SAMPLE, namespace)
    with pytest.raises(SourceError, match=r"(?s)source of `total`.*\.py file"):
        interpreted(namespace["total"])(3)


def test_edited_after_decoration(load_module):
    module = load_module(SAMPLE.encode())
    kernel = interpreted(module.total)
    Path(module.__file__).write_text("nothing like it (")
    linecache.clearcache()
    assert kernel(11) == 26


@pytest.mark.parametrize("edit", [("/ 2", "/ 2.0"), ("+=", "-="), ("floor", "ceil"), ("def", "(")])
def test_edited_before_decoration(load_module, edit):
    module = load_module(SAMPLE.encode())
    Path(module.__file__).write_text(SAMPLE.replace(*edit), encoding="utf-8")
    with pytest.raises(SourceError, match=f"(?s){module.__name__}.*edited"):
        interpreted(module.total)(3)


def test_edited_and_reloaded(load_module):
    old = interpreted(load_module(SAMPLE.encode(), "reloaded").total)
    new = interpreted(load_module(SAMPLE.replace("+= ", "-=  ").encode(), "reloaded").total)
    assert (old(11), new(11)) == (26, -24)


def test_assert_in_a_test_module():
    @unroll_by(2)
    def positive(x):
        for i in range(len(x)):
            assert x[i] >= 0, "negative"
        return True

    assert positive(X)
    with pytest.raises(AssertionError, match="negative"):
        positive(-X)


def test_lambdas_that_share_a_line():
    first, second = (lambda a: a + 1), (lambda a: lambda b: b + 2)
    bodies = [ast.unparse(capture(f).tree().body[0]) for f in (first, second, second(0))]
    assert bodies == ["return a + 1", "return lambda b: b + 2", "return b + 2"]


def test_each_tree_is_fresh_and_in_place():
    captured = capture(check_sample)
    captured.tree().body.clear()
    statement = captured.tree().body[0]
    assert captured.lines[statement.lineno - 1][statement.col_offset :].startswith("kernel = ")
    assert captured.lookup("len") is len
    with pytest.raises(KeyError):
        captured.lookup("no_such_name")


def test_classes(load_module):
    text = """\
from dataclasses import dataclass
@dataclass
class Box:
    side: int
    @property
    def area(self): return self.side**2
First = Box
class Box:
    @staticmethod
    def area(): return 0
class Empty: pass
"""
    module = load_module(text)
    found = [capture_class(cls).tree().lineno for cls in (module.First, module.Box, module.Empty)]
    assert found == [3, 8, 11]
    Path(module.__file__).write_text(text.replace("**2", "**30"))
    linecache.clearcache()
    with pytest.raises(SourceError, match="Box"):
        capture_class(module.First)


def test_coroutine():
    async def waiting():
        return 1

    with pytest.raises(UnsupportedError, match="coroutine"):
        capture(waiting)


def test_very_long_expression(load_module):
    module = load_module(f"def long(a): return {' + '.join(['a'] * 1500)}")
    assert isinstance(capture(module.long).tree().body[0].value, ast.BinOp)


def test_a_wrapper_is_not_replaced_by_what_it_wraps():
    def inner(a, b=0):
        return a + b

    @functools.wraps(inner)
    def wrapper(a):
        return -inner(a, 1)

    assert jit(wrapper)(2) == -3


def test_other_decorators_and_defaults_run_once():
    ran, tickets = [], itertools.count(10)

    def note(function):
        ran.append(type(function).__name__)
        return function

    @note
    @interpreted
    @note
    def total(n: "Missing", bonus=next(tickets)) -> "Missing":  # noqa: B008, F821
        result: Missing = 0  # noqa: F821
        for _ in range(n):
            result += bonus
        return result

    assert (total(5), ran, next(tickets)) == (50, ["function", "Kernel"], 11)


_Statistics__BONUS = 100


class Statistics:
    @staticmethod
    @unroll_by(2)
    def total(x):
        __sum = __BONUS  # noqa: F821
        for i in range(len(x)):
            __sum += x[i]
        return __sum


def test_static_method_with_private_names():
    assert Statistics.total(X) == Statistics().total(X) == 155


def test_late_globals_aliases_and_repeated_names(load_module):
    module = load_module(
        """
        from math import sqrt as root
        import numpy as xp
        from numba import prange as many
        import ast_tools as tools

        np = numba = compiler = 3

        @tools.tile_map(4)
        def größe(データ):
            out = xp.empty(len(データ))
            for ñ in many(len(データ)):
                out[ñ] = root(square(データ[ñ])) + np + numba + compiler + LATE  # température
            return out

        first = größe

        @tools.jit
        def größe(データ):
            return -1

        def square(v):
            return v * v

        LATE = 1
        """
    )
    assert np.array_equal(module.first(X), X + 10)
    assert module.größe(0) == -1
    assert "# température" in module.first.source()


def test_closures_of_one_factory():
    def make(factor):
        return jit(lambda a: factor * a)

    assert [make(factor)(5) for factor in (2, 3, 2)] == [10, 15, 10]


def test_calls_itself():
    @unroll_by(2)
    def compositions(n):
        if n == 0:
            return 1
        count = 0
        for first in range(1, n + 1):
            count += compositions(n - first)
        return count

    assert compositions(9) == 256


def test_multi_line_string():
    def banner(n):
        text = ""
        for _ in range(n):
            text += """first
        second
  third
"""
        return text

    assert interpreted(banner)(5) == banner(5)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.py_func)
    return first + next(n for n, line in enumerate(lines) if text in line)


@pytest.mark.parametrize("decorate", [unroll_by(4), tile_map(4)])
def test_errors_point_at_the_users_line(decorate):
    @decorate
    def raises(x):
        for i in range(len(x)):
            if x[i] == 6:
                raise ValueError("six")
            x[i] = 0

    @decorate
    def mistyped(x):
        for i in range(len(x)):
            x[i] = x[i].missing

    with pytest.raises(ValueError, match="six") as caught:
        raises(X.copy())
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.lineno) == (__file__, line_of(raises, "six"))
    with pytest.raises(
        numba.TypingError, match=f'sources.py", line {line_of(mistyped, "missing")}'
    ):
        mistyped(X.copy())
