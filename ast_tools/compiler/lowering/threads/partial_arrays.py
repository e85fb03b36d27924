"""These lowerings privatize an array. One part works on the user's array, and the rest on copies.

for i in range(n):              setup:  if part:
    counts[x[i]] += 1     ->                counts = np.zeros_like(counts)
                                merge:  for at in range(counts.shape[0]):
                                            counts[at] += counts_part[at]

Where copies are merged, the first part has the user's array, so that the merge ends in it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Effects
from ast_tools.compiler.analysis.combinators import kinds, scalars
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, NONE, Type
from ast_tools.compiler.lowering.reductions import merge_into, reset_array
from ast_tools.compiler.lowering.threads.partials import TRUE, Pair, Partials
from ast_tools.errors import UnsupportedError

At = Callable[[str], ast.expr]  # gives the element of a named array at the merge's position


def lower_reduction(partials: Partials, item: kinds.ArrayReduction) -> ir.Partial:
    fold = item.fold
    own, other = pair = _declare_copy(partials, item.node)
    reset = reset_array(item.node, item.type, item.neutral)
    setup = ir.If(partials.part, _free_on_error(partials, reset))
    if not fold.resets:
        merge = _for_each(
            partials, item, lambda at: merge_into(fold, at(own), at(other)), fold.rank
        )
        return ir.Partial((setup,), (pair,), (merge,))
    # In `max(value, best[k])` a NaN wipes out all that came before it, in earlier parts too.
    seen, wiped = _Flags(partials, item, "seen"), _Flags(partials, item, "wiped")
    for access in item.accesses:
        if access.writes and isinstance(access.node, ast.Subscript):
            is_nan = expression("a != a", a=syntax.as_load(access.node))
            on_nan = ir.If(is_nan, (wiped.set_at(access.node),))
            partials.insert_after([access.statement], seen.set_at(access.node), on_nan)

    def join(at: At) -> ir.Statement:
        take = ir.assign(at(own), at(other)), ir.assign(at(wiped.own), TRUE)
        choose = ir.If(at(wiped.other), take, (merge_into(fold, at(own), at(other)),))
        return ir.If(at(seen.other), (choose, ir.assign(at(seen.own), TRUE)))

    merge = _for_each(partials, item, join)
    return ir.Partial((setup, *seen.setup, *wiped.setup), (pair, seen.pair, wiped.pair), (merge,))


def lower_selection(partials: Partials, item: kinds.ArrayArgSelection) -> ir.Partial:
    selection = item.selection
    target = selection.places[0]
    assert isinstance(target, ast.Subscript)
    pairs = [_declare_copy(partials, syntax.name(name)) for name in selection.names]
    won = _Flags(partials, item, "set")
    partials.insert_after(selection.branch.body[-1:], won.set_at(target))

    def take(at: At) -> ir.Statement:
        wins = selection.fold.replacement_test(at(pairs[0][1]), at(pairs[0][0]))
        moves = (ir.assign(at(own), at(other)) for own, other in pairs)
        test = expression("a and b", a=at(won.other), b=wins)
        return ir.If(test, (*moves, ir.assign(at(won.own), TRUE)))

    reset = reset_array(item.node, item.type, selection.fold.neutral)
    allocate = _free_on_error(partials, (*reset, *map(_allocate_like, selection.companions)))
    setup = ir.If(partials.part, allocate), *won.setup
    return ir.Partial(setup, (*pairs, won.pair), (_for_each(partials, item, take),))


def lower_scatter(partials: Partials, item: kinds.Scatter) -> ir.Partial:
    own, other = pair = _declare_copy(partials, item.node)
    written = _Flags(partials, item, "written")
    for access in item.accesses:
        if access.writes and isinstance(access.node, ast.Subscript):
            _require_stable_index(partials.function, access.statement, access.node)
            partials.insert_after([access.statement], written.set_at(access.node))

    def take(at: At) -> ir.Statement:
        moves = ir.assign(at(own), at(other)), ir.assign(at(written.own), TRUE)
        return ir.If(at(written.other), moves)

    setup = ir.If(partials.part, _free_on_error(partials, (_allocate_like(own),))), *written.setup
    return ir.Partial(setup, (pair, written.pair), (_for_each(partials, item, take),))


def lower_privatized(partials: Partials, item: kinds.PrivatizedArray) -> ir.Partial:
    """Give each part a scratch copy. The last uses the original, to end as the plain loop does."""
    text = f"each running part but the last has a scratch copy of `{item.name}`"
    partials.record_allocation(text)
    not_last = expression("part < parts - 1", part=partials.part, parts=partials.parts)
    return ir.Partial((ir.If(not_last, _free_on_error(partials, (_allocate_like(item.name),))),))


def lower_compaction(partials: Partials, item: kinds.InPlaceCompaction) -> None:
    """Parts read one copy, since each overwrites elements that earlier parts have yet to read."""
    copy = partials.new_private(f"{item.name}_before", item.type)
    partials.before.append(ir.from_template("a = b.copy()", a=copy, b=item.node))
    partials.redirected.update((access.node, copy) for access in item.reads)


class _Flags:
    """An array of booleans in each part, with one for each element of the combinator's array."""

    def __init__(self, partials: Partials, item: Combinator, role: str) -> None:
        type_ = Type("array", "array(bool)", item.type.ndim, "C", (BOOL,))
        self.array = partials.new_private(f"{item.name}_{role}", type_)
        self.own, self.other = self.pair = partials.pair(self.array.id)
        allocate = ir.from_template(
            "flags = np.zeros(a.shape, np.bool_)", flags=self.array, a=item.name
        )
        self.setup = _free_on_error(partials, (allocate,))

    def set_at(self, store: ast.Subscript) -> ir.Statement:
        return ir.assign(ast.Subscript(self.array, store.slice, ast.Load()), TRUE)


def _declare_copy(partials: Partials, array: ast.expr) -> Pair:
    name = syntax.key(array)
    partials.array_sizes.append(expression("a.size", a=array))
    text = f"each part but the first has a copy of `{name}`; `{partials.parts.id}` bounds them"
    partials.record_allocation(text)
    return partials.pair(name)


def _allocate_like(array: str) -> ir.Statement:
    return ir.from_template("a = np.empty_like(a)", a=array)


def _free_on_error(partials: Partials, allocations: ir.Block) -> ir.Block:
    """Have the new arrays freed if the part raises or is interrupted. Numba would leak them."""
    if _may_arrays_escape(partials.effects):
        return allocations
    free = syntax.runtime("threads.free_on_error")
    calls = (syntax.call(free, name, type=NONE) for name in sorted(flow.assigned(allocations)))
    return (*allocations, *(ir.Simple(ast.Expr(call)) for call in calls))


def _may_arrays_escape(effects: Effects) -> bool:
    """Return whether a part may put an array in an exception, or pass it to unanalysed code."""
    raised = (node for check in effects.checks for node in ast.walk(check))
    calls = (node for node in raised if isinstance(node, ast.Call))
    given = (type_of(x) for call in calls for x in call.args if syntax.names_read(x))
    return bool(effects.obstacles) or not all(type_ and type_.is_immutable for type_ in given)


def _require_stable_index(function: ir.Function, user: ir.Statement, store: ast.Subscript) -> None:
    """Refuse unless the index has the same value after the store, when it is used to set a flag."""
    stores = [
        node.value
        for leaf in user.leaves
        for node in ast.walk(leaf)
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
    ]
    reads = any(isinstance(node, ast.Subscript | ast.Call) for node in ast.walk(store.slice))
    changed = syntax.names_read(store.slice) & {*flow.assigned([user]), syntax.key(store.value)}
    calls = [part for part in ast.walk(store.slice) if isinstance(part, ast.Call)]
    is_pure = all(scalars.is_pure(function, call) for call in calls)
    if changed or not is_pure or reads and len(stores) > 1 or not isinstance(user, ir.Simple):
        raise UnsupportedError(
            f"tile_map cannot tell which element of `{syntax.key(store.value)}` this writes",
            syntax.span_of(store),
            "The statement may change its own index.",
            "Compute the index into a variable first, and store in a statement of its own.",
        )


def _for_each(
    partials: Partials, item: Combinator, action: Callable[[At], ir.Statement], rank: int = 0
) -> ir.Statement:
    """Return loops over the array's elements, or over its trailing blocks of this rank."""
    axes = range(item.type.ndim - rank)
    index = [partials.names.new("at" if len(axes) == 1 else f"at{axis}") for axis in axes]
    place: list[syntax.Piece] = (
        [syntax.name(at, INT64) for at in index] if index or not rank else [ast.Slice()]
    )
    result = action(lambda array: syntax.element(syntax.name(array), *place))
    for axis in reversed(axes):
        length = expression("a.shape[n]", a=item.name, n=axis)
        result = ir.range_loop(index[axis], 0, length, [result])
    return result
