"""Packed arrays under plain `njit`, against the same source on NumPy arrays in CPython."""

import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from numba import TypingError, njit, typeof

from ast_tools import Packed, PackedArray, bitcast, pack
from ast_tools.packed.encoding import limits

NIBBLES = Packed(4)
TABLE = pack(np.arange(16), NIBBLES)[11:2:-2]


def sample(shape, bits=1, dtype=np.bool_, seed=0):
    low, high = limits(bits, np.dtype(dtype))
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


def check(compiled, bits, *arrays, view=...):
    """Compares the results, and the whole of each array of which the function got a view."""
    plain, packed = [x.copy() for x in arrays], [pack(x, Packed(bits)) for x in arrays]
    want, got = compiled.py_func(*(x[view] for x in plain)), compiled(*(x[view] for x in packed))
    for mine, theirs in zip([*got, *packed], [*want, *plain], strict=True):
        np.testing.assert_array_equal(np.asarray(mine), np.asarray(theirs), strict=True)
    for result in got:
        if isinstance(result, PackedArray):
            assert result.encoding == Packed(bits)
    return got


@njit
def elements(a):
    total = 0
    for i, row in enumerate(a):
        for x, y in zip(row, a[-1]):  # noqa: B905
            total += i * np.int64(x) - np.int64(y)
    a[0, -1] = a[np.uint64(1), np.uint8(2)]
    a[-1][3] ^= a[0, 0]
    facts = len(a), a.shape, a.size, a.ndim
    return (total, np.int64(a[-2, -3]), a[1], a[::-1, 1:-1:2], a[..., 2], a[None, 1:], a.T) + facts


@pytest.mark.parametrize(("bits", "dtype"), [(1, np.bool_), (2, np.uint8), (4, np.int8)])
def test_elements_views_and_iteration(bits, dtype):
    view = np.s_[1:] if bits != 2 else np.s_[::-1, 1::2]
    check(elements, bits, sample((4, 11), bits, dtype), view=view)


@njit
def whole(a, b):
    before = a.copy(), np.asarray(a).copy(), a.sum(), a.any(), a.all(), a & b, ~a, np.zeros_like(a)
    a ^= b
    b[1:] = b[:-1]
    b[2:-1:3] = 1
    return before


@pytest.mark.parametrize(("bits", "dtype"), [(1, np.bool_), (2, np.int8)])
def test_whole_arrays_at_every_alignment(bits, dtype):
    x, y = sample(300, bits, dtype), sample(300, bits, dtype, seed=1)
    for start in range(9):
        for size in (0, 1, 7, 63, 64, 65, 200):
            check(whole, bits, x, y, view=slice(start, start + size))
    for same in (np.zeros_like(x), ~np.zeros_like(x)):
        check(whole, bits, same, y, view=slice(3, 290))
        same[289] = ~same[289]
        check(whole, bits, same, y, view=slice(3, 290))


def test_assignment_broadcasts_and_converts():
    @njit
    def assign(a, b):
        a[1:, ::2] = b[0, ::2]
        a[0] = np.arange(a.shape[1]) % 2
        b[1] = 0
        return a | b[0], np.sum(a), a.reshape(-1, 2), a.ravel()

    check(assign, 1, sample((3, 10)), sample((3, 10), seed=1))
    with pytest.raises(ValueError, match="broadcast"):
        assign(Packed().zeros((3, 10)), Packed().zeros((3, 6)))


def test_arithmetic_and_masks():
    @njit
    def mixed(a):
        mask = pack(a > 1)
        a[mask] = 1
        a &= np.uint8(1)
        a += a
        plain = np.arange(len(a))
        plain += a
        return a[mask], plain[mask]

    check(mixed, 2, sample(21, 2, np.uint8))


@pytest.mark.quick
def test_creation():
    @njit
    def create(encoding, values, buffer):
        built = Packed(2).zeros((2, 3), np.int8)
        built[1, 2] = 7
        shared = bitcast(buffer, NIBBLES)
        shared[1] = TABLE[1]
        sizes = encoding.nbytes((3, 3)), encoding.offset((3, 3), (1, -1)), shared[1:3].nbytes
        return built, pack(values, encoding), shared[2:], shared[2:].storage, sizes, built.encoding

    buffer, values = np.zeros(2, np.uint8), np.array([3, 0, 2])
    references = sys.getrefcount(buffer)
    built, packed, shared, storage, sizes, encoding = create(Packed(2), values, buffer)
    assert built.tolist() == [[0, 0, 0], [0, 0, -1]] and encoding == Packed(2)
    assert packed.storage.tolist() == [0b100011] and packed.dtype == np.uint8
    assert sizes == (3, (1, 2), 1)
    shared[0] = 5
    assert buffer.tolist() == [0x90, 5] and storage.tolist() == [5]
    del shared, storage
    assert sys.getrefcount(buffer) == references
    with pytest.raises(ValueError, match="does not fit"):
        create(Packed(2), values + 1, buffer)


def test_bad_input_is_refused():
    @njit(boundscheck=True)
    def store(a, i):
        a[i] = True

    for index in (3, -4):
        with pytest.raises(IndexError):
            store(Packed().zeros(3), index)
    with pytest.raises(TypingError, match="readonly"):
        store(bitcast(b"a", Packed()), 0)
    with pytest.raises(TypingError, match="readonly"):
        njit(lambda: TABLE.fill(0))()
    with pytest.raises(TypingError, match="1, 2 or 4"):
        njit(lambda: Packed(3))()
    with pytest.raises(ValueError, match="too short"):
        njit(lambda x: bitcast(x, NIBBLES, 3))(np.zeros(1, np.uint8))


def test_types():
    kind = typeof(Packed(2).zeros((3, 4))[:, 1:])
    assert (kind.packed_bits, kind.ndim, kind.layout, kind.mutable) == (2, 2, "A", True)
    assert pickle.loads(pickle.dumps(kind)) is kind
    either = njit(lambda a, flag: a if flag else a[::2])
    assert [len(either(Packed().zeros(6), flag)) for flag in (True, False)] == [6, 3]


def test_threads_that_share_a_byte_lose_no_write():
    @njit(nogil=True)
    def count(a, place):
        for _ in range(1_000_003):
            a[place] += 1

    counters = NIBBLES.zeros(2)
    count(counters.copy(), 0)
    threads = [threading.Thread(target=count, args=(counters, place)) for place in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counters.tolist() == [1_000_003 % 16] * 2


SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import ast_tools
if sys.argv[2] == "first":
    assert "numba" not in sys.modules and ast_tools.pack([1, 0]).sum() == 1
import numba

@numba.njit(cache=True)
def make():
    a = ast_tools.Packed(2).zeros(3)
    a[1] = 3
    return a

@numba.njit
def late():
    return ast_tools.Packed(4).bits

assert late() == 4
print(make().tolist(), len(make.stats.cache_hits))
"""


def test_any_import_order_and_the_disk_cache(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    for hits, order in enumerate(["first", "while compiling"]):
        command = [sys.executable, script, Path(__file__).parents[2], order]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout == f"[0, 3, 0] {hits}\n", done.stderr


def test_packed_arrays_may_be_imported_after_numba_has_compiled(run_script):
    script = """
        import numba
        import numpy as np

        numba.njit(lambda x: np.zeros_like(x))(np.ones(1))
        from ast_tools import Packed, pack

        print(type(numba.njit(lambda x: np.zeros_like(x))(pack([1, 2], Packed(2)))).__name__)
    """
    assert run_script(script) == "PackedArray"


def test_the_python_half_is_complete_before_numba_loads(run_script):
    """A thread that imports `array` while Numba loads would otherwise get half a module."""
    script = """
        import sys

        class Watcher:
            def find_spec(self, name, path, target=None):
                if name == "numba":
                    print(hasattr(sys.modules.get("ast_tools.packed.array"), "bitcast"))

        sys.meta_path.insert(0, Watcher())
        from ast_tools import pack
    """
    assert run_script(script) == "True"


@pytest.mark.parametrize("home", ["ast_tools.packed.native", "ast_tools.runtime.packed"])
def test_the_types_open_first_thing_under_each_released_path(run_script, home):
    script = f"""
        import pickle
        import sys

        finders = list(sys.meta_path)
        names = "PackedArrayType", "PackedIteratorType", "EncodingType", "_boxed"
        opened = [pickle.loads(f"c{home}.model\\n{{name}}\\n.".encode()) for name in names]
        import numba
        from ast_tools import pack

        print(type(numba.typeof(pack([1]))) is opened[0], sys.meta_path == finders)
    """
    assert run_script(script) == "True True"
