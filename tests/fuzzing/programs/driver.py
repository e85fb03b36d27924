"""Checking seeds in child processes, so that a crash or a hang fails one seed and no more."""

import multiprocessing
import os
import pprint
import signal
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fuzzing.programs import oracle, worker
from fuzzing.programs.generator import random_program

SEEDS_PER_PROCESS = 200  # Numba never frees what it compiles.


class Report(NamedTuple):
    seed: int
    verdict: str  # "passed", "failed", or "rejected" if Numba itself cannot run the program
    text: str
    tally: Counter


class Child:
    """A process that checks seeds, and is replaced whenever it dies, hangs or goes wrong."""

    def __init__(self, timeout):
        self.timeout, self.process = timeout, None

    def check(self, seed):
        if self.process is None:
            self._start()
        verdict = "rejected"  # until Numba has run the reference
        try:
            self.pipe.send(seed)
            if (reply := self._receive()) == "reference done":
                verdict = "failed"
                reply = self._receive()
        except TimeoutError:
            self.stop()
            reply = verdict, f"There was no answer in {self.timeout} s.", {}
        except (EOFError, ConnectionError):
            self.process.join(5)
            reply = verdict, f"The process died with status {self.process.exitcode}.", {}
            self.stop()
        self.served += 1
        # A program with a wrong answer may have written over memory that the next one would use.
        if reply[1].startswith("AssertionError") or self.served >= SEEDS_PER_PROCESS:
            self.stop()
        return Report(seed, reply[0], reply[1], Counter(reply[2]))

    def stop(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.join()
            self.pipe.close()
            self.cache.cleanup()
            self.process = None

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self.cache, self.served = tempfile.TemporaryDirectory(), 0
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(
            target=worker.serve, args=(theirs, self.cache.name), daemon=True
        )
        self.process.start()
        theirs.close()
        self.pipe.recv()

    def _receive(self):
        if not self.pipe.poll(self.timeout):
            raise TimeoutError
        return self.pipe.recv()


def standalone_script(seed, text=""):
    """A script that checks the seed's program, and needs none of the tests' files."""
    program, _ = random_program(seed)
    calls = [{name: tuple(spec) for name, spec in call.items()} for call in program.calls]
    flags = ", ".join(f"{name}={getattr(program, name)}" for name in program._fields[3:])
    comments = "".join(f"# {line}\n" for line in [f"Seed {seed}", *text.splitlines()])
    return (
        f"{comments}\nSOURCE = '''\\\n{program.source}'''\n\n"
        f"REFERENCE = '''\\\n{program.reference}'''\n\n"
        f"CALLS = {pprint.pformat(calls, width=100, sort_dicts=False)}\n\n"
        f"{Path(oracle.__file__).read_text()}\n\n"
        'if __name__ == "__main__":\n'
        '    os.environ.setdefault("AST_TOOLS_VERIFY", "1")\n'
        f"    print(dict(check(Program(SOURCE, REFERENCE, CALLS, {flags}))))\n"
    )
