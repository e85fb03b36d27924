"""What the compiler's handle for a type tells about records, named tuples and other objects."""

from __future__ import annotations

from ast_tools.facts import Type

Bytes = tuple[int, int]  # a start and a stop within one element


def is_record(fact: Type | None) -> bool:
    return fact is not None and fact.name.startswith("Record(")


def field_of(element: Type, name: object) -> tuple[Bytes, bool] | None:
    """Where a record or a complex number keeps this field, and whether that is one value."""
    if element.kind == "complex" and name in ("real", "imag"):
        half = element.itemsize // 2
        return (0, half) if name == "real" else (half, 2 * half), True
    if not is_record(element) or element.native is None or name not in element.native.fields:
        return None
    kind, offset = element.native.dtype.fields[name][:2]
    return (offset, offset + kind.itemsize), not kind.shape


def member_names(fact: Type) -> tuple[str, ...]:
    """Of a named tuple."""
    return tuple(getattr(fact.native, "fields", ())) if fact.kind == "tuple" else ()


def is_iterator(fact: Type | None) -> bool:
    """Does looking at its items use them up?"""
    return fact is not None and fact.kind == "other" and hasattr(fact.native, "yield_type")


def is_instance(fact: Type | None) -> bool:
    """Of a `jitclass` or a `structref`, whose operators and properties may run any code."""
    handle = fact and fact.native
    return hasattr(handle, "class_type") or hasattr(handle, "field_dict")


def has_field(fact: Type, name: str) -> bool:
    return name in (getattr(fact.native, "struct", None) or getattr(fact.native, "field_dict", ()))


def function_in(fact: Type) -> object | None:
    """The compiled function that is the only value of this type."""
    return getattr(fact.native, "dispatcher", None) if fact.kind == "constant" else None
