"""Register promotion (scalar replacement) keeps an element with a fixed index in a variable.

for k in range(8):              c_j = c[j]
    c[j] += a[k, j]      ->     for k in range(8):
                                    c_j += a[k, j]
                                c[j] = c_j
"""

from __future__ import annotations

import ast
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.accesses.records import Access
from ast_tools.compiler.analysis.accesses.views import Base
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.ranges.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    at_most,
    every,
    less,
)
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64
from ast_tools.compiler.lowering.buffers.array_packing import replace_accesses, when_touched
from ast_tools.errors import UnsupportedError


class Registers:
    """The promotion of one array. `statements` replace the block, provided that `guards` pass."""

    def __init__(
        self, nest: Nest, base: Base, promoted: list[Access], names: Names, summary: str
    ) -> None:
        assert base.node is not None and base.type is not None
        self.nest, self.array, self.type, self.names = nest, base.node, base.type.element, names
        self.summary = summary
        groups: dict[tuple[Affine, ...], list[Access]] = {}
        for access in promoted:
            groups.setdefault(tuple(place.value for place in access.index), []).append(access)

        def must_be_distinct(first: Access, second: Access) -> Condition:
            indices = [[place.value for place in access.index] for access in (first, second)]
            staged = (first in promoted) + (second in promoted)
            return TRUE if staged == 1 or staged and indices[0] != indices[1] else FALSE

        others = nest.by_base[base]
        pairs = [(one, other) for one in promoted for other in others if one.writes or other.writes]
        verdict = nest.check_pairs(must_be_distinct, pairs)
        if verdict.conflict:
            raise verdict.conflict.error(summary, "Spell the same element the same way each time.")
        self.guards = verdict.guards
        self.loads: list[ir.Statement] = []
        self.stores: list[ir.Statement] = []
        self.flags: dict[ir.Statement, list[ir.Statement]] = {}
        values: dict[ast.AST, ast.Name] = {}
        for index, accesses in groups.items():
            variable = self.promote(base, index, accesses)
            values.update((access.node, variable) for access in accesses)
        body = nest.block
        for statement, flags in self.flags.items():
            body = ir.replace_statements(body, [statement], (*flags, statement))
        variables = {variable.id for variable in values.values()}
        body = ir.transform(
            replace_accesses(body, values), lambda s: [self.insert_casts(s, variables)]
        )
        self.statements = (*_merge_branches(self.loads), *body, *_merge_branches(self.stores))
        plural = "s" if len(groups) > 1 else ""
        self.description = f"`{base.name}` is held in {len(groups)} register{plural}"

    def promote(self, base: Base, index: tuple[Affine, ...], accesses: list[Access]) -> ast.Name:
        """Return a new variable for one element, and record its load and its store."""
        element = syntax.element(self.array, *(value.node() for value in index))
        place = syntax.copy_with(element, type=self.type)
        suffix = "".join(sorted(syntax.names_read(place.slice), key=syntax.key(place.slice).find))
        variable = syntax.name(self.names.new(f"{base.name}_{suffix or 'item'}"), self.type)
        load, store = ir.assign(variable, place), ir.assign(place, variable)
        touched = when_touched(self.nest, accesses)
        if touched is None:  # The block may never touch the element, so test that it exists.
            sizes = map(base.extent, range(base.rank))
            touched = every(
                at_most(-n, at) & less(at, n) for at, n in zip(index, sizes, strict=True)
            )
        zero = ir.assign(variable, syntax.typed_literal(0, self.type))
        self.loads.append(load if touched == TRUE else ir.If(touched.node(), (load,), (zero,)))
        writes = [access for access in accesses if access.writes]
        written = when_touched(self.nest, writes) if writes else FALSE
        if written is None:  # Writing back an unchanged value could undo another thread's work.
            flag = self.names.new(f"{variable.id}_set")
            self.loads.append(ir.assign(flag, syntax.literal(False)))
            for access in writes:
                # `|=` makes the flag a reduction, which vectors and tiles can combine.
                set_flag = syntax.statement("flag |= True", flag=syntax.name(flag, syntax.BOOL))
                set_flag = syntax.copy_with(set_flag, type=syntax.BOOL, value=syntax.literal(True))
                self.flags.setdefault(access.statement, []).append(ir.Simple(set_flag))
            self.stores.append(ir.If(syntax.name(flag, syntax.BOOL), (store,)))
        elif written != FALSE:
            self.stores.append(store if written == TRUE else ir.If(written.node(), (store,)))
        return variable

    def insert_casts(self, statement: ir.Statement, promoted: set[str]) -> ir.Statement:
        """Cast each value assigned to a promoted variable, as a store to the array would."""
        stored = {
            name for leaf in statement.leaves for name in syntax.assigned_names(leaf)
        } & promoted
        if not stored:
            return statement
        simple = statement if isinstance(statement, ir.Simple) else ir.Simple(ast.Pass())
        node = simple.node
        if isinstance(node, ast.AugAssign):
            operand = type_of(node.value)
            stays_int64 = self.type == INT64 and not isinstance(node.op, ast.Div)
            if operand == self.type and (stays_int64 or self.type.kind in ("float", "complex")):
                return replace(simple, node=syntax.copy_with(node, type=self.type))
            value: ast.expr = ast.BinOp(syntax.as_load(node.target), node.op, node.value)
            value = syntax.copy_with(value, type=updates.result_kind(self.type, operand))
            return replace(simple, node=ir.assign(node.target, syntax.cast(value, self.type)).node)
        pairs = updates.assignments((statement,))
        if pairs is None or any(isinstance(target, ast.Tuple) for target, _ in pairs):
            cause = "The element is assigned together with other targets."
            span = syntax.span_of(statement.leaves[0])
            raise UnsupportedError(self.summary, span, cause, "Assign it alone.")
        values = [
            syntax.convert(value, self.type) if syntax.key(target) in promoted else value
            for target, value in pairs
        ]
        new = ir.assign(syntax.group(*(target for target, _ in pairs)), syntax.group(*values))
        return replace(simple, node=new.node)


def _merge_branches(statements: list[ir.Statement]) -> list[ir.Statement]:
    """Merge adjacent branches that have the same test, which none of them can change."""
    merged: list[ir.Statement] = []
    for new in statements:
        old = merged[-1] if merged else None
        if isinstance(old, ir.If) and isinstance(new, ir.If) and syntax.is_same(old.test, new.test):
            merged[-1] = replace(old, body=old.body + new.body, orelse=old.orelse + new.orelse)
        else:
            merged.append(new)
    return merged
