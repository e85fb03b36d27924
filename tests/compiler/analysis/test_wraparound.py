"""Integers that wrap round, and indices that are negative where the analysis might miss it."""

import itertools

import numba
import numpy as np
import pytest
from support import assert_identical, check, floats, ints, plain_njit

from ast_tools import TransformError, njit, optimize, tile, tile_map, vectorize
from ast_tools.compiler.analysis.ranges import integers
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import number_type


def padded(array):
    """The same values in the middle of a larger array, so that a stray read gives a wrong sum."""
    room = np.full(3 * array.size, 99, array.dtype)
    room[array.size : 2 * array.size] = array.ravel()
    return room[array.size : 2 * array.size].reshape(array.shape)


def window_sums(x, centres, half):
    out = np.zeros(len(x))
    for i in range(len(x)):
        c = centres[i]
        out[i] = x[i, c - half : c + half].sum()
    return out


def window_sums_from_a_variable(x, centres, half):
    out = np.zeros(len(x))
    for i in range(len(x)):
        c = centres[i]
        start = c - half
        out[i] = x[i, start : c + half].sum()
    return out


@pytest.mark.parametrize(
    ("function", "kind"), [(window_sums, np.uint32), (window_sums_from_a_variable, np.uint64)]
)
def test_an_unsigned_slice_start_that_wraps_counts_from_the_end(function, kind):
    arguments = padded(floats(9, 12)), np.arange(9, dtype=kind), kind(4)
    kernel = njit(function)
    check(kernel, lambda: arguments)
    assert "for j in range(" in kernel.source(*arguments)


def test_a_uint64_argument_may_be_negative_as_a_bound():
    def tail(x, start, out):
        for j in range(np.int64(start), 8):
            out[j] += x[j]

    kernel = vectorize("j", 4)(tail)
    starts = np.array([-7, 0, 3]).astype(np.uint64)
    check(kernel, *(lambda s=s: (padded(floats(20)), s, padded(np.zeros(20))) for s in starts))
    assert "lanes(" in kernel.source(floats(20), starts[0], np.zeros(20))


def test_a_wrapped_difference_passes_a_test_for_being_large():
    def shifted(x, gap, out):
        for i in range(len(out)):
            if np.uint64(i) - gap >= 0:
                out[i] = x[i - np.int64(gap)]

    kernel = vectorize("i", 4)(shifted)
    check(kernel, lambda: (padded(floats(11)), np.uint8(3), np.zeros(11)))


def test_an_unsigned_remainder_of_a_wrapped_index_may_repeat():
    def rotate(x, n, out):
        for i in range(len(x)):
            out[(np.uint64(i) - np.uint64(1)) % n] = x[i]

    # With n = 5, the first two iterations both write element 0.
    with pytest.raises(TransformError):
        tile_map(1, exact=True)(rotate).source(floats(5), np.uint64(5), np.zeros(5))


def test_a_declared_type_wraps_a_constant():
    def filled(out):
        start = 250
        for j in range(start, 4):
            out[j] = j

    declared = numba.njit(locals={"start": numba.int8})
    kernel = vectorize("j", 4)(declared(filled))
    check(kernel, lambda: (padded(np.zeros(12)),), reference=declared(filled))


def test_an_inner_function_may_change_a_bound():
    def filled(out):
        start = 0

        def back():
            nonlocal start
            start = -5

        back()
        for j in range(start, 4):
            out[j] = j

    check(vectorize("j", 4)(filled), lambda: (padded(np.zeros(12)),))


EXPRESSIONS = """
    a-b a+b -a ~a a*3-b (a-b)//2 (a-b)>>1 (a-b)%3 a>>1 a<<2 min(a,b) max(a-b,b) np.uint64(a)-b
    (a-b)//np.uint64(2) (a-b)%np.uint64(3) a+18446744073709551615
""".split()
TESTS = "a-b<b a-b>=0 a-b==a+b a<b a<=5 a-b!=0 a<9223372036854775813 -a>0".split()


@pytest.mark.parametrize(
    "names", [("uint8", "uint8"), ("uint64", "uint64"), ("int8", "uint32"), ("uint64", "int64")]
)
def test_every_affine_value_and_test_is_what_numba_computes(names, load_module):
    lines = [f"np.int64({text})" for text in EXPRESSIONS] + [f"np.int64({t})" for t in TESTS]
    text = f"import numpy as np\ndef values(a, b):\n    return ({', '.join(lines)})\n"
    function = load_module(text).values
    kinds = [np.dtype(name).type for name in names]
    typed = optimize(function)._specialise([kind(0) for kind in kinds], {}).build_ir(plain=True)
    nodes = [call.args[0] for call in typed.body[-1].node.value.elts]
    choices = [np.array([0, 1, 7, -1, -128]).astype(kind) for kind in kinds]
    for a, b in itertools.product(*choices):
        scope = {"a": a, "b": b, "np": np}

        def computed(symbol, scope=scope):
            if symbol.key not in scope:
                raise LookupError  # It stands for a whole expression, and so claims nothing.
            value = int(np.array(scope[symbol.key]).astype(np.int64))
            assert value >= 0 or not symbol.nonnegative
            return integers.Affine.of(value)

        for at, (node, want) in enumerate(zip(nodes, plain_njit(function)(a, b), strict=True)):
            try:
                if at < len(EXPRESSIONS):
                    got = integers.evaluate(node).substitute(computed).value
                elif (test := integers.evaluate_test(node)).exact:
                    got = eval(syntax.key(test.true.substitute(computed).node()))
                else:
                    continue
            except LookupError:
                continue
            assert got == want, (syntax.key(node), a, b)


def test_only_a_narrow_unsigned_value_is_never_negative():
    def is_claimed(name):
        return integers.is_plainly_nonnegative(
            integers.evaluate(syntax.name("k", number_type(name)))
        )

    assert [*map(is_claimed, ("uint8", "uint32", "uint64", "int8"))] == [True, True, False, False]


def filter_from_the_end(x, out):
    count = -20
    for i in range(len(x)):
        if x[i] > 0:
            out[count] = x[i]
            count += 1
    return count


def filter_from(x, out, count):
    for i in range(len(x)):
        if x[i] > 0:
            out[count] = x[i]
            count += 1
    return count


def test_a_filter_whose_counter_is_certain_to_start_below_zero_counts_from_the_end():
    kernel = vectorize("i", 8)(filter_from_the_end)
    check(kernel, lambda: (ints(70), padded(np.zeros(70, int))))
    assert "lanes(" in kernel.source(ints(70), ints(70))
    check(njit(filter_from_the_end), lambda: (ints(3000), padded(np.zeros(3000, int))))


def test_a_filter_whose_counter_may_start_below_zero_is_guarded():
    kernel = njit(filter_from)
    check(kernel, *(lambda n=n: (ints(3000), padded(np.zeros(3000, int)), n) for n in (-20, 0)))
    text = kernel.source(ints(3000), ints(3000), 0)
    assert "count < 0" in text and "compress(" in text


def test_an_element_that_a_test_has_read_is_read_again_from_the_end():
    def rises(x, out):
        for i in range(len(x)):
            if x[i - 1] > -9.0 and i >= 1:
                out[i] = x[i - 1]

    kernel, arguments = vectorize("i", 4)(rises), lambda: (floats(9), np.zeros(9))
    check(kernel, arguments)
    text = kernel.source(*arguments())
    assert text.count("load(x, i - 1") == text.count("wrap=True") > 0


def test_an_index_that_is_the_same_in_every_lane_counts_from_the_end():
    def last(x, out):
        for i in range(len(x)):
            mirror = -1 - i
            out[i] = x[mirror + i]

    check(vectorize("i", 4)(last), lambda: (padded(floats(9)), np.zeros(9)))


def test_tiles_assume_nothing_of_a_negated_byte():
    def back(x, k, out):
        for j in range(-k, 130):
            out[j] = x[j]

    kernel = tile({"j": 16})(back)
    arguments = floats(300), np.int8(-128), np.zeros(300)
    want = np.zeros(300)
    plain_njit(back)(*arguments[:2], want)
    kernel(*arguments)
    assert_identical(arguments[2], want)
