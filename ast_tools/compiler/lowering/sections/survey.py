"""What a would-be section does: its variables, how long it takes, and whether it raises."""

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


def plain(function: ir.Function, block: ir.Block) -> ir.Block:
    """A copy of the block with the same effects, all of which the analysis can see."""

    def opened(statement: ir.Statement) -> ir.Block:
        # A guard round an outer loop holds the original of this one, out of reach.
        if not isinstance(statement, ir.Loop) or not (mark := statement.mapped):
            return (statement,)
        setup = [s for partial in mark.partials for s in partial.setup]
        finish = [s for partial in mark.partials for s in partial.finish]
        known = ir.variable_types([statement])
        pairs = (pair for partial in mark.partials for pair in partial.results)
        merged = [ir.assign(other, syntax.name(own, known.get(own))) for own, other in pairs]
        combined = [
            ir.from_template("whole += whole", whole=syntax.name(name, type_))
            for name in sorted(flow.read(setup + finish) & {*mark.combinators})
            for type_ in (function.types or {}).get(name, ())
            if not type_.is_immutable
        ]
        part = ir.assign(mark.part, 0)
        return (part, *setup, replace(statement, mapped=None), *merged, *finish, *combined)

    return ir.clone(ir.transform(guarding.copy_untransformed(block), opened))


def evaluating(node: ast.expr, line: int = 0) -> ir.Block:
    """An expression as a block. Handing out an array does not read its elements."""
    return (replace(ir.assign("<result>", node), line=line),)


def container_made_by(statement: ir.Statement) -> str | None:
    """The variable in `seen = {}`. Numba types it by its use, so it belongs with that use."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or not isinstance(target := node.targets[0], ast.Name):
        return None
    is_set = syntax.calls(node.value, set) and syntax.key(node.value).endswith("()")
    is_empty = is_set or syntax.key(node.value) in ("{}", "[]")
    return target.id if is_empty and len(node.targets) == 1 else None


class Survey:
    def __init__(self, function: ir.Function, block: Sequence[ir.Statement]) -> None:
        self.function, self.block = function, tuple(block)
        self.reads, self.assigns = flow.upward_exposed(self.block), flow.assigned(self.block)

    @cached_property
    def tally(self) -> WorkWalker:
        tally = WorkWalker(self.function)
        tally.block(plain(self.function, self.block))
        return tally

    @property
    def work(self) -> Affine | None:
        """Roughly how many operations it takes, if that can be computed before it starts."""
        loops = ir.loops(guarding.copy_untransformed(self.block))
        in_tiles = any(isinstance(loop, ir.Loop) and loop.mapped for loop in loops)
        return None if in_tiles else self.tally.work

    @property
    def is_costly(self) -> bool:
        """Does it loop, here or in a helper, or go through a whole array?"""
        return self.tally.repeats

    @property
    def checks(self) -> bool:
        """Does it hold a `raise` or an `assert`, on which later statements may rely?"""
        simple = (s.node for s in self.tally.seen if isinstance(s, ir.Simple))
        return any(isinstance(node, ast.Raise | ast.Assert) for node in simple)

    @property
    def trusts_its_data(self) -> bool:
        """Could values that a check would have rejected send it out of bounds, or on for ever?"""
        places = (place for access in self.tally.effects.accesses for place in access.index)
        endless = any(isinstance(statement, ir.While) for statement in self.tally.seen)
        return endless or any(place.value.is_opaque for place in places)


def worth(surveys: Sequence[Survey]) -> ast.expr | None:
    """The work that a launch can share out. None if it is unknown, and so taken to be large.

    Beside one section of unknown cost, a launch saves at most the work of the others.
    """
    known = [work for survey in surveys if (work := survey.work) is not None]
    if len(surveys) - len(known) > 1:
        return None
    total = sum(known, Affine())
    return (total - total.constant if total.terms and total.constant < 1000 else total).node()
