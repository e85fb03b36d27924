"""Emitted code: how long lines break, how strings are quoted, and where each line came from."""

import ast
import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ast_tools import unroll_by
from ast_tools.compiler import pipeline
from ast_tools.compiler.emit import printer
from ast_tools.compiler.emit.wrapping import wrap_line
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.options import Options

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "rows",
    [
        ["total = (", "    first * second", "    + third * -fourth", "    - fifth", ")"],
        ["total += (", "    a * load(values, at)", ")"],
        ["store(", "    values,", "    index + 1,", "    load(other, index),", ")"],
        ["result = combine(", "    first, second", ")"],
        ["if (", "    first < second", "    and third is not fourth", "):"],
        ["for index in range(", "    start, stop, step", "):"],
        ["warn(", '    "the arrays share some "', '    "of their memory"', ")"],
        ["return [", "    value", "    for value in values", "    if value", "]"],
    ],
)
def test_a_long_line_breaks_at_its_loosest_joints(rows):
    line = " ".join(row.strip() for row in rows).replace('" "', "").replace(", )", ")")
    for padded, tight in (("( ", "("), (" )", ")"), ("[ ", "["), (" ]", "]")):
        line = line.replace(padded, tight)
    assert wrap_line(ast_spelling(line), 28, "    ") == rows


def test_an_operator_that_starts_a_row_has_its_space():
    rows = ["x = (", "    0.25", "    * (first + second)", ")"]
    assert wrap_line("x = 0.25*(first+second)", 22, "    ") == rows


def ast_spelling(line):
    """The line without the brackets that only its breaks need."""
    header = line.endswith(":")
    return ast.unparse(ast.parse(line + " pass" * header)).split("\n")[0].replace("'", '"')


ATOMS = st.sampled_from(["name", "1.5", "2.", "None", '"a b, (c"', 'f"{x!r} + {y}"', "()", "..."])
FORMS = (
    (
        "{} + {}|{} * -{}|{} ** {}|{} and (not {})|({} if {} else z)|f({}, key={})|g(*{}, **{})|"
        "m[{}, {}:]|[{} for v in ({}) if v]|(lambda a, b=1: {} | {})|({}, {})|({},) < ({})|"
        "{{{}: {}}}|({}) not in ({})|(w := {}).real[{}]"
    )
    .replace(" | ", " ^ ")
    .split("|")
)
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=12
)
STATEMENTS = "x = {}|x[{0}] += {0}|{}|return {}, 1|if {}:|for a, b in {}:|assert {}, 1|x: t = {}"


@settings(max_examples=200)
@given(st.sampled_from(STATEMENTS.split("|")), EXPRESSIONS, st.integers(8, 60))
def test_breaking_a_line_keeps_its_meaning(statement, expression, width):
    line, body = statement.format(expression), " pass" * statement.endswith(":")
    broken = "\n".join(wrap_line(line, width, "    "))
    assert ast.dump(ast.parse(broken + body)) == ast.dump(ast.parse(line + body))


@pytest.mark.parametrize(
    ("value", "text"),
    [("a", '"a"'), ("it's", '"it\'s"'), ('a "b"', "'a \"b\"'"), (b"\n", 'b"\\n"')],
)
def test_generated_strings_prefer_double_quotes(value, text):
    assert printer.format_node(syntax.literal(value)) == text


def test_each_line_knows_the_users_line():
    def function(values, scale):
        """Two
        lines."""
        for i in range(len(values)):
            if (  # why
                values[i] > 0 and scale > 0 and values[i] < 1000000 and scale < 1000000 and i != 7
            ):
                values[i] = values[i] * scale + values[i] * values[i] - values[i] / scale + i * i
            print(
                f"{scale}",  # kept
                i,
            )

    lines, first = inspect.getsourcelines(function)
    steps = unroll_by(2)(function)._steps
    rewritten = pipeline.rewrite(capture(function), steps, Options(), None, None)
    rows = rewritten.body.splitlines()
    assert max(map(len, rows)) <= 100 and rewritten.body.count("# why") == 1
    came_from = {r.strip(): lines[n - first] for r, n in zip(rows, rewritten.origins, strict=True)}
    assert "values[i] = " in came_from["+ (i + 1) * (i + 1)"]
    assert "if (" in came_from["and i + 1 != 7"]
    assert came_from["i + 1,"].strip() == "i," and "# kept" in came_from['f"{scale}",  # kept']
