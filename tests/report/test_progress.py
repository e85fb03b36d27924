"""`progress()` on a real terminal, through Ctrl-C."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from ast_tools import progress, tile_map

SCRIPT = """
import ctypes, threading
import numpy as np
from ast_tools import njit, prange, progress

usleep = ctypes.CDLL(None).usleep
usleep.argtypes = [ctypes.c_int]

@njit(parallel=True)
def slow(n, microseconds):
    total = 0
    for i in prange(n):
        usleep(microseconds)
        total += i
    return total

try:
    with progress():
        slow(4000, 30_000)
except KeyboardInterrupt:
    print("interrupted", slow(100, 0), threading.active_count())
"""


def test_ctrl_c_leaves_the_terminal_and_the_pool_usable(tmp_path):
    (tmp_path / "slow.py").write_text(SCRIPT)
    ours, theirs = pty.openpty()
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "NUMBA_NUM_THREADS": "2"}
    child = subprocess.Popen(
        [sys.executable, tmp_path / "slow.py"],
        env={**os.environ, **environment, "TERM": "xterm"},
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    shown = b""
    try:
        while b" left" not in shown:
            shown += os.read(ours, 4096)
        child.send_signal(signal.SIGINT)
        while not shown.endswith(b"interrupted 4950 1\r\n"):
            shown += os.read(ours, 4096)
        assert child.wait(60) == 0
    finally:
        child.kill()
        os.close(ours)
    hide, show = b"\x1b[?25l", b"\x1b[?25h"
    assert b"%" in shown and 0 <= shown.rfind(hide) < shown.rfind(show)


def test_a_short_call_shows_nothing_and_blocks_may_nest(capfd):
    @tile_map(2)
    def fill(out):
        for i in range(len(out)):
            out[i] = i

    out = np.empty(5)
    with progress(), progress():
        fill(out)
    assert list(out) == [0, 1, 2, 3, 4] and capfd.readouterr() == ("", "")
