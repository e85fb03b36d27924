"""This module offers the `if_inline` pass as a LibCST transformer and as a function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst

from ast_tools.passes import if_inline
from ast_tools.transformers.expander import Expander

__all__ = ["Inliner", "inline_ifs"]


class Inliner(Expander):
    """A transformer that keeps the chosen branch of `if inline(condition)`, evaluated in `env`."""

    macro_pass = if_inline()


def inline_ifs(tree: cst.CSTNode, env: Mapping[str, Any]) -> Any:
    """Return the tree with each `if inline(condition)` replaced by its chosen branch."""
    return tree.visit(Inliner(env))
