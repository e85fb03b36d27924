"""A parallel scan runs in three phases: reduce each part, scan those results, and run each part.

for i in range(n):          for part ...:  # the prefix pass, on threads
    total += x[i]               total_parts[part] = the sum of its x[i]
    out[i] = total    ->    for part in range(parts):
                                total_parts[part], total = total, total + total_parts[part]
                            for part ...:  # on threads
                                total = total_parts[part]
                                ...  # the original loop
"""

from __future__ import annotations

from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scans
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.edits.names import split_labels
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL
from ast_tools.compiler.lowering import partial_scans
from ast_tools.compiler.lowering.threads.partials import Partials


class PrefixPasses:
    """Builds the first two phases for a map that is split into the loops `outer` and `inner`."""

    def __init__(self, partials: Partials, outer: ir.Loop, inner: ir.Loop) -> None:
        self.partials, self.outer, self.inner = partials, outer, inner
        self.starts: dict[str, ir.Statement] = {}  # gives a variable its value as a part starts
        self.regrouped: set[str] = set()  # the float sums and products of the prefix passes

    def build(self, found: list[ScanVariable], mark: ir.Mapped) -> ir.Block:
        """Return the statements that precede the map. Each pass is launched as `mark` says."""
        groups = scans.group_by_pass(found)
        return tuple(statement for group in groups for statement in self.build_pass(group, mark))

    def partial_for(self, name: str) -> ir.Partial:
        """Return a scan's code in the map itself. The variable ends as the last part leaves it."""
        pair = self.partials.pair(name)
        take = (ir.assign(*pair),)
        return ir.Partial((self.starts[name],), (pair,), take, ir.clone(take))

    def build_pass(self, group: list[ScanVariable], mark: ir.Mapped) -> ir.Block:
        partials, part = self.partials, self.partials.part
        body, found = partial_scans.build_prefix_pass(partials.body, group, partials.names)
        setup = [*ir.clone(tuple(self.starts[x] for x in sorted(flow.read(body) & {*self.starts})))]
        allocate, store, advance = (list[ir.Statement]() for _ in range(3))
        for summary in found:
            scan = summary.scan
            variable, slots = syntax.name(scan.name, scan.type), []
            for value, start in summary.starts:
                wanted = value.id + ("s" if value.id.endswith("part") else "_parts")
                type_ = BOOL if value is summary.fresh else scan.type
                table, fill = partials.new_table(wanted, type_, start)
                allocate.append(fill)
                setup.append(ir.assign(value, start))
                slots.append(syntax.element(table, part))
                store.append(ir.assign(slots[-1], value))
                advance.append(ir.assign(value, slots[-1]))
            advance += [ir.assign(slots[0], variable), *summary.build_advance()]
            self.starts[scan.name] = ir.assign(variable, slots[0])
            if scan.fold and scan.fold.regroups:
                self.regrouped.add(summary.value.id)
        outer, inner = _relabel(self.outer), _relabel(self.inner)
        not_last = syntax.expression("part + 1 < parts", part=part, parts=partials.parts)
        tile = ir.If(not_last, (replace(inner, body=body), *store))
        mark = replace(mark, partials=(ir.Partial(tuple(setup)),), combinators={})
        shown = "`, `".join(scan.name for scan in group)
        comment = f"# Find where `{shown}` stands as each part starts."
        return ir.clone(
            (
                replace(allocate[0], comments=(comment,)),
                *allocate[1:],
                replace(outer, body=(tile,), mapped=mark),
                ir.range_loop(part.id, 0, partials.parts, advance),
            )
        )


def _relabel(loop: ir.Loop) -> ir.Loop:
    """Return a copy with a new name and no marks, so that steps on the loop leave it alone."""
    labels = split_labels(loop, "prefix")
    return replace(
        loop, labels=labels, aliases=(), unrolled=None, vectorized=None, staged=(), comments=()
    )
