"""Constructs that call another function, which has flags, a signature and a history of its own."""

from fuzzing.programs.oracle import POISON
from fuzzing.programs.values import datum, term
from fuzzing.programs.writer import FLOATS, STATEMENTS, WHOLES, in_rows

COMPILED = ("@njit", "@njit", "@numba.njit")
ANY = (*COMPILED, '@njit(inline="always")', "@register_jitable")


def define(w, stem, parameters, body, decorator, before=(), after=()):
    """Add a function to the module. In the lines round it, `{name}` stands for its name."""
    name = w.fresh(stem)
    lines = [*before, decorator, f"def {name}({parameters}):", *(f"    {x}" for x in body), *after]
    w.outside[name] = "\n".join(lines).replace("{name}", name).replace("{NAME}", name.upper())
    return name


def with_options(w, *options):
    return f"@{w.pick('njit', 'njit', 'numba.njit')}({', '.join(filter(None, options))})"


@FLOATS(4)
def callee_of_numbers(w, scope):
    body = w.pick(
        ["return one * 2 - other"],
        ["if one > other:", "    return one", "return other + 1"],
        ["low, high = min(one, other), max(one, other)", "return high - low"],
    )
    name = define(w, "blend", "one, other=1.0", body, w.pick(*ANY))
    return f"{name}({datum(w, scope)}{w.pick('', ', x[i]', ', other=2.0')})"


@FLOATS(lambda w, scope: 4 * (not w.fastmath))
def callee_with_a_signature(w, scope):
    signature = w.pick('"f4(f4)"', '"f8(f4)"', '"f4(f8)"', '["f4(f4)", "f8(f8)"]')
    decorator = with_options(w, signature, w.pick("", "", 'inline="always"'))
    # In float32, adding this number rounds a whole number to an even one.
    body = ["return one + np.float32(2**24)"]
    return f"({define(w, 'shifted', 'one', body, decorator)}({datum(w, scope)}) - 2.0**24)"


@WHOLES(6)
def callee_that_narrows(w, scope):
    option = w.pick(
        '"u1(i8)"', '"i8(i1)"', '"i2(u1)"', 'locals={"slot": numba.uint8}',
        'locals={"slot": numba.int8}',
    )  # fmt: skip
    decorator = with_options(w, option, w.pick("", "", "", 'inline="always"'))
    return f"{define(w, 'low', 'one', ['slot = one * 3', 'return slot'], decorator)}(i + z[i])"


@FLOATS(5)
def callee_with_a_changed_global(w, scope):
    first, use, change = w.pick(
        ("{NAME} = 2.0", "{NAME}", "{NAME} = 3.0"),
        ("{NAME} = 2", "{NAME}", "{NAME} = -1"),
        ("{NAME} = np.array([1.0, 2.0])", "{NAME}[1]", "{NAME}[1] = 5.0"),
        ("{NAME} = (1.0, 2.0)", "{NAME}[0]", "{NAME} = (4.0, 2.0)"),
    )
    # The callee is compiled before the change, or for another type, or only after the change.
    decorator, warm = w.pick(
        (with_options(w, '"f8(f8)"'), ""),
        (with_options(w, '"f8(f8)"', 'inline="always"'), ""),
        (w.pick(*COMPILED), "{name}(1.0)"),
        (w.pick(*COMPILED), w.pick("{name}(1)", "")),
    )
    name = define(w, "gain", "one", [f"return one * {use}"], decorator, [first], [warm, change])
    return f"{name}({datum(w, scope)})"


@FLOATS(lambda w, scope: 6 * (not w.fastmath))
def callee_that_divides(w, scope):
    """Without an error model of its own, a callee inherits that of its first caller."""
    model = w.pick("", "", 'error_model="numpy"', 'error_model="python"')
    decorator, earlier = with_options(w, model), []
    if not w.owners and w.chance(30):
        decorator = w.pick("@register_jitable", with_options(w, model, 'inline="always"'))
    elif w.chance(40):
        first = with_options(w, 'error_model="numpy"')
        earlier = [
            first,
            "def first_{name}(one):",
            "    return {name}(one, 2)",
            "first_{name}(1.0)",
        ]
    body = [w.pick("return np.floor(one / other)", "return one // other", "return one % other")]
    w.may_raise()
    name = define(w, "ratio", "one, other", body, decorator, after=earlier)
    return f"{name}({datum(w, scope)}, {w.pick('d', 'z[i]')})"


@FLOATS(2)
def callee_that_checks_bounds(w, scope):
    name = define(
        w, "fetch", "values, k", ["return values[k]"], with_options(w, "boundscheck=True")
    )
    w.may_raise()
    return f"{name}(x, {w.pick('i + 1', 'i + z[i]', 'i', 'i + d - 2')})"


@FLOATS(3)
def callee_that_raises(w, scope):
    error = w.pick('ValueError("bad value", k)', "IndexError(k, one)", 'ValueError("bad")')
    body = [f"if one == {POISON}:", f"    raise {error}", "return one + 1"]
    w.may_raise()
    return f"{define(w, 'checked', 'one, k', body, w.pick(*ANY))}({datum(w, scope)}, i)"


@FLOATS(lambda w, scope: 1 + 20 * w.fastmath)
def callee_that_tests_for_nan(w, scope):
    """It is compiled before its caller, and so inherits no `fastmath`."""
    body = ["if one != one:", "    return 0.0", "return one"]
    return f"{define(w, 'cleaned', 'one', body, with_options(w, repr('f8(f8)')))}(gaps[i])"


@FLOATS(1)
def callee_with_fastmath(w, scope):
    w.has_fastmath_callee = True
    decorator = with_options(w, "fastmath=True")
    return f"{define(w, 'fast', 'one', ['return one * 3.0 + 1.0'], decorator)}(z[i] % 8)"


@FLOATS(3)
def callee_shared_by_two_callers(w, scope):
    inner = define(w, "inner", "one", ["return one * 2 + 1"], w.pick(*ANY))
    outer = define(w, "outer", "one", [f"return {inner}(one) - 3"], w.pick(*ANY))
    return f"({outer}({datum(w, scope)}) + {inner}({w.pick('x[i]', 'z[i] % 8')}))"


@FLOATS(3)
def function_as_an_argument(w, scope):
    given = define(w, "step", "one", ["return one - 2"], w.pick(*COMPILED))
    name = define(w, "apply", "function, one", ["return function(one) * 2"], w.pick(*COMPILED))
    return f"{name}({given}, {datum(w, scope)})"


@WHOLES(3)
def dtype_as_an_argument(w, scope):
    name = define(w, "cast", "kind, one", ["return kind(one)"], w.pick(*ANY))
    return f"{name}(np.{w.pick('uint8', 'int8', 'int32')}, z[i] * 50)"


@FLOATS(3)
def callee_that_returns_a_tuple(w, scope):
    body = ["if one > 0:", "    return one + 1.0, k", "return 1.0 - one, -k"]
    name = define(w, "split", "one, k", body, w.pick(*ANY))
    return f"{name}({datum(w, scope)}, i % 4)[{w.pick(0, 0, 1)}]"


@FLOATS(in_rows(6))
def callee_with_a_loop(w, scope):
    body = ["total = 0.0", "for k in range(len(row)):", "    total += row[k]", "return total"]
    signatures = with_options(w, '["f8(f8[:])", "f8(f4[:])"]')
    name = define(w, "row_total", "row", body, w.pick(*ANY, signatures))
    return f"({w.bounded(name + w.pick('(p[i])', '(p[i, ::-1])', '(p[i, 1:])'))})"


@STATEMENTS(in_rows(2))
def callee_whose_layout_matters(w, scope):
    """`ravel` gives a view of a contiguous array, and a copy under a signature with any layout."""
    body = ["flat = row.ravel()", "flat[0] = 7.0", "return flat[-1]"]
    decorator = w.pick("@njit", *[with_options(w, '"f8(f8[:])"')] * 2)
    w.line(f"u[i] = {define(w, 'marked', 'row', body, decorator)}(a[i])")


@STATEMENTS(lambda w, scope: 4 * bool(w.own_elements(scope, "u")))
def callee_that_writes(w, scope):
    body = [f"values[k] {w.pick('=', '+=')} value"]
    name = define(w, "put", "values, k, value", body, w.pick(*ANY))
    w.line(f"{name}({w.pick('u', 'v')}, i, {term(w, scope)})")
