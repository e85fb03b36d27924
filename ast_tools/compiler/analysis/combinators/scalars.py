"""This analysis recognizes reductions and arg-selections in the variables that a loop carries.

It also has the refusals that steps share, for a loop whose variables or jumps fix its order.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.analysis.dependences import witness
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.effects import updates
from ast_tools.compiler.analysis.effects.raising import may_raise
from ast_tools.compiler.analysis.effects.updates import Fold, Update
from ast_tools.compiler.analysis.ranges.affine import TRUE
from ast_tools.compiler.ir import syntax
from ast_tools.errors import DependenceError, TransformError, UnsupportedError


@dataclass(frozen=True)
class Selection:
    """A branch like `if value > best: best, at = value, i`. Here `at` is a companion of `best`."""

    branch: ir.If
    fold: Fold
    places: tuple[ast.expr, ...]  # the variables or elements that it assigns, the best first
    score: ast.expr | None = None  # `x[i]`, if the branch is `if x[i] > x[at]: at = i`
    skipped_reads: tuple[ast.AST, ...] = ()  # reads that run only for some best values so far
    deferred: tuple[tuple[ast.expr, ast.expr], ...] = ()  # companions to look up after the loop

    @property
    def names(self) -> tuple[str, ...]:
        owners = (p.value if isinstance(p, ast.Subscript) else p for p in self.places)
        return tuple(dict.fromkeys(map(syntax.key, owners)))

    @property
    def companions(self) -> tuple[str, ...]:
        return self.names[1:]


def mentions(block: ir.Block, name: str) -> list[ast.Name]:
    return [node for by_name in map(_mentions, block) for node in by_name.get(name, ())]


@ir.cache_per_statement
def _mentions(statement: ir.Statement) -> dict[str, list[ast.Name]]:
    found: dict[str, list[ast.Name]] = {}
    for node in ir.nodes([statement]):
        if isinstance(node, ast.Name) and syntax.is_local(node):
            found.setdefault(node.id, []).append(node)
    return found


def updates_of(block: ir.Block, name: str) -> Iterator[tuple[ir.Statement, Update]]:
    for statement in flow.assigning(block, name):
        if (update := updates.match(statement)) and syntax.key(update.target) == name:
            yield statement, update
        else:
            for inner in statement.blocks:
                yield from updates_of(inner, name)


def match_reduction(function: ir.Function, block: ir.Block, name: str) -> Fold | None:
    """Return the operator, if the block does nothing with this variable but fold values into it.

    To fold them in another order, a step also needs the guards of `skipped_reads`.
    """
    found = [update for _, update in updates_of(block, name)]
    own = {node for update in found for node in update.running_nodes}
    folds = {update.fold for update in found}
    if len(folds) != 1 or any(node not in own for node in mentions(block, name)):
        return None
    skipped = [node for update in found for node in update.skipped]
    if any(may_raise(node, function.options) for node in skipped):
        return None
    # A conditional update evaluates its operand twice, which must then have no side effect.
    twice = [s.test for s, _ in updates_of(block, name) if isinstance(s, ir.If)]
    twice += [n for s, _ in updates_of(block, name) for n in ir.nodes([s]) if type(n) is ast.IfExp]
    return folds.pop() if all(is_pure(function, node) for node in twice) else None


def skipped_reads(function: ir.Function, block: ir.Block, names: Iterable[str]) -> list[ast.AST]:
    """Return the reads that these variables' running values may skip, as in `found or a[k]`."""
    reads: list[ast.AST] = []
    for name in sorted(names):
        reads += [read for _, update in updates_of(block, name) for read in update.skipped_reads]
        if found := match_selection(function, block, name):
            reads += found.skipped_reads
    return reads


def match_selection(function: ir.Function, block: ir.Block, name: str) -> Selection | None:
    """Return the branch that keeps a best value in this variable, if that is its only use."""
    for branch in ir.walk(block):
        if isinstance(branch, ir.If) and (update := updates.match_argmax(branch)):
            if syntax.key(update.target) == name:
                found = build_selection(function, branch, update)
                return found if found and is_self_contained(block, found, update) else None
    return None


def build_selection(function: ir.Function, branch: ir.If, update: Update) -> Selection | None:
    pairs = [p for p in updates.assignments(branch.body) or () if p[0] is not update.target]
    if any(syntax.is_same(place, update.target) for place, _ in pairs):
        return None
    # A part does not know the best of earlier parts, so it takes the branch more than a plain loop.
    extra = [*update.skipped[:-1], *(value for _, value in pairs)]
    if any(may_raise(node, function.options) for node in extra):
        return None
    places = update.target, *(place for place, _ in pairs)
    found = Selection(branch, update.fold, places, skipped_reads=update.reads_in(extra))
    return found if is_pure(function, branch.test) else None


def is_self_contained(block: ir.Block, found: Selection, update: Update) -> bool:
    """Return whether the branch assigns only variables, which the rest of the block never uses."""
    own = {*update.running_nodes, *found.places}
    uses = (node for name in found.names for node in mentions(block, name))
    return all(type(p) is ast.Name for p in found.places) and all(n in own for n in uses)


def is_pure(function: ir.Function, node: ast.expr) -> bool:
    if not any(isinstance(part, ast.Call | ast.NamedExpr) for part in syntax.walk(node)):
        return True
    effects = effects_of(function, [ir.Simple(ast.Expr(node))])
    is_quiet = not (
        effects.obstacles or effects.waits or effects.signals or set(syntax.assigned_names(node))
    )
    return is_quiet and not any(access.writes for access in effects.accesses)


def carried_error(nest: Nest, loop: ir.For, name: str, summary: str, remedy: str) -> TransformError:
    """Return the refusal for a variable that carries a dependence, pointing at a read of it."""
    reading = [n for n in mentions(loop.body, name) if not isinstance(n.ctx, ast.Store)]
    own = {node for _, update in updates_of(loop.body, name) for node in update.running_nodes[:2]}
    culprit = next((n for n in reading if n not in own), (reading or mentions((loop,), name))[0])
    level = nest.effects.levels.get(loop)
    cause = (
        witness.describe_carried(name, level, nest.relevant_facts(level.domain) or TRUE)
        if level
        else ""
    )
    return DependenceError(summary, syntax.span_of(culprit) or loop.span, cause, remedy)


def forbid_jumps(loop: ir.For, summary: str, allowed: tuple[type, ...] = ()) -> None:
    for jump in flow.jumps(loop.body):
        if not isinstance(jump, allowed):
            word = type(jump).__name__.lower()
            raise UnsupportedError(
                summary,
                syntax.span_of(jump) or loop.span,
                f"Which iterations run depends on this `{word}`, and so on their order.",
                "Record the outcome in a variable, or use unroll_by, which keeps the order.",
            )


def require_order_free(nest: Nest, loop: ir.For, summary: str, live: set[str]) -> None:
    """Refuse unless the loop's variables end up the same in whatever order its iterations run."""
    carried = flow.loop_carried(loop)
    for name in sorted(carried):
        fold = match_reduction(nest.function, loop.body, name)
        if fold is None or not fold.is_exact:
            remedy = f"Keep `{name}` in an array with an element for each iteration."
            if fold and fold.regroups:
                remedy = "Another order rounds differently. tile_map may regroup a float sum."
            raise carried_error(nest, loop, name, summary, remedy)
    for name in sorted(flow.assigned([loop]) & live - carried):
        raise UnsupportedError(
            summary,
            syntax.span_of(mentions((loop,), name)[0]) or loop.span,
            f"`{name}` is read after the loop, and which iteration assigns it last would change.",
            "Give it a new value after the loop, or use another name there.",
        )
