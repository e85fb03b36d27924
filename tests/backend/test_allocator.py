"""Large arrays are recycled through a bounded pool, and temporaries leave their time loops."""

import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import check, floats

from ast_tools import njit

POOL_SCRIPT = """
    import numpy as np
    from ast_tools import njit
    from ast_tools.numba_api.allocator import POOL_BYTES

    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * 4096

    ones, twos = njit(lambda n: np.ones(n)), njit(lambda n: np.full(n, 2.0))
    address = ones(50_000).ctypes.data
    print(twos(50_000).ctypes.data == address, address % 64 == 0)
    before = resident()
    arrays = [ones(600_000 + 90_000 * k) for k in range(30)]
    held = resident() - before
    del arrays
    print(held > 4 * POOL_BYTES, resident() - before < 2.2 * POOL_BYTES)
"""


@njit(nogil=True)
def filled(n, value):
    return np.full(n, value)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="It reads Linux's counters.")
def test_functions_share_one_pool_of_bounded_size(run_script):
    assert run_script(POOL_SCRIPT).split() == ["True"] * 4


def test_live_arrays_never_share_memory():
    def churn(seed):
        rng, kept = np.random.default_rng(seed), {}
        for turn in range(400):
            kept[rng.integers(8)] = (
                filled(rng.integers(4000, 6000), value := seed + turn / 1e3),
                value,
            )
            assert all((array == value).all() for array, value in kept.values())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, range(3)))


def test_tracemalloc_sees_an_array_for_as_long_as_it_lives():
    filled(1, 0.0)
    tracemalloc.start()
    try:
        array = filled(1 << 20, 0.0)
        during = tracemalloc.get_traced_memory()[0]
        del array
        after = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert during >= 8 << 20 and after < 1 << 16


def test_an_impossible_size_raises():
    with pytest.raises(MemoryError):
        filled(1 << 58, 0.0)


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Not Linux.")
def test_a_huge_array_asks_for_huge_pages():
    array = filled(10 << 20, 0.0)
    pattern = r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$"
    mappings = re.findall(pattern, Path("/proc/self/smaps").read_text(), re.M | re.S)
    middle = array.ctypes.data + array.nbytes // 2
    (flags,) = (flags for low, high, flags in mappings if int(low, 16) <= middle < int(high, 16))
    assert "hg" in flags.split()


def test_a_temporary_is_allocated_once_and_cleared_in_each_step():
    def relax(u, n, steps):
        for t in range(steps):
            flux = np.zeros(len(u))
            signed = np.empty(n)
            for i in range(t % 3, len(u), 3):
                flux[i] += u[i]
            u[t] = flux.max() + len(signed)

    kernel = njit(relax)
    check(kernel, *(lambda a=a: (floats(9000), *a) for a in ((2, 5), (-1, 0), (-1, 2))))
    source = kernel.source()
    assert "flux = flux_memory" in source and "signed = signed_memory" in source
