"""The `fuse` step does loop fusion, with optional loop shifting.

for i in range(n):              for i in range(n):
    b[i] = 2 * a[i]      ->         b[i] = 2 * a[i]
for j in range(n):                  c[i] = b[i] + 1
    c[j] = b[j] + 1
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Condition,
    apply_op,
    at_most,
    less,
)
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import bands, bounds, copies, guarding, prepare
from ast_tools.compiler.edits.names import Names, find_loops, has_name
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.transforms.formatting import format_step
from ast_tools.errors import DependenceError, TransformError, UnsupportedError, UntriedRemedy


@dataclass(frozen=True)
class Fuse:
    """Merge adjacent loops. Each runs `shift` iterations behind the one before it."""

    loops: tuple[str, ...]
    shift: int = 0

    def __str__(self) -> str:
        return format_step("fuse", *self.loops, shift=self.shift)

    def apply(self, function: ir.Function) -> ir.Function:
        unmerged = {name: find_loops(function, name, self)[0] for name in self.loops}
        # Merging two loops may make neighbours of those inside them.
        while group := self.find_neighbours(function):
            unmerged = {n: x for n, x in unmerged.items() if not any(has_name(y, n) for y in group)}
            function = self.merge(function, group)
        for name, loop in unmerged.items():
            raise UnsupportedError(
                f"{self} found no loop to merge with loop `{name}`",
                loop.span,
                "Only loops of one block, with no other loop between them, can be merged.",
                "Name all the loops that are to become one.",
            )
        return function

    def find_neighbours(self, function: ir.Function) -> list[ir.For]:
        """Return the first run of named loops with no other loop between them."""
        owners = (s for s in ir.walk_rewritable(function.body) if type(s) is not ir.Guarded)
        for block in (function.body, *(block for owner in owners for block in owner.blocks)):
            looping = (s for s in guarding.unwrap(block) if ir.loops([s]))
            for named, run in groupby(looping, lambda s: any(has_name(s, n) for n in self.loops)):
                if named and len(group := [s for s in run if isinstance(s, ir.For)]) > 1:
                    return group
        return []

    def merge(self, function: ir.Function, group: list[ir.For]) -> ir.Function:
        summary = f"{self} cannot merge these loops"
        for loop in group:
            prepare.require_movable(function, loop, summary)
        function = guarding.guard_together(function, group, summary)
        names, loops = Names.at(function, *_statements_spanning(function, group)), []
        for old in group:
            before, loop = self.prepare_loop(function, old, names, summary)
            function = function.replace_statements([old], [*before, loop])
            loops.append(loop)
        function = _make_adjacent(function, loops, summary)
        _require_compatible(loops, summary)
        stride = loops[0].stride or 1
        nest = Nest(function, loops)
        levels = {nest.effects.levels[loop]: at for at, loop in enumerate(loops)}
        delays = [at * self.shift * stride for at in range(len(loops))]

        def reversal(first: Access, second: Access) -> Condition:
            if not first.levels or not second.levels:
                return FALSE
            one, other = first.levels[0], second.levels[0]
            if levels[one] >= levels[other]:
                return FALSE
            gap = one.index + delays[levels[one]] - other.index.primed - delays[levels[other]]
            return less(0, gap * stride)

        early = self.check_variables(function, loops, summary)
        guards = nest.require_legal(
            reversal, summary, UntriedRemedy("Pass shift=, so that the later loop runs behind.")
        )
        guards += nest.speculation_guards(early, summary)
        new = self.build_loop(function, loops, delays, names)
        function = guarding.add_guards(function, loops, guards).replace_statements(loops, [new])
        return function.record(
            decisions.Transformed(new.place, f"fused from {len(loops)} loops", "fused")
        )

    def prepare_loop(
        self, function: ir.Function, old: ir.For, names: Names, summary: str
    ) -> tuple[ir.Block, ir.Loop]:
        scalars.forbid_jumps(old, summary, (ast.Continue,))
        loop = prepare.require_counted(old, summary)
        visible = copies.needs_assignment(loop, loop.target, flow.live_after(function, loop))
        before, loop = prepare.canonicalize(loop, names, own_index=visible)
        body = copies.eliminate_continue(loop.body)
        if body is None or loop.orelse:
            cause = "It has an `else`, or a `continue` that would skip the other loop's share."
            raise UnsupportedError(summary, loop.span, cause, "Write it with `if` alone.")
        return before, replace(loop, body=body)

    def check_variables(
        self, function: ir.Function, loops: list[ir.Loop], summary: str
    ) -> list[ast.AST]:
        """Refuse a live variable that several of the loops use, unless it is an exact reduction.

        Return the reads that may then run in iterations where the original code skipped them.
        """
        live, early = flow.live_after(function, loops[-1]), []
        for name in sorted(flow.assigned([s for loop in loops for s in loop.body])):
            users = [x for x in loops if name != x.variable and scalars.mentions(x.body, name)]
            passed = name in live or any(name in flow.upward_exposed(loop.body) for loop in users)
            fold = scalars.match_reduction(function, tuple(users), name)
            if len(users) > 1 and passed and not (fold and fold.is_exact):
                raise DependenceError(
                    summary,
                    syntax.span_of(scalars.mentions(users[-1].body, name)[0]) or users[-1].span,
                    f"Both use `{name}`, so the later loop must wait for the earlier to end.",
                    "Give each loop a variable of its own.",
                )
            if len(users) > 1 and passed:
                early += scalars.skipped_reads(function, tuple(users), [name])
        return early

    def build_loop(
        self, function: ir.Function, loops: list[ir.Loop], delays: list[int], names: Names
    ) -> ir.Loop:
        first, sign = loops[0], 1 if (loops[0].stride or 1) > 0 else -1
        clash = any(
            first.variable in flow.assigned(x.body) | flow.read(x.body)
            and x.variable != first.variable
            for x in loops
        )
        target = ir.index_target(names.new(first.variable)) if clash else first.target
        index = evaluate(syntax.as_load(target))
        starts = [evaluate(x.start) + delay for x, delay in zip(loops, delays, strict=True)]
        stops = [evaluate(x.stop) + delay for x, delay in zip(loops, delays, strict=True)]
        start, stop = (
            apply_op("min" if sign > 0 else "max", starts),
            apply_op("max" if sign > 0 else "min", stops),
        )
        whole = replace(first, target=target, start=start.node(), stop=stop.node())
        prover, domain = bounds.Prover(function, first, [whole]), bands.level_of(whole).domain
        body: ir.Block = ()
        for loop, delay, low, high in zip(loops, delays, starts, stops, strict=True):
            own = ir.substitute(loop.body, {loop.variable: (index - delay).node()})
            inside = at_most(low * sign, index * sign) & less(index * sign, high * sign)
            own = bounds.wrap_in_if(prover.unproved(domain, inside), own)
            body += own if loop is first else ir.inherit_comments(loop, own)
        aliases = tuple(name for loop in loops for name in loop.labels + loop.aliases)
        return replace(
            whole,
            body=body,
            aliases=aliases,
            origins=tuple(name for loop in loops for name in loop.origins),
            facts=(),
            unrolled=next((loop.unrolled for loop in loops if loop.unrolled), None),
            vectorized=next((loop.vectorized for loop in loops if loop.vectorized), None),
            staged=tuple(dict.fromkeys(array for loop in loops for array in loop.staged)),
        )


def _statements_spanning(function: ir.Function, loops: Sequence[ir.Statement]) -> ir.Block:
    block = ir.path_to(function.body, loops[0])[-1][1]
    return block[block.index(loops[0]) : block.index(loops[-1]) + 1]


def _make_adjacent(function: ir.Function, loops: list[ir.Loop], summary: str) -> ir.Function:
    """Move the statements between the loops to before the first, or else to after the last."""
    region = _statements_spanning(function, loops)
    if len(region) == len(loops):
        return function
    nest, guards = Nest(function, region), list[ir.Guard]()
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    for at, statement in enumerate(region):
        if statement in loops:
            continue
        passed = [s for s in region[:at] if s not in before]
        try:
            guards += _require_commute(nest, passed, [statement], summary)
            before.append(statement)
        except TransformError:
            guards += _require_commute(
                nest, [statement], [x for x in loops if x in region[at:]], summary
            )
            after.append(statement)
    function = guarding.add_guards(function, region, guards)
    return function.replace_statements(region, [*before, *loops, *after])


def _require_commute(
    nest: Nest, early: Sequence[ir.Statement], late: Sequence[ir.Statement], summary: str
) -> tuple[ir.Guard, ...]:
    """Return the guards under which `late` may run before `early`, or refuse."""
    remedy = "Move the statements between the loops to before the first or after the last."
    for jump in flow.jumps([*early, *late]):
        raise UnsupportedError(summary, syntax.span_of(jump), "It may leave between them.", remedy)
    first, second = flow.assigned(early), flow.assigned(late)
    for name in sorted(first & (second | flow.read(late)) | second & flow.read(early)):
        span = syntax.span_of(scalars.mentions(tuple(late), name)[0]) or nest.function.span
        cause = f"A statement between the loops shares `{name}` with them."
        raise DependenceError(summary, span, cause, remedy)
    sooner, later = set(ir.walk(early)), set(ir.walk(late))

    def reversal(one: Access, other: Access) -> Condition:
        return TRUE if one.statement in sooner and other.statement in later else FALSE

    return nest.require_legal(reversal, summary, remedy)


def _require_compatible(loops: list[ir.Loop], summary: str) -> None:
    first, changed = loops[0], flow.assigned(loops)
    for loop in loops:
        if not all(flow.is_invariant(bound, changed) for bound in loop.bounds):
            cause = f"The range of `{loop.name}` is not known until the loop before has run."
            remedy = "Compute the bounds into variables before the first loop."
            raise UnsupportedError(summary, loop.span, cause, remedy)
        apart = evaluate(loop.start) - evaluate(first.start)
        if not loop.stride or loop.stride != first.stride or not apart.is_multiple_of(loop.stride):
            cause = "They need the same constant step, and starts a whole number of steps apart."
            remedy = "Count both from 0 in steps of 1, and compute the indices in their bodies."
            raise UnsupportedError(summary, loop.span, cause, remedy)
