import numba
import numpy as np
import pytest
from support import check, chose, floats, ints, sampled, schedule_of

import ast_tools
from ast_tools import UnsupportedError, cutoff, jit, optimize, tile_map, unroll_by
from benchmarks import arrays_kernels, workloads
from benchmarks.textbook_kernels import KERNELS


def shrunk(name, size):
    """A textbook kernel's own arguments, with every long axis cut to about `size`."""
    arguments = KERNELS[name][1](np.random.default_rng(0))
    if name == "sparse_rows":
        return (*arguments[:-1], np.zeros(size))
    if name == "fir_filter":
        return arguments[0], arguments[1], np.zeros(size)
    size = min(size, 45) if name == "heat_3d" else size
    return tuple(
        a[tuple(slice(size if n > 60 else n) for n in a.shape)].copy() if np.ndim(a) else a
        for a in arguments
    )


@pytest.mark.quick
@pytest.mark.parametrize("name", sampled(KERNELS, 7, always=("scaled_product_ikj", "lu")))
def test_textbook_kernels_keep_their_bits(name):
    kernel = optimize(KERNELS[name][0])
    check(kernel, *(lambda size=size: shrunk(name, size) for size in (0, 1, 7, 29, 131)))
    assert schedule_of(kernel, *shrunk(name, 7))


def matrices(m, k, n, dtype=np.float64, layout=np.ascontiguousarray):
    shapes = (m, k), (k, n), (m, n)
    return lambda: tuple(layout(floats(*s, dtype=dtype, seed=at)) for at, s in enumerate(shapes))


def strided(array):
    return np.repeat(array, 2, axis=1)[::-1, ::2]


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(np.float64, np.ascontiguousarray), (np.float32, np.asfortranarray), (np.float64, strided)],
)
def test_matmul_for_any_size_and_layout(dtype, layout):
    shapes = (13, 401, 203), (487, 3, 5), (2, 2, 2)
    check(optimize(workloads.matmul), *(matrices(*shape, dtype, layout) for shape in shapes))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("transpose", lambda n: (floats(n, n + 3), floats(n + 3, n))),
        ("transposed_matvec", lambda n: (floats(n, 9 * n), floats(n), floats(9 * n))),
        ("histogram", lambda n: (ints(999 * n, low=0, high=9, dtype=np.uint8), ints(9))),
        ("mandelbrot", lambda n: (ints(n + 1, n + 2), 50)),
        ("jacobi", lambda n: (floats(n, n), floats(n, n, seed=1), n % 8)),
        ("gauss_seidel", lambda n: (floats(n, n), n % 8)),
    ],
)
def test_workloads_keep_their_bits(name, make):
    sizes = (0, 1, 3, 12, 77, 263, 781)
    check(optimize(getattr(workloads, name)), *(lambda n=n: make(n) for n in sizes))


def test_the_schedule_pastes_as_decorators():
    arguments = matrices(7, 5, 9)()
    chosen = optimize(workloads.matmul)
    pasted = workloads.matmul
    for text in reversed(schedule_of(chosen, *arguments)):
        pasted = eval(text, {name: getattr(ast_tools, name) for name in ast_tools.__all__})(pasted)
    bodies = [kernel._specialise(arguments, {}).rewritten.body for kernel in (chosen, pasted)]
    assert bodies[0] == bodies[1]
    assert f"@{schedule_of(chosen, *arguments)[0]}" in chosen.explain(*arguments)


def test_a_float_sum_is_regrouped_only_on_request():
    def make():
        return floats(100_003), floats(100_003, seed=1)

    check(optimize(workloads.dot), make)
    assert not schedule_of(optimize(workloads.dot), *make())
    check(optimize(reassociate=True)(workloads.dot), make, close=True)
    assert schedule_of(optimize(reassociate=True)(workloads.dot), *make())
    assert schedule_of(jit(fastmath=True)(optimize(workloads.dot)), *make())


def test_what_cannot_be_proved_is_left_alone_and_explained():
    def recurrence(x):
        seen = {0: 1}
        for i in range(1, len(x)):
            x[i] = x[i - 1] * 3 % 17
        for i in range(len(x)):
            seen[x[i]] = i
            if x[i] == 5:
                break
        return len(seen)

    kernel = optimize(recurrence)
    check(kernel, lambda: (ints(50),))
    assert "reads x[1]" in kernel.explain(ints(50))


def test_a_function_without_loops_is_compiled_as_it_is():
    assert optimize(lambda a, b: a + 2 * b)(1, 2) == 5


def test_overlapping_arguments_take_the_plain_loop():
    def make():
        a = floats(40, 40) / 40
        return a, floats(40, 40, seed=1), a

    check(optimize(workloads.matmul), make, warns=1)


def test_it_stacks_with_other_steps():
    make = matrices(9, 11, 37)
    reference = numba.njit(workloads.matmul)
    check(optimize(unroll_by(2)(workloads.matmul)), make, reference=reference)
    check(unroll_by(2)(optimize(workloads.matmul)), make, reference=reference)


def test_the_bits_are_the_same_on_a_narrower_cpu(run_script):
    script = """
        import hashlib
        import numpy as np
        from ast_tools import optimize
        from benchmarks.workloads import dot, matmul

        rng = np.random.default_rng(0)
        a, b, c = rng.random((13, 70)), rng.random((70, 45)), np.zeros((13, 45))
        optimize(matmul)(a, b, c)
        x = rng.normal(size=100_003)
        total = optimize(reassociate=True)(dot)(x, x[::-1].copy())
        print(hashlib.sha256(c).hexdigest(), total.hex())
    """
    assert run_script(script) == run_script(script, NUMBA_CPU_NAME="generic")


def test_under_a_cutoff_the_plain_loop_runs():
    """Only the mapped sum is regrouped, so its last bits tell which form ran."""
    kernel, plain = tile_map(7)(cutoff("i", 4000)(workloads.dot)), numba.njit(workloads.dot)
    mapped = tile_map(7)(workloads.dot)
    for size, expected, other in ((999, plain, mapped), (1000, mapped, plain)):
        x, y = floats(size), floats(size, seed=1)
        assert kernel(x, y) == expected(x, y) != other(x, y)


def test_a_cutoff_needs_work_that_is_known_beforehand():
    with pytest.raises(UnsupportedError, match="not known before it runs"):
        cutoff("i", 100)(workloads.mandelbrot)(ints(2, 2), 5)
    with pytest.raises(ValueError, match="at least 1"):
        cutoff("i", 0)


def test_a_best_value_for_each_key_goes_to_threads():
    def peaks(keys, values, peak, at):
        for i in range(len(keys)):
            if values[i] > peak[keys[i]]:
                peak[keys[i]] = values[i]
                at[keys[i]] = i

    def make():
        return ints(99_999, low=0, high=9), ints(99_999), np.zeros(9, np.int64), ints(9)

    check(optimize(peaks), make)
    assert chose("tile_map(", optimize(peaks), *make())


def test_threads_that_may_not_repay_are_explained():
    def positive(x):
        found = []
        for i in range(len(x)):
            if x[i] > 0:
                found.append(i)
        return found

    assert "try it yourself" in optimize(positive).explain(ints(9))


def test_a_small_window_leaves_the_compiler_its_lanes():
    kernel = optimize(KERNELS["life_on_a_torus"][0])
    assert "machine code: vectorised" in kernel.explain(*shrunk("life_on_a_torus", 200))


def test_elimination_by_outer_products_is_blocked_like_its_loops():
    kernel = optimize(arrays_kernels.lu)
    check(kernel, *(lambda n=n: (floats(n, n) + n * np.eye(n),) for n in (3, 77)))
    assert chose("split", kernel, floats(77, 77)) and chose("vectorize", kernel, floats(77, 77))
