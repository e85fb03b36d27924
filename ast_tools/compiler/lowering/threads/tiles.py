"""This module lowers each combinator by its class, and assembles the statements of one tile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.combinators.plans import Plan
from ast_tools.compiler.edits import bands
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.lowering.threads import carries, overlap, partial_arrays, partial_variables
from ast_tools.compiler.lowering.threads.partials import Partials

_LOWERINGS: dict[type[Combinator], Callable[[Partials, Any], ir.Partial | None] | None] = {
    kinds.LastValue: partial_variables.lower_last_value,
    kinds.CarriedValue: carries.lower_carried_value,
    kinds.VariableReduction: partial_variables.lower_reduction,
    kinds.VariableArgSelection: partial_variables.lower_selection,
    kinds.ListAppend: partial_variables.lower_append,
    kinds.ArrayReduction: partial_arrays.lower_reduction,
    kinds.ArrayArgSelection: partial_arrays.lower_selection,
    kinds.Scatter: partial_arrays.lower_scatter,
    kinds.PrivatizedArray: partial_arrays.lower_privatized,
    kinds.InPlaceCompaction: partial_arrays.lower_compaction,
    kinds.DisjointWrites: None,  # It needs no code.
    kinds.WindowReduction: None,  # `overlap.py` lowers all of these in a map together.
    kinds.PrefixScan: None,  # `prefixes.py` lowers both kinds of scan, all together.
    kinds.CounterScan: None,
}


def build_tile(partials: Partials, plan: Plan, outer: ir.Loop, inners: list[ir.Loop]) -> ir.Block:
    """Return one tile, made of the loops `inners`. Each part's own code goes into `partials`."""
    for item in plan.combinators:
        partials.record_combinator(item)
        if (lower := _LOWERINGS[type(item)]) and (code := lower(partials, item)):
            partials.code.append(code)
    if plan.windows:
        return overlap.lower_windows(partials, plan.windows, outer, inners)
    if not inners:  # The loops came from `tile`, and their disjoint writes need no edits.
        return partials.body
    return (bands.build_nest(inners, partials.instrument_body()),)
