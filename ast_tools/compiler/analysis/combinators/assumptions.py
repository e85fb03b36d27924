"""Writing `prange` promises that iterations are independent. This module limits that assumption.

What analysis cannot decide is assumed, and `explain()` lists it. A dependence that is certain is a
race, and the loop then runs in order.
"""

from __future__ import annotations

import ast
import ctypes
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import RANDOM_STATE, Base
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.dependences.witness import Conflict
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.errors import DependenceError, TransformError
from ast_tools.numba_api import extending


class Race(DependenceError):
    """A `prange` loop certainly has a dependence."""


class Unprofitable(TransformError):
    """Threads would give the right answer, but more slowly than the plain loop."""


def can_observe_thread(nest: Nest) -> bool:
    """Return whether an iteration can tell which thread runs it, by its number or random state."""
    if any(access.base == RANDOM_STATE for access in nest.effects.accesses):
        return True
    calls = (x.node for x in nest.effects.obstacles if isinstance(x.node, ast.Call))
    return any(map(_may_observe_thread, (syntax.bound_to(call.func) for call in calls)))


def _may_observe_thread(callee: object) -> bool:
    """Judge a callee that was not analysed. A jitted one's machine code shows what it calls."""
    if compiled := getattr(callee, "overloads", None):
        return any(map(extending.observes_thread, compiled.values()))
    is_foreign = isinstance(callee, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    return not is_foreign and getattr(callee, "__name__", "") != "get_num_threads"


def arrays_passed_to_unknown_code(nest: Nest) -> list[Base]:
    """Return the outer arrays that only unanalysed code accesses, whole or in part."""
    outer, own = (
        flow.upward_exposed(nest.block) - flow.assigned(nest.block),
        set(ir.nodes(nest.block)),
    )
    calls = (obstacle.node for obstacle in nest.effects.obstacles if obstacle.node in own)
    found = {
        node.id: Base(node.id, node, type_)
        for call in calls
        for node in syntax.reads(call)
        if node.id in outer and (type_ := syntax.type_of(node)) and type_.kind == "array"
    }
    return [base for base in found.values() if base not in nest.by_base]


def is_decidable(guard: ir.Guard) -> bool:
    """Return False if the guard reads an opaque object, for which it always reports an overlap."""

    def is_visible(type_: Type) -> bool:
        return type_.kind != "other" and all(map(is_visible, type_.items))

    types = (syntax.type_of(node) for node in syntax.reads(guard.fails))
    return all(type_ and is_visible(objects.strip_optional(type_)) for type_ in types)


def describe_unknown_effects(nest: Nest) -> list[str]:
    """Return a sentence for each thing in the nest whose effects are not known."""
    found = [
        f"{obstacle.cause} That is taken to be safe on threads."
        for obstacle in nest.effects.obstacles
    ]
    return found + [describe_independence(base) for base in aliases.find_unguardable(nest.by_base)]


def describe_independence(base: Base) -> str:
    if base.node is None:
        return f"Iterations use {base.name} in any order, as in Numba."
    return f"Iterations are taken to touch different parts of `{base.name}`."


def has_only_known_uses(nest: Nest, base: Base, accesses: list[Access]) -> bool:
    """Return whether the array reaches no unanalysed code. Only then may a part use a copy."""
    if not nest.effects.obstacles:
        return True
    seen = {
        id(access.node.value)
        for access in accesses
        if access.is_explicit and isinstance(access.node, ast.Subscript)
    }
    seen |= {id(access.node) for access in accesses if access.fold}
    for node in ir.nodes(nest.block):
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "size"):
            seen.add(id(node.value))
        elif isinstance(node, ast.Call) and syntax.is_call_to(node, len):
            seen.add(id(node.args[0]))
    return all(id(node) in seen for node in scalars.mentions(nest.block, base.name))


def is_certain(conflict: Conflict) -> bool:
    """Return whether both sides are subscripts. A call is only assumed to touch a whole array."""
    type_ = conflict.first.base.type
    are_subscripts = all(
        isinstance(a.node, ast.Subscript) for a in (conflict.first, conflict.second)
    )
    return are_subscripts and type_ is not None and type_.kind == "array"


def neighbouring_pairs(nest: Nest, base: Base) -> list[tuple[Access, Access]]:
    """Return pairs such as `x[i]` and `x[i - 1]`, as if no test on array contents guarded them.

    A test seldom prevents a race between neighbours, though it often picks one element's writer.
    """

    def are_neighbours(first: Access, second: Access) -> bool:
        places = zip(first.index, second.index, strict=False)
        gaps = [(one.value - other.value).value for one, other in places]
        return first.direct and second.direct and None not in gaps and any(gaps)

    return [
        (replace(first, unconditional=True), replace(second, unconditional=True))
        for first, second in nest.pairs(base, base)
        if are_neighbours(first, second)
    ]


def is_numbas_reduction(loop: ir.Loop, base: Base) -> bool:
    """Return whether the loop has `total += row`, for which Numba gives each thread a copy."""
    updates = (node for node in ir.nodes(loop.body) if isinstance(node, ast.AugAssign))
    return any(getattr(update.target, "id", None) == base.name for update in updates)


def is_recurrence(loop: ir.Loop, name: str) -> bool:
    """Return whether an iteration surely reads an earlier one's value, other than in a reduction.

    A variable that is set and read only under tests may never pass from one to the next.
    """
    writers = [
        statement
        for statement in ir.walk(loop.body)
        if isinstance(statement, ir.Simple) and name in flow.assigned([statement])
    ]
    if not writers:  # It is an inner loop's index, which is carried only if that loop is empty.
        return False
    updates = [statement for statement in writers if name in flow.read([statement])]
    if all(_is_reduction_update(statement.node, name) for statement in writers):
        return len(scalars.mentions(loop.body, name)) > len(scalars.mentions(tuple(updates), name))
    if len(updates) == len(writers):
        return True
    for statement in loop.body:
        if any(name in syntax.names_read(leaf) for leaf in statement.leaves):
            return name in flow.upward_exposed([statement])
        if name in flow.assigned([statement]):
            break
    return False


def _is_reduction_update(node: ast.stmt, name: str) -> bool:
    """Match `name += x`, `name = name * x`, `name = max(name, x)` and the like."""
    value = getattr(node, "value", None)
    if value is None:
        return False
    uses = [part for part in syntax.walk(value) if isinstance(part, ast.Name) and part.id == name]
    if isinstance(node, ast.AugAssign):
        return not uses
    while isinstance(value, ast.BinOp) and isinstance(value.left, ast.BinOp):
        additive = [isinstance(x.op, ast.Add | ast.Sub) for x in (value, value.left)]
        if additive[0] != additive[1] or getattr(value.right, "id", None) == name:
            break
        value = value.left
    operands = [value.left, value.right] if isinstance(value, ast.BinOp) else []
    if isinstance(value, ast.Call) and (
        syntax.is_call_to(value, min) or syntax.is_call_to(value, max)
    ):
        operands = value.args
    return len(uses) == 1 and uses[0] in operands
