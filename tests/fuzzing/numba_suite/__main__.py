"""Run Numba's own tests with our `njit` and `jit`, each name in a process of its own."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from fuzzing.numba_suite.selection import SELECTED

TIMEOUT = 1200


def run(name, every, is_plain=False):
    """Whether every Nth test under this name passes, and what the tests printed."""
    command = [sys.executable, "-m", "fuzzing.numba_suite.runner", name, str(every)]
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            "OMP_WAIT_POLICY": "passive",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "AST_TOOLS_VERIFY": "1",
            "AST_TOOLS_CACHE_DIR": folder,
            "NUMBA_CACHE_DIR": folder,
            "SUBPROC_TEST": "1",  # Without it, Numba skips its tests of parallel loops.
        }
        try:
            done = subprocess.run(
                [*command, "plain" if is_plain else "swapped"],
                env=environment,
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired as error:
            return False, f"{(error.output or b'').decode()}\nThere was no end in {TIMEOUT} s."
    output = done.stdout.decode()
    if done.returncode < 0:
        output += f"\nThe process died of signal {-done.returncode}."
    return done.returncode == 0, output


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzzing.numba_suite", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="MODULE, MODULE.CLASS or MODULE.CLASS.TEST, to run in full (default: the selection)",
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--plain", action="store_true", help="keep Numba's own decorators")
    options = parser.parse_args()
    names = dict.fromkeys(options.names, 1) or SELECTED
    failed = []
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(lambda name: run(name, names[name], options.plain), names)
        for name, (passed, output) in zip(names, outcomes, strict=True):
            if not passed:
                failed.append(name)
                print(output)
            summary = re.findall(r"^(?:Ran \d+ test|OK|FAILED).*", output, re.M)[-2:]
            print(f"{name}: {', '.join(summary) or 'FAILED'}", flush=True)
    print(f"Failures in {', '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
