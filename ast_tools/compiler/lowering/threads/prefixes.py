"""Scans on threads: each part is summed up, the summaries give its start, and then it runs.

for i in range(n):          for part ...:  # on threads
    total += x[i]               total_parts[part] = the sum of its x[i]
    out[i] = total    ->    for part in range(parts):
                                total_parts[part], total = total, total + total_parts[part]
                            for part ...:  # on threads
                                total = total_parts[part]
                                ...  # as it was
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scans
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.edits.names import split_labels
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type, array_type
from ast_tools.compiler.lowering import summaries
from ast_tools.compiler.lowering.threads.partials import Partials


class Prefixes:
    def __init__(self, partials: Partials, outer: ir.Loop, inner: ir.Loop) -> None:
        self.partials, self.outer, self.inner = partials, outer, inner
        self.starts: dict[str, ir.Statement] = {}  # gives a variable its value as a part starts
        self.regrouped: set[str] = set()

    def passes(self, found: list[ScanVariable], mark: ir.Mapped) -> ir.Block:
        """All that comes before the map, which has this mark."""
        return tuple(s for group in scans.group_by_pass(found) for s in self.one_pass(group, mark))

    def carried(self, name: str) -> ir.Partial:
        """In the map itself. The variable ends as the last part leaves it."""
        pair = self.partials.pair(name)
        take = (ir.assign(*pair),)
        return ir.Partial((self.starts[name],), (pair,), take, ir.clone(take))

    def one_pass(self, group: list[ScanVariable], mark: ir.Mapped) -> ir.Block:
        partials, part = self.partials, self.partials.part
        body, found = summaries.prefix_pass(partials.body, group, partials.names)
        setup = [*ir.clone(tuple(self.starts[x] for x in sorted(flow.read(body) & {*self.starts})))]
        made, kept, advance = (list[ir.Statement]() for _ in range(3))
        for summary in found:
            name, type_ = summary.scan.name, summary.scan.type
            variable, own = syntax.name(name, type_), []
            for value, start in summary.starts:
                table = self.table(value)
                template = (
                    "np.full(n, v)" if type_.is_number or value is summary.fresh else "[v] * n"
                )
                filled = syntax.expression(template, n=partials.parts, v=start)
                made.append(ir.assign(table, syntax.noted(filled, type=syntax.type_of(table))))
                setup.append(ir.assign(value, start))
                own.append(syntax.element(table, part))
                kept.append(ir.assign(own[-1], value))
                advance.append(ir.assign(value, own[-1]))
            advance += [ir.assign(own[0], variable), *summary.applied()]
            self.starts[name] = ir.assign(variable, own[0])
            if summary.scan.fold and summary.scan.fold.regroups:
                self.regrouped.add(summary.value.id)
        outer, inner = (_unnamed(loop) for loop in (self.outer, self.inner))
        not_last = syntax.expression("part + 1 < parts", part=part, parts=partials.parts)
        tile = ir.If(not_last, (replace(inner, body=body), *kept))
        mark = replace(mark, partials=(ir.Partial(tuple(setup)),), combinators={})
        shown = "`, `".join(scan.name for scan in group)
        comment = f"# Find where `{shown}` stands as each part starts."
        return ir.clone(
            (
                replace(made[0], comments=(comment,)),
                *made[1:],
                replace(outer, body=(tile,), mapped=mark),
                ir.counting(part.id, 0, partials.parts, advance),
            )
        )

    def table(self, value: ast.Name) -> ast.Name:
        """A new variable for the value that this has in each part."""
        partials, type_ = self.partials, syntax.type_of(value)
        assert type_ is not None
        name = partials.names.new(value.id + ("s" if value.id.endswith("part") else "_parts"))
        partials.function = replace(partials.function, private=partials.function.private | {name})
        listed = Type("list", f"list({type_.name})", items=(type_,))
        return syntax.name(name, array_type(type_, 1) if type_.is_number else listed)


def _unnamed(loop: ir.Loop) -> ir.Loop:
    """Steps that name the user's loop leave this copy alone."""
    labels = split_labels(loop, "prefix")
    return replace(
        loop, labels=labels, aliases=(), unrolled=None, vectorized=None, staged=(), comments=()
    )
