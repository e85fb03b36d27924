"""Partial results that are arrays. One part works on the user's array, and the rest on copies."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.combinators.sharing import Shared
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, NONE, Type
from ast_tools.compiler.lowering.reductions import merged, started
from ast_tools.compiler.lowering.threads.partials import Partials
from ast_tools.errors import UnsupportedError

At = Callable[[str], ast.expr]  # gives the element of a named array at the merge's position
TRUE = syntax.literal(True)


def elements(partials: Partials, item: Shared) -> ir.Partial:
    """The first part works on the array itself, so the merge ends in it."""
    fold = item.fold
    assert fold is not None
    own, other = pair = _copied(partials, item.node)
    setup = ir.If(partials.part, _owned(partials, started(item)))
    if not fold.resets:
        merge = _each(partials, item, lambda at: merged(fold, at(own), at(other)), fold.rank)
        return ir.Partial((setup,), (pair,), (merge,))
    # In `max(value, best[k])` a NaN wipes out all that came before it, in earlier parts too.
    (seen, mark_seen), (wiped, mark_wiped) = (_mask(partials, item, w) for w in ("seen", "wiped"))
    for access in item.accesses:
        if access.writes and isinstance(access.node, ast.Subscript):
            is_nan = expression("a != a", a=syntax.loaded(access.node))
            marks = _marking(seen, access.node), ir.If(is_nan, (_marking(wiped, access.node),))
            partials.follow([access.statement], *marks)

    def join(at: At) -> ir.Statement:
        taken = ir.assign(at(own), at(other)), ir.assign(at(wiped[0]), TRUE)
        chosen = ir.If(at(wiped[1]), taken, (merged(fold, at(own), at(other)),))
        return ir.If(at(seen[1]), (chosen, ir.assign(at(seen[0]), TRUE)))

    merge = _each(partials, item, join)
    return ir.Partial((setup, *mark_seen, *mark_wiped), (pair, seen, wiped), (merge,))


def argmax(partials: Partials, item: Shared) -> ir.Partial:
    selection = item.selection
    assert selection is not None
    target = selection.places[0]
    assert isinstance(target, ast.Subscript)
    pairs = [_copied(partials, syntax.name(name)) for name in selection.names]
    won, clear = _mask(partials, item, "set")
    partials.follow(selection.branch.body[-1:], _marking(won, target))
    blank = [ir.code("a = np.empty_like(a)", a=name) for name in selection.companions]

    def take(at: At) -> ir.Statement:
        wins = selection.fold.beats(at(pairs[0][1]), at(pairs[0][0]))
        moves = (ir.assign(at(own), at(other)) for own, other in pairs)
        return ir.If(
            expression("a and b", a=at(won[1]), b=wins), (*moves, ir.assign(at(won[0]), TRUE))
        )

    setup = ir.If(partials.part, _owned(partials, (*started(item), *blank)))
    return ir.Partial((setup, *clear), (*pairs, won), (_each(partials, item, take),))


def scatter(partials: Partials, item: Shared) -> ir.Partial:
    own, other = pair = _copied(partials, item.node)
    written, clear = _mask(partials, item, "written")
    for access in item.accesses:
        if access.writes and isinstance(access.node, ast.Subscript):
            _require_steady_index(partials.function, access.statement, access.node)
            partials.follow([access.statement], _marking(written, access.node))

    def take(at: At) -> ir.Statement:
        moves = ir.assign(at(own), at(other)), ir.assign(at(written[0]), TRUE)
        return ir.If(at(written[1]), moves)

    setup = ir.If(partials.part, _blank(partials, own))
    return ir.Partial((setup, *clear), (pair, written), (_each(partials, item, take),))


def scratch(partials: Partials, item: Shared) -> ir.Partial:
    partials.record_allocation(
        f"each running part but the last has a scratch copy of `{item.name}`"
    )
    not_last = expression("part < parts - 1", part=partials.part, parts=partials.parts)
    return ir.Partial((ir.If(not_last, _blank(partials, item.name)),))


def _blank(partials: Partials, array: str) -> ir.Block:
    return _owned(partials, (ir.code("a = np.empty_like(a)", a=array),))


def _owned(partials: Partials, allocations: ir.Block) -> ir.Block:
    """Numba would leak these arrays if the part raised, or were interrupted."""
    if partials.may_hand_out_arrays:
        return allocations
    free = syntax.runtime("threads.free_on_error")
    calls = (syntax.call(free, name, type=NONE) for name in sorted(flow.assigned(allocations)))
    return (*allocations, *(ir.Simple(ast.Expr(call)) for call in calls))


def _copied(partials: Partials, array: ast.expr) -> tuple[str, str]:
    name = syntax.key(array)
    partials.sizes.append(expression("a.size", a=array))
    text = f"each part but the first has a copy of `{name}`; `{partials.parts.id}` bounds them"
    partials.record_allocation(text)
    return partials.pair(name)


def _mask(partials: Partials, item: Shared, role: str) -> tuple[tuple[str, str], ir.Block]:
    """A flag for each element, and the statements that allocate the flags."""
    pair = partials.pair(partials.names.new(f"{item.name}_{role}"))
    type_ = type_of(item.node)
    assert type_ is not None
    mask = syntax.name(pair[0], Type("array", "array(bool)", type_.ndim, "C", (BOOL,)))
    partials.function = replace(partials.function, private=partials.function.private | {pair[0]})
    made = ir.code("mask = np.zeros(a.shape, np.bool_)", mask=mask, a=item.name)
    return pair, _owned(partials, (made,))


def _marking(mask: tuple[str, str], store: ast.Subscript) -> ir.Statement:
    type_ = type_of(store.value)
    assert type_ is not None
    flags = syntax.name(mask[0], Type("array", "array(bool)", type_.ndim, "C", (BOOL,)))
    return ir.assign(ast.Subscript(flags, store.slice, ast.Load()), TRUE)


def _require_steady_index(function: ir.Function, user: ir.Statement, store: ast.Subscript) -> None:
    """The index is evaluated again after the store, and must come out the same."""
    stores = [
        node.value
        for leaf in user.leaves
        for node in ast.walk(leaf)
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    reads = any(isinstance(node, ast.Subscript | ast.Call) for node in ast.walk(store.slice))
    moved = syntax.variables(store.slice) & {*flow.assigned([user]), syntax.key(store.value)}
    parts = [part for part in ast.walk(store.slice) if isinstance(part, ast.Call)]
    pure = all(scalars.is_pure(function, part) for part in parts)
    if moved or not pure or reads and len(stores) > 1 or not isinstance(user, ir.Simple):
        raise UnsupportedError(
            f"tile_map cannot tell which element of `{syntax.key(store.value)}` this writes",
            syntax.span_of(store),
            "The statement may change its own index.",
            "Compute the index into a variable first, and store in a statement of its own.",
        )


def _each(
    partials: Partials, item: Shared, action: Callable[[At], ir.Statement], rank: int = 0
) -> ir.Statement:
    """Loops over the array's elements, or over its trailing blocks of this rank."""
    type_ = type_of(item.node)
    assert type_ is not None
    axes = range(type_.ndim - rank)
    index = [partials.names.new("at" if len(axes) == 1 else f"at{axis}") for axis in axes]
    place: list[syntax.Piece] = (
        [syntax.name(at, INT64) for at in index] if index or not rank else [ast.Slice()]
    )
    result = action(lambda array: syntax.element(syntax.name(array), *place))
    for axis in reversed(axes):
        length = expression("a.shape[n]", a=item.name, n=axis)
        result = ir.counting(index[axis], 0, length, [result])
    return result
