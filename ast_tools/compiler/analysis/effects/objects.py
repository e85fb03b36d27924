"""These functions inspect Numba's types of records, named tuples, `jitclass` instances and so on.

`Type.native` is the Numba type. Numba is looked up in `sys.modules`, and never imported here.
"""

from __future__ import annotations

import ast
import sys
from functools import cache
from typing import Any

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type

ByteRange = tuple[int, int]  # A range of bytes within one array element.


def is_exported_by(value: object, *modules: str) -> bool:
    """Whether one of these modules exports this very object, under the object's own name."""
    name = getattr(value, "__name__", None)
    scopes = (getattr(sys.modules.get(module), "__dict__", {}) for module in modules)
    return isinstance(name, str) and any(scope.get(name) is value for scope in scopes)


def is_container_class(value: object) -> bool:
    return is_exported_by(value, *(f"numba.typed.typed{kind}" for kind in ("list", "dict", "set")))


def is_dufunc(value: object) -> bool:
    """Whether `value` is a function that `numba.vectorize` returned."""
    return is_exported_by(type(value), "numba.np.ufunc.dufunc")


def is_numba_instance(numba_type: object, *classes: str) -> bool:
    """Whether `numba_type` is an instance of one of these classes of `numba.types`."""
    kind: Any = type(numba_type)
    return numba_type is not None and _is_numba_subclass(kind, classes)


@cache
def _is_numba_subclass(kind: type, classes: tuple[str, ...]) -> bool:
    types = getattr(sys.modules.get("numba"), "types", None)
    # An older Numba lacks some classes, such as `SetType`.
    return issubclass(kind, tuple(getattr(types, c) for c in classes if hasattr(types, c)))


def has_numba_class(type_: Type | None, *classes: str) -> bool:
    """Whether the Numba type behind `type_` is an instance of one of these classes.

    The type's name would not do: a user may call a named tuple `Record`.
    """
    return type_ is not None and is_numba_instance(type_.native, *classes)


def is_record(type_: Type | None) -> bool:
    return has_numba_class(type_, "Record")


def is_optional_value(type_: Type) -> bool:
    """Whether the type is an optional number, bool or string, or an optional tuple of those."""
    if not has_numba_class(type_, "Optional"):
        return False
    inner = type_.native.type
    members = inner.types if is_numba_instance(inner, "BaseTuple") else [inner]
    return all(is_numba_instance(member, "Number", "Boolean", "UnicodeType") for member in members)


def is_encoding(type_: Type) -> bool:
    """Whether this is the type of a `Packed`."""
    is_ours = type(type_.native).__module__ == "ast_tools.packed.native.model"
    return is_ours and has_numba_class(type_, "Dummy")


def field_of(element: Type, name: object) -> tuple[ByteRange, bool] | None:
    """Return the bytes of a field of a record or complex number, and whether it is a scalar.

    The result is None if `element` has no such field.
    """
    if element.kind == "complex" and name in ("real", "imag"):
        half = element.itemsize // 2
        return (0, half) if name == "real" else (half, 2 * half), True
    if not is_record(element) or element.native is None or name not in element.native.fields:
        return None
    kind, offset = element.native.dtype.fields[name][:2]
    return (offset, offset + kind.itemsize), not kind.shape


def namedtuple_fields(type_: Type) -> tuple[str, ...]:
    """Return the field names of a named tuple. Any other type has none."""
    return tuple(getattr(type_.native, "fields", ())) if type_.kind == "tuple" else ()


def is_iterator(type_: Type | None) -> bool:
    """Whether reading the items of such a value consumes them."""
    return type_ is not None and type_.kind == "other" and hasattr(type_.native, "yield_type")


def is_class_instance(type_: Type | None) -> bool:
    """Whether this is a `jitclass` or `structref` instance, whose operators may run any code."""
    numba_type = type_.native if type_ else None
    return hasattr(numba_type, "class_type") or hasattr(numba_type, "field_dict")


def strip_optional(type_: Type) -> Type:
    return type_.items[0] if has_numba_class(type_, "Optional") else type_


def jitclass_fields(type_: Type) -> tuple[str, ...]:
    """Return the field names of a `jitclass` instance, in the order of `type_.items`."""
    return tuple(type_.native.struct) if has_numba_class(type_, "ClassInstanceType") else ()


def method_of(type_: Type | None, name: str) -> object | None:
    """Return the compiled function behind a method of a `jitclass` instance, or None."""
    return type_.native.jit_methods.get(name) if type_ and jitclass_fields(type_) else None


def getter_of(type_: Type | None, name: str) -> object | None:
    """Return the compiled getter of a property of a `jitclass` instance, or None."""
    return (
        type_.native.jit_props.get(name, {}).get("get")
        if type_ and jitclass_fields(type_)
        else None
    )


def constructor_of(value: object) -> object | None:
    """Return the compiled `__init__` if `value` is a `jitclass`, or else None."""
    numba_type = getattr(value, "class_type", None) if isinstance(value, type) else None
    return (
        numba_type.jit_methods.get("__init__")
        if numba_type and is_numba_instance(numba_type, "ClassType")
        else None
    )


def has_field(type_: Type, name: str) -> bool:
    return name in (
        getattr(type_.native, "struct", None) or getattr(type_.native, "field_dict", ())
    )


def is_literal_unroll(call: ast.Call) -> bool:
    callee = syntax.bound_to(call.func)
    return is_exported_by(callee, "numba") and callee.__name__ == "literal_unroll"


def dispatcher_of(type_: Type) -> object | None:
    """Return the dispatcher if this is the type of a jitted function, or else None."""
    return getattr(type_.native, "dispatcher", None) if type_.kind == "constant" else None
