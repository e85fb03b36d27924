"""These loops define some of NumPy's functions, and are inlined in place of a call.

Each gives the bits of Numba's own. The exceptions are those that Numba hands to BLAS, which adds
in an order of its own: `find_definition` offers them only where floats may be regrouped.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import FLOAT64, INT64


def identity(n: Any) -> Any:
    unit = np.zeros((n, n))
    for row in range(n):
        unit[row, row] = 1.0
    return unit


def linspace(start: Any, stop: Any, count: Any) -> Any:
    points = np.empty(count)
    if count > 1:
        step = np.divide(stop - start, count - 1)
        for point in range(count - 1):
            points[point] = start + point * step
        points[count - 1] = stop
    elif count == 1:
        points[0] = start
    return points


def cross(a: Any, b: Any) -> Any:
    (a0, a1, a2), (b0, b1, b2) = a, b
    return np.array([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0])


def outer(a: Any, b: Any) -> Any:
    product = np.empty((len(a), len(b)))
    for row in range(len(a)):
        for column in range(len(b)):
            product[row, column] = a[row] * b[column]
    return product


def trace(a: Any) -> Any:
    total = 0.0
    for row in range(min(a.shape[0], a.shape[1])):
        total += a[row, row]
    return total


def dot(a: Any, b: Any) -> Any:
    total = 0.0
    for term in range(len(a)):
        total += a[term] * b[term]
    return total


def matrix_vector(a: Any, b: Any) -> Any:
    product = np.zeros(a.shape[0])
    for row in range(a.shape[0]):
        for term in range(len(b)):
            product[row] += a[row, term] * b[term]
    return product


def vector_matrix(a: Any, b: Any) -> Any:
    product = np.zeros(b.shape[1])
    for column in range(b.shape[1]):
        for term in range(len(a)):
            product[column] += a[term] * b[term, column]
    return product


def matrix_matrix(a: Any, b: Any) -> Any:
    product = np.zeros((a.shape[0], b.shape[1]))
    for row in range(a.shape[0]):
        for column in range(b.shape[1]):
            for term in range(a.shape[1]):
                product[row, column] += a[row, term] * b[term, column]
    return product


def norm(a: Any) -> Any:
    total = 0.0
    for term in range(len(a)):
        total += a[term] * a[term]
    return np.sqrt(total)


Definition = Callable[..., Any]
# By the function, and the rank of each float64 argument. "n" stands for an int64.
_EXACT: dict[tuple[object, ...], Definition] = {
    (np.eye, "n"): identity,
    (np.identity, "n"): identity,
    (np.linspace, 0, 0, "n"): linspace,
    (np.cross, 1, 1): cross,
    (np.outer, 1, 1): outer,
    (np.trace, 2): trace,
}
PRODUCTS: dict[tuple[object, ...], Definition] = {
    (np.dot, 1, 1): dot,
    (np.dot, 2, 1): matrix_vector,
    (np.dot, 1, 2): vector_matrix,
    (np.dot, 2, 2): matrix_matrix,
}
_REGROUPING = {**PRODUCTS, (np.linalg.norm, 1): norm}


def find_definition(function: object, arguments: list[ast.expr]) -> tuple[Definition | None, bool]:
    """Return the definition for a call, or None, and whether it regroups a float sum."""
    types = [syntax.type_of(argument) for argument in arguments]
    kinds = ["n" if x == INT64 else x and x.element == FLOAT64 and x.ndim for x in types]
    if not all(x and (x == INT64 or x.element == FLOAT64) for x in types) or not callable(function):
        return None, False
    key = (function, *kinds)
    return _EXACT.get(key) or _REGROUPING.get(key), key in _REGROUPING
