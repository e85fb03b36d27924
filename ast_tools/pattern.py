"""This module matches `ast` trees against patterns, which are Python text with holes in it."""

from __future__ import annotations

import ast
import re
import textwrap
from typing import Any

__all__ = ["ASTPattern", "ast_match"]

# Strings and comments are matched only so that braces inside them are skipped.
_TOKEN = re.compile(
    r"""(?P<quote>'''|\"\"\"|'|")(?:\\.|.)*?(?P=quote)|#[^\n]*"""
    r"|\{(?P<name>[^\W\d]\w*)(?::(?P<space> *)(?:ast\.)?(?P<kind>[^\W\d]\w*))?\}",
    re.DOTALL,
)
_IGNORED = ("ctx", "kind", "type_comment", "type_ignores")


class ASTPattern:
    """Python text in which `{name}` stands for any node, and `{name:NodeType}` for one of a type.

    A hole on a line of its own stands for one statement. A name used twice needs equal nodes.
    """

    def __init__(self, s: str) -> None:
        self._holes: dict[str, tuple[str, type]] = {}
        self._body = ast.parse(_TOKEN.sub(self._replace_hole, textwrap.dedent(s).strip())).body

    def _replace_hole(self, token: re.Match[str]) -> str:
        kind = getattr(ast, token["kind"], None) if token["kind"] else object
        if not token["name"] or token["space"] and not isinstance(kind, type):  # `{key: value}`
            return token[0]
        if not isinstance(kind, type):
            raise ValueError(f"`ast` has no node type {token['kind']}, which {token[0]} asks for")
        identifier = f"__hole_{len(self._holes)}__"
        self._holes[identifier] = token["name"], kind
        return identifier

    def match(self, node: ast.AST) -> dict[str, Any] | None:
        """Return the node in each hole, or None. A match may be `{}`, so test it with `is None`."""
        if not isinstance(node, ast.AST):
            raise TypeError(f"a pattern matches `ast` nodes, not {type(node).__name__}")
        wanted: list[Any] = self._body
        if isinstance(node, ast.expr):
            wanted = [part.value if isinstance(part, ast.Expr) else part for part in wanted]
        found: dict[str, Any] = {}
        given = node.body if isinstance(node, ast.Module) else [node]
        return found if self._unify(wanted, given, found) else None

    def _unify(self, wanted: Any, given: Any, found: dict[str, Any]) -> bool:
        bare = wanted.value if isinstance(wanted, ast.Expr) else wanted
        # A hole can also stand where the tree holds a string, as in `x.{attribute}`.
        identifier = bare.id if isinstance(bare, ast.Name) else bare
        if isinstance(identifier, str) and identifier in self._holes:
            name, kind = self._holes[identifier]
            if isinstance(given, ast.Expr) and not isinstance(given, kind):
                given = given.value
            if given is None or not isinstance(given, kind):
                return False
            return found.setdefault(name, given) is given or self._unify(found[name], given, {})
        if type(wanted) is not type(given):
            return False
        if isinstance(wanted, list):
            pairs = zip(wanted, given, strict=True)
            return len(wanted) == len(given) and all(self._unify(*pair, found) for pair in pairs)
        if isinstance(wanted, ast.AST):
            fields = (
                (name, part) for name, part in ast.iter_fields(wanted) if name not in _IGNORED
            )
            return all(
                self._unify(part, getattr(given, name, None), found) for name, part in fields
            )
        return bool(wanted == given)


def ast_match(pattern: ASTPattern | str, node: ast.AST) -> dict[str, Any] | None:
    """Match a node against an `ASTPattern`, or the text of one."""
    return (ASTPattern(pattern) if isinstance(pattern, str) else pattern).match(node)
