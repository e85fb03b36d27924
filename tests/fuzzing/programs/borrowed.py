"""Programs made of the nests and the array code that the other fuzzers write.

Their loops may have any dependence, so they get no `prange`. Their indices may overrun, so their
reference checks bounds, and the calls that fail that check are left out.
"""

import ast
import re

import numpy as np

from fuzzing import arguments, arrays, nests
from fuzzing.programs.modules import reference_module, users_module
from fuzzing.programs.oracle import Array, Program, make_arguments
from fuzzing.writer import INTEGERS, RANKS, SCALARS

MAX_LINES = 12  # Longer nests take several seconds to compile.


def nest_program(dice):
    nest = nests.random_nest(dice, native=True)
    while nest.source.count("\n") > MAX_LINES:
        nest = nests.random_nest(dice, native=True)
    calls = [
        _nest_call(nest, call, shapes)
        for call in arguments.random_calls(dice, nest)
        if (shapes := arguments.fitted(nest, call))
    ]
    size = _large_size(nest.source, 210_011, 521, 67, 23)
    if size > 521 and any(RANKS[name] == 2 or name == "f" for name in nest.arrays):
        size = 521
    room = 2 * size + 16
    shapes = {name: [room] * RANKS[name] for name in nest.arrays} | {"f": [room * room]}
    if ".flat[" not in nest.source:  # Numba does not check the bounds of a flat index.
        large = arguments.Call((size, min(size - 2, 519), 2))
        calls.insert(0, _nest_call(nest, large, shapes))  # The first call fixes the signature.
    return _program(nest.source.replace("unroll(", "("), calls, parallel=False)


def _nest_call(nest, call, shapes):
    size_type = "python" if nest.dtypes["n"] == "int64" else nest.dtypes["n"]
    given = {name: (size_type, size) for name, size in zip(SCALARS, call.sizes, strict=True)}
    given["params"] = ("python", (3, -2.0))
    for name in nest.arrays:
        dtype, values = nest.dtypes[name], ("normal",)
        if name == "at":
            values = ("integers", 0, arguments.REACH)
        elif nest.exact or name in INTEGERS:
            values = ("integers", 0 if dtype == "uint8" else -5, 6)
        if name == "q":
            dtype = [("mass", dtype), ("speed", dtype)]
        given[name] = Array(dtype, tuple(shapes[name]), values, nest.layouts[name])
    if call.twins:
        first, second = call.twins
        given[second] = given[second]._replace(buffer=first, offset=call.offset)
    return {name: given[name] for name in nest.parameters}


def array_program(dice):
    w = arrays.Writer(dice)
    w.statements(1)
    results = ", ".join(["s", *(name for name, _ in w.named)])
    lines = ["def nest(a, b, u, v, at, n, r):", "    s = 1.0", *w.lines, f"    return {results}"]
    if len(w.lines) > 3:
        return array_program(dice)
    source = "\n".join(lines)
    calls = [_array_call(n) for n in (7, 4, 3, _large_size(source, 521, 131, 41, offset=1))]
    overlapping = _array_call(9)
    overlapping["b"] = overlapping["b"]._replace(buffer="a", offset=1)
    overlapping["v"] = overlapping["v"]._replace(buffer="u")
    narrow = _array_call(6)
    narrow["b"] = narrow["b"]._replace(shape=(1, 6))
    narrow["v"] = narrow["v"]._replace(shape=(1,))
    calls = [call for call in (*calls, overlapping, narrow) if _numpy_accepts(source, call)]
    if not calls:
        return array_program(dice)
    # In a loop the values can grow until their sums are no longer exact.
    return _program(source, calls, parallel="for " not in source and dice.chance(50))


def _numpy_accepts(source, call):
    """Numba checks neither every fancy index, nor the shape of what is added in place."""
    scope = {"np": np}
    exec(source, scope)
    try:
        with np.errstate(all="ignore"):
            scope["nest"](*make_arguments(call)[0])
    except (IndexError, ValueError):
        return False
    return True


def _array_call(n):
    shapes = {"a": (n, n), "b": (n, n), "u": (n,), "v": (n,)}
    call = {name: Array("float64", shape, ("integers", -4, 5)) for name, shape in shapes.items()}
    call["at"] = Array("int64", (n,), ("integers", -n, n))
    return call | {"n": ("python", n), "r": ("python", 1)}


def _large_size(source, *by_depth, offset=0):
    """The size for as many loops as the source nests, which keeps a call to milliseconds."""

    def depth(node):
        return isinstance(node, ast.For) + max(map(depth, ast.iter_child_nodes(node)), default=0)

    return by_depth[min(max(depth(ast.parse(source)) + offset, 1), len(by_depth)) - 1]


def _program(source, calls, parallel):
    tree = ast.parse(re.sub(r"\bdef nest\b", "def kernel", source) + "\nmain = kernel")
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for function in functions:
        option = "parallel=True" if parallel and function.name == "kernel" else ""
        if not function.decorator_list or isinstance(function.decorator_list[0], ast.Name):
            function.decorator_list = [ast.parse(f"njit({option})", mode="eval").body]
    text = ast.unparse(tree)
    for function in functions:
        function.decorator_list[0].keywords.append(ast.keyword("boundscheck", ast.Constant(True)))
    return Program(users_module(text), reference_module(ast.unparse(tree)), calls, may_overrun=True)
