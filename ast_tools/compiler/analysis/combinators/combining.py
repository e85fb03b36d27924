"""Working out how each variable that a mapped loop writes comes back together."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

from ast_tools.combinators import Combinator, Concatenate, Overlap, Overwrite, Reduce, Scan
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import (
    counters,
    remedies,
    scalars,
    scans,
    selections,
    trust,
)
from ast_tools.compiler.analysis.combinators.sharing import Kind
from ast_tools.compiler.analysis.combinators.sharing import Plan as Plan
from ast_tools.compiler.analysis.combinators.sharing import Shared as Shared
from ast_tools.compiler.analysis.combinators.windows import Window, find_window, width_guards
from ast_tools.compiler.analysis.dependences import aliases, claims, coverage, origins
from ast_tools.compiler.analysis.dependences.nest import Nest, Verdict, earlier
from ast_tools.compiler.analysis.effects import objects, updates
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, equal, every, some
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError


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
    @property
    def trusting(self) -> bool: ...


def plan(
    nest: Nest, loops: Sequence[ir.Loop], split: Sequence[ir.Loop], wishes: Wishes, summary: str
) -> Plan:
    if not wishes.trusting:
        nest.understand(summary)
    if wishes.run != "must" and nest.effects.waits:
        nest.unsynchronised(summary)
    planner = _Planner(nest, loops, split, wishes, summary)
    if wishes.trusting:
        planner.plan.trusted += trust.describe_unknown_effects(nest)
        planner.plan.is_pinned = trust.can_observe_thread(nest)
    planner.variables()
    planner.arrays()
    planner.prefix_passes()
    planner.plan.guards += nest.early_read_guards(planner.early_reads(), summary)
    for item in planner.plan.shared:
        if wishes.exact and item.fold and item.fold.regroups:
            cause = f"That would regroup the floats in `{item.name}`, which needs reassociate=True."
            raise UnsupportedError(summary, loops[0].span, cause, "Leave out exact=True.")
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
        self.nest, self.function, self.loops, self.body = nest, nest.function, loops, loops[-1].body
        self.wishes, self.stated, self.summary = wishes, dict(wishes.combine), summary
        members = self.function.members.items()
        self.stated.update(
            {name: self.stated[text] for name, text in members if text in self.stated}
        )
        self.levels = [nest.effects.levels[loop] for loop in loops]
        apart = some(~nest.effects.levels[loop].same() for loop in split)
        self.crossing = earlier(self.levels) & apart
        self.plan = Plan()
        self.counters: list[str] = []
        self.sliced: set[ir.Statement] = set()  # what prefix passes run
        self.read_outside: set[Base] = set()  # what is read before the loop or after it

    def reversal(self, first: Access, second: Access) -> Condition:
        """Within one array, `prefix_passes` asks what a pass reverses, and can say it better."""
        if first.base == second.base:
            return self.crossing
        return self.crossing | scans.prefix_pass_reversal(self.body, self.sliced)(first, second)

    def refusal(self, name: str, cause: str, remedy: str) -> UnsupportedError:
        spans = (syntax.span_of(node) for node in scalars.mentions(tuple(self.loops[:1]), name))
        span = next(filter(None, spans), self.loops[0].span)
        return UnsupportedError(self.summary, span, cause, remedy)

    def guard(self, fails: Condition, reason: str) -> None:
        if fails != FALSE:
            self.plan.guards.append(ir.Guard(fails.node(), reason))

    def early_reads(self) -> Iterator[ast.AST]:
        """What a part may read though the plain loop skips it, not knowing the result so far."""
        for item in self.plan.shared:
            if item.selection:
                yield from item.selection.skipped_reads
            elif item.kind == "fold":
                yield from scalars.skipped_reads(self.function, self.body, [item.name])
            elif item.fold:
                yield from (read for access in item.accesses for read in access.skipped)

    def operator_of(self, name: str, fold: Fold) -> tuple[Fold, Any]:
        """The operator and its neutral value, from the loop or else from the user."""
        self.agree(name, fold, Reduce, Overlap, Scan)
        if fold.sign != "own":
            return fold, fold.neutral
        stated = self.stated[name]
        assert isinstance(stated, Reduce | Overlap | Scan)
        flipped = fold.flipped and fold.function is stated.op
        # `flipped` puts the running value second, so the earlier partial must go there too.
        return replace(fold, function=stated.op, flipped=flipped), stated.neutral

    def is_vouched_for(self, name: str, fold: Fold) -> bool:
        return fold.sign != "own" or isinstance(self.stated.get(name), Reduce | Overlap | Scan)

    def agree(self, name: str, fold: Fold | None, *kinds: type) -> None:
        """Refuse a stated combinator that the loop plainly contradicts."""
        stated = self.stated.get(name)
        sign = updates.sign_of(getattr(stated, "op", None))
        used = fold and (updates.sign_of(fold.function) or (not fold.function and fold.sign))
        if stated and (not isinstance(stated, kinds) or sign and used and sign[:3] != used[:3]):
            cause = f"combine= gives `{name}` as {stated!r}, which is not what the loop does."
            raise self.refusal(name, cause, "Correct it, or leave it out to have it inferred.")

    # Variables

    def variables(self) -> None:
        root = self.loops[0]
        live = flow.live_after(self.function, root) | flow.exposed(root.orelse)
        done: set[str] = set()
        for name in sorted(flow.carried(root) | flow.carried(self.loops[-1])):
            item = self.carried(name)
            self.plan.shared.append(item)
            done |= {name, *(item.selection.names if item.selection else ())}
        for name in sorted(flow.assigned([replace(root, orelse=())]) & live - done):
            if self.is_walrus_target(name) or name in (x.variable for x in self.loops[:-1]):
                cause = f"`{name}` is read after the loop."
                raise self.refusal(name, cause, "Use another name there.")
            self.agree(name, None, Overwrite)
            self.plan.shared.append(Shared("last", scalars.mentions((root,), name)[0]))

    def is_walrus_target(self, name: str) -> bool:
        nodes = ir.nodes(self.body)
        return any(isinstance(n, ast.NamedExpr) and n.target.id == name for n in nodes)

    def carried(self, name: str) -> Shared:
        uses = scalars.mentions(self.body, name) or scalars.mentions((self.loops[0],), name)
        node = next((use for use in uses if isinstance(use.ctx, ast.Load)), uses[0])
        fold = scalars.folded(self.function, self.body, name)
        changed = any(a.writes and a.base.name == name for a in self.nest.effects.accesses)
        if fold and self.is_vouched_for(name, fold) and not changed:
            return Shared("fold", node, *self.operator_of(name, fold))
        if selection := selections.match_variable(self.nest, self.body, name):
            self.agree(name, selection.fold, Reduce)
            selection, looked_up = selections.defer_lookups(self.nest, selection)
            self.read_outside |= looked_up
            return Shared("select", node, selection.fold, selection=selection)
        if len(self.loops) == 1 and (item := self.scanned(name, node)):
            return item
        remedy = remedies.suggest_for_variable(self.function, self.body, name)
        error = scalars.carried_error(self.nest, self.loops[0], name, self.summary, remedy)
        if self.wishes.trusting and trust.is_recurrence(self.loops[0], name):
            raise trust.Race(*error.args)
        may_wait = self.wishes.trusting and not self.is_walrus_target(name)
        if may_wait and scans.incoming_type(self.body, name):
            return Shared("carry", node)
        raise error

    def scanned(self, name: str, node: ast.expr) -> Shared | None:
        root = self.loops[0]
        counts = bool(counters.increments(root, name))
        # In a `prange` loop, any other scan is a race that its author should hear of.
        scan = (
            scans.match_scan(self.nest, root, name) if counts or not self.wishes.trusting else None
        )
        if scan is None or scan.fold and not self.is_vouched_for(name, scan.fold):
            return None
        self.agree(name, scan.fold, Scan)
        if scan.fold:
            fold, neutral = self.operator_of(name, scan.fold)
            scan = replace(scan, fold=fold, neutral=neutral)
        self.plan.scans.append(scan)
        self.sliced |= scan.statements
        self.counters += [name] * counts
        return Shared("counter" if counts else "scan", node, scan.fold)

    def prefix_passes(self) -> None:
        copied = [item.name for item in self.plan.shared if item.kind == "compact"]
        for scan in self.plan.scans:
            self.plan.guards += scans.check_prefix_pass(
                self.nest, self.loops[0], scan, copied, self.summary
            )

    # Arrays and lists

    def arrays(self) -> None:
        private: list[Base] = []
        selected: set[str] = set()
        for base, accesses in self.nest.by_base.items():
            if base.name in selected:
                private.append(base)
            elif any(access.writes for access in accesses) and not base.depth:
                if item := self.array_or_trust(base, accesses):
                    self.plan.shared.append(item)
                    private += [base] * (item.kind != "disjoint")
                    selected.update(item.selection.names if item.selection else ())
        copied = [*private, *self.read_outside]
        self.plan.guards += self.overlap_guards(copied)
        for name in (name for item in self.plan.shared for name in _handed_out(item)):
            types = (self.function.types or {}).get(name, ())
            if private and not all(
                type_.is_immutable or objects.is_optional_value(type_) for type_ in types
            ):
                cause = f"`{name}` is read after the loop, and may be a part's `{private[0].name}`."
                raise self.refusal(name, cause, "Use another name there.")

    def overlap_guards(self, copied: list[Base]) -> list[ir.Guard]:
        if not self.plan.trusted:
            return [*self.nest.alias_guards(self.reversal, copied)]
        written = [
            b for b, own in self.nest.by_base.items() if any(a.writes for a in own) and b.node
        ]
        unseen = trust.arrays_passed_to_unknown_code(self.nest)
        guards = [
            aliases.pair_guard(one, other, aliases.alike(one, other) and one not in copied)
            for one in written
            for other in unseen
            if one.type and aliases.may_overlap(self.function, one, other)
        ]
        try:
            guards += self.nest.alias_guards(self.reversal, copied)
        except TooHard:
            if copied:
                raise
        # Copies are right only for an array that nothing else reaches, whatever the author says.
        names = {base.name for base in copied}
        return [g for g in guards if trust.is_decidable(g) or syntax.variables(g.fails) & names]

    def array_or_trust(self, base: Base, accesses: list[Access]) -> Shared | None:
        try:
            return self.array(base, accesses)
        except TooHard:
            if not self.wishes.trusting:
                raise
        self.plan.trusted.append(trust.describe_independence(base))
        return None

    def array(self, base: Base, accesses: list[Access]) -> Shared | None:
        named = base.node is not None and syntax.is_local(base.node) and not base.is_optional
        if base.node and named and all(access.appends for access in accesses):
            self.agree(base.name, None, Concatenate, Reduce)
            return Shared("append", base.node, accesses=tuple(accesses))
        disjoint = Shared("disjoint", base.node, accesses=tuple(accesses)) if base.node else None
        verdict = self.nest.check_pairs(
            self.reversal, self.nest.pairs(base, base), self.is_promised(base, accesses)
        )
        numbers = base.type and base.type.kind == "array" and base.type.element.is_number
        copyable = named and numbers and not self.nest.effects.waits
        copyable = copyable and trust.has_only_known_uses(self.nest, base, accesses)
        if verdict.conflict is None:
            if verdict.guards and copyable and (item := self.spaced(base, accesses)):
                return item
            self.plan.guards += verdict.guards
            return disjoint
        if item := self.claimed(base, accesses, bool(copyable)):
            return item
        # Offsets all but always rise. Other indices often repeat, as in a histogram.
        check = self.inspection(base)
        if check and check.consecutive:
            return self.inspected(check, disjoint)
        if copyable and (item := self.reduced(base, accesses) or self.by_argmax(base, accesses)):
            return item
        if self.wishes.trusting:
            return self.trusted(base, accesses, bool(copyable), check)
        before = len(self.plan.guards)
        item = self.overwritten(base, accesses) if copyable else None
        if item and (item.kind == "scratch" or not check):
            return item
        del self.plan.guards[before:]
        if check:
            return self.inspected(check, disjoint)
        if self.nest.effects.waits and base.node:  # The user's waits answer for the elements.
            return disjoint
        raise verdict.conflict.error(self.summary, remedies.suggest_for_memory(base, accesses))

    def inspection(self, base: Base) -> claims.Inspection | None:
        """A check at the call that leaves no conflict. Under "must" no serial path is behind it."""
        if base.name in self.stated or self.wishes.run == "must":
            return None
        if (found := claims.inspection(self.nest, base)) is None:
            return None
        is_tally = all(claim.is_element for claim in found.claims) and _is_tally(base, self.nest)
        if is_tally and not self.wishes.trusting:
            return None
        rest = every([self.crossing, *(x.same() for x in self.levels if x in found.apart)])
        pairs = self.nest.pairs(base, base)
        clear = (
            not self.nest.possible(rest)
            or self.nest.check_pairs(lambda *_: rest, pairs) == Verdict()
        )
        return found if clear else None

    def inspected(self, check: claims.Inspection, item: Shared | None) -> Shared | None:
        self.plan.inspections.append(check)
        self.read_outside = self.read_outside | {*check.tables}
        return item

    def trusted(
        self, base: Base, accesses: list[Access], copyable: bool, check: claims.Inspection | None
    ) -> Shared | None:
        """Memory that iterations could share. Only a conflict that is shown outweighs trust."""
        verdict = self.nest.check_pairs(self.reversal, self.nest.pairs(base, base), promised=True)
        before = len(self.plan.guards)
        item = self.overwritten(base, accesses) if copyable else None
        if item and (item.kind == "scratch" or verdict.conflict):
            return item
        del self.plan.guards[before:]
        if trust.is_numbas_reduction(self.loops[0], base):
            cause = f"`{base.name}` is updated as a whole, in a way that has no combinator."
            raise self.refusal(base.name, cause, "")
        if verdict.conflict and trust.is_certain(verdict.conflict):
            raise trust.Race(*verdict.conflict.error(self.summary, "").args)
        if check and base.node:
            return self.inspected(check, Shared("disjoint", base.node, accesses=tuple(accesses)))
        near = self.nest.check_pairs(self.reversal, trust.neighbouring_pairs(self.nest, base), True)
        if near.conflict:
            raise near.conflict.error(self.summary, "")
        # These are for conflicts that arise at some sizes only.
        self.plan.guards += [*verdict.guards, *near.guards]
        self.plan.trusted.append(trust.describe_independence(base))
        return None

    def is_promised(self, base: Base, accesses: list[Access]) -> bool:
        """Has the user said that iterations touch different elements, and could that be so?"""
        stated = isinstance(self.stated.get(base.name), Concatenate)
        if base.type is None or not (stated or any(map(base.is_in, self.wishes.independent))):
            return False
        singly = all(a.index and a.index[0].within == TRUE for a in accesses if a.writes)
        return base.type.kind == "array" or base.type.kind == "list" and singly

    def claimed(self, base: Base, accesses: list[Access], copyable: bool) -> Shared | None:
        """If a counter hands each iteration its own elements."""
        for name in self.counters if base.node else ():
            fails = counters.claim_failure(self.nest, self.loops[0], name, accesses)
            ahead = counters.input_reads(name, accesses)
            if base.node and fails is not None and fails != TRUE and (copyable or not ahead):
                overtakes = ", or overtakes a read" * bool(ahead)
                self.guard(fails, f"an index of `{base.name}` is negative{overtakes}")
                kind: Kind = "compact" if ahead else "disjoint"
                return Shared(kind, base.node, accesses=tuple(ahead or accesses))
        return None

    def fold_of(self, base: Base, accesses: list[Access]) -> Fold | None:
        """The one operator by which the loop updates the array, if it does nothing else."""
        assert base.type is not None
        folds = {access.fold for access in accesses}
        fold = folds.pop() if len(folds) == 1 else None
        if fold is None or fold.rounds or fold.type != base.type.element:
            return None
        if base.type.packed and len(fold.sign) > 1:  # a store would cut the neutral value short
            return None
        if fold.resets and not all(access.direct for access in accesses):
            return None
        if fold.rank and not all(updates.is_trailing(a.node, base.name) for a in accesses):
            return None
        return fold if self.is_vouched_for(base.name, fold) else None

    def window(self, base: Base, accesses: list[Access], fold: Fold) -> Window | None:
        unsuitable = isinstance(self.stated.get(base.name), Reduce) or fold.resets or fold.rank
        each_tile_apart = len(self.levels) > 1 and self.wishes.run == "must"
        if unsuitable or each_tile_apart or base.type and base.type.packed:
            return None
        found = find_window(self.nest, accesses, self.levels[0])
        # A slice is diverted whole, and so its far end is updated out of turn.
        return None if found and found.sliced and not (fold.is_exact or fold.regroups) else found

    def spaced(self, base: Base, accesses: list[Access]) -> Shared | None:
        """`out[i * hop + k] += ...` needs no guard on whether its windows overlap."""
        fold = self.fold_of(base, accesses)
        if fold is None or self.wishes.exact or self.is_promised(base, accesses):
            return None
        found = self.window(base, accesses, fold)
        return self.reduced(base, accesses) if found and found.slope.value is None else None

    def reduced(self, base: Base, accesses: list[Access]) -> Shared | None:
        assert base.node is not None
        if (fold := self.fold_of(base, accesses)) is None:
            return None
        if found := self.window(base, accesses, fold):
            self.guard(found.fails, f"an index of `{base.name}` wraps round or steps backwards")
            self.plan.guards += width_guards(found, base)
        kind: Kind = "window" if found else "elements"
        fold, neutral = self.operator_of(base.name, fold)
        return Shared(kind, base.node, fold, neutral, window=found, accesses=tuple(accesses))

    def by_argmax(self, base: Base, accesses: list[Access]) -> Shared | None:
        selection = selections.match_elements(self.nest, self.body, base.name)
        if selection is None or not base.node:
            return None
        others = [other for other in self.nest.by_base if other.name in selection.names]
        if not all(x.node and syntax.is_local(x.node) and _is_plain_array(x) for x in others):
            return None
        for other in (other for other in others if other is not base):
            lengths = (equal(base.extent(axis), other.extent(axis)) for axis in range(base.rank))
            self.guard(~every(lengths), f"`{base.name}` and `{other.name}` differ in shape")
        self.agree(base.name, selection.fold, Reduce)
        fold = selection.fold
        return Shared("argmax", base.node, fold, fold.neutral, selection, None, tuple(accesses))

    def is_dead(self, base: Base, stale: Condition) -> bool:
        """Will nothing look at what the loop leaves in it? The loop itself may run again."""
        assert base.node is not None
        root = self.loops[0]
        live = flow.live_after(self.function, root) | flow.exposed(root.orelse)
        if stale == FALSE and base.name not in flow.live_elsewhere(self.function, root):
            live -= {base.name}
        return not origins.outlives(self.function, base.node, live)

    def overwritten(self, base: Base, accesses: list[Access]) -> Shared | None:
        assert base.node is not None
        stated = isinstance(self.stated.get(base.name), Overwrite)
        writes = [access for access in accesses if access.writes]
        stale = coverage.read_before_written(self.nest, accesses, self.levels)
        if stale is None:
            return None
        partial = (
            FALSE
            if self.is_dead(base, stale)
            else coverage.not_always_written(self.nest, writes, self.levels)
        )
        if partial is None:
            stores = all(a.spelt and _is_store(a.node) for a in writes)
            scatter = len(writes) == len(accesses) and remedies.is_scatter(writes)
            if not stores or scatter and not stated:
                return None
        self.agree(base.name, None, Overwrite)
        self.guard(stale | (partial or FALSE), f"an iteration fills only a part of `{base.name}`")
        kind: Kind = "scatter" if partial is None else "scratch"
        return Shared(kind, base.node, accesses=tuple(accesses))


def _is_tally(base: Base, nest: Nest) -> bool:
    """Does the loop count, or set flags, in its elements? Then indices are meant to repeat."""
    statements = {access.statement for access in nest.by_base[base]}
    found = (updates.match(s) for s in ir.walk(statements))
    targets = {update.target for update in found if update and update.fold.sign != "own"}
    counts = base.type is not None and base.type.element.kind in ("bool", "int", "uint")
    return counts and any(access.node in targets for access in nest.by_base[base])


def _is_plain_array(base: Base) -> bool:
    return (
        base.type is not None
        and base.type.kind == "array"
        and not (base.type.packed or base.is_optional)
    )


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)


def _handed_out(item: Shared) -> Sequence[str]:
    """The variables that keep a value which some part assigned."""
    if item.kind == "select" and item.selection:
        return item.selection.names
    return [item.name] if item.kind in ("last", "carry") else []
