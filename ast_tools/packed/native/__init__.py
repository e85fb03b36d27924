"""Packed arrays in nopython code. Importing this package registers them with Numba."""

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ast_tools.packed.native import access, bulk, constructors, operators
from ast_tools.packed.native.model import PackedArrayType, array_type, encoding_type

__all__ = [
    "PackedArrayType",
    "access",
    "array_type",
    "bulk",
    "constructors",
    "encoding_type",
    "operators",
]

# `ast_tools.pack` in a function that is being typed imports this after Numba read its registries.
if global_compiler_lock.is_locked():
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()
