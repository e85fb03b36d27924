"""This module gives tests the typed IR of some Python. Numba infers types, and nothing is run."""

import linecache
import math
import textwrap
from itertools import count

import numba
import numpy as np

from ast_tools import inline, unroll
from ast_tools.backend.oracle import NumbaOracle
from ast_tools.compiler.frontend.reading import Reader
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.options import Options

# The variables that a snippet may use. Only their types matter.
PARAMETERS = {
    "a": np.zeros(1),
    "b": np.zeros(1),
    "grid": np.zeros((1, 1)),
    "strided": np.zeros(4)[::2],
    "ints": np.zeros(1, np.int64),
    "order": np.zeros(1, np.int64),
    "n": 1,
    "m": 1,
    "u": np.uint64(1),
    "x": 1.0,
    "y": 1.0,
    "flag": True,
}
_GLOBALS = {"np": np, "math": math, "numba": numba, "unroll": unroll, "inline": inline}
_serial = count()


def typed_ir(function, *arguments, **options):
    """Return the IR of a function as it is written, with Numba's types for these arguments."""
    oracle = NumbaOracle(Options(**options))
    types = [oracle.type_of(argument) for argument in arguments]
    return Reader(oracle, Options(**options)).infer_types(capture(function), types)


def snippet(body, **options):
    """Return the typed IR of a function that has this body and takes `PARAMETERS`."""
    return typed_ir(_define(body), *PARAMETERS.values(), **options)


def normalized(body, **options):
    """Return the IR of such a function after the normalization passes, inlining included."""
    oracle = NumbaOracle(Options(**options))
    types = [oracle.type_of(argument) for argument in PARAMETERS.values()]
    reader = Reader(oracle, Options(**options), inline=True)
    return reader.read_normalized(capture(_define(body)), types)


def _define(body):
    text = f"def f({', '.join(PARAMETERS)}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    filename, scope = f"<snippet {next(_serial)}>", {**_GLOBALS}
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), scope)
    return scope["f"]
