"""Replacements for Numba's own decorators, so that a program changes only its import."""

from ast_tools.dropin.decorators import guvectorize, njit, numba_jit, prange

__all__ = ["guvectorize", "njit", "numba_jit", "prange"]
