"""A `Plan` says what a nest needs in order to run on threads. A `Context` builds one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ast_tools import combinators as public
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import kinds, scalars, scans
from ast_tools.compiler.analysis.dependences.inspectors import Inspection
from ast_tools.compiler.analysis.dependences.nest import Nest, runs_before
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.ranges.affine import FALSE, Condition, some
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.errors import UnsupportedError

_WITH_OPERATOR = (public.Reduce, public.Overlap, public.Scan)


@dataclass
class Plan:
    combinators: list[Combinator] = field(default_factory=list)
    guards: list[ir.Guard] = field(default_factory=list)
    inspections: list[Inspection] = field(default_factory=list)  # to run at each call
    assumptions: list[str] = field(default_factory=list)  # a sentence for each thing not proved
    is_pinned: bool = False  # each thread must get the iterations that Numba would give it

    @property
    def scans(self) -> list[scans.ScanVariable]:
        return [item.scan for item in self.combinators if isinstance(item, kinds.PrefixScan)]

    @property
    def windows(self) -> list[kinds.WindowReduction]:
        return [item for item in self.combinators if isinstance(item, kinds.WindowReduction)]

    @property
    def is_ordered(self) -> bool:
        return any(item.is_ordered for item in self.combinators)

    @property
    def regroups(self) -> bool:
        return any(item.regroups for item in self.combinators)

    def add_guard(self, fails: Condition, reason: str) -> None:
        if fails != FALSE:
            self.guards.append(ir.Guard(fails.node(), reason))


class MapOptions(Protocol):
    """The fields of `TileMap` that inference reads."""

    @property
    def run(self) -> str: ...
    @property
    def combine(self) -> tuple[tuple[str, public.Combinator], ...]: ...
    @property
    def independent(self) -> tuple[str, ...]: ...
    @property
    def exact(self) -> bool: ...
    @property
    def assume_independent(self) -> bool: ...


class Context:
    """The nest, the user's options and the plan so far, which all stages of inference share."""

    def __init__(
        self,
        nest: Nest,
        loops: Sequence[ir.Loop],
        split: Sequence[ir.Loop],
        options: MapOptions,
        summary: str,
    ) -> None:
        """`loops` are perfectly nested, outermost first. Those in `split` are cut into tiles."""
        self.nest, self.function, self.loops = nest, nest.function, loops
        self.root, self.body = loops[0], loops[-1].body
        self.options, self.summary = options, summary
        self.stated = dict(options.combine)  # the combinators that the user gave, by name
        members = self.function.members.items()
        self.stated |= {name: self.stated[text] for name, text in members if text in self.stated}
        self.levels = [nest.effects.levels[loop] for loop in loops]
        # This holds of two iterations, the earlier one first, that may lie in different tiles.
        apart = some(~nest.effects.levels[loop].same() for loop in split)
        self.crosses_tiles = runs_before(self.levels) & apart
        self.plan = Plan()
        self.prefix_statements: set[ir.Statement] = set()  # what the prefix passes of scans run
        self.read_outside: set[Base] = set()  # arrays whose reads move before or after the loop

    def reversal(self, first: Access, second: Access) -> Condition:
        """Return the condition under which the map may run `second` before `first`.

        What a prefix pass reverses within one array is left to `scans.check_prefix_pass`, which
        gives a clearer refusal.
        """
        if first.base == second.base:
            return self.crosses_tiles
        by_prefix_pass = scans.prefix_pass_reversal(self.body, self.prefix_statements)
        return self.crosses_tiles | by_prefix_pass(first, second)

    def live_after(self) -> set[str]:
        return flow.live_after(self.function, self.root) | flow.upward_exposed(self.root.orelse)

    def refusal(self, name: str, cause: str, remedy: str) -> UnsupportedError:
        spans = (syntax.span_of(node) for node in scalars.mentions((self.root,), name))
        span = next(filter(None, spans), self.root.span)
        return UnsupportedError(self.summary, span, cause, remedy)

    def is_associative(self, name: str, fold: Fold) -> bool:
        """Return whether the operator is a built-in one, or the user has stated a combinator."""
        return fold.operator != "own" or isinstance(self.stated.get(name), _WITH_OPERATOR)

    def resolve_operator(self, name: str, fold: Fold) -> tuple[Fold, Any]:
        """Return the operator and its neutral value, from the loop or else from `combine=`."""
        self.check_stated(name, fold, *_WITH_OPERATOR)
        stated = self.stated.get(name)
        if fold.operator != "own" or not isinstance(stated, _WITH_OPERATOR):
            return fold, fold.neutral
        # `flipped` puts the running value second, so the earlier partial must go there too.
        flipped = fold.flipped and fold.function is stated.op
        return replace(fold, function=stated.op, flipped=flipped), stated.neutral

    def check_stated(self, name: str, fold: Fold | None, *allowed: type) -> None:
        """Refuse a combinator in `combine=` that the loop plainly contradicts."""
        stated = self.stated.get(name)
        sign = updates.operator_of(getattr(stated, "op", None))
        used = None
        if fold:
            used = updates.operator_of(fold.function) if fold.function else fold.operator
        differs = sign and used and sign[:3] != used[:3]  # `max` and `maximum` count as one.
        if stated and (differs or not isinstance(stated, allowed)):
            cause = f"combine= gives `{name}` as {stated!r}, which is not what the loop does."
            raise self.refusal(name, cause, "Correct it, or leave it out to have it inferred.")
