"""The `parallel_sections` step does fork-join task parallelism.

It checks that the sections are independent, and marks them. `lowering/sections` outlines them. If
the user marked no sections, `discovery` looks for some.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering.sections import independence, marks
from ast_tools.compiler.lowering.sections.independence import SUMMARY, SharedAccesses
from ast_tools.compiler.lowering.sections.marks import Fork, Launch
from ast_tools.compiler.lowering.sections.summary import (
    SectionSummary,
    empty_container_name,
    launch_work,
    wrap_expression,
)
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.compiler.transforms.sections import discovery
from ast_tools.errors import Span, TransformError, UnsupportedError


@dataclass(frozen=True)
class ParallelSections:
    """Run sections side by side, and return what they assign at the join.

    with section():                 def f_section1(x):
        low = x.min()                   low = x.min()
    with section():         ->          return low
        mean = y.mean()             ...
                                    low, mean = fork_may(f_section1, (x,), f_section2, (y,), work)
    """

    run: str = "may"

    def __str__(self) -> str:
        return format_step("parallel_sections", run=self.run != "may" and self.run)

    def apply(self, function: ir.Function) -> ir.Function:
        own = list(ir.walk_rewritable(function.body))
        if not any(isinstance(s, ir.Section) or any(marks.forks_in(s)) for s in own):
            return self.discover(function)
        for sections in list(_adjacent_sections(function.body)):
            function = self.mark_sections(function, sections)
        # Outer statements come first, since marking one changes the identity of those around it.
        for statement in list(ir.walk_rewritable(function.body)):
            function = self.mark_forks(function, statement)
        if not any(map(marks.launches, ir.walk(function.body))):
            raise UnsupportedError(
                f"parallel_sections has nothing to run side by side in `{function.node.name}`",
                next((s.span for s in own if isinstance(s, ir.Section)), function.span),
                "No section has another next to it, and no `fork` has two arguments.",
                "Write the sections one after another, with no statement between them. To spread "
                "the iterations of a loop over threads, use tile_map.",
            )
        return function

    def mark_sections(self, function: ir.Function, sections: Sequence[ir.Section]) -> ir.Function:
        """Check adjacent `with section():` blocks, and mark them as one launch."""
        line = sections[0].line
        if len(sections) == 1:
            reason = "a section on its own runs in place"
            return function.record(decisions.Skipped(_place(line), reason))
        function, sections = _sink_containers(function, sections)
        blocks = [section.body for section in sections]
        labels = [f"the section on line {section.line}" for section in sections]
        live = flow.live_after(function, sections[-1])
        independence.require_no_shared_variables(blocks, labels, live, last_wins=False)
        sharing = SharedAccesses(function, blocks, sections[0])
        guards = sharing.guards(labels, may_wait=self.run == "must")
        if sharing.waits:
            text = "their waits, and not the analysis, answer for the array elements they share"
            function = function.record(decisions.Allocated(_place(line), text))
        return self.replace_with_fork(function, sections, sections, labels, guards)

    def replace_with_fork(
        self,
        function: ir.Function,
        old: Sequence[ir.Statement],
        sections: Sequence[ir.Section],
        labels: Sequence[str],
        guards: Sequence[ir.Guard],
    ) -> ir.Function:
        """Replace the statements `old` by a `Fork` of the sections, under the guards."""
        line, span = sections[0].line, sections[0].span
        function, launch = self.add_launch(function, [s.body for s in sections], labels, line, span)
        fork = Fork(tuple(sections), span, launch=launch, line=line)
        return guarding.add_guards(function, old, guards).replace_statements(old, [fork])

    def add_launch(
        self,
        function: ir.Function,
        blocks: Sequence[ir.Block],
        labels: Sequence[str],
        line: int,
        span: Span | None,
    ) -> tuple[ir.Function, Launch]:
        if self.run == "must" and len(blocks) > limits.MAX_THREADS:
            cause = f"They would take {len(blocks)} threads, and the limit is {limits.MAX_THREADS}."
            raise UnsupportedError(SUMMARY, span, cause, 'Use fewer, or run="may".')
        work = None
        if self.run == "may":
            work = launch_work([SectionSummary(function, block) for block in blocks])
        where = "each on its own thread" if self.run == "must" else "on Numba's threads"
        if work:
            where += f", if their work ({syntax.key(work)} operations) repays a launch"
        listed = f"{', '.join(labels[:-1])} and {labels[-1]}"
        text = f"{listed} run side by side, {where}"
        function = function.record(decisions.Parallelized(_place(line), text))
        return function, Launch(self.run, work)

    def mark_forks(self, function: ir.Function, statement: ir.Statement) -> ir.Function:
        """Check and mark each `fork(...)` of a statement. The calls stay where they are."""
        launches: dict[ast.AST, Launch] = {}
        guards: list[ir.Guard] = []
        for call in marks.forks_in(statement):
            if len(call.args) < 2:
                continue
            blocks = [wrap_expression(part, statement.line) for part in call.args]
            labels = [f"`{syntax.key(part)}`" for part in call.args]
            changed = _assigned_midway(statement)
            sharing = SharedAccesses(function, blocks, statement, on_entry=not changed)
            own = sharing.guards(labels, may_wait=self.run == "must")
            span = syntax.span_of(call)
            for name in sorted(syntax.names_read(*(guard.fails for guard in own)) & changed):
                raise UnsupportedError(
                    SUMMARY,
                    span,
                    f"A guard on `{name}` would have to run in the middle of this statement.",
                    "Give the `fork` a statement of its own.",
                )
            guards += own
            function, launches[call] = self.add_launch(
                function, blocks, labels, statement.line, span
            )
        if not launches:
            return function

        def mark(node: ast.AST) -> ast.AST:
            new = syntax.map_children(node, mark)
            return syntax.with_mark(new, launches[node]) if node in launches else new

        leaves: dict[str, object] = {n: mark(getattr(statement, n)) for n in statement.LEAVES}
        function = guarding.add_guards(function, [statement], guards)
        return function.replace_statements([statement], [replace(statement, **leaves)])  # type: ignore[arg-type]

    def discover(self, function: ir.Function) -> ir.Function:
        """Find and mark independent statements and calls. If there are none, refuse and say why."""
        search = discovery.SectionSearch(function)
        for group in list(search.groups(function.body)):
            old = [statement for section in group.sections for statement in section]
            function = function.replace_statements(group.statements, [*group.before, *old])
            sections = [ir.Section(x, line=discovery.line_of(x)) for x in group.sections]
            labels = [discovery.describe_section(block) for block in group.sections]
            function = self.replace_with_fork(function, old, sections, labels, group.guards)
        for statement in list(_unforked_statements(function.body)):
            if forked := discovery.insert_forks(function, statement):
                try:
                    trial = function.replace_statements([statement], forked)
                    function = self.mark_forks(trial, forked[0])
                except TransformError as refusal:
                    search.refusals.append(refusal)
        if any(map(marks.launches, ir.walk(function.body))):
            for skipped in search.refusals:
                line = skipped.span.line if skipped.span else function.span.line
                reason = f"not forked. {skipped.cause}"
                function = function.record(decisions.Skipped(_place(line), reason))
            return function
        summary = f"parallel_sections found no independent loops or calls in `{function.node.name}`"
        for first in search.refusals:
            remedy = "To spread the iterations of one loop over threads, use tile_map."
            if isinstance(first, UnsupportedError):
                remedy = first.remedy
            raise type(first)(summary, first.span, first.cause, remedy)
        raise UnsupportedError(
            summary,
            function.span,
            "It has no two costly statements in one block, outside mapped and vectorised loops.",
            "Mark sections with `with section():` or `fork(...)`, or use tile_map on one loop.",
        )


def _place(line: int) -> decisions.Place:
    return decisions.Place("sections", line)


def _sink_containers(
    function: ir.Function, sections: Sequence[ir.Section]
) -> tuple[ir.Function, list[ir.Section]]:
    """Move each `seen = {}` that only one of the sections fills into that section."""
    block = ir.path_to(function.body, sections[0])[-1][1]
    earlier, kept, moved = block[: block.index(sections[0])], list[ir.Statement](), [*sections]
    for statement in reversed(earlier):
        name = empty_container_name(statement)
        users = [at for at, s in enumerate(moved) if name in flow.upward_exposed(s.body)]
        mentioned = flow.read(kept) | flow.assigned([*kept, *moved]) if users else ()
        if len(users) == 1 and name not in mentioned and not any(flow.jumps(kept)):
            user = moved[users[0]]
            moved[users[0]] = replace(user, body=(statement, *user.body))
        else:
            kept.insert(0, statement)
    return function.replace_statements([*earlier, *sections], [*kept, *moved]), moved


def _adjacent_sections(block: ir.Block) -> Iterator[list[ir.Section]]:
    """Yield each run of adjacent sections, outermost first."""
    for _, run in groupby(block, key=lambda statement: isinstance(statement, ir.Section)):
        statements = list(run)
        if sections := [s for s in statements if isinstance(s, ir.Section)]:
            yield sections
        for statement in statements:
            for inner in ir.rewritable_blocks(statement):
                yield from _adjacent_sections(inner)


def _unforked_statements(block: ir.Block) -> Iterator[ir.Simple]:
    for statement in block:
        if isinstance(statement, ir.Simple):
            yield statement
        elif not isinstance(statement, Fork):
            for inner in discovery.searchable_blocks(statement):
                yield from _unforked_statements(inner)


def _assigned_midway(statement: ir.Statement) -> set[str]:
    """Return the variables that may change between reaching a statement and a `fork` in it."""
    named = (n for leaf in statement.leaves for n in syntax.walk(leaf) if type(n) is ast.NamedExpr)
    repeated = flow.assigned([statement]) if isinstance(statement, ir.While) else set()
    return repeated | {node.target.id for node in named}
