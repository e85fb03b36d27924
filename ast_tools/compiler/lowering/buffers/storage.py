"""This module checks that an array can be staged, and chooses its storage.

Elements whose indices do not change go to `registers`. Anything else goes to `array_packing`.
"""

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
from ast_tools.compiler.lowering.buffers.array_packing import Buffer, vectorized_levels
from ast_tools.compiler.lowering.buffers.registers import Registers
from ast_tools.errors import UnsupportedError


def format_summary(array: str, loop: ir.For) -> str:
    return f"stage cannot hold `{array}` for an iteration of loop `{loop.name}`"


def stage_first_array(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Stage the first array in `loop.staged` around the loop's body, and drop it from the mark."""
    rest = replace(loop, staged=loop.staged[1:])
    function = function.replace_statements([loop], [rest])
    mapped = [s for s in [*function.ancestors(rest), rest] if isinstance(s, ir.Loop) and s.mapped]
    if any(x.mapped and rest in ir.loops([x])[: x.mapped.depth - 1] for x in mapped):
        raise UnsupportedError(
            format_summary(loop.staged[0], loop),
            loop.span,
            "tile_map deals the iterations of the loop inside it out to threads.",
            "Stage at the innermost of the loops that count tiles.",
        )
    return stage_array(function, loop.body, loop.staged[0], rest)


def stage_array(
    function: ir.Function, block: Sequence[ir.Statement], array: str, loop: ir.Loop
) -> ir.Function:
    """Stage an array for the duration of some adjacent statements."""
    summary, nest = format_summary(array, loop), Nest(function, block)
    nest.require_known_effects(summary)
    nest.require_no_sync(summary)
    base, accesses = _select_accesses(nest, array, loop, summary)
    if any(access.writes for access in accesses):
        scalars.forbid_jumps(replace(loop, body=tuple(block)), summary)
        for statement in block:
            prepare.require_unmapped(statement, summary)

    def involves_array(first: Access, second: Access) -> Condition:
        return TRUE if base in (first.base, second.base) else FALSE

    guards = nest.alias_guards(involves_array, apart=[base])
    names = Names.at(function, *block)
    storage: Registers | Buffer
    if not all(map(is_fixed, accesses)):
        storage = Buffer(nest, base, accesses, names, summary)
        function = replace(function, private=function.private | {storage.buffer.id})
    else:
        storage = Registers(nest, base, accesses, names, summary)
    function = guarding.add_guards(function, block, guards + storage.guards)
    function = function.replace_statements(block, storage.statements)
    return function.record(decisions.Transformed(loop.place, storage.description))


def is_fixed(access: Access) -> bool:
    """Whether the access touches the same element throughout the block."""
    return access.direct and not any(place.value.varies for place in access.index)


def _is_vector_access(access: Access) -> bool:
    vectors = vectorized_levels(access)
    return any(place.value.depends_on(level.symbol) for level in vectors for place in access.index)


def _select_accesses(
    nest: Nest, array: str, loop: ir.Loop, summary: str
) -> tuple[Base, list[Access]]:
    """Return the array and the accesses to stage, or refuse.

    If a fixed element is written, only fixed ones are staged. If nothing is written, reads that
    vary by lane are preferred, or fixed ones if `loop` itself is vectorized. Otherwise all are.
    """
    base = next((base for base in nest.by_base if base.name == array), None)
    type_ = base.type if base and array not in flow.assigned(nest.block) else None
    is_plain = type_ and type_.kind == "array" and type_.element.is_number and not type_.packed
    if not base or not is_plain:
        cause = f"`{array}` is not a plain array of numbers that the loop reads or writes."
        remedy = "Stage an array that is made before the loop."
        raise UnsupportedError(summary, loop.span, cause, remedy)
    fixed = list(filter(is_fixed, nest.by_base[base]))
    accesses = fixed if any(access.writes for access in fixed) else nest.by_base[base]
    if not any(access.writes for access in accesses):
        vectors = fixed if loop.vectorized else list(filter(_is_vector_access, accesses))
        accesses = vectors or accesses
    changed, writes = flow.assigned(nest.block), any(access.writes for access in accesses)
    for access in accesses:
        # Indices are computed again outside the block, and so are a write's conditions. A variable
        # that the block assigns would have another value there.
        symbols = [symbol for c in access.index for symbol in c.value.symbols()]
        if writes:
            symbols += access.domain.symbols()
        used = syntax.names_read(*(s.node for s in symbols if s.node and not s.varies))
        highest = (extremes.extreme(c.value, access.levels, True) for c in access.index)
        known = not used & changed and all(map(extremes.is_computable, highest))
        if not access.direct or not known or nest.function.options.boundscheck:
            raise UnsupportedError(
                summary,
                syntax.span_of(access.node) or loop.span,
                "Which element this touches, or whether it exists, is not known beforehand.",
                f"Index each axis of `{array}` with a sum of loop indices, without boundscheck.",
            )
    return base, accesses
