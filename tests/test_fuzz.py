"""Random nests under random stacks of steps give the plain function's answer, or are refused.

A seeded few run by default. AST_TOOLS_FUZZ=N runs N from fresh seeds.
"""

import os
from collections import Counter
from random import Random, getrandbits

import nests
import pytest
import stacks
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

FRESH = int(os.environ.get("AST_TOOLS_FUZZ", "0"))
SALT = getrandbits(64) if FRESH else 0  # Hypothesis favours a few seeds in every run.
# Machine code costs ten times what CPython does, but only it has Numba's mixed types.
EXAMPLES = {"python": FRESH - FRESH // 10 or 60, "numba": max(FRESH // 10, 1) if FRESH else 6}


@pytest.mark.parametrize("backend", EXAMPLES)
def test_random_stacks_keep_the_answer(backend, tmp_path):
    tally, native = Counter(), backend == "numba"

    @settings(
        max_examples=EXAMPLES[backend],
        derandomize=not FRESH,
        phases=[Phase.generate],  # `stacks.smallest` shrinks, with far fewer compiles
        print_blob=True,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def run(random):
        dice, stack = nests.Dice(Random(random.getrandbits(64) + SALT).randrange), []
        nest = nests.nest(dice, exact=dice.chance(45), native=native)
        calls = stacks.calls_for(dice, nest)
        try:
            plain = stacks.load(nest.source, tmp_path)
            stacks.grow(stack, dice, plain, nest, tally)
            if stack:
                stacks.trial(plain, nest, stack, native, calls, tally)
        except Exception as error:
            note(stacks.smallest(nest, stack, native, calls, error, tmp_path))
            raise
        tally["nests"] += 1
        tally["rewritten"] += bool(stack)

    run()
    # Refusing everything, or always taking the guarded path, would also keep every answer.
    if tally["nests"] >= 50:
        assert tally["rewritten"] >= 0.8 * tally["nests"], tally
        assert tally["refused"] <= 1.5 * sum(tally[kind] for kind in stacks.KINDS), tally
        assert tally["guarded"] <= 0.3 * tally["calls"], tally
    if not native and (not FRESH or FRESH >= 500):
        assert all(tally[kind] for kind in stacks.KINDS), tally
