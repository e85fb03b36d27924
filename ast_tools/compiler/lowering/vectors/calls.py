"""This module builds typed calls of the functions in `runtime.vectors`."""

from __future__ import annotations

import ast

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.varying import VectorCode
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64, NONE, Type
from ast_tools.compiler.ir.typing import unify

_RESULTS = {
    "lanes": INT64,
    "truth": BOOL,
    "any_lane": BOOL,
    "are_small": BOOL,
    "store": NONE,
    "compress": NONE,
    "count_lanes": INT64,
}


def as_vector_code(statement: ir.Simple, gives_vector: bool = True) -> ir.Statement:
    """Mark a statement as vector code already. A marked `k += n` adds `n` for each active lane."""
    return ir.Simple(syntax.with_mark(statement.node, VectorCode(gives_vector)))


def vector(function: str, *arguments: syntax.Piece, type: Type | None = None) -> ast.Call:
    """Return a call of `runtime.vectors.<function>`. A vector is typed as one of its lanes."""
    nodes = list(map(syntax.to_node, arguments))
    types = [type_ for node in nodes if (type_ := syntax.type_of(node))]
    if type is None and len(types) == len(nodes):
        if function in ("splat", "small", "last_lane", "load", "load_run"):
            type = types[0].element
        elif function in ("where", "fold"):
            type = unify(types[1:])
    callee = syntax.runtime(f"vectors.{function}")
    return syntax.call(callee, *nodes, type=type or _RESULTS.get(function))
