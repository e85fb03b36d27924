"""Giving each part of a map its own copy of what tiles share, and merging the copies in order."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.combining import Plan, Shared
from ast_tools.analysis.updates import Fold
from ast_tools.errors import UnsupportedError
from ast_tools.facts import BOOL, Type
from ast_tools.syntax import expression, type_of
from ast_tools.transforms import bands, overlap
from ast_tools.transforms.names import Names

TRUE, FALSE = syntax.literal(True), syntax.literal(False)
_EXPLAINED = {
    "disjoint": "Concatenate: tiles write different elements",
    "append": "Concatenate: each part appends to its own list, and the lists are joined in order",
    "last": "Overwrite: the last iteration that assigns it wins",
    "scatter": "Overwrite: the last iteration that writes an element wins",
    "scratch": "Overwrite: each iteration fills it before reading it, so each part has its own",
    "fold": "Reduce by {op}",
    "select": "Reduce by {op}, with what is assigned beside it",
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
        self.part, self.parts, self.tiles = part, parts, tiles
        self.inner = loops[-1]
        self.body = loops[-1].body
        self.partials: list[ir.Partial] = []
        self.before: list[ir.Statement] = []  # once the count of parts is known
        self.sizes: list[ast.expr] = []  # of the arrays that each part keeps until the merge
        self.followers: dict[ir.Statement, list[ir.Statement]] = {}

    def tile(self, plan: Plan, outers: list[ir.Loop], inners: list[ir.Loop]) -> ir.Block:
        """The statements of one tile."""
        windows = []
        for item in plan.shared:
            self.explain(item)
            if item.kind == "window":
                windows.append(item)
            elif item.kind != "disjoint":
                self.partials.append(getattr(self, item.kind)(item))
        if windows:
            return overlap.seamed(self, windows, outers[0], inners[0])
        return (bands.nested(inners, self.instrumented()),)

    def instrumented(
        self, change: Callable[[ir.Statement], ir.Statement] = lambda s: s
    ) -> ir.Block:
        def visit(block: ir.Block) -> ir.Block:
            result: list[ir.Statement] = []
            for old in block:
                new, extra = change(old), [replace(s) for s in self.followers.get(old, [])]
                new = ir.map_blocks(old, visit) if new is old else new
                if isinstance(new, ir.For) and extra:
                    new, extra = replace(new, body=(*extra, *new.body)), []
                result += [new, *extra]
            return tuple(result)

        return (*(replace(s) for s in self.followers.get(self.inner, [])), *visit(self.body))

    def explain(self, item: Shared) -> None:
        fold = item.fold
        op = fold and (getattr(fold.function, "__name__", None) or fold.sign)
        self.note("combinator", f"`{item.name}`: {_EXPLAINED[item.kind].format(op=op)}")
        if fold and fold.regroups:
            self.note(
                "floats", f"`{item.name}` is regrouped, the same way on any number of threads"
            )
        if item.kind in ("elements", "scatter"):
            self.note(
                "memory",
                f"each part but the first has a copy of `{item.name}`; `{self.parts}` bounds them",
            )

    def note(self, topic: ir.Topic, text: str) -> None:
        self.function = self.function.noting(self.root, topic, text)

    def follow(self, statements: Iterable[ir.Statement], extra: ir.Statement) -> None:
        for statement in statements:
            self.followers.setdefault(statement, []).append(extra)

    def pair(self, name: str) -> tuple[str, str]:
        return name, self.names.new(f"{name}_part")

    def fold(self, item: Shared) -> ir.Partial:
        fold, fact = item.fold, type_of(item.node)
        assert fold is not None and fact is not None
        own, other = pair = self.pair(item.name)
        running: ast.expr = syntax.name(own)
        if fact.kind == "array":  # The first part starts from the array itself, whatever its shape.
            merge = ir.assign(own, fold.combined(running, syntax.name(other)))
            fresh = ir.assign(own, filled_like(running, item.neutral, fact))
            return ir.Partial(
                (ir.If(syntax.name(self.part), (fresh,)),),
                (pair,),
                (merge,),
                (ir.assign(own, other),),
            )
        setup = ir.assign(own, self.constant(item.neutral, fact, f"{own}_neutral"))
        merge = merged(fold, running, syntax.name(other))
        widened = fact.is_number and len((self.function.types or {}).get(own, ())) > 1
        finish = (ir.assign(own, syntax.cast(running, fact)), merge) if widened else (merge,)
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

    def constant(self, value: object, fact: Type, name: str) -> ast.expr:
        members = fact.items if fact.kind == "tuple" else (fact,)
        if all(member.is_number for member in members):
            try:
                return syntax.typed_literal(value, fact)
            except (TypeError, ValueError, AttributeError, OverflowError):
                cause = f"The neutral value {value!r} is no {fact.name}."
                raise UnsupportedError(
                    "tile_map cannot start a partial result", self.root.span, cause
                ) from None
        return syntax.refer(value, name)

    def placeholder(self, name: str) -> ir.Block:
        """A value of the right type for a part that never assigns the variable."""
        stores = [n for n in scalars.mentions((self.inner,), name) if isinstance(n.ctx, ast.Store)]
        fact = type_of(stores[0])
        if fact and all(
            member.is_number for member in (fact.items if fact.kind == "tuple" else [fact])
        ):
            return (
                ir.assign(
                    name, syntax.typed_literal([0] * len(fact.items) if fact.items else 0, fact)
                ),
            )
        path = ir.route(self.function.body, self.root)
        before = [
            s
            for (_, block), (owner, _) in zip(path, [*path[1:], (self.root, ())], strict=True)
            for s in block[: block.index(owner)]
        ]  # type: ignore[arg-type]
        if name not in flow.assigned(before) and name not in self.function.parameters:
            raise UnsupportedError(
                f"tile_map cannot hand `{name}` out of loop `{self.root.name}`",
                syntax.span_of(stores[0]),
                "It is read after the loop, and has no value before it.",
                "Give it one before the loop.",
            )
        return ()

    def last(self, item: Shared) -> ir.Partial:
        pair, flag = self.pair(item.name), self.pair(self.names.new(f"{item.name}_set"))
        setters = [
            s for s in ir.walk([self.inner]) if any(item.name in flow.binds(x) for x in s.leaves)
        ]
        self.follow(setters, ir.assign(flag[0], TRUE))
        take = ir.assign(*pair)
        return ir.Partial(
            (*self.placeholder(item.name), ir.assign(flag[0], FALSE)),
            (pair, flag),
            (ir.If(syntax.name(flag[1]), (take, ir.assign(flag[0], TRUE))),),
            (ir.If(syntax.name(flag[1]), (take,)),),
        )

    def select(self, item: Shared) -> ir.Partial:
        """Each part competes against the initial value, which selecting twice does not change."""
        selection = item.selection
        assert selection is not None
        pairs = [self.pair(name) for name in (item.name, *selection.passengers)]
        flag = self.pair(self.names.new(f"{item.name}_set"))
        self.follow(selection.branch.body[-1:], ir.assign(flag[0], TRUE))
        sign = (">" if selection.fold.sign == "max" else "<") + "=" * selection.fold.later_wins
        wins = expression(f"found and b {sign} a", found=flag[1], a=pairs[0][0], b=pairs[0][1])
        take = ir.assign(*(syntax.group(*side) for side in zip(*pairs, strict=True)))
        setup = [s for name in selection.passengers for s in self.placeholder(name)]
        return ir.Partial(
            (*setup, ir.assign(flag[0], FALSE)),
            (*pairs, flag),
            (ir.If(wins, (take, ir.assign(flag[0], TRUE))),),
            (ir.If(syntax.name(flag[1]), (take,)),),
        )

    def append(self, item: Shared) -> ir.Partial:
        own, other = self.pair(item.name)
        join = ir.code("a.extend(b)", a=own, b=other)
        return ir.Partial((ir.code("a = a[:0]", a=own),), ((own, other),), (join,), (join,))

    def elements(self, item: Shared) -> ir.Partial:
        """The first part works on the array itself, so the merge ends in it."""
        fold, fact = item.fold, type_of(item.node)
        assert fold is not None and fact is not None
        pair = self.pair(item.name)
        self.sizes.append(expression("a.size", a=item.node))
        fresh = ir.assign(pair[0], filled_like(item.node, item.neutral, fact))
        merge = self.each_element(item, lambda at: merged(fold, at(pair[0]), at(pair[1])))
        return ir.Partial((ir.If(syntax.name(self.part), (fresh,)),), (pair,), (merge,))

    def scatter(self, item: Shared) -> ir.Partial:
        fact = type_of(item.node)
        assert fact is not None
        pair, mask = self.pair(item.name), self.pair(self.names.new(f"{item.name}_written"))
        written = syntax.name(mask[0], Type("array", "array(bool)", fact.ndim, "C", (BOOL,)))
        self.function = replace(self.function, private=self.function.private | {mask[0]})
        for access in item.accesses:
            if access.writes:
                self.mark_written(access.statement, access.node, written)
        self.sizes.append(expression("a.size", a=item.node))

        def take(at: Callable[[str], ast.expr]) -> ir.Statement:
            return ir.If(
                at(mask[1]), (ir.assign(at(pair[0]), at(pair[1])), ir.assign(at(mask[0]), TRUE))
            )

        setup = (
            ir.If(syntax.name(self.part), (ir.code("a = np.empty_like(a)", a=item.name),)),
            ir.code("mask = np.zeros(a.shape, np.bool_)", mask=written, a=item.name),
        )
        return ir.Partial(setup, (pair, mask), (self.each_element(item, take),))

    def mark_written(self, statement: ir.Statement, store: ast.AST, written: ast.expr) -> None:
        assert isinstance(store, ast.Subscript)
        index = syntax.indices(store)
        # The index is evaluated again after the store, and must come out the same.
        changes = flow.assigned([statement]) | {syntax.key(store.value)}
        stores = [
            n
            for n in ir.nodes([statement])
            if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)
        ]
        moved = syntax.variables(*index) & changes or len(stores) > 1
        if moved or not all(scalars.is_pure(self.function, part) for part in index):
            raise UnsupportedError(
                f"tile_map cannot tell which element of `{syntax.key(store.value)}` this writes",
                syntax.span_of(store),
                remedy="Compute the index into a variable first, and store in a statement of its own.",
            )
        self.follow([statement], ir.assign(syntax.element(written, *index), TRUE))

    def scratch(self, item: Shared) -> ir.Partial:
        self.note("memory", f"each running part but the last has a scratch copy of `{item.name}`")
        not_last = expression("part < parts - 1", part=self.part, parts=self.parts)
        return ir.Partial((ir.If(not_last, (ir.code("a = np.empty_like(a)", a=item.name),)),))

    def each_element(
        self, item: Shared, action: Callable[[Callable[[str], ast.expr]], ir.Statement]
    ) -> ir.Statement:
        fact = type_of(item.node)
        assert fact is not None
        index = [
            self.names.new("at" if fact.ndim == 1 else f"at{axis}") for axis in range(fact.ndim)
        ]
        result = action(lambda array: syntax.element(syntax.name(array), *index))
        for axis in reversed(range(fact.ndim)):
            result = ir.counting(
                index[axis], 0, expression("a.shape[n]", a=item.name, n=axis), [result]
            )
        return result


def merged(fold: Fold, target: ast.expr, later: ast.expr) -> ir.Statement:
    if len(fold.sign) == 1:
        return ir.code(f"a {fold.sign}= b", a=target, b=later)
    return ir.assign(target, fold.combined(target, later))


def filled_like(array: ast.expr, neutral: object, fact: Type) -> ast.expr:
    if fact.element.kind != "float" and fact.element.kind != "complex" and neutral == 0:
        return expression("np.zeros_like(a)", a=array)
    return expression("np.full_like(a, v)", a=array, v=syntax.typed_literal(neutral, fact.element))
