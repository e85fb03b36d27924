"""Where a value comes from: a library that Numba knows, or a module that can be imported."""

from __future__ import annotations

import sys
from types import ModuleType

# Numba implements these itself, and nothing in them changes between runs of one version.
_LIBRARIES = frozenset(
    "ast_tools numba llvmlite numpy builtins math cmath operator _operator heapq _heapq".split()
)


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def home(value: object) -> tuple[str, str] | None:
    """The module and the name under which any process can import this value, if there are such."""
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    module = getattr(value, "__module__", None) or type(value).__module__
    if not isinstance(name, str) or not isinstance(module, str):
        return None
    parts = module.split(".")
    # The shortest path is the public one: `numba.prange`, not `numba.misc.special.prange`.
    paths = [module.lstrip("_"), module] if len(parts) == 1 else []
    for path in paths or (".".join(parts[:length]) for length in range(1, len(parts) + 1)):
        found: object = sys.modules.get(path)
        if is_importable(found):
            for part in name.split("."):
                found = _attribute(found, part)
            if found is value:
                return path, name
    return None


def is_importable(module: object) -> bool:
    """Whether an `import` of the module's own name gives it, wherever that is run."""
    name = getattr(module, "__name__", "")
    return (
        isinstance(module, ModuleType)
        and sys.modules.get(name) is module
        and name not in ("__main__", "__mp_main__")
        and all(part.isidentifier() for part in name.split("."))
    )


def _attribute(owner: object, name: str) -> object:
    if isinstance(owner, ModuleType) and owner.__name__ != "ast_tools":
        return vars(owner).get(name)  # a module's `__getattr__` may import, or warn
    return getattr(owner, name, None)
