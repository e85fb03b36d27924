"""Reading a function, and the helpers that it calls, into typed IR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType

from ast_tools import ir, macros, syntax
from ast_tools.analysis import updates
from ast_tools.errors import SourceError, Span
from ast_tools.facts import Options, Oracle, Type
from ast_tools.frontend import lower, probes
from ast_tools.frontend.capture import Captured, capture
from ast_tools.frontend.iteration import counted
from ast_tools.transforms import expand


def read(captured: Captured, options: Options) -> ir.Function:
    """The function's IR, without types and with its macros as written."""
    tree = captured.tree()
    lower.adopt(tree, captured.filename, captured.lines)
    own = frozenset(syntax.own_names(tree))
    for statement in tree.body:
        lower.resolve(statement, own, captured.lookup)
    body = lower.named(lower.lower(tree.body, captured.lines, tree.lineno))
    text = captured.lines[tree.lineno - 1]
    at = max(text.find(tree.name), 0)
    span = Span(captured.filename, tree.lineno, text, at, at + len(tree.name))
    names = own | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {tree.name}
    return ir.Function(tree, span, body, options, names)


class Reader:
    """Types one specialisation of a kernel. Called, it is that kernel's `ir.Helpers`."""

    def __init__(self, oracle: Oracle, options: Options) -> None:
        self.oracle, self.options = oracle, options
        self.known: dict[tuple[object, tuple[Type, ...]], ir.Function | None] = {}

    def typed(self, captured: Captured, arguments: Sequence[Type]) -> ir.Function:
        """The function with types, its macros expanded, and its loops over ranges if possible."""
        plain = self.plain(captured, arguments, keep=True)
        given = dict(zip(plain.parameters, arguments, strict=False))
        function = counted(replace(expand.expanded(plain, given), helpers=self))
        return replace(function, body=ir.transform(function.body, _separate_updates))

    def plain(
        self, captured: Captured, arguments: Sequence[Type], keep: bool = False
    ) -> ir.Function:
        """The function with types and its macros erased, or expanded if only that compiles."""
        function = read(captured, self.options)
        try:
            return self._annotated(expand.erased(function, keep), captured, arguments)
        except Exception:
            if not expand.uses(function, macros.unroll):
                raise
        given = dict(zip(function.parameters, arguments, strict=False))
        return self._annotated(expand.expanded(function, given), captured, arguments)

    def _annotated(
        self, function: ir.Function, captured: Captured, arguments: Sequence[Type]
    ) -> ir.Function:
        def infer(tree: ast.FunctionDef) -> dict[str, Sequence[Type]]:
            # The user may have another use for `range` or `np`.
            values: dict[str, object] = {}

            def renamed(node: ast.AST) -> ast.AST | None:
                if isinstance(node, ast.Name) and hasattr(node, "generated"):
                    name = f"generated__{id(syntax.bound_to(node))}"
                    values[name] = syntax.bound_to(node)
                    return syntax.noted(node, id=name)
                return None

            tree = syntax.rewrite(tree, renamed)
            return dict(self.oracle.infer(tree, captured.seeing(values), arguments))

        return probes.typed(function, infer, self.oracle.type_of)

    def __call__(self, callee: object, arguments: Sequence[Type | None]) -> ir.Function | None:
        function = getattr(callee, "py_func", callee)
        if not isinstance(function, FunctionType) or not self.oracle.runs_source(function):
            return None
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        types = tuple(
            given or self.oracle.type_of(parameter.default)
            for given, parameter in zip(arguments, parameters, strict=True)
        )
        if (function, types) not in self.known:
            try:
                self.known[function, types] = self.typed(capture(function), types)
            except SourceError:
                self.known[function, types] = None
        return self.known[function, types]


def _separate_updates(statement: ir.Statement) -> ir.Block:
    """`a, b = a + x, b * y` is two reductions."""
    pairs = updates.assignments((statement,)) or []
    names = [target.id for target, _ in pairs if isinstance(target, ast.Name)]
    if len(pairs) < 2 or len(set(names)) < len(pairs):
        return (statement,)
    for name, (_, value) in zip(names, pairs, strict=True):
        hidden = any(
            isinstance(part, ast.Starred | ast.NamedExpr)
            or isinstance(part, ast.Call)
            and syntax.is_local(part.func)
            for part in ast.walk(value)
        )
        if hidden or syntax.variables(value) & {*names} != {name}:
            return (statement,)
    *first, last = ir.in_place_of(statement, [ir.assign(*pair) for pair in pairs])
    return (*first, replace(last, trailing=statement.trailing))
