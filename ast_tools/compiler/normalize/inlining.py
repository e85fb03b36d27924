"""Inlining: the body of a called function takes the place of the call.

for i in range(n):                      for i in range(n):
    out[i] = 2 * ramp(x[i])      ->         out[i] = 2 * (x[i] if x[i] > 0 else 0.0)

`Inliner` rewrites the body of one `ir.Call` in the caller's variables. `inline_in_loops` and
`inline_at` put the result where the order of effects is kept. Which calls are inlined is decided
in `helpers.py` and `stencils.py`.
"""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize import hoisting
from ast_tools.compiler.normalize.values import prevent_folding

# What a call does to the memory that its caller can see.
SideEffects = Literal["none", "writes", "unknown"]
# Code that holds one of these nodes cannot move to another scope.
SCOPE_NODES = (*syntax.FUNCTIONS, ast.Yield, ast.YieldFrom, ast.GeneratorExp)
_MOVABLE_STATEMENTS = (
    ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Pass, ast.Break, ast.Continue, ast.Raise,
    ast.Assert,
)  # fmt: skip


def can_inline(call: ir.Call, callee: ir.Function) -> bool:
    """Whether the callee's statements could stand in its caller. Every policy requires this."""
    simple = (s.node for s in ir.walk(callee.body) if isinstance(s, ir.Simple))
    return (
        call.arguments is not None
        and all(isinstance(node, _MOVABLE_STATEMENTS) for node in simple)
        and not any(isinstance(node, SCOPE_NODES) for node in ir.nodes(callee.body))
        and not (call.is_nested and call.name in syntax.names_read(call.target))  # recursion
    )


def may_fix_exponent(call: ir.Call, body: Iterable[ir.Statement]) -> bool:
    """Whether a constant argument could become the exponent of a power in the callee's body.

    LLVM rounds a power differently if it knows the exponent, which across a call it may not.
    """
    arguments = (call.arguments or {}).values()
    has_constant = any(syntax.value_of(argument) is not syntax.UNBOUND for argument in arguments)
    return has_constant and any(map(_has_variable_exponent, ir.nodes(body)))


def _has_variable_exponent(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, ast.Pow):
        return bool(syntax.names_read(node.right if isinstance(node, ast.BinOp) else node.value))
    is_power = syntax.is_call_to(node, pow, math.pow, np.power, np.float_power)
    return is_power and bool(syntax.names_read(*getattr(node, "args", [])[1:]))


def export_globals(block: ir.Block) -> ir.Block:
    """Let the emitter rename the block's globals, whose names the kernel's module may also use."""

    def mark(node: ast.AST) -> ast.AST | None:
        is_global = isinstance(node, ast.Name) and syntax.is_bound(node)
        return syntax.copy_with(node, generated=True) if is_global else None

    return ir.rewrite(block, mark)


class Inliner:
    """Rewrites the body of one call as an expression, or as statements, of the caller.

    The new variables are typed and entered in `types`. Without that table they are left untyped,
    and the caller must be typed again.
    """

    def __init__(
        self,
        call: ir.Call,
        callee: ir.Function,
        names: Names,
        types: dict[str, frozenset[Type]] | None = None,
    ) -> None:
        assert call.arguments is not None
        self.call, self.callee, self.names, self.types = call, callee, names, types
        self.arguments = call.arguments
        self.result_type = type_of(call.node) if callee.types else None
        self.body = callee.body
        if not call.is_nested:
            self.body = export_globals(callee.body[callee.first_statement :])

    def build_expression(self) -> ast.expr | None:
        """Return a pure call as one expression, if that repeats no work and skips no exception."""
        value = _returned_expression(self.body, self.result_type)
        if value is None or any(syntax.assigned_names(value)):
            return None
        # Numba fuses operators on arrays, in wider types, but never across a call.
        computed = [x for x in self.arguments.values() if type(x) not in (ast.Name, ast.Subscript)]
        if any(getattr(type_of(x), "ndim", 0) for x in (self.call.node, *computed)):
            return None
        uses = [read.id for read in syntax.reads(value)]
        for name, argument in self.arguments.items():
            is_repeated = uses.count(name) > 1 and not _is_cheap(argument)
            if is_repeated or may_raise(argument, self.call.caller.options):
                return None
        return prevent_folding(syntax.clone(syntax.substitute(value, self.arguments)))

    def build_statements(
        self, can_forward: Callable[[ast.expr], bool] = syntax.is_local, result_name: str = ""
    ) -> tuple[ir.Block, ast.expr] | None:
        """Return the statements that run the call, and the expression for its result.

        Return None if a `return` cannot become an assignment.
        """
        entry, values = self.bind_variables(can_forward)
        result_name = result_name or self.names.new(f"{self.call.name}_result")
        result = syntax.name(result_name, self.result_type)
        body = _assign_returns(ir.substitute(self.body, values), result)
        if body is None:
            return None
        value: ast.expr = result if result_name in flow.assigned(body) else syntax.literal(None)
        last = body[-1].node if body and isinstance(body[-1], ir.Simple) else None
        if value is result and result_name not in flow.assigned(body[:-1]):
            # Only a variable is forwarded, as Numba fuses no array operators across a `return`.
            if isinstance(last, ast.Assign) and type(last.value) is ast.Name:
                if can_forward(last.value):
                    body, value = body[:-1], last.value
        if self.types is not None and self.result_type and value is result:
            self.types[result_name] = frozenset([self.result_type])
        return hoisting.add_comment(f"# {self.call.name}, in line", (*entry, *body)), value

    def bind_variables(
        self, can_forward: Callable[[ast.expr], bool] = syntax.is_local
    ) -> tuple[list[ir.Statement], dict[str, ast.expr]]:
        """Return the assignments of the arguments, and a replacement for each callee variable.

        An argument that passes `can_forward` replaces its parameter, unless the body assigns that.
        """
        assigned = flow.assigned(self.body)
        entry: list[ir.Statement] = []
        values: dict[str, ast.expr] = {}
        for name, argument in self.arguments.items():
            if name not in assigned and can_forward(argument):
                values[name] = argument
            else:
                values[name] = self._new_variable(name, type_of(argument))
                entry.append(ir.assign(values[name], argument))
        for name in sorted(assigned - values.keys()):
            values[name] = self._new_variable(name, None)
        return entry, values

    def _new_variable(self, name: str, type_: Type | None) -> ast.Name:
        new = self.names.new(f"{self.call.name}_{name}" if name in self.names.taken else name)
        if self.types is None:
            return syntax.name(new)
        if known := {*(self.callee.types or {}).get(name, ()), *filter(None, [type_])}:
            self.types[new] = frozenset(known)
        return syntax.name(new, type_)


def inline_at(site: hoisting.CallSite, call: ir.Call, callee: ir.Function) -> ir.Function | None:
    """Inline an untyped callee above the call's statement. The result must be typed again."""
    caller = call.caller
    inliner = Inliner(call, callee, Names.anywhere(caller))
    if (built := inliner.build_statements(result_name=site.reusable_target(caller))) is None:
        return None
    block, value = built
    result = caller.replace_statements(
        [site.statement], site.replace_call(ir.label_loops(block), value)
    )
    return hoisting.remove_unused(result, [call.name] if call.is_nested else [])


def inline_in_loops(
    function: ir.Function,
    should_inline: Callable[[ir.Call], bool],
    side_effects: Callable[[ir.Call], SideEffects],
) -> ir.Function:
    """Inline the chosen calls that stand in loops. Return `function` itself if none was inlined."""
    walker = _LoopWalker(function, should_inline, side_effects)
    body = walker.visit_block(function.body, in_loop=False, is_blocked=False)
    return replace(function, body=body, types=walker.types) if walker.has_inlined else function


class _LoopWalker:
    """Visits each statement in its order of evaluation, to learn which calls may move above it."""

    def __init__(
        self,
        function: ir.Function,
        should_inline: Callable[[ir.Call], bool],
        side_effects: Callable[[ir.Call], SideEffects],
    ) -> None:
        self.function, self.should_inline, self.side_effects = function, should_inline, side_effects
        self.names, self.types = Names.anywhere(function), dict(function.types or {})
        self.has_inlined = False
        self.loop_counts: Counter[str] = Counter()  # the inlined loops over each variable
        # The rest describes the statement that is being visited.
        self.hoisted: list[ir.Statement] = []  # inlined statements, to stand above it
        self.has_read = False  # it has read memory by now
        self.is_blocked = False  # it has done something that no inlined statement may overtake
        self.line = 0

    def visit_block(self, block: ir.Block, in_loop: bool, is_blocked: bool) -> ir.Block:
        return tuple(new for old in block for new in self.visit_statement(old, in_loop, is_blocked))

    def visit_statement(self, old: ir.Statement, in_loop: bool, is_blocked: bool) -> ir.Block:
        new, hoisted = old, list[ir.Statement]()
        # A min or max reduction is recognized only while its test and its store stay adjacent.
        update = updates.match_argmax(old) if isinstance(old, ir.If) else updates.match(old)
        is_blocked |= bool(update and update.branches)
        if in_loop and isinstance(old, ir.Simple | ir.If | ir.While):
            self.hoisted, self.line, self.has_read = hoisted, old.line, False
            self.is_blocked = is_blocked or isinstance(old, ir.While)
            self.is_blocked |= any(isinstance(n, ast.NamedExpr) for n in syntax.walk(old.leaves[0]))
            if (leaf := self.visit_node(old.leaves[0])) is not old.leaves[0]:
                new = replace(old, **{old.LEAVES[0]: leaf})
        in_loop |= isinstance(old, ir.For | ir.While)
        new = ir.map_blocks(new, lambda block: self.visit_block(block, in_loop, is_blocked))
        if not hoisted:
            return (new,)
        node = new.node if isinstance(new, ir.Simple) else None
        if merged := _merge_array_result(hoisted, node):
            return ir.inherit_comments(old, merged)
        is_dead = isinstance(node, ast.Expr) and isinstance(node.value, ast.Name | ast.Constant)
        return ir.inherit_comments(old, hoisted if is_dead else [*hoisted, new])

    def visit_node(self, old: Any) -> Any:
        if not isinstance(old, ast.expr | ast.keyword | ast.Assign | ast.AugAssign | ast.Expr):
            return old
        if isinstance(old, (*syntax.COMPREHENSIONS, ast.Lambda, ast.Dict, ast.JoinedStr)):
            self.is_blocked = True
            return old
        state = self.has_read, self.is_blocked  # Taken now, as a call's arguments move with it.
        new = self.visit_children(old)
        if isinstance(new, ast.Call) and (value := self.try_inline(new, *state)):
            self.has_inlined = True
            return value
        self.note_evaluation(new)
        return new

    def visit_children(self, old: Any) -> Any:
        parts = [x for x in syntax.children(old) if isinstance(x, ast.expr | ast.keyword)]
        if isinstance(old, ast.Assign):
            parts = [parts[-1], *parts[:-1]]
        always_evaluated = len(parts)
        if isinstance(old, ast.BoolOp | ast.IfExp):
            always_evaluated = 1
        elif isinstance(old, ast.Compare):
            always_evaluated = 2
        new = {}
        for at, part in enumerate(parts):
            self.is_blocked |= at >= always_evaluated
            # A branch after a fused operand would end its basic block, and so its fusion.
            if any(syntax.info(earlier).fused for earlier in parts[:at]):
                self.has_read = self.is_blocked = True
            else:
                new[part] = self.visit_node(part)
        return syntax.map_children(old, lambda part: new.get(part, part))

    def note_evaluation(self, node: ast.AST) -> None:
        self.is_blocked |= may_raise_itself(node, self.function.options)
        self.has_read |= not isinstance(node, ast.Name | ast.Constant) and any(
            not (type_ := type_of(part)) or not type_.is_immutable
            for part in syntax.children(node)
            if isinstance(part, ast.expr)
        )

    def try_inline(self, node: ast.Call, had_read: bool, was_blocked: bool) -> ast.expr | None:
        """Return the call's replacement. The flags describe the code before its arguments."""
        call = ir.resolve_call(self.function, node)
        if call is None or not self.should_inline(call):
            return None
        callee = call.untyped_callee if call.is_nested else call.callee
        if callee is None or (effects := self.side_effects(call)) == "unknown":
            return None
        inliner, is_pure = Inliner(call, callee, self.names, self.types), effects == "none"
        if is_pure and (value := inliner.build_expression()):
            for part in syntax.walk(value):
                self.note_evaluation(part)
            return value
        if was_blocked or had_read and not is_pure:
            return None
        forwards_expressions = is_pure or all(map(_is_invariant, inliner.arguments.values()))
        built = inliner.build_statements(
            lambda x: isinstance(x, ast.Name) or forwards_expressions and _is_invariant(x)
        )
        if built is None:
            return None
        self.hoisted += ir.transform(built[0], self.relocate)
        self.has_read, self.is_blocked = had_read, was_blocked
        return built[1]

    def relocate(self, statement: ir.Statement) -> ir.Block:
        """Move a statement to the line of the call, and label a loop with its new variable."""
        if isinstance(statement, ir.Loop | ir.ForEach):
            name = next(syntax.assigned_names(statement.target), "_")
            self.loop_counts[name] += 1
            labels = name, f"{name}#{self.loop_counts[name]}"
            statement = replace(statement, labels=labels, origins=(name,))
        return (replace(statement, line=self.line),)


def _merge_array_result(
    hoisted: list[ir.Statement], node: ast.stmt | None
) -> list[ir.Statement] | None:
    """Assign the array of `y = f(x)` straight to `y`. A second name would materialize it."""
    last = getattr(hoisted[-1], "node", None)
    if not isinstance(node, ast.Assign) or not isinstance(last, ast.Assign):
        return None
    result = node.value
    if not isinstance(result, ast.Name) or not getattr(type_of(result), "ndim", 0):
        return None
    if syntax.info(result).source or [syntax.key(x) for x in last.targets] != [result.id]:
        return None
    return [*hoisted[:-1], replace(hoisted[-1], node=syntax.copy_with(node, value=last.value))]  # type: ignore[call-arg]


def _is_invariant(argument: ast.expr) -> bool:
    """Whether it is invariant and not a literal, which CPython would fold by its own rules."""
    return bool(syntax.names_read(argument)) and flow.is_invariant(argument, ())


def _is_cheap(argument: ast.expr) -> bool:
    parts = [argument]
    if isinstance(argument, ast.Subscript):
        parts = [argument.value, *syntax.indices(argument)]
    return all(flow.is_invariant(part, ()) for part in parts)


def _returned_expression(block: ir.Block, type_: Type | None) -> ast.expr | None:
    """Return the value of a body that does nothing but choose what to return."""
    first, *rest = block or [ir.Statement()]
    if isinstance(first, ir.Simple) and isinstance(first.node, ast.Return) and first.node.value:
        return _convert_result(first.node.value, type_)
    if not isinstance(first, ir.If) or not flow.always_exits(first.body):
        return None
    body = _returned_expression(first.body, type_)
    orelse = _returned_expression((*first.orelse, *rest), type_)
    return body and orelse and syntax.copy_with(ast.IfExp(first.test, body, orelse), type=type_)


def _convert_result(value: ast.expr, type_: Type | None) -> ast.expr | None:
    """Convert a value as `return` does, or return None if no cast can express that."""
    if type_ is None or type_of(value) == type_:
        return value
    return syntax.convert(value, type_) if type_.is_number else None


def _assign_returns(body: ir.Block, result: ast.Name) -> ir.Block | None:
    """Replace each `return` by an assignment, and move what it skips into the other branch."""
    loops = [s for s in ir.walk(body) if isinstance(s, ir.For | ir.While)]
    returns = [node for node in ir.nodes(body) if isinstance(node, ast.Return)]
    values = {x: _convert_result(x.value, type_of(result)) for x in returns if x.value}
    if any(flow.jumps(loops)) or None in values.values():
        return None
    if values and (len(values) < len(returns) or not flow.always_exits(body)):
        return None  # The callee returns None on some paths only.

    def assign(statement: ir.Statement) -> ir.Block:
        if not isinstance(statement, ir.Simple) or not isinstance(statement.node, ast.Return):
            return (statement,)
        value = values.get(statement.node)
        assignment = ir.inherit_comments(statement, [ir.assign(result, value)]) if value else ()
        return (*assignment, ir.Simple(ast.Continue()))

    return copies.eliminate_continue(ir.transform(body, assign))
