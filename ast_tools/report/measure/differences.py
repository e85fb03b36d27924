"""`find_differences` compares the values that two calls returned, or left in their arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.typed import List

from ast_tools.packed.array import PackedArray
from ast_tools.runtime.sync import Barrier, Signal

_ARRAYS = (np.ndarray, np.generic, PackedArray, int, float, complex)
_SEQUENCES = (tuple, list, List)


@dataclass(frozen=True)
class Difference:
    """One mismatch. `error` is set only for close floats, and is relative to the largest value."""

    text: str
    error: float | None = None


def find_differences(got: Any, want: Any, name: str, typed: bool) -> Iterator[Difference]:
    """Yield each difference. Floats match if their bits do, or if both are NaN.

    With `typed`, numeric dtypes must match too.
    """
    if isinstance(want, _ARRAYS) and isinstance(got, _ARRAYS):
        yield from _diff_arrays(np.asarray(got), np.asarray(want), name, typed)
    elif isinstance(want, _SEQUENCES) and isinstance(got, (*_SEQUENCES, np.ndarray)):
        if len(got) != len(want):
            yield Difference(f"{name} has {len(got)} items, not {len(want)}")
            return
        for at, (mine, theirs) in enumerate(zip(got, want, strict=True)):
            yield from find_differences(mine, theirs, f"{name}[{at}]", typed)
    elif isinstance(want, Mapping) and isinstance(got, Mapping):
        if set(got) != set(want):
            yield Difference(f"{name} has other keys")
            return
        for key in want:
            yield from find_differences(got[key], want[key], f"{name}[{key!r}]", typed)
    elif isinstance(want, np.random.Generator) and isinstance(got, np.random.Generator):
        yield from find_differences(got.bit_generator.state, want.bit_generator.state, name, typed)
    elif isinstance(want, Signal | Barrier):
        return  # Signals and barriers only order the work, and are no part of its answer.
    elif hasattr(want, "_numba_type_") and hasattr(want._numba_type_, "struct"):
        for field in want._numba_type_.struct:  # a jitclass instance
            mine, theirs = getattr(got, field, None), getattr(want, field)
            yield from find_differences(mine, theirs, f"{name}.{field}", typed)
    elif type(got) is not type(want):
        yield Difference(f"{name} is {_format_type(got)}, not {_format_type(want)}")
    elif got != want:
        yield Difference(f"{name} is {got!r}, not {want!r}")


def _format_type(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def _diff_arrays(got: np.ndarray, want: np.ndarray, name: str, typed: bool) -> Iterator[Difference]:
    kinds = {got.dtype.kind, want.dtype.kind}
    if got.shape != want.shape:
        yield Difference(f"{name} has shape {got.shape}, not {want.shape}")
    elif got.dtype != want.dtype and (typed or not kinds <= set("biufcO")):
        yield Difference(f"{name} is {got.dtype}, not {want.dtype}")
    elif want.dtype.names:
        for field in want.dtype.names:
            yield from _diff_arrays(got[field], want[field], f"{name}[{field!r}]", typed)
    elif (wrong := ~_equal_mask(got, want)).any():
        error = None
        if want.dtype.kind in "fc" and "O" not in kinds:
            errors = np.where(wrong, _relative_errors(got, want), 0)
            coarsest = max(np.finfo(x.dtype).eps for x in (got, want) if x.dtype.kind in "fc")
            # Close means that half of the digits agree: rounding errors grow with a sum's length.
            if errors.max() <= coarsest**0.5:
                error = float(errors.max())
            else:
                wrong = errors > coarsest**0.5
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        others = int(wrong.sum()) - 1
        more = f", and {others:,} more of its {want.size:,} elements differ" if others else ""
        index = str([*map(int, at)]) if at else ""
        yield Difference(f"{name}{index} is {got[at]}, not {want[at]}{more}", error)


def _equal_mask(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    kinds = {got.dtype.kind, want.dtype.kind}
    if "c" in kinds:
        return _equal_mask(got.real, want.real) & _equal_mask(got.imag, want.imag)
    equal = got == want
    if kinds == {"f"}:
        equal &= np.signbit(got) == np.signbit(want)
    return np.asarray(equal | (got != got) & (want != want))


def _relative_errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        errors = np.where(got == want, 0, np.abs(got - want) / scale)
    return np.where(np.isnan(errors), np.inf, errors)
