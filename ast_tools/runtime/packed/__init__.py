"""Packed arrays in nopython code. Importing this package registers them with Numba.

Each overload of a NumPy function names the CPU as its target. Numba then tries it before its own
generic ones, some of which would take a packed array for a scalar, whichever was registered first.
"""

import sys

from ast_tools.numba_api.extending import refresh_if_compiling
from ast_tools.runtime.packed import access, bulk, constructors, model, operators
from ast_tools.runtime.packed.model import PackedArrayType, array_type, encoding_type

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
refresh_if_compiling()

# The index of a user's `@njit(cache=True)` function names the types' module, and Numba raises if
# it cannot import that. Indexes that version 0.1.0 wrote have this name.
sys.modules["ast_tools.packed.native.model"] = model
