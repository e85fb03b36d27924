"""An expression with the types that Numba gives it, as the analysis would meet it."""

import ast
import builtins
import cmath
import math
import operator

import numba
import numpy as np

from ast_tools.backend.oracle import plain_type
from ast_tools.compiler.ir import syntax

SCOPE = {"np": np, "math": math, "cmath": cmath, "operator": operator, "numba": numba}


def typed(text, types, result=None):
    """`types` has the Numba type of each variable. Other names are in `SCOPE`, or builtins."""
    tree = ast.parse(text, mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in types:
            syntax.annotate(node, type=plain_type(types[node.id]))
        elif isinstance(node, ast.Constant):
            syntax.annotate(node, type=plain_type(numba.typeof(node.value)))
        elif isinstance(node, ast.Name | ast.Attribute):
            if (path := ast.unparse(node)).partition(".")[0] in {*SCOPE, *vars(builtins)}:
                syntax.annotate(node, bound=eval(path, dict(SCOPE)))
    if result is not None:
        syntax.annotate(tree, type=plain_type(result))
    return tree


def compiled(parameters, body, **options):
    scope = dict(SCOPE)
    exec(f"def function({', '.join(parameters)}):\n    " + "\n    ".join(body), scope)
    return numba.njit(scope["function"], **options)
