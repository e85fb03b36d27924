"""Forwarding lets a statement use a deferred array without materializing it.

Any statement may read the array's lengths. A nest that a NumPy form has built may also read its
elements, which are then computed on the spot:

t = x * y                                   for i in range(len(x)):
for i in range(t.shape[0]):         ->          t_item = x[i] * y[i]
    total += t[i]                               total += t_item
"""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays import expressions, indexing, recomputation
from ast_tools.compiler.normalize.arrays.site import MustMaterialize, Site
from ast_tools.compiler.normalize.arrays.values import Body, Value


@dataclass(frozen=True)
class ReadsElements(syntax.Mark):
    """Marks the index of a nest that reads only within bounds, and writes only its own arrays."""


def forward(site: Site, old: ir.Statement, readers: Counter[tuple[int, str]]) -> ir.Statement:
    """Return the statement without the uses that need no array, or `old` if it has none."""
    bindings = {
        name: binding
        for name in flow.read([old]) & site.scope.bindings.keys()
        if not (binding := site.scope.bindings[name]).value.mask and not binding.is_stale
    }
    if not bindings:
        return old

    def value_of(array: ast.AST) -> Value | None:
        is_bound = isinstance(array, ast.Name) and array.id in bindings
        return expressions.value_of(site, array) if is_bound else None  # type: ignore[arg-type]

    def measure(node: ast.AST) -> ast.AST | None:
        extent = integers.match_extent(node) if isinstance(node, ast.expr) else None
        if extent and (value := value_of(extent[0])):
            return syntax.clone(site.require_size(value.shape[extent[1]]).node())
        if flow.is_shape(node) and (value := value_of(node.value)):  # type: ignore[arg-type,attr-defined]
            return syntax.tuple_of(
                *(syntax.clone(site.require_size(n).node()) for n in value.shape)
            )
        return None

    def visit(statement: ir.Statement, depth: int) -> list[ir.Statement]:
        body = Body(site.names)

        def read(node: ast.AST) -> ast.AST | None:
            if not syntax.is_array_access(node) or not (value := value_of(node.value)):
                return measure(node)
            index = (syntax.rewrite(part, read) for part in syntax.indices(node))
            for binding in recomputation.all_inputs([bindings[syntax.key(node.value)]]):
                if binding.array_id:
                    readers[binding.array_id] += 1
                    is_repeated = readers[binding.array_id] > 1 or binding.value.rank < depth
                    if is_repeated and binding.value.is_costly:
                        raise MustMaterialize(binding)
            return value.item(tuple(map(indexing.as_position, index)), body)

        new = ir.map_own_leaves(statement, lambda leaf: syntax.rewrite(leaf, read))
        inner = depth + isinstance(statement, ir.For)
        new = ir.map_blocks(new, lambda block: tuple(x for s in block for x in visit(s, inner)))
        return [*body.statements, new]

    if isinstance(old, ir.Loop) and syntax.mark_of(old.target, ReadsElements):
        return visit(old, 0)[-1]
    bindings = {name: binding for name, binding in bindings.items() if binding.array_id}
    if isinstance(old, ir.While) or all(syntax.rewrite(x, measure) is x for x in old.leaves):
        return old
    return ir.map_own_leaves(old, lambda leaf: syntax.rewrite(leaf, measure))
