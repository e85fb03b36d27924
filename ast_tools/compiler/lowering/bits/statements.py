"""This module bit-slices statements. Stores write words, and counts become population counts.

if a[i]:                    chosen = word_at(a, i_first, word)
    b[i] = c[i]      ->     store_word(b, i_first + 64 * word, word_at(c, i_first, word), chosen)
    count += 1              count += popcount(chosen)
"""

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
from ast_tools.compiler.lowering.bits import values
from ast_tools.compiler.lowering.bits.logic import bits, select
from ast_tools.compiler.lowering.bits.preparation import assignments, count_exits
from ast_tools.compiler.lowering.bits.values import Chunk, Unfit, is_integral, word_of
from ast_tools.compiler.lowering.masks import ALL, NONE, WORD, and_, invert

_Update = tuple[str, ir.Block]  # an operation, such as "+", and its code; a result has only one


class BodySlicer(values.ValueSlicer):
    """Translates a simplified body. It reduces into `results`, and runs `leave` for a `break`."""

    def __init__(
        self, loop: ir.Loop, chunk: Chunk, names: Names, results: set[str], leave: ir.Block
    ) -> None:
        super().__init__(loop, chunk, names)
        self.results, self.leave = results, leave
        self.temporaries = flow.assigned(loop.body) - results
        self.definitions: dict[str, ast.expr] = {}  # the present value of each temporary
        self.operations: dict[str, str] = {}  # how each result is accumulated
        self.targets: dict[str, tuple[ast.expr, ast.expr, ast.expr]] = {}  # view, array and index
        self.stores = False
        self.exits = count_exits(loop.body)
        self.speculative = self.exits > 0
        self.deferred: list[ir.Statement] = []  # updates deferred until the last exit has passed
        self.slice_block(loop.body)

    def resolve(self, node: ast.expr) -> ast.expr:
        """Replace each temporary by its word, or by the expression that defines it."""

        def definition(part: ast.AST) -> ast.AST | None:
            if not (isinstance(part, ast.Name) and syntax.is_local(part)):
                return None
            if part.id not in self.temporaries | self.results:
                return None
            value = self.definitions.get(part.id)
            if value is not None and word_of(value) and is_integral(part):
                return syntax.copy_with(value, type=type_of(part))
            if value is None or type_of(value) != type_of(part):
                raise Unfit(f"`{part.id}` has to be followed from one element to the next")
            return value

        return syntax.rewrite(node, definition)

    def slice_block(self, block: ir.Block) -> None:
        for statement in block:
            self.line = statement.line or self.line
            if isinstance(statement, ir.If):
                self.slice_branch(statement)
            elif pairs := assignments(statement):
                self.assign(pairs)
            elif isinstance(statement.leaves[0], ast.Break) and block is not self.loop.body:
                self.emit(ir.If(self.mask_word(ALL), self.leave))
                self.exits -= 1
                self.emit_after_exits()
            elif not isinstance(statement.leaves[0], ast.Pass):
                raise Unfit(f"`{syntax.key(statement.leaves[0])}` has no form for words")

    def mask_word(self, word: ast.expr) -> ast.expr:
        return and_(and_(self.mask, word), self.chunk.active)

    def emit_after_exits(self, *statements: ir.Statement) -> None:
        self.deferred += statements
        if not self.exits:
            self.emit(*self.deferred)
            self.deferred = []

    def slice_branch(self, branch: ir.If) -> None:
        test = self.to_mask(self.resolve(branch.test))
        # A test that is needed twice is saved, since a store between could change it.
        count = sum(len(assignments(statement)) or 1 for statement in branch.body)
        several = branch.orelse or count > 1 or any(s.blocks for s in branch.body)
        if several or flow.assigned(branch.body) & self.temporaries:
            test = self.bind(test, "chosen")
        before, after = self.definitions, []
        for arm, word in ((branch.body, test), (branch.orelse, invert(test))):
            self.definitions = dict(before)
            with self.under_mask(self.narrow_mask(word)):
                self.slice_block(arm)
            after.append(self.definitions)
            # A store in one arm invalidates a definition in the other too.
            before = {name: value for name, value in before.items() if name in self.definitions}
        self.definitions = {}
        for name in sorted(after[0].keys() & after[1].keys()):
            first, second = after[0][name], after[1][name]
            if first is second:
                self.definitions[name] = first
            elif (one := word_of(first)) and (other := word_of(second)):
                self.definitions[name] = self.bind_variable(first, select(test, one, other))

    def bind_variable(self, variable: ast.expr, word: ast.expr) -> ast.expr:
        word = self.bind(word, f"{syntax.key(variable)}_bits")
        return syntax.with_mark(syntax.as_load(variable), values.BitSliced(word))

    def assign(self, pairs: list[tuple[ast.expr, ast.expr]]) -> None:
        definitions, stores = {}, []
        for target, value in pairs:
            if (array := values.array_of(target)) and array.packed == 1:
                place, value = self.resolve(target), self.resolve(value)
                word = self.to_mask(value) if array.element == BOOL else self.low_bit(value)
                stores.append((place, self.bind(word, "stored") if len(pairs) > 1 else word))
            elif isinstance(target, ast.Name) and target.id in self.temporaries:
                value = self.resolve(value)
                if self.is_bit(value):
                    value = self.bind_variable(target, self.to_mask(value))
                definitions[target.id] = value
            elif len(pairs) > 1:
                raise Unfit(f"`{syntax.key(target)}` is assigned along with something else")
            else:
                self.accumulate(target, value)
        self.definitions.update(definitions)
        for place, word in stores:
            self.store(place, word)

    def store(self, target: ast.expr, word: ast.expr) -> None:
        access = self.match_access(target, self.chunk.first)
        if access is None:
            raise Unfit(f"`{syntax.key(target)}` does not move along a row, one element at a time")
        if self.exits:
            raise Unfit(f"it stores `{syntax.key(target)}` before it decides whether to leave")
        self.stores, number = True, self.chunk.number
        if number is not None and self.mask is None:
            key = syntax.key(syntax.tuple_of(*access))
            if key not in self.targets:
                view = self.names.new(f"{getattr(access[0], 'id', 'target')}_words")
                self.targets[key] = (syntax.name(view), *access)
            self.emit(ir.assign(syntax.element(self.targets[key][0], number), word))
        else:
            place = self.match_access(target, self.chunk.start) or access
            self.emit(ir.Simple(ast.Expr(bits("store_word", *place, word, self.mask_word(ALL)))))
        self.forget_memory()

    def forget_memory(self) -> None:
        """Drop the definitions that a store may have changed."""
        self.definitions = {n: x for n, x in self.definitions.items() if not values.reads_memory(x)}

    def accumulate(self, target: ast.expr, value: ast.expr) -> None:
        """Reduce into a count, a flag or a parity: a variable, or an element of a plain array."""
        place, array = target, values.array_of(target)
        if isinstance(target, ast.Subscript) and array and not array.packed:
            place = self.resolve(target)
            if not all(map(self.is_invariant, [place.value, place.slice])):  # type: ignore[attr-defined]
                raise Unfit(f"`{syntax.key(target)}` is not an element of one bit")
        elif not isinstance(target, ast.Name):
            raise Unfit(f"`{syntax.key(target)}` is not an element of one bit")
        if array is None and flow.is_invariant(value, flow.assigned([self.loop])):
            found: _Update | None = self.set_if(ALL, place, value)
        else:
            found = self.slice_update(target, place, value)
        if found is None or self.operations.setdefault(syntax.key(place), found[0]) != found[0]:
            raise Unfit(f"`{syntax.key(target)}` is not a count or a flag")
        # An element is touched only if some iteration would touch it.
        masked = array and self.mask is not None
        self.emit_after_exits(*([ir.If(self.mask_word(ALL), found[1])] if masked else found[1]))
        if array:
            self.forget_memory()

    def set_if(self, word: ast.expr, place: ast.expr, value: ast.expr) -> _Update:
        test, setting = self.mask_word(word), ir.assign(place, value)
        always = test is self.chunk.active
        return f"= {syntax.key(value)}", (setting if always else ir.If(test, (setting,)),)

    def slice_update(self, target: ast.expr, place: ast.expr, value: ast.expr) -> _Update | None:
        update = updates.match(ir.assign(target, value))
        if update is None or not update.fold.is_exact:
            return None
        fold, operands = update.fold, list(update.operands(value))
        if fold.type == BOOL and len(fold.operator) == 1:  # one of + * & | ^
            return self.slice_flag(update, place, [node for node, _ in operands])
        if fold.operator != "+" or not _is_wide(value):
            return None
        counts = [
            _add_count(fold, place, amount, sign)
            for operand, outer in operands
            for node, sign in _signed_terms(operand, outer)
            for amount in self.sum_bits(self.resolve(node))
        ]
        return "+", tuple(counts)

    def sum_bits(self, node: ast.expr) -> list[ast.expr]:
        """Return integers that add up to the sum of `node` over the active iterations."""
        if self.is_bit(node):
            word = self.mask_word(self.to_mask(node))
            return [] if word is NONE else [bits("popcount", word, type=INT64)]
        if self.is_invariant(node) and is_integral(node):
            return [_scale(node, bits("popcount", self.mask_word(ALL), type=INT64))]
        if isinstance(node, ast.IfExp) and is_integral(node):
            test = self.bind(self.to_mask(node.test), "chosen")
            return sum(self.translate_arms(node, test, self.sum_bits), [])
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and _is_wide(node):
            for weight, rest in ((node.left, node.right), (node.right, node.left)):
                if self.is_invariant(weight):
                    return [_scale(weight, amount) for amount in self.sum_bits(rest)]
        raise Unfit(f"it adds up `{syntax.key(node)}`, which is more than a bit")

    def slice_flag(
        self, update: updates.Update, place: ast.expr, operands: list[ast.expr]
    ) -> _Update | None:
        operator = update.fold.operator
        if operator == "^" and len(operands) > 1 or any(type_of(node) != BOOL for node in operands):
            return None
        # After `found or`, nothing is evaluated once the flag is set.
        speculative, self.speculative = self.speculative, self.speculative or bool(update.skipped)
        rest = syntax.bool_op(ast.Or() if operator == "|" else ast.And(), operands)
        word = self.to_mask(self.resolve(rest))
        self.speculative = speculative
        if operator == "^":
            count = bits("popcount", self.mask_word(word))
            return "^", (ir.from_template("a ^= count % 2 == 1", a=place, count=count),)
        word = word if operator == "|" else invert(word)
        return self.set_if(word, place, syntax.literal(operator == "|"))


def _is_wide(node: ast.expr) -> bool:
    """Return whether this is a 64-bit integer, whose sums wrap alike however they are grouped."""
    return type_of(node) in (INT64, WORD)


def _signed_terms(node: ast.expr, sign: int) -> Iterator[tuple[ast.expr, int]]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub) and _is_wide(node):
        yield from _signed_terms(node.left, sign)
        yield from _signed_terms(node.right, sign if isinstance(node.op, ast.Add) else -sign)
    else:
        yield node, sign


def _add_count(fold: updates.Fold, target: ast.expr, amount: ast.expr, sign: int) -> ir.Statement:
    """Add or subtract an int64. For a uint64 target it is cast, or the sum would be a float."""
    amount = syntax.cast(amount, fold.type) if fold.type.name == "uint64" else amount
    return ir.from_template("a += b" if sign > 0 else "a -= b", a=target, b=amount)


def _scale(weight: ast.expr, amount: ast.expr) -> ast.expr:
    return syntax.times(weight if type_of(weight) == INT64 else syntax.cast(weight, INT64), amount)
