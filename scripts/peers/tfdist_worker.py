"""tfdist's own trainer, a step at a time: `tfdist_worker.py JOB.json... [--timed]`.

Given several jobs, or --timed, one process takes the steps of each in rotation. That resolves
differences smaller than those between two processes.
"""

import argparse
import itertools
import math
import os
import time
from functools import partial
from pathlib import Path

from common import serve, take_core

from tfdist.launch.cluster_environment import detect_member
from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.worker.events import EventWriter
from tfdist.worker.run_context import RunContext


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("jobs", type=Path, nargs="+")
    arguments.add_argument("--timed", action="store_true", help="add the last job's timed loop")
    arguments.add_argument("--core", type=int, default=0)
    flags = arguments.parse_args()
    jobs = [Job.model_validate_json(path.read_bytes()) for path in flags.jobs]
    if jobs[0].layout.threads == 1:
        member = detect_member(os.environ, jobs[0].topology)
        take_core(flags.core + (member.local_rank if member else 0))

    from tfdist.distribute.factory import start_tensorflow
    from tfdist.training.trainer import Trainer
    from tfdist.worker.pausing import Checkpoints
    from tfdist.worker.timing import TimedSteps

    strategy = start_tensorflow(jobs[0])
    events = EventWriter(flags.jobs[0].with_suffix(f".events-{os.getpid()}"))

    steps = []
    for job in jobs:
        trainer = Trainer(job, strategy, events)
        trainer.step.trace(trainer.batches())
        trainer.rehearse(0)
        steps.append(partial(trainer.take_step, trainer.schedule.target))
    if flags.timed:
        # A window for every step, which is more bookkeeping than a run ever does.
        attempt = RunContext(RunFolder(flags.jobs[0].parent), time.time())
        checkpoints = Checkpoints(job, strategy, events, attempt, trainer.state())
        timed = TimedSteps(
            strategy,
            trainer,
            schedule=trainer.schedule,
            checkpoints=checkpoints,
            tick=events.tick,
            report=events.send,
        )
        steps.append(lambda: timed.run_to(checkpoints.progress.step + 1, warmup=False))
    rotation = itertools.cycle(steps)
    parameters = sum(math.prod(weight.shape) for weight in trainer.model.trainable_variables)
    serve(lambda: next(rotation)(), parameters)


main()
