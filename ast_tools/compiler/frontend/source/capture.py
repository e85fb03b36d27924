"""This module finds a function's source, and proves that it matches the code that was imported.

A file may be edited after its import. So each candidate text is compiled, and is accepted only if
that gives the function's own bytecode.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any, TypeVar

from ast_tools.compiler.frontend.source import bytecode, scopes, texts
from ast_tools.errors import SourceError, Span, UnsupportedError

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
_Node = TypeVar("_Node", bound=ast.AST)


@dataclass(frozen=True, eq=False)
class Captured:
    """A function, with the text that it was compiled from."""

    function: FunctionType
    filename: str
    lines: tuple[str, ...] = field(repr=False)  # of the whole file, without line ends
    _definition: ast.FunctionDef = field(repr=False)
    _extra: Mapping[str, object] = field(default_factory=dict, repr=False)

    def tree(self) -> ast.FunctionDef:
        """Return a fresh tree without decorators, at the file's lines and UTF-8 byte columns."""
        return _copy(self._definition)

    def lookup(self, name: str) -> Any:
        """Return the current value of a name from outside the function, or raise `KeyError`."""
        return self._extra[name] if name in self._extra else lookup(self.function, name)

    def with_scope(self, values: Mapping[str, object]) -> Captured:
        """Return a copy in which `values` shadow the names that the function can see."""
        return replace(self, _extra={**self._extra, **values})


@dataclass(frozen=True, eq=False)
class CapturedClass:
    """A class, with the text that its methods were compiled from."""

    cls: type
    filename: str
    lines: tuple[str, ...] = field(repr=False)
    _definition: ast.ClassDef = field(repr=False)

    def tree(self) -> ast.ClassDef:
        """Return a fresh tree as it was written: with its decorators, and with no name mangled."""
        return _copy(self._definition)


@dataclass(frozen=True, eq=False)
class Located:
    """A definition in its file. The node is shared, and must not be changed."""

    node: _Definition
    owner: str  # the enclosing class, which mangles private names, or ""
    lines: tuple[str, ...] = field(repr=False)


def lookup(function: FunctionType, name: str) -> Any:
    """Look a name up in the function's closure, then its globals, then its builtins."""
    free = function.__code__.co_freevars
    if name in free and function.__closure__:
        try:
            return function.__closure__[free.index(name)].cell_contents
        except ValueError:
            raise KeyError(name) from None
    if name in function.__globals__:
        return function.__globals__[name]
    return function.__builtins__[name]  # type: ignore[attr-defined]


def capture(function: Callable[..., Any]) -> Captured:
    """Find the source of this very function, never of one that it wraps, or raise `SourceError`."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"expected a Python function, not {type(function).__name__}")
    code = function.__code__
    found = locate(code, function.__globals__, function.__qualname__)
    if isinstance(found.node, ast.AsyncFunctionDef):
        raise UnsupportedError(
            f"`{code.co_name}` is a coroutine",
            Span(code.co_filename, code.co_firstlineno),
            remedy="Move its loops to a plain `def`.",
        )
    assert isinstance(found.node, ast.FunctionDef | ast.Lambda)
    definition = _make_standalone(found.node, found.owner)
    return Captured(function, code.co_filename, found.lines, definition)


def locate(code: CodeType, scope: Mapping[str, Any], qualname: str = "") -> Located:
    """Find the definition that compiles to the code of this function or class body."""
    place = Span(code.co_filename, code.co_firstlineno)
    any_text = False
    for text in texts.candidates(code.co_filename, scope):
        any_text = True
        try:
            found = _find(text, code, scope, qualname)
        except (SyntaxError, ValueError):
            continue
        except RecursionError:
            raise UnsupportedError(
                f"the source of `{code.co_name}` is nested too deeply to read",
                place,
                remedy="Split the longest expression in its file into several statements.",
            ) from None
        if found:
            return found
    if any_text:
        raise SourceError(
            f"the source of `{code.co_name}` is not the code that was imported",
            place,
            "The file was edited after the import, or an import hook rewrote the function.",
            "Reload the module or restart Python, and exempt the module from any such hook.",
        )
    raise SourceError(
        f"cannot find the source of `{code.co_name}`",
        place,
        "Python keeps no source for `exec`, `python -c`, `%%time`, the plain prompt or a .pyc.",
        "Define it in a .py file, in IPython or in Jupyter, or register its text in `linecache`.",
    )


def capture_class(cls: type) -> CapturedClass:
    """Find the source of a class, checked against its methods, or raise `SourceError`."""
    members = (getattr(m, "__func__", None) or getattr(m, "fget", m) for m in vars(cls).values())
    unwrapped = (inspect.unwrap(member) for member in members if callable(member))
    methods = [
        method
        for method in unwrapped
        if isinstance(method, FunctionType)
        and method.__qualname__.startswith(f"{cls.__qualname__}.")
        and method.__globals__.get("__name__") == cls.__module__
        and method.__name__ != "__annotate__"  # Python 3.14 generates this for annotations.
        # Methods that `dataclass` or `apply_passes` generated are not in the class's file.
        and not method.__code__.co_filename.startswith(("<string>", "<rewritten"))
    ]
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    filename = methods[0].__code__.co_filename if methods else scope.get("__file__", "")
    starts = [method.__code__.co_firstlineno for method in methods]
    for text in texts.candidates(filename, scope):
        with contextlib.suppress(SyntaxError, ValueError):
            found = [
                node
                for node in ast.walk(_parse(text))
                if isinstance(node, ast.ClassDef)
                and node.name == cls.__name__
                and all(node.lineno <= start <= (node.end_lineno or 0) for start in starts)
            ]
            if len(found) == 1 and all(_find(text, m.__code__, m.__globals__) for m in methods):
                return CapturedClass(cls, filename, _split_lines(text), found[0])
    raise SourceError(
        f"cannot find the source of class `{cls.__name__}`",
        cause="It has no file, the file was edited, or nothing tells it from a class of its name.",
        remedy="Define it once, in a .py file, and reload the module after editing that.",
    )


def _split_lines(text: str) -> tuple[str, ...]:
    return tuple(text.removesuffix("\n").split("\n"))


def _find(text: str, code: CodeType, scope: Mapping[str, Any], name: str = "") -> Located | None:
    """Return the definition in `text` that compiles to `code`, or None."""
    module, line = _parse(text), code.co_firstlineno
    found = [(node, owner) for node, owner in _walk(module, "", line) if _is_start_of(node, code)]
    # Several lambdas can share a line. Inner ones go first, since an outer one contains them.
    for node, owner in reversed(found):
        assert isinstance(node, _Definition)
        rivals = {other for other, _ in found} - set(ast.walk(node)) if found[1:] else set()
        if any(_contains(compiled, code) for compiled in _compilations(text, code, scope, rivals)):
            return Located(node, owner, _split_lines(text))
        # A text from `apply_passes` is one definition, without its original enclosing scopes.
        if len(module.body) == 1:
            outer = "" if owner else scopes.enclosing_class(name)
            compiled = scopes.compile_inside(module.body[0], code.co_freevars, outer, code.co_flags)
            if _contains(compiled, code):
                return Located(node, owner or outer, _split_lines(text))
    return None


def _is_start_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return node.name == code.co_name and first <= code.co_firstlineno <= node.lineno
    return False


def _contains(module: CodeType, code: CodeType) -> bool:
    wanted = bytecode.structural_key(code)
    return any(
        part.co_firstlineno == code.co_firstlineno and bytecode.structural_key(part) == wanted
        for part in bytecode.walk_code(module)
    )


def _compilations(
    text: str, code: CodeType, scope: Mapping[str, Any], rivals: set[ast.AST]
) -> Iterator[CodeType]:
    """Yield the text compiled as Python, pytest or IPython would. No lambda in `rivals` matches."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    asserts = bytecode.has_rewritten_asserts(code)
    if not rivals and not asserts:
        yield _compile_text(text, flags)
    original = _parse(text)
    module = _copy(original)
    for old, new in zip(ast.walk(original), ast.walk(module), strict=True):
        if old in rivals and isinstance(new, ast.Lambda):  # Its line number must differ.
            new.lineno, new.end_lineno = len(text) + 1, len(text) + 2
    if asserts and (rewriter := sys.modules.get("_pytest.assertion.rewrite")):
        config = getattr(scope.get("__loader__"), "config", None)
        rewriter.rewrite_asserts(module, text.encode(), code.co_filename, config)
    yield _compile(module, flags)
    # IPython compiles a cell a statement at a time, and a call of `np.sum` compiles differently
    # when the import of `np` is not in the same unit.
    module.body = [
        statement for statement in module.body if (statement.end_lineno or 0) >= code.co_firstlineno
    ][:1]
    yield _compile(module, flags)


def _compile(source: str | ast.Module, flags: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The import has already shown these warnings.
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return compile(source, "<captured>", "exec", flags, dont_inherit=True)


_compile_text = functools.lru_cache(maxsize=8)(_compile)


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> ast.Module:
    return _compile(text, ast.PyCF_ONLY_AST)


def _walk(root: ast.AST, owner: str, line: int = 0) -> Iterator[tuple[ast.AST, str]]:
    """Yield each node in preorder, with the name of the nearest class whose body it is in.

    With a `line`, the statements that do not span it are skipped.
    """
    pending = [(root, owner)]
    while pending:
        node, owner = pending.pop()
        if line and isinstance(node, ast.stmt):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if not first <= line <= (node.end_lineno or line):
                continue
        yield node, owner
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                pending.append((child, node.name))
            else:
                pending.append((child, owner))


def _make_standalone(node: ast.FunctionDef | ast.Lambda, owner: str) -> ast.FunctionDef:
    """Copy a `def` or a lambda as a plain `def`. Mangle its names, and drop its decorators."""
    node = _copy(node)
    if isinstance(node, ast.Lambda):
        (definition,) = ast.parse("def lambda_(): pass").body
        assert isinstance(definition, ast.FunctionDef)
        definition.args = node.args
        result = ast.copy_location(ast.Return(node.body), node.body)
        result.end_lineno = result.end_col_offset = None  # This `return` is not in the file.
        definition.body = [result]
        node = ast.copy_location(definition, node)
    node.decorator_list = []
    for inner, inside in _walk(node, owner):
        if isinstance(inner, ast.Global | ast.Nonlocal):
            inner.names = [scopes.mangle(name, inside) for name in inner.names]
        elif inner is not node and not isinstance(inner, ast.keyword):
            for slot in ("id", "attr", "arg", "name"):
                if isinstance(name := getattr(inner, slot, None), str):
                    setattr(inner, slot, scopes.mangle(name, inside))
    return node


def _copy(root: _Node) -> _Node:
    """Deep-copy a tree without recursion, since a long sum is a very deep tree."""
    pending: list[ast.AST] = []

    def shallow(value: Any) -> Any:
        if isinstance(value, list):
            return [shallow(member) for member in value]
        if isinstance(value, ast.AST):
            state, value = vars(value), type(value).__new__(type(value))
            vars(value).update(state)
            pending.append(value)
        return value

    result = shallow(root)
    while pending:
        node = pending.pop()
        for name, value in ast.iter_fields(node):
            setattr(node, name, shallow(value))
    return result
