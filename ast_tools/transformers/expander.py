"""This module adapts a macro pass to the interface of a LibCST transformer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst

from ast_tools.errors import UnsupportedError
from ast_tools.passes import Pass
from ast_tools.stack import SymbolTable


class Expander(cst.CSTTransformer):
    """A transformer that runs `macro_pass` over the whole tree that it visits."""

    macro_pass: Pass

    def __init__(self, env: Mapping[str, Any]) -> None:
        self.env = env

    def on_visit(self, node: cst.CSTNode) -> bool:
        return False

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        env = self.env if isinstance(self.env, SymbolTable) else SymbolTable({}, dict(self.env))
        tree, env, _ = self.macro_pass.rewrite(updated_node, env, {})
        if env is not self.env and env.locals:
            raise UnsupportedError(
                f"{next(iter(env.locals.values()))!r} cannot be written as a constant",
                remedy="Give a SymbolTable as `env`, in whose locals the value can get a name.",
            )
        return tree
