"""Running the plain loop when there is too little work for a schedule to pay."""

from __future__ import annotations

from collections.abc import Sequence

from ast_tools import ir, syntax
from ast_tools.analysis import flow, ranges
from ast_tools.analysis.walker import effects_of
from ast_tools.transforms import guarding
from ast_tools.transforms.skew import Skew
from ast_tools.transforms.tile import Tile
from ast_tools.transforms.unroll import UnrollBy
from ast_tools.transforms.vectorize import Vectorize

# In operations. They decide whether a float sum is regrouped, so no cache size enters them.
LEAST_WORK = 8192
LEAST_WORK_FOR_BLOCKS = 2**20  # Until then the arrays are in cache anyway.


def with_cutoff(function: ir.Function, root: ir.For, steps: Sequence[ir.Step]) -> ir.Function:
    effects = effects_of(function, [root])
    cost = ranges.Cost(effects, ranges.UNKNOWN_TRIPS)
    kinds = {type(step) for step in steps}
    level = effects.levels.get(root)
    repeats = isinstance(root, ir.Loop) and root.variable not in flow.read(root.body)
    # Repeating a small sweep makes it no better suited to tiles or threads.
    if level and repeats and ir.loops(root.body) or level and {Skew, Tile} <= kinds:
        work = cost.of(root.body, (level,))
    else:
        work = cost.of((root,), ())
    if not cost.is_known or work.value is not None:
        return function
    for_cache = Tile in kinds and not kinds & {Vectorize, UnrollBy}
    least = LEAST_WORK_FOR_BLOCKS if for_cache else LEAST_WORK
    small = syntax.expression("work < least", work=work.node(), least=least)
    guard = ir.Guard(small, "there is too little work to repay the schedule", silent=True)
    return guarding.guarded(function, [root], [guard])
