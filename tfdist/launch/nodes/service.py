"""Do all that a launcher can ask of a node. The same code serves this machine and a remote one."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tfdist.launch.launcher import try_here, try_program_here
from tfdist.launch.machine import Machine
from tfdist.launch.mpi import MpiFlavour, find_mpi
from tfdist.launch.nodes.nccl_process import NcclOrder, NcclProcess, NcclState
from tfdist.launch.nodes.node_data import NodeData
from tfdist.launch.nodes.node_files import CodeReceiver, FileState, RunFiles
from tfdist.launch.nodes.process_group import GroupState, Process, ProcessGroup
from tfdist.results.record import Environment
from tfdist.results.store import RunFolder
from tfdist.spec.families.topology import LibraryBuild
from tfdist.spec.job import Job
from tfdist.spec.labelling import Labelling
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_info import NodeFacts
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.user_facts import CodeFiles, Program, UserModel
from tfdist.usercode.cached_copy import copy_folder, keep_copy
from tfdist.util import network
from tfdist.util.cores import Cores
from tfdist.util.errors import TfdistError
from tfdist.util.fabric import Fabric, find_fabric
from tfdist.util.frameworks import Framework
from tfdist.util.gpus import GpuInventory
from tfdist.util.logged_commands import last_lines
from tfdist.util.nccl_log import NcclLog
from tfdist.worker.work_order import WorkOrder

SSH_SECONDS = 15
# A prompt would hang the study. Host keys are checked as the user's configuration says.
SSH_OPTIONS = ("-o", "BatchMode=yes", "-o", f"ConnectTimeout={SSH_SECONDS}")


class Assignment(BaseModel):
    """An Assignment is one node's part in a run."""

    model_config = ConfigDict(frozen=True)

    job: Job
    local_ranks: dict[int, int]
    """This maps the rank of each worker that this node watches to its local rank."""
    local_workers: int
    """This counts all the run's processes on this machine, which divide its cores."""
    folder: Path | None
    """This is the run's folder, or None where the node cannot see it."""
    earlier_seconds: float = 0.0
    pin: bool = True
    gpus_isolated: bool = False


class Service:
    """A Service does on one node all that a launcher asks of it.

    Arguments and results cross the wire as JSON, converted by their annotations.
    """

    def __init__(self, machine: Machine, say: Callable[[str], None], *, remote: bool) -> None:
        self.say = say
        self.machine = machine
        self._remote = remote
        self._data = NodeData()
        self._receiver = CodeReceiver()
        self._run = ExitStack()
        self._group: ProcessGroup | None = None
        self._files: RunFiles | None = None
        self._nccl: NcclProcess | None = None
        self._listener: socket.socket | None = None

    # The machine

    def set_variables(self, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        self.machine = Machine()

    def hardware(self) -> tuple[Cores, GpuInventory]:
        return self.machine.cores, self.machine.inventory

    def device_type(self, requested: str, framework: Framework = "tensorflow") -> DeviceType:
        return self.machine.device_type(requested, framework)

    def library(self, name: str) -> LibraryBuild:
        return self.machine.library(name)

    def environment(
        self, device_type: DeviceType, loop: str, libraries: tuple[str, ...]
    ) -> Environment:
        return self.machine.environment(device_type, loop=loop, libraries=libraries)

    def loop_facts(self, loop: str) -> NodeFacts:
        return self.machine.loop_facts(loop)

    def mpi(self) -> MpiFlavour | None:
        return find_mpi()

    # Data

    def stage(self, archive: Path, into: Path | None) -> None:
        self._data.stage(archive, into, self.say)

    def prepare(
        self,
        name: str,
        data_dir: Path | None,
        labelling: Labelling,
        home: Path,
        look_only: bool,
        code: CodeFiles | None,
        for_fit: bool,
    ) -> PreparedData | None:
        return self._data.prepare(
            name,
            data_dir,
            home,
            self.say,
            labelling=labelling,
            look_only=look_only,
            code=code,
            for_fit=for_fit,
        )

    def sees(self, path: Path) -> bool:
        return os.access(path, os.W_OK)

    # The user's code

    def keep_code(self, code: CodeFiles) -> tuple[Path, list[str]]:
        """Return the folder of the code's copy on this node, and the files that it still lacks."""
        return copy_folder(code), keep_copy(code)

    def write_code(self, path: Path, chunk: bytes, last: bool) -> None:
        self._receiver.write(path, chunk, last=last)

    def try_model(self, probe: ModelProbe) -> UserModel:
        return try_here(probe)

    def try_program(self, probe: ModelProbe) -> Program:
        return try_program_here(probe, self.machine)

    # The network

    def locate(self, address: str | None, interface: str | None) -> network.Place:
        return network.locate(address, interface)

    def free_ports(self, count: int) -> list[int]:
        return network.free_ports(count)

    def taken_ports(self, ports: list[int]) -> list[int]:
        return list(filter(network.is_taken, ports))

    def listen(self, port: int) -> int:
        """Accept connections until `hang_up`, so that peers can try the way here."""
        self.hang_up()
        self._listener = network.listen(port)
        return int(self._listener.getsockname()[1])

    def hang_up(self) -> None:
        if self._listener:
            self._listener.close()

    def reach(self, targets: list[tuple[str, int]]) -> list[str | None]:
        return network.reach(targets)

    def ssh_problem(self, host: str) -> str | None:
        """Return the reason why mpirun could not log in to `host` from here, if there is one."""
        try:
            done = subprocess.run(
                ["ssh", "-n", *SSH_OPTIONS, "--", host, "true"],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=2 * SSH_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        said = done.stderr.strip().splitlines() or ["ssh failed"]
        return said[-1] if done.returncode else None

    def fabric(self) -> Fabric | None:
        return find_fabric()

    def start_nccl(self, order: NcclOrder) -> None:
        """Begin to open a communicator. It takes the place of a run, so `close_run` ends it."""
        self.close_run()
        self._nccl = self._run.enter_context(NcclProcess(order, self.machine.environ))

    def look_at_nccl(self) -> NcclState:
        if self._nccl is None:
            raise TfdistError("no communicator is open on this node.")
        return self._nccl.look()

    # One run

    def open_run(self, assignment: Assignment) -> list[str]:
        """Get ready for workers, and return the command that starts one."""
        self.close_run()
        scratch = Path(tempfile.mkdtemp(prefix="tfdist-"))
        self._run.callback(shutil.rmtree, scratch, ignore_errors=True)
        folder = RunFolder(assignment.folder or scratch / "run")
        folder.path.mkdir(parents=True, exist_ok=True)
        job, layout = assignment.job, assignment.job.layout
        if self._remote:  # The user's paths are on another machine.
            moved = {name: folder.output(name, path) for name, path in job.spec.outputs.items()}
            job = job.model_copy(update={"spec": job.spec.model_copy(update=moved)})
        # GPU workers stay unpinned: the wrong socket would cost more than sharing a core does.
        pinned = assignment.pin and layout.device_type == "cpu"
        cpus = self.machine.cores.allot(assignment.local_workers, layout.threads) if pinned else []
        order = WorkOrder(
            job=job,
            local_ranks=assignment.local_ranks,
            folder=folder,
            scratch=scratch,
            supervisor_pid=os.getpid(),
            launched=time.time(),
            earlier_seconds=assignment.earlier_seconds,
            cpus=dict(enumerate(cpus)),
            gpus=self.machine.inventory.visible,
            gpus_isolated=assignment.gpus_isolated,
        )
        order.file.write_text(order.model_dump_json())
        self._files = self._run.enter_context(RunFiles(folder.path))
        self._group = ProcessGroup(order)
        self._run.callback(self._group.end)
        return self._group.worker_command

    def start(self, processes: list[Process], inherit_files: bool) -> None:
        self._open_group().start(processes, inherit_files=inherit_files)

    def look(self) -> GroupState:
        group = self._open_group()
        state = group.look()
        if group.order.job.layout.device_type == "gpu":
            state.notices, self.machine.notices = self.machine.notices, []
        return state

    def nccl_log(self, rank: int) -> NcclLog:
        return NcclLog.read(self._open_group().order.folder.nccl_log(rank))

    def log_tail(self, name: str) -> str:
        return last_lines(self._open_group().order.folder.path / name)

    def ask_to_stop(self) -> None:
        if self._group:
            self._group.ask_to_stop()

    def end_workers(self) -> None:
        if self._group:
            self._group.end()

    def files(self) -> list[FileState]:
        return self._files.files() if self._files else []

    def read(self, file: FileState, offset: int) -> bytes:
        return self._files.read(file, offset) if self._files else b""

    def write(self, name: str, chunk: bytes, last: bool) -> None:
        if self._files:
            self._files.write(name, chunk, last=last)

    def close_run(self) -> None:
        self._run.close()
        self._group = self._files = self._nccl = None

    def close(self) -> None:
        self.close_run()
        self.hang_up()
        self._data.close()

    def _open_group(self) -> ProcessGroup:
        if self._group is None:
            raise TfdistError("no run is open on this node.")
        return self._group
