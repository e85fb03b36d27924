"""This module compiles a definition as if it stood in its original enclosing function and class."""

from __future__ import annotations
import __future__

import ast
import keyword
import warnings
from collections.abc import Iterable
from types import CodeType
from typing import Any


def mangle(name: str, owner: str) -> str:
    """Return `name` as Python mangles it in the body of the class `owner`: `__x` is `_Owner__x`."""
    private = name.startswith("__") and not name.endswith("__") and owner.lstrip("_")
    return f"_{owner.lstrip('_')}{name}" if private else name


def enclosing_class(qualname: str) -> str:
    """Return the innermost class in a qualified name, or "" if there is none."""
    parts = qualname.split(".")
    pairs = zip(parts, parts[1:], strict=False)
    return next((a for a, b in reversed(list(pairs)) if a.isidentifier() and b != "<locals>"), "")


def compile_inside(
    definition: ast.stmt, free: Iterable[str], owner: str, flags: int, filename: str = "<captured>"
) -> CodeType:
    """Compile a module in which the definition sees `free` as closure variables.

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
