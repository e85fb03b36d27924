"""Growing a random stack of steps that a function accepts."""

import ast_tools
from ast_tools import TransformError
from ast_tools.backend.oracle import NumbaOracle
from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import LimitExceeded
from ast_tools.compiler.frontend.reading import Reader, read
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.lowering.finish import expand_marks
from ast_tools.compiler.normalize import helpers
from ast_tools.compiler.options import Options
from ast_tools.compiler.pipeline import step_of
from fuzzing.arguments import Call, arguments
from fuzzing.loading import math_of
from fuzzing.steps import STEPS, Site


def decorated(function, stack):
    for text in stack:
        name = text.partition("(")[0]
        function = eval(text, {name: getattr(ast_tools, name), "Blocks": ast_tools.Blocks})(
            function
        )
    return function


def typed(dice, plain, nest):
    options = Options(backend="numba" if nest.native else "python", math=math_of(nest.source))
    oracle = NumbaOracle(options)
    types = [oracle.type_of(value) for value in arguments(nest, Call((5, 5, 2)))[0]]
    return Reader(oracle, options, inline=dice.chance(70)).read_normalized(capture(plain), types)


def suits(step, dice, plain, nest):
    return STEPS.weight(step, Site(dice, read(capture(plain), Options()), nest)) > 0


def grow(stack, dice, plain, function, nest, tally, first=None):
    """Add steps to `stack`, passing over those that are refused, and give the IR after them.

    It works on the IR, since the decorators would infer the types again for every step.
    """
    wanted = dice.pick(1, 2, 2, 3, 3, 4)
    for _ in range(wanted + 3):
        if len(stack) == wanted or not 0 < len(ir.loops(function.body)) <= 12:
            break
        site = Site(dice, function, nest)
        starts = first and not stack and STEPS.weight(first, site)
        propose = first if starts else STEPS.choose(dice, site)
        kind = propose.__name__
        stack.append(propose(site))
        try:
            stepped = ir.run_stage(step_of(decorated(plain, stack[-1:])._steps[0]).apply, function)
            expand_marks(helpers.restore_calls(stepped))
        except (TransformError, LimitExceeded) as refusal:  # A kernel words TooHard as a refusal.
            assert isinstance(refusal, LimitExceeded) or refusal.span and refusal.remedy, refusal
            assert kind != "optimize" or len(stack) > 1, "optimize never refuses"
            stack.pop()
            tally["refused"] += 1
        else:
            function = stepped
            tally[kind] += 1
            if kind == "parallel_sections":
                break
    return function
