"""Run each point of a study as a job in Slurm's queue."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from tfdist.launch.launcher import Launcher, Say
from tfdist.launch.scheduler import (
    BatchScript,
    JobId,
    JobOrder,
    JobStatus,
    QueueFullError,
    Scheduler,
    SchedulerError,
)
from tfdist.launch.slurm import sbatch
from tfdist.launch.slurm.commands import environ_without_job, slurm
from tfdist.launch.slurm.partition import Partition, find_partition
from tfdist.launch.slurm.srun import SrunLauncher
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.layout import Layout
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import RunSpec
from tfdist.util.errors import InfeasibleError

_TOO_MANY_JOBS = re.compile(r"MaxSubmit|job submit limit|temporarily unable")
_TOO_LARGE = re.compile(
    r"node configuration is not available|More processors|Node count|MaxNode|MaxGRES"
)


class SlurmScheduler(Scheduler):
    folder_name = "slurm"
    kill_command = ("scancel",)
    conditions = Scheduler.conditions | {"partition", "gpu_type", "exclusive", "sbatch_option"}
    warning_seconds = staticmethod(sbatch.warning_seconds)

    def __init__(self, site: Site, partition: Partition) -> None:
        super().__init__(
            site, cpus=partition.cpus, gpus=partition.gpus, gpu_type=partition.gpu_type
        )
        self._partition = partition

    @classmethod
    def open(cls, site: Site, topology: Topology | None, say: Say) -> Self:
        named = site.partition or os.environ.get("SBATCH_PARTITION")
        site = site.model_copy(update={"partition": named})
        return cls(site, find_partition(site))

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        partition = self._partition
        if layout.machines > partition.nodes:
            servers = " and their servers" * bool(layout.server_nodes)
            raise InfeasibleError(
                f"{layout.devices} devices{servers} need {layout.machines} nodes, and the "
                f"partition {partition.name} has {partition.nodes}.",
                "Use fewer --devices or --nodes, more --devices-per-node, or another --partition.",
            )
        if layout.device_type == "gpu" and not 0 < layout.devices <= partition.gpus * layout.nodes:
            raise InfeasibleError(
                f"the nodes of {partition.name} have {partition.gpus} GPUs each, "
                f"too few for {layout.devices} devices on {layout.nodes}.",
                "Use more --nodes, or another --partition.",
            )

    def cpus_per_task(self, layout: Layout, busiest: int) -> int | None:
        """Divide a shared node's CPUs. Slurm's one for each task favours families of many tasks."""
        site, node = self.site, self._partition
        if site.cpus_per_task or site.exclusive:
            return site.cpus_per_task
        if layout.device_type == "cpu":
            return max(1, node.cpus // busiest)
        return max(1, node.cpus // max(1, node.gpus)) * max(1, layout.devices // layout.workers)

    def render(self, order: JobOrder) -> BatchScript:
        # The options also go on the command line, since SBATCH_* variables outrank a script.
        options = sbatch.job_options(self.site, order)
        return BatchScript(sbatch.render_script(self.site, options, order.command), options)

    def submit(self, name: str, script: Path, options: Sequence[str]) -> JobId:
        environ = environ_without_job() | self.machine.variables
        try:
            answer = slurm("sbatch", "--parsable", *options, str(script), environ=environ)
        except SchedulerError as error:
            if _TOO_MANY_JOBS.search(error.cause):
                raise QueueFullError(error.cause) from None
            if _TOO_LARGE.search(error.cause):
                fix = "Ask for less, or for another --partition."
                raise InfeasibleError(f"{error.cause}.", fix) from None
            raise
        return int(answer.split()[-1].partition(";")[0])

    def poll(self) -> dict[str, JobStatus]:
        table = slurm(
            "squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j"
        )
        jobs = {}
        for row in (line.strip().split("|", 3) for line in table.splitlines()):
            if len(row) == 4 and row[0].isdecimal():
                job_id, state, reason, name = row
                state = state.lower() + f" ({reason})" * (state == "PENDING" and reason != "None")
                passing = state in ("completing", "pending")
                jobs[name] = JobStatus(int(job_id), "" if passing else state)
        return jobs

    def cancel(self, ids: Sequence[JobId], *, gently: bool) -> None:
        signal_running = ["--state=RUNNING", "--batch", "--signal=TERM"]
        for flags in (["--state=PENDING"], signal_running) if gently else ([],):
            with suppress(SchedulerError):
                slurm("scancel", "--quiet", *flags, *map(str, ids))

    @staticmethod
    def open_allocation(site: Site, say: Say) -> Launcher:
        return SrunLauncher(site, say)

    @staticmethod
    def requeue() -> None:
        slurm("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
