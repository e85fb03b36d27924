"""A loop's statements, as statements that do the work of up to 64 iterations."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.masks import ALL, NONE, WORD, both, inverse
from ast_tools.compiler.lowering.words.logic import bits, selected
from ast_tools.compiler.lowering.words.reading import assignments, exits
from ast_tools.compiler.lowering.words.values import (
    BitSliced,
    Stretch,
    Unfit,
    Values,
    array_of,
    is_whole,
    reads_memory,
    word_of,
)


class Body(Values):
    """Translates a simplified body, whose `results` are the variables that it accumulates in."""

    def __init__(
        self, loop: ir.Loop, stretch: Stretch, names: Names, results: set[str], leave: ir.Block
    ) -> None:
        super().__init__(loop, stretch, names)
        self.results, self.leave = results, leave
        self.temporaries = flow.assigned(loop.body) - results
        self.meanings: dict[str, ast.expr] = {}
        self.operations: dict[str, str] = {}  # how each result is accumulated
        self.targets: dict[str, tuple[ast.expr, ast.expr, ast.expr]] = {}  # view, array and index
        self.stores = False
        self.exits = exits(loop.body)
        self.speculative = self.exits > 0
        self.waiting: list[ir.Statement] = []  # until no iteration in the word can leave
        self.block(loop.body)

    def resolved(self, node: ast.expr) -> ast.expr:
        """With each temporary replaced by its word, or by the formula that it was given."""

        def meaning(part: ast.AST) -> ast.AST | None:
            if not (isinstance(part, ast.Name) and syntax.is_local(part)):
                return None
            if part.id not in self.temporaries | self.results:
                return None
            value = self.meanings.get(part.id)
            if value is not None and word_of(value) and is_whole(part):
                return syntax.noted(value, type=type_of(part))
            if value is None or type_of(value) != type_of(part):
                raise Unfit(f"`{part.id}` has to be followed from one element to the next")
            return value

        return syntax.rewrite(node, meaning)

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self.line = statement.line or self.line
            if isinstance(statement, ir.If):
                self.branch(statement)
            elif pairs := assignments(statement):
                self.assign(pairs)
            elif isinstance(statement.leaves[0], ast.Break) and block is not self.loop.body:
                self.emit(ir.If(self.active(ALL), self.leave))
                self.exits -= 1
                self.after_exits()
            elif not isinstance(statement.leaves[0], ast.Pass):
                raise Unfit(f"`{syntax.key(statement.leaves[0])}` has no form for words")

    def active(self, word: ast.expr) -> ast.expr:
        return both(both(self.mask, word), self.stretch.active)

    def after_exits(self, *statements: ir.Statement) -> None:
        self.waiting += statements
        if not self.exits:
            self.emit(*self.waiting)
            self.waiting = []

    def branch(self, branch: ir.If) -> None:
        test = self.truth(self.resolved(branch.test))
        # A test that is needed twice is kept, since a store between could change it.
        steps = sum(len(assignments(statement)) or 1 for statement in branch.body)
        several = branch.orelse or steps > 1 or any(s.blocks for s in branch.body)
        if several or flow.assigned(branch.body) & self.temporaries:
            test = self.held(test, "chosen")
        before, after = self.meanings, []
        for arm, word in ((branch.body, test), (branch.orelse, inverse(test))):
            self.meanings = dict(before)
            with self.under(self.narrowed(word)):
                self.block(arm)
            after.append(self.meanings)
            # A store in one arm ends a formula for the other too.
            before = {name: value for name, value in before.items() if name in self.meanings}
        self.meanings = {}
        for name in sorted(after[0].keys() & after[1].keys()):
            first, second = after[0][name], after[1][name]
            if first is second:
                self.meanings[name] = first
            elif (one := word_of(first)) and (other := word_of(second)):
                self.meanings[name] = self.named(first, selected(test, one, other))

    def named(self, variable: ast.expr, word: ast.expr) -> ast.expr:
        word = self.held(word, f"{syntax.key(variable)}_bits")
        return syntax.with_mark(syntax.loaded(variable), BitSliced(word))

    def assign(self, pairs: list[tuple[ast.expr, ast.expr]]) -> None:
        meanings, stores = {}, []
        for target, value in pairs:
            if (array := array_of(target)) and array.packed == 1:
                place, value = self.resolved(target), self.resolved(value)
                word = self.truth(value) if array.element == BOOL else self.lowest(value)
                stores.append((place, self.held(word, "stored") if pairs[1:] else word))
            elif isinstance(target, ast.Name) and target.id in self.temporaries:
                value = self.resolved(value)
                is_word = self.is_bit(value)
                meanings[target.id] = self.named(target, self.truth(value)) if is_word else value
            elif pairs[1:]:
                raise Unfit(f"`{syntax.key(target)}` is assigned along with something else")
            else:
                self.accumulate(target, value)
        self.meanings.update(meanings)
        for place, word in stores:
            self.store(place, word)

    def store(self, target: ast.expr, word: ast.expr) -> None:
        run = self.run(target, self.stretch.first)
        if run is None:
            raise Unfit(f"`{syntax.key(target)}` does not move along a row, one element at a time")
        if self.exits:
            raise Unfit(f"it stores `{syntax.key(target)}` before it decides whether to leave")
        self.stores, number = True, self.stretch.number
        if number is not None and self.mask is None:
            key = syntax.key(syntax.tuple_of(*run))
            if key not in self.targets:
                view = self.names.new(f"{getattr(run[0], 'id', 'target')}_words")
                self.targets[key] = (syntax.name(view), *run)
            self.emit(ir.assign(syntax.element(self.targets[key][0], number), word))
        else:
            place = self.run(target, self.stretch.start) or run
            self.emit(ir.Simple(ast.Expr(bits("store_word", *place, word, self.active(ALL)))))
        self.forget_memory()

    def forget_memory(self) -> None:
        self.meanings = {n: value for n, value in self.meanings.items() if not reads_memory(value)}

    def accumulate(self, target: ast.expr, value: ast.expr) -> None:
        """A count, a flag or a parity, in a variable or in one element of a plain array."""
        place, array = target, array_of(target)
        if isinstance(target, ast.Subscript) and array and not array.packed:
            place = self.resolved(target)
            if not all(map(self.is_invariant, [place.value, place.slice])):  # type: ignore[attr-defined]
                raise Unfit(f"`{syntax.key(target)}` is not an element of one bit")
        elif not isinstance(target, ast.Name):
            raise Unfit(f"`{syntax.key(target)}` is not an element of one bit")
        found = (self.setting if array is None else self.updating)(target, place, value)
        if found is None or self.operations.setdefault(syntax.key(place), found[0]) != found[0]:
            raise Unfit(f"`{syntax.key(target)}` is not a count or a flag")
        # An element is touched only if some iteration would touch it.
        masked = array and self.mask is not None
        self.after_exits(*([ir.If(self.active(ALL), found[1])] if masked else found[1]))
        if array:
            self.forget_memory()

    def setting(
        self, target: ast.expr, place: ast.expr, value: ast.expr
    ) -> tuple[str, ir.Block] | None:
        if flow.is_invariant(value, flow.assigned([self.loop])):
            return self.set_if(ALL, place, value)
        return self.updating(target, place, value)

    def set_if(self, word: ast.expr, place: ast.expr, value: ast.expr) -> tuple[str, ir.Block]:
        test, setting = self.active(word), ir.assign(place, value)
        always = test is self.stretch.active
        return f"= {syntax.key(value)}", (setting if always else ir.If(test, (setting,)),)

    def updating(
        self, target: ast.expr, place: ast.expr, value: ast.expr
    ) -> tuple[str, ir.Block] | None:
        update = updates.match(ir.assign(target, value))
        if update is None or not update.fold.is_exact:
            return None
        fold, operands = update.fold, list(update.operands(value))
        if fold.type == BOOL and len(fold.operator) == 1:
            return self.flagging(update, place, [node for node, _ in operands])
        if fold.operator != "+" or not _is_wide(value):
            return None
        counts = [
            reductions.folded_in(fold, place, amount, sign)
            for operand, outer in operands
            for node, sign in _terms(operand, outer)
            for amount in self.amounts(self.resolved(node))
        ]
        return "+", tuple(counts)

    def amounts(self, node: ast.expr) -> list[ast.expr]:
        """Integers that add up to the sum of `node` over the iterations."""
        if self.is_bit(node):
            word = self.active(self.truth(node))
            return [] if word is NONE else [bits("popcount", word, type=INT64)]
        if self.is_invariant(node) and is_whole(node):
            return [_scaled(node, bits("popcount", self.active(ALL), type=INT64))]
        if isinstance(node, ast.IfExp) and is_whole(node):
            test = self.held(self.truth(node.test), "chosen")
            return sum(self.choice(node, test, self.amounts), [])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and _is_wide(node):
            for weight, rest in ((node.left, node.right), (node.right, node.left)):
                if self.is_invariant(weight):
                    return [_scaled(weight, amount) for amount in self.amounts(rest)]
        raise Unfit(f"it adds up `{syntax.key(node)}`, which is more than a bit")

    def flagging(
        self, update: updates.Update, place: ast.expr, operands: list[ast.expr]
    ) -> tuple[str, ir.Block] | None:
        sign = update.fold.operator
        if sign == "^" and operands[1:] or any(type_of(node) != BOOL for node in operands):
            return None
        # After `found or`, nothing is evaluated once the flag is set.
        speculative, self.speculative = self.speculative, self.speculative or bool(update.skipped)
        rest = syntax.joined(ast.Or() if sign == "|" else ast.And(), operands)
        word = self.truth(self.resolved(rest))
        self.speculative = speculative
        if sign == "^":
            count = bits("popcount", self.active(word))
            return "^", (ir.from_template("a ^= count % 2 == 1", a=place, count=count),)
        return self.set_if(
            word if sign == "|" else inverse(word), place, syntax.literal(sign == "|")
        )


def _is_wide(node: ast.expr) -> bool:
    """Sums of these wrap round alike, however they are grouped."""
    return type_of(node) in (INT64, WORD)


def _terms(node: ast.expr, sign: int) -> Iterator[tuple[ast.expr, int]]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub) and _is_wide(node):
        yield from _terms(node.left, sign)
        yield from _terms(node.right, sign if isinstance(node.op, ast.Add) else -sign)
    else:
        yield node, sign


def _scaled(weight: ast.expr, amount: ast.expr) -> ast.expr:
    return syntax.times(weight if type_of(weight) == INT64 else syntax.cast(weight, INT64), amount)
