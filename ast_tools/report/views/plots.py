"""The tile plot is drawn with matplotlib, which is an optional extra."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ast_tools.report.views.tiling import Outline, Tiling

_TINTS = ("#cfe3f7", "#fde3c4", "#d3edd3", "#e8dcf3", "#fbd9d9")


def get_axes(given: Axes | None, width: float, height: float) -> Axes:
    if given is not None:
        return given
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot() needs matplotlib: pip install matplotlib") from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def plot_tiles(tiling: Tiling, ax: Axes | None) -> Axes:
    is_flat = len(tiling.axes) == 1
    ax = get_axes(ax, 7, 2.2 if is_flat else 5.5)
    centres = []
    for at, outline in enumerate(tiling.tiles):
        tint = _TINTS[at % len(_TINTS)] if tiling.is_split else _TINTS[0]
        ax.fill(*_corners(outline).T, facecolor=tint, edgecolor="white", linewidth=1.5)
        middles = [((low + high) / 2, row) for row, (low, high) in outline.items()]
        centres.append(tuple(np.average(middles, 0, [b - a + 1 for a, b in outline.values()])))
    for first, second in tiling.arrows:
        style = {"arrowstyle": "-|>", "color": "#30363d", "shrinkA": 3, "shrinkB": 3}
        bend = {"connectionstyle": "arc3,rad=-0.4"} if is_flat else {}
        ax.annotate("", centres[second], centres[first], arrowprops=style | bend)
    ax.set_title(_title(tiling), fontsize=10, loc="left")
    ax.set_xlabel(tiling.axes[-1])
    ax.locator_params(integer=True)
    ax.margins(0.01)
    if is_flat:
        ax.set_yticks([])
    else:
        ax.set_ylabel(tiling.axes[0])
        ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    return ax


def _corners(outline: Outline) -> np.ndarray:
    """Return a tile's polygon: down its left side, and then up its right."""
    rows = sorted(outline)
    tops = [row - 0.5 for row in rows]
    spans = list(zip(rows, tops, [*tops[1:], rows[-1] + 0.5], strict=True))
    left = [(outline[row][0] - 0.5, y) for row, *ends in spans for y in ends]
    right = [(outline[row][1] + 0.5, y) for row, *ends in spans for y in ends]
    return np.array(left + right[::-1])


def _title(tiling: Tiling) -> str:
    noun, count = "tile" if tiling.is_split else "iteration", len(tiling.tiles)
    first = "the first " if tiling.is_cropped else ""
    counted = f"{first}{count} {noun}{'s' * (count != 1)}"
    order = "no dependence through an array"
    if tiling.arrows:
        order = "each waits for those that point to it"
    return "\n".join([f"{tiling.name}: {counted}; {order}", *tiling.remarks])
