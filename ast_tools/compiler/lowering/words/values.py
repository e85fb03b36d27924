"""Expressions of one iteration, as words that hold their value in 64 iterations."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import BOOL, INT64, Type
from ast_tools.compiler.lowering.masks import (
    ALL,
    NONE,
    WORD,
    Mask,
    Masking,
    both,
    differing,
    either,
    inverse,
    is_costly,
)
from ast_tools.compiler.lowering.words.logic import WIDTH, bits, compared, selected

_BITWISE = {ast.BitAnd: both, ast.BitOr: either, ast.BitXor: differing}
_LOWEST_BIT = {**_BITWISE, ast.Mult: both, ast.Add: differing, ast.Sub: differing}
_LOGICAL = {np.logical_and: both, np.logical_or: either, np.logical_xor: differing}
_CASTS = (int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)


class Unfit(Exception):
    """Why a loop cannot run on words, as the end of a sentence."""


@dataclass(frozen=True)
class Stretch:
    """The iterations that one pass over the body stands for."""

    first: ast.expr
    number: ast.expr | None  # of a whole word, counting from `first`; None for a ragged one
    length: ast.expr
    active: ast.expr  # the bits that stand for an iteration
    reader: str = "word_at"  # the function that reads a whole word

    @property
    def start(self) -> ast.expr:
        whole = self.number
        return self.first if whole is None else syntax.add(self.first, syntax.times(WIDTH, whole))


@dataclass(frozen=True)
class BitSliced(syntax.Mark):
    """A read of a one-bit variable whose values in 64 iterations are the bits of one word."""

    word: ast.expr


def word_of(node: ast.AST) -> ast.expr | None:
    mark = syntax.mark_of(node, BitSliced)
    return mark.word if mark else None


def is_whole(node: ast.AST) -> bool:
    type_ = type_of(node)
    return type_ is not None and (type_ == BOOL or type_.is_integer)


def array_of(node: ast.AST) -> Type | None:
    """The type of the array that this node indexes."""
    type_ = type_of(node.value) if isinstance(node, ast.Subscript) else None
    return type_ if type_ and type_.kind == "array" else None


def is_one_bit(node: ast.AST) -> bool:
    return (type_ := array_of(node)) is not None and type_.packed == 1


def reads_memory(node: ast.AST) -> bool:
    return any(array_of(part) and not is_array(part) for part in ast.walk(node))


def is_array(node: ast.AST) -> bool:
    return (type_ := type_of(node)) is not None and type_.kind == "array"


class Values(Masking):
    """Translates expressions in which a name with a `word` stands for that word's bits."""

    def __init__(self, loop: ir.Loop, stretch: Stretch, names: Names) -> None:
        self.loop, self.stretch, self.names = loop, stretch, names
        super().__init__()
        self.loaded: dict[str, tuple[ast.expr, ast.expr]] = {}  # each array and index
        self.line = loop.line  # of the user's statement that is being translated
        self.speculative = False  # not even the iterations of the mask need evaluate this
        self._held: dict[ast.AST, ast.expr] = {}
        self._start: ast.expr | None = None

    def emit(self, *statements: ir.Statement) -> None:
        rewritten = ir.rewrite(statements, self._held.get)
        self.emitted += (replace(statement, line=self.line) for statement in rewritten)

    def held(self, word: ast.expr, wanted: str) -> ast.expr:
        """A variable for the word's present value."""
        if word in (ALL, NONE) or isinstance(word, ast.Name):
            return word
        if word not in self._held:
            variable = syntax.name(self.names.new(wanted), WORD)
            self.emit(ir.assign(variable, word))
            self._held[word] = variable
        return self._held[word]

    def kept(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        return test  # `held` names it later, if its mask is ever used

    def narrowed(self, test: ast.expr, *users: ast.expr) -> Mask:
        return both(self.mask, test)

    def any_of(self, mask: ast.expr) -> ast.expr:
        return self.held(mask, "reached")

    def is_invariant(self, node: ast.expr) -> bool:
        """The same in every iteration, and safe to evaluate when none would."""
        varies = any(word_of(part) for part in ast.walk(node))
        return not (varies or self.loop.variable in syntax.names_read(node) or reads_memory(node))

    def run(self, node: ast.expr, start: ast.expr) -> tuple[ast.expr, ast.expr] | None:
        """The array, and the index at iteration `start`, if this moves along a row of bits."""
        if not isinstance(node, ast.Subscript) or not is_one_bit(node) or is_array(node):
            return None
        array, index = node.value, syntax.indices(node)
        while isinstance(array, ast.Subscript) and array_of(array):
            index = syntax.indices(array) + index
            array = array.value
        if not all((type_ := type_of(part)) and type_.is_integer for part in index):
            return None
        offset = integers.evaluate(index[-1]) - integers.evaluate(self.loop.index)
        if offset.is_opaque or any(word_of(part) for part in ast.walk(index[-1])):
            return None
        if not all(map(self.is_invariant, [array, *index[:-1], offset.node()])):
            return None
        if not flow.is_invariant(array, ()):
            return None
        last = (integers.evaluate(start) + offset).node()
        return array, syntax.group(*index[:-1], last)

    def varies(self, node: ast.expr) -> bool:
        parts = (part for part in ast.walk(node) if isinstance(part, ast.expr))
        return any(word_of(part) or self.run(part, self.stretch.first) for part in parts)

    def is_bit(self, node: ast.expr) -> bool:
        """Is its value always 0 or 1?"""
        if not is_whole(node):
            return False
        if type_of(node) == BOOL or word_of(node) or syntax.integer_of(node) in (0, 1):
            return True
        if isinstance(node, ast.BinOp):
            left, right = self.is_bit(node.left), self.is_bit(node.right)
            if isinstance(node.op, ast.Sub):
                return right and syntax.integer_of(node.left) == 1
            if isinstance(node.op, ast.BitAnd):
                return left or right
            return left and right and isinstance(node.op, ast.BitOr | ast.BitXor | ast.Mult)
        if isinstance(node, ast.IfExp):
            return self.is_bit(node.body) and self.is_bit(node.orelse)
        if isinstance(node, ast.BoolOp) or syntax.calls(node, *_CASTS):
            return all(map(self.is_bit, integers.operands(node)))
        return is_one_bit(node) and type_of(node) == Type("uint", "uint8")

    def plain_truth(self, node: ast.expr) -> ast.expr:
        if not self.varies(node):
            return self.gathered(node)
        if isinstance(node, ast.IfExp):
            return self.chosen(node, self.truth)
        if isinstance(node, ast.Compare):
            return self.comparison(node)
        if isinstance(node, ast.Call) and type_of(node) == BOOL:
            return self.call(node)
        if self.is_bit(node) or is_one_bit(node):
            return self.arithmetic(node) or self.gathered(node)
        return self.gathered(node)

    def lowest(self, node: ast.expr) -> ast.expr:
        """The word of `node & 1`, which is what an integer array of one bit keeps."""
        if not is_whole(node):
            raise Unfit(f"`{syntax.key(node)}` is not an integer")
        if self.is_bit(node):
            return self.truth(node)
        word = self.arithmetic(node) if self.varies(node) else None
        return word or self.gathered(syntax.expression("value & 1", value=node))

    def arithmetic(self, node: ast.expr) -> ast.expr | None:
        """The lowest bit of an integer, where it follows from those of the operands."""
        if word := word_of(node):
            return word
        if run := self.run(node, self.stretch.first):
            self.loaded[syntax.key(syntax.tuple_of(*run))] = run
            number, reader = self.stretch.number, self.stretch.reader
            return bits("load_word", *run) if number is None else bits(reader, *run, number)
        if isinstance(node, ast.IfExp):
            return self.chosen(node, self.lowest)
        operands = integers.operands(node)
        if not all(map(is_whole, operands)):
            return None
        if isinstance(node, ast.BinOp) and type(node.op) in _LOWEST_BIT:
            return _LOWEST_BIT[type(node.op)](*map(self.lowest, operands))
        if isinstance(node, ast.UnaryOp):
            word = self.lowest(node.operand)
            return inverse(word) if isinstance(node.op, ast.Invert) else word
        return self.lowest(*operands) if syntax.calls(node, *_CASTS) else None

    def chosen(self, node: ast.IfExp, translate: Callable[[ast.expr], ast.expr]) -> ast.expr:
        test = self.held(self.truth(node.test), "chosen")
        return selected(test, *self.choice(node, test, translate))

    def comparison(self, node: ast.Compare) -> ast.expr:
        left, right, sign = node.left, node.comparators[0], node.ops[0]
        if isinstance(sign, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return self.gathered(node)
        with_zero = isinstance(sign, ast.Eq | ast.NotEq) and syntax.integer_of(right) == 0
        if with_zero or self.is_bit(left) and self.is_bit(right):
            return compared(sign, self.truth(left), self.truth(right))
        return self.gathered(node)

    def call(self, node: ast.Call) -> ast.expr:
        if syntax.calls(node, bool, np.bool_):
            return self.truth(*node.args)
        if syntax.calls(node, np.logical_not):
            return inverse(self.truth(*node.args))
        if syntax.calls(node, *_LOGICAL):
            return _LOGICAL[syntax.bound_to(node.func)](*map(self.truth, node.args))
        return self.gathered(node)

    def gathered(self, node: ast.expr) -> ast.expr:
        """The word of a test that has to be made for each iteration, such as `x[i] > limit`."""
        if isinstance(node, ast.Constant):
            return ALL if node.value else NONE
        if (type_ := type_of(node)) and not type_.is_number:
            raise Unfit(f"`{syntax.key(node)}` is not a number")
        if self.is_invariant(node):
            return bits("spread", node)
        if self.speculative and reads_memory(node):
            raise Unfit(f"a word would evaluate `{syntax.key(node)}` where the loop does not")
        start = self.stretch.start
        if not isinstance(start, ast.Name):
            if self._start is None:
                self._start = syntax.name(self.names.new(f"{self.loop.variable}_word"), INT64)
                self.emit(ir.assign(self._start, start))
            start = self._start
        lane = syntax.subtract(self.loop.index, start)

        def from_word(part: ast.AST) -> ast.AST | None:
            if not (held := word_of(part)):
                return None
            bit, type_ = bits("bit_at", held, lane, type=BOOL), type_of(part)
            return syntax.cast(bit, type_) if type_ and type_ != BOOL else bit

        word = syntax.name(self.names.new("passed"), WORD)
        one = bits("placed", syntax.rewrite(node, from_word), lane)
        step: ir.Statement = ir.from_template("word |= one", word=word, one=one)
        costly = is_costly(ast.walk(node))
        if self.mask and (costly or reads_memory(node)):
            step = ir.If(bits("bit_at", self.any_of(self.mask), lane, type=BOOL), (step,))
        lanes = ir.range_loop(
            self.loop.variable, start, syntax.add(start, self.stretch.length), [step]
        )
        inside = syntax.expression(
            "start <= i < stop", start=self.loop.start, i=self.loop.index, stop=self.loop.stop
        )
        self.emit(ir.assign(word, NONE))
        with self.unless_idle(costly):
            self.emit(replace(lanes, known=(inside, *self.loop.known)))
        return word
