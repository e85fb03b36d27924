"""The program of a seed."""

from collections import Counter

from fuzzing.dice import Dice
from fuzzing.programs import arrays, blocks, borrowed, callees  # noqa: F401  They fill the tables.
from fuzzing.programs.inputs import random_calls
from fuzzing.programs.modules import reference_module, users_module
from fuzzing.programs.oracle import Program
from fuzzing.programs.writer import AXES, BLOCKS, Writer

NEW_PROCESS_EVERY = 25


def random_program(seed):
    """The program, and a count of the constructs in it."""
    dice = Dice(seed)
    borrow = dice.pick(*[None] * 22, *[borrowed.nest_program] * 2, borrowed.array_program)
    if borrow:
        program, constructs = borrow(dice), Counter([borrow.__name__])
    else:
        w = Writer(dice)
        program, constructs = _written_program(w), w.used
    return program._replace(new_process=seed % NEW_PROCESS_EVERY == 0), constructs


def _written_program(w):
    pieces = [lambda w: w.make(BLOCKS)] * w.pick(1, 1, 1, 1, 2)
    if not w.fastmath and w.chance(20 if w.parallel else 6):
        pieces.append(blocks.scalar_division)
    for piece in w.dice.shuffled(pieces):
        piece(w)
    opening, parameters = _opening(w)
    lines = [*w.outside.values(), f"@njit({_options(w)})", f"def kernel({', '.join(parameters)}):"]
    lines += [f"    {line}" for line in [*opening, *w.opening.values()]]
    lines += [*w.lines, f"    return {', '.join(w.results)}", *_main(w, ", ".join(parameters))]
    text = "\n".join(lines)
    return Program(
        users_module(text),
        reference_module(text),
        random_calls(w, parameters),
        raises_on_threads=w.raises_on_threads,
        fastmath=w.fastmath or w.has_fastmath_callee,
    )


def _opening(w):
    """The kernel's first lines, which find its sizes and make its views, and its parameters."""
    words, lines = w.words(), []
    names = [name for name in AXES if name in words]
    sizes = ["n", "m"]
    if w.chance(50) and "p" in names:
        sizes, lines = [], ["n, m = p.shape"]
    elif w.chance(50) and "x" in names:
        sizes, lines = ["m"], ["n = len(x)"]
    for name in [name for name in ("x", "u", "a", "p") if name in names and w.chance(8)]:
        lines.append(f"{name} = {name}[::-1]")
    if "v" in names and w.chance(50):
        made = ["np.zeros(n)", "np.ones(n)"]
        if "u" in names and not w.parallel:
            made += ["u", "u[::-1]"]
        lines.append(f"v = {w.pick(*made)}")
        names.remove("v")
        w.results.append("v")
    return lines, [*names, *sizes, "d"]


def _options(w):
    options = {
        "parallel=True": w.parallel,
        "fastmath=True": w.fastmath,
        "boundscheck=True": w.checks_bounds,
        "error_model='numpy'": w.chance(10),
        "nogil=True": w.chance(4),
    }
    return ", ".join(option for option, is_on in options.items() if is_on)


def _main(w, parameters):
    """What Python calls: the kernel itself, or a compiled caller of it."""
    if not w.chance(12):
        return ["main = kernel"]
    decorator = w.pick("@njit", "@njit", "@numba.njit", "@njit(error_model='numpy')")
    lines = [decorator, f"def main({parameters}):"]
    if w.chance(50):
        lines += ["    spare = np.empty_like(np.zeros(2))", "    spare[0] = d"]
    if w.chance(30):
        lines.append(f"    kernel({parameters})")
    return [*lines, f"    return kernel({parameters})"]
