"""The kernel's entry as the client runs it: the same statements, with hooks into the call.

out = np.zeros_like(u)                  out = allocate(u.shape, 0)
run_may(f_part, parts, (u, out))   ->   launch(parts, (u, out))
out[0] = u[0]                           visit(out, u)
                                        out[0] = u[0]
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numba import types

from ast_tools.backend.oracle import NumbaOracle, native_type
from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering import finish
from ast_tools.distributed import allocations, footprints, maps
from ast_tools.distributed.call import Call, Visit
from ast_tools.distributed.footprints import Reach
from ast_tools.distributed.hooks import hook
from ast_tools.distributed.launch import launch
from ast_tools.errors import Span
from ast_tools.kernel import Kernel

_current: ContextVar[Call] = ContextVar("call")


def _on_call(action: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    return lambda *values: action(_current.get(), *fixed, *values)


class Entry:
    """Making one refuses the kernel, or compiles its entry for one set of argument types."""

    def __init__(self, kernel: Kernel[..., Any], local: Specialisation) -> None:
        declared = dict(kernel._settings.declared)
        oracle = NumbaOracle(local.options, kernel, declared)
        stepped = pipeline.apply_steps(
            local.captured, kernel._steps, local.options, oracle, local.types
        )
        stepped = guarding.remove_shortcuts(stepped)
        checked, self.function = finish.checked(stepped), finish.finished(stepped)
        self.lines = local.captured.lines
        if local.options.backend != "numba":
            cause = f"Its backend is {local.options.backend!r}, and workers run compiled code."
            raise maps.refusal(stepped, None, cause, "Debug the kernel itself, on one machine.")
        loops, calls = maps.mapped_loops(checked), _calls(self.function.body, "run_may")
        if len(loops) != len(calls):
            cause = "A map runs inside a section."
            raise maps.refusal(stepped, loops[0].span, cause, "Leave out parallel_sections.")
        maker = maps.ModuleMaker(self.function, declared)
        self.maps: dict[ast.AST, maps.Map] = {
            call: maps.Map(checked, loop, call, maker)
            for loop, call in zip(loops, calls, strict=True)
        }
        module = maker.module(replace(self.function, body=self.block(self.function.body)), "driver")
        stated = (s.return_type for s in kernel._settings.signatures if s.args == local.arguments)
        self._run = module.compiled(
            module.rewritten.entry, local.arguments or (), next(stated, None)
        )

    def run(self, call: Call, values: Iterable[Any]) -> Any:
        token = _current.set(call)
        try:
            return self._run(*values)
        finally:
            _current.reset(token)

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(new for statement in block for new in self.statement(statement))

    def statement(self, statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If):
            return self.branch(statement)
        if _calls([statement], "run_may"):
            return ir.rewrite((statement,), self.launch)
        parts = {found.mark.part for found in self.maps.values()}
        if isinstance(statement, ir.Loop) and statement.variable in parts:
            # The seams of an Overlap: each is small, and their hull is the whole array.
            return (replace(statement, body=self.block(statement.body)),)
        if isinstance(statement, ir.Simple) and isinstance(node := statement.node, ast.Assign):
            if len(node.targets) == 1:
                return self.assignment(statement, node.targets[0], node.value)
        return (*self.visit(statement), statement)

    def branch(self, branch: ir.If) -> ir.Block:
        first = branch.body[0] if branch.body else None
        warnings = _calls([first], "guard_failed") if isinstance(first, ir.Simple) else []
        if warnings and (guarded := _calls(branch.orelse, "run_may")):
            reason = ast.literal_eval(warnings[0].args[0]).partition(": ")[2]
            refuse = partial(_refuse, self.maps[guarded[0]], reason)
            body: ir.Block = (ir.Simple(ast.Expr(hook("refuse", refuse, []))), *branch.body[1:])
            changed = replace(branch, body=body, orelse=self.block(branch.orelse))
            return (*self.inspected(branch), changed)
        test = ir.Simple(ast.Expr(branch.test), line=branch.line)
        return (
            *(self.inspected(branch) if warnings else self.visit(test)),
            ir.map_blocks(branch, self.block),
        )

    def inspected(self, branch: ir.If) -> ir.Block:
        """Announce the indices that a guard's inspector reads. It shares its caller's names."""
        called = syntax.names_read(branch.test)
        bodies = (made.body for made in self.function.definitions if made.name in called)
        wholes = (ir.If(syntax.literal(True), body, line=branch.line) for body in bodies)
        return tuple(new for whole in wholes for new in self.visit(whole))

    def launch(self, node: ast.AST) -> ast.AST | None:
        if (found := self.maps.get(node)) is None:
            return None
        action = _on_call(launch, found, node is [*self.maps][-1])
        return hook("launch", action, found.values(), found.returns, found.merge and found.part)

    def span(self, statement: ir.Statement) -> Span:
        line = statement.line or self.function.span.line
        text = "".join(self.lines[line - 1 : line]).rstrip()
        return Span(self.function.span.file, line, text, len(text) - len(text.lstrip()), len(text))

    def visit(self, statement: ir.Statement) -> ir.Block:
        """Announce the elements that a statement outside the maps may touch."""
        effects, known = effects_of(self.function, [statement]), self.function.types or {}
        reaches = [
            Reach(base.node, accesses)
            for base, accesses in footprints.outer_accesses(effects).items()
            if base.node and maps.holds_arrays(base.type)
        ]
        if effects.obstacles or any(_calls([statement], f"fork_{run}") for run in ("may", "must")):
            names = sorted(flow.upward_exposed([statement]))
            held = (name for name in names if any(map(maps.holds_arrays, known.get(name, ()))))
            reaches = [Reach(syntax.name(name)) for name in held]
        if not reaches:
            return ()
        parameters = footprints.parameters(reaches)
        refuse = partial(maps.refusal, self.function, self.span(statement))
        action = _on_call(Call.visit, Visit(reaches, [*parameters], refuse))
        values = (reach.node for reach in reaches), parameters.values()
        return (ir.Simple(ast.Expr(hook("visit", action, [syntax.tuple_of(*v) for v in values]))),)

    def allocation(self, target: ast.expr, call: ast.expr) -> ir.Statement | None:
        """An array that is made for a map to fill can be made on the cluster."""
        written = (x.mark.combinators.get(syntax.key(target)) for x in self.maps.values())
        is_output = any(isinstance(item, maps.IN_PLACE) for item in written)
        if not (is_output and isinstance(call, ast.Call) and (type_ := syntax.type_of(call))):
            return None
        values: list[ast.expr]
        if source := allocations.copied(call):
            action, values = _on_call(Call.copy), [source]
        elif pair := allocations.allocated(call):
            action, values = _on_call(Call.allocate, np.dtype(type_.element.name)), [*pair]
        else:
            return None
        return ir.assign(target, hook("allocate", action, values, lambda *_: native_type(type_)))

    def assignment(self, statement: ir.Simple, target: ast.expr, value: ast.expr) -> ir.Block:
        plain = (*self.visit(statement), statement)
        if pair := allocations.filled(target, value):
            done = hook("fill", _on_call(Call.fill), [*pair], lambda *_: types.boolean)
            return (ir.If(syntax.negation(done), plain),)
        if (new := self.allocation(target, value)) is None:
            return plain
        assert isinstance(value, ast.Call)
        # A copy is made where its source lives. The arguments of the others may read elements.
        return (new,) if allocations.copied(value) else (*plain[:-1], new)


def _calls(block: Iterable[ir.Statement], name: str) -> list[ast.Call]:
    """The calls that rewrites made of this function of the runtime."""
    calls = (node for node in ir.nodes(block) if isinstance(node, ast.Call))
    callees = ((call, syntax.bound_to(call.func)) for call in calls)
    return [call for call, f in callees if isinstance(f, syntax.Import) and f.name == name]


def _refuse(found: maps.Map, reason: str) -> None:
    raise found.refusal(
        f"With these arguments its iterations may depend on each other: {reason}.",
        "Pass arrays that share no memory, or call the kernel itself, which then runs serially.",
    )
