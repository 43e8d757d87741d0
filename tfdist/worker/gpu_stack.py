"""Load a GPU worker's CUDA libraries, compare them with its peers', and watch what NCCL chooses."""

import os
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from tfdist.util.cuda_versions import CUDA_LIBRARIES, load_cuda_libraries
from tfdist.util.fabric import find_fabric
from tfdist.util.frameworks import framework_of
from tfdist.util.nccl_log import NcclLog, log_variables, own_log
from tfdist.worker.events import EventWriter, Loaded, Networked, RunFailedError
from tfdist.worker.peers import Peers

LOOK_SECONDS = 1.0
_PARTS, _ABSENT = 3, -1


class GpuStack(AbstractContextManager["GpuStack"]):
    """Make this before the framework is imported, and keep it open while the worker works."""

    def __init__(self, events: EventWriter, log: Path, nodes: int) -> None:
        self._events = events
        self._nodes = nodes
        log.unlink(missing_ok=True)  # An earlier attempt's would pass for this one's.
        os.environ.update(log_variables(os.environ, log))
        self._log = own_log(os.environ)
        # These are TensorFlow's. PyTorch would take them for its own, which have the same names.
        self._versions = load_cuda_libraries() if framework_of(os.environ) == "tensorflow" else {}
        events.send(Loaded(cuda_libraries=self._versions))
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="nccl-log", daemon=True)
        self._watcher.start()

    def check_same(self, peers: Peers) -> None:
        """Fail unless all workers loaded the same. Workers started from outside meet only here."""
        parts = [self._versions.get(name, "").split(".") + [""] * _PARTS for name in CUDA_LIBRARIES]
        table = peers.gather([int(part or _ABSENT) for each in parts for part in each[:_PARTS]])
        first, *others = [
            [".".join(f"{part:.0f}" for part in each if part != _ABSENT) for each in row]
            for row in table.reshape(-1, len(CUDA_LIBRARIES), _PARTS)
        ]
        for rank, other in enumerate(others, 1):
            for name, ours, theirs in zip(CUDA_LIBRARIES, first, other, strict=True):
                if ours != theirs:
                    raise RunFailedError(
                        "workers_differ",
                        f"{name} is {ours or 'missing'} in worker 0 "
                        f"and {theirs or 'missing'} in worker {rank}.",
                        "Install the same versions on every node. `tfdist doctor` lists them.",
                    )

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._watcher.join()

    def _watch(self) -> None:
        """Report the network as soon as it is chosen, since NCCL may then hang on it."""
        last = False
        while not last:
            last = self._closing.wait(LOOK_SECONDS)
            if (log := NcclLog.read(self._log)).network:
                unused = log.unused(find_fabric()) if self._nodes > 1 else None
                warning = unused and "{}. {} Then measure again with --rerun all.".format(*unused)
                with suppress(OSError):
                    self._events.send(Networked(network=log.network, warning=warning))
                return
