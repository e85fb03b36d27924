"""Random array code: slices that mostly fit, temporaries, views, masks and reductions.

`a` and `b` are meant to be n by n, and `u` and `v` of length n. Values stay whole numbers, so NumPy
agrees with Numba on every sum. A stretch is a length, with the spellings of a slice that has it.
"""

from contextlib import contextmanager

import numpy as np

from fuzzing.dice import Table

STATEMENTS, VALUES = Table(), Table()
_FIXED = {
    "n": [":", ":", "::-1", ":n", "0:", "-n:"],
    "n - 1": ["1:", ":-1", "1:n", ":n - 1", ":0:-1", "-2::-1"],
    "n - 2": ["1:-1", "2:", ":-2", "n - 2:0:-1"],
    "2": [":2", "-2:", "r:r + 2", "1:4:2"],
    "(n + 1) // 2": ["::2", "::-2", ":(n + 1) // 2"],
}
_MOVING = {
    "{0}": [":{0}", "n - {0}:", "1:{0} + 1"],
    "n - {0} - 1": ["{0} + 1:", ":n - {0} - 1", ":{0}:-1"],
    "2 ": ["{0}:{0} + 2", "{0} - 1:{0} + 1", ":2"],
}


class Writer:
    def __init__(self, dice):
        self.dice, self.pick, self.chance = dice, dice.pick, dice.chance
        self.lines, self.level, self.indices, self.serial = [], 1, [], 0
        self.named = []  # (variable, shape) for each array that is in scope

    def line(self, text):
        self.lines.append("    " * self.level + text)

    @contextmanager
    def block(self, head):
        self.line(f"{head}:")
        self.level, named = self.level + 1, list(self.named)
        yield
        self.level, self.named = self.level - 1, named

    def statements(self, count):
        for _ in range(count):
            STATEMENTS.choose(self.dice, self)(self)

    def stretches(self):
        moving = {
            length.format(i): [text.format(i) for text in texts]
            for i in self.indices
            for length, texts in _MOVING.items()
        }
        return _FIXED | moving

    def shape(self):
        if self.named and self.chance(60):
            return self.pick(*self.named)[1]
        return tuple(self.pick("n", *self.stretches()) for _ in range(self.pick(1, 1, 2)))

    def place(self):
        return self.pick(0, -1, "r", *self.indices * 3, *(f"{i} - 1" for i in self.indices))

    def view(self, shape):
        fitting = [name for name, own in self.named if own == shape]
        if fitting and self.chance(60):
            return self.pick(*fitting)
        cuts = [self.pick(*self.stretches()[length]) for length in shape]
        matrix = self.pick("a", "b", "a", "b", "a.T", "b[::-1]")
        if len(shape) == 2:
            return f"{matrix}[{', '.join(cuts)}]"
        forms = "u[{0}]", "v[{0}]", "{1}[{2}, {0}]", "{1}[{0}, {2}]", "{1}[{2}][{0}]"
        return self.pick(*forms).format(cuts[0], matrix, self.place())

    def value(self, shape, depth=2):
        return VALUES.choose(self.dice, self, shape, depth)(self, shape, depth - 1)

    def number(self):
        return self.pick("2.0", "s", f"u[{self.place()}]", f"a[{self.place()}, {self.place()}]")


def _deep(weight, ndim=None):
    return lambda w, shape, depth: weight * (depth > 0 and ndim in (None, len(shape)))


@VALUES(8)
def view(w, shape, depth):
    return w.view(shape)


@VALUES(_deep(10))
def operator(w, shape, depth):
    other = w.number() if w.chance(30) else w.value(shape, depth)
    return f"({w.value(shape, depth)} {w.pick('+', '-', '+')} {other})"


@VALUES(_deep(3))
def ufunc(w, shape, depth):
    form = w.pick("np.maximum({}, {})", "(np.abs({}) % 5 * {})", "(({} > 0) * {})")
    return form.format(w.value(shape, depth), w.value(shape, depth))


@VALUES(_deep(4, 2))
def broadcast(w, shape, depth):
    small = w.pick(f"{w.value(shape[:1], depth)}[:, None]", w.value(shape[1:], depth))
    return f"({w.value(shape, depth)} + {small})"


@VALUES(_deep(2, 1))
def along_an_axis(w, shape, depth):
    axis = w.pick(0, 1)
    return f"{w.value((*shape, 'n') if axis else ('n', *shape), depth)}.sum(axis={axis})"


@VALUES(_deep(2, 2))
def reshaped(w, shape, depth):
    return f"({w.value(shape, depth)} - {w.value(shape[:1], depth)}.copy().reshape(-1, 1))"


@VALUES(_deep(1, 1))
def not_understood(w, shape, depth):
    return f"np.cumsum({w.value(shape, depth)})"


@VALUES(_deep(2))
def copied_or_reversed(w, shape, depth):
    return w.value(shape, depth) + w.pick(".copy()", "[::-1]")


@STATEMENTS(10)
def store(w):
    shape = w.shape()
    target = w.view(shape)
    w.line(f"{target}{'[:]' * target.isidentifier()} = {w.pick(*[w.value(shape)] * 4, w.number())}")


@STATEMENTS(7)
def update(w):
    shape = w.shape()
    # NumPy copies an operand that overlaps the target, and Numba only one that is computed.
    value = w.pick(f"1.0 * {w.value(shape, 1)}", w.number())
    w.line(f"{w.view(shape)} {w.pick('+=', '-=')} {value}")


@STATEMENTS(12)
def temporary(w):
    shape, w.serial = w.shape(), w.serial + 1
    name = w.pick(f"t{w.serial}", f"t{w.serial}", *(x for x, own in w.named if own == shape))
    w.line(f"{name} = {w.value(shape)}")
    w.named.append((name, shape))


@STATEMENTS(5)
def reduction(w):
    w.line(f"s = (s + {w.value(w.shape())}.{w.pick('sum', 'sum', 'max', 'argmin')}()) % 7")


@STATEMENTS(2)
def masked(w):
    shape = w.shape()[:1]
    mask = f"{w.value(shape, 1)} > 0"
    forms = "{0}[{1}] = 1.0", "{0}[{1}] += 2.0", "s = s + {0}[{1}].sum() % 7"
    w.line(w.pick(*forms).format(w.view(shape), mask))


@STATEMENTS(2)
def looked_up(w):
    other = w.value(("n",), 1)
    w.line(
        w.pick(f"u[at] = {other}", f"v[at] += {other}", f"u[:] = {w.pick('u', 'v')}[at] + {other}")
    )


@STATEMENTS(3)
def scalars(w):
    w.line(w.pick(f"u[{w.place()}] = s", "s = s + 1.0", "r = 1 - r", "u, v = v, u"))


@STATEMENTS(lambda w: 7 * (w.level < 3))
def loop(w):
    index = "ij"[len(w.indices)]
    with w.block(f"for {index} in range({w.pick('n', '1, n - 1', 'n - 1', 'n - 2, 0, -1')})"):
        w.indices.append(index)
        w.statements(w.pick(1, 2, 3))
        w.indices.pop()


@STATEMENTS(lambda w: 3 * (w.level < 4))
def branch(w):
    with w.block(f"if {w.pick('s > 2', f'{w.place()} > 0', 'r')}"):
        w.statements(w.pick(1, 2))
        if w.indices and w.chance(30):
            w.line(w.pick("break", "continue"))


def random_source(dice):
    w = Writer(dice)
    w.statements(dice.pick(2, 3, 4, 5))
    results = ["s", *(name for name, _ in w.named if dice.chance(25))]
    head = "def nest(a, b, u, v, at, n, r):\n    s = 1.0"
    return "\n".join([head, *w.lines, f"    return {', '.join(results)}\n"])


def random_arguments(n, oddity=None):
    """The arguments, and the buffers that they are cut from."""
    random = np.random.default_rng(n)
    buffers = [random.integers(-4, 5, n * n + 2 * n + 3).astype(float) for _ in range(4)]
    a, b = (flat[: n * n].reshape(n, n) for flat in buffers[:2])
    u, v = (flat[:n] for flat in buffers[2:])
    if oddity == "overlapping":
        b, u, v = buffers[0][1 : n * n + 1].reshape(n, n), buffers[0][n : 2 * n], buffers[0][:n]
    elif oddity == "same":
        b, v = a, u
    elif oddity == "broadcasting":
        b, v = b[:1], v[:1]
    elif oddity == "column":
        b = buffers[1][:n].reshape(n, 1)
    elif oddity == "longer":
        b, v = buffers[1][: n * n + n].reshape(n, n + 1), buffers[3][: n + 1]
    return [a, b, u, v, random.integers(-n, max(n, 1), n), n, 1], buffers
