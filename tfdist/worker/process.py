"""Run one worker or server process, whose argument is the file that holds its WorkOrder."""

import ctypes
import errno
import itertools
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from pkgutil import resolve_name

import psutil

from tfdist.results.record import RETRIED, Closing
from tfdist.spec.cluster import mpi_rank
from tfdist.spec.job import Job
from tfdist.spec.loops.loop_registry import LOOPS
from tfdist.util.cores import pin
from tfdist.util.cuda_environment import restart_for_cuda
from tfdist.util.errors import TfdistError
from tfdist.util.frameworks import use_framework
from tfdist.util.lean_imports import lean_imports
from tfdist.util.processes import exit_at_once, is_alive
from tfdist.worker.events import EventWriter, Failure, Joined, Phase, Pulse, RunFailedError, Started
from tfdist.worker.gpu_stack import GpuStack
from tfdist.worker.loop import Task
from tfdist.worker.peers import Peers
from tfdist.worker.resource_usage import Sampler, peak_resident_bytes
from tfdist.worker.run_context import RunContext
from tfdist.worker.self_checks import can_compute, check_gpus, check_same_job
from tfdist.worker.work_order import RANK_VARIABLE, WorkOrder

PULSE_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1
_FOUND_BY_ALL = ("workers_differ", "diverged", "preempted")


def main(order_file: str) -> int:
    order = WorkOrder.model_validate_json(Path(order_file).read_bytes())
    job = order.job
    rank = int(os.environ[RANK_VARIABLE]) if RANK_VARIABLE in os.environ else mpi_rank(os.environ)
    serves = rank >= job.layout.workers
    if on_gpus := job.layout.device_type == "gpu" and not serves:
        restart_for_cuda()  # Only a worker that mpirun started is not set up already.
    os.environ[RANK_VARIABLE] = str(rank)  # A script may read it, under mpirun too.
    local_rank = order.local_ranks[rank]
    _log_to(order.folder.worker_log(rank))
    events = EventWriter(order.events_file(rank))
    _keep_in_touch(order, rank, events)
    with suppress(OSError):  # If memory runs out, Linux should end this and nothing of the user's.
        Path("/proc/self/oom_score_adj").write_text("1000")
    if cpus := order.cpus.get(local_rank):
        pin(cpus)
    events.send(Started(pid=os.getpid()))
    sampler = Sampler([gpu.uuid for gpu in order.gpus_of(local_rank) if on_gpus])
    sampler.start()
    try:
        if serves:
            return _serve(order, events)
        log = order.folder.nccl_log(rank)
        with GpuStack(events, log, job.layout.nodes) if on_gpus else nullcontext() as stack:
            _work(order, local_rank, events, sampler, stack)
    except Exception as error:
        with suppress(OSError):
            traceback.print_exc()
            events.send(sampler.usage(rank))
        events.send(explain(error, job))
        return 1
    return 0


def _work(
    order: WorkOrder, local_rank: int, events: EventWriter, sampler: Sampler, stack: GpuStack | None
) -> None:
    job = order.job
    if job.layout.device_type == "cpu":
        # Keras chooses XLA by whether the machine has a GPU, even one that is not in use.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    use_framework(LOOPS[job.loop].framework)
    # The framework is imported only now, because threads inherit the CPU affinity they start with.
    with lean_imports(hiding=not job.spec.script):
        task: type[Task[Peers]] = resolve_name(LOOPS[job.loop].entry_point(job.spec))
    events.send(Phase(name="launch", seconds=time.time() - order.launched))
    with events.phase("cluster"):
        peers = task.join(job, order.first_gpu(local_rank))
    context = RunContext(order.folder, order.launched, order.earlier_seconds)
    context.listen()
    events.send(Joined())
    try:
        check_same_job(peers, job)
        if stack:
            stack.check_same(peers)
            check_gpus(peers, order.gpus_of(local_rank))
            peers.computes = can_compute(order.gpus_of(local_rank))
        task(job, peers, events).run(context, sampler)
    except Exception as error:
        with suppress(*peers.connection_errors):
            # The first to leave would break the exchange from which a slower peer learns the same.
            if isinstance(error, RunFailedError) and error.kind in _FOUND_BY_ALL:
                peers.barrier()
            # A server that was started apart would otherwise wait for another try.
            if peers.servers and explain(error, job).kind not in RETRIED:
                peers.dismiss_servers()
        raise
    # The results are out, so a peer that leaves a moment early spoils nothing.
    with suppress(*peers.connection_errors):
        peers.close()


def _serve(order: WorkOrder, events: EventWriter) -> int:
    """Hold weights until the chief is done. Told to stop, stay for the checkpoint that follows."""
    assert order.job.topology.server
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with lean_imports(hiding=True):
        hub, _alive = resolve_name(order.job.topology.server)()
    context = RunContext(order.folder, order.launched)
    context.listen()
    events.send(Joined())
    while hub.answer_chief(lambda: context.stop_asked):
        events.tick()
    events.send(Closing(peak_memory_bytes=peak_resident_bytes()))
    return 0


def explain(error: Exception, job: Job) -> Failure:
    """Say what an exception in a worker means for the run."""
    if isinstance(error, RunFailedError):
        return Failure(kind=error.kind, reason=error.reason)
    kind = LOOPS[job.loop].failure_kind(error)
    if kind == "out_of_memory" or isinstance(error, MemoryError):
        return Failure.out_of_memory(job.layout)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Failure.disk_full(error.filename or "the chief's disk")
    if kind:
        reason = "a peer stopped answering. Check that its machine is up and can be reached."
        return Failure(kind=kind, reason=reason)
    return Failure(kind="crashed", reason=error.reason if isinstance(error, TfdistError) else None)


def _log_to(path: Path) -> None:
    """Redirect the descriptors, since a framework's C++ code does not write through Python."""
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    print(f"--- tfdist worker {os.getpid()} started {time.strftime('%F %T %z')}", flush=True)


def _keep_in_touch(order: WorkOrder, rank: int, events: EventWriter) -> None:
    """Show the supervisor that this process lives, and end it when the supervisor is gone."""
    supervisor = psutil.Process(order.supervisor_pid)

    def beat() -> None:
        for count in itertools.count(1):
            if not is_alive(supervisor):
                shutil.rmtree(order.scratch, ignore_errors=True)
                exit_at_once(1)
            pulse = Pulse(beat=count, ticks=events.ticks, waiting_for=events.waiting_for)
            with suppress(OSError):
                pulse.write(order.pulse_file(rank))
            time.sleep(PULSE_SECONDS)

    threading.Thread(target=beat, name="pulse", daemon=True).start()
    if sys.platform == "linux" and os.getppid() == order.supervisor_pid:
        # A frozen process runs no thread, so the kernel is asked to do the same.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    # A normal exit would wait on collectives whose peers are gone.
    exit_at_once(main(sys.argv[1]))
