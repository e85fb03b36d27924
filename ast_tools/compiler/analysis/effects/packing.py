"""Recognising the objects of `ast_tools.packed` without importing it.

Importing that package adds overloads to NumPy's functions, which only its users should get.
"""

from __future__ import annotations

import sys


def name_of(value: object) -> str:
    """The public name of this function or class of packed arrays, or "" if it is none."""
    package = sys.modules.get("ast_tools.packed")
    names = getattr(package, "__all__", ())
    return next((name for name in names if getattr(package, name) is value), "")
