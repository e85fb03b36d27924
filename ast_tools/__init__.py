"""Write the plain loop, decorate it, and get the same answer at native multi-core speed."""

import ast
import importlib
import os
from typing import Any

from ast_tools.host import forks  # noqa: F401  (its fork hooks must precede any compiler import)

__version__ = "0.1.0"


def _read_public_names() -> dict[str, str]:
    """Map each name that __init__.pyi exports to its module, relative to this package."""
    path = os.path.join(os.path.dirname(__file__), "__init__.pyi")
    stub = ast.parse(__spec__.loader.get_data(path))  # The loader can also read from a zip file.
    return {
        alias.asname: statement.module.removeprefix("ast_tools.")
        for statement in stub.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
        if alias.asname
    }


# Names and submodules load on first use, so that `import ast_tools` loads neither Numba nor LibCST.
_HOME_OF = _read_public_names()
_TOOLKIT = "common cst_utils immutable_ast metadata pattern transformers utils visitors"
_SUBMODULES = ("macros", "ops", "passes", "random", "stack", *_TOOLKIT.split())

__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF and name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = importlib.import_module(f"{__name__}.{_HOME_OF.get(name, name)}")
    except AttributeError as error:  # Python would hide it, and report only that `name` is missing.
        raise ImportError(f"{__name__}.{name} failed to load: {error}") from error
    value = globals()[name] = module if name in _SUBMODULES else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})
