"""Check COUNT random programs against Numba, from FIRST_SEED onwards."""

import argparse
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import getrandbits

from fuzzing.programs.driver import Child, standalone_script


def parse_arguments():
    def seed(text):
        return getrandbits(32) if text == "random" else int(text)

    parser = argparse.ArgumentParser(prog="python -m fuzzing.programs", description=__doc__)
    parser.add_argument("first", metavar="FIRST_SEED", type=seed, help='a number, or "random"')
    parser.add_argument("count", metavar="COUNT", type=int)
    parser.add_argument(
        "--failures",
        metavar="FOLDER",
        type=Path,
        default=Path("build/fuzz"),
        help="where each program that fails is written as a script (default: %(default)s)",
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many processes check programs")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each side")
    return parser.parse_args()


def main():
    options = parse_arguments()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # Idle threads must not take a job's core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    seeds = list(reversed(range(options.first, options.first + options.count)))
    print(f"Seeds {options.first} to {options.first + options.count - 1}", flush=True)
    verdicts, tally, lock = Counter(passed=0, failed=0, rejected=0), Counter(), threading.Lock()

    def record(report):
        verdicts[report.verdict] += 1
        tally.update(report.tally)
        if report.verdict != "passed":
            options.failures.mkdir(parents=True, exist_ok=True)
            path = options.failures / f"{report.verdict}_{report.seed}.py"
            path.write_text(standalone_script(report.seed, report.text))
            print(f"{path}: {report.text.strip().splitlines()[0][:160]}", flush=True)
        if verdicts.total() % 100 == 0:
            print(dict(verdicts), flush=True)

    def work():
        child = Child(options.timeout)
        try:
            while True:
                with lock:
                    if not seeds:
                        return
                    seed = seeds.pop()
                report = child.check(seed)
                with lock:
                    record(report)
        finally:
            child.stop()

    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(work) for _ in range(options.jobs)]:
                job.result()
        finally:
            with lock:
                seeds.clear()  # After an interrupt, each job stops at the end of its program.

    print("{passed} passed, {failed} failed, {rejected} rejected by Numba.".format(**verdicts))
    print("Of those that passed:")
    for name, count in sorted(tally.items(), key=lambda item: (":" in item[0], item[0])):
        print(f"{count:8.0f}  {name}")
    # Leaving every program to Numba, or writing none that it accepts, would also find no fault.
    is_vacuous = options.count >= 50 and tally["rewritten"] <= options.count / 2
    if is_vacuous:
        print("At most half of the programs were rewritten and passed.")
    return 1 if verdicts["failed"] or is_vacuous else 0


if __name__ == "__main__":
    sys.exit(main())
