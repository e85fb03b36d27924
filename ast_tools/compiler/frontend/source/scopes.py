"""Compiling a definition as if it stood inside the function and class that it was written in."""

from __future__ import annotations
import __future__

import ast
import keyword
import warnings
from collections.abc import Iterable
from types import CodeType
from typing import Any


def mangled(name: str, owner: str) -> str:
    """What a name means in the body of the class `owner`."""
    private = name.startswith("__") and not name.endswith("__") and owner.lstrip("_")
    return f"_{owner.lstrip('_')}{name}" if private else name


def owner_in(qualname: str) -> str:
    """The innermost class that a qualified name passes through, or ""."""
    parts = qualname.split(".")
    pairs = zip(parts, parts[1:], strict=False)
    return next((a for a, b in reversed(list(pairs)) if a.isidentifier() and b != "<locals>"), "")


def enclosed(
    definition: ast.stmt, free: Iterable[str], owner: str, flags: int, filename: str = "<captured>"
) -> CodeType:
    """The code of a module in which the definition sees `free` as closure variables.

    The module is never run: its constants hold the definition's own code.
    """
    names = {name for name in free if name.isidentifier() and not keyword.iskeyword(name)}
    # The definition's own name, and its class's, must not become closure variables by accident.
    outside = {getattr(definition, "name", ""), owner} - names - {""}
    module: Any = ast.parse(
        f"def scope({', '.join(sorted(names))}):\n"
        f" {'global ' + ', '.join(sorted(outside)) if outside else 'pass'}\n"
        f" {f'class {owner}: pass' if owner else 'pass'}"
    )
    (scope,) = module.body
    (scope.body[-1] if owner else scope).body[-1] = definition
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # such as `1[0]`, in a branch never taken
        flags &= __future__.annotations.compiler_flag
        return compile(module, filename, "exec", flags, dont_inherit=True)
