"""Pointwise fusion merges nests that visit the same elements, and contracts arrays to scalars.

for i in range(n):                  for i in range(n):
    t[i] = 2 * x[i]         ->          t_item = 2 * x[i]
for j in range(n):                      out[i] = t_item * y[i]
    out[j] = t[j] * y[j]

The caller must make sure that arrays of different names do not overlap.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.cost import prices
from ast_tools.compiler.analysis.ranges import context, solver
from ast_tools.compiler.analysis.ranges.affine import FALSE, Affine, Condition, Symbol, equal, some
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64, Type
from ast_tools.compiler.ir.typing import operator_type


@dataclass(frozen=True)
class _Nest:
    """A perfect nest, with the indices at which it touches each array."""

    loops: tuple[ir.Loop, ...]
    places: dict[str, set[tuple[Affine, ...]]]
    written: frozenset[str]
    has_calls: bool  # whether it calls the C library, which keeps the whole loop scalar


def merge_pointwise(function: ir.Function, stages: ir.Block) -> ir.Block:
    """Merge each run of neighbours that can be merged. The stages stand in the function."""
    facts = context.facts_at(function, stages[0])
    merged: list[tuple[ir.Statement, _Nest | None]] = []
    for statement in stages:
        nest, last = _describe(function, statement), merged[-1][1] if merged else None
        if nest and last and _can_merge(last, nest, facts):
            both = _merge(last, nest)
            merged[-1] = both.loops[0], both
        else:
            merged.append((statement, nest))
    return tuple(statement for statement, _ in merged)


def _describe(function: ir.Function, statement: ir.Statement) -> _Nest | None:
    loops, body = [], (statement,)
    while len(body) == 1 and isinstance(loop := body[0], ir.Loop):
        loops.append(loop)
        body = loop.body  # type: ignore[assignment]
    changed, effects = flow.assigned([statement]), effects_of(function, [statement])
    if not loops or any(isinstance(s, ir.For | ir.While | ir.Guarded) for s in ir.walk(body)):
        return None
    if any(flow.jumps(body)) or changed & flow.live_after(function, statement) or effects.obstacles:
        return None
    for loop in loops:
        is_plain = not (
            loop.orelse or loop.vectorized or loop.unrolled or loop.mapped or loop.staged
        )
        is_fixed = all(flow.is_invariant(bound, changed) for bound in loop.bounds)
        is_own = loop.variable not in flow.assigned(loop.body) and not flow.loop_carried(loop)
        if not (is_plain and is_fixed and is_own) or (loop.stride, syntax.type_of(loop.target)) != (
            1,
            INT64,
        ):
            return None
    depths = {effects.levels[x].symbol: _axis(at) for at, x in enumerate(loops)}
    places = defaultdict(set)
    for access in effects.accesses:
        if access.base.node is None or not access.direct:
            return None
        index = (place.value.substitute(lambda x: depths.get(x, x)) for place in access.index)
        places[access.base.name].add(tuple(index))
    written = frozenset(base.name for base in effects.visible_writes)
    found = (prices.price_operation(node, function.options) for node in ir.nodes(body))
    return _Nest(tuple(loops), dict(places), written, any(price.lane for price in found))


def _can_merge(first: _Nest, second: _Nest, facts: list[Condition]) -> bool:
    if len(first.loops) != len(second.loops) or first.has_calls != second.has_calls:
        return False
    shared = (first.written | second.written) & first.places.keys() & second.places.keys()
    if not shared and "edge" in (first.loops[0].role, second.loops[0].role):
        return False  # Filling a result would keep the other nest from computing a halo.
    starts = {_axis(at): evaluate(loop.start) for at, loop in enumerate(first.loops)}
    for name in shared:
        places = first.places[name] | second.places[name]
        if len(places) > 1 or not is_one_to_one(next(iter(places)), starts):
            return False
    ours, theirs = ({loop.variable for loop in nest.loops} for nest in (first, second))
    if (ours - theirs) & (flow.assigned(second.loops[:1]) | flow.read(second.loops[:1])):
        return False
    pairs = zip(first.loops, second.loops, strict=True)
    bounds = (pair for a, b in pairs for pair in zip(a.bounds, b.bounds, strict=True))
    differ = some(~equal(evaluate(a), evaluate(b)) for a, b in bounds)
    return differ == FALSE or not solver.is_satisfiable(
        differ & context.relevant_facts(facts, differ)
    )


def _axis(depth: int) -> Symbol:
    return Symbol(f"#axis{depth}", True)


def is_one_to_one(index: Sequence[Affine], starts: Mapping[Symbol, Affine]) -> bool:
    """Whether each loop has an axis of its own, along which no index is negative.

    `starts` gives the first value of each loop's index.
    """
    for symbol, start in starts.items():
        offsets = (place - Affine.of(symbol) for place in index)
        firsts = ((start + offset).value for offset in offsets if not offset.varies)
        if not any(first is not None and first >= 0 for first in firsts):
            return False
    return True


def _merge(first: _Nest, second: _Nest) -> _Nest:
    pairs = list(zip(first.loops, second.loops, strict=True))
    added = ir.substitute(second.loops[-1].body, {b.variable: a.index for a, b in pairs})
    body = first.loops[-1].body + ir.inherit_comments(second.loops[0], added)
    loops: list[ir.Loop] = []
    for kept, gone in reversed(pairs):
        named = kept if kept.labels else gone
        aliases = kept.aliases + gone.labels + gone.aliases if kept.labels else gone.aliases
        loop = replace(kept, body=body, labels=named.labels, aliases=aliases, role=named.role)
        loops.insert(0, replace(loop, origins=named.origins, prange=kept.prange or gone.prange))
        body = (loops[0],)
    names = first.places.keys() | second.places.keys()
    places = {x: first.places.get(x, set()) | second.places.get(x, set()) for x in names}
    return _Nest(tuple(loops), places, first.written | second.written, first.has_calls)


def contract_to_scalar(
    nest: ir.Statement, name: str, item: Type, names: Names
) -> ir.Statement | None:
    """Keep an array in a variable, if each iteration of the nest sets its one element first.

    Nothing outside the nest may mention the array, and the nest may only index it.
    """
    elements = [
        x for x in ir.nodes([nest]) if syntax.is_array_access(x) and syntax.key(x.value) == name
    ]
    inner = [x for x in ir.loops([nest]) if not ir.loops(x.body)]
    if len(inner) != 1 or len({syntax.key(x.slice) for x in elements}) != 1:
        return None
    if not {*elements} <= {*ir.nodes(inner[0].body)}:
        return None
    if syntax.names_read(elements[0].slice) & flow.assigned(inner[0].body):
        return None
    if any(isinstance(x, ast.Subscript) for x in syntax.walk(elements[0].slice)):
        return None
    variable = syntax.name(names.new(f"{name.rstrip('_')}_item"), item)
    stores = [x for x in ir.nodes([nest]) if isinstance(x, ast.Assign | ast.AugAssign)]
    values = {x: value for x in stores if (value := _stored_value(x, elements, variable))}
    if len(values) != sum(map(syntax.is_store, elements)):
        return None

    def change(node: ast.AST) -> ast.AST | None:
        if node in values:
            return ir.assign(variable, syntax.rewrite(values[node], change)).node
        return syntax.clone(variable) if node in elements else None

    new = ir.rewrite((nest,), change)[0]
    return None if variable.id in flow.upward_exposed(ir.loops([new])[-1].body) else new


def _stored_value(
    node: ast.Assign | ast.AugAssign, elements: Sequence[ast.AST], variable: ast.Name
) -> ast.expr | None:
    """Return what the statement stores in one of the elements, converted as the store would."""
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    item, given = syntax.type_of(variable), syntax.type_of(node.value)
    if len(targets) > 1 or targets[0] not in elements or item is None or given is None:
        return None
    value = node.value
    if isinstance(node, ast.AugAssign):
        if (given := operator_type(node.op, item, given)) is None:
            return None
        value = syntax.copy_with(ast.BinOp(syntax.clone(variable), node.op, value), type=given)
    is_cast = given.kind == item.kind or item.kind == "float" and given.is_integer
    return syntax.convert(value, item) if is_cast else None
