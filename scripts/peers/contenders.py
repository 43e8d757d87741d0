"""The groups of contenders. Playing a group once, in fresh processes, gives its samples by name."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL

import psutil
from common import BATCH_SIZE, CLASSES, LEARNING_RATE, WORKLOADS
from referee import Contender, Entry, entry, peak_megabytes, share_time

from tfdist.launch.local import LocalLauncher
from tfdist.launch.machine import Machine
from tfdist.results.reading import read_results
from tfdist.spec.job import Job
from tfdist.spec.run_spec import make_spec
from tfdist.study.plan import plan_run
from tfdist.util.errors import TfdistError
from tfdist.util.frameworks import environ_for

HERE = Path(__file__).parent
ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "1"}
FIT = (sys.executable, HERE / "keras_fit.py")
DDP_TURNS = {"resnet20": 20, "resnet50": 6}
SCRIPT = HERE / "ordinary_script.py"
SCRIPT_STEPS = {"compute": 40, "input": 300}
TRAIN_SCRIPT = (sys.executable, "-m", "tfdist", "train", "--device-type", "cpu", "--script", SCRIPT)

Samples = dict[str, list[float]]


def _plain_horovod() -> Entry:
    horovodrun = [sys.executable, "-m", "horovod.runner.launch", "--gloo", "-np", 2]
    loop = [sys.executable, HERE / "horovod_tape.py", "resnet20"]
    return entry(*horovodrun, *loop, workers=2, variables=ONEDNN)


@dataclass(frozen=True)
class Field:
    torch_python: str
    data_dir: Path | None
    scratch: Path

    def play(self, group: str) -> Samples:
        return self._one_device(group) if group in WORKLOADS else getattr(self, group)()

    def workers(self) -> Samples:
        def ours(strategy: str, devices: int, *flags: object) -> Entry:
            job = self._job("resnet20", strategy=strategy, devices=devices, threads=1)
            return self._tfdist(job, *flags)

        apart = [ours("mirrored", 1, "--core", core).processes[0] for core in (0, 1)]
        entries = {
            "1 worker": ours("mirrored", 1),
            "multiworker:ring": ours("multiworker:ring", 2),
            "no all-reduce": Entry(apart, workers=2),
            "horovod": ours("horovod", 2),
            "PyTorch DDP": self._plain_torch("resnet20", workers=2),
            "plain Horovod": _plain_horovod(),
        }
        return self._race(entries, turns=20)

    def ddp(self) -> Samples:
        samples: Samples = {}
        for model, turns in DDP_TURNS.items():
            for workers, threads in ((1, 2), (2, 1)):
                job = self._job(model, strategy="ddp", devices=workers, threads=threads)
                entries = {
                    f"{model}, {workers}, ddp": self._tfdist(job),
                    f"{model}, {workers}, plain": self._plain_torch(model, workers),
                }
                samples |= self._race(entries, turns)
        return samples

    def script_workers(self) -> Samples:
        def ours(strategy: str) -> Entry:
            flags = ["--strategy", strategy, "--devices", 2, "--batch-size", BATCH_SIZE]
            flags += ["--threads", 1, "--steps", 100, "--out", self._path()]
            arguments = ["compute", "--steps", 100, "--turns", 100]
            return entry(*TRAIN_SCRIPT, *flags, "--", *arguments, workers=2, variables=ONEDNN)

        entries = {strategy: ours(strategy) for strategy in ("multiworker:ring", "horovod")}
        return self._race(entries | {"plain Horovod": _plain_horovod()}, turns=20)

    def script(self) -> Samples:
        """What tfdist reports for a script, and what the script itself finds under plain Python."""
        samples: Samples = {}
        for bound, steps in SCRIPT_STEPS.items():
            out, speed = self._path(), self._path()
            arguments = [bound, "--steps", steps, "--turns", 1]
            entries = [
                entry(*TRAIN_SCRIPT, "--steps", steps, "--out", out, "--", *arguments),
                entry(sys.executable, SCRIPT, *arguments, "--speed-file", speed),
            ]
            with ExitStack() as stack:
                share_time([stack.enter_context(Contender(one, self._path())) for one in entries])
            (record,) = read_results([out], print)
            # Each had the cores for half of the time.
            samples[f"{bound}, reported"] = [2 * record.images_per_second]
            samples[f"{bound}, plain"] = [2 * float(speed.read_text())]
        return samples

    def overheads(self) -> Samples:
        data = {"dataset": "fashion_mnist", "data_dir": self.data_dir, "augment": "crop-flip"}
        real, synthetic = self._job("resnet20", **data), self._job("resnet20", channels=1)
        # Its first step, of the real data, is the one that every contender takes before its turns.
        names, rotations = ("synthetic", "timed loop", "real data"), 60
        entries = {"all": self._tfdist(real, synthetic, "--timed")}
        (speeds,) = self._race(entries, turns=len(names) * rotations, warmup=len(names)).values()
        return {name: speeds[index :: len(names)] for index, name in enumerate(names)}

    def footprint(self) -> Samples:
        """Start-up and peak memory of ResNet-50 on Fashion-MNIST, each alone on the machine."""
        flags = ["resnet50", *(["--data-dir", self.data_dir] if self.data_dir else [])]
        start = time.perf_counter()
        with Contender(entry(*FIT, "--fashion-mnist", *flags), self._path()) as fit:
            fit.wait_for_first_step()
            samples = {"fit seconds": [time.perf_counter() - start]}
            fit.step()
            fit.step()
            samples["fit MB"] = [fit.peak_megabytes()]

        out, peaks = self._path(), {}
        flags += ["--dataset", "fashion_mnist", "--device-type", "cpu", "--batch-size", BATCH_SIZE]
        train = [sys.executable, "-m", "tfdist", "train", "--model", *flags, "--out", out]
        process = psutil.Popen(list(map(str, train)), stdout=DEVNULL, stderr=DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for member in (process, *process.children(recursive=True)):
                    peaks[member.pid] = peak_megabytes(member)
            time.sleep(0.5)
        (record,) = read_results([out], print)
        if record.status != "ok":
            raise TfdistError(f"tfdist train failed: {record.reason}")
        seconds = sum(record.startup_seconds.values())
        return samples | {"tfdist seconds": [seconds], "tfdist MB": [sum(peaks.values())]}

    def _one_device(self, workload: str) -> Samples:
        fits = {
            "fit": entry(*FIT, workload),
            "fit, oneDNN": entry(*FIT, workload, variables=ONEDNN),
            "fit, oneDNN and XLA": entry(*FIT, workload, "--jit", variables=ONEDNN),
        }
        entries = {
            "PyTorch": self._plain_torch(workload),
            "tfdist": self._tfdist(self._job(workload)),
            "ddp": self._tfdist(self._job(workload, strategy="ddp")),
            "torch.compile": self._plain_torch(workload, 1, "--compile"),
        }
        work = WORKLOADS[workload]
        samples = self._race(entries | fits, work.turns, batch_size=work.batch_size)
        return samples | {"fit at its best": max(map(samples.get, fits), key=statistics.median)}

    def _plain_torch(self, workload: str, workers: int = 1, *flags: str) -> Entry:
        torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        launcher = [*torchrun, "--nproc-per-node", workers] if workers > 1 else []
        variables = environ_for("torch", os.environ) | {"GLOO_SOCKET_IFNAME": "lo"}
        script = [HERE / "torch_train.py", workload, *flags]
        return entry(self.torch_python, *launcher, *script, workers=workers, variables=variables)

    def _race(
        self,
        entries: Mapping[str, Entry],
        turns: int,
        warmup: int = 2,
        batch_size: int = BATCH_SIZE,
    ) -> Samples:
        """Each contender's images per second at each turn."""
        with ExitStack() as stack:
            field = {
                name: stack.enter_context(Contender(entered, self._path()))
                for name, entered in entries.items()
            }
            for contender in field.values():
                contender.wait_for_first_step()
            if len({contender.parameters for contender in field.values()}) > 1:
                raise TfdistError("the contenders do not have the same model.")
            for contender in field.values():
                contender.suspend()
            speeds: Samples = {name: [] for name in field}
            for _ in range(warmup + turns):
                for name, contender in field.items():
                    speeds[name].append(batch_size * contender.workers / contender.step())
        return {name: values[warmup:] for name, values in speeds.items()}

    def _job(self, workload: str, channels: int = 3, **options: object) -> Path:
        work = WORKLOADS[workload]
        options |= {"model": work.model, "batch_size": work.batch_size, "precision": work.precision}
        options |= {"image_size": work.side, "device_type": "cpu", "learning_rate": LEARNING_RATE}
        if "dataset" not in options:
            options |= {"input_shape": (work.side, work.side, channels), "classes": CLASSES}
        job = plan_run(make_spec(options), LocalLauncher(Machine()), print).job
        path = self._path()
        path.write_text(job.model_dump_json())
        return path

    def _tfdist(self, job_file: Path, *more: object) -> Entry:
        job = Job.model_validate_json(job_file.read_bytes())
        command = [sys.executable, HERE / "tfdist_worker.py", job_file, *more]
        processes = LocalLauncher(Machine()).processes(job, list(map(str, command)))
        return Entry(processes, job.layout.workers)

    def _path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch)) / "item"
