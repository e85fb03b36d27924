"""The walk over a function: which arrays are never made, and where each guard stands.

An array that is assigned to a variable is postponed, in the hope that loops can compute its
elements where they read them. When that hope fails, the walk starts again and makes that array.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import count

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays import broadcasting, learning, needs, splitting, statements
from ast_tools.compiler.normalize.arrays.needs import Apart, Gap, Need
from ast_tools.compiler.normalize.arrays.scope import Named, Scope, Shape
from ast_tools.compiler.normalize.arrays.site import Site, Wanted
from ast_tools.compiler.normalize.arrays.values import (
    CHEAP,
    Opaque,
    Unconvertible,
    Value,
    elements_in,
    is_array,
)

Place = tuple[int, str]  # of an assignment: its line and its variable
_MOST_NODES = 600  # in an element, past which a chain of postponed arrays is cut
_COMMENT_WIDTH = 76


@dataclass
class Piece:
    """Statements as they were written, and what takes their place if the needs are met."""

    old: ir.Block
    new: ir.Block
    needs: list[Need] = field(default_factory=list)
    used: set[Place] = field(default_factory=set)  # the postponed arrays that they read
    postponed: set[Place] = field(default_factory=set)  # and those that they would have made
    scope: Scope | None = None  # before the first statement
    may_broadcast: bool = False  # a need fails if an axis has length one at run time

    @property
    def is_changed(self) -> bool:
        return self.new != self.old


class Converter:
    def __init__(
        self,
        function: ir.Function,
        regroups: bool,
        threaded: Collection[str],
        outside_loops: bool,
        made: set[Place],
    ) -> None:
        """No guard moves out of the loops named in `threaded`. The arrays in `made` are made."""
        self.function, self.regroups, self.threaded, self.made = function, regroups, threaded, made
        self.options = function.options
        if self.options.honours_prange:  # Its divisions may yet be given checks.
            self.options = replace(self.options, error_model="python")
        self.least_depth = 0 if outside_loops else 1
        self.names = Names.anywhere(function)
        self.labels = {label for loop in ir.loops(function.body) for label in loop.labels}
        self.has_closures = any(isinstance(n, syntax.FUNCTIONS) for n in ir.nodes(function.body))
        self.broadcasts = False  # it makes the version for axes that have length one at run time
        self.needed: set[str] = set()  # variables that must be assigned, though nothing reads them
        self.lines: set[int] = set()
        # What may go: assignments of views that loops see through, and places kept for comments.
        self.idle: set[ast.AST] = set()
        self.readers: Counter[Place] = Counter()
        self.known: dict[Place, Named] = {}
        self.lasting: set[str] = set()  # the variables that outlast the block that is being read
        self.rest: list[ir.Statement] = []  # the statements of that block that are still to come

    def block(self, block: ir.Block, scope: Scope) -> list[Piece]:
        saved = self.lasting, self.rest
        self.lasting = self.outlasting(block) if any(map(is_array, ir.nodes(block))) else set()
        self.lasting |= self.needed
        pieces = []
        for at, statement in enumerate(block):
            self.rest = list(block[at + 1 :])
            pieces += self.statement(statement, scope)
        self.lasting, self.rest = saved
        return self.grouped(pieces)

    def outlasting(self, block: ir.Block) -> set[str]:
        """Those that may be read after the block has ended, or has been left early."""
        if not block or not ir.route(self.function.body, block[-1]):
            return flow.assigned(block)
        last = block[-1]
        ends = isinstance(last, ir.Simple) and isinstance(last.node, ast.Return)
        live = set() if ends else flow.live_after(self.function, last)
        if any(not isinstance(jump, ast.Return) for jump in flow.jumps(block)):
            loop = [s for s in self.function.ancestors(last) if isinstance(s, ir.For | ir.While)][
                -1
            ]
            live |= flow.live_after(self.function, loop) | flow.exposed([loop])
            live |= flow.exposed(loop.body)
        return live

    def statement(self, old: ir.Statement, scope: Scope) -> list[Piece]:
        before = scope.copy()
        simple = isinstance(old, ir.Simple | ir.If) and scope.depth >= self.least_depth
        if simple and any(map(is_array, ast.walk(old.leaves[0]))):
            if splitting.is_rearrangeable(self.function, old.leaves[0]):
                if (pieces := self.rearranged(old, scope)) is not None:
                    return pieces
        if isinstance(old, ir.If | ir.For | ir.While):
            piece = self.compound(old, scope)
        else:
            piece = Piece((old,), (old,))
            learning.learn(scope, old)
        return [self.checked(piece, before, scope)]

    def rearranged(self, old: ir.Statement, scope: Scope) -> list[Piece] | None:
        leaf, before = old.leaves[0], scope.copy()
        names = Names(self.names.taken)
        site = Site(scope, names, self.options, self.regroups, syntax.span_of(leaf))
        site.broadcasts = self.broadcasts
        parts = None
        try:
            result = statements.converted(site, leaf, self.may_postpone(old))
            self.names = names
            return [self.checked(self.piece(old, site, result), before, scope)]
        except Opaque as opaque:
            parts = splitting.split(old, opaque.node, self.names, self.options)
        except Unconvertible:
            pass
        work = splitting.work_in(leaf, self.regroups and scope.depth > 0)
        if not parts and work:
            parts = splitting.split(old, work, self.names, self.options)
        if not parts:
            return None
        self.lasting = self.lasting | flow.assigned(parts[:1])
        rest, self.rest = self.rest, [parts[1], *self.rest]
        pieces = self.statement(parts[0], scope)
        self.rest = rest
        pieces += self.statement(parts[1], scope)
        if not any(piece.is_changed for piece in pieces):
            # The scope knows of a variable that is not there, and of nothing else that is new.
            scope.forget(flow.assigned(parts[:1]))
            wanted = [need for piece in pieces for need in piece.needs]
            return [Piece((old,), (old,), wanted, scope=before)]
        whole = _joined(pieces)
        return [replace(whole, old=(old,))] if whole else pieces

    def may_postpone(self, old: ir.Statement) -> bool:
        names = list(syntax.binds(old.leaves[0]))
        if len(names) != 1 or (old.line, names[0]) in self.made or self.has_closures:
            return False
        for later in self.rest:
            if names[0] in flow.assigned([later]):
                return isinstance(later, ir.Simple) and isinstance(later.node, ast.Assign)
            if names[0] in self.lasting and any(flow.jumps([later])):
                return False
        return names[0] not in self.lasting

    def piece(self, old: ir.Statement, site: Site, result: statements.Result) -> Piece:
        scope, name, value = site.scope, result.name, result.value
        if name and value and value.is_view:
            variables = frozenset(value.variables.union(*(x.variables for x in site.needs)))
            learning.learn(scope, old)
            if name.id not in variables and not self.has_closures:
                scope.named[name.id] = Named(value, variables, tuple(site.needs))
                self.idle.add(old.leaves[0])
            return Piece((old,), (old,))
        used = {named.place for named in site.used if named.place}
        block = result.block or (ir.Simple(ast.Pass()),)  # It holds the comments for now.
        self.idle.update(() if result.block else block[0].leaves)
        piece = Piece((old,), _commented(old, block), site.needs, used)
        piece.may_broadcast = site.may_broadcast
        self.lines.add(old.line)
        self.weigh(site, result)
        changed = flow.assigned([old, *result.block]) | ({name.id} if name else set())
        gaps = tuple(dict.fromkeys(need for need in site.needs if isinstance(need, Gap)))
        scope.forget(changed)
        if name and value:
            place = old.line, name.id
            variables = frozenset(value.variables.union(*(gap.variables for gap in gaps)))
            named = self.known[place] = Named(value, variables, gaps, place)
            if name.id in named.variables or _nodes(value) > _MOST_NODES:
                raise Wanted(named)
            scope.named[name.id] = named
            piece.postponed.add(place)
        elif name:
            scope.born(name.id, is_new=True)
            scope.sized(name, Shape(result.shape, gaps), changed)
        return piece

    def weigh(self, site: Site, result: statements.Result) -> None:
        """Make an array after all if computing it again and again would cost more."""
        loops = [x for x in ir.loops(result.block) if not ir.loops(x.body)]
        depth = max((len(ir.route(result.block, x)) for x in loops), default=0)
        depth = result.value.rank if result.value else depth
        for named in dict.fromkeys(site.used):
            assert named.place is not None
            self.readers[named.place] += max(len(loops), 1)
            repeated = self.readers[named.place] > 1 or depth > named.value.rank
            repeated |= named in site.sliced or site.broadcasts and site.may_broadcast
            if repeated and named.value.cost > CHEAP:
                raise Wanted(named)

    def checked(self, piece: Piece, before: Scope, after: Scope) -> Piece:
        """See that it reads no postponed array, and note those whose operands it changes."""
        piece.scope = before
        postponed = {name: named for name, named in before.named.items() if named.place}
        if not postponed:
            return piece
        for name in sorted(flow.exposed(piece.new) & postponed.keys()):
            raise Wanted(postponed[name])
        waiting = {k: x for k, x in after.named.items() if postponed.get(k) is x and not x.is_stale}
        wanted = flow.read(self.rest)
        if not waiting.keys() & wanted:
            after.named.update({k: replace(x, is_stale=True) for k, x in waiting.items()})
            return piece
        effects = effects_of(self.function, ir.clone(piece.new))
        written = [a.base.node for a in effects.accesses if a.writes and a.base.node]
        for name, named in waiting.items():
            arrays = [read.value for read in elements_in(named.value.sample())]
            pairs = [(a, b) for a in written for b in arrays if not self.are_apart(before, a, b)]
            unknown = effects.obstacles or effects.waits or name not in wanted
            if unknown or any(not _can_guard(before, a, b) for a, b in pairs):
                after.named[name] = replace(named, is_stale=True)
            else:
                piece.needs += [Apart.of(a, b) for a, b in pairs]
        return piece

    def are_apart(self, scope: Scope, written: ast.expr, read: ast.expr) -> bool:
        """Can no store into `written`, which may be any container, change the array `read`?"""
        if is_array(written) and flow.is_invariant(written, ()):
            return scope.are_apart(written, read)
        known = syntax.variables(written) <= self.function.names
        is_private = known and origins.is_private(self.function, read)
        return is_private and origins.are_distinct(self.function, written, read)

    def compound(self, old: ir.If | ir.For | ir.While, scope: Scope) -> Piece:
        level = None
        if isinstance(old, ir.If):
            scope.forget(set(syntax.binds(old.test)))
            test, scopes = _tested(old.test), [scope.copy(), scope.copy()]
            scopes[0].assume(test.true)
            scopes[1].assume(test.false)
        else:
            for name in sorted(flow.read([old]) & scope.named.keys()):
                if scope.named[name].place:
                    raise Wanted(scope.named[name])
            level = _level(old, scope)
            scope.passed(old)
            scopes = [replace(scope.copy(), depth=scope.depth + 1), scope.copy()]
            if level:
                scopes[0].assume(level.domain)
                scopes[0].indices += (level.symbol.key,)
        groups = [self.block(*pair) for pair in zip(old.blocks, scopes, strict=True)]
        piece, blocks = Piece((old,), ()), []
        own = flow.assigned(s for x in sum(groups, []) for s in x.new) - flow.assigned([old])
        for pieces in groups:
            new: list[ir.Statement] = []
            for inner in pieces:
                is_tied = any(need.variables & own for need in inner.needs)
                outside = None if is_tied else self.lifted(old, level, inner.needs, scope)
                piece.needs += outside or []
                piece.may_broadcast |= bool(outside) and inner.may_broadcast
                piece.used |= inner.used - inner.postponed
                new += self.guarded(inner) if outside is None else inner.new
            blocks.append(tuple(new))
        scope.passed(old)
        if isinstance(old, ir.If) and flow.leaves_early(old.body):
            if not syntax.variables(old.test) & flow.assigned([old]):
                scope.assume(test.false)
        changed = dict(zip(old.BLOCKS, blocks, strict=True))
        piece.new = (old if blocks == old.blocks else replace(old, **changed),)  # type: ignore[arg-type]
        return piece

    def lifted(
        self, old: ir.Statement, level: integers.Level | None, inner: list[Need], scope: Scope
    ) -> list[Need] | None:
        """What must hold before a statement for this to hold inside it, if that is known."""
        if inner and isinstance(old, ir.If):
            # A branch may well be there to keep out the very arrays for which a guard would fail.
            tested = syntax.variables(old.test) - {*scope.indices}
            if not scope.depth or any(isinstance(x, Gap) and x.variables & tested for x in inner):
                return None
        if inner and isinstance(old, ir.For) and {*old.labels} & {*self.threaded}:
            return None
        found: list[Need] = []
        for need in dict.fromkeys(inner):
            if (outside := needs.before(old, level, need)) is None:
                return None
            found += [x for x in outside if not (isinstance(x, Gap) and scope.implies(x.condition))]
        return found

    def grouped(self, pieces: list[Piece]) -> list[Piece]:
        """A postponed array and all that reads it share one guard."""
        groups: list[Piece] = []
        for piece in pieces:
            starts = [at for at, group in enumerate(groups) if group.postponed & piece.used]
            if starts:
                whole = _joined([*groups[starts[0] :], piece])
                if whole is None:
                    raise Wanted(self.known[min(groups[starts[0]].postponed & piece.used)])
                groups[starts[0] :] = [whole]
            elif (
                groups and _is_covered(piece, groups[-1]) and (both := _joined([groups[-1], piece]))
            ):
                groups[-1] = both
            else:
                groups.append(piece)
        return groups

    def guarded(self, piece: Piece, written: ir.Block = ()) -> ir.Block:
        if not piece.needs and not written:
            return piece.new
        for place in sorted(piece.used - piece.postponed) if piece.needs else ():
            raise Wanted(self.known[place])
        body, guards, line = piece.new, needs.guards(piece.needs), piece.old[0].line
        if second := self.broadcasting_version(piece):
            strict, guards = guards, needs.guards(second.needs)
            shared = {syntax.key(guard.fails) for guard in guards}
            if tests := [guard.fails for guard in strict if syntax.key(guard.fails) not in shared]:
                usual = syntax.joined(ast.And(), list(map(_passes, tests)))
                body = (ir.If(usual, body, second.new, line=line),)
        original = ir.without_comments(written or piece.old)
        return (ir.Guarded(body, original, guards, line=line, is_sealed=True),)

    def broadcasting_version(self, piece: Piece) -> Piece | None:
        """The same statements as loops that allow for axes of length one."""
        if self.broadcasts or not piece.may_broadcast or not broadcasting.is_wanted(self.options):
            return None
        assert piece.scope is not None
        made = set(self.made)
        while True:
            other = Converter(self.function, self.regroups, self.threaded, True, made)
            other.names, other.broadcasts = Names(self.names.taken), True
            other.needed = flow.assigned(piece.new)  # Later loops may read these.
            try:
                whole = _joined(other.block(piece.old, piece.scope.copy()))
                break
            except Wanted as wanted:
                assert wanted.place is not None
                if wanted.place in made:
                    return None
                made.add(wanted.place)
        if whole is None or not whole.is_changed or whole.used - whole.postponed:
            return None
        self.names.taken |= other.names.taken
        kept = ir.without_comments(other.without_placeholders(whole.new))
        return replace(whole, new=self.renumbered(kept))

    def without_placeholders(self, block: ir.Block) -> ir.Block:
        """Less each `pass` that only holds comments, unless a block would be left empty."""
        block = tuple(ir.map_blocks(statement, self.without_placeholders) for statement in block)
        nodes = [getattr(statement, "node", None) for statement in block]
        idle = [isinstance(node, ast.Pass) and node in self.idle for node in nodes]
        return tuple(s for s, is_idle in zip(block, idle, strict=True) if not is_idle) or block[:1]

    def renumbered(self, block: ir.Block) -> ir.Block:
        """With new numbers on the copies of the user's loops, so that a step can name each."""

        def renumber(loop: ir.Statement) -> ir.Block:
            if not isinstance(loop, ir.For) or loop.name not in self.labels:
                return (loop,)
            numbered = (f"{loop.name}#{number}" for number in count(1))
            label = next(label for label in numbered if label not in self.labels)
            self.labels.add(label)
            return (replace(loop, labels=(loop.name, label)),)

        return ir.transform(block, renumber)


def _joined(pieces: list[Piece]) -> Piece | None:
    """As one, if all their needs can be tested before the first."""
    whole, changed = Piece((), (), scope=pieces[0].scope), set[str]()
    for piece in pieces:
        if any(need.variables & changed for need in piece.needs):
            return None
        changed |= flow.assigned([*piece.old, *piece.new])
        whole.old, whole.new = whole.old + piece.old, whole.new + piece.new
        whole.needs += piece.needs
        whole.may_broadcast |= piece.may_broadcast
        whole.used |= piece.used
        whole.postponed |= piece.postponed
    return whole


def _passes(fails: ast.expr) -> ast.expr:
    """The opposite of a guard's test."""
    if isinstance(fails, ast.Compare) and isinstance(fails.ops[0], ast.NotEq):
        return syntax.noted(fails, ops=[ast.Eq()])
    return syntax.negation(fails)


def _is_covered(piece: Piece, last: Piece) -> bool:
    """May it stand under the guard before it? A nest of the user's keeps a guard of its own."""
    return bool(piece.needs) and {*piece.needs} <= {*last.needs} and not ir.loops(piece.old)


def _can_guard(scope: Scope, written: ast.expr, read: ast.expr) -> bool:
    plain = is_array(written) and flow.is_invariant(written, ())
    return plain and not syntax.same(written, read) and not scope.are_related(written, read)


def _tested(test: ast.expr) -> integers.Test:
    return integers.Test() if any(syntax.binds(test)) else integers.tested(test)


def _level(loop: ir.Statement, scope: Scope) -> integers.Level | None:
    if not isinstance(loop, ir.Loop) or loop.variable in flow.assigned(loop.body):
        return None
    changed = flow.assigned([loop])
    known = scope.copy()
    known.forget(changed)
    bounds = (known.resolved(integers.evaluate(bound, changed)) for bound in loop.bounds)
    return integers.Level(loop, next(integers.parameter(loop.index).symbols()), *bounds)


def _nodes(value: Value) -> int:
    return sum(1 for root in value.sample() for _ in ast.walk(root))


def _commented(old: ir.Statement, block: Iterable[ir.Statement]) -> ir.Block:
    """On the user's line, and under a comment that quotes it."""
    text = " ".join(syntax.key(old.leaves[0]).split())
    text = text if len(text) <= _COMMENT_WIDTH else text[: _COMMENT_WIDTH - 3] + "..."
    placed = ir.transform(tuple(block), lambda statement: [replace(statement, line=old.line)])
    comments = (
        *old.comments,
        f"# line {old.line}: {text}",
        *filter(None, old.trailing.split("\n")),
    )
    return tuple(replace(s, comments=() if at else comments) for at, s in enumerate(placed))
