"""These functions read and write runs of bits in a byte array, and touch no byte outside it."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import register_jitable

from ast_tools.numba_api.extending import intrinsic

BYTE, WORD = ir.IntType(8), ir.IntType(64)
ONES = np.uint64(2**64 - 1)

# The functions below allocate nothing, so they skip reference counts, which threads contend for.
jit_without_refcounts = register_jitable(_nrt=False)


def emit_merge(builder: Any, pointer: Any, value: Any, mask: Any) -> None:
    """Give the masked bits of a byte or an aligned word these values, atomically."""
    kind = value.type
    first = builder.load_atomic(pointer, "monotonic", kind.width // 8)
    entry = builder.block
    check, swap, done = (builder.append_basic_block(name) for name in ("check", "swap", "done"))
    builder.branch(check)
    builder.position_at_end(check)
    old = builder.phi(kind)
    change = builder.and_(builder.xor(old, value), mask)
    builder.cbranch(builder.icmp_unsigned("==", change, kind(0)), done, swap)
    builder.position_at_end(swap)
    outcome = builder.cmpxchg(pointer, old, builder.xor(old, change), "monotonic")
    old.add_incoming(first, entry)
    old.add_incoming(builder.extract_value(outcome, 0), swap)
    builder.cbranch(builder.extract_value(outcome, 1), done, check)
    builder.position_at_end(done)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    data = context.make_helper(builder, signature.args[0], args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]], inbounds=True), to.as_pointer())


@intrinsic
def _merge_byte(typing: Any, storage: Any, byte: Any, value: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_merge(builder, _pointer(context, builder, signature, args, BYTE), *args[2:])

    return types.none(storage, types.intp, types.uint8, types.uint8), emit


@intrinsic
def _merge_word(typing: Any, storage: Any, byte: Any, value: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_merge(builder, _pointer(context, builder, signature, args, WORD), *args[2:])

    return types.none(storage, types.intp, types.uint64, types.uint64), emit


@intrinsic
def _address(typing: Any, storage: Any, byte: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(_pointer(context, builder, signature, args, BYTE), WORD)

    return types.int64(storage, types.intp), emit


@intrinsic
def load64(typing: Any, storage: Any, byte: Any) -> Any:
    """Load eight bytes from any address, aligned or not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, WORD), align=1)

    return types.uint64(storage, types.intp), emit


@intrinsic
def _store64(typing: Any, storage: Any, byte: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, WORD), align=1)

    return types.none(storage, types.intp, types.uint64), emit


@intrinsic
def ctpop(typing: Any, word: Any) -> Any:
    """Count the set bits of a word."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return (types.int64(types.uint64), emit) if isinstance(word, types.Integer) else None


@jit_without_refcounts
def low_mask(count: Any) -> np.uint64:
    """Return a word whose lowest `count` bits are set."""
    return ONES >> np.uint64(64 - min(count, 64)) if count > 0 else np.uint64(0)


@jit_without_refcounts
def read_word(storage: Any, bit: int, number: Any) -> Any:
    """Read word `number` of the run that starts at `bit`. LLVM can vectorize a loop of these."""
    byte, shift = (bit >> 3) + 8 * number, bit & 7
    low = load64(storage, byte)
    if not shift:  # An aligned word needs no ninth byte, which may not exist.
        return low
    return low >> np.uint64(shift) | load64(storage, byte + 1) << np.uint64(8 - shift)


@jit_without_refcounts
def read_bits(storage: Any, bit: int, count: int) -> Any:
    """Read from 1 to 64 bits into the low end of a word, with zeros above them."""
    byte, shift = bit >> 3, bit & 7
    if shift + count > 64 or count == 64:
        return read_word(storage, bit, 0) & low_mask(count)
    word = np.uint64(0)
    for k in range(shift + count + 7 >> 3):
        word |= np.uint64(storage[np.uintp(byte + k)]) << np.uint64(8 * k)
    return word >> np.uint64(shift) & low_mask(count)


@jit_without_refcounts
def write_bits(storage: Any, bit: int, word: Any, mask: Any) -> None:
    """Store the masked bits of a word. A byte that keeps some of its bits is updated atomically."""
    byte, shift = bit >> 3, np.uint64(bit & 7)
    if mask == ONES and not shift:
        _store64(storage, byte, word)
        return
    below = byte - (_address(storage, byte) & 7)  # the start of the aligned word that holds `byte`
    if below >= 0 and below + 16 <= len(storage):  # two atomic updates at most, in place of nine
        place = np.uint64(bit - 8 * below)
        _merge_word(storage, below, word << place, mask << place)
        if place:
            rest = np.uint64(64) - place
            _merge_word(storage, below + 8, word >> rest, mask >> rest)
        return
    value, chosen, taken = np.uint8(word << shift), np.uint8(mask << shift), np.uint64(8) - shift
    while mask:
        if chosen == 255:
            storage[np.uintp(byte)] = value
        elif chosen:
            _merge_byte(storage, byte, value, chosen)
        word, mask, byte = word >> taken, mask >> taken, byte + 1
        value, chosen, taken = np.uint8(word), np.uint8(mask), np.uint64(8)


@jit_without_refcounts
def copy_bits(target: Any, to: int, source: Any, start: int, count: int) -> None:
    """Copy a run of bits to another that does not overlap it."""
    head = min(-to & 7, count)
    if head:
        write_bits(target, to, read_bits(source, start, head), low_mask(head))
    whole, tail = count - head >> 6, count - head & 63
    for k in range(whole):
        _store64(target, (to + head >> 3) + 8 * k, read_word(source, start + head, k))
    if tail:
        last = count - tail
        write_bits(target, to + last, read_bits(source, start + last, tail), low_mask(tail))


@jit_without_refcounts
def fill_bits(storage: Any, bit: int, count: int, pattern: Any) -> None:
    """Repeat a word over a run of bits."""
    done = 0
    while done < count:
        step = min(64 - (bit + done & 7), count - done)
        write_bits(storage, bit + done, pattern, low_mask(step))
        done += step


@jit_without_refcounts
def count_bits(storage: Any, bit: int, count: int) -> int:
    """Count the set bits in a run."""
    total, tail = 0, count & 63
    for k in range(count >> 6):
        total += ctpop(read_word(storage, bit, k))
    return total + ctpop(read_bits(storage, bit + count - tail, tail)) if tail else total


@jit_without_refcounts
def has_mismatch(storage: Any, bit: int, count: int, pattern: Any) -> bool:
    """Whether a run differs from `pattern`, repeated. The scan stops at the first difference."""
    for k in range(count >> 6):
        if read_word(storage, bit, k) != pattern:
            return True
    tail = count & 63
    return tail > 0 and read_bits(storage, bit + count - tail, tail) != pattern & low_mask(tail)
