"""`Variables` maps the variables of the loop, and of each inlined call, to flat variables.

A tuple or a complex number gets one flat variable for each real part. An array gets none: its
variable is bound to a view.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.effects import objects
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.syntax import type_of
from ast_tools.compiler.ir.types import INT64, Type, is_real, part_types
from ast_tools.compiler.normalize.flattening import complex_numbers
from ast_tools.compiler.normalize.flattening.arrays import Arrays
from ast_tools.compiler.normalize.flattening.values import (
    Parts,
    Value,
    View,
    constant_of,
)

Path = tuple[str, ...]  # a variable's name, and then the names of members


@dataclass
class Frame:
    """The loop's own body, or one call of a helper."""

    function: ir.Function
    own: set[str]  # the variables that belong to it; any other comes from outside the loop
    merged: set[str]  # those whose value at some point depends on the path taken
    is_call: bool = False
    is_expression: bool = False  # It stands for one expression on whole arrays.
    flat: dict[Path, str] = field(default_factory=dict)

    @staticmethod
    def of(function: ir.Function, body: ir.Block, is_call: bool, *live_out: str) -> Frame:
        own = flow.assigned(body) | {*(function.parameters if is_call else ())}
        return Frame(function, own, _find_merged(body, live_out), is_call)


def _find_merged(body: ir.Block, live_out: tuple[str, ...]) -> set[str]:
    """Return the variables that need a phi function, and any that is assigned one of those."""
    after, merged = flow.liveness(body, live_out).after, set[str]()
    copies: list[tuple[ast.expr, ast.expr]] = []
    for statement in ir.walk_rewritable(body):
        if isinstance(statement, ir.For | ir.While):
            merged |= flow.loop_carried(statement)
        if isinstance(statement, ir.For | ir.While | ir.If):
            merged |= flow.assigned([statement]) & after[statement]
        elif isinstance(node := getattr(statement, "node", None), ast.Assign):
            copies += syntax.pair_targets(node.targets[0], node.value)
    names = [(a.id, b.id) for a, b in copies if isinstance(a, ast.Name) and isinstance(b, ast.Name)]
    # In `old = y; y = step(y)`, `old` must keep the contents that `y` loses.
    return merged | {target for target, source in names if source in merged}


def member_names(type_: Type) -> tuple[str, ...]:
    if type_.kind == "complex":
        return "real", "imag"
    return objects.namedtuple_fields(type_) or tuple(map(str, range(len(type_.items))))


class Variables(Arrays):
    def __init__(
        self, function: ir.Function, root: ir.Loop, summary: str, assumed: Mapping[str, int]
    ) -> None:
        super().__init__(function, root, summary, assumed)
        self.frame = Frame.of(function, root.body, False)

    def flat_name(self, path: Path) -> str:
        frame = self.frame
        if path not in frame.flat:
            wanted = "_".join(path)
            if not frame.is_call and len(path) == 1:
                frame.flat[path] = wanted
            elif frame.is_call and not frame.is_expression and wanted in self.names.taken:
                frame.flat[path] = self.new_variable(f"{frame.function.node.name}_{wanted}")
            else:
                frame.flat[path] = self.new_variable(wanted)
        return frame.flat[path]

    def declare(self, wanted: str) -> str:
        """Add a variable to the current frame, which is also its own flat variable."""
        self.names.taken |= self.frame.own
        self.frame.own.add(name := self.new_variable(wanted))
        self.frame.flat[name,] = name
        return name

    def complex_type(self, name: str) -> Type | None:
        """Return the complex type of a variable that starts as a real number, as in `z = 0`."""
        types = (self.frame.function.types or {}).get(name, ())
        return next((x for x in types if x.kind == "complex"), None)

    def from_outside(self, node: ast.expr) -> Value:
        """Return the value of an expression that gives the same object wherever it stands."""
        type_ = type_of(node)
        if type_ is None:
            return node
        if type_.kind == "array" and type_.ndim and type_.element.is_number and not type_.packed:
            return self.view_of(node, type_)
        if type_.kind not in ("tuple", "complex"):
            return self.with_assumptions(node) if type_ == INT64 else node
        known, items = syntax.value_of(node), list[Value]()
        for at, (name, item) in enumerate(zip(member_names(type_), part_types(type_), strict=True)):
            member = ast.Attribute(node, name, ast.Load())
            part: ast.expr = syntax.element(node, at) if name.isdigit() else member
            part = syntax.copy_with(part, type=item)
            if known is not syntax.UNBOUND and item.is_immutable and item.kind != "constant":
                value = known[at] if type_.kind == "tuple" else getattr(known, name)
                part = syntax.copy_with(part, constant=value)
                part = syntax.typed_literal(value, item) if is_real(item) else part
            items.append(self.from_outside(part))
        return Parts(type_, tuple(items), node)

    def read(self, node: ast.Name) -> Value:
        type_ = type_of(node)
        if not syntax.is_local(node) or node.id not in self.frame.own:
            return self.from_outside(syntax.as_load(node))
        is_part = is_real(type_) and self.complex_type(node.id) is not None
        is_bound = self.flat_name((node.id,)) in self.state.bound
        return self.read_path(
            node, (node.id, "real") if is_part and not is_bound else (node.id,), type_
        )

    def read_path(self, node: ast.Name, path: Path, type_: Type | None) -> Value:
        name = self.flat_name(path)
        if name in self.state.bound or name in self.homes:
            return self.state.bound.get(name) or self.homes[name]
        if type_ and type_.kind in ("tuple", "complex"):
            members = zip(member_names(type_), part_types(type_), strict=True)
            return Parts(type_, tuple(self.read_path(node, (*path, x), t) for x, t in members))
        if type_ is None or not type_.is_number:
            raise self.refuse(node, f"Which object `{node.id}` holds here is not known.")
        known = self.state.formulas.get(name)
        if known is not None and constant_of(known) is not None:
            return syntax.convert(known, type_)
        return syntax.copy_with(syntax.name(name, type_), source=syntax.info(node).source)

    def convert(self, node: ast.AST, value: Value, type_: Type | None) -> Value:
        """Convert a value as Numba does where it meets values of other types."""
        if type_ is None or isinstance(value, View):
            return value
        if type_.kind == "complex":
            return complex_numbers.convert(value, type_)
        if isinstance(value, Parts) and value.type != type_:
            if type_.kind != "tuple" or len(type_.items) != len(value.items):
                raise self.refuse(node, "This is a tuple on some paths only.")
            items = (
                self.convert(node, x, t) for x, t in zip(value.items, type_.items, strict=True)
            )
            return Parts(type_, tuple(items))
        if isinstance(value, ast.expr) and type_of(value) not in (type_, None):
            if not type_.is_number and type_.kind != "constant":
                raise self.refuse(node, "This is a number on some paths only.")
            return syntax.convert(value, type_) if type_.is_number else value
        return value

    def split(self, target: ast.Name, value: Value) -> Iterator[tuple[str, Value]]:
        """Yield the flat variables that assigning the target assigns, each with its value."""
        if is_real(type_of(target)) and (whole := self.complex_type(target.id)):
            assert isinstance(value, ast.expr)
            value = Parts(whole, (value, syntax.typed_literal(0, part_types(whole)[0])))
        else:
            value = self.convert(target, value, type_of(target))
        pending: list[tuple[Path, Value]] = [((target.id,), value)]
        for path, part in pending:
            if isinstance(part, Parts):
                self.state.bound.pop(self.flat_name(path), None)
                members = zip(member_names(part.type), part.items, strict=True)
                pending += [((*path, name), item) for name, item in members]
            else:
                yield self.flat_name(path), part

    def write(self, pairs: list[tuple[ast.Name, Value]]) -> None:
        """Assign variables all at once, so that no value sees another's assignment."""
        flat = [(target, *part) for target, value in pairs for part in self.split(target, value)]
        numbers = {
            name: x for _, name, x in flat if isinstance(x, ast.expr) and is_real(type_of(x))
        }
        facts = {name: (self.formula_for(x), self.lower_bound(x)) for name, x in numbers.items()}
        names, values = [*numbers], [*numbers.values()]
        if any(names[at] in syntax.names_read(*values[at + 1 :]) for at in range(len(names))):
            targets = (syntax.name(name, type_of(value)) for name, value in numbers.items())
            self.emitted.append(ir.assign(syntax.tuple_of(*targets), syntax.tuple_of(*values)))
        else:
            self.emitted += [ir.assign(name, value) for name, value in numbers.items()]
        for name, value in numbers.items():
            self.learn(name, *facts[name])
            self.state.bound.pop(name, None)
            if type_of(value) == INT64:
                read = syntax.names_read(value)
                known = self.sources.setdefault(name, set())
                known |= read.union(*(self.sources.get(x, ()) for x in read))
        self.write_objects([x for x in flat if x[1] not in numbers])

    def write_objects(self, flat: list[tuple[ast.Name, str, Value]]) -> None:
        overwritten = {self.homes[name].storage for _, name, _ in flat if name in self.homes}
        for at, (target, name, value) in enumerate(flat):
            # In a swap, a value that an earlier copy would overwrite is saved first.
            if at and isinstance(value, View) and value.storage in overwritten:
                saved = self.allocate(target, f"{name}_old", value.shape, value.storage.element)
                self.copy_as_twin(target, value, saved)
                flat[at] = target, name, saved
        for target, name, value in flat:
            if isinstance(value, View) and target.id in self.frame.merged:
                self.assign_home(target, name, value)
            elif isinstance(value, ast.expr) and not self.is_stable(value):
                raise self.refuse(target, f"`{target.id}` is not a number, a tuple or an array.")
            else:
                self.state.bound[name] = value
