"""This pass expands the `inline` macro: it folds a branch whose condition is known at definition.

if inline(FAST):
    y = x * x        ->    y = x * x        # if FAST is true
else:
    y = pow(x, 2)
"""

from __future__ import annotations

from typing import Any

from ast_tools import markers
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.passes.expansion import expand_macros
from ast_tools.stack import SymbolTable


class if_inline(Pass):
    """Keep only the chosen branch of `if inline(condition)`, evaluated at definition time."""

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        return expand_macros(tree, env, (markers.inline,)), env, metadata
