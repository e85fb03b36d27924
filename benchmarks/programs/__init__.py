"""Whole Numba programs, run with only their import changed, each side in a new process.

A program has `make(rng)`, which gives its arguments, and `run(*arguments)`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Row, milliseconds
from benchmarks.program_runner import PROGRAMS, Process, agree, with_our_import

ROUNDS = 5


def program_rows(path: Path) -> list[Row]:
    """Steady speed, the first call, and the first call of a second process.

    Numba compiles again in a second process, as these programs do not ask for its cache.
    """
    with tempfile.TemporaryDirectory() as folder:
        plain, changed = Path(folder, "plain.py"), Path(folder, "changed.py")
        plain.write_text(path.read_text("utf-8"), "utf-8")
        changed.write_text(with_our_import(path), "utf-8")
        with Process(changed) as ours, Process(plain) as theirs:
            turns = [(ours.seconds(), theirs.seconds()) for _ in range(ROUNDS)]
        with Process(changed) as again:
            answers = ours.answer, again.answer
    assert all(agree(answer, theirs.answer) for answer in answers), (
        f"{path.stem} gives another answer with the changed import"
    )
    mine, peer = map(min, zip(*turns, strict=True))
    rows = [Row(path.stem, "Numba", peer / mine, 0.9, detail=milliseconds(mine, peer))]
    for work, process, target in (("first call", ours, 0.5), ("second start", again, 1.5)):
        detail = f"{process.first_call:.2g} s against {theirs.first_call:.1f} s"
        ratio = theirs.first_call / process.first_call
        rows.append(Row(f"{path.stem}: {work}", "Numba", ratio, target, detail=detail))
    return rows


def rows() -> Iterator[Row]:
    table = []
    for path in PROGRAMS:
        table.append(program_rows(path))
        yield from table[-1]
    targets = {"steady speeds": None, "first calls": 1, "second starts": 3}
    for (work, target), column in zip(targets.items(), zip(*table, strict=True), strict=True):
        mean = geometric_mean(row.ratio for row in column)
        yield Row(
            f"geometric mean of the {work}", "Numba", mean, target, detail="every answer agrees"
        )
