"""Decorated kernels in whole processes, under each of Numba's threading layers."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.optimized

HOST = Path(__file__).with_name("kernels_host.py")
CHECKS = tuple(re.findall(r"^def check_(\w+)", HOST.read_text(), re.MULTILINE))
# pip puts TBB's library where the loader does not look.
LIBRARIES = os.pathsep.join(filter(None, [f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH")]))


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The first process compiles, and the others load most of its work from the caches."""
    cache = str(tmp_path_factory.mktemp("numba"))

    @functools.cache
    def run(layer, checks=CHECKS, threads=4):
        environment = {
            **os.environ,
            "PYTHONPATH": str(HOST.parents[4]),
            "LD_LIBRARY_PATH": LIBRARIES,
            "NUMBA_THREADING_LAYER": layer,
            "NUMBA_NUM_THREADS": str(threads),
            "NUMBA_CACHE_DIR": cache,
            "NUMBA_NRT_STATS": "1",
            "OMP_WAIT_POLICY": "passive",  # Four spinning threads would starve a small machine.
        }
        command = [sys.executable, HOST, *checks]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    return run


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_host(outcome, layer, check):
    done = outcome(layer)
    if "No threading layer could be loaded" in done.stderr:
        pytest.skip(f"Numba has no {layer} layer here")
    assert f"{check} passed" in done.stdout.splitlines(), (done.returncode, done.stderr)


def test_eight_blocks_at_a_barrier_with_one_thread(outcome):
    done = outcome("default", ("eight_blocks_at_a_barrier",), threads=1)
    assert "passed" in done.stdout, done.stderr
