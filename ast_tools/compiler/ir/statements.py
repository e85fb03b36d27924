"""This module defines the IR's statements.

Control flow has its own classes (`If`, `While`, `Loop`, `ForEach`), and every other statement is a
`Simple` that wraps an `ast` node. The `ast` nodes that a statement holds are its "leaves".

Steps that reorder iterations, such as tiling, rewrite the loops at once. Unrolling, vectorizing,
staging and threading only leave a "mark" on the loop (`Unrolled`, `Vectorized`, `Loop.staged`,
`Mapped`), so that later steps still see one loop. `lowering.finish` expands the marks.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Literal, NamedTuple

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.decisions import Place
from ast_tools.compiler.ir.types import INT64
from ast_tools.errors import Span


class InlinedCall(NamedTuple):
    """One copy of a helper's body. The number tells it from the other copies."""

    name: str
    number: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    line: int = 0  # in the user's file; 0 means the previous statement's line
    comments: tuple[str, ...] = ()  # the comment lines above the statement; "" is a blank line
    trailing: str = ""  # the comment at the end of its line, then any that close its block
    # The flattened calls whose code this is. The statements inside it do not repeat them.
    inlined: frozenset[InlinedCall] = frozenset()

    LEAVES: ClassVar[tuple[str, ...]] = ()  # the fields that hold `ast` nodes
    BLOCKS: ClassVar[tuple[str, ...]] = ()  # the fields that hold statements

    @property
    def leaves(self) -> list[ast.AST]:
        return [getattr(self, name) for name in self.LEAVES]

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.BLOCKS]

    @property
    def mark_leaves(self) -> list[ast.expr]:
        """The expressions in the statement's marks and facts, which are not evaluated here."""
        return []

    @property
    def partials(self) -> tuple[Partial, ...]:
        return ()

    @property
    def children(self) -> list[Statement]:
        """The statements directly inside this one, those of its partial results included."""
        return [*chain.from_iterable(self.blocks), *self.partials] if self.BLOCKS else []


Block = tuple[Statement, ...]
# The role that a step gave a loop. "tiles" runs over tiles, "tile" within one, and "wave" over rows
# that overlap in a wavefront. "edge" is a peeled or auxiliary loop, which the scheduler skips. The
# others are copies, from `split` ("head"), `unswap` ("turn"), `specialize` ("short"), or any step
# that leaves its last iterations as they were written ("rest"). A "frame" loop moves the window of
# rows that a series of sweeps work on, and each sweep inside it is scheduled as a nest of its own.
Role = Literal["", "tiles", "tile", "edge", "head", "turn", "rest", "short", "wave", "frame"]


@dataclass(frozen=True, eq=False)
class Simple(Statement):
    """A statement that the IR does not look into, `try` and `def` included."""

    node: ast.stmt
    LEAVES = ("node",)


@dataclass(frozen=True, eq=False)
class If(Statement):
    test: ast.expr
    body: Block
    orelse: Block = ()
    LEAVES, BLOCKS = ("test",), ("body", "orelse")


@dataclass(frozen=True, eq=False)
class Versions(If):
    """A choice between two versions of one nest. Guards are hoisted out of it, to cover both."""


@dataclass(frozen=True, eq=False)
class FailedGuard(If):
    """An `if` whose body is a fallback that ordinary calls never take."""


@dataclass(frozen=True, eq=False)
class PlainRival(FailedGuard):
    """An `if` whose body is a plain nest that must keep its speed, since a trial may choose it."""


@dataclass(frozen=True, eq=False)
class While(Statement):
    test: ast.expr
    body: Block
    orelse: Block = ()
    LEAVES, BLOCKS = ("test",), ("body", "orelse")


@dataclass(frozen=True)
class Unrolled:
    """The mark of `unroll_by`. With `jam`, the copies of the body share their inner loops."""

    factor: int
    jam: bool = False
    reassociate: bool = False


@dataclass(frozen=True, eq=False)
class Vectorized:
    """The mark of `vectorize`: each SIMD lane runs one iteration of the loop."""

    lanes: int | None  # None until the loop's types decide the width
    reassociate: bool = False
    scalar_tail: bool = False  # leftover iterations run in a scalar loop, and not under a mask
    origin: ast.expr | None = None  # vectors start at this index plus a multiple of `lanes`
    is_buffer_fill: bool = False  # the loop fills a private buffer, so it needs no legality check
    is_wavefront: bool = False  # each lane lags the previous one by an iteration of the inner loop
    # In a loop with a `break`, this variable gets the first index of the vector that breaks.
    resume_variable: str = ""
    # If not 0, the body is flattened, and a run of fewer iterations takes the body as written.
    min_trips: int = 0


@dataclass(frozen=True, eq=False)
class Partial(Statement):
    """The code that privatizes a variable for each part of a map, and merges the copies."""

    setup: Block = ()  # runs in each part, before its tiles
    results: tuple[tuple[str, str], ...] = ()  # pairs such as ("total", "total_part")
    merge: Block = ()  # folds another part's result, `total_part`, into this part's `total`
    finish: Block = ()  # runs in the caller, where `total_part` holds the merged result
    closing: Block = ()  # runs in each part, after its tiles
    BLOCKS = ("setup", "merge", "finish", "closing")


@dataclass(frozen=True, eq=False)
class Mapped:
    """The mark of `tile_map`: the loop and the `depth - 1` loops inside it run over tiles.

    The tiles are divided into parts, and each part is one task for a thread.
    """

    run: str  # "may", "must" or "serial" as in `tile_map`, or "pinned": a part per Numba thread
    depth: int
    part: str  # the variable that holds a part's number
    parts: str  # the variable that holds the number of parts
    tiles: str  # the variable that holds the number of tiles
    work: ast.expr  # the estimated operations, which decide whether threads are worth starting
    has_tiny_tiles: bool  # tiles are too short to check for Ctrl-C in every one
    partials: tuple[Partial, ...]
    combinators: Mapping[str, Combinator]  # for each variable that the loop writes
    regroups: bool = False  # whether merging the parts reassociates a float reduction
    # False if independence is assumed, or is checked element by element at each call.
    is_proved: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class For(Statement):
    body: Block
    orelse: Block = ()
    labels: tuple[str, ...] = ()  # the names by which steps find the loop, such as ("i", "i#2")
    aliases: tuple[str, ...] = ()  # its labels from before it was strip-mined or fused
    origins: tuple[str, ...] = ()  # the variables of the user's loops that this one came from
    role: Role = ""
    span: Span | None = None
    unrolled: Unrolled | None = None
    BLOCKS = ("body", "orelse")

    @property
    def name(self) -> str:
        return self.labels[0] if self.labels else "_"

    @property
    def place(self) -> Place:
        return Place("loop", self.line, self.name)


@dataclass(frozen=True, eq=False)
class ForEach(For):
    """A `for` over anything but a range."""

    target: ast.expr
    iterable: ast.expr
    LEAVES = ("target", "iterable")


@dataclass(frozen=True, eq=False)
class Loop(For):
    """A `for` over a range."""

    target: ast.Name
    start: ast.expr
    stop: ast.expr
    step: ast.expr
    prange: bool = False  # the user wrote `prange`, which matters only to `njit(parallel=True)`
    facts: tuple[ast.expr, ...] = ()  # conditions that hold in the body, beyond the bounds
    vectorized: Vectorized | None = None
    staged: tuple[str, ...] = ()  # the mark of `stage`: arrays to keep in registers or a buffer
    mapped: Mapped | None = None
    is_masked: bool = False  # the vectorized body masks off lanes outside the loop's range
    LEAVES = ("target", "start", "stop", "step")

    @property
    def mark_leaves(self) -> list[ast.expr]:
        origin = self.vectorized.origin if self.vectorized else None
        return [*self.facts, *filter(None, (origin, self.mapped.work if self.mapped else None))]

    @property
    def partials(self) -> tuple[Partial, ...]:
        return self.mapped.partials if self.mapped else ()

    @property
    def variable(self) -> str:
        return self.target.id

    @property
    def index(self) -> ast.Name:
        return syntax.name(self.variable, INT64)

    @property
    def bounds(self) -> tuple[ast.expr, ast.expr, ast.expr]:
        return self.start, self.stop, self.step

    @property
    def range_arguments(self) -> list[ast.expr]:
        """The arguments of `range`, without implicit defaults. They decide the index's type."""
        bounds = list(self.bounds)
        for at, default in ((2, 1), (0, 0)):
            bound = bounds[at]
            if not isinstance(bound, ast.Constant) or bound.value != default:
                break
            if syntax.info(bound).source:
                break
            del bounds[at]
        return bounds

    @property
    def stride(self) -> int | None:
        """The step, if it is a constant."""
        return syntax.integer_of(self.step) or None


@dataclass(frozen=True, eq=False)
class Guard:
    """A run-time test of something that a rewrite needs, and that could not be proved."""

    fails: ast.expr  # true if the rewritten code must not run
    reason: str  # completes "the call ran the untransformed loop because ..."
    fatal: bool = False  # failing raises, because there is no serial fallback
    silent: bool = False  # failing gives no warning
    is_cost_check: bool = False  # the rewritten code would be correct, only slower
    is_at_edge: bool = False  # failing depends on a length's remainder, as for a short last chunk
    reads_arrays: bool = False  # the test reads the contents of arrays, which takes time
    arrays: tuple[str, ...] = ()  # the one or two arrays tested for overlap, a written one first


@dataclass(frozen=True, eq=False)
class Guarded(Statement):
    """Rewritten statements, and the originals that run in their place if a guard fails."""

    body: Block
    original: Block
    guards: tuple[Guard, ...] = ()
    # The body is scalarized or fused code. Steps put their guards inside, to fall back on it.
    is_barrier: bool = False
    BLOCKS = ("body", "original")

    @property
    def leaves(self) -> list[ast.AST]:
        return [guard.fails for guard in self.guards]


@dataclass(frozen=True, eq=False)
class Flattened(Guarded):
    """The whole body of a loop, as flat code. Its guards are the same in every iteration."""


@dataclass(frozen=True, eq=False)
class Section(Statement):
    """A `with section():` block."""

    body: Block
    span: Span | None = None
    BLOCKS = ("body",)


@dataclass(frozen=True, eq=False)
class Definition:
    """An outlined function, which is emitted beside the kernel."""

    name: str
    parameters: tuple[str, ...]
    body: Block
    line: int
    is_on_demand: bool = False  # It is compiled when it is first called.
