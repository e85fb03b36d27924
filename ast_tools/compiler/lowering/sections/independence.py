"""This module decides whether blocks may run side by side, and under which guards.

These are Bernstein's conditions: no block writes a variable or an element that another one uses.
`labels` names each block in a refusal, as in "the section on line 3".
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import RANDOM_STATE
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.sections import summary
from ast_tools.errors import DependenceError, Span, UnsupportedError

SUMMARY = "parallel_sections cannot run these side by side"


def require_no_jumps(block: ir.Block) -> None:
    for jump in flow.jumps(block):
        raise UnsupportedError(
            SUMMARY,
            syntax.span_of(jump),
            f"This `{type(jump).__name__.lower()}` leaves a section, while the others still run.",
            "Record the outcome in a variable, and act on it after the join.",
        )


def require_no_shared_variables(
    blocks: Sequence[ir.Block], labels: Sequence[str], live: Collection[str], last_wins: bool
) -> None:
    """Refuse if a value passes from one block to another through a variable.

    With `last_wins`, a block may assign a variable that a later one is sure to assign again.
    """
    for (first, early), (second, late) in combinations(zip(blocks, labels, strict=True), 2):
        assigned, late = flow.assigned(first), late[0].upper() + late[1:]
        for name in sorted(assigned & flow.upward_exposed(second)):
            raise DependenceError(
                SUMMARY,
                _span_of_mention(second, name, reading=True),
                f"{late} reads `{name}`, which {early} assigns.",
                "What a section assigns is visible only after the join. Move this there, or give "
                "each section its own variable and combine them there.",
            )
        twice = assigned & flow.assigned(second) & set(live)
        for name in sorted(twice - (flow.assigned_first(second) if last_wins else set())):
            raise DependenceError(
                SUMMARY,
                _span_of_mention(second, name, reading=False),
                f"{late} assigns `{name}`, which {early} also assigns, and it is read later.",
                "Give each section its own variable, and choose between them after the join.",
            )


def _span_of_mention(block: ir.Block, name: str, reading: bool) -> Span | None:
    found = scalars.mentions(block, name)
    found.sort(key=lambda node: isinstance(node.ctx, ast.Load) != reading)
    return next(filter(None, map(syntax.span_of, found)), None)


class SharedAccesses:
    """The memory accesses of blocks that start together, in place of the statement `at`."""

    def __init__(
        self,
        function: ir.Function,
        blocks: Sequence[ir.Block],
        at: ir.Statement,
        on_entry: bool = True,
    ) -> None:
        """Pass `on_entry=False` if variables may change between reaching `at` and the launch."""
        copies = [summary.copy_for_analysis(function, block) for block in blocks]
        self.owners = {s: number for number, block in enumerate(copies) for s in ir.walk(block)}
        self.nest = Nest(function, [s for block in copies for s in block], at)
        if not on_entry:
            self.nest.facts = []

    @property
    def waits(self) -> bool:
        return bool(self.nest.effects.waits)

    def in_different_blocks(self, first: Access, second: Access) -> Condition:
        return TRUE if self.owners[first.statement] < self.owners[second.statement] else FALSE

    def guards(self, labels: Sequence[str], may_wait: bool) -> tuple[ir.Guard, ...]:
        """Return the guards under which no two blocks conflict in memory, or else refuse."""
        nest = self.nest
        nest.require_known_effects(SUMMARY)
        if not may_wait:
            nest.require_no_sync(SUMMARY)
        self.require_no_thread_state()
        # If the blocks synchronize, the user orders their accesses, and only aliasing is checked.
        verdict = nest.check(self.in_different_blocks, () if self.waits else None)
        if conflict := verdict.conflict:
            early, late = (self.owners[a.statement] for a in (conflict.first, conflict.second))
            remedy = "Give each its own part of the array, or move one of them after the join."
            if may_wait:
                remedy = "Order the two with a Signal or a Barrier, or give each its own part."
            error = conflict.error(SUMMARY, remedy)
            cause = conflict.describe((labels[early], labels[late]))
            raise DependenceError(SUMMARY, error.span, cause, error.remedy.replace("loop", "join"))
        return tuple(
            replace(guard, reason=guard.reason.replace("iteration", "section"))
            for guard in verdict.guards + nest.alias_guards(self.in_different_blocks)
        )

    def require_no_thread_state(self) -> None:
        for access in self.nest.by_base.get(RANDOM_STATE, ()):
            callee = getattr(access.node, "func", access.node)
            if syntax.is_bound(callee):  # A `Generator`'s method has its own state.
                raise UnsupportedError(
                    SUMMARY,
                    syntax.span_of(access.node),
                    "Each thread has its own random state, so a section would draw other numbers.",
                    "Use ast_tools.random.uniform(seed, index), a pure function of its arguments.",
                )
