"""Running one program under Numba and under ast_tools, and comparing all that a caller can see.

This file imports nothing from the tests, so that a copy of it with a program appended is a
standalone script.
"""

import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from itertools import count
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numba
import numpy as np

MARGIN = 16  # elements on each side of an array, in which a stray write is seen
POISON = 99  # the value at which a program's own checks raise
DELIBERATE = (ArithmeticError, AssertionError, IndexError, ValueError)
_serial = count()


class Array(NamedTuple):
    """How to make an array argument."""

    dtype: object
    shape: tuple
    values: tuple  # the name of a kind in `_values`, and that kind's parameters
    layout: str = "C"
    buffer: str = ""  # the argument whose memory it shares, if any
    offset: int = 0


class Program(NamedTuple):
    """Two modules that each define `main`, and the arguments on which they must agree."""

    source: str
    reference: str  # the same with Numba's import, and with serial loops in place of threads
    calls: list  # each is a dict from a parameter to an `Array`, or to a type's name and a value
    raises_on_threads: bool = False  # If so, the arrays are unspecified after an exception.
    fastmath: bool = False  # If so, the sign of a zero is unspecified.
    may_overrun: bool = False  # If so, the reference checks bounds, and such calls are left out.
    new_process: bool = False


class Rejected(Exception):
    """Numba itself cannot run the program, so it says nothing about ast_tools."""


def check(program, on_reference_done=lambda: None):
    """Assert that the program agrees with its reference, and count what it exercised."""
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folder = Path(name)
        calls, expected = _expected(program, folder)
        on_reference_done()
        run = _run_in_new_process if program.new_process else _run
        outcomes, tally = run(program.source, calls, folder)
    for call, got, want in zip(2 * calls, outcomes, 2 * expected, strict=True):
        _compare_outcomes(got, want, program, call)
        tally["calls"] += 1
        tally["calls that raise"] += want["raised"] is not None
    return tally


def _expected(program, folder):
    """The calls that are safe and share one signature, and their outcomes under Numba."""
    calls, outcomes, signature = [], [], None
    try:
        main = _load(program.reference, folder).main
        for call in program.calls:
            values, buffers = make_arguments(call)
            types = [numba.typeof(value) for value in values]
            signature = signature or types
            if types != signature:  # Numba takes any array of one element to be contiguous.
                continue
            outcome = _outcome(main, values, buffers)
            if not (program.may_overrun and outcome["raised"] == "IndexError"):
                calls.append(call)
                outcomes.append(outcome)
    except Exception as error:
        raise Rejected(f"{type(error).__name__}: {error}") from error
    if not calls or not main.signatures:
        raise Rejected("It does not compile, or every call is out of bounds.")
    return calls, outcomes


def _run(source, calls, folder):
    """Return the outcome of each call, and then of each again from the disk cache."""
    module = _load(source, folder)
    outcomes = [_outcome(module.main, *make_arguments(call)) for call in calls]
    tally = _decisions(module.kernel)
    module.__spec__.loader.exec_module(module)
    outcomes += [_outcome(module.main, *make_arguments(call)) for call in calls]
    tally["loaded from the cache"] += bool(module.kernel.stats.cache_hits)
    return outcomes, tally


def _run_in_new_process(source, calls, folder):
    """The new process has compiled nothing before it meets the program."""
    script = (
        "import pickle, runpy, sys; "
        "runpy.run_path(sys.argv[1])['_answer'](*pickle.load(sys.stdin.buffer))"
    )
    plain = [{name: tuple(spec) for name, spec in call.items()} for call in calls]
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", script, __file__],
        input=pickle.dumps((source, plain, folder)),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        capture_output=True,
    )
    assert done.returncode == 0, f"{done.stderr.decode()}\nThe new process gave {done.returncode}."
    return pickle.loads((folder / "answer").read_bytes())


def _answer(source, calls, folder):
    (folder / "answer").write_bytes(pickle.dumps(_run(source, calls, folder)))


def _decisions(kernel):
    """What ast_tools made of the kernel. `explain()` compiles it again, so is tried on a few."""
    rewritten = kernel._latest().rewritten
    if len(rewritten.body) % 8 == 0:
        assert max(map(len, kernel.explain().splitlines())) < 200, kernel.explain()
    for decision in rewritten.decisions:
        if type(decision).__name__ == "LeftToNumba":
            return Counter([f"left to Numba: {decision.reason[:70]}"])
    tally = Counter(["rewritten"])
    tally["rewritten with a fallback on demand"] += "@on_demand" in rewritten.body
    tally["rewritten with threads"] += "run_may" in rewritten.body
    return tally


def _load(source, folder):
    path = folder / f"program_{os.getpid()}_{next(_serial)}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _layouts(value):
    """These are noted at once, since pickling makes an array from a new process contiguous."""
    if isinstance(value, tuple):
        return list(map(_layouts, value))
    return isinstance(value, np.ndarray) and (value.flags.c_contiguous, value.flags.f_contiguous)


def _outcome(main, values, buffers):
    try:
        value = main(*values)
        return {"raised": None, "value": value, "layouts": _layouts(value), "buffers": buffers}
    except DELIBERATE as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(Path(frame.filename).name == "dispatcher.py" for frame in frames):
            raise  # It comes from a compiler, and not from the program.
        args = tuple(_without_location(x) if isinstance(x, str) else x for x in error.args)
        return {"raised": type(error).__name__, "value": args, "buffers": buffers}


def _without_location(message):
    """Numba ends a broadcasting error with the last place that it compiled, wherever that is."""
    return message.partition('\nFile "')[0]


def make_arguments(call):
    """The arguments, and by name the buffers that the arrays are cut from."""
    arrays = {name: Array(*spec) for name, spec in call.items() if len(spec) > 2}
    room = Counter()
    for name, array in arrays.items():
        needed = 2 * MARGIN + array.offset + _extent(array)
        room[array.buffer or name] = max(room[array.buffer or name], needed)
    buffers = {name: _buffer(name, arrays[name], size) for name, size in room.items()}
    values = []
    for name, spec in call.items():
        if array := arrays.get(name):
            flat = buffers[array.buffer or name][MARGIN + array.offset :]
            values.append(_view(flat, array))
        else:
            values.append(spec[1] if spec[0] == "python" else np.dtype(spec[0]).type(spec[1]))
    return values, buffers


def _extent(array):
    return int(np.prod(array.shape)) * (2 if array.layout == "strided" else 1)


def _view(flat, array):
    flat = flat[: _extent(array)]
    if array.layout == "strided":
        return flat.reshape(*array.shape[:-1], 2 * array.shape[-1])[..., ::-2]
    return flat.reshape(array.shape, order=array.layout)


def _buffer(name, array, size):
    random = np.random.default_rng([crc32(name.encode()), *array.shape])
    buffer = np.zeros(size, np.dtype(array.dtype))
    for field in [buffer[field] for field in buffer.dtype.names or ()] or [buffer]:
        field[:] = _values(random, size, *array.values).astype(field.dtype)
    if array.values[0] == "permutation":
        _view(buffer[MARGIN:], array)[:] = random.permutation(array.shape[0])
    return buffer


def _values(random, size, kind, *parameters):
    """Every kind but "choice" may be followed by values to scatter over a few elements."""
    if kind == "choice":
        return random.choice(parameters, size)
    if kind == "integers":
        values, rare = random.integers(*parameters[:2], size), parameters[2:]
    elif kind == "normal":
        values, rare = random.normal(size=size), parameters
    else:
        return np.zeros(size)
    if rare:
        rare = np.array([float(value) for value in rare] * 3)
        values = values.astype(float)
        values[random.integers(MARGIN, max(size - MARGIN, MARGIN + 1), len(rare))] = rare
    return values


def _compare_outcomes(got, want, program, call):
    def told(outcome):
        return f"{outcome['raised']}{outcome['value']}" if outcome["raised"] else "no exception"

    try:
        assert got["raised"] == want["raised"], f"{told(got)}, where Numba gives {told(want)}"
        what = "the exception's arguments" if want["raised"] else "the result"
        compare(got["value"], want["value"], what, program.fastmath)
        layouts = got.get("layouts"), want.get("layouts")
        assert layouts[0] == layouts[1], f"layouts {layouts[0]}, where Numba gives {layouts[1]}"
        if not (want["raised"] and program.raises_on_threads):
            for name, buffer in want["buffers"].items():
                what = f"the buffer of `{name}` after {told(want)}"
                compare(got["buffers"][name], buffer, what, program.fastmath)
    except AssertionError as error:
        raise AssertionError(f"{error}\nin the call {call}") from None


def compare(got, want, what, ignore_zero_signs=False):
    """Assert the same types and bits. Any NaN equals any other, since LLVM may pick either."""
    assert type(got) is type(want), f"{what}: {got!r}, where Numba gives {want!r}"
    if isinstance(want, str):
        assert got == want, f"{what}: {got!r}, where Numba gives {want!r}"
    if isinstance(want, tuple | list):
        assert len(got) == len(want), f"{what}: {len(got)} items, where Numba gives {len(want)}"
        if isinstance(want, list) and want and isinstance(want[0], int | float):
            return compare(np.array(got), np.array(want), what, ignore_zero_signs)
        for at, (mine, theirs) in enumerate(zip(got, want, strict=True)):
            compare(mine, theirs, f"{what}[{at}]", ignore_zero_signs)
        return
    got, want = np.asarray(got), np.asarray(want)
    forms = [(x.dtype, x.shape) for x in (got, want)]
    assert forms[0] == forms[1], f"{what}: {forms[0]}, where Numba gives {forms[1]}"
    if want.dtype.names:
        for field in want.dtype.names:
            compare(got[field], want[field], f"{what}.{field}", ignore_zero_signs)
        return
    differs = np.asarray(got != want)
    if want.dtype.kind == "f":
        if not ignore_zero_signs:
            differs = differs | (np.signbit(got) != np.signbit(want))
        differs = differs & ~(np.isnan(got) & np.isnan(want))
    if differs.any():
        at = int(np.argmax(differs))
        raise AssertionError(
            f"{what}: {differs.sum()} of {differs.size} differ. The first is at {at}: "
            f"{got.flat[at]!r}, where Numba gives {want.flat[at]!r}"
        )
