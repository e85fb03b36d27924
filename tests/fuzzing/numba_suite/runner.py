"""Running some of Numba's tests in this process: python -m fuzzing.numba_suite.runner NAME EVERY

The module is loaded with our decorators, unless a third argument says "plain".
"""

import importlib
import sys
import unittest

from fuzzing.numba_suite import swapping
from fuzzing.numba_suite.selection import EXCLUDED


def chosen_tests(name, every, is_plain):
    module_name, _, rest = name.partition(".")
    if is_plain:
        module = importlib.import_module(f"numba.tests.{module_name}")
    else:
        module = swapping.load(module_name)
    loader = unittest.TestLoader()
    suite = loader.loadTestsFromName(rest, module) if rest else loader.loadTestsFromModule(module)
    # Sampling comes first, so that a new exclusion does not change which other tests run.
    tests = list(_flattened(suite))[::every]
    return [test for test in tests if test.id().removeprefix("numba.tests.") not in EXCLUDED]


def _flattened(suite):
    for item in suite:
        yield from _flattened(item) if isinstance(item, unittest.TestSuite) else [item]


def main(name, every, mode="swapped"):
    tests = chosen_tests(name, int(every), mode == "plain")
    # Each test's name is printed before it runs, so the last name shows where a crash was.
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    return 0 if tests and result.wasSuccessful() else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
