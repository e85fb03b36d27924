"""Random whole iterations give Numba's bits in lanes, flattened and under automatic schedules.

A seeded few run by default. AST_TOOLS_FUZZ=N runs N / 20 programs from fresh seeds, and with
AST_TOOLS_FUZZ_SEED=S, from S onwards. See tests/fuzzing/iterations to add a construct.
"""

import os
from collections import Counter
from random import getrandbits

import pytest
from support import FUZZ

from fuzzing.iterations.programs import random_program
from fuzzing.iterations.scope import STATEMENTS, VALUES, VECTORS
from fuzzing.iterations.trials import try_seed

SEEDS = (401, 403, 404)


@pytest.mark.unoptimized
def test_random_iterations_keep_every_bit(tmp_path):
    tally = Counter()
    first = int(os.environ.get("AST_TOOLS_FUZZ_SEED", getrandbits(32)))
    for seed in range(first, first + max(FUZZ // 20, 1)) if FUZZ else SEEDS:
        try_seed(seed, tmp_path, tally)
    # Refusing everything, or always taking a guard's fallback, would also keep every bit.
    if not FUZZ or FUZZ >= 1000:
        in_lanes = tally["vectorize", "in lanes"] - tally["vectorize", "guarded"]
        assert in_lanes >= 0.6 * tally["vectorize", "tried"], tally


def test_every_construct_is_written_into_some_program():
    used = sum((random_program(seed).used for seed in range(300)), Counter())
    tables = (STATEMENTS, VECTORS, *VALUES.values())
    assert [x.__name__ for table in tables for x in table.entries if not used[x.__name__]] == []
