"""Which variables may share an array, and which arrays escape from the function."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis.dependences import origins

NEW = "p = np.empty(n)\n"


@pytest.mark.parametrize(
    ("code", "are_distinct"),
    [
        ("p, q = a, b", False),  # The caller may pass one array twice.
        (NEW + "q = a", True),
        (NEW + "q = np.empty(n)", True),
        (NEW + "q = p", False),
        (NEW + "q = p[1:]", False),
        (NEW + "q = p + 1", True),
        (NEW + "q = p if flag else a", False),
        (NEW + "q = np.empty(n)\nfor i in range(n): p, q = q, p", True),
        (NEW + "q = np.empty(n)\nfor i in range(n): p = q", False),
    ],
)
def test_whether_p_and_q_are_certainly_distinct(code, are_distinct):
    function = snippet(f"{code}\nreturn p, q")
    p, q = function.body[-1].node.value.elts
    assert origins.are_distinct(function, p, q) == are_distinct
    assert origins.are_distinct(function, q, p) == are_distinct


def test_aliases_follow_views_and_not_copies():
    function = snippet(NEW + "view = p[1:]; again = view; copy = p + 1; element = p[0]")
    assert origins.aliases(function, "p") == {"p", "view", "again"}


@pytest.mark.parametrize(
    ("code", "escapes", "is_private"),
    [
        ("return p[0] + len(p)", False, True),
        ("a[:] = p", False, True),  # This copies the elements.
        ("return p + 1", False, True),
        ("return p", True, True),  # The caller sees it only once the function has ended.
        ("return p[1:]", True, True),
        ("box = [p]", True, False),
        ("print(p)", True, False),
    ],
)
def test_escapes_of_a_new_array(code, escapes, is_private):
    function = snippet(NEW + code)
    assert origins.escapes(function, "p") == escapes
    assert origins.is_private(function, ast.Name("p", ast.Load())) == is_private


def test_an_argument_is_not_private():
    assert not origins.is_private(snippet("p = a"), ast.Name("p", ast.Load()))
