"""The client runs the kernel's entry function, rewritten with hooks that call back into Python.

out = np.zeros_like(u)                  out = allocate(u.shape, 0)
run_may(f_part, parts, (u, out))   ->   launch(parts, (u, out))
out[0] = u[0]                           visit(out, u)
                                        out[0] = u[0]
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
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
from ast_tools.distributed.call import Call, ClientStatement
from ast_tools.distributed.cluster import Cluster
from ast_tools.distributed.footprints import ArrayUse
from ast_tools.distributed.hooks import hook
from ast_tools.distributed.launch import launch
from ast_tools.errors import Span
from ast_tools.kernel import Kernel
from ast_tools.numba_api import internals

_current: ContextVar[Call] = ContextVar("call")


def _bind_to_call(action: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    return lambda *values: action(_current.get(), *fixed, *values)


class Driver:
    """Takes each call of a distributed kernel from its arguments to its result."""

    def __init__(self, kernel: Kernel[..., Any], client: Any) -> None:
        self._kernel, self._client = kernel, client
        self._signature = inspect.signature(kernel.py_func, follow_wrapped=False)
        self._entries: dict[object, Entry] = {}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with Cluster(self._client) as cluster:
            call = Call(cluster)
            args = [call.add_argument(value) for value in args]
            kwargs = {name: call.add_argument(value) for name, value in kwargs.items()}
            call.note_stores_read_by_dask()
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            entry = self._entry(args, kwargs)
            try:
                return call.finish(entry.run(call, bound.arguments.values()))
            except BaseException:
                call.roll_back()
                raise

    def _entry(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Entry:
        local = self._kernel._specialise(args, kwargs)
        with internals.compiling():
            if local.arguments not in self._entries:
                self._entries[local.arguments] = Entry(self._kernel, local)
            return self._entries[local.arguments]


class Entry:
    """The entry function, compiled for one set of types. The constructor may refuse the kernel."""

    def __init__(self, kernel: Kernel[..., Any], local: Specialisation) -> None:
        declared = dict(kernel._settings.declared)
        oracle = NumbaOracle(local.options, kernel, declared)
        stepped = pipeline.apply_steps(
            local.captured, kernel._steps, local.options, oracle, local.types
        )
        stepped = guarding.remove_shortcuts(stepped)
        checked, self.function = finish.check_marks(stepped), finish.lower_function(stepped)
        self.lines = local.captured.lines
        if local.options.backend != "numba":
            cause = f"Its backend is {local.options.backend!r}, and workers run compiled code."
            raise maps.refusal(stepped, None, cause, "Debug the kernel itself, on one machine.")
        loops, calls = maps.find_mapped_loops(checked), _find_calls(self.function.body, "run_may")
        if len(loops) != len(calls):
            cause = "A map runs inside a section."
            raise maps.refusal(stepped, loops[0].span, cause, "Leave out parallel_sections.")
        builder = maps.ModuleBuilder(self.function, declared)
        self.maps: dict[ast.AST, maps.Map] = {
            call: maps.Map(checked, loop, call, builder)
            for loop, call in zip(loops, calls, strict=True)
        }
        hooked = replace(self.function, body=self.rewrite_block(self.function.body))
        module = builder.module(hooked, "driver")
        stated = (s.return_type for s in kernel._settings.signatures if s.args == local.arguments)
        returns = next(stated, None)
        self._run = module.compile(module.rewritten.entry, local.arguments or (), returns)

    def run(self, call: Call, values: Iterable[Any]) -> Any:
        token = _current.set(call)
        try:
            return self._run(*values)
        finally:
            _current.reset(token)

    def rewrite_block(self, block: ir.Block) -> ir.Block:
        return tuple(new for statement in block for new in self.rewrite_statement(statement))

    def rewrite_statement(self, statement: ir.Statement) -> ir.Block:
        if isinstance(statement, ir.If):
            return self.rewrite_branch(statement)
        if _find_calls([statement], "run_may"):
            return ir.rewrite((statement,), self.hook_launch)
        parts = {found.mark.part for found in self.maps.values()}
        if isinstance(statement, ir.Loop) and statement.variable in parts:
            # This loop merges an `Overlap`'s boundaries. Fetch each alone: their hull is the array.
            return (replace(statement, body=self.rewrite_block(statement.body)),)
        if isinstance(statement, ir.Simple) and isinstance(node := statement.node, ast.Assign):
            if len(node.targets) == 1:
                return self.rewrite_assign(statement, node.targets[0], node.value)
        return (*self.fetch_for(statement), statement)

    def rewrite_branch(self, branch: ir.If) -> ir.Block:
        """Rewrite an `if`. Where a failed guard would run a map serially, raise a refusal."""
        first = branch.body[0] if branch.body else None
        warnings = _find_calls([first], "guard_failed") if isinstance(first, ir.Simple) else []
        if warnings and (guarded := _find_calls(branch.orelse, "run_may")):
            reason = ast.literal_eval(warnings[0].args[0]).partition(": ")[2]
            refuse = partial(_refuse, self.maps[guarded[0]], reason)
            body: ir.Block = (ir.Simple(ast.Expr(hook("refuse", refuse, []))), *branch.body[1:])
            changed = replace(branch, body=body, orelse=self.rewrite_block(branch.orelse))
            return (*self.fetch_for_inspector(branch), changed)
        test = ir.Simple(ast.Expr(branch.test), line=branch.line)
        fetches = self.fetch_for_inspector(branch) if warnings else self.fetch_for(test)
        return (*fetches, ir.map_blocks(branch, self.rewrite_block))

    def fetch_for_inspector(self, branch: ir.If) -> ir.Block:
        """Return hooks that fetch what an inspector reads. Its arrays have the kernel's names."""
        called = syntax.names_read(branch.test)
        bodies = (each.body for each in self.function.definitions if each.name in called)
        wholes = (ir.If(syntax.literal(True), body, line=branch.line) for body in bodies)
        return tuple(new for whole in wholes for new in self.fetch_for(whole))

    def hook_launch(self, node: ast.AST) -> ast.AST | None:
        if (found := self.maps.get(node)) is None:
            return None
        action = _bind_to_call(launch, found, node is [*self.maps][-1])
        return hook("launch", action, found.values(), found.returns, found.merge and found.part)

    def span(self, statement: ir.Statement) -> Span:
        line = statement.line or self.function.span.line
        text = "".join(self.lines[line - 1 : line]).rstrip()
        return Span(self.function.span.file, line, text, len(text) - len(text.lstrip()), len(text))

    def fetch_for(self, statement: ir.Statement) -> ir.Block:
        """Return a hook that fetches the elements that a statement outside the maps may touch."""
        effects, known = effects_of(self.function, [statement]), self.function.types or {}
        uses = [
            ArrayUse(base.node, accesses)
            for base, accesses in footprints.outer_accesses(effects).items()
            if base.node and maps.holds_arrays(base.type)
        ]
        forks = _find_calls([statement], "fork_may", "fork_must")
        if effects.obstacles or forks:  # The accesses are unknown, so fetch every array whole.
            names = sorted(flow.upward_exposed([statement]))
            arrays = (name for name in names if any(map(maps.holds_arrays, known.get(name, ()))))
            uses = [ArrayUse(syntax.name(name)) for name in arrays]
        if not uses:
            return ()
        parameters = footprints.parameters(uses)
        refuse = partial(maps.refusal, self.function, self.span(statement))
        action = _bind_to_call(Call.prepare_statement, ClientStatement(uses, [*parameters], refuse))
        values = (use.node for use in uses), parameters.values()
        return (ir.Simple(ast.Expr(hook("visit", action, [syntax.tuple_of(*v) for v in values]))),)

    def hook_allocation(self, target: ast.expr, call: ast.expr) -> ir.Statement | None:
        """Return a hook that allocates on the cluster, if `call` allocates a map's output."""
        written = (x.mark.combinators.get(syntax.key(target)) for x in self.maps.values())
        is_output = any(isinstance(item, maps.IN_PLACE) for item in written)
        if not (is_output and isinstance(call, ast.Call) and (type_ := syntax.type_of(call))):
            return None
        values: list[ast.expr]
        if source := allocations.match_copy(call):
            action, values = _bind_to_call(Call.copy), [source]
        elif pair := allocations.match_allocation(call):
            action, values = _bind_to_call(Call.allocate, np.dtype(type_.element.name)), [*pair]
        else:
            return None
        return ir.assign(target, hook("allocate", action, values, lambda *_: native_type(type_)))

    def rewrite_assign(self, statement: ir.Simple, target: ast.expr, value: ast.expr) -> ir.Block:
        plain = (*self.fetch_for(statement), statement)
        if pair := allocations.match_fill(target, value):
            done = hook("fill", _bind_to_call(Call.fill), [*pair], lambda *_: types.boolean)
            return (ir.If(syntax.negate(done), plain),)
        if (new := self.hook_allocation(target, value)) is None:
            return plain
        assert isinstance(value, ast.Call)
        # A copy needs no fetch. The arguments of other allocators may read remote elements.
        return (new,) if allocations.match_copy(value) else (*plain[:-1], new)


def _find_calls(block: Iterable[ir.Statement], *names: str) -> list[ast.Call]:
    """Find the calls of these runtime functions that rewrites have put in the block."""
    calls = (node for node in ir.nodes(block) if isinstance(node, ast.Call))
    callees = ((call, syntax.bound_to(call.func)) for call in calls)
    return [call for call, f in callees if isinstance(f, syntax.Import) and f.name in names]


def _refuse(found: maps.Map, reason: str) -> None:
    raise found.refusal(
        f"With these arguments its iterations may depend on each other: {reason}.",
        "Pass arrays that share no memory, or call the kernel itself, which then runs serially.",
    )
