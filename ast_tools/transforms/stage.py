"""The `stage` step, and its simple case: elements that stay the same throughout an iteration."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, ranges, scalars, updates
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, TRUE, Affine, Condition, at_most, every, less
from ast_tools.analysis.dependences import Nest
from ast_tools.analysis.views import Base
from ast_tools.errors import UnsupportedError
from ast_tools.facts import INT64, Type
from ast_tools.syntax import type_of
from ast_tools.transforms import guarding, prepare
from ast_tools.transforms.buffers import Buffer, redirected, when_touched
from ast_tools.transforms.names import Names, find
from ast_tools.transforms.spelling import spelt


@dataclass(frozen=True)
class Stage:
    """Keep what one iteration touches of an array in variables, or else in a packed buffer.

    for j in range(n):                  for j in range(n):
        for k in range(8):       ->         c_j = c[j]
            c[j] += a[k, j]                 for k in range(8):
                                                c_j += a[k, j]
                                            c[j] = c_j
    """

    array: str
    at: str

    def __str__(self) -> str:
        return spelt("stage", self.array, at=self.at)

    def apply(self, function: ir.Function) -> ir.Function:
        named = find(function, self.at, self)
        using = [loop for loop in named if self.array in flow.read(loop.body)]
        if not using:
            raise UnsupportedError(
                f"{self} found no use of `{self.array}` in loop `{self.at}`",
                named[0].span,
                remedy="Name the array as the loop's body spells it.",
            )
        for found in using:
            function = guarding.guarded(function, [found])
            loop = prepare.counted_loop(found, _summary(self.array, found))
            marked = replace(loop, staged=tuple(dict.fromkeys((*loop.staged, self.array))))
            function = function.replacing([loop], [marked])
        return function


def _summary(array: str, loop: ir.For) -> str:
    return f"stage cannot hold `{array}` for an iteration of loop `{loop.name}`"


def expanded(function: ir.Function, loop: ir.Loop) -> ir.Function:
    """Carry out the first of a loop's requests."""
    rest = replace(loop, staged=loop.staged[1:])
    function = function.replacing([loop], [rest])
    return staged(function, loop.body, loop.staged[0], rest)


def staged(
    function: ir.Function, block: Sequence[ir.Statement], array: str, loop: ir.Loop
) -> ir.Function:
    """Stage an array for the duration of some adjacent statements."""
    summary, nest = _summary(array, loop), Nest(function, block)
    nest.understand(summary)
    nest.unsynchronised(summary)
    base = _usable(nest, array, loop, summary)
    accesses = nest.by_base[base]
    if any(access.writes for access in accesses):
        scalars.forbid_jumps(replace(loop, body=tuple(block)), summary)
        for statement in block:
            prepare.require_unmapped(statement, summary)

    def involved(first: Access, second: Access) -> Condition:
        return TRUE if base in (first.base, second.base) else FALSE

    guards = nest.alias_guards(involved, apart=[base])
    names = Names.at(function, *block)
    holder: _Registers | Buffer
    if any(place.value.varies for access in accesses for place in access.index):
        holder = Buffer(nest, base, names, summary)
        function = replace(function, private=function.private | {holder.buffer.id})
    else:
        holder = _Registers(nest, base, names, summary)
    function = guarding.guarded(function, block, guards + holder.guards)
    return function.replacing(block, holder.statements).noting(loop, "step", holder.description)


def _usable(nest: Nest, array: str, loop: ir.Loop, summary: str) -> Base:
    base = next((base for base in nest.by_base if base.name == array), None)
    fact = base.fact if base and array not in flow.assigned(nest.block) else None
    if not base or not fact or fact.kind != "array" or not fact.element.is_number or fact.packed:
        cause = f"`{array}` is not a plain array of numbers that the loop reads or writes."
        raise UnsupportedError(
            summary, loop.span, cause, "Stage an array that is made before the loop."
        )
    for access in nest.by_base[base]:
        known = all(
            ranges.is_computable(ranges.extreme(c.value, access.levels, True)) for c in access.index
        )
        if not access.direct or not known or nest.function.options.boundscheck:
            raise UnsupportedError(
                summary,
                syntax.span_of(access.node),
                "Which element this touches, or whether it exists, is not known beforehand.",
                f"Index `{array}` with sums of loop indices, one for each axis, and leave boundscheck off.",
            )
    return base


class _Registers:
    def __init__(self, nest: Nest, base: Base, names: Names, summary: str) -> None:
        assert base.node is not None and base.fact is not None
        self.nest, self.array, self.fact, self.names = nest, base.node, base.fact.element, names
        self.summary = summary
        groups: dict[tuple[Affine, ...], list[Access]] = {}
        for access in nest.by_base[base]:
            groups.setdefault(tuple(place.value for place in access.index), []).append(access)

        def distinct(first: Access, second: Access) -> Condition:
            return (
                FALSE if [c.value for c in first.index] == [c.value for c in second.index] else TRUE
            )

        verdict = nest.check_pairs(distinct, nest.pairs(base, base))
        if verdict.conflict:
            raise verdict.conflict.error(summary, "Spell the same element the same way each time.")
        self.guards = verdict.guards
        self.loads: list[ir.Statement] = []
        self.stores: list[ir.Statement] = []
        self.flags: dict[ir.Statement, list[ir.Statement]] = {}
        values = {
            id(access.node): variable
            for index, accesses in groups.items()
            for variable in [self.hold(base, index, accesses)]
            for access in accesses
        }
        body = nest.block
        for statement, flags in self.flags.items():
            body = ir.replaced(body, [statement], (*flags, statement))
        body = ir.transform(
            redirected(body, values), lambda s: [self.rounded(s, {v.id for v in values.values()})]
        )
        self.statements = (*self.loads, *body, *self.stores)
        self.description = (
            f"`{base.name}` is held in {len(groups)} register{'s' * (len(groups) > 1)}"
        )

    def hold(self, base: Base, index: tuple[Affine, ...], accesses: list[Access]) -> ast.Name:
        place = syntax.noted(
            syntax.element(self.array, *(value.node() for value in index)), fact=self.fact
        )
        spelling = "".join(sorted(syntax.variables(place.slice), key=syntax.key(place.slice).find))
        variable = syntax.name(self.names.new(f"{base.name}_{spelling or 'item'}"), self.fact)
        load, store = ir.assign(variable, place), ir.assign(place, variable)
        touched = when_touched(self.nest, accesses)
        if touched is None:  # It may never be touched, and so need not exist.
            sizes = map(base.extent, range(base.rank))
            touched = every(
                at_most(-n, at) & less(at, n) for at, n in zip(index, sizes, strict=True)
            )
        zero = ir.assign(variable, syntax.typed_literal(0, self.fact))
        self.loads.append(load if touched == TRUE else ir.If(touched.node(), (load,), (zero,)))
        writes = [access for access in accesses if access.writes]
        written = when_touched(self.nest, writes) if writes else FALSE
        if written is None:  # Writing back an unchanged value could undo another thread's work.
            flag = self.names.new(f"{variable.id}_set")
            self.loads.append(ir.assign(flag, syntax.literal(False)))
            for access in writes:
                self.flags.setdefault(access.statement, []).append(
                    ir.assign(flag, syntax.literal(True))
                )
            self.stores.append(ir.If(syntax.name(flag, syntax.BOOL), (store,)))
        elif written != FALSE:
            self.stores.append(store if written == TRUE else ir.If(written.node(), (store,)))
        return variable

    def rounded(self, statement: ir.Statement, held: set[str]) -> ir.Statement:
        """Convert what is assigned, as storing it in the array would."""
        stored = {name for leaf in statement.leaves for name in syntax.binds(leaf)} & held
        node = statement.node if isinstance(statement, ir.Simple) else None
        if not stored:
            return statement
        if isinstance(node, ast.AugAssign):
            operand = type_of(node.value)
            closed = (
                self.fact.kind in ("float", "complex")
                or self.fact == INT64
                and not isinstance(node.op, ast.Div)
            )
            if operand == self.fact and closed:
                return replace(statement, node=syntax.noted(node, fact=self.fact))  # type: ignore[call-arg]
            value: ast.expr = ast.BinOp(syntax.loaded(node.target), node.op, node.value)
            value = syntax.noted(value, fact=updates.result_kind(self.fact, operand))
            return replace(
                statement, node=ir.assign(node.target, syntax.cast(value, self.fact)).node
            )  # type: ignore[call-arg]
        pairs = updates.assignments((statement,))
        if pairs is None or any(isinstance(target, ast.Tuple) for target, _ in pairs):
            cause = "The element is assigned together with other targets."
            raise UnsupportedError(
                self.summary, syntax.span_of(statement.leaves[0]), cause, "Assign it alone."
            )
        values = [
            _as(value, self.fact) if syntax.key(target) in held else value
            for target, value in pairs
        ]
        new = ir.assign(syntax.group(*(target for target, _ in pairs)), syntax.group(*values))
        return replace(statement, node=new.node)  # type: ignore[call-arg]


def _as(value: ast.expr, fact: Type) -> ast.expr:
    return value if type_of(value) == fact else syntax.cast(value, fact)
