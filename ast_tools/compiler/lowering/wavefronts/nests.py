"""Strip-mining and loop distribution isolate a wavefront from the code before and after each row.

for i in range(n):              for i_band in range(0, n, 8192):
    ...  # head                     for i in the band:
    for j in range(m):   ->             ...  # head, which saves its variables in arrays
        ...  # cell                 for i in the band:  # the wavefront, with the role "wave"
    ...  # tail                         ...  # load the variables
                                        for j in range(m):
                                            ...  # cell
                                        ...  # save the variables
                                    for i in the band:
                                        ...  # tail

In the wavefront, a cell may run as soon as those above it and to its left have.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.combinators import scalars, scans
from ast_tools.compiler.analysis.dependences.aliases import may_overlap, overlap_guard
from ast_tools.compiler.analysis.dependences.nest import Nest, Reversal, runs_before
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, Condition, equal, less, some
from ast_tools.compiler.analysis.ranges.integers import evaluate, extent
from ast_tools.compiler.edits import forwarding, guarding, prepare
from ast_tools.compiler.edits.forwarding import CannotForward
from ast_tools.compiler.edits.index_sets import copy_subrange
from ast_tools.compiler.edits.names import Names, split_labels
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import INT64, array_type
from ast_tools.compiler.lowering.wavefronts import rolling
from ast_tools.compiler.lowering.wavefronts.neighbours import NeighbourForwarder, privatize_by_row

BAND = 8192  # the number of rows whose variables are saved at a time
_REMEDY = "A cell may need only cells that lie above it, to its left, or both."


def find_column_loop(rows: ir.Statement) -> ir.Loop | None:
    """Return the inner loop of `rows` that is a recurrence, with the same range in every row."""
    if not isinstance(rows, ir.Loop) or rows.stride not in (1, -1) or rows.staged:
        return None
    changed = flow.assigned([rows]) - rolling.find_swapped(rows).keys()
    for loop in (x for x in rows.body if isinstance(x, ir.Loop) and x.stride in (1, -1)):
        is_fixed = all(flow.is_invariant(b, changed) and type_of(b) == INT64 for b in loop.bounds)
        plain = not (loop.orelse or loop.vectorized or loop.staged or loop.mapped)
        if not (is_fixed and plain) or loop.variable in flow.assigned(loop.body):
            continue
        for stream in forwarding.find_streams(loop, changed - {rows.variable, loop.variable}):
            behind = forwarding.previous_index(stream.index, loop)
            if flow.loop_carried(loop) or behind in map(stream.index_of, ir.nodes(loop.body)):
                return loop
    return None


def wavefront_reversal(
    nest: Nest, rows: ir.Loop, columns: ir.Loop, late: Collection[ir.Statement]
) -> Reversal:
    """Return the reversal caused by running all heads, then all cells, then all tails (`late`)."""
    down, along = (nest.effects.levels[loop] for loop in (rows, columns))
    phase = dict.fromkeys(ir.walk([columns]), 1) | dict.fromkeys(ir.walk(late), 2)

    def reversal(first: Access, second: Access) -> Condition:
        one, other = (phase.get(access.statement, 0) for access in (first, second))
        if one == other == 1 and first.level(columns) and second.level(columns):
            return down.precedes() & along.precedes(-1)
        return runs_before([down], tie=first.order < second.order) if one > other else FALSE

    return reversal


def make_wavefront(
    function: ir.Function, old: ir.For, summary: str
) -> tuple[ir.Function, ir.Loop] | None:
    """Return the new function and the wavefront's loop over rows, or None for any other nest."""
    if not find_column_loop(old) or old.role == "wave" or old.unrolled:
        return None
    prepare.require_movable(function, old, summary)
    scalars.forbid_jumps(old, summary)
    function, written = prepare.canonicalize_in(guarding.add_guards(function, [old]), old, summary)
    if function.options.boundscheck or not (columns := find_column_loop(written)):
        return None
    scalars.forbid_jumps(columns, summary, (ast.Continue,))
    at = written.body.index(columns)
    body = ir.replace_statements(written.body, [columns], (_make_rising(columns),))
    rows = _make_rising(replace(written, body=body))
    try:
        return _Builder(function, written, rows, at, summary).build()
    except CannotForward:  # `_Builder` raises this for any nest that it cannot handle.
        return None


def _make_rising(loop: ir.Loop) -> ir.Loop:
    if loop.stride == 1:
        return loop
    start, stop, index = ((-evaluate(x)).node() for x in (loop.start, loop.stop, loop.index))
    body = ir.substitute(loop.body, {loop.variable: index})
    return replace(loop, start=start, stop=stop, step=syntax.literal(1), body=body, facts=())


class _Builder:
    def __init__(
        self, function: ir.Function, written: ir.Loop, rows: ir.Loop, at: int, summary: str
    ) -> None:
        """`rows` is the loop `written` with both indices rising. `at` locates its inner loop."""
        columns = rows.body[at]
        assert isinstance(columns, ir.Loop)
        self.function, self.written, self.rows, self.columns = function, written, rows, columns
        self.summary, self.names = summary, Names.at(function, written)
        self.head, self.tail, self.cell = rows.body[:at], rows.body[at + 1 :], columns.body
        changed = flow.assigned([rows]) - {rows.variable, columns.variable}
        self.streams = list(forwarding.find_streams(columns, changed))
        pairs = rolling.find_pairs(rows, self.head, columns, self.tail, self.streams)
        if pairs is None:
            raise CannotForward
        self.pairs = {pair.row.array.id: pair for pair in pairs}
        self.rolled = {name for pair in pairs for name in pair.names}
        # With rolling rows, the tail runs with the heads, before the cells. Otherwise it follows.
        self.early: ir.Block = self.tail if pairs else ()
        self.late: ir.Block = () if pairs else self.tail
        moves = {move for pair in pairs for move in pair.moves}
        unmoved = replace(rows, body=tuple(s for s in rows.body if s not in moves), orelse=())
        self.unmoved, self.nest = unmoved, Nest(function, [unmoved], at=written)
        self.live = flow.live_after(function, written) | flow.upward_exposed(written.orelse)
        self.guards: list[ir.Guard] = []
        self.before: list[ir.Statement] = []
        self.after: list[ir.Statement] = []
        self.neighbours: list[NeighbourForwarder] = []

    def build(self) -> tuple[ir.Function, ir.Loop]:
        reduced = self.privatize_reductions()
        self.forward_neighbours()
        self.check_dependences()
        swapped = rolling.find_swapped(self.rows)
        if swapped.keys() & syntax.names_read(*self.columns.bounds):
            first, *others = (extent(row, 0) for row in swapped.values())
            self.guard(some(~equal(first, x) for x in others), "the rows differ in length")
        # The last rows are peeled, to leave every variable and buffer as the original does.
        live_out = (self.live & flow.assigned([self.rows])) - reduced
        sure = flow.assigned_first((*self.head, *self.columns.body, *self.tail))
        if (live_out & flow.assigned(self.columns.body)) - sure:
            raise CannotForward
        peeled = 2 if self.pairs else int(bool(live_out))
        bands = self.build_bands(syntax.plus(self.rows.stop, -peeled))
        start = syntax.plus(self.written.stop, -peeled * (self.written.stride or 1))
        rest = [copy_subrange(self.written, "rest", start=start)] if peeled else []
        few_rows = less(evaluate(self.rows.stop), evaluate(self.rows.start) + 2)
        no_columns = less(evaluate(self.columns.stop), evaluate(self.columns.start) + 1)
        self.guard(some([few_rows, no_columns]), "the table has too few rows or columns")
        new = [*self.before, bands, *self.after, *rest, *self.written.orelse]
        placed = ir.clone(ir.inherit_comments(self.written, new))
        function = guarding.add_guards(self.function, [self.written], self.guards)
        function = function.replace_statements([self.written], placed)
        text = "each row needs only the start of the one above, so rows overlap in a wavefront"
        function = function.record(decisions.Transformed(self.written.place, text))
        wave = next(x for x in ir.loops(placed) if isinstance(x, ir.Loop) and x.role == "wave")
        return function, wave

    def guard(self, fails: Condition, reason: str) -> None:
        if fails == TRUE:
            raise CannotForward
        if fails != FALSE:
            self.guards.append(ir.Guard(fails.node(), reason, silent=True))

    def new_array(self, wanted: str, type_: syntax.Type) -> ast.Name:
        name = self.names.new(wanted)
        self.function = replace(self.function, private=self.function.private | {name})
        return syntax.name(name, array_type(type_, 1))

    def privatize_reductions(self) -> set[str]:
        """Privatize the reductions that cells carry from row to row, and return their names."""
        reduced: set[str] = set()
        edges, carried = (*self.head, *self.tail), flow.loop_carried(self.rows)
        for name in sorted(carried & flow.assigned(self.late)):
            if scalars.mentions((*self.head, self.columns), name):
                raise CannotForward
        for name in sorted(carried & flow.assigned([self.columns])):
            early = scalars.skipped_reads(self.function, self.columns.body, [name])
            self.guards += self.nest.speculation_guards(early, self.summary)
            prologue, self.cell, epilogue, names = privatize_by_row(
                self.function, self.cell, name, self.names
            )
            if any(scalars.mentions(edges, other) for other in names):
                raise CannotForward
            self.head, self.late = self.head + prologue, epilogue + self.late
            reduced.update(names)
        return reduced

    def forward_neighbours(self) -> None:
        for stream in self.streams:
            pair = self.pairs.get(stream.array.id)
            source = pair.above if pair else stream.array
            found = NeighbourForwarder(stream, source, self.rows, self.columns, self.names)
            line = self.new_array(f"{stream.array.id}_line", stream.type) if pair else None
            cell = found.rewrite(self.cell, line)
            if pair and line:
                self.before.append(ir.from_template("a = b.copy()", a=line, b=pair.latest))
                ends = {"lo": pair.low.node(), "hi": pair.high.node()}
                copy = ir.from_template("a[lo:hi] = b[lo:hi]", a=pair.latest, b=line, **ends)
                self.after.append(copy)
                short = less(extent(pair.latest, 0), pair.high)
                self.guard(pair.fails | short, f"an edge of `{source.id}` lies among its cells")
            if pair or found.reads_previous or found.used:
                self.cell, self.head = cell, (*self.head, *found.preloads())
                self.neighbours.append(found)
                self.guard_indices(found)

    def guard_indices(self, found: NeighbourForwarder) -> None:
        """Guard that no index wraps round, and that the elements every cell now loads exist."""
        nest, array = self.nest, found.stream.array
        fails = some(
            nest.negative_index(access, axis)
            for access in nest.effects.accesses
            if access.base.name in (array.id, found.source.id) and access.level(self.columns)
            for axis in range(access.base.rank)
        )
        down, along = (nest.effects.levels[loop] for loop in (self.unmoved, self.columns))
        loaded = (
            found.up if found.used else None,
            found.stream.index if found.skips_stores else None,
        )
        for index in filter(None, loaded if array.id not in self.pairs else ()):
            index = forwarding.index_at(index, self.rows, down.index)
            index = forwarding.index_at(index, self.columns, along.index)
            missing = ~forwarding.in_bounds(array, index)
            fails |= nest.parameters_for(down.domain & along.domain & missing)
        self.guard(fails, f"an index of `{array.id}` wraps round or is too large")

    def check_dependences(self) -> None:
        """Refuse the nest if the wavefront's order breaks a dependence, or guard against that."""
        nest = self.nest
        waves = wavefront_reversal(nest, self.unmoved, self.columns, self.late)
        down, along = (nest.effects.levels[loop] for loop in (self.unmoved, self.columns))

        def is_preloaded(access: Access) -> bool:
            beside = (x.is_preloaded(access.node) for x in self.neighbours)
            return bool(access.level(self.columns)) and any(beside)

        def reversal(first: Access, second: Access) -> Condition:
            if is_preloaded(first) or first.base.name in self.rolled:
                return FALSE
            if is_preloaded(second) and first.level(self.columns):  # Preloads precede all cells.
                in_first_column = equal(along.index, along.start).primed
                return waves(first, second) | down.precedes() & in_first_column
            return waves(first, second)

        guards = [*nest.require_legal(reversal, self.summary, _REMEDY, atomic=False)]
        guards += nest.alias_guards(lambda first, second: TRUE, apart=nest.by_base)
        arrays = [x for x in nest.by_base if x.node and x.type and x.type.kind == "array"]
        for above in (x for x in arrays if x.name in self.rolled):  # Both rows count as written.
            others = (x for x in arrays if x != above and may_overlap(self.function, above, x))
            guards += [overlap_guard(above, other, False) for other in others]
        allocated = self.rolled - flow.upward_exposed(self.rows.body)
        self.guards += [guard for guard in guards if not syntax.names_read(guard.fails) & allocated]

    def build_bands(self, stop: ast.expr) -> ir.Loop:
        """Return the loop over bands of rows, up to row `stop`."""
        rows, cell, late = self.rows, self.cell, self.late
        band = syntax.name(self.names.new(f"{rows.variable}_band"), INT64)
        needed = (flow.upward_exposed(cell) - {self.columns.variable}) | flow.upward_exposed(late)
        needed |= {x.last.id for x in self.neighbours if x.used}  # The row below reads it.
        set_here = flow.assigned((*self.head, *self.early, *cell)) | {self.columns.variable}
        places: dict[str, ast.expr] = {}
        for name in sorted(needed & set_here - self.rolled):
            type_ = scans.incoming_type((*cell, *late), name)
            if type_ is None or not type_.is_number or name == self.columns.variable:
                raise CannotForward
            table = self.new_array(f"{name}_rows", type_)
            count = expression("min(a - b, most)", a=rows.stop, b=rows.start, most=BAND)
            kind = syntax.number_class(type_)
            self.before.append(ir.from_template("a = np.empty(n, t)", a=table, n=count, t=kind))
            places[name] = syntax.element(table, syntax.subtract(rows.index, band))
        if self.rolled & flow.read(cell):
            raise CannotForward

        def transfer(names: set[str], move: Callable[[str, ast.expr], ir.Statement]) -> ir.Block:
            return tuple(move(name, place) for name, place in places.items() if name in names)

        def save(name: str, place: ast.expr) -> ir.Statement:
            return ir.assign(place, syntax.name(name, syntax.type_of(place)))

        used = flow.read(cell) | flow.assigned(cell)
        row = replace(self.columns, body=cell)
        wave = (*transfer(used, ir.assign), row, *transfer(flow.assigned(cell), save))
        ending = (*transfer(flow.upward_exposed(late), ir.assign), *late)
        # Cells and tails get their own copy of a variable that a later head or later code reads.
        outlive = (self.live | flow.loop_carried(rows)) & ({*places} | flow.assigned([row]))
        own = {name: syntax.name(self.names.new(f"{name}_cell")) for name in sorted(outlive)}
        end = expression("min(a + most, stop)", a=band, most=BAND, stop=stop)
        header = replace(rows, start=band, stop=end, orelse=(), comments=(), facts=())
        heads = (*self.head, *transfer({*places}, save), *self.early)
        passes = [
            copy_subrange(replace(header, body=heads), "edge"),
            replace(header, body=ir.substitute(wave, own), role="wave"),
        ]
        if late:
            passes.append(copy_subrange(replace(header, body=ir.substitute(ending, own)), "edge"))
        outer = ir.range_loop(band.id, rows.start, stop, passes)
        labels = split_labels(rows, "band")
        return replace(outer, step=syntax.literal(BAND), labels=labels, role="edge")
