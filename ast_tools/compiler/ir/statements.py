"""The IR's statements.

Steps that change the order of iterations rewrite the loops themselves. Steps that only change how
a loop is spelt (unrolling, vectors, staging, threads) leave a mark on it, so that it stays one loop
for later steps; `lowering.finish` expands the marks.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.decisions import Place
from ast_tools.compiler.ir.types import INT64
from ast_tools.errors import Span


@dataclass(frozen=True, eq=False, kw_only=True)
class Statement:
    line: int = 0  # in the user's file; 0 means that of the statement before
    comments: tuple[str, ...] = ()  # the lines above, where "" is a blank one
    trailing: str = ""

    LEAVES: ClassVar[tuple[str, ...]] = ()  # the fields that hold `ast` nodes
    BLOCKS: ClassVar[tuple[str, ...]] = ()  # the fields that hold statements

    @property
    def leaves(self) -> list[ast.AST]:
        return [getattr(self, name) for name in self.LEAVES]

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.BLOCKS]

    @property
    def marks(self) -> list[ast.expr]:
        """The expressions that say something about it, and are not evaluated where it stands."""
        return []

    @property
    def partials(self) -> tuple[Partial, ...]:
        return ()


Block = tuple[Statement, ...]
# What a step made a loop: one over tiles, one inside a tile, a piece cut off a range, or the
# one over rows that may overlap in a wavefront.
Role = Literal["", "tiles", "tile", "edge", "head", "turn", "rest", "short", "wave"]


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
    """Two forms of one nest, which share the guards round them."""


@dataclass(frozen=True, eq=False)
class While(Statement):
    test: ast.expr
    body: Block
    orelse: Block = ()
    LEAVES, BLOCKS = ("test",), ("body", "orelse")


@dataclass(frozen=True)
class Unrolled:
    factor: int
    jam: bool = False
    reassociate: bool = False


@dataclass(frozen=True, eq=False)
class Vectorized:
    lanes: int | None  # None until the loop's types settle it
    reassociate: bool = False
    scalar_tail: bool = False
    origin: ast.expr | None = None  # vectors start a whole number of lanes from here
    copying: bool = False  # it fills a private buffer, so there is nothing to check
    lagging: bool = False  # in the loop inside it, each lane is one iteration behind the last
    resume: str = ""  # of a search: the variable for where the first vector with a match starts


@dataclass(frozen=True, eq=False)
class Partial(Statement):
    """The code that gives each part of a map its own copy of a variable, and joins the copies."""

    setup: Block = ()  # in a part, before its tiles
    results: tuple[tuple[str, str], ...] = ()  # what a part returns, and its name when merging
    merge: Block = ()  # folds the second names into the first
    finish: Block = ()  # in the caller, with the second names holding the merged results
    closing: Block = ()  # in a part, after its tiles
    BLOCKS = ("setup", "merge", "finish", "closing")


@dataclass(frozen=True, eq=False)
class Mapped:
    """This loop and the `depth - 1` inside it count tiles, which are distributed in parts."""

    run: str
    depth: int
    part: str  # the variable that holds a part's number
    parts: str  # the one that holds how many there are
    tiles: str  # and the one that holds the count of tiles
    work: ast.expr
    tiny: bool  # a tile is too short to be worth a look for Ctrl-C
    partials: tuple[Partial, ...]
    combinators: Mapping[str, Combinator]  # for each variable that the loop writes
    regroups: bool = False  # whether merging the parts reassociates a float reduction
    # False if independence is assumed, or is checked element by element at each call.
    is_proved: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class For(Statement):
    body: Block
    orelse: Block = ()
    labels: tuple[str, ...] = ()  # its names, such as ("i", "i#2")
    aliases: tuple[str, ...] = ()  # the names it had before it was split
    origins: tuple[str, ...] = ()  # the variables of the user's loops that it was made from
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
class Each(For):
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
    prange: bool = False  # its author wrote `prange`, which only `njit(parallel=True)` heeds
    known: tuple[ast.expr, ...] = ()  # conditions that hold in the body but its bounds do not show
    vectorized: Vectorized | None = None
    staged: tuple[str, ...] = ()
    mapped: Mapped | None = None
    masked: bool = False  # its body ignores the lanes that lie outside its range
    LEAVES = ("target", "start", "stop", "step")

    @property
    def marks(self) -> list[ast.expr]:
        origin = self.vectorized.origin if self.vectorized else None
        return [*self.known, *filter(None, (origin, self.mapped.work if self.mapped else None))]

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
    def written_bounds(self) -> list[ast.expr]:
        """The arguments of `range`, less the defaults: their types decide that of the index."""
        bounds = list(self.bounds)
        for at, default in ((2, 1), (0, 0)):
            bound = bounds[at]
            if not isinstance(bound, ast.Constant) or bound.value != default:
                break
            if syntax.info(bound).written:
                break
            del bounds[at]
        return bounds

    @property
    def stride(self) -> int | None:
        """The step, if it is a constant."""
        return syntax.integer_of(self.step) or None


@dataclass(frozen=True, eq=False)
class Guard:
    fails: ast.expr
    reason: str  # completes "the call ran the untransformed loop because ..."
    fatal: bool = False  # there is no serial path to take
    silent: bool = False  # failing it is no cause for a warning
    shortcut: bool = False  # the rewrite would be right, only slower
    inspects: bool = False  # it reads the contents of arrays, which takes time
    arrays: tuple[str, ...] = ()  # the one or two whose overlap it tests, a written one first


@dataclass(frozen=True, eq=False)
class Guarded(Statement):
    """Rewritten statements, and the originals that run in their place if a guard fails."""

    body: Block
    original: Block
    guards: tuple[Guard, ...] = ()
    # The body is array code as plain loops, so a step's own guards go inside and fall back on it.
    is_sealed: bool = False
    BLOCKS = ("body", "original")

    @property
    def leaves(self) -> list[ast.AST]:
        return [guard.fails for guard in self.guards]


@dataclass(frozen=True, eq=False)
class Section(Statement):
    """A `with section():` block."""

    body: Block
    span: Span | None = None
    BLOCKS = ("body",)


@dataclass(frozen=True, eq=False)
class Definition:
    """A function that was cut out of the kernel."""

    name: str
    parameters: tuple[str, ...]
    body: Block
    line: int
