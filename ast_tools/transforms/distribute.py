"""Making a run of nested loops perfect, so that its loops can change places.

A statement between the loops is repeated inside them if that is harmless. Otherwise it gets loops
of its own, and a variable that then passes from one nest to another becomes an array.

for j in range(n):                  total_all = np.empty(n)
    total = 0.0                     for j in range(n):
    for k in range(m):       ->         total_all[j] = 0.0
        total += a[k, j]            for j in range(n):
                                        for k in range(m):
                                            total_all[j] += a[k, j]
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ast_tools import ir, syntax
from ast_tools.analysis import flow, scalars
from ast_tools.analysis.accesses import Access
from ast_tools.analysis.affine import FALSE, Condition
from ast_tools.analysis.dependences import Nest, earlier
from ast_tools.errors import UnsupportedError
from ast_tools.facts import Type
from ast_tools.transforms import bands, copies, guarding, prepare
from ast_tools.transforms.names import Names


@dataclass(frozen=True)
class _Piece:
    depth: int  # how many loops of the chain stand round it
    body: ir.Block


def perfected(
    function: ir.Function, chain: Sequence[ir.For], summary: str
) -> tuple[ir.Function, list[ir.Loop], list[ir.Statement]]:
    """The function, its now perfect chain, and the nests that were split off."""
    prepare.require_unmapped(chain[0], summary)
    function = guarding.guarded(function, [chain[0]])
    for outer, inner in zip(chain, [*chain[1:], None], strict=True):
        scalars.forbid_jumps(outer, summary, () if inner else (ast.Continue,))
        if inner and inner not in outer.body or outer.orelse and len(chain) > 1:
            raise UnsupportedError(
                summary,
                (inner or outer).span,
                "A branch, a `while` or an `else` stands between the loops.",
                "Move the test into the innermost loop, or out of the nest.",
            )
    loops: list[ir.Loop] = []
    for loop in chain:
        function, settled = prepare.prepared(function, loop, summary)
        loops = [s for s in function.ancestors(settled) if isinstance(s, ir.Loop)]
        loops = [*loops[len(loops) - chain.index(loop) :], settled]
    root = _sunk(function, loops)
    function = function.replacing([loops[0]], [root[0]])
    bands.require_settled(root, summary)
    pieces = _pieces(root)
    if len(pieces) == 1:
        return function, root, []
    return _distributed(function, root, pieces, summary)


def _sunk(function: ir.Function, chain: list[ir.Loop]) -> list[ir.Loop]:
    """Move each harmless assignment that precedes an inner loop to the top of the innermost."""
    headers, moved = list(chain), []
    around: list[tuple[ir.Block, ir.Block]] = []
    live = flow.live_after(function, chain[0]) | flow.carried(chain[0])
    written = {
        access.base.name for access in Nest(function, chain[:1]).effects.accesses if access.writes
    }
    for depth, (outer, inner) in enumerate(zip(chain, chain[1:], strict=False)):
        at = outer.body.index(inner)
        kept: list[ir.Statement] = []
        for statement in outer.body[:at]:
            made = flow.assigned([statement])
            others = ir.replaced((chain[0],), [statement], ())
            inputs = flow.read([statement])
            steady = not inputs & flow.assigned(outer.body[outer.body.index(statement) :])
            if not (steady and _is_repeatable(function, statement, written)) or made & (
                live | flow.assigned(others)
            ):
                kept.append(statement)
                continue
            moved.append(statement)
            value = statement.node.value  # type: ignore[attr-defined]
            if len(made) == 1 and flow.is_settled(value, ()):
                values = dict.fromkeys(made, value)
                for below in range(depth + 1, len(chain)):
                    start, stop, step = (
                        syntax.substitute(b, values) for b in headers[below].bounds
                    )
                    headers[below] = replace(headers[below], start=start, stop=stop, step=step)
        around.append((tuple(kept), outer.body[at + 1 :]))
    if not moved:
        return chain
    body = _with_needed(moved, chain[-1].body)
    rebuilt = [replace(headers[-1], body=body)]
    for depth in reversed(range(len(around))):
        visible = [s for s in moved if any(s in loop.body for loop in chain[: depth + 1])]
        before, after = (_with_needed(visible, block) for block in around[depth])
        if syntax.variables(*rebuilt[0].bounds) & flow.assigned(visible):
            before = (*before, *ir.substitute(tuple(visible), {}))
        rebuilt.insert(0, replace(headers[depth], body=(*before, rebuilt[0], *after)))
    return rebuilt


def _with_needed(moved: list[ir.Statement], block: ir.Block) -> ir.Block:
    """The block, with each moved assignment that it needs put before its first use."""
    for statement in reversed(moved):
        made = flow.assigned([statement])
        uses = [at for at, user in enumerate(block) if made & flow.read([user])]
        if uses:
            block = (*block[: uses[0]], replace(statement), *block[uses[0] :])
    return block


def _is_repeatable(function: ir.Function, statement: ir.Statement, written: set[str]) -> bool:
    node = statement.node if isinstance(statement, ir.Simple) else None
    if not isinstance(node, ast.Assign) or [type(target) for target in node.targets] != [ast.Name]:
        return False
    if scalars.may_raise(node.value, function.options):
        return False
    # Reading an element could see another value later, under this name or any other.
    parts = [part for part in ast.walk(node.value) if isinstance(part, ast.Subscript | ast.Call)]
    loads = [
        p
        for p in parts
        if not flow.is_settled(p, ())
        and not (isinstance(p, ast.Subscript) and (f := syntax.type_of(p)) and f.ndim)
    ]
    return not loads or not written and all(isinstance(part, ast.Subscript) for part in loads)


def _pieces(chain: Sequence[ir.Loop], depth: int = 1) -> list[_Piece]:
    outer = chain[depth - 1]
    if depth == len(chain):
        return [_Piece(depth, outer.body)]
    at = outer.body.index(chain[depth])
    before, after = _Piece(depth, outer.body[:at]), _Piece(depth, outer.body[at + 1 :])
    return [before] * bool(before.body) + _pieces(chain, depth + 1) + [after] * bool(after.body)


def _distributed(
    function: ir.Function, chain: list[ir.Loop], pieces: list[_Piece], summary: str
) -> tuple[ir.Function, list[ir.Loop], list[ir.Statement]]:
    nest = Nest(function, chain[:1])
    place = {s: at for at, piece in enumerate(pieces) for s in ir.walk(piece.body)}

    def upset(first: Access, second: Access) -> Condition:
        if place.get(first.statement, 0) <= place.get(second.statement, 0):
            return FALSE
        return earlier(first.shared_levels(second))

    remedy = "The statements between the loops cannot be given loops of their own; move them."
    guards = nest.require(upset, summary, remedy)
    names, live = Names.at(function, chain[0]), flow.live_after(function, chain[0])
    values: dict[str, ast.expr] = {}
    arrays: list[ir.Statement] = []
    for name in sorted(flow.assigned(chain[0].body) - {loop.variable for loop in chain}):
        users = [piece for piece in pieces if scalars.mentions(piece.body, name)]
        passed = any(name in flow.exposed(piece.body) for piece in users)
        fold = scalars.folded(function, chain[0].body, name)
        if len(users) < 2 or not (passed or name in live) or fold and fold.is_exact:
            continue
        depth = min(piece.depth for piece in users)
        if name in live or name in flow.exposed(chain[depth - 1].body):
            raise scalars.carried_error(nest, chain[depth - 1], name, summary, remedy)
        allocation, values[name] = _expanded(name, chain[:depth], names, summary)
        arrays.append(allocation)
    nests = []
    for at, piece in enumerate(pieces):
        headers = chain[: piece.depth]
        if piece.depth < len(chain):
            headers = [
                replace(x, comments=(), unrolled=None, vectorized=None, staged=()) for x in headers
            ]
        nests.append(bands.nested(headers, ir.substitute(piece.body, values)))
        if piece.depth == len(chain):
            core = at
    new = ir.in_place_of(chain[0], [*arrays, *nests])
    function = guarding.guarded(function, chain[:1], guards).replacing(chain[:1], new)
    function = replace(function, private=function.private | flow.assigned(arrays))
    function = function.noting(chain[0], "step", f"distributed into {len(pieces)} nests")
    for name in values:
        function = function.noting(chain[0], "memory", f"`{name}` is kept in an array between them")
    perfect = ir.loops([new[len(arrays) + core]])[: len(chain)]
    others = [nest for nest in new[len(arrays) :] if nest is not perfect[0]]
    return function, perfect, others  # type: ignore[return-value]


def _expanded(
    name: str, loops: Sequence[ir.Loop], names: Names, summary: str
) -> tuple[ir.Statement, ast.expr]:
    """An array with an element for each iteration, and the element that replaces the variable."""
    uses = scalars.mentions(loops[-1].body, name)
    updated = {id(n.target) for n in ir.nodes(loops[-1].body) if isinstance(n, ast.AugAssign)}
    facts = {syntax.type_of(n) for n in uses if isinstance(n.ctx, ast.Load) or id(n) in updated}
    indexes = any(
        isinstance(s, ir.For) and name in flow.binds(s.leaves[0]) for s in ir.walk(loops[-1].body)
    )
    indexes = indexes or any(
        isinstance(n, ast.NamedExpr) and n.target.id == name for n in ir.nodes(loops[-1].body)
    )
    fact = facts.pop() if len(facts) == 1 else None
    if fact is None or not fact.is_number or indexes:
        raise UnsupportedError(
            summary,
            syntax.span_of(uses[0]),
            f"`{name}` passes between the loops, and is not a number of one type to keep in an array.",
            "Compute it in the innermost loop.",
        )
    sizes, index = [], []
    for depth, loop in enumerate(loops):
        start, stop = bands.hull(loop, loops[:depth], summary)
        sizes.append(copies.trip_count(replace(loop, start=start, stop=stop)))
        offset = syntax.subtract(loop.index, start)
        divided = syntax.expression("a // b", a=offset, b=loop.step)
        index.append(offset if loop.stride == 1 else syntax.noted(divided, fact=syntax.INT64))
    kind = Type("array", f"array({fact.name})", len(loops), "C", (fact,))
    array = syntax.name(names.new(f"{name}_all"), kind)
    made = syntax.expression(
        "np.empty(shape, dtype)", shape=syntax.group(*sizes), dtype=syntax.number_class(fact)
    )
    return ir.assign(array, syntax.noted(made, fact=kind)), syntax.element(array, *index)
