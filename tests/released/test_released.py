"""What each release stored or emitted still opens and runs, and its names are still there."""

import functools
import json
import pickle
import pkgutil
import re
import sys
from pathlib import Path

import later_programs as later
import numpy as np
import pytest
import released_programs as programs
from store_samples import FIRST, PROGRAMS, RELEASES, SAVED, SECOND, parameters
from support import assert_identical, outcome

import ast_tools
from ast_tools import backend, bitcast, jit

HERE = Path(__file__).parent
CASES = programs.CASES | later.CASES | later.JITTED
TODAY = vars(programs) | vars(later)
KERNELS = {r: [n for stem in PROGRAMS[r] for n in sys.modules[stem].CASES] for r in RELEASES}

pytestmark = pytest.mark.filterwarnings("error::ast_tools.GuardWarning")
same_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="a function stored by value is Python 3.11's bytecode"
)


each_release = pytest.mark.parametrize("release", RELEASES)


def pairs(names):
    return [(release, name) for release in RELEASES for name in names[release]]


@functools.cache
def stored(release, name):
    return pickle.loads((HERE / release / "stored" / f"{name}.pickle").read_bytes())


def saved(release, name):
    return (HERE / release / "saved" / f"{name}.py").read_text()


def public_names(release):
    return json.loads((HERE / release / "stored" / "public_names.json").read_text())


def assert_right(function, name):
    make = CASES[name]
    assert_identical(outcome(function, make()), outcome(TODAY[name].py_func, make()))


@pytest.mark.quick
@each_release
def test_packed_bytes_and_pickles_open(release):
    lines = (HERE / release / "stored" / "packed_bytes.txt").read_text().split()
    samples = zip(programs.packed_samples(), stored(release, "packed_arrays"), lines, strict=True)
    for (plain, encoding, today), unpickled, line in samples:
        assert unpickled.encoding == encoding
        assert_identical(unpickled, plain)
        assert_identical(bitcast(bytes.fromhex(line), encoding, plain.shape, plain.dtype), plain)
        assert today.copy().storage.tobytes().hex() == line


@each_release
def test_kernels_stored_by_reference_open(release):
    assert stored(release, "kernels_by_reference") == {
        name: TODAY[name] for name in KERNELS[release] if name != "declared"
    }


@same_python
@pytest.mark.parametrize(("release", "name"), pairs(KERNELS))
def test_a_kernel_stored_by_value_keeps_its_steps_and_runs(release, name):
    kernel, today = stored(release, "kernels_by_value")[name], TODAY[name]
    assert kernel.py_func is not today.py_func
    assert repr(kernel) == repr(today)
    assert_right(jit(backend="python")(kernel), name)


@same_python
@pytest.mark.parametrize(
    ("release", "name"), pairs({FIRST: ["optimized"], SECOND: ["optimized", "vector_math"]})
)
def test_a_kernel_stored_by_value_keeps_its_options(release, name):
    kernel, arguments = stored(release, "kernels_by_value")[name], CASES[name]()
    assert str(kernel.source(*arguments)) == str(TODAY[name].source(*arguments))


@same_python
def test_a_kernel_stored_by_value_keeps_its_signature():
    with pytest.raises(TypeError, match="signature|matching"):
        stored(SECOND, "kernels_by_value")["signed"](np.ones(3))


@same_python
@each_release
def test_a_kernel_stored_by_value_compiles_and_can_be_stored_again(release):
    kernel = stored(release, "kernels_by_value")["optimized"]
    assert_right(pickle.loads(pickle.dumps(kernel)), "optimized")


@same_python
def test_a_tuned_kernel_runs():
    x, out = programs.values(9, 7), np.zeros((7, 9))
    jit(backend="python")(stored(SECOND, "tuned"))(x, out)
    assert_identical(out, x.T)


@same_python
@pytest.mark.parametrize("name", later.JITTED)
def test_a_stored_njit_function_keeps_its_options_and_runs(name):
    function, today = stored(SECOND, "jitted")[name], TODAY[name]
    assert isinstance(function, ast_tools.Kernel) and function.py_func is not today.py_func
    assert (function.targetoptions, function.locals) == (today.targetoptions, today.locals)
    # Numba's own threads take seconds to compile.
    assert_right(jit(backend="python")(function) if name == "left_to_numba" else function, name)


@same_python
def test_a_stored_njit_function_keeps_its_math_and_signatures():
    functions = stored(SECOND, "jitted")
    assert 'math="vector"' in jit(backend="python")(functions["with_math"]).source(5.0)
    assert functions["eager"].signatures == later.eager.signatures


@same_python
def test_stored_gufuncs_run():
    for function in stored(SECOND, "gufuncs"):
        function(x := programs.values(2, 5), out := np.zeros((2, 5)))
        assert_identical(out, x.cumsum(axis=1))


def test_combinators_markers_types_and_ops_open():
    assert stored(SECOND, "plain_values") == later.plain_values()


def test_a_signal_and_a_barrier_open():
    signal, barrier = stored(SECOND, "counters")
    assert pickle.dumps(barrier) == pickle.dumps(ast_tools.Barrier(1))
    (today := ast_tools.Signal()).set(3)
    assert pickle.dumps(signal) == pickle.dumps(today)


@pytest.mark.parametrize(
    ("release", "name", "chosen"),
    [(*pair, "python") for pair in pairs(SAVED)]
    + [(*pair, "numba") for pair in pairs({**SAVED, SECOND: ["crosswise", "in_order"]})],
)
def test_a_saved_module_runs(load_module, monkeypatch, release, name, chosen):
    monkeypatch.setattr(backend, "compiler", functools.partial(backend.compiler, backend=chosen))
    text = saved(release, name)
    if "captured(" in text:  # which finds what this process has rewritten
        TODAY[name].source(*CASES[name]())
    assert_right(getattr(load_module(text), name), name)


def test_a_saved_module_raises_when_its_guard_fails(load_module, monkeypatch):
    monkeypatch.setattr(backend, "compiler", functools.partial(backend.compiler, backend="python"))
    module, x = load_module(saved(FIRST, "doubled")), np.ones(5)
    with pytest.raises(ast_tools.GuardError, match="overlap"):
        module.doubled(x[1:], x[:-1])


@each_release
def test_the_saved_modules_use_every_name_that_could_be_emitted(release):
    so_far = RELEASES[: RELEASES.index(release) + 1]
    text = "".join(saved(*pair) for pair in pairs(SAVED) if pair[0] in so_far)
    emitted = ("ast_tools.runtime.", "ast_tools.backend")
    called = [n.split(":")[1] for n in public_names(release) if n.startswith(emitted)]
    by_hand = {"MIN_WORK", "aligned_zeros", "convert", "merge_tree", "prefetch"}
    by_hand |= {"Barrier"} if release == FIRST else set()
    assert {name for name in called if not re.search(rf"\b{name}\(", text)} == by_hand


def accepts(new, old):
    """Whether every call that suited the `old` parameters means the same to the `new`."""
    by_name = {name: (place, *rest) for place, (name, *rest) in enumerate(new)}
    for place, (name, kind, *default) in enumerate(old):
        if kind in ("POSITIONAL_ONLY", "VAR_POSITIONAL") and place < len(new):
            name = new[place][0]  # which no caller could use
        if name not in by_name:
            return False
        new_place, new_kind, *new_default = by_name.pop(name)
        widened = kind.endswith("_ONLY") and new_kind == "POSITIONAL_OR_KEYWORD"
        moved = "POSITIONAL" in kind and new_place != place
        if moved or not (new_kind == kind or widened) or default and new_default != default:
            return False
    return all(default or kind.startswith("VAR_") for _, kind, *default in by_name.values())


@each_release
def test_public_names_resolve_and_take_the_arguments_they_took(release):
    removed = ("begin_rewrite", "end_rewrite")  # CHANGELOG.md gives the upgrade step.
    names = {n: old for n, old in public_names(release).items() if not any(x in n for x in removed)}
    if sys.version_info[:2] != (3, 11):  # This module mirrors the running Python's `ast` classes.
        names = {n: old for n, old in names.items() if not n.startswith("ast_tools.immutable_ast:")}
    found = {name: parameters(pkgutil.resolve_name(name)) for name in names}
    assert {n: found[n] for n, old in names.items() if old and not accepts(found[n], old)} == {}
