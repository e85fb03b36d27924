"""What the function that is being written has defined so far, and the tables of constructs."""

from collections import Counter
from contextlib import contextmanager
from copy import copy
from itertools import count
from typing import NamedTuple

from fuzzing.dice import Table

# A triple holds three floats, a point is a named tuple, and a nest is `(float, (int, float))`.
KINDS = ("real", "whole", "test", "complex", "triple", "point", "nest")
VALUES = {kind: Table() for kind in KINDS}
VECTORS, STATEMENTS = Table(), Table()
OPTIONAL = ("complex", "tuples", "arrays", "lengths", "helpers", "narrow", "raising", "sharing")


class Vector(NamedTuple):
    """An array of float64 with one axis and at least one element."""

    text: str
    length: str
    is_writable: bool = False
    is_private: bool = False  # If so, it is a whole contiguous array that the iteration made.


class Helper(NamedTuple):
    name: str
    parameters: list  # of kinds, which include "vector" and "target", a vector that it may change
    result: str


class Module:
    """What the functions of one program share. Each program uses only some optional features."""

    def __init__(self, dice):
        self.dice, self.serial, self.used = dice, count(), Counter()
        self.features = {x for x in OPTIONAL if dice.chance(_PERCENTS.get(x, 30))}
        self.helpers, self.definitions, self.prelude = [], [], []


_PERCENTS = {"helpers": 75, "arrays": 80, "tuples": 45, "raising": 15, "sharing": 20}


class Scope:
    def __init__(self, module, level=0, result=None):
        self.module, self.level, self.result = module, level, result
        self.pick, self.chance = module.dice.pick, module.dice.chance
        self.lines, self.indent, self.depth = [], 1, 0
        self.readable = {kind: [] for kind in KINDS}
        self.variables = {kind: [] for kind in KINDS}
        self.vectors, self.matrices, self.positions = [], [], []
        self.loops, self.may_jump = 0, False

    @property
    def is_kernel(self):
        return not self.level

    def has(self, feature):
        return feature in self.module.features

    def name(self, stem):
        return f"{stem}{next(self.module.serial)}"

    def say(self, *lines):
        self.lines += ["    " * self.indent + line for line in lines]

    def make(self, table, *args):
        """Return a random construct of the table. The deeper it is, the more often it is a leaf."""
        construct = table.choose(self.module.dice, self)
        self.module.used[construct.__name__] += 1
        self.depth += 1
        try:
            return construct(self, *args)
        finally:
            self.depth -= 1

    def value(self, kind):
        return self.make(VALUES[kind])

    def fill(self, *templates):
        """Pick a template, and put a new value in the place of each field such as `{real}`."""
        return self.pick(*templates).format_map(_Fields(self))

    def vector(self, length=None, writable=False):
        """Return an array that exists already, or a view of one. There may be none."""
        for _ in range(12):
            found = self.make(VECTORS)
            if length in (None, found.length) and (found.is_writable or not writable):
                return found
        return None

    def index(self, length):
        known = [name for name, bound in self.positions if bound == length]
        if known and self.chance(75):
            return self.pick(*known, *known, f"-1 - {known[-1]}", f"{length} - 1 - {known[-1]}")
        if self.chance(55):
            size = int(length) if length.isdigit() else 1
            return str(self.pick(*range(size), *range(-size, size)))
        return f"{self.value('whole')} % {length}{self.pick('', '', '', f' - {length}')}"

    def define(self, kind, text):
        name = self.name(kind[0] if kind != "test" else "b")
        self.say(f"{name} = {text}")
        self.add(kind, name)
        return name

    def add(self, kind, name):
        self.readable[kind].append(name)
        self.variables[kind].append(name)

    def statements(self, *counts):
        for _ in range(self.pick(*counts)):
            depth, self.depth = self.depth, -1
            self.make(STATEMENTS)
            self.depth = depth

    @contextmanager
    def block(self, header, is_loop=False):
        """Yield the scope of an indented block, whose names end with it."""
        self.say(header)
        inner = copy(self)
        inner.indent += 1
        inner.loops, inner.may_jump = self.loops + is_loop, self.may_jump or is_loop
        inner.readable = {kind: [*names] for kind, names in self.readable.items()}
        inner.variables = {kind: [*names] for kind, names in self.variables.items()}
        inner.vectors, inner.matrices = [*self.vectors], [*self.matrices]
        inner.positions = [*self.positions]
        yield inner

    def kinds(self):
        tuples = ["triple", "point", "nest"] * self.has("tuples")
        return ["real", "real", "real", "whole", *tuples, *["complex"] * 3 * self.has("complex")]


class _Fields:
    def __init__(self, scope):
        self.scope = scope

    def __getitem__(self, kind):
        return self.scope.value(kind)
