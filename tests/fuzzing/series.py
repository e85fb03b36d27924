"""Random pipelines and time loops, for `fuse_tiles`, `time_tile` and the scheduler's use of them.

Each function takes three arrays of one shape, with 1 or 2 axes, and a number of steps. Every index
is in bounds from `SHORTEST` rows on, and no element is read before it is written.
"""

from fuzzing.dice import Dice

SHORTEST = 7
_HEADER = "import numpy as np\nfrom numba import prange\n\n\ndef f(a, b, c, steps):\n"


class _Writer(Dice):
    def __init__(self, seed):
        super().__init__(seed)
        self.rank, self.lines, self.count = self.pick(1, 2), ["n = len(a)"], 0
        self.lines += ["m = a.shape[1]"] if self.rank == 2 else []
        self.edges = self.pick("", "", "clamp", "modulo", "clamp modulo negative").split()
        self.loops = []

    def allocation(self, is_filled):
        shape = "n" if self.rank == 1 else "(n, m)"
        forms = [f"np.zeros({shape})", "np.ones_like(a)", "b.copy()", f"np.full({shape}, 2.5)"]
        return self.pick(*forms, *[f"np.empty({shape})", "np.empty_like(a)"] * 3 * is_filled)

    def row(self, index, low, high, before):
        """An index near `index`, which runs from `low` to `n - high`. It may need a statement."""
        offset = self.pick(0, 0, -1, 1, -1, 1, 2, -2)
        plain = f"{index} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else index
        if -low <= offset <= high:
            return plain
        edge = self.pick(*self.edges or ["none"])
        if edge == "clamp":
            plain = f"max({plain}, 0)" if offset < 0 else f"min({plain}, n - 1)"
        elif edge == "modulo" or edge == "negative" and offset > 0:
            plain = self.pick(f"({plain}) % n", f"({plain} + n) % n")
        elif edge != "negative":
            return index
        if self.chance(30):
            before.append(f"near{self.count}_{len(before)} = {plain}")
            return before[-1].split()[0]
        return plain

    def sweep(self, target, sources, margins, extra="0.5"):
        """A nest or a statement on slices, which reads `target` only where it writes it."""
        self.count += 1
        (low, high), index, terms, before = margins, f"i{self.count}", [extra], []
        sign = "=" if target not in sources or self.chance(60) else "+="
        others = [name for name in sources if name != target]
        reads = [self.pick(*others) for _ in range(self.pick(1, 2, 3))]
        if self.chance(20):
            for name in reads:
                offset = self.below(low + high + 1) - low
                terms.append(f"{name}[{low + offset} : n - {high - offset}]")
            return [f"{target}[{low} : n - {high}] {sign} 0.25 * ({' + '.join(terms)})"]
        column = ", j" * (self.rank == 2)
        for name in reads:
            across = self.pick(column, column and ", j - 1")
            terms.append(f"{name}[{self.row(index, low, high, before)}{across}]")
        body = [f"{target}[{index}{column}] {sign} 0.25 * ({' + '.join(terms)})"]
        if self.rank == 2:
            body = ["for j in range(m):", *indent(body)]
        self.loops.append(index)
        header = f"for {index} in {self.pick('range', 'prange')}({low}, n - {high}):"
        return [header, *indent(before + body)]

    def margins(self):
        return self.pick((0, 0), (0, 0), (1, 1), (1, 1), (2, 2), (0, 1), (1, 0), (2, 1))

    def point(self, target, value):
        first, second = self.pick(
            ("0", "1"), ("-1", "-2"), ("n - 1", "n - 2"), ("0", "n - 2"), ("-1", "1"), ("3", "3"),
            ("n // 2", "n // 2"), ("n // 3", "n // 3 + 1"),
        )  # fmt: skip
        column = self.pick("", ", 0", ", :") if self.rank == 2 else ""
        forms = [f"{target}[{first}{column}] = {x}" for x in (value, f"{target}[{second}{column}]")]
        return self.pick(*forms, *[f"{target}[:, 0] = {target}[:, -1]"] * (self.rank == 2))

    def sometimes(self, lines, test):
        return [f"if {test}:", *indent(lines)] if self.chance(25) else lines

    def pipeline(self):
        sources, early = ["a", "b"], []
        body = []
        for name in "pqrs"[: self.pick(1, 2, 2, 3, 4)]:
            margins = self.margins()
            made = f"{name} = {self.allocation(margins == (0, 0))}"
            (early if self.chance(30) else body).append(made)
            body += self.sweep(name, sources[-2:], margins)
            sources.append(name)
            if self.chance(20):
                body += self.sometimes(self.sweep(name, sources[-2:], self.margins()), "steps > 3")
            if self.chance(20):
                body += self.sometimes([self.point(name, "1.5")], "steps % 2")
            if self.chance(15):
                body.append(f"gain{len(body)} = steps * 0.5")
        body += self.sweep(self.pick("c", "c", "c", "b"), sources[2:][-2:], self.margins())
        results = ["0", "0", "0", self.pick(*sources)]
        if self.chance(30):
            element = f"{self.pick(sources[-1], 'c')}[last{', 0' * (self.rank == 2)}]"
            update = self.pick("top = max(top, {})", "top += {}").format(element)
            body += ["top = 0.0", "for last in range(1, n):", f"    {update}"]
            self.loops.append("last")
            results = ["top"]
        return [*early, *body, f"return {self.pick(*results)}"]

    def time_loop(self):
        fields, body, closing = ["a", "b", "c"], [], []
        if self.chance(40):
            margins = self.margins()
            body.append(f"new = {self.allocation(margins == (0, 0))}")
            body += self.sweep("new", fields, margins)
            closing += [self.pick("a = new", "b, a = a, new")] * self.chance(60)
            fields = [*fields, "new"]
        if self.chance(15):  # a second name for an array
            one, other = self.pick(*fields), self.pick(*fields)
            body.append(f"old = {self.pick(one, f'{one}[:]', f'{one} if t % 2 else {other}')}")
            fields = [*fields, "old"]
        if self.chance(10):  # an array that outlasts its step
            closing.insert(0, f"kept = {self.pick(*fields)}{self.pick('', ' if t == 1 else kept')}")
        for _ in range(self.pick(1, 2, 2, 3)):
            sweep = self.sweep(self.pick(*fields), fields, self.margins(), self.pick("0.5", "t"))
            body += self.sometimes(sweep, "t % 2 == 0")
            if self.chance(30):
                body.append(self.point(self.pick(*fields), "0.1 * t"))
        if self.chance(25):
            body.append(f"trace[t] = {self.pick(*fields)}[n // 2{', 0' * (self.rank == 2)}]")
        swaps = ["a, b = b, a"], ["a, b, c = b, c, a"], ["spare = a", "a = c", "c = spare"], [], []
        closing = closing or self.pick(*swaps)
        start, header, last = self.pick(
            *[([], "for t in range(steps):", [])] * 3,
            ([], "for t in range(1, steps, 2):", []),
            (["t = 0"], "while t < steps:", ["t += 1"]),
            (["t = steps"], "while t > 0:", ["t -= 1"]),
        )
        loop = [*start, header, *indent(body + closing + last)]
        return ["trace = np.zeros(steps + 1)", "kept = c.copy()", *loop, "return a, b, trace, kept"]


def indent(lines):
    return [f"    {line}" for line in lines]


def write(seed):
    """Return a module's text, its arrays' rank, and the decorator that should suit its `f`."""
    writer = _Writer(seed)
    is_time_loop = writer.chance(50)
    body = writer.time_loop() if is_time_loop else writer.pipeline()
    threads = writer.pick("", ", threads=False")
    names = "'t'" if is_time_loop else ", ".join(map(repr, writer.loops or ["i"]))
    step = f"{'time_tile' if is_time_loop else 'fuse_tiles'}({names}{threads})"
    return _HEADER + "\n".join(indent(writer.lines + body)) + "\n", writer.rank, step
