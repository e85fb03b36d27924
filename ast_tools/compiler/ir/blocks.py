"""This module walks blocks of IR statements, and makes changed copies of them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, repeat
from typing import Any, TypeVar

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.statements import Block, For, Guarded, Loop, Mapped, Statement

T = TypeVar("T")


class _CachedQuery:
    """An attribute of statements that is computed at its first use, as by `cached_property`."""

    def __init__(self, name: str, query: Callable[[Statement], object]) -> None:
        self.name, self.query = name, query

    def __get__(self, statement: Statement | None, owner: type) -> object:
        if statement is None:
            return self
        return statement.__dict__.setdefault(self.name, self.query(statement))


def cache_per_statement(query: Callable[[Statement], T]) -> Callable[[Statement], T]:
    """Cache a query in each statement, since most statements survive a stage unchanged.

    The answer is an attribute, so mapping the query over a long block runs no Python code.
    """
    name = f"{query.__module__}.{query.__name__}".replace(".", "_")
    setattr(Statement, name, _CachedQuery(name, query))
    return operator.attrgetter(name)


def clear_cache(statement: Statement) -> None:
    """Discard the statement's cached queries, because its nodes have been given types."""
    for name in statement.__dict__.keys() - statement.__dataclass_fields__.keys():
        del statement.__dict__[name]


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Return every statement at any depth, parents first."""
    found = []
    for statement in block:
        found.append(statement)
        if statement.BLOCKS:
            found += _descendants(statement)
    return iter(found)


@cache_per_statement
def _descendants(statement: Statement) -> list[Statement]:
    return list(walk(statement.children))


def walk_rewritable(block: Iterable[Statement]) -> Iterator[Statement]:
    """Walk a block, skipping the fallbacks of guards and the code of partial results."""
    found = []
    for statement in block:
        found.append(statement)
        if statement.BLOCKS:
            found += _rewritable_descendants(statement)
    return iter(found)


@cache_per_statement
def _rewritable_descendants(statement: Statement) -> list[Statement]:
    return list(walk_rewritable(chain.from_iterable(rewritable_blocks(statement))))


def rewritable_blocks(statement: Statement) -> list[Block]:
    """Return a statement's blocks, except the fallback that runs when a guard fails."""
    return [statement.body] if isinstance(statement, Guarded) else statement.blocks


def loops(block: Iterable[Statement]) -> list[For]:
    """Return the loops that steps may rewrite, outermost first."""
    return list(chain.from_iterable(map(_loops, block)))


@cache_per_statement
def _loops(statement: Statement) -> list[For]:
    inner = loops(chain.from_iterable(rewritable_blocks(statement)))
    return [statement, *inner] if isinstance(statement, For) else inner


def maps(block: Iterable[Statement]) -> dict[Loop, Mapped]:
    """Return each mapped loop with its `Mapped` mark, outermost first."""
    return {x: x.mapped for x in loops(block) if isinstance(x, Loop) and x.mapped}


def nodes(block: Iterable[Statement]) -> Iterator[ast.AST]:
    return chain.from_iterable(map(_own_nodes, walk(block)))


@cache_per_statement
def _own_nodes(statement: Statement) -> list[ast.AST]:
    return [node for leaf in statement.leaves for node in syntax.walk(leaf)]


def path_to(block: Block, wanted: Statement) -> list[tuple[Statement | None, Block]]:
    """Return each block around a statement with its owner, outermost first, or [] if absent."""
    if wanted in block:
        return [(None, block)]
    if holder := _find_holder(block, wanted):
        for inner in holder.blocks:
            if rest := path_to(inner, wanted):
                return [(None, block), (holder, inner), *rest[1:]]
    return []


def _find_holder(block: Block, wanted: Statement) -> Statement | None:
    """Return the member of the block that has the wanted statement inside it."""
    holds = map(operator.contains, map(_descendants, block), repeat(wanted))
    return next(compress(block, holds), None)


def _with_fields(statement: Statement, fields: dict[str, Any]) -> Statement:
    """Return what `dataclasses.replace` would, in a quarter of its time."""
    copy, state = object.__new__(type(statement)), statement.__dict__
    copy.__dict__.update(
        {name: state[name] for name in statement.__dataclass_fields__ if name in state}, **fields
    )
    return copy


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    new = {}
    for name in statement.BLOCKS:
        old = getattr(statement, name)
        if (block := change(old)) != old:
            new[name] = block
    return _with_fields(statement, new) if new else statement


def transform(
    block: Block,
    change: Callable[[Statement], Iterable[Statement]],
    skipped: Container[Statement] = (),
) -> Block:
    """Replace each statement by the statements that `change` returns for it, children first.

    A statement in `skipped` stays as it is, with all that it holds.
    """
    result: list[Statement] = []
    for statement in block:
        if statement in skipped:
            result.append(statement)
            continue
        if statement.BLOCKS:
            statement = _transform_children(statement, lambda x: transform(x, change, skipped))
        result += change(statement)
    return tuple(result)


def _transform_children(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    new = map_blocks(statement, change)
    if isinstance(new, Loop) and new.mapped and new.partials:
        partials = tuple(map_blocks(partial, change) for partial in new.partials)
        if partials != new.partials:
            return replace(new, mapped=replace(new.mapped, partials=partials))  # type: ignore[arg-type]
    return new


def map_own_leaves(statement: Statement, change: Callable[[Any], Any]) -> Statement:
    """Copy a statement with `change` applied to its own nodes, but not to nested statements."""
    new: dict[str, Any] = {name: change(getattr(statement, name)) for name in statement.LEAVES}
    if isinstance(statement, Guarded):
        new["guards"] = tuple(replace(g, fails=change(g.fails)) for g in statement.guards)
    if isinstance(statement, Loop):
        new["facts"] = tuple(map(change, statement.facts))
        if (mark := statement.vectorized) and mark.origin:
            new["vectorized"] = replace(mark, origin=change(mark.origin))
        if statement.mapped:
            new["mapped"] = replace(statement.mapped, work=change(statement.mapped.work))
    return _with_fields(statement, new)


def map_leaves(block: Block, change: Callable[[ast.AST], ast.AST]) -> Block:
    """Copy every statement, with `change` applied to its `ast` nodes."""
    return transform(block, lambda statement: [map_own_leaves(statement, change)])


def clone(block: Block) -> Block:
    """Return a deep copy. No node may appear twice in the IR, so repeated code must be cloned."""
    return map_leaves(block, syntax.clone)


def substitute(block: Block, values: Mapping[str, ast.expr]) -> Block:
    """Return a clone with expressions in place of local variables."""
    return map_leaves(block, lambda leaf: syntax.clone(syntax.substitute(leaf, values)))


def rewrite(block: Block, change: Callable[[ast.AST], ast.AST | None]) -> Block:
    return map_leaves(block, lambda leaf: syntax.rewrite(leaf, change))


def replace_statements(block: Block, old: Sequence[Statement], new: Block) -> Block:
    """Put `new` in place of the adjacent statements `old`. Only their ancestors are copied."""
    if old[0] in block:
        at = block.index(old[0])
        return block[:at] + new + block[at + len(old) :]
    if (holder := _find_holder(block, old[0])) is None:
        return block
    changed = map_blocks(holder, lambda inner: replace_statements(inner, old, new))
    return replace_statements(block, [holder], (changed,))


def clone_uncommented(block: Block) -> Block:
    """Return a clone for a second copy of some code, which should not repeat its comments."""
    return transform(clone(block), lambda statement: [replace(statement, comments=(), trailing="")])


def inherit_comments(old: Statement, new: Sequence[Statement]) -> Block:
    """Give the replacements for `old` its line, and put its comments above the first of them."""
    placed = [replace(x, line=x.line or old.line, inlined=x.inlined | old.inlined) for x in new]
    for at, item in enumerate(placed):
        own = () if item.comments is old.comments else item.comments
        placed[at] = replace(item, comments=own if at else old.comments + own)
    return tuple(placed)
