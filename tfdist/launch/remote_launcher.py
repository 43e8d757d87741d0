"""Run on several nodes, each through an agent. Subclasses say only how to reach one."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path
from typing import Self, TypeVar

from tfdist.launch import remote_checks
from tfdist.launch.hosts import Host
from tfdist.launch.launcher import Launch, Launcher, Say, named_variables
from tfdist.launch.machine import recorded_variables
from tfdist.launch.nodes.node import Node, NodeLostError, send_code, wait_all
from tfdist.launch.nodes.remote_node import RemoteMachine, RemoteNode
from tfdist.launch.nodes.service import Service
from tfdist.launch.placement import spread, spread_servers
from tfdist.launch.supervision.attempt import Mpirun, NodeShare, run_attempt
from tfdist.spec.families.topology import StrategyInfo, Topology
from tfdist.spec.job import Job
from tfdist.spec.layout import DeviceType, Layout
from tfdist.spec.loops.loop_registry import choose_loop
from tfdist.spec.model_probe import ModelProbe
from tfdist.spec.options.site import Site
from tfdist.spec.prepared_data import PreparedData
from tfdist.spec.run_spec import RunSpec
from tfdist.spec.strategies import STRATEGIES, resolve_strategy
from tfdist.spec.user_facts import Program, UserModel
from tfdist.usercode.locate import locate
from tfdist.util.errors import InfeasibleError, InputError, TfdistError
from tfdist.util.network import LOOPBACK, Place
from tfdist.worker.events import Failure

# A jump host drops logins at random once ten are under way (sshd's MaxStartups).
LOGINS_AT_ONCE = 8

Facts = TypeVar("Facts", UserModel, Program)


class RemoteLauncher(Launcher):
    def __init__(self, site: Site, say: Say) -> None:
        self.site = site
        self._say = say
        self.all_hosts = self.find_hosts()
        self._nodes: dict[Host, RemoteNode] = {}
        self._staged: set[Node] = set()
        self._variables = recorded_variables(os.environ)
        self._variables.pop("CUDA_VISIBLE_DEVICES", None)  # It numbers this machine's GPUs.
        self._variables |= named_variables(site)
        self._locate_once = cache(locate)
        self._check_once = cache(self._check_nodes)
        self._places = cache(self._reachable_places)
        try:
            self.connect(self.all_hosts)
            self.machines = [RemoteMachine(partial(self._node, host)) for host in self.all_hosts]
        except BaseException:
            self.__exit__()
            raise
        super().__init__(self.machines[0])

    @classmethod
    def open(cls, site: Site, topology: Topology | None, say: Say) -> Self:
        return cls(site, say)

    @abstractmethod
    def find_hosts(self) -> list[Host]:
        """Return the hosts, in the order in which they fill."""

    @abstractmethod
    def agent_command(self, host: Host) -> list[str]:
        """Return a command that runs Python with the arguments AGENT on `host`, over its pipes."""

    def advise(self, host: Host, said: str) -> str:
        """Return the fix for an agent that did not start, from what its command printed."""
        return f"Check that tfdist is installed on {host.name}."

    def mpirun(self, nodes: Sequence[Node], places: Sequence[Place]) -> Mpirun:
        """Say where mpirun is to run for these nodes, or raise InfeasibleError if it cannot."""
        raise InfeasibleError("this launcher cannot use mpirun.", "Use --strategy horovod:gloo.")

    def connect(self, hosts: Sequence[Host]) -> list[RemoteNode]:
        """Return the hosts' nodes, connecting again to those that were lost."""
        fresh = [host for host in hosts if host not in self._nodes or self._nodes[host].lost]
        for first in range(0, len(fresh), LOGINS_AT_ONCE):
            nodes = [self._open(host) for host in fresh[first : first + LOGINS_AT_ONCE]]
            wait_all(node.submit(Service.set_variables, self._variables) for node in nodes)
        return [self._nodes[host] for host in hosts]

    def locate(self, hosts: Sequence[Host]) -> list[Place]:
        pairs = zip(self.connect(hosts), hosts, strict=True)
        return wait_all(n.submit(Service.locate, h.address, self.site.interface) for n, h in pairs)

    def slots(self, device_type: DeviceType) -> Sequence[int]:
        gpus = [machine.gpu_count if device_type == "gpu" else 0 for machine in self.machines]
        # A scheduler's host file counts cores, of which a host has more than GPUs.
        limits = zip((host.slots for host in self.all_hosts), gpus, strict=True)
        return [min(filter(None, pair), default=1) for pair in limits]

    def check(self, spec: RunSpec, strategy: StrategyInfo, layout: Layout) -> None:
        if layout.device_type == "gpu" and not self.machine.gpu_count:
            raise InfeasibleError(
                f"GPUs were asked for, and {self.all_hosts[0].name} has none.",
                "Use --device-type cpu, or machines with NVIDIA GPUs.",
            )
        if layout.nodes > len(self.all_hosts):
            slots = sum(self.slots(layout.device_type))
            raise InfeasibleError(
                f"{layout.devices} devices need {layout.nodes} nodes, and there are "
                f"{len(self.all_hosts)}, which hold {slots}.",
                "Use fewer --devices or --nodes, or more machines.",
            )
        if layout.machines > len(self.all_hosts):
            raise InfeasibleError(
                f"the workers and their separate servers need {layout.machines} machines, and "
                f"there are {len(self.all_hosts)}.",
                "Use more machines or fewer --parameter-servers, or leave out --separate-servers.",
            )
        shares = self._spread(spec, strategy.topology, layout)
        for host, machine, share in zip(self.all_hosts, self.machines, shares, strict=False):
            gpus = machine.gpu_count if layout.device_type == "gpu" else 0
            if share > (limit := min(filter(None, (host.slots, gpus)), default=share)):
                raise InfeasibleError(
                    f"{host.name} would get {share} devices, and it holds {limit}.",
                    "Use fewer --devices or --devices-per-node, or more --nodes.",
                )
        self._check_once(layout.nodes, spec.device_type, strategy, choose_loop(spec, strategy).name)
        self._places(self._hosts_of(layout))

    def prepare(self, spec: RunSpec, say: Say, *, look_only: bool) -> PreparedData | None:
        self._say = say
        return self._prepare(self._training_nodes(spec), spec, look_only=look_only)[0]

    def try_model(self, probe: ModelProbe) -> UserModel:
        return self._try_everywhere(Service.try_model, probe)

    def try_program(self, probe: ModelProbe) -> Program:
        return self._try_everywhere(Service.try_program, probe)

    def _try_everywhere(
        self, attempt: Callable[[Service, ModelProbe], Facts], probe: ModelProbe
    ) -> Facts:
        """Try the user's code on every node, since each has its own installed modules and files."""
        nodes = self._training_nodes(probe.spec)
        send_code(nodes, probe.code)
        data = self._prepare(nodes, probe.spec) if probe.data else [None] * len(nodes)
        first, *others = wait_all(
            node.submit(attempt, probe.model_copy(update={"data": prepared}))
            for node, prepared in zip(nodes, data, strict=True)
        )
        for node, other in zip(nodes[1:], others, strict=True):
            if other.fingerprint != first.fingerprint:
                raise InputError(
                    f"{probe.spec.subject} is not the same on {nodes[0].name} and {node.name}.",
                    "Install the same version of its code on every node.",
                )
        return first

    def hosts(self, job: Job) -> list[str]:
        return [host.name for host in self._hosts_of(job.layout)]

    def launch(self, launch: Launch) -> Failure | None:
        job, layout = launch.job, launch.job.layout
        hosts = self._hosts_of(layout)
        try:
            machines, places = self.connect(hosts), self._places(hosts)
            nodes = machines[: layout.nodes]
            data = self._prepare(nodes, job.spec, like=job.prepared) if job.prepared else None
            if job.code:
                send_code(nodes, job.code)
            wants_mpi = self.machine.uses_mpirun(STRATEGIES[job.strategy])
            mpi = self.mpirun(nodes, places) if wants_mpi else None
        except TfdistError as error:
            return Failure(
                kind="host_lost" if isinstance(error, NodeLostError) else "workers_differ",
                reason=error.reason,
            )
        workers = [n // job.local_replicas for n in self._spread(job.spec, job.topology, layout)]
        servers = spread_servers(layout.servers, layout.nodes, layout.server_nodes)
        shares = [
            NodeShare(node, place, count or 0, prepared, serving)
            for node, place, count, prepared, serving in zip_longest(
                machines, places, workers, data or (), servers
            )
        ]
        return run_attempt(
            launch, shares, variables=self._variables, first_port=self.site.port, mpi=mpi
        )

    def __exit__(self, *_: object) -> None:
        for node in self._nodes.values():
            node.hang_up()
        for node in self._nodes.values():
            with suppress(OSError):
                node.close()

    def _open(self, host: Host) -> RemoteNode:
        if host in self._nodes:
            self._nodes[host].close()
        command, advise = self.agent_command(host), partial(self.advise, host)
        self._nodes[host] = RemoteNode(host.name, command, lambda text: self._say(text), advise)
        return self._nodes[host]

    def _node(self, host: Host) -> Node:
        return self.connect([host])[0]

    def _spread(self, spec: RunSpec, topology: Topology, layout: Layout) -> list[int]:
        kind = layout.device_type
        return spread(spec, topology, kind, layout.devices, layout.nodes, self.slots(kind))

    def _hosts_of(self, layout: Layout) -> tuple[Host, ...]:
        """Return the workers' hosts and then the servers', which are the last at every size."""
        hosts = self.all_hosts
        return (*hosts[: layout.nodes], *hosts[len(hosts) - layout.server_nodes :])

    def _training_nodes(self, spec: RunSpec) -> list[RemoteNode]:
        """Return the nodes that may need the data and the user's code."""
        topology = resolve_strategy(spec.strategy, clustered=True).topology
        apart = topology.count_servers(spec) * spec.separate_servers
        return self.connect(self.all_hosts[: max(1, len(self.all_hosts) - apart)])

    def _reachable_places(self, hosts: tuple[Host, ...]) -> list[Place]:
        if len(hosts) == 1:
            return [LOOPBACK]
        places = self.locate(hosts)
        if problems := remote_checks.unreachable(self.connect(hosts), places, self.site.port):
            raise InputError(problems[0], remote_checks.OPEN_PORTS)
        return places

    def _check_nodes(self, count: int, requested: str, strategy: StrategyInfo, loop: str) -> None:
        machines, hosts = self.machines[:count], self.all_hosts[:count]
        libraries = strategy.topology.libraries
        for machine in machines:
            machine.start_asking(requested, strategy.topology.framework, libraries)
        remote_checks.check_alike(hosts, machines, requested, loop, libraries)
        places = self._places(tuple(hosts))
        if self.machine.uses_mpirun(strategy):
            self.mpirun(self.connect(hosts), places)

    def _prepare(
        self,
        nodes: Sequence[Node],
        spec: RunSpec,
        *,
        look_only: bool = False,
        like: PreparedData | None = None,
    ) -> list[PreparedData | None]:
        if archive := self.site.stage_data:
            if look_only:
                return [None]
            bare = [node for node in nodes if node not in self._staged]
            wait_all(node.submit(Service.stage, archive, self.site.stage_dir) for node in bare)
            self._staged.update(bare)
        home = Path.home()
        code = self._locate_once((spec.dataset,), spec.code_dir) if spec.has_user_dataset else None
        if code and not look_only:
            send_code(nodes, code)
        data = wait_all(
            node.submit(
                Service.prepare,
                spec.dataset,
                spec.data_dir,
                spec.labelling,
                home,
                look_only,
                code,
                spec.uses_fit,
            )
            for node in nodes
        )
        remote_checks.check_same_data(nodes, data, like)
        return data
