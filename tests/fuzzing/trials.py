"""Trying stacks of steps against the plain function, and cutting a failure down."""

import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import dropwhile
from operator import methodcaller
from unittest.mock import patch

import numpy as np
from support import assert_identical

from ast_tools import GuardWarning, TransformError
from ast_tools.compiler import ir, pipeline
from ast_tools.compiler.edits import guarding
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.lowering.threads import sizing
from ast_tools.limits import MIN_WORK
from ast_tools.runtime import threads
from fuzzing import loading, stacks
from fuzzing.arguments import arguments, fitted, random_calls
from fuzzing.dice import Dice
from fuzzing.nests import random_nest

STACKS_PER_NEST = 3  # They share the nest's types, its shapes and its reference.


class Failure(AssertionError):
    """Its text is the case, as code to paste."""


def try_seed(seed, native, folder, tally, first=None):
    """Assert that some stacks on one random nest change nothing that a caller can see.

    With `first`, one of `STEPS`, the stacks start with that, and a nest that it does not suit is
    passed over.
    """
    dice = Dice(seed)
    nest = random_nest(dice, native)
    calls = random_calls(dice, nest)
    plain, trial = loading.subject(nest.source, folder), Trial(nest, calls)
    if first and not stacks.suits(first, Dice(seed), plain, nest):
        return
    function = None
    tally.update(nest.constructs)
    for _ in range(STACKS_PER_NEST):
        stack, eager = [], dice.chance(75)
        try:
            function = function or stacks.typed(dice, plain, nest)
            with as_if_large(eager, native):
                stepped = stacks.grow(stack, dice, plain, function, nest, tally, first)
                with _planned_as(stepped) if eager else nullcontext():
                    trial.run(plain, stack, tally)
        except TransformError:
            # Planned afresh, a kernel may keep as calls the helpers that were in line here.
            if eager or not stack:
                raise
            tally["refused"] += 1
            continue
        except Exception as error:
            with as_if_large(eager, native):
                case = smallest(nest, stack, calls, error, folder)
            raise Failure(f"seed {seed}, native={native}, eager={eager}\n{case}") from error
        tally["stacks" if stack else "empty stacks"] += 1


def _planned_as(function):
    """Most kernels take the IR that their stack was grown on, and do not plan it all again."""
    function = replace(function, members={})  # No nest is taken for one that steps left alone.
    return patch.object(pipeline, "_rewrite_ir", lambda *_: pipeline._apply_and_lower(function, ()))


class Trial:
    def __init__(self, nest, calls):
        self.nest, self.calls, self.expected = nest, calls, None

    def references(self):
        """Each call that stays in bounds, its shapes, and what the plain function makes of it."""
        nest = self.nest
        reference = (loading.compiled if nest.native else loading.interpreted)(nest.source)
        for call in self.calls:
            if (shapes := fitted(nest, call)) is not None:
                try:
                    yield call, shapes, _outcome(reference, *arguments(nest, call, shapes))
                except IndexError:  # Narrow types took it another way than in CPython.
                    continue

    def run(self, plain, stack, tally):
        if not stack:
            return
        nest = self.nest
        if self.expected is None:
            self.expected = list(self.references())
        backend = "numba" if nest.native else "python"
        options = f"jit(backend={backend!r}, math={loading.math_of(nest.source)!r}, cache=False)"
        kernel = stacks.decorated(plain, [*stack, options])
        tally["calls out of bounds"] += len(self.calls) - len(self.expected)
        for call, shapes, want in self.expected:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                got = _outcome(kernel, *arguments(nest, call, shapes))
            tally["calls"] += 1
            tally["guarded"] += any(issubclass(w.category, GuardWarning) for w in caught)
            assert_identical(*((got, want) if nest.native else map(_as_floats, (got, want))))


def _outcome(function, values, buffers):
    try:
        with np.errstate(all="ignore"):
            return [function(*values), buffers]
    except AssertionError as error:
        if error.args:  # The nest's own have no message.
            raise
        return ["It raised.", []]


def _as_floats(outcome):
    """CPython does not unify `0` with a float."""

    def converted(value):
        if isinstance(value, tuple | list):
            return list(map(converted, value))
        return value if value is None or isinstance(value, str) else float(value)

    return [converted(outcome[0]), outcome[1]]


@contextmanager
def as_if_large(wanted, native):
    """Make small inputs take the paths of large ones: no cutoffs, many tiles, and threads.

    In CPython, the parts of a map run from last to first.
    """
    finished = pipeline.lower_function

    def launched(statement):
        if mark := getattr(statement, "mapped", None):
            return [replace(statement, mapped=replace(mark, work=syntax.literal(MIN_WORK)))]
        return [statement]

    def finished_eagerly(function):
        function = guarding.remove_shortcuts(function)
        return finished(replace(function, body=ir.transform(function.body, launched)))

    def backwards(body, count, args, work, merge=None):
        results = [body(index, *args) for index in reversed(range(count))]
        return merge and threads.merge_tree(merge, results[::-1])

    with ExitStack() as patches:
        if wanted:
            patches.enter_context(patch.object(pipeline, "lower_function", finished_eagerly))
            patches.enter_context(patch.object(sizing, "TILE_WORK", 32))
        if not native:
            patches.enter_context(patch.object(threads, "run_may", backwards))
        yield


def smallest(nest, stack, calls, error, folder):
    """A failure as code to paste, less each step and statement without which it still fails."""

    def still_fails(nest, stack):
        try:
            Trial(nest, calls).run(loading.subject(nest.source, folder), stack, Counter())
        except Exception as again:
            return type(again) is type(error) and _origin(again) == _origin(error)
        return False

    for at in reversed(range(len(stack))):
        if len(stack) > 1 and still_fails(nest, fewer := stack[:at] + stack[at + 1 :]):
            stack = fewer
    first = nest.source[: nest.source.index("def nest")].count("\n") + 1
    # Each try of machine code takes seconds.
    for at in reversed(range(first, first if nest.native else nest.source.count("\n"))):
        lines = nest.source.splitlines(keepends=True)
        margin = " " * (len(lines[at]) - len(lines[at].lstrip()) + 1)
        rest = dropwhile(methodcaller("startswith", margin), lines[at + 1 :])
        if still_fails(shorter := replace(nest, source="".join([*lines[:at], *rest])), stack):
            nest = shorter
    types = {name: (nest.dtypes[name], nest.layouts.get(name)) for name in [*nest.arrays, "n"]}
    decorators = "".join(f"@{text}\n" for text in reversed(stack))
    return f"{nest.source.replace('def nest', decorators + 'def nest')}# {types}\n# {calls}"


def _origin(error):
    """Leaving out a statement may unbind a variable, which is another fault."""
    unbound = isinstance(error, NameError) and str(error)
    return traceback.extract_tb(error.__traceback__)[-1].name, unbound
