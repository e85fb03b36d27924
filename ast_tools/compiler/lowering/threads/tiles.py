"""The statements of one tile, with a partial result for each thing that tiles share."""

from __future__ import annotations

from collections.abc import Callable

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators.sharing import Plan, Shared
from ast_tools.compiler.edits import bands
from ast_tools.compiler.lowering.threads import carries, overlap, partial_arrays
from ast_tools.compiler.lowering.threads.partials import Partials

_BUILDERS: dict[str, Callable[[Partials, Shared], ir.Partial]] = {
    "last": Partials.last,
    "carry": carries.carry,
    "fold": Partials.fold,
    "select": Partials.select,
    "append": Partials.append,
    "elements": partial_arrays.elements,
    "argmax": partial_arrays.argmax,
    "scatter": partial_arrays.scatter,
    "scratch": partial_arrays.scratch,
}


def tile_of(
    partials: Partials, plan: Plan, outers: list[ir.Loop], inners: list[ir.Loop]
) -> ir.Block:
    for item in plan.shared:
        partials.explain(item)
        if item.kind == "compact":
            partials.compact(item)
        elif build := _BUILDERS.get(item.kind):
            partials.partials.append(build(partials, item))
    if windows := [item for item in plan.shared if item.kind == "window"]:
        return overlap.seamed(partials, windows, outers[0], inners)
    return (bands.nested(inners, partials.instrumented()),)
