"""These functions say whether a value belongs to a known library, and how to import it."""

from __future__ import annotations

import sys
from types import ModuleType

# Numba, or this package, implements these, and they do not change between runs of one version.
_LIBRARIES = frozenset(
    """
    ast_tools numba llvmlite numpy builtins math cmath operator _operator heapq _heapq
    random _random
    """.split()
)


def is_library(module: str | None) -> bool:
    package, _, inner = (module or "").partition(".")
    return package in _LIBRARIES and not inner.startswith("tests")  # Its tests are programs.


def import_path(value: object) -> tuple[str, str] | None:
    """Return the module and qualified name by which any process can import a value, or None."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    module = getattr(value, "__module__", None) or type(value).__module__
    if not isinstance(name, str) or not isinstance(module, str):
        return None
    parts = module.split(".")
    # The shortest path is the public one: `numba.prange`, not `numba.misc.special.prange`.
    if len(parts) == 1:
        paths = [module.lstrip("_"), module]
    else:
        paths = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    for path in paths:
        found: object = sys.modules.get(path)
        if is_importable(found):
            for part in name.split("."):
                found = _attribute(found, part)
            if found is value:
                return path, name
    return None


def is_importable(module: object) -> bool:
    """Return whether any process gets this module by importing the module's own name."""
    name = getattr(module, "__name__", "")
    return (
        isinstance(module, ModuleType)
        and sys.modules.get(name) is module
        and name not in ("__main__", "__mp_main__")
        and all(part.isidentifier() for part in name.split("."))
    )


def _attribute(owner: object, name: str) -> object:
    if isinstance(owner, ModuleType) and owner.__name__ != "ast_tools":
        return vars(owner).get(name)  # A module's `__getattr__` may import, or warn.
    return getattr(owner, name, None)
