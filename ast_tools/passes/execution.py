"""This module executes a tree or a text from a real file, so that tools can show its source."""

from __future__ import annotations

import ast
import linecache
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import astor
import libcst as cst

from ast_tools.compiler.frontend.source import texts
from ast_tools.passes import trees
from ast_tools.passes.files import Folder

Tree = cst.CSTNode | ast.AST


def to_source(tree: Tree) -> str:
    """Return a tree's text: as it was written for LibCST, and as astor formats it for `ast`."""
    return astor.to_source(tree) if isinstance(tree, ast.AST) else trees.to_module(tree).code


def exec_str_in_file(
    source: str,
    st: Mapping[str, Any],
    path: Folder = None,
    file_name: str | None = None,
    serialized_source: str | None = None,
) -> dict[str, Any]:
    """Run `source` in a copy of the names `st`, and return that copy.

    `inspect` and tracebacks show the file `path/file_name`, which is written with
    `serialized_source` if that is given. The default is a new file in the folder `.ast_tools`.
    """
    file_name = file_name or f"exec_{time.strftime('%Y%m%d_%H%M%S')}_{uuid.uuid4().hex[:8]}.py"
    file = Path(".ast_tools" if path is None else path, file_name).absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(source if serialized_source is None else serialized_source, encoding="utf-8")
    linecache.cache.pop(str(file), None)
    texts.add(str(file), [source])  # Decorators need the text that ran, whatever the file shows.
    names = dict(st)
    exec(compile(source, file, "exec", dont_inherit=True), names)
    return names


def exec_in_file(
    tree: Tree,
    st: Mapping[str, Any],
    path: Folder = None,
    file_name: str | None = None,
    serialized_tree: Tree | None = None,
) -> dict[str, Any]:
    """Run a LibCST or `ast` tree as `exec_str_in_file` runs text, and return the names."""
    shown = None if serialized_tree is None else to_source(serialized_tree)
    return exec_str_in_file(to_source(tree), st, path, file_name, shown)


def exec_def_in_file(
    tree: Tree,
    st: Mapping[str, Any],
    path: Folder = None,
    file_name: str | None = None,
    serialized_tree: Tree | None = None,
) -> Any:
    """Run a tree as `exec_in_file` does, and return the function or class that it defines."""
    match ast.parse(to_source(tree)).body:
        case [ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name)]:
            return exec_in_file(tree, st, path, file_name, serialized_tree)[name]
    raise TypeError(f"exec_def_in_file needs one `def` or `class`, not this {type(tree).__name__}")
