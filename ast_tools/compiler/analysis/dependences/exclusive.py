"""Which arrays a threaded loop reaches under one name alone, so that the compiler may assume it."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.ir import syntax


def by_guards(nest: Nest, guards: Sequence[ir.Guard]) -> list[str]:
    """Behind the nest's guards on overlap, of which some let two names be the very same view."""
    lenient = [g.arrays for g in guards if g.arrays and isinstance(g.fails, ast.BoolOp)]
    shared = {name for pair in lenient if not _is_elementwise(nest, pair) for name in pair}
    return sorted(
        base.name
        for base in nest.by_base
        if isinstance(base.node, ast.Name) and syntax.is_local(base.node)
        if base.type and base.type.kind == "array" and base.name not in shared
    )


def _is_elementwise(nest: Nest, pair: Sequence[str]) -> bool:
    """Is each element read only to work out what is then stored in its place, once?"""
    accesses = nest.effects.accesses
    if not accesses[-1].writes or any(access.writes for access in accesses[:-1]):
        return False
    store = accesses[-1]
    if any(flow.carried(loop) for loop in ir.loops(nest.block)) or not store.direct:
        return False
    own = [level.index for level in store.levels]
    places = [place.value for place in store.index]
    same = all(access.index == store.index for access in accesses if access.base.name in pair)
    return same and all(index in places for index in own)


def by_numbas_rule(nest: Nest) -> list[str]:
    """As `parallel=True` has it: arguments are apart, unless the function makes views itself."""
    function, exposed = nest.function, flow.exposed(nest.block)
    holders = {
        node.id: node
        for node in ir.nodes(nest.block)
        if isinstance(node, ast.Name) and node.id in exposed
        if (type_ := syntax.type_of(node)) and not type_.is_immutable
    }
    made = holders.keys() - ({*function.parameters} - flow.assigned(function.body))
    apart = (
        origins.are_distinct(function, holders[name], other)
        for name in made
        for other in holders.values()
        if other.id != name
    )
    return sorted(holders) if all(apart) else []
