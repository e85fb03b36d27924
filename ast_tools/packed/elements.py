"""`Elements`, the base class of `PackedArray`, implements indexing, views and reductions.

It is separate so that `protocols` can use it without importing the public classes.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ast_tools.packed import codec, geometry
from ast_tools.packed.encoding import is_bitwise
from ast_tools.packed.geometry import Shape, View

if TYPE_CHECKING:
    from typing_extensions import Self


def _delegate(name: str) -> Callable[..., Any]:
    def method(self: Elements, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.unpack(), name)(*args, **kwargs)

    method.__name__, method.__qualname__ = name, f"PackedArray.{name}"
    method.__doc__ = f"`numpy.ndarray.{name}` of the unpacked values."
    return method


class Elements(NDArrayOperatorsMixin):
    """A buffer of packed bytes and a strided view of it. `PackedArray` is the only subclass."""

    # Compiled code reads `_storage` and `_view` by name. Offset and strides count elements.
    _storage: np.ndarray
    _bits: int
    _dtype: np.dtype
    _view: View

    @property
    def shape(self) -> Shape:
        """The number of elements along each axis."""
        return self._view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._view.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._view.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of an element once it is read."""
        return self._dtype

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take when they are back to back."""
        return (self.size * self._bits + 7) // 8

    @property
    def storage(self) -> np.ndarray:
        """The underlying bytes, not copied. Those of a view may hold other elements too."""
        return self._storage[codec.byte_span(self._view, self._bits)]

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        offset, shape, strides = self._view
        return self._with_view(View(offset, shape[::-1], strides[::-1]))

    def unpack(self) -> np.ndarray:
        """Return a new NumPy array of the values, one byte each."""
        codes = codec.read(self._storage, self._bits, self._view)
        return codec.to_values(codes, self._bits, self._dtype)

    def copy(self) -> Self:
        """Return a writable, contiguous copy in the same encoding, which starts at bit zero."""
        return self._with_storage(self._to_bytes(), self.shape)

    def reshape(self, *shape: Any) -> Self:
        """Return the elements in another shape: a view if they are contiguous, else a copy."""
        sizes = np.broadcast_to(False, self.shape).reshape(*shape).shape
        source = self if self._view.is_contiguous() else self.copy()
        return source._with_view(View(source._view.offset, sizes, geometry.c_strides(sizes)))

    def ravel(self) -> Self:
        """Return the elements in one dimension: a view if they are contiguous, else a copy."""
        return self.reshape(self.size)

    def fill(self, value: Any) -> None:
        """Store one value in every element."""
        if np.ndim(value):
            raise ValueError("fill takes one value; assign an array with a[...] = values")
        self[...] = value

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        """As `numpy.ndarray.sum`. The total of a 1-bit array is counted without unpacking."""
        if not self._can_count(args, kwargs):
            return self.unpack().sum(*args, **kwargs)
        total = np.uint64 if self._dtype.kind == "u" else np.int64
        return total(-self._count_ones() if self._dtype.kind == "i" else self._count_ones())

    def any(self, *args: Any, **kwargs: Any) -> Any:
        """As `numpy.ndarray.any`."""
        if self._can_count(args, kwargs):
            return np.bool_(self._count_ones() > 0)
        return self.unpack().any(*args, **kwargs)

    def all(self, *args: Any, **kwargs: Any) -> Any:
        """As `numpy.ndarray.all`."""
        if self._can_count(args, kwargs):
            return np.bool_(self._count_ones() == self.size)
        return self.unpack().all(*args, **kwargs)

    argmax, argmin = _delegate("argmax"), _delegate("argmin")
    astype, tolist = _delegate("astype"), _delegate("tolist")
    max, min, mean = (_delegate("max"), _delegate("min"), _delegate("mean"))
    cumsum, nonzero = _delegate("cumsum"), _delegate("nonzero")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array with no dimensions")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in self.unpack()

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(f"the truth of {self.size} elements is ambiguous: use any() or all()")
        return bool(self.unpack())

    def __getitem__(self, index: Any) -> Any:
        keys = _index_keys(index)
        view = self._view.select(keys)
        if view is None:
            codes = codec.gather(self._storage, self._bits, self._view.positions(keys))
            if codes.ndim == 0:
                return codec.to_values(codes, self._bits, self._dtype)[()]
            return self._with_storage(codec.encode(codes, self._bits), codes.shape)
        if view.shape or ... in keys:
            return self._with_view(view)
        byte, shift = divmod(view.offset * self._bits, 8)
        code = self._storage.item(byte) >> shift & (1 << self._bits) - 1
        return _value_table(self._bits, self._dtype)[code]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._storage.flags.writeable:
            raise ValueError("this packed array is read-only, as its buffer is: write to a copy()")
        keys, storage, bits = _index_keys(index), self._storage, self._bits
        view = self._view.select(keys)
        if view is not None and view.is_contiguous() and self._has_same_encoding(value, view.shape):
            return codec.write_bytes(
                storage, view.offset * bits, value.size * bits, value._to_bytes()
            )
        codes = codec.to_codes(value, bits, self._dtype)
        if view is None:
            positions = self._view.positions(keys)
            codec.scatter(storage, bits, positions, _broadcast(codes, positions.shape))
        elif view.shape or codes.ndim:
            codec.write(storage, bits, view, _broadcast(codes, view.shape) if codes.ndim else codes)
        else:
            byte, shift = divmod(view.offset * bits, 8)
            codec.merge_byte(storage, byte, int(codes) << shift, (1 << bits) - 1 << shift)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a packed array cannot become a NumPy array without a copy")
        return np.asarray(self.unpack(), dtype)

    def __str__(self) -> str:
        return self._format()

    def _is_summarised(self) -> bool:
        return bool(self.size > np.get_printoptions()["threshold"])

    def _format(self, **options: Any) -> str:
        if not self._is_summarised():
            return np.array2string(self.unpack(), threshold=sys.maxsize, **options)
        # Read only the corners that are shown, and one more element to stand for the dots.
        edge = np.get_printoptions()["edgeitems"]
        shown = [np.r_[: edge + 1, -edge:0] if n > 2 * edge else np.arange(n) for n in self.shape]
        return np.array2string(np.asarray(self[np.ix_(*shown)]), threshold=0, **options)

    def _ast_tools_footprint(self) -> Any:
        """Return the fields of a `runtime.footprints.Footprint`, for the overlap guards."""
        (offset, shape, strides), bits = self._view, self._bits
        start = 8 * self._storage.ctypes.data + offset * bits
        return start, shape, tuple(stride * bits for stride in strides), bits

    @classmethod
    def _of(cls, storage: np.ndarray, bits: int, dtype: np.dtype, view: View) -> Self:
        """Build an array from its fields, without checking that they agree."""
        array = object.__new__(cls)
        array._storage, array._bits, array._dtype, array._view = storage, bits, dtype, view
        return array

    def _with_view(self, view: View) -> Self:
        return self._of(self._storage, self._bits, self._dtype, view)

    def _with_storage(self, storage: np.ndarray, shape: Shape) -> Self:
        """Return an array with this encoding and dtype that starts at bit zero of `storage`."""
        return self._of(storage, self._bits, self._dtype, View.whole(shape))

    def _to_bytes(self) -> np.ndarray:
        return codec.read_bytes(self._storage, self._bits, self._view)

    def _has_same_encoding(self, other: object, shape: Shape) -> bool:
        """Whether `other` has `shape`, and our width and dtype, and can be combined bit by bit."""
        return (
            isinstance(other, Elements)
            and (other._bits, other._dtype, other.shape) == (self._bits, self._dtype, shape)
            and is_bitwise(self._bits, self._dtype)
        )

    def _can_count(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        defaults = all(v is None and k in ("axis", "dtype", "out") for k, v in kwargs.items())
        return self._bits == 1 and not args and defaults

    def _count_ones(self) -> int:  # The array must have one bit for each element.
        if not (self.size and self._view.is_contiguous() and hasattr(np, "bitwise_count")):
            return int(np.count_nonzero(self.unpack()))
        data, (start, stop) = self.storage, self._view.span()
        whole = len(data) // 8 * 8
        parts = data[:whole].view(np.uint64), data[whole:]
        outside = data.item(0) & (1 << start % 8) - 1, data.item(-1) >> (stop - 1) % 8 + 1
        total = sum(int(np.bitwise_count(part).sum()) for part in parts)
        return total - sum(byte.bit_count() for byte in outside)


@functools.cache
def _value_table(bits: int, dtype: np.dtype) -> tuple[Any, ...]:
    return tuple(codec.to_values(np.arange(1 << bits, dtype=np.uint8), bits, dtype))


def _index_keys(index: Any) -> tuple[Any, ...]:
    keys = index if isinstance(index, tuple) else (index,)
    return tuple(key.unpack() if isinstance(key, Elements) else key for key in keys)


def _broadcast(codes: np.ndarray, shape: Shape) -> np.ndarray:
    fitted = codes
    while fitted.ndim > len(shape) and len(fitted) == 1:
        fitted = fitted[0, ...]
    try:
        return np.broadcast_to(fitted, shape)
    except ValueError:
        raise ValueError(f"cannot assign values of shape {codes.shape} to shape {shape}") from None
