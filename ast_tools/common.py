"""This module gets the trees of live objects, executes trees, and generates unused names."""

from __future__ import annotations

import ast
import inspect
import weakref
from collections.abc import Mapping
from typing import Any

import libcst as cst

from ast_tools.passes import definitions, trees
from ast_tools.passes.execution import exec_def_in_file, exec_in_file, exec_str_in_file, to_source
from ast_tools.passes.trees import to_module
from ast_tools.passes.variables import first_free
from ast_tools.visitors import used_names

__all__ = [
    "exec_def_in_file",
    "exec_in_file",
    "exec_str_in_file",
    "gen_free_name",
    "gen_free_prefix",
    "get_ast",
    "get_cst",
    "is_free_name",
    "is_free_prefix",
    "to_module",
    "to_source",
]

_ASTS: weakref.WeakKeyDictionary[Any, ast.AST] = weakref.WeakKeyDictionary()
_CSTS: weakref.WeakKeyDictionary[Any, cst.CSTNode] = weakref.WeakKeyDictionary()


def get_ast(obj: Any) -> Any:
    """Return the `ast` tree of a function, class or module. It is cached, so edit a copy."""
    obj = getattr(obj, "__func__", obj)
    if obj not in _ASTS:
        module = ast.parse(_source(obj))
        _ASTS[obj] = module if inspect.ismodule(obj) else module.body[0]
    return _ASTS[obj]


def get_cst(obj: Any) -> Any:
    """Return the LibCST tree of a function, class or module. Every call returns the same tree."""
    obj = getattr(obj, "__func__", obj)
    if obj not in _CSTS:
        _CSTS[obj] = (cst.parse_module if inspect.ismodule(obj) else trees.parse_statement)(
            _source(obj)
        )
    return _CSTS[obj]


def _source(obj: Any) -> str:
    return inspect.getsource(obj) if inspect.ismodule(obj) else definitions.find(obj).source.text


def is_free_name(tree: cst.CSTNode, env: Mapping[str, Any], name: str) -> bool:
    """Return whether `name` is absent from `env` and from the tree's outermost scope."""
    return name not in env and name not in used_names(tree)


def is_free_prefix(tree: cst.CSTNode, env: Mapping[str, Any], prefix: str) -> bool:
    """Return whether no name in `env` or in the tree's outermost scope starts with `prefix`."""
    return not any(name.startswith(prefix) for name in (*env, *used_names(tree)))


def gen_free_name(tree: cst.CSTNode, env: Mapping[str, Any], prefix: str | None = None) -> str:
    """Return the first of `prefix`, `prefix0`, `prefix1` and so on that is a free name."""
    taken = {*env, *used_names(tree)}
    return first_free(prefix or "_auto_name_", taken.__contains__, bare=bool(prefix))


def gen_free_prefix(tree: cst.CSTNode, env: Mapping[str, Any], preprefix: str | None = None) -> str:
    """Return the first of `preprefix`, `preprefix0` and so on that no name starts with."""
    taken = {*env, *used_names(tree)}

    def starts_a_name(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in taken)

    return first_free(preprefix or "_auto_prefix_", starts_a_name, bare=bool(preprefix))
