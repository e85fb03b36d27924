"""This module recognizes the public objects of `ast_tools.packed` without importing that package.

Importing it adds overloads to NumPy's functions, which only users of packed arrays should get.
"""

from __future__ import annotations

import sys


def exported_name(value: object) -> str:
    """Return the name under which `ast_tools.packed` exports `value`, or "" if it does not."""
    package = sys.modules.get("ast_tools.packed")
    names = getattr(package, "__all__", ())
    return next((name for name in names if getattr(package, name) is value), "")
