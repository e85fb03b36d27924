"""Staging leaves these marks on a buffer's elements, for the vectorizer to read.

A buffer that a vectorized loop reads is laid out in panels as wide as a vector. With 8 lanes, the
element `a[k, j]` becomes `a_staged[j // 8, k, j % 8]`.
"""

from ast_tools.compiler.ir import syntax


class Padded(syntax.Mark):
    """An element of a buffer with room for whole vectors, so the loop's tail needs no mask."""


class PanelNumber(syntax.Mark):
    """The index `j // 8`, which is the same in every lane."""


class PanelLane(syntax.Mark):
    """The index `j % 8`, which is the lane's own number."""
