"""`python -m ast_tools run` replaces itself with a Python that calls `install()` as it starts.

Python itself then runs the script, so its arguments, `__main__`, tracebacks and exit status need no
imitation. The hook is `bootstrap/sitecustomize.py`, on `PYTHONPATH`, which children inherit.
"""

from __future__ import annotations

import json
import os
import secrets
import sys
import tempfile
from collections.abc import Sequence
from typing import NoReturn

VARIABLE = "AST_TOOLS_RUN"  # holds the settings of the run as JSON, for `sitecustomize`


def can_run() -> bool:
    """Return whether this Python imports `sitecustomize` from `PYTHONPATH`."""
    return not (sys.flags.ignore_environment or sys.flags.no_site)


def execute(command: Sequence[str], compare: bool, json_file: str | None) -> NoReturn:
    """Become `python COMMAND`, with the options that this interpreter was given."""
    import subprocess

    settings: dict[str, object] = {"prefix": sys.prefix}
    if compare:
        settings["profile"] = {
            "main": os.getpid(),
            "folder": os.path.join(tempfile.gettempdir(), f"ast_tools-{secrets.token_hex(16)}"),
            "json_file": json_file and os.path.abspath(json_file),
        }
    hook = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "bootstrap")
    search = os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")]))
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):  # That function leaves out `-u`.
        options.append("-u")
    environment = {**os.environ, "PYTHONPATH": search, VARIABLE: json.dumps(settings)}
    os.execve(sys.executable, [sys.executable, *options, *command], environment)
