"""A tally is what one process has seen of one kernel."""

from __future__ import annotations

from array import array
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

CALLS, SECONDS, COMPILING = range(3)  # the places in a tally's counters
COUNTERS = 3


class Definition(NamedTuple):
    """Where a kernel is written. All closures of one `def` share this."""

    name: str
    file: str
    line: int


class Sample(NamedTuple):
    """A copy of the arguments of one call, as they were before it."""

    kernel: Any  # what Python called or, in a sample from another process, its fingerprint
    args: Any
    kwargs: Any
    seconds: float  # what the call took
    size: int  # in bytes
    is_shared: bool = False  # Another thread or process could write the arguments during the call.


@dataclass
class Tally:
    definition: Definition
    counters: MutableSequence[float] = field(default_factory=lambda: array("d", [0] * COUNTERS))
    kernel: Any = None  # the one that was called last
    sample: Sample | None = None  # of the longest call that was copied
    obstacle: str = "each of its calls raised an exception"  # why there may be no sample
    copying: float = 0.0  # the seconds spent on copies
    largest: int = 0  # the most bytes in the arguments of a call

    def offer(self, sample: Sample) -> bool:
        """Keep the sample if its call was the longest so far, and return whether it was."""
        is_longest = self.sample is None or sample.seconds > self.sample.seconds
        if is_longest:
            self.sample = sample
        return is_longest
