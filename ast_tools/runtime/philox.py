"""This module implements Philox4x64-10 and Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

The same code runs on Python's integers and on traced ones, which emit LLVM. Every word takes 64
bits, even in the 32-bit generator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Word = Any  # an `int` that is not negative, or an `elementary.values.Integer`

MASK, _HALF_MASK = 2**64 - 1, 2**32 - 1
_ROUNDS = 10


def philox4x64(counter: Sequence[Word], key: Sequence[Word]) -> tuple[Word, ...]:
    multipliers = 0xD2E7470EE14C6C93, 0xCA5A826395121157
    steps = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B
    return _run_rounds(counter, key, multipliers, steps, _wide_product, MASK)


def philox4x32(counter: Sequence[Word], key: Sequence[Word]) -> tuple[Word, ...]:
    multipliers, steps = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
    return _run_rounds(counter, key, multipliers, steps, lambda a, b: _split(a * b), _HALF_MASK)


def _run_rounds(
    counter: Sequence[Word],
    key: Sequence[Word],
    multipliers: Sequence[int],
    steps: Sequence[int],
    product: Callable[[Word, int], tuple[Word, Word]],
    mask: int,
) -> tuple[Word, ...]:
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(_ROUNDS):
        (p_low, p_high), (q_low, q_high) = product(a, multipliers[0]), product(c, multipliers[1])
        a, b, c, d = q_high ^ (b ^ k0), q_low, p_high ^ (d ^ k1), p_low
        k0, k1 = (k0 + steps[0]) & mask, (k1 + steps[1]) & mask
    return a, b, c, d


def _split(word: Word) -> tuple[Word, Word]:
    return word & _HALF_MASK, word >> 32


def _wide_product(word: Word, factor: int) -> tuple[Word, Word]:
    """Return the low and the high word of a 128-bit product."""
    if isinstance(word, int):
        return word * factor & MASK, word * factor >> 64
    if not word.trace.lanes:
        product = word.resize(128) * factor
        return product.resize(64), (product >> 64).resize(64)
    # Vector instructions multiply 32 bits by 32.
    (x0, x1), (y0, y1) = _split(word), _split(factor)
    lowest, carry = _split(x0 * y0)
    partial, first_carry = _split(x1 * y0 + carry)
    middle = x0 * y1 + partial
    return middle << 32 | lowest, x1 * y1 + first_carry + (middle >> 32)


def generate_4x64(seed: Word, index: Word, draw: Word) -> tuple[Word, ...]:
    """Return the first three 64-bit words of the Philox4x64 block for these arguments."""
    zero = seed & 0
    return philox4x64((index, draw, zero, zero), (seed, zero))[:3]


def generate_4x32(seed: Word, index: Word, draw: Word) -> tuple[Word, ...]:
    """Return the Philox4x32 block for these arguments, as two 64-bit words."""
    a, b, c, d = philox4x32((*_split(index), *_split(draw)), _split(seed))
    return b << 32 | a, d << 32 | c
