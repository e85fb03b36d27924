"""Importing this package registers packed arrays with Numba, for use in nopython code.

Each overload of a NumPy function names the CPU as its target. Numba then tries it before its own
generic ones, some of which would take a packed array for a scalar, whichever was registered first.
"""

from ast_tools.numba_api.extending import refresh_if_compiling
from ast_tools.packed.native import access, bulk, constructors, operators  # noqa: F401

# `ast_tools.pack` in a function that is being typed imports this after Numba read its registries.
refresh_if_compiling()
