"""`Walker` translates branches and loops, and converts variables where their paths meet."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.frontend.numpy_forms import frames, inlining
from ast_tools.compiler.frontend.numpy_forms.assignments import Assigner
from ast_tools.compiler.frontend.numpy_forms.expressions import AlwaysRaises
from ast_tools.compiler.frontend.numpy_forms.frames import Conflict, State, States
from ast_tools.compiler.frontend.numpy_forms.operands import (
    Operand,
    blur,
    is_mixed,
    item_of,
    type_of,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.normalize.arrays.forwarding import ReadsElements

_MOST_COPIES = 9  # of the body of a loop over a tuple


class Walker(Assigner):
    header: States  # the states at the start of each iteration of the innermost loop
    returning: list[States]  # the states on each path that leaves that iteration

    @abstractmethod
    def run(self, block: Sequence[ir.Statement]) -> bool:
        """Translate a block. Return False if it ends in a jump, and so no later statement runs."""

    def convert_states(self, wanted: States) -> None:
        """Move each variable to the version that it has where this path meets another."""
        for name, state in self.frame.states.items():
            goal = wanted.get(name, state).sample
            if not isinstance(goal, Conflict) and type_of(goal) != type_of(state.sample):
                value = self.convert(self.read(name), goal)
                self.emit(ir.assign(self.frame.variable(name, goal, self.names).node, value.node))

    def branch(self, statement: ir.If) -> bool:
        test, frame = self.operand(statement.test), self.frame
        if test.is_constant:
            return self.run(statement.body if test.sample else statement.orelse)
        before, blocks, ends = frame.states, [], []
        for block in statement.blocks:
            frame.states = dict(before)
            new, goes_on = self.capture(partial(self.run, block))
            blocks.append(new)
            if goes_on:
                ends.append((new, frame.states))
        merged = frames.merge([states for _, states in ends])
        for new, states in ends:
            frame.states = states
            new += self.capture(partial(self.convert_states, merged))[0]
        frame.states = merged
        self.emit(ir.If(test.node, _at_least_pass(blocks[0]), tuple(blocks[1])))
        return bool(ends)

    def end_iteration(self) -> None:
        self.returning.append(dict(self.frame.states))
        if frames.are_same(frames.merge([self.header, self.frame.states]), self.header):
            self.convert_states(self.header)

    def repeat(self, loop: ir.For | ir.While, may_peel: bool = True) -> bool:
        """Translate the body again until the states at the loop's header no longer change."""
        frame, start = self.frame, len(self.block)
        new, items = self.translate_header(loop)
        if isinstance(loop, ir.ForEach) and items and self.needs_copies(loop, items):
            return self.write_out(loop, items)
        entry, outer = frame.states, (self.header, self.returning)
        constants = (
            name for name in flow.assigned([loop]) & entry.keys() if entry[name].is_constant
        )
        header = entry | {
            name: State(blur(entry[name].sample, True))
            for name in constants
            if frames.is_data(entry[name].sample)
        }
        taken, versions = set(self.names.taken), dict(frame.versions)
        while True:
            frame.states, self.header, self.returning = dict(header), header, []
            body, head = self.capture(partial(self.iterate, loop, items))
            merged = frames.merge([header, *self.returning])
            frame.states, (self.header, self.returning) = entry, outer
            if frames.are_same(merged, header):
                break
            header, self.names.taken, frame.versions = merged, set(taken), dict(versions)
            conflicts = {name for name, x in merged.items() if isinstance(x.sample, Conflict)}
            if may_peel and conflicts and (peeled := inlining.peel(loop, frame.body, conflicts)):
                del self.block[start:]
                return self.run(peeled[0]) and self.repeat(peeled[1], may_peel=False)
        self.convert_states(header)
        frame.states = dict(header)
        orelse, goes_on = self.capture(partial(self.run, loop.orelse))
        merged = frames.merge([header, frame.states] if goes_on else [header])
        if any(type_of(merged[name].sample) != type_of(x.sample) for name, x in header.items()):
            raise self.refuse(
                "Its `else` changes a variable's type.", "Use another variable there."
            )
        frame.states = merged
        changes: dict[str, Any] = {"body": _at_least_pass(body), "orelse": tuple(orelse)}
        if isinstance(loop, ir.While):
            changes["test"] = head or syntax.literal(True)
        else:
            changes |= {"target": head, "span": loop.span or self.span}
        self.emit(replace(new, **changes, comments=(), trailing=""))
        return True

    def translate_header(self, loop: ir.For | ir.While) -> tuple[ir.Statement, Operand | None]:
        """Return the loop with its bounds translated, and what it iterates over, if not a range."""
        if isinstance(loop, ir.Loop):
            start, stop, step = (x.node for x in self.values(loop.bounds))
            return replace(loop, start=start, stop=stop, step=step), None
        if isinstance(loop, ir.ForEach):
            items = self.operand(loop.iterable)
            return ir.with_iterable(loop, items.node), items
        return loop, None

    def needs_copies(self, loop: ir.ForEach, items: Operand) -> bool:
        """Whether each item of a tuple needs its own body, as a constant or for its own type."""
        parts = items.items if items.parts or isinstance(items.sample, tuple) else None
        if not parts or len(parts) > _MOST_COPIES or loop.orelse:
            return False
        if any(not isinstance(jump, ast.Return) for jump in flow.jumps(loop.body)):
            return False
        if all(part.is_constant for part in parts) and not ir.loops([loop])[2:]:
            return True
        # Numba cannot iterate over arrays that differ even in their layout.
        return is_mixed(items) or bool(items.parts) and not all(x.is_weak for x in parts)

    def write_out(self, loop: ir.ForEach, items: Operand) -> bool:
        for item in [*map(self.snapshot, (items if items.parts else self.name(items)).items or ())]:
            self.assign(loop.target, item)
            if not self.run(loop.body):
                return False
        return True

    def iterate(self, loop: ir.For | ir.While, items: Operand | None) -> ast.expr:
        """Translate one iteration, and return the loop's target or its test."""
        if isinstance(loop, ir.For):
            item = item_of(items.sample) if items else 2
            head = self.target(loop.target, State(item))  # type: ignore[attr-defined]
            if self.frame.kind == "template" and loop.trailing:
                head = syntax.with_mark(head, ReadsElements())
        else:
            head = self.operand(loop.test).node
        if self.block:  # The test needs statements, so it moves into the body.
            if loop.orelse:
                raise self.refuse("Its loop has an `else`.", "Test it in the loop's body.")
            self.emit(ir.If(syntax.negate(head), (ir.Simple(ast.Break()),)))
            head = syntax.literal(True)
        with suppress(AlwaysRaises):
            if self.run(loop.body):
                self.end_iteration()
        return head


def _at_least_pass(block: Sequence[ir.Statement]) -> ir.Block:
    return tuple(block) or (ir.Simple(ast.Pass()),)
