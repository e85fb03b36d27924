"""This module builds a function object from rewritten text, without running its `def` again.

Running the `def` would evaluate its defaults and annotations twice, and would lose its closure.
"""

from __future__ import annotations
import __future__

import ast
import sys
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.frontend.source import bytecode, scopes
from ast_tools.passes.definitions import Definition, Node, cell_values, cells_of
from ast_tools.stack import SymbolTable

Function = ast.FunctionDef | ast.AsyncFunctionDef
_ABSENT = object()


def is_same_code(old: ast.AST | None, new: ast.AST | None) -> bool:
    return old is not None and new is not None and ast.dump(old) == ast.dump(new)


class Builder:
    """A builder compiles one rewritten definition in the scopes of the original."""

    def __init__(self, definition: Definition, node: Node, env: SymbolTable, filename: str) -> None:
        self.definition, self.env, self.filename = definition, env, filename
        self.cells = _closure_cells(definition, env)
        code = definition.source.code
        lazy = definition.globals.get("annotations") is __future__.annotations
        module_flags = __future__.annotations.compiler_flag if lazy else 0
        self.flags = code.co_flags if code else module_flags
        owner = definition.source.owner
        # In a class, Python looks for a name that a pass added, such as `__phi`, as `_Class__phi`.
        for inside in (owner, *(n.name for n in ast.walk(node) if isinstance(n, ast.ClassDef))):
            private = {scopes.mangle(name, inside): cell for name, cell in self.cells.items()}
            self.cells = {**private, **self.cells}
        self.module = scopes.compile_inside(node, self.cells, owner, self.flags, filename)

    def evaluate(self, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), self.filename, "eval", dont_inherit=True)
        return eval(code, dict(self.env))

    def decorate(self, value: Any, decorators: Sequence[ast.expr]) -> Any:
        for decorator in reversed([self.evaluate(node) for node in decorators]):
            value = decorator(value)
        return value

    def build_body(self, node: Node, qualname: str, cells: dict[str, CellType]) -> FunctionType:
        """Return a function that runs the definition's body, with no defaults or annotations."""
        wanted = node.name, parsing.first_line(node)
        found = (
            c for c in bytecode.walk_code(self.module) if (c.co_name, c.co_firstlineno) == wanted
        )
        # Take the last match: the dummy scopes around the definition also start on line 1.
        code = _rename_code(list(found)[-1], qualname)
        known = {**self.cells, **cells}
        closure = tuple(known.get(name) or CellType() for name in code.co_freevars)
        function = FunctionType(code, self.definition.globals, node.name, None, closure)
        function.__qualname__ = qualname
        return function

    def build_function(
        self, old: FunctionType, before: Function, node: Function, owner: str
    ) -> FunctionType:
        """Build the replacement for `old`. Unchanged defaults and annotations keep their values."""
        prefix, dot, _ = old.__qualname__.rpartition(".")
        cells = {name: cell for name, cell in cells_of(old).items() if name == "__class__"}
        new = self.build_body(node, prefix + dot + node.name, cells)
        values = dict(old.__kwdefaults__ or {})
        positional = old.__code__.co_varnames[: old.__code__.co_argcount]
        values.update(zip(reversed(positional), reversed(old.__defaults__ or ()), strict=False))
        defaults = self.evaluate_changed(_defaults(before), _defaults(node), values, owner)
        keyword_only = [scopes.mangle(parameter.arg, owner) for parameter in node.args.kwonlyargs]
        new.__kwdefaults__ = {
            name: defaults.pop(name) for name in keyword_only if name in defaults
        } or None
        new.__defaults__ = tuple(defaults.values()) or None
        lazy = bool(self.flags & __future__.annotations.compiler_flag)
        hints = _annotations(before), _annotations(node)
        new.__annotations__ = self.evaluate_changed(*hints, _annotation_values(old), owner, lazy)
        new.__module__ = old.__module__
        if ast.get_docstring(before) == ast.get_docstring(node):
            new.__doc__ = old.__doc__
        if sys.version_info >= (3, 12):
            new.__type_params__ = old.__type_params__
        vars(new).update(vars(old))
        return new

    def evaluate_changed(
        self,
        before: dict[str, ast.expr],
        after: dict[str, ast.expr],
        values: dict[str, Any],
        owner: str,
        as_text: bool = False,
    ) -> dict[str, Any]:
        """Evaluate the expressions in `after`, but reuse `values` for those that did not change."""
        found = {}
        for name, node in after.items():
            key = scopes.mangle(name, owner)
            if key in values and is_same_code(before.get(name), node):
                found[key] = values[key]
            else:
                found[key] = ast.unparse(node) if as_text else self.evaluate(node)
        return found


def _closure_cells(definition: Definition, env: SymbolTable) -> dict[str, CellType]:
    """Return the original's closure cells, plus one for each name that `env` adds or changes."""
    cells, before = dict(definition.cells), cell_values(definition.cells)
    for name in env:
        value = env[name]
        if name in definition.cells:
            if name in env.locals and before.get(name, _ABSENT) is not value:
                cells[name] = CellType(value)
        elif definition.globals.get(name, _ABSENT) is not value:
            cells[name] = CellType(value)
    return cells


def _rename_code(code: CodeType, qualname: str) -> CodeType:
    """Return `code` with a new qualified name, which its nested code objects also take."""
    if sys.version_info < (3, 11):
        return code
    old = code.co_qualname
    constants = tuple(
        _rename_code(part, qualname + part.co_qualname.removeprefix(old))
        if isinstance(part, CodeType) and part.co_qualname.startswith(old)
        else part
        for part in code.co_consts
    )
    return code.replace(co_qualname=qualname, co_consts=constants)


def _defaults(node: Function) -> dict[str, ast.expr]:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    parameters = [*positional[len(positional) - len(spec.defaults) :], *spec.kwonlyargs]
    pairs = zip(parameters, [*spec.defaults, *spec.kw_defaults], strict=True)
    return {parameter.arg: default for parameter, default in pairs if default}


def _annotation_values(function: FunctionType) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # where an annotation may name what is defined later
        import annotationlib

        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF)
    return function.__annotations__


def _annotations(node: Function) -> dict[str, ast.expr]:
    spec = node.args
    parameters = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    found = {p.arg: p.annotation for p in parameters if p and p.annotation}
    return {**found, "return": node.returns} if node.returns else found
