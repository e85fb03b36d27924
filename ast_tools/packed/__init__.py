"""Packed arrays store 1, 2 or 4 bits for each element, in Python and in compiled code.

The modules here are the Python implementation, and need only NumPy. `native` extends Numba.
"""

from ast_tools.packed.array import Packed, PackedArray, bitcast, pack

# isort: split
# Numba is slow to load, so it comes second. Otherwise another thread could start to import `array`
# in the meantime, and each thread would wait for the other's module.
from ast_tools.numba_api.support import numba_problem

__all__ = ["Packed", "PackedArray", "bitcast", "pack"]

# Pickles then say `ast_tools.bitcast`, for example, so the modules above are free to move.
for _name in __all__:
    globals()[_name].__module__ = "ast_tools"

# Numba compiles `pack(x)` or `Packed(2)` only if they were registered beforehand, so this cannot
# wait for a first call. Under a Numba that we cannot extend, the arrays still work in Python.
if not numba_problem():
    from ast_tools.packed import native  # noqa: F401
