"""This module finds the arrays that may alias, and builds the guards that check at the call."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences.origins import are_distinct, is_allocated_here
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, Type
from ast_tools.host.frozen import is_copied

_CAN_HOLD_MEMORY = ("array", "jitclass", "record", "structref", "pointer", "*", "buffer")


def find_unguardable(by_base: Mapping[Base, Sequence[Access]]) -> Iterator[Base]:
    """Yield the objects that may run unknown code, or hold memory that no guard can compare."""
    outer = {base: base.type for base in by_base if base.node is not None and base.type}
    for base in by_base:
        if base.node is None and objects.is_class_instance(base.type):
            if not all(_is_plain_field(access.node) for access in by_base[base]):
                yield base
    written = {base for base in outer if any(access.writes for access in by_base[base])}
    for base, type_ in outer.items():
        holder = type_.element if type_.kind == "list" else type_
        rivals = [other for other in outer if other != base and written & {base, other}]
        twins = any(other.type == type_ for other in rivals)
        if objects.is_class_instance(holder):
            if twins or not all(_is_plain_field(access.node) for access in by_base[base]):
                yield base
        elif changes_members(base, by_base[base]) and (
            base.is_optional or not _is_comparable(holder)
        ):
            yield base
        elif rivals and not holder.is_immutable and holder.kind not in ("array", "sync"):
            lists = holder.kind == "list" and any(outer[x].kind == "list" for x in rivals)
            if twins or lists or any(word in holder.name.lower() for word in _CAN_HOLD_MEMORY):
                yield base


def _is_comparable(member: Type) -> bool:
    """Return whether a guard can tell if two list members of this type share memory."""
    return member.kind == "array" or member.kind == "list" and member.element.is_immutable


def _is_plain_field(node: ast.AST) -> bool:
    """Return whether this is an object's immutable field, and not a property or an array."""
    if not isinstance(node, ast.Attribute) or not (owner := syntax.type_of(node.value)):
        return False
    type_ = syntax.type_of(node)
    return objects.has_field(owner, node.attr) and (type_ is None or type_.is_immutable)


def changes_members(base: Base, accesses: Sequence[Access]) -> bool:
    """Return whether a list's members are mutated. If so, two items must not be one object."""
    if base.type is None or base.type.kind != "list" or base.type.element.is_immutable:
        return False

    def is_on_list(access: Access) -> bool:
        stores = isinstance(getattr(access.node, "ctx", None), ast.Store)
        if stores and isinstance(access.node, ast.Subscript):
            updated = syntax.type_of(access.node) is not None  # by `+=`, which works in place
            return syntax.type_of(access.node.value) == base.type and not updated
        return syntax.type_of(access.node) == base.type

    return any(access.writes and not is_on_list(access) for access in accesses)


def may_overlap(function: ir.Function, one: Base, other: Base) -> bool:
    assert one.type is not None and other.type is not None
    if {one.name, other.name} & function.private or _is_frozen(one.node, other.node):
        return False
    kinds = {_innermost(one), _innermost(other)}
    if kinds != {"array"} and not (kinds == {"list"} and one.type.items == other.type.items):
        return False
    return not are_distinct(function, one.node, other.node)


def _is_frozen(*nodes: ast.AST | None) -> bool:
    """Whether one of these is a global array that compiled code has its own constant copy of."""
    return any(node is not None and is_copied(syntax.bound_to(node)) for node in nodes)


def _innermost(base: Base) -> str:
    assert base.type is not None
    return "array" if base.type.element.kind == "array" else base.type.kind


def may_overlap_itself(function: ir.Function, base: Base) -> bool:
    strided = base.type is not None and base.type.kind == "array" and base.type.layout == "A"
    return (
        strided and base.name not in function.private and not is_allocated_here(function, base.node)
    )


def can_be_same_view(one: Base, other: Base) -> bool:
    """Return whether the types allow two arrays to be the very same view."""
    first, second = one.type, other.type
    if first is None or second is None or first.kind != "array" or second.kind != "array":
        return False
    return (first.ndim, first.items, first.packed) == (second.ndim, second.items, second.packed)


def self_overlap_guard(base: Base) -> ir.Guard:
    assert base.node is not None
    test = syntax.call(syntax.runtime("guards.self_overlap"), base.node, type=BOOL)
    return ir.Guard(
        test, f"elements of `{base.name}` share memory with each other", arrays=(base.name,)
    )


def member_overlap_guard(base: Base) -> ir.Guard:
    assert base.node is not None
    kind = base.type.element.kind if base.type else "array"
    check = "members.members_overlap" if kind == "array" else "members.members_repeat"
    test = syntax.call(syntax.runtime(check), base.node, type=BOOL)
    return ir.Guard(test, f"{kind}s in `{base.name}` overlap")


def _is_list_of_arrays(base: Base) -> bool:
    if base.type is None or base.type.kind != "list" or base.is_optional:
        return False
    return base.type.element.kind == "array" and not base.type.element.packed


def overlap_test(function: ir.Function, one: ast.expr, other: ast.expr) -> ast.expr | None:
    """Return a test that two arrays overlap, or None if they cannot."""
    if _is_frozen(one, other) or are_distinct(function, one, other):
        return None
    nodes = sorted((one, other), key=syntax.key)
    return syntax.call(syntax.runtime("guards.overlap"), *nodes, type=BOOL)


def overlap_guard(one: Base, other: Base, may_be_same: bool) -> ir.Guard:
    """Build the guard against an overlap of two arrays, of which `one` is written."""
    arrays = one.name, other.name
    one, other = sorted((one, other), key=lambda base: base.name)
    assert one.node is not None and other.node is not None
    lists = all(map(_is_list_of_arrays, (one, other)))
    check = "members.lists_overlap" if lists else "guards.overlap"
    test: ast.expr = syntax.call(syntax.runtime(check), one.node, other.node, type=BOOL)
    if may_be_same:
        same = syntax.call(syntax.runtime("guards.same_view"), one.node, other.node, type=BOOL)
        test = syntax.expression("a and not b", a=test, b=same)
    return ir.Guard(test, f"`{one.name}` and `{other.name}` overlap", arrays=arrays)
