"""This module divides a function into the nests that the search plans one by one.

A nest is usually an outermost loop. But the search looks through two kinds of loop, and plans each
nest inside them: a frame, which `fuse_tiles` or `time_tile` made, and a driver, which is a time
loop around several nests that do not use its index.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.ir import syntax


def roots(function: ir.Function) -> list[ir.For]:
    """Return the outermost loop of each nest."""

    def nests(block: ir.Block) -> Iterator[ir.For]:
        for loop in outermost_loops(block):
            yield from nests(loop.body) if is_transparent(function, loop) else [loop]

    return list(nests(function.body))


def outermost_loops(block: ir.Block) -> list[ir.For]:
    every = ir.loops(block)
    nested = {inner for loop in every for inner in ir.loops(loop.body)}
    return [loop for loop in every if loop not in nested]


def is_transparent(function: ir.Function, loop: ir.For) -> bool:
    """Whether the loop is a frame, holds one, or is a driver."""
    if any(inner.role == "frame" for inner in ir.loops([loop])):
        return True
    if not isinstance(loop, ir.Loop) or loop.prange or is_scheduled(loop) or loop.role:
        return False
    if len(nests := outermost_loops(loop.body)) < 2:
        return False
    places = [x for inner in ir.loops(loop.body) for x in inner.leaves]
    places += [node.slice for node in ir.nodes(nests) if isinstance(node, ast.Subscript)]
    return loop.variable not in syntax.names_read(*places) and _carries_an_array(function, loop)


def is_framed(function: ir.Function, root: ir.For) -> bool:
    return any(getattr(owner, "role", "") == "frame" for owner in function.ancestors(root))


def is_scheduled(loop: ir.For) -> bool:
    return isinstance(loop, ir.Loop) and bool(loop.mapped or loop.vectorized or loop.staged)


def ignores_index(loop: ir.For) -> bool:
    """Whether the loop only repeats its body, as most time loops do."""
    return isinstance(loop, ir.Loop) and loop.variable not in flow.read(loop.body)


def swaps_arrays(loop: ir.Loop) -> bool:
    """Whether the loop moves arrays between names, which hides their indices from the analysis."""
    uses = (use for name in flow.loop_carried(loop) for use in scalars.mentions(loop.body, name))
    return any((type_ := syntax.type_of(use)) and not type_.is_immutable for use in uses)


def _carries_an_array(function: ir.Function, loop: ir.Loop) -> bool:
    """Whether each iteration starts by reading an array that the one before it wrote."""
    if swaps_arrays(loop):
        return True
    accesses, first = effects_of(function, loop.body).accesses, dict[Base, Access]()
    for access in accesses:
        first.setdefault(access.base, access)
    stores = (x for x in accesses if x.writes and x.levels and x.base.node)
    indices = ((x.base, [place.value for place in x.index]) for x in stores)
    written = {base for base, index in indices if any(x.varies for x in index)}
    is_sum = {base: all(x.fold for x in accesses if x.base == base) for base in written}
    inner = flow.assigned([loop]) - {x.variable for x in ir.loops(loop.body) if type(x) is ir.Loop}
    return any(
        not (first[base].writes or is_sum[base])
        and not any(place.value.variables & inner for place in first[base].index)
        for base in written
    )
