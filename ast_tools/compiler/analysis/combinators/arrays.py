"""This stage of inference chooses a combinator for each array or list that a nest writes.

Parts write in place if dependence analysis, a counter or an inspector keeps them apart. Otherwise
they need copies (see `privatization`). In a `prange` loop, the last resort is to assume that
iterations are independent.
"""

from __future__ import annotations

from ast_tools.combinators import Concatenate, Reduce
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import assumptions, counters, kinds, remedies
from ast_tools.compiler.analysis.combinators.plans import Context
from ast_tools.compiler.analysis.combinators.privatization import Privatizer, make_privatizer
from ast_tools.compiler.analysis.dependences import inspectors
from ast_tools.compiler.analysis.dependences.nest import Verdict
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges.affine import TRUE, every
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator


def classify_arrays(context: Context) -> list[Base]:
    """Add the combinators to the plan, and return the arrays and lists that parts will copy."""
    copied: list[Base] = []
    selected: set[str] = set()  # the arrays that an arg-selection already covers
    for base, accesses in context.nest.by_base.items():
        if base.name in selected:
            copied.append(base)
            continue
        if base.depth or not any(access.writes for access in accesses):
            continue
        classifier = _Classifier(context, base, accesses)
        try:
            item = classifier.classify()
        except LimitExceeded:
            if not context.options.assume_independent:
                raise
            context.plan.assumptions.append(assumptions.describe_independence(base))
            continue
        if item:
            context.plan.combinators.append(item)
            if not isinstance(item, kinds.DisjointWrites):
                copied.append(base)
            if isinstance(item, kinds.ArgSelection):
                selected.update(item.selection.names)
    return copied


class _Classifier:
    """Classifies one written object. Its methods add the guards of their choice to the plan."""

    def __init__(self, context: Context, base: Base, accesses: list[Access]) -> None:
        self.context, self.nest, self.plan = context, context.nest, context.plan
        self.base, self.accesses = base, accesses
        self.disjoint = kinds.DisjointWrites(base.node) if base.node else None

    def classify(self) -> Combinator | None:
        """Return the combinator, or None if no variable holds the object or `prange` is trusted."""
        context, base, accesses = self.context, self.base, self.accesses
        is_variable = base.node and syntax.is_local(base.node) and not base.is_optional
        if base.node and is_variable and all(access.appends for access in accesses):
            context.check_stated(base.name, None, Concatenate, Reduce)
            return kinds.ListAppend(base.node, tuple(accesses))
        is_promised = self.is_promised()
        verdict = self.check_dependences(is_promised)
        privatizer = make_privatizer(context, base, accesses) if is_variable else None
        item: Combinator | None
        if verdict.conflict is None:
            if verdict.guards and privatizer and not is_promised:
                if item := privatizer.match_strided_window():
                    return item
            self.plan.guards += verdict.guards
            return self.disjoint
        if item := self.match_counter(can_copy=privatizer is not None):
            return item
        # Inspecting consecutive ranges, such as a sparse matrix's rows, nearly always succeeds, so
        # it is preferred to copies. Other indices often repeat, as in a histogram.
        inspection = self.find_inspection()
        if inspection and inspection.consecutive:
            return self.inspect(inspection)
        if privatizer and (item := privatizer.match_reduction() or privatizer.match_selection()):
            return item
        if context.options.assume_independent:
            return self.classify_under_prange(privatizer, inspection)
        if privatizer and (item := privatizer.match_overwrite(allow_scatter=not inspection)):
            return item
        if inspection:
            return self.inspect(inspection)
        if self.nest.effects.waits and base.node:  # The user's own waits order the accesses.
            return self.disjoint
        raise verdict.conflict.error(context.summary, remedies.suggest_for_memory(base, accesses))

    def classify_under_prange(
        self, privatizer: Privatizer | None, inspection: inspectors.Inspection | None
    ) -> Combinator | None:
        """Assume that iterations are independent, unless a conflict between them can be shown."""
        context, base = self.context, self.base
        verdict = self.check_dependences(is_promised=True)
        conflict = verdict.conflict
        if privatizer and (item := privatizer.match_overwrite(allow_scatter=bool(conflict))):
            return item
        if assumptions.is_numbas_reduction(context.root, base):
            cause = f"`{base.name}` is updated as a whole, in a way that has no combinator."
            raise context.refusal(base.name, cause, "")
        if conflict and assumptions.is_certain(conflict):
            raise assumptions.Race(*conflict.error(context.summary, "").args)
        if inspection:
            return self.inspect(inspection)
        neighbours = assumptions.neighbouring_pairs(self.nest, base)
        near = self.nest.check_pairs(context.reversal, neighbours, True)
        if near.conflict:
            raise near.conflict.error(context.summary, "")
        # These guards are for conflicts that arise at some sizes only.
        self.plan.guards += [*verdict.guards, *near.guards]
        self.plan.assumptions.append(assumptions.describe_independence(base))
        return None

    def check_dependences(self, is_promised: bool) -> Verdict:
        pairs = self.nest.pairs(self.base, self.base)
        return self.nest.check_pairs(self.context.reversal, pairs, is_promised)

    def is_promised(self) -> bool:
        """Return whether the user declared this array, or this list's items, independent."""
        base, context = self.base, self.context
        is_stated = isinstance(context.stated.get(base.name), Concatenate)
        if not base.type or not (is_stated or any(map(base.is_in, context.options.independent))):
            return False
        by_item = all(a.index and a.index[0].within == TRUE for a in self.accesses if a.writes)
        return base.type.kind == "array" or base.type.kind == "list" and by_item

    def match_counter(self, can_copy: bool) -> Combinator | None:
        """Match stream compaction, in which a counter gives each iteration its own elements."""
        base = self.base
        if base.node is None:
            return None
        for name in [x.name for x in self.plan.combinators if isinstance(x, kinds.CounterScan)]:
            fails = counters.claim_failure(self.nest, self.context.root, name, self.accesses)
            if fails is None or fails == TRUE:
                continue
            reason = f"an index of `{base.name}` is negative"
            if not (reads := counters.input_reads(name, self.accesses)):
                self.plan.add_guard(fails, reason)
                return self.disjoint
            if can_copy:
                self.plan.add_guard(fails, f"{reason}, or overtakes a read")
                return kinds.InPlaceCompaction(base.node, tuple(reads))
        return None

    def find_inspection(self) -> inspectors.Inspection | None:
        """Return a check of the indices, at the call, that would rule out every conflict."""
        context, nest, base = self.context, self.nest, self.base
        # Under run="must" there is no serial loop to fall back on if the check fails.
        if base.name in context.stated or context.options.run == "must":
            return None
        if (found := inspectors.plan_inspection(nest, base)) is None:
            return None
        is_tally = all(claim.is_element for claim in found.claims) and self.is_tally()
        if is_tally and not context.options.assume_independent:
            return None
        same = (level.same() for level in context.levels if level in found.checked_levels)
        unchecked = every([context.crosses_tiles, *same])
        if not nest.is_possible(unchecked):
            return found
        verdict = nest.check_pairs(lambda *_: unchecked, nest.pairs(base, base))
        return found if verdict == Verdict() else None

    def inspect(self, inspection: inspectors.Inspection) -> Combinator | None:
        self.plan.inspections.append(inspection)
        self.context.read_outside |= {*inspection.index_arrays}
        return self.disjoint

    def is_tally(self) -> bool:
        """Return whether the elements are counts or flags, whose indices are meant to repeat."""
        statements = {access.statement for access in self.accesses}
        found = (updates.match(statement) for statement in ir.walk(statements))
        targets = {update.target for update in found if update and update.fold.operator != "own"}
        type_ = self.base.type
        counts = type_ is not None and type_.element.kind in ("bool", "int", "uint")
        return counts and any(access.node in targets for access in self.accesses)
