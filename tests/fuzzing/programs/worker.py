"""The child process of the driver. It checks each seed that it is sent, and reports on it."""

import faulthandler
import gc
import os
import traceback

from fuzzing.programs import oracle
from fuzzing.programs.generator import random_program


def serve(pipe, cache):
    """For each seed, send "reference done" if it gets so far, then a verdict, text and tally."""
    os.environ.update(AST_TOOLS_VERIFY="1", AST_TOOLS_CACHE_DIR=cache)
    os.setsid()  # The driver can then stop this process together with any that it starts.
    faulthandler.enable()
    gc.set_threshold(100_000, 20, 100)  # Numba keeps all that it compiles, so the heap only grows.
    pipe.send("ready")
    while True:
        try:
            seed = pipe.recv()
        except EOFError:
            return
        program, _ = random_program(seed)
        start = sum(os.times()[:4])
        try:
            tally = oracle.check(program, lambda: pipe.send("reference done"))
        except oracle.Rejected as error:
            pipe.send(("rejected", str(error), {}))
        except Exception as error:
            is_mismatch = traceback.extract_tb(error.__traceback__)[-1].filename == oracle.__file__
            details = "" if is_mismatch else traceback.format_exc()
            pipe.send(("failed", f"{type(error).__name__}: {error}\n{details}", {}))
        else:
            tally["parallel"] += "parallel=True" in program.source
            tally["in a new process"] += program.new_process
            tally["CPU seconds"] += sum(os.times()[:4]) - start
            pipe.send(("passed", "", tally))
