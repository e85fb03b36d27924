"""Scalar expansion gives each iteration its own copy of a variable, as an array element.

for j in range(n):              total_all = np.empty(n)
    total = 0.0         ->      for j in range(n):
    ...                             total_all[j] = 0.0

Loop distribution can then put the uses of the variable into separate nests.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition
from ast_tools.compiler.edits import bands, copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.errors import UnsupportedError


def require_one_type(name: str, loop: ir.Loop, summary: str) -> Type:
    """Return the one numeric type that the variable has wherever the loop reads it, or refuse."""
    block = loop.body
    uses = scalars.mentions(block, name)
    updated = {n.target for n in ir.nodes(block) if isinstance(n, ast.AugAssign)}
    types = {syntax.type_of(n) for n in uses if isinstance(n.ctx, ast.Load) or n in updated}
    targets = [s.leaves[0] for s in ir.walk(block) if isinstance(s, ir.For)]
    targets += [node.target for node in ir.nodes(block) if isinstance(node, ast.NamedExpr)]
    type_ = types.pop() if len(types) == 1 else None
    if (
        type_ is None
        or not type_.is_number
        or any(name in syntax.assigned_names(t) for t in targets)
    ):
        raise UnsupportedError(
            summary,
            next(filter(None, map(syntax.span_of, [*uses, *block[0].leaves])), loop.span),
            f"`{name}` passes between the loops, and is no number of one type to keep in an array.",
            "Compute it in the innermost loop.",
        )
    return type_


def expand_into_array(
    name: str, type_: Type, loops: Sequence[ir.Loop], names: Names, summary: str
) -> tuple[ir.Statement, ast.expr]:
    """Return the allocation of an element per iteration, and the element that replaces `name`."""
    sizes, index = [], []
    for depth, loop in enumerate(loops):
        start, stop = bands.covering_range(loop, loops[:depth], summary, aligned=False)
        sizes.append(copies.trip_count(replace(loop, start=start, stop=stop)))
        offset = syntax.subtract(loop.index, start)
        divided = syntax.expression("a // b", a=offset, b=loop.step)
        index.append(offset if loop.stride == 1 else syntax.copy_with(divided, type=syntax.INT64))
    kind = Type("array", f"array({type_.name})", len(loops), "C", (type_,))
    array = syntax.name(names.new(f"{name}_all"), kind)
    allocation = syntax.expression(
        "np.empty(shape, dtype)", shape=syntax.group(*sizes), dtype=syntax.number_class(type_)
    )
    return ir.assign(array, syntax.copy_with(allocation, type=kind)), syntax.element(array, *index)


def expand_into_output(
    nest: Nest, name: str, type_: Type, loops: Sequence[ir.Loop]
) -> tuple[ast.expr, tuple[ir.Guard, ...]] | None:
    """If each iteration ends in `out[i, j] = name`, return that element as storage, and guards."""
    last = loops[-1].body[-1]
    node = last.node if isinstance(last, ir.Simple) else None
    if not isinstance(node, ast.Assign) or syntax.key(node.value) != name or len(node.targets) > 1:
        return None
    target, indices = node.targets[0], [loop.variable for loop in loops]
    store = next((a for a in nest.effects.accesses if a.statement is last and a.direct), None)
    if not store or not isinstance(target, ast.Subscript) or len(nest.by_base[store.base]) > 1:
        return None
    array = store.base.type
    if not array or array.layout != "C" or array.packed or array.element != type_:
        return None
    if syntax.names_read(target.value) & flow.assigned(nest.block):
        return None
    # The subscript must be the loops' indices, in order, and otherwise only invariants.
    changed = flow.assigned(nest.block)
    moving = [syntax.key(x) for x in syntax.indices(target) if not flow.is_invariant(x, changed)]
    varying = [place.value for place in store.index if place.value.varies]
    if moving != indices or not all(nest.is_nonnegative(store, value) for value in varying):
        return None

    def involved(first: Access, second: Access) -> Condition:
        return TRUE if store.base in (first.base, second.base) else FALSE

    element = syntax.copy_with(syntax.as_load(target), type=type_)
    return element, nest.alias_guards(involved, apart=[store.base])
