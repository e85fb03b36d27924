"""Array code, in a loop and at the top level.

Numba takes seconds to compile an assignment of one array to a slice of another, so most results
are returned or reduced instead.
"""

from fuzzing.programs.callees import ANY, COMPILED, define
from fuzzing.programs.oracle import POISON
from fuzzing.programs.values import term
from fuzzing.programs.writer import BLOCKS, STATEMENTS, in_rows


def combined(w, *operands):
    forms = ["{} + {}", "{} * {}", "{} - 2 * {}", "np.maximum({}, {})", "({} > 0) * {}"]
    if not w.exact:
        forms += ["{} / {}", "np.sqrt(np.abs({})) + {}"]
    return f"({w.pick(*forms).format(*w.dice.shuffled(operands))})"


def wrapping_bytes(w, cut, index):
    """Numba widens bytes within one fused expression, and wraps them between two."""
    text = f"(left{cut} {w.pick('+', '-', '*')} right{cut})"
    if w.chance(25):
        w.line(f"{(name := w.fresh('t'))} = {text}")
        text = name
    divisor = w.pick("2", "np.uint8(3)", f"(2 if {index} % 2 else 3)", None)
    if divisor is None:
        body = ["if k % 2:", "    return 2", "return 3"]
        divisor = f"{define(w, 'divisor', 'k', body, w.pick(*ANY))}({index})"
    return f"({text} {w.pick('//', '//', '>>', '+')} {divisor})"


def keep(w, text):
    """Return an array, or its sum."""
    w.line(f"{(name := w.fresh('result'))} = {text}{w.pick('', '', '.sum()')}")
    w.results.append(name)


# In a loop


@STATEMENTS(in_rows(5))
def row_reduced(w, scope):
    row = w.pick("p[i]", combined(w, "p[i]", w.pick("weights", "p[i - 1]", "x[i]", "bias[0]")))
    w.line(f"u[i] = {w.bounded(row + w.pick('.sum()', '.sum()', '.max()', '.argmin()'))}")


@STATEMENTS(in_rows(3))
def row_updated(w, scope):
    cut = w.pick(":", "1:", "::2")
    if w.chance(15):
        w.line(f"a[i, {cut}] = {w.bounded(combined(w, f'p[i, {cut}]', f'weights[{cut}]'))}")
    elif w.chance(50):
        w.line(f"a[i, {cut}] = {term(w, scope)}")
    else:
        w.line(f"{(view := w.fresh('row'))} = a[i, {cut}]")
        w.line(f"{view} += {w.pick(f'weights[{cut}]', term(w, scope))}")


@STATEMENTS(in_rows(3))
def row_of_bytes(w, scope):
    w.line(f"h[i] = {wrapping_bytes(w, '[i]', 'i')}.sum()")


@STATEMENTS(lambda w, scope: 2 * (scope.indices == ("i",)))
def array_reduction(w, scope):
    w.result("summed", "np.zeros(m)")
    w.line(f"summed {w.pick('+=', '-=')} p[i]")


@STATEMENTS(6)
def small_array(w, scope):
    name = w.fresh("point")
    if w.chance(35):
        w.line(f"{name} = np.array([float({term(w, scope)}), x[i] + 0.0, 1.0])")
    else:
        w.line(f"{name} = np.{w.pick('zeros', 'empty')}(3)")
        with w.block("for k in range(3)"):
            w.line(f"{name}[k] = x[i] * (1 - k)")
    if w.chance(30):
        w.may_raise()
        body = [f"if point[0] == {POISON}:", "    raise ValueError('far', point)"]
        w.line(f"{define(w, 'reject', 'point', body, w.pick(*COMPILED))}({name})")
    elif not w.owners and w.chance(20):
        with w.block("if i == 1"):
            w.line(f"{w.result('escaped', 'np.zeros(3)')} = {name}")
    value = w.pick(f"{name}.sum()", f"{name}[i % 3]", f"{name}[0] - {name}[2]")
    w.line(f"{w.pick(*w.own_elements(scope, 'u', 'a'))} = {w.bounded(value)}")


# At the top level


@BLOCKS(4)
def broadcast(w):
    """In some calls an axis of `bias` has length one, and in one its shape does not fit."""
    keep(w, combined(w, "p", w.pick("bias", "bias", "bias", "weights", "x[:, None]")))


@BLOCKS(3)
def shifted_slices(w):
    keep(w, combined(w, *w.pick(("x[1:]", "x[:-1]"), ("x[::-1]", "x"), ("x[2:]", "z[:n - 2]"))))


@BLOCKS(3)
def update_in_place(w):
    """The operand may overlap the target, and Numba does not copy it first."""
    target, operand = w.pick(("u", "x"), ("a", "bias"), ("a", "p"), ("u", "v[::-1]"), ("u", "2.0"))
    w.line(f"{target} {w.pick('+=', '-=')} {w.pick(operand, w.bounded(f'3.0 * {operand}'))}")


@BLOCKS(1)
def slice_assignment(w):
    w.line(f"u[1:] = {w.bounded(combined(w, w.pick('u[:-1]', 'x[:-1]'), 'x[1:]'))}")


@BLOCKS(3)
def whole_bytes(w):
    keep(w, wrapping_bytes(w, "", "n"))


@BLOCKS(1)
def extreme_integers(w):
    w.line(f"{(name := w.fresh('result'))} = big {w.pick('%', '//')} moduli")
    w.results.append(name)


@BLOCKS(4)
def temporary_read_late(w):
    """What the temporary was computed from changes before the temporary is read."""
    name = w.fresh("t")
    value, change = w.pick(
        ("u * 2.0", "u[: n // 2] = 1.0"),
        ("u.copy()", "u[:] = 0.0"),
        ("x + u", "v[::2] = 3.0"),
        ("x * len(seen)", "seen.append(1)"),
        ("x + seen[0]", "seen[0] = 4"),
    )
    if "seen" in value:
        w.initialised("seen", "[2]")
    w.line(f"{name} = {value}")
    w.line(change)
    keep(w, f"({name} - 1.0)")


@BLOCKS(2)
def whole_reduction(w):
    value = w.pick("x.max()", "x.argmax()", "(x > 0).sum()", "np.sum(p * p)", "x[x > 0].sum()")
    w.line(f"{(name := w.fresh('result'))} = {value}")
    w.results.append(name)


@BLOCKS(3)
def stencil(w):
    array, value = w.pick(
        ("x", "s[-1] + 2 * s[0] - s[1]"),
        ("x", "s[0] - s[2]"),
        ("p", "s[0, 1] + s[1, 0] + s[0, -1] + s[-1, 0]"),
    )
    decorator = w.pick("@numba.stencil", "@numba.stencil", "@numba.stencil(cval=1.0)")
    name = define(w, "smooth", "s", [f"return 1.0 * ({value})"], decorator)
    w.has_stencil = True
    keep(w, f"({name}({array}){w.pick('', ' * bias' if array == 'p' else ' - x')})")
