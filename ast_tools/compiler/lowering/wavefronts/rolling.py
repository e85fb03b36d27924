"""This module recognizes rolling rows: two arrays that take turns as a table's last two rows.

for i in range(n):
    for j in range(m):
        row[j + 1] = f(above[j], above[j + 1], row[j])
    above, row = row, above  # or above[:] = row, or a new row each time

A move is a statement that passes a row on. In the wavefront, the cells update one array in place,
which is called the line. The moves still run, as do the statements that set the rows' edges. The
last two rows run as written, and so fill both arrays again.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, at_most, less
from ast_tools.compiler.analysis.ranges.integers import evaluate
from ast_tools.compiler.edits import forwarding
from ast_tools.compiler.edits.forwarding import Stream
from ast_tools.compiler.ir import syntax

_ALLOCATORS = (np.empty, np.zeros, np.ones, np.full, np.empty_like, np.zeros_like, np.full_like)


@dataclass(frozen=True)
class Move:
    """A "bind" is `a = b`, a "new" is `a = b.copy()` or an allocation, a "fill" is `a[:] = b`."""

    kind: Literal["bind", "new", "fill"]
    target: str
    source: str | None  # the name whose buffer is bound, or whose contents are copied


@dataclass(frozen=True)
class RollingPair:
    above: ast.Name
    row: Stream
    latest: ast.Name  # whichever of the two holds the newest row when an iteration starts
    low: Affine  # The cells write the elements in range(low, high).
    high: Affine
    moves: frozenset[ir.Statement]
    names: frozenset[str]  # both rows, and any temporary that a swap passes through
    fails: Condition  # true if the line cannot stand for both rows


class _Buffers:
    """Tracks two buffers through moves. Each is identified by the name that it had at first."""

    def __init__(self, pair: tuple[str, str]) -> None:
        self.holds: dict[str, object] = {name: name for name in pair}
        self.contents: dict[object, str | None] = {name: name for name in pair}

    def run(self, block: ir.Block) -> _Buffers:
        for statement in block:
            before = dict(self.holds)
            for move in moves_in(statement):
                source = before.get(move.source or "")
                if move.kind != "fill":
                    self.holds[move.target] = source if move.kind == "bind" else object()
                if move.kind != "bind" and (buffer := self.holds.get(move.target)):
                    self.contents[buffer] = self.contents.get(source)
        return self

    def content(self, name: str) -> str | None:
        return self.contents.get(self.holds[name])


def moves_in(statement: ir.Statement) -> list[Move]:
    """Return the statement's moves, or nothing if it does anything else too."""
    found: list[Move | None] = []
    if isinstance(statement, ir.Loop) and statement.stride == 1 and not statement.orelse:
        for target, value in updates.assignments(statement.body) or ():
            into, source = (_row_indexed_by(side, statement.variable) for side in (target, value))
            found.append(Move("fill", into, source) if into and source else None)
    elif isinstance(statement, ir.Simple) and isinstance(statement.node, ast.Expr):
        call = statement.node.value
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "fill":
            found.append(_match_move(call.func.value, call.args[0], True))  # type: ignore[attr-defined]
    else:
        for target, value in updates.assignments((statement,)) or ():
            found.append(_match_move(target, value, isinstance(target, ast.Subscript)))
    return [] if None in found else [move for move in found if move]


def _match_move(target: ast.expr, value: ast.expr, in_place: bool) -> Move | None:
    name, source, type_ = _row_name(target), _row_name(value), syntax.type_of(value)
    if isinstance(target, ast.Name) and not in_place:
        name = target.id if type_ and type_.ndim == 1 else None
    plain = all(flow.is_shape(n.value) for n in ast.walk(value) if isinstance(n, ast.Subscript))
    if name is None:
        return None
    if in_place:
        return Move("fill", name, source) if source or plain and type_ and type_.is_number else None
    if isinstance(value, ast.Call) and getattr(value.func, "attr", "") == "copy":
        copied = _row_name(value.args[0] if value.args else value.func.value)  # type: ignore[attr-defined]
        return Move("new", name, copied) if copied else None
    if isinstance(value, ast.Call) and any(syntax.bound_to(value.func) is f for f in _ALLOCATORS):
        return Move("new", name, None) if plain else None
    return Move("bind", name, source) if source else None


def _row_name(node: ast.AST) -> str | None:
    """Return the name in `a` or `a[:]`, if it is a local array of one dimension."""
    if isinstance(node, ast.Subscript) and syntax.key(node.slice) == ":":
        node = node.value
    type_ = syntax.type_of(node)
    is_row = isinstance(node, ast.Name) and syntax.is_local(node) and type_ and type_.ndim == 1
    return syntax.key(node) if is_row else None


def _row_indexed_by(node: ast.expr, index: str) -> str | None:
    there = isinstance(node, ast.Subscript) and syntax.key(node.slice) == index
    return _row_name(node.value) if there else None  # type: ignore[attr-defined]


def find_swapped(rows: ir.Loop) -> dict[str, ast.Name]:
    """Return the rows that only swap buffers among themselves, so equal lengths stay equal."""
    uses = {n.id: n for n in ir.nodes(rows.body) if isinstance(n, ast.Name) and _row_name(n)}
    names = uses.keys() & flow.assigned(rows.body)
    for statement in (s for s in rows.body if names & flow.assigned([s])):
        moves = moves_in(statement)
        if not moves or any(move.kind != "bind" or move.source not in names for move in moves):
            return {}
    return {name: uses[name] for name in sorted(names & flow.upward_exposed(rows.body))}


def find_pairs(
    rows: ir.Loop, head: ir.Block, columns: ir.Loop, tail: ir.Block, streams: Sequence[Stream]
) -> list[RollingPair] | None:
    """Return the nest's rolling rows, or None if rows move in a way that is not understood."""
    read = {n.id: n for n in ir.nodes(columns.body) if isinstance(n, ast.Name) and _row_name(n)}
    found = []
    for row in (stream for stream in streams if stream.array.id in read):
        for above in read.values():
            pair = above.id, row.array.id
            if above.id != pair[1] and _Buffers(pair).run(tail + head).content(pair[0]) == pair[1]:
                found.append(_match_pair(rows, head, columns, tail, above, row))
    names = {name for rolling in found if rolling for name in rolling.names}
    for move in (m for x in found if x for statement in x.moves for m in moves_in(statement)):
        if not {move.target, move.source or move.target} <= names:
            return None
    usable = [rolling for rolling in found if rolling]
    members = [name for x in usable for name in (x.above.id, x.row.array.id)]
    return usable if len(usable) == len(found) and len({*members}) == len(members) else None


def _match_pair(
    rows: ir.Loop, head: ir.Block, columns: ir.Loop, tail: ir.Block, above: ast.Name, row: Stream
) -> RollingPair | None:
    pair = above.id, row.array.id
    types = {syntax.type_of(array).element for array in (above, row.array)}  # type: ignore[union-attr]
    turn, first = _Buffers(pair).run(tail + head), _Buffers(pair).run(head)
    latest, target = first.content(pair[0]), first.holds[pair[1]]
    slope = row.index[0].slope(next(evaluate(columns.index).symbols()))
    if len(types) > 1 or turn.holds[pair[1]] in (None, turn.holds[pair[0]]) or latest is None:
        return None
    # A buffer that the caller can see must still be in use when the last rows fill it.
    later = first.run((tail + head) * 3).holds
    if target in pair and target not in (later[pair[0]], later[pair[1]]) or slope not in (1, -1):
        return None
    if rows.variable in syntax.names_read(row.index[0].node()):
        return None
    names, moves = {*pair}, set[ir.Statement]()
    for statement in (*head, *tail) * 2:  # A second pass sees names that the first one added.
        own = [m for m in moves_in(statement) if {m.target, m.source} & names]
        names |= {move.target for move in own if move.kind == "bind"}
        if any(move.target not in names for move in own):
            return None
        if own:
            moves.add(statement)
    edges = [statement for statement in (*head, *tail) if statement not in moves]
    if (names - {*pair}) & (flow.upward_exposed(rows.body) | flow.read([*edges, columns])):
        return None
    ends = (evaluate(columns.start), evaluate(columns.stop) - 1)
    low, high = [forwarding.index_at(row.index, columns, end)[0] for end in ends][:: slope or 1]
    fails = less(low, 0)
    for place in _indices_used(tuple(edges), pair, flow.assigned([rows])):
        if place is None:
            return None
        fails |= less(place, 0) | at_most(low, place) & at_most(place, high)
    for copy in (statement for statement in moves if isinstance(statement, ir.Loop)):
        start, stop = (evaluate(end, flow.assigned([rows])) for end in copy.bounds[:2])
        if start.is_opaque or stop.is_opaque:
            return None
        fails |= less(start, 0) | less(low, start) | at_most(stop, high)
    holder = above if latest == above.id else row.array
    return RollingPair(above, row, holder, low, high + 1, frozenset(moves), frozenset(names), fails)


def _indices_used(
    block: ir.Block, arrays: Sequence[str], changed: set[str]
) -> Iterator[Affine | None]:
    """Yield the index of each use of these arrays, or None for a use that is no fixed element."""
    measured = forwarding.shape_uses(block)
    elements = {node.value: node for node in ir.nodes(block) if isinstance(node, ast.Subscript)}
    for name in arrays:
        for use in (use for use in scalars.mentions(block, name) if use not in measured):
            index = forwarding.element_index(elements.get(use, use), name, changed)
            yield index[0] if index and not index[0].is_opaque else None
