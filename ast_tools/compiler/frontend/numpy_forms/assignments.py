"""`Assigner` translates assignments, to variables and into arrays."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.frontend.numpy_forms import frames, shapes, subscripts
from ast_tools.compiler.frontend.numpy_forms.calls import Caller
from ast_tools.compiler.frontend.numpy_forms.frames import State
from ast_tools.compiler.frontend.numpy_forms.operands import (
    Operand,
    blur,
    constant,
    forget_lengths,
    is_opaque,
    item_of,
    pack,
)
from ast_tools.compiler.ir import syntax


class Assigner(Caller):
    def target(self, node: ast.expr, value: State) -> ast.expr:
        """Record that variables get this value, and return their versions."""
        if isinstance(node, ast.Name):
            sample = value.sample if value.is_constant else blur(value.sample, keeps_ones=True)
            if type(sample) is list and self.frame.keeps_length(node.id):
                sample = [*map(forget_lengths, sample)]
            else:
                sample = forget_lengths(sample)
            if self.frame.kind != "template":
                self.masks = {}
            self.frame.states[node.id] = State(sample, value.is_constant)
            return syntax.as_store(self.frame.variable(node.id, sample, self.names).node)
        if not isinstance(node, ast.Tuple | ast.List):
            return self.rename(node)
        is_fixed = type(value.sample) in (tuple, list) and len(value.sample) == len(node.elts)
        samples = value.sample if is_fixed else [item_of(value.sample)] * len(node.elts)
        states = (State(sample, value.is_constant) for sample in samples)
        return ast.Tuple([*map(self.target, node.elts, states)], ast.Store())

    def assign(self, target: ast.expr, value: Operand) -> None:
        if isinstance(target, ast.Subscript):
            value, owner, index = self.values([target.value, target.slice], [value])
            self.store(target, *(subscripts.select(self, x) for x in (owner, index)), value)  # type: ignore[call-arg]
            return
        value = subscripts.select(self, value)
        state = State(value.sample, value.is_constant)
        if isinstance(target, ast.Attribute) and target.attr == "shape":
            self.set_shape(target.value, value)
        elif isinstance(target, ast.Tuple | ast.List) and ast.Starred in map(type, target.elts):
            self.assign_starred(target.elts, value)
        elif isinstance(target, ast.Tuple | ast.List) and (parts := self.split(target, value)):
            for item, part in zip(target.elts, parts, strict=True):
                self.assign(item, part)
        elif (
            isinstance(target, ast.Name) and state.is_constant and not frames.is_data(state.sample)
        ):
            self.frame.states[target.id] = state
        else:
            self.emit(ir.assign(self.target(target, state), value.node))

    def assign_starred(self, targets: list[Any], value: Operand) -> None:
        """Translate `a, *rest = items`, where `rest` becomes a tuple."""
        if not isinstance(value.sample, tuple):
            raise self.refuse("Only a tuple can be unpacked with a star.", "Take a slice.")
        items = [*map(self.snapshot, self.name(value).items or ())]
        at = [*map(type, targets)].index(ast.Starred)
        end = len(items) - len(targets[at + 1 :])
        for target, item in zip(
            targets, [*items[:at], pack(*items[at:end]), *items[end:]], strict=True
        ):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def split(self, target: ast.Tuple | ast.List, value: Operand) -> list[Operand] | None:
        """Return the items, if they can be assigned one by one for the array pass to see."""
        if value.parts is None or len(value.parts) != len(target.elts):
            return None
        if not all(isinstance(item, ast.Name) for item in target.elts):
            return [*map(self.snapshot, value.parts)]
        assigned = set(syntax.assigned_names(target))
        versions = {
            version for (name, _), version in self.frame.versions.items() if name in assigned
        }
        return None if versions & syntax.names_read(value.node) else list(value.parts)

    def set_shape(self, owner: ast.expr, shape: Operand) -> None:
        """Translate `a.shape = ...` as a rebinding, which no other name for the array would see."""
        pairs = (
            pair
            for node in ir.nodes(self.frame.body)
            if isinstance(node, ast.Assign)
            for pair in syntax.pair_targets(node.targets[0], node.value)
        )
        name = syntax.key(owner)
        sources = (
            (
                a,
                b.args[0]
                if "asarray(" in syntax.key(b) and isinstance(b, ast.Call) and b.args
                else b,
            )
            for a, b in pairs
        )
        copies = [{syntax.key(a), b.id} for a, b in sources if isinstance(b, ast.Name)]
        if name in self.frame.parameters or any(name in pair for pair in copies):
            cause = "It changes the shape of an array that has another name too."
            raise self.refuse(cause, f"Write `{name} = {name}.reshape(...)`.")
        self.assign(owner, shapes.reshape(self, self.operand(owner), shape))

    def store(self, target: ast.Subscript, owner: Operand, index: Operand, value: Operand) -> None:
        parts = []
        if owner.is_array:
            parts = subscripts.parse(self, index if index.parts else self.name_tuple(index))
            value = self.array(value) if isinstance(value.sample, list | tuple) else value
        if subscripts.is_advanced(parts):
            subscripts.write(self, owner, parts, value)
        else:
            place = syntax.copy_with(target, value=owner.node, slice=index.node)
            self.emit(_as_update(place, subscripts.select(self, value)))
        self.stores += self.frame.kind != "template"

    def update(self, node: ast.AugAssign) -> None:
        """Translate `a += b`. For arrays that is `a[...] = a + b`, since they may overlap."""
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, index = self.name(self.operand(target.value)), self.operand(target.slice)
            if any(isinstance(x, ast.Call) for x in syntax.walk(index.node)):
                index = self.name(index, "index")
            old = self.index(target, owner, index)
        else:
            owner, index = self.operand(syntax.as_load(target)), constant(...)
            old = owner
        place, (old, value) = old.node, self.values([node.value], [old])
        if not (old.is_numeric or isinstance(old.sample, tuple)) or is_opaque(value.sample):
            if isinstance(old.sample, list):
                self.resize(target, old.sample, [])
            given = subscripts.select(self, value).node
            changed = syntax.copy_with(node, target=syntax.as_store(place), value=given)
            self.emit(ir.Simple(changed))
            return
        new = self.operate(ast.BinOp(old.node, node.op, value.node), [old, value])
        if old.is_array:
            np.copyto(old.sample.copy(), np.ones((), new.dtype))  # This raises as NumPy would.
            if not owner.is_array:  # The array is an item of a list or of a tuple.
                owner, index = self.name(old), constant(...)
        if old.is_array or isinstance(target, ast.Subscript):
            self.store(ast.Subscript(owner.node, index.node, ast.Store()), owner, index, new)
        else:
            new = subscripts.select(self, new)
            self.emit(_as_update(self.target(target, State(new.sample)), new))


def _as_update(target: ast.expr, value: Operand) -> ir.Statement:
    """Return `target = value`, as `target += rest` if it updates a number in that way."""
    node = value.node
    if value.is_numeric and not value.is_array and isinstance(node, ast.BinOp):
        if syntax.is_same(node.left, target):
            return ir.Simple(ast.AugAssign(syntax.as_store(target), node.op, node.right))  # type: ignore[arg-type]
    return ir.assign(target, node)
