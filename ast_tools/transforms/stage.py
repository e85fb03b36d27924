"""The `stage` step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, ranges, scalars
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, TRUE, Condition
from ast_tools.analysis.dependences import Nest
from ast_tools.analysis.views import Base
from ast_tools.analysis.walker import effects_of
from ast_tools.errors import UnsupportedError
from ast_tools.transforms import guarding, prepare
from ast_tools.transforms.buffers import Buffer
from ast_tools.transforms.names import Names, find
from ast_tools.transforms.registers import Registers
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class Stage:
    """Keep what one iteration touches of an array in variables, or else in a packed buffer.

    for j in range(n):                  for j in range(n):
        for k in range(8):       ->         c_j = c[j]
            c[j] += a[k, j]                 for k in range(8):
                                                c_j += a[k, j]
                                            c[j] = c_j
    """

    array: str
    at: str

    def __str__(self) -> str:
        return spelt("stage", self.array, at=self.at)

    def apply(self, function: ir.Function) -> ir.Function:
        named = find(function, self.at, self)
        using = [loop for loop in named if self.is_used_in(function, loop)]
        if not using:
            raise UnsupportedError(
                f"{self} found no use of `{self.array}` in loop `{self.at}`",
                named[0].span,
                remedy="Name the array as the loop's body spells it.",
            )
        for found in using:
            function = guarding.guarded(function, [found])
            loop = prepare.counted_loop(found, _summary(self.array, found))
            marked = replace(loop, staged=tuple(dict.fromkeys((*loop.staged, self.array))))
            function = function.replacing([loop], [marked])
        return function

    def is_used_in(self, function: ir.Function, loop: ir.For) -> bool:
        """Asking for its shape is no use of its elements."""
        accesses = effects_of(function, loop.body).accesses
        assigned = self.array in flow.assigned(loop.body)
        return assigned or any(access.base.name == self.array for access in accesses)


def _summary(array: str, loop: ir.For) -> str:
    return f"stage cannot hold `{array}` for an iteration of loop `{loop.name}`"


def expanded(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Carry out the first of a loop's requests."""
    rest = replace(loop, staged=loop.staged[1:])
    function = function.replacing([loop], [rest])
    counting = [s for s in [*function.ancestors(rest), rest] if isinstance(s, ir.Loop) and s.mapped]
    if any(x.mapped and rest in ir.loops([x])[: x.mapped.depth - 1] for x in counting):
        raise UnsupportedError(
            _summary(loop.staged[0], loop),
            loop.span,
            "tile_map deals the iterations of the loop inside it out to threads.",
            "Stage at the innermost of the loops that count tiles.",
        )
    return staged(function, loop.body, loop.staged[0], rest)


def staged(
    function: ir.Function, block: Sequence[ir.Statement], array: str, loop: ir.Loop
) -> ir.Function:
    """Stage an array for the duration of some adjacent statements."""
    summary, nest = _summary(array, loop), Nest(function, block)
    nest.understand(summary)
    nest.unsynchronised(summary)
    base, accesses = _usable(nest, array, loop, summary)
    if any(access.writes for access in accesses):
        scalars.forbid_jumps(replace(loop, body=tuple(block)), summary)
        for statement in block:
            prepare.require_unmapped(statement, summary)

    def involved(first: Access, second: Access) -> Condition:
        return TRUE if base in (first.base, second.base) else FALSE

    guards = nest.alias_guards(involved, apart=[base])
    names = Names.at(function, *block)
    holder: Registers | Buffer
    if not all(map(is_fixed, accesses)):
        holder = Buffer(nest, base, accesses, names, summary)
        function = replace(function, private=function.private | {holder.buffer.id})
    else:
        holder = Registers(nest, base, accesses, names, summary)
    function = guarding.guarded(function, block, guards + holder.guards)
    return function.replacing(block, holder.statements).noting(loop, "step", holder.description)


def is_fixed(access: Access) -> bool:
    return access.direct and not any(place.value.varies for place in access.index)


def _is_in_lanes(access: Access) -> bool:
    vectors = [x for x in access.levels if isinstance(x.loop, ir.Loop) and x.loop.vectorized]
    return any(place.value.depends_on(level.symbol) for level in vectors for place in access.index)


def _usable(nest: Nest, array: str, loop: ir.Loop, summary: str) -> tuple[Base, list[Access]]:
    """The array, and the accesses to stage: all, unless some stand out.

    Those are an element that is accumulated, or else the reads that are vectors.
    """
    base = next((base for base in nest.by_base if base.name == array), None)
    fact = base.fact if base and array not in flow.assigned(nest.block) else None
    if not base or not fact or fact.kind != "array" or not fact.element.is_number or fact.packed:
        cause = f"`{array}` is not a plain array of numbers that the loop reads or writes."
        raise UnsupportedError(
            summary, loop.span, cause, "Stage an array that is made before the loop."
        )
    fixed = list(filter(is_fixed, nest.by_base[base]))
    accesses = fixed if any(access.writes for access in fixed) else nest.by_base[base]
    if not any(access.writes for access in accesses):
        vectors = fixed if loop.vectorized else list(filter(_is_in_lanes, accesses))
        accesses = vectors or accesses
    for access in accesses:
        known = all(
            ranges.is_computable(ranges.extreme(c.value, access.levels, True)) for c in access.index
        )
        if not access.direct or not known or nest.function.options.boundscheck:
            raise UnsupportedError(
                summary,
                syntax.span_of(access.node) or loop.span,
                "Which element this touches, or whether it exists, is not known beforehand.",
                f"Index each axis of `{array}` with a sum of loop indices, without boundscheck.",
            )
    return base, accesses
