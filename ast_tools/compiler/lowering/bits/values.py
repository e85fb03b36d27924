"""This module bit-slices expressions: bit k of a word is the value in iteration k.

a[i] and not b[i]    ->    word_at(a, i_first, word) & ~word_at(b, i_first, word)

A test with no bitwise form, such as `x[i] > 0`, is gathered into a word by a scalar loop.
"""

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
from ast_tools.compiler.ir.syntax import is_array, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, Type
from ast_tools.compiler.lowering import masks
from ast_tools.compiler.lowering.bits.logic import WIDTH, bits, compare, select
from ast_tools.compiler.lowering.masks import ALL, NONE, WORD, and_, invert, or_, xor

_BITWISE = {ast.BitAnd: and_, ast.BitOr: or_, ast.BitXor: xor}
_LOWEST_BIT = {**_BITWISE, ast.Mult: and_, ast.Add: xor, ast.Sub: xor}
_LOGICAL = {np.logical_and: and_, np.logical_or: or_, np.logical_xor: xor}
_CASTS = (int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)


class Unfit(Exception):
    """The loop cannot be bit-sliced. The message ends a sentence of `explain()`."""


@dataclass(frozen=True)
class Chunk:
    """The iterations, at most 64, that one pass over the bit-sliced body runs."""

    first: ast.expr
    number: ast.expr | None  # which whole word, counting from `first`; None for a partial word
    length: ast.expr
    active: ast.expr  # the bits that stand for an iteration
    reader: str = "word_at"  # the function that reads a whole word

    @property
    def start(self) -> ast.expr:
        if self.number is None:
            return self.first
        return syntax.add(self.first, syntax.times(WIDTH, self.number))


@dataclass(frozen=True)
class BitSliced(syntax.Mark):
    """A read of a one-bit variable whose values in 64 iterations are the bits of one word."""

    word: ast.expr


def word_of(node: ast.AST) -> ast.expr | None:
    mark = syntax.mark_of(node, BitSliced)
    return mark.word if mark else None


def is_integral(node: ast.AST) -> bool:
    type_ = type_of(node)
    return type_ is not None and (type_ == BOOL or type_.is_integer)


def array_of(node: ast.AST) -> Type | None:
    type_ = type_of(node.value) if isinstance(node, ast.Subscript) else None
    return type_ if type_ and type_.kind == "array" else None


def is_one_bit(node: ast.AST) -> bool:
    return (type_ := array_of(node)) is not None and type_.packed == 1


def reads_memory(node: ast.AST) -> bool:
    return any(array_of(part) and not is_array(part) for part in ast.walk(node))


class ValueSlicer(masks.IfConverter):
    """Translates expressions to words. A name marked `BitSliced` stands for its word."""

    def __init__(self, loop: ir.Loop, chunk: Chunk, names: Names) -> None:
        self.loop, self.chunk, self.names = loop, chunk, names
        super().__init__()
        self.loaded: dict[str, tuple[ast.expr, ast.expr]] = {}  # the array and index of each load
        self.line = loop.line  # the user's line that is being translated
        self.speculative = False  # whether even active iterations might not evaluate this code
        self._bound: dict[ast.AST, ast.expr] = {}
        self._start: ast.expr | None = None

    def emit(self, *statements: ir.Statement) -> None:
        rewritten = ir.rewrite(statements, self._bound.get)
        self.emitted += (replace(statement, line=self.line) for statement in rewritten)

    def bind(self, word: ast.expr, wanted: str) -> ast.expr:
        """Return a variable that holds the word's present value."""
        if word in (ALL, NONE) or isinstance(word, ast.Name):
            return word
        if word not in self._bound:
            variable = syntax.name(self.names.new(wanted), WORD)
            self.emit(ir.assign(variable, word))
            self._bound[word] = variable
        return self._bound[word]

    def save_test(self, test: ast.expr, *users: ast.expr) -> ast.expr:
        return test  # `bind` names it later, if its mask is ever used.

    def narrow_mask(self, test: ast.expr, *users: ast.expr) -> masks.Mask:
        return and_(self.mask, test)

    def any_active(self, mask: ast.expr) -> ast.expr:
        return self.bind(mask, "reached")

    def is_invariant(self, node: ast.expr) -> bool:
        """Return whether the node is the same in every iteration, and safe to speculate."""
        varies = any(word_of(part) for part in ast.walk(node))
        return not (varies or self.loop.variable in syntax.names_read(node) or reads_memory(node))

    def match_access(self, node: ast.expr, start: ast.expr) -> tuple[ast.expr, ast.expr] | None:
        """Return the array and its index at iteration `start`, for a unit-stride bit access."""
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
        return any(word_of(part) or self.match_access(part, self.chunk.first) for part in parts)

    def is_bit(self, node: ast.expr) -> bool:
        """Return whether the node's value is always 0 or 1."""
        if not is_integral(node):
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
        if isinstance(node, ast.BoolOp) or syntax.is_call_to(node, *_CASTS):
            return all(map(self.is_bit, integers.operands(node)))
        return is_one_bit(node) and type_of(node) == Type("uint", "uint8")

    def simple_to_mask(self, node: ast.expr) -> ast.expr:
        if not self.varies(node):
            return self.gather(node)
        if isinstance(node, ast.IfExp):
            return self.slice_choice(node, self.to_mask)
        if isinstance(node, ast.Compare):
            return self.slice_comparison(node)
        if isinstance(node, ast.Call) and type_of(node) == BOOL:
            return self.slice_call(node)
        if self.is_bit(node) or is_one_bit(node):
            return self.slice_arithmetic(node) or self.gather(node)
        return self.gather(node)

    def low_bit(self, node: ast.expr) -> ast.expr:
        """Return the word of `node & 1`, which is what an array of one-bit integers stores."""
        if not is_integral(node):
            raise Unfit(f"`{syntax.key(node)}` is not an integer")
        if self.is_bit(node):
            return self.to_mask(node)
        word = self.slice_arithmetic(node) if self.varies(node) else None
        return word or self.gather(syntax.expression("value & 1", value=node))

    def slice_arithmetic(self, node: ast.expr) -> ast.expr | None:
        """Return the word of an integer's lowest bit, if that follows from its operands' bits."""
        if word := word_of(node):
            return word
        if access := self.match_access(node, self.chunk.first):
            self.loaded[syntax.key(syntax.tuple_of(*access))] = access
            number, reader = self.chunk.number, self.chunk.reader
            return bits("load_word", *access) if number is None else bits(reader, *access, number)
        if isinstance(node, ast.IfExp):
            return self.slice_choice(node, self.low_bit)
        operands = integers.operands(node)
        if not all(map(is_integral, operands)):
            return None
        if isinstance(node, ast.BinOp) and type(node.op) in _LOWEST_BIT:
            return _LOWEST_BIT[type(node.op)](*map(self.low_bit, operands))
        if isinstance(node, ast.UnaryOp):
            word = self.low_bit(node.operand)
            return invert(word) if isinstance(node.op, ast.Invert) else word
        return self.low_bit(*operands) if syntax.is_call_to(node, *_CASTS) else None

    def slice_choice(self, node: ast.IfExp, translate: Callable[[ast.expr], ast.expr]) -> ast.expr:
        test = self.bind(self.to_mask(node.test), "chosen")
        return select(test, *self.translate_arms(node, test, translate))

    def slice_comparison(self, node: ast.Compare) -> ast.expr:
        left, right, sign = node.left, node.comparators[0], node.ops[0]
        if isinstance(sign, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return self.gather(node)
        with_zero = isinstance(sign, ast.Eq | ast.NotEq) and syntax.integer_of(right) == 0
        if with_zero or self.is_bit(left) and self.is_bit(right):
            return compare(sign, self.to_mask(left), self.to_mask(right))
        return self.gather(node)

    def slice_call(self, node: ast.Call) -> ast.expr:
        if syntax.is_call_to(node, bool, np.bool_):
            return self.to_mask(*node.args)
        if syntax.is_call_to(node, np.logical_not):
            return invert(self.to_mask(*node.args))
        if syntax.is_call_to(node, *_LOGICAL):
            return _LOGICAL[syntax.bound_to(node.func)](*map(self.to_mask, node.args))
        return self.gather(node)

    def gather(self, node: ast.expr) -> ast.expr:
        """Return the word of a test that is evaluated for each iteration, such as `x[i] > 0`."""
        if isinstance(node, ast.Constant):
            return ALL if node.value else NONE
        if (type_ := type_of(node)) and not type_.is_number:
            raise Unfit(f"`{syntax.key(node)}` is not a number")
        if self.is_invariant(node):
            return bits("spread", node)
        if self.speculative and reads_memory(node):
            raise Unfit(f"a word would evaluate `{syntax.key(node)}` where the loop does not")
        start = self.chunk.start
        if not isinstance(start, ast.Name):
            if self._start is None:
                self._start = syntax.name(self.names.new(f"{self.loop.variable}_word"), INT64)
                self.emit(ir.assign(self._start, start))
            start = self._start
        position = syntax.subtract(self.loop.index, start)

        def from_word(part: ast.AST) -> ast.AST | None:
            if not (sliced := word_of(part)):
                return None
            bit, type_ = bits("bit_at", sliced, position, type=BOOL), type_of(part)
            return syntax.cast(bit, type_) if type_ and type_ != BOOL else bit

        word = syntax.name(self.names.new("passed"), WORD)
        one = bits("placed", syntax.rewrite(node, from_word), position)
        put: ir.Statement = ir.from_template("word |= one", word=word, one=one)
        costly = masks.is_costly(ast.walk(node))
        if self.mask and (costly or reads_memory(node)):
            put = ir.If(bits("bit_at", self.any_active(self.mask), position, type=BOOL), (put,))
        loop, stop = self.loop, syntax.add(start, self.chunk.length)
        gather = ir.range_loop(loop.variable, start, stop, [put])
        inside = syntax.expression("a <= i < b", a=loop.start, i=loop.index, b=loop.stop)
        self.emit(ir.assign(word, NONE))
        with self.skip_if_empty(costly):
            self.emit(replace(gather, facts=(inside, *self.loop.facts)))
        return word
