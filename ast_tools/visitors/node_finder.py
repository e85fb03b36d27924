"""This module finds a node of an `ast` tree by a key."""

from __future__ import annotations

import abc
import ast

__all__ = ["NodeFinder"]


class NodeFinder(ast.NodeVisitor, abc.ABC):
    """After `visit(tree)`, `target` is the first node that has the key of `node`, or None."""

    def __init__(self, node: ast.AST) -> None:
        self.key = self._get_key(node)
        self.target: ast.AST | None = None

    @abc.abstractmethod
    def _get_key(self, node: ast.AST) -> object:
        """Return the key by which nodes are compared."""

    def visit(self, node: ast.AST) -> None:
        if self.target is None:
            if self._get_key(node) == self.key:
                self.target = node
            else:
                super().visit(node)
