"""The `fuse_tiles` step fuses a series of nests, and contracts the arrays that they pass on.

Nests that visit the same elements are merged (`edits/pointwise.py`). The others take turns on each
tile of rows. That is overlapped tiling: a tile computes all the rows of a temporary that it needs,
in a buffer of its own, so a few rows at its edges are computed twice.

t = np.empty(n)                     t = local_empty(y_size + 2)
for y in range(n):                  for y_outer in range(1, n - 1, y_size):  # on threads
    t[y] = f(x[y])          ->          for y in range(max(0, y_outer - 1), min(n, y_end + 1)):
for y in range(1, n - 1):                   t[y - y_outer + 1] = f(x[y])
    out[y] = t[y - 1] + t[y + 1]        for y in range(max(1, y_outer), min(n - 1, y_end)):
                                            out[y] = t[y - y_outer] + t[y - y_outer + 2]
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences.halos import Halos
from ast_tools.compiler.analysis.dependences.stages import Stage, StatementGraph
from ast_tools.compiler.analysis.effects.folds import Fold
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op
from ast_tools.compiler.edits import allocations, guarding, pointwise, series
from ast_tools.compiler.edits.names import Names, find_loops
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.lowering import reductions
from ast_tools.compiler.lowering.threads import frames, sizing
from ast_tools.compiler.lowering.vectors import vectorizer
from ast_tools.compiler.transforms.formatting import Shown, format_step

# These decide how a float sum is grouped, so they must not depend on the machine.
_TILE_BYTES, _MOST_ROWS = 1 << 18, 1024
_ROWS_PER_HALO = 8  # A tile is this many times as tall as the rows that it computes again.


@dataclass(frozen=True)
class FuseTiles:
    """Fuse the nests from the first of the named loops to the last."""

    loops: tuple[str, ...]
    threads: bool = True
    reassociate: bool = False
    check: frames.OrderCheck | None = field(default=None, compare=False)

    def __str__(self) -> str:
        flags = {"reassociate": self.reassociate, "threads": Shown(self.threads, default=True)}
        return format_step("fuse_tiles", *self.loops, **flags)

    def apply(self, function: ir.Function) -> ir.Function:
        named = {loop for name in self.loops for loop in find_loops(function, name, self)}
        loops = [loop for loop in ir.loops(function.body) if loop in named]
        return _Fuser(
            self, series.gather_series(function, loops, f"{self} cannot fuse these loops")
        ).build()


class _Fuser:
    def __init__(self, step: FuseTiles, found: series.Series) -> None:
        self.step, self.summary, self.series = step, f"{step} cannot fuse these loops", found
        self.names, self.made = Names.anywhere(found.function), dict(found.allocations)
        self.live = flow.live_after(found.function, found.statements[-1])
        self.place = next(iter(ir.loops(found.statements))).place
        self.contracted: list[str] = []

    def analyse(self, stages: Iterable[ir.Statement]) -> StatementGraph:
        """Return the graph of these stages, as if they followed the allocations."""
        function, reserved = self.series.function, [x.reserve() for x in self.made.values()]
        block = ir.clone((*reserved, *stages))
        function = ir.run_stage(
            lambda f: f.replace_statements(self.series.statements, block), function
        )
        return StatementGraph(function, block[len(reserved) :], self.summary, {})

    def list_stages(self) -> list[ir.Statement]:
        """Return the stages, with each array filled just before its first use."""
        by_statement = {x.statement: x for x in self.made.values()}
        stages: list[ir.Statement] = []
        waiting: dict[str, ir.Block] = {}
        for statement in self.series.statements:
            made = by_statement.get(statement)
            if made and not made.is_copy:
                waiting[made.name] = made.fill(self.names)
                continue
            new = made.fill(self.names) if made else (statement,)
            stages += [
                s for name in [*waiting] if name in flow.read(new) for s in waiting.pop(name)
            ]
            stages += new
        return [*stages, *(s for fill in waiting.values() for s in fill)]

    def is_temporary(self, name: str, stages: ir.Block) -> bool:
        is_indexed = allocations.is_only_indexed(stages, name, self.made[name].type.ndim)
        return is_indexed and name not in self.live

    def contract_to_scalars(self, stages: ir.Block) -> ir.Block:
        for name in [name for name in self.made if self.is_temporary(name, stages)]:
            users = [s for s in stages if name in flow.read([s])]
            item = self.made[name].type.element
            if len(users) == 1 and (
                new := pointwise.contract_to_scalar(users[0], name, item, self.names)
            ):
                stages = ir.replace_statements(stages, users, (new,))
                self.contracted.append(self.made.pop(name).name)
        return stages

    def build(self) -> ir.Function:
        old, step = self.series, self.step
        graph = self.analyse(self.list_stages())
        for statement in graph.control:
            raise graph.refuse(statement, "It computes a value from what an earlier loop leaves.")
        guards = [
            x for made in self.made.values() for x in made.guards(old.function, old.statements[0])
        ]
        guards += step.check(graph.function, graph.block) if step.check else ()
        stages = self.contract_to_scalars(pointwise.merge_pointwise(graph.function, graph.block))
        if stages != graph.block:
            graph = self.analyse(stages)
        bases = [base for base in graph.nest.by_base if base.node and base.name not in self.made]
        is_merged = len(stages) == 1
        guards += frames.overlap_guards(graph, bases, _same_elements(graph) if is_merged else None)
        new: ir.Block = (*(x.reserve() for x in self.made.values()), *graph.block)
        if not is_merged:
            tiler = _Tiler(self, graph)
            new, guards = tiler.build(), [*guards, *tiler.halos.guards]
        tests = (allocations.substitute_shapes(guard.fails, old.allocations) for guard in guards)
        guards = [replace(x, fails=test) for x, test in zip(guards, tests, strict=True)]  # type: ignore[arg-type]
        site = ir.Guarded(
            ir.clone(new),
            ir.clone_uncommented(guarding.copy_untransformed(old.statements)),
            tuple({syntax.key(guard.fails): guard for guard in guards}.values()),
            line=old.statements[0].line,
            is_barrier=is_merged,
        )
        function = old.function.replace_statements(old.statements, [site])
        function = function.record(*self.describe(graph, is_merged))
        return function if is_merged else tiler.finish(function, site)

    def describe(self, graph: StatementGraph, is_merged: bool) -> Iterable[decisions.Decision]:
        last = ir.loops(self.series.statements)[-1].line
        text = f"fused with the loops up to line {last}{'' if is_merged else ', tile by tile'}"
        if self.contracted:
            text += f"; {', '.join(f'`{name}`' for name in self.contracted)} contracted"
        yield decisions.Transformed(self.place, text, "fused")
        for stage in graph.sweeps if self.step.threads and not is_merged else ():
            if stage.loop.labels:
                yield decisions.Parallelized(
                    stage.loop.place, "split into tiles of rows, on Numba's threads"
                )


def _same_elements(graph: StatementGraph) -> Callable[[Base, Base], bool]:
    """Return a test of whether each iteration has its own element, the same one in two arrays."""

    def test(one: Base, other: Base) -> bool:
        accesses = graph.nest.by_base[one] + graph.nest.by_base[other]
        index, *others = {tuple(x.value for x in access.index) for access in accesses}
        starts = {level.symbol: level.start for access in accesses for level in access.levels}
        return not others and pointwise.is_one_to_one(index, starts)

    return test


class _Tiler:
    def __init__(self, fuser: _Fuser, graph: StatementGraph) -> None:
        self.fuser, self.graph, self.names, self.step = fuser, graph, fuser.names, fuser.step
        self.made = fuser.made
        temporaries = {
            x for x in self.made if fuser.is_temporary(x, graph.block) and graph.axes.get(x) == 0
        }
        self.halos = Halos(graph, temporaries)
        fuser.contracted += sorted(temporaries)
        self.lap, self.shift = (syntax.name(self.names.new(x), INT64) for x in ("lap", "shift"))
        lengths = [integers.evaluate(self.made[name].shape[0]) for name in self.halos.buffers]
        if self.halos.wrapped:
            self.period = lengths[0].node()
            self.halos.guard_period(lengths[0], lengths[1:])
        self.folds = {k: v for stage in graph.stages for k, v in self.find_folds(stage).items()}
        stem = next(x.loop.variable for x in graph.sweeps if x.loop.labels).lstrip("_") or "row"
        self.size, self.outer, self.end = (
            syntax.name(self.names.new(f"{stem}_{x}"), INT64) for x in ("size", "outer", "end")
        )

    def find_folds(self, stage: Stage) -> dict[str, Fold]:
        """Return the reductions that threads must merge. Refuse any other carried value."""
        graph, statement = self.graph, stage.statement
        passed = flow.assigned([statement]) & flow.live_after(graph.function, statement)
        carried = flow.loop_carried(stage.loop) if stage.kind == "sweep" else set()
        others = [x.statement for x in graph.stages if x is not stage]
        folds = reductions.find_reductions(graph.function, stage.loop) if carried else {}
        may_regroup = self.step.reassociate or graph.function.requests_threads([statement])
        for name in sorted(passed | carried):
            for other in (
                s for s in others if name in flow.upward_exposed([s]) | flow.assigned([s])
            ):
                raise graph.refuse(
                    max(other, statement, key=graph.block.index), f"Two loops share `{name}`."
                )
            fold = folds.get(name)
            is_plain = fold and fold.operator != "own" and not (fold.resets or fold.rounds)
            is_mergeable = fold and is_plain and (may_regroup or not fold.regroups)
            if name not in carried or self.step.threads and not is_mergeable:
                raise graph.refuse(
                    statement, f"`{name}` passes a value on from one row to the next."
                )
        return folds if self.step.threads else {}

    def build(self) -> ir.Block:
        graph, halos = self.graph, self.halos
        start, stop = (bound.node() for bound in halos.rows)
        work, shares = (syntax.name(self.names.new(x), INT64) for x in ("work", "shares"))
        limits: list[syntax.Piece]
        if (row_bytes := graph.row_bytes()).value is None:
            limits = [expression("a // max(b, 1)", a=_TILE_BYTES, b=row_bytes.node()), _MOST_ROWS]
        else:
            limits = [min(_TILE_BYTES // max(row_bytes.constant, 1), _MOST_ROWS)]
        rows, before = syntax.subtract(stop, start), list[ir.Statement]()
        if self.step.threads:  # Tiles follow the trip count, so that a short loop has several too.
            each, most = 2 * sizing.TILE_WORK, sizing.MAX_PARTS_WITH_ARRAYS
            count = expression("min(a // b + 1, c)", a=work, b=each, c=most)
            before += [ir.assign(work, graph.work().node()), ir.assign(shares, count)]
            rows = expression("a // max(b, 1) + 1", a=rows, b=shares)
        least = apply_op("max", [halos.widest * _ROWS_PER_HALO, Affine.of(1)]).node()
        size = expression("max(a, b)", a=syntax.call(expression("min"), rows, *limits), b=least)
        before.append(ir.assign(self.size, size))
        end = ir.assign(self.end, expression("min(a + b, c)", a=self.outer, b=self.size, c=stop))
        tiles = frames.frame(
            self.outer.id, (start, stop, self.size), [end, *map(self.place, graph.block)]
        )
        kept = [x.reserve() for name, x in self.made.items() if name not in halos.buffers]
        height = integers.evaluate(self.size)
        buffers = [
            self.made[x].reserve((height + apply_op("max", [high - low, Affine()])).node())
            for x, (low, high) in halos.buffers.items()
        ]
        block: ir.Block = (*buffers, tiles)
        if self.step.threads:
            partials = [ir.Partial(tuple(buffers)), *map(self.merge_code, self.folds)]
            count = expression("len(range(a, b, c))", a=start, b=stop, c=self.size)
            bases = (base for base in graph.nest.by_base if isinstance(base.node, ast.Name))
            unaliased = {x.name for x in bases if syntax.is_local(x.node)} - halos.buffers.keys()  # type: ignore[arg-type]
            weight = sizing.PRANGE_WEIGHT if graph.function.requests_threads(graph.block) else 1
            block = frames.map_tiles(
                tiles, (count, shares), syntax.times(weight, work), partials, unaliased, self.names
            )
        return ir.map_leaves(
            (*kept, *before, *block),
            lambda leaf: allocations.substitute_shapes(leaf, self.fuser.series.allocations),
        )

    def merge_code(self, name: str) -> ir.Partial:
        fold, part = self.folds[name], self.names.new(f"{name}_part")
        merges = [
            reductions.merge_partials(name, fold, syntax.name(part, fold.type)) for _ in range(2)
        ]
        return ir.Partial(
            (ir.assign(name, reductions.neutral_of(fold)),),
            ((name, part),),
            (merges[0],),
            (merges[1],),
        )

    def place(self, statement: ir.Statement) -> ir.Statement:
        """Restrict a stage, or the stages inside an `if`, whose test each tile then repeats."""
        if stage := next((x for x in self.graph.stages if x.statement is statement), None):
            return self.restrict(stage)
        if syntax.names_read(*statement.leaves) & flow.assigned(self.graph.block):
            raise self.graph.refuse(statement, "It tests what an earlier loop leaves.")
        return ir.map_blocks(statement, lambda block: tuple(map(self.place, block)))

    def restrict(self, stage: Stage) -> ir.Statement:
        """Restrict a stage to the rows that the tile needs, and index buffers from the tile."""
        halos, laps = self.halos, stage in self.halos.lapping
        shift = integers.evaluate(self.shift) if laps else Affine()
        outer, end = (integers.evaluate(bound) - shift for bound in (self.outer, self.end))
        own = integers.evaluate(stage.loop.index) if stage.kind == "sweep" else stage.row
        unwrapped = {
            x.access.node: (own + x.low).node()
            for x in stage.footprints
            if stage.kind == "point" or x.is_periodic
        }

        def index_buffer(node: ast.AST) -> ast.AST | None:
            if not syntax.is_array_access(node) or syntax.key(node.value) not in halos.buffers:
                return None
            row, *others = (syntax.rewrite(part, index_buffer) for part in syntax.indices(node))
            row = syntax.convert(unwrapped.get(node, row), INT64)
            origin = outer + halos.buffers[syntax.key(node.value)][0]
            value = integers.evaluate(row) - origin
            row = syntax.subtract(row, origin.node()) if value.is_opaque else value.node()
            return syntax.copy_with(node, slice=syntax.group(row, *others))

        low, high = halos.of_stage[stage]
        first, last = (outer + low).node(), (end + high).node()
        statement = replace(ir.rewrite((stage.statement,), index_buffer)[0], comments=())
        if isinstance(statement, ir.Loop) and stage.kind == "sweep":
            statement = series.restrict(statement, first, last)
        else:
            is_inside = expression("a <= b < c", a=first, b=stage.row.node(), c=last)
            statement = ir.If(is_inside, (statement,))
        if laps:
            move = ir.assign(self.shift, syntax.times(self.lap, self.period))
            statement = frames.frame(self.lap.id, (-1, 2), [move, statement])
        return ir.inherit_comments(stage.statement, [statement])[0]

    def finish(self, function: ir.Function, site: ir.Guarded) -> ir.Function:
        """Note the float sums that threads regroup, and put them in lanes as `tile_map` does."""
        regrouped = {name for name, fold in self.folds.items() if fold.regroups}
        for loop, mark in ir.maps([site]).items() if regrouped else ():
            marked = replace(loop, mapped=replace(mark, regroups=True))
            function = function.replace_statements([loop], [marked])
            function = function.record(
                *(decisions.Regrouped(self.fuser.place, x, "threads") for x in sorted(regrouped))
            )
            function = vectorizer.vectorize_tile_sums(function, marked, regrouped)
        return function
