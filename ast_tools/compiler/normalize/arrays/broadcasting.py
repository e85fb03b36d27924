"""Loop versioning handles axes whose length is one only at run time, as with a `keepdims` row.

The usual loops assume equal lengths, which keeps their indices affine. A second version of them
multiplies the index of each such axis by 0 or 1, and so serves every combination of operands:

out[i, j] = a[i, j] - b[i, j]     ->     out[i, j] = a[i * min(a.shape[0] - 1, 1), ...] - ...
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op
from ast_tools.compiler.normalize.arrays.needs import Broadcasts
from ast_tools.compiler.normalize.arrays.site import Site
from ast_tools.compiler.normalize.arrays.values import ONE, Body, Index, Value
from ast_tools.compiler.options import Options


def is_wanted(options: Options) -> bool:
    """Whether the second version is worth its compile time: only if the user asked for threads."""
    return options.honours_prange


def expand_axes(site: Site, operands: Sequence[Value], target: Value | None = None) -> list[Value]:
    """Broadcast the operands against each other, and against the `target` they are stored in.

    For the usual loops this changes nothing, and only records whether a second version could help.
    """
    values, fixed = list(operands), [target] if target else []
    ndim = max(len(value.shape) for value in values + fixed)
    if ndim < 2 or any(value.mask for value in values + fixed):
        return values
    for axis in range(-ndim, 0):
        flexible = [at for at, value in enumerate(values) if _may_be_one(site, value, axis)]
        others = fixed + [value for at, value in enumerate(values) if at not in flexible]
        rigid = [x.shape[axis] for x in others if len(x.shape) >= -axis and x.shape[axis] != ONE]
        lengths = [values[at].shape[axis] for at in flexible]
        if not flexible or len({*map(site.scope.resolve, lengths + rigid)}) < 2:
            continue
        site.may_broadcast = True
        if site.broadcasts:
            full = rigid[0] if rigid else apply_op("max", lengths)
            for at in flexible:
                values[at] = _expand_axis(site, values[at], axis, full)
    return values


def _may_be_one(site: Site, value: Value, axis: int) -> bool:
    """Whether the axis is unsliced and of unknown length. A slice shows its length, as in `:1`."""
    if len(value.shape) < -axis or value.starts[axis] is not None:
        return False
    return site.scope.resolve(value.shape[axis]).value is None


def _expand_axis(site: Site, value: Value, axis: int, full: Affine) -> Value:
    length, resolved = value.shape[axis], site.scope.resolve
    if resolved(length) == resolved(full):
        return value
    # These two needs make `full` the result's length even where Numba's own code computes it.
    site.require_nonnegative(length - 1, "an array is empty")
    site.require_nonnegative(full - length, "lengths differ")
    site.needs.append(Broadcasts(resolved(length), resolved(full)))
    step = apply_op("min", [length - 1, ONE])

    def at(index: Index, body: Body) -> ast.expr:
        return value.at(_replace_axis(index, axis, integers.product(index[axis], step)), body)

    return replace(value, shape=_replace_axis(value.shape, axis, full), at=at, base=None)


def _replace_axis(index: Index, axis: int, new: Affine) -> Index:
    changed = list(index)
    changed[axis] = new
    return tuple(changed)
