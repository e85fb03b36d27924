"""Small helpers and nested functions, in line where a loop calls them."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ast_tools import limits
from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits import copies
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.inlining import Callee, bound, inlined
from ast_tools.declarations import declared_writes

Parse = Callable[[list[ast.stmt]], ir.Block]
_PLAIN = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Pass, ast.Break, ast.Continue)
_SCOPES = (*syntax.FUNCTIONS, ast.Yield, ast.YieldFrom, ast.GeneratorExp)


def with_helpers(function: ir.Function) -> ir.Function:
    """A helper's own calls are in line already, since it has been normalized too."""
    return inlined(function, partial(_helper, function))


def _helper(function: ir.Function, call: ast.Call) -> Callee | None:
    callee = syntax.bound_to(call.func)
    source = getattr(callee, "py_func", callee)
    if not inspect.isfunction(source) or is_arithmetic(callee) or not function.helpers:
        return None
    if declared_writes(callee) is not None:  # The user's word holds for the call alone.
        return None
    signature = inspect.signature(source, follow_wrapped=False)
    if (arguments := bound(signature, call)) is None:
        return None
    types = [syntax.type_of(arguments[name]) for name in signature.parameters]
    if not all(type_ and (type_.is_immutable or type_.kind == "array") for type_ in types):
        return None
    helper = function.helpers(callee, types)
    if helper is None or not helper.is_inlinable or not _is_small(helper):
        return None
    # Whether a constant exponent reaches a power, and so changes its last bit, is left to LLVM.
    fixed = any(syntax.value_of(argument) is not syntax.UNBOUND for argument in arguments.values())
    if fixed and any(map(is_power_of_a_variable, ir.nodes(helper.body))):
        return None
    body = ir.rewrite(helper.body[helper.first_statement :], exported)
    effects = effects_of(function, [ir.Simple(ast.Expr(call))])
    if effects.obstacles or effects.waits or effects.signals:
        return None
    # What it allocates has a type and no name. The random state has neither.
    is_pure = not any(a.writes and (a.base.node or not a.base.type) for a in effects.accesses)
    own = frozenset(flow.assigned(body) | {*arguments})
    return Callee(source.__name__.strip("<>"), arguments, body, own, is_pure, helper.types or {})


def _is_small(helper: ir.Function) -> bool:
    """And plain: a `raise` stays in its function, where a traceback can point at it."""
    statements = list(ir.walk(helper.body))
    return (
        copies.size(helper.body) <= limits.MAX_INLINED_STATEMENTS
        and all(isinstance(s.node, _PLAIN) for s in statements if isinstance(s, ir.Simple))
        and not any(isinstance(s, ir.Section) or getattr(s, "unrolled", None) for s in statements)
        and not any(isinstance(n, _SCOPES + syntax.COMPREHENSIONS) for n in ir.nodes(helper.body))
        and flow.exposed(helper.body) <= {*helper.parameters}
    )


def is_power_of_a_variable(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        return bool(syntax.variables(node.right if isinstance(node, ast.BinOp) else node.value))
    is_power = syntax.calls(node, pow, math.pow, np.power, np.float_power)
    return is_power and bool(syntax.variables(*getattr(node, "args", [])[1:]))


def exported(node: ast.AST) -> ast.AST | None:
    """The helper's globals may have other meanings in the kernel's module."""
    is_global = isinstance(node, ast.Name) and syntax.is_bound(node)
    return syntax.noted(node, generated=True) if is_global else None


def with_closures(
    function: ir.Function, parse: Parse, retyped: Callable[[ir.Function], ir.Function]
) -> ir.Function:
    """Numba puts every nested function in line too, so the result has only to be typed again."""
    leaves = [leaf for statement in ir.walk(function.body) for leaf in statement.leaves]
    definitions = {
        name: node
        for statement in ir.walk(function.body)
        for name, node in _defined(statement)
        if sum(name in flow.binds(leaf) for leaf in leaves) == 1
    }

    def find(call: ast.Call) -> Callee | None:
        if not syntax.is_local(call.func) or (name := syntax.key(call.func)) not in definitions:
            return None
        return _closure(name, definitions[name], call, parse)

    # One may call another, and only types show where that call bounds an array expression.
    for _ in definitions:
        result = inlined(function, find)
        if result is function:
            break
        for statement in reversed(list(ir.walk(result.body))):
            names = {name for name, _ in _defined(statement)}
            if names and names <= definitions.keys() - flow.read(result.body):
                result = result.replacing([statement], [])
        function = retyped(result)
    return function


def _defined(statement: ir.Statement) -> list[tuple[str, ast.FunctionDef | ast.Lambda]]:
    node = statement.node if isinstance(statement, ir.Simple) else None
    if isinstance(node, ast.FunctionDef) and not node.decorator_list:
        return [(node.name, node)]
    if isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
        return [(target.id, node.value) for target in node.targets if isinstance(target, ast.Name)]
    return []


def _closure(
    name: str, node: ast.FunctionDef | ast.Lambda, call: ast.Call, parse: Parse
) -> Callee | None:
    spec = node.args
    if spec.vararg or spec.kwarg or spec.kwonlyargs or name in syntax.variables(node):
        return None
    names = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    defaults = [inspect.Parameter.empty] * (len(names) - len(spec.defaults))
    defaults += map(syntax.value_of, spec.defaults)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(n, kind, default=d) for n, d in zip(names, defaults, strict=True)
    ]
    arguments = bound(inspect.Signature(parameters), call)
    if isinstance(node, ast.Lambda):
        body: ir.Block = (ir.Simple(ast.Return(node.body)),)
    else:
        body = parse(node.body[ast.get_docstring(node) is not None :] or node.body)
    simple = [s.node for s in ir.walk(body) if isinstance(s, ir.Simple)]
    plain = all(isinstance(part, (*_PLAIN, ast.Raise, ast.Assert)) for part in simple)
    if arguments is None or not plain or any(isinstance(n, _SCOPES) for n in ir.nodes(body)):
        return None
    own = frozenset(syntax.own_names(node))
    return Callee(
        name, arguments, body, own, not any(_may_write(n, body) for n in ir.nodes(body)), {}
    )


def _may_write(node: ast.AST, body: ir.Block) -> bool:
    """Without types, `+=` changes nothing only in a variable that starts as a literal."""
    if isinstance(node, ast.AugAssign):
        starts = [n for n in ir.nodes(body) if isinstance(n, ast.Assign)]
        starts = [n for n in starts if syntax.key(node.target) in syntax.binds(n)]
        return not starts or not all(isinstance(start.value, ast.Constant) for start in starts)
    if isinstance(node, ast.Call):
        callee = syntax.bound_to(node.func)
        fills = isinstance(callee, np.ufunc) and len(node.args) + len(node.keywords) > callee.nin
        return fills or not (is_arithmetic(callee) or ir.is_range(node))
    return isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load)


def as_written(function: ir.Function) -> ir.Function:
    """With its calls back in each nest that no step has changed."""
    return replace(function, body=tuple(function.spellings.get(s, s) for s in function.body))
