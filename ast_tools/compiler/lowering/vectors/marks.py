"""The vectorizer marks a loop's code with these, to direct the passes that follow.

`varying.VectorCode` is another of its marks. It is declared with the analysis that must skip it.
"""

import ast
from dataclasses import dataclass

from ast_tools.compiler.ir import syntax


class AllLanes(syntax.Mark):
    """A test whose branch is taken only when it holds in every active lane."""


class SharedSum(syntax.Mark):
    """An update such as `out[t] += x`, in which all lanes add to one element, in their order."""

    NODE = ast.AugAssign


class Remainder(syntax.Mark):
    """The test of whether a vectorized loop has iterations left over, to run under a mask."""


@dataclass(frozen=True)
class CompressedStore(syntax.Mark):
    """A store of stream compaction: the active lanes write to the next places of a counter."""

    counter: str
    step: int  # how far the counter moves for each active lane
    NODE = ast.Subscript
