"""Random nests under random stacks of steps give the plain function's answer, or are refused.

A seeded few run by default. AST_TOOLS_FUZZ=N runs N stacks from fresh seeds, and with
AST_TOOLS_FUZZ_SEED=S, from S onwards. See tests/fuzzing to add a construct.
"""

import os
from collections import Counter
from random import getrandbits

import pytest
from support import FUZZ

from fuzzing import writer
from fuzzing.dice import Table
from fuzzing.steps import STEPS
from fuzzing.trials import STACKS_PER_NEST, try_seed

# Machine code costs several times what CPython does, but only it has Numba's types.
STACKS = {"python": FUZZ - FUZZ // 4 or 60, "numba": FUZZ // 4 or 6}


@pytest.mark.parametrize("backend", STACKS)
def test_random_stacks_keep_the_answer(backend, tmp_path):
    tally = Counter()
    first = int(os.environ.get("AST_TOOLS_FUZZ_SEED", getrandbits(32) if FUZZ else 0))
    for seed in range(first, first + max(STACKS[backend] // STACKS_PER_NEST, 1)):
        try_seed(seed, backend == "numba", tmp_path, tally)
    kinds = [step.__name__ for step in STEPS.entries]
    # Refusing everything, or always taking the guarded path, would also keep every answer.
    if STACKS[backend] >= 50:
        assert tally["empty stacks"] <= 0.25 * tally["stacks"], tally
        assert tally["refused"] <= 1.5 * sum(tally[kind] for kind in kinds), tally
        assert tally["guarded"] + tally["calls out of bounds"] <= 0.3 * tally["calls"], tally
    for step in STEPS.entries if STACKS[backend] >= 50 else ():
        seeds = iter(range(first + 10**6, first + 10**6 + 500))
        while not tally[step.__name__]:  # Luck has left it out so far.
            try_seed(next(seeds), backend == "numba", tmp_path, tally, first=step)
    if STACKS[backend] >= 500 and backend == "numba":
        tables = (table for table in vars(writer).values() if isinstance(table, Table))
        assert all(tally[entry.__name__] for table in tables for entry in table.entries), tally
