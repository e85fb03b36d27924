"""Replacing a call by statements that stand above the statement which makes it.

y = gain * f(x)         ->      f_result = ...
                                y = gain * f_result

The passes that turn one kind of call into loops share this.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.frontend import Frontend
from ast_tools.compiler.normalize.helpers import exported

_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)
_BODY_STATEMENTS = (*_STATEMENTS, ast.Pass, ast.Break, ast.Continue, ast.Raise, ast.Assert)
_SCOPES = (*syntax.FUNCTIONS, ast.Yield, ast.YieldFrom, ast.GeneratorExp)
# Expressions that evaluate each of their operands once, in the order of their fields.
_EAGER = (
    ast.BinOp, ast.UnaryOp, ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.Slice,
    ast.Tuple, ast.List,
)  # fmt: skip


@dataclass(frozen=True)
class CallSite:
    """A call that its statement is certain to make."""

    statement: ir.Statement
    call: ast.Call
    earlier: tuple[ast.expr, ...]  # what the statement evaluates before the call and its arguments

    @property
    def is_first(self) -> bool:
        """Is nothing that is evaluated earlier able to raise, or to see what the call changes?"""
        return all(flow.is_invariant(node, ()) for node in self.earlier)

    @property
    def follows_only_reads(self) -> bool:
        """Does what is evaluated earlier change nothing?"""
        return all(_only_reads(part) for node in self.earlier for part in ast.walk(node))

    @property
    def is_discarded(self) -> bool:
        node = self.statement.leaves[0]
        return isinstance(node, ast.Expr) and node.value is self.call

    def result_name(self, function: ir.Function, names: Names, stem: str) -> str:
        """A variable to build the result in: the one that it is assigned to, where that is safe."""
        node = self.statement.leaves[0]
        if isinstance(node, ast.Assign) and node.value is self.call and len(node.targets) == 1:
            (target,) = node.targets
            inner = (x for x in ir.nodes(function.body) if isinstance(x, syntax.FUNCTIONS))
            if isinstance(target, ast.Name) and target.id not in syntax.variables(
                self.call, *inner
            ):
                return target.id
        return names.new(f"{stem}_result")

    def expanded(self, statements: Sequence[ir.Statement], value: ast.expr) -> ir.Block:
        """The statements, and then the call's own statement with `value` in place of the call."""
        old = self.statement
        leaf = syntax.rewrite(old.leaves[0], lambda node: value if node is self.call else None)
        is_idle = self.is_discarded or (
            isinstance(leaf, ast.Assign)
            and leaf.value is value
            and [*map(syntax.key, leaf.targets)] == [syntax.key(value)]
        )
        rest = () if is_idle else (replace(old, comments=(), **{old.LEAVES[0]: leaf}),)  # type: ignore[arg-type]
        placed = ir.transform(tuple(statements), lambda new: [replace(new, line=old.line)])
        if is_idle:  # The comment beside the statement goes above those that take its place.
            old = replace(old, comments=(*old.comments, *filter(None, old.trailing.split("\n"))))
        return ir.in_place_of(old, (*placed, *rest))


def call_sites(function: ir.Function) -> Iterator[CallSite]:
    """In the order of the text, and within a statement in the order of evaluation."""
    for statement in ir.walk(function.body):
        node = statement.leaves[0] if isinstance(statement, ir.Simple | ir.If) else None
        if node is None or any(isinstance(x, ast.NamedExpr | ast.Starred) for x in ast.walk(node)):
            continue
        if isinstance(statement, ir.If):
            yield from _sites_in(statement, statement.test, ())
        elif isinstance(node, _STATEMENTS) and node.value is not None:
            read = (syntax.loaded(node.target),) if isinstance(node, ast.AugAssign) else ()
            yield from _sites_in(statement, node.value, read)


def _sites_in(
    statement: ir.Statement, node: ast.AST, earlier: tuple[ast.expr, ...]
) -> Iterator[CallSite]:
    if not isinstance(node, _EAGER) and not (isinstance(node, ast.Compare) and len(node.ops) == 1):
        return
    before = earlier
    for child in ast.iter_child_nodes(node):
        yield from _sites_in(statement, child, before)
        is_method = child is getattr(node, "func", None) and not syntax.is_bound(child)
        if isinstance(child, ast.keyword) or isinstance(child, ast.Attribute) and is_method:
            before += (child.value,)
        elif isinstance(child, ast.expr):
            before += (child,)
    if isinstance(node, ast.Call):
        yield CallSite(statement, node, earlier)


def _only_reads(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        callee = syntax.bound_to(node.func)
        fills = isinstance(callee, np.ufunc) and len(node.args) + len(node.keywords) > callee.nin
        return is_arithmetic(callee) and not fills
    type_ = syntax.type_of(node)
    is_plain = type_ is None or type_.is_immutable or type_.kind in ("array", "tuple")
    return is_plain and not isinstance(node, syntax.COMPREHENSIONS)


def expand_each(
    function: ir.Function, expand: Callable[[ir.Function, CallSite], ir.Function | None]
) -> ir.Function:
    """Offer each call once to `expand`, which gives the whole function anew, typed, or None."""
    offered: set[tuple[int, object]] = set()
    while True:
        for site in call_sites(function):
            # The copies that `unroll` makes of a call share its place, and a refusal.
            written = syntax.info(site.call).written
            place = site.statement.line, written.node if written else syntax.key(site.call)
            if place in offered:
                continue
            if (expanded := expand(function, site)) is not None:
                function = expanded
                break
            offered.add(place)
        else:
            return function


@dataclass(frozen=True)
class Body:
    """The statements of a called function, without types."""

    name: str
    parameters: tuple[str, ...]
    block: ir.Block
    variables: frozenset[str]  # its own, the parameters included

    @staticmethod
    def _of(name: str, node: ast.FunctionDef | ast.Lambda, block: ir.Block) -> Body | None:
        """None unless its parameters are plain, and its statements could stand in its caller."""
        spec = node.args
        simple = (s.node for s in ir.walk(block) if isinstance(s, ir.Simple))
        if (
            spec.vararg
            or spec.kwarg
            or spec.kwonlyargs
            or not all(isinstance(statement, _BODY_STATEMENTS) for statement in simple)
            or any(isinstance(part, _SCOPES) for part in ir.nodes(block))
        ):
            return None
        parameters = tuple(parameter.arg for parameter in (*spec.posonlyargs, *spec.args))
        return Body(name.strip("<>"), parameters, block, frozenset(syntax.own_names(node)))

    @staticmethod
    def of_function(function: ir.Function) -> Body | None:
        """Of a function that is defined elsewhere, whose globals may clash with the caller's."""
        block = ir.rewrite(function.body[function.first_statement :], exported)
        return Body._of(function.node.name, function.node, block)

    @staticmethod
    def of_inner(node: ast.FunctionDef | ast.Lambda, frontend: Frontend) -> Body | None:
        """Of a function that is defined inside its caller."""
        if isinstance(node, ast.Lambda):
            return Body._of("lambda", node, (ir.Simple(ast.Return(syntax.clone(node.body))),))
        statements = node.body[ast.get_docstring(node) is not None :] or node.body
        return Body._of(node.name, node, frontend.parsed(statements))

    def bind(
        self, arguments: Mapping[str, ast.expr], names: Names
    ) -> tuple[list[ir.Statement], dict[str, ast.expr]]:
        """The statements that evaluate the arguments, and what stands for each of its variables."""
        assigned = {
            name for s in ir.walk(self.block) for leaf in s.leaves for name in syntax.binds(leaf)
        }
        entry: list[ir.Statement] = []
        values: dict[str, ast.expr] = {}
        for name in (*arguments, *sorted(self.variables - arguments.keys())):
            argument = arguments.get(name)
            if argument is not None and syntax.is_local(argument) and name not in assigned:
                values[name] = argument
                continue
            wanted = f"{self.name}_{name}" if name in names.taken else name
            values[name] = syntax.name(names.new(wanted))
            if argument is not None:
                entry.append(ir.assign(values[name], argument))
        return entry, values


def labelled(block: Iterable[ir.Statement]) -> ir.Block:
    """With each loop named after its variables, which no other loop of the function has."""
    seen: Counter[str] = Counter()

    def label(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Loop | ir.Each):
            variables = list(dict.fromkeys(syntax.binds(statement.target)))
            seen.update(variables)
            labels = tuple(name for v in variables for name in (v, f"{v}#{seen[v]}"))
            statement = replace(statement, labels=labels, origins=labels[:1])
        return ir.map_blocks(statement, lambda inner: tuple(map(label, inner)))

    return tuple(map(label, block))


def commented(text: str, statements: Sequence[ir.Statement]) -> ir.Block:
    first, *rest = statements
    return (replace(first, comments=(f"# {text}", *first.comments)), *rest)


def definition_of(function: ir.Function, node: ast.expr) -> ast.AST:
    """The `def` or the value that a variable has, if it has only one. Otherwise the node itself."""
    if not isinstance(node, ast.Name) or not syntax.is_local(node):
        return node
    found = _bindings(function, node.id)
    if len(found) != 1 or node.id in function.parameters:
        return node
    leaf = found[0].leaves[0]
    if isinstance(leaf, ast.Assign) and [type(target) for target in leaf.targets] == [ast.Name]:
        return leaf.value
    return leaf if isinstance(leaf, ast.FunctionDef) else node


def without_unused(function: ir.Function, variables: Iterable[str]) -> ir.Function:
    """Without the one definition of each of these, taken in turn, that nothing reads any more."""
    for name in variables:
        if name not in flow.read(function.body):
            function = function.replacing(_bindings(function, name), [])
    return function


def _bindings(function: ir.Function, name: str) -> list[ir.Statement]:
    return [s for s in ir.walk(function.body) if any(name in syntax.binds(x) for x in s.leaves)]
