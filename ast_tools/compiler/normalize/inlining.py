"""Putting the body of a called function in place of the call, with the order of effects kept.

for i in range(n):                      for i in range(n):
    out[i] = 2 * ramp(x[i])      ->         out[i] = 2 * (x[i] if x[i] > 0 else 0.0)
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.raising import may_raise, raises_itself
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize.values import unfolded


@dataclass(frozen=True)
class Callee:
    """A function's body, as one call would run it."""

    name: str
    arguments: Mapping[str, ast.expr]  # for each parameter, in the order of evaluation
    body: ir.Block
    own: frozenset[str]  # its variables
    is_pure: bool  # it changes nothing that its caller can see
    types: Mapping[str, frozenset[Type]]


def bound(signature: inspect.Signature, call: ast.Call) -> dict[str, ast.expr] | None:
    """The argument that each parameter takes. None unless that is plain, defaults included."""
    spread = any(isinstance(x, ast.Starred) for x in call.args) or not all(
        k.arg for k in call.keywords
    )
    parameters = signature.parameters
    if spread or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
        return None
    named = {keyword.arg or "": keyword.value for keyword in call.keywords}
    try:
        signature.bind(*call.args, **named)
    except TypeError:
        return None
    given = dict(zip(parameters, call.args, strict=False)) | named
    defaults = {name: p.default for name, p in parameters.items() if name not in given}
    if not all(type(value) in (bool, int, float, type(None)) for value in defaults.values()):
        return None
    return given | {name: syntax.literal(value) for name, value in defaults.items()}


def inlined(function: ir.Function, find: Callable[[ast.Call], Callee | None]) -> ir.Function:
    """With the calls inside loops in line, where `find` gives a body and that can be done."""
    inliner = _Inliner(function, find)
    body = inliner.block(function.body, looping=False)
    return replace(function, body=body, types=inliner.types) if inliner.count else function


class _Inliner:
    def __init__(self, function: ir.Function, find: Callable[[ast.Call], Callee | None]) -> None:
        self.find, self.options, self.names = find, function.options, Names.anywhere(function)
        self.types, self.count = dict(function.types or {}), 0
        self.before: list[ir.Statement] = []  # to stand above the statement that is being read
        self.has_read = False  # whether that statement has read memory by now
        self.is_blocked = False  # or has done something that nothing may overtake
        self.line = 0

    def block(self, block: ir.Block, looping: bool) -> ir.Block:
        return tuple(new for old in block for new in self.statement(old, looping))

    def statement(self, old: ir.Statement, looping: bool, blocked: bool = False) -> ir.Block:
        new, before = old, list[ir.Statement]()
        # A search for the best compares a value and then stores it, and must be seen to.
        update = updates.argmax(old) if isinstance(old, ir.If) else updates.match(old)
        blocked |= bool(update and update.branches)
        if looping and isinstance(old, ir.Simple | ir.If | ir.While):
            self.before, self.line, self.has_read = before, old.line, False
            self.is_blocked = blocked or isinstance(old, ir.While)
            self.is_blocked |= any(isinstance(n, ast.NamedExpr) for n in ast.walk(old.leaves[0]))
            if (leaf := self.node(old.leaves[0])) is not old.leaves[0]:
                new = replace(old, **{old.LEAVES[0]: leaf})  # type: ignore[arg-type]
        inner = looping or isinstance(old, ir.For | ir.While)
        new = ir.map_blocks(
            new, lambda b: tuple(x for s in b for x in self.statement(s, inner, blocked))
        )
        if not before:
            return (new,)
        node = new.node if isinstance(new, ir.Simple) else None
        if merged := _with_result(before, node):
            return ir.in_place_of(old, merged)
        idle = isinstance(node, ast.Expr) and isinstance(node.value, ast.Name | ast.Constant)
        return ir.in_place_of(old, before if idle else [*before, new])

    def node(self, old: Any) -> Any:
        """Read a node in the order of evaluation."""
        if not isinstance(old, ast.expr | ast.keyword | ast.Assign | ast.AugAssign | ast.Expr):
            return old
        if isinstance(old, (*syntax.COMPREHENSIONS, ast.Lambda, ast.Dict, ast.JoinedStr)):
            self.is_blocked = True
            return old
        if isinstance(old, ast.Call):
            return self.call(old)
        new = self.children(old)
        self.passed(new)
        return new

    def children(self, old: Any) -> Any:
        parts = [
            part for part in ast.iter_child_nodes(old) if isinstance(part, ast.expr | ast.keyword)
        ]
        parts = [parts[-1], *parts[:-1]] if isinstance(old, ast.Assign) else parts
        # Only the first operand of these is sure to be evaluated, or the first two of a chain.
        sure = (
            1
            if isinstance(old, ast.BoolOp | ast.IfExp)
            else 2
            if type(old) is ast.Compare
            else len(parts)
        )
        new = {}
        for at, part in enumerate(parts):
            self.is_blocked |= at >= sure
            # A branch after a fused operand would end its basic block, and so its fusion.
            if any(syntax.info(earlier).fused for earlier in parts[:at]):
                self.has_read = self.is_blocked = True
            else:
                new[part] = self.node(part)
        return syntax.map_children(old, lambda part: new.get(part, part))

    def passed(self, node: ast.AST) -> None:
        self.is_blocked |= raises_itself(node, self.options)
        self.has_read |= not isinstance(node, ast.Name | ast.Constant) and any(
            not (type_ := type_of(part)) or not type_.is_immutable
            for part in ast.iter_child_nodes(node)
            if isinstance(part, ast.expr)
        )

    def call(self, old: ast.Call) -> ast.expr:
        state = self.has_read, self.is_blocked
        call = self.children(old)
        if callee := self.find(call):
            if callee.is_pure and (value := self.expression(callee, call)):
                self.count += 1
                for part in ast.walk(value):
                    self.passed(part)
                return value
            # Its own arguments move with it, and stay ahead of it.
            if not state[1] and (callee.is_pure or not state[0]):
                if value := self.statements(callee, call):
                    self.count += 1
                    self.has_read, self.is_blocked = state
                    return value
        self.passed(call)
        return call

    def expression(self, callee: Callee, call: ast.Call) -> ast.expr | None:
        """The call as one expression, if that repeats no work and skips no effect."""
        value = _returned(callee.body, type_of(call) if callee.types else None)
        if value is None or any(syntax.binds(value)):
            return None
        # Numba fuses operators on arrays, in wider types, but never across a call.
        made = [x for x in callee.arguments.values() if not isinstance(x, ast.Name | ast.Subscript)]
        if any(getattr(type_of(x), "ndim", 0) for x in (call, *made)):
            return None
        uses = [read.id for read in syntax.reads(value)]
        for name, argument in callee.arguments.items():
            repeated = uses.count(name) > 1 and not _is_cheap(argument)
            if repeated or may_raise(argument, self.options):
                return None
        return unfolded(syntax.clone(syntax.substitute(value, callee.arguments)))

    def statements(self, callee: Callee, call: ast.Call) -> ast.expr | None:
        """Add the callee's statements to `before`, and give what stands for its result."""
        type_ = type_of(call) if callee.types else None
        assigned, values, entry = flow.assigned(callee.body), {}, []
        steady = all(map(_is_steady, callee.arguments.values())) or callee.is_pure
        for name, argument in callee.arguments.items():
            if (
                name not in assigned
                and _is_steady(argument)
                and steady
                or _is_name(argument, name, assigned)
            ):
                values[name] = argument
            else:
                values[name] = self.variable(callee, name, type_of(argument))
                entry.append(ir.assign(values[name], argument))
        for name in sorted(callee.own - {*values}):
            values[name] = self.variable(callee, name, None)
        result = syntax.name(self.names.new(f"{callee.name}_result"), type_)
        body = _without_returns(ir.substitute(callee.body, values), result, type_)
        if body is None:
            return None
        last = body[-1].node if body and isinstance(body[-1], ir.Simple) else None
        value: ast.expr = result if result.id in flow.assigned(body) else syntax.literal(None)
        if isinstance(last, ast.Assign) and result.id in flow.assigned(body[-1:]) - flow.assigned(
            body[:-1]
        ):
            if isinstance(last.value, ast.Name):
                body, value = body[:-1], last.value
        if type_ and value is result:
            self.types[result.id] = frozenset([type_])
        placed = ir.transform((*entry, *body), self.placed)
        if placed:
            comment = f"# {callee.name}, in line"
            self.before += [
                replace(placed[0], comments=(comment, *placed[0].comments)),
                *placed[1:],
            ]
        return value

    def variable(self, callee: Callee, name: str, type_: Type | None) -> ast.Name:
        new = self.names.new(f"{callee.name}_{name}" if name in self.names.taken else name)
        if known := callee.types.get(name, frozenset()) | frozenset(filter(None, [type_])):
            self.types[new] = known
        return syntax.name(new, type_)

    def placed(self, statement: ir.Statement) -> ir.Block:
        """At the line of the call, and a loop under the name of its new variable."""
        if isinstance(statement, ir.Loop | ir.Each):
            name = next(syntax.binds(statement.target), "_")
            statement = replace(statement, labels=(name, f"{name}#1"), origins=(name,))
        return (replace(statement, line=self.line),)


def _with_result(before: list[ir.Statement], node: ast.stmt | None) -> list[ir.Statement] | None:
    """`y = f(x)` assigns an array straight to `y`: with a second name it would have to be made."""
    last = getattr(before[-1], "node", None)
    if not isinstance(node, ast.Assign) or not isinstance(last, ast.Assign):
        return None
    result = node.value
    if not isinstance(result, ast.Name) or not getattr(type_of(result), "ndim", 0):
        return None
    if syntax.info(result).written or [syntax.key(x) for x in last.targets] != [result.id]:
        return None
    return [*before[:-1], replace(before[-1], node=syntax.noted(node, value=last.value))]  # type: ignore[call-arg]


def _is_steady(argument: ast.expr) -> bool:
    """May it stand in the callee's statements? CPython would fold a literal by its own rules."""
    return bool(syntax.variables(argument)) and flow.is_invariant(argument, ())


def _is_name(argument: ast.expr, parameter: str, assigned: set[str]) -> bool:
    return isinstance(argument, ast.Name) and parameter not in assigned


def _is_cheap(argument: ast.expr) -> bool:
    parts = (
        [argument.value, *syntax.indices(argument)]
        if isinstance(argument, ast.Subscript)
        else [argument]
    )
    return all(flow.is_invariant(part, ()) for part in parts)


def _returned(block: ir.Block, type_: Type | None) -> ast.expr | None:
    """The value of a body that does nothing but choose what to return."""
    first, *rest = block or [ir.Statement()]
    if isinstance(first, ir.Simple) and isinstance(first.node, ast.Return) and first.node.value:
        return _as(first.node.value, type_)
    if not isinstance(first, ir.If) or not flow.leaves_early(first.body):
        return None
    body, orelse = _returned(first.body, type_), _returned((*first.orelse, *rest), type_)
    return body and orelse and syntax.noted(ast.IfExp(first.test, body, orelse), type=type_)


def _as(value: ast.expr, type_: Type | None) -> ast.expr | None:
    """Converted as `return` converts it, if that can be spelt."""
    if type_ is None or type_of(value) == type_:
        return value
    return syntax.converted(value, type_) if type_.is_number else None


def _without_returns(body: ir.Block, result: ast.Name, type_: Type | None) -> ir.Block | None:
    loops = [s for s in ir.walk(body) if isinstance(s, ir.For | ir.While)]
    returns = [node for node in ir.nodes(body) if isinstance(node, ast.Return)]
    values = {node: _as(node.value, type_) for node in returns if node.value}
    if any(flow.jumps(loops)) or None in values.values():
        return None
    if values and (len(values) < len(returns) or not flow.leaves_early(body)):
        return None  # Its result is optional.

    def jumping(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.Simple) or not isinstance(statement.node, ast.Return):
            return (statement,)
        value = values.get(statement.node)
        given = ir.in_place_of(statement, [ir.assign(result, value)]) if value else ()
        return (*given, ir.Simple(ast.Continue()))

    return copies.without_continue(ir.transform(body, jumping))
