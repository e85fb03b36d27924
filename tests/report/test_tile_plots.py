import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from ast_tools import Blocks, UnsupportedError, jit, skew, tile, tile_map
from ast_tools.report.views.tiling import find_tiling


def drawn(kernel, *args, loop=None):
    return find_tiling(kernel._specialise(args, {}), args, {}, loop)


def cells(outline):
    return {(row, at) for row, (low, high) in outline.items() for at in range(low, high + 1)}


def closure(arrows):
    found = set(arrows)
    while more := {(a, d) for a, b in found for c, d in found if b == c} - found:
        found |= more
    return found


def sweep(a):
    m, n = a.shape
    for i in range(1, m):
        for j in range(1, n - 1):
            a[i, j] = a[i - 1, j + 1] + a[i, j - 1]


def test_skewed_tiles_cover_the_nest_and_wait_as_its_iterations_do():
    found = drawn(tile({"i": 3, "j": 4})(skew("j", "i")(sweep)), np.zeros((9, 11)))
    owner = {(i, j - i): at for at, t in enumerate(found.tiles) for i, j in cells(t)}
    assert sorted(owner) == [(i, j) for i in range(1, 9) for j in range(1, 10)]
    assert sum(len(cells(outline)) for outline in found.tiles) == len(owner)
    sources = ((s, (i, j)) for i, j in owner for s in ((i - 1, j + 1), (i, j - 1)) if s in owner)
    direct = {(owner[s], owner[t]) for s, t in sources if owner[s] != owner[t]}
    assert closure(found.arrows) == closure(direct) and set(found.arrows) <= direct


def test_mapped_tiles_have_no_arrows():
    @tile_map({"i": 4, "j": Blocks(2)})
    def transpose(a, b):
        total = 0
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                b[j, i] = a[i, j]
                total += 1
        return total

    found = drawn(transpose, np.zeros((6, 5)), np.zeros((5, 6)))
    assert [len(cells(outline)) for outline in found.tiles] == [8, 12, 4, 6]
    assert (found.axes, found.arrows) == (("i", "j"), [])
    assert found.remarks == ["total: each part has its own copy"]


@jit
def shift(x, out, gap=2):
    for i in range(gap, len(x)):
        out[i] = x[i - gap]


def test_arrows_follow_the_actual_arguments():
    x = np.zeros(7)
    assert drawn(shift, x, x.copy()).arrows == []
    assert drawn(shift, x, x).arrows == [(0, 2), (1, 3), (2, 4)]
    assert drawn(shift, x, x, 3).arrows == [(0, 3)]
    assert drawn(shift, x[:0], x[:0]).tiles == []


def test_a_large_nest_is_cropped_and_a_time_loop_is_looked_into():
    @tile_map
    def smooth(u, v, steps):
        for _ in range(steps):
            for i in range(1, len(u) - 1):
                v[i] = u[i - 1] + u[i + 1]
            u, v = v, u

    found = drawn(smooth, np.zeros(10**6), np.zeros(10**6), 3)
    assert (found.axes, len(found.tiles), found.is_cropped) == (("i",), 16, True)
    ends = [outline[0] for outline in found.tiles]
    assert [low for low, _ in ends] == [1] + [high + 1 for _, high in ends[:-1]]


def test_the_picture():
    told = jit(backend="python")(sweep).explain(np.zeros((3, 4)))
    ax = told.plot(ax=Figure().subplots())
    assert (len(ax.patches), len(ax.texts), ax.get_ylabel(), ax.get_xlabel()) == (4, 3, "i", "j")
    assert ax.get_title("left").startswith("sweep: 4 iterations")
    ax.figure.savefig(io.BytesIO())


def test_what_cannot_be_drawn_says_why():
    @jit
    def counted(x):
        n = 0
        while x[n]:
            n += 1
        for i in range(n):
            x[i] = 0

    with pytest.raises(UnsupportedError, match="depends on `n`"):
        drawn(counted, np.zeros(3))
    with pytest.raises(UnsupportedError, match="Its loops are `i`"):
        drawn(counted, np.zeros(3), loop="k")
    with pytest.raises(TypeError, match="pass the arguments"):
        counted.explain().plot()
