"""The passes of `normalize`, in order."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ast_tools.compiler import ir
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize import (
    constants,
    conversions,
    expand,
    flags,
    helpers,
    iteration,
    members,
    updates,
)
from ast_tools.compiler.normalize.arrays.loops import in_loops
from ast_tools.compiler.normalize.comprehensions import expand_comprehensions
from ast_tools.compiler.normalize.stencils import expand_stencils
from ast_tools.compiler.options import Options


@dataclass(frozen=True)
class Declarations:
    """What a function's Numba decorator says of it, for one call."""

    parameters: Sequence[Type] = ()  # of the signature that the call takes, if it has any
    result: Type | None = None
    variables: Mapping[str, Type] = field(default_factory=dict)  # its `locals=`
    has_own_options: bool = False  # such as `fastmath`, so its statements mean something else
    scope: Mapping[str, object] = field(default_factory=dict)  # the outer values that it froze
    options: Options | None = None  # None if it has those of the code that it is called from


def normalize(
    function: ir.Function,
    arguments: Sequence[Type],
    declarations: Declarations,
    retype: ir.Retype,
    inline: bool,
) -> ir.Function:
    """Bring a typed function into the canonical form that the steps expect.

    With `inline`, helpers are inlined, and stencils and `prange` comprehensions become loops.
    """
    taken = declarations.parameters or arguments
    function = replace(function, declared=frozenset(declarations.variables))
    function = ir.applied(constants.propagated, function)
    function = ir.applied(
        expand.expand_macros, function, dict(zip(function.parameters, taken, strict=False))
    )
    if inline:
        function = ir.applied(helpers.inline_prange_helpers, function, retype)
        function = ir.applied(expand_comprehensions, function, retype)
        function = ir.applied(expand_stencils, function, retype)
    function = ir.applied(iteration.counted, function)
    function = ir.applied(helpers.inline_closures, function, retype)
    function = ir.applied(members.taken_apart, function)
    function = ir.applied(iteration.counted, function)
    function = ir.applied(
        conversions.initialised, ir.applied(constants.propagated, function), retype
    )
    function = ir.applied(conversions.declared, function, declarations.variables)
    wanted = [
        declarations.variables.get(n, t) for n, t in zip(function.parameters, taken, strict=False)
    ]
    function = ir.applied(conversions.signed, function, arguments, wanted, declarations.result)
    function = ir.applied(conversions.seeded, function)
    function = ir.applied(updates.separated, function)
    written = function = ir.applied(flags.initialised, function)
    if inline:
        function = ir.applied(helpers.inline_small_helpers, function)
    if function.body == written.body:
        return function
    function = ir.applied(constants.propagated, function)
    pairs = zip(function.body, written.body, strict=True)
    return replace(function, original_nests={new: old for new, old in pairs if new.blocks})


def with_loops(
    function: ir.Function, regroups: bool, threaded: Collection[str], outside_loops: bool = True
) -> ir.Function:
    """The normalized function with its array code as loops; the very same one if it has none.

    This comes last and apart, since it depends on the steps, and they may do better without it.
    """
    return ir.applied(in_loops, function, regroups, threaded, outside_loops)
