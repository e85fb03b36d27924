"""What is known about an `ast` node. All of it is declared here, and a node's copies keep it."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from ast_tools.compiler.ir.types import Type

Node = TypeVar("Node", bound=ast.AST)
UNBOUND: Any = object()


@dataclass(frozen=True)
class Written:
    """Where a node stood in the user's file."""

    node: Any  # as it was parsed
    file: str
    lines: tuple[str, ...]
    margin: int  # the indentation of its statement


@dataclass(frozen=True)
class Launch:
    """How some sections run side by side."""

    run: str
    work: ast.expr | None  # the count of operations, where it is known before the launch


class Info(NamedTuple):
    type: Type | None = None
    bound: Any = UNBOUND  # the object that a global name or a dotted path stands for
    constant: Any = UNBOUND  # the only value that this read of a local can give
    written: Written | None = None
    generated: bool = False  # a global that a rewrite refers to, which the emitter may rename
    nonnegative: bool = False  # an integer that is never negative, or an element at such indices
    lossless: bool = False  # an integer conversion that keeps the value
    fused: bool = False  # an array that Numba computes inside the operator or ufunc that takes it
    inlined: bool = False  # the test of `if inline(...)`, until the macro is expanded
    decided: bool = False  # a truth value that a rewrite put in place of a test
    padded: bool = False  # an element of a buffer that has room for whole vectors
    panel: Literal["", "number", "lane"] = ""  # which index of such a buffer this is
    all_lanes: bool = False  # a test that counts only when it holds in every lane
    across: Literal["", "lanes", "scalar"] = ""  # vector code in a scalar body, by what it assigns
    compressed: tuple[str, int] | None = None  # a store that this counter places, and its step
    relayed: str = ""  # an element that the row above had in this variable, at the same column
    word: ast.expr | None = None  # the word that holds this variable's bit for 64 iterations
    launch: Launch | None = None  # of a call of `fork`
    # Of an operator or a call that keeps this error model wherever it is moved or put in line.
    error_model: Literal["", "python", "numpy"] = ""


_NOTHING = Info()


def info(node: ast.AST) -> Info:
    return getattr(node, "info", _NOTHING)


def type_of(node: ast.AST) -> Type | None:
    return getattr(node, "info", _NOTHING).type


def bound_to(node: ast.AST) -> Any:
    return getattr(node, "info", _NOTHING).bound


def is_bound(node: ast.AST) -> bool:
    """Is it a global, or a dotted path from one?"""
    return getattr(node, "info", _NOTHING).bound is not UNBOUND


def annotate(node: ast.AST, **known: Any) -> None:
    """Change what is known of a node in place, which only its maker may do."""
    vars(node)["info"] = info(node)._replace(**known)


def noted(node: Node, **changes: Any) -> Node:
    """A shallow copy of `node`, with these of its own fields, or of its `Info`, changed."""
    known = {name: changes.pop(name) for name in Info._fields if name in changes}
    twin = _with_fields(node, changes)
    if known:
        annotate(twin, **known)
    return twin


def _with_fields(node: Node, fields: dict[str, Any]) -> Node:
    twin = type(node).__new__(type(node))
    vars(twin).update(vars(node), **fields)
    return twin


def map_children(node: Node, change: Callable[[Any], Any]) -> Node:
    """`node` with `change` applied to each child; the very same node if none changed."""
    changes: dict[str, object] = {}
    for field, old in ast.iter_fields(node):
        if isinstance(old, list):
            new = [change(item) if isinstance(item, ast.AST) else item for item in old]
            if any(after is not before for after, before in zip(new, old, strict=True)):
                changes[field] = new
        elif isinstance(old, ast.AST) and (child := change(old)) is not old:
            changes[field] = child
    return _with_fields(node, changes) if changes else node


def rewrite(node: Node, change: Callable[[Any], ast.AST | None]) -> Node:
    """Replace, outermost first, each node for which `change` gives one."""
    new = change(node)
    if new is not None:
        return new  # type: ignore[return-value]
    return map_children(node, lambda child: rewrite(child, change))


def is_token(node: ast.AST) -> bool:
    """An operator or a context. Several nodes may share one."""
    return not node._fields and not node._attributes


def clone(node: Node) -> Node:
    """An equal tree that shares no node with this one."""
    if is_token(node):
        return node
    twin = map_children(node, clone)
    return _with_fields(node, {}) if twin is node else twin
