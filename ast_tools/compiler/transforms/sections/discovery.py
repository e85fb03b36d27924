"""This module finds task parallelism in a function that marks no sections.

total = 0.0                         with section():
for i in range(len(x)):                 total = 0.0
    total += x[i]                       for i in range(len(x)):
for i in range(len(y)):      ->             total += x[i]
    out[i] = 2 * y[i]               with section():
                                        for i in range(len(y)):
                                            out[i] = 2 * y[i]

Grouping never moves a statement that can raise or touch memory, so the first exception is the same.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import raising
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.sections import independence
from ast_tools.compiler.lowering.sections.independence import SUMMARY, SharedAccesses
from ast_tools.compiler.lowering.sections.summary import (
    SectionSummary,
    empty_container_name,
    wrap_expression,
)
from ast_tools.errors import Span, TransformError, UnsupportedError


@dataclass(frozen=True)
class Group:
    """Adjacent statements, sorted into those that run first and the sections that follow."""

    statements: ir.Block
    before: ir.Block
    sections: tuple[ir.Block, ...]
    guards: tuple[ir.Guard, ...] = ()


def line_of(block: ir.Block) -> int:
    """Return the line of the block's last statement or, if it has none, of the nearest that has."""
    return next((s.line for top in reversed(block) for s in ir.walk([top]) if s.line), 0)


def describe_section(block: ir.Block) -> str:
    """Return the words by which a message names a section that the user did not mark."""
    for loop in ir.loops(block):
        return f"loop `{(loop.aliases or (loop.name,))[0]}` on line {loop.line}"
    return f"the statement on line {line_of(block)}"


class SectionSearch:
    """A greedy search that grows each group by one costly statement at a time."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.refusals: list[TransformError] = []
        self.survey = cache(lambda *block: SectionSummary(function, block))

    def groups(self, block: ir.Block) -> Iterator[Group]:
        costly = [statement for statement in block if self.survey(statement).is_costly]
        while costly:
            first = costly.pop(0)
            group = self.start_group(block, first)
            while costly and (longer := self.extend_group(block, group, costly[0])):
                group = longer
                del costly[0]
            if len(group.sections) > 1:
                yield group
            else:
                for inner in searchable_blocks(first):
                    yield from self.groups(inner)

    def start_group(self, block: ir.Block, first: ir.Statement) -> Group:
        start = at = block.index(first)
        while start and self.is_movable(block[start - 1]):
            start -= 1
        before, setup = self.split_setup(block[start:at], first)
        return Group(block[start : at + 1], before, ((*setup, first),))

    def split_setup(self, cheap: ir.Block, costly: ir.Statement) -> tuple[ir.Block, ir.Block]:
        """Split `cheap` into unrelated statements, and those that set up variables of `costly`."""
        others: ir.Block = ()
        setup: ir.Block = ()
        for statement in reversed(cheap):
            names = self.survey(statement).assigns
            own = self.is_movable(statement) and names <= self.survey(costly).assigns
            own = own or empty_container_name(statement) in self.survey(costly).reads
            if own and self.can_commute(statement, others):
                setup = (statement, *setup)
            else:
                others = (statement, *others)
        return others, setup

    def extend_group(self, block: ir.Block, group: Group, costly: ir.Statement) -> Group | None:
        """Return the group with one more section, which ends in `costly`, or None if illegal."""
        between = block[block.index(group.statements[-1]) + 1 : block.index(costly)]
        others, setup = self.split_setup(between, costly)
        before, rest = [*group.before], list[ir.Statement]()
        for maker in group.before:
            passed = [s for s in (*group.statements, *between) if s is not maker]
            is_read = empty_container_name(maker) in self.survey(costly).reads
            if is_read and self.can_commute(maker, passed):
                before.remove(maker)
                setup = (maker, *setup)
        for statement in others:
            passed = [*(s for section in group.sections for s in section), *rest]
            early = self.is_movable(statement) and self.can_commute(statement, passed)
            (before if early else rest).append(statement)
        *settled, last = group.sections
        statements = (*group.statements, *between, costly)
        refusals = []
        # Each statement in `rest` either ends the last section or begins the new one.
        for cut in range(len(rest) + 1):
            sections = (*settled, (*last, *rest[:cut]), (*rest[cut:], *setup, costly))
            try:
                guards = self.guards(statements, tuple(before), sections, rest)
            except TransformError as refusal:
                refusals.append(refusal)
            else:
                return Group(statements, tuple(before), sections, guards)
        self.refusals.append(refusals[0])
        return None

    def guards(
        self,
        statements: ir.Block,
        before: ir.Block,
        sections: tuple[ir.Block, ...],
        cheap: Sequence[ir.Statement],
    ) -> tuple[ir.Guard, ...]:
        labels = [describe_section(section) for section in sections]
        for section in sections:
            independence.require_no_jumps(section)
        live = flow.live_after(self.function, statements[-1])
        independence.require_no_shared_variables(sections, labels, live, last_wins=True)
        checks = any(self.survey(*section).has_checks for section in sections[:-1])
        relied_on = checks and self.survey(*sections[-1]).needs_valid_data
        if relied_on or any(self.survey(statement).has_checks for statement in cheap):
            raise UnsupportedError(
                SUMMARY,
                _span(sections[-1][-1]),
                f"A `raise` or an `assert` may be there to stop {labels[-1]} from starting.",
                "If it is not, put each in a `with section():` block.",
            )
        arranged = (*before, *(statement for section in sections for statement in section))
        function = self.function.replace_statements(statements, arranged)
        return SharedAccesses(function, sections, sections[0][0]).guards(labels, may_wait=False)

    def is_movable(self, statement: ir.Statement) -> bool:
        """Whether the statement is a cheap assignment that reads no memory and cannot raise."""
        if not isinstance(statement, ir.Simple) or not isinstance(statement.node, ast.Assign):
            return False
        if empty_container_name(statement):
            return True
        survey = self.survey(statement)
        effects = survey.walker.effects
        silent = not (effects.accesses or effects.obstacles or effects.waits or effects.signals)
        simple = all(isinstance(target, ast.Name) for target in statement.node.targets)
        simple = simple or isinstance(statement.node.value, ast.Tuple)
        cheap = silent and simple and not survey.is_costly
        return cheap and not raising.may_raise(statement.node, self.function.options)

    def can_commute(self, statement: ir.Statement, others: Sequence[ir.Statement]) -> bool:
        mine = self.survey(statement)
        return not any(
            mine.assigns & (theirs.reads | theirs.assigns) or mine.reads & theirs.assigns
            for theirs in map(self.survey, others)
        )


def searchable_blocks(statement: ir.Statement) -> list[ir.Block]:
    """Return the statement's blocks that may hold sections: no fallback or scheduled loop body."""
    if isinstance(statement, ir.Guarded):
        return [statement.body]
    if isinstance(statement, ir.Loop):
        jammed = statement.unrolled and statement.unrolled.jam
        if statement.mapped or statement.vectorized or statement.staged or jammed:
            return []
    return statement.blocks


def insert_forks(function: ir.Function, statement: ir.Simple) -> ir.Block | None:
    """Rewrite `return f(x), g(y)` or `return f(x) + g(y)` with `fork`, if both calls are costly."""
    node = statement.node
    if not isinstance(node, ast.Assign | ast.Return) or node.value is None:
        return None
    value = node.value
    if isinstance(value, ast.Tuple):
        parts = value.elts
    elif isinstance(value, ast.BinOp):
        parts = [value.left, value.right]
    else:
        return None
    if any(isinstance(part, ast.Starred) for part in parts):
        return None
    surveys = [SectionSummary(function, wrap_expression(part)) for part in parts]
    if sum(survey.is_costly for survey in surveys) < 2:
        return None
    if any(s.has_checks for s in surveys[:-1]) and any(s.needs_valid_data for s in surveys[1:]):
        return None
    call = syntax.call(
        syntax.global_name(markers.fork, "fork"),
        *parts,
        type=syntax.type_of(syntax.tuple_of(*parts)),
    )
    if isinstance(value, ast.Tuple):
        return (replace(statement, node=syntax.copy_with(node, value=call)),)
    names = Names.anywhere(function)
    left, right = (
        syntax.name(names.new(side), syntax.type_of(part))
        for side, part in zip(("left", "right"), parts, strict=True)
    )
    rest = syntax.copy_with(node, value=syntax.copy_with(value, left=left, right=right))
    return ir.inherit_comments(
        statement, [ir.assign(syntax.tuple_of(left, right), call), replace(statement, node=rest)]
    )


def _span(statement: ir.Statement) -> Span | None:
    spans = (syntax.span_of(leaf) for inner in ir.walk([statement]) for leaf in inner.leaves)
    return next(filter(None, spans), None)
