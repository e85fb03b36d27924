"""Sunshine and rain on the land around the Jacksboro Fault. This is an ordinary Numba program.

    python examples/terrain.py [PASSES]
    python -m ast_tools run --compare examples/terrain.py

It prints its findings and its time after each pass. The heights ship with matplotlib.
"""

import math
import sys
import time

import numpy as np
from matplotlib import cbook
from numba import njit, prange

ACROSS, DOWN = 74.4, 92.6  # the size of a cell, in metres
LATITUDE = math.radians(36.6)


@njit(parallel=True)
def smooth(height):
    rows, columns = height.shape
    out = np.empty_like(height)
    for i in prange(rows):
        for j in range(columns):
            total = 0.0
            for p in range(-2, 3):
                for q in range(-2, 3):
                    total += height[min(max(i + p, 0), rows - 1), min(max(j + q, 0), columns - 1)]
            out[i, j] = total / 25
    return out


@njit
def sun_at(hour):
    """Return the sun's direction at the equinox: east, south and up."""
    angle = math.pi * (hour - 12) / 12
    return (
        -math.sin(angle),
        math.sin(LATITUDE) * math.cos(angle),
        math.cos(LATITUDE) * math.cos(angle),
    )


@njit
def is_shaded(height, top, i, j, sun):
    """Walk towards the sun until the ray meets the land, or is above all of it."""
    east, south, up = sun
    y, x, z = float(i), float(j), height[i, j]
    while z < top:
        y, x, z = y + 100 * south / DOWN, x + 100 * east / ACROSS, z + 100 * up
        if not (0 <= y < height.shape[0] and 0 <= x < height.shape[1]):
            return False
        if height[int(y), int(x)] > z:
            return True
    return False


@njit(parallel=True)
def sunshine(height, steps):
    """Return the hours of direct sun on each cell."""
    hours, top = np.zeros_like(height), height.max()
    for step in range(steps):
        sun = sun_at(6 + 12 * (step + 0.5) / steps)
        for i in prange(height.shape[0]):
            for j in range(height.shape[1]):
                if not is_shaded(height, top, i, j, sun):
                    hours[i, j] += 12 / steps
    return hours


@njit
def flow(level, depth, other_level, other_depth):
    """Return the water that comes in from one neighbour, or minus what goes out to it."""
    if other_level > level:
        return min(0.2 * (other_level - level), 0.25 * other_depth)
    return -min(0.2 * (level - other_level), 0.25 * depth)


@njit(parallel=True)
def drain(height, water, out):
    for i in prange(1, height.shape[0] - 1):
        for j in range(1, height.shape[1] - 1):
            depth = water[i, j]
            level = height[i, j] + depth
            total = depth
            for y, x in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                total += flow(level, depth, height[y, x] + water[y, x], water[y, x])
            out[i, j] = total


@njit
def storm(height, rain, steps):
    """Return the depth of water on each cell, once the rain has run downhill."""
    water, spare = np.zeros_like(height), np.zeros_like(height)
    water[1:-1, 1:-1] = rain
    for _ in range(steps):
        drain(height, water, spare)
        water, spare = spare, water
    return water


def main(passes=1):
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as grid:
        measured = grid["elevation"].astype(np.float64)
    for _ in range(int(passes)):
        start = time.perf_counter()
        height = smooth(measured)
        hours, water = sunshine(height, 48), storm(height, 0.05, 1000)
        seconds = time.perf_counter() - start
        print(f"sunshine {hours.mean():.9f} h, deepest water {water.max():.9f} m: {seconds:.4f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
