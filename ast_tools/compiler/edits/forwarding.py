"""Store-to-load forwarding carries a value between iterations in a variable, and not an array.

for i in range(1, n):                   out_last = out[0] if len(out) > 0 else 0.0
    out[i] = out[i - 1] + x[i]    ->    for i in range(1, n):
                                            out_last = out_last + x[i]
                                            out[i] = out_last
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    at_most,
    every,
    less,
)
from ast_tools.compiler.edits import copies, guarding
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.ir.typing import operator_type

Index = tuple[Affine, ...]


@dataclass(frozen=True)
class Stream:
    """An array that a loop's body stores into at a single index, which moves with the loop."""

    array: ast.Name
    index: Index
    changed: frozenset[str]  # the variables that make an index unknown

    @property
    def type(self) -> Type:
        type_ = syntax.type_of(self.array)
        assert type_ is not None
        return type_.element

    def index_of(self, node: ast.AST, array: str = "") -> Index | None:
        """Return the node's index, if it is an element of `array` (by default, the stream's)."""
        return element_index(node, array or self.array.id, self.changed)


def element_index(node: ast.AST, array: str, changed: Collection[str]) -> Index | None:
    if not isinstance(node, ast.Subscript) or getattr(node.value, "id", None) != array:
        return None
    type_, parts = syntax.type_of(node.value), syntax.indices(node)
    if not type_ or type_.kind != "array" or type_.packed or not type_.element.is_number:
        return None
    if len(parts) != type_.ndim or not all(map(integers.is_integer, parts)):
        return None
    return tuple(integers.evaluate(part, changed) for part in parts)


def index_at(index: Index, loop: ir.Loop, value: Affine) -> Index:
    """Return the index in the iteration where the loop's variable has this value."""
    own = next(integers.evaluate(loop.index).symbols())
    return tuple(part.substitute(lambda s: value if s == own else s) for part in index)


def previous_index(index: Index, loop: ir.Loop) -> Index:
    return index_at(index, loop, integers.evaluate(loop.index) - (loop.stride or 0))


def element(array: ast.expr, index: Index) -> ast.expr:
    return syntax.element(syntax.as_load(syntax.clone(array)), *(part.node() for part in index))


def in_bounds(array: ast.expr, index: Index) -> Condition:
    lengths = (integers.extent(array, axis) for axis in range(len(index)))
    return every(
        (TRUE if part.value is not None and part.value >= 0 else at_most(-n, part)) & less(part, n)
        for part, n in zip(index, lengths, strict=True)
    )


def preload(variable: ast.Name, array: ast.expr, index: Index) -> ir.Statement:
    """Load an element before the loop, or zero if it does not exist: the loop might not read it."""
    type_ = syntax.type_of(variable)
    assert type_ is not None
    test, zero = in_bounds(array, index).node(), syntax.typed_literal(0, type_)
    return ir.assign(variable, syntax.with_type(ast.IfExp(test, element(array, index), zero)))


def shape_uses(block: ir.Block) -> set[ast.AST]:
    """Return the mentions of arrays that read only their shape or dtype."""
    nodes = list(ir.nodes(block))
    found: set[ast.AST] = {
        n.args[0] for n in nodes if isinstance(n, ast.Call) and syntax.is_call_to(n, len)
    }
    sizes = ("shape", "size", "dtype")
    return found | {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in sizes}


def find_streams(loop: ir.Loop, changed: Collection[str]) -> Iterator[Stream]:
    """Yield the loop's streams. `changed` holds the variables the nest assigns, indices aside."""
    stores = [
        node
        for node in ir.nodes(loop.body)
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    ]
    arrays = {n.value.id: n.value for n in stores if type(n.value) is ast.Name}
    own = next(integers.evaluate(loop.index).symbols())
    for name, array in arrays.items():
        places = {element_index(n, name, changed) for n in stores if syntax.is_same(n.value, array)}
        index = places.pop()
        if places or index is None or any(part.is_opaque for part in index):
            continue
        slopes = [part.slope(own) for part in index]
        seen = shape_uses(loop.body) | {
            node.value
            for node in ir.nodes(loop.body)
            if isinstance(node, ast.Subscript) and element_index(node, name, changed)
        }
        plain = syntax.is_local(array) and seen >= {*scalars.mentions(loop.body, name)}
        if loop.stride and plain and None not in slopes and any(slopes):
            if name not in flow.assigned(loop.body):
                yield Stream(array, index, frozenset(changed))


class CannotForward(Exception):
    """The stores are not of a form that can be forwarded."""


class Forwarder:
    """This class rewrites a loop's body so that `last` holds the stream's latest element."""

    def __init__(self, stream: Stream, loop: ir.Loop, names: Names) -> None:
        self.stream, self.previous_index = stream, previous_index(stream.index, loop)
        self.last, self.before = (
            syntax.name(names.new(f"{stream.array.id}_{role}"), stream.type)
            for role in ("last", "before")
        )
        self.reads_previous = False  # the body reads the previous iteration's element
        self.reads_previous_late = False  # the body does so after storing its own element
        self.reads_own = False  # the body reads back what it has just stored
        self.skips_stores = False  # some iterations store nothing

    def body(self, block: ir.Block) -> ir.Block:
        plain = copies.eliminate_continue(block)
        if plain is None:
            raise CannotForward
        new = self.rewrite_block(plain, False)[0]
        return (ir.assign(self.before, self.last), *new) if self.reads_previous_late else new

    def rewrite_block(self, block: ir.Block, stored: bool) -> tuple[ir.Block, bool]:
        """Rewrite a block. `stored` tracks whether this iteration has stored its element yet."""
        result: list[ir.Statement] = []
        for statement in block:
            if not any(map(self.is_store, ir.nodes([statement]))):
                result += ir.map_leaves((statement,), lambda leaf, s=stored: self.read(leaf, s))  # type: ignore[misc]
            elif isinstance(statement, ir.If):
                statement, stored = self.rewrite_branch(statement, stored)
                result.append(statement)
            else:
                result += ir.inherit_comments(statement, self.rewrite_store(statement, stored))
                stored = True
        return tuple(result), stored

    def is_store(self, node: ast.AST) -> bool:
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        return is_target and bool(self.stream.index_of(node))

    def rewrite_branch(self, branch: ir.If, stored: bool) -> tuple[ir.If, bool]:
        arms = []
        for arm in branch.blocks:
            new, done = self.rewrite_block(arm, stored)
            if not done and not flow.always_exits(arm):
                self.skips_stores = True
                new += (ir.assign(self.last, element(self.stream.array, self.stream.index)),)
            arms.append(new)
        test = self.read(branch.test, stored)
        return replace(branch, test=test, body=arms[0], orelse=arms[1]), True

    def rewrite_store(self, statement: ir.Statement, stored: bool) -> ir.Block:
        node = statement.leaves[0] if isinstance(statement, ir.Simple) else None
        pairs = updates.assignments((statement,)) or []
        if isinstance(node, ast.AugAssign) and (operand := syntax.type_of(node.value)):
            old = syntax.copy_with(syntax.as_load(node.target), type=self.stream.type)
            type_ = operator_type(node.op, self.stream.type, operand)
            pairs = [
                (node.target, syntax.copy_with(ast.BinOp(old, node.op, node.value), type=type_))
            ]
        if len(pairs) != 1 or not self.is_store(pairs[0][0]) or not syntax.type_of(pairs[0][1]):
            raise CannotForward
        value = _convert_arms(self.read(pairs[0][1], stored), self.stream.type)
        keep = () if syntax.is_same(value, self.last) else (ir.assign(self.last, value),)
        store = ir.assign(syntax.clone(pairs[0][0]), syntax.clone(self.last))
        return (*keep, replace(store, trailing=statement.trailing))

    def read(self, leaf: ast.expr, stored: bool) -> ast.expr:
        def change(node: ast.AST) -> ast.AST | None:
            index = self.stream.index_of(node)
            if index == self.previous_index:
                self.reads_previous = True
                self.reads_previous_late |= stored
                return syntax.clone(self.before if stored else self.last)
            if index == self.stream.index and stored:
                self.reads_own = True
                return syntax.clone(self.last)
            return None

        return syntax.rewrite(leaf, change)


def _convert_arms(value: ast.expr, type_: Type) -> ast.expr:
    """Convert a value as a store would, arm by arm so that each arm still shows its update."""
    whole = syntax.type_of(value)
    if isinstance(value, ast.IfExp) and whole and whole.is_number:
        exact = whole.kind == "int" and type_.is_integer
        first, second = (
            _convert_arms(arm if exact else syntax.convert(arm, whole), type_)
            for arm in (value.body, value.orelse)
        )
        return syntax.copy_with(value, body=first, orelse=second, type=type_)
    return syntax.convert(value, type_)


def forward_stores(
    function: ir.Function, loop: ir.Loop, within: bool = False
) -> tuple[ir.Function, ir.Loop, dict[str, str]] | None:
    """Forward each iteration's stores to the next one's loads, or return None if there are none.

    Return the function, the new loop, and each array's variable. With `within`, also forward a
    store to later loads in the same iteration, in arrays that carry nothing between iterations.
    """
    if function.options.boundscheck or any(isinstance(s, ir.Guarded) for s in ir.walk(loop.body)):
        return None
    names, body, forwarders = Names.at(function, loop), loop.body, dict[str, Forwarder]()
    for stream in find_streams(loop, flow.assigned(loop.body)):
        forwarder = Forwarder(stream, loop, names)
        try:
            new = forwarder.body(body)
        except CannotForward:
            continue
        if (
            forwarder.reads_previous
            or within
            and forwarder.reads_own
            and not forwarder.skips_stores
        ):
            body, forwarders[stream.array.id] = new, forwarder
    if not forwarders or (guards := _find_guards(Nest(function, [loop]), forwarders)) is None:
        return None
    start = integers.evaluate(loop.start)
    loads = [
        preload(x.last, x.stream.array, index_at(x.previous_index, loop, start))
        for x in forwarders.values()
        if x.reads_previous
    ]
    placed = ir.clone(ir.inherit_comments(loop, [*loads, replace(loop, body=body)]))
    assert isinstance(placed[-1], ir.Loop)
    function = guarding.add_guards(function, [loop], guards).replace_statements([loop], placed)
    return function, placed[-1], {array: x.last.id for array, x in forwarders.items()}


def _find_guards(nest: Nest, forwarders: dict[str, Forwarder]) -> list[ir.Guard] | None:
    """Return the guards under which nothing else writes a forwarded element, or else None."""

    def disturbs(first: Access, second: Access) -> Condition:
        both_write = first.writes and second.writes
        return TRUE if both_write and {first.base.name, second.base.name} & {*forwarders} else FALSE

    if nest.effects.obstacles or nest.effects.waits:
        return None
    guards = list(nest.alias_guards(disturbs, apart=nest.by_base))
    for base, accesses in nest.by_base.items():
        if (forwarder := forwarders.get(base.name)) is None:
            continue
        for access in accesses:
            fails = FALSE
            if access.writes and forwarder.skips_stores:
                fails = nest.out_of_bounds(access, access.levels[0].domain)
            for axis in range(base.rank) if forwarder.reads_previous_late else ():
                fails |= nest.negative_index(access, axis)
            if fails == TRUE:
                return None
            if fails != FALSE:
                reason = f"an index of `{base.name}` wraps round or is too large"
                guards.append(ir.Guard(fails.node(), reason))
    return guards
