"""Start Horovod and say how it runs, for either framework."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from tfdist.distribute.horovod_internals import rendezvous_server_factory
from tfdist.distribute.spinning_thread import idle_spinning_thread, thread_ids
from tfdist.results.record import Collective
from tfdist.spec.families.horovod_topology import SERVE_RENDEZVOUS
from tfdist.spec.run_spec import RunSpec
from tfdist.util.network import LOOPBACK, wait_until_served

FUSION_THRESHOLD = "HOROVOD_FUSION_THRESHOLD"
_CYCLE_TIME = "HOROVOD_CYCLE_TIME"
# On CPUs, Horovod's thread takes its time from the gradients: it wakes every millisecond, and
# under Open MPI it spins while it waits.
_SHARING_A_CORE = {_CYCLE_TIME: "5", "OMPI_MCA_mpi_yield_when_idle": "1"}


class HorovodSession:
    """Making a HorovodSession joins the other ranks. `hvd` is Horovod's, for the framework."""

    def __init__(self, hvd: ModuleType, spec: RunSpec, variant: str, *, on_gpu: bool) -> None:
        self._hvd = hvd
        self._library = spec.strategy.partition(":")[0]
        # Horovod takes these from the environment alone, once, as it starts.
        if (megabytes := spec.fusion_threshold_mb) is not None:
            os.environ[FUSION_THRESHOLD] = str(round(megabytes * 2**20))
        if (milliseconds := spec.cycle_time_ms) is not None:
            os.environ[_CYCLE_TIME] = str(milliseconds)
        if not on_gpu:
            for name, value in _SHARING_A_CORE.items():
                os.environ.setdefault(name, value)
        if spec.timeline:
            os.environ["HOROVOD_TIMELINE"] = "DYNAMIC"
        join_rendezvous()
        earlier = thread_ids()
        hvd.init()
        # The timeline's writer spins from now on, even with nothing to write, and on CPUs it would
        # take half of the chief's core from the timed steps.
        has_writer = spec.timeline and hvd.rank() == 0
        self._disturbed = has_writer and not idle_spinning_thread(thread_ids() - earlier)
        self.uses_nccl = on_gpu and bool(hvd.nccl_built()) and variant in ("", "nccl")
        """An NCCL build sends GPU tensors through NCCL whatever the launcher. So the other
        transports only get the gradients if the reduction is placed on the CPU."""
        self._lacks_nccl = on_gpu and not variant and not self.uses_nccl

    def collective(self, wire_dtype: str | None, *, from_gpu: bool) -> Collective:
        """Describe an all-reduce of this type, which is None if nothing is sent."""
        controller = "mpi" if self._hvd.mpi_enabled() else "gloo"
        if wire_dtype is None:
            return Collective(name="none", controller=controller)
        on_cpu = os.environ.get("HOROVOD_CPU_OPERATIONS", controller).lower()
        settings: dict[str, float | int | str] = {"wire_dtype": wire_dtype}
        if FUSION_THRESHOLD in os.environ:
            settings["fusion_threshold_bytes"] = float(os.environ[FUSION_THRESHOLD])
        if _CYCLE_TIME in os.environ:
            settings["cycle_time_ms"] = float(os.environ[_CYCLE_TIME])
        name = "nccl" if from_gpu else on_cpu
        return Collective(name=name, controller=controller, settings=settings)

    @contextmanager
    def timeline(self, path: Path) -> Iterator[None]:
        partial = path.with_name(f".{path.name}.partial")
        self._hvd.start_timeline(str(partial))
        yield
        self._hvd.stop_timeline()  # This returns once the file is closed.
        if self._hvd.rank() == 0 and partial.exists():
            partial.replace(path)

    def warnings(self) -> list[str]:
        found = []
        if self._lacks_nccl:
            found.append(
                "Horovod was built without NCCL, so GPU gradients went through the CPU. "
                f"Install NCCL and run tfdist setup {self._library} again."
            )
        if self._disturbed:
            found.append(
                "The thread that writes Horovod's timeline kept a core busy during the timed "
                "steps. Measure speed in a run without --timeline."
            )
        return found


def join_rendezvous() -> None:
    """Serve the Gloo rendezvous from rank 0 where no horovodrun does, and wait until it is up."""
    if not os.environ.pop(SERVE_RENDEZVOUS, None):  # Horovod starts once in a process.
        return
    # Every rank checks Horovod, so that none waits for a rank 0 that has failed.
    bind = rendezvous_server_factory()
    host = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"]
    port = int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    if os.environ["HOROVOD_RANK"] == "0":
        server = bind((host if host == LOOPBACK.address else "", port))
        threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
        return
    # Horovod itself would give up on the rendezvous within seconds.
    wait_until_served(host, port)
