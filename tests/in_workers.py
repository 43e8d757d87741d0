"""Call a function in real worker processes, started as tfdist starts its own."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

from tests.commands import require_strategy
from tfdist.launch import local
from tfdist.launch.machine import Machine
from tfdist.spec.job import Job
from tfdist.spec.run_spec import make_spec
from tfdist.spec.strategies import STRATEGIES
from tfdist.study.plan import plan_run
from tfdist.util.lean_imports import lean_imports
from tfdist.worker.events import EventWriter

ROOT = Path(__file__).parents[1]


def in_workers(function, strategy, devices, **options):
    """What `function(job, strategy, events)` returns on each rank. Feasibility is not checked."""
    require_strategy(strategy)
    launcher = local.LocalLauncher(Machine())
    small = {"model": "convnet", "input_shape": (12, 12, 1), "dataset_size": 200}
    spec = make_spec(
        small | {"strategy": STRATEGIES[strategy].topology.name, "devices": devices} | options
    )
    job = plan_run(spec, launcher, print).job.model_copy(update={"strategy": strategy})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.json").write_text(job.model_dump_json())
        own = [sys.executable, "-m", "tests.in_workers", function, scratch]
        processes = launcher.processes(job, own)
        children = [subprocess.Popen(p.command, env=p.environment, cwd=ROOT) for p in processes]
        try:
            for child in children:
                child.wait(400)
        finally:
            for child in children:
                child.terminate()
        ranks = range(job.layout.workers)
        return [json.loads((folder / f"result-{rank}").read_text()) for rank in ranks]


def _main(function, scratch):
    with lean_imports():
        from tfdist.distribute.factory import start_tensorflow

    folder = Path(scratch)
    job = Job.model_validate_json((folder / "job.json").read_bytes())
    strategy = start_tensorflow(job)
    result = resolve_name(function)(job, strategy, EventWriter(folder / "events"))
    (folder / f"result-{strategy.rank}").write_text(json.dumps(result))
    strategy.close()
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
