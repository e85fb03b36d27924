"""Scans, filters, searches and wavefronts give the plain loop's answer under every step."""

from functools import partial

import numba
import numpy as np
import pytest
from recurrence_loops import CASES, filled, running_total, texts
from support import assert_identical, check, floats, ints, refusal, sampled

import ast_tools
from ast_tools import Blocks, DependenceError, Reduce, Scan, jit, optimize, tile_map, vectorize

SIZES = (0, 1, 2, 5, 38, 131)
LARGE = (300_006, 300_007)


def agrees(kernel, case, native=False):
    kernel = kernel if native else jit(backend="python")(kernel)
    makers = [partial(case.make, n) for n in SIZES + LARGE * native]
    with np.errstate(all="ignore"):
        check(kernel, *makers, close=case.close, reference=None if native else case.function)
    return str(kernel.source(*case.make(9)))


@pytest.mark.parametrize("name", CASES)
def test_on_threads(name):
    case = CASES[name]
    assert "run_may(" in agrees(tile_map(4)(case.function), case)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.lanes])
def test_in_lanes(name):
    case = CASES[name]
    assert "lanes(" in agrees(vectorize(case.lanes, 4, reassociate=case.close)(case.function), case)


def test_lanes_inside_the_tiles_of_a_wavefront():
    case = CASES["one_row"]
    kernel = vectorize("i", 3)(tile_map({"i": 7, "j": Blocks(2)})(case.function))
    assert "shifted(" in agrees(kernel, case)


CHOSEN = {
    "offsets_that_wrap": {"tile_map"} if numba.config.NUMBA_NUM_THREADS > 1 else set(),
    "partition": {"vectorize"},
    "each_pair_once": {"vectorize", "stage", "tile_map"},
    "first_above": {"vectorize", "tile_map"},
    "rows_that_swap": {"vectorize", "tile_map"},
    "relaxation_with_negative_cycles": {"vectorize", "tile_map"},
}


@pytest.mark.parametrize("name", sampled(CASES, 1, always=CHOSEN))
def test_what_optimize_chooses_is_right_in_machine_code_and_pastes_back(name):
    case = CASES[name]
    chosen = optimize(reassociate=case.close)(case.function)
    text = agrees(chosen, case, native=True)
    schedule = chosen._specialise(case.make(9), {}).rewritten.schedule
    assert CHOSEN.get(name, set()) <= {step.partition("(")[0] for step in schedule}
    pasted = case.function
    for step in reversed(schedule):
        pasted = eval(step, {name: getattr(ast_tools, name) for name in ast_tools.__all__})(pasted)
    if schedule:
        assert (
            str(pasted.source(*case.make(9))).partition("import")[2] == text.partition("import")[2]
        )


def test_scans_in_lanes_in_machine_code():
    def several(x, totals, runs, lasts):
        total, run, last = np.int32(3), 0, 0.5
        for i in range(len(x)):
            total = np.int32(total + (x[i] << 24))
            run = run + 1 if x[i] > -50 else 0
            if x[i] > 60:
                last = x[i] / 4
            totals[i], runs[i], lasts[i] = total, run, last
        return total, run, last

    makers = (lambda n=n: (ints(n), filled(n), filled(n), floats(n)) for n in SIZES)
    check(vectorize("i", 6)(several), *makers)


def test_a_search_catches_what_a_helper_raises_after_the_match():
    case = CASES["helper_that_raises"]
    agrees(tile_map(case.function), case, native=True)


def test_a_float_scan_has_the_same_bits_on_any_number_of_threads():
    case, most, results = CASES["float_total"], numba.get_num_threads(), []
    kernel = tile_map(case.function)
    try:
        for count in (1, most):
            numba.set_num_threads(count)
            arguments = case.make(LARGE[0])
            results.append((kernel(*arguments), arguments[1]))
    finally:
        numba.set_num_threads(most)
    assert_identical(*results)
    assert results[0][0] == results[0][1][-1]
    assert "regroup" in refusal(tile_map(exact=True)(case.function), *case.make(9))
    assert "`total`" in refusal(vectorize("i")(case.function), *case.make(9))


def compose(first, second):
    return first[0] * second[0] % 1009, (first[1] * second[0] + second[1]) % 1009


def hashes(text, out):
    line = (1, 7)
    for i in range(len(text)):
        line = compose(line, (31, text[i]))
        out[i] = line[1]
    return line


@pytest.mark.quick
def test_a_stated_scan_need_not_commute():
    kernel = tile_map(8, combine={"line": Scan(compose, (1, 0))})(hashes)
    check(kernel, *(lambda n=n: (ints(n), filled(n)) for n in SIZES), reference=hashes)
    assert "Scan(op, neutral)" in refusal(tile_map(hashes), ints(9), filled(9))


def test_a_stated_combinator_must_be_what_the_loop_does():
    for stated in (Scan(max, 0), Reduce(np.add, 0)):
        kernel = tile_map(combine={"total": stated})(running_total)
        assert "not what the loop does" in refusal(kernel, ints(9), filled(9))
    with pytest.raises(TypeError, match="function of two values"):
        Scan(0, 0)


def test_a_scan_may_write_over_its_input_but_not_beside_it():
    kernel = jit(backend="python")(tile_map(4)(running_total))
    check(kernel, lambda: (x := ints(37), x), reference=running_total)
    check(kernel, lambda: ((x := ints(37))[:-1], x[1:]), reference=running_total, warns=1)


def test_a_float_scan_gives_way_to_an_exact_loop_inside_it():
    def frames(steps, x, out):
        time = 0.0
        for t in range(len(steps)):
            time += steps[t]
            for i in range(len(x)):
                out[t, i] = x[i] * time

    kernel = jit(backend="python")(tile_map(2)(frames))
    check(kernel, lambda: (floats(37), floats(5), floats(37, 5)), reference=frames)


@pytest.mark.quick
def test_a_search_that_matches_early_looks_at_little():
    case = CASES["first_above"]
    kernel = jit(backend="python")(tile_map(case.function))
    assert kernel(np.broadcast_to(1.0, 10**12), 0.5) == 0


def test_jammed_rows_do_not_hold_what_their_neighbours_add_to():
    def balance(x, out):
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                out[i] += x[j] - x[i]
                out[j] -= x[j] - x[i]

    kernel = vectorize("j", 4)(ast_tools.unroll_by(2, "i", jam=True)(balance))
    assert "out[" in refusal(kernel, ints(9), filled(9), kind=DependenceError)


def test_a_counter_is_not_staged_past_its_step():
    case = CASES["unique_in_place"]
    assert "not known" in refusal(ast_tools.stage("x", "i")(case.function), *case.make(9))


def test_an_arm_that_no_lane_takes_is_skipped():
    def rarely(x, out):
        for i in range(len(x)):
            if x[i] > 2:
                out[i] = x[i] ** 2.5

    kernel = jit(backend="python")(vectorize("i", 4)(rarely))
    check(kernel, lambda: (floats(131), floats(131, seed=1)), reference=rarely, close=True)
    text = kernel.source(floats(9), floats(9))
    assert "if any_lane(mask):" in text and "apply_where(mask, operator.pow" in text


def test_two_rows_that_are_one_array_run_as_written():
    def distance(a, b, above, row):
        for i in range(len(a)):
            row[0] = i + 1
            for j in range(len(b)):
                row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
            above, row = row, above

    kernel = jit(backend="python")(tile_map(4)(distance))
    check(kernel, lambda: (*texts(9), x := ints(19), x), reference=distance, warns=1)


@pytest.mark.parametrize(
    "body, words",
    [
        ("x[i] = x[i - 1] / 2 + y[i]", "Iteration i=2 reads x[1], which iteration i=1 writes"),
        ("t += y[i]\n  if t > 9: return i", "iteration i=1 leaves in `t`"),
        ("v = y[i]\n  while v > 1: v /= 2\n  if v == 1: break", "might never end"),
        ("for j in range(1, 8): a[i, j] = a[i, j - 1] * a[i - 1, j + 1]", "reads a["),
    ],
)
def test_what_cannot_be_split_keeps_its_refusal(load_module, body, words):
    plain = load_module(f"def f(x, y, a):\n t = 0.0\n for i in range(1, len(x)):\n  {body}").f
    for step in (tile_map({"i": None}), vectorize("i", 4)):
        kind = ast_tools.UnsupportedError if "while" in body else DependenceError
        assert words in refusal(step(plain), floats(9), floats(9), floats(9, 9), kind=kind)


def test_a_knapsack_has_lanes_unless_a_weight_is_negative():
    def knapsack(weights, values, best):
        for item in range(len(weights)):
            weight = weights[item]
            for room in range(len(best) - 9, weight - 1, -1):
                best[room] = max(best[room], best[room - weight] + values[item])

    def items(*weights):
        return lambda: (np.array(weights), floats(len(weights)), floats(61, seed=1))

    kernel = jit(backend="python")(vectorize("room", 4)(knapsack))
    check(kernel, items(0, 1, 2, 3, 4, 5, 70, 52), reference=knapsack)
    check(kernel, items(3, -2, 1), reference=knapsack, warns=1)


def test_pairs_within_a_cutoff_skip_the_lanes_that_are_far_apart():
    def forces(place, force, box):
        for i in range(len(place)):
            for j in range(i + 1, len(place)):
                x, y = place[i, 0] - place[j, 0], place[i, 1] - place[j, 1]
                x, y = x - box * np.rint(x / box), y - box * np.rint(y / box)
                if x * x + y * y < 0.3:
                    force[i, 0] += x
                    force[i, 1] += y
                    force[j, 0] -= x
                    force[j, 1] -= y

    kernel = jit(backend="python")(optimize(reassociate=True, threads=False)(forces))
    check(kernel, lambda: (floats(70, 2), np.zeros((70, 2)), 3.0), reference=forces, close=True)
    assert "if any_lane(mask):" in kernel.source() and "place_staged" in kernel.source()


@pytest.mark.parametrize("width", ["1", "m"])
def test_a_row_may_start_from_the_last_cell_of_the_row_before(load_module, width):
    text = f"""
        def chain(v, u, m):
            for i in range(9):
                for j in range({width}):
                    v[i + j + 1] = v[i + j] / 2 + u[i]
    """
    plain = load_module(text).chain
    for step in (tile_map({"i": 2}), vectorize("i", 4)):
        assert "reads v[" in refusal(step(plain), floats(20), floats(9), 1, kind=DependenceError)


def totals_beside_rows(a, x, k):
    for i in range(1, len(a)):
        x[i] = x[i - 1] + k
        for j in range(1, a.shape[1]):
            a[i, j] = a[i, j - 1] // 2 + i


def rows_from_a_pivot(a, x, k):
    for i in range(len(a)):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i, j - 1] // 2 + a[k, j]


@pytest.mark.parametrize("plain", [totals_beside_rows, rows_from_a_pivot])
def test_where_two_rewrites_would_do_only_threads_take_the_wavefront(plain):
    for step, is_wavefront in ((tile_map({"i": 4}), True), (vectorize("i", 4), False)):
        kernel = jit(backend="python")(step(plain))
        check(kernel, lambda: (ints(11, 13), ints(11), 2), reference=plain)
        assert ("i_band" in kernel.source()) == is_wavefront
