"""A prefix pass is the first phase of a parallel scan: it reduces a range of iterations.

The range is a part of a map, or one lane of a vector. The pass is the slice of the body that
updates the scan. As in a segmented scan, a flag records whether the range restarted the variable.

if x[i] < 0:                    run_part, run_fresh = 0, False  # before the range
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
class PartialScan:
    scan: ScanVariable
    value: ast.Name  # the reduction of the range
    fresh: ast.Name | None  # whether the range restarted the variable, so `value` replaces it

    @property
    def starts(self) -> list[tuple[ast.Name, ast.expr]]:
        """The variables of the prefix pass, with their values for an empty range."""
        scan = self.scan
        if scan.fold is None:
            zero = (0,) * len(scan.type.items) or 0
            start = reductions.typed_neutral(self.value, zero, scan.type)
        else:  # In `max(value, best)`, any value replaces a NaN.
            neutral = math.nan if scan.fold.resets else scan.neutral
            start = reductions.typed_neutral(syntax.name(scan.name), neutral, scan.type)
        flags = [(self.fresh, syntax.literal(False))] if self.fresh else []
        return [(self.value, start), *flags]

    def build_advance(self) -> ir.Block:
        """Return the statements that advance the scan's variable past the range."""
        variable, fold = syntax.name(self.scan.name, self.scan.type), self.scan.fold
        merge: ir.Block = (reductions.merge_into(fold, variable, self.value),) if fold else ()
        if fold and fold.resets:
            merge = (ir.If(syntax.expression("a == a", a=self.value), merge),)
        if self.fresh:
            return (ir.If(self.fresh, (ir.assign(variable, self.value),), merge),)
        return merge


def build_prefix_pass(
    body: ir.Block, found: Sequence[ScanVariable], names: Names
) -> tuple[ir.Block, list[PartialScan]]:
    """Return one iteration of the prefix pass for these scans, and the partial result of each."""
    kept = {statement for scan in found for statement in scan.statements}
    block, partials = scans.extract_slice(body, kept, [scan.name for scan in found]), []
    for scan in found:
        value = syntax.name(names.new(f"{scan.name}_part"), scan.type)
        restarts = list(scans.find_restarts(block, scan.name))
        resets_on_nan = scan.fold is not None and scan.fold.resets
        updates = [s for s, _ in scalars.updates_of(block, scan.name)] if resets_on_nan else []
        fresh = None
        if restarts or updates or not scan.fold:
            fresh = syntax.name(names.new(f"{scan.name}_fresh"), BOOL)
            for statement in (*restarts, *updates):
                set_flag: ir.Statement = ir.assign(fresh, syntax.literal(True))
                if statement in updates:
                    set_flag = ir.If(syntax.expression("a != a", a=value), (set_flag,))
                block = ir.replace_statements(block, [statement], (statement, set_flag))
        partials.append(PartialScan(scan, value, fresh))
    return ir.substitute(block, {s.scan.name: s.value for s in partials}), partials
