"""Numba's functions write, read and share no more than the table of effects says.

Each function is tried on every list of arguments below that both NumPy and Numba accept.
"""

import ast
import warnings

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target
from support import FUZZ, assert_identical, check, floats, ints, refusal, sampled
from typed_syntax import SCOPE, compiled, typed

from ast_tools import tile_map
from ast_tools.compiler.analysis.effects import library
from ast_tools.compiler.ir import syntax

pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
RECORD = np.dtype([("hits", np.int64), ("mass", np.float64)])


def values():
    """Unsorted, and with a NaN, so that work in place shows."""
    return {
        "v": np.array([3.0, np.nan, -1.0]),
        "w": np.array([0.5, 1.5, 2.5]),
        "o": np.full(3, 7.0),
        "m": np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]]),
        "k": np.array([2, 0, 1]),
        "b": np.array([True, False, True]),
        "r": np.zeros(1, RECORD),
        "items": [3.0, 1.0, 2.0],
    }


ARGUMENTS = """
    v; k; m; r; 3; (v, w); items; v, w; v, k; m, w; v, 0; v, 1; r, 0; v, False; v, (3,);
    v, np.float64; 3, 1.5; v, w, o; m, w, o; v, k, w; v, b, w; b, v, w; v, 1, o; 0.0, 1.0, 3;
    v, k, w, 0; v, 0.0, 1.0, o; items, 1.0; items, items; items, 0, 1.0
"""
RECIPES = [recipe.strip() for recipe in ARGUMENTS.split(";")]
TABLED = [
    *(name for name in library._BUILTINS if name not in ("print", "breakpoint")),
    *(f"np.{name}" if hasattr(np, name) else f"np.linalg.{name}" for name in library._NUMPY),
    *(f".{name}" for name in {*library._ARRAY_METHODS, "sort", "fill", "index", "count"}),
    *"np.add np.sqrt np.random.shuffle np.random.permutation operator.iadd operator.add".split(),
]
# Numba or NumPy lacks these, or has them for other arguments, or cannot return what they give.
NOT_TRIED = """
    .ptp .unpack all any chr dict enumerate isinstance ord range reversed slice zip
    np.copyto np.ndim np.place np.put np.put_along_axis np.putmask
""".split()


def untabled():
    """NumPy's other functions that Numba has. They may share memory, and write only to `out`."""
    cpu_target.target_context.refresh()
    for path, module in (("np", np), ("np.linalg", np.linalg)):
        for name in module.__all__:
            function = getattr(module, name)
            plain = callable(function) and not isinstance(function, type | np.ufunc)
            if plain and function in cpu_target.typing_context._globals:
                if f"{path}.{name}" not in TABLED and library.of_function(function):
                    yield f"{path}.{name}"


def calls_of(name, recipes):
    for recipe in recipes:
        owner, _, rest = recipe.partition(", ")
        if name.startswith(".") and owner not in values():
            continue
        text = f"{owner}{name}({rest})" if name.startswith(".") else f"{name}({recipe})"
        try:
            with warnings.catch_warnings(record=True):
                eval(text, {**SCOPE, **values()})
        except Exception:  # NumPy objects to arguments in many ways.
            continue
        yield text


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def is_held_to_the_table(text):
    """False if Numba does not take this call."""
    tree = ast.parse(text)
    given = {k: v for k, v in values().items() if k in syntax.names_read(tree)}
    try:
        function = compiled(given, [f"return {text}"])
        result = function(*given.values())
    except (NumbaError, NotImplementedError, TypeError, ValueError, AssertionError):
        return False
    returned = function.nopython_signatures[0].return_type
    call = typed(text, {name: numba.typeof(value) for name, value in given.items()}, returned)
    if syntax.is_bound(call.func):
        effect, places = library.of_function(syntax.bound_to(call.func), call), call.args
    else:
        effect = library.of_method(syntax.type_of(call.func.value), call)
        places = [call.func.value, *call.args]
    if effect is None:  # It is refused.
        return False
    written = syntax.names_read(*(arg for at, arg in enumerate(places) if at in effect.writes))
    if isinstance(returned, numba.types.Record) and effect.fresh:  # Python is handed a copy.
        compiled(given, [f"{text}.hits = 1"])(*given.values())
    new = result if effect.fresh else [result[at] for at in effect.fresh_items]
    for name in given.keys() - written:
        assert repr(given[name]) == repr(values()[name]), f"{text} writes {name}"
        shares = (np.shares_memory(array, given[name]) for array in arrays_in(new))
        assert not any(shares), f"{text} shares {name}"
    if not effect.reads and effect.fresh and "empty" not in text and "type" not in text:
        others = (np.zeros_like(v) if arrays_in(v) else v for v in given.values())
        assert_identical(function(*others), result)
    return True


@pytest.mark.parametrize("name", sampled(sorted({*TABLED} - {*NOT_TRIED}), 1))
def test_the_table(name):
    calls = list(calls_of(name, RECIPES))
    assert sum(map(is_held_to_the_table, calls)), calls


@pytest.mark.parametrize(
    "text",
    [
        "np.take(r, 0)",
        "r.item()",
        "np.nan_to_num(k)",
        "np.nan_to_num(v)",
        "np.nan_to_num(v, False)",
    ],
)
def test_calls_whose_effects_depend_on_their_arguments(text):
    assert is_held_to_the_table(text)


@pytest.mark.parametrize("name", untabled() if FUZZ else ["np.flip"])
def test_other_functions_of_numpy_write_nothing(name):
    calls = sorted(calls_of(name, RECIPES), key=lambda text: "o)" not in text)
    if not any(map(is_held_to_the_table, calls)):
        pytest.skip("No arguments here suit it.")


def test_the_edges_of_a_histogram_are_its_bins():
    def moving(rows, bins, out):
        for i in range(len(rows)):
            counts, edges = np.histogram(rows[i], bins)
            edges[2] = rows[i, 0]

    def counting(rows, bins, out):
        for i in range(len(rows)):
            counts, edges = np.histogram(rows[i], bins)
            counts += 1
            out[i] = counts

    args = floats(9, 8), np.linspace(0, 1, 5), ints(9, 4)
    assert "bins" in refusal(tile_map(moving), *args)
    assert "run_may" in tile_map(counting).source(*args)


def test_a_record_that_is_taken_stays_in_its_array():
    def ranks(table, keys, out):
        for i in range(len(keys)):
            entry = np.take(table, keys[i])
            entry.hits += 1
            out[i] = entry.hits

    assert "table" in refusal(tile_map(ranks), np.zeros(4, RECORD), ints(9), ints(9))


def test_nan_to_num_copies_unless_told_not_to():
    def copying(weights, out):
        for i in range(len(out)):
            out[i] = np.nan_to_num(weights)[i % 3]

    def in_place(weights, out):
        for i in range(len(out)):
            out[i] = np.nan_to_num(weights, copy=False)[i % 3]

    check(tile_map(4)(copying), lambda: (values()["v"], floats(20)))
    assert "weights" in refusal(tile_map(in_place), values()["v"], floats(20))
