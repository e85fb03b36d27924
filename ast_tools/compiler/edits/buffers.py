"""This module hoists a time loop's allocations out of it, and finds the arrays that trade names.

                                    new = np.empty_like(u)
                                    new_spare = np.empty_like(u)
for t in range(steps):              for t in range(steps):
    new = np.zeros_like(u)   ->         ...  # a sweep that fills `new` with zeros
    ...                                 ...
    u = new                             u = new
                                        new, new_spare = new_spare, new
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis import flow
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine
from ast_tools.compiler.edits import allocations
from ast_tools.compiler.edits.allocations import Allocation
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.errors import UnsupportedError

_MAX_SPARES = 3


@dataclass(frozen=True)
class Buffers:
    """A loop that allocates nothing, in a function in which `before` precedes it."""

    function: ir.Function
    loop: ir.Loop
    before: ir.Block
    allocations: Mapping[str, Allocation]
    classes: Mapping[str, str]  # for each array that is moved, one name for all that it meets
    guards: tuple[ir.Guard, ...]

    @property
    def allocated(self) -> set[str]:
        return flow.assigned(self.before)

    def with_shapes(self, node: ast.expr) -> ast.expr:
        """Return the expression as it can be computed before the allocations."""
        return allocations.substitute_shapes(node, self.allocations)  # type: ignore[return-value]


def hoist_buffers(function: ir.Function, loop: ir.Loop, names: Names, summary: str) -> Buffers:
    known: dict[str, Allocation] = {}
    body: list[ir.Statement] = []
    outside = flow.live_after(function, loop) | flow.upward_exposed(loop.body)
    inner: list[ir.Guard] = []
    for old in _lift_guards(loop.body, inner):
        statement = allocations.with_known_shapes(old, known)
        found = allocations.match_allocation(statement)
        if found and found.name not in outside and len(flow.assigning(loop.body, found.name)) == 1:
            known[found.name] = found = allocations.resolve(found, known)
            body += ir.inherit_comments(statement, found.fill(names))
        else:
            body.append(statement)
    classes = _find_classes(body)
    changed = flow.assigned([loop]) - classes.keys()
    exposed = classes.keys() & flow.upward_exposed(loop.body)
    # Guards against overlap are dropped, since the caller's keep all the written arrays apart.
    lifted = [_before_loop(x, known, classes, exposed) for x in inner if not x.arrays]
    unknown = changed | classes.keys() - exposed
    views = changed - known.keys()
    is_stale = any(x.reads_arrays or syntax.names_read(x.fails) & unknown for x in lifted)
    if is_stale or any(views & {*x.arrays} for x in inner):
        cause = "A guard of its array code must be tested again in each step."
        raise UnsupportedError(summary, loop.span, cause, "Give its arrays fixed shapes.")
    types = {name: (function.types or {}).get(name, frozenset()) for name in classes}
    is_plain = all(
        len(types[name]) == 1 and types[name] == types[classes[name]] for name in classes
    )
    is_plain &= all(find_moves(s) for s in body if flow.assigned([s]) & classes.keys())
    kept = (type_ for name in views & outside for type_ in (function.types or {}).get(name, ()))
    is_plain &= all(type_.is_immutable for type_ in kept)  # Nothing else may hold on to an array.
    is_plain &= not any(
        syntax.names_read(*x.shape) & (changed | known.keys()) for x in known.values()
    )
    before = [replace(x.reserve(name=x.name), comments=()) for x in known.values()]
    for spares in range(_MAX_SPARES + 1) if is_plain else ():
        pools = {
            x: [x, *(f"{x}_spare{n or ''}" for n in range(spares))] for x in known if x in classes
        }
        if _keeps_arrays_apart(body, pools, classes.keys() & outside):
            break
    else:
        cause = "Its arrays do not simply trade names, or their shapes change with time."
        raise UnsupportedError(summary, loop.span, cause, "Swap them as in `u, v = v, u`.")
    for name, pool in pools.items():
        ring = [syntax.name(x if x == name else names.new(x), known[name].type) for x in pool]
        before += [replace(known[name].reserve(name=x.id), comments=()) for x in ring[1:]]
        body += [ir.assign(syntax.group(*ring), syntax.group(*ring[1:], ring[0]))] * (len(ring) > 1)
        classes |= {x.id: classes[name] for x in ring}
    hoisted = replace(loop, body=tuple(body))
    result = ir.run_stage(lambda f: f.replace_statements([loop], [*before, hoisted]), function)
    twin = ir.loops(result.body)[ir.loops(function.body).index(loop)]
    block = ir.path_to(result.body, twin)[-1][1]
    at = ir.path_to(function.body, loop)[-1][1].index(loop)
    *placed, hoisted = block[at : at + len(before) + 1]  # type: ignore[assignment]
    guards = [guard for found in known.values() for guard in found.guards(function, loop)]
    if known:
        is_empty = syntax.expression("a >= b", a=loop.start, b=loop.stop)
        guards.append(ir.Guard(is_empty, "there are no steps", silent=True))
    initial = {name: own for name, own in classes.items() if name in outside or name in known}
    guards += _shape_guards(hoisted, initial, known)
    return Buffers(result, hoisted, tuple(placed), known, classes, (*guards, *lifted))


def _lift_guards(block: ir.Block, guards: list[ir.Guard]) -> Iterator[ir.Statement]:
    """Yield the statements that run if no guard of array code fails, and collect those guards."""
    for statement in block:
        if isinstance(statement, ir.Guarded):
            guards += statement.guards
            yield from _lift_guards(statement.body, guards)
        elif isinstance(statement, ir.FailedGuard):
            guards.append(ir.Guard(statement.test, "an axis is broadcast", silent=True))
            yield from _lift_guards(statement.orelse, guards)
        else:
            yield statement


def _before_loop(
    guard: ir.Guard, known: Mapping[str, Allocation], classes: Mapping[str, str], exposed: set[str]
) -> ir.Guard:
    """Restate a guard on lengths by arrays that precede the loop. Those of a class are alike."""
    fails = allocations.substitute_shapes(guard.fails, known)
    first = {classes[name]: name for name in sorted(exposed)}

    def change(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and classes.get(node.id) in first:
            return syntax.name(first[classes[node.id]], syntax.type_of(node))
        return None

    reads = any(map(syntax.is_array_access, syntax.walk(fails)))
    test = syntax.clone(syntax.rewrite(fails, change))
    return replace(guard, fails=test, reads_arrays=reads)  # type: ignore[arg-type]


def find_moves(statement: ir.Statement) -> dict[str, ast.Name]:
    """For `a = b` or `a, b = c, d` on arrays, return the variable that each target receives."""
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or len(node.targets) > 1:
        return {}
    pairs = syntax.pair_targets(node.targets[0], node.value)
    is_move = all(
        syntax.is_local(a) and syntax.is_local(b) and syntax.is_array(b) for a, b in pairs
    )
    return {syntax.key(target): value for target, value in pairs} if is_move else {}  # type: ignore[misc]


def _find_classes(body: list[ir.Statement]) -> dict[str, str]:
    classes: dict[str, str] = {}
    for target, source in (pair for statement in body for pair in find_moves(statement).items()):
        one, other = classes.setdefault(target, target), classes.setdefault(source.id, source.id)
        classes = {name: one if own == other else own for name, own in classes.items()}
    return classes


def _keeps_arrays_apart(
    body: list[ir.Statement], pools: Mapping[str, list[str]], live: set[str]
) -> bool:
    """Whether the live arrays and the new ones differ, as do those that one statement names.

    Each new array is the next of its pool. This follows the names until they come round again.
    """
    holders = {name: name for name in (*live, *(x for pool in pools.values() for x in pool))}
    seen = []
    while holders not in seen:
        seen.append(dict(holders))
        if len({holders[name] for name in (*live, *pools)}) < len(live) + len(pools):
            return False
        for statement in body:
            moves, named = find_moves(statement), flow.read([statement]) & holders.keys()
            if not moves and len({holders[name] for name in named}) < len(named):
                return False
            holders |= {target: holders[source.id] for target, source in moves.items()}
        for pool in pools.values():
            holders |= dict(zip(pool, [holders[x] for x in (*pool[1:], pool[0])], strict=True))
    return True


def _shape_guards(
    loop: ir.Loop, classes: Mapping[str, str], known: Mapping[str, Allocation]
) -> Iterator[ir.Guard]:
    """Yield guards under which the arrays that trade names have one shape, so none changes."""
    types, first = ir.variable_types([loop]), dict[str, str]()

    def shape(name: str) -> Iterator[Affine]:
        if name in known:
            return map(integers.evaluate, known[name].shape)
        array = syntax.name(name, types[name])
        return (integers.extent(array, axis) for axis in range(types[name].ndim))

    for name in sorted(classes.keys() & flow.upward_exposed(loop.body)):
        other = first.setdefault(classes[name], name)
        for mine, theirs in zip(shape(name), shape(other), strict=True):
            if mine != theirs:
                fails = syntax.expression("a != b", a=mine.node(), b=theirs.node())
                yield ir.Guard(fails, f"`{name}` and `{other}` differ in shape", silent=True)
