"""Random loop nests, and arguments that keep them in bounds.

A nest is written twice: as the function under test, and as a shadow with the same loops that only
records indices. The shadow gives each array the smallest shape that fits, so that a negative index
lands on an element that some iteration uses, and one step too far is out of bounds.
"""

import re
from dataclasses import dataclass

import numpy as np

RANKS = {"a": 2, "b": 2, "u": 1, "v": 1, "f": 1, "g": 2, "h": 1, "p": 2, "x": 1, "z": 1, "at": 1}
INTEGERS = {"g", "h", "z", "at"}
TWINS = [("a", "b"), ("a", "p"), ("b", "p"), ("u", "v"), ("u", "x"), ("v", "x"), ("h", "z")]
REACH = 6  # the elements of `at`, which index other arrays, are below this
SEEDS = {"s": "0.0", "c": "0", "best": "-3.0", "where": "-1", "last": "0.5"}


class Dice:
    """Random choices. `below(n)` gives one of `range(n)`."""

    def __init__(self, below):
        self.below = below

    def pick(self, *options):
        return options[self.below(len(options))]

    def chance(self, percent):
        return self.below(100) >= 100 - percent

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.below(len(items))) for _ in range(len(items))]


@dataclass(frozen=True)
class Scope:
    indices: tuple = ()
    numbers: tuple = ()  # float temporaries
    rows: tuple = ()  # (name, array, index) for each row view


class Writer:
    """With `exact`, floats stay small whole numbers, whose sums no grouping can change."""

    def __init__(self, dice, exact):
        self.pick, self.chance, self.dice, self.exact = dice.pick, dice.chance, dice, exact
        self.lines, self.shadow, self.touches, self.results = [], [], [], {}
        self.wild = self.pick(0, 0, 10, 10, 30)  # how often, in percent, to do something awkward
        self.margin = self.pick(0, 1, 1)
        self.serial = 0

    def source(self):
        depth, shape = self.pick(2, 1, 2, 2, 3, 3), self.pick("one", "one", "one", "two", "time")
        if shape == "time":
            self.emit(1, "for t in range(r):", both=True)
        if self.chance(10):
            self.pixels(1 + (shape == "time"))
        else:
            depth = min(depth, 3 - (shape != "one"))
            self.loops(1 + (shape == "time"), Scope(), depth, shape != "one")
        if shape == "time" and self.chance(60) and {"u", "v"} <= set(self.words()):
            self.emit(2, "u, v = v, u")
        parameters = [name for name in RANKS if name in self.words()] + ["n", "m", "r"]
        head = [f"def nest({', '.join(parameters)}):"]
        head += [f"    {name} = {seed}" for name, seed in self.results.items()]
        tail = [f"    return {', '.join(self.results)}"] * bool(self.results)
        return "\n".join([*head, *self.lines, *tail, ""])

    def words(self):
        return re.findall(r"\w+", " ".join(self.lines))

    def emit(self, level, text, both=False):
        self.lines.append("    " * level + text)
        self.shadow += ["    " * level + touch for touch in self.touches]
        self.touches = []
        if both:
            self.shadow += ["    " * level + text, "    " * (level + 1) + "pass"]

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def result(self, name):
        self.results.setdefault(name, SEEDS.get(name, "-1"))
        return name

    # Loops

    def loops(self, level, scope, depth, several):
        bounds = self.bounds(scope)
        for _ in range(self.pick(2, 2, 3) if several else 1):
            self.loop(level, scope, depth, bounds if self.chance(75) else self.bounds(scope))

    def pixels(self, level):
        """A row of pixels with `m` colours each, which only ever index the last axis."""
        self.emit(level, f"for i in range({self.margin}, n):", both=True)
        self.emit(level + 1, "for colour in range(m):", both=True)
        shifts = ("i", "i - 1", "i + 2", "i + r", "max(i - 1, 0)")
        reads = [self.touch(self.pick(*"ppa"), self.pick(*shifts), "colour") for _ in range(2)]
        self.emit(level + 2, f"{self.touch('a', 'i', 'colour')} = ({' + '.join(reads)}) % 16")

    def bounds(self, scope):
        start, stop = str(self.margin), self.pick("n", "m", "n", "m", "n - 1", "5", "8")
        if scope.indices and self.chance(30):
            outer = self.pick(*scope.indices)
            start, stop = self.pick(
                (start, outer), (outer, stop), (f"{outer} + 1", stop), (start, f"{outer} + 1"),
                (outer, f"{outer} + 3"), (start, f"n - {outer}"), (start, f"2 * {outer}"),
                (f"max({outer} - 2, 0)", f"min({outer} + 2, n)"), (f"{outer} // 2", stop),
            )  # fmt: skip
            if self.chance(self.wild):
                return f"range(min(at[{outer}], {stop}))", f"range({stop})"
        step = self.pick(2, -1, -1, 3, -2, "r + 1") if self.chance(15 + self.wild) else 1
        if step in (-1, -2):
            text = f"range({stop} - 1, {start} - 1, {step})"
        else:
            parts = [start, stop, str(step)][: 2 + (step != 1)]
            text = f"range({', '.join(parts[parts[0] == '0' and step == 1 :])})"
        return text, text

    def header(self, level, index, bounds):
        """`bounds` holds the range, and one for the shadow that covers it and reads no array."""
        for outer in re.findall(r"at\[(\w)\]", bounds[0]):
            self.touches.append(f"touch('at', {outer})")
        self.emit(level, f"for {index} in {bounds[1]}:", both=True)
        self.lines[-1] = "    " * level + f"for {index} in {bounds[0]}:"

    def loop(self, level, scope, depth, bounds):
        index = "ijk"[len(scope.indices)]
        self.header(level, index, bounds)
        self.body(level + 1, Scope((*scope.indices, index), scope.numbers, scope.rows), depth - 1)
        if self.chance(self.wild // 3):
            self.emit(level, "else:")
            self.emit(level + 1, f"{self.result('c')} += 1")
        if level == 1 and self.chance(self.wild // 2):
            self.result(index)

    def body(self, level, scope, depth):
        if not depth:
            for _ in range(self.pick(0, 0, 1, 2)):
                scope = self.prelude(level, scope)
            for _ in range(self.pick(1, 1, 2)):
                self.statement(level, scope)
            return
        form = self.pick("perfect", "perfect", "perfect", "total", "mixed", "siblings")
        if form == "total" and depth == 1:
            total, index = self.pick(self.fresh("total"), "total"), "ijk"[len(scope.indices)]
            self.emit(
                level, f"{total} = {self.pick('0.0', '0') if self.chance(60) else self.term(scope)}"
            )
            self.header(level, index, self.bounds(scope))
            inner = Scope((*scope.indices, index), scope.numbers, scope.rows)
            self.emit(level + 1, f"{total} {self.pick('+=', '-=')} {self.term(inner)}")
            self.emit(level, f"{self.target(scope)} = {total}")
            return
        if form in ("mixed", "siblings"):
            for _ in range(self.pick(1, 0, 2)):
                scope = self.prelude(level, scope)
            if self.chance(30):
                self.statement(level, scope)
        branch = self.chance(self.wild // 2)
        if branch:
            self.emit(level, f"if {self.test(scope)}:")
            self.shadow.append("    " * level + "if True:")
        self.loops(level + branch, scope, depth, form == "siblings")
        if form == "mixed" and self.chance(60):
            self.statement(level, scope)

    # Statements

    def prelude(self, level, scope):
        kind = self.pick("number", "number", "row", "jump")
        if kind == "row":
            row = self.fresh("row"), self.pick("p", "a"), self.pick(*scope.indices)
            self.touches.append(f"touch({row[1]!r}, {row[2]}, 0)")
            self.emit(level, "{} = {}[{}]".format(*row))
            return Scope(scope.indices, scope.numbers, (*scope.rows, row))
        if kind == "jump" and self.chance(20 + self.wild):
            self.emit(level, f"if {self.test(scope)}:")
            self.emit(level + 1, "break" if self.chance(self.wild) else "continue")
            return scope
        name = self.pick(self.fresh("w"), "w0")  # People use one name in several loops.
        if self.chance(12):
            self.emit(level, f"{(scratch := self.fresh('w'))} = np.zeros(2)")
            name = f"{scratch}[1]"
        self.emit(level, f"{name} = {self.term(scope)}")
        return Scope(scope.indices, (*scope.numbers, name), scope.rows)

    def statement(self, level, scope):
        if not self.chance(20):
            return self.emit(level, self.simple(level, scope))
        if self.chance(25):
            target = self.target(scope)
            for head in (f"if {self.test(scope)}:", f"elif {self.test(scope)}:", "else:"):
                self.emit(level, head)
                self.shadow += ["    " * level + "if True:", "    " * (level + 1) + "pass"]
                self.emit(level + 1, f"{target} = {self.term(scope)}")
            return
        for head in [f"if {self.test(scope)}:"] + ["else:"] * self.chance(50):
            self.emit(level, head)
            self.shadow += ["    " * level + "if True:", "    " * (level + 1) + "pass"]
            self.emit(level + 1, self.simple(level + 1, scope))

    def simple(self, level, scope):
        kind = self.pick(*["store"] * 5, *["add"] * 4, "integer", "integer", "fold", "fold", "odd")
        if kind == "store":
            return f"{self.target(scope)} = {self.term(scope)}"
        if kind == "add":
            target = self.target(scope, self.chance(50))
            return f"{target} {self.pick('+=', '+=', '-=')} {self.term(scope)}"
        if kind == "integer":
            target = self.element(self.pick("g", "h"), scope)
            return f"{target} {self.pick('+=', '=', '^=', '|=')} {self.whole(scope)}"
        if kind == "fold":
            name = self.result(self.pick("c", "s", "c", "best", "last"))
            value = self.whole(scope) if name == "c" else self.term(scope)
            forms = {
                "c": ("c += {}", "c = c - {}", "c = max(c, {})", "c ^= {}"),
                "s": ("s += {}", "s = s - {}"),
                "best": ("best = max(best, {})", "best = min(best, {})"),
                "last": ("last = {}",),
            }
            return self.pick(*forms[name]).format(value)
        kind = self.pick("argmax", "histogram", "while", "carry", "update", "update")
        if kind == "histogram":
            return f"{self.touch('h', self.indirect(scope))} += 1"
        if kind == "carry":
            return f"{self.result('c')} = (c * 3 + {self.whole(scope)}) % 101"
        if kind == "update" and scope.numbers:
            name = self.pick(*scope.numbers)
            return f"{name} = " + self.pick("{1}", "({0} + {1}) % 16").format(
                name, self.term(scope)
            )
        name = self.fresh("w")
        if kind == "while":
            self.emit(level, f"{name} = {self.whole(scope)} % 5")
            self.emit(level, f"while {name} > 0:")
            self.emit(level + 1, f"{name} -= 2")
            return f"{self.target(scope)} += {name}"
        self.emit(level, f"{name} = {self.term(scope)}")
        best, where = self.result("best"), self.result("where")
        test = f"if {name} {self.pick('>', '>=', '<')} {best}:"
        return (
            f"{test}\n{'    ' * (level + 1)}{best}, {where} = {name}, {self.pick(*scope.indices)}"
        )

    # Expressions

    def target(self, scope, narrow=False):
        rows = [row for row in scope.rows if row[1] == "a"]
        if rows and self.chance(60):
            return self.in_row(self.pick(*rows), scope)
        if len(scope.indices) > 1 and not (narrow or self.chance(self.wild)):
            return self.element(self.pick("a", "b", "a", "b", "f"), scope)
        return self.element(self.pick("u", "v"), scope)

    def term(self, scope):
        text = self.operand(scope)
        for _ in range(self.pick(1, 0, 1, 2)):
            form = self.pick("{} + {}", "{} * {}", "({} - {})", "{} + {}", "max({}, {})")
            text = form.format(text, self.operand(scope))
        if self.chance(5):
            text = f"({text} if {self.test(scope)} else 1.0)"
        grows = re.search(r"\b([abuvf]|row\d+|w\d+|s|last)\b", text)
        return f"({text}) % 16" if self.exact and grows else text

    def operand(self, scope):
        kind = self.pick("input", "input", "local", "output", "constant")
        if kind == "local" and scope.rows and self.chance(60):
            return self.in_row(self.pick(*scope.rows), scope)
        if kind == "local" and scope.numbers:
            return self.pick(*scope.numbers)
        if kind == "output":
            if self.chance(self.wild // 2):
                return self.result(self.pick("s", "last"))
            names = ("a", "b", "a", "b", "f") if len(scope.indices) > 1 else ("u", "v")
            return self.element(self.pick(*names), scope, shifted=self.chance(50))
        if kind == "constant":
            return self.pick("2.0", "-1.0", f"float({self.pick(*scope.indices)})")
        return self.element(self.pick("x", "p"), scope, shifted=self.chance(40), free=True)

    def whole(self, scope):
        if self.chance(self.wild):
            return f"({self.element(self.pick('g', 'h'), scope, shifted=True)} % 7)"
        value = self.element("z", scope, free=True)
        return self.pick(value, f"({value} + {self.pick(*scope.indices)})", f"({value} * 3 >> 1)")

    def test(self, scope):
        one, other = self.pick(*scope.indices), self.pick(*scope.indices, "m", "3")
        if self.chance(50):
            return f"{self.element('x', scope, free=True)} > 0"
        if self.chance(30):
            edges = ("{0} == 0", "0 < {0} < n - 1", "{0} - {1} >= 0", "{0} == 0 or {0} >= m - 2")
            return self.pick(*edges, "not {0} + r < n").format(one, other)
        return self.pick(f"{one} % 2 == 0", f"{one} < {other}", f"{one} != {other}", f"{one} > 1")

    def in_row(self, row, scope):
        name, array, first = row
        self.touch(array, first, scope.indices[-1])
        return f"{name}[{scope.indices[-1]}]"

    def indirect(self, scope):
        self.touches.append(f"touch('at', {(index := self.pick(*scope.indices))})")
        return f"at[{index}]"

    def element(self, array, scope, shifted=False, free=False):
        """Mostly the element that belongs to the iteration, so that most steps are legal."""
        indices = scope.indices
        if free or self.chance(self.wild):
            indices = self.dice.shuffled(indices)
        elif RANKS[array] == 1 and array != "f":
            indices = [self.pick(*indices)]
        parts = [
            self.index(name, scope, shifted, free)
            for name in (*indices, *indices)[: 2 if array == "f" else RANKS[array]]
        ]
        if array == "f":
            return self.touch("f", f"({parts[0]}) * m + {parts[1]}")
        return self.touch(array, *parts)

    def index(self, name, scope, shifted, free):
        if self.chance(self.wild + 10 * free):
            other = self.pick(*scope.indices)
            odd = self.pick(
                f"2 * {name}", f"{name} + {other}", f"n - {name}", "0", "-1", f"-{name}", "at",
                f"{name} - {other}", f"{name} // 2", f"({name} + 1) % 4", f"{name} + r",
            )  # fmt: skip
            return self.indirect(scope) if odd == "at" else odd
        if shifted and self.chance(15):
            edges = ("max({} - 1, 0)", "min({} + 2, n - 1)", "({} + 1) % (n + 1)", "abs({} - 2)")
            return self.pick(*edges, "({} + m) % (m + 1)").format(name)
        return name + (self.pick("", " - 1", " + 1", " - 1", " + 2") if shifted else "")

    def touch(self, array, *parts):
        for reach in (0, REACH - 1):
            shadows = (re.sub(r"at\[\w\]", str(reach), part) for part in parts)
            self.touches.append(f"touch({array!r}, {', '.join(shadows)})")
        return f"{array}[{', '.join(parts)}]"


@dataclass(frozen=True)
class Nest:
    source: str
    shadow: str
    exact: bool
    dtypes: dict
    layouts: dict

    @property
    def arrays(self):
        return self.source.partition("(")[2].partition(")")[0].split(", ")[:-3]

    def shapes(self, sizes):
        shapes = {name: [1] * rank for name, rank in RANKS.items()}

        def touch(name, *index):
            needed = (at + 1 if at >= 0 else -at for at in index)
            shapes[name] = list(map(max, shapes[name], needed))

        names = {"touch": touch}
        exec(self.shadow, names)
        names["shadow"](*sizes)
        if "u, v = v, u" in self.source:
            shapes["u"] = shapes["v"] = max(shapes["u"], shapes["v"])
        return shapes

    def arguments(self, sizes, twins=(), offset=0):
        """The arguments, and the buffers that they are cut from, which have room on both sides.

        The two `twins` share a buffer, the second starting `offset` elements further on.
        """
        shapes, buffers, arrays = self.shapes(sizes), {}, []
        random = np.random.default_rng(sizes)
        for name in twins:
            shapes[name] = list(map(max, *(shapes[twin] for twin in twins)))
        for name in self.arrays:
            shape, layout = shapes[name], self.layouts[name]
            count = 2 * int(np.prod(shape)) + 4
            owner = twins[0] if name in twins else name
            if owner not in buffers:
                buffers[owner] = self.values(random, name, count + 24)
            flat = buffers[owner][8 + offset * (name in twins[1:]) :]
            if layout == "strided":
                array = flat[: count - 4].reshape(*shape[:-1], -1)[..., ::-2]
            else:
                array = flat[: np.prod(shape)].reshape(shape, order=layout)
            arrays.append(array)
        scalars = (np.dtype(self.dtypes["n"]).type(size) for size in sizes)
        return [*arrays, *(sizes if self.dtypes["n"] == "int64" else scalars)], [*buffers.values()]

    def values(self, random, name, count):
        if name == "at":
            values = random.integers(0, REACH, count)
        elif self.exact or name in INTEGERS:
            values = random.integers(-5, 6, count)
        else:
            values = random.normal(size=count)
        return values.astype(self.dtypes[name])

    def possible_twins(self):
        return [
            pair
            for pair in TWINS
            if set(pair) <= set(self.arrays) and len({self.dtypes[name] for name in pair}) == 1
            # Exact sums rely on inputs that stay small.
            if not (self.exact and pair[1] in "pxz")
        ]


def nest(dice, exact, native):
    """Unless it is `native`, it has only the types on which CPython and Numba agree."""
    writer = Writer(dice, exact)
    source = writer.source()
    dtypes = {name: "int64" if name in INTEGERS else "float64" for name in RANKS} | {"n": "int64"}
    if native:
        for name in [name for name in RANKS if dice.chance(35)]:
            narrow = ("int32", "int8") if name in INTEGERS else ("float32",)
            dtypes[name] = dice.pick(*narrow, *["uint8"] * (name in ("at", "h")))
    if dice.chance(30 if native else 10):
        dtypes["n"] = "int32"
    layouts = {name: dice.pick("C", "C", "C", "C", "F", "strided") for name in RANKS}
    if "colour" in source and dice.chance(70):
        layouts = dict.fromkeys(RANKS, "C")
    for table in (dtypes, layouts):
        table["v"] = table["u"] if "u, v = v, u" in source else table["v"]
    return Nest(source, "\n".join(["def shadow(n, m, r):", *writer.shadow]), exact, dtypes, layouts)
