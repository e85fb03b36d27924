"""Array contraction and guard placement, in one walk over the function.

An array that is assigned to a variable is deferred: it is not allocated, and the loops that read it
compute its elements instead. If that proves wrong or too costly, `MustMaterialize` is raised, and
the walk goes back to allocate that array. The loops' preconditions, or "needs" (`needs.py`),
are hoisted as far out as they stay valid, and become guards there.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import count

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import FALSE
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import is_array
from ast_tools.compiler.normalize.arrays import (
    broadcasting,
    forwarding,
    needs,
    recomputation,
    splitting,
    statements,
)
from ast_tools.compiler.normalize.arrays.fusion import operands
from ast_tools.compiler.normalize.arrays.needs import Disjoint, Inequality, Need
from ast_tools.compiler.normalize.arrays.propagation import propagate
from ast_tools.compiler.normalize.arrays.scope import Binding, Scope, Shape
from ast_tools.compiler.normalize.arrays.site import MustMaterialize, Site
from ast_tools.compiler.normalize.arrays.values import (
    MustHoist,
    Unconvertible,
    Value,
    elements_in,
)

ArrayId = tuple[int, str]  # the line that assigns an array, and its variable
_MAX_NODES = 600  # A deferred array is materialized once its element's expression is larger.
_COMMENT_WIDTH = 76


@dataclass
class Piece:
    """Some original statements, and the statements that replace them if the needs are met."""

    old: ir.Block
    new: ir.Block
    needs: list[Need] = field(default_factory=list)
    used: set[ArrayId] = field(default_factory=set)  # the deferred arrays that they read
    deferred: set[ArrayId] = field(default_factory=set)  # the arrays that they defer
    scope: Scope | None = None  # what is known before the first statement
    may_broadcast: bool = False  # a need fails if an axis has length one at run time

    @property
    def is_changed(self) -> bool:
        return self.new != self.old


class _Checkpoint:
    """All that converting a statement may change in a converter and its scope."""

    def __init__(self, converter: Converter, scope: Scope) -> None:
        self.names, self.known = Names(converter.names.taken), dict(converter.known)
        self.tables = {name: getattr(converter, name).copy() for name in converter.TABLES}
        self.scope = scope.copy()

    def restore(self, converter: Converter, scope: Scope) -> None:
        vars(converter).update(self.tables, names=self.names, known=self.known)
        vars(scope).update(vars(self.scope))


class Converter:
    TABLES = ("labels", "lines", "removable", "readers", "live")  # see `_Checkpoint`

    def __init__(
        self,
        function: ir.Function,
        reassociate: bool,
        threaded: Collection[str],
        outside_loops: bool,
        materialize: set[ArrayId],
    ) -> None:
        """Arrays in `materialize` are allocated, and not fused into their readers."""
        self.function, self.reassociate, self.threaded = function, reassociate, threaded
        self.materialize = materialize
        self.options = function.options
        if self.options.honours_prange:  # A later pass may add zero checks, so avoid a bare `/`.
            self.options = replace(self.options, error_model="python")
        self.min_depth = 0 if outside_loops else 1
        self.names = Names.anywhere(function)
        self.labels = {label for loop in ir.loops(function.body) for label in loop.labels}
        self.has_closures = any(isinstance(n, syntax.FUNCTIONS) for n in ir.nodes(function.body))
        self.broadcasts = False  # build the version for axes that have length one at run time
        self.needed: set[str] = set()  # variables that must be assigned, though nothing reads them
        self.lines: set[int] = set()  # the lines of the converted statements
        # Assignments of views that the loops index directly, and each `pass` that holds comments.
        self.removable: set[ast.AST] = set()
        self.readers: Counter[ArrayId] = Counter()  # how many loops read each deferred array
        self.known: dict[ArrayId, Binding] = {}  # every array that has been deferred so far
        self.live: set[str] = set()  # the variables that are live after the current block
        self.rest: list[ir.Statement] = []  # the remaining statements of the current block

    def convert_block(self, block: ir.Block, scope: Scope) -> list[Piece]:
        saved = self.live, self.rest
        self.live = self.live_out(block) if any(map(is_array, ir.nodes(block))) else set()
        self.live |= self.needed
        steps: list[tuple[_Checkpoint, list[Piece]]] = []
        while True:
            try:
                for at in range(len(steps), len(block)):
                    self.rest = list(block[at + 1 :])
                    steps.append((_Checkpoint(self, scope), []))
                    steps[-1][1].extend(self.convert_statement(block[at], scope))
                groups = self.group_pieces([piece for _, pieces in steps for piece in pieces])
                break
            except MustMaterialize as wanted:
                # Go back to the statement that deferred the array, if that is in this block.
                if (array_id := wanted.array_id) in self.materialize or array_id not in self.known:
                    raise
                while steps and array_id in steps[-1][0].known:
                    steps.pop()
                if not steps:
                    raise
                self.materialize.add(array_id)
                steps.pop()[0].restore(self, scope)
        self.live, self.rest = saved
        return groups

    def live_out(self, block: ir.Block) -> set[str]:
        """Return the variables that may be read after the block ends, or is left early."""
        if not block or not ir.path_to(self.function.body, block[-1]):
            return flow.assigned(block)
        last = block[-1]
        ends = isinstance(last, ir.Simple) and isinstance(last.node, ast.Return)
        live = set() if ends else flow.live_after(self.function, last)
        if any(not isinstance(jump, ast.Return) for jump in flow.jumps(block)):
            around = self.function.ancestors(last)
            loop = [s for s in around if isinstance(s, ir.For | ir.While)][-1]
            live |= flow.live_after(self.function, loop) | flow.upward_exposed([loop])
            live |= flow.upward_exposed(loop.body)
        return live

    def convert_statement(self, old: ir.Statement, scope: Scope) -> list[Piece]:
        site = Site(scope, self.names, self.options, self.reassociate)
        if (new := forwarding.forward(site, old, self.readers)) is old:
            return self.convert_forwarded(old, scope)
        used = {binding.array_id for binding in site.used if binding.array_id}
        start = Piece((), (), site.needs, used, scope=scope.copy())
        if isinstance(new, ir.If) and not new.orelse and _never_holds(new.test):
            new = replace(ir.Simple(ast.Pass()), line=old.line)  # as for `len(t) != len(x)`
            self.removable.update(new.leaves)
        pieces = [start, *self.convert_forwarded(new, scope)]
        if not (whole := _join(pieces)) and used:
            raise MustMaterialize(self.known[min(used)])
        self.lines.add(old.line)
        return [replace(whole, old=(old,))] if whole else pieces[1:]

    def convert_forwarded(self, old: ir.Statement, scope: Scope) -> list[Piece]:
        before = scope.copy()
        simple = isinstance(old, ir.Simple | ir.If) and scope.depth >= self.min_depth
        if simple and any(map(is_array, syntax.walk(old.leaves[0]))):
            if splitting.is_rearrangeable(self.function, old.leaves[0]):
                if (pieces := self.convert_simple(old, scope)) is not None:
                    return pieces
        if isinstance(old, ir.If | ir.For | ir.While):
            piece = self.convert_compound(old, scope)
        else:
            piece = Piece((old,), (old,))
            propagate(scope, old)
        return [self.check_deferred(piece, before, scope)]

    def convert_simple(self, old: ir.Statement, scope: Scope) -> list[Piece] | None:
        """Convert one statement, splitting operands off as needed. Return None if it must stay."""
        leaf, before = old.leaves[0], scope.copy()
        names = Names(self.names.taken)
        site = Site(scope, names, self.options, self.reassociate, syntax.span_of(leaf))
        site.broadcasts = self.broadcasts
        parts = None
        try:
            result = statements.convert(site, leaf, self.can_defer(old))
            recomputation.check_operands(site, result)
            self.names = names
            return [self.check_deferred(self.build_piece(old, site, result), before, scope)]
        except MustHoist as opaque:
            parts = splitting.split(old, opaque.node, self.names, self.options)
        except Unconvertible:
            pass
        work = splitting.find_array_work(leaf, self.reassociate and scope.depth > 0)
        if not parts and work:
            parts = splitting.split(old, work, self.names, self.options)
        if not parts:
            return None
        self.live = self.live | flow.assigned(parts[:1])
        rest, self.rest = self.rest, [parts[1], *self.rest]
        pieces = self.convert_statement(parts[0], scope)
        self.rest = rest
        pieces += self.convert_statement(parts[1], scope)
        if not any(piece.is_changed for piece in pieces):
            # The split is dropped, so the scope must forget the variable that it introduced.
            scope.forget(flow.assigned(parts[:1]))
            wanted = [need for piece in pieces for need in piece.needs]
            return [Piece((old,), (old,), wanted, scope=before)]
        whole = _join(pieces)
        return [replace(whole, old=(old,))] if whole else pieces

    def can_defer(self, old: ir.Statement) -> bool:
        names = list(syntax.assigned_names(old.leaves[0]))
        if len(names) != 1 or (old.line, names[0]) in self.materialize or self.has_closures:
            return False
        for later in self.rest:
            if names[0] in flow.assigned([later]):
                return isinstance(later, ir.Simple) and isinstance(later.node, ast.Assign)
            if names[0] in self.live and any(flow.jumps([later])):
                return False
        return names[0] not in self.live

    def build_piece(self, old: ir.Statement, site: Site, result: statements.Result) -> Piece:
        scope, name, value = site.scope, result.name, result.value
        if name and value and value.is_view:
            variables = frozenset(value.variables.union(*(x.variables for x in site.needs)))
            propagate(scope, old)
            if name.id not in variables and not self.has_closures:
                scope.bindings[name.id] = Binding(value, variables, tuple(site.needs))
                self.removable.add(old.leaves[0])
            return Piece((old,), (old,))
        used = {binding.array_id for binding in site.used if binding.array_id}
        block = result.block or (ir.Simple(ast.Pass()),)  # A `pass` holds the comments for now.
        self.removable.update(() if result.block else block[0].leaves)
        piece = Piece((old,), _quote_source(old, block), site.needs, used)
        piece.may_broadcast = site.may_broadcast
        self.lines.add(old.line)
        recomputation.count_readers(site, result, self.readers)
        changed = flow.assigned([old, *result.block]) | ({name.id} if name else set())
        bounds = tuple(dict.fromkeys(need for need in site.needs if isinstance(need, Inequality)))
        scope.forget(changed)
        if name and value:
            place, inputs = (old.line, name.id), recomputation.all_inputs(site.used)
            variables = frozenset(value.variables.union(*(bound.variables for bound in bounds)))
            binding = self.known[place] = Binding(value, variables, bounds, place, inputs)
            if name.id in binding.variables or _count_nodes(value) > _MAX_NODES:
                raise MustMaterialize(binding)
            scope.bindings[name.id] = binding
            piece.deferred.add(place)
        elif name:
            scope.record_array(name.id, is_new=True)
            scope.record_shape(name, Shape(result.shape, bounds), changed)
        return piece

    def check_deferred(self, piece: Piece, before: Scope, after: Scope) -> Piece:
        """Materialize each deferred array that the piece still names.

        Where the piece may overwrite the operands of one, add an overlap guard or mark it stale.
        """
        piece.scope = before
        deferred = {name: binding for name, binding in before.bindings.items() if binding.array_id}
        if not deferred:
            return piece
        for name in sorted(flow.upward_exposed(piece.new) & deferred.keys()):
            raise MustMaterialize(deferred[name])
        waiting = {
            k: x for k, x in after.bindings.items() if deferred.get(k) is x and not x.is_stale
        }
        wanted = flow.read(self.rest)
        if not waiting.keys() & wanted:
            after.bindings.update({k: replace(x, is_stale=True) for k, x in waiting.items()})
            return piece
        effects = effects_of(self.function, ir.clone(piece.new))
        written = [a.base.node for a in effects.accesses if a.writes and a.base.node]
        for name, binding in waiting.items():
            arrays = [read.value for read in elements_in(binding.value.sample())]
            pairs = [(a, b) for a in written for b in arrays if not self.are_disjoint(before, a, b)]
            unknown = effects.obstacles or effects.waits or name not in wanted
            if unknown or any(not _can_guard(before, a, b) for a, b in pairs):
                after.bindings[name] = replace(binding, is_stale=True)
            else:
                piece.needs += [Disjoint.of(a, b) for a, b in pairs]
        return piece

    def are_disjoint(self, scope: Scope, written: ast.expr, read: ast.expr) -> bool:
        """Whether no store into `written`, which may be any container, can change `read`."""
        if is_array(written) and flow.is_invariant(written, ()):
            return scope.are_disjoint(written, read)
        known = syntax.names_read(written) <= self.function.names
        is_private = known and origins.is_private(self.function, read)
        return is_private and origins.are_distinct(self.function, written, read)

    def convert_compound(self, old: ir.If | ir.For | ir.While, scope: Scope) -> Piece:
        level = None
        if isinstance(old, ir.If):
            scope.forget(set(syntax.assigned_names(old.test)))
            test, scopes = _evaluate_test(old.test), [scope.copy(), scope.copy()]
            scopes[0].assume(test.true)
            scopes[1].assume(test.false)
        else:
            for name in sorted(flow.read([old]) & scope.bindings.keys()):
                if scope.bindings[name].array_id:
                    raise MustMaterialize(scope.bindings[name])
            level = _level(old, scope)
            scope.forget_assigned(old)
            scopes = [replace(scope.copy(), depth=scope.depth + 1), scope.copy()]
            if level:
                scopes[0].assume(level.domain)
                scopes[0].indices += (level.symbol.key,)
        groups = [self.convert_block(*pair) for pair in zip(old.blocks, scopes, strict=True)]
        piece, blocks = Piece((old,), ()), []
        own = flow.assigned(s for x in sum(groups, []) for s in x.new) - flow.assigned([old])
        for pieces in groups:
            new: list[ir.Statement] = []
            for inner in pieces:
                is_tied = any(need.variables & own for need in inner.needs)
                outside = None if is_tied else self.hoist_needs(old, level, inner.needs, scope)
                piece.needs += outside or []
                piece.may_broadcast |= bool(outside) and inner.may_broadcast
                piece.used |= inner.used - inner.deferred
                new += self.add_guards(inner) if outside is None else inner.new
            blocks.append(tuple(new))
        scope.forget_assigned(old)
        if isinstance(old, ir.If) and flow.always_exits(old.body):
            if not syntax.names_read(old.test) & flow.assigned([old]):
                scope.assume(test.false)
        changed = dict(zip(old.BLOCKS, blocks, strict=True))
        piece.new = (old if blocks == old.blocks else replace(old, **changed),)  # type: ignore[arg-type]
        return piece

    def hoist_needs(
        self, old: ir.Statement, level: integers.Level | None, inner: list[Need], scope: Scope
    ) -> list[Need] | None:
        """Return needs that, tested before `old`, imply the `inner` ones, or None."""
        if inner and isinstance(old, ir.If):
            # A branch may well be there to keep out the very arrays for which a guard would fail.
            tested = syntax.names_read(old.test) - {*scope.indices}
            if not scope.depth or any(
                isinstance(x, Inequality) and x.variables & tested for x in inner
            ):
                return None
        if inner and isinstance(old, ir.For) and {*old.labels} & {*self.threaded}:
            return None
        found: list[Need] = []
        for need in dict.fromkeys(inner):
            if (outside := needs.hoist(old, level, need)) is None:
                return None
            found += [
                x for x in outside if not (isinstance(x, Inequality) and scope.implies(x.condition))
            ]
        return found

    def group_pieces(self, pieces: list[Piece]) -> list[Piece]:
        """Join each deferred array with all its readers, so that they share one guard."""
        groups: list[Piece] = []
        for piece in pieces:
            starts = [at for at, group in enumerate(groups) if group.deferred & piece.used]
            if starts:
                whole = _join([*groups[starts[0] :], piece])
                if whole is None:
                    raise MustMaterialize(self.known[min(groups[starts[0]].deferred & piece.used)])
                groups[starts[0] :] = [whole]
            elif groups and _is_covered(piece, groups[-1]) and (both := _join([groups[-1], piece])):
                groups[-1] = both
            else:
                groups.append(piece)
        return groups

    def add_guards(self, piece: Piece, written: ir.Block = ()) -> ir.Block:
        """Guard the new statements. The fallback is `written` if given, and else the old ones."""
        if not piece.needs and not written:
            return piece.new
        for place in sorted(piece.used - piece.deferred) if piece.needs else ():
            raise MustMaterialize(self.known[place])
        body, guards, line = piece.new, needs.build_guards(piece.needs), piece.old[0].line
        if second := self.build_broadcasting_version(piece):
            strict, guards = guards, needs.build_guards(second.needs)
            shared = {syntax.key(guard.fails) for guard in guards}
            if tests := [guard.fails for guard in strict if syntax.key(guard.fails) not in shared]:
                unusual = syntax.bool_op(ast.Or(), tests)
                body = (ir.FailedGuard(unusual, second.new, body, line=line),)
        original = ir.clone_uncommented(written or piece.old)
        return (ir.Guarded(body, original, guards, line=line, is_barrier=True),)

    def build_broadcasting_version(self, piece: Piece) -> Piece | None:
        """Convert the piece again, as loops that allow for axes of length one."""
        if self.broadcasts or not piece.may_broadcast or not broadcasting.is_wanted(self.options):
            return None
        ranks = (getattr(syntax.type_of(x), "ndim", 0) for x in ir.nodes(piece.old) if operands(x))
        if self.function.requests_threads(piece.old) and max(ranks, default=1) == 1:
            return None  # The vectors of one item seldom broadcast, and a second nest is large.
        assert piece.scope is not None
        materialize = set(self.materialize)
        while True:
            other = Converter(self.function, self.reassociate, self.threaded, True, materialize)
            other.names, other.broadcasts = Names(self.names.taken), True
            other.needed = flow.assigned(piece.new)  # Later loops may read these.
            try:
                whole = _join(other.convert_block(piece.old, piece.scope.copy()))
                break
            except MustMaterialize as wanted:
                assert wanted.array_id is not None
                if wanted.array_id in materialize:
                    return None
                materialize.add(wanted.array_id)
        if whole is None or not whole.is_changed or whole.used - whole.deferred:
            return None
        self.names.taken |= other.names.taken
        kept = ir.clone_uncommented(other.remove_placeholders(whole.new))
        return replace(whole, new=self.renumber_loops(kept))

    def remove_placeholders(self, block: ir.Block) -> ir.Block:
        """Remove each `pass` that only holds comments, unless its block would be left empty."""
        block = tuple(ir.map_blocks(statement, self.remove_placeholders) for statement in block)
        nodes = [getattr(statement, "node", None) for statement in block]
        idle = [isinstance(node, ast.Pass) and node in self.removable for node in nodes]
        return tuple(s for s, is_idle in zip(block, idle, strict=True) if not is_idle) or block[:1]

    def renumber_loops(self, block: ir.Block) -> ir.Block:
        """Give the copies of the user's loops new numbers, so that a step can name each."""

        def renumber(loop: ir.Statement) -> ir.Block:
            if not isinstance(loop, ir.For) or loop.name not in self.labels:
                return (loop,)
            numbered = (f"{loop.name}#{number}" for number in count(1))
            label = next(label for label in numbered if label not in self.labels)
            self.labels.add(label)
            return (replace(loop, labels=(loop.name, label)),)

        return ir.transform(block, renumber)


def _join(pieces: list[Piece]) -> Piece | None:
    """Join the pieces into one, or return None if some need cannot be tested before the first."""
    whole, changed = Piece((), (), scope=pieces[0].scope), set[str]()
    for piece in pieces:
        if any(need.variables & changed for need in piece.needs):
            return None
        changed |= flow.assigned([*piece.old, *piece.new])
        whole.old, whole.new = whole.old + piece.old, whole.new + piece.new
        whole.needs += piece.needs
        whole.may_broadcast |= piece.may_broadcast
        whole.used |= piece.used
        whole.deferred |= piece.deferred
    return whole


def _is_covered(piece: Piece, last: Piece) -> bool:
    """Whether the piece can share the previous guard. A user's nest keeps a guard of its own."""
    return bool(piece.needs) and {*piece.needs} <= {*last.needs} and not ir.loops(piece.old)


def _can_guard(scope: Scope, written: ast.expr, read: ast.expr) -> bool:
    plain = is_array(written) and flow.is_invariant(written, ())
    return plain and not syntax.is_same(written, read) and not scope.are_related(written, read)


def _evaluate_test(test: ast.expr) -> integers.BranchFacts:
    return (
        integers.BranchFacts() if any(syntax.assigned_names(test)) else integers.evaluate_test(test)
    )


def _never_holds(test: ast.expr) -> bool:
    is_plain = isinstance(test, ast.Compare) and all(
        integers.is_integer(side) and flow.is_invariant(side, ())
        for side in (test.left, *test.comparators)
    )
    return is_plain and _evaluate_test(test).true == FALSE


def _level(loop: ir.Statement, scope: Scope) -> integers.Level | None:
    if not isinstance(loop, ir.Loop) or loop.variable in flow.assigned(loop.body):
        return None
    changed = flow.assigned([loop])
    known = scope.copy()
    known.forget(changed)
    bounds = (known.resolve(integers.evaluate(bound, changed)) for bound in loop.bounds)
    return integers.Level(loop, next(integers.parameter(loop.index).symbols()), *bounds)


def _count_nodes(value: Value) -> int:
    return sum(1 for root in value.sample() for _ in syntax.walk(root))


def _quote_source(old: ir.Statement, block: Iterable[ir.Statement]) -> ir.Block:
    """Put the block on the line of `old`, under a comment that quotes that statement."""
    text = " ".join(syntax.key(old.leaves[0]).split())
    text = re.sub(r"^\(([\w, ]+)\) = ", r"\1 = ", text)  # Python 3.10 brackets a tuple of targets.
    text = text if len(text) <= _COMMENT_WIDTH else text[: _COMMENT_WIDTH - 3] + "..."
    placed = ir.transform(tuple(block), lambda statement: [replace(statement, line=old.line)])
    comments = (
        *old.comments,
        f"# line {old.line}: {text}",
        *filter(None, old.trailing.split("\n")),
    )
    return tuple(replace(s, comments=() if at else comments) for at, s in enumerate(placed))
