"""A demonstration of ast_tools on real data, timed on your machine. Run it with `make demo`, or:

    python examples/demo.py [PICTURE]    also plots the results, in demo.png by default

The command line works on this file as well:

    python -m ast_tools explain examples/demo.py:hillshade --args hillshade_arguments

Both data sets are in the public domain, and ship with matplotlib:

- Grace Hopper, photographed for the U.S. Navy by James S. Davis, by way of Wikimedia Commons;
- the terrain around the Jacksboro Fault in Tennessee, from the Shuttle Radar Topography Mission.
"""

import inspect
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
from matplotlib import cbook, image
from matplotlib.figure import Figure

from ast_tools import (
    compare,
    njit,
    optimize,
    parallel_sections,
    prange,
    section,
    tile_map,
    unroll_by,
)

RACES = 20
PROGRAM = Path(__file__).with_name("terrain.py")

# Ordinary Numba code. Only the import differs, which lets ast_tools optimize each loop.


@njit(parallel=True)
def blur(picture, weights):
    rows, columns = picture.shape
    reach = len(weights) // 2
    out = np.empty_like(picture)
    for i in prange(rows):
        for j in range(columns):
            total = 0.0
            for p in range(weights.shape[0]):
                for q in range(weights.shape[1]):
                    y = min(max(i + p - reach, 0), rows - 1)
                    x = min(max(j + q - reach, 0), columns - 1)
                    total += weights[p, q] * picture[y, x]
            out[i, j] = total
    return out


@njit(parallel=True)
def dilate(picture, width):
    """Return the brightest level in each window."""
    out = np.empty((picture.shape[0] - width + 1, picture.shape[1] - width + 1), picture.dtype)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            brightest = picture[i, j]
            for p in range(width):
                for q in range(width):
                    brightest = max(brightest, picture[i + p, j + q])
            out[i, j] = brightest
    return out


@njit
def covariance(table):
    """Return the covariance of each pair of columns. Each column must have a mean of zero."""
    rows, columns = table.shape
    out = np.zeros((columns, columns))
    for i in range(columns):
        for j in range(columns):
            for k in range(rows):
                out[i, j] += table[k, i] * table[k, j]
    return out / (rows - 1)


@njit(parallel=True)
def histogram(pixels, counts):
    for i in prange(len(pixels)):
        counts[pixels[i]] += 1


# The decorators, for when you choose the rewrite yourself.


@unroll_by(4, reassociate=True)
def contrast(pixels, mean):
    """Return the standard deviation of the brightness levels."""
    total = 0.0
    for i in range(len(pixels)):
        total += (pixels[i] - mean) ** 2
    return math.sqrt(total / len(pixels))


@tile_map
def hillshade(height, across, down, shade):
    """Light the land from the north-west, and return its steepest slope."""
    steepest = 0.0
    for i in range(1, height.shape[0] - 1):
        for j in range(1, height.shape[1] - 1):
            east = (height[i, j + 1] - height[i, j - 1]) / (2 * across)
            south = (height[i + 1, j] - height[i - 1, j]) / (2 * down)
            slope = math.sqrt(east * east + south * south)
            shade[i, j] = (0.707 + 0.5 * (east + south)) / math.sqrt(1 + slope * slope)
            steepest = max(steepest, slope)
    return steepest


@parallel_sections
def describe(pixels):
    """Return the commonest level, and the longest run of equal levels."""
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


# NumPy as it is written, which Numba cannot compile.


@optimize(reassociate=True)
def ruggedness(height):
    """Return how far the cells of each row stand from their four neighbours, on average."""
    edged = np.pad(height, 1, mode="edge")
    around = (edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 4
    return np.sqrt(np.mean((height - around) ** 2, axis=1))


def photograph():
    """Return the green channel of the photograph."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return image.imread(file, "jpg")[:, :, 1].copy()


def elevation():
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as grid:
        return grid["elevation"].astype(np.float64)


def hillshade_arguments():
    height = elevation()
    return height, 74.4, 92.6, np.zeros_like(height)  # 3 seconds of arc at 36.6° N, in metres


def everyday_calls():
    bell, height = np.exp(-(np.linspace(-2, 2, 11) ** 2)), elevation()
    return [
        (blur, photograph().astype(np.float64), np.outer(bell, bell) / bell.sum() ** 2),
        (dilate, photograph(), 15),
        (covariance, height - height.mean(axis=0)),
    ]


def under_numba(kernel):
    """Compile the kernel's original function with Numba's own `njit`."""
    return numba.njit(parallel=kernel.targetoptions.get("parallel", False))(kernel.py_func)


def run_program(launcher, passes, cache):
    """Run the program in a new process. Return its findings, and the seconds of each pass."""
    command = [sys.executable, *launcher.split(), PROGRAM, str(passes)]
    environment = {**os.environ, "AST_TOOLS_CACHE_DIR": cache}
    printed = subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    findings, times = zip(*(line.split(": ") for line in printed.stdout.splitlines()), strict=True)
    return set(findings), [float(text.removesuffix(" s")) for text in times]


def whole_program():
    """Return the speed-ups of the unedited program, and whether its findings are the same."""
    heading(f"1. A whole program, not edited: python -m ast_tools run {PROGRAM.name}")
    with tempfile.TemporaryDirectory() as cache:
        want, theirs = run_program("", 4, cache)
        got, ours = run_program("-m ast_tools run", 4, cache)
        again, (restarted,) = run_program("-m ast_tools run", 1, cache)
        # The program does not ask for Numba's cache, so there each start is like the first.
        pairs = {
            "steady speed": (min(theirs[1:]), min(ours[1:])),
            "first call": (theirs[0], ours[0]),
            "second start": (theirs[0], restarted),
        }
        for label, (before, after) in pairs.items():
            times = f"numba {before:6.2f} s   ast_tools {after:5.2f} s "
            print(f"{label:27} {times}{before / after:6.1f}x")
        is_same = want == got == again
        print(f"{'The same' if is_same else 'DIFFERENT'} findings: {' or '.join(want | got)}")
        print(f"\npython -m ast_tools run --compare {PROGRAM.name}", flush=True)
        run_program("-m ast_tools run --compare", 1, cache)
    return [(label, before / after) for label, (before, after) in pairs.items()], is_same


def changed_import():
    heading("4. Single kernels, with one changed import")
    print("- from numba import njit, prange\n+ from ast_tools import njit, prange\n")
    return [
        measure(kernel.__name__, {"ast_tools": kernel, "numba": under_numba(kernel)}, *args)
        for kernel, *args in everyday_calls()
    ]


def fixed_race():
    """Run the histogram both ways, and return the counts that each lost in its worst run."""
    heading("5. A race, fixed")
    print(inspect.getsource(histogram.py_func))
    pixels, lost = np.tile(photograph().ravel(), 10), {}
    right = np.bincount(pixels, minlength=256)
    for name, function in {"numba": under_numba(histogram), "ast_tools": histogram}.items():
        runs = np.zeros((RACES, 256), np.int64)
        for counts in runs:
            function(pixels, counts)
        lost[name] = max(right - runs, key=lambda errors: abs(errors).sum())
        print(
            f"{name:10} is wrong in {(runs != right).any(axis=1).sum()} of {RACES} runs, and at "
            f"worst loses {lost[name].sum():,} of {len(pixels):,} pixels"
        )
    if not lost["numba"].any():
        print("Numba lost no counts this time: the race needs two threads running at once.")

    heading("6. What the loop became: histogram.source()")
    print(histogram.source())
    return lost


def decorators():
    heading("2. Or choose the rewrite yourself")
    pixels = photograph().ravel()
    print(contrast.diff(pixels, pixels.mean()), end="\n\n")
    return [
        measure("@unroll_by contrast", {"ast_tools": contrast}, pixels, pixels.mean()),
        measure("@tile_map hillshade", {"ast_tools": hillshade}, *hillshade_arguments()),
        measure("@parallel_sections describe", {"ast_tools": describe}, pixels),
    ]


def numpy_as_written():
    heading("3. NumPy as it is written")
    print(inspect.getsource(ruggedness.py_func))
    return [measure("@optimize ruggedness", {"ast_tools": ruggedness}, elevation())]


def heading(text):
    print(f"\n{text}\n{'=' * len(text)}", flush=True)


def measure(label, contenders, *args):
    """Check the answers and print the times. Return the label, speed-up and comparison."""
    comparison = compare(contenders, *args)
    reference = next(row for row in comparison.rows if row.answer == "reference")
    ours, theirs = (
        comparison["ast_tools"],
        comparison["numba"] if "numba" in contenders else reference,
    )
    peer = "numpy" if "NumPy" in theirs.name else "numba"
    gain = theirs.seconds / ours.seconds
    print(
        f"{label:27} {peer} {theirs.seconds * 1e3:6.2f} ms  ast_tools {ours.seconds * 1e3:5.2f} ms"
        f"{gain:6.1f}x  {ours.answer}{' (noisy)' if comparison.noisy else ''}",
        flush=True,
    )
    return label, gain, comparison


def draw(path, program, imported, lost, decorated):
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["program", "decorators", "land"], ["import", "race", "land"]])
    results = imported + decorated
    noisy = ", on a noisy machine" if any(found.noisy for *_, found in results) else ""
    figure.suptitle(f"Measured here with {numba.get_num_threads()} threads{noisy}")
    draw_gains(axes["program"], f"A whole program: {PROGRAM.name}", program)
    draw_gains(axes["import"], "Single kernels, with one changed import", imported)
    draw_gains(axes["decorators"], "One decorator", decorated)

    for (name, counts), colour in zip(lost.items(), ("#cf222e", "#1f6fb5"), strict=True):
        axes["race"].plot(counts, color=colour, label=f"{name}: {counts.sum():,} lost")
    axes["race"].set(
        title=f"A prange histogram: the worst of {RACES} runs", xlabel="level", ylabel="counts lost"
    )
    axes["race"].legend(frameon=False)
    axes["race"].spines[["top", "right"]].set_visible(False)

    *land, shade = hillshade_arguments()
    hillshade(*land, shade)
    axes["land"].imshow(shade[1:-1, 1:-1], cmap="gray", aspect=land[2] / land[1])
    axes["land"].set(title="hillshade: the Jacksboro Fault", xticks=[], yticks=[])
    figure.savefig(path, dpi=100)


def draw_gains(ax, title, results):
    labels, gains, *_ = zip(*results, strict=True)
    bars = ax.barh([label.replace(" ", "\n") for label in labels], gains, 0.6, color="#1f6fb5")
    ax.bar_label(bars, fmt="%.1fx", padding=4)
    ax.axvline(1, color="#57606a", linestyle=":")
    ax.set(title=title, xlabel="speed, with the original as 1", xlim=(0, 1.15 * max(*gains, 1)))
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)


def main(path="demo.png"):
    print("Each function is compiled by Numba and by ast_tools, checked, and then timed.")
    (program, is_same), decorated = whole_program(), decorators() + numpy_as_written()
    imported, lost = changed_import(), fixed_race()
    draw(path, program, imported, lost, decorated)
    comparisons = [comparison for *_, comparison in imported + decorated]
    if any(comparison.noisy for comparison in comparisons):
        print("\n(noisy): the timing was disturbed. Run this again when the machine is idle.")
    print(f"\nThe plot is in {path}. Next, try print(blur.explain()), or the notebooks.")
    is_right = all(comparison.agrees for comparison in comparisons) and not lost["ast_tools"].any()
    return 0 if is_same and is_right else 1


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
