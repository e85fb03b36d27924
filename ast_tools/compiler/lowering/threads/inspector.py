"""Inspector-executor: before a map starts, a function checks that its iterations share no element.

for i in range(n):              def scatter_claims(piece, order, out, n, pieces):
    out[order[i]] = x[i]   ->       claimed = unclaimed(len(out))
                                    for i in share(piece, pieces, n):
                                        if not claim(claimed, (len(out),), (order[i],)):
                                            return claimed[:0]
                                    return claimed

Each part (`piece`) sets a bit for each of its elements. The parts run on threads, and their bit
sets are then joined. An empty result means a collision.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.cost.work import UNKNOWN_TRIPS, WorkEstimator
from ast_tools.compiler.analysis.dependences.inspectors import Claim, Inspection
from ast_tools.compiler.analysis.dependences.nest import Nest
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.analysis.ranges.affine import Affine, Condition, every, less, some
from ast_tools.compiler.edits import copies
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import BOOL, INT64, RANGE, array_type, number_type
from ast_tools.compiler.lowering.outline import outline_block
from ast_tools.errors import DependenceError
from ast_tools.limits import MIN_WORK

_BITS_CLEARED_PER_OPERATION = 1024
_MIN_WORK_PER_CLAIM = 16
# Each part clears and joins a bit for every element, however few of them it claims.
_BITS_PER_OPERATION_OF_A_PART, _MAX_PARTS = 2, 8
_BITS = array_type(number_type("uint64"), 1)


def require_profitable(nest: Nest, inspections: Sequence[Inspection], summary: str) -> None:
    """Refuse where the loop does little more with an element than the check would."""
    claims = [claim for x in inspections if not x.consecutive for claim in x.claims]
    for claim in claims:
        loops = [level.loop for level in claim.levels if isinstance(level.loop, ir.Loop)]
        each = (
            WorkEstimator(nest.effects, UNKNOWN_TRIPS).count(loops[-1].body, ()).value
            if loops
            else None
        )
        if claim.is_element and each is not None and each < _MIN_WORK_PER_CLAIM * len(claims):
            cause = "Checking its indices at each call would take as long as the loop itself."
            name = next(x.base.label for x in inspections if claim in x.claims)
            remedy = f'If iterations touch different elements, pass independent=("{name}",).'
            raise DependenceError(summary, loops[-1].span, cause, remedy)


def add_inspector(
    function: ir.Function, inspection: Inspection, work: ast.expr, loop: ir.Loop, run: str
) -> tuple[ir.Function, list[ir.Guard]]:
    base, guards = inspection.base, []
    tables = " and ".join(f"`{table.label}`" for table in inspection.index_arrays)
    if inspection.consecutive:
        reason = f"the offsets in {tables} do not rise"
        loops = _build_loops(inspection, inspection.claims[0], ir.from_template("return True"))
        body = (*loops, ir.from_template("return False"))
    else:
        size = integers.product_symbol(tuple(map(base.extent, inspection.axes))).node()
        function, body = _add_claiming_function(function, inspection, size, work, loop, run)
        reason = f"{tables} may lead two iterations to one element of `{base.label}`"
        sparse = syntax.expression("a // b > c", a=size, b=_BITS_CLEARED_PER_OPERATION, c=work)
        why = f"there is too little work to repay a check of `{base.label}`"
        guards.append(ir.Guard(sparse, why, silent=True, is_cost_check=True))
    function, name, free = outline_block(function, "collides", [], ir.clone(body), loop)
    known = ir.variable_types(body)
    call = syntax.call(name, *(syntax.name(x, known[x]) for x in free), type=BOOL)
    return function, [*guards, ir.Guard(call, reason, reads_arrays=True)]


def _add_claiming_function(
    function: ir.Function,
    inspection: Inspection,
    size: ast.expr,
    work: ast.expr,
    loop: ir.Loop,
    run: str,
) -> tuple[ir.Function, ir.Block]:
    """Add the function that makes one part's claims, and return the statements that launch it."""
    names = Names.anywhere(function)
    claimed = syntax.name(names.new("claimed"), _BITS)
    part, parts, turn = (syntax.name(names.new(x), INT64) for x in ("piece", "pieces", "turn"))
    collided = ir.from_template("return a[:0]", a=claimed)
    body: list[ir.Statement] = [
        ir.assign(claimed, syntax.call(syntax.runtime("claims.unclaimed"), size, type=_BITS))
    ]
    for claim in inspection.claims:
        *before, outer = _build_loops(inspection, claim, collided, claimed)
        body += [*before, _restrict_to_part(outer, part, parts, turn)]
    body.append(ir.from_template("return a", a=claimed))
    function, name, free = outline_block(function, "claims", [part.id], ir.clone(tuple(body)), loop)
    known = ir.variable_types(body)
    arguments = syntax.tuple_of(*(syntax.name(variable, known[variable]) for variable in free))
    count = syntax.expression(
        "min(work // max(size // bits, least) + 1, most)",
        work=work,
        size=size,
        bits=_BITS_PER_OPERATION_OF_A_PART,
        least=MIN_WORK,
        most=_MAX_PARTS,
    )
    given = [name, parts, arguments, work, syntax.runtime("claims.join")]
    launch = syntax.call(syntax.runtime("threads.run_may"), *given, type=_BITS)
    if run == "serial":
        count, launch = syntax.literal(1), syntax.call(name, 0, *arguments.elts, type=_BITS)
    verdict = ir.from_template("return len(a) == 0", a=claimed)
    return function, (ir.assign(parts, count), ir.assign(claimed, launch), verdict)


def _restrict_to_part(
    outer: ir.Statement, part: ast.expr, parts: ast.expr, turn: ast.Name
) -> ir.Statement:
    """Restrict the outermost loop, which may stand under a test, to one part's share."""
    if isinstance(outer, ir.If):
        return replace(
            outer, body=(*outer.body[:-1], _restrict_to_part(outer.body[-1], part, parts, turn))
        )
    assert isinstance(outer, ir.Loop)
    count = copies.trip_count(outer)
    share = syntax.call(syntax.runtime("threads.share"), part, parts, count, type=RANGE)
    index = syntax.add(outer.start, syntax.times(turn, outer.step))
    if index is turn:
        return ir.ForEach(outer.target, share, body=outer.body)
    return ir.ForEach(
        ir.index_target(turn.id), share, body=(ir.assign(outer.target, index), *outer.body)
    )


def _build_loops(
    inspection: Inspection, claim: Claim, collided: ir.Statement, claimed: ast.expr | None = None
) -> ir.Block:
    """Return the loops that make a claim. Without `claimed`, they check only 0 <= start <= stop.

    Each test and precondition is hoisted to the outermost loop in which it can be computed.
    """

    def depth(values: list[Affine]) -> int:
        levels = inspection.lookups.depends_on(values)
        return max((at + 1 for at, level in enumerate(claim.levels) if level in levels), default=0)

    def fail_if(test: ast.expr) -> ir.Block:
        return (ir.If(test, ir.clone((collided,))),)

    needs, block = {*claim.needs}, ir.Block()
    if claimed is None:
        low, stop = claim.low[0], claim.high[0] + 1
        block = fail_if(some([less(low, 0), less(stop, low)]).node())
        needs -= {low, stop}
    else:
        block = fail_if(syntax.negate(_claim_call(inspection, claim, claimed)))
    for at in range(len(claim.levels), -1, -1):
        negative = [less(need, 0) for need in needs if depth([need]) == at]
        tests = [x for x in claim.tests if depth([*map(Affine.of, x.symbols())]) == at]
        if negative:
            block = (*fail_if(some(_sort_tests(negative)).node()), *block)
        if tests:
            block = (ir.If(every(_sort_tests(tests)).node(), block),)
        if at:
            level = claim.levels[at - 1]
            index = ir.index_target(syntax.key(level.index.node()))
            block = (
                ir.Loop(
                    index, level.start.node(), level.stop.node(), level.step.node(), body=block
                ),
            )
    return block


def _claim_call(inspection: Inspection, claim: Claim, claimed: ast.expr) -> ast.expr:
    sizes = [inspection.base.extent(axis).node() for axis in inspection.axes]
    low = [place.node() for place in claim.low]
    if claim.is_element:
        places = syntax.tuple_of(*sizes), syntax.tuple_of(*low)
        return syntax.call(syntax.runtime("claims.claim"), claimed, *places, type=BOOL)
    ends = low[0], (claim.high[0] + 1).node()
    return syntax.call(syntax.runtime("claims.claim_range"), claimed, sizes[0], *ends, type=BOOL)


def _sort_tests(tests: list[Condition]) -> list[Condition]:
    return sorted(tests, key=lambda test: syntax.key(test.node()))
