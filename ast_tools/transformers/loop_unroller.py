"""This module offers the `loop_unroll` pass as a LibCST transformer and as a function."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import libcst as cst

from ast_tools.passes import loop_unroll
from ast_tools.transformers.expander import Expander

__all__ = ["Unroller", "unroll_for_loops"]


class Unroller(Expander):
    """A transformer that expands `for i in unroll(iterable)`, evaluated in `env`."""

    macro_pass = loop_unroll()


def unroll_for_loops(tree: cst.CSTNode, env: Mapping[str, Any]) -> Any:
    """Return the tree with each loop over `unroll` or `unroll_by` expanded."""
    return tree.visit(Unroller(env))
