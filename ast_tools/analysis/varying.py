"""Which variables can differ between the iterations of a loop that run as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ast_tools import ir, syntax
from ast_tools.analysis import flow


def variables(loop: ir.Loop) -> set[str]:
    return within(loop.body, {loop.variable, *flow.carried(loop)})


def within(body: ir.Block, seeds: Iterable[str]) -> set[str]:
    found = set(seeds)
    while True:
        size = len(found)
        _spread(body, found, False)
        if len(found) == size:
            return found


def _spread(block: ir.Block, found: set[str], masked: bool) -> None:
    for statement in block:
        differs = bool(syntax.variables(*statement.leaves) & found)
        # A loop with the same bounds in every lane has the same index in each, under a mask too.
        if differs or masked and not isinstance(statement, ir.Loop):
            found.update(name for leaf in statement.leaves for name in flow.binds(leaf))
        for inner in statement.blocks:
            _spread(inner, found, masked or differs)
