"""Whole programs from many fields, whose loops over items call helpers and keep small arrays.

Models wrote them as a scientist would, without reading the compiler. It was then tuned on all but
cds_bootstrap, channel_backwater, droplet_impingement, sky_scattering and yin_pitch.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.programs import table


def rows() -> Iterator[Row]:
    return table(sorted(Path(__file__).parent.glob("[!_]*.py")), each=0.9, mean=2.5)
