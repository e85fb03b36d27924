"""The two modules of a program: the one that a user would write, and its reference."""

import ast

HEADER = """\
import math

import numba
import numpy as np
from numba.extending import register_jitable

from {} import njit, prange
"""
# A division in a `prange` body is written as one of these calls. The user's module gets the
# operator back. The reference has no threads, so it calls a function with NumPy's error model.
DIVISIONS = {"true_divide": ast.Div, "floor_divide": ast.FloorDiv, "remainder": ast.Mod}


def users_module(text):
    return f"{HEADER.format('ast_tools')}\n{ast.unparse(_Operators().visit(ast.parse(text)))}\n"


def reference_module(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "parallel"]
    parts = [HEADER.format("numba"), f"{ast.unparse(tree)}\n"]
    for name, operator in DIVISIONS.items():
        if f"{name}(" in text:
            value = ast.unparse(ast.BinOp(ast.Name("a"), operator(), ast.Name("b")))
            parts.append(f"@njit(error_model='numpy')\ndef {name}(a, b):\n    return {value}\n")
    return "\n".join(parts)


class _Operators(ast.NodeTransformer):
    def visit_Call(self, node):
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in DIVISIONS:
            return ast.BinOp(node.args[0], DIVISIONS[node.func.id](), node.args[1])
        return node
