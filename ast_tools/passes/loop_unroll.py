"""This pass does loop unrolling: it expands the `unroll` and `unroll_by` macros.

for k in unroll(range(1, 3)):    ->    total += x**1
    total += x**k                      total += x**2
"""

from __future__ import annotations

from typing import Any

from ast_tools import markers
from ast_tools.passes.base import PASS_ARGS_T, Metadata, Pass
from ast_tools.passes.expansion import expand_macros
from ast_tools.stack import SymbolTable


class loop_unroll(Pass):
    """Expand `for i in unroll(iterable)` fully, and `for i in unroll_by(iterable, n)` in batches.

    The iterable of `unroll`, and `n`, are evaluated when the function is defined.
    """

    def rewrite(self, tree: Any, env: SymbolTable, metadata: Metadata) -> PASS_ARGS_T:
        return expand_macros(tree, env, (markers.unroll, markers.unroll_by)), env, metadata
