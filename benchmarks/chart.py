"""python -m benchmarks.chart: draw docs/speed.svg from the benchmarks' output for whole programs.

python -m benchmarks programs programs.fields programs.stepping | python -m benchmarks.chart
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    rows = re.findall(r"^\| (\w+) \| Numba \| ([\d.]+)x \|", sys.stdin.read(), re.MULTILINE)
    gains = sorted((float(ratio), name) for name, ratio in rows)
    figure = Figure(figsize=(7.5, 8.5), layout="constrained")
    axes = figure.subplots()
    names = [name.replace("_", " ") for _, name in gains]
    bars = axes.barh(names, [gain for gain, _ in gains], color="#3b6ea5")
    axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    axes.tick_params(axis="y", labelsize=8)
    axes.set_xscale("log")
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("steady speed with the changed import, over Numba's (log scale)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.02)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
