"""This is a whole scheduler: each job is a process in the background of this machine."""

import os
import shlex
import signal
import subprocess

from tfdist.launch.local import LocalLauncher
from tfdist.launch.scheduler import BatchScript, JobStatus, Scheduler


class BackgroundScheduler(Scheduler):
    folder_name = "background"
    kill_command = ("kill",)

    def __init__(self, site):
        super().__init__(site, cpus=os.cpu_count())
        self._jobs = {}

    @classmethod
    def open(cls, site, topology, say):
        return cls(site)

    def slots(self, device_type):
        return []

    def check(self, spec, strategy, layout):
        """Each job checks its own point."""

    def render(self, order):
        log = shlex.quote(str(order.log))
        return BatchScript(f"exec {shlex.join(order.command)} >>{log} 2>&1\n")

    def submit(self, name, script, options):
        self._jobs[name] = subprocess.Popen(["sh", script])
        return self._jobs[name].pid

    def poll(self):
        running = {name: job for name, job in self._jobs.items() if job.poll() is None}
        return {name: JobStatus(job.pid, "running") for name, job in running.items()}

    def cancel(self, ids, *, gently):
        for job in self._jobs.values():
            if job.pid in ids:
                job.send_signal(signal.SIGTERM if gently else signal.SIGKILL)

    @staticmethod
    def open_allocation(site, say):
        return LocalLauncher.open(site, None, say)
