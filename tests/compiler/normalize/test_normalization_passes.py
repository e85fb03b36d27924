"""Each normalization pass turns its input into the text shown here. Nothing is compiled."""

import ast
import textwrap

import pytest
from ir_support import normalized

from ast_tools.compiler import ir
from ast_tools.compiler.emit.functions import emit
from ast_tools.compiler.ir import syntax

REWRITTEN = {
    "an array becomes a range": """
        for v in a:
            x += v
        ---
        for v_index in range(len(a)):
            v = a[v_index]
            x += v
    """,
    "enumerate lends its counter": """
        for i, v in enumerate(a):
            b[i] = 2 * v
        ---
        for i in range(len(a)):
            v = a[i]
            b[i] = 2 * v
    """,
    "zip stops at the shorter array": """
        for p, q in zip(a, b):
            x += p * q
        ---
        for p_index in range(min(len(a), len(b))):
            p = a[p_index]
            q = b[p_index]
            x += p * q
    """,
    "reversed counts up, and computes its variable": """
        for i in reversed(range(n)):
            a[i] = i
        ---
        for i_index in range(n):
            i = n - i_index - 1
            a[i] = i
    """,
    "ndindex becomes a nest": """
        for i, j in np.ndindex(grid.shape):
            grid[i, j] = i
        ---
        for i in range(grid.shape[0]):
            for j in range(grid.shape[1]):
                grid[i, j] = i
    """,
    "macros are expanded": """
        for k in unroll(range(2)):
            if inline(k == 0):
                x += a[k]
            else:
                x -= a[k]
        ---
        x += a[0]
        x -= a[1]
    """,
    "independent updates are split": """
        for i in range(n):
            x, y = x + a[i], y * b[i]
        ---
        for i in range(n):
            x = x + a[i]
            y = y * b[i]
    """,
    "a member of a tuple gets a variable": """
        pair = (a, b)
        for i in range(n):
            pair[0][i] += 1
        ---
        pair = (a, b)
        pair_0 = pair[0]
        for i in range(n):
            pair_0[i] += 1
    """,
    "a guarded temporary gets a first value": """
        for i in range(n):
            if flag:
                factor = 1 / a[i]
            b[i] = 0
            if flag:
                b[i] += factor
        ---
        for i in range(n):
            factor = 0.0
            if flag:
                factor = 1 / a[i]
            b[i] = 0
            if flag:
                b[i] += factor
    """,
    "a nested function is inlined": """
        def twice(v):
            return v + v
        for i in range(n):
            a[i] = twice(x)
        ---
        for i in range(n):
            a[i] = x + x
    """,
    "a list takes the type of its later items": """
        found = [0]
        for i in range(n):
            found.append(a[i])
        ---
        found = [0.0]
        for i in range(n):
            found.append(a[i])
    """,
}

KEPT = {
    "an update that reads the other's old value": """
        for i in range(n):
            x, y = y, x + y
    """,
    "a temporary whose test changes": """
        for i in range(n):
            if flag:
                factor = 1 / a[i]
            flag = b[i] > 0
            if flag:
                b[i] += factor
    """,
    "a temporary whose test reads memory": """
        for i in range(n):
            if b[i] > 0:
                factor = 1 / a[i]
            b[i] = -b[i]
            if b[i] > 0:
                b[i] += factor
    """,
    "a loop over a list that grows": """
        queue = [n]
        for item in queue:
            if item > 0:
                queue.append(item - 1)
    """,
}


def statements(text):
    return [ast.unparse(statement) for statement in ast.parse(textwrap.dedent(text)).body]


def after_normalizing(text):
    (definition,) = ast.parse(emit(normalized(text)).body).body
    return [ast.unparse(statement) for statement in definition.body]


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_pass_gives_its_canonical_form(name):
    before, after = REWRITTEN[name].split("---")
    assert after_normalizing(before) == statements(after)


@pytest.mark.parametrize("name", KEPT)
def test_a_pass_leaves_what_it_would_change_the_meaning_of(name):
    assert after_normalizing(KEPT[name]) == statements(KEPT[name])


@pytest.mark.parametrize(("change", "value"), [("pass", 2), ("r += 1", syntax.UNBOUND)])
def test_a_constant_reaches_its_reads_unless_a_branch_changes_it(change, value):
    function = normalized(f"r = 2\nif flag:\n    {change}\nfor k in range(r):\n    a[k] = 0")
    (loop,) = ir.loops(function.body)
    assert syntax.value_of(loop.stop) is value


def test_pndindex_is_a_nest_whose_outer_loop_is_the_prange():
    function = normalized("for index in numba.pndindex(grid.shape):\n    grid[index] = 0")
    assert [loop.prange for loop in ir.loops(function.body)] == [True, False]
