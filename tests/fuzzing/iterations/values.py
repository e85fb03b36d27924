"""Expressions of each kind. Integers stay small, so that no overflow or conversion is undefined."""

from fuzzing.iterations.scope import KINDS, VALUES, VECTORS, Helper, Scope, Vector

REALS, WHOLES, TESTS, COMPLEXES = (VALUES[kind] for kind in KINDS[:4])


def branch(weight, feature=None):
    """Return the weight of a construct that holds others, which is 0 deep in an expression."""
    return lambda s: weight * max(3 - s.depth, 0) // 2 * (not feature or s.has(feature))


def _add_common_constructs(kind):
    table = VALUES[kind]

    @table(lambda s: 12 * bool(s.readable[kind]))
    def variable(s):
        return s.pick(*s.readable[kind], *s.readable[kind][-2:])

    @table(branch(1))
    def conditional(s):
        return s.fill(f"({{{kind}}} if {{test}} else {{{kind}}})")

    @table(lambda s: branch(3, "helpers")(s) * bool(_helpers(s, kind) or _may_define(s)))
    def call(s):
        return call_helper(s, kind)


for _kind in KINDS:
    _add_common_constructs(_kind)


@REALS(2)
def real_constant(s):
    return s.pick("0.5", "1.25", "-0.3", "2.0", "0.0", "0.1")


@REALS(lambda s: 6 * s.is_kernel)
def real_input(s):
    return s.pick("a[i]", "a[i]", "m[i, 1]", "m[i][-1]", "c", "out[i]", "rows[i, 1]", "a[-1 - i]")


@REALS(branch(8))
def arithmetic(s):
    return s.fill(
        *("({real} + {real})", "({real} - {real})", "({real} * {real})") * 3,
        "({real} / (1.0 + abs({real})))",
        "({real} * {whole})",
        "(-{real})",
        "({real}) ** 2",
        "min({real}, {real})",
        "max({real}, {real})",
        "math.sqrt(abs({real}))",
        "np.floor({real})",
        "({real} * {test})",
    )


@REALS(branch(3, "narrow"))
def narrow(s):
    single = "f[i]" if s.is_kernel else "np.float32(0.1)"
    return s.fill("np.float32({real})", single, f"({single} * np.float32({{real}}))")


@REALS(branch(2, "raising"))
def division(s):
    return s.fill("({real} / ({whole} - 7))", "({real} / ({real} - 3.0))", "({real} / {real})")


@REALS(lambda s: 6 * (s.depth < 4))
def element(s):
    vector = s.vector()
    return f"{vector.text}[{s.index(vector.length)}]"


@REALS(lambda s: 3 * (s.depth < 4 and bool(s.matrices)))
def matrix_element(s):
    text, size, _ = s.pick(*s.matrices)
    return f"{text}[{s.index(size)}, {s.index(size)}]"


@REALS(branch(1, "arrays"))
def array_sum(s):
    return s.pick("{}.sum()", "np.sum({})").format(s.vector().text)


@REALS(branch(4, "tuples"))
def tuple_item(s):
    return s.fill(
        "{triple}[0]", "{triple}[-1]", "{triple}[{whole} % 3]", "{triple}[{whole} % 3 - 3]",
        "{point}.x", "{point}[1]", "{nest}[0]", "{nest}[1][1]", "WEIGHTS[{whole} % 3]",
    )  # fmt: skip


@REALS(branch(4, "complex"))
def complex_part(s):
    return s.fill("{complex}.real", "{complex}.imag", "abs({complex})")


@WHOLES(3)
def whole_constant(s):
    return s.pick("0", "1", "2", "3", "5", "(-1)")


@WHOLES(lambda s: 8 * s.is_kernel)
def whole_input(s):
    return s.pick("k[i]", "k[i]", "k[i]", "i", "w", "count[i]")


@WHOLES(branch(5))
def whole_arithmetic(s):
    return s.fill(
        "({whole} + {whole})", "({whole} - {whole})", "({whole} * {whole} % 11)", "({whole} // 2)",
        "({whole} & 3)", "abs({whole})", "min({whole}, {whole})", "int({test})",
        "STEPS[{whole} % 4]", "({whole} >> 1)",
    )  # fmt: skip


@WHOLES(lambda s: branch(1)(s) * bool(s.readable["real"]))
def truncation(s):
    name = s.pick(*s.readable["real"])
    return f"(int({name}) if abs({name}) < 50 else 1)"


@WHOLES(branch(2, "raising"))
def whole_division(s):
    return s.fill("({whole} // ({whole} - 7))", "({whole} % ({whole} + 8))")


@WHOLES(branch(1, "tuples"))
def whole_item(s):
    return s.fill("{nest}[1][0]", "{point}.tag", "(2, 0, 1)[{whole} % 3]")


@TESTS(10)
def comparison(s):
    return s.fill(
        "({real} < {real})", "({real} > 0.2)", "({real} >= {real})", "({whole} < {whole})",
        "({whole} % 2 == 0)", "({whole} != {whole})",
    )  # fmt: skip


@TESTS(branch(3))
def logic(s):
    return s.fill(
        "({test} and {test})", "({test} or {test})", "(not {test})", "(-1 < {real} < {real})"
    )


@COMPLEXES(4)
def complex_leaf(s):
    return s.fill("complex({real}, {real})", "(0.5 - 1j)", *["z[i]", "zout[i]"] * 2 * s.is_kernel)


@COMPLEXES(branch(8))
def complex_arithmetic(s):
    return s.fill(
        "({complex} + {complex})", "({complex} - {real})", "({complex} * {complex})",
        "({real} * {complex})", "({complex} ** 2)", "({complex} / complex({real}, 1.5))",
        "({complex} / 2)", "(-{complex})", "{complex}.conjugate()", "({real} + 1j * {real})",
        *["({complex} / {complex})"] * s.has("raising"),
    )  # fmt: skip


def double(s):
    """Tuples of different types do not unify, so each float in one is a float64."""
    return s.fill("np.float64({real})" if s.has("narrow") else "{real}")


@VALUES["triple"](6)
def triple(s):
    return f"({double(s)}, {double(s)}, {double(s)})"


@VALUES["point"](6)
def point(s):
    form = s.pick("Point({}, {}, {})", "Point({0}, tag={2}, y={1})")
    return form.format(double(s), double(s), s.fill("({whole} + 0)"))


@VALUES["nest"](6)
def nest(s):
    return f"({double(s)}, ({s.value('whole')} + 0, {double(s)}))"


# Arrays


@VECTORS(lambda s: 12 * bool(s.vectors))
def named_vector(s):
    return s.pick(*s.vectors)


@VECTORS(1)
def table(s):
    return Vector("TABLE", "5")


@VECTORS(lambda s: 5 * s.is_kernel)
def input_view(s):
    return s.pick(
        Vector("m[i]", "5"),
        Vector("m[i, 1:4]", "3"),
        Vector("m[i, -3:]", "3"),
        Vector("m[i, ::2]", "3"),
        Vector("m.T[:, i]", "5"),
        Vector("m[i, :w]", "w"),
        Vector("m[-1 - i]", "5"),
        Vector("columns[:, i]", "5"),
        Vector("columns.T[i]", "5"),
        Vector("long[i : i + 3]", "3"),
        Vector("long[i : i + w]", "w"),
        Vector("m[k[i] % len(m)]", "5"),
        *[Vector("rows[i]", "5", True), Vector("rows[i, :3]", "3", True)] * 2,
    )


@VECTORS(lambda s: 2 * bool(s.vectors))
def part(s):
    text, length, is_writable, _ = s.pick(*s.vectors)
    views = [("::-1", length), (":", length), (":1", "1"), ("-1:", "1")]
    if length.isdigit() and int(length) > 3:
        views += [(":3", "3"), ("1:4", "3"), ("-3:", "3")]
    where, length = s.pick(*views)
    return Vector(f"{text}[{where}]", length, is_writable)


@VECTORS(lambda s: 4 * (s.depth < 4 and bool(s.matrices)))
def matrix_line(s):
    text, size, is_writable = s.pick(*s.matrices)
    form = s.pick("{}[{}]", "{}[:, {}]", "{}.T[{}]", "{}[{}, :]")
    return Vector(form.format(text, s.index(size)), size, is_writable)


# Helpers


def _helpers(s, kind):
    return [x for x in s.module.helpers if x.result == kind]


def _may_define(s):
    return s.level < 3 and len(s.module.definitions) + s.level < 3


def call_helper(s, kind, helper=None):
    """Return a call of a helper, which may be a new one. The kind "new" is a new array."""
    known = _helpers(s, kind)
    if helper is None:
        is_new = not known or _may_define(s) and s.chance(30)
        helper = define_helper(s, kind) if is_new else s.pick(*known)
    given = [_argument(s, parameter) for parameter in helper.parameters]
    given += s.pick([], [], [s.value("real")], [f"scale={s.value('real')}"], ["shift=2"])
    return f"{helper.name}({', '.join(given)})"


def _argument(s, kind):
    if kind == "target":
        return found.text if (found := s.vector(writable=True)) else "np.ones(3)"
    return s.vector().text if kind == "vector" else s.value(kind)


def define_helper(caller, result, sizes=(0, 1, 1, 2)):
    s = Scope(caller.module, caller.level + 1, result)
    arrays = ["vector", "vector", "target"] * s.has("arrays")
    kinds = ["real", *(s.pick(*s.kinds(), *arrays) for _ in range(s.pick(0, 1, 1, 2)))]
    names = [s.name("p") for _ in kinds]
    for kind, name in zip(kinds, names, strict=True):
        if kind in KINDS:
            s.add(kind, name)
        else:
            s.vectors.append(
                Vector(name, s.pick(f"len({name})", f"{name}.shape[0]"), kind == "target")
            )
    s.readable["real"].append("scale")
    s.readable["whole"].append("shift")
    s.statements(*sizes)
    if s.chance(60):  # A return from a loop keeps the helper from the inliner of small functions.
        s.say(f"for _ in range({s.value('whole')} % 3):")
        s.say(f"    if {s.value('test')}: return {s.value(result)}")
    s.say(f"return {s.value(result)}")
    helper = Helper(s.name("helper"), kinds, result)
    header = f"def {helper.name}({', '.join(names)}, scale=0.75, shift=1):"
    s.module.definitions.append("\n".join(["@njit", header, *s.lines]))
    s.module.helpers.append(helper)
    return helper
