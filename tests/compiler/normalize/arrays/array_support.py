"""Array code as loops, without the cost of scheduling them."""

from unittest.mock import patch

from ast_tools import jit, optimize
from ast_tools.compiler.schedule.optimize import Optimize


def unscheduled():
    return patch.object(Optimize, "apply", lambda step, function: function)


def in_loops(function, **options):
    """To be called while `unscheduled`."""
    return jit(cache=False, **options)(optimize(function))


def body_of(kernel, *arguments):
    text = str(kernel.source(*arguments))
    return text[text.rindex("@native") :]
