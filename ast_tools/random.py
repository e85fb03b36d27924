"""These random numbers are pure functions of `(seed, index, draw)`, whichever thread draws them.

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
from ast_tools.runtime.elementary.values import Integer, Real, Trace
from ast_tools.runtime.lowering import Emit, Function, cast_to_int64, compiles_as, require_integers
from ast_tools.runtime.vectors.instructions import INSTRUCTIONS, Call

__all__ = ["bits", "fast_normal", "fast_uniform", "normal", "uniform"]

_SPARE_BITS, _ULP = 11, 2.0**-53
# One normal uses all 128 bits of a Philox4x32 block, so uniforms are drawn under another key.
_UNIFORM_KEY = 0x9E3779B97F4A7C15


class _PythonMath:
    """The float operations that a draw uses, in CPython. `_CompiledMath` emits the same ones."""

    log, sqrt, cos = math.log, math.sqrt, math.cos

    @staticmethod
    def fraction(word: int) -> float:
        return (word >> _SPARE_BITS) * _ULP


class _CompiledMath:
    def __init__(self, context: Any, builder: ir.IRBuilder, lanes: int) -> None:
        self.context, self.trace = context, Trace(builder, host(), lanes)

    def fraction(self, word: Integer) -> Real:
        return (word >> _SPARE_BITS).to_double(signed=False) * _ULP

    def log(self, x: Real) -> Real:
        return self._elementary("log", x)

    def cos(self, x: Real) -> Real:
        return self._elementary("cos", x)

    def sqrt(self, x: Real) -> Real:
        return Real(self.trace, self.trace.intrinsic("sqrt", x.llvm))

    def _elementary(self, name: str, x: Real) -> Real:
        if elementary.is_enabled(self.context):
            return Real(self.trace, elementary.emit(self.context, self.trace.builder, name, x.llvm))
        return Real(self.trace, self.trace.intrinsic(name, x.llvm))


# A sampler takes `(ops, seed, index, draw)`, where `ops` is `_PythonMath` or a `_CompiledMath`.
Sampler = Callable[..., Any]


def _bits(ops: Any, *arguments: Any) -> Any:
    return philox.generate_4x64(*arguments)[0]


def _uniform(ops: Any, *arguments: Any) -> Any:
    return ops.fraction(_bits(ops, *arguments))


def _normal(ops: Any, *arguments: Any) -> Any:
    return _box_muller(ops, *philox.generate_4x64(*arguments)[1:])


def _fast_uniform(ops: Any, seed: Any, index: Any, draw: Any) -> Any:
    return ops.fraction(philox.generate_4x32(seed ^ _UNIFORM_KEY, index, draw)[0])


def _fast_normal(ops: Any, *arguments: Any) -> Any:
    return _box_muller(ops, *philox.generate_4x32(*arguments))


def _box_muller(ops: Any, radius: Any, angle: Any) -> Any:
    """Turn two random words into a normal. Unlike a ziggurat, this never branches or redraws."""
    size = ops.sqrt(-2.0 * ops.log(1.0 - ops.fraction(radius)))
    return size * ops.cos(math.tau * ops.fraction(angle))


def _draw_in_python(sample: Sampler, *arguments: int) -> Any:
    words = list(map(operator.index, arguments))
    for word in words:
        if not -(2**63) <= word <= philox.MASK:
            raise OverflowError(f"{word} does not fit in 64 bits")
    return sample(_PythonMath, *(word & philox.MASK for word in words))


def _compiles_as_draw(
    sample: Sampler, returns: Any, is_wide: bool = True
) -> Callable[[Function], Function]:
    """Give a public function its scalar and vector forms. `is_wide` means Philox4x64."""

    def emit_draw(context: Any, builder: ir.IRBuilder, lanes: int, words: Sequence[Any]) -> Any:
        ops = _CompiledMath(context, builder, lanes)
        return sample(ops, *(Integer(ops.trace, word) for word in words)).llvm

    def emit_scalar(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return emit_draw(context, builder, 0, cast_to_int64(context, builder, signature, values))

    def emit_vector(call: Call) -> Any:
        if is_wide and host().vector_bytes < 32:  # Two lanes cannot beat a scalar 128-bit product.
            return None
        words = [call.emit.vector(value, types.int64) for value in call.arguments]
        words += [words[0].type(None)] * (3 - len(words))  # `draw` is 0 by default.
        return emit_draw(call.emit.context, call.builder, call.emit.count, words)

    def typer(typing_context: Any, *kinds: Any) -> tuple[Any, Emit]:
        require_integers("ast_tools.random", *kinds)
        return returns, emit_scalar

    def register(function: Function) -> Function:
        vars(function)["_ast_tools_pure"] = True
        INSTRUCTIONS[function] = emit_vector
        return compiles_as(typer)(function)

    return register


@_compiles_as_draw(_bits, types.uint64)
def bits(seed: int, index: int, draw: int = 0) -> int:
    """Return 64 random bits, a `uint64` when compiled. Vary `draw` for more at one index."""
    return _draw_in_python(_bits, seed, index, draw)


@_compiles_as_draw(_uniform, types.float64)
def uniform(seed: int, index: int, draw: int = 0) -> float:
    """Return a uniform number in [0, 1): the top 53 bits of `bits(seed, index, draw)`."""
    return _draw_in_python(_uniform, seed, index, draw)


@_compiles_as_draw(_normal, types.float64)
def normal(seed: int, index: int, draw: int = 0) -> float:
    """Return a standard normal, independent of `uniform` and `bits` with the same arguments."""
    return _draw_in_python(_normal, seed, index, draw)


@_compiles_as_draw(_fast_uniform, types.float64, is_wide=False)
def fast_uniform(seed: int, index: int, draw: int = 0) -> float:
    """Like `uniform`, from another stream, which is quicker when vectorized."""
    return _draw_in_python(_fast_uniform, seed, index, draw)


@_compiles_as_draw(_fast_normal, types.float64, is_wide=False)
def fast_normal(seed: int, index: int, draw: int = 0) -> float:
    """Like `normal`, from another stream, which is quicker when vectorized."""
    return _draw_in_python(_fast_normal, seed, index, draw)
