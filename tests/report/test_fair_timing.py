"""A contender does not pay for the last one's threads, and a disturbed race says so.

Time is simulated, so that the load on the machine changes nothing.
"""

import pytest

from ast_tools.report.measure import noise, timing
from ast_tools.report.views.copies import Copies
from benchmarks import harness


class Machine:
    """Stands for `time`. After a call of `blas` a thread spins, and that slows `threaded`."""

    def __init__(self):
        self.now = self.spun = self.spins_until = 0.0
        self.linger, self.load = 0.1, 0.0

    def sleep(self, seconds):
        self.spun += min(max(self.spins_until - self.now, 0), seconds)
        self.now += seconds

    def perf_counter(self):
        return self.now

    def process_time(self):
        return self.spun

    def thread_time(self):
        return 0.0

    def blas(self):
        self.sleep(0.002)
        self.spins_until = self.now + self.linger

    def threaded(self):
        self.sleep(0.003 if self.now < self.spins_until else 0.001)


@pytest.fixture
def machine(monkeypatch):
    made = Machine()
    for module in noise, timing:
        monkeypatch.setattr(module, "time", made)
    monkeypatch.setattr(noise, "_run_queue_seconds", lambda: {"main": made.load * made.now})
    return made


def raced(**contenders):
    runners = {name: timing.Runner(function, 1) for name, function in contenders.items()}
    return timing.Timer(Copies((), {}), set()).time_all(runners), runners


def test_a_turn_waits_for_the_last_contenders_threads(machine):
    warning, runners = raced(blas=machine.blas, threaded=machine.threaded)
    assert not warning and max(runners["threaded"].samples) == pytest.approx(0.001)


def test_the_benchmarks_wait_too(machine, capsys):
    machine.linger = 0.5
    assert harness.race(machine.blas, machine.threaded) == pytest.approx([0.002, 0.001])
    assert not capsys.readouterr().err


def test_threads_that_never_rest_are_waited_for_once_and_reported(machine):
    machine.linger = 1000
    warning, _ = raced(blas=machine.blas, threaded=machine.threaded)
    assert "Too noisy to tell" in warning and "never went idle" in warning
    assert machine.now < 2 * noise.PATIENCE_SECONDS


def test_waiting_for_a_core_is_reported(machine):
    machine.load = 0.5
    assert "the machine was busy" in raced(threaded=machine.threaded)[0]


def test_times_that_drift_are_reported(machine):
    warning, _ = raced(steady=machine.threaded, drifting=lambda: machine.sleep(machine.now / 100))
    assert warning.endswith("the times of drifting changed from turn to turn.")
