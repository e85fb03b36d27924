"""This package is `run --compare`: it watches a program's kernels, and compares them at its exit.

`recorder` counts calls and copies arguments, and `children` passes on what other processes found.
`baseline` builds Numba's version of a kernel, `verdicts` compares the two, and `table` reports.
"""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import time
from types import ModuleType

from ast_tools.host.imports import when_imported

_WATCHED = "ast_tools.backend.dispatch"


def start(main: int, folder: str, json_file: str | None) -> None:
    """Watch this process. `main` is the process that reports, and `folder` is for the others."""

    def watch(dispatch: ModuleType) -> None:
        from ast_tools.report.profile import recorder

        recorder.start(main, folder)

    def report(started: float) -> None:
        if os.getpid() == main:  # A forked child inherits this handler.
            seconds = time.perf_counter() - started
            importlib.import_module(_WATCHED)  # This starts the recorder, if no kernel has.
            from ast_tools.report.profile import table

            table.report(seconds, folder, json_file)
            # Starting Numba's threads makes a semaphore, and the usual clean-up is already over.
            if helpers := sys.modules.get("multiprocessing.util"):
                helpers._run_finalizers()

    when_imported(_WATCHED, watch)
    if os.getpid() == main:
        importlib.import_module("concurrent.futures.thread")  # SciPy's import of it fails at exit.
        atexit.register(report, time.perf_counter())  # The first to register is the last to run.
