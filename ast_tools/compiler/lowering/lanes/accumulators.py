"""Readying a loop's body for lanes: no jumps, and a vector for each variable that outlives it."""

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
from ast_tools.compiler.edits import copies, prepare
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64, Type
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.lanes import lagging, ordered_sums, prefixes
from ast_tools.compiler.lowering.lanes.calls import vector
from ast_tools.compiler.lowering.lanes.marks import AllLanes
from ast_tools.compiler.lowering.lanes.stores import with_shared_stores
from ast_tools.errors import UnsupportedError, UntriedRemedy

_NOWHERE = 2**63 - 1  # beyond every index


class Accumulators:
    """`body` is still scalar code, but every variable in it is private to a lane."""

    def __init__(
        self,
        function: ir.Function,
        nest: Nest,
        loop: ir.Loop,
        placed: ir.Loop,
        lanes: int,
        names: Names,
        summary: str,
    ) -> None:
        """`loop` is a copy of `placed`, which stands in the function."""
        self.function, self.lanes, self.names, self.summary = function, lanes, names, summary
        self.loop, self.body, self.index = loop, loop.body, loop.variable
        self.first = names.new(f"{loop.variable}_first")  # the index of a vector's first lane
        self.opening: list[ir.Statement] = []
        self.closing: list[ir.Statement] = []
        self.renamed: dict[str, ast.expr] = {}
        self.regrouped: list[str] = []
        self.terms: dict[str, list[ast.expr]] = {}  # of each sum that is added in order
        self.counters: set[str] = set()  # of filters, which stay scalars
        assert loop.vectorized is not None
        resume, folds = loop.vectorized.resume, reductions.carried_by(function, loop)
        if loop.vectorized.lagging:
            self.body = lagging.lagged(loop, self.first, lanes, names)
        scanned = self.scanned(placed)
        for name in sorted(
            flow.loop_carried(loop) - self.counters - {scan.name for scan in scanned}
        ):
            if not self.carry(name, folds.get(name)):
                remedy = UntriedRemedy(
                    "Pass reassociate=True to regroup a float sum, or vectorise another loop."
                )
                raise scalars.carried_error(nest, placed, name, summary, remedy)
        self.running = {syntax.key(node) for node in self.renamed.values()} | flow.assigned(
            self.opening
        ) - {scan.name for scan in scanned}
        live = flow.live_after(function, placed) | flow.upward_exposed(loop.orelse)
        self.handed_out = {
            name: self.hand_out(name)
            for name in sorted(
                ({loop.variable} | flow.assigned(loop.body))
                & live - {*self.renamed, *self.terms, *self.counters, resume}
            )
        }
        self.handed_out |= {scan.name: syntax.key(self.renamed[scan.name]) for scan in scanned}
        own = flow.assigned([loop]) - {*self.renamed, *self.terms, *self.counters, resume}
        for name in sorted(own & _seen_past_loops(function, placed)):
            self.widened(name, None, None)
        self.index = syntax.key(self.renamed.get(loop.variable, loop.index))
        body = prepare.insert_casts(function, self.body, flow.assigned(loop.body))
        plain = copies.eliminate_continue(ir.substitute(body, self.renamed))
        passes = prefixes.passes(function, loop.body, scanned, self.renamed, lanes, names)
        if plain is None or passes is None:
            raise UnsupportedError(
                summary, loop.span, "Its `continue` is nested too deeply.", "Use `if`."
            )
        # Where a search stops, `Widener` notes the vector's first index in place of the lane's.
        plain = ir.transform(
            passes + with_shared_stores(plain, names),
            lambda s: [] if not s.blocks and flow.assigned([s]) == {resume} else [s],
        )
        for node in ir.nodes(plain):
            if (code := syntax.mark_of(node, varying.VectorCode)) and code.gives_vector:
                self.running.update(syntax.assigned_names(node))
        self.body = self.flattened(plain, plain)
        self.varying = varying.within(
            self.body, {self.index, *self.running, *self.handed_out.values()}
        )

    def scanned(self, placed: ir.Loop) -> list[ScanVariable]:
        """Give lanes to each scan, but for the counters that only place what a filter keeps."""
        function = self.function.replace_statements([placed], [self.loop])
        jammed = any(getattr(s, "unrolled", None) for s in function.ancestors(self.loop))
        found = None if jammed else prefixes.found_in(function, self.loop)
        scans = []
        for scan in found[1] if found else ():
            if (body := prefixes.compressed(function, self.loop, self.body, scan.name)) is not None:
                self.body = body
                self.counters.add(scan.name)
                continue
            scans.append(scan)
            self.widened(scan.name, scan.type, None)
            if len((function.types or {}).get(scan.name, ())) > 1:
                self.opening.append(
                    ir.assign(scan.name, syntax.cast(syntax.name(scan.name), scan.type))
                )
            self.regrouped += [scan.name] if scan.fold and scan.fold.regroups else []
        return scans

    def widened(self, name: str, type_: Type | None, start: ast.expr | None) -> ast.expr:
        own = self.renamed[name] = syntax.name(self.names.new(f"{name}_lanes"), type_)
        if start is not None:
            self.opening.append(ir.assign(own, vector("splat", start, self.lanes)))
        return own

    def hand_out(self, name: str) -> str:
        if name != self.loop.variable and name not in flow.assigned_first(self.loop.body):
            raise UnsupportedError(
                self.summary,
                syntax.span_of(scalars.mentions(self.loop.body, name)[0]) or self.loop.span,
                f"`{name}` is read after the loop, and only some iterations assign it.",
                "Use tile_map, or give it a new value after the loop.",
            )
        return syntax.key(self.widened(name, None, None))

    def carry(self, name: str, fold: Fold | None) -> bool:
        mark = self.loop.vectorized
        assert mark is not None
        if fold and (fold.is_exact or fold.regroups and mark.reassociate):
            own = self.widened(name, fold.type, reductions.start(fold))
            self.closing.append(
                reductions.total(name, fold, vector("fold", expression(fold.function_name), own))
            )
            self.regrouped += [name] * fold.regroups
            return True
        if fold and fold.regroups and elementary.has_vector_calls(self.loop, self.function.options):
            if found := ordered_sums.with_terms(self.body, name, fold.type, self.names):
                self.body, self.terms[name] = found
                return True
        selection = scalars.match_selection(self.function, self.body, name)
        if selection:
            return self.select(name, selection.fold, selection)
        plain = (
            fold is not None
            and fold.operator in ("min", "max")
            and not fold.later_wins
            and not fold.resets
        )
        return fold is not None and plain and self.select(name, fold, None)

    def select(self, name: str, fold: Fold, selection: scalars.Selection | None) -> bool:
        """Each lane remembers where it last improved, so that ties go the plain loop's way."""
        where = syntax.name(self.names.new(f"{name}_place"), INT64)
        record = ir.assign(
            where,
            self.loop.index if (self.loop.stride or 1) > 0 else expression("-i", i=self.loop.index),
        )
        if selection:
            self.body = ir.replace_statements(
                self.body, selection.branch.body, (*selection.branch.body, record)
            )
        for update, _ in [] if selection else list(scalars.updates_of(self.body, name)):
            old, new = (
                syntax.name(self.names.new(f"{name}_before"), fold.type),
                syntax.name(name, fold.type),
            )
            better = syntax.noted(
                expression("a > b" if fold.operator == "max" else "a < b", a=new, b=old), type=BOOL
            )
            self.body = ir.replace_statements(
                self.body, [update], (ir.assign(old, new), update, ir.If(better, (record,)))
            )
        self.opening.append(ir.assign(where, vector("splat", -_NOWHERE, self.lanes)))
        best = self.widened(name, fold.type, syntax.cast(syntax.name(name), fold.type))
        results = {name: best}
        for other in selection.companions if selection else ():
            type_ = type_of(scalars.mentions(self.body, other)[0])
            if not type_ or not type_.is_number:
                return False
            results[other] = self.widened(other, type_, syntax.typed_literal(0, type_))
        tied, winner = (syntax.name(self.names.new(role), BOOL) for role in ("tied", "winner"))
        pick, never = ("max", -_NOWHERE) if fold.later_wins else ("min", _NOWHERE)
        place = vector("fold", expression(pick), vector("where", tied, where, never))
        choose = (
            ir.assign(
                tied,
                expression("a == b", a=best, b=vector("fold", expression(fold.operator), best)),
            ),
            ir.assign(winner, expression("t & (a == b)", t=tied, a=where, b=place)),
            *(
                ir.assign(target, vector("last_lane", own, winner))
                for target, own in results.items()
            ),
        )
        self.closing.append(
            ir.If(vector("any_lane", expression("a > b", a=where, b=-_NOWHERE)), choose)
        )
        return True

    def flattened(self, block: ir.Block, whole: ir.Block) -> ir.Block:
        """Inner loops without jumps, and as `while` where lanes may have different bounds."""
        result: list[ir.Statement] = []
        for statement in block:
            if isinstance(statement, ir.Loop | ir.While):
                going = (
                    syntax.name(self.names.new("going"), BOOL) if _breaks(statement.body) else None
                )
                result += self.flat_loop(statement, whole, going)
                orelse = self.flattened(statement.orelse, whole)
                result += [ir.If(going, orelse)] if going and orelse else orelse
            else:
                result.append(ir.map_blocks(statement, lambda inner: self.flattened(inner, whole)))
        return tuple(result)

    def flat_loop(
        self, loop: ir.Loop | ir.While, whole: ir.Block, going: ast.expr | None
    ) -> ir.Block:
        """Less its `else`. The flag `going` is cleared in the lanes that break."""
        live = flow.live_after(replace(self.function, body=whole), loop) | flow.upward_exposed(
            loop.orelse
        )
        loop = replace(loop, orelse=())
        body = copies.eliminate_continue(_stopping(self.flattened(loop.body, whole), going))
        if body is None:
            cause = "An inner loop has a `break` or `continue` that is nested too deeply."
            raise UnsupportedError(self.summary, self.loop.span, cause, "Use a flag and `if`.")
        before: ir.Block = (ir.assign(going, syntax.literal(True)),) if going else ()
        if isinstance(loop, ir.While):
            test = syntax.joined(ast.And(), [going, loop.test]) if going else loop.test
            return (*before, replace(loop, test=test, body=body))
        differing = varying.within(whole, {self.index, *self.running})
        if syntax.names_read(*loop.bounds) & differing:
            return (*before, *self.as_while(replace(loop, body=body), going))
        own = loop.variable in live | differing
        hoisted, loop = prepare.canonicalize(replace(loop, body=body), self.names, own_index=own)
        if going:
            # Only this `break` is left, and it is taken when no lane is going any more.
            stop = ir.If(
                syntax.with_mark(syntax.negation(going), AllLanes()), (ir.Simple(ast.Break()),)
            )
            loop = replace(loop, body=(ir.If(going, loop.body), stop))
        return (*before, *hoisted, loop)

    def as_while(self, loop: ir.Loop, going: ast.expr | None) -> ir.Block:
        if not loop.stride:
            cause = "The range of this inner loop differs between lanes, and its step is unknown."
            raise UnsupportedError(self.summary, loop.span, cause, "Give it a constant step.")
        at, end = (
            syntax.name(self.names.new(f"{loop.variable}_{role}"), INT64)
            for role in ("next", "stop")
        )
        start, stop = (syntax.converted(b, INT64) for b in (loop.start, loop.stop))
        type_ = type_of(loop.target) or INT64
        test = syntax.noted(
            expression("a < b" if loop.stride > 0 else "a > b", a=at, b=end), type=BOOL
        )
        advance = (
            ir.assign(loop.target, at if type_ == INT64 else syntax.cast(at, type_)),
            ir.assign(at, syntax.plus(at, loop.stride)),
        )
        repeat = ir.While(
            syntax.joined(ast.And(), [going, test]) if going else test, (*advance, *loop.body)
        )
        return ir.inherit_comments(loop, [ir.assign(at, start), ir.assign(end, stop), repeat])


def _seen_past_loops(function: ir.Function, placed: ir.Loop) -> set[str]:
    """Variables that a loop is sure to assign anew. Numba cannot tell, and merges both types."""
    inside = ir.loops([placed])
    sure = (x for x in ir.loops(function.body) if isinstance(x, ir.Loop) and flow.is_never_empty(x))
    others = (x for x in sure if x not in inside and ir.path_to(function.body, x))
    return set().union(*(flow.assigned([x]) & flow.live_after(function, x) for x in others))


def _breaks(body: ir.Block) -> bool:
    return any(isinstance(jump, ast.Break) for jump in flow.jumps(body))


def _stopping(block: ir.Block, going: ast.expr | None) -> ir.Block:
    """`break` as clearing a flag and going on to the next iteration."""
    result: list[ir.Statement] = []
    for statement in block:
        if going and isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Break):
            result += [ir.assign(going, syntax.literal(False)), ir.Simple(ast.Continue())]
        elif isinstance(statement, ir.If):
            result.append(ir.map_blocks(statement, lambda inner: _stopping(inner, going)))
        else:
            result.append(statement)
    return tuple(result)
