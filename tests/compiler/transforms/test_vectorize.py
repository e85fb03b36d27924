import numpy as np
import pytest
from loop_cases import agrees, matmul, matmul_by_total, products, shifted, stacked, twice
from support import check, floats, ints, refusal

from ast_tools import DependenceError, jit, optimize, reorder, stage, tile, tile_map, vectorize

LENGTHS = (37, 16, 3, 1, 0)


def both_backends(kernel, *makers):
    check(kernel, *makers)
    agrees(kernel, *makers)


def axpy(x, y):
    for i in range(len(x)):
        y[i] += 0.3 * x[i]


def dot(x, y):
    total = 0.5
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


PAIRS = [lambda n=n: (floats(n), floats(n, seed=1)) for n in LENGTHS]


@pytest.mark.parametrize("lanes", [None, 1, 3, 16])
def test_any_number_of_lanes(lanes):
    agrees(vectorize("i", lanes)(axpy), *PAIRS)


@pytest.mark.quick
def test_tails_strides_and_guards():
    kernel = vectorize("i", 8)(axpy)
    check(kernel, *PAIRS, lambda: twice(21))
    check(kernel, lambda: shifted(21), warns=1)
    check(kernel, lambda: (floats(42, dtype=np.float32)[::-2], floats(63, dtype=np.float32)[::3]))


def test_a_tail_writes_nothing_past_the_end():
    buffer = np.zeros(32)
    vectorize("i", 8)(axpy)(np.ones(11), buffer[:11])
    assert buffer.tolist() == [0.3] * 11 + [0] * 21


def test_an_outer_loop_keeps_the_order_of_its_sums():
    both_backends(vectorize("j", 4)(matmul_by_total), *products())


def test_branches_gathers_and_a_descending_step():
    def pick(x, at, y):
        for i in range(len(y) - 1, -1, -2):
            if at[i] >= len(x):
                continue
            value = x[at[i]]
            if value > 0.5:
                value = 1 / value
            elif i % 3:
                value = -0.0
            y[i] = value

    makers = [lambda n=n: (floats(9), ints(n, low=-9, high=14), floats(n)) for n in LENGTHS]
    both_backends(vectorize("i", 4)(pick), *makers)


def test_integers_wrap_and_round_as_in_numba():
    def mix(x, y):
        for i in range(len(x)):
            y[i] = (x[i] * 77 >> 2) + x[i] // 7 - x[i] % 5 ^ i

    makers = [lambda n=n: (ints(n, dtype=np.int32), ints(n, dtype=np.uint8)) for n in LENGTHS]
    check(vectorize("i", 8)(mix), *makers)


def test_only_a_lane_that_runs_can_raise():
    def divide(x, y):
        for i in range(len(x)):
            if i != 2:
                y[i] = 100 // x[i]

    makers = [lambda k=k: (np.arange(7) - k, np.zeros(7, np.int64)) for k in (2, 5, 7)]
    check(vectorize("i", 4)(divide), *makers)


def test_a_while_loop_in_each_lane():
    def collatz(x, y):
        for i in range(len(x)):
            value, count = x[i], 0
            while value > 1:
                value = 3 * value + 1 if value % 2 else value // 2
                count += 1
            y[i] = count

    makers = [lambda n=n: (ints(n, low=0), ints(n)) for n in LENGTHS]
    both_backends(vectorize("i", 4)(collatz), *makers)


def test_exact_reductions_and_the_first_of_equal_maxima():
    def summary(x):
        total, best, where = 7, -3.0, -1
        for i in range(len(x)):
            total += i * (x[i] > 0)
            if x[i] > best:
                best, where = x[i], i
        return total, best, where

    makers = [lambda n=n: (ints(n, low=-4, high=3, dtype=np.float64),) for n in LENGTHS]
    odd = [np.nan, -1.0, -0.0, np.nan, 0.0, -0.0, -2.0]
    both_backends(vectorize("i", 4)(summary), *makers, lambda: (np.array(odd),))


def test_a_float_sum_needs_permission():
    text = refusal(vectorize("i")(dot), *PAIRS[0](), kind=DependenceError)
    assert "`total`" in text and "reassociate=True" in text
    check(vectorize("i", reassociate=True)(dot), *PAIRS, close=True)


def test_the_bits_do_not_depend_on_the_processor(run_script):
    script = """
        import numpy as np
        from ast_tools import vectorize

        @vectorize("i", reassociate=True)
        def work(x, y):
            total = 0.0
            for i in range(len(x)):
                y[i] = x[i] * y[i] + x[i]
                total += x[i] * y[i]
            return total

        x, y = np.random.default_rng(0).normal(size=(2, 1001))
        print(work(x, y).hex(), y.tobytes().hex())
    """
    assert run_script(script, NUMBA_CPU_NAME="generic") == run_script(script)


def test_a_dependence_further_apart_than_the_lanes():
    def echo(x):
        for i in range(4, len(x)):
            x[i] += x[i - 4]

    agrees(vectorize("i", 4)(echo), lambda: (floats(23),))
    text = refusal(vectorize("i", 8)(echo), floats(23), kind=DependenceError)
    assert "i=8" in text and "i=4" in text and "fewer lanes" in text


def test_the_mark_follows_its_loop_through_later_steps():
    steps = vectorize("j", 4), reorder("i", "k", "j"), tile({"j": 6})
    agrees(kernel := stacked(matmul, *steps), *products())
    assert "lanes(" in kernel.source(*products()[0]())


@pytest.mark.parametrize(
    "body, words",
    [
        ("if x[i - 2] > 0: break\n  x[i] += 1", "writes"),
        ("x[int(x[i])] += 1.5", "may"),
        ("print(x[i])", "print"),
    ],
)
def test_refusals(load_module, body, words):
    source = f"def f(x):\n for i in range(len(x)):\n  {body}"
    assert words in refusal(vectorize("i")(load_module(source).f), floats(4))


@pytest.mark.parametrize(
    "options, error",
    [({"lanes": 0}, ValueError), ({"lanes": 10**6}, ValueError), ({"lanes": 2.0}, TypeError),
     ({"reassociate": 1}, TypeError)],
)  # fmt: skip
def test_bad_options(options, error):
    with pytest.raises(error):
        vectorize("i", **options)


def test_an_update_that_no_lane_varies_keeps_its_value_under_a_mask():
    def once(x, y):
        for i in range(len(x)):
            if i == 2:
                y[0] += x[0]
                last = x[1]
            else:
                last = 0.0
            y[i + 1] = last

    both_backends(vectorize("i", 4)(once), lambda: (floats(9), floats(10, seed=1)))


def test_branches_that_all_end_in_one_element_share_a_store():
    def classify(x, y):
        for i in range(len(x)):
            if x[i] > 200:
                y[i] = 255
            elif x[i] > 100:
                y[i] = x[i] // 2
            else:
                y[i] = x[i] > 50

    kernel = vectorize("i", 32)(classify)
    makers = [lambda n=n: (ints(n, low=0, high=256), np.ones(n, np.uint8)) for n in (77, 5)]
    both_backends(kernel, *makers)
    assert kernel.source(*makers[0]()).count("store(y") == 2  # for whole vectors, and the tail


def test_one_colour_of_an_image():
    def green(image, out):
        for x in range(len(out)):
            if image[0, x, 1] > 9:
                out[x] = image[1, x, 1]

    shapes = (2, 67, 3), (2, 67, 4), (2, 3, 3)
    makers = (lambda s=s: (ints(*s, dtype=np.int8), ints(s[1])) for s in shapes)
    check(vectorize("x", 16)(green), *makers)


def test_lanes_share_no_array_that_each_iteration_makes():
    def scratch(x, y):
        for i in range(len(x)):
            powers = np.zeros(3)
            for k in range(3):
                powers[k] += x[i] * k
            y[i] = powers[1] + powers[2]

    check(vectorize("i", 4)(scratch), *PAIRS)
    staged = stacked(axpy, tile({"i": 3}), vectorize("i_outer", 2), stage("x", "i_outer"))
    assert "array of its own" in refusal(staged, *PAIRS[0]())
    check(optimize(scratch), lambda: (floats(999), floats(999)))


def test_an_integer_is_not_sent_through_a_float():
    def difference(a, b, out):
        for i in range(len(a)):
            value = 0
            if a[i] > 100:
                value = a[i] - b[i]
                out[i] = value

    def make():
        return tuple(ints(99_999, low=0, high=256, dtype=np.uint8, seed=s) for s in range(3))

    def blended(a, b, out):
        for i in range(len(a)):
            value = 0
            if a[i] > 50:
                value = a[i] - b[i]
                if a[i] > 100:
                    value = b[i] - a[i]
                out[i] = value

    check(vectorize("i", 8)(difference), make)
    assert "several types" in refusal(vectorize("i", 8)(blended), *make())
    check(optimize(difference), make)
    check(optimize(blended), make)


def test_a_selection_at_huge_indices():
    def search(first):
        best, at = -1, 0
        for i in range(first, first + 99):
            value = i % 31
            if value > best:
                best, at = value, i
        return best, at

    check(vectorize("i", 8)(search), lambda: (2**62 + 5,), lambda: (-(2**62) - 500,))


def test_a_loop_that_never_runs_leaves_nothing_for_the_next_to_keep():
    def two_runs(a, out):
        for i in range(len(a)):
            if a[i, 0] > 0:
                for k in range(i - 20):
                    out[i] += a[i, k]
                for k in range(i % 3):
                    out[i] -= a[i, k]

    kernel = jit(backend="python")(tile_map({"i": 8})(vectorize("i", 4)(two_runs)))
    check(kernel, lambda: (floats(27, 9), floats(27)), reference=two_runs)


def test_a_variable_that_a_later_loop_is_sure_to_assign_stays_a_scalar():
    def scaled(x, out):
        value = 0.0
        for i in range(len(x)):
            value = 2 * x[i]
            out[i] = value
        for k in range(3):
            value = out[k]
        return value

    check(vectorize("i", 4)(scaled), lambda: (floats(9), floats(9)))
