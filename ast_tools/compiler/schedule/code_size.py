"""This module measures the code that a nest will expand to, which decides its compile time.

The size is a count of expression nodes, in which a loop's body counts once for each copy that the
loop's marks will make of it. So it is known without lowering. Numba compiles roughly a thousand
nodes in a second.

The search charges a candidate of modest gain for the code that it adds (`growth_penalty`), and
refuses any step that would make its nest grow past a limit (`max_growth`).
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.vectors.vectorizer import masks_every_vector
from ast_tools.compiler.schedule.nests import roots

_VECTOR_NODES = 1.5  # A node of vector code takes this many times as long as a scalar one.
_JAMMED_REMAINDER = 0.5  # of a copy, since jammed copies of a vectorized loop share a remainder
_FREE_NODES = 600  # A candidate that adds no more than this is ranked by its speed alone.
_DOUBLING_NODES = 2000  # One that adds this many more must be twice as fast.
_FREE_GROWTH = 3  # Any nest may add this many times its size, which allows it to be vectorized.
_NODES_PER_LOOP = 1200  # how much more a nest may add for each of its innermost loops
_NODES_PER_FUNCTION = 8000  # how much more all the nests of a function may add together
_NESTED_WEIGHT = 3  # A loop's share of that is this many times the share of a loop further out.

# Maps a loop to a stand-in, which has the marks that steps not yet applied would give it.
Predicted = Mapping[ir.Loop, ir.Loop]


def code_size(
    block: Sequence[ir.Statement], predicted: Predicted | None = None, jammed: bool = False
) -> float:
    """Return the size of a block once it is lowered. With `jammed`, a jammed loop encloses it.

    The fallback of a guard counts only if it serves small inputs. Any other seldom runs.
    """
    total = 0.0
    for statement in block:
        blocks, copies, inside_jam = statement.blocks, 1.0, jammed
        if isinstance(statement, ir.Guarded):
            if not any(guard.is_cost_check for guard in statement.guards):
                blocks = [statement.body]
        elif isinstance(statement, ir.Loop):
            loop = predicted.get(statement, statement) if predicted else statement
            copies, inside_jam = _count_copies(loop, jammed), jammed or bool(loop.unrolled)
        inner = sum(code_size(x, predicted, inside_jam) for x in blocks)
        total += _count_nodes(statement) + copies * inner
    return total


@ir.cache_per_statement
def _count_nodes(statement: ir.Statement) -> int:
    leaves = [] if isinstance(statement, ir.Guarded) else statement.leaves
    return sum(isinstance(node, ast.expr) for leaf in leaves for node in syntax.walk(leaf))


def _count_copies(loop: ir.Loop, jammed: bool) -> float:
    """Return how many copies of the loop's body there will be, counting those in remainders."""
    copies = loop.unrolled.factor + 1.0 if loop.unrolled else 1.0
    if not loop.vectorized:
        return copies
    remainder = 0 if masks_every_vector(loop, jammed) else _JAMMED_REMAINDER if jammed else 1
    return copies * _VECTOR_NODES * (1 + remainder)


def growth_penalty(growth: float) -> float:
    """Return the fraction of its time that a loop is charged for adding this many nodes."""
    return max(growth - _FREE_NODES, 0) / _DOUBLING_NODES


def max_growth(function: ir.Function, root: ir.For) -> float:
    """Return how many nodes the scheduler may add to one nest of the function."""
    innermost = sum(not ir.loops(loop.body) for loop in ir.loops([root]))
    share = _weight(root) / max(sum(map(_weight, roots(function))), _weight(root))
    allowance = min(_NODES_PER_LOOP * innermost, _NODES_PER_FUNCTION * share)
    return _FREE_GROWTH * code_size([root]) + allowance


@ir.cache_per_statement
def _weight(statement: ir.Statement) -> int:
    """Guess the relative time that a statement takes, from the depth of its loops."""
    inside = sum(_weight(s) for block in ir.rewritable_blocks(statement) for s in block)
    return _NESTED_WEIGHT * max(inside, 1) if isinstance(statement, ir.For) else inside
