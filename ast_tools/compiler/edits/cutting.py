"""Cutting a loop's range into pieces."""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.errors import UnsupportedError


def cuttable(function: ir.Function, loop: ir.For, summary: str) -> tuple[ir.Block, ir.Loop]:
    """What must come first, and the loop with invariant bounds. Refuses if it cannot be cut."""
    prepare.require_movable(function, loop, summary)
    scalars.forbid_jumps(loop, summary, (ast.Continue,))
    counted = prepare.counted_loop(loop, summary)
    if counted.stride != 1:
        remedy = "Count in steps of 1, and compute the index in the body."
        raise UnsupportedError(summary, loop.span, "Its step is not 1.", remedy)
    return prepare.canonical(counted, Names.at(function, loop))


def piece(loop: ir.Loop, role: ir.Role, suffix: str = "", **bounds: ast.expr) -> ir.Statement:
    """A plain copy over part of the range, whose loops have names of their own."""

    def renamed(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.For):
            return (statement,)
        return (
            replace(
                statement, labels=split_labels(statement, role + suffix), aliases=(), role=role
            ),
        )

    copy = replace(loop, orelse=(), **bounds)  # type: ignore[arg-type]
    return ir.without_comments(ir.transform(guarding.untransformed((copy,)), renamed))[0]
