"""These forms read and write through masks and index arrays.

A mask over an array's first axes stays with the operand for as long as it can, so that nothing is
selected. Any other mask becomes index arrays, as it does in NumPy.

a[m] = 2 * a[m]     ->     a[...] = np.where(m, 2 * a, a)
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ast_tools.compiler.frontend.numpy_forms.builder import (
    OPERATORS,
    Builder,
    form,
    indices,
    nest,
    subscript,
)
from ast_tools.compiler.frontend.numpy_forms.operands import Operand, constant, pack
from ast_tools.compiler.ir import syntax

ALL = Operand(ast.Slice(), slice(None), True)
_MISMATCH = "boolean index did not match indexed array"


def parse(b: Builder, index: Operand) -> list[Operand]:
    """Return the parts of an array's subscript, with its lists made into arrays."""
    parts = index.items or () if isinstance(index.sample, tuple) else [index]
    return [b.array(x) if isinstance(x.sample, list | tuple) else x for x in parts]


def is_advanced(parts: Sequence[Operand]) -> bool:
    return any(part.is_array for part in parts)


def basic_sample(array: Any, parts: Sequence[Operand]) -> Any:
    """Return the sample of `array[parts]`, where no part is an array."""
    lengths, shape = iter(array.shape), []
    for part in _fill(parts, array.ndim):
        length = 1 if part.sample is None else next(lengths)
        if part.sample is None or isinstance(part.sample, slice):
            shape.append(length if part.is_constant else 2)
    return np.ones(shape, array.dtype)[()]


def _width(part: Operand) -> int:
    """Return the number of axes that a part of a subscript takes."""
    if part.sample is None or part.sample is ...:
        return 0
    return part.ndim if part.is_array and part.dtype == bool else 1


def _fill(parts: Sequence[Operand], ndim: int) -> list[Operand]:
    """Put a `:` for each axis that the subscript leaves out."""
    if (missing := ndim - sum(map(_width, parts))) < 0:
        raise IndexError(f"too many indices for a {ndim}-D array")
    at = next((at for at, part in enumerate(parts) if part.sample is ...), len(parts))
    return [*parts[:at], *[ALL] * missing, *parts[at + 1 :]]


def _leading_mask(b: Builder, array: Operand, parts: Sequence[Operand]) -> Operand | None:
    """Return the mask, if the subscript is just a mask over the first axes of this variable."""
    mask, *rest = _fill(parts, array.ndim)
    if not mask.is_array or mask.dtype != bool:
        return None
    if not all(isinstance(part.sample, slice) and part.is_constant for part in rest):
        return None
    mask = b.name(mask, "mask")
    _require_fit(b, mask, b.shape(array))
    return mask


def _require_fit(b: Builder, mask: Operand, lengths: Sequence[Operand]) -> None:
    for own, wanted in zip(b.shape(mask), lengths, strict=False):
        b.require("a == b", IndexError, _MISMATCH, a=own, b=wanted)


def share_mask(b: Builder, operands: Sequence[Operand]) -> tuple[list[Operand], Operand | None]:
    """Take off the mask that the operands share, and return it. With none, select each operand."""
    masked = [x for x in operands if x.mask]
    kinds = {(syntax.key(x.mask.node), x.ndim) for x in masked if x.mask}
    if len(kinds) == 1 and all(x.mask or x.ndim < masked[0].ndim for x in operands):
        return [replace(x, mask=None) for x in operands], masked[0].mask
    return [select(b, x) for x in operands], None


def select(b: Builder, operand: Operand) -> Operand:
    """Return a masked operand as an array of the elements that its mask selects."""
    if (mask := operand.mask) is None:
        return operand
    array, index = b.name(replace(operand, mask=None)), indices(operand.sample.ndim)
    loops = [(name, f"x.shape[{axis}]") for axis, name in enumerate(index)]
    at, rest = index[: mask.ndim], index[mask.ndim :]
    copy = f"{subscript('selected', ['count', *rest])} = {subscript('x', index)}"
    taken = nest(loops[mask.ndim :], copy), "count += 1"
    test = f"if {subscript('mask', at)}:", *(f"    {x}" for y in taken for x in y.split("\n"))
    start = "selected = np.empty((np.count_nonzero(mask), *rest), x.dtype)\ncount = 0"
    text = f"{start}\n{nest(loops[: mask.ndim], *test)}\nreturn selected"
    return b.expand(text, x=array, mask=mask, rest=b.shape(array)[mask.ndim :])


@dataclass(frozen=True)
class _Gather:
    """A subscript with index arrays, as a formula for each element of its result."""

    element: str  # in terms of `indices(len(shape))` and the operands
    shape: list[Operand]
    operands: dict[str, Operand]


def _plan(b: Builder, array: Operand, given: Sequence[Operand]) -> _Gather:
    """Check the indices as NumPy does, and return the formula that reads through them."""
    places = [at for at, part in enumerate(given) if part.is_numeric]
    parts: list[Operand] = []
    for part in _fill(given, array.ndim):
        if part.is_array and part.dtype == bool:
            mask, first = b.name(part, "mask"), sum(map(_width, parts))
            _require_fit(b, mask, b.shape(array)[first:])
            parts += b.name(b.expand("np.nonzero(x)", x=mask), "places").items or ()
        else:
            parts.append(part)
    if not all(x.is_numeric or x.is_constant and x.sample is not None for x in parts):
        view = pack(*(ALL if part.is_numeric else part for part in parts))
        array = b.name(b.expand("x[view]", x=array, view=view), "view")
    lengths, operands = b.shape(array), {"source": array}
    lookups = {at: b.name(x, "index") for at, x in enumerate(parts) if x.is_numeric}
    rank, sliced = max(x.ndim for x in lookups.values()), [*{*range(len(parts))} - {*lookups}]
    first = min(lookups) if places[-1] - places[0] < len(places) else 0
    index = indices(rank + len(sliced))
    texts = dict(zip(sorted(sliced), index[:first] + index[first + rank :], strict=True))
    reads, shape = {at: list[str]() for at in lookups}, []
    for axis, name in zip(range(-rank, 0), index[first:], strict=False):
        having = {at: b.shape(x)[axis] for at, x in lookups.items() if x.ndim >= -axis}
        length, steps = b.broadcast([*having.values()], IndexError)
        shape.append(length)
        for at, step in zip(having, steps, strict=True):
            reads[at].append(_scale(name, step, f"step_{name}{at}", operands))
    for at, lookup in lookups.items():
        if lookup.dtype.kind not in "iu":
            raise IndexError("arrays used as indices must be of integer or boolean type")
        arguments = b.cast(lookup, np.int64).node, lengths[at].node
        node = syntax.call(syntax.runtime("index_maps.checked"), *arguments)
        lookup = b.name(Operand(node, np.int64(lookup.sample)), "index")
        operands[f"index{at}"], texts[at] = lookup, subscript(f"index{at}", reads[at])
    rest = [lengths[at] for at in sorted(sliced)]
    element = subscript("source", (texts[at] for at in range(len(parts))))
    return _Gather(element, [*rest[:first], *shape, *rest[first:]], operands)


def _scale(index: str, step: Operand, name: str, operands: dict[str, Operand]) -> str:
    """Return the text of `index * step`. A step that is a variable is added to the operands."""
    if step.is_constant:
        return index if step.sample else "0"
    operands[name] = step
    return f"{index} * {name}"


def read(b: Builder, array: Operand, parts: Sequence[Operand]) -> Operand:
    array = b.name(array)
    if mask := _leading_mask(b, array, parts):
        return replace(array, mask=mask)
    plan = _plan(b, array, parts)
    return b.tabulate(plan.element, plan.shape, array.dtype, **plan.operands)


def write(b: Builder, array: Operand, parts: Sequence[Operand], value: Operand) -> None:
    array, value = b.name(array), b.array(value)
    if mask := _leading_mask(b, array, parts):
        if (value.mask or value.ndim <= array.ndim - mask.ndim) and (
            shared := share_mask(b, [replace(array, mask=mask), value])
        )[1]:
            wide = b.insert_axes(mask, range(mask.ndim, array.ndim))
            new = b.cast(shared[0][1], array.dtype)
            b.expand("a[...] = np.where(mask, new, a)", a=array, mask=wide, new=new)
            return
        parts = [mask]
    _scatter(b, array, parts, b.cast(select(b, value), array.dtype), "{value}")


def _scatter(
    b: Builder, array: Operand, parts: Sequence[Operand], value: Operand, new: str, **more: Any
) -> None:
    """Store into each indexed element in turn. `new` is a formula of its `old` and its `value`."""
    value = b.name(_unshared(b, value, array), "values")
    parts = [b.name(_unshared(b, x, array), "index") if x.is_array else x for x in parts]
    plan = _plan(b, array, parts)
    index, operands, reads = indices(len(plan.shape)), dict(plan.operands), []
    for axis, own in enumerate(b.shape(value), -value.ndim):
        wanted = plan.shape[axis] if -axis <= len(index) else constant(1)
        text = "shape mismatch: value array could not be broadcast to indexing result"
        b.require("a == b or a == 1", ValueError, text, a=own, b=wanted)
        step = b.name(b.expand("int(n != 1)", n=own), "step")
        reads.append(
            _scale(index[axis] if -axis <= len(index) else "0", step, f"step{-axis}", operands)
        )
    store = f"{plan.element} = {new.format(old=plan.element, value=subscript('values', reads))}"
    loops = ((name, f"shape[{axis}]") for axis, name in enumerate(index))
    b.expand(nest(loops, store, fuses=False), shape=plan.shape, values=value, **operands, **more)


def _unshared(b: Builder, operand: Operand, target: Operand) -> Operand:
    """Copy an array that may overlap the target, since NumPy reads it all before it stores."""
    if not operand.is_array or operand.dtype != target.dtype:
        return operand
    if isinstance(operand.node, ast.BinOp | ast.UnaryOp | ast.Compare):
        return operand
    operand = b.name(operand)
    test = Operand(syntax.call(syntax.runtime("guards.overlap"), operand.node, target.node), True)
    return b.expand("x.copy() if test else x", x=operand, test=test)


@form("at")
def _at(b: Builder, ufunc: np.ufunc, a: Operand, index: Operand, values: Any = None, /) -> Operand:
    new = "f({old}, {value})" if values else "f({old})"
    new = f"{{old}} {OPERATORS[ufunc]} {{value}}" if ufunc in OPERATORS else new
    value = b.array(values) if values else constant(0)
    _scatter(b, b.name(a), parse(b, index), value, new, f=ufunc)
    return constant(None)


@form(np.take)
def _take(b: Builder, a: Operand, indices: Operand, axis: int | None = None) -> Operand:
    a = b.expand("np.ravel(a)", a=a) if axis is None else b.array(a)
    return b.along(a, b.axes(axis or 0, a.ndim)[0], "at", at=indices)
