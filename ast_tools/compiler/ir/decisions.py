"""The compiler's decisions about a function, as typed records.

Each stage adds its decisions to `Function.decisions`. Later stages select them by class, and
`report/views/notes.py` renders them as the sentences of `explain()`. A string field is only ever
shown to the user: no code branches on it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar


@dataclass(frozen=True)
class Place:
    """The part of the user's source that a decision is about."""

    kind: Literal["function", "loop", "sections", "helper", "statement"]
    line: int
    name: str = ""  # the loop's or the helper's name; a `while` loop has none


@dataclass(frozen=True)
class Decision:
    place: Place


D = TypeVar("D", bound=Decision)


def select(decisions: Iterable[Decision], kind: type[D]) -> list[D]:
    """Return the decisions of one class, subclasses included."""
    return [decision for decision in decisions if isinstance(decision, kind)]


@dataclass(frozen=True)
class Transformed(Decision):
    """A step changed the structure of the code."""

    description: str
    summary: str = ""  # a word or two for the overview, such as "fused"


@dataclass(frozen=True)
class Parallelized(Decision):
    """A loop, a group of sections or a helper runs on several threads."""

    description: str


def describe_map(place: Place, description: str, run: str) -> Decision:
    """Return the decision for a map. Under `run="serial"`, a map only tiles its loop."""
    if run == "serial":
        return Transformed(place, description, "in tiles")
    return Parallelized(place, description)


@dataclass(frozen=True)
class Vectorized(Decision):
    """A loop runs in SIMD lanes, or on whole words of packed bits."""

    description: str


@dataclass(frozen=True)
class Scalarized(Decision):
    """Array expressions or a stencil call became explicit loops."""

    description: str


@dataclass(frozen=True)
class FollowsNumpy(Decision):
    """Numba cannot type the function, so it was translated, and its answer is NumPy's."""


@dataclass(frozen=True)
class Combined(Decision):
    """A combinator merges the values that the tiles of a map give to a variable."""

    variable: str
    method: str


@dataclass(frozen=True)
class Regrouped(Decision):
    """A float reduction is reassociated, so its last bits may differ from the plain loop's."""

    variable: str
    across: Literal["threads", "lanes", "parts"]  # "parts" are the copies of an unrolled body
    count: int = 0  # the number of lanes or parts


@dataclass(frozen=True)
class Guarded(Decision):
    """A check at the call falls back on the untransformed code."""

    reason: str  # the condition under which the check fails


@dataclass(frozen=True)
class Inspected(Decision):
    """An inspector checks at each call that iterations touch different elements of an array."""

    array: str


@dataclass(frozen=True)
class AssumedIndependent(Decision):
    """The iterations of a `prange` loop are taken to be independent without a proof."""

    description: str


@dataclass(frozen=True)
class Allocated(Decision):
    """The rewrite uses memory that the plain loop does not."""

    description: str


@dataclass(frozen=True)
class KeptSerial(Decision):
    """A `prange` loop runs on one thread."""

    cause: str
    why: Literal["race", "unprofitable", "unsupported"]


@dataclass(frozen=True)
class Skipped(Decision):
    """A transformation was considered, and not applied."""

    reason: str


@dataclass(frozen=True)
class NotVectorized(Skipped):
    """The transformation that was not applied would have put the loop in vectors."""


@dataclass(frozen=True)
class NothingFound(Decision):
    """The scheduler chose no step for any loop."""


@dataclass(frozen=True)
class AwaitsTypes(Decision):
    """Some steps cannot be applied until the types of the arguments are known."""

    steps: tuple[str, ...]


@dataclass(frozen=True)
class LeftToNumba(Decision):
    """Numba compiles the function without a rewrite."""

    reason: str
    parallel: bool  # whether Numba's own `parallel=True` applies
