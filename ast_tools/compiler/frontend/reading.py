"""The reader turns a function, and the helpers that it calls, into typed and normalized IR."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from numba import NumbaError

from ast_tools import markers
from ast_tools.compiler import ir
from ast_tools.compiler.frontend import call_graph, parsing, probes
from ast_tools.compiler.frontend.oracle import Inferred, Oracle, Undeclarable
from ast_tools.compiler.frontend.source.capture import Captured, capture
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, Type
from ast_tools.compiler.normalize import error_models, expand
from ast_tools.compiler.normalize.passes import Declarations, normalize
from ast_tools.compiler.options import Options
from ast_tools.errors import SourceError, Span, TransformError, UnsupportedError


def read(captured: Captured, options: Options, literal_loops: bool = True) -> ir.Function:
    """Return the function's IR, without types and with its macros as written."""
    tree = captured.tree()
    parsing.attach_locations(tree, captured.filename, captured.lines)
    own = frozenset(syntax.scope_names(tree))
    for statement in tree.body:
        parsing.resolve(statement, own, captured.lookup)
    body = ir.label_loops(
        parsing.parse_block(tree.body, captured.lines, tree.lineno, literal_loops)
    )
    text = captured.lines[tree.lineno - 1]
    at = max(text.find(tree.name), 0)
    span = Span(captured.filename, tree.lineno, text, at, at + len(tree.name))
    names = own | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {tree.name}
    return ir.Function(tree, span, body, options, names)


class Reader:
    """Types one specialisation of a kernel, and serves as that kernel's `ir.Helpers`."""

    def __init__(self, oracle: Oracle, options: Options, inline: bool = False) -> None:
        """With `inline`, normalization inlines helpers and expands stencils."""
        self.oracle, self.options, self.inline = oracle, options, inline
        self.callees: dict[tuple[object, tuple[Type, ...]], ir.Function | None] = {}
        self.is_readable: dict[object, bool] = {}
        self.in_progress: set[object] = set()
        self.overloads: dict[object, FunctionType] = {}

    def read_normalized(
        self, captured: Captured, arguments: Sequence[Type], callee: object = None
    ) -> ir.Function:
        """Type and normalize a function. For a helper, `callee` is the object that is called."""
        stated = self.oracle.declarations(callee, arguments)
        captured = captured.with_scope(stated.scope)
        types, declared = stated.parameters or arguments, stated.variables if callee else None
        function = None
        try:
            function = self.infer_types(captured, types, declared, keep_marks=True)
        except Exception as error:
            if not stated.takes_numpy or isinstance(error, TransformError):
                raise
        if function is None or stated.takes_numpy and self._cannot_lower(function, set()):
            function = self._translate(captured, types, declared)
        is_recursive = captured.function in self.in_progress
        can_move = not (is_recursive or _depends_on_layout(function, arguments, stated))
        function = replace(
            function,
            helpers=self,
            is_inlinable=can_move and not stated.has_own_options,
            is_looser=can_move and stated.is_looser,
        )
        if stated.options:
            function = error_models.pin_callee(replace(function, options=stated.options))
        retype = partial(self._retype, captured, types, declared)
        if is_recursive:
            return normalize(function, arguments, stated, retype, inline=False)
        self.in_progress.add(captured.function)
        try:
            return normalize(function, arguments, stated, retype, self.inline)
        finally:
            self.in_progress.remove(captured.function)

    def _cannot_lower(self, function: ir.Function, seen: set[object]) -> bool:
        """Whether Numba would fail to compile the function or its helpers, having typed them."""
        function = replace(function, helpers=self)
        for node in ir.nodes(function.body):
            if _is_typed_in_vain(node):
                return True
            callee = syntax.bound_to(node.func) if isinstance(node, ast.Call) else None
            if self._is_plain(callee) and any(map(syntax.is_array, syntax.children(node))):
                with suppress(NumbaError):
                    call = ir.resolve_call(function, node)  # type: ignore[arg-type]
                    if call and (helper := call.callee) and helper not in seen:
                        if self._cannot_lower(helper, seen | {helper}):
                            return True
        return False

    def _is_plain(self, callee: Any) -> bool:
        """Whether it is a Python function of the user's, which no decorator compiles."""
        is_source = isinstance(callee, FunctionType) and self.oracle.runs_source(callee)
        return is_source and str(callee.__module__).partition(".")[0] != "ast_tools"

    def _translate(
        self, captured: Captured, arguments: Sequence[Type], declared: Mapping[str, Type] | None
    ) -> ir.Function:
        """Type a function that Numba cannot type as it is, by translating its NumPy."""
        from ast_tools.compiler.frontend.numpy_forms.translator import translate
        from ast_tools.compiler.frontend.numpy_forms.typist import Typist

        def retype(types: Sequence[Type], probe: ir.Function) -> ir.Function:
            return self._retype(captured, types, {}, probe)

        def read_helper(callee: Any) -> ir.Function | None:
            return self.read_untyped(callee) if self._is_plain(callee) else None

        function = read(captured, self.options)
        typist = Typist(function, retype, self.oracle.type_of)
        try:
            function = translate(function, arguments, typist, read_helper)
            return self.infer_types(captured, arguments, declared, True, function)
        except Exception as error:
            if refusal := typist.diagnose(error, captured.lines):
                raise refusal from None
            raise

    def infer_types(
        self,
        captured: Captured,
        arguments: Sequence[Type],
        declared: Mapping[str, Type] | None = None,
        keep_marks: bool = False,
        translated: ir.Function | None = None,
    ) -> ir.Function:
        """Type a function with its macros erased, or expanded if only that form compiles."""
        function = translated or read(captured, self.options)
        retype = partial(self._retype, captured, arguments, declared)
        types = dict(zip(function.parameters, arguments, strict=False))
        if expand.literal_loops(function):
            with suppress(UnsupportedError):
                return retype(expand.expand_macros(expand.mark_literal_loops(function), types))
            function = translated or read(captured, self.options, literal_loops=False)
        try:
            return retype(expand.erase_macros(function, keep_marks))
        except Exception:
            if not expand.uses(function, markers.unroll):
                raise
        return retype(expand.expand_macros(function, types))

    def _retype(
        self,
        captured: Captured,
        arguments: Sequence[Type],
        declared: Mapping[str, Type] | None,  # None for the kernel, whose `locals=` the oracle has
        function: ir.Function,
    ) -> ir.Function:
        def infer(tree: ast.FunctionDef) -> Inferred:
            # Generated globals get unique names, as the user may have rebound `range` or `np`.
            values: dict[str, object] = {}

            def rename(node: ast.AST) -> ast.AST | None:
                if isinstance(node, ast.Name) and syntax.info(node).generated:
                    value = syntax.bound_to(node)
                    name = f"generated__{id(value)}"
                    values[name] = value.load() if isinstance(value, syntax.Import) else value
                    return syntax.copy_with(node, id=name)
                return None

            tree = syntax.rewrite(tree, rename)
            return self.oracle.infer(tree, captured.with_scope(values), arguments, declared)

        return probes.annotate_types(function, infer, self.oracle.type_of)

    # The methods of `ir.Helpers`

    def read_typed(self, target: object, arguments: Sequence[Type | None]) -> ir.Function | None:
        function = ir.python_function(target)
        if target not in self.is_readable:
            self.is_readable[target] = self.oracle.runs_source(function) and not (
                self.options.skips_large_callees and call_graph.is_large_or_parallel(target)
            )
        if not self.is_readable[target]:
            return None
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        types = tuple(
            given or self.oracle.type_of(parameter.default)
            for given, parameter in zip(arguments, parameters, strict=True)
        )
        if (target, types) not in self.callees:
            try:
                self.callees[target, types] = self.read_normalized(capture(function), types, target)
            except (SourceError, Undeclarable):
                self.callees[target, types] = None
            except Exception:
                # Numba may have typed an overload for the literal values of its arguments.
                if target not in self.overloads.values():
                    raise
                self.callees[target, types] = None
        return self.callees[target, types]

    def read_untyped(
        self, function: Any, scope: Mapping[str, Any] | None = None
    ) -> ir.Function | None:
        try:
            return read(capture(function).with_scope(scope or {}), Options(), literal_loops=False)
        except (SourceError, UnsupportedError):
            return None

    def is_optimized(self, target: object) -> bool:
        return self.oracle.is_optimized(target)

    def parse_nested(self, definition: ast.FunctionDef) -> ir.Block:
        return parsing.parse_nested(definition)

    def resolve_overload(
        self, target: object, positional: Sequence[Type], named: Mapping[str, Type]
    ) -> object:
        if not isinstance(target, FunctionType) or self.oracle.runs_source(target):
            return target
        key = (target, tuple(positional), tuple(named.items()))
        if key not in self.overloads:  # Each request would create a new function.
            self.overloads[key] = self.oracle.implementation(target, positional, named) or target
        return self.overloads[key]

    def unwrap_stencil(self, value: object) -> tuple[Any, dict[str, Any], dict[str, Any]] | None:
        return self.oracle.stencil(value)


def _is_typed_in_vain(node: ast.AST) -> bool:
    """Whether it is a ufunc's keyword or a mask of several axes, which Numba can only type."""
    if isinstance(node, ast.Call):
        return bool(node.keywords) and isinstance(syntax.bound_to(node.func), np.ufunc)
    parts = map(syntax.type_of, syntax.indices(node)) if syntax.is_array_access(node) else ()
    return any(part and part.ndim > 1 and part.element == BOOL for part in parts)


def _depends_on_layout(
    helper: ir.Function, arguments: Sequence[Type], stated: Declarations
) -> bool:
    """Whether the helper's signature hides an array's layout from code that may depend on it.

    Under `f8[:]`, `ravel` returns a copy. Inlined, on a contiguous argument, it would be a view.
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
        elif isinstance(node, ast.Call) and syntax.is_call_to(node, len):
            harmless.add(node.args[0])
    uses = (node for node in ir.nodes(helper.body) if getattr(node, "id", None) in hidden)
    return not harmless.issuperset(uses)
