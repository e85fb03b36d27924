"""This module names the integer divisions that a vector loop would repeat, and computes each once.

for x in range(nx):                             y_mod = (y - 1) % ny
    a = f[0, (y - 1) % ny, (x + 1) % nx]        for x in range(nx):
    b = f[1, y, (x + 1) % nx]             ->        x_mod = (x + 1) % nx
                                                    a = f[0, y_mod, x_mod]
                                                    b = f[1, y, x_mod]

LLVM neither hoists nor merges them, because each has branches for zero and for its signs.
"""

from __future__ import annotations

import ast
from collections import Counter

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.options import Options


def hoist_divisions(
    body: ir.Block, index: str, names: Names, options: Options
) -> tuple[ir.Block, ir.Block]:
    """Return the statements that go before the loop over `index`, and its new body."""
    changing = flow.assigned(body)

    def is_movable(node: ast.AST) -> bool:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.FloorDiv)):
            return False
        if syntax.type_of(node) != INT64 or syntax.integer_of(node.right) is not None:
            return False
        is_plain = all(flow.is_invariant(side, changing) for side in (node.left, node.right))
        return is_plain and not may_raise(node, options)

    counts = Counter(map(syntax.key, filter(is_movable, ir.nodes(body))))
    before, first, known = list[ir.Statement](), list[ir.Statement](), dict[str, str]()

    def name_division(node: ast.AST) -> ast.AST | None:
        if not (isinstance(node, ast.BinOp) and is_movable(node)):
            return None
        text, varies = syntax.key(node), index in syntax.names_read(node)
        if varies and counts[text] < 2:
            return None
        if text not in known:
            stem = min(syntax.names_read(node.left), default="n")
            known[text] = names.new(f"{stem}_{'mod' if isinstance(node.op, ast.Mod) else 'div'}")
            (first if varies else before).append(ir.assign(known[text], node))
        return syntax.name(known[text], INT64)

    body = ir.rewrite(body, name_division) if counts else body
    return tuple(before), (*first, *body)
