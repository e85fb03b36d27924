"""`render` turns the compiler's decisions into the sentences of `explain()`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ast_tools.compiler.ir import decisions
from ast_tools.compiler.ir.decisions import Decision, Place

Topic = Literal[
    "step", "combinator", "floats", "guard", "memory", "vector", "machine code", "passed over",
    "race", "trusted", "arrays", "in order", "untouched", "not cached", "would help",
]  # fmt: skip
ON_THREADS = "on threads"
_OVERRULE = "To have threads regardless, decorate this one function with numba.njit(parallel=True)."


@dataclass(frozen=True)
class Note:
    """One sentence of `explain()`, about the loop or group of sections that starts on `line`."""

    subject: str  # "loop `i`", "sections", or "" for the whole function
    line: int
    topic: Topic
    text: str
    brief: str = ""  # a summary in a few words, such as "on threads"


@dataclass(frozen=True)
class Compiled(Decision):
    """What LLVM made of a loop. The report finds this out after the compiler has finished."""

    description: str
    is_vectorized: bool
    least_trips: int = 0  # the length that LLVM's vector loop needs, if the loop may be shorter
    is_scalar: bool = False
    trips: int | None = None  # the loop's length, if that is what keeps it scalar


@dataclass(frozen=True)
class Suggested(Decision):
    """A small change would speed up a loop."""

    text: str


@dataclass(frozen=True)
class NotCached(Decision):
    """The function's code has no entry in the disk cache."""

    reason: str


def render(decision: Decision) -> Note:
    place = decision.place
    topic, text = _describe(decision)
    brief = decision.summary if isinstance(decision, decisions.Transformed) else ""
    if isinstance(decision, decisions.Parallelized):
        brief = ON_THREADS
    return Note(format_subject(place), place.line, topic, text, brief)


def format_subject(place: Place) -> str:
    if place.kind == "function":
        return ""
    if place.kind == "loop" and not place.name:
        return "a `while` loop"
    return f"{place.kind} `{place.name}`" if place.name else place.kind


def _describe(decision: Decision) -> tuple[Topic, str]:
    match decision:
        case decisions.Transformed(description=text) | decisions.Parallelized(description=text):
            return "step", text
        case decisions.Vectorized(description=text):
            return "vector", text
        case decisions.Scalarized(description=text):
            return "arrays", text
        case decisions.FollowsNumpy():
            return "arrays", "Numba cannot type this as it is written, so its answer is NumPy's"
        case decisions.Combined(variable=name, method=method):
            return "combinator", f"`{name}`: {method}"
        case decisions.Regrouped(variable=name, across="threads"):
            return "floats", f"`{name}` is regrouped, the same way on any number of threads"
        case decisions.Regrouped(variable=name, across=pieces, count=count):
            return "floats", f"`{name}` is regrouped into {count} {pieces}"
        case decisions.Guarded(reason=reason):
            return "guard", f"runs untransformed if {reason}"
        case decisions.Inspected(array=name):
            return "guard", (
                f"each call first checks that iterations touch different elements of `{name}`. "
                f'`tile_map(independent="{name}")` skips that, on your word.'
            )
        case decisions.AssumedIndependent(description=text):
            return "trusted", text
        case decisions.Allocated(description=text):
            return "memory", text
        case decisions.KeptSerial(cause=cause, why="unprofitable"):
            return "in order", f"runs in order, on one thread. {cause}"
        case decisions.KeptSerial(cause=cause, why=why):
            text = f"runs in order, on one thread. {cause} {_OVERRULE}"
            return "race" if why == "race" else "in order", text
        case decisions.Skipped(reason=reason):
            return "passed over", reason
        case decisions.NothingFound():
            return "step", "optimize found nothing that it could improve"
        case decisions.AwaitsTypes(steps=steps):
            return "step", f"applied once the types are known: {', '.join(steps)}"
        case decisions.LeftToNumba(reason=reason, parallel=parallel):
            how = "with parallel=True" if parallel else "as it is written"
            return "untouched", f"Numba compiles it {how}: {reason.rstrip('.')}."
        case NotCached(reason=reason):
            return "not cached", f"It is compiled again in each process, because {reason}."
        case Suggested(text=text):
            return "would help", text
        case Compiled(description=text):
            return "machine code", text
    raise NotImplementedError(f"no sentence is defined for {decision!r}")
