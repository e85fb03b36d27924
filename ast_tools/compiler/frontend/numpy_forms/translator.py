"""`Translator` walks a function's statements, and inlines its helpers and the forms' templates."""

from __future__ import annotations

import ast
import builtins
import importlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.frontend import parsing
from ast_tools.compiler.frontend.numpy_forms import inlining, subscripts
from ast_tools.compiler.frontend.numpy_forms.calls import Keywords
from ast_tools.compiler.frontend.numpy_forms.control import Walker
from ast_tools.compiler.frontend.numpy_forms.expressions import (
    NUMPY_ERRORS,
    is_simple,
)
from ast_tools.compiler.frontend.numpy_forms.frames import Frame, Helper, State
from ast_tools.compiler.frontend.numpy_forms.operands import (
    Operand,
    constant,
    is_mixed,
    pack,
    sample_of,
)
from ast_tools.compiler.frontend.numpy_forms.typist import Typist
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import Type

_MOST_AXES = 8
_LIBRARIES = ("numpy", "math", "cmath", "operator", "numba", "random")  # The cache tracks these.


def translate(
    function: ir.Function, arguments: Sequence[Type], typist: Typist, read: inlining.Read
) -> ir.Function:
    """Return an untyped function that means in Numba what this one means in NumPy."""
    frame = Frame(
        "kernel", inlining.without_errstate(function.body), parameters=function.parameters
    )
    translator = Translator(typist, Names(function.names), frame, read)
    for name, type_ in zip(function.parameters, arguments, strict=True):
        frame.states[name] = state = _state_of(type_)
        frame.variable(name, state.sample, translator.names)
    block, _ = translator.capture(lambda: translator.run(frame.body))
    body = ir.clone(ir.label_loops(block or [ir.Simple(ast.Pass())]))
    function = replace(function, body=body, names=frozenset(translator.names.taken))
    return function.record(decisions.FollowsNumpy(function.place))


def _state_of(argument: Type) -> State:
    """Return what a parameter's type shows, which for a dtype or a default is its value."""
    if hasattr(argument.native, "value"):
        return State(argument.native.value, True)
    if named := re.fullmatch(r"(class|dtype)\((\w+)\)", argument.name):
        return State(np.dtype(named[2]) if named[1] == "dtype" else np.dtype(named[2]).type, True)
    return State(sample := sample_of(argument), sample is None)


class Translator(Walker):
    def __init__(self, typist: Typist, names: Names, frame: Frame, read: inlining.Read) -> None:
        super().__init__(typist, names, frame)
        self.read_helper = read
        self.inlining: list[object] = []
        self.header, self.returning = {}, []

    # Inlining

    def expand(self, template: str, /, **arguments: Any) -> Operand:
        given = {name: constant(value) for name, value in arguments.items()}
        return self.run_call(Frame("template", _parse(template, frozenset(given))), given)

    def inline(self, callee: Any, given: list[Operand], keywords: Keywords) -> Operand | None:
        helper = (
            callee if isinstance(callee, Helper) else inlining.of_function(callee, self.read_helper)
        )
        if helper is None or callee in self.inlining:
            return None
        bound = helper.signature.bind(*given, **keywords)
        bound.apply_defaults()
        self.inlining.append(callee)
        try:
            arguments = {name: constant(value) for name, value in bound.arguments.items()}
            return self.run_call(
                Frame("helper", helper.body, helper.parent, [*arguments]), arguments
            )
        finally:
            self.inlining.pop()

    def run_call(self, frame: Frame, arguments: dict[str, Operand]) -> Operand:
        """Translate a body whose only `return` is its last statement, and return that value."""
        outer, body = self.frame, frame.body
        nodes = [node for node in ir.nodes(body) if isinstance(node, ast.Name)]
        is_expression = frame.kind == "template" and len(body) == 1 and not body[0].blocks
        try:
            for name, operand in arguments.items():
                self.frame, uses = outer, sum(node.id == name for node in nodes)
                if frame.kind == "helper" or uses > is_expression:
                    operand = self.name(operand, name if frame.kind == "helper" else _stem(operand))
                operand = subscripts.select(self, operand) if uses else operand
                self.frame = frame
                if (
                    name in flow.assigned(body)
                    or isinstance(operand.sample, list)
                    and not is_expression
                ):
                    self.assign(syntax.name(name), operand)
                else:
                    frame.arguments[name] = operand
            self.frame, last = frame, getattr(body[-1], "node", None)
            self.run(body[:-1] if isinstance(last, ast.Return) else body)
            is_value = isinstance(last, ast.Return) and last.value
            return self.operand(last.value) if is_value else constant(None)  # type: ignore[union-attr,arg-type]
        finally:
            self.frame = outer

    def define(self, node: ast.expr) -> Operand:
        if isinstance(node, ast.NamedExpr):
            self.assign(node.target, self.operand(node.value))
            return self.read(node.target.id)
        if isinstance(node, ast.Lambda):
            return self.close_over(node.args, (ir.Simple(ast.Return(node.body)),))
        assert isinstance(node, ast.ListComp | ast.GeneratorExp)
        items = self.write_out_items(node, lambda x: is_mixed(x) or x.is_constant)
        if items is None:
            return self.run_loops(inlining.as_loops(node, list))
        if is_mixed(items):
            return items
        shown = ast.List([item.node for item in items.parts or ()], ast.Load())
        return Operand(shown, list(items.sample), parts=items.parts)

    def write_out_items(
        self, node: ast.ListComp | ast.GeneratorExp, is_wanted: Callable[[Operand], bool]
    ) -> Operand | None:
        """Return a comprehension as a tuple, if its source is wanted and its length is known."""
        part, *others = node.generators
        calls = (x for x in syntax.walk(part.iter) if isinstance(x, ast.Call))
        if others or not all(syntax.is_call_to(x, zip, enumerate, range, len) for x in calls):
            return None
        source = self.operand(part.iter)
        if isinstance(source.sample, range) and len(source.sample) <= _MOST_AXES:
            source = pack(*source.sample)
        if not isinstance(source.sample, tuple) or not is_wanted(source):
            return None

        def evaluate(expression: ast.expr, item: Operand) -> Operand:
            body = ir.assign(part.target, "item_"), ir.Simple(ast.Return(expression))
            return self.run_call(Frame("helper", body, self.frame), {"item_": item})

        items = self.name(source).items or ()
        for test in part.ifs:
            verdicts = [self.capture(partial(evaluate, test, item))[1] for item in items]
            if not all(verdict and verdict.is_constant for verdict in verdicts):
                return None
            items = tuple(x for x, verdict in zip(items, verdicts, strict=True) if verdict.sample)
        return pack(*(evaluate(node.elt, item) for item in items))

    def consume(self, callee: Any, node: ast.Call) -> Operand | None:
        if not any(callee is known for known in (sum, any, all, tuple)) or len(node.args) != 1:
            return None
        (items,) = node.args
        if not isinstance(items, ast.GeneratorExp | ast.ListComp) or node.keywords:
            return None
        if callee is tuple:
            return self.write_out_items(items, bool)
        return self.run_loops(inlining.as_loops(items, callee))

    def run_loops(self, body: ir.Block) -> Operand:
        return self.run_call(Frame("helper", body, self.frame), {})

    def close_over(self, spec: ast.arguments, body: ir.Block) -> Operand:
        signature = inlining.signature_of(spec, lambda node: self.snapshot(self.operand(node)))
        if (body := inlining.with_one_return(body)) is None:  # type: ignore[assignment]
            raise self.refuse("It returns from inside a loop.", "Define it outside the kernel.")
        return constant(Helper(signature, body, self.frame))

    # Statements

    def run(self, block: Sequence[ir.Statement]) -> bool:
        for statement in block:
            start, is_users = len(self.block), self.frame.kind != "template"
            outer = self.subject, self.line
            if is_users:
                self.subject, self.masks = next(iter(statement.leaves), self.subject), {}
            if self.frame.kind == "kernel":
                self.line = statement.line
            try:
                goes_on = self.statement(statement)
            except NUMPY_ERRORS as error:
                raise self.raise_now(error) from None
            finally:
                self.subject, self.line = outer
            if self.frame.kind == "kernel" and self.block[start:]:
                self.block[start:] = ir.inherit_comments(statement, self.block[start:])
            if not goes_on:
                return False
        return True

    def statement(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.If):
            return self.branch(statement)
        if isinstance(statement, ir.For | ir.While):
            return self.repeat(statement)
        if isinstance(statement, ir.Section):
            body, _ = self.capture(lambda: self.run(statement.body))
            self.emit(replace(statement, body=tuple(body)))
            return True
        assert isinstance(statement, ir.Simple)
        return self.simple(statement.node)

    def simple(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets=targets, value=value):
                operand = self.value(value)
                for target in targets:
                    self.assign(target, operand := self.name(operand) if targets[1:] else operand)
            case ast.AnnAssign(target=target, value=given):
                if given:
                    self.assign(target, self.value(given))
            case ast.AugAssign():
                self.update(node)
            case ast.Expr(value=value):
                if not is_simple(result := self.operand(value)):
                    self.emit(ir.Simple(syntax.copy_with(node, value=result.node)))
            case ast.Import() | ast.ImportFrom():
                self.bind_imports(node)
            case ast.FunctionDef(decorator_list=[]):
                body = parsing.parse_nested(node)
                self.assign(syntax.name(node.name), self.close_over(node.args, body))
            case ast.Break() | ast.Continue():
                self.end_iteration()
                self.emit(ir.Simple(node))
            case ast.Pass():
                pass
            case ast.Delete(targets=targets):
                for item in (x for x in targets if isinstance(x, ast.Subscript)):
                    self.emit(ir.Simple(ast.Delete([self.rename(item)])))
                    self.stores += 1
            case ast.Return() | ast.Raise() | ast.Assert():
                self.emit(ir.Simple(self.rename(node)))
            case _:
                cause = "Numba cannot type this function, and this statement cannot be translated."
                raise self.refuse(cause, "Move the statement to a helper that Numba compiles.")
        return not isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)

    def bind_imports(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = getattr(node, "module", alias.name) or ""
            if path.partition(".")[0] not in _LIBRARIES or vars(node).get("level"):
                raise self.refuse(
                    "Only NumPy and Python's math can be imported here.",
                    "Import it at the top of the file.",
                )
            name, value = alias.asname or alias.name, importlib.import_module(path)
            if isinstance(node, ast.ImportFrom):
                value = getattr(value, alias.name)
            elif not alias.asname:
                value = importlib.import_module(name := name.partition(".")[0])
            self.assign(syntax.name(name), constant(value))


def _stem(operand: Operand) -> str:
    return "array" if operand.is_array else "number"


@lru_cache(maxsize=512)
def _parse(template: str, arguments: frozenset[str]) -> ir.Block:
    """Return the statements of a template, in which a lone expression is returned."""
    text = f"\n{template}"  # The parser reads comments from the line after a header.
    tree, lines = ast.parse(text), text.split("\n")
    if len(tree.body) == 1 and isinstance(only := tree.body[0], ast.Expr):
        tree.body = [ast.copy_location(ast.Return(only.value), only)]
    stored = {x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and syntax.is_store(x)}
    known: Callable[[str], object] = {"np": np, **vars(builtins)}.__getitem__
    parsing.resolve(tree, arguments | stored, known)
    block = inlining.export_globals(parsing.parse_block(tree.body, lines, 1))
    return ir.transform(block, lambda s: [replace(s, span=None) if isinstance(s, ir.For) else s])
