"""Reading a function, and the helpers that it calls, into typed IR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from ast_tools import limits, markers
from ast_tools.compiler import ir
from ast_tools.compiler.frontend import parsing, probes
from ast_tools.compiler.frontend.oracle import Inferred, Oracle, Undeclarable
from ast_tools.compiler.frontend.source.capture import Captured, capture
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize import error_models, expand
from ast_tools.compiler.normalize.passes import Declarations, normalized
from ast_tools.compiler.options import Options
from ast_tools.errors import SourceError, Span, UnsupportedError


def read(captured: Captured, options: Options, literal_loops: bool = True) -> ir.Function:
    """The function's IR, without types and with its macros as written."""
    tree = captured.tree()
    parsing.adopt(tree, captured.filename, captured.lines)
    own = frozenset(syntax.own_names(tree))
    for statement in tree.body:
        parsing.resolve(statement, own, captured.lookup)
    body = parsing.named(parsing.lower(tree.body, captured.lines, tree.lineno, literal_loops))
    text = captured.lines[tree.lineno - 1]
    at = max(text.find(tree.name), 0)
    span = Span(captured.filename, tree.lineno, text, at, at + len(tree.name))
    names = own | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {tree.name}
    return ir.Function(tree, span, body, options, names)


class Reader:
    """Types one specialisation of a kernel. Called, it is that kernel's `ir.Helpers`."""

    def __init__(self, oracle: Oracle, options: Options, inline: bool = False) -> None:
        """`inline`: put small helpers in line."""
        self.oracle, self.options, self.inline = oracle, options, inline
        self.known: dict[tuple[object, tuple[Type, ...]], ir.Function | None] = {}
        self.reading: set[object] = set()
        self.overloads: dict[object, FunctionType] = {}

    def typed(
        self, captured: Captured, arguments: Sequence[Type], callee: object = None
    ) -> ir.Function:
        """The function with types, normalized. `callee` is what a kernel calls it by."""
        stated = self.oracle.declarations(callee, arguments)
        captured = captured.seeing(stated.scope)
        typer = _Typer(self.oracle, captured, stated.variables if callee else None)
        plain = self.plain(captured, stated.parameters or arguments, typer, keep=True)
        is_inlinable = not (stated.has_own_options or _sees_layout(plain, arguments, stated))
        plain = replace(plain, helpers=self, is_inlinable=is_inlinable)
        if stated.options:
            plain = error_models.pin_callee(replace(plain, options=stated.options))
        if captured.function in self.reading:  # It calls itself, and so stays a call.
            return normalized(replace(plain, is_inlinable=False), arguments, stated, typer, False)
        self.reading.add(captured.function)
        try:
            return normalized(plain, arguments, stated, typer, self.inline)
        finally:
            self.reading.remove(captured.function)

    def plain(
        self,
        captured: Captured,
        arguments: Sequence[Type],
        typer: _Typer | None = None,
        keep: bool = False,
    ) -> ir.Function:
        """The function with types and its macros erased, or expanded if only that compiles."""
        function, typer = read(captured, self.options), typer or _Typer(self.oracle, captured)
        given = dict(zip(function.parameters, arguments, strict=False))
        if expand.literal_loops(function):
            with suppress(UnsupportedError):
                copied = expand.expanded(expand.with_literal_loops(function), given)
                return typer.retyped(copied, arguments)
            function = read(captured, self.options, literal_loops=False)
        try:
            return typer.retyped(expand.erased(function, keep), arguments)
        except Exception:
            if not expand.uses(function, markers.unroll):
                raise
        return typer.retyped(expand.expanded(function, given), arguments)

    def resolved(
        self, callee: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> object:
        key = (callee, tuple(positional), tuple(named.items()))
        if not isinstance(callee, FunctionType) or self.oracle.runs_source(callee):
            return callee
        if key not in self.overloads:  # Each request would make a new function.
            self.overloads[key] = self.oracle.implementation(callee, positional, named) or callee
        return self.overloads[key]

    def __call__(self, callee: object, arguments: Sequence[Type | None]) -> ir.Function | None:
        function = getattr(callee, "py_func", callee)
        if not isinstance(function, FunctionType) or not self.oracle.runs_source(function):
            return None
        if self.options.skips_large_callees and _is_heavy(callee, function):
            return None
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        types = tuple(
            given or self.oracle.type_of(parameter.default)
            for given, parameter in zip(arguments, parameters, strict=True)
        )
        if (callee, types) not in self.known:
            try:
                self.known[callee, types] = self.typed(capture(function), types, callee)
            except (SourceError, Undeclarable):
                self.known[callee, types] = None
            except Exception:
                # Numba may have typed an overload for the literal values of its arguments.
                if callee not in self.overloads.values():
                    raise
                self.known[callee, types] = None
        return self.known[callee, types]


def _sees_layout(helper: ir.Function, arguments: Sequence[Type], stated: Declarations) -> bool:
    """Whether its signature hides the layout of an array from code that could depend on it.

    Under `f8[:]`, `ravel` makes a copy. In line, on a contiguous argument, it would make a view.
    """
    triples = zip(helper.parameters, arguments, stated.parameters, strict=False)
    hidden = {name for name, given, taken in triples if given.layout != taken.layout}
    harmless: set[ast.AST] = set()
    for node in ir.nodes(helper.body) if hidden else ():
        if isinstance(node, ast.Subscript):
            kinds = map(syntax.type_of, syntax.indices(node))
            rank = getattr(syntax.type_of(node.value), "ndim", 0)
            if sum(bool(kind and kind.is_integer) for kind in kinds) == rank:
                harmless.add(node.value)
        elif isinstance(node, ast.Attribute) and node.attr in ("shape", "size", "ndim", "dtype"):
            harmless.add(node.value)
        elif isinstance(node, ast.Call) and syntax.calls(node, len):
            harmless.add(node.args[0])
    uses = (node for node in ir.nodes(helper.body) if getattr(node, "id", None) in hidden)
    return not harmless.issuperset(uses)


def _is_heavy(callee: object, function: FunctionType) -> bool:
    """Would reading it cost far more than it could gain, in a library of many such functions?"""
    lines = {line for *_, line in function.__code__.co_lines()}
    has_threads = bool(getattr(callee, "targetoptions", {}).get("parallel"))
    return has_threads or len(lines) > limits.MAX_HELPER_LINES


@dataclass(frozen=True)
class _Typer:
    """Implements `normalize.frontend.Frontend` for one function."""

    oracle: Oracle
    captured: Captured
    declared: Mapping[str, Type] | None = None  # None for the kernel, whose own the oracle knows

    def retyped(self, function: ir.Function, arguments: Sequence[Type]) -> ir.Function:
        def infer(tree: ast.FunctionDef) -> Inferred:
            # The user may have another use for `range` or `np`.
            values: dict[str, object] = {}

            def renamed(node: ast.AST) -> ast.AST | None:
                if isinstance(node, ast.Name) and syntax.info(node).generated:
                    value = syntax.bound_to(node)
                    name = f"generated__{id(value)}"
                    values[name] = value.load() if isinstance(value, syntax.Import) else value
                    return syntax.noted(node, id=name)
                return None

            tree = syntax.rewrite(tree, renamed)
            scope = self.captured.seeing(values)
            return self.oracle.infer(tree, scope, arguments, self.declared)

        return probes.typed(function, infer, self.oracle.type_of)

    def untyped(self, function: Any, outer: Mapping[str, Any] | None = None) -> ir.Function | None:
        try:
            return read(capture(function).seeing(outer or {}), Options(), literal_loops=False)
        except (SourceError, UnsupportedError):
            return None

    def stencil(self, value: object) -> tuple[ir.Function, Mapping[str, Any]] | None:
        if (found := self.oracle.stencil(value)) is None:
            return None
        function, frozen, options = found
        kernel = self.untyped(function, frozen)
        return None if kernel is None else (kernel, options)

    def parsed(self, statements: list[ast.stmt]) -> ir.Block:
        return ir.clone(parsing.lower(statements, self.captured.lines, statements[0].lineno - 1))
