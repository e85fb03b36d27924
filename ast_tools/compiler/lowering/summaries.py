"""The prefix pass of some scans, which sums up what a stretch of iterations does to each.

A stretch is a part of a map, or one lane of a vector.

if x[i] < 0:                    run_part, run_fresh = 0, False
    run = 0                     if x[i] < 0:
else:                    ->         run_part, run_fresh = 0, True
    run += 1                    else:
out[i] = run                        run_part += 1
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import scalars, scans
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL
from ast_tools.compiler.lowering import reductions


@dataclass(frozen=True)
class Summary:
    scan: ScanVariable
    value: ast.Name  # what the stretch folds in
    fresh: ast.Name | None  # whether it set the variable afresh, so that `value` replaces it

    @property
    def starts(self) -> list[tuple[ast.Name, ast.expr]]:
        """Its variables, with their values for no iterations."""
        scan = self.scan
        if scan.fold is None:
            zero = (0,) * len(scan.type.items) or 0
            start = reductions.typed_neutral(self.value, zero, scan.type)
        else:  # In `max(value, best)`, any value replaces a NaN.
            neutral = math.nan if scan.fold.resets else scan.neutral
            start = reductions.typed_neutral(syntax.name(scan.name), neutral, scan.type)
        return [(self.value, start), *([(self.fresh, syntax.literal(False))] if self.fresh else [])]

    def applied(self) -> ir.Block:
        """Move the variable past the stretch."""
        variable, fold = syntax.name(self.scan.name, self.scan.type), self.scan.fold
        step: ir.Block = (reductions.merged(fold, variable, self.value),) if fold else ()
        if fold and fold.resets:
            step = (ir.If(syntax.expression("a == a", a=self.value), step),)
        return (
            (ir.If(self.fresh, (ir.assign(variable, self.value),), step),) if self.fresh else step
        )


def prefix_pass(
    body: ir.Block, found: Sequence[ScanVariable], names: Names
) -> tuple[ir.Block, list[Summary]]:
    """The statements that sum up one iteration of this body."""
    kept = {statement for scan in found for statement in scan.statements}
    block, summaries = scans.extract_slice(body, kept, [scan.name for scan in found]), []
    for scan in found:
        value = syntax.name(names.new(f"{scan.name}_part"), scan.type)
        setters = list(scans.find_restarts(block, scan.name))
        wiped = scan.fold is not None and scan.fold.resets
        folders = [s for s, _ in scalars.updates_of(block, scan.name)] if wiped else []
        fresh = None
        if setters or folders or not scan.fold:
            fresh = syntax.name(names.new(f"{scan.name}_fresh"), BOOL)
            for statement in (*setters, *folders):
                note: ir.Statement = ir.assign(fresh, syntax.literal(True))
                if statement in folders:
                    note = ir.If(syntax.expression("a != a", a=value), (note,))
                block = ir.replace_statements(block, [statement], (statement, note))
        summaries.append(Summary(scan, value, fresh))
    return ir.substitute(block, {s.scan.name: s.value for s in summaries}), summaries
