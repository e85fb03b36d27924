"""This module represents types as plain data, so that analyses and rewrites need no Numba."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal[
    "bool", "int", "uint", "float", "complex",
    "array", "tuple", "list", "range", "slice",
    "constant",  # immutable and holding no array: None, str, dtype, module, function, enum, date
    "sync",  # Signal, Barrier
    "other",  # anything else: dict, set, record, jitclass, optional, generator, iterator
]  # fmt: skip


@dataclass(frozen=True)
class Type:
    """The type that Numba inferred for a value. Literal types are widened to their plain type."""

    kind: Kind
    name: str  # NumPy's name for a number ("float32", "bool"), else Numba's own text
    ndim: int = 0
    layout: str = ""  # an array's layout: "C", "F" or "A"
    items: tuple[Type, ...] = ()  # the element of an array or list, or each member of a tuple
    packed: int = 0  # the bits in each element of a packed array; 0 for any other type
    native: Any = field(default=None, compare=False, repr=False)  # Numba's own type object

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_number(self) -> bool:
        return self.kind in ("bool", "int", "uint", "float", "complex")

    @property
    def is_immutable(self) -> bool:
        if self.kind == "tuple":
            return all(item.is_immutable for item in self.items)
        return self.is_number or self.kind in ("range", "slice", "constant")

    @property
    def element(self) -> Type:
        """The type of one element of an array or list, or this type itself."""
        return self.items[0] if self.kind in ("array", "list") else self

    @property
    def itemsize(self) -> int:
        """The size of a number of this type, in bytes."""
        return int("".join(filter(str.isdigit, self.name)) or 8) // 8


BOOL, INT64, FLOAT64 = Type("bool", "bool"), Type("int", "int64"), Type("float", "float64")
NONE, FUNCTION = Type("constant", "none"), Type("constant", "function")
RANGE = Type("range", "range_state_int64")
STRING = Type("constant", "unicode_type")
OBJECT = Type("other", "object")  # an object of the runtime, opaque to every analysis
NEVER = Type("other", "never")  # the type of an operand that Numba prunes as dead code


def number_type(name: str) -> Type:
    """Return the number type with this NumPy name, such as "float32"."""
    kind: Any = name.rstrip("0123456789")
    return Type(kind, name)


def is_real(type_: Type | None) -> bool:
    """Whether this is a bool, an integer or a float, which is what a vector's lane can hold."""
    return type_ is not None and type_.is_number and type_.kind != "complex"


def part_types(type_: Type) -> tuple[Type, ...]:
    """Return the types of a tuple's items, or of a complex number's parts."""
    if type_.kind == "complex":
        return (number_type(f"float{type_.itemsize * 4}"),) * 2
    return type_.items


def array_type(element: Type, ndim: int, layout: str = "C") -> Type:
    return Type("array", f"array({element.name}, {ndim}d, {layout})", ndim, layout, (element,))


def tuple_type(items: Sequence[Type]) -> Type:
    names = [item.name for item in items]
    name = f"UniTuple({names[0]} x {len(names)})" if len({*names}) == 1 else ""
    return Type("tuple", name or f"Tuple({', '.join(names)})", items=tuple(items))
