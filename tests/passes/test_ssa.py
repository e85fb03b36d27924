"""`ssa`, `if_to_phi` and `bool_to_bit` against the same function, undecorated."""

import ast
import copy
import inspect
import itertools
import random
import textwrap
from collections import deque
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba.typed import List

from ast_tools import UnsupportedError, jit, tile_map, unroll
from ast_tools.passes import (
    apply_ast_passes,
    apply_passes,
    bool_to_bit,
    if_to_phi,
    loop_unroll,
    ssa,
)

flatten = apply_passes([ssa()])


def mux(condition, chosen, other):
    return chosen if condition else other


@pytest.fixture
def define(load_module):
    def define(body, parameters="a, b"):
        text = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        return load_module(f"def f({parameters}):\n{text}\n").f

    return define


class Box(SimpleNamespace):
    def total(self):
        return self.p + 2 * self.q


def generated(rng, conditions, depth=0):
    """Lines of a block. No two `if`s share a test, so that every path can be taken."""

    def value():
        names = ["x", "x", "box.p", "box.q", "box.total()", "y", "3", "z" if depth else "5"]
        return f"{rng.choice(names)} {rng.choice('+-*')} {rng.randrange(2, 99)}"

    for _ in range(rng.randint(1, 3) + 2 * (not depth)):
        kind = rng.random()
        if kind < 0.4 and conditions and depth < 3:
            heads = [f"if {conditions.pop()}:"]
            heads += [f"elif {conditions.pop()}:"] if conditions and rng.random() < 0.3 else []
            for head in heads + (["else:"] if rng.random() < 0.6 else []):
                yield head
                yield from ("    " + line for line in generated(rng, conditions, depth + 1))
        elif kind < 0.55 and depth:
            yield f"return {value()}, box.q"
        elif kind < 0.7:
            yield f"{rng.choice(['y', 'box.p'])} -= {value()}"
        else:
            yield f"{rng.choice(['x', 'y', 'y', 'z', 'box.p', 'box.q'])} = {value()}"


def outcome(function, flags):
    box = Box(p=7, q=11)
    try:
        return function(box, 13, *flags), box
    except UnboundLocalError:
        return None


@pytest.mark.parametrize("seed", range(60))
def test_generated_functions_on_every_path(define, seed):
    rng = random.Random(seed)
    lines = ["y = 1" if seed % 3 else "if c4: y = 1", "z = 2" if seed % 2 else "pass"]
    lines += [*generated(rng, ["c0", "c1", "c2", "c3"]), "return x, y" if seed % 5 else "", "z = 0"]
    plain = define("\n".join(lines), "box, x, c0, c1, c2, c3, c4")
    paths = {flags: outcome(plain, flags) for flags in itertools.product((False, True), repeat=5)}
    results = {None if seen is None else seen[0] is not None for seen in paths.values()}
    strict = None not in results and len(results) == 1
    if not strict:
        with pytest.raises(SyntaxError):
            flatten(plain)
    then = [bool_to_bit(), if_to_phi(mux)] if seed % 4 == 0 else []
    flat = apply_passes([ssa(strict), *then])(plain)
    nodes = list(ast.walk(ast.parse(text := inspect.getsource(flat))))
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    assert len(stored) == len(set(stored)) and "x" not in stored
    assert not any(isinstance(node, ast.If) for node in nodes) and text.count("return ") <= 1
    for flags, seen in paths.items():
        assert seen is None or outcome(flat, flags) == seen, (flags, text)


def test_the_text_its_comments_and_the_symbol_table():
    @apply_passes([ssa()], metadata_attr="notes")
    def clip(x: int, top=9) -> "x":  # noqa: F821
        """Stays first."""
        # Too high?
        if x > top:  # beside
            return top
        elif x < 0:
            x: int = -x  # mirrored
        else:  # fine
            x -= top - 1
        return x

    assert inspect.getsource(clip) == textwrap.dedent('''\
        def clip(x: int, top=9) -> "x":  # noqa: F821
            """Stays first."""
            # Too high?
            _cond_0 = x > top  # beside
            _ssa_reached_1 = _reach(True, _cond_0, False)
            __0_return_0 = top
            _cond_1 = x < 0
            _ssa_reached_3 = _reach(_ssa_reached_1, _cond_1, False)
            x_0: int = -x  # mirrored
            # fine
            x_1 = _isub(x, top - 1, _ssa_reached_3)
            x_2 = x_0 if _cond_1 else x_1
            __0_return_1 = x_2
            return __0_return_0 if _cond_0 else __0_return_1
    ''')
    ((maker, table),) = clip.notes["SYMBOL-TABLE"]
    assert (
        maker is ssa and list(table) == list(range(2, 12)) and table[2] == {"x": "x", "top": "top"}
    )
    assert [table[line]["x"] for line in range(7, 12)] == ["x", "x_0", "x", "x_1", "x_2"]


BODIES = {
    "taken names": "a_0 = _cond_0 = 5\n__0_return_0 = 1\nif a: a = 2\nreturn a, a_0, __0_return_0",
    "unpacking": "if a: a, *b = b, a, 3\nelse: (a), b = b, a\nreturn a, b",
    "earlier target": "c = [0, 0, 0]\nc[b], b = 7, a\nreturn c, b",
    "labels": "a = a + 1\nreal = 2\nreturn dict(a=a).copy(), a.real, real, f'{a:{real}}'",
    "comprehension": "a = [a, b]\nb = 4\na = [a * b for a in a if a]\nreturn a",
    "consumed generator": "a = sum(a * i for i in range(3))\nreturn max(1, 2, key=lambda b: a * b)",
    "inner function": "b = b + 1\ndef g(a, c=a):\n while a < 9: a += b + c\n return a\nreturn g(1)",
    "import": "import os.path\nfrom math import gcd as g\nreturn g(a, b), os.path.sep",
    "global": "global seen\nseen = a\nseen += 1\nif b: a = seen\nreturn a",
    "annotations": "c: d\nif a: c: d = 1\nelse: c: a = 2\nd = 3\nreturn c",
    "assert": "if a == 1: return 0\nif b:\n assert(a < 2), a\nreturn 1",
    "no result": "if a: return\npass",
    "own object": "c = type('C', (), {})()\nif a: c.x = 1\nelse: c.x = b\nreturn vars(c).copy()",
    "unreachable": "if a:\n return 1\n b = c\nelse: return b; c = 1\nreturn c",
    "many returns": "".join(f"if a + b == {n}: return {n}\n" for n in range(20, 0, -1))
    + "return 0",
}


def seen(function, *arguments):
    try:
        return function(*arguments)
    except AssertionError as error:
        return repr(error)


@pytest.mark.quick
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_constructs(define, body):
    plain = define(body)
    flat = apply_passes([ssa(), if_to_phi(mux)])(plain)
    for arguments in itertools.product(range(3), repeat=2):
        assert seen(flat, *arguments) == seen(plain, *arguments)


REFUSED = {
    "for i in a: pass": "a loop",
    "while a: pass": "a loop",
    "with a: pass": "`with`",
    "if a: raise ValueError": "`raise`",
    "if a: print(b)": "a call for its effect",
    "if a: b[0] = 1": "a store",
    "if a: a.b.c = 1": "a store",
    "if a: import os": "`import`",
    "if (c := a): pass": "`:=`",
    "a, b[a] = 1, 2": "an earlier one",
    "if a: b = f(a - 1, b)": "recursive",
    "del a": "`del`",
    "yield a": "`yield`",
    "c = lambda: a; a = 2": "assigned later",
    "c = lambda: a.get(); a.x = 2": "attributes are written",
    "c = f'{a=}'": "prints a name",
    "c = locals()": "by name",
}


@pytest.mark.parametrize("line", REFUSED)
def test_what_cannot_be_flattened_is_refused_at_its_line(define, line):
    plain = define(f"b = b\n{line}\nreturn b")
    with pytest.raises(UnsupportedError, match=REFUSED[line]) as raised:
        flatten(plain)
    assert f"{inspect.getfile(plain)}:3\n      {line}\n" in str(raised.value)


def test_strict_names_the_line_and_a_class_is_refused(define):
    plain = define("if a:\n    c = 1\nb = c\nreturn b")
    with pytest.raises(SyntaxError, match="`c` is not assigned on every path") as raised:
        flatten(plain)
    assert (raised.value.filename, raised.value.lineno) == (inspect.getfile(plain), 4)
    with pytest.raises(TypeError, match="needs a function"):
        flatten(Box)


def test_a_method_reads_once_and_stores_once():
    log = []

    class Counter:
        def __setattr__(self, name, value):
            log.append(value)
            super().__setattr__(name, value)

        @flatten
        def __init__(self, high):
            if high:
                self.__count = 5
            else:
                self.__count = 0

        @apply_passes([ssa(), if_to_phi(lambda c, t, f: t if c else f)])
        def tick(self, reset):
            if reset:
                self.__count = 0
                return None
            self.__count += 1
            self.__count *= 2
            return self.__count

    counter = Counter(True)
    assert [counter.tick(reset) for reset in (0, 1, 0)] == [12, None, 2] and log == [5, 12, 0, 2]
    assert inspect.getsource(Counter.tick).count("self.__count") == 2


def test_bool_to_bit(define):
    plain = define("return a and not b or not(a > 1)  and  b")
    for options, text in {
        (): "a & ~b | ~(a > 1)  &  b",
        (True, False): "a & ~b or ~(a > 1)  &  b",
        (False, False): "a and ~b or ~(a > 1)  and  b",
    }.items():
        assert inspect.getsource(apply_passes([bool_to_bit(*options)])(plain)).endswith(text + "\n")
    for text in ("a < 1 and b", "not a + b", "a and b | 1"):
        with pytest.raises(UnsupportedError, match=r"regroup.*\n.*\.py:2"):
            apply_passes([bool_to_bit()])(define(f"return {text}"))


def test_if_to_phi(define):
    def last_line(step, body):
        return inspect.getsource(apply_passes([step])(define(body))).splitlines()[-1].strip()

    nested = "return (1 if a else 2) if b else 3"
    assert last_line(if_to_phi(mux), nested) == "return __phi(b, __phi(a, 1, 2), 3)"
    assert last_line(if_to_phi(mux, "a"), "return 1 if a else 2") == "return a0(a, 1, 2)"
    with pytest.warns(UserWarning, match="ignored"):
        assert last_line(if_to_phi("np.where", "p"), "return 1 if a else 2").count("np.where(") == 1
    with pytest.raises(TypeError, match="callable"):
        if_to_phi(3)


def test_the_three_passes_make_array_code_and_native_code():
    def encode(x):
        for bit in unroll(range(3)):
            if (x > 0) and not (x & (1 << bit) == 0):
                return bit
        return -1

    values, steps = np.arange(-2, 9), [loop_unroll(), ssa()]
    wanted = [encode(x) for x in values]
    assert (
        list(apply_passes([*steps, bool_to_bit(), if_to_phi(np.where)])(encode)(values)) == wanted
    )
    native = jit(apply_ast_passes([*steps, if_to_phi(jit(mux))])(encode))
    assert [native(x) for x in values] == wanted


PIPELINES = {
    "alone": [ssa()],
    "bits": [ssa(), bool_to_bit()],
    "mux": [ssa(), bool_to_bit(), if_to_phi(mux)],
}


def assert_same_effects(plain, flat, *choices):
    """The results, and the arguments afterwards, agree for each combination of arguments."""
    for arguments in itertools.product(*choices):
        mine, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        np.testing.assert_equal((seen(flat, *mine), mine), (seen(plain, *theirs), theirs))


UPDATES = [
    "b += b\nreturn len(b)",
    "c = b\nc *= 2",
    "if a: b += b\nelse: b *= 3\nb += b\nreturn len(b)",
    "if a & 2:\n if a & 1: return 0\n b *= 2\nb *= 3\nreturn 1",
    "c = b\nif a == 1: return 0\nb *= 2\nreturn len(c)",
    "c = type('C', (), {})()\nc.x = b\nif a: c.x *= 2\nreturn 0",
]


@pytest.mark.parametrize("passes", PIPELINES.values(), ids=PIPELINES)
@pytest.mark.parametrize("body", UPDATES)
def test_updates_change_the_object_only_on_their_own_path(define, body, passes):
    plain = define(body)
    objects = [np.arange(3), [1, 2], (1, 2), deque([1])]
    assert_same_effects(plain, apply_passes(passes)(plain), range(4), objects)


def test_every_operator_updates_in_place(define):
    signs = "+ * - // % ** << >> | & ^".split()
    plain = define(
        "".join(f"a {sign}= {n + 2}\n" for n, sign in enumerate(signs)) + "b /= 2; b @= b"
    )
    assert_same_effects(plain, flatten(plain), [np.arange(9)], [np.ones((2, 2))])


def test_an_update_reaches_the_caller_through_a_phi_that_copies(define):
    plain = define("if a: b += 1\nb *= 2")
    flat = apply_passes([ssa(), if_to_phi(np.where)])(plain)
    for function in (flat, numba.njit(flat)):
        assert_same_effects(plain, function, [False, True], [np.arange(3)])


def test_code_that_runs_on_all_elements_changes_no_argument(define):
    plain = define("c = a\nc -= 1\nif c < 0: a += 10\nelse: b /= 2\na *= 0.5\nreturn a + b + c")
    flat = apply_passes([ssa(), bool_to_bit(), if_to_phi(np.where)])(plain)
    a, b = np.arange(-2, 4), np.arange(6)
    wanted = [plain(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    for function in (flat, numba.njit(flat)):
        assert function(a, b).tolist() == wanted
        assert a.tolist() == [*range(-2, 4)] and b.tolist() == [*range(6)]


def test_both_branches_of_a_wire_are_computed(define):
    class Wire(str):
        def __bool__(self):
            raise TypeError

        def __add__(self, other):
            return Wire(f"({self}+{other})")

    plain = define("if a: b += 1\nelse: b += 2\nreturn b")
    flat = apply_passes([ssa(), if_to_phi("{}?{}:{}".format)])(plain)
    assert flat(Wire("a"), Wire("b")) == "a?(b+1):(b+2)"


def test_a_mapped_loop_can_call_flattened_code(define):
    plain = define("if a > 2: a += b\nelif b: a = divmod(a, b)[1] / b\nreturn a")
    flat = flatten(plain)

    @tile_map(2)
    def apply(x, out):
        for i in range(len(x)):
            out[i] = flat(x[i], i % 3)

    apply(x := np.arange(6.0), out := np.zeros(6))
    assert out.tolist() == [plain(x[i], i % 3) for i in range(6)]


@pytest.mark.parametrize("passes", PIPELINES.values(), ids=PIPELINES)
def test_nested_tests_may_be_integers(define, passes):
    body = """
        if a & 2:
            if a & 1: return 3
            if a & 4: b = 1
            else:
                assert b != 2
                return 2
        elif a & 4:
            if a & 1: return 5
        assert b != 3
        return b
    """
    plain = define(body)
    assert_same_effects(plain, apply_passes(passes)(plain), range(8), range(4))


@pytest.mark.parametrize(
    "body",
    [
        "c = 0\nif a: c = b.pop() + 1 if b else 0\nreturn c",
        "if b:\n c = b.pop()\n return c + 1\nreturn -1",
        "if a: return 1 / a\nreturn 0",
        "if a: a //= a\nreturn a",
        "if not b: return 0\nc = type('C', (), {'x': b.pop()})()\nif a: c.x += 1\nreturn c.x",
        "if len(b) == 2: a, _ = b\nreturn a",
        "if len(b) > a:\n c, (d, *e) = b[a], b\n if c + d > 5: return e\nreturn 0",
        "c = a or None\nif c is None: return 0\nreturn c + 1",
        "c = 1\nif b: c = 2\nelse: b += [a]\nreturn c",
    ],
)
def test_effects_and_failures_stay_on_their_own_path(define, body):
    plain = define(body)
    assert_same_effects(plain, flatten(plain), range(3), [[], [7], [1, 2]])


def test_if_to_phi_refuses_a_call_that_plainly_has_an_effect(define):
    with pytest.raises(UnsupportedError, match=r"every path\n.*\.py:2"):
        apply_passes(PIPELINES["mux"])(define("if a: a = b.pop()\nreturn a"))


class Doubling(SimpleNamespace):
    double = property(lambda self: 2 * self.p)


@pytest.mark.parametrize("passes", PIPELINES.values(), ids=PIPELINES)
@pytest.mark.parametrize(
    "body",
    [
        "if a: b.p = 5\nreturn b.double",
        "b.p = 5\nif a: return vars(c)['p']\nreturn c.double",
        "b.p = 1\nc.p = 2\nreturn b.p",
        "if a: c.p = 1\nelse: b.p = 2",
        "if a:\n b.new = 1\n a = len(vars(c))\nelse: b.new = 2\nreturn a",
    ],
)
def test_a_property_and_another_name_see_a_written_attribute(define, body, passes):
    plain, box = define(body, "a, b, c"), Doubling(p=3)
    assert_same_effects(plain, apply_passes(passes)(plain), range(2), [box], [box, Doubling(p=4)])


def test_a_private_attribute_is_stored_for_a_property_before_it_exists():
    class Gauge:
        double = property(lambda self: 2 * self.__level)

        @flatten
        def __init__(self, high):
            if high:
                self.__level = 5
                self.shown = self.double
            else:
                self.__level = self.shown = 1

    assert [(gauge.shown, gauge.double) for gauge in map(Gauge, (0, 1))] == [(1, 2), (10, 10)]


def test_numba_gives_a_skipped_value_the_type_of_the_one_it_replaces(define):
    body = """
        if a == 0: return 0.0
        c, d = divmod(6, a)
        e = b[c:]
        if e:
            return float(d) + e[0]
        return -1.0
    """
    plain = define(body)
    native = numba.njit(flatten(plain))
    assert_same_effects(plain, lambda a, b: native(a, List(b)), range(5), [[1, 2, 3]])
