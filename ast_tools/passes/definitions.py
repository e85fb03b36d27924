"""This module finds the definition behind a decorator's argument, and the names it can see."""

from __future__ import annotations

import ast
import contextlib
import dis
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.frontend.source import bytecode, capture, scopes
from ast_tools.passes import trees, wrappers
from ast_tools.stack import SymbolTable, copy_frame_locals

Node = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Source:
    """A definition as the user wrote it, and its text after the passes that have run so far."""

    filename: str
    lines: tuple[str, ...]
    node: Node
    owner: str  # the enclosing class, which mangles private names, or ""
    text: str
    code: CodeType | None  # None for a class whose statement has finished


# The source of each rewritten function and class, from which a second `apply_passes` continues.
REWRITTEN: weakref.WeakKeyDictionary[Any, Source] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Definition:
    """A function or class that is to be rewritten."""

    subject: Any  # the function or class itself, without any wrappers
    source: Source
    globals: dict[str, Any]
    cells: dict[str, CellType]
    locals: dict[str, Any]  # the variables of the enclosing function or class
    above: int | None  # how many decorators stand above `apply_passes`; None in a plain call

    def symbol_table(self) -> SymbolTable:
        """Return a symbol table that passes can change without affecting the module."""
        return SymbolTable({**self.locals, **cell_values(self.cells)}, dict(self.globals))


def cell_values(cells: dict[str, CellType]) -> dict[str, Any]:
    found = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            found[name] = cell.cell_contents
    return found


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def find(given: Any) -> Definition:
    """Find the definition of a function or class, looking through any wrappers."""
    return _find_class(given) if isinstance(given, type) else _find_function(given)


def _find_function(given: Any) -> Definition:
    for function in wrappers.functions_in(given):
        frame, running = _find_frame(_original_code(function).__eq__)
        if running:
            break
    else:
        function = inspect.unwrap(given)
        if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
            raise TypeError(f"expected a `def` or a `class`, not {given!r}")
        frame, running = _find_frame(_original_code(function).__eq__)
    code, scope = function.__code__, function.__globals__
    source = REWRITTEN.get(function) or _read_source(code, scope, function.__qualname__)
    above = _count_decorators_above(frame) if frame and running else None
    return Definition(function, source, scope, cells_of(function), _locals_of(frame, code), above)


def _original_code(function: FunctionType) -> CodeType:
    """Return the code that the function had before any pass rewrote it."""
    source = REWRITTEN.get(function)
    return source.code if source and source.code else function.__code__


def _find_class(cls: type) -> Definition:
    source = REWRITTEN.get(cls)
    name = source.node.name if source else cls.__name__
    frame, running = _find_frame(lambda code: code.co_name == name and not _is_function(code))
    if frame and running:
        scope = frame.f_globals
        source = source or _read_source(running, scope)
    else:
        module = sys.modules.get(cls.__module__)
        scope, frame = getattr(module, "__dict__", {}), None
        if not source:
            found = capture.capture_class(cls)
            node, owner = found.tree(), scopes.enclosing_class(cls.__qualname__)
            text = trees.dedent_definition(node, found.lines)
            source = Source(found.filename, found.lines, node, owner, text, None)
    cells: dict[str, CellType] = {}
    for member in vars(cls).values():
        for method in wrappers.functions_in(member):
            if method.__globals__ is scope and wrappers.is_method_of(method, source.node.name):
                cells.update(cells_of(method))
    above = _count_decorators_above(frame) if frame else None
    return Definition(cls, source, scope, cells, _locals_of(frame, running), above)


def _is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def _read_source(code: CodeType, scope: dict[str, Any], qualname: str = "") -> Source:
    found = capture.locate(code, scope, qualname)
    assert isinstance(found.node, Node)
    # LibCST's parser recurses, so code that is nested too deeply must be refused before parsing.
    parsing.check_depth(found.node, code.co_filename, found.lines)
    text = trees.dedent_definition(found.node, found.lines)
    return Source(code.co_filename, found.lines, found.node, found.owner, text, code)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back


def _defined_by(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            generic = constant.co_name.startswith("<generic parameters")
            yield from _defined_by(constant) if generic else [constant]


def _find_frame(matches: Callable[[CodeType], bool]) -> tuple[FrameType | None, CodeType | None]:
    """Find the frame on the stack that defines a code object for which `matches` is true.

    Return the frame, and also the code if the frame is executing that very definition.
    """
    nearest = None
    for frame in _frames():
        for code in filter(matches, _defined_by(frame.f_code)):
            last = max(line or 0 for _, _, line in code.co_lines())
            if code.co_firstlineno <= frame.f_lineno <= last:
                return frame, code
            nearest = nearest or frame
    return nearest, None


def _count_decorators_above(frame: FrameType) -> int:
    """Count the decorators yet to run: the calls between this one and the store of the result."""
    count = 0
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            if instruction.opname.startswith("STORE_"):
                break
            count += instruction.opname in ("CALL", "CALL_FUNCTION")
    return count


def _locals_of(frame: FrameType | None, code: CodeType | None) -> dict[str, Any]:
    if frame is None or frame.f_locals is frame.f_globals:
        return {}
    # A method does not see its class's attributes, and `global` skips the enclosing function.
    skipped = set(bytecode.global_reads(code)) if code else set()
    return {name: value for name, value in copy_frame_locals(frame).items() if name not in skipped}


def record_rewrite(result: Any, source: Source, text: str) -> None:
    REWRITTEN[result] = replace(source, text=text)


def numbered_lines(source: Source) -> tuple[list[str], int]:
    """Return the original lines and the first one's number, as `inspect.getsourcelines` does."""
    first = parsing.first_line(source.node)
    return [line + "\n" for line in source.lines[first - 1 : source.node.end_lineno]], first
