"""A packed array in CPython, against the NumPy array that holds the same values."""

import array
import doctest
import operator
import pickle
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from ast_tools import Packed, PackedArray, bitcast, pack
from ast_tools.packed import encoding

pytestmark = pytest.mark.quick

KINDS = [(bits, dtype) for bits in (1, 2, 4) for dtype in (np.bool_, np.uint8, np.int8)]
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def sample(shape, bits=1, dtype=np.bool_, seed=0):
    low, high = encoding.limits(bits, np.dtype(dtype))
    return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape)).astype(dtype)


def assert_same(got, want):
    np.testing.assert_array_equal(np.asarray(got), np.asarray(want), strict=True)


def test_bitcast_bytes_xor_into_a_plain_array():
    a, b = (bitcast(np.array([byte], np.uint8), Packed()) for byte in (85, 170))
    out = np.zeros(8, np.int8)
    out[:] = a ^ b
    assert out.tolist() == [1] * 8


def test_the_layout_is_pinned():
    assert pack([[1, 0, 0], [1, 1, 0], [0, 0, 1]]).storage.tobytes() == b"\x19\x01"
    assert pack([[0, 1, 2], [3, 2, 1]], Packed(2)).storage.tobytes() == b"\xe4\x06"
    assert pack(np.int8([-8, 7, -1]), Packed(4)).storage.tobytes() == b"\x78\x0f"
    x = sample((7, 13))
    assert_same(pack(x.T).storage, np.packbits(x.T.ravel(), bitorder="little"))
    assert Packed(4).nbytes((3, 3)) == 5
    assert Packed(2).offset((3, 5), (-1, -1)) == (3, 4)


def test_a_stored_pickle_opens():
    stored = (
        b"cast_tools\nbitcast\n(c__builtin__\nbytearray\n((lI228\naI6\natR"
        b"cast_tools\nPacked\n(I2\ntR(I2\nI3\ntVint8\ntR."
    )
    opened = pickle.loads(stored)
    assert opened.encoding == Packed(2)
    assert_same(opened, np.int8([[0, 1, -2], [-1, -2, 1]]))
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        written = pickle.dumps(opened[:, ::-2], protocol)
        assert b"numpy" not in written and b"ast_tools." not in written
        again = pickle.loads(written)
        assert_same(again, opened[:, ::-2])
        again[0, 0] = 1


@quick
@given(st.data(), st.sampled_from(KINDS), npst.array_shapes(min_dims=0, min_side=0, max_side=11))
def test_views_read_and_write_as_numpy_does(data, kind, shape):
    plain = sample(shape, *kind)
    packed = pack(plain, Packed(kind[0]))
    index = data.draw(npst.basic_indices(shape, allow_newaxis=True))
    view, want = packed[index], plain[index]
    assert isinstance(view, PackedArray) == isinstance(want, np.ndarray)
    assert_same(view, want)
    if isinstance(view, PackedArray):
        for name in ("copy", "sum", "any", "all", "ravel"):
            assert_same(getattr(view, name)(), getattr(want, name)())
        assert_same(view.T, want.T)
        assert_same(view.copy().storage, pack(want, view.encoding).storage)
    new = sample(np.shape(want), *kind, seed=1)
    for value in (new, sample((), *kind, seed=2)[()], pack(new, packed.encoding)):
        packed[index], plain[index] = value, np.asarray(value)
        assert_same(packed.storage, pack(plain, packed.encoding).storage)


@pytest.mark.parametrize(("bits", "dtype"), KINDS)
def test_fancy_and_sparse_indices(bits, dtype):
    plain = sample((6, 301), bits, dtype)
    packed, mask = pack(plain, Packed(bits)), sample(plain.shape, seed=3)
    pairs = np.array([0, -1, 2]), np.array([5, -7, 300], np.int16)
    for index in [mask, mask[:, 0], pairs, [4, 1], (..., [3, -3]), np.s_[::-1, 7], True, []]:
        assert packed[index].encoding == Packed(bits)
        assert_same(packed[index], plain[index])
        packed[index] = plain[index] = sample(plain[index].shape, bits, dtype, seed=4)
        assert_same(packed, plain)
    assert_same(packed[pack(mask)], plain[mask])
    assert_same(plain[pack(mask)], plain[mask])
    assert_same(packed[np.array(1), np.array(2)], plain[1, 2])


@pytest.mark.parametrize(("bits", "dtype"), KINDS)
def test_operators_give_numpys_values(bits, dtype):
    x, y = sample(90, bits, dtype), sample(90, bits, dtype, seed=1)
    a, b = pack(x, Packed(bits)), pack(y, Packed(bits))
    for left, right in [np.s_[:77, :77], np.s_[3:80, 8:85], np.s_[::-2, ::2], np.s_[:, 4:5]]:
        for apply in (operator.and_, operator.or_, operator.xor, operator.add, operator.lt):
            assert_same(apply(a[left], b[right]), apply(x[left], y[right]))
            assert_same(apply(x[left], b[right]), apply(x[left], y[right]))
        assert_same(~a[left], ~x[left])
    assert (a & b).encoding == Packed(bits)
    assert isinstance(~a, PackedArray) == (dtype != np.uint8)
    a[1:] ^= a[:-1]
    x[1:] ^= x[:-1]
    a[::3] *= y[::3] != 0
    x[::3] *= y[::3] != 0
    assert_same(a, x)


def test_stores_keep_the_low_bits():
    unsigned, signed, flags = Packed(2).zeros(4), Packed(2).zeros(4, "int8"), Packed().zeros(2)
    unsigned[:3], unsigned[3] = [5, -1, 2.9], 2**70 + 1
    signed[:] = [1, 2, 3, 4]
    flags[0] = 2
    assert (unsigned.tolist(), signed.tolist()) == ([1, 3, 2, 1], [1, -2, -1, 0])
    assert list(flags) == [True, False]
    unsigned += 1
    assert unsigned.tolist() == [2, 0, 3, 2]


def test_bitcast_shares_any_buffer(tmp_path):
    mapped = np.memmap(tmp_path / "bits", np.uint8, "w+", shape=4)
    for buffer in (bytearray(4), array.array("H", [0, 0]), np.zeros((2, 1), np.uint16), mapped):
        bits = bitcast(buffer, Packed(), 27)
        bits[3:] = True
        assert bytes(buffer) == b"\xf8\xff\xff\x07"
    frozen = bitcast(b"\xff", Packed(), 3)
    assert (frozen.sum(), frozen.copy().storage[0], (frozen | frozen).storage[0]) == (3, 7, 7)
    with pytest.raises(ValueError, match="read-only"):
        frozen[0] = False
    assert bitcast(b"", Packed()).shape == (0,)


def test_numpy_functions():
    x = sample((3, 70))
    a = pack(x)
    assert_same(np.concatenate([a, a]), np.concatenate([x, x]))
    assert_same(np.sum(a, axis=1), x.sum(1))
    assert_same(a.reshape(-1, 7), x.reshape(-1, 7))
    assert np.count_nonzero(a) == x.sum() and np.shares_memory(a, a[1])
    assert np.zeros_like(a).encoding == np.copy(a).encoding == Packed()
    np.logical_or.at(a, (0, [1, 2]), True)
    np.less(np.arange(70), 9, out=a[1])
    assert a[0, 1:3].all() and a[1].sum() == 9
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(a, x)


def test_repr():
    text = "PackedArray([1, 3], dtype=uint8, encoding=Packed(bits=2))"
    assert repr(pack([1, 3], Packed(2))) == text
    x = sample((5, 700), 4, np.int8)
    assert str(pack(x, Packed(4))) == str(x)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: Packed(3), ValueError, "1, 2 or 4"),
        (lambda: Packed(True), TypeError, "1, 2 or 4"),
        (lambda: pack([0, 4], Packed(2)), ValueError, r"4 at \[1\] does not fit"),
        (lambda: pack([-1], Packed(2)), ValueError, "dtype=np.int8"),
        (lambda: pack(np.int8([2]), Packed(2)), ValueError, "holds -2 to 1"),
        (lambda: pack([0.5]), TypeError, "booleans or integers"),
        (lambda: pack([1], 2), TypeError, "encoding must be"),
        (lambda: bitcast(b"a", Packed(), 9), ValueError, "needs 2 bytes"),
        (lambda: bitcast(np.zeros(4)[::2], Packed()), ValueError, "contiguous"),
        (lambda: bitcast([1], Packed()), TypeError, "buffer"),
        (lambda: Packed().zeros(-1), ValueError, "negative"),
        (lambda: Packed().zeros(1, float), TypeError, "bool, uint8 or int8"),
        (lambda: Packed().offset(3, 3), IndexError, "out of bounds"),
        (lambda: Packed().zeros(3)[3], IndexError, "out of bounds"),
        (lambda: Packed().zeros(3)[np.array([3])], IndexError, "out of bounds"),
        (lambda: Packed().zeros(3)[0, 0], IndexError, "too many"),
        (lambda: Packed().zeros(3)[1.0], IndexError, "integers"),
        (lambda: Packed().zeros(3).__setitem__(..., [1, 0]), ValueError, "cannot assign"),
        (lambda: bool(Packed().zeros(3)), ValueError, "ambiguous"),
        (PackedArray, TypeError, "pack"),
    ],
)
def test_bad_input_is_explained(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_python_threads_that_share_a_byte_lose_no_write():
    bits, lost, interval = Packed().zeros(2), [], sys.getswitchinterval()

    def toggle(place):
        for turn in range(3000):
            bits[place] = turn % 2
            lost.append(bits[place] != turn % 2)

    threads = [threading.Thread(target=toggle, args=(place,)) for place in range(2)]
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(lost) == 6000 and not any(lost)


@pytest.mark.parametrize("subject", [Packed, pack, bitcast])
def test_docstring_examples(subject):
    names = {"Packed": Packed, "pack": pack, "bitcast": bitcast}
    test = doctest.DocTestParser().get_doctest(subject.__doc__, names, "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 1)
