"""Importing this package registers packed arrays with Numba, for use in nopython code.

Each overload of a NumPy function names the CPU as its target, so Numba tries it first, whatever the
order of registration. Some of Numba's own generic overloads would take a packed array for a scalar.
"""

from ast_tools.numba_api.extending import refresh_if_compiling
from ast_tools.packed.native import access, bulk, constructors, operators  # noqa: F401

# This import may happen mid-compilation, when Numba types a function that uses `ast_tools.pack`.
refresh_if_compiling()
