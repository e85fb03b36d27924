"""Floats, integers, tests, and positions in an array of length `n`."""

import re

from fuzzing.programs.oracle import POISON
from fuzzing.programs.writer import FLOATS, POSITIONS, TESTS, WHOLES, element, in_rows


def term(w, scope):
    text = w.make(FLOATS, scope)
    if w.chance(55):
        form = w.pick("{} + {}", "{} * {}", "{} - {}", "{} + {}", "max({}, {})")
        text = f"({form.format(text, w.make(FLOATS, scope))})"
    may_grow = w.overlaps or re.search(r"\b(u|v|a|columns|w\d+)\b", text)
    return f"({w.bounded(text)})" if may_grow else text


def whole(w, scope):
    return w.make(WHOLES, scope)


def test(w, scope):
    return w.make(TESTS, scope)


def datum(w, scope):
    """The iteration's element of the input, which is `POISON` here and there in some calls."""
    return element("p" if "j" in scope.indices else "x")


def is_poison(w, scope):
    return f"{datum(w, scope)} == {POISON}"


def unsigned_difference(w):
    """An unsigned value that wraps round for the smallest centres."""
    half = w.initialised("half", "np.uint32(4)", "np.uint8(3)", "np.uint64(2)", "np.uint16(1)")
    return f"(centres[i] - {half})"


# Positions


@POSITIONS(10)
def neighbour(w, scope):
    forms = ["i - 1", "max(i - 1, 0)", "min(i + 2, n - 1)", "(i + 1) % n", "n - 1 - i"]
    forms.append("-np.int64(i)")  # Under an unsigned `n`, a plain `-i` would be out of bounds.
    return w.pick(*forms, "i // 2", *["i + 1"] * (5 * w.has_margin))


@POSITIONS(4)
def position_from_data(w, scope):
    return w.pick("at[i]", "at[i]", "order[i]", "z[i] % n")


@POSITIONS(5)
def narrow_position(w, scope):
    """Whatever these wrap to, its magnitude is at most `i`."""
    return f"np.{w.pick('uint8', 'int8', 'int16', 'uint16', 'uint32', 'uint64')}(i)"


@POSITIONS(4)
def unsigned_position(w, scope):
    forms = ("np.int64({}) % n", "{} % np.uint64(n)", "min({}, np.uint64(n - 1))")
    return w.pick(*forms, "max(np.int32({}), 0) % n").format(unsigned_difference(w))


# Floats


@FLOATS(36)
def own_input(w, scope):
    if "j" in scope.indices:
        return w.pick("p[i, j]", "p[i, j]", "p[i, j]", "x[i]", "weights[j]", "p[i, j - 1]")
    return "x[i]"


@FLOATS(16)
def input_elsewhere(w, scope):
    position = w.make(POSITIONS, scope)
    return f"p[{position}, j]" if "j" in scope.indices else f"x[{position}]"


@FLOATS(6)
def own_output(w, scope):
    return w.pick(*w.own_elements(scope, "u", "v", "a"))


@FLOATS(lambda w, scope: 4 * (not w.owners))
def output_elsewhere(w, scope):
    position = w.make(POSITIONS, scope)
    return f"a[{position}, j]" if "j" in scope.indices else f"u[{position}]"


@FLOATS(lambda w, scope: 25 * bool(scope.numbers))
def temporary(w, scope):
    return w.pick(*scope.numbers)


@FLOATS(5)
def number(w, scope):
    return w.pick("2.0", "-1.0", f"float({whole(w, scope)} % 5)", "np.float32(i % 7)")


@FLOATS(lambda w, scope: 7 * (not w.fastmath))
def quotient(w, scope):
    text = w.divided(datum(w, scope), w.pick("/", "/", "//", "%"), w.pick("d", "z[i]"))
    return f"np.floor({text})" if w.exact else text


@FLOATS(lambda w, scope: 8 * (not w.exact))
def elementary_function(w, scope):
    forms = ("np.sqrt(abs({}))", "math.exp({})", "np.sin({})", "({} ** 2)", "({} / 3)")
    return w.pick(*forms).format(datum(w, scope))


@FLOATS(4)
def guarded_by_an_unsigned_test(w, scope):
    position = unsigned_difference(w)
    return f"(x[{position}] if {position} < {w.pick('n', 'np.uint64(n)')} else 1.0)"


@FLOATS(in_rows(5))
def window_with_unsigned_bounds(w, scope):
    start = unsigned_difference(w)
    cut = w.pick(f"{start}:centres[i] + half", f"{start}:", f":{start}", "np.int8(centres[i]):")
    return f"({w.bounded(f'p[i, {cut}].sum()')})"


@FLOATS(3)
def item_of_a_tuple(w, scope):
    if w.chance(50):
        return f"{w.initialised('taps', '(1.0, -2.0, 3.0)')}[{w.pick('i % 3', '1', '-1')}]"
    return f"{w.initialised('pair', '(x, z)', '(z, x)')}[{w.pick(0, 1)}][i]"


@FLOATS(2)
def item_of_a_list(w, scope):
    return f"{w.initialised('levels', '[1.0, -2.0, 3.0]')}[i % len(levels)]"


# Integers


@WHOLES(20)
def input_integer(w, scope):
    return w.pick("z[i]", "z[i]", f"(z[i] + {w.pick(*scope.indices)})", "(z[i] * 3 >> 1)")


@WHOLES(8)
def narrowed(w, scope):
    return f"np.{w.pick('uint8', 'int8', 'int16', 'uint16')}(z[i] * 50 + i)"


@WHOLES(6)
def wrapped_difference(w, scope):
    forms = ("np.int64({})", "np.int64({} >> np.uint64(60))", "np.uint8({})", "int({} > 5)")
    return w.pick(*forms, "np.int64({} % np.uint64(7))").format(unsigned_difference(w))


@WHOLES(lambda w, scope: 12 * ("j" in scope.indices))
def bytes_combined(w, scope):
    return f"np.int64(left[i, j] {w.pick('+', '-', '*', '^')} right[i, j])"


@WHOLES(7)
def integer_quotient(w, scope):
    return w.divided("(i + 60)", w.pick("//", "%"), w.pick("d", "z[i]"))


# Tests


@TESTS(10)
def test_of_data(w, scope):
    return f"{datum(w, scope)} {w.pick('> 0', '> 0', '< -1', '>= 2')}"


@TESTS(4)
def test_of_an_index(w, scope):
    return w.pick("{} % 3 == 0", "{} > 1", "0 < {} < n - 1").format(w.pick(*scope.indices))


@TESTS(3)
def test_of_an_integer(w, scope):
    return f"{whole(w, scope)} {w.pick('> 0', '% 2 == 0', '>= 0')}"
