"""Choosing what holds a staged array: registers, or a buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import extremes
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition
from ast_tools.compiler.edits import guarding, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.lowering.staging.buffers import Buffer
from ast_tools.compiler.lowering.staging.registers import Registers
from ast_tools.errors import UnsupportedError


def summary_of(array: str, loop: ir.For) -> str:
    return f"stage cannot hold `{array}` for an iteration of loop `{loop.name}`"


def expanded(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Carry out the first of a loop's requests."""
    rest = replace(loop, staged=loop.staged[1:])
    function = function.replace_statements([loop], [rest])
    counting = [s for s in [*function.ancestors(rest), rest] if isinstance(s, ir.Loop) and s.mapped]
    if any(x.mapped and rest in ir.loops([x])[: x.mapped.depth - 1] for x in counting):
        raise UnsupportedError(
            summary_of(loop.staged[0], loop),
            loop.span,
            "tile_map deals the iterations of the loop inside it out to threads.",
            "Stage at the innermost of the loops that count tiles.",
        )
    return staged(function, loop.body, loop.staged[0], rest)


def staged(
    function: ir.Function, block: Sequence[ir.Statement], array: str, loop: ir.Loop
) -> ir.Function:
    """Stage an array for the duration of some adjacent statements."""
    summary, nest = summary_of(array, loop), Nest(function, block)
    nest.require_known_effects(summary)
    nest.require_no_sync(summary)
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
    function = guarding.add_guards(function, block, guards + holder.guards)
    return function.replace_statements(block, holder.statements).record(
        decisions.Transformed(loop.place, holder.description)
    )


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
    type_ = base.type if base and array not in flow.assigned(nest.block) else None
    if (
        not base
        or not type_
        or type_.kind != "array"
        or not type_.element.is_number
        or type_.packed
    ):
        cause = f"`{array}` is not a plain array of numbers that the loop reads or writes."
        raise UnsupportedError(
            summary, loop.span, cause, "Stage an array that is made before the loop."
        )
    fixed = list(filter(is_fixed, nest.by_base[base]))
    accesses = fixed if any(access.writes for access in fixed) else nest.by_base[base]
    if not any(access.writes for access in accesses):
        vectors = fixed if loop.vectorized else list(filter(_is_in_lanes, accesses))
        accesses = vectors or accesses
    # What is written goes back after the block, where its place is computed again.
    moved = flow.assigned(nest.block) if any(access.writes for access in accesses) else set()
    for access in accesses:
        symbols = [*access.domain.symbols(), *(s for c in access.index for s in c.value.symbols())]
        steady = not moved & syntax.names_read(
            *(s.node for s in symbols if s.node and not s.varies)
        )
        known = steady and all(
            extremes.is_computable(extremes.extreme(c.value, access.levels, True))
            for c in access.index
        )
        # An element is stored back at the end, by when a counter in its index has moved on.
        used = (
            symbol.node for c in access.index for symbol in c.value.symbols() if not symbol.varies
        )
        known = known and not syntax.names_read(*filter(None, used)) & flow.assigned(nest.block)
        if not access.direct or not known or nest.function.options.boundscheck:
            raise UnsupportedError(
                summary,
                syntax.span_of(access.node) or loop.span,
                "Which element this touches, or whether it exists, is not known beforehand.",
                f"Index each axis of `{array}` with a sum of loop indices, without boundscheck.",
            )
    return base, accesses
