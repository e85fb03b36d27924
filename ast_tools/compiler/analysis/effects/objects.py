"""What the compiler's handle for a type tells about records, named tuples and other objects."""

from __future__ import annotations

import ast
import sys

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type

Bytes = tuple[int, int]  # a start and a stop within one element


def is_member(value: object, *modules: str) -> bool:
    """Is it the very object that one of these modules offers under its name?"""
    name = getattr(value, "__name__", None)
    scopes = (getattr(sys.modules.get(module), "__dict__", {}) for module in modules)
    return isinstance(name, str) and any(scope.get(name) is value for scope in scopes)


def is_container_class(value: object) -> bool:
    return is_member(value, *(f"numba.typed.typed{kind}" for kind in ("list", "dict", "set")))


def is_dufunc(value: object) -> bool:
    """Is it a function that `numba.vectorize` made?"""
    return is_member(type(value), "numba.np.ufunc.dufunc")


def is_numba(handle: object, *classes: str) -> bool:
    """Is it an instance of one of these classes of `numba.types`? This never loads Numba."""
    types = getattr(sys.modules.get("numba"), "types", None)
    # An older Numba lacks some classes, such as `SetType`.
    return isinstance(handle, tuple(getattr(types, c) for c in classes if hasattr(types, c)))


def is_a(type_: Type | None, *classes: str) -> bool:
    """A type's name does not tell: a user may call a named tuple `Record`."""
    return type_ is not None and is_numba(type_.native, *classes)


def is_record(type_: Type | None) -> bool:
    return is_a(type_, "Record")


def is_optional_value(type_: Type) -> bool:
    """Is it None or else a value that holds no memory?"""
    if not is_a(type_, "Optional"):
        return False
    held = type_.native.type
    members = held.types if is_numba(held, "BaseTuple") else [held]
    return all(is_numba(member, "Number", "Boolean", "UnicodeType") for member in members)


def is_encoding(type_: Type) -> bool:
    """Is it the type of a `Packed`?"""
    is_ours = type(type_.native).__module__ == "ast_tools.packed.native.model"
    return is_ours and is_a(type_, "Dummy")


def field_of(element: Type, name: object) -> tuple[Bytes, bool] | None:
    """Where a record or a complex number keeps this field, and whether that is one value."""
    if element.kind == "complex" and name in ("real", "imag"):
        half = element.itemsize // 2
        return (0, half) if name == "real" else (half, 2 * half), True
    if not is_record(element) or element.native is None or name not in element.native.fields:
        return None
    kind, offset = element.native.dtype.fields[name][:2]
    return (offset, offset + kind.itemsize), not kind.shape


def member_names(type_: Type) -> tuple[str, ...]:
    """Of a named tuple."""
    return tuple(getattr(type_.native, "fields", ())) if type_.kind == "tuple" else ()


def is_iterator(type_: Type | None) -> bool:
    """Does looking at its items use them up?"""
    return type_ is not None and type_.kind == "other" and hasattr(type_.native, "yield_type")


def is_instance(type_: Type | None) -> bool:
    """Of a `jitclass` or a `structref`, whose operators and properties may run any code."""
    handle = type_ and type_.native
    return hasattr(handle, "class_type") or hasattr(handle, "field_dict")


def present(type_: Type) -> Type:
    """The type of an optional value where it is not None, or else the type itself."""
    return type_.items[0] if is_a(type_, "Optional") else type_


def field_names(type_: Type) -> tuple[str, ...]:
    """Of a `jitclass` instance, in the order of the type's items."""
    return tuple(type_.native.struct) if is_a(type_, "ClassInstanceType") else ()


def method_of(type_: Type | None, name: str) -> object | None:
    """The compiled function behind a method of a `jitclass` instance."""
    return type_.native.jit_methods.get(name) if type_ and field_names(type_) else None


def getter_of(type_: Type | None, name: str) -> object | None:
    """The same for reading a property."""
    return type_.native.jit_props.get(name, {}).get("get") if type_ and field_names(type_) else None


def constructor_of(value: object) -> object | None:
    """The same for the `__init__` of a `jitclass`."""
    handle = getattr(value, "class_type", None) if isinstance(value, type) else None
    return handle.jit_methods.get("__init__") if handle and is_numba(handle, "ClassType") else None


def has_field(type_: Type, name: str) -> bool:
    return name in (
        getattr(type_.native, "struct", None) or getattr(type_.native, "field_dict", ())
    )


def is_literal_unroll(call: ast.Call) -> bool:
    callee = syntax.bound_to(call.func)
    return is_member(callee, "numba") and callee.__name__ == "literal_unroll"


def function_in(type_: Type) -> object | None:
    """The compiled function that is the only value of this type."""
    return getattr(type_.native, "dispatcher", None) if type_.kind == "constant" else None
