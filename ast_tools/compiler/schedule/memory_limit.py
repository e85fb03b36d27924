"""This module limits the scratch memory that a chosen schedule may allocate."""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax


def find_oversized(before: ir.Function, after: ir.Function) -> str | None:
    """Name a new array that spans several untiled loops, if no array of the user's spans them."""
    added = after.private - before.private
    loops = [loop for loop in ir.loops(after.body) if isinstance(loop, ir.Loop)]
    tiles = {loop.variable for loop in loops if loop.role == "tiles"}
    indices = {loop.variable for loop in loops} - tiles
    spans: list[tuple[str, set[str]]] = []
    for node in ir.nodes(after.body) if added else ():
        if isinstance(node, ast.Subscript):
            axes = map(syntax.names_read, syntax.indices(node))
            whole = [axis & indices for axis in axes if not axis & tiles]
            spans.append((syntax.key(node.value), set().union(*whole)))
    user_spans = [span for name, span in spans if name not in added]
    for name, span in spans:
        if name in added and len(span) > 1 and not any(span <= other for other in user_spans):
            return name
    return None
