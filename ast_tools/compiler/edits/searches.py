"""Speculation splits a loop that exits early into a probe, which may run ahead, and the work.

for i in range(n):                  probe:  if x[i] == 0:
    total += x[i]                               break
    if n // x[i] == 1:       ->             if n // x[i] == 1:
        return i                                break
                                    work:   total += x[i]

The probe stops at the first iteration that would exit, raise or read out of bounds. Earlier
iterations need only the work. From that one on, the original loop runs, and so exits as written.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, slicing
from ast_tools.compiler.analysis.combinators import scalars, scans
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
from ast_tools.compiler.analysis.failures import divisor_of
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import FALSE, TRUE, every
from ast_tools.compiler.edits import copies, forwarding, guarding, prepare
from ast_tools.compiler.edits.index_sets import copy_subrange
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.syntax import expression, type_of
from ast_tools.compiler.ir.types import BOOL, INT64
from ast_tools.errors import UnsupportedError

_KEEP_ORDER = "Record the outcome in a variable, or use unroll_by, which keeps the order."


def find_exits(loop: ir.For) -> list[ir.Statement]:
    """Return the `break` and `return` statements that leave the loop."""
    jumps = slicing.jump_statements(loop.body)
    return [s for s in jumps if isinstance(s.leaves[0], ast.Break | ast.Return)]


@dataclass(frozen=True)
class Search:
    function: ir.Function  # with the loop under its guards
    loop: ir.Loop
    probe: ir.Block  # to stop, the probe assigns the index to `found` and breaks
    found: ast.Name
    work: ir.Block
    names: Names

    def rest(self, start: ast.expr) -> ir.Block:
        """Return the user's loop from this index on."""
        rest = copy_subrange(self.loop, "rest", start=start)
        assert isinstance(rest, ir.Loop)
        # `copy_subrange` drops marks, but an iteration may be long, so inner loops keep theirs.
        body = ir.clone_uncommented(self.loop.body) if ir.loops(rest.body) else rest.body
        return (replace(rest, body=body, orelse=self.loop.orelse),)

    def before_last(self, multiple: int = 1) -> ast.expr:
        """Return a stop that leaves the last iteration, and the variables it sets, to `rest`."""
        loop, count = self.loop, syntax.plus(copies.trip_count(self.loop), -1)
        template = "max(n, 0) // m * m" if multiple > 1 else "max(n, 0)"
        count = expression(template, n=count, m=multiple)
        return syntax.add(loop.start, syntax.times(count, loop.step))


def split_search(function: ir.Function, old: ir.For, summary: str, role: str) -> Search:
    """Split a loop that exits early into probe and work. `role` ends the name of `found`."""
    prepare.require_movable(function, old, summary)
    scalars.forbid_jumps(old, summary, (ast.Continue, ast.Break, ast.Return))
    function, loop = prepare.canonicalize_in(guarding.add_guards(function, [old]), old, summary)
    if not loop.stride:
        raise UnsupportedError(summary, loop.span, "Its step is not a constant.", _KEEP_ORDER)
    if (plain := copies.eliminate_continue(loop.body)) is not None and plain != loop.body:
        function = function.replace_statements([loop], [loop := replace(loop, body=plain)])
    function, loop, _ = forwarding.forward_stores(function, loop, True) or (function, loop, {})
    names = Names.at(function, loop)
    found = syntax.name(names.new(f"{loop.variable}_{role}"), INT64)
    splitter = _Splitter(Nest(function, [loop]), loop, found, names, summary)
    probe, work = ir.clone(splitter.probe()), ir.clone(splitter.work())
    function = guarding.add_guards(function, [loop], splitter.guards)
    text = "looks ahead for the first iteration that leaves, and runs as written from there"
    function = function.record(decisions.Transformed(loop.place, text))
    return Search(function, loop, probe, found, work, names)


class _Splitter:
    def __init__(
        self, nest: Nest, loop: ir.Loop, found: ast.Name, names: Names, summary: str
    ) -> None:
        nest.require_known_effects(summary)
        nest.require_no_sync(summary)
        self.nest, self.loop, self.found = nest, loop, found
        self.names, self.summary = names, summary
        self.options, self.exits = nest.function.options, find_exits(loop)
        self.jumps = {statement.leaves[0] for statement in self.exits}
        self.slice = self.slice_exit_tests()
        self.leaving = syntax.name(names.new("leaving"), BOOL)
        self.unchecked: set[ast.AST] = set()  # the elements whose indices need a test each time
        self.guards: list[ir.Guard] = []
        self.require_independent()
        self.require_in_bounds()

    def slice_exit_tests(self) -> set[ir.Statement]:
        """Return the backward slice of the branches and loops that lead to the exits."""
        body = self.loop.body
        around = {owner for s in self.exits for owner, _ in ir.path_to(body, s) if owner}
        return slicing.backward_slice(body, roots=around, ends=self.exits)

    def refusal(self, cause: str, node: ast.AST | None = None) -> UnsupportedError:
        jump = self.exits[0].leaves[0]
        word = type(jump).__name__.lower()
        cause = f"Which iterations run depends on this `{word}`, and so on their order. {cause}"
        span = syntax.span_of(node or jump) or syntax.span_of(jump) or self.loop.span
        return UnsupportedError(self.summary, span, cause, _KEEP_ORDER)

    def require_independent(self) -> None:
        nest, tests = self.nest, self.slice - {*self.exits}
        read = flow.upward_exposed(slicing.extract(self.loop.body, tests))
        for name in sorted(read & flow.loop_carried(self.loop)):
            raise scalars.carried_error(nest, self.loop, name, self.summary, _KEEP_ORDER)
        writes = any(a.writes and a.statement in tests for a in nest.effects.accesses)
        if writes or not all(map(slicing.is_sliceable, tests)):
            raise self.refusal("What decides it also changes something.")
        levels = [x for a in nest.effects.accesses if a.statement in tests for x in a.levels]
        calls = any(
            n in nest.effects.looping_calls for s in tests for x in s.leaves for n in syntax.walk(x)
        )
        loops = [*tests, *(x.loop for x in levels), *(nest.effects.levels if calls else ())]
        if any(isinstance(statement, ir.While) for statement in loops):
            raise self.refusal("A `while` decides it, which might never end in a later iteration.")
        # Writes on the way to an exit cannot disturb the probe, since nothing follows them.
        staying = set(ir.walk(self.strip_exits(self.loop.body)))
        first = scans.prefix_pass_reversal(self.loop.body, tests)
        self.guards += nest.require_legal(
            lambda a, b: first(a, b) if a.statement in staying or a.statement.blocks else FALSE,
            self.summary,
            _KEEP_ORDER,
            atomic=False,
        )

    def require_in_bounds(self) -> None:
        nest = self.nest
        for access in nest.effects.accesses:
            if access.statement not in self.slice or access.statement in self.exits:
                continue
            # The access's domain may rely on a `raise` or an `assert` that the probe leaves out.
            loops = every(level.domain for level in access.levels)
            fails = nest.out_of_bounds(access, loops if nest.effects.checks else access.domain)
            own = any(access.node in syntax.walk(leaf) for leaf in access.statement.leaves)
            if fails == TRUE and own and _is_element(access.node):
                self.unchecked.add(access.node)
            elif fails == TRUE:
                raise self.refusal("A later iteration might read this out of bounds.", access.node)
            elif fails != FALSE:
                reason = f"`{access.base.name}` is shorter than the loop"
                self.guards.append(ir.Guard(fails.node(), reason, silent=True))

    # The probe

    def probe(self) -> ir.Block:
        tests = slicing.extract(self.loop.body, self.slice, bare=False)
        body = self.insert_stops(tests, inside=False)
        flagged = self.leaving.id in flow.read(body)
        return (ir.assign(self.leaving, syntax.literal(False)), *body) if flagged else body

    def stop(self, inside: bool) -> ir.Block:
        flag = (self.leaving, syntax.literal(True)) if inside else (self.found, self.loop.index)
        return ir.assign(*flag), ir.Simple(ast.Break())

    def insert_stops(self, block: ir.Block, inside: bool) -> ir.Block:
        """Add a stop for each exit, and before each failure. `inside` means in an inner loop."""
        result: list[ir.Statement] = []
        for statement in block:
            if isinstance(statement, ir.Simple) and statement.node in self.jumps:
                return (*result, *self.stop(inside))
            tests = [test for leaf in statement.leaves for test in self.failure_tests(leaf)]
            if isinstance(statement, ir.Loop) and not statement.stride:
                tests.append(expression("step == 0", step=statement.step))
            if tests and not _has_tested(result, test := syntax.bool_op(ast.Or(), tests)):
                result.append(ir.If(test, self.stop(inside)))
            if any(map(self.needs_try, (n for x in statement.leaves for n in syntax.walk(x)))):
                tried, rest = self.wrap_in_try(statement)
                result += [*tried, ir.If(self.leaving, self.stop(inside))]
                if rest is None:
                    continue
                statement = rest
            if isinstance(statement, ir.Loop):
                body = self.insert_stops(statement.body, inside=True)
                orelse = self.insert_stops(statement.orelse, inside)
                result.append(replace(statement, body=body, orelse=orelse))
                if self.leaving.id in flow.assigned(body):
                    result.append(ir.If(self.leaving, self.stop(inside)))
            else:
                result.append(ir.map_blocks(statement, lambda arm: self.insert_stops(arm, inside)))
        return tuple(result)

    def failure_tests(self, node: ast.AST) -> list[ast.expr]:
        """Return tests, to be run in order, of which one holds if the node would fail."""

        def given(conditions: list[ast.expr], operand: ast.expr) -> list[ast.expr]:
            tests = self.failure_tests(operand)
            if not tests or not conditions:
                return tests
            return [syntax.bool_op(ast.And(), [*conditions, syntax.bool_op(ast.Or(), tests)])]

        found: list[ast.expr] = []
        if isinstance(node, ast.BoolOp):
            passed = [v if type(node.op) is ast.And else syntax.negate(v) for v in node.values]
            found = [t for at, value in enumerate(node.values) for t in given(passed[:at], value)]
        elif isinstance(node, ast.IfExp):
            found = self.failure_tests(node.test) + given([node.test], node.body)
            found += given([syntax.negate(node.test)], node.orelse)
        else:
            found = [test for x in syntax.children(node) for test in self.failure_tests(x)]
        if isinstance(node, ast.Subscript) and _is_element(node):
            if node in self.unchecked or self.options.boundscheck:
                for axis, part in enumerate(syntax.indices(node)):
                    length = integers.extent(node.value, axis).node()
                    at = syntax.convert(part, INT64)
                    found.append(expression("(at < -n) | (at >= n)", at=at, n=length))
        elif (divisor := _real_divisor(node)) and may_raise_itself(node, self.options):
            found.append(expression("divisor == 0", divisor=divisor))
        if any(self.needs_try(part) for test in found for part in syntax.walk(test)):
            raise self.refusal("This could raise in a later iteration.", node)
        return [syntax.clone(test) for test in found]

    def needs_try(self, node: ast.AST) -> bool:
        """Whether the node may raise in a way that `failure_tests` cannot predict."""
        can_test = _is_element(node) or _real_divisor(node)
        return not can_test and may_raise_itself(node, self.options)

    def wrap_in_try(self, statement: ir.Statement) -> tuple[ir.Block, ir.Statement | None]:
        """Return a `try` that sets `leaving` if the statement raises, and any `if` still to run."""
        rest: ir.Statement | None = None
        if isinstance(statement, ir.If):
            passed = syntax.name(self.names.new("passed"), BOOL)
            rest = replace(statement, test=passed)
            statement = ir.assign(passed, expression("bool(test)", test=statement.test))
        node = statement.leaves[0]
        pairs = (
            syntax.pair_targets(node.targets[0], node.value) if isinstance(node, ast.Assign) else []
        )
        blanks = [
            ir.assign(target, syntax.typed_literal(0, type_))
            for target, value in pairs
            if isinstance(target, ast.Name) and (type_ := type_of(value)) and type_.is_number
            if target.id not in syntax.names_read(node)
        ]
        new_names = {*flow.rebound_names(node)} - syntax.names_read(node)
        if not isinstance(node, ast.stmt) or len(blanks) < len(new_names):
            raise self.refusal("This could raise in a later iteration.", node)
        flag = ir.assign(self.leaving, syntax.literal(True)).node
        handler = ast.ExceptHandler(expression("Exception"), None, [flag])
        return (*blanks, ir.Simple(ast.Try([node], [handler], [], []))), rest

    # The work

    def strip_exits(self, block: ir.Block) -> ir.Block:
        """Return what an iteration runs if it does not exit."""
        result: list[ir.Statement] = []
        for statement in block:
            if statement in self.exits:
                break
            dead = [self.always_exits(inner) for inner in statement.blocks]
            if isinstance(statement, ir.If) and any(dead):
                if not all(dead):
                    result += self.strip_exits(statement.orelse if dead[0] else statement.body)
            elif isinstance(statement, ir.Loop) and dead[1]:
                result.append(replace(statement, body=self.strip_exits(statement.body), orelse=()))
            else:
                result.append(ir.map_blocks(statement, self.strip_exits))
        return tuple(result)

    def always_exits(self, block: ir.Block) -> bool:
        only_exits = set(flow.jumps(block)) <= self.jumps
        return flow.always_exits(block) and only_exits and block[-1] in self.exits

    def work(self) -> ir.Block:
        """Return the body, without what only decides an exit or is recomputed by `Search.rest`."""
        function, loop = self.nest.function, self.loop
        body = self.strip_exits(loop.body)
        first_jump = next(at for at, s in enumerate(loop.body) if any(flow.jumps([s])))
        live = flow.live_after(function, loop) | flow.upward_exposed(loop.orelse)
        live |= syntax.names_read(*self.jumps)
        needed = live - flow.assigned_first(loop.body[:first_jump]) | flow.loop_carried(loop)
        probed = {leaf for statement in self.slice for leaf in statement.leaves}
        writing = {x for a in self.nest.effects.accesses if a.writes for x in a.statement.leaves}

        def has_effect(leaf: ast.AST) -> bool:
            return leaf in writing or leaf not in probed and may_raise(leaf, self.options)

        roots = [statement for statement in ir.walk(body) if any(map(has_effect, statement.leaves))]
        kept = slicing.backward_slice(body, needed - {loop.variable}, roots)
        return slicing.extract(body, kept, bare=False)


def _has_tested(block: list[ir.Statement], test: ast.expr) -> bool:
    """Whether the block already ends by exiting when this test holds."""
    last = block[-1] if block else None
    leaves = isinstance(last, ir.If) and flow.always_exits(last.body) and not last.orelse
    return leaves and syntax.is_same(block[-1].leaves[0], test)


def _is_element(node: ast.AST) -> bool:
    if not isinstance(node, ast.Subscript) or not (owner := type_of(node.value)):
        return False
    return owner.kind == "array" and all(map(integers.is_integer, syntax.indices(node)))


def _real_divisor(node: ast.AST) -> ast.expr | None:
    """Return the divisor, if the node divides real numbers."""
    types = filter(None, map(type_of, syntax.children(node)))
    return None if any(type_.kind == "complex" for type_ in types) else divisor_of(node)
