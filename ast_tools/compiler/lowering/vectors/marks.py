"""The vectorizer marks a loop's scalar body with these, to direct the widening that follows.

`varying.VectorCode` is another of its marks. It is declared with the analysis that must skip it.
"""

import ast
from dataclasses import dataclass

from ast_tools.compiler.ir import syntax


class AllLanes(syntax.Mark):
    """A test whose branch is taken only when it holds in every active lane."""


@dataclass(frozen=True)
class CompressedStore(syntax.Mark):
    """A store of stream compaction: the active lanes write to the next places of a counter."""

    counter: str
    step: int  # how far the counter moves for each active lane
    NODE = ast.Subscript
