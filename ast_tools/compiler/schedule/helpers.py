"""The kernel's `optimize`, for each helper that stays a call and holds loops or array code.

The rewritten helper becomes a function of the kernel's module, and the calls go there. It has no
threads where its caller runs on them already.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from numba import NumbaError

from ast_tools.compiler import ir
from ast_tools.compiler.analysis.ranges.solver import TooHard
from ast_tools.compiler.edits.names import Names
from ast_tools.compiler.frontend.source import bytecode
from ast_tools.compiler.frontend.source.capture import lookup
from ast_tools.compiler.ir import decisions, syntax
from ast_tools.compiler.ir.types import FUNCTION, Type
from ast_tools.compiler.normalize.helpers import exported, is_power_of_a_variable
from ast_tools.compiler.normalize.inlining import bound
from ast_tools.compiler.schedule.optimize import Optimize
from ast_tools.errors import TransformError

# Gives a function after these steps, and after lowering. It is told which helpers are under way.
Apply = Callable[[ir.Function, list[ir.Step], tuple[object, ...]], tuple[ir.Function, ir.Function]]
_UNMOVABLE = (ast.Yield, ast.YieldFrom, ast.With, ast.Try, *syntax.FUNCTIONS)


@dataclass
class _Use:
    """The calls of one helper with one set of types."""

    callee: object
    types: tuple[Type, ...]
    line: int
    calls: dict[ast.AST, dict[str, ast.expr]] = field(default_factory=dict)  # and their arguments
    on_threads: bool = False
    looping: bool = False


def optimized(
    function: ir.Function, step: Optimize, apply: Apply, active: tuple[object, ...]
) -> ir.Function:
    """`function` is lowered, so what runs on threads is in its definitions."""
    renamed: dict[ast.AST, ast.AST] = {}
    for use in _uses(function):
        if use.callee in active or not (helper := _readable(function, use)):
            continue
        name = Names({*Names.anywhere(function).taken, *helper.names}).new(
            f"{helper.node.name.strip('<>')}_optimized"
        )
        taken = frozenset(Names.anywhere(function).taken | helper.names)
        own = replace(helper, node=syntax.noted(helper.node, name=name), names=taken, warns=False)
        if made := _rewritten(own, use, step, apply, (*active, use.callee)):
            function = _with_helper(function, made, use.line, helper.node.name)
            renamed.update({call: _calling(name, call, given) for call, given in use.calls.items()})
    if not renamed:
        return function

    def change(node: ast.AST) -> ast.AST | None:
        return syntax.map_children(renamed[node], again) if node in renamed else None

    def again(node: ast.AST) -> ast.AST:
        return syntax.rewrite(node, change)

    definitions = tuple(replace(d, body=ir.rewrite(d.body, change)) for d in function.definitions)
    return replace(function, body=ir.rewrite(function.body, change), definitions=definitions)


def _uses(function: ir.Function) -> list[_Use]:
    found: dict[object, _Use] = {}
    for block in (function.body, *(made.body for made in function.definitions)):
        looping = {
            s
            for loop in ir.walk(block)
            if isinstance(loop, ir.For | ir.While)
            for s in ir.walk([loop])
        }
        # The serial copy of a `prange` loop, behind a guard, is to start no threads either.
        dealt = {s for x in ir.loops(block) if getattr(x, "prange", False) for s in ir.walk(x.body)}
        for statement in ir.walk(block):
            for call, arguments in (x for leaf in statement.leaves for x in _helper_calls(leaf)):
                types = tuple(filter(None, map(syntax.type_of, arguments.values())))
                key = syntax.bound_to(call.func), types
                span = syntax.span_of(call)
                line = span.line if span and span.file == function.span.file else function.span.line
                use = found.setdefault(key, _Use(*key, line))
                use.calls[call] = arguments
                use.on_threads |= block is not function.body or statement in dealt
                use.looping |= statement in looping
    return list(found.values())


def _helper_calls(leaf: ast.AST) -> Iterator[tuple[ast.Call, dict[str, ast.expr]]]:
    """Each with the argument for every parameter, in the parameters' order."""
    if any(isinstance(node, syntax.COMPREHENSIONS + _UNMOVABLE) for node in ast.walk(leaf)):
        return
    for call in (node for node in ast.walk(leaf) if isinstance(node, ast.Call)):
        callee = syntax.bound_to(call.func)
        source = getattr(callee, "py_func", callee)
        if not inspect.isfunction(source) or getattr(callee, "targetoptions", {}).get("parallel"):
            continue
        signature = inspect.signature(source, follow_wrapped=False)
        has_work = _reaches_a_loop(source, set()) or _is_array_code(source, call)
        if has_work and (arguments := bound(signature, call)) is not None:
            if all(map(syntax.type_of, arguments.values())):
                yield call, {name: arguments[name] for name in signature.parameters}


def _is_array_code(source: object, call: ast.Call) -> bool:
    given = (*call.args, *(keyword.value for keyword in call.keywords))
    takes_arrays = any(getattr(syntax.type_of(argument), "ndim", 0) for argument in given)
    return takes_arrays and not _is_library(source)


def _is_library(source: object) -> bool:
    return source.__module__.partition(".")[0] in ("numpy", "numba", "ast_tools")


def _reaches_a_loop(function: object, seen: set[object]) -> bool:
    """A look at bytecode, which spares typing the helpers that have none."""
    source = getattr(function, "py_func", function)
    if not inspect.isfunction(source) or source in seen:
        return False
    seen.add(source)
    if _is_library(source):
        return False
    code = source.__code__
    if any(instruction.opname == "FOR_ITER" for instruction in dis.get_instructions(code)):
        return True
    for name in (*bytecode.global_reads(code), *code.co_freevars):
        with suppress(KeyError):
            if _reaches_a_loop(lookup(source, name), seen):
                return True
    return False


def _readable(function: ir.Function, use: _Use) -> ir.Function | None:
    """The helper, if its statements mean the same in the kernel's module."""
    try:
        helper = function.helpers(use.callee, use.types) if function.helpers else None
    except NumbaError:  # Numba types some helpers only for the literal values of their arguments.
        return None
    if helper is None or not helper.is_inlinable or function.node.name in helper.names:
        return None
    if helper.names & function.declared - function.converted:  # The module's `locals=` apply.
        return None
    if any(isinstance(node, _UNMOVABLE) for node in ir.nodes(helper.body)):
        return None
    # Whether a constant exponent reaches a power, and so changes its last bit, is left to LLVM.
    given = (argument for arguments in use.calls.values() for argument in arguments.values())
    fixed = any(syntax.value_of(argument) is not syntax.UNBOUND for argument in given)
    return None if fixed and any(map(is_power_of_a_variable, ir.nodes(helper.body))) else helper


def _rewritten(
    helper: ir.Function, use: _Use, step: Optimize, apply: Apply, active: tuple[object, ...]
) -> ir.Function | None:
    step = replace(step, threads=step.threads and not use.on_threads)
    try:
        stepped, made = apply(helper, [step], active)
        if use.looping and step.threads and not _has_cutoffs(stepped):
            stepped, made = apply(helper, [replace(step, threads=False)], active)
    except (TransformError, TooHard):
        return None
    in_loops = decisions.select(made.decisions, decisions.Scalarized)
    return made if stepped.schedule or made.definitions or in_loops else None


def _has_cutoffs(function: ir.Function) -> bool:
    """Without one, a helper that is called often would launch threads for the least work."""
    mapped = ir.maps(function.body)
    sites = ([s for s in function.ancestors(x) if isinstance(s, ir.Guarded)] for x in mapped)
    return all(any(guard.shortcut for site in own for guard in site.guards) for own in sites)


def _with_helper(function: ir.Function, made: ir.Function, line: int, name: str) -> ir.Function:
    def placed(block: ir.Block) -> ir.Block:
        """A line of another file would point at the wrong text."""
        block = ir.clone(ir.rewrite(block, exported))
        return block if here else ir.transform(block, lambda s: [replace(s, line=line)])

    here = made.span.file == function.span.file
    entry = ir.Definition(made.node.name, tuple(made.parameters), made.body, made.span.line)
    definitions = [
        replace(d, body=placed(d.body), line=d.line if here else line)
        for d in (*made.definitions, entry)
    ]
    kept = tuple(x for x in function.decisions if not isinstance(x, decisions.NothingFound))
    function = replace(function, definitions=(*definitions, *function.definitions), decisions=kept)
    return function.record(*_summarize(made, decisions.Place("helper", line, name)))


def _summarize(helper: ir.Function, call: decisions.Place) -> Iterator[decisions.Decision]:
    """Yield those decisions about an optimized helper that its caller's report shows."""
    steps = " ".join(f"@{step}" for step in helper.schedule) or "those of its own helpers"
    if decisions.select(helper.decisions, decisions.Parallelized):
        yield decisions.Parallelized(call, f"gets these steps: {steps}")
    elif helper.schedule or helper.definitions:
        yield decisions.Transformed(call, f"gets these steps: {steps}")
    for decision in helper.decisions:
        if isinstance(decision, decisions.Regrouped | decisions.Vectorized | decisions.Scalarized):
            yield replace(decision, place=call)


def _calling(name: str, call: ast.AST, arguments: dict[str, ast.expr]) -> ast.AST:
    """The new function has no defaults."""
    assert isinstance(call, ast.Call)
    given = {*call.args, *(keyword.value for keyword in call.keywords)}
    defaults = [ast.keyword(key, value) for key, value in arguments.items() if value not in given]
    return syntax.noted(
        call, func=syntax.name(name, FUNCTION), keywords=[*call.keywords, *defaults], written=None
    )
