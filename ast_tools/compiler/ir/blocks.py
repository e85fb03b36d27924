"""Walking blocks of statements, and making changed copies of them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.statements import Block, For, Guarded, Loop, Mapped, Statement

T = TypeVar("T")


def remembered(question: Callable[[Statement], T]) -> Callable[[Statement], T]:
    """Ask once for each statement. Stages ask again and again about those that none has touched.

    The answer must not hold the statement itself, which could then never be freed.
    """
    answers: WeakKeyDictionary[Statement, T] = WeakKeyDictionary()

    @wraps(question)
    def asked(statement: Statement) -> T:
        try:
            return answers[statement]
        except KeyError:
            return answers.setdefault(statement, question(statement))

    return asked


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, parents first."""
    for statement in block:
        yield statement
        if statement.BLOCKS:
            yield from _inside(statement)


@remembered
def _inside(statement: Statement) -> list[Statement]:
    return list(walk([*chain.from_iterable(statement.blocks), *statement.partials]))


def rewritable(block: Iterable[Statement]) -> Iterator[Statement]:
    """As `walk`, without the paths that failed guards take and the code of partial results."""
    for statement in block:
        yield statement
        if statement.BLOCKS:
            yield from _rewritable_inside(statement)


@remembered
def _rewritable_inside(statement: Statement) -> list[Statement]:
    blocks = statement.blocks[: 1 if type(statement) is Guarded else None]
    return list(rewritable(chain.from_iterable(blocks)))


def loops(block: Iterable[Statement]) -> list[For]:
    """The loops that steps may rewrite, outermost first."""
    return [found for found in rewritable(block) if isinstance(found, For)]


def maps(block: Iterable[Statement]) -> dict[Loop, Mapped]:
    """Return each loop whose tiles run as a map, with its mark, outermost first."""
    return {x: x.mapped for x in loops(block) if isinstance(x, Loop) and x.mapped}


def nodes(block: Iterable[Statement]) -> Iterator[ast.AST]:
    return chain.from_iterable(map(_own_nodes, walk(block)))


@remembered
def _own_nodes(statement: Statement) -> list[ast.AST]:
    return [node for leaf in statement.leaves for node in ast.walk(leaf)]


def route(block: Block, wanted: Statement) -> list[tuple[Statement | None, Block]]:
    """Each block on the way to a statement, with its owner. Empty if it is not there."""
    if wanted in block:
        return [(None, block)]
    for statement in block:
        for inner in statement.blocks if statement.BLOCKS and wanted in _inside(statement) else ():
            if rest := route(inner, wanted):
                return [(None, block), (statement, inner), *rest[1:]]
    return []


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    new = {name: change(getattr(statement, name)) for name in statement.BLOCKS}
    unchanged = all(block == getattr(statement, name) for name, block in new.items())
    return statement if unchanged else replace(statement, **new)  # type: ignore[arg-type]


def transform(block: Block, change: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by what `change` makes of it, children first."""

    def inside(statement: Statement) -> Statement:
        if not statement.BLOCKS:
            return statement
        new = map_blocks(statement, lambda inner: transform(inner, change))
        if isinstance(new, Loop) and new.mapped and new.partials:
            partials = tuple(map(inside, new.partials))
            if partials != new.partials:
                return replace(new, mapped=replace(new.mapped, partials=partials))  # type: ignore[arg-type]
        return new

    return tuple(new for statement in block for new in change(inside(statement)))


def with_leaves(statement: Statement, change: Callable[[Any], Any]) -> Statement:
    """A copy with `change` applied to its own nodes, and not to those of the statements inside."""
    new: dict[str, Any] = {name: change(getattr(statement, name)) for name in statement.LEAVES}
    if isinstance(statement, Guarded):
        new["guards"] = tuple(replace(g, fails=change(g.fails)) for g in statement.guards)
    if isinstance(statement, Loop):
        new["known"] = tuple(map(change, statement.known))
        if (mark := statement.vectorized) and mark.origin:
            new["vectorized"] = replace(mark, origin=change(mark.origin))
        if statement.mapped:
            new["mapped"] = replace(statement.mapped, work=change(statement.mapped.work))
    return replace(statement, **new)


def map_leaves(block: Block, change: Callable[[ast.AST], ast.AST]) -> Block:
    """A copy of every statement, with `change` applied to its nodes."""
    return transform(block, lambda statement: [with_leaves(statement, change)])


def clone(block: Block) -> Block:
    """An equal block that shares nothing with this one. It is the only way to repeat code."""
    return map_leaves(block, syntax.clone)


def substitute(block: Block, values: Mapping[str, ast.expr]) -> Block:
    """A clone, with expressions in place of local variables."""
    return map_leaves(block, lambda leaf: syntax.clone(syntax.substitute(leaf, values)))


def rewrite(block: Block, change: Callable[[ast.AST], ast.AST | None]) -> Block:
    return map_leaves(block, lambda leaf: syntax.rewrite(leaf, change))


def replaced(block: Block, old: Sequence[Statement], new: Block) -> Block:
    """`block` with `new` in place of `old`. Only the statements around them change identity."""
    if old[0] in block:
        at = block.index(old[0])
        return block[:at] + new + block[at + len(old) :]
    return tuple(
        map_blocks(item, lambda inner: replaced(inner, old, new))
        if item.BLOCKS and old[0] in _inside(item)
        else item
        for item in block
    )


def without_comments(block: Block) -> Block:
    """A clone, for a copy that stands after the one which has the comments."""
    return transform(clone(block), lambda statement: [replace(statement, comments=(), trailing="")])


def in_place_of(old: Statement, new: Sequence[Statement]) -> Block:
    """`new`, with the comments that stood above `old` at its top, and on `old`'s line."""
    placed = [replace(item, line=item.line or old.line) for item in new]
    for at, item in enumerate(placed):
        own = () if item.comments is old.comments else item.comments
        placed[at] = replace(item, comments=own if at else old.comments + own)
    return tuple(placed)
