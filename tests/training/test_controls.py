"""The controls tell a slow host from a slow GPU, on a simulated GPU and its clocks."""

from unittest import mock

import numpy as np
import pytest

from tests.records import make_record
from tfdist.analysis.breakdown import break_down
from tfdist.worker import controls

QUEUE = 1024


class Machine:
    """A host that launches `kernels` into a bounded queue, and may sleep until they have run."""

    def __init__(self, kernels, launch, run, reads_back, gpus):
        self._gpus = gpus  # Each has a thread that launches its kernels.
        self.now = self.cpu = self._idle_at = 0.0
        self._kernels, self._launch, self._run, self._reads_back = kernels, launch, run, reads_back

    def perf_counter(self):
        self.now += 1e-9
        return self.now

    def process_time(self):
        return self.cpu

    def sleep(self, seconds):
        self.now += seconds

    def __call__(self, batches):
        start = self.now
        for _ in range(self._kernels):
            # CUDA spins while the queue is full.
            self.now = max(self.now, self._idle_at - QUEUE * self._run) + self._launch
            self._idle_at = max(self._idle_at, self.now) + self._run
        self.cpu += self._gpus * (self.now - start)
        if self._reads_back:
            self.finish()

    def finish(self):
        self.now = max(self.now, self._idle_at)

    def without_all_reduce(self, batches):
        return self


@pytest.mark.parametrize(
    ("kernels", "run", "reads_back", "bottleneck"),
    [
        (800, 2e-6, False, "host"),
        (800, 2e-6, True, "host"),
        (800, 20e-6, False, "compute"),
        (800, 60e-6, True, "compute"),
        (15_000, 20e-6, False, "compute"),
    ],
)
@pytest.mark.parametrize("gpus", [1, 8])
def test_only_a_host_that_cannot_keep_up_is_blamed(
    kernels, run, reads_back, bottleneck, gpus, monkeypatch
):
    monkeypatch.setattr(controls, "allowed_cpus", lambda: range(32))
    machine, events = Machine(kernels, 10e-6, run, reads_back, gpus), mock.MagicMock()
    peers = mock.Mock(
        replicas=gpus,
        servers=0,
        local_replicas=gpus,
        gather=lambda values: np.array([values], float),
    )
    measured = controls.Controls(
        peers, machine, events, iter(int, 1), None, burst=1, on_gpu=True, may_read_back=reads_back
    )
    step_seconds = kernels * max(run, 10e-6)
    with mock.patch.object(controls, "time", machine):
        measured.measure(step_seconds, stop_asked=lambda: True)
    (one,) = events.send.call_args.args
    found = break_down([make_record(step_seconds).model_copy(update={"controls": [one]})])
    assert found.bottleneck == bottleneck
    if kernels < QUEUE:
        assert found.launch_seconds == pytest.approx(kernels * 10e-6)
