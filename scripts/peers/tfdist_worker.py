"""tfdist's own trainer, a step at a time: `tfdist_worker.py JOB.json... [--timed]`.

Given several jobs, or --timed, one process takes the steps of each in rotation. That resolves
differences smaller than those between two processes.
"""

import argparse
import itertools
import os
import time
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from common import serve, take_core

from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.util.frameworks import use_framework
from tfdist.worker.events import EventWriter
from tfdist.worker.run_context import RunContext
from tfdist.worker.work_order import RANK_VARIABLE


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("jobs", type=Path, nargs="+")
    arguments.add_argument("--timed", action="store_true", help="add the last job's timed loop")
    arguments.add_argument("--core", type=int, default=0)
    flags = arguments.parse_args()
    jobs = [Job.model_validate_json(path.read_bytes()) for path in flags.jobs]
    if jobs[0].layout.threads == 1:
        take_core(flags.core + int(os.environ[RANK_VARIABLE]))

    from tfdist.worker.pausing import Checkpoints
    from tfdist.worker.timing import TimedSteps

    loop = LOOPS[jobs[0].loop]
    use_framework(loop.framework)
    make_trainer = resolve_name(loop.factory)
    strategy = make_trainer.join(jobs[0], 0)
    events = EventWriter(flags.jobs[0].with_suffix(f".events-{os.getpid()}"))

    steps = []
    for job in jobs:
        trainer = make_trainer(job, strategy, events)
        trainer.open_stream(0)
        parameters = trainer.trace().trainable_parameters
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
    serve(lambda: next(rotation)(), parameters)


main()
