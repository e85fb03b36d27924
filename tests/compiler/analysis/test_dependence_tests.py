"""Dependence distances, the legality of a new order, witnesses, guards and inspectors."""

import ast

import pytest
from ir_support import snippet

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.dependences import coverage, inspectors
from ast_tools.compiler.analysis.dependences.lockstep import lockstep_reversal
from ast_tools.compiler.analysis.dependences.nest import Nest, Verdict, runs_before
from ast_tools.compiler.analysis.ranges.affine import FALSE, equal
from ast_tools.errors import DependenceError


def analyse(code):
    """Return the analysis of a nest, and its loops from the outermost in."""
    function = snippet(code)
    nest = Nest(function, function.body)
    return nest, [nest.effects.levels[loop] for loop in ir.loops(function.body)]


def reverse(body):
    """Return the analysis of a loop, and the reversal of running it backwards."""
    nest, levels = analyse(f"for i in range(8, n):\n  {body}")
    return nest, lambda first, second: runs_before(levels[:1])


def array(nest, name):
    return next(base for base in nest.by_base if base.name == name)


@pytest.mark.parametrize(
    ("body", "distances"),
    [
        ("a[i] = a[i] + 1", []),
        ("a[i] = a[i - 3]", [3]),  # a flow dependence
        ("a[i] = a[i + 2]", [2]),  # an anti-dependence
        ("a[i] = 0; a[i + 1] = 1", [1]),  # an output dependence
        ("a[i] = a[i - 1] + a[i - 4]", [1, 4]),
        ("a[2 * i] = a[2 * i - 4]", [2]),
        ("a[2 * i] = a[2 * i - 3]", []),
        ("b[i] = a[i] + a[i - 1]", []),  # Reads do not conflict.
        ("a[i % 2] = i", [2, 4]),
        ("a[order[i]] = i", [1, 2, 3, 4]),
        ("if i % 2 == 0: a[i] = a[i - 1]", []),
    ],
)
def test_distances_up_to_four(body, distances):
    nest, (loop,) = analyse(f"for i in range(8, n):\n  {body}")

    def has_dependence(distance):
        return nest.check(lambda *_: equal(loop.index.primed, loop.index + distance)).conflict

    assert [distance for distance in range(1, 5) if has_dependence(distance)] == distances


@pytest.mark.parametrize(
    ("read", "is_legal"),
    [
        ("i - 1, j", True),
        ("i, j - 1", True),
        ("i - 1, j - 1", True),
        ("i - 1, j + 1", False),  # The distance (1, -1) would become (-1, 1).
        ("i + 1, j - 1", False),
        ("j, i", False),
    ],
)
def test_interchange(read, is_legal):
    nest, (i, j) = analyse(
        f"for i in range(1, n):\n for j in range(1, m): grid[i, j] = grid[{read}]"
    )
    verdict = nest.check(lambda *_: runs_before([i, j]) & runs_before([j, i], sign=-1))
    assert (verdict == Verdict()) == is_legal


@pytest.mark.parametrize(
    ("read", "is_legal"), [("i - 3", False), ("i - 4", True), ("i", True), ("i + 1", True)]
)
def test_four_lanes_that_all_load_before_any_stores(read, is_legal):
    function = snippet(f"for i in range(8, n): a[i] = a[{read}]")
    nest, reversal = lockstep_reversal(
        function, function.body[0], 4, lambda a, b: b.order < a.order
    )
    assert (nest.check(reversal) == Verdict()) == is_legal


def test_only_an_exact_reduction_may_be_reordered():
    nest, reversal = reverse("ints[0] += i")
    assert nest.require_legal(reversal, "", "") == ()
    nest, reversal = reverse("a[0] += i")
    with pytest.raises(DependenceError):
        nest.require_legal(reversal, "", "")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i] = a[i - 3]", "Iteration i=11 reads a[8], which iteration i=8 writes."),
        ("a[i] = a[i + 2]", "Iteration i=10 writes a[10], which iteration i=8 reads."),
        ("a[5] = i", "Iteration i=9 writes a[5], which iteration i=8 also writes."),
    ],
)
def test_a_witness_is_the_first_pair_of_iterations(body, expected):
    nest, reversal = reverse(body)
    assert nest.check(reversal).conflict.describe() == expected


@pytest.mark.parametrize("width", range(1, 6))
def test_a_guard_fails_when_the_rows_of_a_flat_array_overlap(width):
    nest, (i, _) = analyse("for i in range(n):\n  for j in range(3): a[i * m + j] = i")
    (guard,) = nest.check(lambda *_: runs_before([i])).guards
    assert eval(ast.unparse(guard.fails), {"n": 10, "m": width, "a": range(99)}) == (width < 3)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x = a[i] + b[i]", []),
        ("a[i] = b[i - 1]", ["overlap(a, b)"]),
        ("a[i] = b[i]", ["overlap(a, b) and (not same_view(a, b))"]),
        ("strided[i] = 0", ["self_overlap(strided)"]),  # Its stride may be zero.
    ],
)
def test_guards_against_aliasing(body, expected):
    nest, reversal = reverse(body)
    assert [ast.unparse(guard.fails) for guard in nest.alias_guards(reversal)] == expected


@pytest.mark.parametrize(
    ("body", "is_private"),
    [
        ("a[0] = i; b[i] = a[0]", True),
        ("b[i] = a[0]; a[0] = i", False),
        ("if x > 0: a[0] = i\n  b[i] = a[0]", False),
        ("for j in range(4): a[j] = i\n  b[i] = a[3]", True),
        ("for j in range(4): a[j] = i\n  b[i] = a[4]", False),
    ],
)
def test_an_array_is_privatizable_if_each_iteration_writes_what_it_reads(body, is_private):
    nest, levels = analyse(f"for i in range(n):\n  {body}")
    uncovered = coverage.read_before_written(nest, nest.by_base[array(nest, "a")], levels[:1])
    assert uncovered == (FALSE if is_private else None)


@pytest.mark.parametrize(
    ("body", "index_arrays"),
    [
        ("a[order[i]] = i", ["order"]),
        ("for j in range(ints[i], ints[i + 1]): a[j] = i", ["ints"]),
        ("a[i] = i", None),  # There is nothing to inspect.
        ("order[i] = i; a[order[i]] = i", None),  # The inspector would see old indices.
        ("a[order[i]] = a[ints[i]]", None),
    ],
)
def test_inspectors(body, index_arrays):
    nest, _ = analyse(f"for i in range(n):\n  {body}")
    found = inspectors.plan_inspection(nest, array(nest, "a"))
    assert (found and [base.name for base in found.index_arrays]) == index_arrays
