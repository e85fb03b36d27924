"""The loop IR: frozen statements with `ast` nodes as leaves, compared by identity.

Steps that change the order of iterations rewrite the loops themselves. Steps that only change how
a loop is spelt (unrolling, vectors, staging, threads) leave a mark on it, so that it stays one loop
for later steps; `transforms.finish` expands the marks.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import ClassVar, Protocol
from weakref import WeakKeyDictionary

from ast_tools import syntax
from ast_tools.errors import Span
from ast_tools.facts import INT64, Options, Type
from ast_tools.rewritten import Note, Topic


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


Block = tuple[Statement, ...]
# Every analysis walks the same statements again.
_NODES: WeakKeyDictionary[Statement, list[ast.AST]] = WeakKeyDictionary()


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


@dataclass(frozen=True, eq=False)
class Partial:
    """The code that gives each part of a map its own copy of a variable, and joins the copies."""

    setup: Block = ()  # in a part, before its tiles
    results: tuple[tuple[str, str], ...] = ()  # what a part returns, and its name when merging
    merge: Block = ()  # folds the second names into the first
    finish: Block = ()  # in the caller, with the second names holding the merged results


@dataclass(frozen=True, eq=False)
class Mapped:
    """This loop and the `depth - 1` inside it count tiles, which are dealt out in parts."""

    run: str
    depth: int
    part: str  # the variable that holds a part's number
    parts: str  # the one that holds how many there are
    tiles: str  # and the one that holds the count of tiles
    work: ast.expr
    tiny: bool  # a tile is too short to be worth a look for Ctrl-C
    partials: tuple[Partial, ...]
    combinators: Mapping[str, object]  # for each variable that the loop writes


@dataclass(frozen=True, eq=False, kw_only=True)
class For(Statement):
    body: Block
    orelse: Block = ()
    labels: tuple[str, ...] = ()  # its names, such as ("i", "i#2")
    aliases: tuple[str, ...] = ()  # the names it had before it was split
    span: Span | None = None
    unrolled: Unrolled | None = None
    BLOCKS = ("body", "orelse")

    @property
    def name(self) -> str:
        return self.labels[0] if self.labels else "_"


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
    known: tuple[ast.expr, ...] = ()  # conditions that hold in the body but its bounds do not show
    vectorized: Vectorized | None = None
    staged: tuple[str, ...] = ()
    mapped: Mapped | None = None
    masked: bool = False  # its body ignores the lanes that lie outside its range
    LEAVES = ("target", "start", "stop", "step")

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
            if hasattr(bound, "written"):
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


@dataclass(frozen=True, eq=False)
class Guarded(Statement):
    """Rewritten statements, and the originals that run in their place if a guard fails."""

    body: Block
    original: Block
    guards: tuple[Guard, ...] = ()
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


class Helpers(Protocol):
    def __call__(self, callee: object, arguments: Sequence[Type | None]) -> Function | None:
        """The typed IR of a called function, or None if its source cannot be read.

        A None among the arguments stands for that parameter's default.
        """


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef  # for its name and parameters
    span: Span
    body: Block
    options: Options
    names: frozenset[str]  # every name in the user's source
    types: Mapping[str, frozenset[Type]] | None = None  # of each variable; None before any call
    helpers: Helpers | None = None
    private: frozenset[str] = frozenset()  # arrays that rewrites made, which overlap nothing
    definitions: tuple[Definition, ...] = ()
    notes: tuple[Note, ...] = ()
    schedule: tuple[str, ...] = field(default=())

    @property
    def parameters(self) -> list[str]:
        spec = self.node.args
        every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
        return [parameter.arg for parameter in every if parameter]

    def noting(self, loop: For | None, topic: Topic, text: str) -> Function:
        subject, line = (f"loop `{loop.name}`", loop.line) if loop else ("", self.span.line)
        note = Note(subject, line, topic, text)
        return self if note in self.notes else replace(self, notes=(*self.notes, note))

    def replacing(self, old: Sequence[Statement], new: Iterable[Statement]) -> Function:
        """Put `new` in place of the adjacent statements `old`."""
        return replace(self, body=replaced(self.body, old, tuple(new)))

    def ancestors(self, statement: Statement) -> list[Statement]:
        """The statements around this one, outermost first."""
        return [parent for parent, _ in route(self.body, statement)[1:] if parent]


class Step(Protocol):
    """A rewrite: a frozen dataclass of its options, whose `str` is its decorator."""

    def apply(self, function: Function) -> Function: ...


def assign(target: syntax.Piece, value: syntax.Piece) -> Simple:
    place, node = syntax.node_of(target), syntax.node_of(value)
    if isinstance(place, ast.Name) and not syntax.type_of(place):
        place = syntax.noted(place, fact=syntax.type_of(node))
    return Simple(syntax.noted(ast.Assign([syntax.stored(place)], node), lineno=0))


def code(template: str, **pieces: syntax.Piece) -> Simple:
    return Simple(syntax.statement(template, **pieces))


def counting(
    variable: str, start: syntax.Piece, stop: syntax.Piece, body: Iterable[Statement]
) -> Loop:
    bounds = map(syntax.node_of, (start, stop, 1))
    return Loop(index_target(variable), *bounds, body=tuple(body))  # type: ignore[arg-type,misc]


def index_target(variable: str) -> ast.Name:
    return syntax.noted(syntax.name(variable, INT64), ctx=ast.Store())


def walk(block: Iterable[Statement], *, originals: bool = True) -> Iterator[Statement]:
    """Every statement, parents first; on request without the paths that failed guards take."""
    for statement in block:
        yield statement
        for inner in statement.blocks[: None if originals or type(statement) is not Guarded else 1]:
            yield from walk(inner, originals=originals)


def loops(block: Iterable[Statement]) -> list[For]:
    """The loops that steps may rewrite, outermost first."""
    return [found for found in walk(block, originals=False) if isinstance(found, For)]


def nodes(block: Iterable[Statement]) -> Iterator[ast.AST]:
    return chain.from_iterable(map(_own_nodes, walk(block)))


def _own_nodes(statement: Statement) -> list[ast.AST]:
    if (found := _NODES.get(statement)) is None:
        found = _NODES[statement] = [node for leaf in statement.leaves for node in ast.walk(leaf)]
    return found


def route(block: Block, wanted: Statement) -> list[tuple[Statement | None, Block]]:
    """Each block on the way to a statement, with its owner. Empty if it is not there."""
    if wanted in block:
        return [(None, block)]
    for statement in block:
        for inner in statement.blocks:
            if rest := route(inner, wanted):
                return [(None, block), (statement, inner), *rest[1:]]
    return []


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    new = {name: change(getattr(statement, name)) for name in statement.BLOCKS}
    unchanged = all(block == getattr(statement, name) for name, block in new.items())
    return statement if unchanged else replace(statement, **new)  # type: ignore[arg-type]


def transform(block: Block, change: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by what `change` makes of it, children first."""
    return tuple(
        new
        for statement in block
        for new in change(map_blocks(statement, lambda inner: transform(inner, change)))
    )


def map_leaves(block: Block, change: Callable[[ast.AST], ast.AST]) -> Block:
    """A copy of every statement, with `change` applied to its nodes."""

    def changed(statement: Statement) -> list[Statement]:
        new: dict[str, object] = {n: change(getattr(statement, n)) for n in statement.LEAVES}
        if isinstance(statement, Guarded):
            new["guards"] = tuple(replace(g, fails=change(g.fails)) for g in statement.guards)  # type: ignore[arg-type]
        if isinstance(statement, Loop):
            new["known"] = tuple(map(change, statement.known))
            if (mark := statement.vectorized) and mark.origin:
                new["vectorized"] = replace(mark, origin=change(mark.origin))  # type: ignore[arg-type]
        return [replace(statement, **new)]  # type: ignore[arg-type]

    return transform(block, changed)


def substitute(block: Block, values: Mapping[str, ast.expr]) -> Block:
    return map_leaves(block, lambda leaf: syntax.substitute(leaf, values))


def rewrite(block: Block, change: Callable[[ast.AST], ast.AST | None]) -> Block:
    return map_leaves(block, lambda leaf: syntax.rewrite(leaf, change))


def replaced(block: Block, old: Sequence[Statement], new: Block) -> Block:
    """`block` with `new` in place of `old`. Only the statements around them change identity."""
    if old[0] in block:
        at = block.index(old[0])
        return block[:at] + new + block[at + len(old) :]
    return tuple(map_blocks(item, lambda inner: replaced(inner, old, new)) for item in block)


def without_comments(block: Block) -> Block:
    return transform(block, lambda statement: [replace(statement, comments=(), trailing="")])


def in_place_of(old: Statement, new: Sequence[Statement]) -> Block:
    """`new`, with the comments that stood above `old` at its top, and on `old`'s line."""
    placed = [replace(item, line=item.line or old.line) for item in new]
    for at, item in enumerate(placed):
        own = () if item.comments is old.comments else item.comments
        placed[at] = replace(item, comments=own if at else old.comments + own)
    return tuple(placed)
