"""This module mirrors `ast` with frozen nodes, which hash and compare by structure.

Each `ast` class has a frozen twin of the same name, which holds tuples in place of lists.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

_TWINS: dict[type, type[AST]] = {}


class ImmutableMeta(type):
    """The metaclass that makes an `ast` node count as an instance of its frozen twin."""

    _original: type

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return super().__subclasscheck__(subclass) or issubclass(
            subclass, vars(cls).get("_original", ())
        )


class AST(metaclass=ImmutableMeta):
    """The twin of `ast.AST`. A position in the source is kept, but takes no part in equality."""

    _original: ClassVar[type] = ast.AST
    _fields: ClassVar[tuple[str, ...]] = ()
    _attributes: ClassVar[tuple[str, ...]] = ()
    _lists: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._fields, args, strict=False))
        if len(args) > len(given) or given.keys() & kwargs.keys():
            raise TypeError(f"{type(self).__name__} takes each of {self._fields} once")
        empty = {name: () if name in self._lists else None for name in self._fields}
        for name, value in {**empty, **given, **kwargs}.items():
            vars(self)[name] = immutable(value)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fields:
            raise AttributeError(f"cannot set `{name}`: this {type(self).__name__} is immutable")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"cannot delete `{name}`: this {type(self).__name__} is immutable")

    def _key(self) -> tuple[object, ...]:
        # 1, 1.0 and True are equal, but are not the same code.
        return type(self), *((type(value), value) for _, value in iter_fields(self))

    def __eq__(self, other: Any) -> bool:
        return self._key() == other._key() if AST in type(other).__mro__ else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return dump(self)


def _twin(original: type[ast.AST]) -> type[AST]:
    if original not in _TWINS:
        members = {
            "__module__": __name__,
            "_original": original,
            "_fields": original._fields,
            "_attributes": original._attributes,
            # The docstring is the grammar's rule, such as "Set(expr* elts)".
            "_lists": tuple(re.findall(r"\* (\w+)", original.__doc__ or "")),
        }
        base: Any = next(base for base in original.__bases__ if issubclass(base, ast.AST))
        twin: Any = ImmutableMeta(original.__name__, (_twin(base),), members)
        _TWINS[original] = twin
    return _TWINS[original]


def immutable(tree: Any) -> Any:
    """Return a frozen copy of an `ast` tree."""
    if isinstance(tree, list | tuple):
        return tuple(map(immutable, tree))
    return _twin(type(tree))(**_parts(tree)) if isinstance(tree, ast.AST) else tree


def mutable(tree: Any) -> Any:
    """Return a new `ast` tree from a frozen one."""
    if isinstance(tree, list | tuple):
        return list(map(mutable, tree))
    if not isinstance(tree, AST):
        return tree
    original, parts = getattr(tree, "_original", type(tree)), _parts(tree)
    if original is ast.Constant:  # A constant's tuple is a real tuple, and must not become a list.
        return original(**parts)
    return original(**{name: mutable(part) for name, part in parts.items()})


def _parts(node: Any) -> dict[str, Any]:
    return {n: getattr(node, n) for n in (*node._fields, *node._attributes) if hasattr(node, n)}


def parse(source: str | bytes, *args: Any, **kwargs: Any) -> Any:
    """Parse source into a frozen tree, as `ast.parse` does."""
    return immutable(ast.parse(source, *args, **kwargs))


def dump(node: AST, *args: Any, **kwargs: Any) -> str:
    """Format a frozen tree, as `ast.dump` does."""
    return ast.dump(mutable(node), *args, **kwargs)


def iter_fields(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each field, as `ast.iter_fields` does."""
    return ast.iter_fields(node)


def iter_child_nodes(node: AST) -> Iterator[AST]:
    """Yield a node's direct children, as `ast.iter_child_nodes` does."""
    for _, part in iter_fields(node):
        parts = part if isinstance(part, list | tuple) else [part]
        yield from (child for child in parts if isinstance(child, AST))


def walk(node: AST) -> Iterator[AST]:
    """Yield a node and all its descendants, as `ast.walk` does."""
    level = [node]
    while level:
        yield from level
        level = [child for parent in level for child in iter_child_nodes(parent)]


class NodeVisitor:
    """The counterpart of `ast.NodeVisitor` for frozen trees."""

    def visit(self, node: AST) -> Any:
        return getattr(self, f"visit_{type(node).__name__}", self.generic_visit)(node)

    def generic_visit(self, node: AST) -> Any:
        for child in iter_child_nodes(node):
            self.visit(child)


class NodeTransformer(NodeVisitor):
    """The counterpart of `ast.NodeTransformer`. It returns a copy and leaves its input alone."""

    def generic_visit(self, node: AST) -> Any:
        parts = _parts(node)
        for name, part in iter_fields(node):
            if isinstance(part, AST):
                parts[name] = self.visit(part)
            elif isinstance(part, list | tuple):
                parts[name] = [new for item in part for new in self._replacements(item)]
        return type(node)(**parts)

    def _replacements(self, item: Any) -> Any:
        if not isinstance(item, AST):
            return [item]
        new = self.visit(item)
        return [new] if isinstance(new, AST) else new or []


_TWINS[ast.AST] = AST
_CLASSES = {
    name: _twin(value)
    for name, value in vars(ast).items()
    if isinstance(value, type) and issubclass(value, ast.AST) and not name.startswith("_")
}
globals().update(_CLASSES)

__all__ = [
    "ImmutableMeta",
    "NodeTransformer",
    "NodeVisitor",
    "dump",
    "immutable",
    "iter_child_nodes",
    "iter_fields",
    "mutable",
    "parse",
    "walk",
    *_CLASSES,
]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
