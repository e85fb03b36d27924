"""Making a function from rewritten text, without running its `def` again."""

from __future__ import annotations
import __future__

import ast
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.frontend.source import bytecode, scopes
from ast_tools.passes.definitions import Definition, Node, contents
from ast_tools.stack import SymbolTable

Function = ast.FunctionDef | ast.AsyncFunctionDef
_ABSENT = object()


def same(old: ast.AST | None, new: ast.AST | None) -> bool:
    return old is not None and new is not None and ast.dump(old) == ast.dump(new)


class Builder:
    """Compiles one rewritten definition, in the scopes of the original."""

    def __init__(self, definition: Definition, node: Node, env: SymbolTable, filename: str) -> None:
        self.definition, self.env, self.filename = definition, env, filename
        self.cells = _cells(definition, env)
        code = definition.source.code
        lazy = definition.globals.get("annotations") is __future__.annotations
        self.flags = code.co_flags if code else __future__.annotations.compiler_flag * lazy
        owner = definition.source.owner
        # In a class, Python looks for a name that a pass added, such as `__phi`, as `_Class__phi`.
        for inside in (owner, *(n.name for n in ast.walk(node) if isinstance(n, ast.ClassDef))):
            private = {scopes.mangled(name, inside): cell for name, cell in self.cells.items()}
            self.cells = {**private, **self.cells}
        self.module = scopes.enclosed(node, self.cells, owner, self.flags, filename)

    def evaluate(self, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), self.filename, "eval", dont_inherit=True)
        return eval(code, dict(self.env))

    def bare(self, node: Node, qualname: str, cells: dict[str, CellType]) -> FunctionType:
        """The function that runs a definition's body."""
        wanted = node.name, parsing.first_line(node)
        found = (c for c in bytecode.nested(self.module) if (c.co_name, c.co_firstlineno) == wanted)
        # The scopes round it also start on line 1, but come first.
        code = _renamed(list(found)[-1], qualname)
        known = {**self.cells, **cells}
        closure = tuple(known.get(name) or CellType() for name in code.co_freevars)
        function = FunctionType(code, self.definition.globals, node.name, None, closure)
        function.__qualname__ = qualname
        return function

    def function(
        self, old: FunctionType, before: Function, node: Function, owner: str
    ) -> FunctionType:
        """A function like `old`. Defaults and annotations that did not change keep their values."""
        prefix, dot, _ = old.__qualname__.rpartition(".")
        own = zip(old.__code__.co_freevars, old.__closure__ or (), strict=True)
        cells = {name: cell for name, cell in own if name == "__class__"}
        new = self.bare(node, prefix + dot + node.name, cells)
        values = dict(old.__kwdefaults__ or {})
        positional = old.__code__.co_varnames[: old.__code__.co_argcount]
        values.update(zip(reversed(positional), reversed(old.__defaults__ or ()), strict=False))
        defaults = self.reused(dict(_defaults(before)), dict(_defaults(node)), values, owner)
        named = [scopes.mangled(parameter.arg, owner) for parameter in node.args.kwonlyargs]
        new.__kwdefaults__ = {
            name: defaults.pop(name) for name in named if name in defaults
        } or None
        new.__defaults__ = tuple(defaults.values()) or None
        notes = dict(_annotations(before)), dict(_annotations(node))
        lazy = bool(self.flags & __future__.annotations.compiler_flag)
        new.__annotations__ = self.reused(*notes, _annotation_values(old), owner, lazy)
        new.__module__ = old.__module__
        if ast.get_docstring(before) == ast.get_docstring(node):
            new.__doc__ = old.__doc__
        if sys.version_info >= (3, 12):
            new.__type_params__ = old.__type_params__
        vars(new).update(vars(old))
        return new

    def reused(
        self,
        before: dict[str, ast.expr],
        after: dict[str, ast.expr],
        values: dict[str, Any],
        owner: str,
        as_text: bool = False,
    ) -> dict[str, Any]:
        found = {}
        for name, node in after.items():
            key = scopes.mangled(name, owner)
            if key in values and same(before.get(name), node):
                found[key] = values[key]
            else:
                found[key] = ast.unparse(node) if as_text else self.evaluate(node)
        return found


def _cells(definition: Definition, env: SymbolTable) -> dict[str, CellType]:
    """The original's own cells, and new ones for the names that the module would get wrong."""
    cells, before = dict(definition.cells), contents(definition.cells)
    for name in env:
        value = env[name]
        if name in definition.cells:
            if name in env.locals and before.get(name, _ABSENT) is not value:
                cells[name] = CellType(value)
        elif definition.globals.get(name, _ABSENT) is not value:
            cells[name] = CellType(value)
    return cells


def _renamed(code: CodeType, qualname: str) -> CodeType:
    if sys.version_info < (3, 11):
        return code
    old = code.co_qualname
    constants = tuple(
        _renamed(part, qualname + part.co_qualname.removeprefix(old))
        if isinstance(part, CodeType) and part.co_qualname.startswith(old)
        else part
        for part in code.co_consts
    )
    return code.replace(co_qualname=qualname, co_consts=constants)


def _defaults(node: Function) -> Iterator[tuple[str, ast.expr]]:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    parameters = [*positional[len(positional) - len(spec.defaults) :], *spec.kwonlyargs]
    for parameter, default in zip(parameters, [*spec.defaults, *spec.kw_defaults], strict=True):
        if default:
            yield parameter.arg, default


def _annotation_values(function: FunctionType) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # where an annotation may name what is defined later
        import annotationlib

        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    return function.__annotations__


def _annotations(node: Function) -> Iterator[tuple[str, ast.expr]]:
    spec = node.args
    for parameter in (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg):
        if parameter and parameter.annotation:
            yield parameter.arg, parameter.annotation
    if node.returns:
        yield "return", node.returns
