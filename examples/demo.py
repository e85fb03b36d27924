"""The three decorators on real data: `make demo`.

The data ships with matplotlib: a U.S. Navy photograph of Grace Hopper, and an elevation grid of the
Jacksboro Fault in Tennessee. The command line works on this file too:

    python -m ast_tools explain examples/demo.py:hillshade --args hillshade_arguments
"""

import math

import numpy as np
from matplotlib import cbook, image

from ast_tools import compare, parallel_sections, section, tile_map, unroll_by


@unroll_by(4, reassociate=True)
def contrast(pixels, mean):
    """The standard deviation of the levels."""
    total = 0.0
    for i in range(len(pixels)):
        total += (pixels[i] - mean) ** 2
    return math.sqrt(total / len(pixels))


@tile_map
def hillshade(height, spacing, shade):
    """Light the land from the north-west, and return its steepest slope."""
    steepest = 0.0
    for i in range(1, height.shape[0] - 1):
        for j in range(1, height.shape[1] - 1):
            east = (height[i, j + 1] - height[i, j - 1]) / (2 * spacing)
            south = (height[i + 1, j] - height[i - 1, j]) / (2 * spacing)
            slope = math.sqrt(east * east + south * south)
            shade[i, j] = (0.707 + 0.5 * (east + south)) / math.sqrt(1 + slope * slope)
            steepest = max(steepest, slope)
    return steepest


@parallel_sections
def describe(pixels):
    """The commonest level, and the longest run of equal levels."""
    with section():
        counts = np.zeros(256, np.int64)
        for i in range(len(pixels)):
            counts[pixels[i]] += 1
    with section():
        run, longest = 1, 1
        for j in range(1, len(pixels)):
            run = run * (pixels[j] == pixels[j - 1]) + 1
            longest = max(longest, run)
    return counts.argmax(), longest


def photograph():
    """The green channel, row after row."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return image.imread(file, "jpg")[:, :, 1].flatten()


def hillshade_arguments():
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as grid:
        height = grid["elevation"].astype(np.float64)
    return height, 90.0, np.zeros_like(height)  # metres between samples, roughly


def main():
    pixels, land = photograph(), hillshade_arguments()
    heading("unroll_by: the contrast of the photograph, and what the loop became")
    print(contrast.diff(pixels, pixels.mean()))
    results = [measured(contrast, pixels, pixels.mean())]

    heading("tile_map: shading the elevation grid, and what was done to the loop")
    print(hillshade.explain(*land))
    results.append(measured(hillshade, *land))

    heading("parallel_sections: two statistics of the photograph, and the module that runs")
    print(describe.source(pixels))
    results.append(measured(describe, pixels))
    return 0 if all(results) else 1


def heading(text):
    print(f"\n{text}\n{'=' * len(text)}")


def measured(kernel, *args):
    comparison = compare(kernel, *args)
    print()
    print(comparison)
    return comparison.agrees


if __name__ == "__main__":
    raise SystemExit(main())
