"""These lowerings privatize a variable: each part has its own, and the results are merged in order.

for i in range(n):          setup:   total = 0                # in each part
    total += x[i]     ->    merge:   total += total_part      # joins a part and the next one
                            finish:  total += total_part      # in the caller, after all merges
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import kinds, scalars
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.threads.partials import FALSE, TRUE, Pair, Partials
from ast_tools.errors import UnsupportedError


def lower_reduction(partials: Partials, item: kinds.VariableReduction) -> ir.Partial:
    fold, type_ = item.fold, item.type
    own, other = pair = partials.pair(item.name)
    running = syntax.name(own)
    merge: ir.Statement
    if type_.kind == "array":  # The first part starts from the array itself, whatever its shape.
        merge = ir.assign(own, fold.combine(running, syntax.name(other)))
        reset = reductions.reset_array(item.node, type_, item.neutral, may_reshape=True)
        return ir.Partial((ir.If(partials.part, reset),), (pair,), (merge,), (ir.assign(*pair),))
    setup = ir.assign(own, reductions.typed_neutral(item.node, item.neutral, type_))
    merge = reductions.merge_into(fold, running, syntax.name(other))
    is_widened = type_.is_number and len((partials.function.types or {}).get(own, ())) > 1
    finish = (ir.assign(own, syntax.cast(running, type_)), merge) if is_widened else (merge,)
    plain = ir.Partial((setup,), (pair,), (merge,), finish)
    return _track_nan_resets(partials, plain) if fold.resets else plain


def _track_nan_resets(partials: Partials, plain: ir.Partial) -> ir.Partial:
    """In `max(value, best)` a NaN wipes out all that came before it, in earlier parts too."""
    own, other = plain.results[0]
    seen, wiped = partials.new_pair(f"{own}_seen"), partials.new_pair(f"{own}_wiped")
    updating = [statement for statement, _ in scalars.updates_of(partials.body, own)]
    on_nan = ir.If(expression("a != a", a=own), (ir.assign(wiped[0], TRUE),))
    partials.insert_after(updating, ir.assign(seen[0], TRUE), on_nan)

    def join(ordinary: ir.Block) -> ir.If:
        if_seen = ir.If(syntax.name(seen[1]), ordinary)
        return ir.If(syntax.name(wiped[1]), (ir.assign(own, other),), (if_seen,))

    flags = tuple(ir.from_template("a |= b", a=flag[0], b=flag[1]) for flag in (seen, wiped))
    return ir.Partial(
        (*plain.setup, ir.assign(seen[0], FALSE), ir.assign(wiped[0], FALSE)),
        (*plain.results, seen, wiped),
        (join(plain.merge), *flags),
        (join(plain.finish),),
    )


def lower_last_value(partials: Partials, item: kinds.LastValue) -> ir.Partial:
    plain = track_last_assignment(partials, item.name)
    return replace(plain, setup=(*_placeholder(partials, item.name), *plain.setup))


def track_last_assignment(partials: Partials, name: str) -> ir.Partial:
    """Keep the value of the last part that assigns the variable, by a flag beside it."""
    pair, flag = partials.pair(name), partials.new_pair(f"{name}_set")
    statements = ir.walk([partials.innermost])
    setters = [s for s in statements if any(name in flow.rebound_names(leaf) for leaf in s.leaves)]
    partials.insert_after(setters, ir.assign(flag[0], TRUE))
    take = ir.assign(*pair)
    return ir.Partial(
        (ir.assign(flag[0], FALSE),),
        (pair, flag),
        (ir.If(syntax.name(flag[1]), (take, ir.assign(flag[0], TRUE))),),
        (ir.If(syntax.name(flag[1]), (take,)),),
    )


def lower_selection(partials: Partials, item: kinds.VariableArgSelection) -> ir.Partial:
    """Lower an arg-max or arg-min. Each part may start from the initial best: max(a, a) is a."""
    selection, on_win = item.selection, item.selection.branch.body[-1:]
    deferred = {syntax.key(target) for target, _ in selection.deferred}
    pairs = [partials.pair(name) for name in selection.names if name not in deferred]
    setup = [statement for name, _ in pairs[1:] for statement in _placeholder(partials, name)]
    take, best = _take_all(pairs), pairs[0]
    lookups = _defer_lookups(partials, selection, pairs, setup)
    if selection.score:
        best = partials.new_pair(f"{item.name}_score")
        setup.append(ir.assign(best[0], syntax.typed_literal(0, selection.fold.type)))
        partials.insert_after(on_win, ir.assign(best[0], selection.score))
        pairs.append(best)
    flag = partials.new_pair(f"{item.name}_set")
    partials.insert_after(on_win, ir.assign(flag[0], TRUE))
    wins = selection.fold.replacement_test(syntax.name(best[1]), syntax.name(best[0]))
    if selection.score:  # A part that found nothing has no score.
        wins = expression("not found or wins", found=flag[0], wins=wins)
    wins = expression("found and wins", found=flag[1], wins=wins)
    return ir.Partial(
        (*setup, ir.assign(flag[0], FALSE)),
        (*pairs, flag),
        (ir.If(wins, (_take_all(pairs), ir.assign(flag[0], TRUE))),),
        (ir.If(syntax.name(flag[1]), (take, *lookups)),),
    )


def _defer_lookups(
    partials: Partials, selection: scalars.Selection, pairs: list[Pair], setup: list[ir.Statement]
) -> ir.Block:
    """Move the lookups in `selection.deferred` out of the branch, to run once after the merge.

    Return them. The winning iteration saves the variables that they read, in `pairs` and `setup`.
    """
    changed, merged_as = flow.assigned([partials.root]), {}
    for use in (use for _, value in selection.deferred for use in syntax.reads(value)):
        if use.id in changed and use.id not in merged_as and (type_ := type_of(use)):
            pairs.append(kept := partials.new_pair(f"{selection.names[0]}_{use.id}"))
            setup.append(ir.assign(kept[0], syntax.typed_literal(0, type_)))
            partials.insert_after(selection.branch.body[-1:], ir.assign(kept[0], syntax.clone(use)))
            merged_as[use.id] = syntax.name(kept[1], type_)
    deferred = [target for target, _ in selection.deferred]
    for statement in selection.branch.body:
        every = updates.assignments((statement,)) or []
        if len(rest := [pair for pair in every if pair[0] not in deferred]) < len(every):
            sides = (syntax.group(*side) for side in zip(*rest, strict=True))
            new = [ir.assign(*sides)] if rest else []
            partials.replacements[statement] = ir.inherit_comments(statement, new)
    lookups = tuple(ir.assign(target, value) for target, value in selection.deferred)
    return ir.substitute(lookups, merged_as)


def _take_all(pairs: list[Pair]) -> ir.Statement:
    own, other = (syntax.group(*side) for side in zip(*pairs, strict=True))
    return ir.assign(own, other)


def lower_append(partials: Partials, item: kinds.ListAppend) -> ir.Partial:
    own, other = pair = partials.pair(item.name)
    join = ir.from_template("a.extend(b)", a=own, b=other)
    empty = expression("a[:0]", a=own)
    if any(syntax.key(access.node) == own for access in item.accesses):
        # An empty list has no type until an append, so a part cannot take it, and makes its own.
        values = (v for s in ir.walk(partials.function.body) for v in _assigned_values(s, own))
        empty = next(filter(_is_untyped_list, values), empty)
    return ir.Partial((ir.assign(own, empty),), (pair,), (join,), (join,))


def _assigned_values(statement: ir.Statement, name: str) -> list[ast.expr]:
    pairs = updates.assignments((statement,)) or ()
    return [value for target, value in pairs if isinstance(target, ast.Name) and target.id == name]


def _is_untyped_list(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        is_class = isinstance(syntax.bound_to(node.func), type)
        return is_class and not (node.args or node.keywords)
    return isinstance(node, ast.List) and not node.elts


def _placeholder(partials: Partials, name: str) -> ir.Block:
    """Return the code that gives a part a value to return, should it never assign the variable.

    If the type has no `blank_value`, the part takes the variable's value from before the loop.
    """
    function, root = partials.function, partials.root
    type_ = _final_type(function, partials.innermost, name)
    if type_ and (blank := blank_value(type_)):
        return (ir.assign(name, blank),)
    path = ir.path_to(function.body, root)
    owners = [*(owner for owner, _ in path[1:]), root]
    blocks = zip((block for _, block in path), owners, strict=True)
    before = [s for block, owner in blocks for s in block[: block.index(owner)]]
    if name not in flow.assigned(before) and name not in function.parameters:
        uses = scalars.mentions((partials.innermost,), name)
        raise UnsupportedError(
            f"tile_map cannot hand `{name}` out of loop `{root.name}`",
            syntax.span_of(next(use for use in uses if isinstance(use.ctx, ast.Store))),
            "It is read after the loop, and has no value before it.",
            "Give it one before the loop.",
        )
    return ()


def _final_type(function: ir.Function, loop: ir.Statement, name: str) -> Type | None:
    """Return the type of a value that the loop may leave in the variable."""
    then_read = replace(function, body=(loop, ir.Simple(ast.Expr(syntax.name(name)))))
    for statement in reversed(list(ir.walk([loop]))):
        for leaf in (leaf for leaf in statement.leaves if name in flow.rebound_names(leaf)):
            is_simple = isinstance(statement, ir.Simple)
            if is_simple and name not in flow.live_after(then_read, statement):
                continue
            stores = [n for n in ast.walk(leaf) if isinstance(getattr(n, "ctx", 0), ast.Store)]
            store = next((n for n in stores[::-1] if getattr(n, "id", "") == name), leaf)
            return type_of(leaf if isinstance(leaf, ast.AugAssign) else store)
    return None


def blank_value(type_: Type) -> ast.expr | None:
    """Return a zero, an empty array or a tuple of those, if the type has such a value."""
    if type_.is_number:
        return syntax.typed_literal(0, type_)
    if type_.kind == "array" and type_.layout == "C" and type_.element.is_number:
        if not type_.packed and "readonly" not in type_.name:
            shape = syntax.tuple_of(*[0] * type_.ndim)
            return expression("np.empty(n, t)", n=shape, t=syntax.number_class(type_.element))
    items = [blank for item in type_.items if (blank := blank_value(item))]
    if type_.kind != "tuple" or len(items) < len(type_.items) or hasattr(type_.native, "fields"):
        return None
    return syntax.tuple_of(*items)
