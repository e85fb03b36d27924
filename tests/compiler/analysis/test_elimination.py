"""Fourier-Motzkin elimination refutes only what isl refutes, and most of that."""

import pickle
from random import Random

from ast_tools.compiler.analysis.ranges import solver
from ast_tools.compiler.analysis.ranges.affine import (
    Affine,
    Symbol,
    apply_op,
    at_most,
    equal,
    every,
    less,
    some,
)
from ast_tools.compiler.analysis.ranges.elimination import is_refuted

VARIABLES = [Affine.of(Symbol(name, True)) for name in "ijkn"]


def random_value(dice, depth=1):
    value = Affine.of(dice.randint(-4, 4))
    for term in dice.sample(VARIABLES, dice.randint(1, 2)):
        if depth and dice.random() < 0.25:
            function = dice.choice(["//", "%", "min", "max"])
            other = random_value(dice, 0) if function.isalpha() else Affine.of(dice.randint(2, 4))
            term = apply_op(function, [random_value(dice, depth - 1), other])
        value += term * dice.choice([1, 1, -1, -1, 2, -2, 3])
    return value


def random_condition(dice, depth=1):
    if depth and dice.random() < 0.25:
        return some(random_condition(dice, 0) & random_condition(dice, depth - 1) for _ in "ab")
    return dice.choice([at_most, at_most, less, equal])(random_value(dice), 0)


def test_against_isl():
    dice, empty, refuted = Random(0), 0, 0
    for _ in range(600):
        condition = every(random_condition(dice) for _ in range(dice.randint(2, 7)))
        has_points = solver._has_points(solver._Space([condition]).format_set(condition))
        assert not (has_points and is_refuted(condition)), condition
        empty += not has_points
        refuted += is_refuted(condition)
    assert refuted > 0.75 * empty > 100


def test_it_knows_that_variables_are_integers():
    i, j, *_ = VARIABLES
    assert is_refuted(equal(i * 2, j * 2 + 1))
    assert is_refuted(equal(i % 8, 0) & equal(j % 8, 0) & less(i, j) & less(j, i + 8))
    assert not is_refuted(equal(i * 2, j * 3 + 1))


def test_it_gives_up_on_many_choices():
    bits = [Affine.of(Symbol(f"b{at}")) for at in range(30)]
    condition = every(equal(bit, 0) | equal(bit, 2) for bit in bits)
    assert not is_refuted(condition & less(60, sum(bits, Affine())))


def test_a_pickle_holds_no_hash_of_this_process():
    condition = less(*VARIABLES[:2]) | equal(VARIABLES[2], 1)
    assert b"_hash" not in pickle.dumps(condition)
    assert pickle.loads(pickle.dumps(condition)) == condition
