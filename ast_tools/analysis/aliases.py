"""Which arrays could be the same memory under two names, and the guards that tell at the call."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence

from ast_tools import ir, syntax
from ast_tools.analysis import flow, library
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.views import Base

_CAN_HOLD_MEMORY = ("array", "jitclass", "record", "structref", "list", "pointer", "*", "buffer")


def unguardable(by_base: Mapping[Base, Sequence[Access]]) -> Iterator[Base]:
    """Objects whose contents no guard can compare with an array that is also in use."""
    outer = [base for base in by_base if base.node is not None and base.fact]
    written = {base for base in outer if any(access.writes for access in by_base[base])}
    for base in outer:
        assert base.fact is not None
        holder = base.fact.element if base.fact.kind == "list" else base.fact
        rivals = [other for other in outer if other != base and written & {base, other}]
        if holder.kind in ("other", "list") and rivals:
            twins = any(other.fact == base.fact for other in rivals)
            if twins or any(word in holder.name.lower() for word in _CAN_HOLD_MEMORY):
                yield base


def may_overlap(function: ir.Function, one: Base, other: Base) -> bool:
    assert one.fact is not None and other.fact is not None
    if {one.name, other.name} & function.private:
        return False
    kinds = {_innermost(one), _innermost(other)}
    if kinds != {"array"} and not (kinds == {"list"} and one.fact.items == other.fact.items):
        return False
    origins = {_origin(function, one), _origin(function, other)}
    return not ("allocated" in origins and "unknown" not in origins)


def _innermost(base: Base) -> str:
    assert base.fact is not None
    return "array" if base.fact.element.kind == "array" else base.fact.kind


def _origin(function: ir.Function, base: Base) -> str:
    """ "given" by the caller, "allocated" at each of its assignments, or "unknown"."""
    if not isinstance(base.node, ast.Name) or base.fact and not base.fact.element.is_number:
        return "unknown"
    sources = [
        leaf
        for statement in ir.walk(function.body)
        for leaf in statement.leaves
        if base.name in flow.binds(leaf)
    ]
    if not sources:
        return "given"
    allocated = base.name not in function.parameters and all(map(_allocates, sources))
    return "allocated" if allocated else "unknown"


def _allocates(node: ast.AST) -> bool:
    if not isinstance(node, ast.Assign) or [type(target) for target in node.targets] != [ast.Name]:
        return False
    value = node.value
    if not isinstance(value, ast.Call):
        return isinstance(value, ast.List | ast.ListComp | ast.BinOp)
    owner = syntax.type_of(value.func.value) if isinstance(value.func, ast.Attribute) else None
    if owner and not hasattr(value.func, "bound"):
        effect = library.of_method(owner, value)
    else:
        effect = library.of_function(syntax.bound_to(value.func))
    places = {*range(len(value.args) + bool(owner)), *(keyword.arg for keyword in value.keywords)}
    return effect is not None and effect.fresh and not places & set(effect.writes)


def may_overlap_itself(function: ir.Function, base: Base) -> bool:
    strided = base.fact is not None and base.fact.kind == "array" and base.fact.layout == "A"
    return strided and base.name not in function.private


def alike(one: Base, other: Base) -> bool:
    """Could the two be the very same view?"""
    first, second = one.fact, other.fact
    if first is None or second is None or first.kind != "array" or second.kind != "array":
        return False
    return (first.ndim, first.items, first.packed) == (second.ndim, second.items, second.packed)


def self_guard(base: Base) -> ir.Guard:
    assert base.node is not None
    test = syntax.call(syntax.runtime("guards.self_overlap"), base.node)
    return ir.Guard(test, f"elements of `{base.name}` share memory with each other")


def pair_guard(one: Base, other: Base, may_be_same: bool) -> ir.Guard:
    one, other = sorted((one, other), key=lambda base: base.name)
    assert one.node is not None and other.node is not None
    test: ast.expr = syntax.call(syntax.runtime("guards.overlap"), one.node, other.node)
    if may_be_same:
        same = syntax.call(syntax.runtime("guards.same_view"), one.node, other.node)
        test = syntax.expression("a and not b", a=test, b=same)
    return ir.Guard(test, f"`{one.name}` and `{other.name}` overlap")
