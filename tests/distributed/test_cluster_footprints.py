"""The boxes that tiles reach hold every element that they touch. No cluster is needed."""

import itertools

import numpy as np
import pytest
from support import assert_identical, floats

from ast_tools import jit
from ast_tools.backend.oracle import NumbaOracle
from ast_tools.compiler.analysis.accesses.walker import effects_of
from ast_tools.compiler.frontend.reading import Reader
from ast_tools.distributed import boxes, footprints
from ast_tools.distributed.blocks import Changes, Patch
from ast_tools.distributed.memory import ArraySpec

pytestmark = pytest.mark.quick

SIZE, WIDTH = 100, 3


def reached(load_module, body, tiles):
    """The indices of `x` in the boxes for these values of `i`, and those that Python touches."""
    module = load_module(f"def f(x, n):\n    t = 0.0\n    for i in range(30):\n        {body}\n")
    local = jit(module.f)._specialise((np.zeros(SIZE), WIDTH), {})
    function = Reader(NumbaOracle(local.options), local.options).read_normalized(
        local.captured, local.types
    )
    loop = function.body[1]
    effects = effects_of(function, [loop])
    ((base, accesses),) = footprints.outer_accesses(effects).items()
    use = footprints.ArrayUse(base.node, accesses)
    values = {"n": WIDTH, "x.shape[0]": SIZE}
    known = {s: (values[s.key],) * 2 for s in footprints.parameters([use])}
    known[effects.levels[loop].symbol] = tiles[0], tiles[-1]
    touched = set()

    class Watched:
        def __len__(self):
            return SIZE

        def __getitem__(self, index):
            touched.update(np.atleast_1d(np.arange(SIZE)[index]).tolist())
            return np.zeros(SIZE)[index]

    for i in tiles:
        exec(body, {"x": Watched(), "n": WIDTH, "i": i, "t": 0.0})
    return {at for (side,) in use.footprint((SIZE,), known) for at in side}, touched


@pytest.mark.parametrize(
    "body",
    [
        "t += x[i - 1] + x[i + 1]",
        "t += x[0] + x[-1] + x[i]",
        "t += x[len(x) - 1 - i]",
        "t += x[i // 2] + x[min(i + 5, 12)]",
        "t += x[i * n : i * n + n].sum()",
        "for k in range(n): t += x[i * n + k]",
        "for k in range(i + 2, i - 2, -1): t += x[k]",
        "t += x[i % 16]",
    ],
)
def test_affine_indices_reach_exactly_what_they_touch(load_module, body):
    for tiles in range(5), range(10, 15):
        found, touched = reached(load_module, body, tiles)
        assert found == touched


@pytest.mark.parametrize(
    "body", ["t += x[int(x[i])]", "t += x[i * i % 7]", "t += x[i - 2 : i].sum()", "t += x[i % n]"]
)
def test_other_indices_reach_at_least_what_they_touch(load_module, body):
    found, touched = reached(load_module, body, range(5))
    assert touched and found >= touched


def test_joined_boxes_are_disjoint_and_cover_all():
    corners = np.random.default_rng(0).integers(0, 30, (12, 2))
    given = [(range(i, i + 4), range(j, j + 3)) for i, j in corners]
    cells = [cell for box in boxes.coalesce(given) for cell in itertools.product(*box)]
    assert len(cells) == len(set(cells))
    assert set(cells) >= {cell for box in given for cell in itertools.product(*box)}


@pytest.mark.parametrize("order", "CF")
def test_a_block_shows_at_its_place_in_a_view_of_the_full_shape(order):
    spec = ArraySpec((10**9, 3) if order == "C" else (3, 10**9), np.dtype("f8"), order)
    box = (range(10**9 - 4, 10**9), range(3))[:: 1 if order == "C" else -1]
    values = floats(*boxes.shape_of(box))
    view = spec.embed(values.copy(order), box)
    assert (view.shape, view.flags[order]) == (spec.shape, True)
    assert_identical(view[boxes.index(box)].copy(), values)


def test_changes_compare_bits():
    old, new = np.array([0.0, np.nan, 1.0, 2.0]), np.array([-0.0, np.nan, 1.0, 3.0])
    target = np.full(6, 9.0)
    Patch((range(1, 5),), Changes.between(old, new)).cut((range(1, 4),)).write_to(target)
    assert_identical(target, np.array([9.0, -0.0, 9.0, 9.0, 9.0, 9.0]))
