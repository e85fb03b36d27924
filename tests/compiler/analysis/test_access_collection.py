"""The reads and writes of memory that a block makes."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler.analysis.accesses.walker import effects_of


def accesses_in(body):
    function = snippet(f"for i in range(n):\n  {body}")
    return effects_of(function, function.body).accesses


def describe(access):
    """Format an access, with `?` for an index that has no formula and `:` for a slice."""

    def position(value):
        if value.is_opaque:
            return "?"
        return ast.unparse(value.node()) if all(s.node for s in value.symbols()) else ":"

    index = ", ".join(position(place.value) for place in access.index)
    return f"{'write' if access.writes else 'read'} {access.base.name}[{index}]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i] = b[i + 1]", ["read b[i + 1]", "write a[i]"]),
        ("a[i] += 1", ["read a[i]", "write a[i]"]),
        ("k = 2 * i; k += 1; a[k] = 0", ["write a[2 * i + 1]"]),
        ("a[order[i]] = 0", ["read order[i]", "write a[?]"]),
        ("row = grid[i]; row[3] = 0", ["write grid[i, 3]"]),
        ("grid.T[i, 3] = 0", ["write grid[3, i]"]),
        ("tail = a[2:]; tail[i] = 0", ["write a[i + 2]"]),
        ("grid[i] = 0", ["write grid[i, :]"]),
        ("c = a if flag else b; c[i] = 0", ["write a[i]", "write b[i]"]),
        ("x = len(a) + grid.shape[1]", []),  # A shape is not an element.
    ],
)
def test_accesses_in_order_of_evaluation(body, expected):
    assert [describe(access) for access in accesses_in(body)] == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i] = 0", True),
        ("if i > 3: a[i] = 0", True),  # The affine test is part of the access's domain.
        ("if b[i] > 0: a[i] = 0", False),
        ("if b[i] > 0: continue\n  a[i] = 0", False),
        ("for j in range(ints[i]): a[j] = 0", False),
    ],
)
def test_whether_a_store_runs_at_every_point_of_its_domain(body, expected):
    assert accesses_in(body)[-1].certain == expected
