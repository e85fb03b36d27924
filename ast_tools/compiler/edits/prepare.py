"""Loop canonicalization gives a loop invariant bounds, and an int64 index that only it assigns.

for i in range(a[0]):           i_stop = a[0]
    i += 1              ->      for i_index in range(i_stop):
    a[i] = 0                        i = i_index
                                    i += 1
                                    a[i] = 0
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import INT64
from ast_tools.errors import UnsupportedError


def require_counted(loop: ir.For, summary: str) -> ir.Loop:
    if isinstance(loop, ir.Loop):
        return loop
    assert isinstance(loop, ir.ForEach)
    raise UnsupportedError(
        summary,
        syntax.span_of(loop.iterable),
        "Its iterations cannot be counted before it starts.",
        "Loop over a range, an array, enumerate, zip, reversed, np.ndindex or np.ndenumerate.",
    )


def require_unmapped(statement: ir.Statement, summary: str) -> None:
    for loop in ir.loops([statement]):
        if isinstance(loop, ir.Loop) and loop.mapped:
            raise _already_mapped_error(loop, summary)


def require_movable(function: ir.Function, loop: ir.For, summary: str) -> None:
    """Refuse a loop that contains a `tile_map`, or that counts the tiles of an enclosing one."""
    require_unmapped(loop, summary)
    around = [s for s in reversed(function.ancestors(loop)) if isinstance(s, ir.Loop)]
    if any(outer.mapped and away < outer.mapped.depth for away, outer in enumerate(around, 1)):
        raise _already_mapped_error(loop, summary)


def _already_mapped_error(loop: ir.For, summary: str) -> UnsupportedError:
    return UnsupportedError(
        summary,
        loop.span,
        f"tile_map has already dealt loop `{loop.name}` out to threads.",
        "Use one tile_map for a nest, above the decorators that move its loops.",
    )


def canonicalize(loop: ir.Loop, names: Names, own_index: bool = False) -> tuple[ir.Block, ir.Loop]:
    """Return the statements that must precede the loop, and the loop in canonical form.

    With `own_index`, the user's variable becomes a copy of a new index even if it need not.
    """
    changed, before, bounds = flow.assigned([loop]), [], []
    for bound, role in zip(loop.bounds, ("start", "stop", "step"), strict=True):
        type_ = syntax.type_of(bound)
        if type_ and type_ != INT64:
            bound = syntax.cast(bound, INT64)
        # Evaluating one bound may change what an earlier one reads, but never an invariant one.
        if not flow.is_invariant(bound, changed):
            variable = names.new(f"{loop.variable}_{role}")
            before.append(ir.assign(variable, bound))
            bound = syntax.name(variable, INT64)
        bounds.append(bound)
    new = replace(loop, start=bounds[0], stop=bounds[1], step=bounds[2])
    type_ = syntax.type_of(loop.target) or INT64
    if own_index or type_ != INT64 or loop.variable in flow.assigned(loop.body):
        counter = ir.index_target(names.new(f"{loop.variable}_index"))
        value: ast.expr = syntax.as_load(counter)
        if type_ != INT64:
            value = syntax.copy_with(syntax.cast(value, type_), lossless=True)
        new = replace(new, target=counter, body=(ir.assign(loop.target, value), *loop.body))
    elif new.bounds == loop.bounds:
        return (), loop
    *hoisted, placed = ir.inherit_comments(loop, [*before, new])
    assert isinstance(placed, ir.Loop)
    return tuple(hoisted), placed


def canonicalize_in(
    function: ir.Function, loop: ir.For, summary: str
) -> tuple[ir.Function, ir.Loop]:
    """Canonicalize a loop within its function. The statements inside it keep their identity."""
    before, new = canonicalize(require_counted(loop, summary), Names.at(function, loop))
    return (
        (function, new)
        if new is loop
        else (function.replace_statements([loop], [*before, new]), new)
    )


def insert_casts(
    function: ir.Function, block: ir.Block, variables: set[str], partial: bool = False
) -> ir.Block:
    """Make explicit the conversions of `variables` that Numba does where control flow joins.

    After `last = 0.0`, a loop that assigns `last` a float32 still reads it as a float64. A rewrite
    that removes the join must keep that conversion. If the block is `partial`, meaning that it
    lacks some of the assignments, any type that a variable has in the function may reach a read.
    """
    known = function.types or {}
    stored: dict[str, set[object]] = {
        n: {*known.get(n, ())} if partial else set() for n in variables
    }
    for node in ir.nodes(block):
        target = node.target if isinstance(node, ast.AugAssign) else node
        if (
            isinstance(target, ast.Name)
            and target.id in stored
            and isinstance(target.ctx, ast.Store)
        ):
            stored[target.id].add(syntax.type_of(node))

    def needs_cast(node: ast.AST) -> bool:
        type_ = syntax.type_of(node)
        if not isinstance(node, ast.Name) or not type_ or not syntax.is_local(node):
            return False
        numeric = (
            type_.is_number or type_.kind == "tuple" and all(item.is_number for item in type_.items)
        )
        return numeric and bool(stored.get(node.id, set()) - {type_, None})

    def convert(node: ast.expr) -> ast.expr:
        type_ = syntax.type_of(node)
        assert type_ is not None
        if type_.is_number:
            return syntax.cast(syntax.as_load(node), type_)
        items = (syntax.cast(syntax.element(node, at), item) for at, item in enumerate(type_.items))
        return syntax.copy_with(syntax.tuple_of(*items), type=type_)

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.AugAssign) and needs_cast(node.target):
            value = ast.BinOp(convert(node.target), node.op, syntax.rewrite(node.value, change))
            type_ = syntax.type_of(node)
            return ir.assign(
                syntax.copy_with(node.target, type=type_), syntax.copy_with(value, type=type_)
            ).node
        if needs_cast(node) and isinstance(node.ctx, ast.Load):  # type: ignore[attr-defined]
            return convert(node)  # type: ignore[arg-type]
        return None

    mixed = function.types is not None and any(
        len(function.types.get(v, ())) > 1 for v in variables
    )
    return ir.rewrite(block, change) if mixed else block
