"""Whether two calls gave the same answer: their results, and their arguments afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.typed import List

from ast_tools.packed.array import PackedArray
from ast_tools.runtime.sync import Barrier, Signal

_ARRAYS = (np.ndarray, np.generic, PackedArray, int, float, complex)


@dataclass(frozen=True)
class Difference:
    """`error` is relative to the largest magnitude, and is given for floats that are close."""

    text: str
    error: float | None = None


def differences(got: Any, want: Any, name: str, typed: bool) -> Iterator[Difference]:
    """Floats are the same if their bits are, or if both are NaN. With `typed`, types count too."""
    if isinstance(want, _ARRAYS) and isinstance(got, _ARRAYS):
        yield from _arrays(np.asarray(got), np.asarray(want), name, typed)
    elif isinstance(want, tuple | list | List) and isinstance(
        got, tuple | list | List | np.ndarray
    ):
        if len(got) != len(want):
            yield Difference(f"{name} has {len(got)} items, not {len(want)}")
            return
        for at, (mine, theirs) in enumerate(zip(got, want, strict=True)):
            yield from differences(mine, theirs, f"{name}[{at}]", typed)
    elif isinstance(want, Mapping) and isinstance(got, Mapping):
        if set(got) != set(want):
            yield Difference(f"{name} has other keys")
            return
        for key in want:
            yield from differences(got[key], want[key], f"{name}[{key!r}]", typed)
    elif isinstance(want, np.random.Generator) and isinstance(got, np.random.Generator):
        yield from differences(got.bit_generator.state, want.bit_generator.state, name, typed)
    elif isinstance(want, Signal | Barrier):
        return  # They order the work, and are no part of its answer.
    elif hasattr(want, "_numba_type_") and hasattr(want._numba_type_, "struct"):
        for field in want._numba_type_.struct:  # a jitclass instance
            mine, theirs = getattr(got, field, None), getattr(want, field)
            yield from differences(mine, theirs, f"{name}.{field}", typed)
    elif type(got) is not type(want):
        yield Difference(f"{name} is {_kind(got)}, not {_kind(want)}")
    elif got != want:
        yield Difference(f"{name} is {got!r}, not {want!r}")


def _kind(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"


def _arrays(got: np.ndarray, want: np.ndarray, name: str, typed: bool) -> Iterator[Difference]:
    kinds = {got.dtype.kind, want.dtype.kind}
    if got.shape != want.shape:
        yield Difference(f"{name} has shape {got.shape}, not {want.shape}")
    elif got.dtype != want.dtype and (typed or not kinds <= set("biufcO")):
        yield Difference(f"{name} is {got.dtype}, not {want.dtype}")
    elif want.dtype.names:
        for field in want.dtype.names:
            yield from _arrays(got[field], want[field], f"{name}[{field!r}]", typed)
    elif (wrong := ~_same(got, want)).any():
        error = None
        if want.dtype.kind in "fc" and "O" not in kinds:
            errors = np.where(wrong, _errors(got, want), 0)
            coarsest = max(np.finfo(x.dtype).eps for x in (got, want) if x.dtype.kind in "fc")
            # Half of the digits: rounding errors grow with the length of a sum.
            if errors.max() <= coarsest**0.5:
                error = float(errors.max())
            else:
                wrong = errors > coarsest**0.5
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        others = int(wrong.sum()) - 1
        more = f", and {others:,} more of its {want.size:,} elements differ" if others else ""
        yield Difference(f"{name}{_index(at)} is {got[at]}, not {want[at]}{more}", error)


def _index(at: Sequence[Any]) -> str:
    return f"[{', '.join(map(str, at))}]" if at else ""


def _same(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    kinds = {got.dtype.kind, want.dtype.kind}
    if "c" in kinds:
        return _same(got.real, want.real) & _same(got.imag, want.imag)
    equal = got == want
    if kinds == {"f"}:
        equal &= np.signbit(got) == np.signbit(want)
    return np.asarray(equal | (got != got) & (want != want))


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        errors = np.where(got == want, 0, np.abs(got - want) / scale)
    return np.where(np.isnan(errors), np.inf, errors)
