"""This module holds what the candidate generators share: the roles that a nest's loops can play.

A generator takes a `CandidateContext` and yields lists of steps, which need not be legal.
Generators call the loop that accumulates `serial`, the vectorized one `across`, and the jammed one
`rows` or `down`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.cost.prices import is_scalar_call
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.schedule.cost.body import folds_over
from ast_tools.compiler.schedule.cost.inner_loop import InnerLoop
from ast_tools.compiler.transforms.stage import Stage
from ast_tools.compiler.transforms.unroll import UnrollBy
from ast_tools.host.target import Host

Candidates = Iterator[list[ir.Step]]
CHAINS = 4  # how many independent additions hide the latency of one
MAX_ROWS = 6  # the most rows of accumulators in a register tile
_NARROW_LANES = 32
_NEAREST = 7  # Only this many long loops, from the innermost outward, take a role.
_OPTIONAL_JAM_NODES = 300  # A candidate that adds more nodes than this is also tried without a jam.
# The model tells factors apart poorly, so it is offered a smaller one only for this many nodes.
_SMALLER_JAM_NODES = 700


def unroll_less(steps: tuple[ir.Step, ...], growth: float) -> Iterator[tuple[ir.Step, ...]]:
    """Yield variants with less code of a candidate that adds `growth` nodes."""
    if growth > _OPTIONAL_JAM_NODES:
        yield tuple(step for step in steps if not isinstance(step, UnrollBy))
    if growth > _SMALLER_JAM_NODES:
        yield tuple(
            replace(s, factor=max(s.factor // 2, 2)) if isinstance(s, UnrollBy) else s
            for s in steps
        )


@dataclass(frozen=True)
class CandidateContext:
    hot: InnerLoop
    name: Callable[[ir.For], str]  # gives the name by which a step refers to a loop
    host: Host
    reassociate: bool

    @property
    def leaf(self) -> ir.Loop:
        return self.hot.leaf

    @cached_property
    def long(self) -> list[ir.Loop]:
        """The loops that are long enough to take a role, innermost first."""
        return [loop for loop in self.hot.loops[::-1] if self.hot.is_long(loop)][:_NEAREST]

    @cached_property
    def free(self) -> list[ir.Loop]:
        """The long loops that are independent, except those that only repeat their body."""
        moving = (loop for loop in self.long if loop.variable in flow.read(loop.body))
        return list(filter(self.hot.is_independent, moving))

    @cached_property
    def serial(self) -> ir.Loop | None:
        """The loop along which the innermost body accumulates: the leaf, or else the nearest."""
        if flow.loop_carried(self.leaf) or self.hot.accumulated(self.leaf):
            return self.leaf
        return next((x for x in self.long if any(a.fold for a in self.hot.accumulated(x))), None)

    def count_sums(self, loop: ir.Loop) -> int:
        return max(len(folds_over(self.hot, loop)), 1)

    def lanes(self, loop: ir.Loop, vectors: int) -> int:
        """Return how many lanes fill `vectors` registers."""
        if self.hot.is_narrow(loop):
            return _NARROW_LANES
        return vectors * self.host.vector_bytes // self.hot.item_bytes

    def has_vector_forms(self, loop: ir.Loop) -> bool:
        """Whether the loop has no call that vector code would make lane by lane."""
        options = self.hot.function.options
        calls = filter(is_scalar_call, ir.nodes(loop.body))
        return all(elementary.has_vector_form(call, options) for call in calls)

    def promote(self, serial: ir.Loop, at: str) -> list[ir.Step]:
        """Return steps that keep the accumulators of `serial` in registers within the loop `at`."""
        arrays = {access.base.name for access in self.hot.accumulated(serial) if access.direct}
        return [Stage(array, at) for array in sorted(arrays)]

    def streamed(self, across: ir.Loop, serial: ir.Loop) -> list[Access]:
        """Return the reads that move with both loops, and so need a new vector at each step."""
        reads = (access for access in self.hot.accesses if not access.writes)
        return [a for a in reads if self.hot.stride(a, across) and self.hot.stride(a, serial)]
