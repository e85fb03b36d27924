"""The text of a program as it is being written, and the tables of what may go into it.

Three rules make every program safe to run, and give it one right answer.

- An index is in bounds by construction: `i` is in `range(n)`, `j` is in `range(m)`, and `m` is at
  least 1. No signed integer overflows, and no float is converted to an integer.
- In an `exact` program every finite float is a small whole number, so that no grouping of a sum
  changes it. Programs with `parallel=True` or `fastmath` are exact.
- An iteration on threads touches only its own elements of the outputs. The exceptions are those
  that `njit` promises to get right: reductions, indirect writes and certain dependences.
"""

from contextlib import contextmanager

from fuzzing import writer
from fuzzing.dice import Table

BLOCKS, STATEMENTS = Table(), Table()
FLOATS, WHOLES, TESTS, POSITIONS = Table(), Table(), Table(), Table()

# The axes of each array argument. `inputs.py` says what they hold.
AXES = {
    "x": "i", "p": "ij", "weights": "j", "gaps": "i", "bias": "ij",  # floats that are read
    "z": "i", "at": "i", "order": "i", "centres": "i", "big": "i", "moduli": "i",  # integers
    "left": "ij", "right": "ij",  # bytes that are read
    "u": "i", "v": "i", "a": "ij", "columns": "j",  # floats that are written
    "h": "i", "g": "ij",  # integers that are written
    "sums": "j", "bins": "8", "scattered": "i", "running": "i",  # each for one kind of statement
}  # fmt: skip


class Writer(writer.Writer):
    def __init__(self, dice):
        self.parallel = dice.chance(50)
        self.fastmath = dice.chance(8)
        super().__init__(dice, self.parallel or self.fastmath or dice.chance(20), native=True)
        self.overlaps = self.chance(30)  # Some calls pass arrays that share memory.
        self.checks_bounds = self.chance(5)
        self.has_fastmath_callee = self.has_stencil = False
        self.raises_on_threads = False
        self.owners = ""  # the indices of the threaded loop round the current line
        self.claimed = set()
        self.has_margin = False  # The current loop stops before `n - 1`.

    @contextmanager
    def threaded(self, indices):
        """The lines written meanwhile are in a `prange` over these indices."""
        self.owners, self.claimed = indices if self.parallel else "", set()
        yield
        self.owners = ""

    def body_text(self):
        return "\n".join(self.lines)

    def may_raise(self):
        self.raises_on_threads |= bool(self.owners)

    def own_elements(self, scope, *arrays):
        """The current elements of those arrays which no other thread's iteration touches."""
        return [
            element(name)
            for name in arrays
            if set(self.owners) <= set(AXES[name]) <= set(scope.indices)
        ]

    def divided(self, top, operator, bottom):
        """A scalar division by what may be zero, which follows NumPy's error model on threads.

        There it is written as a call, which only the reference keeps. See `modules.py`.
        """
        if not self.owners:
            return f"({top} {operator} {bottom})"
        name = {"/": "true_divide", "//": "floor_divide", "%": "remainder"}[operator]
        return f"{name}({top}, {bottom})"

    def bounded(self, text):
        """A float that stays small when it is stored and read again."""
        return f"({text}) % 16" if self.exact else text


def element(array):
    return f"{array}[{', '.join(AXES[array])}]"


def in_rows(weight):
    """The weight of a construct that takes the whole of row `i`, and so needs no `j`."""
    return lambda w, scope: weight * (scope.indices == ("i",))


def off_threads(weight):
    return lambda w, scope: weight * (not w.owners)
