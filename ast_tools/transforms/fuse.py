"""The `fuse` step."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, Condition, applied, at_most, less
from ast_tools.analysis.dependences import Nest
from ast_tools.analysis.integers import evaluate
from ast_tools.errors import DependenceError, UnsupportedError
from ast_tools.transforms import bands, copies, guarding, prepare
from ast_tools.transforms.names import Names, find
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class Fuse:
    """Merge adjacent loops into one, in which each runs `shift` iterations behind the one before.

    for i in range(n):              for i in range(n):
        b[i] = 2 * a[i]      ->         b[i] = 2 * a[i]
    for j in range(n):                  c[i] = b[i] + 1
        c[j] = b[j] + 1
    """

    loops: tuple[str, ...]
    shift: int = 0

    def __str__(self) -> str:
        return spelt("fuse", *self.loops, shift=self.shift)

    def apply(self, function: ir.Function) -> ir.Function:
        named = {loop for name in self.loops for loop in find(function, name, self)}
        for loop in named:
            function = guarding.guarded(function, [loop])
        for loop in [x for x in ir.loops(function.body) if x in named]:
            function = _joined_with_next(function, loop, named)
        groups = _adjacent(function, named)
        alone = [
            name
            for name in self.loops
            if not {*find(function, name, self)} & {x for g in groups for x in g}
        ]
        if alone:
            raise UnsupportedError(
                f"{self} found no loop to merge with loop `{alone[0]}`",
                find(function, alone[0], self)[0].span,
                "Only loops that follow one another directly can be merged.",
                "Move the statements between them to before the first or after the last.",
            )
        for group in groups:
            function = self.merge(function, group)
        return function

    def merge(self, function: ir.Function, group: list[ir.For]) -> ir.Function:
        summary = f"{self} cannot merge these loops"
        names = Names.at(function, *group)
        loops = [self.usable(function, loop, names, group, summary) for loop in group]
        function = function.replacing(group, loops)
        stride = loops[0].stride or 1
        nest = Nest(function, loops)
        levels = {nest.effects.levels[loop]: at for at, loop in enumerate(loops)}
        delays = [at * self.shift * stride for at in range(len(loops))]

        def upset(first: Access, second: Access) -> Condition:
            if not first.levels or not second.levels:
                return FALSE
            one, other = first.levels[0], second.levels[0]
            if levels[one] >= levels[other]:
                return FALSE
            gap = one.index + delays[levels[one]] - other.index.primed - delays[levels[other]]
            return less(0, gap * stride)

        self.check_variables(function, loops, summary)
        guards = nest.require(upset, summary, "Pass shift=, so that the later loop runs behind.")
        new = self.merged(nest, loops, delays, names)
        function = guarding.guarded(function, loops, guards).replacing(loops, [new])
        return function.noting(new, "step", f"fused from {len(loops)} loops")

    def usable(
        self, function: ir.Function, old: ir.For, names: Names, group: list[ir.For], summary: str
    ) -> ir.Loop:
        prepare.require_unmapped(old, summary)
        scalars.forbid_jumps(old, summary, (ast.Continue,))
        loop, first = prepare.counted_loop(old, summary), prepare.counted_loop(group[0], summary)
        visible = copies.needs_assignment(loop, loop.target, flow.live_after(function, loop))
        before, loop = prepare.settled(loop, names, own_index=visible)
        body = copies.without_continue(loop.body)
        steady = all(flow.is_settled(bound, flow.assigned(group)) for bound in loop.bounds)
        aligned = loop.stride in (1, -1) or syntax.same(loop.start, first.start)
        if (
            before
            or body is None
            or loop.orelse
            or not (steady and aligned and loop.stride)
            or loop.stride != first.stride
        ):
            raise UnsupportedError(
                summary,
                loop.span,
                "They need the same constant step, bounds that are known before the first, and no `else`.",
                "Compute the bounds into variables before the first loop.",
            )
        return replace(loop, body=body)

    def check_variables(self, function: ir.Function, loops: list[ir.Loop], summary: str) -> None:
        live = flow.live_after(function, loops[-1])
        for name in sorted(flow.assigned([s for loop in loops for s in loop.body])):
            users = [x for x in loops if name != x.variable and scalars.mentions(x.body, name)]
            passed = name in live or any(name in flow.exposed(loop.body) for loop in users)
            fold = scalars.folded(function, tuple(users), name)
            if len(users) > 1 and passed and not (fold and fold.is_exact):
                raise DependenceError(
                    summary,
                    syntax.span_of(scalars.mentions(users[-1].body, name)[0]),
                    f"Both use `{name}`, and the later loop must start after the earlier has ended.",
                    "Give each loop a variable of its own.",
                )

    def merged(self, nest: Nest, loops: list[ir.Loop], delays: list[int], names: Names) -> ir.Loop:
        first, rising = loops[0], (loops[0].stride or 1) > 0
        clash = any(
            first.variable in flow.assigned(x.body) | flow.read(x.body)
            and x.variable != first.variable
            for x in loops
        )
        target = ir.index_target(names.new(first.variable)) if clash else first.target
        index = evaluate(syntax.loaded(target))
        starts = [evaluate(x.start) + delay for x, delay in zip(loops, delays, strict=True)]
        stops = [evaluate(x.stop) + delay for x, delay in zip(loops, delays, strict=True)]
        start, stop = (
            applied("min" if rising else "max", starts),
            applied("max" if rising else "min", stops),
        )
        whole = bands.level_of(replace(first, target=target, start=start.node(), stop=stop.node()))
        body: ir.Block = ()
        for loop, delay, low, high in zip(loops, delays, starts, stops, strict=True):
            own = ir.substitute(loop.body, {loop.variable: (index - delay).node()})
            ends = (
                [at_most(low, index), less(index, high)]
                if rising
                else [at_most(index, low), less(high, index)]
            )
            tests = [end.node() for end in ends if nest.possible(whole.domain & ~end)]
            own = (ir.If(syntax.joined(ast.And(), tests), own, line=loop.line),) if tests else own
            body += own if loop is first else ir.in_place_of(loop, own)
        assert isinstance(whole.loop, ir.Loop)
        aliases = tuple(name for loop in loops for name in loop.labels + loop.aliases)
        marks = {
            mark: next(
                (value for loop in loops if (value := getattr(loop, mark))), getattr(first, mark)
            )
            for mark in ("unrolled", "vectorized", "staged")
        }
        return replace(whole.loop, body=body, aliases=aliases, known=(), **marks)


def _joined_with_next(function: ir.Function, loop: ir.For, named: set[ir.For]) -> ir.Function:
    """Earlier steps may have put two neighbours under guards of their own."""
    owner = function.ancestors(loop)[-1]
    if not isinstance(owner, ir.Guarded) or owner.body[-1] is not loop:
        return function
    block = ir.route(function.body, owner)[-1][1]
    following = block[block.index(owner) + 1 :]
    if following and isinstance(following[0], ir.Guarded) and following[0].body[0] in named:
        return guarding.joined(function, owner, following[0])
    return function


def _adjacent(function: ir.Function, named: set[ir.For]) -> list[list[ir.For]]:
    groups: list[list[ir.For]] = []
    for loop in ir.loops(function.body):
        if loop in named and not any(
            loop in ir.loops(x.body) for g in groups if len(g) > 1 for x in g
        ):
            block = ir.route(function.body, loop)[-1][1]
            previous = block[block.index(loop) - 1] if block.index(loop) else None
            group = next((group for group in groups if group[-1] is previous), None)
            groups.append([loop]) if group is None else group.append(loop)
    return [group for group in groups if len(group) > 1]
