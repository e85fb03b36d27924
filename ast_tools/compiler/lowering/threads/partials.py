"""Giving each part of a map its own copy of what tiles share, and merging the copies in order."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.combinators.sharing import Shared
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, RANGE, Type
from ast_tools.compiler.lowering.reductions import merged, neutral, started
from ast_tools.errors import UnsupportedError

TRUE, FALSE = syntax.literal(True), syntax.literal(False)
_EXPLAINED = {
    "disjoint": "Concatenate: tiles write different elements",
    "append": "Concatenate: each part appends to its own list, and the lists are joined in order",
    "last": "Overwrite: the last iteration that assigns it wins",
    "carry": "Overwrite: a part that reads it before assigning it waits for the part before",
    "scatter": "Overwrite: the last iteration that writes an element wins",
    "scratch": "Overwrite: each iteration fills it before reading it, so each part has its own",
    "fold": "Reduce by {op}",
    "select": "Reduce by {op}, with what is assigned beside it",
    "counter": "Scan of a counter: a first pass finds the value that each part starts from",
    "scan": "Scan by {op}: a first pass finds the value that each part starts from",
    "compact": "Concatenate, in place: tiles read a copy, and write different elements",
    "argmax": "Reduce by {op}, element by element, with what is stored beside it",
    "elements": "Reduce by {op}, element by element",
    "window": "Overlap by {op}: parts write their middle in place, and boundaries are merged",
}


class Partials:
    def __init__(
        self,
        function: ir.Function,
        names: Names,
        loops: list[ir.Loop],
        part: str,
        parts: str,
        tiles: str,
    ) -> None:
        self.function, self.names, self.root = function, names, loops[0]
        self.part, self.parts, self.tiles = (syntax.name(x, INT64) for x in (part, parts, tiles))
        self.inner = loops[-1]
        self.may_hand_out_arrays = False  # in an exception, or to code that was not read
        self.body = loops[-1].body
        self.partials: list[ir.Partial] = []
        self.before: list[ir.Statement] = []  # once the count of parts is known
        self.sizes: list[ast.expr] = []  # of the arrays that each part keeps until the merge
        self.redirected: dict[ast.AST, ast.expr] = {}  # elements that are read from another array
        self.stand_ins: dict[ir.Statement, ir.Block] = {}
        self.leaders: dict[ir.Statement, list[ir.Statement]] = {}
        self.followers: dict[ir.Statement, list[ir.Statement]] = {}

    def instrumented(
        self, change: Callable[[ir.Statement], ir.Statement] = lambda s: s
    ) -> ir.Block:
        def visit(block: ir.Block) -> ir.Block:
            result: list[ir.Statement] = []
            for old in block:
                new, extra = change(old), [*self.followers.get(old, [])]
                new = ir.map_blocks(old, visit) if new is old else new
                if isinstance(new, ir.For) and extra:
                    new, extra = replace(new, body=(*extra, *new.body)), []
                result += self.leaders.get(old, [])
                result += map(replace, self.stand_ins[old]) if old in self.stand_ins else [new]
                result += extra
            return tuple(result)

        def redirect(node: ast.AST) -> ast.AST | None:
            array = self.redirected.get(node)
            return array and syntax.noted(node, value=syntax.clone(array))

        body = (*self.followers.get(self.inner, []), *visit(self.body))
        return ir.rewrite(body, redirect) if self.redirected else body

    def explain(self, item: Shared) -> None:
        fold = item.fold
        op = fold and (getattr(fold.function, "__name__", None) or fold.sign) or "the last value"
        method = _EXPLAINED[item.kind].format(op=op)
        self.function = self.function.record(decisions.Combined(self.root.place, item.name, method))
        if fold and fold.regroups:
            regrouped = decisions.Regrouped(self.root.place, item.name, "threads")
            self.function = self.function.record(regrouped)

    def record_allocation(self, description: str) -> None:
        self.function = self.function.record(decisions.Allocated(self.root.place, description))

    def follow(self, statements: Iterable[ir.Statement], *extra: ir.Statement) -> None:
        for statement in statements:
            self.followers.setdefault(statement, []).extend(ir.clone(extra))

    def pair(self, name: str) -> tuple[str, str]:
        return name, self.names.new(f"{name}_part")

    def first_of(self, part: syntax.Piece, outer: ir.Loop, inner: ir.Loop) -> ast.expr:
        """The index with which a part starts, where one loop is split."""
        share = syntax.call(
            syntax.runtime("threads.share"), part, self.parts, self.tiles, type=RANGE
        )
        tile = syntax.times(expression("tiles.start", tiles=share), outer.step)
        return syntax.substitute(inner.start, {outer.variable: syntax.add(outer.start, tile)})

    def compact(self, item: Shared) -> None:
        """A part overwrites elements that the parts before it may not have read yet."""
        copy = syntax.name(self.names.new(f"{item.name}_before"), type_of(item.node))
        self.function = replace(self.function, private=self.function.private | {copy.id})
        self.before.append(ir.code("a = b.copy()", a=copy, b=item.node))
        self.redirected.update((access.node, copy) for access in item.accesses)

    def fold(self, item: Shared) -> ir.Partial:
        fold, type_ = item.fold, type_of(item.node)
        assert fold is not None and type_ is not None
        own, other = pair = self.pair(item.name)
        running: ast.expr = syntax.name(own)
        if (
            type_.kind == "array"
        ):  # The first part starts from the array itself, whatever its shape.
            merge: ir.Statement = ir.assign(own, fold.combined(running, syntax.name(other)))
            fresh = ir.If(self.part, started(item))
            return ir.Partial((fresh,), (pair,), (merge,), (ir.assign(own, other),))
        setup = ir.assign(own, neutral(item, type_))
        merge = merged(fold, running, syntax.name(other))
        widened = type_.is_number and len((self.function.types or {}).get(own, ())) > 1
        finish = (ir.assign(own, syntax.cast(running, type_)), merge) if widened else (merge,)
        if fold.resets:
            return self.resetting(item, ir.Partial((setup,), (pair,), (merge,), finish))
        return ir.Partial((setup,), (pair,), (merge,), finish)

    def resetting(self, item: Shared, plain: ir.Partial) -> ir.Partial:
        """In `max(value, best)` a NaN wipes out all that came before it, in earlier parts too."""
        own, other = plain.results[0]
        seen, wiped = (self.pair(self.names.new(f"{own}_{word}")) for word in ("seen", "wiped"))
        updating = [statement for statement, _ in scalars.updates_of(self.body, own)]
        self.follow(updating, ir.assign(seen[0], TRUE))
        self.follow(updating, ir.If(expression("a != a", a=own), (ir.assign(wiped[0], TRUE),)))

        def joined(ordinary: ir.Block) -> ir.If:
            return ir.If(
                syntax.name(wiped[1]),
                (ir.assign(own, other),),
                (ir.If(syntax.name(seen[1]), ordinary),),
            )

        flags = tuple(ir.code("a |= b", a=flag[0], b=flag[1]) for flag in (seen, wiped))
        return ir.Partial(
            (*plain.setup, ir.assign(seen[0], FALSE), ir.assign(wiped[0], FALSE)),
            (*plain.results, seen, wiped),
            (joined(plain.merge), *flags),
            (joined(plain.finish),),
        )

    def placeholder(self, name: str) -> ir.Block:
        """A value of the right type for a part that never assigns the variable."""
        stores = [n for n in scalars.mentions((self.inner,), name) if isinstance(n.ctx, ast.Store)]
        if (type_ := _final_type(self.function, self.inner, name)) and (
            blank := blank_value(type_)
        ):
            return (ir.assign(name, blank),)
        path = ir.route(self.function.body, self.root)
        owners = [*(owner for owner, _ in path[1:]), self.root]
        blocks = zip((block for _, block in path), owners, strict=True)
        before = [s for block, owner in blocks for s in block[: block.index(owner)]]
        if name not in flow.assigned(before) and name not in self.function.parameters:
            raise UnsupportedError(
                f"tile_map cannot hand `{name}` out of loop `{self.root.name}`",
                syntax.span_of(stores[0]),
                "It is read after the loop, and has no value before it.",
                "Give it one before the loop.",
            )
        return ()

    def last(self, item: Shared) -> ir.Partial:
        plain = self.latest(item)
        return replace(plain, setup=(*self.placeholder(item.name), *plain.setup))

    def latest(self, item: Shared) -> ir.Partial:
        """The variable and a flag for whether the part has assigned it, and their merge."""
        pair, flag = self.pair(item.name), self.pair(self.names.new(f"{item.name}_set"))
        setters = [
            s for s in ir.walk([self.inner]) if any(item.name in flow.binds(x) for x in s.leaves)
        ]
        self.follow(setters, ir.assign(flag[0], TRUE))
        take = ir.assign(*pair)
        return ir.Partial(
            (ir.assign(flag[0], FALSE),),
            (pair, flag),
            (ir.If(syntax.name(flag[1]), (take, ir.assign(flag[0], TRUE))),),
            (ir.If(syntax.name(flag[1]), (take,)),),
        )

    def select(self, item: Shared) -> ir.Partial:
        """Each part competes against the initial value, which selecting twice does not change."""
        selection = item.selection
        assert selection is not None
        late = {syntax.key(target) for target, _ in selection.deferred}
        pairs = [self.pair(name) for name in selection.names if name not in late]
        setup = [s for name, _ in pairs[1:] for s in self.placeholder(name)]
        take, best = _taking(pairs), pairs[0]
        lookups = self.look_up_late(selection, pairs, setup)
        if selection.score:
            best = self.pair(self.names.new(f"{item.name}_score"))
            setup.append(ir.assign(best[0], syntax.typed_literal(0, selection.fold.type)))
            self.follow(selection.branch.body[-1:], ir.assign(best[0], selection.score))
            pairs.append(best)
        flag = self.pair(self.names.new(f"{item.name}_set"))
        self.follow(selection.branch.body[-1:], ir.assign(flag[0], TRUE))
        wins = selection.fold.beats(syntax.name(best[1]), syntax.name(best[0]))
        if selection.score:  # A part that found nothing has no score.
            wins = expression("not found or wins", found=flag[0], wins=wins)
        wins = expression("found and wins", found=flag[1], wins=wins)
        return ir.Partial(
            (*setup, ir.assign(flag[0], FALSE)),
            (*pairs, flag),
            (ir.If(wins, (_taking(pairs), ir.assign(flag[0], TRUE))),),
            (ir.If(syntax.name(flag[1]), (take, *lookups)),),
        )

    def look_up_late(
        self, selection: scalars.Selection, pairs: list[tuple[str, str]], setup: list[ir.Statement]
    ) -> ir.Block:
        """Keep the variables that the deferred companions need. Gives the lookups themselves."""
        changed, merged_as = flow.assigned([self.root]), {}
        for use in (use for _, value in selection.deferred for use in syntax.reads(value)):
            if use.id in changed and use.id not in merged_as and (type_ := type_of(use)):
                pairs.append(kept := self.pair(self.names.new(f"{selection.names[0]}_{use.id}")))
                setup.append(ir.assign(kept[0], syntax.typed_literal(0, type_)))
                self.follow(selection.branch.body[-1:], ir.assign(kept[0], syntax.clone(use)))
                merged_as[use.id] = syntax.name(kept[1], type_)
        late = [target for target, _ in selection.deferred]
        for statement in selection.branch.body:
            every = updates.assignments((statement,)) or []
            if len(rest := [pair for pair in every if pair[0] not in late]) < len(every):
                sides = (syntax.group(*side) for side in zip(*rest, strict=True))
                self.stand_ins[statement] = ir.in_place_of(
                    statement, [ir.assign(*sides)] if rest else []
                )
        lookups = tuple(ir.assign(target, value) for target, value in selection.deferred)
        return ir.substitute(lookups, merged_as)

    def append(self, item: Shared) -> ir.Partial:
        own, other = self.pair(item.name)
        join = ir.code("a.extend(b)", a=own, b=other)
        empty = expression("a[:0]", a=own)
        if any(syntax.key(access.node) == own for access in item.accesses):
            # A list that starts empty has no type until it is appended to, so cannot be passed.
            values = (v for s in ir.walk(self.function.body) for v in _values_given(s, own))
            empty = next(filter(_is_untyped_list, values), empty)
        return ir.Partial((ir.assign(own, empty),), ((own, other),), (join,), (join,))


def _final_type(function: ir.Function, loop: ir.Statement, name: str) -> Type | None:
    """The type of a value that the loop may leave in the variable."""
    then_read = replace(function, body=(loop, ir.Simple(ast.Expr(syntax.name(name)))))
    for statement in reversed(list(ir.walk([loop]))):
        for leaf in (leaf for leaf in statement.leaves if name in flow.binds(leaf)):
            if isinstance(statement, ir.Simple) and name not in flow.live_after(
                then_read, statement
            ):
                continue
            stores = [n for n in ast.walk(leaf) if isinstance(getattr(n, "ctx", 0), ast.Store)]
            store = next((n for n in stores[::-1] if getattr(n, "id", "") == name), leaf)
            return type_of(leaf if isinstance(leaf, ast.AugAssign) else store)
    return None


def _values_given(statement: ir.Statement, name: str) -> list[ast.expr]:
    pairs = updates.assignments((statement,)) or ()
    return [value for target, value in pairs if isinstance(target, ast.Name) and target.id == name]


def _is_untyped_list(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        is_class = isinstance(syntax.bound_to(node.func), type)
        return is_class and not (node.args or node.keywords)
    return isinstance(node, ast.List) and not node.elts


def _taking(pairs: list[tuple[str, str]]) -> ir.Statement:
    own, other = (syntax.group(*side) for side in zip(*pairs, strict=True))
    return ir.assign(own, other)


def blank_value(type_: Type) -> ast.expr | None:
    """A zero or an empty array of this type, if one can be spelt."""
    if type_.is_number:
        return syntax.typed_literal(0, type_)
    if (
        type_.kind == "array"
        and type_.layout == "C"
        and type_.element.is_number
        and not type_.packed
    ):
        if "readonly" not in type_.name:
            shape = syntax.tuple_of(*[0] * type_.ndim)
            return expression("np.empty(n, t)", n=shape, t=syntax.number_class(type_.element))
    items = [blank for item in type_.items if (blank := blank_value(item))]
    if type_.kind != "tuple" or len(items) < len(type_.items) or hasattr(type_.native, "fields"):
        return None
    return syntax.tuple_of(*items)
