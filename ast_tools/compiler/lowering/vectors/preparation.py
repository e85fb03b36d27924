"""This module prepares a body for widening, by scalar expansion and by removing its jumps.

                                total_lanes = splat(0, 8)  # the prologue
for i in range(n):              for i in range(n):
    total += x[i]        ->         total_lanes += x[i]
                                total = total + fold(operator.add, total_lanes)  # the epilogue
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, varying
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.combinators.scans import ScanVariable
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.analysis.effects.updates import Fold
from ast_tools.compiler.analysis.strides import LaneStrides
from ast_tools.compiler.edits import jumps, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, Type
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.vectors import control, ordered_sums, prefixes, skewing
from ast_tools.compiler.lowering.vectors.calls import vector
from ast_tools.compiler.lowering.vectors.divisions import hoist_divisions
from ast_tools.compiler.lowering.vectors.prefetching import insert_prefetches
from ast_tools.compiler.lowering.vectors.store_sinking import sink_stores
from ast_tools.errors import UnsupportedError, UntriedRemedy

_NOWHERE = 2**63 - 1  # beyond every index


class PreparedBody:
    """A loop's `body` as scalar code in which each lane has its own copy of every variable."""

    def __init__(self, nest: Nest, placed: ir.Loop, body: ir.Block, lanes: int, summary: str):
        """`placed` is the loop as it stands in the function, and `body` is the body to prepare."""
        function, loop = nest.function, replace(placed, body=body)
        names = Names.at(function, placed)
        self.function, self.lanes, self.names, self.summary = function, lanes, names, summary
        self.loop, self.body, self.index = loop, body, loop.variable
        self.first = names.new(f"{loop.variable}_first")  # the index of a vector's first lane
        self.prologue: list[ir.Statement] = []
        self.allocations: dict[str, ir.Statement] = {}  # those that can precede the loop
        self.epilogue: list[ir.Statement] = []
        self.renamed: dict[str, ast.expr] = {}
        self.regrouped: list[str] = []
        self.terms: dict[str, list[ast.expr]] = {}  # the terms of each ordered sum
        self.extremes: dict[str, str] = {}  # "min" or "max", if those terms are not added
        self.counters: set[str] = set()  # the counters of stream compaction, which stay scalars
        assert loop.vectorized is not None
        resume, folds = loop.vectorized.resume_variable, reductions.find_reductions(function, loop)
        if loop.vectorized.is_wavefront:
            self.body = skewing.skew_rows(loop, self.first, lanes, names)
        scanned = self.expand_scans(placed)
        scan_names = {scan.name for scan in scanned}
        for name in sorted(flow.loop_carried(loop) - self.counters - scan_names):
            if not self.expand_carried(name, folds.get(name)):
                remedy = "Pass reassociate=True to regroup a float sum, or vectorise another loop."
                raise scalars.carried_error(nest, placed, name, summary, UntriedRemedy(remedy))
        # These vectors already have a value when the body starts.
        self.live_in = {syntax.key(node) for node in self.renamed.values()}
        self.live_in |= flow.assigned(self.prologue) - scan_names
        live = flow.live_after(function, placed) | flow.upward_exposed(loop.orelse)
        live -= {*self.renamed, *self.terms, *self.counters, resume}
        live &= {loop.variable} | flow.assigned(loop.body)
        # These variables end with the last lane's value. Each maps to the name of its vector.
        self.live_out = {name: self.expand_live_out(name) for name in sorted(live)}
        self.live_out |= {scan.name: syntax.key(self.renamed[scan.name]) for scan in scanned}
        own = flow.assigned([loop]) - {*self.renamed, *self.terms, *self.counters, resume}
        for name in sorted(own & _live_after_other_loops(function, placed)):
            self.expand(name, None, None)
        self.index = syntax.key(self.renamed.get(loop.variable, loop.index))
        body = prepare.insert_casts(function, self.body, flow.assigned(loop.body))
        body = ir.substitute(body, self.renamed)
        self.private = varying.private_arrays(body)
        passes = prefixes.build_passes(function, loop.body, scanned, self.renamed, lanes, names)
        if passes is None:
            cause = "Its `continue` is nested too deeply."
            raise UnsupportedError(summary, loop.span, cause, "Use `if`.")
        plain = jumps.remove_continues(body, names)
        # Drop a search's assignments to `resume`. `Widener` gives it the vector's first index.
        plain = ir.transform(
            passes + sink_stores(plain, names),
            lambda s: [] if not s.blocks and flow.assigned([s]) == {resume} else [s],
        )
        for node in ir.nodes(plain):
            if (code := syntax.mark_of(node, varying.VectorCode)) and code.gives_vector:
                self.live_in.update(syntax.assigned_names(node))
        seeds = {self.index, *self.live_in, *self.live_out.values()}
        terms = syntax.names_read(*(term for own in self.terms.values() for term in own))
        ending = {*self.live_in, *self.live_out.values(), *terms}
        if loop.vectorized.min_trips:
            hoisted, plain = hoist_divisions(plain, self.index, names, function.options)
            self.prologue += hoisted
        self.incoming = flow.upward_exposed(plain)
        self.body = control.remove_jumps(plain, ending, names)
        self.divergence = varying.Divergence(self.body, seeds, ending)
        # The index of a divergent loop gets a new variable, which may let other loops stay uniform.
        plain = control.convert_divergent_loops(self.body, self.divergence, names, summary)
        if plain != self.body:
            self.body, self.divergence = plain, varying.Divergence(plain, seeds, ending)
        self.varying = self.divergence.variables
        if loop.vectorized.min_trips and loop.stride == 1:
            strides = LaneStrides(self.body, self.index, 1, self.varying)
            plain = insert_prefetches(self.body, strides, self.index, self.first, lanes)
            if plain != self.body:
                self.body, self.divergence = plain, varying.Divergence(plain, seeds, ending)

    def expand_scans(self, placed: ir.Loop) -> list[ScanVariable]:
        """Expand and return the loop's scans, except the counters of stream compaction."""
        function = self.function.replace_statements([placed], [self.loop])
        found = None if is_jammed(function, self.loop) else prefixes.find_scans(function, self.loop)
        scans = []
        for scan in found[1] if found else ():
            if (
                body := prefixes.mark_compaction(function, self.loop, self.body, scan.name)
            ) is not None:
                self.body = body
                self.counters.add(scan.name)
                continue
            scans.append(scan)
            self.expand(scan.name, scan.type, None)
            if len((function.types or {}).get(scan.name, ())) > 1:
                unified = syntax.cast(syntax.name(scan.name), scan.type)
                self.prologue.append(ir.assign(scan.name, unified))
            if scan.fold and scan.fold.regroups:
                self.regrouped.append(scan.name)
        return scans

    def expand(self, name: str, type_: Type | None, start: ast.expr | None) -> ast.expr:
        """Give the variable a vector, with `start` in each lane if that is not None."""
        own = self.renamed[name] = syntax.name(self.names.new(f"{name}_lanes"), type_)
        if start is not None:
            self.prologue.append(ir.assign(own, vector("splat", start, self.lanes)))
        return own

    def expand_live_out(self, name: str) -> str:
        if name != self.loop.variable and name not in flow.assigned_first(self.loop.body):
            raise UnsupportedError(
                self.summary,
                syntax.span_of(scalars.mentions(self.loop.body, name)[0]) or self.loop.span,
                f"`{name}` is read after the loop, and only some iterations assign it.",
                "Use tile_map, or give it a new value after the loop.",
            )
        return syntax.key(self.expand(name, None, None))

    def expand_carried(self, name: str, fold: Fold | None) -> bool:
        """Expand a loop-carried variable, and return False if it is no kind of reduction."""
        mark = self.loop.vectorized
        assert mark is not None
        if fold and (fold.is_exact or fold.regroups and mark.reassociate):
            own = self.expand(name, fold.type, reductions.neutral_of(fold))
            across_lanes = vector("fold", expression(fold.function_name), own)
            self.epilogue.append(reductions.merge_partials(name, fold, across_lanes))
            if fold.regroups:
                self.regrouped.append(name)
            return True
        is_costly = mark.min_trips or elementary.has_vector_calls(self.loop, self.function.options)
        if fold and fold.regroups and is_costly:
            if found := ordered_sums.extract_terms(self.body, name, fold.type, self.names):
                self.body, self.terms[name] = found
                return True
        if fold and fold.resets:
            if found := ordered_sums.extract_candidate(self.body, name, fold, self.names):
                (self.body, self.terms[name]), self.extremes[name] = found, fold.operator
            return found is not None
        selection = scalars.match_selection(self.function, self.body, name)
        if selection:
            return self.expand_selection(name, selection.fold, selection)
        if not fold or fold.operator not in ("min", "max") or fold.later_wins:
            return False
        return self.expand_selection(name, fold, None)

    def expand_selection(self, name: str, fold: Fold, selection: scalars.Selection | None) -> bool:
        """Expand a min, max or argmax. Each lane keeps the index of its best, to break ties."""
        where = syntax.name(self.names.new(f"{name}_place"), INT64)
        index, rises = self.loop.index, (self.loop.stride or 1) > 0
        record = ir.assign(where, index if rises else expression("-i", i=index))
        if selection:
            arm = selection.branch.body
            self.body = ir.replace_statements(self.body, arm, (*arm, record))
        for update, _ in [] if selection else list(scalars.updates_of(self.body, name)):
            old = syntax.name(self.names.new(f"{name}_before"), fold.type)
            new = syntax.name(name, fold.type)
            better = expression("a > b" if fold.operator == "max" else "a < b", a=new, b=old)
            tracked = (
                ir.assign(old, new),
                update,
                ir.If(syntax.copy_with(better, type=BOOL), (record,)),
            )
            self.body = ir.replace_statements(self.body, [update], tracked)
        self.prologue.append(ir.assign(where, vector("splat", -_NOWHERE, self.lanes)))
        best = self.expand(name, fold.type, syntax.cast(syntax.name(name), fold.type))
        results = {name: best}
        for other in selection.companions if selection else ():
            type_ = type_of(scalars.mentions(self.body, other)[0])
            if not type_ or not type_.is_number:
                return False
            results[other] = self.expand(other, type_, syntax.typed_literal(0, type_))
        tied, winner = (syntax.name(self.names.new(role), BOOL) for role in ("tied", "winner"))
        pick, never = ("max", -_NOWHERE) if fold.later_wins else ("min", _NOWHERE)
        place = vector("fold", expression(pick), vector("where", tied, where, never))
        extreme = vector("fold", expression(fold.operator), best)
        choose = (
            ir.assign(tied, expression("a == b", a=best, b=extreme)),
            ir.assign(winner, expression("t & (a == b)", t=tied, a=where, b=place)),
            *(ir.assign(x, vector("last_lane", own, winner)) for x, own in results.items()),
        )
        improved = vector("any_lane", expression("a > b", a=where, b=-_NOWHERE))
        self.epilogue.append(ir.If(improved, choose))
        return True


def _live_after_other_loops(function: ir.Function, placed: ir.Loop) -> set[str]:
    """Return the live variables that some other loop, which is never empty, assigns.

    Numba cannot tell that the other loop runs, and would unify its scalar with this loop's vector.
    """
    inside = ir.loops([placed])
    sure = (x for x in ir.loops(function.body) if isinstance(x, ir.Loop) and flow.is_never_empty(x))
    others = (x for x in sure if x not in inside and ir.path_to(function.body, x))
    own = ((flow.assigned([x]) - flow.loop_carried(x), x) for x in others)
    return set().union(*(names & flow.live_after(function, x) for names, x in own))


def is_jammed(function: ir.Function, loop: ir.Loop) -> bool:
    """Return whether a loop around this one is to be unrolled, with or without `jam=True`."""
    return any(isinstance(s, ir.For) and s.unrolled for s in function.ancestors(loop))
