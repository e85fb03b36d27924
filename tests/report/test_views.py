import ast
import io
import pickle
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from rich.console import Console

from ast_tools import jit, optimize, tile_map, unroll_by, vectorize

pytestmark = pytest.mark.quick

ESCAPE = re.compile(r"\x1b\[[\d;]*m")
MARKUP = "<script>alert(1)</script> [bold red]x[/] &amp;"


@unroll_by(2)
def total(x):
    result = 0
    for i in range(len(x)):
        # <script>alert(1)</script> [bold red]x[/] &amp;
        result += x[i]
    return result


def scaled_then_summed(x, y):
    for i in range(len(x)):
        y[i] = x[i] * x[i]
    for j in range(1, len(x)):
        y[j] = y[j] * y[j - 1] + x[j]


X = np.arange(5)
F = np.ones(8, np.float32)


@pytest.fixture(params=["source", "diff", "tree", "explain"])
def view(request):
    return getattr(total, request.param)(X)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys, "stdout", Terminal())
    return sys.stdout


def parsed(html):
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed(html)
    return tags, "".join(texts)


def machine_code(kernel, *args):
    return {n.subject: n.text for n in kernel.explain(*args).notes if n.topic == "machine code"}


def test_a_view_is_a_string(view):
    text = view[:]
    assert isinstance(view, str) and type(str(view)) is str
    assert str(view) == f"{view}" == repr(view) == pickle.loads(pickle.dumps(view)) == text


def test_the_source_runs_and_parses():
    namespace = {}
    exec(total.source(X), namespace)
    assert namespace["total"](X) == 10
    assert isinstance(ast.parse(total.source()).body[-1], ast.FunctionDef)
    assert "FunctionDef(name='total'" in total.tree(X)


def test_the_diff_holds_both_sides_whole():
    lines = total.diff(X).splitlines()
    assert lines[:2] == ["--- before", "+++ after"]
    before, after = ([x[1:] for x in lines[3:] if x[0] in marks] for marks in (" -", " +"))
    assert before[:3] == ["def total(x):", "    result = 0", "    for i in range(len(x)):"]
    assert total.source(X).endswith("\n".join(after) + "\n")


def test_rich_adds_colours_and_nothing_else(view, monkeypatch):
    screen = on_terminal(monkeypatch)
    Console().print(view, soft_wrap=True)
    assert ESCAPE.search(screen.getvalue())
    assert ESCAPE.sub("", screen.getvalue()) == view + "\n"


def test_print_is_plain_even_in_a_terminal(view, monkeypatch):
    screen = on_terminal(monkeypatch)
    print(view)
    assert screen.getvalue() == view + "\n"


@pytest.mark.parametrize("name", ["source", "diff"])
def test_the_users_text_is_never_markup(name):
    view = getattr(total, name)(X)
    tags, text = parsed(view._repr_html_())
    assert MARKUP in text and "script" not in tags and "span" in tags
    console = Console(file=io.StringIO(), width=200)
    console.print(view)
    assert MARKUP in console.file.getvalue()


def test_the_diff_is_side_by_side_in_html():
    rows = re.findall(r"<tr.*?</tr>", total.diff(X)._repr_html_())
    sides = [[parsed(cell)[1] for cell in re.findall(r"<td.*?</td>", row)] for row in rows]
    assert ["    return result", "    return result"] in sides


def test_explain_gathers_a_loops_notes_under_its_line():
    @tile_map(64)
    @unroll_by(4)
    def histogram(pixels, counts):
        for i in range(len(pixels)):
            counts[pixels[i]] += 1

    told = histogram.explain(np.resize(X, 10**6), np.zeros(8, np.int64))
    opening, how, heading, *rows = told.splitlines()
    assert (opening, how) == ("How histogram runs", f"  {heading}: on threads, unrolled")
    assert heading == f"loop `i`, line {histogram.py_func.__code__.co_firstlineno + 3}"
    topics = [row.split(":")[0].strip() for row in rows]
    assert topics == [
        "step",
        "step",
        "combinator",
        "guard",
        "memory",
        "machine code",
        "passed over",
    ]
    assert "counts[" in rows[-1]
    assert rows[-2].endswith("scalar")  # though the loop that merges partial counts is vectorised
    assert "counts: Reduce by +" in parsed(told._repr_html_())[1]


def test_explain_says_what_llvm_vectorised():
    found = machine_code(jit(scaled_then_summed), F, F.copy())
    assert re.fullmatch(r"vectorised, (4|8|16) x float32", found["loop `i`"])
    assert found["loop `j`"] == "scalar"


def test_explain_sees_explicit_vectors_and_library_calls():
    @vectorize("i", 4)
    def two_loops(x, y):
        for i in range(len(x)):
            y[i] += x[i]
        for j in range(len(x)):
            x[j] = 0

    assert machine_code(two_loops, F.copy(), F.copy()) == {
        "loop `i`": "vectorised, 4 x float32",
        "loop `j`": "replaced by memset",
    }


def test_explain_has_no_machine_code_without_types_or_a_compiler():
    assert jit(scaled_then_summed).explain() == "scaled_then_summed is compiled as it stands."
    assert machine_code(jit(backend="python")(scaled_then_summed), F, F.copy()) == {}


def test_explain_ends_with_a_schedule_to_paste():
    import ast_tools

    told = jit(backend="python")(optimize(scaled_then_summed)).explain(F, F.copy())
    pasted = told.partition("paste in its place:\n")[2].splitlines()
    assert pasted == [f"@{step}" for step in told.schedule] != []
    kernel = scaled_then_summed
    for line in reversed(pasted):
        kernel = eval(line[1:], {name: getattr(ast_tools, name) for name in ast_tools.__all__})(
            kernel
        )
    chosen = optimize(scaled_then_summed)
    bodies = [k.source(F, F.copy()).partition("@native")[2] for k in (kernel, chosen)]
    assert bodies[0] == bodies[1]
