"""`normalize` runs the normalization passes in order.

Scalarization (`arrays/loops.py`) is not among them. It depends on the steps, which may do better
without it, so `schedule/forms.py` applies it later.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ast_tools.compiler import ir
from ast_tools.compiler.ir.types import Type
from ast_tools.compiler.normalize import (
    constants,
    conversions,
    expand,
    guarded_temporaries,
    helpers,
    iteration,
    members,
    tuple_updates,
)
from ast_tools.compiler.normalize.comprehensions import expand_comprehensions
from ast_tools.compiler.normalize.counted_whiles import convert_counted_whiles
from ast_tools.compiler.normalize.global_names import separate_globals
from ast_tools.compiler.normalize.stencils import expand_stencils
from ast_tools.compiler.options import Options


@dataclass(frozen=True)
class Declarations:
    """What a function's Numba decorator declares, as it applies to one call."""

    parameters: Sequence[Type] = ()  # those of the explicit signature that the call selects
    result: Type | None = None
    variables: Mapping[str, Type] = field(default_factory=dict)  # its `locals=`
    has_own_options: bool = False  # such as `fastmath`; inlining would change its meaning
    is_looser: bool = False  # Its only own option is more `fastmath`, which it can do without.
    scope: Mapping[str, object] = field(default_factory=dict)  # the globals that Numba froze
    takes_numpy: bool = False  # It is a kernel, whose NumPy may be translated if Numba lacks it.
    options: Options | None = None  # None if it inherits those of its caller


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
    parameters = dict(zip(function.parameters, declarations.parameters or arguments, strict=False))
    function = replace(function, declared=frozenset(declarations.variables))
    function = ir.run_stage(constants.propagate_constants, function)
    function = ir.run_stage(expand.expand_macros, function, parameters)
    if inline:
        function = ir.run_stage(helpers.inline_prange_helpers, function, retype)
        function = ir.run_stage(expand_comprehensions, function, retype)
        function = ir.run_stage(expand_stencils, function, retype)
    function = ir.run_stage(iteration.convert_to_ranges, function)
    function = ir.run_stage(helpers.inline_closures, function, retype)
    function = ir.run_stage(members.hoist_members, function)
    function = ir.run_stage(iteration.convert_to_ranges, function)  # for loops that those exposed
    if inline or not ir.loops(function.body):  # A bare `tile_map` prefers the user's `for` loops.
        function = ir.run_stage(convert_counted_whiles, function)
    function = ir.run_stage(constants.propagate_constants, function)
    function = ir.run_stage(conversions.repeat_initializers, function, retype)
    function = ir.run_stage(conversions.cast_declared_locals, function, declarations.variables)
    result = declarations.result
    wanted = [declarations.variables.get(name, type_) for name, type_ in parameters.items()]
    function = ir.run_stage(conversions.cast_to_signature, function, arguments, wanted, result)
    function = ir.run_stage(conversions.cast_list_literals, function)
    function = ir.run_stage(tuple_updates.split_updates, function)
    function = ir.run_stage(separate_globals, function)
    written = function = ir.run_stage(guarded_temporaries.initialize_temporaries, function)
    if inline:
        function = ir.run_stage(helpers.inline_small_helpers, function)
        function = ir.run_stage(separate_globals, function)
    if function.body == written.body:
        return function
    function = ir.run_stage(constants.propagate_constants, function)
    pairs = zip(function.body, written.body, strict=True)
    return replace(function, original_nests={new: old for new, old in pairs if new.blocks})
