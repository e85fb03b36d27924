"""A `Frame` holds the variables of one function, or of one call that is being inlined.

Numba gives a variable one type. So a name that is rebound to another rank or dtype becomes several
variables, its *versions*, and a value is converted from one to another where paths meet.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.frontend.numpy_forms import operands
from ast_tools.compiler.frontend.numpy_forms.operands import Operand
from ast_tools.compiler.ir import syntax

_TAKE_SHAPES = "empty zeros ones full ndarray reshape tile broadcast_to tuple len".split()


class State(NamedTuple):
    """What is known of a variable at one point."""

    sample: Any
    is_constant: bool = False


@dataclass(frozen=True)
class Conflict:
    """The sample of a variable that has unlike values on two paths, and so cannot be read."""

    text: str


States = dict[str, State]


@dataclass
class Frame:
    kind: Literal["kernel", "helper", "template"]
    body: ir.Block
    parent: Frame | None = None  # the frame whose variables a nested function can read
    parameters: Collection[str] = ()
    states: States = field(default_factory=dict)
    arguments: dict[str, Operand] = field(default_factory=dict)  # those that are never rebound
    versions: dict[tuple[str, object], str] = field(default_factory=dict)

    def variable(self, name: str, sample: Any, names: Names) -> Operand:
        """Return the version of a variable that holds values like this one."""
        key = name, operands.type_of(sample)
        if key not in self.versions:
            is_first = self.kind == "kernel" and name not in self.versions.values()
            self.versions[key] = name if is_first else names.new(name)
        return Operand(syntax.name(self.versions[key]), sample)

    def keeps_length(self, name: str) -> bool:
        """Whether a list in this variable is only indexed, or passed to NumPy as a shape."""
        harmless: set[ast.AST] = set()
        for node in ir.nodes(self.body):
            if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
                harmless |= set() if isinstance(node.ctx, ast.Del) else {node.value}
            elif isinstance(node, ast.Assign):
                harmless.update(node.targets)
            elif isinstance(node, ast.Call):
                if syntax.key(node.func).rpartition(".")[2] in _TAKE_SHAPES:
                    harmless.update([*node.args, *(keyword.value for keyword in node.keywords)])
        return harmless.issuperset(x for x in ir.nodes(self.body) if getattr(x, "id", "") == name)


@dataclass(frozen=True, eq=False)
class Helper:
    """A function whose calls are inlined."""

    signature: inspect.Signature
    body: ir.Block
    parent: Frame | None = None


def is_data(value: Any) -> bool:
    """Whether a constant can be kept in a variable, which a module or a function need not be."""
    if isinstance(value, tuple):
        return all(map(is_data, value))
    kinds = int, float, complex, str, range, np.number, np.bool_
    return value is None or isinstance(value, kinds)


def merge(paths: list[States]) -> States:
    """Return the states to which those of all the paths can be converted."""
    merged: States = {}
    for name, state in (item for path in paths for item in path.items()):
        merged[name] = _join(merged[name], state) if name in merged else state
    return merged


def are_same(first: States, second: States) -> bool:
    def describe(value: Any) -> object:
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype
        is_sequence = isinstance(value, tuple | list)
        return type(value), [*map(describe, value)] if is_sequence else repr(value)

    return first.keys() == second.keys() and all(
        state is second[name] or describe(state) == describe(second[name])
        for name, state in first.items()
    )


def _join(first: State, second: State) -> State:
    if first is second or first.is_constant and second.is_constant and repr(first) == repr(second):
        return first
    if conflict := next((x for x in (first, second) if isinstance(x.sample, Conflict)), None):
        return conflict
    if any(state.is_constant and not is_data(state.sample) for state in (first, second)):
        return State(Conflict("a function or a dtype that differs from one path to another"))
    try:
        return State(operands.join(first.sample, second.sample))
    except ValueError:
        one, other = (operands.describe(state.sample) for state in (first, second))
        return State(Conflict(f"{one} on one path, and {other} on another"))
