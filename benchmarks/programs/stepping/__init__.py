"""Whole programs whose work is spread over several loops: time steps, pipelines and array code.

Models wrote them as a scientist would, without reading the compiler. It was then tuned on all of
them.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.programs import table


def rows() -> Iterator[Row]:
    return table(sorted(Path(__file__).parent.glob("[!_]*.py")), each=0.9, mean=2)
