"""This module decides from bytecode which callees are too large to be worth reading.

Every function of a program is rewritten, and analyses all that it calls. Without a bound on the
calls below it, a chain would cost the square of its length, and a diamond far more.
"""

from __future__ import annotations

import dis
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.frontend.source.capture import lookup


def is_large_or_parallel(callee: object) -> bool:
    """Whether the callee is long, has threads of its own, or has too much below it."""
    if _is_opaque(callee):
        return True
    lines, pending = 0, [[ir.python_function(callee)]]
    while pending:
        path = pending.pop()
        lines += _count_lines(path[-1].__code__)
        if lines > limits.MAX_CALL_TREE_LINES or len(path) > limits.MAX_CALL_DEPTH:
            return True
        pending += [[*path, inner] for inner in _callees(path[-1]) if inner not in path]
    return False


def _is_opaque(callee: object) -> bool:
    has_threads = bool(getattr(callee, "targetoptions", {}).get("parallel"))
    return (
        has_threads or _count_lines(ir.python_function(callee).__code__) > limits.MAX_HELPER_LINES
    )


def _callees(function: FunctionType) -> list[FunctionType]:
    """Return the function behind each mention of a dispatcher whose source would be read."""
    found = []
    for name, count in _outer_names(function.__code__).items():
        with suppress(KeyError):
            value = lookup(function, name)
            inner = ir.python_function(value)
            if inner is not value and isinstance(inner, FunctionType) and not _is_opaque(value):
                found += [inner] * count
    return found


@lru_cache(maxsize=256)
def _outer_names(code: CodeType) -> Counter[str]:
    loads = ("LOAD_GLOBAL", "LOAD_DEREF")
    return Counter(x.argval for x in dis.get_instructions(code) if x.opname in loads)


@lru_cache(maxsize=256)
def _count_lines(code: CodeType) -> int:
    return len({line for *_, line in code.co_lines()})
