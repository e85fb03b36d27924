"""Working out how each variable that a mapped loop writes comes back together."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from ast_tools import ir, syntax
from ast_tools.analysis import coverage, flow, ranges, scalars, updates
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, Affine, Condition, some
from ast_tools.analysis.dependences import Nest, earlier
from ast_tools.analysis.updates import Fold
from ast_tools.analysis.views import Base
from ast_tools.combinators import Combinator, Concatenate, Overlap, Overwrite, Reduce
from ast_tools.errors import UnsupportedError

Kind = Literal[
    "disjoint", "append", "last", "fold", "select", "elements", "window", "scatter", "scratch"
]
_SERIAL_REMEDY = "Write into a second array, or use unroll_by, which keeps the order."


class Wishes(Protocol):
    """What the user told `tile_map`."""

    @property
    def run(self) -> str: ...
    @property
    def combine(self) -> tuple[tuple[str, Combinator], ...]: ...
    @property
    def independent(self) -> tuple[str, ...]: ...
    @property
    def exact(self) -> bool: ...


@dataclass(frozen=True)
class Window:
    """Iteration `i` touches `slope * i + low` to `slope * i + high` along one axis."""

    axis: int
    slope: int
    low: Affine
    high: Affine


@dataclass(frozen=True)
class Shared:
    """A variable that the loop writes, and how its tiles share it."""

    kind: Kind
    node: ast.expr
    fold: Fold | None = None
    neutral: Any = None
    selection: scalars.Selection | None = None
    window: Window | None = None
    accesses: tuple[Access, ...] = ()

    @property
    def name(self) -> str:
        return syntax.key(self.node)

    @property
    def is_ordered(self) -> bool:
        """Must tiles cover the iterations in their original order?"""
        if self.fold and self.kind != "select":
            return not (self.fold.is_exact or self.fold.regroups)
        return self.kind not in ("disjoint", "scratch")


@dataclass
class Plan:
    shared: list[Shared] = field(default_factory=list)
    guards: list[ir.Guard] = field(default_factory=list)

    @property
    def is_ordered(self) -> bool:
        return any(item.is_ordered for item in self.shared)

    @property
    def regrouped(self) -> set[str]:
        return {s.name for s in self.shared if s.kind == "fold" and s.fold and s.fold.regroups}

    @property
    def combinators(self) -> dict[str, object]:
        return {item.name: item for item in self.shared}


def plan(
    nest: Nest, loops: Sequence[ir.Loop], split: Sequence[ir.Loop], wishes: Wishes, summary: str
) -> Plan:
    nest.understand(summary)
    if wishes.run != "must" and nest.effects.waits:
        nest.unsynchronised(summary)
    planner = _Planner(nest, loops, split, wishes, summary)
    planner.variables()
    planner.arrays()
    for item in planner.plan.shared:
        if wishes.exact and item.fold and item.fold.regroups:
            cause = f"That would regroup the floats in `{item.name}`."
            raise UnsupportedError(summary, loops[0].span, cause, "Pass reassociate=True.")
    return planner.plan


class _Planner:
    def __init__(
        self,
        nest: Nest,
        loops: Sequence[ir.Loop],
        split: Sequence[ir.Loop],
        wishes: Wishes,
        summary: str,
    ) -> None:
        self.nest, self.function, self.loops = nest, nest.function, loops
        self.wishes, self.stated, self.summary = wishes, dict(wishes.combine), summary
        self.levels = [nest.effects.levels[loop] for loop in loops]
        self.apart = some(~nest.effects.levels[loop].same() for loop in split)
        self.plan = Plan()

    def upset(self, first: Access, second: Access) -> Condition:
        return earlier(self.levels) & self.apart

    def variables(self) -> None:
        root, body = self.loops[0], self.loops[-1].body
        live = flow.live_after(self.function, root) | flow.exposed(root.orelse)
        carried = flow.carried(root) | flow.carried(self.loops[-1])
        done: set[str] = set()
        for name in sorted(carried):
            item = self.carried(name, body)
            self.plan.shared.append(item)
            done |= {name, *(item.selection.passengers if item.selection else ())}
        for name in sorted(flow.assigned([replace(root, orelse=())]) & live - done):
            node = scalars.mentions((root,), name)[0]
            hidden = any(
                isinstance(n, ast.NamedExpr) and n.target.id == name for n in ir.nodes(body)
            )
            if hidden or name in [loop.variable for loop in self.loops[:-1]]:
                cause = f"`{name}` is read after the loop."
                raise UnsupportedError(
                    self.summary, syntax.span_of(node), cause, "Use another name there."
                )
            self.agree(name, None, Overwrite)
            self.plan.shared.append(Shared("last", node))

    def carried(self, name: str, body: ir.Block) -> Shared:
        uses = scalars.mentions(body, name)
        node = next((use for use in uses if isinstance(use.ctx, ast.Load)), uses[0])
        fold = scalars.folded(self.function, body, name)
        if fold and fold.sign == "own" and not isinstance(self.stated.get(name), Reduce | Overlap):
            fold = None
        rebound = any(
            base.name == name and any(a.writes for a in found)
            for base, found in self.nest.by_base.items()
        )
        if fold and not rebound:
            return Shared("fold", node, *self.settled(name, fold))
        if selection := scalars.selected(self.function, body, name):
            self.agree(name, selection.fold, Reduce)
            return Shared("select", node, selection.fold, selection=selection)
        remedy = (
            f"If `{name}` is only a temporary, assign it at the top of the body. If it is an "
            f'associative reduction that nothing else reads, pass combine={{"{name}": Reduce(op, neutral)}}.'
        )
        raise scalars.carried_error(self.nest, self.loops[0], name, self.summary, remedy)

    def settled(self, name: str, fold: Fold) -> tuple[Fold, Any]:
        """The operator and its neutral value, from the loop or else from the user."""
        self.agree(name, fold, Reduce, Overlap)
        if fold.sign != "own":
            return fold, fold.neutral
        stated = self.stated[name]
        assert isinstance(stated, Reduce | Overlap)
        flipped = fold.flipped and fold.function is stated.op
        # `flipped` puts the running value second, so the earlier partial must go there too.
        return replace(fold, function=stated.op, flipped=flipped), stated.neutral

    def agree(self, name: str, fold: Fold | None, *kinds: type) -> None:
        """Refuse a stated combinator that the loop plainly contradicts."""
        stated = self.stated.get(name)
        if stated is None:
            return
        sign = updates.sign_of(getattr(stated, "op", None))
        differs = fold and sign and sign[:3] != fold.sign[:3]
        if not isinstance(stated, kinds) or differs:
            raise UnsupportedError(
                self.summary,
                syntax.span_of(scalars.mentions(self.loops[-1:], name)[0]),  # type: ignore[arg-type]
                f"combine= gives `{name}` as {stated!r}, which is not what the loop does with it.",
                "Correct it, or leave it out to have it inferred.",
            )

    def arrays(self) -> None:
        private = []
        for base, accesses in self.nest.by_base.items():
            if any(access.writes for access in accesses) and not base.depth:
                item = self.array(base, accesses)
                if item:
                    self.plan.shared.append(item)
                    private += [base] * (item.kind != "disjoint")
        self.plan.guards += self.nest.alias_guards(self.upset, private)

    def array(self, base: Base, accesses: list[Access]) -> Shared | None:
        stated = self.stated.get(base.name)
        promised = base.name in self.wishes.independent or isinstance(stated, Concatenate)
        named = isinstance(base.node, ast.Name) and syntax.is_local(base.node)
        if base.node and named and all(access.appends for access in accesses):
            return Shared("append", base.node)
        promised = promised and not any(access.appends for access in accesses)
        verdict = self.nest.check_pairs(self.upset, self.nest.pairs(base, base), promised)
        if verdict.conflict is None:
            self.plan.guards += verdict.guards
            return base.node and Shared("disjoint", base.node, accesses=tuple(accesses))
        synchronised = bool(self.nest.effects.waits) and base.node is not None
        if (
            named
            and not synchronised
            and base.fact
            and base.fact.kind == "array"
            and base.fact.element.is_number
        ):
            if item := self.reduced(base, accesses) or self.overwritten(base, accesses):
                return item
        if base.node and synchronised:  # The user's waits answer for the elements.
            return Shared("disjoint", base.node, accesses=tuple(accesses))
        raise verdict.conflict.error(self.summary, self.remedy(base, accesses))

    def remedy(self, base: Base, accesses: list[Access]) -> str:
        if base.fact and base.fact.kind != "array":
            return "Collect the results in an array, or append them to a list that the loop never reads."
        if not any(place.value.is_opaque for a in accesses for place in a.index) and all(
            a.certain for a in accesses if a.writes
        ):
            return _SERIAL_REMEDY
        remedy = f'If iterations touch different elements, pass independent=("{base.name}",).'
        if all(access.writes for access in accesses):
            remedy += (
                f' If the last to write should win, pass combine={{"{base.name}": Overwrite()}}.'
            )
        return remedy

    def reduced(self, base: Base, accesses: list[Access]) -> Shared | None:
        assert base.node is not None and base.fact is not None
        folds, stated = {access.fold for access in accesses}, self.stated.get(base.name)
        fold = folds.pop() if len(folds) == 1 else None
        if fold is None or fold.resets or fold.fact != base.fact.element:
            return None
        if fold.sign == "own" and not isinstance(stated, Reduce | Overlap):
            return None
        if base.fact.packed and len(fold.sign) > 1:  # a store would cut the neutral value short
            return None
        window = (
            None if isinstance(stated, Reduce) or base.fact.packed else self.window(base, accesses)
        )
        kind: Kind = "window" if window else "elements"
        return Shared(
            kind, base.node, *self.settled(base.name, fold), window=window, accesses=tuple(accesses)
        )

    def window(self, base: Base, accesses: list[Access]) -> Window | None:
        level = self.levels[0]
        if len(self.levels) > 1 or (level.step.value or 0) <= 0:
            return None
        if not all(a.direct and not any(c.needs for c in a.index) for a in accesses):
            return None
        for axis in range(base.rank):
            slopes = {access.index[axis].value.slope(level.symbol) for access in accesses}
            slope = slopes.pop() if len(slopes) == 1 else None
            if not slope or slope < 0:
                continue
            reach = [
                ranges.box(
                    [(a.index[axis].value - level.index * slope, a.levels) for a in accesses],
                    highest,
                )
                for highest in (False, True)
            ]
            low, high = reach
            negative = some(self.nest.negative(access, axis) for access in accesses)
            if (
                low is not None
                and high is not None
                and self.nest.avoidable(negative, accesses[0], accesses[0])
            ):
                if negative != FALSE:
                    self.plan.guards.append(
                        ir.Guard(negative.node(), f"an index of `{base.name}` is negative")
                    )
                return Window(axis, slope, low, high)
        return None

    def overwritten(self, base: Base, accesses: list[Access]) -> Shared | None:
        assert base.node is not None
        stated = isinstance(self.stated.get(base.name), Overwrite)
        writes = [access for access in accesses if access.writes]
        stale = coverage.read_before_written(self.nest, accesses, self.levels)
        if stale is None:
            return None
        partial = coverage.not_always_written(self.nest, writes, self.levels)
        scatter = any(place.value.is_opaque for access in writes for place in access.index)
        if partial is None:
            stores = all(a.direct and isinstance(a.statement, ir.Simple) for a in writes)
            if not stores or scatter and not stated and len(writes) == len(accesses):
                return None
        self.agree(base.name, None, Overwrite)
        if (bad := stale | (partial or FALSE)) != FALSE:
            self.plan.guards.append(
                ir.Guard(bad.node(), f"an iteration fills only a part of `{base.name}`")
            )
        return Shared(
            "scatter" if partial is None else "scratch", base.node, accesses=tuple(accesses)
        )
