"""A walkthrough follows a function's text for one call, without running it, as a reader would.

It enters a loop at its middle iteration, and an outermost one at both ends too. It takes both sides
of the user's `if` statements. In a rewritten module it also decides the guards and follows the
launches, as far as the arguments' shapes allow.

So it finds where each statement would run, and about how often.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ast_tools.limits import MIN_WORK
from ast_tools.report.views.shapes import UNKNOWN, Evaluator, Variables, is_among, merge
from ast_tools.runtime import threads, trials, vectors

# "small" means that a launch was reached with too little work, or with a single part.
Threads = Literal["none", "small", "if large", "yes"]
_RANKS: tuple[Threads, ...] = ("none", "small", "if large", "yes")
_UNKNOWN_TRIPS, _UNROLLED_TRIPS = 64, 32
_RUNS = (threads.run_may, threads.run_must, threads.run_pinned, threads.run_serial)
_FORKS = (threads.fork_may, threads.fork_must)
_RESHAPING = (ast.Slice, ast.Call)
_LOOPS = (ast.For, ast.While)


def most_threads(*kinds: Threads) -> Threads:
    return max(kinds, key=_RANKS.index, default="none")


@dataclass(frozen=True)
class Context:
    """Where a statement runs."""

    line: int = 0  # in the user's function
    threads: Threads = "none"
    vector_line: int = 0  # the user's line for the rewrite's own vector loop around it, if any
    is_fallback: bool = False  # A guard has failed.
    is_on_trial: bool = False  # Timing may choose the plain loop in its place.
    times: float = 1.0  # about how often it runs
    loop: ast.For | ast.While | None = None  # the innermost one around it
    loop_line: int = 0  # the user's line for that loop
    trips: int | None = None  # of that loop, or of the one around it if LLVM would unroll that

    @property
    def is_vector(self) -> bool:
        return bool(self.vector_line)

    def in_vectors(self) -> Context:
        return replace(self, vector_line=self.vector_line or self.loop_line or self.line)


@dataclass(frozen=True)
class Visit:
    node: ast.AST  # a simple statement, or the test of a compound one
    context: Context
    elements: int  # the size of the largest array that it computes


@dataclass(frozen=True)
class Call:
    callee: Any
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    context: Context


class Walkthrough:
    """Follows the last of `functions`. `line_of` gives the user's line for a node, or 0."""

    def __init__(
        self,
        functions: Sequence[ast.FunctionDef],
        scope: Mapping[str, object],
        variables: Variables,
        line_of: Callable[[Any], int] = lambda node: node.lineno,
        is_guard: Callable[[ast.If], bool] = lambda node: False,
    ) -> None:
        self.visits: list[Visit] = []
        self.calls: list[Call] = []  # of functions that are not defined in the module
        *others, entry = functions
        self._scope = {**scope, **{function.name: function for function in others}}
        self._line_of, self._is_guard = line_of, is_guard
        self._active: list[ast.FunctionDef] = []
        self.result = self._enter(entry, variables, Context(entry.lineno))

    def _enter(self, function: ast.FunctionDef, given: Variables, context: Context) -> Any:
        if function in self._active:
            return UNKNOWN
        self._active.append(function)
        names = _assigned(function) | {x.arg for x in ast.walk(function) if isinstance(x, ast.arg)}
        variables = {**dict.fromkeys(names, UNKNOWN), **given}
        self._block(function.body, variables, context)
        self._active.pop()
        return variables.get("return", UNKNOWN)

    def _block(self, block: Sequence[ast.stmt], variables: Variables, context: Context) -> None:
        for statement in block:
            context = replace(context, line=self._line_of(statement) or context.line)
            if isinstance(statement, _LOOPS):
                self._loop(statement, variables, context)
            elif isinstance(statement, ast.If):
                self._branch(statement, variables, context)
            elif isinstance(statement, ast.With | ast.Try):
                self._block(statement.body, variables, context)
                _forget(statement, variables)
            elif not isinstance(statement, ast.FunctionDef):
                context = self._simple(statement, variables, context)

    def _simple(self, statement: ast.stmt, variables: Variables, context: Context) -> Context:
        """Follow a statement, and return the context of those after it."""
        before = len(self.calls)
        value = self._evaluate(statement, getattr(statement, "value", None), variables, context)
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                _bind(target, value, variables)
        elif isinstance(statement, ast.Return):
            variables["return"] = merge(variables.get("return", value), value)
        else:
            _forget(statement, variables)
        if any(x.callee is vectors.lanes and x.context is context for x in self.calls[before:]):
            return context.in_vectors()
        return context

    def _evaluate(
        self, whole: ast.AST, node: ast.AST | None, variables: Variables, context: Context
    ) -> Any:
        before = len(self.calls)

        def on_call(callee: Any, args: Any, keywords: Any, call: ast.Call) -> Any:
            return self._call(Call(callee, args, keywords, context))

        evaluator = Evaluator(variables, self._scope, on_call)
        value = evaluator.value(node)
        if isinstance(whole, ast.Assign | ast.AugAssign):
            target = whole.target if isinstance(whole, ast.AugAssign) else whole.targets[0]
            if isinstance(whole, ast.AugAssign) or isinstance(target, ast.Subscript):
                size = getattr(evaluator.value(target), "size", 1)
                evaluator.elements = max(evaluator.elements, size)
        own = (call.callee for call in self.calls[before:] if call.context is context)
        if any(map(_works_on_vectors, own)):
            context = context.in_vectors()
        self.visits.append(Visit(whole, context, evaluator.elements))
        return value

    def _loop(self, loop: ast.For | ast.While, variables: Variables, context: Context) -> None:
        _forget(loop, variables)
        head = loop.iter if isinstance(loop, ast.For) else loop.test
        items = self._evaluate(head, head, variables, context)
        trips = _length(items) if isinstance(loop, ast.For) else None
        positions: Sequence[int | None]
        positions = [] if trips == 0 else [None] if trips is None else [(trips - 1) // 2]
        if trips and context.loop is None:  # Sizes may grow or shrink from end to end.
            positions = sorted({0, (trips - 1) // 2, trips - 1})
        # LLVM unrolls a short loop of constant length, and may then vectorize the one around it.
        is_fixed = not any(getattr(node, "id", "") in variables for node in ast.walk(head))
        is_unrolled = is_fixed and trips and trips <= _UNROLLED_TRIPS and context.loop
        length = context.trips and max(context.trips, trips or 0) if is_unrolled else trips
        for position in positions:
            _forget(loop, variables)
            if isinstance(loop, ast.For):
                _bind(loop.target, _item(items, position), variables)
            times = min(context.times * (trips or _UNKNOWN_TRIPS) / len(positions), 1e30)
            inner = replace(context, times=times, loop=loop, loop_line=context.line, trips=length)
            self._block(loop.body, variables, inner)
        _forget(loop, variables)
        self._block(loop.orelse, variables, context)

    def _branch(self, statement: ast.If, variables: Variables, context: Context) -> None:
        test = self._evaluate(statement.test, statement.test, variables, context)
        if self._is_guard(statement):
            if test is not UNKNOWN and test:
                self._block(statement.body, variables, replace(context, is_fallback=True))
                return
            names = (x.id for x in ast.walk(statement.test) if isinstance(x, ast.Name))
            is_on_trial = context.is_on_trial or any(x in self._trial_flags() for x in names)
            self._block(statement.orelse, variables, replace(context, is_on_trial=is_on_trial))
            return
        other = dict(variables)
        self._block(statement.body, other, context)
        self._block(statement.orelse, variables, context)
        for name, value in other.items():
            variables[name] = merge(value, variables.get(name, value))

    def _trial_flags(self) -> set[str]:
        """Return the variables that hold the choice of a trial, in the current function."""
        return {
            name.id
            for node in ast.walk(self._active[-1])
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
            if self._scope.get(getattr(node.value.func, "id", "")) is trials.start_trial
            for name in ast.walk(node.targets[0])
            if isinstance(name, ast.Name)
        }

    def _call(self, call: Call) -> Any:
        callee, args, context = call.callee, call.args, call.context
        if isinstance(callee, ast.FunctionDef):
            names = (parameter.arg for parameter in callee.args.args)
            return self._enter(callee, dict(zip(names, args, strict=False)), context)
        if is_among(callee, _RUNS):
            body, count, given, *rest = args
            kind = _launch(callee, count, rest[0] if callee is threads.run_may else MIN_WORK)
            part = (count - 1) // 2 if count is not UNKNOWN else count
            self._start(body, (part, *given) if isinstance(given, tuple) else (), kind, context)
        elif is_among(callee, _FORKS):
            kind = _launch(callee, 2, args[-1] if len(args) % 2 else MIN_WORK)
            for body, given in zip(args[::2], args[1::2], strict=False):
                self._start(body, given if isinstance(given, tuple) else (), kind, context)
        else:
            self.calls.append(call)
        return UNKNOWN

    def _start(self, body: Any, args: Sequence[Any], kind: Threads, context: Context) -> None:
        self._call(
            Call(body, args, {}, replace(context, threads=most_threads(context.threads, kind)))
        )


def _launch(launcher: Any, parts: Any, work: Any) -> Threads:
    if launcher is threads.run_serial:
        return "none"
    if launcher is threads.run_pinned:
        return "yes"
    if parts is not UNKNOWN and parts < 2 or work is not UNKNOWN and work < MIN_WORK:
        return "small"
    return "if large" if work is UNKNOWN else "yes"


def _works_on_vectors(callee: object) -> bool:
    is_on_words = (getattr(callee, "__module__", None) or "").startswith("ast_tools.runtime.bits")
    return is_on_words or is_among(callee, (vectors.lanes, vectors.load, vectors.store))


def _length(items: Any) -> int | None:
    if isinstance(items, range):
        return max(-((items.start - items.stop) // items.step), 0)  # `len` may overflow.
    has_length = isinstance(items, tuple) or isinstance(items, np.ndarray) and items.ndim
    return len(items) if has_length else None


def _item(items: Any, position: int | None) -> Any:
    is_data = isinstance(items, np.ndarray) and items.ndim == 1
    return UNKNOWN if is_data or position is None else items[position]


def _assigned(node: ast.AST) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and type(x.ctx) is ast.Store}


def _forget(statement: ast.stmt, variables: Variables) -> None:
    """Forget what a statement assigns, except arrays that it only swaps or updates."""
    assignments = (x for x in ast.walk(statement) if isinstance(x, ast.Assign))
    reshaping = (
        x for x in assignments if any(isinstance(y, _RESHAPING) for y in ast.walk(x.value))
    )
    reshaped = {name for x in reshaping for name in _assigned(x)}
    for name in _assigned(statement):
        if name in reshaped or not isinstance(variables.get(name), np.ndarray):
            variables[name] = UNKNOWN


def _bind(target: ast.expr, value: Any, variables: Variables) -> None:
    if isinstance(target, ast.Name):
        variables[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        fits = isinstance(value, tuple) and len(value) == len(target.elts)
        for at, inner in enumerate(target.elts):
            _bind(inner, value[at] if fits else UNKNOWN, variables)
