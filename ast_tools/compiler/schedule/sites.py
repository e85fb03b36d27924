"""An innermost loop as the makers of candidates see it: with names, a machine, and roles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.schedule.cost.nests import InnerLoop
from ast_tools.compiler.schedule.cost.work import folds_over, is_scalar_call
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.host.target import Host

Candidates = Iterator[list[ir.Step]]
CHAINS = 4  # independent additions that hide the latency of one
MOST_ROWS = 6  # of accumulators, in a block of registers
_NARROW_LANES = 32
_NEAREST = 7  # Loops further out than this from the innermost take no role.


@dataclass(frozen=True)
class Site:
    hot: InnerLoop
    name: Callable[[ir.For], str]
    host: Host
    reassociate: bool

    @property
    def leaf(self) -> ir.Loop:
        return self.hot.leaf

    @cached_property
    def long(self) -> list[ir.Loop]:
        """The loops that may take a role, innermost first."""
        return [loop for loop in self.hot.loops[::-1] if self.hot.is_long(loop)][:_NEAREST]

    @cached_property
    def free(self) -> list[ir.Loop]:
        """A loop that only repeats its body would give every lane the same work."""
        moving = (loop for loop in self.long if loop.variable in flow.read(loop.body))
        return list(filter(self.hot.is_independent, moving))

    @cached_property
    def serial(self) -> ir.Loop | None:
        """The loop along which the innermost body accumulates: itself, or else the nearest."""
        if flow.carried(self.leaf) or self.hot.accumulated(self.leaf):
            return self.leaf
        return next((x for x in self.long if any(a.fold for a in self.hot.accumulated(x))), None)

    def sums(self, loop: ir.Loop) -> int:
        return max(len(folds_over(self.hot, loop)), 1)

    def lanes(self, loop: ir.Loop, vectors: int) -> int:
        """As many as fill this many registers."""
        if self.hot.is_narrow(loop):
            return _NARROW_LANES
        return vectors * self.host.vector_bytes // self.hot.item_bytes

    def has_vector_forms(self, loop: ir.Loop) -> bool:
        """Is its body free of calls that lanes would make one by one?"""
        options = self.hot.function.options
        calls = filter(is_scalar_call, ir.nodes(loop.body))
        return all(elementary.is_in_lanes(call, options) for call in calls)

    def held(self, serial: ir.Loop, at: str) -> list[ir.Step]:
        """Registers for the elements that a loop accumulates in."""
        arrays = {access.base.name for access in self.hot.accumulated(serial) if access.direct}
        return [Stage(array, at) for array in sorted(arrays)]

    def streamed(self, across: ir.Loop, serial: ir.Loop) -> list[Access]:
        """The reads that lanes along `across` must load anew at each step of `serial`."""
        reads = (access for access in self.hot.accesses if not access.writes)
        return [a for a in reads if self.hot.stride(a, across) and self.hot.stride(a, serial)]
