"""This module replaces the nodes of a LibCST tree by looking them up in a table."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Mapping
from typing import Any

import libcst as cst

__all__ = ["NodeReplacer"]


class NodeReplacer(cst.CSTTransformer, abc.ABC):
    """A transformer that replaces each node whose key is in `node_table`."""

    def __init__(self, node_table: Mapping[Any, cst.CSTNode] | None = None) -> None:
        self.node_table = dict(node_table or {})

    @abc.abstractmethod
    def _get_key(self, node: cst.CSTNode) -> Hashable:
        """Return the key under which `node` is looked up."""

    def add_replacement(self, node: cst.CSTNode, new: cst.CSTNode) -> None:
        """Replace every node that has the same key as `node` with `new`."""
        self.node_table[self._get_key(node)] = new

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        key = self._get_key(original_node)
        if key in self.node_table:
            return self.node_table[key]
        return super().on_leave(original_node, updated_node)
