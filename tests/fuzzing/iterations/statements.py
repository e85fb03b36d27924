"""Statements. A line that ends in `KEEP` makes a loop end, or writes memory that is read later."""

from fuzzing.iterations.scope import STATEMENTS, Vector
from fuzzing.iterations.values import call_helper, define_helper

KEEP = "  # needed"


def compound(weight):
    return lambda s: weight * (s.indent < 4 + s.is_kernel and s.loops < 2 and len(s.lines) < 24)


def _targets(s):
    return [x for x in s.vectors if x.is_writable]


def _private(s):
    return [x for x in s.vectors if x.is_private]


@STATEMENTS(5)
def definition(s):
    kind = s.pick(*s.kinds(), "test")
    s.define(kind, s.value(kind))


@STATEMENTS(lambda s: 8 + 8 * s.loops)
def update(s):
    kind = s.pick(*(kind for kind, names in s.variables.items() for _ in names))
    name = s.pick(*s.variables[kind])
    if kind == "whole":
        s.say(name + s.fill(" += 1", " = ({whole}) % 13", " -= {test}", " ^= {whole} & 7"))
    else:
        sign = s.pick("=", "+=", "-=", "*=") if kind in ("real", "complex") else "="
        s.say(f"{name} {sign} {s.value(kind)}")


@STATEMENTS(2)
def changing_type(s):
    name = s.define("real", s.pick("0", "1", *["np.float32(0.1)"] * 2 * s.has("narrow")))
    with s.block(s.fill("if {test}:", "for _ in range({whole} % 3):")) as inner:
        inner.say(f"{name} += {s.value('real')}")
    s.say(f"{name} = {name} * 1.0")


@STATEMENTS(lambda s: 2 * (len(s.variables["real"]) > 1))
def swap(s):
    one, other = s.module.dice.shuffled(s.variables["real"])[:2]
    s.say(f"{one}, {other} = {other}, {one}{s.fill('', ' + {real}')}")


@STATEMENTS(lambda s: 3 * s.has("tuples"))
def unpacking(s):
    x, y, z = (s.name("u") for _ in range(3))
    old = s.pick(*s.variables["real"], x)
    if s.chance(40):
        s.say(f"{old}, ({z}, {y}) = {s.value('nest')}")
        s.add("whole", z)
    else:
        source = s.vector("3") if s.chance(30) else None
        s.say(f"{y}, {old}, {z} = {source.text if source else s.value('triple')}")
        s.add("real", z)
    s.add("real", y)


@STATEMENTS(lambda s: (3 + 4 * s.loops) * s.is_kernel)
def output(s):
    s.say(
        s.fill(
            "count[i] += 1", "out[i] += {real}", "rows[i, 1] = {real}", "rows[i, -4] -= {real}",
            "rows[i, {whole} % 5] += {real}", "count[i] = {whole} % 9", "out[i] = {real}",
            *["zout[i] += {complex}"] * 2 * s.has("complex"),
            *["f[i] += {real}"] * 2 * s.has("narrow"),
        )
    )  # fmt: skip


@STATEMENTS(lambda s: 6 * (s.is_kernel and s.has("sharing") and "total" not in "".join(s.lines)))
def shared_sum(s):
    with s.block("for t in range(w):") as inner:
        inner.say(f"total[t] += {s.value('real')}")


@STATEMENTS(lambda s: 8 * (s.has("helpers") and s.is_kernel and len(s.module.helpers) < 3))
def repeated_helper(s):
    kind = s.pick(*s.kinds())
    helper = define_helper(s, kind, (1, 2, 3))
    first = call_helper(s, kind, helper)
    name = s.define(kind, first)
    for _ in range(s.pick(1, 2, 3)):
        # Copies are merged only if they differ in nothing but their numbers.
        varied = f"{helper.name}({{}}".format(s.value("real"))
        again = varied + _after_first_argument(first) if s.chance(80) else first
        if s.chance(50):
            s.define(kind, again)
        else:
            with s.block(s.fill("if {test}:", "for _ in range({whole} % 3):")) as inner:
                inner.say(f"{name} = {again}")


def _after_first_argument(call):
    depth = 0
    for at, character in enumerate(call):
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 1:
            return call[at:]
    return ")"


# Control flow


@STATEMENTS(compound(5))
def branches(s):
    for header in s.pick(["if"], ["if", "else"], ["if", "elif", "else"]):
        with s.block("else:" if header == "else" else f"{header} {s.value('test')}:") as inner:
            inner.statements(1, 1, 2)


def _loop_else(s):
    if s.chance(20):
        with s.block("else:") as inner:
            inner.statements(1)


@STATEMENTS(compound(4))
def counted_loop(s):
    name = s.name("j")
    bounds = s.fill(
        "3", "{whole} % 5", "1, {whole} % 6", "{whole} % 4, -1, -1", "0, {whole} % 7, 2"
    )
    with s.block(f"for {name} in range({bounds}):", True) as inner:
        inner.readable["whole"].append(name)
        inner.statements(1, 2, 3)
    _loop_else(s)


@STATEMENTS(compound(4))
def loop_over_array(s):
    name, item, vector = s.name("j"), s.name("e"), s.vector()
    header = s.pick(
        *[f"{name} in range({vector.length})"] * 4,
        f"{name} in range(len({vector.text}))",
        f"{name}, {item} in enumerate({vector.text})",
    )
    with s.block(f"for {header}:", True) as inner:
        inner.readable["whole"].append(name)
        inner.readable["real"] += [item] * ("enumerate" in header)
        inner.positions.append((name, vector.length))
        inner.statements(1, 2)
    _loop_else(s)


@STATEMENTS(compound(4))
def while_loop(s):
    name = s.name("n")
    s.say(f"{name} = 0")
    test = s.fill(f"{name} < 4 and {{test}}", f"{name} < {{whole}} % 5", "True")
    s.readable["whole"].append(name)
    with s.block(f"while {test}:", True) as inner:
        inner.say(f"{name} += 1{KEEP}")
        if test == "True":
            inner.say(f"if {name} > {s.value('whole')} % 5: break{KEEP}")
        inner.statements(1, 2, 3)
    if test != "True":
        _loop_else(s)


@STATEMENTS(lambda s: 8 * s.may_jump + 4 * (not s.is_kernel) + 1)
def jump(s):
    jumps = ["break", "continue"] * s.may_jump + ["continue"] * s.is_kernel
    with s.block(f"if {s.value('test')}:") as inner:
        inner.statements(0, 0, s.indent < 4)
        returns = not s.is_kernel and (not jumps or s.chance(50))
        inner.say(f"return {inner.value(s.result)}" if returns else s.pick(*jumps))


# Arrays


def _length(s):
    if s.has("lengths") and s.chance(50):
        name = s.name("size")
        s.say(f"{name} = 1 + {s.value('whole')} % 6")
        return name
    return s.pick("3", "3", "5", "12", *["w"] * 2 * s.is_kernel, *(x.length for x in s.vectors))


def _fill(s, name, length):
    at = s.name("j")
    with s.block(f"for {at} in range({length}):{KEEP}") as inner:
        inner.readable["whole"].append(at)
        inner.positions.append((at, length))
        inner.say(f"{name}[{at}] = {inner.value('real')}{KEEP}")


@STATEMENTS(lambda s: s.has("arrays") * (3, 10, 24)[max(2 - len(_private(s)), 0)])
def allocation(s):
    name, form = s.name("v"), s.pick("empty", "zeros", "full", "array", "copy", "computed")
    if form == "array":
        length = "3"
        s.say(
            name + s.fill(" = np.array([{real} * 1.0, {real} * 1.0, 0.5])", " = np.array({triple})")
        )
    elif form in ("copy", "computed"):
        text, length, *_ = s.vector()
        s.say(f"{name} = {text}{'.copy()' if form == 'copy' else s.fill(' * {real}', ' + 1.0')}")
    else:
        length = _length(s)
        s.say(f"{name} = np.{form}({length}{s.fill(', {real} * 1.0') if form == 'full' else ''})")
        if form == "empty":
            _fill(s, name, length)
    s.vectors.append(Vector(name, length, True, True))


@STATEMENTS(lambda s: 5 * (s.has("arrays") and s.has("sharing") and s.is_kernel))
def scratch(s):
    name, length = s.name("scratch"), s.pick("3", "5", "w", "12")
    s.module.prelude.append(f"{name} = np.{s.pick('empty', 'zeros')}({length})")
    if s.chance(30):
        s.say(f"{name}[:] = {s.value('real')}{KEEP}")
    else:
        _fill(s, name, length)
    s.vectors.append(Vector(name, length, True))


@STATEMENTS(lambda s: 2 * s.has("arrays"))
def matrix(s):
    name, size = s.name("M"), s.pick("2", "3", "3", *["w"] * s.is_kernel)
    forms = [f"np.eye({size})", f"np.zeros(({size}, {size}))", f"np.full(({size}, {size}), 0.5)"]
    s.say(f"{name} = {s.pick(*forms, *['GRID.copy()'] * (size == '3'))}")
    s.matrices.append((name, size, True))


@STATEMENTS(lambda s: 6 * any(x[2] for x in s.matrices))
def matrix_update(s):
    name, size, _ = s.pick(*(x for x in s.matrices if x[2]))
    other = s.pick(*(x[0] for x in s.matrices if x[1] == size))
    place = f"{name}[{s.index(size)}, {s.index(size)}]"
    s.say(
        s.fill(place + " += {real}", place + " = {real}", f"{name} += {other}", name + " *= {real}")
    )


@STATEMENTS(lambda s: (8 + 6 * s.loops) * bool(_targets(s)))
def store(s):
    target = s.vector(writable=True) or s.pick(*_targets(s))
    place = f"{target.text}[{s.index(target.length)}]"
    if s.chance(15):
        other = f"{target.text}[{s.index(target.length)}]"
        s.say(f"{place}, {other} = {other}, {place}")
    else:
        s.say(f"{place} {s.pick('=', '=', '+=', '*=')} {s.value('real')}")


@STATEMENTS(lambda s: 6 * bool(_targets(s)))
def array_statement(s):
    target = s.vector(writable=True) or s.pick(*_targets(s))
    source = (s.vector(target.length) or target).text
    whole = target.text + ("" if target.text.isidentifier() and s.chance(70) else "[:]")
    forms = [f"{target.text}[:] = {x}" for x in ("{real}", source, source + " * {real}")]
    s.say(
        s.fill(*forms, f"{whole} += {source}", whole + " *= {real}", f"{whole} -= 0.5 * {source}")
    )


@STATEMENTS(lambda s: (3 + 6 * s.loops) * bool(_private(s)))
def rebinding(s):
    target = s.pick(*_private(s))
    name, source = target.text, (s.vector(target.length) or target).text
    forms = [f"{name} = {name} + {{real}} * {source}", f"{name} = {source}.copy()"]
    for other, length, *_ in _private(s):
        if length == target.length and other != name:
            forms += [f"{name}, {other} = {other}, {name}"] * 2 + [f"{name} = {other}"]
    s.say(s.fill(*forms))


@STATEMENTS(lambda s: 2 * s.has("arrays"))
def alias(s):
    name, vector = s.name("view"), s.vector()
    s.say(f"{name} = {vector.text}")
    s.vectors.append(vector._replace(text=name))


@STATEMENTS(lambda s: compound(2)(s) * bool(_targets(s)))
def insertion_sort(s):
    (name, length, *_), j, at, key = s.pick(*_targets(s)), s.name("j"), s.name("q"), s.name("key")
    s.say(
        f"for {j} in range(1, {length}):",
        f"    {key} = {name}[{j}]",
        f"    {at} = {j} - 1",
        f"    while {at} >= 0 and {name}[{at}] > {key}:",
        f"        {name}[{at} + 1] = {name}[{at}]",
        f"        {at} -= 1{KEEP}",
        f"    {name}[{at} + 1] = {key}",
    )
