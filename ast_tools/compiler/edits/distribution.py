"""Loop distribution (fission) makes a nest perfect, so that its loops can be interchanged.

The statements that `sinking` leaves between the loops get loops of their own. A variable that then
passes from one nest to another becomes an array, by scalar expansion.

for j in range(n):                  total_all = np.empty(n)
    total = 0.0                     for j in range(n):
    for k in range(m):       ->         total_all[j] = 0.0
        total += a[k, j]            for j in range(n):
                                        for k in range(m):
                                            total_all[j] += a[k, j]

Where a dependence forbids distribution, as in a factorization, the statement can instead be
embedded: it runs in one extra iteration of the inner loop.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, runs_before
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Condition,
    apply_op,
    at_most,
    equal,
)
from ast_tools.compiler.edits import bands, bounds, guarding, prepare, scalar_expansion, sinking
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.errors import DependenceError, TransformError, UnsupportedError

PerfectNest = tuple[ir.Function, list[ir.Loop], list[ir.Statement]]
_REMEDY = "The statements between the loops cannot have loops of their own: move or fuse them."


@dataclass(frozen=True)
class _Piece:
    """Adjacent statements of the nest: the innermost body, or those between two of its loops."""

    depth: int  # how many loops of the chain enclose the statements
    body: ir.Block
    side: int = 0  # -1 before the innermost loop, 1 after it


def edit_perfect_nest(
    function: ir.Function,
    chain: Sequence[ir.For],
    summary: str,
    action: Callable[[ir.Function, list[ir.Loop]], ir.Function],
) -> tuple[ir.Function, list[ir.Statement]]:
    """Make the chain perfect and apply `action` to it. Also return the nests split off from it."""
    try:
        function, loops, others = make_perfect(function, chain, summary)
    except DependenceError as refusal:
        try:
            function, loops, others = make_perfect(function, chain, summary, embed=True)
            return action(function, loops), others
        except TransformError:
            raise refusal from None  # The first refusal names only iterations that the user wrote.
    return action(function, loops), others


def make_perfect(
    function: ir.Function, chain: Sequence[ir.For], summary: str, embed: bool = False
) -> PerfectNest:
    """Return the new function, its now perfect chain, and the nests that were split off.

    With `embed`, a statement that cannot be split off runs in an extra iteration of an inner loop.
    """
    prepare.require_movable(function, chain[0], summary)
    for loop in chain:
        prepare.require_counted(loop, summary)
        if loop.orelse and len(chain) > 1:
            cause = f"The `else` of loop `{loop.name}` needs a place where that loop ends."
            raise UnsupportedError(summary, loop.span, cause, "Move it to after the loop.")
    scalars.forbid_jumps(chain[-1], summary, (ast.Continue,))
    function, chain = sinking.sink_branches(
        guarding.add_guards(function, chain[:1]), chain, summary
    )
    for loop in chain:
        function, last = prepare.canonicalize_in(function, loop, summary)
    chain = bands.chain_ending_at(function, last, len(chain))
    loops = [prepare.require_counted(loop, summary) for loop in chain]
    function, loops = sinking.hoist_bounds(*sinking.sink_assignments(function, loops))
    bands.require_invariant(loops, summary)
    pieces = _split_into_pieces(loops)
    if len(pieces) == 1:
        return function, loops, []
    return _Distribution(function, loops, pieces, summary).distribute(embed)


def _split_into_pieces(chain: Sequence[ir.Loop], depth: int = 1) -> list[_Piece]:
    outer = chain[depth - 1]
    if depth == len(chain):
        return [_Piece(depth, outer.body)]
    at = outer.body.index(chain[depth])
    before, after = _Piece(depth, outer.body[:at], -1), _Piece(depth, outer.body[at + 1 :], 1)
    pieces = [before, *_split_into_pieces(chain, depth + 1), after]
    return [piece for piece in pieces if piece.body or not piece.side]


class _Distribution:
    def __init__(
        self, function: ir.Function, chain: list[ir.Loop], pieces: list[_Piece], summary: str
    ) -> None:
        self.function, self.chain, self.pieces, self.summary = function, chain, pieces, summary
        self.nest = Nest(function, chain[:1])
        self.place = {s: at for at, piece in enumerate(pieces) for s in ir.walk(piece.body)}
        self.guards: list[ir.Guard] = []
        self.arrays: list[ir.Statement] = []
        self.elements: dict[str, ast.expr] = {}  # the element that replaces each expanded variable
        self.users: dict[str, list[_Piece]] = {}  # the pieces that share each expanded variable
        self.dropped: set[ir.Statement] = set()

    def distribute(self, embed: bool) -> PerfectNest:
        root, (groups, core) = self.chain[0], self.group_pieces(embed)
        self.expand_variables()
        nests: list[ir.Statement] = []
        for group in groups:
            pieces = [replace(piece, body=self.body_of(piece)) for piece in group]
            if group is core:
                at = len(self.arrays) + len(nests)
                nests.append(self.embed_pieces(pieces))
            elif pieces := [piece for piece in pieces if piece.body]:
                nests += self.build_side_nest(pieces)
        new = ir.inherit_comments(root, [*self.arrays, *nests])
        function = guarding.add_guards(self.function, [root], self.guards).replace_statements(
            [root], new
        )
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

    def reversal_at(self, cut: int) -> Reversal:
        """Return the test for the dependences that a split before piece `cut` would reverse."""

        def reversal(first: Access, second: Access) -> Condition:
            crossing = self.place.get(second.statement, cut) < cut
            if not crossing or self.place.get(first.statement, 0) < cut:
                return FALSE
            return runs_before(first.shared_levels(second))

        return reversal

    def group_pieces(self, embed: bool) -> tuple[list[list[_Piece]], list[_Piece]]:
        """Group the pieces that must share a nest. Also return the innermost body's group."""
        groups = [self.pieces[:1]]
        for cut, piece in enumerate(self.pieces[1:], 1):
            try:
                self.guards += self.nest.require_legal(self.reversal_at(cut), self.summary, _REMEDY)
                groups.append([piece])
            except DependenceError:
                if not embed:
                    raise
                groups[-1].append(piece)
        return groups, next(group for group in groups if any(not piece.side for piece in group))

    def expand_variables(self) -> None:
        """Apply scalar expansion to each variable that passes from one piece to another."""
        root, indices = self.chain[0], [loop.variable for loop in self.chain]
        names, live = Names.at(self.function, root), flow.live_after(self.function, root)
        for name in sorted(flow.assigned(root.body)):
            users = [piece for piece in self.pieces if scalars.mentions(piece.body, name)]
            if name in indices:
                self.require_own_index(name, indices.index(name), users, live)
                continue
            users = [piece for piece in users if not self.is_private(piece, name)]
            passed = any(name in flow.upward_exposed(piece.body) for piece in users)
            fold = scalars.match_reduction(self.function, root.body, name)
            if len(users) < 2 or not (passed or name in live):
                continue
            if fold and fold.is_exact:
                early = scalars.skipped_reads(self.function, root.body, [name])
                self.guards += self.nest.speculation_guards(early, self.summary)
                continue
            loops = self.chain[: min(piece.depth for piece in users)]
            if name in flow.upward_exposed(loops[-1].body):
                raise scalars.carried_error(self.nest, loops[-1], name, self.summary, _REMEDY)
            # Deeper pieces get separate loops, so they cannot alternate in using one element.
            deeper = [piece for piece in users if piece.depth > len(loops)]
            if deeper[1:] and any(name in flow.assigned(piece.body) for piece in deeper):
                shared = self.chain[len(loops)]
                raise scalars.carried_error(self.nest, shared, name, self.summary, _REMEDY)
            self.users[name] = users
            if name in live:
                raise _live_out_error(loops[-1], name, self.summary)
            type_ = scalar_expansion.require_one_type(name, loops[-1], self.summary)
            if found := scalar_expansion.expand_into_output(self.nest, name, type_, loops):
                self.elements[name] = found[0]
                self.guards += found[1]
                self.dropped.add(loops[-1].body[-1])
            else:
                array, self.elements[name] = scalar_expansion.expand_into_array(
                    name, type_, loops, names, self.summary
                )
                self.arrays.append(array)

    def is_private(self, piece: _Piece, name: str) -> bool:
        """Whether the variable is neither live into the piece nor live out of it."""
        return name not in flow.upward_exposed(piece.body) | flow.live_after(
            self.function, piece.body[-1]
        )

    def require_own_index(self, name: str, depth: int, users: list[_Piece], live: set[str]) -> None:
        """Refuse a read of the value that a loop leaves in its index. Reusing the name is fine."""
        outside = [piece for piece in users if piece.depth <= depth]
        if any(name in live or name in flow.upward_exposed(piece.body) for piece in outside):
            raise _live_out_error(self.chain[depth], name, self.summary)

    def body_of(self, piece: _Piece) -> ir.Block:
        own = {name: node for name, node in self.elements.items() if piece in self.users[name]}
        return ir.substitute(tuple(s for s in piece.body if s not in self.dropped), own)

    def build_side_nest(self, pieces: list[_Piece], depth: int = 0) -> ir.Block:
        """Wrap the pieces from one side of the innermost loop in copies of their own loops."""
        inside = [piece for piece in pieces if piece.depth > depth]
        own = tuple(s for piece in pieces if piece.depth == depth for s in piece.body)
        if not inside:
            return own
        loop = replace(
            self.chain[depth], body=self.build_side_nest(inside, depth + 1),
            comments=(), unrolled=None, vectorized=None, staged=(),
        )  # fmt: skip
        return (*own, loop) if pieces[0].side < 0 else (loop, *own)

    def embed_pieces(self, pieces: list[_Piece]) -> ir.Loop:
        """Build one perfect nest, whose loops start one early or end one late for outer pieces."""
        if len(pieces) == 1:
            return bands.build_nest(self.chain, pieces[0].body)
        prover = bounds.Prover(self.function, self.chain[0], self.chain)
        headers, reached, tests = [], TRUE, [TRUE] * len(pieces)
        for depth, loop in enumerate(self.chain):
            level, sign = bands.level_of(loop), loop.stride or 0
            ends = {-1: level.start - sign, 1: level.stop}
            if sides := {piece.side for piece in pieces if piece.depth <= depth}:
                if abs(sign) != 1:
                    raise bands.irregular_range_error(loop, self.summary)
                if not prover.implies(reached, at_most(level.start * sign, level.stop * sign)):
                    ends[1] = apply_op("max" if sign > 0 else "min", [level.start, level.stop])
                start = ends[-1].node() if -1 in sides else loop.start
                stop = (ends[1] + sign).node() if 1 in sides else ends[1].node()
                loop = replace(loop, start=start, stop=stop, facts=())
            for at, piece in enumerate(pieces):
                extra = piece.depth <= depth
                tests[at] &= equal(level.index, ends[piece.side]) if extra else level.domain
            headers.append(loop)
            reached &= bands.level_of(loop).domain
        body: ir.Block = ()
        names = Names.at(self.function, self.chain[0])
        for piece, test in zip(pieces, tests, strict=True):
            # A loop in the piece may reuse the name of an index that now encloses it.
            reused = sorted(flow.assigned(piece.body) & {loop.variable for loop in self.chain})
            renamed = {name: syntax.name(names.new(name)) for name in reused}
            own = ir.substitute(piece.body, renamed)
            body += bounds.wrap_in_if(prover.unproved(reached, test), own)
        return bands.build_nest(headers, body)


def _live_out_error(loop: ir.Loop, name: str, summary: str) -> UnsupportedError:
    return UnsupportedError(
        summary,
        loop.span,
        f"`{name}` is read after loop `{loop.name}`, which will no longer leave that value in it.",
        "Give it a new value after the loop, or use another name there.",
    )
