"""A dry run is a backward slice of a loop that finds out beforehand whether the loop will raise.

for i in range(m):                          def product_fails(d, m, n):
    for k in range(n):                          if 0 < m:
        c[i] += a[i, k] / d[k]      ->              for k in range(n):
                                                        if d[k] == 0:
                                                            return True
                                                return False

The slice keeps the loop's order and stops at the first failure, so it reads only what the loop
would.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow, slicing
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.cost.work import count_operations
from ast_tools.compiler.analysis.dependences import aliases
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects.raising import is_arithmetic
from ast_tools.compiler.analysis.failures import Failure, divisor_of
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import expression
from ast_tools.compiler.ir.types import BOOL

_MAX_SHARE = 1 / 3  # the largest dry run, as a fraction of the loop's own operations


class CannotPredict(Exception):
    """No dry run can predict the failure, or one would take too long."""


def build_dry_run(
    nest: Nest, loop: ir.For, watched: Collection[ast.AST], failures: Collection[Failure]
) -> tuple[ir.Block, list[ir.Guard]]:
    """Build a body that returns True if a `watched` node would fail, and the guards that it needs.

    A subscript fails if it is out of bounds. `failures` lists all the places that may raise.
    """
    slicer = _Slicer(loop, {*watched}, {failure.node for failure in failures})
    body = slicer.build()
    if count_operations(body) > _MAX_SHARE * count_operations((loop,)):
        raise CannotPredict
    nodes = set(ir.nodes(body))
    read = {access.base for access in nest.effects.accesses if _is_read_in(access, nodes)}
    written = {access.base for access in nest.effects.accesses if access.writes}
    if read & written or not all(base.node and base.type for base in read):
        raise CannotPredict
    guards = [
        replace(aliases.overlap_guard(one, other, False), silent=True)
        for one in sorted(written, key=lambda base: base.name)
        for other in sorted(read, key=lambda base: base.name)
        if one.node and one.type and aliases.may_overlap(nest.function, one, other)
    ]
    return ir.clone((*body, ir.from_template("return False"))), guards


def _is_read_in(access: Access, nodes: Collection[ast.AST]) -> bool:
    return not access.writes and access.node in nodes


class _Slicer:
    def __init__(self, loop: ir.For, watched: set[ast.AST], raising: set[ast.AST]) -> None:
        self.loop, self.watched, self.raising = loop, watched, raising
        self.tested: set[ast.AST] = set()
        self.read: set[str] = set()  # the variables that the slice needs

    def build(self) -> ir.Block:
        """Build the slice. Any failure in the statements that it keeps must be tested for too."""
        every = list(ir.walk_rewritable([self.loop]))
        while True:
            tests = {s: test for s in every if (test := self.test_of(s)) is not None}
            kept = self.find_needed(every, tests)
            run = {node for s in kept for leaf in s.leaves for node in syntax.walk(leaf)}
            run |= {node for test in tests.values() for node in syntax.walk(test)}
            if run & self.raising <= self.watched:
                break
            self.watched |= run & self.raising
        calls = (syntax.bound_to(node.func) for node in run if isinstance(node, ast.Call))
        is_plain = all(slicing.is_sliceable(s) or isinstance(s, ir.Guarded) for s in kept)
        if not is_plain or not all(map(is_arithmetic, calls)) or any(map(_is_store, run)):
            raise CannotPredict
        if not self.tested.issuperset(self.watched):
            raise CannotPredict
        return self.slice_block((self.loop,), kept, tests)

    def find_needed(
        self, every: list[ir.Statement], tests: Mapping[ir.Statement, ast.expr]
    ) -> set[ir.Statement]:
        """Return the statements that decide whether the tests are reached, or what they read."""
        jumps = {s for s in every if isinstance(s, ir.Simple) and any(flow.jumps([s]))}
        kept: set[ir.Statement] = {*jumps}
        variables = syntax.names_read(*tests.values())
        while True:
            more = {s for s in every if any(variables & {*flow.rebound_names(x)} for x in s.leaves)}
            inner = {*kept, *tests}
            more |= {s for s in every if any(x in inner for block in s.blocks for x in block)}
            if more <= kept:
                self.read = variables
                return kept
            kept |= more
            variables |= syntax.names_read(*(x for s in kept - jumps for x in s.leaves))

    def test_of(self, statement: ir.Statement) -> ast.expr | None:
        """Return a test, to run just before the statement, of whether its own nodes will fail."""
        if isinstance(statement, ir.Guarded):  # The fallback is not part of the dry run.
            self.tested.update(ir.nodes(statement.original))
            return _any([guard.fails for guard in statement.guards])
        test = _any(list(filter(None, map(self.failure_test, statement.leaves))))
        if test is not None and isinstance(statement, ir.While):
            raise CannotPredict
        return test

    def failure_test(self, node: ast.AST) -> ast.expr | None:
        """Return a test for the node. Operands are tested first, and only if they are evaluated."""
        if isinstance(node, ast.Raise) and node in self.watched:
            self.tested.update(syntax.walk(node))
            return syntax.literal(True)
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return _any(list(self.conditional_tests(node)))
        is_chain = isinstance(node, ast.Compare) and len(node.ops) > 1
        if is_chain or isinstance(node, syntax.COMPREHENSIONS + syntax.FUNCTIONS):
            return None
        tests = list(filter(None, map(self.failure_test, syntax.children(node))))
        if node in self.watched and (own := _own_test(node)) is not None:
            self.tested.add(node)
            tests.append(own)
        return _any(tests)

    def conditional_tests(self, node: ast.IfExp | ast.BoolOp) -> Iterator[ast.expr]:
        if isinstance(node, ast.IfExp):
            parts = [(node.test, []), (node.body, [node.test])]
            parts.append((node.orelse, [syntax.negate(node.test)]))
        else:
            going = [x if type(node.op) is ast.And else syntax.negate(x) for x in node.values]
            parts = [(value, going[:at]) for at, value in enumerate(node.values)]
        for part, reached in parts:
            if (test := self.failure_test(part)) is not None:
                yield syntax.bool_op(ast.And(), [*reached, test])

    def slice_block(
        self, block: ir.Block, kept: set[ir.Statement], tests: Mapping[ir.Statement, ast.expr]
    ) -> ir.Block:
        result: list[ir.Statement] = []
        for statement in block:
            if (test := tests.get(statement)) is not None:
                failed = ir.from_template("return True")
                result.append(failed if isinstance(test, ast.Constant) else ir.If(test, (failed,)))
            if statement not in kept:
                continue
            if isinstance(statement, ir.Guarded):
                result += self.slice_block(statement.body, kept, tests)
            elif isinstance(statement.leaves[0], ast.Return):
                result.append(ir.from_template("return False"))
            else:
                new = ir.map_blocks(statement, lambda inner: self.slice_block(inner, kept, tests))
                new = replace(new, comments=(), trailing="")
                result.append(_run_once_if_alike(new, self.read))
        return tuple(result)


def _own_test(node: ast.AST) -> ast.expr | None:
    if (divisor := divisor_of(node)) is not None:
        return expression("a == 0", a=divisor)
    if isinstance(node, ast.Assert):
        return syntax.negate(node.test)
    if not isinstance(node, ast.Subscript) or not (owner := syntax.type_of(node.value)):
        return None
    places = [(x, syntax.type_of(x)) for x in syntax.indices(node)]
    is_plain = all(type_ and type_.is_integer and type_.name != "uint64" for _, type_ in places)
    if not is_plain or owner.kind not in ("array", "list", "tuple"):
        return None
    tests = []
    for axis, (place, _) in enumerate(places):
        length = expression("a.shape[n]" if axis else "len(a)", a=node.value, n=axis)
        tests.append(expression("not -n <= at < n", n=length, at=place))
    return _any(tests)


def _any(tests: list[ast.expr]) -> ast.expr | None:
    if len(tests) > 1:
        return syntax.copy_with(syntax.bool_op(ast.Or(), tests), type=BOOL)
    return next(iter(tests), None)


def _is_store(node: ast.AST) -> bool:
    is_place = isinstance(node, ast.Subscript | ast.Attribute)
    return is_place and isinstance(node.ctx, ast.Store) or flow.is_in_place(node)  # type: ignore[attr-defined]


def _run_once_if_alike(statement: ir.Statement, read: Collection[str]) -> ir.Statement:
    """Replace a loop whose iterations all do the same by its first iteration."""
    if not isinstance(statement, ir.Loop):
        return statement
    loop = replace(statement, labels=(), aliases=(), prange=False, unrolled=None)
    leaves = any(not isinstance(jump, ast.Return) for jump in flow.jumps(loop.body))
    differs = loop.variable in read or flow.loop_carried(loop) or loop.orelse
    if leaves or differs or not loop.stride:
        return loop
    runs = expression("a < b" if loop.stride > 0 else "a > b", a=loop.start, b=loop.stop)
    return ir.If(runs, loop.body, line=loop.line)
