"""Whole Numba programs, run with only their import changed, each side in a new process.

A program has `make(rng)`, which gives its arguments, and `run(*arguments)`.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import Row, milliseconds
from benchmarks.program_runner import PROGRAMS, Process, agree, with_our_import

ROUNDS = 5


def program_rows(path: Path, target: float) -> list[Row]:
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
    rows = [Row(path.stem, "Numba", peer / mine, target, detail=milliseconds(mine, peer))]
    for work, process, least in (("first call", ours, 0.5), ("second start", again, 1.5)):
        detail = f"{process.first_call:.2g} s against {theirs.first_call:.1f} s"
        ratio = theirs.first_call / process.first_call
        rows.append(Row(f"{path.stem}: {work}", "Numba", ratio, least, detail=detail))
    return rows


def table(paths: Iterable[Path], each: float, mean: float) -> Iterator[Row]:
    """`each` and `mean` are the targets for steady speed."""
    results = []
    for path in paths:
        results.append(program_rows(path, each))
        yield from results[-1]
    targets = {"steady speeds": mean, "first calls": 1, "second starts": 3}
    for (work, target), column in zip(targets.items(), zip(*results, strict=True), strict=True):
        ratio = geometric_mean(row.ratio for row in column)
        detail = "every answer agrees"
        yield Row(f"geometric mean of the {work}", "Numba", ratio, target, detail=detail)


def rows() -> Iterator[Row]:
    return table(PROGRAMS, each=0.95, mean=3)
