"""The benchmark's own check, against all-reduces that are wrong in the ways that real ones are."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

from tfdist.distribute.strategy import Strategy, StrategySetup
from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.results.store import RunFolder
from tfdist.spec.run_spec import RunSpec
from tfdist.study.plan import plan_run
from tfdist.training.allreduce_benchmark import AllReduceBenchmark
from tfdist.worker.allreduce_task import message_sizes
from tfdist.worker.events import EventWriter, RunFailedError
from tfdist.worker.resource_usage import Sampler
from tfdist.worker.run_context import RunContext


class Faulty(Strategy):
    """One replica, whose all-reduce spoils large messages alone."""

    rank, workers = 0, 1
    distribute = broadcast = describe = None

    def __init__(self, spec, spoil):
        super().__init__(StrategySetup(variant="", spec=spec, devices=("/device:CPU:0",)))
        self.spoil = spoil

    def scope(self):
        return nullcontext()

    def run(self, function, *arguments):
        return function(*arguments)

    def local(self, value):
        return (value,)

    def gather(self, values):
        return np.array([values], np.float64)

    def all_reduce(self, gradients):
        return [self.spoil(one) if one.shape[0] > 256 else one for one in gradients]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda sums: tf.roll(sums, 256, 0),
        lambda sums: tf.concat([sums[:-1], [0.0]], 0),
        lambda sums: sums * np.nan,
    ],
    ids=["a chunk out of place", "the last element lost", "not a number"],
)
def test_wrong_sums_fail_the_run(spoil, tmp_path):
    spec = RunSpec(model="convnet", input_shape=(8, 8, 1), allreduce_bytes=4096)
    job = plan_run(spec, LocalLauncher(Machine()), print).job
    benchmark = AllReduceBenchmark(job, Faulty(spec, spoil), EventWriter(tmp_path / "events"))
    with pytest.raises(RunFailedError, match=r"4,096 bytes gave [\d,]+ wrong sums"):
        benchmark.run(RunContext(RunFolder(tmp_path), 0.0), Sampler())
    assert (tmp_path / "events").read_text().count("Reduction ") == 1


def test_sizes_run_from_a_kilobyte_to_the_largest():
    assert message_sizes(2**28) == [2**power for power in range(10, 29, 2)]
    assert message_sizes(5000) == [1024, 4096, 5000]
