"""`loop_unroll()` and `if_inline()` against the same function, undecorated."""

import inspect
import itertools
import textwrap

import numpy as np
import pytest

from ast_tools import UnsupportedError, inline, jit, unroll, unroll_by
from ast_tools.passes import apply_passes, if_inline, loop_unroll

expand = apply_passes([loop_unroll(), if_inline()])

HEADER = """\
import contextlib, itertools, math
from ast_tools import inline, section, unroll, unroll_by
def noisy(log, n):
    try:
        for item in range(n):
            log.append(("drawn", item))
            yield item
    finally:
        log.append("closed")
"""


@pytest.fixture
def define(load_module):
    def define(body):
        text = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        return load_module(f"{HEADER}def f(log, n):\n{text}\n").f

    return define


def seen(function, n):
    log = []
    try:
        result = function(log, n)
        result = list(result) if inspect.isgenerator(result) else result
    except Exception as error:
        result = type(error)
    return repr((result, log))


def assert_same(plain):
    new = expand(plain)
    assert not {"unroll", "unroll_by", "inline"} & set(new.__code__.co_names)
    for n in range(9):
        assert seen(new, n) == seen(plain, n), inspect.getsource(new)


LOOPS = [
    "unroll(range(-2, 6))",
    "unroll([])",
    "unroll_by(range(7), 3)",
    "unroll_by(range(n), 3)",
    "unroll_by(range(9, n, -2), factor=2)",
    "unroll_by(range(1, 9, n), 2)",
    "unroll_by(noisy(log, n), 3)",
]
BODIES = {
    "operators": "log.append((i ** 2, -i, 2 ** i, i.real, 5 - i, [i][0], i if i else 9, f'{i=}'))",
    "precedence": "log.append((i ** 2, -i, i.bit_length(), 5 - i, 3 * i, not i, i + 1 - n))",
    "break": "if i == n - 3:\n    break\nlog.append(i)",
    "continue": "if i % 3 == 0:\n    continue  # why\nlog.append(i)",
    "both": "if i % 2:\n    if i == 3: continue\n    if i == n: break\nlog.append(i)",
    "return": "if i == 4: return i\nlog.append(i)",
    "finally": "try:\n    if i % 2: continue\n    if i == 4: break\nfinally:\n    log.append(i)",
    "with": "with contextlib.nullcontext(), section():\n    if i % 2: continue\n    log.append(i)",
    "match": "match i:\n    case 1: continue\n    case int(j) if j == n: break\nlog.append(i)",
    "closures": "log.append(lambda: i)\nlog[:] = [x() if callable(x) else x for x in log]",
    "rebound": "i *= 2\nn -= 1\nlog.append(i)",
    "shadowed": "log.append([i for i in range(i)])\nlog.append((lambda i=i: i)())",
    "inner loop": "for j in range(i):\n    if j == 2: break\nelse:\n    continue\nlog.append(i)",
    "nested": "for j in unroll_by(range(i), 2):\n    for k in unroll('ab'): log.append((i, j, k))",
    "yield": "yield i",
    "declaration": "global total\ntotal = i\nlog.append(total)",
}


@pytest.mark.parametrize("body", BODIES)
def test_every_loop_with_every_body(define, body):
    block = textwrap.indent(BODIES[body], "    ")
    for loop, after in itertools.product(LOOPS, ["", "else:\n    log.append('else')\nreturn i"]):
        assert_same(define(f"for i in {loop}:\n{block}\n{after}"))


@pytest.mark.parametrize(
    "body",
    [
        "for i in unroll(range(4)):\n for j in unroll(range(i)): log.append((i, j))\nreturn i",
        "for i, (a, b) in unroll(enumerate([(1, 'x'), [2, None]])):\n if inline(i): log += a, b",
        "for a, *b in unroll(['abc', (1, 2)]): log.append((a, b))",
        "for g in unroll([math.sin, abs, str]): log.append(g(n))",
        "for v in unroll([-0.0, -1.5, math.inf, math.nan, 1j, b'\"', '\\n', ()]): log.append(v)",
        "for v in unroll((n, n + 1)):\n n = 0\n log.append(v)",
        "for v in unroll([None, 1]): log.append(v is None)",
        "fs = []\nfor i in unroll(range(3)): fs.append(lambda: i)\nreturn [g() for g in fs]",
        "g = []\nfor i in unroll_by(range(n), 2): g += [(i for _ in 'a')]\nreturn [*map(list, g)]",
        "try:\n for i in unroll(range(5)): 1 / (n - i)\nexcept ZeroDivisionError:\n return i",
        "def g():\n for i in unroll(range(2)): log.append(i)\ng()",
        "def g():\n nonlocal i\n i += 5\nfor i in unroll(range(3)):\n g()\n log.append(i)",
        "for i in unroll(range(2)): log.append(locals()['i'])",
        "class C:\n for i in unroll(range(3)): last = i\nreturn C.i, C.last",
        "for i in range(2):\n for i in unroll(range(3)): pass\n log.append(i)",
        "range = 5\nfor i in unroll((1, 2)):\n if i == n: break\n log.append(range)",
        "xs = [1]\nfor x in unroll_by(xs, 3):\n if x < n: xs.append(x + 1)\nreturn xs",
        "it = iter(range(n))\nfor x in unroll_by(it, 4):\n if x == 1: break\nreturn list(it)",
        "for k, v in unroll_by((d := dict.fromkeys(range(n))).items(), 2): log += k, len(d)",
        "for i in unroll_by(range(n / 2), 2): pass",
        "for i in unroll_by(range(10**30), 4):\n if i == n: break\n log.append(i)",
        "if n == 1: return 1\nelif inline(0): return 2\nelif inline(1): return 3\nelse: return 4",
        "if n:\n if inline(False): return 1\nreturn 2",
        "if inline(False):\n yield 1",
        "if n:\n if inline(0): return 1\n if inline(0): return 2\nreturn 3",
        "if inline(False):\n math = 1\nreturn math",
        "for i in unroll(range(4)):\n if inline(i % 2): continue\n log.append(i)",
    ],
)
def test_awkward_python(define, body):
    assert_same(define(body))


def test_the_text_is_what_a_person_would_write():
    count = 2

    @expand
    def function(x):
        # above
        for i in unroll(range(count)):
            # inside
            for j in unroll(range(i - 1, 1)):
                x += j**2  # beside
            # closing

        for i in unroll_by(range(4), 2):
            if inline(count > 1):
                x *= i
            else:
                x = 0
        # below
        return x

    assert inspect.getsource(function) == textwrap.dedent("""\
        def function(x):
            # above
            # inside
            x += (-1)**2  # beside
            # closing
            x += 0**2
            x += 0**2

            for i in range(0, 4, 2):
                x *= i
                x *= i + 1
            # below
            return x
    """)


def test_tabs_and_strings_keep_their_layout(load_module):
    module = load_module(
        b"from ast_tools import unroll as spread\ndef f(x):\n\tfor i in spread([1]):\n"
        b"\t\tif x:\n\t\t\tx = [i, '''a\n\t\tb''',\n\t\t\t\ti]\n\treturn x\n"
    )
    assert inspect.getsource(expand(module.f)) == (
        "def f(x):\n\tif x:\n\t\tx = [1, '''a\n\t\tb''',\n\t\t\t1]\n\treturn x\n"
    )


def test_macros_are_known_by_what_they_are_bound_to():
    def function(unroll):
        for i in unroll(3):
            yield i + 1

    assert list(expand(function)(range)) == [1, 2, 3]


@pytest.mark.parametrize(
    ("header", "culprit", "cause"),
    [
        ("for i in unroll(range(n))", "n", "`n` has no value yet"),
        ("for i in unroll(missing)", "missing", "`missing` has no value yet"),
        ("for i in unroll(range(1 // 0))", "1 // 0", "ZeroDivisionError"),
        ("for i in unroll(7)", "7", "not iterable"),
        ("for i in unroll(itertools.count())", "i", "endless"),
        ("for i in unroll_by(log, 10**9)", "i", "the limit is"),
        ("for i in unroll_by(log, 0)", "0", "factor"),
        ("for i in unroll_by(log)", "unroll_by(log)", "misused"),
        ("if inline(n)", "n", "`n` has no value yet"),
    ],
)
def test_errors_point_at_the_users_line(define, header, culprit, cause):
    plain = define(f"for k in unroll(range(3)):\n    log.append(k)\n{header}:\n    pass")
    with pytest.raises(UnsupportedError, match=cause) as raised:
        expand(plain)
    span = raised.value.span
    assert (span.file, span.line) == (inspect.getfile(plain), plain.__code__.co_firstlineno + 3)
    assert span.text[span.start : span.end] == culprit


def test_a_native_decorator_compiles_the_rewritten_function():
    scale, weights = 3, [1, 2]

    class Filters:
        @staticmethod
        @unroll_by(2)
        @expand
        def total(x):
            __sum = 0
            for i in range(len(x)):
                for w in unroll(w for w in weights):
                    __sum += scale * w * x[i]
            return __sum

    assert Filters.total(np.arange(5)) == 90
    assert "scale * 2 * x[i + 1]" in Filters.total.source()
    assert jit(backend="python")(Filters.total)([1]) == 9
