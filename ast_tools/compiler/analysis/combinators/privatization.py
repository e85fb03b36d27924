"""Array privatization gives each part of a map its own copy of an array that iterations share.

This module matches the uses of an array after which such copies can be merged: a reduction, an
arg-selection, or plain overwriting.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ast_tools.combinators import Overwrite, Reduce
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import (
    assumptions,
    kinds,
    selections,
    windows,
)
from ast_tools.compiler.analysis.combinators.plans import Context
from ast_tools.compiler.analysis.dependences import coverage, origins
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.ranges.affine import FALSE, Condition, equal, every
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.types import Type


def make_privatizer(context: Context, base: Base, accesses: list[Access]) -> Privatizer | None:
    """Return None unless a part may work on a copy of this array."""
    node, type_, nest = base.node, base.type, context.nest
    if not (node and type_ and type_.kind == "array" and type_.element.is_number):
        return None
    if nest.effects.waits or not assumptions.has_only_known_uses(nest, base, accesses):
        return None
    return Privatizer(context, base, node, type_, accesses)


@dataclass(frozen=True)
class Privatizer:
    """Matches combinators that copy one array. A successful match adds its guards to the plan."""

    context: Context
    base: Base
    node: ast.expr
    type: Type
    accesses: list[Access]

    def match_reduction(self) -> kinds.Reduction | None:
        context, name = self.context, self.base.name
        if (fold := self.find_operator()) is None:
            return None
        window = self.find_window(fold)
        fold, neutral = context.resolve_operator(name, fold)
        if window is None:
            return kinds.ArrayReduction(self.node, fold, neutral, tuple(self.accesses))
        context.plan.add_guard(window.fails, f"an index of `{name}` wraps round or steps backwards")
        context.plan.guards += windows.width_guards(window, self.base)
        return kinds.WindowReduction(self.node, fold, neutral, tuple(self.accesses), window)

    def match_strided_window(self) -> kinds.Reduction | None:
        """Match `out[i * hop + k] += ...`, which as a reduction needs no guard on `hop`."""
        fold = self.find_operator()
        if fold is None or self.context.options.exact:
            return None
        window = self.find_window(fold)
        return self.match_reduction() if window and window.slope.value is None else None

    def find_operator(self) -> Fold | None:
        """Return the one operator by which the loop updates the array, if it does nothing else."""
        accesses, name = self.accesses, self.base.name
        folds = {access.fold for access in accesses}
        fold = folds.pop() if len(folds) == 1 else None
        if fold is None or fold.rounds or fold.type != self.type.element:
            return None
        if self.type.packed and len(fold.operator) > 1:  # A store would truncate the neutral value.
            return None
        if fold.resets and not all(access.direct for access in accesses):
            return None
        if fold.rank and not all(updates.is_trailing_view(a.node, name) for a in accesses):
            return None
        return fold if self.context.is_associative(name, fold) else None

    def find_window(self, fold: Fold) -> windows.Window | None:
        context = self.context
        if isinstance(context.stated.get(self.base.name), Reduce) or fold.resets or fold.rank:
            return None
        # In a nest, a window needs parts of whole rows of tiles, but run="must" gives single tiles.
        if self.type.packed or len(context.levels) > 1 and context.options.run == "must":
            return None
        window = windows.find_window(context.nest, self.accesses, context.levels[0])
        # A slice that starts among the elements that two parts share goes whole to a buffer that is
        # merged later, so the rest of that slice would be updated out of order.
        if window and window.sliced and not (fold.is_exact or fold.regroups):
            return None
        return window

    def match_selection(self) -> kinds.ArrayArgSelection | None:
        context, base = self.context, self.base
        selection = selections.match_elements(context.nest, context.body, base.name)
        if selection is None:
            return None
        arrays = [other for other in context.nest.by_base if other.name in selection.names]
        if not all(map(_is_plain_array_variable, arrays)):
            return None
        for other in (other for other in arrays if other is not base):
            lengths = (equal(base.extent(axis), other.extent(axis)) for axis in range(base.rank))
            reason = f"`{base.name}` and `{other.name}` differ in shape"
            context.plan.add_guard(~every(lengths), reason)
        context.check_stated(base.name, selection.fold, Reduce)
        return kinds.ArrayArgSelection(self.node, selection)

    def match_overwrite(self, allow_scatter: bool) -> Combinator | None:
        """Match an array in which an iteration reads only what it has itself written.

        If the last iteration overwrites all that the others wrote, or nothing reads the array
        afterwards, copies need no merge. Otherwise it is a scatter, merged element by element.
        """
        context, name = self.context, self.base.name
        writes = [access for access in self.accesses if access.writes]
        stale = coverage.read_before_written(context.nest, self.accesses, context.levels)
        if stale is None:
            return None
        uneven: Condition | None = FALSE
        if not self.is_dead(stale):
            uneven = coverage.not_always_written(context.nest, writes, context.levels)
        if uneven is None and not self.can_scatter(writes):
            return None
        context.check_stated(name, None, Overwrite)
        reason = f"an iteration fills only a part of `{name}`"
        if uneven is not None:
            context.plan.add_guard(stale | uneven, reason)
            return kinds.PrivatizedArray(self.node)
        if not allow_scatter:
            return None
        context.plan.add_guard(stale, reason)
        return kinds.Scatter(self.node, tuple(self.accesses))

    def can_scatter(self, writes: list[Access]) -> bool:
        """Require plain stores. If `out[index[i]]` is never read, require a stated `Overwrite`."""
        if not all(access.is_explicit and _is_store(access.node) for access in writes):
            return False
        is_stated = isinstance(self.context.stated.get(self.base.name), Overwrite)
        return is_stated or len(writes) < len(self.accesses) or not _is_indexed_by_data(writes)

    def is_dead(self, stale: Condition) -> bool:
        """Return whether the array's contents are dead after the loop, even if it runs again."""
        context, live = self.context, self.context.live_after()
        name = self.base.name
        if stale == FALSE and name not in flow.live_outside(context.function, context.root):
            live -= {name}
        return not origins.outlives(context.function, self.node, live)


def _is_plain_array_variable(base: Base) -> bool:
    if not (base.node and syntax.is_local(base.node) and base.type):
        return False
    return base.type.kind == "array" and not (base.type.packed or base.is_optional)


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)


def _is_indexed_by_data(accesses: list[Access]) -> bool:
    return any(place.value.is_opaque for access in accesses for place in access.index)
