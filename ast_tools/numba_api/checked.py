"""Importing this module before Numba's private ones gives a clear error for a bad version."""

from ast_tools.numba_api.support import numba_problem

if _problem := numba_problem():
    raise ImportError(_problem)
