"""Random numbers that are pure functions of `(seed, index, draw)`, and so the same on any thread.

The generator is Philox4x64-10, with the key `(seed, 0)` and the counter `(index, draw, 0, 0)`. The
`fast_` functions use Philox4x32-10, whose products suit vector instructions. Arguments are 64-bit
integers, signed or not.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types

from ast_tools.host.target import host
from ast_tools.runtime import philox
from ast_tools.runtime.elementary import calls as elementary
from ast_tools.runtime.elementary.values import Integer, Machine, Real, Trace
from ast_tools.runtime.lowering import Emit, Function, as_words, compiles_as, expect_integers
from ast_tools.runtime.vectors.instructions import INSTRUCTIONS, Call

__all__ = ["bits", "fast_normal", "fast_uniform", "normal", "uniform"]

_SPARE_BITS, _ULP = 11, 2.0**-53
# A narrow block has words for one normal alone, so uniforms take theirs under another key.
_UNIFORM_KEY = 0x9E3779B97F4A7C15


class _InPython:
    """What a draw is made with. `_Compiled` has the same members."""

    log, sqrt, cos = math.log, math.sqrt, math.cos

    @staticmethod
    def fraction(word: int) -> float:
        return (word >> _SPARE_BITS) * _ULP


class _Compiled:
    def __init__(self, context: Any, builder: ir.IRBuilder, lanes: int) -> None:
        self.context, self.trace = context, Trace(builder, Machine.of_host(), lanes)

    def fraction(self, word: Integer) -> Real:
        return (word >> _SPARE_BITS).to_double(signed=False) * _ULP

    def log(self, x: Real) -> Real:
        return self._elementary("log", x)

    def cos(self, x: Real) -> Real:
        return self._elementary("cos", x)

    def sqrt(self, x: Real) -> Real:
        return Real(self.trace, self.trace.intrinsic("sqrt", x.llvm))

    def _elementary(self, name: str, x: Real) -> Real:
        if elementary.is_chosen(self.context):
            return Real(self.trace, elementary.emit(self.context, self.trace.builder, name, x.llvm))
        return Real(self.trace, self.trace.intrinsic(name, x.llvm))


Draw = Callable[..., Any]  # from `_InPython` or a `_Compiled`, the seed, the index and the draw


def _bits(using: Any, *arguments: Any) -> Any:
    return philox.three_words(*arguments)[0]


def _uniform(using: Any, *arguments: Any) -> Any:
    return using.fraction(_bits(using, *arguments))


def _normal(using: Any, *arguments: Any) -> Any:
    return _box_muller(using, *philox.three_words(*arguments)[1:])


def _fast_uniform(using: Any, seed: Any, index: Any, draw: Any) -> Any:
    return using.fraction(philox.two_words(seed ^ _UNIFORM_KEY, index, draw)[0])


def _fast_normal(using: Any, *arguments: Any) -> Any:
    return _box_muller(using, *philox.two_words(*arguments))


def _box_muller(using: Any, radius: Any, angle: Any) -> Any:
    """Unlike a ziggurat, it neither branches nor draws again."""
    size = using.sqrt(-2.0 * using.log(1.0 - using.fraction(radius)))
    return size * using.cos(math.tau * using.fraction(angle))


def _in_python(draw: Draw, *arguments: int) -> Any:
    words = list(map(operator.index, arguments))
    for word in words:
        if not -(2**63) <= word <= philox.MASK:
            raise OverflowError(f"{word} does not fit in 64 bits")
    return draw(_InPython, *(word & philox.MASK for word in words))


def _compiled_as(draw: Draw, returns: Any, is_wide: bool = True) -> Callable[[Function], Function]:
    def emitted(context: Any, builder: ir.IRBuilder, lanes: int, words: Sequence[Any]) -> Any:
        using = _Compiled(context, builder, lanes)
        return draw(using, *(Integer(using.trace, word) for word in words)).llvm

    def on_scalars(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return emitted(context, builder, 0, as_words(context, builder, signature, values))

    def on_lanes(call: Call) -> Any:
        if is_wide and host().vector_bytes < 32:  # Two lanes cannot beat a scalar 128-bit product.
            return None
        words = [call.emit.vector(value, types.int64) for value in call.arguments]
        words += [words[0].type(None)] * (3 - len(words))  # `draw` is 0 by default.
        return emitted(call.emit.context, call.builder, call.emit.count, words)

    def typer(typing_context: Any, *kinds: Any) -> tuple[Any, Emit]:
        expect_integers("ast_tools.random", *kinds)
        return returns, on_scalars

    def register(function: Function) -> Function:
        vars(function)["_ast_tools_pure"] = True
        INSTRUCTIONS[function] = on_lanes
        return compiles_as(typer)(function)

    return register


@_compiled_as(_bits, types.uint64)
def bits(seed: int, index: int, draw: int = 0) -> int:
    """64 random bits, a `uint64` in compiled code. Vary `draw` for more numbers at one index."""
    return _in_python(_bits, seed, index, draw)


@_compiled_as(_uniform, types.float64)
def uniform(seed: int, index: int, draw: int = 0) -> float:
    """A uniform number in [0, 1): the top 53 of `bits(seed, index, draw)`."""
    return _in_python(_uniform, seed, index, draw)


@_compiled_as(_normal, types.float64)
def normal(seed: int, index: int, draw: int = 0) -> float:
    """A standard normal number, independent of `uniform` and `bits` with the same arguments."""
    return _in_python(_normal, seed, index, draw)


@_compiled_as(_fast_uniform, types.float64, is_wide=False)
def fast_uniform(seed: int, index: int, draw: int = 0) -> float:
    """Like `uniform`, from another stream, which is quicker in lanes."""
    return _in_python(_fast_uniform, seed, index, draw)


@_compiled_as(_fast_normal, types.float64, is_wide=False)
def fast_normal(seed: int, index: int, draw: int = 0) -> float:
    """Like `normal`, from another stream, which is quicker in lanes."""
    return _in_python(_fast_normal, seed, index, draw)
