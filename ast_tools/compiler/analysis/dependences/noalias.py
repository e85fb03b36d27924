"""This module finds the arrays of a threaded loop that may have LLVM's `noalias` attribute."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.ir import syntax


def proved_by_guards(nest: Nest, guards: Sequence[ir.Guard]) -> list[str]:
    """Return the arrays for which the overlap guards justify `noalias`."""
    # A guard of the form `overlap(a, b) and not same_view(a, b)` lets `a` and `b` be one view.
    lenient = [g.arrays for g in guards if g.arrays and isinstance(g.fails, ast.BoolOp)]
    shared = {name for pair in lenient if not _is_elementwise(nest, pair) for name in pair}
    return sorted(
        base.name
        for base in nest.by_base
        if isinstance(base.node, ast.Name) and syntax.is_local(base.node)
        if base.type and base.type.kind == "array" and base.name not in shared
    )


def _is_elementwise(nest: Nest, pair: Sequence[str]) -> bool:
    """Return whether each element is read only to compute the one store to its own index."""
    accesses = nest.effects.accesses
    if not accesses[-1].writes or any(access.writes for access in accesses[:-1]):
        return False
    store = accesses[-1]
    if any(flow.loop_carried(loop) for loop in ir.loops(nest.block)) or not store.direct:
        return False
    own = [level.index for level in store.levels]
    places = [place.value for place in store.index]
    same = all(access.index == store.index for access in accesses if access.base.name in pair)
    return same and all(index in places for index in own)


def assumed_by_numba(nest: Nest) -> list[str]:
    """Return the arrays that `parallel=True` assumes distinct: all, or none if locals alias."""
    function, exposed = nest.function, flow.upward_exposed(nest.block)
    holders = {
        node.id: node
        for node in ir.nodes(nest.block)
        if isinstance(node, ast.Name) and node.id in exposed
        if (type_ := syntax.type_of(node)) and not type_.is_immutable
    }
    local = holders.keys() - ({*function.parameters} - flow.assigned(function.body))
    apart = (
        origins.are_distinct(function, holders[name], other)
        for name in local
        for other in holders.values()
        if other.id != name
    )
    return sorted(holders) if all(apart) else []
