"""Loop labels are the names by which a step refers to a loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.blocks import map_blocks
from ast_tools.compiler.ir.statements import Block, ForEach, Loop, Statement


def label_loops(block: Iterable[Statement]) -> Block:
    """Label each loop with its variables, both bare and numbered in source order: `i`, `i#2`."""
    seen: Counter[str] = Counter()

    def label(statement: Statement) -> Statement:
        if isinstance(statement, Loop | ForEach):
            variables = list(dict.fromkeys(syntax.assigned_names(statement.target)))
            seen.update(variables)
            labels = tuple(name for v in variables for name in (v, f"{v}#{seen[v]}"))
            statement = replace(statement, labels=labels, origins=labels[:1])
        return map_blocks(statement, lambda inner: tuple(map(label, inner)))

    return tuple(map(label, block))
