"""This module applies rewritten text to a class: it replaces the methods, or rebuilds the class."""

from __future__ import annotations

import ast
import builtins
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

from ast_tools.compiler.frontend.source import scopes
from ast_tools.compiler.ir import syntax
from ast_tools.passes import files, wrappers
from ast_tools.passes.builder import Builder, Function, is_same_code
from ast_tools.passes.definitions import REWRITTEN


def update_methods(cls: type, before: ast.ClassDef, node: ast.ClassDef, builder: Builder) -> bool:
    """Replace the methods of `cls` in place, without evaluating its body again.

    Return False, and change nothing, unless the passes changed only the bodies of methods.
    """
    if not is_same_code(_strip_method_bodies(before), _strip_method_bodies(node)):
        return False
    changes = []
    for old, new in zip(before.body, node.body, strict=True):
        if not is_same_code(old, new):
            assert isinstance(old, Function) and isinstance(new, Function)
            if (method := _find_method(cls, before, old)) is None:
                return False
            changes.append((method, old, new))
    for method, old, new in changes:
        function = builder.build_function(method, old, new, node.name)
        name = scopes.mangle(new.name, node.name)
        if wrappers.redirect(method, function) is function and vars(cls)[name] is method:
            type.__setattr__(cls, name, function)
    return True


def _strip_method_bodies(node: ast.ClassDef) -> ast.ClassDef:
    body = [syntax.copy_with(s, body=[]) if isinstance(s, Function) else s for s in node.body]
    return syntax.copy_with(node, body=body, decorator_list=[])


def _find_method(cls: type, node: ast.ClassDef, wanted: Function) -> FunctionType | None:
    """Return the function that the `def` created, or None if ambiguous, rewritten or compiled."""
    member = vars(cls).get(scopes.mangle(wanted.name, node.name))
    # A property's getter, setter and deleter share a name.
    key = _name_and_arity(wanted)
    written = [s for s in node.body if isinstance(s, Function) and _name_and_arity(s) == key]
    found = [
        function
        for function in wrappers.functions_in(member)
        if wrappers.is_method_of(function, node.name)
        and (function.__code__.co_name, function.__code__.co_argcount) == key
    ]
    if len(found) != len(written):
        return None
    method = found[written.index(wanted)]
    return None if method in REWRITTEN or wrappers.is_compiled(member, method) else method


def _name_and_arity(node: Function) -> tuple[str, int]:
    return node.name, len(node.args.posonlyargs) + len(node.args.args)


def rebuild(cls: type, before: ast.ClassDef, node: ast.ClassDef, builder: Builder) -> Any:
    """Build a new class by running the rewritten body, as a `class` statement would."""
    parameters = getattr(cls, "__type_params__", ())
    cells = {p.__name__: CellType(p) for p in parameters} | {".type_params": CellType(parameters)}
    body = builder.build_body(node, cls.__qualname__, cells)
    if list(map(ast.dump, before.bases)) == list(map(ast.dump, node.bases)):
        bases = vars(cls).get("__orig_bases__", cls.__bases__)
    else:
        bases = builder.evaluate(ast.copy_location(ast.Tuple(node.bases, ast.Load()), node))
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        value = builder.evaluate(keyword.value)
        keywords.update({keyword.arg: value} if keyword.arg else value)
    return builtins.__build_class__(body, node.name, *bases, **keywords)


class _ModuleAlias(ModuleType):
    """The user's module under another file name, since `inspect` finds a class by its module."""

    def __init__(self, name: str, filename: str, scope: dict[str, Any]) -> None:
        super().__init__(name)
        self.__file__, self._scope = filename, scope

    def __getattr__(self, name: str) -> Any:
        if name not in self._scope or name == "__path__":
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return self._scope[name]

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return self._scope


def register_source(cls: type, builder: Builder, text: str) -> None:
    """Make `inspect.getsource(cls)` return the rewritten text."""
    scope = builder.definition.globals
    # Unpickling finds the alias: it first imports the user's module, which runs this function.
    module_name = str(scope.get("__name__")).replace("__mp_main__", "__main__")
    name = f"{module_name}.rewritten_{files.digest(cls.__qualname__, text)}"
    alias = sys.modules[name] = _ModuleAlias(name, builder.filename, scope)
    if cls.__qualname__ != cls.__name__:
        setattr(alias, cls.__name__, cls)
    # `inspect` looks in the text for the qualified name or, from 3.13, at `__firstlineno__`.
    changes: dict[str, object] = {"__module__": name, "__qualname__": cls.__name__}
    if sys.version_info >= (3, 13):
        changes["__firstlineno__"] = 1
    for attribute, value in changes.items():
        type.__setattr__(cls, attribute, value)
