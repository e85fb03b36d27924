"""Finding the definition behind what a decorator is given, and the names that it can see."""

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
    owner: str
    text: str
    code: CodeType | None  # None for a class whose statement has finished


# For stacked decorators: what each function and class that we made came from.
MADE: weakref.WeakKeyDictionary[Any, Source] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Definition:
    """A function or class that is to be rewritten."""

    subject: Any
    source: Source
    globals: dict[str, Any]
    cells: dict[str, CellType]
    locals: dict[str, Any]  # of the scope that holds it
    above: int | None  # how many decorators have yet to run; None unless we are one

    def names(self) -> SymbolTable:
        """A table that passes can change without harm to the module."""
        return SymbolTable({**self.locals, **contents(self.cells)}, dict(self.globals))


def contents(cells: dict[str, CellType]) -> dict[str, Any]:
    found = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):  # It is assigned later.
            found[name] = cell.cell_contents
    return found


def cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def find(given: Any) -> Definition:
    return _of_class(given) if isinstance(given, type) else _of_function(given)


def _of_function(given: Any) -> Definition:
    for function in wrappers.functions_in(given):
        frame, running = _holder(_written_code(function).__eq__)
        if running:
            break
    else:
        function = inspect.unwrap(given)
        if not isinstance(function, FunctionType) or function.__code__.co_name == "<lambda>":
            raise TypeError(f"expected a `def` or a `class`, not {given!r}")
        frame, running = _holder(_written_code(function).__eq__)
    code, scope = function.__code__, function.__globals__
    source = MADE.get(function) or _source(code, capture.locate(code, scope, function.__qualname__))
    above = _decorators_above(frame) if frame and running else None
    return Definition(function, source, scope, cells_of(function), _locals(frame, code), above)


def _written_code(function: FunctionType) -> CodeType:
    return function in MADE and MADE[function].code or function.__code__


def _of_class(cls: type) -> Definition:
    source = MADE.get(cls)
    name = source.node.name if source else cls.__name__
    frame, running = _holder(lambda code: code.co_name == name and not _is_function(code))
    if frame and running:
        scope = frame.f_globals
        source = source or _source(running, capture.locate(running, scope))
    else:
        module = sys.modules.get(cls.__module__)
        scope, frame = getattr(module, "__dict__", {}), None
        if not source:
            found = capture.capture_class(cls)
            node, owner = found.tree(), scopes.owner_in(cls.__qualname__)
            text = trees.dedented(node, found.lines)
            source = Source(found.filename, found.lines, node, owner, text, None)
    cells: dict[str, CellType] = {}
    for member in vars(cls).values():
        for method in wrappers.functions_in(member):
            if method.__globals__ is scope and wrappers.is_method_of(method, source.node.name):
                cells.update(cells_of(method))
    above = _decorators_above(frame) if frame else None
    return Definition(cls, source, scope, cells, _locals(frame, running), above)


def _is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def _source(code: CodeType, found: capture.Located) -> Source:
    assert isinstance(found.node, Node)
    # LibCST recurses, so what is past the limits must be refused before it is parsed.
    parsing.check_depth(found.node, code.co_filename, found.lines)
    text = trees.dedented(found.node, found.lines)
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


def _holder(matches: Callable[[CodeType], bool]) -> tuple[FrameType | None, CodeType | None]:
    """The frame that defines such code and, if it is at that very statement, the code."""
    nearest = None
    for frame in _frames():
        for code in filter(matches, _defined_by(frame.f_code)):
            last = max(line or 0 for _, _, line in code.co_lines())
            if code.co_firstlineno <= frame.f_lineno <= last:
                return frame, code
            nearest = nearest or frame
    return nearest, None


def _decorators_above(frame: FrameType) -> int:
    """The calls that stand between the running decorator and the store of the definition's name."""
    count = 0
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            if instruction.opname.startswith("STORE_"):
                break
            count += instruction.opname in ("CALL", "CALL_FUNCTION")
    return count


def _locals(frame: FrameType | None, code: CodeType | None) -> dict[str, Any]:
    if frame is None or frame.f_locals is frame.f_globals:
        return {}
    # A method does not see its class's attributes, and `global` skips the function round it.
    skipped = set(bytecode.global_reads(code)) if code else set()
    return {name: value for name, value in copy_frame_locals(frame).items() if name not in skipped}


def remember(made: Any, source: Source, text: str) -> None:
    MADE[made] = replace(source, text=text)


def numbered_lines(source: Source) -> tuple[list[str], int]:
    """The user's text, as `inspect.getsourcelines` gives it."""
    first = parsing.first_line(source.node)
    return [line + "\n" for line in source.lines[first - 1 : source.node.end_lineno]], first
