"""Making a run of nested loops perfect, so that its loops can change places.

What `sinking` leaves between the loops gets loops of its own, and a variable that then passes from
one nest to another becomes an array.

for j in range(n):                  total_all = np.empty(n)
    total = 0.0                     for j in range(n):
    for k in range(m):       ->         total_all[j] = 0.0
        total += a[k, j]            for j in range(n):
                                        for k in range(m):
                                            total_all[j] += a[k, j]

Where a dependence forbids that, as in a factorisation, the statement can instead run in one more
iteration of the inner loop.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, earlier
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Condition,
    applied,
    at_most,
    equal,
)
from ast_tools.compiler.edits import bands, bounds, guarding, prepare, scalar_expansion, sinking
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.errors import DependenceError, TransformError, UnsupportedError

Perfected = tuple[ir.Function, list[ir.Loop], list[ir.Statement]]
_REMEDY = "The statements between the loops cannot have loops of their own: move or fuse them."


@dataclass(frozen=True)
class _Piece:
    depth: int  # how many loops of the chain stand round it
    body: ir.Block
    side: int = 0  # -1 before the innermost loop, 1 after it


def rearranged(
    function: ir.Function,
    chain: Sequence[ir.For],
    summary: str,
    action: Callable[[ir.Function, list[ir.Loop]], ir.Function],
) -> tuple[ir.Function, list[ir.Statement]]:
    """Apply an action to the chain once it is perfect. Also gives the nests that were split off."""
    try:
        function, loops, others = perfected(function, chain, summary)
    except DependenceError as refusal:
        try:
            function, loops, others = perfected(function, chain, summary, embed=True)
            return action(function, loops), others
        except TransformError:
            raise refusal from None  # It speaks only of iterations that the user wrote.
    return action(function, loops), others


def perfected(
    function: ir.Function, chain: Sequence[ir.For], summary: str, embed: bool = False
) -> Perfected:
    """The function, its now perfect chain, and the nests that were split off.

    `embed`: a statement that cannot be split off goes into an extra iteration of the inner loops.
    """
    prepare.require_movable(function, chain[0], summary)
    for loop in chain:
        prepare.counted_loop(loop, summary)
        if loop.orelse and len(chain) > 1:
            cause = f"The `else` of loop `{loop.name}` needs a place where that loop ends."
            raise UnsupportedError(summary, loop.span, cause, "Move it to after the loop.")
    scalars.forbid_jumps(chain[-1], summary, (ast.Continue,))
    function, chain = sinking.unbranched(guarding.guarded(function, chain[:1]), chain, summary)
    for loop in chain:
        function, last = prepare.prepared(function, loop, summary)
    loops = [prepare.counted_loop(x, summary) for x in bands.ending_at(function, last, len(chain))]
    function, loops = sinking.hoisted(*sinking.sunk(function, loops))
    bands.require_invariant(loops, summary)
    pieces = _pieces(loops)
    if len(pieces) == 1:
        return function, loops, []
    return _Distribution(function, loops, pieces, summary).result(embed)


def _pieces(chain: Sequence[ir.Loop], depth: int = 1) -> list[_Piece]:
    outer = chain[depth - 1]
    if depth == len(chain):
        return [_Piece(depth, outer.body)]
    at = outer.body.index(chain[depth])
    before, after = _Piece(depth, outer.body[:at], -1), _Piece(depth, outer.body[at + 1 :], 1)
    return [before] * bool(before.body) + _pieces(chain, depth + 1) + [after] * bool(after.body)


class _Distribution:
    def __init__(
        self, function: ir.Function, chain: list[ir.Loop], pieces: list[_Piece], summary: str
    ) -> None:
        self.function, self.chain, self.pieces, self.summary = function, chain, pieces, summary
        self.nest = Nest(function, chain[:1])
        self.place = {s: at for at, piece in enumerate(pieces) for s in ir.walk(piece.body)}
        self.guards: list[ir.Guard] = []
        self.arrays: list[ir.Statement] = []
        self.elements: dict[str, ast.expr] = {}
        self.users: dict[str, list[_Piece]] = {}  # the pieces between which each of those passes
        self.dropped: set[ir.Statement] = set()

    def result(self, embed: bool) -> Perfected:
        root, (groups, core) = self.chain[0], self.groups(embed)
        self.expand_variables()
        nests: list[ir.Statement] = []
        for group in groups:
            pieces = [replace(piece, body=self.body_of(piece)) for piece in group]
            if group is core:
                at = len(self.arrays) + len(nests)
                nests.append(self.embedded(pieces))
            elif pieces := [piece for piece in pieces if piece.body]:
                nests += self.apart(pieces)
        new = ir.in_place_of(root, [*self.arrays, *nests])
        function = guarding.guarded(self.function, [root], self.guards).replacing([root], new)
        function = replace(function, private=function.private | flow.assigned(self.arrays))
        if len(nests) > 1:
            function = function.record(
                decisions.Transformed(root.place, f"distributed into {len(nests)} nests")
            )
        if len(core) > 1:
            text = "what stood between the loops runs in an extra iteration of the inner ones"
            function = function.record(decisions.Transformed(root.place, text))
        for name, element in self.elements.items():
            function = function.record(
                decisions.Allocated(root.place, f"`{name}` is kept in {syntax.key(element)}")
            )
        perfect = [x for x in ir.loops([new[at]]) if isinstance(x, ir.Loop)][: len(self.chain)]
        return function, perfect, [nest for nest in new[len(self.arrays) :] if nest is not new[at]]

    def across(self, cut: int) -> Reversal:
        """A piece from `cut` on runs before one ahead of it, which a cut there would reverse."""

        def reversal(first: Access, second: Access) -> Condition:
            crossing = self.place.get(second.statement, cut) < cut
            if not crossing or self.place.get(first.statement, 0) < cut:
                return FALSE
            return earlier(first.shared_levels(second))

        return reversal

    def groups(self, embed: bool) -> tuple[list[list[_Piece]], list[_Piece]]:
        """The pieces that must share a nest, and the group of the innermost body among them."""
        groups = [self.pieces[:1]]
        for cut, piece in enumerate(self.pieces[1:], 1):
            try:
                self.guards += self.nest.require(self.across(cut), self.summary, _REMEDY)
                groups.append([piece])
            except DependenceError:
                if not embed:
                    raise
                groups[-1].append(piece)
        return groups, next(group for group in groups if any(not piece.side for piece in group))

    def expand_variables(self) -> None:
        root, indices = self.chain[0], [loop.variable for loop in self.chain]
        names, live = Names.at(self.function, root), flow.live_after(self.function, root)
        for name in sorted(flow.assigned(root.body)):
            users = [piece for piece in self.pieces if scalars.mentions(piece.body, name)]
            if name in indices:
                self.require_own_index(name, indices.index(name), users, live)
                continue
            users = [piece for piece in users if not self.keeps_to_itself(piece, name)]
            passed = any(name in flow.exposed(piece.body) for piece in users)
            fold = scalars.folded(self.function, root.body, name)
            if len(users) < 2 or not (passed or name in live):
                continue
            if fold and fold.is_exact:
                early = scalars.skipped_reads(self.function, root.body, [name])
                self.guards += self.nest.early_read_guards(early, self.summary)
                continue
            loops = self.chain[: min(piece.depth for piece in users)]
            if name in flow.exposed(loops[-1].body):
                raise scalars.carried_error(self.nest, loops[-1], name, self.summary, _REMEDY)
            # Deeper pieces get separate loops, so they cannot take turns with one element.
            deeper = [piece for piece in users if piece.depth > len(loops)]
            if deeper[1:] and any(name in flow.assigned(piece.body) for piece in deeper):
                shared = self.chain[len(loops)]
                raise scalars.carried_error(self.nest, shared, name, self.summary, _REMEDY)
            self.users[name] = users
            if name in live:
                raise _read_afterwards(loops[-1], name, self.summary)
            type_ = scalar_expansion.type_of(name, loops[-1], self.summary)
            if found := scalar_expansion.in_destination(self.nest, name, type_, loops):
                self.elements[name] = found[0]
                self.guards += found[1]
                self.dropped.add(loops[-1].body[-1])
            else:
                array, self.elements[name] = scalar_expansion.in_new_array(
                    name, type_, loops, names, self.summary
                )
                self.arrays.append(array)

    def keeps_to_itself(self, piece: _Piece, name: str) -> bool:
        """Does it use the name for a value that neither comes in nor goes out?"""
        return name not in flow.exposed(piece.body) | flow.live_after(self.function, piece.body[-1])

    def require_own_index(self, name: str, depth: int, users: list[_Piece], live: set[str]) -> None:
        """Other statements may reuse an index's name, but not the value that its loop leaves."""
        outside = [piece for piece in users if piece.depth <= depth]
        if any(name in live or name in flow.exposed(piece.body) for piece in outside):
            raise _read_afterwards(self.chain[depth], name, self.summary)

    def body_of(self, piece: _Piece) -> ir.Block:
        own = {name: node for name, node in self.elements.items() if piece in self.users[name]}
        return ir.substitute(tuple(s for s in piece.body if s not in self.dropped), own)

    def apart(self, pieces: list[_Piece], depth: int = 0) -> ir.Block:
        """Pieces from one side of the innermost loop, in copies of the loops round them."""
        inside = [piece for piece in pieces if piece.depth > depth]
        own = tuple(s for piece in pieces if piece.depth == depth for s in piece.body)
        if not inside:
            return own
        loop = replace(
            self.chain[depth], body=self.apart(inside, depth + 1),
            comments=(), unrolled=None, vectorized=None, staged=(),
        )  # fmt: skip
        return (*own, loop) if pieces[0].side < 0 else (loop, *own)

    def embedded(self, pieces: list[_Piece]) -> ir.Loop:
        """One perfect nest, in which a loop starts one early, or ends one late, for a piece."""
        if len(pieces) == 1:
            return bands.nested(self.chain, pieces[0].body)
        prover = bounds.Prover(self.function, self.chain[0], self.chain)
        headers, reached, tests = [], TRUE, [TRUE] * len(pieces)
        for depth, loop in enumerate(self.chain):
            level, sign = bands.level_of(loop), loop.stride or 0
            ends = {-1: level.start - sign, 1: level.stop}
            if sides := {piece.side for piece in pieces if piece.depth <= depth}:
                if abs(sign) != 1:
                    raise bands.irregular(loop, self.summary)
                if not prover.implies(reached, at_most(level.start * sign, level.stop * sign)):
                    ends[1] = applied("max" if sign > 0 else "min", [level.start, level.stop])
                start = ends[-1].node() if -1 in sides else loop.start
                stop = (ends[1] + sign).node() if 1 in sides else ends[1].node()
                loop = replace(loop, start=start, stop=stop, known=())
            for at, piece in enumerate(pieces):
                extra = piece.depth <= depth
                tests[at] &= equal(level.index, ends[piece.side]) if extra else level.domain
            headers.append(loop)
            reached &= bands.level_of(loop).domain
        body: ir.Block = ()
        names = Names.at(self.function, self.chain[0])
        for piece, test in zip(pieces, tests, strict=True):
            # A loop in the piece may have reused the name of an index that is now round it.
            reused = sorted(flow.assigned(piece.body) & {loop.variable for loop in self.chain})
            renamed = {name: syntax.name(names.new(name)) for name in reused}
            own = ir.substitute(piece.body, renamed)
            body += bounds.only_if(prover.unproved(reached, test), own)
        return bands.nested(headers, body)


def _read_afterwards(loop: ir.Loop, name: str, summary: str) -> UnsupportedError:
    return UnsupportedError(
        summary,
        loop.span,
        f"`{name}` is read after loop `{loop.name}`, which will no longer leave that value in it.",
        "Give it a new value after the loop, or use another name there.",
    )
