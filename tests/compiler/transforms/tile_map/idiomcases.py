"""Running a mapped loop against the plain one, in a way that shows a dependence on one thread."""

import warnings

import numba
from support import assert_identical, outcome

from ast_tools import GuardWarning, jit, tile_map
from ast_tools.runtime import threads


def backwards(body, count, args, merge=None):
    results = [body(index, *args) for index in reversed(range(count))][::-1]
    return threads.merge_tree(merge, results) if merge else None


def agrees(function, *makers, step=None, warns=0):
    """In CPython, with the parts run last to first. Gives the kernel."""
    kernel = jit(backend="python")((step or tile_map(2))(function))
    for make in makers:
        want = outcome(function, make())
        original, threads.run_serial = threads.run_serial, backwards
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                got = outcome(kernel, make())
        finally:
            threads.run_serial = original
        assert_identical(got, want)
        assert sum(issubclass(w.category, GuardWarning) for w in caught) == warns
    return kernel


def mapped(kernel):
    """The names of the loops that are on threads."""
    return [n.subject.split("`")[1] for n in kernel.explain().notes if n.brief == "on threads"]


def typed_list(items):
    return numba.typed.List(list(items))
