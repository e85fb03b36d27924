"""Decorators to propose for a function, which name the loops that it has by now."""

import re

from ast_tools.compiler import ir
from ast_tools.compiler.edits.names import unique_name
from fuzzing.dice import Table

STEPS = Table()


class Site:
    """Some random loops of a function, for a step to choose from."""

    def __init__(self, dice, function, nest):
        self.dice, self.pick, self.nest = dice, dice.pick, nest
        loops = ir.loops(function.body)
        loop = dice.pick(*loops)
        deepest = dice.pick(*(x for x in loops if not ir.loops(x.body)))
        chain = [s for s in function.ancestors(deepest) if isinstance(s, ir.For)] + [deepest]
        self.name = dice.pick(unique_name(function, loop), loop.name)
        self.path = list(dict.fromkeys(unique_name(function, x) for x in chain))  # outermost first
        self.some = [x for x in self.path if dice.chance(70)] or self.path[-1:]
        self.is_deep = len(self.path) > 1
        self.repeated = [x.name for x in loops if sum(x.name == y.name for y in loops) > 1]
        self.size = dice.pick(2, 3, 4, 1, 5)
        self.regroup = ", reassociate=True" * (nest.exact and dice.chance(50))

    def inner_and_outer(self):
        outer, inner = sorted(self.dice.shuffled(self.path)[:2], key=self.path.index)
        return f"{inner!r}, {outer!r}, {self.pick(1, 2, -1)}"


@STEPS(lambda s: 4 + 4 * s.is_deep)
def tile(s):
    return f"tile({ {x: s.pick(2, 3, 4, 1) for x in s.some} }, even={s.pick(None, None, 1, 2)})"


@STEPS(lambda s: 8 * s.is_deep)
def reorder(s):
    order = s.dice.shuffled(s.some if len(s.some) > 1 else s.path)
    order = order[::-1] if order == [x for x in s.path if x in order] else order
    return f"reorder({', '.join(map(repr, order))})"


@STEPS(lambda s: 10 if s.nest.exact else 4 * (not re.search(r"[-+]= |= s - ", s.nest.source)))
def tile_map(s):
    """It regroups float sums, so it needs exact ones or none."""
    sizes = [f"{x!r}: {s.pick(2, 3, 1, None, 'Blocks(3)')}" for x in s.some[: s.pick(1, 2)]]
    split = s.pick(s.size, f"{{{', '.join(sizes)}}}", f"{{{sizes[-1]}}}", "Blocks(2)", None)
    return f"tile_map({split}, run={s.pick('may', 'may', 'serial')!r})"


@STEPS(5)
def vectorize(s):
    return f"vectorize({s.name!r}, {s.pick(4, 2, 8, 3, None)}{s.regroup})"


@STEPS(3)
def flatten(s):
    return f"flatten({s.name!r})"


@STEPS(4)
def unroll_by(s):
    return f"unroll_by({s.size}, {s.pick(None, s.name)!r}{s.regroup})"


@STEPS(lambda s: 4 * s.is_deep)
def jam(s):
    return f"unroll_by({s.pick(2, 3)}, {s.pick(*s.path[:-1])!r}, jam=True{s.regroup})"


@STEPS(lambda s: 12 * bool(s.repeated))
def fuse(s):
    return f"fuse({s.pick(*s.repeated)!r}, shift={s.pick(0, 1, 0, 2, -1)})"


@STEPS(lambda s: 4 * s.is_deep)
def skew(s):
    return f"skew({s.inner_and_outer()})"


@STEPS(lambda s: 4 * s.is_deep)
def split(s):
    return f"split({s.inner_and_outer()})"


@STEPS(4)
def stage(s):
    return f"stage({s.pick(*s.nest.arrays or ['n'])!r}, {s.name!r})"


@STEPS(lambda s: 4 * any(sign in s.nest.source for sign in ("min(", "abs(", " == 0", "1)]")))
def peel(s):
    return f"peel({s.name!r})"


@STEPS(lambda s: 120 * ("colour" in s.nest.source and s.is_deep))
def collapse(s):
    return f"collapse({s.path[-2]!r}, {s.path[-1]!r})"


@STEPS(lambda s: 36 * ("u, v = v, u" in s.nest.source))
def unswap(s):
    return f"unswap('t', least_bytes={s.pick(0, 0, 200)})"


@STEPS(2)
def cutoff(s):
    short, long = s.pick([], [{s.path[-1]: 3}]), s.pick(None, None, {s.path[-1]: 6})
    return f"cutoff({s.name!r}, {s.pick(20, 200)}, short={short}, long={long})"


@STEPS(2)
def specialize(s):
    return f"specialize({s.path[0]!r}, {{{s.path[-1]!r}: {s.pick(2, 4)}}})"


@STEPS(7)
def optimize(s):
    return f"optimize(threads={s.pick(True, True, False)}{s.regroup})"


@STEPS(lambda s: 4 * bool(s.repeated))
def parallel_sections(s):
    return "parallel_sections()"
