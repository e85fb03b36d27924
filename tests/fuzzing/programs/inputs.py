"""The arguments of a written program: one signature, and several calls of it."""

from typing import NamedTuple

import numpy as np

from fuzzing.programs.oracle import POISON, Array
from fuzzing.programs.writer import AXES

# Each has more elements than `limits.MIN_WORK`, so even the cheapest loop reaches threads.
LONG, WIDE = (210_011, 3), (701, 307)
TWINS = [("u", "x"), ("u", "v"), ("v", "x"), ("a", "p"), ("h", "z")]
DTYPES = {
    "x": ("float64", "float64", "float64", "float32"),
    "p": ("float64", "float64", "float64", "float32"),
    "z": ("int64", "int64", "int32", "int8"),
    "at": ("int64", "int32", "int8", "uint8", "uint32", "uint64"),
    "order": ("int64", "int64", "int32", "uint32"),
    "centres": ("uint8", "uint16", "uint32", "uint32", "uint64"),
    "h": ("int64", "int64", "int32", "uint8"),
    "g": ("int64", "int16", "uint8"),
    "left": ("uint8",),
    "right": ("uint8", "uint8", "int8"),
    "bins": ("int64", "int64", "uint8"),
    "big": ("int64",),
    "moduli": ("int64",),
}


class Situation(NamedTuple):
    sizes: tuple
    is_hostile: bool = False  # The data holds poison, zero divisors and repeated indices.
    divisor: int = 2
    twins: tuple = ()


def random_calls(w, parameters):
    arrays = [name for name in parameters if name in AXES]
    dtypes = {name: w.pick(*DTYPES.get(name, ["float64"])) for name in arrays}
    layouts = {name: w.pick(*["C"] * 8, "F", "strided") for name in arrays}
    twins = [pair for pair in TWINS if w.overlaps and set(pair) <= set(arrays)]
    for name in {name for pair in twins for name in pair}:
        dtypes[name] = "int64" if name in ("h", "z") else "float64"
    if "bias" in arrays:
        layouts["bias"] = "C"  # With an axis of length one, no other layout keeps its type.
    size_type = w.pick(*["python"] * 6, "int32", "uint32")
    calls = []
    for situation in _situations(w, any("j" in AXES[name] for name in arrays), twins):
        n, m = situation.sizes
        call = {"n": (size_type, n), "m": (size_type, m), "d": ("python", situation.divisor)}
        for name in arrays:
            shape = tuple({"i": n, "j": m, "8": 8}[axis] for axis in AXES[name])
            if name == "bias":
                shape = w.pick((n, m), (1, m), (1, m), (n or 1, 1), (1, 1))
                if situation.divisor == 0 and "bias[0]" not in w.body_text():
                    shape = (n, m + 2)
                elif "bias[0]" in w.body_text():
                    shape = (1, shape[1])
            values = _values(w, name, dtypes[name], situation)
            call[name] = Array(dtypes[name], shape, values, layouts[name])
        if situation.twins:
            written, read = situation.twins
            call[written] = call[written]._replace(buffer=read, offset=w.pick(0, 1, 1, 3))
            call[read] = call[read]._replace(offset=w.pick(0, 0, 2))
        calls.append({name: call[name] for name in parameters})
    return calls


def _situations(w, has_columns, twins):
    def small():
        return w.pick(7, 9, 17, 33, 67, 131, 300), w.pick(3, 5, 9, 17)

    large = [LONG, WIDE] if has_columns else [LONG]
    yield Situation(small())
    if not w.has_stencil:  # Numba's stencil writes outside an array that is narrower than it.
        yield Situation((w.pick(0, 0, 1), w.pick(1, 2)))
        yield Situation((w.pick(1, 2, 3), w.pick(1, 2, 4)), divisor=-3)
    yield Situation(small(), is_hostile=True)
    yield Situation(small(), divisor=0)
    for sizes in large:
        yield Situation(sizes)
    yield Situation(w.pick(*large), is_hostile=True, divisor=w.pick(2, 2, 0))
    if twins:
        yield Situation(small(), twins=w.pick(*twins))
        yield Situation(large[-1], twins=w.pick(*twins))


def _values(w, name, dtype, situation):
    n, is_hostile = situation.sizes[0], situation.is_hostile
    if name == "z":
        return ("integers", -5, 6) if is_hostile else ("choice", -5, -3, -2, -1, 1, 2, 4, 5)
    if name == "at":
        reach = max(min(n, np.iinfo(dtype).max), 1)
        return "integers", 0 if dtype.startswith("u") else -reach, reach
    if name == "order":
        return ("integers", 0, max(n // 3, 1)) if is_hostile else ("permutation",)
    if name == "centres":
        return "integers", 0, w.pick(10, 10, 256)
    if name in ("left", "right"):
        return "integers", 0, 256
    if name == "big":
        return "choice", -(2**63), 2**63 - 1, -7, 0, 12
    if name == "moduli":
        return "choice", -7, -1, 0, 1, 7
    if name == "gaps":
        return "integers", -5, 6, "nan"
    rare = ()
    if is_hostile and name in ("x", "p"):
        rare = (POISON,) if w.exact else (POISON, *w.pick((), ("nan", "inf", "-0.0")))
    if w.exact or "int" in dtype:
        return "integers", -5, 6, *rare
    return "normal", *rare
