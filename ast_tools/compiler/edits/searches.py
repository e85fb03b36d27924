"""Loops that leave early, taken apart into a probe that is safe to run ahead, and the rest.

for i in range(n):                  probe:  if x[i] == 0:
    total += x[i]                               break
    if n // x[i] == 1:       ->             if n // x[i] == 1:
        return i                                break
                                    work:   total += x[i]

The probe stops at the first iteration that would leave, raise or read out of bounds. Those before
it need only the work. From that one on, the loop runs as it was written, and so leaves as it would.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, slicing
from ast_tools.compiler.analysis.combinators import scalars, scans
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.raising import may_raise, may_raise_itself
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


def exits(loop: ir.For) -> list[ir.Statement]:
    """Its `break` and `return` statements."""
    jumps = slicing.jump_statements(loop.body)
    return [s for s in jumps if isinstance(s.leaves[0], ast.Break | ast.Return)]


@dataclass(frozen=True)
class Search:
    function: ir.Function  # with the loop under its guards
    loop: ir.Loop
    probe: ir.Block  # where it stops, it assigns the index to `found` and breaks
    found: ast.Name
    work: ir.Block
    names: Names

    def rest(self, start: ast.expr) -> ir.Block:
        """The user's loop from this index on."""
        rest = copy_subrange(self.loop, "rest", start=start)
        assert isinstance(rest, ir.Loop)
        # One iteration may be long, so the loops inside it keep their lanes.
        body = ir.clone_uncommented(self.loop.body) if ir.loops(rest.body) else rest.body
        return (replace(rest, body=body, orelse=self.loop.orelse),)

    def before_last(self, multiple: int = 1) -> ast.expr:
        """An index that leaves the last iteration to the rest, for the variables that it sets."""
        loop, count = self.loop, syntax.plus(copies.trip_count(self.loop), -1)
        count = expression(
            "max(n, 0) // m * m" if multiple > 1 else "max(n, 0)", n=count, m=multiple
        )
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
    prober = _Prober(Nest(function, [loop]), loop, found, names, summary)
    probe, work = ir.clone(prober.probe()), ir.clone(prober.work())
    function = guarding.add_guards(function, [loop], prober.guards)
    text = "looks ahead for the first iteration that leaves, and runs as written from there"
    return Search(
        function.record(decisions.Transformed(loop.place, text)), loop, probe, found, work, names
    )


class _Prober:
    def __init__(
        self, nest: Nest, loop: ir.Loop, found: ast.Name, names: Names, summary: str
    ) -> None:
        nest.require_known_effects(summary)
        nest.require_no_sync(summary)
        self.nest, self.loop, self.found, self.names, self.summary = (
            nest,
            loop,
            found,
            names,
            summary,
        )
        self.options, self.exits = nest.function.options, exits(loop)
        self.kept = self.deciding()
        self.leaving = syntax.name(names.new("leaving"), BOOL)
        self.unchecked: set[ast.AST] = set()  # the elements whose indices need a test each time
        self.guards: list[ir.Guard] = []
        self.require_independent()
        self.require_in_bounds()

    def deciding(self) -> set[ir.Statement]:
        """The slice of the branches and loops that lead to the exits."""
        body = self.loop.body
        around = {owner for s in self.exits for owner, _ in ir.path_to(body, s) if owner}
        return slicing.backward_slice(body, roots=around, ends=self.exits)

    def refusal(self, cause: str, node: ast.AST | None = None) -> UnsupportedError:
        jump = self.exits[0].leaves[0]
        word = type(jump).__name__.lower()
        cause = f"Which iterations run depends on this `{word}`, and so on their order. {cause}"
        span = node and syntax.span_of(node) or syntax.span_of(jump) or self.loop.span
        return UnsupportedError(self.summary, span, cause, _KEEP_ORDER)

    def require_independent(self) -> None:
        nest, tests = self.nest, self.kept - {*self.exits}
        read = flow.upward_exposed(slicing.extract(self.loop.body, tests))
        for name in sorted(read & flow.loop_carried(self.loop)):
            raise scalars.carried_error(nest, self.loop, name, self.summary, _KEEP_ORDER)
        writes = any(a.writes and a.statement in tests for a in nest.effects.accesses)
        if writes or not all(map(slicing.is_sliceable, tests)):
            raise self.refusal("What decides it also changes something.")
        levels = [x for a in nest.effects.accesses if a.statement in tests for x in a.levels]
        calls = any(
            n in nest.effects.looping_calls for s in tests for x in s.leaves for n in ast.walk(x)
        )
        loops = [*tests, *(x.loop for x in levels), *(nest.effects.levels if calls else ())]
        if any(isinstance(statement, ir.While) for statement in loops):
            raise self.refusal("A `while` decides it, which might never end in a later iteration.")
        # What the way out writes is the last that the loop does.
        staying = set(ir.walk(self.staying(self.loop.body)))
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
            if access.statement not in self.kept or access.statement in self.exits:
                continue
            # `reached` may rest on a check that the probe leaves out.
            loops = every(level.domain for level in access.levels)
            fails = nest.out_of_bounds(access, loops if nest.effects.checks else access.domain)
            own = any(access.node in ast.walk(leaf) for leaf in access.statement.leaves)
            if fails == TRUE and own and _is_element(access.node):
                self.unchecked.add(access.node)
            elif fails == TRUE:
                raise self.refusal("A later iteration might read this out of bounds.", access.node)
            elif fails != FALSE:
                reason = f"`{access.base.name}` is shorter than the loop"
                self.guards.append(ir.Guard(fails.node(), reason, silent=True))

    # The probe

    def probe(self) -> ir.Block:
        body = self.checked(slicing.extract(self.loop.body, self.kept, bare=False), inside=False)
        flagged = self.leaving.id in flow.read(body)
        return (ir.assign(self.leaving, syntax.literal(False)), *body) if flagged else body

    def stop(self, inside: bool) -> ir.Block:
        note = (self.leaving, syntax.literal(True)) if inside else (self.found, self.loop.index)
        return ir.assign(*note), ir.Simple(ast.Break())

    def checked(self, block: ir.Block, inside: bool) -> ir.Block:
        """With a stop for each exit, and before whatever would fail. `inside` an inner loop?"""
        ends = {statement.leaves[0] for statement in self.exits}
        result: list[ir.Statement] = []
        for statement in block:
            if isinstance(statement, ir.Simple) and statement.node in ends:
                return (*result, *self.stop(inside))
            tests = [test for leaf in statement.leaves for test in self.failures(leaf)]
            if isinstance(statement, ir.Loop) and not statement.stride:
                tests.append(expression("step == 0", step=statement.step))
            if tests and not _has_tested(result, test := syntax.joined(ast.Or(), tests)):
                result.append(ir.If(test, self.stop(inside)))
            if any(map(self.is_unforeseeable, (n for x in statement.leaves for n in ast.walk(x)))):
                tried, rest = self.tried(statement)
                result += [*tried, ir.If(self.leaving, self.stop(inside))]
                if rest is None:
                    continue
                statement = rest
            if isinstance(statement, ir.Loop):
                body, orelse = (
                    self.checked(statement.body, True),
                    self.checked(statement.orelse, inside),
                )
                result.append(replace(statement, body=body, orelse=orelse))
                if self.leaving.id in flow.assigned(body):
                    result.append(ir.If(self.leaving, self.stop(inside)))
            else:
                result.append(ir.map_blocks(statement, lambda arm: self.checked(arm, inside)))
        return tuple(result)

    def failures(self, node: ast.AST) -> list[ast.expr]:
        """Tests, to be made in order, of which one holds if evaluating this would fail."""

        def given(conditions: list[ast.expr], operand: ast.expr) -> list[ast.expr]:
            tests = self.failures(operand)
            if not tests or not conditions:
                return tests
            return [syntax.joined(ast.And(), [*conditions, syntax.joined(ast.Or(), tests)])]

        found: list[ast.expr] = []
        if isinstance(node, ast.BoolOp):
            passed = [v if type(node.op) is ast.And else syntax.negation(v) for v in node.values]
            found = [t for at, value in enumerate(node.values) for t in given(passed[:at], value)]
        elif isinstance(node, ast.IfExp):
            found = self.failures(node.test) + given([node.test], node.body)
            found += given([syntax.negation(node.test)], node.orelse)
        else:
            found = [test for child in ast.iter_child_nodes(node) for test in self.failures(child)]
        if isinstance(node, ast.Subscript) and _is_element(node):
            if node in self.unchecked or self.options.boundscheck:
                for axis, part in enumerate(syntax.indices(node)):
                    length, at = (
                        integers.extent(node.value, axis).node(),
                        syntax.converted(part, INT64),
                    )
                    found.append(expression("(at < -n) | (at >= n)", at=at, n=length))
        elif (divisor := _divisor(node)) and may_raise_itself(node, self.options):
            found.append(expression("divisor == 0", divisor=divisor))
        if any(self.is_unforeseeable(part) for test in found for part in ast.walk(test)):
            raise self.refusal("This could raise in a later iteration.", node)
        return [syntax.clone(test) for test in found]

    def is_unforeseeable(self, node: ast.AST) -> bool:
        return may_raise_itself(node, self.options) and not (_is_element(node) or _divisor(node))

    def tried(self, statement: ir.Statement) -> tuple[ir.Block, ir.Statement | None]:
        """A `try` that sets `leaving` if the statement raises, and what is left of it."""
        rest: ir.Statement | None = None
        if isinstance(statement, ir.If):
            passed = syntax.name(self.names.new("passed"), BOOL)
            rest = replace(statement, test=passed)
            statement = ir.assign(passed, expression("bool(test)", test=statement.test))
        node = statement.leaves[0]
        pairs = syntax.pairs(node.targets[0], node.value) if isinstance(node, ast.Assign) else []
        blanks = [
            ir.assign(target, syntax.typed_literal(0, type_))
            for target, value in pairs
            if isinstance(target, ast.Name) and (type_ := type_of(value)) and type_.is_number
            if target.id not in syntax.names_read(node)
        ]
        if not isinstance(node, ast.stmt) or len(blanks) < len(
            {*flow.rebound_names(node)} - syntax.names_read(node)
        ):
            raise self.refusal("This could raise in a later iteration.", node)
        flag = ir.assign(self.leaving, syntax.literal(True)).node
        handler = ast.ExceptHandler(expression("Exception"), None, [flag])
        return (*blanks, ir.Simple(ast.Try([node], [handler], [], []))), rest

    # The work

    def staying(self, block: ir.Block) -> ir.Block:
        """What an iteration does if it does not leave."""
        result: list[ir.Statement] = []
        for statement in block:
            if statement in self.exits:
                break
            dead = [self.is_way_out(inner) for inner in statement.blocks]
            if isinstance(statement, ir.If) and any(dead):
                result += self.staying(() if all(dead) else statement.blocks[dead[0]])
            elif isinstance(statement, ir.Loop) and dead[1]:
                result.append(replace(statement, body=self.staying(statement.body), orelse=()))
            else:
                result.append(ir.map_blocks(statement, self.staying))
        return tuple(result)

    def is_way_out(self, block: ir.Block) -> bool:
        ends = {statement.leaves[0] for statement in self.exits}
        return (
            flow.always_exits(block) and set(flow.jumps(block)) <= ends and block[-1] in self.exits
        )

    def work(self) -> ir.Block:
        """Less what only served to decide on leaving, or is done anew in the rest of the loop."""
        function, loop = self.nest.function, self.loop
        body = self.staying(loop.body)
        steady = next(at for at, s in enumerate(loop.body) if any(flow.jumps([s])))
        live = flow.live_after(function, loop) | flow.upward_exposed(loop.orelse)
        live |= syntax.names_read(*(statement.leaves[0] for statement in self.exits))
        needed = live - flow.assigned_first(loop.body[:steady]) | flow.loop_carried(loop)
        probed = {leaf for statement in self.kept for leaf in statement.leaves}
        writing = {x for a in self.nest.effects.accesses if a.writes for x in a.statement.leaves}
        roots = [
            statement
            for statement in ir.walk(body)
            if any(
                leaf in writing or leaf not in probed and may_raise(leaf, self.options)
                for leaf in statement.leaves
            )
        ]
        return slicing.extract(
            body, slicing.backward_slice(body, needed - {loop.variable}, roots), bare=False
        )


def _has_tested(block: list[ir.Statement], test: ast.expr) -> bool:
    """Does the block end by leaving if this holds?"""
    last = block[-1] if block else None
    leaves = isinstance(last, ir.If) and flow.always_exits(last.body) and not last.orelse
    return leaves and syntax.same(block[-1].leaves[0], test)


def _is_element(node: ast.AST) -> bool:
    if not isinstance(node, ast.Subscript) or not (owner := type_of(node.value)):
        return False
    return owner.kind == "array" and all(map(integers.is_integer, syntax.indices(node)))


def _divisor(node: ast.AST) -> ast.expr | None:
    """If it is a division of real numbers."""
    if not isinstance(node, ast.BinOp | ast.AugAssign):
        return None
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
    real = all((t := type_of(side)) and t.is_number and t.kind != "complex" for side in sides)
    return sides[1] if real and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod) else None
