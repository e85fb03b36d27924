"""This module answers questions about a code object from its bytecode, without needing source."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code itself, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def global_reads(code: CodeType) -> list[str]:
    """Return the global and built-in names that the code reads, sorted."""
    return _operands(code, ("LOAD_GLOBAL", "LOAD_NAME"))


def attribute_reads(code: CodeType) -> list[str]:
    """Return the names of the attributes and methods that the code reads, sorted."""
    return _operands(code, ("LOAD_ATTR", "LOAD_METHOD"))


def imported_modules(code: CodeType) -> list[str]:
    """Return the names of the modules that the code imports, sorted."""
    return _operands(code, ("IMPORT_NAME",))


def _operands(code: CodeType, operations: tuple[str, ...]) -> list[str]:
    return sorted({name for operation, name in _named_operands(code) if operation in operations})


@functools.lru_cache(maxsize=512)
def _named_operands(code: CodeType) -> frozenset[tuple[str, str]]:
    instructions = (each for part in walk_code(code) for each in dis.get_instructions(part))
    return frozenset((x.opname, x.argval) for x in instructions if x.opcode in dis.hasname)


def has_rewritten_asserts(code: CodeType) -> bool:
    """Return whether pytest has replaced an `assert` in this code by calls of its own."""
    return any("@pytest_ar" in part.co_names for part in walk_code(code))


def structural_key(value: object, with_lines: bool = True) -> object:
    """Return plain data that is equal for code objects with the same bytecode and constants.

    With `with_lines`, their names and line numbers must match too.
    """
    if isinstance(value, CodeType):  # The flags in 0xF include those for `*args` and `**kwargs`.
        return (
            (value.co_name, value.co_firstlineno, tuple(value.co_lines())) if with_lines else (),
            (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
            (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars),
            (value.co_flags & 0xF, value.co_code, getattr(value, "co_exceptiontable", b"")),
            structural_key(value.co_consts, with_lines),
        )
    if isinstance(value, tuple):
        return tuple(structural_key(member, with_lines) for member in value)
    if isinstance(value, frozenset):
        return sorted(repr(structural_key(member)) for member in value)
    # Comparing as text distinguishes 1 from 1.0 and 0.0 from -0.0, and makes a NaN equal itself.
    return hex(value) if type(value) is int else repr(value)
