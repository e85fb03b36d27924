"""This module attaches facts to `ast` nodes, and copies nodes in ways that preserve those facts.

A fact that several stages use is a field of `Info`. One that serves a single lowering is a subclass
of `Mark`, which that lowering declares.

A node's children never change, so a node also holds the answers to queries about it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from ast_tools.compiler.ir.types import Type

Node = TypeVar("Node", bound=ast.AST)
T = TypeVar("T")
UNBOUND: Any = object()  # means "no value" where None is a possible value


@dataclass(frozen=True)
class SourceText:
    """The position and text of a node in the user's file."""

    node: Any  # the node that the parser produced, before any rewrite
    file: str
    lines: tuple[str, ...]
    margin: int  # the indentation of its statement


class Mark:
    """The base of annotations that a lowering attaches to nodes, at most one of each class."""

    NODE: ClassVar[type[ast.AST]] = ast.expr  # the nodes that may carry it, as `verify` checks


MarkType = TypeVar("MarkType", bound=Mark)


class Info(NamedTuple):
    type: Type | None = None
    bound: Any = UNBOUND  # the object that a global name or a dotted path stands for
    constant: Any = UNBOUND  # the only value that this read of a local can give
    source: SourceText | None = None  # None if a rewrite generated the node
    generated: bool = False  # a global that a rewrite refers to, which the emitter may rename
    nonnegative: bool = False  # an integer that is never negative, or an element at such indices
    lossless: bool = False  # an integer conversion that keeps the value
    fused: bool = False  # an array that Numba computes inside the operator or ufunc that takes it
    inlined: bool = False  # the test of `if inline(...)`, until the macro is expanded
    decided: bool = False  # a truth value that a rewrite put in place of a test
    # The error model that an operator or a call keeps wherever it is moved or inlined.
    error_model: Literal["", "python", "numpy"] = ""
    marks: tuple[Mark, ...] = ()


_NOTHING = Info()
_FACTS = {name: at for at, name in enumerate(Info._fields)}
# The attributes that this module adds to a node. `answers` is shared with the node's clones.
ATTRIBUTES = frozenset(("info", "answers", "descendants"))


def info(node: ast.AST) -> Info:
    return getattr(node, "info", _NOTHING)


def type_of(node: ast.AST) -> Type | None:
    return getattr(node, "info", _NOTHING).type


def bound_to(node: ast.AST) -> Any:
    return getattr(node, "info", _NOTHING).bound


def is_bound(node: ast.AST) -> bool:
    """Return whether the node is a global, or a dotted path from one."""
    return getattr(node, "info", _NOTHING).bound is not UNBOUND


def annotate(node: ast.AST, **facts: Any) -> None:
    """Change a node's `Info` in place. Only the code that created the node may do this."""
    values = list(getattr(node, "info", _NOTHING))
    for name, value in facts.items():
        values[_FACTS[name]] = value
    vars(node)["info"] = Info._make(values)
    if "bound" in facts:  # This decides whether a name is a local variable.
        vars(node).pop("answers", None)


def copy_with(node: Node, **changes: Any) -> Node:
    """Return a shallow copy of `node`, with the given fields of it or of its `Info` changed."""
    facts = {name: changes.pop(name) for name in changes.keys() & _FACTS.keys()}
    copy = _with_fields(node, changes)
    if facts:
        annotate(copy, **facts)
    return copy


def cache_per_tree(query: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache a query for a node and its clones. The result must hold no node, and no type."""
    name = f"{query.__module__}.{query.__name__}"

    @wraps(query)
    def cached(node: Any) -> T:
        answers = node.__dict__.setdefault("answers", {})
        if name not in answers:
            answers[name] = query(node)
        return answers[name]

    return cached


def mark_of(node: ast.AST, kind: type[MarkType]) -> MarkType | None:
    for mark in info(node).marks:
        if isinstance(mark, kind):
            return mark
    return None


def with_mark(node: Node, mark: Mark) -> Node:
    """Return a shallow copy of `node` that has the mark, in place of any other of its class."""
    others = (old for old in info(node).marks if type(old) is not type(mark))
    return copy_with(node, marks=(*others, mark))


def _with_fields(node: Node, fields: dict[str, Any]) -> Node:
    copy = ast.AST.__new__(type(node))
    state = copy.__dict__ = node.__dict__ | fields
    if fields:
        state.pop("answers", None)
        state.pop("descendants", None)
    return copy


class _ChildFields(dict[type[ast.AST], tuple[str, ...]]):
    """The fields of each class of node that may hold other nodes."""

    def __missing__(self, kind: type[ast.AST]) -> tuple[str, ...]:
        fields = () if kind is ast.Constant else kind._fields
        self[kind] = tuple(name for name in fields if name not in ("id", "attr", "type_comment"))
        return self[kind]


_CHILD_FIELDS = _ChildFields()


def children(node: ast.AST) -> list[ast.AST]:
    """Return what `ast.iter_child_nodes` yields, in a fraction of its time."""
    found = []
    for field in _CHILD_FIELDS[type(node)]:
        value = getattr(node, field, None)
        if isinstance(value, ast.AST):
            found.append(value)
        elif type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
    return found


def walk(node: ast.AST) -> list[ast.AST]:
    """Return what `ast.walk` yields. Only the first call for a node visits its tree."""
    found = node.__dict__.get("descendants")
    if found is None:
        found = node.__dict__["descendants"] = children(node)
        for inner in found:
            if _CHILD_FIELDS[type(inner)]:
                found += children(inner)
    return [node, *found]


def map_children(node: Node, change: Callable[[Any], Any]) -> Node:
    """Apply `change` to each child but `ctx`. Return `node` if none changed, and else a copy."""
    changes: dict[str, object] = {}
    for field in _CHILD_FIELDS[type(node)]:
        if field == "ctx":
            continue
        old = getattr(node, field, None)
        if isinstance(old, ast.AST):
            if (child := change(old)) is not old:
                changes[field] = child
        elif type(old) is list:
            new = [change(item) if isinstance(item, ast.AST) else item for item in old]
            if new != old:
                changes[field] = new
    return _with_fields(node, changes) if changes else node


def rewrite(node: Node, change: Callable[[Any], ast.AST | None]) -> Node:
    """Replace, outermost first, each node for which `change` returns a replacement."""
    new = change(node)
    if new is not None:
        return new  # type: ignore[return-value]
    return map_children(node, lambda child: rewrite(child, change))


def is_token(node: ast.AST) -> bool:
    """Return whether the node is an operator or a context, which several parents may share."""
    return not node._fields and not node._attributes


def clone(node: Node) -> Node:
    """Return an equal tree that shares no node with this one."""
    if is_token(node):
        return node
    answers = node.__dict__.setdefault("answers", {})
    copy = map_children(node, clone)
    copy = _with_fields(node, {}) if copy is node else copy
    copy.__dict__["answers"] = answers
    return copy
