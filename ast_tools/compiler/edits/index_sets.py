"""This module supports index-set splitting, which gives each part of a range its own loop.

for i in range(n):      ->      for i in range(min(k, n)): ...
    ...                         for i in range(k, n): ...
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.errors import UnsupportedError


def prepare_split(function: ir.Function, loop: ir.For, summary: str) -> tuple[ir.Block, ir.Loop]:
    """Return setup statements and the canonical loop. Refuse a loop that cannot be split."""
    prepare.require_movable(function, loop, summary)
    scalars.forbid_jumps(loop, summary, (ast.Continue,))
    counted = prepare.require_counted(loop, summary)
    if counted.stride != 1:
        remedy = "Count in steps of 1, and compute the index in the body."
        raise UnsupportedError(summary, loop.span, "Its step is not 1.", remedy)
    return prepare.canonicalize(counted, Names.at(function, loop))


def copy_subrange(
    loop: ir.Loop, role: ir.Role, suffix: str = "", **bounds: ast.expr
) -> ir.Statement:
    """Return an untransformed copy of the loop with new bounds, its loops labelled by `role`."""

    def relabel(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.For):
            return (statement,)
        return (
            replace(
                statement, labels=split_labels(statement, role + suffix), aliases=(), role=role
            ),
        )

    copy = replace(loop, orelse=(), **bounds)  # type: ignore[arg-type]
    return ir.clone_uncommented(ir.transform(guarding.copy_untransformed((copy,)), relabel))[0]
