"""The `time_tile` step does split tiling of a time loop around sweeps over the rows of arrays.

for t in range(steps):              for t_outer in range(0, steps, t_size):
    for y in range(1, n - 1):           for phase in range(2):
        v[y] = u[y - 1] + ...   ->          for tile in range(tiles):  # on threads
    u, v = v, u                                 for front in range(count_fronts(...)):
                                                    for t in range(t_outer, t_stop):
                                                        for low, high in windows(..., lag):
                                                            for y in range(max(1, low), ...):

A band of rows then takes several steps while it is in the cache, and threads meet twice for all of
those steps. `runtime/trapezoids.py` has the shapes. Each statement runs far enough behind the ones
before it, its lag, that what it needs is ready. Statements that only assign variables, such as the
swap, are repeated by every front.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.combinators import scalars
from ast_tools.compiler.analysis.dependences.stages import Stage, StatementGraph, is_near_end
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import Affine, apply_op, less
from ast_tools.compiler.edits import buffers, copies, guarding, prepare, series
from ast_tools.compiler.edits.names import Names, find_loops
from ast_tools.compiler.edits.trip_counts import build_trial
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import INT64, tuple_type
from ast_tools.compiler.lowering.threads import frames
from ast_tools.compiler.transforms.formatting import Shown, format_step
from ast_tools.errors import UnsupportedError
from ast_tools.host.target import host
from ast_tools.numba_api import threads

_MAX_OFFSET = 16  # rows
_WINDOW, _TILING = tuple_type([INT64] * 2), tuple_type([INT64] * 5)


@dataclass(frozen=True)
class TimeTile:
    """Tile a time loop. `least_work`, which is for one step, and `rates` are as in `Cutoff`."""

    loop: str
    threads: bool = True
    least_work: int = 0
    rates: tuple[float, ...] = ()
    check: frames.OrderCheck | None = field(default=None, compare=False)

    def __str__(self) -> str:
        threads = Shown(self.threads, default=True)
        guards = {"least_work": self.least_work, "rates": self.rates}
        return format_step("time_tile", self.loop, **guards, threads=threads)

    def apply(self, function: ir.Function) -> ir.Function:
        for loop in find_loops(function, self.loop, self)[::-1]:
            function = _Tiler(self, function, loop).build()
        return function


def is_repetition(loop: ir.Statement) -> bool:
    """Whether it repeats some sweeps a few times, as a loop over the two colours of a grid does."""
    if not isinstance(loop, ir.Loop) or loop.stride != 1 or loop.orelse or not ir.loops(loop.body):
        return False
    indices = (node.slice for node in ir.nodes(loop.body) if isinstance(node, ast.Subscript))
    is_plain = loop.variable not in syntax.names_read(*indices) | flow.assigned(loop.body)
    return (
        is_plain
        and syntax.integer_of(loop.start) is not None
        and 0 < (copies.constant_trips(loop) or 0) <= _MAX_OFFSET
        and not any(flow.jumps(loop.body))
    )


def _count_up(function: ir.Function, loop: ir.Loop, names: Names) -> tuple[ir.Function, ir.Loop]:
    """Count the steps in ones. Each turn of a repetition that is a whole step counts as a step."""
    while True:
        inner = loop.body[0] if len(loop.body) == 1 and is_repetition(loop.body[0]) else None
        if loop.variable in flow.assigned(loop.body):
            inner = None
        if loop.stride == 1 and inner is None:
            return function, loop
        index = ir.index_target(names.new("turn"))
        place, body = integers.evaluate(syntax.as_load(index)), loop.body
        if loop.stride == 1 and isinstance(inner, ir.Loop):
            count, body = copies.constant_trips(inner) or 1, inner.body
            turn = place % count + integers.evaluate(inner.start)
            values = {loop.variable: (place // count).node(), inner.variable: turn.node()}
            start, stop = (syntax.times(count, bound) for bound in (loop.start, loop.stop))
        else:
            stride = loop.stride or 1
            values = {loop.variable: syntax.add(loop.start, (place * stride).node())}
            span = syntax.subtract(*(loop.stop, loop.start)[:: 1 if stride > 0 else -1])
            rounded = syntax.plus(span, abs(stride) - 1)
            start, stop = syntax.literal(0), expression("a // b", a=rounded, b=abs(stride))
            stop = span if stride == -1 else stop
        used = flow.read(body) | flow.live_after(function, loop)
        body = (*(ir.assign(name, x) for name, x in values.items() if name in used), *body)
        new = replace(loop, target=index, start=start, stop=stop, step=syntax.literal(1), body=body)
        (new,) = ir.loops(ir.clone((new,)))[:1]  # type: ignore[assignment]
        function, loop = function.replace_statements([loop], [new]), new


class _Tiler:
    def __init__(self, step: TimeTile, function: ir.Function, old: ir.For) -> None:
        self.step, self.summary = step, f"{step} cannot tile loop `{old.name}`"
        prepare.require_movable(function, old, self.summary)
        scalars.forbid_jumps(old, self.summary)
        function, loop = prepare.canonicalize_in(function, old, self.summary)
        if not loop.stride or loop.orelse or loop.unrolled or loop.vectorized or loop.staged:
            cause = "It has an `else`, a step that is no constant, or the mark of another step."
            raise UnsupportedError(self.summary, loop.span, cause, "Give it a plain range.")
        self.before, self.old, self.names = function, loop, Names.anywhere(function)
        function, loop = _count_up(function, loop, self.names)
        self.buffers = buffers.hoist_buffers(function, loop, self.names, self.summary)
        self.function, self.loop = self.buffers.function, self.buffers.loop
        self.graph = StatementGraph(
            self.function, self.loop.body, self.summary, self.buffers.classes
        )
        self.guards = list(self.buffers.guards)
        self.live = flow.live_after(self.function, self.loop)
        self.changing = flow.assigned([self.loop]) - self.buffers.classes.keys()
        self.lags = self.find_lags()

    def find_lags(self) -> dict[Stage, int]:
        """Return how many rows each stage runs behind the start of its step."""
        graph, lags = self.graph, dict[Stage, int]()
        for stage in graph.stages:
            self.require_tileable(stage)
            if stage.kind == "point" and is_near_end(stage):
                stage.kind = "border"
            if stage.kind != "border":
                gaps = ((lag, graph.distance(other, stage)) for other, lag in lags.items())
                lags[stage] = max((lag + gap for lag, gap in gaps if gap is not None), default=0)
        return lags

    def require_tileable(self, stage: Stage) -> None:
        graph, statement = self.graph, stage.statement
        for name in sorted(flow.assigned([statement]) & flow.live_after(self.function, statement)):
            raise graph.refuse(
                statement, f"`{name}` passes a value on from one statement to another."
            )
        if stage.kind == "sweep":
            for name in sorted(flow.loop_carried(stage.loop)):
                raise graph.refuse(
                    statement, f"`{name}` passes a value on from one row to the next."
                )
            if not graph.has_private_rows(stage):
                self.require_independent(stage)
        for footprint in stage.footprints if stage.kind != "border" else ():
            offsets = footprint.low.value, footprint.high.value
            if any(offset is None or abs(offset) > _MAX_OFFSET for offset in offsets):
                cause = (
                    f"The rows that it touches are not within a constant {_MAX_OFFSET} of its own."
                )
                raise graph.refuse(statement, cause, footprint.access.node)
        for footprint in stage.footprints if stage.kind != "sweep" else ():
            row = self.fixed(stage.row + footprint.low, stage)
            if graph.nest.is_possible(is_negative := less(row, 0)):
                self.guards.append(ir.Guard(is_negative.node(), "a row is negative", silent=True))

    def require_independent(self, stage: Stage) -> None:
        """Ask the solver about a sweep that writes near what it reads, as a red-black one does."""
        sweep, nest = stage.loop, self.graph.nest
        order = nest.effects.levels[sweep].precedes()
        pairs = product(stage.accesses, repeat=2)
        shared = [(a, b) for a, b in pairs if a.base == b.base and (a.writes or b.writes)]
        verdict = nest.check_pairs(lambda first, second: order, shared)
        if verdict.conflict:
            raise verdict.conflict.error(self.summary, "Skew and tile the loops instead.")
        if any(syntax.names_read(guard.fails) & self.changing for guard in verdict.guards):
            raise self.graph.refuse(sweep, "Whether its rows are independent changes with time.")
        self.guards += [replace(guard, silent=True) for guard in verdict.guards]

    def fixed(self, value: Affine, stage: Stage) -> Affine:
        """Return the value, or refuse it unless code before the time loop can compute it."""
        if not extremes.is_computable(value) or value.variables & self.changing:
            raise self.graph.refuse(stage.statement, "Its rows change from one step to the next.")
        return value

    def lag_per_step(self) -> int:
        pairs = product(self.lags.items(), repeat=2)
        gaps = ((a - b, self.graph.distance(first, second)) for (first, a), (second, b) in pairs)
        return max(*self.lags.values(), 0, *(ahead + gap for ahead, gap in gaps if gap is not None))

    def interior(self) -> tuple[Affine, Affine]:
        """Return the rows to cut into tiles, which no wrapped index or border comes near."""
        regular = [x for stage in self.lags for x in stage.footprints]
        reach = max(max(-x.low.constant, x.high.constant, 0) for x in regular)
        widest = max(self.graph.sweeps, key=lambda stage: len(stage.accesses))
        level = self.graph.effects.levels[widest.statement]
        lows, highs = [self.fixed(level.start, widest)], [self.fixed(level.stop, widest)]
        for stage in (stage for stage in self.graph.stages if stage.kind != "point"):
            lows += [self.fixed(x, stage) + 2 * reach + 1 for f in stage.footprints for x in f.lows]
            highs += [self.fixed(x, stage) - 2 * reach for f in stage.footprints for x in f.highs]
        return apply_op("max", lows), apply_op("min", highs)

    def bases(self) -> Iterator[Base]:
        """Yield the arrays that exist before the loop, with each name that a swap can give them."""
        found = {base.name: base for base in self.graph.nest.by_base if base.node}
        types = ir.variable_types([self.loop])
        for name in sorted(self.buffers.classes.keys() & flow.upward_exposed(self.loop.body)):
            found.setdefault(name, Base(name, syntax.name(name, types[name]), types[name]))
        yield from (base for name, base in found.items() if name not in self.buffers.allocated)

    def build(self) -> ir.Function:
        graph, lag, step = self.graph, self.lag_per_step(), self.step
        if not (lag or graph.stages[1:] or self.buffers.classes):
            cause = "No row depends on another, so the loops can simply be interchanged."
            raise UnsupportedError(self.summary, self.loop.span, cause, "Use `reorder`.")
        work = graph.work().substitute(
            lambda x: Affine.of(0) if Affine.of(x).variables & self.changing else x
        )
        self.guards += frames.overlap_guards(graph, self.bases())
        self.guards += step.check(self.function, (self.loop,)) if step.check else ()
        if step.least_work:
            small = expression("a < b", a=work.node(), b=step.least_work)
            why = "there is too little work to repay the rewrite"
            self.guards.append(ir.Guard(small, why, silent=True, is_cost_check=True))
        if step.rates:
            total = syntax.times(syntax.subtract(self.loop.stop, self.loop.start), work.node())
            low, high = self.interior()
            row_bytes = self.fixed(graph.row_bytes(), graph.sweeps[0])
            sizes = (x.node() for x in (high - low, row_bytes) if x.value is None)
            self.guards.append(build_trial(total, step.rates, sizes))
        tiled = [*self.buffers.before, *self.build_loops(max(lag, 1), work)]
        guards = [replace(x, fails=self.buffers.with_shapes(x.fails)) for x in self.guards]
        function = guarding.add_guards(self.before, [self.old], guards)
        function = function.replace_statements([self.old], ir.inherit_comments(self.old, tiled))
        text = "takes several steps on each band of rows, while that band is in the cache"
        function = function.record(decisions.Transformed(self.old.place, text, "in time tiles"))
        if not step.threads:
            return function
        text = "split into tiles of rows, on Numba's threads"
        return function.record(
            *(decisions.Parallelized(x.loop.place, text) for x in graph.sweeps if x.loop.labels)
        )

    def build_loops(self, lag: int, work: Affine) -> ir.Block:
        loop, stem = self.loop, self.loop.variable.lstrip("_") or "step"
        size, outer, stop = (self.variable(f"{stem}_{x}") for x in ("size", "outer", "stop"))
        phase, tile, front = map(self.variable, ("phase", "band", "front"))
        tiling = syntax.name(self.names.new("tiling"), _TILING)
        (low, high), count = self.interior(), threads.capacity() if self.step.threads else 1
        row_bytes = self.fixed(self.graph.row_bytes(), self.graph.sweeps[0])
        given = low.node(), high.node(), row_bytes.node(), lag, count, host().l2_bytes * 3 // 4
        plan = syntax.call(
            syntax.runtime("trapezoids.plan_tiles"), *given, type=tuple_type([INT64, _TILING])
        )
        behind = syntax.times(lag, syntax.subtract(loop.index, outer))
        body = self.place_stages(loop.body, (tiling, phase, tile, front), behind)
        steps = replace(
            loop, start=outer, stop=stop, body=body, role="frame", prange=False, comments=()
        )
        save, restore, replay = self.carry_variables(steps)
        fronts = syntax.call(
            syntax.runtime("trapezoids.count_fronts"), tiling, phase, tile, type=INT64
        )
        tiles = expression("max(a[2], b)", a=tiling, b=phase)
        sweep = frames.frame(front.id, (0, fronts), [*restore, steps])
        bands = frames.frame(tile.id, (0, tiles), [sweep])
        block: ir.Block = (bands,)
        before = [ir.assign(syntax.tuple_of(size, tiling), plan)]
        if self.step.threads:
            each, total = self.variable("step_work"), self.variable("work")
            before.append(ir.assign(each, work.node()))
            # A seam has about `lag` rows for each step that has been taken, of those in a tile.
            seam = expression("w * n * k // max(t[3], 1)", w=each, n=size, k=lag, t=tiling)
            share = expression("a if b else c", a=seam, b=phase, c=each)
            counts = tiles, syntax.literal(count)
            block = (
                ir.assign(total, syntax.times(syntax.subtract(stop, outer), share)),
                *frames.map_tiles(bands, counts, total, (), self.unaliased(), self.names),
            )
        end = ir.assign(stop, expression("min(a + b, c)", a=outer, b=size, c=loop.stop))
        phases = frames.frame(phase.id, (0, 2), block)
        blocks = frames.frame(
            outer.id, (loop.start, loop.stop, size), [end, *save, phases, *replay]
        )
        return ir.clone((*before, blocks))

    def variable(self, wanted: str) -> ast.Name:
        return syntax.name(self.names.new(wanted), INT64)

    def unaliased(self) -> set[str]:
        """Return the arrays that keep their names, and that the guards keep apart."""
        bases = (base for base in self.graph.nest.by_base if isinstance(base.node, ast.Name))
        return {x.name for x in bases if syntax.is_local(x.node)} - self.buffers.classes.keys()  # type: ignore[arg-type]

    def place_stages(
        self, block: ir.Block, where: tuple[ast.Name, ...], behind: ast.expr
    ) -> ir.Block:
        """Restrict each stage to the rows that the current front gives it."""
        stages = {stage.statement: stage for stage in self.graph.stages}
        low, high = self.variable("low"), self.variable("high")

        def place(statement: ir.Statement) -> ir.Statement:
            if (stage := stages.get(statement)) is None:
                return ir.map_blocks(statement, lambda inner: tuple(map(place, inner)))
            bare = replace(statement, comments=())
            if stage.kind == "border":
                is_last = expression("phase == 1 and tile == 0", phase=where[1], tile=where[2])
                return ir.inherit_comments(statement, [ir.If(is_last, (bare,))])[0]
            if isinstance(bare, ir.Loop) and stage.kind == "sweep":
                inner: ir.Statement = series.restrict(bare, low, high)
            else:
                inner = ir.If(expression("a <= b < c", a=low, b=stage.row.node(), c=high), (bare,))
            lag = syntax.plus(behind, self.lags[stage])
            windows = syntax.call(
                syntax.runtime("trapezoids.windows"), *where, lag, type=tuple_type([_WINDOW] * 2)
            )
            each = ir.ForEach(
                syntax.as_store(syntax.tuple_of(low, high)), windows, body=(inner,), role="frame"
            )
            return ir.inherit_comments(statement, [each])[0]

        return tuple(map(place, block))

    def carry_variables(self, steps: ir.Loop) -> tuple[ir.Block, ir.Block, ir.Block]:
        """Return the code that saves the carried variables, restores them, and advances them."""
        stages = {stage.statement for stage in self.graph.stages}

        def drop_stage(statement: ir.Statement) -> ir.Block:
            if isinstance(statement, ir.If) and not statement.body:
                return (replace(statement, body=(ir.Simple(ast.Pass()),)),) * bool(statement.orelse)
            return () if statement in stages else (statement,)

        control = ir.transform(self.loop.body, drop_stage)
        carried = sorted(flow.loop_carried(self.loop))
        reads = (x for x in ir.nodes(self.loop.body) if isinstance(x, ast.Name) and x.id in carried)
        types = {x.id: syntax.type_of(x) for x in reversed([*reads]) if syntax.type_of(x)}
        own = [syntax.name(name, types[name]) for name in carried]
        saved = [syntax.name(self.names.new(f"{x.id}_start"), types[x.id]) for x in own]
        save = tuple(map(ir.assign, saved, own))
        restore = tuple(map(ir.assign, own, saved))
        if not carried and not flow.assigned([self.loop]) & self.live:
            return (), (), ()
        body = ir.clone_uncommented(control) or (ir.Simple(ast.Pass()),)
        replay = replace(steps, body=body, labels=(), origins=(), role="edge", trailing="")
        return save, restore, (*restore, replay)
