"""This script writes the constants of vector math. Run it after a change here.

Each polynomial is the shortest whose weighted error meets its tolerance, found by Remez's exchange
on a grid. Tolerances are in units of the format's rounding error, 2**-24 or 2**-53.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "ast_tools/runtime/elementary/coefficients.py"
DIGITS = {32: 24, 64: 53}
GRID = 600
TWO_OVER_PI_BITS = 1200

ERF_IS_ONE = {32: 4.0, 64: 6.0}
ERFC_IS_ZERO = {32: 10.5, 64: 27.5}
ERFC_CENTRE = {32: 2.0, 64: 4.0}

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """`weight(x) * |P(x) - target(x)|` is to be at most `tolerance` from `low` to `high`."""

    meaning: str
    target: Function
    weight: Function
    low: mp.mpf
    high: mp.mpf
    tolerance: float


def fits(width: int) -> dict[str, Fit]:
    # The intervals allow for a `k` that was rounded the wrong way.
    r, angle = mp.log(2) / 2 * 1.001, mp.pi / 4 * 1.01
    s, centre = (3 - 2 * mp.sqrt(2)) * 1.001, ERFC_CENTRE[width]
    sqrt = mp.sqrt

    def odd(function: Function, meaning: str, high: mp.mpf, tolerance: float) -> Fit:
        return Fit(
            f"{meaning}(x) = x + x**3 * P(x**2)",
            lambda z: (function(sqrt(z)) / sqrt(z) - 1) / z,
            lambda z: z * sqrt(z) / function(sqrt(z)),
            0,
            high**2,
            tolerance,
        )

    def even(function: Function, meaning: str, high: mp.mpf, tolerance: float) -> Fit:
        return Fit(
            f"{meaning}(x) = 1 + x**2 * P(x**2)",
            lambda z: (function(sqrt(z)) - 1) / z,
            lambda z: z / function(sqrt(z)),
            0,
            high**2,
            tolerance,
        )

    def exp2(tolerance: float) -> Fit:
        return Fit(
            "2**x = 1 + x * P(x)",
            lambda x: (2**x - 1) / x,
            lambda x: abs(x) / 2**x,
            -0.5,
            0.5,
            tolerance,
        )

    def erf(high: float) -> Fit:
        return Fit(
            "erf(x) = x + x * P(x**2)",
            lambda z: mp.erf(sqrt(z)) / sqrt(z) - 1,
            lambda z: sqrt(z) / mp.erf(sqrt(z)),
            0,
            high**2,
            0.5,
        )

    def atanh_over(z: mp.mpf) -> mp.mpf:
        return 2 * mp.atanh(sqrt(z)) / sqrt(z)

    def excess(t: mp.mpf) -> mp.mpf:
        x = centre * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1

    common = {
        "EXPM1": Fit(
            "expm1(x) = x + x**2 * P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / abs(mp.expm1(x)),
            -r,
            r,
            0.3,
        ),
        "EXP2": exp2(0.5),
        "SINH": odd(mp.sinh, "sinh", r, 0.3),
        "COSH": even(mp.cosh, "cosh", r, 0.1),
        "LOG": Fit(
            "2 * atanh(x) = 2 * x + x**3 * P(x**2)",
            lambda z: (atanh_over(z) - 2) / z,
            lambda z: z / 2,
            0,
            s**2,
            0.3,
        ),
        "CBRT": Fit(
            "cbrt(1 + x) = P(x), to a third of the digits",
            lambda x: mp.cbrt(1 + x),
            lambda x: 1 / mp.cbrt(1 + x),
            sqrt(0.5) - 1,
            sqrt(2) - 1,
            2.0 ** (DIGITS[width] * 2 / 3 - 1.5),
        ),
        "SIN": odd(mp.sin, "sin", angle, 0.2),
        "COS": even(mp.cos, "cos", angle, 0.2),
        "ASIN": odd(mp.asin, "asin", mp.mpf(0.5), 0.3),
        "ATAN": odd(mp.atan, "atan", mp.mpf(1), 0.4),
        "ERF": erf(1.0),
        "ERF_TO_A_HALF": erf(0.5),
        "LOG_ERFC": Fit(
            "log(erfc(1 + x)) = P(x), as closely as erf needs it",
            lambda x: mp.log(mp.erfc(1 + x)),
            # Without the floor, nothing would hold the polynomial down where erfc is tiny.
            lambda x: mp.erfc(1 + x) + 2.0 ** (4 - DIGITS[width]),
            0,
            ERF_IS_ONE[width] - 1,
            0.4,
        ),
        "ERFC": Fit(
            "erfc(x) = exp(-x * x) * (1 + P(t)) / (1 + 2 * x), for t = (x - centre) / (x + centre)",
            excess,
            lambda t: 1 / (1 + excess(t)),
            mp.mpf(0.5 - centre) / (0.5 + centre),
            mp.mpf(ERFC_IS_ZERO[width] - centre) / (ERFC_IS_ZERO[width] + centre),
            0.3,
        ),
    }
    if width == 32:
        return common
    return common | {
        "SINGLE_POW_EXP2": exp2(2.0**25),
        "SINGLE_POW_LOG2": Fit(
            "2 * atanh(x) / log(2) = x * P(x**2)",
            lambda z: atanh_over(z) / mp.log(2),
            lambda z: mp.log(2) / 2,
            0,
            s**2,
            2.0**19,
        ),
        "DOUBLE_POW_LOG": Fit(
            "2 * atanh(x) = 2 * x + 2/3 * x**3 + x**5 * P(x**2)",
            lambda z: (atanh_over(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2,
            0,
            s**2,
            2.0**-13,
        ),
    }


def fit_shortest(fit: Fit, unit: float) -> list[mp.mpf]:
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(2 * n + 1) / (2 * GRID)) for n in range(GRID)]
    points = [(x, fit.target(x), fit.weight(x)) for x in grid]
    for count in itertools.count(1):
        coefficients = remez(points, count, fit.tolerance * unit)
        if coefficients is not None:
            return coefficients
    raise AssertionError


def remez(points: list[tuple[mp.mpf, ...]], count: int, tolerance: float) -> list[mp.mpf] | None:
    """Return the best `count` coefficients, or None if their error must exceed the tolerance."""
    chosen = [(2 * n + 1) * len(points) // (2 * count + 2) for n in range(count + 1)]
    while True:
        rows = [points[at] for at in chosen]
        matrix = [
            [*(x**k for k in range(count)), (-1) ** n / w] for n, (x, _, w) in enumerate(rows)
        ]
        *coefficients, level = mp.lu_solve(matrix, [target for _, target, _ in rows])
        if abs(level) > tolerance:  # De la Vallée Poussin: no polynomial does better than this.
            return None
        errors = [w * (mp.polyval(coefficients, x, asc=True) - target) for x, target, w in points]
        if max(map(abs, errors)) <= abs(level) * 1.001:
            return coefficients
        runs = itertools.groupby(range(len(points)), lambda at: errors[at] > 0)  # noqa: B023
        chosen = [max(run, key=lambda at: abs(errors[at])) for _, run in runs]  # noqa: B023
        while len(chosen) > count + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)


def round_to_width(value: mp.mpf, width: int) -> float:
    return float(np.float32(float(value))) if width == 32 else float(value)


def split_constant(value: mp.mpf, width: int, *short: int, full: int = 1) -> list[float]:
    """Return floats that add up to `value`. The first are truncated to `short` binary digits."""
    result = []
    for digits in short:
        unit = mp.ldexp(1, mp.frexp(value)[1] - digits)
        result.append(float(mp.floor(value / unit) * unit))
        value -= result[-1]
    for _ in range(full):
        result.append(round_to_width(value, width))
        value -= result[-1]
    return result


def tables() -> Iterator[tuple[str, str, dict[int, list[float]]]]:
    exact = "in parts; all but the last give exact products with `k`"
    for name, value in (("log", mp.log(2)), ("log10", mp.log10(2))):
        by_width = {32: split_constant(value, 32, 15), 64: split_constant(value, 64, 41)}
        yield f"{name.upper()}_2", f"{name}(2) {exact}", by_width
    yield "HALF_PI", "pi / 2 in parts", {w: split_constant(mp.pi / 2, w, full=3) for w in DIGITS}
    yield (
        "HALF_PI_IN_SHORT_PARTS",
        f"pi / 2 {exact}",
        {64: split_constant(mp.pi / 2, 64, 33, 33, 33)},
    )
    yield "TWO_THIRDS", "2 / 3 in parts", {64: split_constant(mp.mpf(2) / 3, 64, full=2)}
    by_width = {width: fits(width) for width in DIGITS}
    for name, fit in by_width[64].items():
        yield (
            name,
            fit.meaning,
            {
                width: [
                    round_to_width(c, width)
                    for c in fit_shortest(each[name], 2.0 ** -DIGITS[width])
                ]
                for width, each in by_width.items()
                if name in each
            },
        )


def format_module() -> str:
    lines = [
        '"""tools/fit_coefficients.py writes this. Keys are float widths; low powers are first."""',
        "",
        "# fmt: off",
        f"ERF_IS_ONE = {ERF_IS_ONE}",
        f"ERFC_IS_ZERO = {ERFC_IS_ZERO}",
        f"ERFC_CENTRE = {ERFC_CENTRE}",
    ]
    with mp.workprec(256):
        for name, meaning, by_width in tables():
            lines += ["", f"# {meaning}", f"{name} = {{"]
            for width, numbers in by_width.items():
                rows = (numbers[at : at + 3] for at in range(0, len(numbers), 3))
                body = [f"        {', '.join(map(repr, row))}," for row in rows]
                lines += [f"    {width}: (", *body, "    ),"]
            lines.append("}")
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines += ["", "# 2 / pi, times 2**TWO_OVER_PI_BITS", f"TWO_OVER_PI_BITS = {TWO_OVER_PI_BITS}"]
    rows = [f'    "{digits[at : at + 75]}"' for at in range(0, len(digits), 75)]
    return "\n".join([*lines, "TWO_OVER_PI = int(", *rows[:-1], f"{rows[-1]},", "    16,", ")", ""])


if __name__ == "__main__":
    OUTPUT.write_text(format_module())
