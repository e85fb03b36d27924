"""This module defines the interface that every source-to-source pass implements."""

from __future__ import annotations

import abc
from collections.abc import MutableMapping
from typing import Any

from ast_tools.stack import SymbolTable

Metadata = MutableMapping[Any, Any]

PASS_ARGS_T = tuple[Any, SymbolTable, Metadata]
"""What a pass takes and returns: a tree, the names that it can see, and the shared metadata."""


class Pass(abc.ABC):
    """A rewrite of one function or class."""

    @abc.abstractmethod
    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        """Return the new tree, with the names and the metadata for the next pass.

        The tree is a LibCST node, or an `ast` node under `apply_ast_passes`.
        """

    def __call__(self, arguments: PASS_ARGS_T) -> PASS_ARGS_T:
        return self.rewrite(*arguments)
