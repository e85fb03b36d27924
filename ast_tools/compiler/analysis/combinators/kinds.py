"""Each class here is one way in which the parts of a map can share what their loop writes.

`inference` chooses a class for each variable, and `lowering.threads.tiles` emits its code.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators.scalars import Selection
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.analysis.combinators.windows import Window
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.ir.combinators import Combinator, Overhead
from ast_tools.compiler.ir.types import Type


def _operator_name(fold: Fold) -> str:
    return getattr(fold.function, "__name__", None) or fold.operator


@dataclass(frozen=True, eq=False)
class Reduction(Combinator):
    """The base of reductions: each part starts from `neutral`, and `fold` joins the results."""

    fold: Fold
    neutral: Any

    @property
    def explanation(self) -> str:
        return self.EXPLANATION.format(op=_operator_name(self.fold))

    @property
    def is_ordered(self) -> bool:
        return not (self.fold.is_exact or self.fold.regroups)

    @property
    def regroups(self) -> bool:
        return self.fold.regroups


@dataclass(frozen=True, eq=False)
class ArgSelection(Combinator):
    """The base of arg-min and arg-max: a branch keeps the best value and, say, its index."""

    selection: Selection

    @property
    def explanation(self) -> str:
        return self.EXPLANATION.format(op=_operator_name(self.selection.fold))


# Combinators of variables


class LastValue(Combinator):
    """`last = x[i]`, read after the loop and never by a later iteration: OpenMP's lastprivate."""

    EXPLANATION = "Overwrite: the last iteration that assigns it wins"
    OVERHEAD = Overhead.LOW

    @property
    def last_values(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True, eq=False)
class CarriedValue(Combinator):
    """A variable of a `prange` loop that only some paths may read before assigning it."""

    incoming_type: Type  # the type of the value that an earlier iteration leaves

    EXPLANATION = "Overwrite: a part that reads it before assigning it waits for the part before"
    OVERHEAD = Overhead.ORDERING

    @property
    def last_values(self) -> tuple[str, ...]:
        return (self.name,)


class VariableReduction(Reduction):
    """`total += x[i]`."""

    EXPLANATION = "Reduce by {op}"
    OVERHEAD = Overhead.LOW


class VariableArgSelection(ArgSelection):
    """`if x[i] > best: best, at = x[i], i`."""

    EXPLANATION = "Reduce by {op}, with what is assigned beside it"
    OVERHEAD = Overhead.LOW

    @property
    def last_values(self) -> tuple[str, ...]:
        return self.selection.names


@dataclass(frozen=True, eq=False)
class PrefixScan(Combinator):
    """`total += x[i]; out[i] = total`."""

    scan: ScanVariable

    EXPLANATION = "Scan by {op}: a first pass finds the value that each part starts from"
    OVERHEAD = Overhead.ORDERING

    @property
    def explanation(self) -> str:
        fold = self.scan.fold
        return self.EXPLANATION.format(op=_operator_name(fold) if fold else "the last value")

    @property
    def regroups(self) -> bool:
        return self.scan.fold is not None and self.scan.fold.regroups


class CounterScan(PrefixScan):
    """A scan whose increments are known before the loop, like `k` in `out[k] = x[i]; k += 1`."""

    EXPLANATION = "Scan of a counter: a first pass finds the value that each part starts from"


# Combinators of the contents of arrays and lists


class DisjointWrites(Combinator):
    """`out[i] = ...`: no element that one tile writes is touched by another."""

    EXPLANATION = "Concatenate: tiles write different elements"
    OVERHEAD = Overhead.LOW

    @property
    def is_ordered(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class ListAppend(Combinator):
    """`found.append(x[i])`."""

    accesses: tuple[Access, ...]

    EXPLANATION = (
        "Concatenate: each part appends to its own list, and the lists are joined in order"
    )
    OVERHEAD = Overhead.ORDERING


@dataclass(frozen=True, eq=False)
class InPlaceCompaction(Combinator):
    """`if keep(x[i]): x[k] = x[i]; k += 1`: stream compaction into the input array."""

    reads: tuple[Access, ...]  # those that the counter does not index

    EXPLANATION = "Concatenate, in place: tiles read a copy, and write different elements"
    OVERHEAD = Overhead.ORDERING


@dataclass(frozen=True, eq=False)
class ArrayReduction(Reduction):
    """`counts[x[i]] += 1`: a histogram."""

    accesses: tuple[Access, ...]

    EXPLANATION = "Reduce by {op}, element by element"
    OVERHEAD = Overhead.PARTIAL_ARRAYS


@dataclass(frozen=True, eq=False)
class WindowReduction(Reduction):
    """`out[i + k] += ...`: overlap-add, in which only neighbouring parts share elements."""

    accesses: tuple[Access, ...]
    window: Window

    EXPLANATION = "Overlap by {op}: parts write their middle in place, and boundaries are merged"
    OVERHEAD = Overhead.PARTIAL_ARRAYS


class ArrayArgSelection(ArgSelection):
    """`if z < depth[k]: depth[k], owner[k] = z, i`: a depth buffer."""

    EXPLANATION = "Reduce by {op}, element by element, with what is stored beside it"
    OVERHEAD = Overhead.PARTIAL_ARRAYS


@dataclass(frozen=True, eq=False)
class Scatter(Combinator):
    """`out[index[i]] = x[i]`, where several iterations may store into one element."""

    accesses: tuple[Access, ...]

    EXPLANATION = "Overwrite: the last iteration that writes an element wins"
    OVERHEAD = Overhead.ORDERING


class PrivatizedArray(Combinator):
    """A scratch array, which no iteration reads before it has filled it."""

    EXPLANATION = "Overwrite: each iteration fills it before reading it, so each part has its own"
    OVERHEAD = Overhead.LOW

    @property
    def is_ordered(self) -> bool:
        return False
