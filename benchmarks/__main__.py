"""python -m benchmarks [TOPIC ...]: print each topic's table, having checked every answer."""

from __future__ import annotations

import argparse
import importlib
import os
import tempfile

from benchmarks.harness import Row

TOPICS = (
    "maps",
    "startup",
    "compiling",
    "sections",
    "tuned",
    "textbook",
    "shapes",
    "arrays",
    "numpy_code",
    "packed",
    "ops",
    "cluster",
    "prange",
    "libraries",
    "programs",
    "programs.fields",
    "programs.stepping",
    "series",
    "iterations",
    "vector_math",
    "recurrences",
)


def line(row: Row) -> str:
    target = "" if row.target is None else f"{'at most ' * row.at_most}{row.target:g}x"
    cells = (
        row.work,
        row.peer,
        f"{row.ratio:.2f}x",
        target + " MISSED" * (not row.is_met),
        row.detail,
    )
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}")
    topics = parser.parse_args().topics or TOPICS
    if unknown := [topic for topic in topics if topic not in TOPICS]:
        parser.error(f"no topic {unknown[0]!r}: choose from {', '.join(TOPICS)}")
    cache = tempfile.TemporaryDirectory()  # An earlier run must not shorten a compile time.
    os.environ["AST_TOOLS_CACHE_DIR"] = cache.name
    for topic in topics:
        print(
            f"\n## {topic}\n\n| Work | Against | Ratio | Target | Detail |\n|---|---|---|---|---|"
        )
        try:
            for row in importlib.import_module(f"benchmarks.{topic}").rows():
                print(line(row), flush=True)
        except ModuleNotFoundError as error:
            print(f"Skipped: it needs `{error.name}`, from the `test` extra.")


if __name__ == "__main__":
    main()
