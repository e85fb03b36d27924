"""This module is the data-flow analysis of variables: definitions, uses and liveness.

It also finds the jumps out of a loop, and loop-invariant expressions. Array elements are the
subject of `dependences`.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.ir import syntax

Jump = ast.Break | ast.Continue | ast.Return | ast.Yield | ast.YieldFrom
_JUMPS = frozenset(Jump.__args__)


def is_in_place(node: ast.AST) -> bool:
    """Return whether this is a `+=` that mutates an array or list, and rebinds nothing."""
    type_ = syntax.type_of(node.target) if isinstance(node, ast.AugAssign) else None
    return type_ is not None and not type_.is_immutable


def rebound_names(leaf: ast.AST) -> Iterator[str]:
    """Yield the variables that a node rebinds. An in-place `+=` on an array does not count."""
    return syntax.assigned_names(
        leaf.value if isinstance(leaf, ast.AugAssign) and is_in_place(leaf) else leaf
    )


def assigned(block: Iterable[ir.Statement]) -> set[str]:
    return set().union(*map(_assigned, block))


def assigning(block: ir.Block, name: str) -> list[ir.Statement]:
    """Return the members of the block that may assign the variable, at any depth."""
    return [s for s, names in zip(block, map(_assigned, block), strict=True) if name in names]


@ir.cache_per_statement
def _assigned(statement: ir.Statement) -> frozenset[str]:
    own = frozenset(name for leaf in statement.leaves for name in rebound_names(leaf))
    return own.union(*map(_assigned, statement.children))


def read(block: Iterable[ir.Statement]) -> set[str]:
    return set().union(*map(_read, block))


@ir.cache_per_statement
def _read(statement: ir.Statement) -> set[str]:
    own = syntax.names_read(*statement.leaves)
    return own.union(*map(_read, statement.children))


def upward_exposed(block: Sequence[ir.Statement]) -> set[str]:
    """Return the variables that the block may read before it assigns them."""
    return set(_live_in(block, _Exits()))


def loop_carried(loop: ir.For | ir.While) -> set[str]:
    """Return the variables through which a value may pass to a later iteration."""
    targets = (
        set(syntax.assigned_names(loop.target)) if isinstance(loop, ir.Loop | ir.ForEach) else set()
    )
    return (upward_exposed(loop.body) - targets) & assigned(loop.body)


def assigned_first(block: Sequence[ir.Statement]) -> set[str]:
    """Return the variables that every path through a loop's body assigns before reading them."""
    every = frozenset(assigned(block))
    return set(every - _live_in(block, _Exits(every, every, every)))


def descend(
    function: ir.Function, statement: ir.Statement
) -> Iterator[tuple[ir.Block, ir.Statement, ir.Block]]:
    """Yield `(block, owner, inner)` for each block around a statement, outermost first.

    `owner` is the member of `block` that is or holds the statement, in its own block `inner`.
    """
    path = ir.path_to(function.body, statement)
    for (_, block), (owner, inner) in zip(path, [*path[1:], (statement, ())], strict=True):
        assert owner is not None
        yield block, owner, inner


def live_after(function: ir.Function, statement: ir.Statement) -> set[str]:
    """Return the variables whose value may be read after this statement."""
    exits = _Exits()
    for block, owner, inner in descend(function, statement):
        after = _live_in(block[block.index(owner) + 1 :], exits)
        exits = _Exits(after, exits.broken, exits.continued)
        if isinstance(owner, ir.For | ir.While) and inner and inner is owner.body:
            again = _live_at_header(owner, exits)
            exits = _Exits(again, after, again)
    # A closure may read its variables whenever it is called.
    return set(exits.ended).union(*map(_captured, function.body))


@ir.cache_per_statement
def _captured(statement: ir.Statement) -> set[str]:
    nodes = (node for leaf in statement.leaves for node in syntax.walk(leaf))
    own = syntax.names_read(*(node for node in nodes if type(node) in syntax.FUNCTIONS))
    return own.union(*map(_captured, statement.children))


class Liveness(NamedTuple):
    """For each statement of a block, at any depth, the variables live before it and after it."""

    before: dict[ir.Statement, frozenset[str]]
    after: dict[ir.Statement, frozenset[str]]


def liveness(block: ir.Block, live_out: Iterable[str] = ()) -> Liveness:
    """Analyse a function's or a loop's body. `live_out` is read however the block ends."""
    found = Liveness({}, {})

    def visit(statements: ir.Block, exits: _Exits) -> None:
        for statement in reversed(statements):
            found.after[statement], inside = exits.ended, exits
            if isinstance(statement, ir.For | ir.While):
                again = _live_at_header(statement, exits)
                inside = _Exits(again, exits.ended, again)
            for at, inner in enumerate(statement.blocks):
                visit(inner, exits if at else inside)
            found.before[statement] = _live_in((statement,), exits)
            exits = exits._replace(ended=found.before[statement])

    live = frozenset(live_out)
    visit(block, _Exits(live, live, live))
    return found


def live_outside(function: ir.Function, loop: ir.For) -> set[str]:
    """Return the variables live after a loop, ignoring reads by a later run of its own body."""
    placeholder = ir.Simple(ast.Pass())
    headers = syntax.names_read(*loop.leaves) | upward_exposed(loop.orelse)
    return live_after(function.replace_statements([loop], [placeholder]), placeholder) | headers


def jumps(block: Iterable[ir.Statement], outermost: bool = True) -> Iterator[Jump]:
    """Return the jumps out of a loop's body. An inner loop's `break` or `continue` is not one."""
    found = (jump for statement in block for jump in _jumps_from(statement))
    return found if outermost else (x for x in found if not isinstance(x, ast.Break | ast.Continue))


@ir.cache_per_statement
def _jumps_from(statement: ir.Statement) -> list[Jump]:
    found: list[Jump] = []
    if not _JUMPS.isdisjoint(map(type, ir.nodes([statement]))):
        found += (jump for leaf in statement.leaves for jump in _jumps_in(leaf, True))
        for inner in statement.blocks:
            nested = isinstance(statement, ir.For | ir.While) and inner is statement.body
            found += jumps(inner, not nested)
    return found


def _jumps_in(node: ast.AST, outermost: bool) -> Iterator[Jump]:
    if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
        yield node
    elif isinstance(node, ast.Break | ast.Continue):
        if outermost:
            yield node
    elif not isinstance(node, (*syntax.FUNCTIONS, ast.ClassDef)):
        looping = node.body if isinstance(node, ast.For | ast.AsyncFor | ast.While) else []
        for child in syntax.children(node):
            yield from _jumps_in(child, outermost and child not in looping)


def always_exits(block: Sequence[ir.Statement]) -> bool:
    """Return whether every path through the block ends in a jump or a `raise`."""
    last = block[-1] if block else None
    if isinstance(last, ir.If):
        return always_exits(last.body) and always_exits(last.orelse)
    ends = (ast.Break, ast.Continue, ast.Return, ast.Raise)
    return isinstance(last, ir.Simple) and isinstance(last.node, ends)


def is_shape(node: ast.expr) -> bool:
    """Return whether this is an array's `shape`, not a field. If untyped, it must be generated."""
    if not isinstance(node, ast.Attribute) or node.attr != "shape":
        return False
    owner = syntax.type_of(node.value)
    return owner.kind == "array" if owner else not syntax.info(node).source


def is_invariant(node: ast.expr, changed: Collection[str]) -> bool:
    """Return whether an expression is cheap, cannot raise, and reads nothing in `changed`."""
    if syntax.is_bound(node) or isinstance(node, ast.Constant):
        return True
    if isinstance(node, ast.Name):
        return node.id not in changed
    owner = syntax.type_of(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else None
    if isinstance(node, ast.Attribute):
        measures = owner and owner.kind == "array" and node.attr in ("shape", "size", "ndim")
        fixed = measures or owner and owner.kind == "tuple"
        return bool(fixed) and is_invariant(node.value, changed)
    if isinstance(node, ast.Subscript):
        fixed = is_shape(node.value) or owner and owner.kind == "tuple"
        constant = syntax.integer_of(node.slice) is not None
        return bool(fixed) and constant and is_invariant(node.value, changed)
    if isinstance(node, ast.Call) and syntax.is_call_to(node, len):
        kind = getattr(syntax.type_of(node.args[0]), "kind", "")
        return kind in ("array", "tuple") and is_invariant(node.args[0], changed)
    if isinstance(node, ast.Call) and syntax.is_call_to(node, min, max, abs, int, np.int64):
        parts = node.args
    elif isinstance(node, ast.UnaryOp):
        parts = [node.operand]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
        parts = [node.left, node.right]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod | ast.RShift):
        parts = [node.left]
        if (syntax.integer_of(node.right) or 0) <= 0:
            return False
    else:
        return False
    are_numbers = all(type_.is_number for type_ in map(syntax.type_of, parts) if type_)
    return are_numbers and all(is_invariant(part, changed) for part in parts)


class _Exits(NamedTuple):
    """The variables that are live where a block ends, breaks or continues."""

    ended: frozenset[str] = frozenset()
    broken: frozenset[str] = frozenset()
    continued: frozenset[str] = frozenset()


@ir.cache_per_statement
def _liveness_cache(statement: ir.Statement) -> dict[_Exits, frozenset[str]]:
    return {}


def _live_in(block: Sequence[ir.Statement], exits: _Exits) -> frozenset[str]:
    live = exits.ended
    for statement in reversed(block):
        known = _liveness_cache(statement)
        if (after := _Exits(live, exits.broken, exits.continued)) not in known:
            known[after] = _live_before(statement, after)
        live = known[after]
    return live


def _live_before(statement: ir.Statement, exits: _Exits) -> frozenset[str]:
    if isinstance(statement, ir.Simple):
        live = _live_after_simple(statement.node, exits)
    elif isinstance(statement, ir.Loop) and is_never_empty(statement):
        done = _live_in(statement.orelse, exits)
        live = _live_in(statement.body, _Exits(done, exits.ended, done)) - {statement.variable}
    elif isinstance(statement, ir.For | ir.While):
        live = _live_at_header(statement, exits)
    else:
        live = frozenset().union(*(_live_in(inner, exits) for inner in statement.blocks))
    if isinstance(statement, ir.Simple | ir.If):
        live -= _always_assigned(statement.leaves[0])
    if isinstance(statement, ir.Loop) and (mark := statement.mapped):
        partials = [partial.setup + partial.closing + partial.finish for partial in mark.partials]
        needed = {mark.parts, mark.tiles, *syntax.names_read(mark.work), *read(sum(partials, ()))}
        # A variable that no part assigns keeps its value from before the loop.
        needed |= _live_in([s for partial in mark.partials for s in partial.finish], exits)
        live = live - _initialized_in_part(mark) | needed - _defined_by_map(mark)
    return live | syntax.names_read(*statement.leaves)


def _initialized_in_part(mark: ir.Mapped) -> set[str]:
    return {mark.part} | assigned([s for partial in mark.partials for s in partial.setup])


def _defined_by_map(mark: ir.Mapped) -> set[str]:
    return {mark.part} | {name for partial in mark.partials for _, name in partial.results}


def _live_at_header(loop: ir.For | ir.While, exits: _Exits) -> frozenset[str]:
    inside = _live_in(loop.body, _Exits(broken=exits.ended))
    live = _live_in(loop.orelse, exits)
    if isinstance(loop, ir.While):
        if isinstance(loop.test, ast.Constant) and loop.test.value:
            return inside
        return (live | inside) - _always_assigned(loop.test) | syntax.names_read(loop.test)
    assert isinstance(loop, ir.Loop | ir.ForEach)
    if isinstance(loop, ir.Loop) and loop.mapped:
        live |= {name for partial in loop.mapped.partials for name, _ in partial.results}
        live |= syntax.names_read(*loop.bounds)
    return live | inside - set(syntax.assigned_names(loop.target))


def is_never_empty(loop: ir.Loop) -> bool:
    start, stop = syntax.integer_of(loop.start), syntax.integer_of(loop.stop)
    if start is None or stop is None or loop.stride is None or loop.mapped:
        return False
    return (stop - start) * loop.stride > 0


def _live_after_simple(node: ast.stmt, exits: _Exits) -> frozenset[str]:
    if isinstance(node, ast.Return | ast.Raise):
        return frozenset()
    if isinstance(node, ast.Break | ast.Continue):
        return exits.broken if isinstance(node, ast.Break) else exits.continued
    if "body" in node._fields or "cases" in node._fields:  # A `with` or `match` may hold jumps.
        return exits.ended | exits.broken | exits.continued
    return exits.ended


@syntax.cache_per_tree
def _always_assigned(node: ast.AST) -> frozenset[str]:
    return frozenset(_must_assign(node) if any(syntax.assigned_names(node)) else ())


def _must_assign(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        if isinstance(node.ctx, ast.Store):
            yield node.id
    elif isinstance(node, ast.BoolOp):
        yield from _must_assign(node.values[0])
    elif isinstance(node, ast.IfExp):
        yield from _must_assign(node.test)
    elif not {"body", "cases", "generators", "annotation"} & set(node._fields):
        for child in syntax.children(node):
            yield from _must_assign(child)
