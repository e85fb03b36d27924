"""Random loop bodies under each kind of unrolling, run in CPython against the plain function."""

import itertools
import linecache
import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st

from ast_tools import inline, unroll, unroll_by
from ast_tools.passes import apply_passes, if_inline, loop_unroll

_serial = itertools.count()


def defined(text):
    name = f"<sweep {next(_serial)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope = {"unroll": unroll, "unroll_by": unroll_by, "inline": inline, "__name__": "sweep"}
    exec(compile(text, name, "exec"), scope)
    return scope["f"]


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def compound(blocks):
    tests = st.sampled_from(["i % 2", "i == n", "t % 3 == 0", "not i > 2", "inline(1 > 2)"])
    headers = tests.map("if {}:".format) | st.sampled_from(
        ["for j in range(i % 3):", "for i in range(2):", "for j in unroll((1, -2)):"]
    )
    body = st.lists(blocks, min_size=1, max_size=3).map(indented)
    rest = st.just("") | body.map("\nelse:\n{}".format)
    return st.builds("{}\n{}{}".format, headers, body, rest)


SIMPLE = ["t = t * 3 + i", "t -= i ** 2", "t += n - i", "i += 1", "n -= 1", "continue", "break"]
STATEMENTS = st.recursive(st.sampled_from([*SIMPLE, "return -t"]), compound, max_leaves=5)


@settings(max_examples=60)
@given(
    body=st.lists(STATEMENTS, min_size=1, max_size=3),
    bounds=st.sampled_from(["n", "-2, 5", "n, -3, -1", "1, n, 2", "9, 0, -4", "-4, 9, n"]),
    factor=st.integers(1, 4),
    ending=st.sampled_from(["return t", "return t, i", "else:\n    t += 7\nreturn t"]),
)
def test_unrolling_keeps_the_answer(body, bounds, factor, ending):
    def function(iterable):
        lines = ["t = i = 1", f"for i in {iterable}:", indented(body), ending]
        return defined(f"def f(n):\n{indented(lines)}\n")

    plain, expand = function(f"range({bounds})"), apply_passes([loop_unroll(), if_inline()])
    marked = [
        f"unroll_by({form}({bounds}), {factor})" for form in ("range", "(lambda *b: range(*b))")
    ]
    marked += [] if "n" in bounds else [f"unroll(range({bounds}))"]
    forms = [expand(function(iterable)) for iterable in marked]
    exec(unroll_by(factor, "i#1")(plain).source().replace("@native", ""), scope := {})
    for n in (-2, 1, 2, 5, 8):
        assert {form(n) for form in (*forms, scope["f"])} == {plain(n)}
