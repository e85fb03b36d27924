"""The `unroll_by` step."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars
from ast_tools.errors import UnsupportedError
from ast_tools.transforms import batches, copies, jam, prepare
from ast_tools.transforms.names import Names, find
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class UnrollBy:
    """Run a loop in batches, then its remainder.

    for i in range(10):             for i in range(0, 8, 4):
        total += x[i]        ->         total += x[i]
                                        ...
                                        total += x[i + 3]
                                    for i in range(8, 10):
                                        total += x[i]
    """

    factor: int
    loop: str | None = None
    jam: bool = False
    reassociate: bool = False

    def __str__(self) -> str:
        given = [self.factor, self.loop] if self.loop else [self.factor]
        return spelt("unroll_by", *given, jam=self.jam, reassociate=self.reassociate)

    def apply(self, function: ir.Function) -> ir.Function:
        for loop in self.targets(function):
            earlier = loop.unrolled or ir.Unrolled(1)
            mark = ir.Unrolled(
                earlier.factor * self.factor,
                earlier.jam or self.jam,
                earlier.reassociate or self.reassociate,
            )
            summary = f"{self} cannot unroll loop `{loop.name}`"
            if function.types is not None and (self.jam or self.reassociate):
                prepare.counted_loop(loop, summary)
            # A loop round a map can be copied, but not the loops that count its tiles.
            if not any(isinstance(x, ir.Loop) and x.mapped for x in ir.loops(loop.body)):
                prepare.require_movable(function, loop, summary)
            copies.check_size(loop, mark.factor, summary)
            function = function.replacing([loop], [replace(loop, unrolled=mark)])
        return function

    def targets(self, function: ir.Function) -> list[ir.For]:
        if self.loop:
            return find(function, self.loop, self)
        every = [loop for loop in ir.loops(function.body) if loop.labels]
        found = [loop for loop in every if not ir.loops(loop.body)]
        if self.jam:
            found = [
                loop for loop in every if {*ir.loops(loop.body)} <= {*found} and loop not in found
            ] or found
        if not found:
            raise UnsupportedError(
                f"{self} found no `for` loop in `{function.node.name}`",
                function.span,
                "Loops inside `try`, `with` and inner functions are out of its reach.",
                "Decorate the function that holds the loop, and write it as `for`, not `while`.",
            )
        if self.jam or self.reassociate:
            return [loop for loop in found if isinstance(loop, ir.Loop)] or found
        return found


def expanded(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Write out a marked loop, whose inner loops have been written out already."""
    mark = loop.unrolled
    assert mark is not None
    summary = f"unroll_by cannot unroll loop `{loop.name}`"
    copies.check_size(loop, mark.factor, summary)
    names, live = Names.at(function, loop), flow.live_after(function, loop)
    sums = _regrouped(function, loop) if mark.reassociate and not mark.jam else {}
    body = prepare.pinned(function, loop.body, flow.carried(loop))
    assign = copies.needs_assignment(loop, loop.target, live)
    before, plain = prepare.settled(replace(loop, body=body), names, own_index=assign)
    if not mark.jam and batches.may_overflow(plain):
        counting, plain = batches.by_trips(plain, names, loop.name)
        before += counting
    offsets = batches.offsets(plain, mark.factor)
    opening: ir.Block = ()
    closing: ir.Block = ()
    if mark.jam:
        body = jam.jammed(function, plain, offsets, names)
    else:
        bodies = copies.copies(plain.body, plain.target, offsets, names, assign=False)
        opening, bodies, closing = _with_own_sums(sums, bodies, names)
        body = tuple(statement for copy in bodies for statement in copy)
    loops, remainder = batches.counted(plain, mark.factor, body, names)
    new = ir.in_place_of(loop, [*before, *opening, *loops, *closing])
    text = f"unrolled by {mark.factor}" + ", and jammed into its inner loops" * mark.jam
    function = function.noting(loop, "step", text + ("" if remainder else "; it has no remainder"))
    for name in sums:
        function = function.noting(
            loop, "floats", f"`{name}` is regrouped into {mark.factor} parts"
        )
    return function.replacing([loop], new)


def uncounted(function: ir.Function) -> ir.Function:
    """Write out the marked loops whose iterations cannot be counted before they start."""
    # Without types, there is no telling which those are.
    while function.types is not None and (marked := _marked_iterations(function)):
        loop = marked[-1]
        assert loop.unrolled
        factor, names = loop.unrolled.factor, Names.at(function, loop)
        copies.check_size(loop, factor, f"unroll_by cannot unroll loop `{loop.name}`")
        plain = replace(loop, body=prepare.pinned(function, loop.body, flow.carried(loop)))
        iterator = syntax.expression("iter(items)", items=loop.iterable)
        new = ir.in_place_of(loop, batches.drawn(plain, factor, iterator, names))
        function = function.noting(loop, "step", f"unrolled by {factor}").replacing([loop], new)
    return function


def _marked_iterations(function: ir.Function) -> list[ir.Each]:
    return [x for x in ir.loops(function.body) if isinstance(x, ir.Each) and x.unrolled]


def _regrouped(function: ir.Function, loop: ir.Loop) -> dict[str, scalars.Fold]:
    folds = {name: scalars.folded(function, loop.body, name) for name in sorted(flow.carried(loop))}
    arrays = {
        n.id
        for n in ir.nodes(loop.body)
        if isinstance(n, ast.Name) and (f := syntax.type_of(n)) and f.ndim
    }
    usable = not loop.orelse
    return {
        n: fold
        for n, fold in folds.items()
        if usable and fold and fold.regroups and n not in arrays
    }


def _with_own_sums(
    sums: dict[str, scalars.Fold], bodies: list[ir.Block], names: Names
) -> tuple[ir.Block, list[ir.Block], ir.Block]:
    opening, closing, bodies = [], [], list(bodies)
    for name, fold in sums.items():
        total: ast.expr = syntax.name(name)
        for at in range(1, len(bodies)):
            own = syntax.name(names.new(f"{name}_{at}"), fold.fact)
            opening.append(ir.assign(own, syntax.typed_literal(fold.neutral, fold.fact)))
            bodies[at] = ir.substitute(bodies[at], {name: own})
            total = fold.combined(total, own)
        closing.append(ir.assign(name, total))
    return tuple(opening), bodies, tuple(closing)
