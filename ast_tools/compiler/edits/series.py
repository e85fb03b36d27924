"""This module gathers a series of loop nests, so that nothing stands between them.

Array statements give up their separate guards for one, the statements that only compute variables
move to either end, and each array that the series makes becomes an `Allocation`:

t = np.zeros(n)                     k = 2 * gain
for i in range(1, n): ...           t = np.empty(n)
k = 2 * gain                ->      for t_0 in range(n): t[t_0] = 0.0
for i in range(n): ...              for i in range(1, n): ...
                                    for i in range(n): ...
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import origins
from ast_tools.compiler.analysis.dependences.stages import StageError
from ast_tools.compiler.analysis.failures import find_failures
from ast_tools.compiler.edits import allocations, guarding
from ast_tools.compiler.edits.allocations import Allocation
from ast_tools.compiler.ir import syntax


@dataclass
class Series:
    """`statements` stand in `function`. They are the stages, and the `allocations` among them."""

    function: ir.Function
    statements: ir.Block = ()
    allocations: dict[str, Allocation] = field(default_factory=dict)


def gather_series(function: ir.Function, loops: Sequence[ir.For], summary: str) -> Series:
    """Gather the statements from the first of these loops to the last, or refuse."""
    region = _find_region(function, loops, summary)
    function, region = _sink_allocations(function, region)
    function = _merge_guards(function, region, summary)
    block = ir.path_to(function.body, loops[0])[-1][1]
    first, last = block.index(loops[0]), block.index(loops[-1])
    first = _find_allocations(function, block, first, flow.read(block[first : last + 1]))
    return _Gatherer(function, summary).gather(block[first : last + 1])


def _refuse(summary: str, statement: ir.Statement, cause: str) -> StageError:
    span = syntax.span_of(statement.leaves[0]) if statement.leaves else None
    error = StageError(summary, span, cause, "Move that statement above the loops, or below them.")
    error.line = statement.line
    return error


def _find_region(function: ir.Function, loops: Sequence[ir.For], summary: str) -> ir.Block:
    """Return the members of one block that hold the loops, and the allocations before them."""
    paths = [ir.path_to(function.body, loop) for loop in loops]
    for loop, path in zip(loops, paths, strict=True):
        while len(path) > 1 and isinstance(path[-1][0], ir.Guarded):
            if all(any(block is path[-1][1] for _, block in other) for other in paths):
                break
            path.pop()
        if path[-1][1] is not paths[0][-1][1]:
            raise _refuse(
                summary, loop, f"Loop `{loop.name}` is not in the same block as the first."
            )
    block = paths[0][-1][1]
    holders = [at for at, s in enumerate(block) if {*guarding.unwrap((s,))} & {*loops}]
    first = _find_allocations(function, block, holders[0], flow.read(loops))
    return block[first : holders[-1] + 1]


def _find_allocations(function: ir.Function, block: ir.Block, first: int, used: set[str]) -> int:
    """Move the start of a series back over the allocations of the arrays that it uses."""
    start = first
    for at in reversed(range(first)):
        statement, allocation = block[at], allocations.match_allocation(block[at])
        if allocation and allocation.name in used:
            start = at
        elif not allocation and not _is_store(statement):
            if not _is_setup(function, statement):
                break
    return start


def _sink_allocations(function: ir.Function, region: ir.Block) -> tuple[ir.Function, ir.Block]:
    """Move into the region each earlier allocation whose array nothing uses before the region."""
    block = ir.path_to(function.body, region[0])[-1][1]
    earlier, used, moved = block[: block.index(region[0])], flow.read(region), list[ir.Statement]()
    for at, statement in enumerate(earlier):
        found, between = allocations.match_allocation(statement), earlier[at + 1 :]
        if found and found.name in used and not found.is_copy:
            changed = flow.assigned(between)
            is_free = found.name not in flow.read(between) and not found.guards(function, statement)
            if is_free and not changed & {found.name, *flow.read([statement])}:
                moved.append(statement)
    if not moved:
        return function, region
    new = (*(s for s in earlier if s not in moved), *moved)
    return function.replace_statements(earlier, new), (*moved, *region)


def _is_setup(function: ir.Function, statement: ir.Statement) -> bool:
    """Whether the statement has no loop or jump, and changes nothing but variables."""
    if any(
        isinstance(s, ir.For | ir.While | ir.Guarded | ir.Section) for s in ir.walk([statement])
    ):
        return False
    effects = effects_of(function, [statement])
    is_quiet = not (effects.obstacles or effects.waits or effects.signals or effects.visible_writes)
    return is_quiet and not any(flow.jumps([statement]))


def _is_store(statement: ir.Statement) -> bool:
    """Whether it is a store of one element, such as `t[0] = x[0]`."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    return isinstance(node, ast.Assign) and all(map(syntax.is_array_access, node.targets))


def _merge_guards(function: ir.Function, region: ir.Block, summary: str) -> ir.Function:
    """Put a region that holds guarded statements under one barrier, with all their guards."""
    guards: list[ir.Guard] = []
    changed: set[str] = set()

    def visit(block: ir.Block) -> Iterator[ir.Statement]:
        for statement in block:
            if not isinstance(statement, ir.Guarded):
                changed.update(flow.assigned([statement]))
                yield statement
                continue
            is_stale = syntax.names_read(*statement.leaves) & changed
            if is_stale or not statement.is_barrier and statement.guards:
                first = next(iter(ir.loops([statement])), statement)
                raise _refuse(summary, first, "Its guard needs what the earlier loops compute.")
            guards.extend(statement.guards)
            yield from visit(statement.body)

    body = tuple(visit(region))
    if body == region:
        return function
    original = [x for s in region for x in (s.original if isinstance(s, ir.Guarded) else (s,))]
    whole = ir.Guarded(
        body,
        ir.clone_uncommented(guarding.copy_untransformed(tuple(original))),
        tuple({syntax.key(guard.fails): guard for guard in guards}.values()),
        line=region[0].line,
        is_barrier=True,
    )
    return function.replace_statements(region, [whole])


class _Gatherer:
    def __init__(self, function: ir.Function, summary: str) -> None:
        self.function, self.summary = function, summary
        self.setup: list[ir.Statement] = []
        self.body: list[ir.Statement] = []
        self.closing: list[ir.Statement] = []
        self.allocations: dict[str, Allocation] = {}

    def gather(self, region: ir.Block) -> Series:
        for at, old in enumerate(region):
            statement = allocations.with_known_shapes(old, self.allocations)
            found = allocations.match_allocation(statement)
            if found and self.can_allocate_first(found):
                self.allocations[found.name] = allocations.resolve(found, self.allocations)
                self.body.append(statement)
            elif _is_setup(self.function, statement) and self.can_lead(statement):
                self.setup.append(statement)
            elif self.can_follow(statement, region[at + 1 :]):
                self.closing.append(statement)
            elif flow.assigned([statement]) & self.fixed_names():
                raise _refuse(self.summary, statement, "It changes what an earlier loop uses.")
            else:
                self.body.append(statement)
        function = self.function.replace_statements(
            region, [*self.setup, *self.body, *self.closing]
        )
        return Series(function, tuple(self.body), self.allocations)

    def can_allocate_first(self, found: Allocation) -> bool:
        """Whether the array's name is unused so far, and its shape is known before the series."""
        changed = flow.assigned((*self.body, *self.closing))
        shape = allocations.resolve(found, self.allocations).shape
        is_used = found.name in changed | flow.read((*self.body, *self.closing))
        return not is_used and not syntax.names_read(*shape) & changed

    def fixed_names(self) -> set[str]:
        """Return the variables that must keep their values: the arrays, and the earlier inputs."""
        return {*self.allocations} | flow.upward_exposed(self.body) - flow.assigned(self.body)

    def can_lead(self, statement: ir.Statement) -> bool:
        """Whether a statement that only assigns variables may run before the series so far."""
        function, body = self.function, (*self.body, *self.closing)
        if flow.assigned([statement]) & (flow.assigned(body) | flow.read(body)):
            return False
        if flow.read([statement]) & flow.assigned(body):
            return False
        reads = [x.base.node for x in effects_of(function, [statement]).accesses if x.base.node]
        may_raise = bool(find_failures(function, [statement]))
        made = {allocation.statement for allocation in self.allocations.values()}
        stages = ir.clone(tuple(s for s in body if s not in made))
        if not stages or not (reads or may_raise):
            return True
        if may_raise and find_failures(function, stages):
            return False
        effects = effects_of(function, stages)
        written = (base.name for base in effects.visible_writes)
        return not effects.obstacles and all(name in self.allocations for name in written)

    def can_follow(self, statement: ir.Statement, later: ir.Block) -> bool:
        """Whether a statement that only computes with variables may run after the whole series."""
        function, assigned = self.function, flow.assigned([statement])
        if not later or not _is_setup(function, statement) or find_failures(function, [statement]):
            return False
        lengths = (length for made in self.allocations.values() for length in made.shape)
        if assigned & syntax.names_read(*lengths):
            return False
        if any(syntax.is_array(node) for node in ir.nodes([statement])):
            return False
        is_changed = flow.assigned(later) & (assigned | flow.read([statement]))
        return not is_changed and not flow.read(later) & assigned


def are_related(function: ir.Function, one: str, other: str) -> bool:
    """Whether one variable may be a view of the other, so that an overlap guard would fail."""
    return one in origins.aliases(function, other) or other in origins.aliases(function, one)


def restrict(loop: ir.Loop, low: ast.expr, high: ast.expr) -> ir.Loop:
    """Return the part of a sweep that is within a window of rows."""
    start = syntax.expression("max(a, b)", a=loop.start, b=low)
    stop = syntax.expression("min(a, b)", a=loop.stop, b=high)
    return replace(loop, start=start, stop=stop, prange=False)
