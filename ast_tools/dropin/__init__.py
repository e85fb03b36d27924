"""This package replaces Numba's own decorators, so that a program changes only its import.

`decorators` handles their call forms, and `dispatcher` is what `njit` returns. `untouched` is
what the views show when there is no rewrite.
"""

from ast_tools.dropin.decorators import guvectorize, njit, numba_jit, prange

__all__ = ["guvectorize", "njit", "numba_jit", "prange"]
