"""A `Map` is a mapped loop that can run on a cluster, with the arrays and sizes that it uses."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numba import types

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.combinators import kinds
from ast_tools.compiler.analysis.ranges.affine import Symbol
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.emit.functions import emit
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.combinators import Combinator
from ast_tools.compiler.ir.types import Type
from ast_tools.distributed import code, footprints, hooks, tasks
from ast_tools.distributed.footprints import ArrayUse
from ast_tools.errors import Span, UnsupportedError

# These are the combinators that work on a cluster, grouped by where their results end up.
IN_PLACE: tuple[type[Combinator], ...] = (kinds.DisjointWrites, kinds.WindowReduction)
MERGED = (kinds.ArrayReduction, kinds.Scatter)  # The merged result is in the first part's array.
SCRATCH = kinds.PrivatizedArray  # Only the last part works on the original array.
_RETURNED = (kinds.ListAppend, kinds.LastValue, kinds.VariableReduction, kinds.VariableArgSelection)


def refusal(function: ir.Function, span: Span | None, cause: str, remedy: str) -> UnsupportedError:
    summary = f"distribute cannot run `{function.node.name}` on a cluster"
    return UnsupportedError(summary, span or function.span, cause, remedy)


def holds_arrays(type_: Type | None) -> bool:
    if type_ is None or type_.is_immutable:
        return False
    return type_.kind == "array" or "array" in type_.name.lower()


def find_mapped_loops(function: ir.Function) -> list[ir.Loop]:
    """Return the mapped loops in source order. Refuse any that cannot run on a cluster."""
    maps = ir.maps(function.body)
    for loop, mark in maps.items():
        if mark.run != "may":
            why = "wait for each other" if mark.run == "must" else "are to run on one thread"
            cause = f'Under run="{mark.run}", tiles {why}.'
            raise refusal(function, loop.span, cause, 'Use run="may".')
        for name, item in mark.combinators.items():
            if isinstance(item, kinds.PrefixScan):
                cause = f"`{name}` is a Scan, or a filter's counter, which needs one machine."
                raise refusal(function, loop.span, cause, "Write one element an iteration.")
        for outer in function.ancestors(loop):
            if isinstance(outer, ir.For | ir.While):
                raise refusal(
                    function,
                    getattr(outer, "span", None) or loop.span,
                    "A serial loop stands round the map, and each of its steps would wait for "
                    "the whole cluster.",
                    "Write that loop in Python, and distribute the kernel for one step.",
                )
    if not maps:
        cause = "It has no mapped loop of its own, outside any section."
        raise refusal(function, None, cause, "Apply tile_map to the function that holds the loop.")
    return list(maps)


class Map:
    """A mapped loop, with the `run_may` call that it became in the lowered function."""

    def __init__(
        self, function: ir.Function, loop: ir.Loop, call: ast.Call, builder: ModuleBuilder
    ) -> None:
        assert loop.mapped is not None
        self.function, self.loop, self.mark, self._builder = function, loop, loop.mapped, builder
        self.part, self._parts, arguments, _, *merge = call.args
        assert isinstance(arguments, ast.Tuple)
        self._arguments, self.merge = arguments.elts, merge[0] if merge else None
        self.names = [syntax.key(argument) for argument in self._arguments]
        self.results = [name for partial in self.mark.partials for name, _ in partial.results]
        effects = effects_of(function, [loop])
        self._band = [x for x in ir.loops([loop])[: self.mark.depth] if isinstance(x, ir.Loop)]
        self.tile_symbols = [effects.levels[outer].symbol for outer in self._band]
        self.part_symbol = Symbol(self.mark.part)
        for obstacle in effects.obstacles:
            raise refusal(function, syntax.span_of(obstacle.node), obstacle.cause, obstacle.remedy)
        self._check_results()
        self.uses: list[ArrayUse] = []
        for base, accesses in footprints.outer_accesses(effects).items():
            assert base.node is not None
            if self._is_passed(base.node):
                self._add_use(ArrayUse(base.node, accesses), base.type)
        known = footprints.parameters(self.uses)
        self.parameters = {symbol: node for symbol, node in known.items() if self._is_passed(node)}
        # A guard compares addresses, but most of those in an `ArraySpec.embed` view are invalid.
        self.may_shift = not any(isinstance(s, ir.Guarded) and s.guards for s in ir.walk([loop]))
        self._types: tuple[Any, Any] = (None, None)

    def kind(self, use: ArrayUse) -> type[Combinator]:
        item = self.mark.combinators.get(syntax.key(use.node))
        return type(item) if item else kinds.DisjointWrites

    @property
    def is_split_invariant(self) -> bool:
        """Whether the result has the same bits for any number of parts."""
        return not any(
            isinstance(item, kinds.WindowReduction) or item.regroups or item.fold.operator == "own"
            for item in self.mark.combinators.values()
            if isinstance(item, kinds.Reduction)
        )

    def refusal(self, cause: str, remedy: str) -> UnsupportedError:
        return refusal(self.function, self.loop.span, cause, remedy)

    def _is_passed(self, node: ast.expr) -> bool:
        return syntax.names_read(node) <= {*self.names}

    def _add_use(self, use: ArrayUse, type_: Type | None) -> None:
        if self.kind(use) is kinds.ListAppend:
            return
        if use.writes and not (type_ and type_.kind == "array"):
            cause = f"The map changes `{syntax.key(use.node)}`, which is not an array."
            raise self.refusal(cause, "Write into an array, or append to a list.")
        if holds_arrays(type_):
            self.uses.append(use)

    def _check_results(self) -> None:
        for name, item in self.mark.combinators.items():
            if not isinstance(item, (*IN_PLACE, *MERGED, SCRATCH, *_RETURNED)):
                cause = f"The way that `{name}` is combined works on one machine only."
                raise self.refusal(cause, "Write into an array, one element an iteration.")
            for kept in item.last_values:
                if any(map(holds_arrays, (self.function.types or {}).get(kept, ()))):
                    cause = f"`{kept}` would be a view of memory that belongs to a worker."
                    raise self.refusal(cause, "Keep its index, and take the view after the loop.")

    def values(self) -> list[ast.expr]:
        """Return the code for the arguments of `_Launch`, from `parts` on."""
        band = [syntax.tuple_of(x.start, x.step, copies.trip_count(x)) for x in self._band]
        return [
            self._parts,
            syntax.tuple_of(*map(self._snapshot, self._arguments)),
            syntax.tuple_of(*(use.node for use in self.uses)),
            syntax.tuple_of(*self.parameters.values()),
            syntax.tuple_of(*band),
        ]

    def _snapshot(self, argument: ast.expr) -> ast.expr:
        """Copy a reflected list or set: boxing the original would omit the kernel's changes."""
        types = (self.function.types or {}).get(syntax.key(argument), ())
        is_reflected = any(type_.name.startswith("reflected") for type_ in types)
        return syntax.expression("a.copy()", a=argument) if is_reflected else argument

    def returns(self, typing_context: Any, values: Any, part: Any) -> Any:
        """Return the type of the launch's result, and record the types to compile workers for."""
        arguments, partial = values[1], types.none
        if self.merge is not None:
            signature = typing_context.resolve_function_type(part, (types.int64, *arguments), {})
            partial = hooks.strip_literals(signature.return_type)
        self._types = arguments, partial
        return partial

    @cached_property
    def program(self) -> bytes:
        merge = syntax.key(self.merge) if self.merge else None
        module = self._builder.for_workers(self.part, self.merge)
        arguments, partial = self._types
        return code.dumps(tasks.Program(module, arguments, merge, partial, module.digest_helpers()))


@dataclass(frozen=True)
class ModuleBuilder:
    """Builds modules that have the outlined functions of a lowered kernel, and a new entry."""

    finished: ir.Function
    declared: dict[str, Any]

    def module(self, function: ir.Function, role: str) -> code.Module:
        # Under the kernel's own name, the entry would catch the kernel's calls of itself.
        stem = function.node.name if function.node.name.isidentifier() else "anonymous"
        node = syntax.copy_with(function.node, name=Names.anywhere(function).new(f"{stem}_{role}"))
        rewritten = emit(replace(function, node=node))
        return code.Module(rewritten, function.options, rewritten.remaining_locals(self.declared))

    def for_workers(self, part: ast.expr, merge: ast.expr | None) -> code.Module:
        """Build an entry that runs `count` parts from `first` serially, on Dask's thread."""
        function, names = self.finished, Names.anywhere(self.finished)
        shifted, index, first, count, values = map(
            names.new, ("shifted_part", "index", "first", "count", "values")
        )
        one = ir.from_template("return f(a + i, *v)", f=part, a=first, i=index, v=values)
        run, given = syntax.runtime("threads.run_serial"), syntax.tuple_of(first, values)
        launch = syntax.call(run, shifted, count, given, *([merge] if merge else []))
        header = ast.parse(f"def entry({first}, {count}, {values}): pass").body[0]
        assert isinstance(header, ast.FunctionDef)
        definition = ir.Definition(shifted, (index, first, values), (one,), function.span.line)
        function = replace(
            function,
            node=syntax.copy_with(function.node, args=header.args),
            body=(ir.Simple(ast.Return(launch)),),
            definitions=(*function.definitions, definition),
        )
        return self.module(function, "task")
