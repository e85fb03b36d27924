"""This module packs and unpacks codes with NumPy.

A code is the bits that are stored for one element, widened to a `uint8`.
"""

from __future__ import annotations

import functools
import math
import threading
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ast_tools.host import forks
from ast_tools.packed.geometry import View

# Python has no atomic update of a byte, so writers that may share one take turns.
_write_lock = forks.register_lock(threading.RLock())

# A view is sparse if it spans over this many elements for each one that it selects. Gathering its
# elements is then quicker than unpacking the whole span.
_SPARSE = 32

# For each width: a dtype that reads the codes for one packed byte as one integer, a mask for them,
# a factor that gathers them in the product's top byte, and the shift that brings that byte down.
_GROUPS = {2: ("<u4", 0x03030303, 0x01041040, 24), 4: ("<u2", 0x0F0F, 0x0110, 8)}


def to_codes(values: Any, bits: int, dtype: np.dtype) -> np.ndarray:
    """Convert values to codes: their truth for a `bool` array, and otherwise their low bits."""
    array = np.asarray(values & 255 if isinstance(values, int) and dtype.kind != "b" else values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a packed array cannot store values of dtype {array.dtype}")
    if dtype.kind == "b":
        return np.asarray(array != 0).view(np.uint8)
    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            raise ValueError("a packed array of integers cannot store NaN or infinity")
        array = np.asarray(np.trunc(array.astype(np.float64)) % 256)
    return np.asarray(array.astype(np.uint8) & np.uint8((1 << bits) - 1))


def to_values(codes: np.ndarray, bits: int, dtype: np.dtype) -> np.ndarray:
    """Convert codes to element values. This may overwrite `codes`."""
    if dtype.kind == "i":
        sign = np.uint8(1 << bits - 1)
        codes ^= sign
        codes -= sign
    elif dtype.kind == "b" and bits > 1:
        np.minimum(codes, np.uint8(1), out=codes)
    return codes.view(dtype)


def encode(codes: np.ndarray, bits: int) -> np.ndarray:
    """Pack codes, in C order, into new bytes. The padding bits are zero."""
    flat = codes.ravel()
    if bits == 1:
        return np.packbits(flat, bitorder="little")
    if missing := -len(flat) % (8 // bits):
        flat = np.concatenate([flat, np.zeros(missing, np.uint8)])
    group, mask, factor, shift = _GROUPS[bits]
    groups = flat.view(group) & mask
    groups *= factor
    groups >>= shift
    return groups.astype(np.uint8)


@functools.cache
def _codes_of_each_byte(bits: int) -> np.ndarray:
    codes = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return codes.astype(np.uint8).view(_GROUPS[bits][0]).ravel()


def _decode(data: np.ndarray, bits: int) -> np.ndarray:
    if bits == 1:
        return np.unpackbits(data, bitorder="little")
    return _codes_of_each_byte(bits).take(data).view(np.uint8)


def byte_span(view: View, bits: int) -> slice:
    """Return the bytes from the view's lowest element to its highest."""
    low, high = view.span()
    return slice(low * bits // 8, (high * bits + 7) // 8)


def _is_sparse(view: View) -> bool:
    low, high = view.span()
    return high - low > _SPARSE * math.prod(view.shape)


def read(storage: np.ndarray, bits: int, view: View) -> np.ndarray:
    """Return a view's codes as a new contiguous array."""
    if 0 in view.shape:
        return np.zeros(view.shape, np.uint8)
    contiguous = view.is_contiguous()
    if not contiguous and _is_sparse(view):
        return gather(storage, bits, view.positions())
    span = byte_span(view, bits)
    codes = _decode(storage[span], bits)[view.offset - span.start * 8 // bits :]
    if contiguous:
        return codes[: math.prod(view.shape)].reshape(view.shape)
    return as_strided(codes, view.shape, view.strides).copy()


def read_bytes(storage: np.ndarray, bits: int, view: View) -> np.ndarray:
    """Copy a view's elements into new packed bytes, from bit zero. The padding bits are zero."""
    if 0 in view.shape or not view.is_contiguous():
        return encode(read(storage, bits, view), bits)
    data, shift = storage[byte_span(view, bits)], view.offset * bits % 8
    count = math.prod(view.shape) * bits
    if shift:
        moved = data >> shift
        moved[:-1] |= data[1:] << 8 - shift
    else:
        moved = data.copy()
    return clear_padding(moved[: (count + 7) // 8], count)


def clear_padding(data: np.ndarray, count: int) -> np.ndarray:
    """Zero, in place, what follows the first `count` bits in the last byte."""
    if count % 8:
        data[-1] &= (1 << count % 8) - 1
    return data


def gather(storage: np.ndarray, bits: int, positions: np.ndarray) -> np.ndarray:
    """Return the codes at these element positions."""
    at = positions * bits
    return np.asarray(storage[at >> 3] >> (at & 7) & (1 << bits) - 1).astype(np.uint8)


def merge_byte(storage: np.ndarray, byte: int, value: int, mask: int) -> None:
    """Change only the masked bits of one byte."""
    with _write_lock:
        storage[byte] = storage.item(byte) & ~mask | value & mask


def write_bytes(storage: np.ndarray, start: int, count: int, data: np.ndarray) -> None:
    """Put the first `count` bits of `data` at bit `start` of the storage."""
    if count == 0:
        return
    (first, shift), (last, top) = divmod(start, 8), divmod(start + count - 1, 8)
    if shift:
        moved = np.zeros(len(data) + 1, np.uint8)
        moved[:-1] = data << shift
        moved[1:] |= data >> 8 - shift
        data = moved
    head, tail = 255 << shift & 255, 255 >> 7 - top
    if first == last:
        return merge_byte(storage, first, data.item(0), head & tail)
    merge_byte(storage, first, data.item(0), head)
    storage[first + 1 : last] = data[1 : last - first]
    merge_byte(storage, last, data.item(last - first), tail)


def write(storage: np.ndarray, bits: int, view: View, codes: np.ndarray) -> None:
    """Store codes that have the view's shape, or one code everywhere."""
    count = math.prod(view.shape) * bits
    if view.is_contiguous():
        if codes.ndim == 0:
            data = np.full((count + 7) // 8, 255 // ((1 << bits) - 1) * int(codes), np.uint8)
        else:
            data = encode(codes, bits)
        return write_bytes(storage, view.offset * bits, count, data)
    if _is_sparse(view):
        return scatter(storage, bits, view.positions(), np.broadcast_to(codes, view.shape))
    span = byte_span(view, bits)
    target = storage[span]
    spread = np.zeros((2, len(target) * 8 // bits), np.uint8)
    for row, content in zip(spread, (codes, np.array((1 << bits) - 1)), strict=True):
        start = row[view.offset - span.start * 8 // bits :]
        as_strided(start, view.shape, view.strides)[...] = content
    data, mask = encode(spread[0], bits), encode(spread[1], bits)
    with _write_lock:
        # Skip the bytes outside the view, since another thread may write them without the lock.
        np.copyto(target, target & ~mask | data, where=mask != 0)


def scatter(storage: np.ndarray, bits: int, positions: np.ndarray, codes: np.ndarray) -> None:
    """Store one code at each position. Where a position repeats, the last wins."""
    at, codes = positions.ravel() * bits, codes.ravel()
    shifts = (at & 7).astype(np.uint8)
    # Each place in a byte gets its own pass, since NumPy keeps only the last store to a byte.
    for shift in range(0, 8, bits):
        chosen = shifts == shift
        places, keep = at[chosen] >> 3, 255 ^ ((1 << bits) - 1) << shift
        with _write_lock:
            storage[places] = storage[places] & keep | codes[chosen] << shift
