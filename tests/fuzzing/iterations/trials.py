"""The ways to compile a program, and the comparison of each with plain Numba."""

import re
import warnings
from contextlib import ExitStack
from itertools import product
from unittest.mock import patch

import numpy as np

from ast_tools import GuardWarning, TransformError
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import decisions
from ast_tools.compiler.lowering.vectors import outlining
from ast_tools.compiler.schedule import iterations
from fuzzing.dice import Dice
from fuzzing.iterations.programs import PARAMETERS, arguments, random_program
from fuzzing.programs.oracle import _load, compare

STEPS = ("vectorize('i', 4)", "vectorize('i', 8)", "vectorize('i', 16)", "flatten('i')")
AUTOMATIC = ("njit", "njit(parallel=True)", "optimize")
SIZES = (0, 1, 3, 4, 5, 7, 9, 15, 17, 37, 130, 1031)
# The first call has arguments that overlap, and the last is a long and ordinary one.
CALLS = [(130, False, True), *product(SIZES, (True, False))]


def ways_of(seed):
    """Every program is vectorized by hand, and compiled in one other way."""
    dice = Dice(seed)
    return dice.pick(*STEPS[:3]), dice.pick(STEPS[3], "njit", *AUTOMATIC)


def try_seed(seed, folder, tally):
    """Assert that a random program gives Numba's bits in each of its ways, or is refused."""
    source, _ = random_program(seed)
    expected = outcomes(load(source, "", folder))
    for way in ways_of(seed):
        try:
            try_way(source, way, expected, folder, tally)
        except Exception as error:
            raise AssertionError(f"seed {seed}\n{module_text(source, way)}") from error


def module_text(source, way):
    """Return the module with its decorator. Without a `way`, that is Numba's own."""
    if "parallel" in way and not re.search(r"total\[|scratch", source):
        source = source.replace("for i in range", "for i in prange")
    if way in AUTOMATIC[:2]:
        source = source.replace("from numba import", "from ast_tools import")
    source = source.replace("import numpy", "import ast_tools\nimport numpy")
    return source.replace("def kernel", f"@{'ast_tools.' * bool(way)}{way or 'njit'}\ndef kernel")


def load(source, way, folder):
    return _load(module_text(source, way), folder).kernel


def outcomes(kernel):
    """Return for each call whether it raised, its arguments afterwards, and any failed guards."""
    found = []
    for call in CALLS:
        values, raised = arguments(*call), False
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                kernel(*values)
            except ZeroDivisionError:
                raised = True
        guards = [str(x.message) for x in caught if issubclass(x.category, GuardWarning)]
        found.append((raised, values, guards))
    return found


def try_way(source, way, expected, folder, tally):
    name = way if way in AUTOMATIC else way.partition("(")[0]
    tally[name, "tried"] += 1
    with _patches(way):
        kernel = load(source, way, folder)
        try:
            found = outcomes(kernel)
        except TransformError as error:
            if way in AUTOMATIC:
                raise
            tally[name, "refused"] += 1
            tally["refusal", re.sub(r"`[^`]*`", "`_`", error.cause)] += 1
            return error
    rewritten = kernel._latest().rewritten
    made = rewritten.decisions
    tally[name, "outlined"] += bool(re.search(r"def helper\d+_lanes", rewritten.body))
    in_lanes = any(x.place.name == "i" for x in decisions.select(made, decisions.Vectorized))
    tally[name, "in lanes"] += in_lanes
    tally[name, "guarded"] += bool(found[-1][2])
    pairs = list(zip(found, expected, strict=True))
    # A `prange` loop over arguments that overlap is a race.
    for (raised, values, _), (should_raise, wanted, _) in pairs["parallel" in way :]:
        where = f"with {len(values[0])} iterations"
        if should_raise and "parallel" in way:  # A division in a `prange` loop does not raise.
            continue
        assert raised == should_raise, f"{where}, raised is {raised}"
        if raised and way not in ("njit", STEPS[3]):  # Other ways may leave any contents.
            continue
        for parameter, got, want in zip(PARAMETERS.split(", "), values, wanted, strict=True):
            for part in (np.real, np.imag):
                compare(part(got), part(want), f"`{parameter}` {where}{', after raising' * raised}")
    return found[-1][2]


def _patches(way):
    """Choose lanes and outline helpers wherever possible, and make even a silent guard warn."""

    def build_warning(function, guards, flag):
        text = " or ".join(guarding.describe_guards(guards))
        return (guarding._call_warner("guard_failed", text, flag),)

    patches = ExitStack()
    patches.enter_context(patch.object(iterations, "_MIN_GAIN", 0))
    patches.enter_context(patch.object(outlining, "_LEAST_SAVING", 1))
    if way in STEPS:
        patches.enter_context(patch.object(guarding, "_build_warning", build_warning))
    return patches
