"""A need is a precondition under which the loops do what the array code does.

Needs are hoisted out of loops where possible, and then become guards.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import extremes, integers
from ast_tools.compiler.analysis.ranges.affine import (
    Affine,
    Condition,
    Symbol,
    alternatives,
    at_most,
)
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL


@dataclass(frozen=True)
class Inequality:
    """The integer `value` is not negative."""

    value: Affine
    reason: str

    @cached_property
    def condition(self) -> Condition:
        return at_most(0, self.value)

    @property
    def variables(self) -> frozenset[str]:
        return self.value.variables

    def rename(self, names: Mapping[str, str]) -> Inequality:
        return replace(self, value=integers.evaluate(_rename(self.value.node(), names)))


@dataclass(frozen=True)
class Disjoint:
    """Two arrays share no memory. With one array, no two of its elements do."""

    names: tuple[str, ...]
    arrays: Sequence[ast.expr]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Disjoint) and {*self.names} == {*other.names}

    def __hash__(self) -> int:
        return hash(frozenset(self.names))

    @staticmethod
    def of(*arrays: ast.expr) -> Disjoint:
        return Disjoint(tuple(map(syntax.key, arrays)), arrays)

    @property
    def variables(self) -> set[str]:
        return syntax.names_read(*self.arrays)

    def rename(self, names: Mapping[str, str]) -> Disjoint:
        return Disjoint.of(*(_rename(array, names) for array in self.arrays))


@dataclass(frozen=True)
class Broadcasts:
    """An operand's `length` is one, or else the `full` length of that axis."""

    length: Affine
    full: Affine

    @property
    def variables(self) -> set[str]:
        return syntax.names_read(self.length.node(), self.full.node())

    def rename(self, names: Mapping[str, str]) -> Broadcasts:
        sizes = (self.length, self.full)
        return Broadcasts(*(integers.evaluate(_rename(size.node(), names)) for size in sizes))


Need = Inequality | Disjoint | Broadcasts


def _rename(node: ast.expr, names: Mapping[str, str]) -> ast.expr:
    return syntax.substitute(node, {old: syntax.name(new) for old, new in names.items()})


def hoist(loop: ir.Statement, level: integers.Level | None, need: Need) -> list[Need] | None:
    """Return needs that, tested before the loop, imply `need` in every iteration, or None."""
    found = [need]
    if isinstance(need, Inequality) and level and need.value.depends_on(level.symbol):
        least = extremes.extreme(need.value, [level], highest=False)
        if least is None or not all(map(_is_likely, alternatives(least, "min"))):
            return None
        found = [replace(need, value=part) for part in alternatives(least, "min")]
    changed, swaps = flow.assigned([loop]), _swaps(loop)
    for known in found:  # The list grows by each need's renamings under the loop's swaps.
        if known.variables & changed - swaps.keys():
            return None
        for swap in (swap for name in sorted(known.variables) for swap in swaps.get(name, ())):
            if (twin := known.rename(swap)) not in found:
                found.append(twin)
    return found


def _is_likely(margin: Affine) -> bool:
    """Whether `margin >= 0` is likely to hold, so that it is worth testing once before the loop.

    A loop whose last slice may run past the array's end gives a `margin` such as `1 - width`.
    That is better tested in each iteration, where it fails only at the edge.
    """
    if margin.value is not None:
        return margin.value >= 0
    adding = sum(factor > 0 for _, factor in margin.terms)
    taking = [atom for atom, factor in margin.terms if factor < 0]
    if not all(isinstance(atom, Symbol) for atom in taking):
        return False
    return adding >= len(taking) and (margin.constant >= 0 or not taking)


def _swaps(loop: ir.Statement) -> dict[str, list[dict[str, str]]]:
    """Return the variables that the loop only permutes, as in `u, v = v, u`, with each renaming."""
    found: dict[str, list[dict[str, str]]] = {}
    others: set[str] = set()
    for leaf in (leaf for statement in ir.walk([loop]) for leaf in statement.leaves):
        pairs = (
            syntax.pair_targets(leaf.targets[0], leaf.value) if isinstance(leaf, ast.Assign) else []
        )
        swap = {syntax.key(a): syntax.key(b) for a, b in pairs if syntax.is_local(b)}
        if (
            swap
            and {*swap} == {*swap.values()} == {*flow.rebound_names(leaf)}
            and len(pairs) == len(swap)
        ):
            for name in swap:
                found.setdefault(name, []).append(swap)
        else:
            others.update(flow.rebound_names(leaf))
    return {name: swaps for name, swaps in found.items() if name not in others}


def build_guards(needs: Iterable[Need]) -> tuple[ir.Guard, ...]:
    """Build the guards. `n - 1 >= 0` makes `n >= 0` redundant, and opposite bounds give `==`."""
    unique = list(dict.fromkeys(needs))
    least: dict[Affine, Inequality] = {}
    for bound in (need for need in unique if isinstance(need, Inequality)):
        kind = bound.value - bound.value.constant
        if kind not in least or bound.value.constant < least[kind].value.constant:
            least[kind] = bound
    bounds, found = {bound.value: bound for bound in least.values()}, []
    while bounds:
        bound = bounds.pop(next(iter(bounds)))
        fails = (~bound.condition).node()
        at_edge = any(abs(factor) > 1 for _, factor in bound.value.terms)
        if bounds.pop(-bound.value, None):
            at_edge = False
            equal = Condition("==", bound.value).node()
            fails = syntax.copy_with(equal, ops=[ast.NotEq()])
        found.append(ir.Guard(fails, bound.reason, silent=True, is_at_edge=at_edge))
    for need in (need for need in unique if isinstance(need, Broadcasts)):
        fails = syntax.expression(
            "n != 1 and n != full", n=need.length.node(), full=need.full.node()
        )
        found.append(ir.Guard(fails, "lengths do not broadcast", silent=True))
    return (*found, *(_overlap_guard(need) for need in unique if isinstance(need, Disjoint)))


def _overlap_guard(need: Disjoint) -> ir.Guard:
    function = "overlap" if len(need.arrays) > 1 else "self_overlap"
    test = syntax.call(syntax.runtime(f"guards.{function}"), *need.arrays, type=BOOL)
    first, *other = need.names
    reason = f"`{first}` overlaps {f'`{other[0]}`' if other else 'itself'}"
    return ir.Guard(test, reason, silent=True, arrays=need.names)
