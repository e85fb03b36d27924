"""Making a class from rewritten text."""

from __future__ import annotations

import ast
import builtins
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

from ast_tools.compiler.frontend.source import scopes
from ast_tools.compiler.ir import syntax
from ast_tools.passes import files, wrappers
from ast_tools.passes.building import Builder, Function, same
from ast_tools.passes.definitions import MADE


def updated(cls: type, before: ast.ClassDef, node: ast.ClassDef, builder: Builder) -> bool:
    """Give a class its new methods, if nothing else changed. Nothing is evaluated again."""
    if not same(_outline(before), _outline(node)):
        return False
    changes = []
    for old, new in zip(before.body, node.body, strict=True):
        if not same(old, new):
            assert isinstance(old, Function) and isinstance(new, Function)
            if (method := _method(cls, before, old)) is None:
                return False
            changes.append((method, old, new))
    for method, old, new in changes:
        made = builder.function(method, old, new, node.name)
        name = scopes.mangled(new.name, node.name)
        if wrappers.redirect(method, made) is made and vars(cls)[name] is method:
            type.__setattr__(cls, name, made)
    return True


def _outline(node: ast.ClassDef) -> ast.ClassDef:
    body = [syntax.noted(s, body=[]) if isinstance(s, Function) else s for s in node.body]
    return syntax.noted(node, body=body, decorator_list=[])


def _method(cls: type, node: ast.ClassDef, wanted: Function) -> FunctionType | None:
    """The function that a `def` made, if there is no doubt and it runs the code of that text."""
    member = vars(cls).get(scopes.mangled(wanted.name, node.name))
    # A property's getter, setter and deleter share a name.
    written = [s for s in node.body if isinstance(s, Function) and _form(s) == _form(wanted)]
    found = [
        function
        for function in wrappers.functions_in(member)
        if wrappers.is_method_of(function, node.name)
        and (function.__code__.co_name, function.__code__.co_argcount) == _form(wanted)
    ]
    if len(found) != len(written):
        return None
    method = found[written.index(wanted)]
    return None if method in MADE or wrappers.is_compiled(member, method) else method


def _form(node: Function) -> tuple[str, int]:
    return node.name, len(node.args.posonlyargs) + len(node.args.args)


def rebuilt(cls: type, before: ast.ClassDef, node: ast.ClassDef, builder: Builder) -> Any:
    """Run the new body, as a `class` statement would."""
    parameters = getattr(cls, "__type_params__", ())
    cells = {p.__name__: CellType(p) for p in parameters} | {".type_params": CellType(parameters)}
    body = builder.bare(node, cls.__qualname__, cells)
    if list(map(ast.dump, before.bases)) == list(map(ast.dump, node.bases)):
        bases = vars(cls).get("__orig_bases__", cls.__bases__)
    else:
        bases = builder.evaluate(ast.copy_location(ast.Tuple(node.bases, ast.Load()), node))
    keywords: dict[str, Any] = {}
    for word in node.keywords:
        value = builder.evaluate(word.value)
        keywords.update({word.arg: value} if word.arg else value)
    return builtins.__build_class__(body, node.name, *bases, **keywords)


class _Alias(ModuleType):
    """The user's module under another file name. `inspect` finds a class's text by its module."""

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


def show_source(cls: type, builder: Builder, text: str) -> None:
    """Make `inspect.getsource` give the new text."""
    scope = builder.definition.globals
    # Importing "user.rewritten_..." imports "user" first, which registers it: so pickles work.
    home = str(scope.get("__name__")).replace("__mp_main__", "__main__")
    name = f"{home}.rewritten_{files.digest(cls.__qualname__, text)}"
    alias = sys.modules[name] = _Alias(name, builder.filename, scope)
    if cls.__qualname__ != cls.__name__:
        setattr(alias, cls.__name__, cls)
    # `inspect` looks in the text for the qualified name or, from Python 3.13, at this line.
    changes: dict[str, object] = {"__module__": name, "__qualname__": cls.__name__}
    if sys.version_info >= (3, 13):
        changes["__firstlineno__"] = 1
    for attribute, value in changes.items():
        type.__setattr__(cls, attribute, value)
