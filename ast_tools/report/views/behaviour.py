"""A `Behaviour` is how one call of a kernel would run: where each line runs, and what it costs.

Where a line runs comes from a walkthrough of the rewritten module. What it costs comes from a
walkthrough of the user's source, which is the same under any rewrite.
"""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numba
import numpy as np

from ast_tools.backend import origins
from ast_tools.backend.lazy import lazy
from ast_tools.backend.reachability import outer_values
from ast_tools.backend.specialisation import Specialisation
from ast_tools.compiler.analysis.cost.work import CALL_OPERATIONS
from ast_tools.compiler.analysis.effects import elementary
from ast_tools.compiler.frontend.source.capture import capture
from ast_tools.compiler.ir.decisions import Place
from ast_tools.errors import TransformError
from ast_tools.numba_api import threads
from ast_tools.report.views.notes import format_subject
from ast_tools.report.views.shapes import UNKNOWN, Variables
from ast_tools.report.views.walkthrough import Call, Threads, Visit, Walkthrough, most_threads

_OPERATIONS = (ast.BinOp, ast.AugAssign, ast.Compare, ast.Subscript, ast.Call)
_LOOPS = (ast.For, ast.While)
_VECTOR_GAIN = 4
_MAX_CALLS = 300  # the calls that are followed from one function, through all its callees
_GUESSED_SIZE = 2**18  # the elements of an array whose shape is not known


def thread_count() -> int:
    return numba.get_num_threads() if threads.is_started() else threads.capacity()


def function_of(callee: object) -> FunctionType | None:
    """Return the user's own function behind a kernel, a dispatcher or a plain helper."""
    function = getattr(callee, "py_func", callee) if callable(callee) else None
    if isinstance(function, FunctionType) and not origins.is_library(function.__module__):
        return function
    return None


def bind(function: FunctionType, args: Sequence[Any], keywords: Mapping[str, Any]) -> Variables:
    with suppress(TypeError):
        call = inspect.signature(function, follow_wrapped=False).bind(*args, **keywords)
        call.apply_defaults()
        return dict(call.arguments)
    return {}


@dataclass
class Work:
    """The operations of each line of a function, with those of what the line calls."""

    plain: Counter[int] = field(default_factory=Counter)
    math: Counter[int] = field(default_factory=Counter)  # in calls such as `exp`
    calls: list[Call] = field(default_factory=list)  # of the user's own functions


def measure_work(
    function: FunctionType, variables: Variables, seen: list[object], only_serial: bool = False
) -> Work:
    """`seen` gains an item for each call that is followed, which bounds the time.

    `only_serial` leaves out the callees that may have threads of their own.
    """
    work = Work()
    try:
        walk = Walkthrough([capture(function).tree()], outer_values(function), variables)
    except TransformError:  # Its source is lost.
        return work
    plain: Any = work.plain
    math: Any = work.math
    for visit in walk.visits:
        nodes, times = list(ast.walk(visit.node)), visit.elements * visit.context.times
        plain[visit.context.line] += max(sum(isinstance(x, _OPERATIONS) for x in nodes), 1) * times
        math[visit.context.line] += CALL_OPERATIONS * sum(map(_is_real_power, nodes)) * times
    sizes = {visit.context.line: visit.elements for visit in walk.visits}
    for call in walk.calls:
        line, times = call.context.line, call.context.times
        if elementary.is_vector_math(call.callee):
            math[line] += CALL_OPERATIONS * sizes[line] * times
        elif (inner := function_of(call.callee)) and inner is not function:
            work.calls.append(call)
            if len(seen) < _MAX_CALLS and not (only_serial and _may_have_threads(call.callee)):
                seen.append(inner)
                own = measure_work(inner, bind(inner, call.args, call.keywords), seen, only_serial)
                plain[line] += min(own.plain.total() * times, 1e30)
                math[line] += min(own.math.total() * times, 1e30)
    return work


def _may_have_threads(callee: Any) -> bool:
    options = getattr(callee, "targetoptions", None)
    return bool(options.get("parallel") if options else getattr(callee, "_steps", ()))


def _is_real_power(node: ast.AST) -> bool:
    is_power = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)
    return is_power and not isinstance(getattr(node.right, "value", None), int)  # type: ignore[attr-defined]


class Behaviour:
    """`variables` holds the known arguments. `is_nested` is True if a caller has the threads."""

    def __init__(self, chosen: Specialisation, variables: Variables, is_nested: bool = False):
        self.chosen, self.variables, self.is_nested = chosen, variables, is_nested
        self.function, self.tree = chosen.captured.function, chosen.captured.tree()
        self.llvm_lines: set[int] = set()  # the lines that LLVM is known to have vectorized

    @lazy
    def code(self) -> Specialisation | None:
        """The module that runs, if there is one that the views can analyse."""
        return self.chosen.analysed

    @property
    def has_vector_math(self) -> bool:
        return self.code is not None and self.code.options.math == "vector"

    @lazy
    def walk(self) -> Walkthrough:
        if (code := self.code) is None:
            return Walkthrough([self.tree], outer_values(self.function), self.variables)
        first, last = self.tree.lineno, self.tree.end_lineno or 0
        module = ast.parse(code.source)
        functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
        defined = {function.name for function in functions}
        tests = {node.lineno for node in ast.walk(self.tree) if isinstance(node, ast.If)}

        def line_of(node: ast.stmt) -> int:
            line = code.origins[node.lineno - 1]
            return line if first <= line <= last else 0

        def does_work(block: list[ast.stmt]) -> bool:
            nodes = (node for statement in block for node in ast.walk(statement))
            return any(type(x) is ast.For or getattr(x, "id", "") in defined for x in nodes)

        def is_guard(node: ast.If) -> bool:
            """A guard is an `if` that the user did not write, between two versions of a loop."""
            return line_of(node) not in tests and does_work(node.orelse)

        return Walkthrough(functions, code.rewritten.bindings, self.variables, line_of, is_guard)

    @lazy
    def work(self) -> Work:
        return measure_work(self.function, self._with_guesses(), [])

    @lazy
    def own_work(self) -> Work:
        """The work that a change to this function could speed up."""
        return measure_work(self.function, self._with_guesses(), [], only_serial=True)

    def _with_guesses(self) -> Variables:
        variables = dict(self.variables)
        names = inspect.signature(self.function, follow_wrapped=False).parameters
        for name, kind in zip(names, self.chosen.arguments or (), strict=False):
            if variables.get(name, UNKNOWN) is UNKNOWN and (ndim := getattr(kind, "ndim", 0)):
                variables[name] = np.broadcast_to(0.0, [round(_GUESSED_SIZE ** (1 / ndim))] * ndim)
        return variables

    @lazy
    def _by_line(self) -> dict[int, list[Visit]]:
        found: dict[int, list[Visit]] = {}
        for visit in self.walk.visits:
            found.setdefault(visit.context.line, []).append(visit)
        return found

    @lazy
    def sites(self) -> dict[Place, list[Visit]]:
        """The visits to each innermost loop, and to each statement that became loops of its own."""
        loops = {x.lineno: x for x in ast.walk(self.tree) if isinstance(x, _LOOPS)}
        leaves = (x for x in loops.values() if sum(isinstance(n, _LOOPS) for n in ast.walk(x)) == 1)
        owners = {line: x for x in leaves for line in range(x.body[0].lineno, lines_of(x).stop)}
        found: dict[Place, list[Visit]] = {}
        for visit in (visit for visit in self.walk.visits if visit.context.loop):
            line = visit.context.vector_line or visit.context.loop_line
            if line not in loops and line != self.tree.lineno:
                found.setdefault(Place("statement", line), []).append(visit)
            elif owner := owners.get(visit.context.line):
                found.setdefault(place_of(owner), []).append(visit)
        # A loop around such statements is not innermost any more.
        for place in [place for place in found if place.kind == "statement"]:
            if owner := owners.get(place.line):
                found.pop(place_of(owner), None)
        return dict(sorted(found.items(), key=lambda pair: pair[0].line))

    def statement_at(self, line: int) -> ast.stmt:
        """Return the outermost statement that starts on a line, or else the innermost around it."""
        around = [x for x in ast.walk(self.tree) if isinstance(x, ast.stmt) and line in lines_of(x)]
        return next((x for x in around[1:] if x.lineno == line), around[-1])

    def describe(self, place: Place) -> str:
        """Name a loop or a statement, as in "loop `i`" or "array code"."""
        if place.kind != "statement":
            return format_subject(place)
        lines = lines_of(self.statement_at(place.line))
        names = (x.callee.__name__ for x in self.work.calls if x.context.line in lines)
        return next((f"a call of `{name}`" for name in names), "array code")

    def visits(self, lines: range) -> Iterator[Visit]:
        return (visit for line in lines for visit in self._by_line.get(line, ()))

    def threads(self, lines: range) -> Threads:
        """Return the most that the function's own launches do for any of these lines."""
        return most_threads(*(visit.context.threads for visit in self.visits(lines)))

    def has_threads(self, lines: range) -> bool:
        is_possible = not self.is_nested and thread_count() > 1
        return is_possible and self.threads(lines) in ("yes", "if large")

    def is_in_vectors(self, visit: Visit) -> bool:
        """Return whether a statement is in a vector loop, and calls no scalar function there."""
        if not visit.context.is_vector or self.has_vector_math:
            return visit.context.is_vector
        lines = lines_of(self.statement_at(visit.context.vector_line))
        return not any(self.work.math[line] for line in lines)

    def time(self, lines: range, work: Work) -> float:
        """Estimate the time of these lines, in operations. It serves only to rank changes."""
        total = 0.0
        for line in (range(x, x + 1) for x in lines if x in work.plain):
            is_vector = any(visit.context.is_vector for visit in self.visits(line))
            is_vector |= line[0] in self.llvm_lines
            lanes = _VECTOR_GAIN if is_vector else 1
            math = work.math[line[0]] / (lanes if self.has_vector_math else 1)
            cores = thread_count() if self.has_threads(line) else 1
            total += (work.plain[line[0]] / lanes + math) / cores
        return total


def lines_of(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def nests(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the outermost loops, and the statements outside them, which may be array code."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For | ast.While):
            yield child
        elif isinstance(child, ast.stmt) and not hasattr(child, "body"):
            yield child
        elif not isinstance(child, ast.expr):
            yield from nests(child)


def place_of(node: ast.stmt) -> Place:
    if not isinstance(node, ast.For):
        return Place("loop" if isinstance(node, ast.While) else "statement", node.lineno)
    names = (x.id for x in ast.walk(node.target) if isinstance(x, ast.Name))
    return Place("loop", node.lineno, next(names, "_"))
