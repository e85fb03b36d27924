"""These forms shift, repeat and reshape arrays. Each is a view, or an index map where it can be."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ast_tools.compiler.frontend.numpy_forms.builder import Builder, form, indices, subscript
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, constant, pack
from ast_tools.compiler.ir import syntax

_NEAR = 8  # The scheduler peels off the ends of a loop that is shifted by no more than this.
# The index in a source of length `n` that each mode reads at `k`, which may lie beyond either end.
_PADDINGS = {
    "edge": "min(max({k}, 0), {n} - 1)",
    "wrap": "({k}) % {n}",
    "reflect": "{n} - 1 - abs(({k}) % max(2 * {n} - 2, 1) - {n} + 1)",
    "symmetric": "(2 * {n} - 1 - abs(2 * (({k}) % (2 * {n})) - 2 * {n} + 1)) // 2",
}


def items_of(b: Builder, given: Operand) -> list[Operand]:
    """Return the numbers of an argument that is one number, or a sequence of a known length."""
    if given.is_array or given.items is None and not given.is_numeric:
        raise b.refuse(f"The length of `{syntax.key(given.node)}` is unknown.", "Pass a tuple.")
    given = given if given.parts else b.name(given, "size")
    return [given] if given.items is None else [b.name(x, "size") for x in given.items]


@form(np.transpose)
def _transpose(b: Builder, a: Operand, axes: Sequence[int] | None = None) -> Operand:
    a = b.array(a)
    order = list(range(a.ndim))[::-1] if axes is None else b.axes(axes, a.ndim)
    if order == list(range(a.ndim)):
        return a
    node = syntax.call(syntax.expression("np.transpose"), a.node, pack(*order).node)
    return Operand(node, np.transpose(a.sample, order))


def _permute(b: Builder, a: Operand, function: Any, *axes: Any) -> Operand:
    """Transpose as the function does to an array whose lengths tell its axes apart."""
    a = b.array(a)
    return _transpose(b, a, function(np.empty(range(a.ndim)), *axes).shape)


@form(np.moveaxis)
def _moveaxis(b: Builder, a: Operand, source: Any, destination: Any) -> Operand:
    return _permute(b, a, np.moveaxis, source, destination)


@form(np.swapaxes)
def _swapaxes(b: Builder, a: Operand, axis1: int, axis2: int) -> Operand:
    return _permute(b, a, np.swapaxes, axis1, axis2)


@form(np.flip)
def _flip(b: Builder, m: Operand, axis: Any = None) -> Operand:
    m = b.array(m)
    parts = ("::-1" if at in b.axes(axis, m.ndim) else ":" for at in range(m.ndim))
    return b.expand(subscript("x", parts), x=m)


@form(np.expand_dims)
def _expand_dims(b: Builder, a: Operand, axis: Any) -> Operand:
    a = b.array(a)
    return b.insert_axes(a, b.axes(axis, a.ndim + np.size(axis)))


@form(np.squeeze)
def _squeeze(b: Builder, a: Operand, axis: Any = None) -> Operand:
    a = b.name(b.array(a))
    ones = [at for at, length in enumerate(b.shape(a)) if length.is_constant]
    if axis is None and not ones:
        raise b.refuse("The rank of its result depends on the lengths.", "Pass `axis=`.")
    axes = ones if axis is None else b.axes(axis, a.ndim)
    for at, length in enumerate(b.shape(a)):
        if at in axes:
            text = "cannot select an axis to squeeze out which has size not equal to one"
            b.require("n == 1", ValueError, text, n=length)
        elif axis is None:
            text = "squeeze would remove one more axis than it was compiled for: pass axis="
            b.require("n != 1", ValueError, text, n=length)
    return b.expand(subscript("x", ("0" if at in axes else ":" for at in range(a.ndim))), x=a)


@form(np.reshape)
def reshape(b: Builder, a: Operand, shape: Operand, order: str = "C") -> Operand:
    a, lengths = b.array(a), items_of(b, shape)
    if order == "F":
        return b.expand("np.reshape(a.T, shape).T", a=a, shape=lengths[::-1])
    if order != "C":
        raise b.refuse(f"Its order is {order!r}.", 'Pass `order="C"` or `order="F"`.')
    ones = [at for at, x in enumerate(lengths) if x.is_constant and x.sample == 1]
    others = [x.is_constant and x.sample for at, x in enumerate(lengths) if at not in ones]
    if a.ndim == 1 and others == [-1] or not a.is_array and not others:
        return b.insert_axes(a, ones)
    sizes = pack(*(b.cast(length, np.int64) for length in lengths))
    node = syntax.call(syntax.runtime("index_maps.reshape"), a.node, sizes.node)
    return Operand(node, np.ones([1 if at in ones else 2 for at in range(len(lengths))], a.dtype))


@form(np.ravel)
def _ravel(b: Builder, a: Operand, order: str = "C") -> Operand:
    a = b.array(a)
    if order != "C" or not a.is_array:
        return reshape(b, a, constant(-1), order) if a.is_array else b.insert_axes(a, [0])
    is_new = isinstance(a.node, ast.BinOp | ast.UnaryOp | ast.Compare)
    node = ast.Call(ast.Attribute(a.node, "ravel", ast.Load()), [], [])
    return a if a.ndim == 1 and is_new else Operand(node, np.ones(2, a.dtype))


@form(np.broadcast_to)
def _broadcast_to(b: Builder, array: Operand, shape: Operand) -> Operand:
    array, lengths = b.array(array), items_of(b, shape)
    node = syntax.call(syntax.expression("np.broadcast_to"), array.node, pack(*lengths).node)
    return Operand(node, np.ones((2,) * len(lengths), array.dtype))


@form(np.roll)
def _roll(b: Builder, a: Operand, shift: Operand, axis: Any = None) -> Operand:
    a, shifts = b.name(b.array(a)), items_of(b, shift)
    if axis is None:
        text = "np.reshape(np.roll(np.ravel(a), shift, 0), a.shape)"
        return b.expand(text if a.ndim > 1 else "np.roll(a, shift, 0)", a=a, shift=shift)
    for place, each in np.broadcast(np.arange(len(shifts)), axis):
        a, (at,), by = b.name(a), b.axes(each, a.ndim), shifts[place]
        shape, index, whole = b.shape(a), indices(a.ndim), ":, " * at
        if by.is_constant and abs(by.sample) <= _NEAR:
            index[at] = f"({index[at]} {'-' if by.sample > 0 else '+'} {abs(by.sample)}) % size"
            a = b.tabulate(subscript("x", index), shape, a.dtype, x=a, size=shape[at])
        else:  # Two copies are faster than a division for each element.
            text = f"""cut = int(by) % max(n, 1)
rolled = np.empty(x.shape, x.dtype)
rolled[{whole}cut:n] = x[{whole}0 : n - cut]
rolled[{whole}0:cut] = x[{whole}n - cut : n]
return rolled"""
            a = b.expand(text, x=a, by=by, n=shape[at])
    return a


def _pairs(b: Builder, given: Operand, count: int) -> list[list[Operand]]:
    """Return a value for both ends of each axis, from any spelling that `np.pad` takes."""
    items = items_of(b, given) if not (given.items and given.items[0].items) else None
    pairs = [items] if items else [items_of(b, pair) for pair in given.items or ()]
    np.broadcast_to(np.empty((len(pairs), max(map(len, pairs)))), (count, 2))
    return [[pair[0], pair[-1]] for pair in pairs * (count // len(pairs))]


@form(np.pad)
def _pad(
    b: Builder,
    array: Operand,
    pad_width: Operand,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
) -> Operand:
    array = b.name(b.array(array))
    widths, lengths = _pairs(b, pad_width, array.ndim), b.shape(array)
    if mode != "constant" and mode not in _PADDINGS:
        raise b.refuse(f"Its mode is {mode!r}.", f"Use constant, {', '.join(_PADDINGS)}.")
    shape, index, operands = [], indices(array.ndim), {"x": array}
    for at, ((low, high), n) in enumerate(zip(widths, lengths, strict=True)):
        ends = {"low": low, "high": high, "n": n}
        b.require(
            "low >= 0 and high >= 0", ValueError, "index can't contain negative values", **ends
        )
        shape.append(b.expand("n + low + high", **ends))
        operands |= {f"low{at}": low, f"size{at}": n}
        if mode == "constant":
            index[at] = f"low{at} : low{at} + size{at}"
        elif not (low.is_constant and high.is_constant and low.sample == high.sample == 0):
            text = "can't extend an empty axis using modes other than 'constant'"
            b.require("n > 0 or low + high == 0", ValueError, text, **ends)
            index[at] = _PADDINGS[mode].format(k=f"{index[at]} - low{at}", n=f"size{at}")
    if mode != "constant":
        return b.tabulate(subscript("x", index), shape, array.dtype, **operands)
    lines = ["padded = np.empty(shape, x.dtype)", f"{subscript('padded', index)} = x"]
    for at, pair in enumerate(_pairs(b, constant(constant_values), array.ndim)):
        for end, part in enumerate((f"0 : low{at}", f"low{at} + size{at} :")):
            operands[f"value{at}_{end}"] = pair[end]
            lines.append(f"padded[{':, ' * at}{part}] = value{at}_{end}")
    return b.expand("\n".join([*lines, "return padded"]), shape=shape, **operands)


def _replicate(b: Builder, a: Operand, counts: Sequence[Operand], is_tiled: bool) -> Operand:
    """Repeat each axis. One that would need a division is split in two, and then merged again."""
    shape, reads, merged = list[Operand](), [], []
    letters = indices(2 * a.ndim)
    for length, count in zip(b.shape(a), counts, strict=True):
        b.require("n >= 0", ValueError, "negative dimensions are not allowed", n=count)
        merged.append(b.expand("n * int(count)", n=length, count=count))
        if length.is_constant or count.is_constant and count.sample == 1:
            reads.append("0" if length.is_constant else letters[len(shape)])
            shape.append(b.cast(count, np.int64) if length.is_constant else length)
        else:
            reads.append(letters[len(shape) + is_tiled])
            pair = [length, b.cast(count, np.int64)]
            shape += reversed(pair) if is_tiled else pair
    result = b.tabulate(subscript("x", reads), shape, a.dtype, x=a)
    return result if len(shape) == a.ndim else reshape(b, result, pack(*merged))


@form(np.tile)
def _tile(b: Builder, A: Operand, reps: Operand) -> Operand:  # noqa: N803
    a, counts = b.array(A), items_of(b, reps)
    a = b.name(b.insert_axes(a, range(len(counts) - a.ndim)))
    return _replicate(b, a, [constant(1)] * (a.ndim - len(counts)) + counts, True)


@form(np.repeat)
def _repeat(b: Builder, a: Operand, repeats: Operand, axis: int | None = None) -> Operand | None:
    if axis is None:
        return None
    a, repeats = b.name(b.array(a)), b.name(b.array(repeats), "count")
    (axis,) = b.axes(axis, a.ndim)
    if repeats.is_array:
        order = "np.repeat(np.arange(n), np.broadcast_to(repeats, n))"
        return b.along(a, axis, order, n=b.shape(a)[axis], repeats=repeats)
    return _replicate(b, a, [repeats if at == axis else constant(1) for at in range(a.ndim)], False)


@form(np.meshgrid)
def meshgrid(b: Builder, *given: Operand, indexing: str = "xy", sparse: bool = False) -> Operand:
    np.meshgrid(indexing=indexing)  # type: ignore[call-overload]
    vectors = [b.name(x if x.ndim == 1 else b.expand("np.ravel(x)", x=x), "axis") for x in given]
    order = list(range(len(vectors)))
    order[:2] = order[:2][::-1] if indexing == "xy" else order[:2]
    shape, index, grids = [b.shape(vectors[at])[0] for at in order], indices(len(order)), []
    for axis, vector in zip(order, vectors, strict=True):
        own = [n if at == axis or not sparse else constant(1) for at, n in enumerate(shape)]
        grids.append(b.tabulate(f"x[{index[axis]}]", own, vector.dtype, x=vector))
    return pack(*grids)


@form(np.indices)
def _indices(b: Builder, dimensions: Operand, dtype: Any = int, sparse: bool = False) -> Operand:
    vectors = (b.cast(b.expand("np.arange(n)", n=n), dtype) for n in items_of(b, dimensions))
    return _stack_grids(b, [*vectors], sparse)


@form(np.fromfunction)
def _from_function(b: Builder, function: Operand, shape: Operand, dtype: Any = float) -> Operand:
    return b.expand("f(*grids)", f=function, grids=_indices(b, shape, dtype).parts)


@form(np.diagonal)
def _diagonal(b: Builder, a: Operand, *, axis1: int = 0, axis2: int = 1) -> Operand:
    a = b.name(b.array(a))
    axes, lengths = b.axes((axis1, axis2), a.ndim), b.shape(a)
    shape = [length for at, length in enumerate(lengths) if at not in axes]
    shape.append(b.expand("min(a, b)", a=lengths[axes[0]], b=lengths[axes[1]]))
    strides = [f"x.strides[{at}]" for at in range(a.ndim) if at not in axes]
    steps = b.expand(
        f"({', '.join([*strides, f'x.strides[{axes[0]}] + x.strides[{axes[1]}]'])},)", x=a
    )
    node = syntax.call(syntax.runtime("index_maps.strided"), a.node, pack(*shape).node, steps.node)
    return Operand(node, np.ones((2,) * len(shape), a.dtype))


def grid(b: Builder, index: Operand, sparse: bool) -> Operand:
    """Build `np.ogrid[index]` if `sparse`, and else `np.mgrid[index]`."""
    slices = index.items if isinstance(index.sample, tuple) else [index]
    if not all(isinstance(x.sample, slice) and x.parts for x in slices or ()):
        raise b.refuse("Its subscript is not made of slices.", "Use `np.meshgrid`.")
    ends = [[b.name(end, "end") for end in x.parts or ()] for x in slices or ()]
    given = (end.sample for three in ends for end in three if end.is_numeric)
    dtype, vectors = np.result_type(0, *(abs(sample) for sample in given)), []
    for start, stop, step in ends:
        text = "start + step * np.arange(max(int(np.ceil((stop - start) / step)), 0))"
        if isinstance(step.sample, complex):
            text = "np.linspace(start, stop, int(abs(step)))"
        elif not step.is_numeric and dtype.kind == "i":
            text = "start + np.arange(stop - start)"
        start, step = (x if x.is_numeric else constant(n) for x, n in ((start, 0), (step, 1)))
        vectors.append(b.cast(b.expand(text, start=start, stop=stop, step=step), dtype))
    if not isinstance(index.sample, tuple):
        return vectors[0]
    return _stack_grids(b, vectors, sparse)


def _stack_grids(b: Builder, vectors: list[Operand], sparse: bool) -> Operand:
    """Return the grids as one array, which is never built if it is unpacked at once."""
    grids, dtype = meshgrid(b, *vectors, indexing="ij", sparse=sparse), vectors[0].dtype
    if sparse:
        return grids
    stacked = syntax.call(syntax.expression("np.stack"), grids.node)
    return Operand(stacked, np.ones((2,) * (len(vectors) + 1), dtype), parts=grids.parts)


@form(sliding_window_view)
def _windows(b: Builder, x: Operand, window_shape: Operand, axis: Any = None) -> Operand:
    x, sizes = b.name(b.array(x)), items_of(b, window_shape)
    axes = range(x.ndim) if axis is None else [b.axes(at, x.ndim)[0] for at in np.atleast_1d(axis)]
    if len(axes) != len(sizes):
        raise ValueError("`window_shape` and `axis` must have the same length")
    shape = b.shape(x)
    for at, size in zip(axes, sizes, strict=True):
        text = "window shape cannot be negative, or larger than input array shape"
        b.require("0 <= size <= n", ValueError, text, size=size, n=shape[at])
        shape[at] = b.expand("n - int(size) + 1", n=shape[at], size=size)
    lengths = pack(*shape, *(b.cast(size, np.int64) for size in sizes))
    strides = pack(*(b.expand("x.strides[at]", x=x, at=at) for at in (*range(x.ndim), *axes)))
    given = (operand.node for operand in (x, lengths, strides, pack(*axes)))
    node = syntax.call(syntax.runtime("index_maps.windows"), *given)
    return Operand(node, np.ones((2,) * (x.ndim + len(axes)), x.dtype))
