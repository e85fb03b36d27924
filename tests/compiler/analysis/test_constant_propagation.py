"""Which variables are constant on reaching a statement."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import constants


def constants_at_pass(code):
    function = snippet(code)
    (mark,) = (s for s in ir.walk(function.body) if isinstance(s.leaves[0], ast.Pass))
    return constants.constants_at(function, mark)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("p = 2; q = p * 3; pass", "p q"),
        ("p, q = 1, -2.5; pass", "p q"),
        ("p = math.sqrt(2.0) * math.pi; pass", "p"),
        ("p = n + 1; pass", ""),
        ("p = a[0]; pass", ""),
        ("p = 2; p = n; pass", ""),
        ("p = 2; q = p; p = n; pass", ""),  # `q = p` could not be repeated here.
        ("p = 2\nif flag: p = 3\npass", ""),
        ("p = 2\nif flag:\n  pass\n  p = 3", "p"),
        ("p = 2\nfor i in range(n):\n  pass\n  p = 3", ""),  # The second iteration sees 3.
        ("p = 2\nfor i in range(n):\n  pass\n  q = 3", "p"),
    ],
)
def test_constants(code, expected):
    assert list(constants_at_pass(code)) == expected.split()


def test_the_definitions_of_a_constant_include_those_that_it_reads():
    known = constants_at_pass("p = 2; unused = 5; q = p * 3; pass")
    definitions = constants.clone_definitions(known, {"q"})
    assert [ast.unparse(statement.node) for statement in definitions] == ["p = 2", "q = p * 3"]
