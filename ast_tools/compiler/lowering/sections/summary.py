"""This module summarizes a candidate section: its variables, its cost, and whether it raises."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.cost.interprocedural import WorkWalker
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import syntax


def copy_for_analysis(function: ir.Function, block: ir.Block) -> ir.Block:
    """Return a copy of the block with the same effects, and no maps to hide any of them."""

    def expand_map(statement: ir.Statement) -> ir.Block:
        # `copy_untransformed` leaves a map only if its guard, with the plain loop, is further out.
        if not isinstance(statement, ir.Loop) or not (mark := statement.mapped):
            return (statement,)
        setup = [s for partial in mark.partials for s in partial.setup]
        finish = [s for partial in mark.partials for s in partial.finish]
        known = ir.variable_types([statement])
        pairs = (pair for partial in mark.partials for pair in partial.results)
        merged = [ir.assign(other, syntax.name(own, known.get(own))) for own, other in pairs]
        combined = [  # These stand for the merge, which reads and writes a whole array or list.
            ir.from_template("whole += whole", whole=syntax.name(name, type_))
            for name in sorted(flow.read(setup + finish) & {*mark.combinators})
            for type_ in (function.types or {}).get(name, ())
            if not type_.is_immutable
        ]
        part = ir.assign(mark.part, 0)
        return (part, *setup, replace(statement, mapped=None), *merged, *finish, *combined)

    return ir.clone(ir.transform(guarding.copy_untransformed(block), expand_map))


def wrap_expression(node: ast.expr, line: int = 0) -> ir.Block:
    """Return a block that assigns the value, so that an array's elements do not count as read."""
    return (replace(ir.assign("<result>", node), line=line),)


def empty_container_name(statement: ir.Statement) -> str | None:
    """Return the name in `seen = {}`. Numba types it by its use, so both go in one section."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or not isinstance(target := node.targets[0], ast.Name):
        return None
    is_set = syntax.is_call_to(node.value, set) and syntax.key(node.value).endswith("()")
    is_empty = is_set or syntax.key(node.value) in ("{}", "[]")
    return target.id if is_empty and len(node.targets) == 1 else None


class SectionSummary:
    def __init__(self, function: ir.Function, block: Sequence[ir.Statement]) -> None:
        self.function, self.block = function, tuple(block)
        self.reads, self.assigns = flow.upward_exposed(self.block), flow.assigned(self.block)

    @cached_property
    def walker(self) -> WorkWalker:
        walker = WorkWalker(self.function)
        walker.block(copy_for_analysis(self.function, self.block))
        return walker

    @property
    def work(self) -> Affine | None:
        """An estimate of the block's operations, if one can be computed before it starts."""
        return None if ir.maps(guarding.copy_untransformed(self.block)) else self.walker.work

    @property
    def is_costly(self) -> bool:
        """Whether the block loops, here or in a helper, or goes through a whole array."""
        return self.walker.repeats

    @property
    def has_checks(self) -> bool:
        """Whether the block has a `raise` or an `assert`, on which later statements may rely."""
        simple = (s.node for s in self.walker.seen if isinstance(s, ir.Simple))
        return any(isinstance(node, ast.Raise | ast.Assert) for node in simple)

    @property
    def needs_valid_data(self) -> bool:
        """Whether unchecked values could make the block index out of bounds, or never end."""
        places = (place for access in self.walker.effects.accesses for place in access.index)
        endless = any(isinstance(statement, ir.While) for statement in self.walker.seen)
        return endless or any(place.value.is_opaque for place in places)


def launch_work(summaries: Sequence[SectionSummary]) -> ast.expr | None:
    """Return the work that threads can share, or None if it is unknown, which counts as large.

    Beside one section of unknown cost, a launch saves at most the work of the others.
    """
    known = [work for summary in summaries if (work := summary.work) is not None]
    if len(summaries) - len(known) > 1:
        return None
    total = sum(known, Affine())
    if total.terms and total.constant < 1000:
        total -= total.constant
    return total.node()
