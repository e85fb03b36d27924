"""This module renames the variables of an `ast` tree."""

from __future__ import annotations

import ast
from collections.abc import Mapping

__all__ = ["Renamer"]


class Renamer(ast.NodeTransformer):
    """A transformer that renames each `Name` in `name_map`, whatever its scope."""

    def __init__(self, name_map: Mapping[str, str]) -> None:
        self.name_map = name_map

    def visit_Name(self, node: ast.Name) -> ast.Name:
        new = ast.Name(self.name_map.get(node.id, node.id), getattr(node, "ctx", ast.Load()))
        return ast.copy_location(new, node)
