"""Call resolution: which function a call runs, and which argument each parameter takes.

The inliner, the effect and escape analyses and the scheduler of helpers all start from a `Call`.
"""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.blocks import walk
from ast_tools.compiler.ir.function import Function, Helpers
from ast_tools.compiler.ir.statements import Block, Simple
from ast_tools.compiler.ir.types import Type

Operands = Mapping[int | str, ast.expr]  # the arguments of a call, by position or by keyword


@dataclass(frozen=True, eq=False)
class Call:
    """A call of a function that is written in Python, with its arguments bound to parameters."""

    caller: Function
    node: ast.expr  # an `ast.Call`, or an operator or attribute that runs an object's method
    target: Any  # a dispatcher, a Python function, or the `def` or `lambda` of a nested function
    name: str
    parameters: tuple[str, ...]
    passed: Mapping[str, ast.expr]  # the arguments in the text, in the order of evaluation
    types: Mapping[str, Type | None]  # the type of each passed argument, where it is known
    defaults: Mapping[str, object]  # the values of the other parameters

    @property
    def is_nested(self) -> bool:
        return isinstance(self.target, ast.AST)

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that the target's Numba decorator was given."""
        return getattr(self.target, "targetoptions", {})

    @cached_property
    def arguments(self) -> dict[str, ast.expr] | None:
        """An expression for every parameter, or None if a default is not a plain literal."""
        if any(type(x) not in (bool, int, float, type(None)) for x in self.defaults.values()):
            return None
        return {**self.passed, **{name: syntax.literal(x) for name, x in self.defaults.items()}}

    @cached_property
    def callee(self) -> Function | None:
        """The target's normalized IR, typed for these arguments, or None if it cannot be read.

        A nested function has none, because Numba types it only after inlining it.
        """
        if self.is_nested or None in self.types.values():
            return None
        return self._helpers.read_typed(self.target, [*map(self.types.get, self.parameters)])

    @cached_property
    def untyped_callee(self) -> Function | None:
        """The target's IR as it is written, or None if it cannot be read."""
        if not self.is_nested:
            return self._helpers.read_untyped(python_function(self.target))
        if isinstance(self.target, ast.Lambda):
            statement = ast.Return(syntax.clone(self.target.body))
            definition = ast.FunctionDef(self.name, self.target.args, [statement], [])
            body: Block = (Simple(statement),)
        else:
            definition, body = self.target, self._helpers.parse_nested(self.target)
        return Function(definition, self.caller.span, body, self.caller.options, self.caller.names)

    @property
    def _helpers(self) -> Helpers:
        assert self.caller.helpers is not None
        return self.caller.helpers


def resolve_call(caller: Function, node: ast.Call) -> Call | None:
    """Resolve a call of a global function, or of one that is nested in `caller`."""
    operands: dict[int | str, ast.expr] = dict(enumerate(node.args))
    operands.update({keyword.arg or "**": keyword.value for keyword in node.keywords})
    if not syntax.is_local(node.func):
        return bind_call(caller, node, syntax.bound_to(node.func), operands)
    name = syntax.key(node.func)
    return bind_call(caller, node, sole_definitions(caller).get(name), operands, name)


def bind_call(
    caller: Function,
    node: ast.expr,
    target: Any,
    operands: Operands,
    name: str = "",
    follow_overloads: bool = False,
) -> Call | None:
    """Bind operands to a known target, such as a method or a function that was passed in.

    Return None if the target is not written in Python, or if either side uses `*` or `**`. With
    `follow_overloads`, a function that has an `@overload` gives way to its implementation.
    """
    if caller.helpers is None or any(isinstance(x, ast.Starred) for x in operands.values()):
        return None
    types = {place: _operand_type(operand) for place, operand in operands.items()}
    if follow_overloads and None not in types.values():
        positional = [type_ for at, type_ in types.items() if type_ and isinstance(at, int)]
        named = {at: type_ for at, type_ in types.items() if type_ and isinstance(at, str)}
        target = caller.helpers.resolve_overload(target, positional, named)
    if (signature := _signature(target)) is None:
        return None
    positions = [at for at in operands if isinstance(at, int)]
    keywords = {at: at for at in operands if isinstance(at, str)}
    try:
        signature.bind(*positions, **keywords)
    except TypeError:
        return None
    places: dict[str, int | str] = dict(zip(signature.parameters, positions, strict=False))
    places.update(keywords)
    if isinstance(target, ast.AST):
        name = name or getattr(target, "name", "lambda")
    else:
        name = python_function(target).__name__.strip("<>")
    return Call(
        caller,
        node,
        target,
        name,
        tuple(signature.parameters),
        passed={parameter: operands[at] for parameter, at in places.items()},
        types={parameter: types[at] for parameter, at in places.items()},
        defaults={x.name: x.default for x in signature.parameters.values() if x.name not in places},
    )


def python_function(target: Any) -> Any:
    """Return the function behind a dispatcher, and any other object as it is."""
    return getattr(target, "py_func", target)


def is_nested_function(node: object) -> bool:
    """Whether the node is a `lambda`, or a `def` without decorators."""
    if isinstance(node, ast.FunctionDef):
        return not node.decorator_list
    return isinstance(node, ast.Lambda)


def sole_definitions(function: Function) -> dict[str, ast.AST]:
    """Return the `def` or the assigned expression of each variable that is bound only once."""
    bindings = Counter(function.parameters)
    found: dict[str, ast.AST] = {}
    for leaf in (leaf for statement in walk(function.body) for leaf in statement.leaves):
        bindings.update(set(syntax.assigned_names(leaf)))
        if isinstance(leaf, ast.FunctionDef):
            found[leaf.name] = leaf
        elif isinstance(leaf, ast.Assign):
            found.update({x.id: leaf.value for x in leaf.targets if isinstance(x, ast.Name)})
    return {name: node for name, node in found.items() if bindings[name] == 1}


def _signature(target: Any) -> inspect.Signature | None:
    if inspect.isfunction(function := python_function(target)):
        signature = inspect.signature(function, follow_wrapped=False)
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        return None if any(x.kind in variadic for x in signature.parameters.values()) else signature
    if not is_nested_function(target):
        return None
    spec = target.args
    if spec.vararg or spec.kwarg or spec.kwonlyargs:
        return None
    names = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    defaults = [inspect.Parameter.empty] * (len(names) - len(spec.defaults))
    defaults += map(syntax.value_of, spec.defaults)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    pairs = zip(names, defaults, strict=True)
    return inspect.Signature([inspect.Parameter(name, kind, default=x) for name, x in pairs])


def _operand_type(node: ast.expr) -> Type | None:
    """Return the operand's type. A tuple that a rewrite has just built may have none recorded."""
    if syntax.type_of(node) is None and isinstance(node, ast.Tuple):
        items = [type_ for item in node.elts if (type_ := _operand_type(item))]
        return Type("tuple", "tuple", items=tuple(items)) if len(items) == len(node.elts) else None
    return syntax.type_of(node)
