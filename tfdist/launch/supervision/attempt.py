"""Carry out one attempt on nodes that are connected: seat the workers, watch them, clean up."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tfdist.launch.launcher import Launch
from tfdist.launch.mpi import MpiFlavour
from tfdist.launch.nodes.node import Node, NodeLostError, send_file, wait_all
from tfdist.launch.nodes.service import Assignment, Service
from tfdist.launch.rendezvous import (
    Seat,
    addresses_by_rank,
    mpirun_process,
    ports_needed,
    rank_ranges,
    worker_process,
)
from tfdist.launch.supervision.copier import Copier
from tfdist.launch.supervision.supervisor import Supervisor
from tfdist.launch.supervision.watch import Watch
from tfdist.spec.prepared_data import PreparedData
from tfdist.util.errors import TfdistError
from tfdist.util.files import atomic_copy
from tfdist.util.network import Place
from tfdist.worker.events import Event, Failure, Kept, Notice


@dataclass(frozen=True)
class NodeShare:
    """A NodeShare holds a node, its address, and the workers and data that it has in a run."""

    node: Node
    place: Place
    workers: int
    prepared: PreparedData | None
    servers: int = 0


@dataclass(frozen=True)
class Mpirun:
    flavour: MpiFlavour
    node: Node
    """mpirun runs on this node, which need not have workers."""
    names: Sequence[str] = ()
    """mpirun knows the nodes by these names, or else by their addresses."""
    variables: Mapping[str, str] = field(default_factory=dict)
    unset: tuple[str, ...] = ()


def run_attempt(
    launch: Launch,
    shares: Sequence[NodeShare],
    *,
    variables: Mapping[str, str],
    first_port: int | None = None,
    mpi: Mpirun | None = None,
) -> Failure | None:
    """Run the job on these nodes, and return its failure, if any. No worker outlives the call."""
    job, chief, kept = launch.job, shares[0].node, set()

    def on_event(event: Event) -> None:
        if isinstance(event, Kept) and chief.remote:
            kept.add(event.option)
            event = event.model_copy(update={"place": f"{chief.name}:{event.place}"})
        launch.on_event(event)

    if mpi and all(share.node is not mpi.node for share in shares):
        shares = [*shares, NodeShare(mpi.node, shares[0].place, 0, None)]
    try:
        with ExitStack() as cleanup:
            seats = []
            for share, ranks in zip(shares, _ranks(shares), strict=True):
                count = 0 if mpi else ports_needed(job, ranks)
                if first_port:
                    ports = list(range(first_port, first_port + count))
                    if taken := share.node.call(Service.taken_ports, ports):
                        return port_in_use(taken[0], share.node.name, "give --port another")
                else:
                    ports = share.node.call(Service.free_ports, count)
                seats.append(Seat(share.node.name, share.place, ranks, ports))
            seats, copiers = _open(launch, shares, seats, cleanup)
            _start(launch, shares, seats, variables, mpi)
            seated = [(share.node, seat) for share, seat in zip(shares, seats, strict=True)]
            watch = Watch(job, launch.folder, seated)
            peers = addresses_by_rank(seats)
            failure = Supervisor(watch, peers, on_event, launch.should_stop).run()
            if not failure:
                for copier in copiers:
                    copier.forgo_checkpoint()
    except NodeLostError as error:
        return Failure(kind="host_lost", reason=error.reason)
    except TfdistError as error:
        return Failure(kind="crashed", reason=error.reason)
    return failure or (_deliver(launch, kept) if chief.remote else None)


def _ranks(shares: Sequence[NodeShare]) -> list[list[int]]:
    workers = rank_ranges([share.workers for share in shares])
    servers = rank_ranges([share.servers for share in shares], workers[-1].stop)
    return [
        [*of_workers, *of_servers] for of_workers, of_servers in zip(workers, servers, strict=True)
    ]


def port_in_use(port: int, where: str, fix: str) -> Failure:
    return Failure(
        kind="port_in_use",
        reason=f"port {port} is in use on {where}. End what holds it (`ss -ltnp` shows), or {fix}.",
    )


def _open(
    launch: Launch, shares: Sequence[NodeShare], seats: Sequence[Seat], cleanup: ExitStack
) -> tuple[list[Seat], list[Copier]]:
    """Open the run on every node, and return the seats with their commands, and the copiers."""
    folder, nodes = launch.folder, [share.node for share in shares]
    shared = _sharing_disk(folder.path, nodes)
    cleanup.callback(_on_all, nodes, Service.close_run)
    assignments = [
        Assignment(
            job=launch.job.model_copy(update={"prepared": share.prepared}),
            local_ranks={rank: local for local, rank in enumerate(seat.ranks)},
            local_workers=max(1, len(seat.ranks)),
            pin=bool(share.workers),
            folder=folder.path if sees else None,
            earlier_seconds=launch.earlier_seconds,
        )
        for share, seat, sees in zip(shares, seats, shared, strict=True)
    ]
    pairs = zip(nodes, assignments, strict=True)
    commands = wait_all(node.submit(Service.open_run, assignment) for node, assignment in pairs)
    if not shared[0] and folder.checkpoint.exists():
        send_file(nodes[0], folder.checkpoint)
    copiers = [
        Copier(node, folder, lambda text: launch.on_event(Notice(text=text)))
        for node, sees in zip(nodes, shared, strict=True)
        if not sees
    ]
    for copier in copiers:
        cleanup.push(copier.finish)
    cleanup.callback(_on_all, nodes, Service.end_workers)
    ready = [replace(seat, command=command) for seat, command in zip(seats, commands, strict=True)]
    return ready, copiers


def _sharing_disk(folder: Path, nodes: Sequence[Node]) -> list[bool]:
    """Say which nodes share the disk that holds `folder`. The same path would not prove it."""
    folder.mkdir(parents=True, exist_ok=True)
    token = folder / f".{uuid.uuid4().hex}"
    token.touch()
    try:
        return wait_all(node.submit(Service.sees, token) for node in nodes)
    finally:
        token.unlink()


def _start(
    launch: Launch,
    shares: Sequence[NodeShare],
    seats: Sequence[Seat],
    variables: Mapping[str, str],
    mpi: Mpirun | None,
) -> None:
    job, working = launch.job, [seat for seat in seats if seat.ranks]
    if mpi:
        process = mpirun_process(
            job, working, mpi.flavour, {**variables, **mpi.variables}, mpi.names
        )
        mpi.node.call(Service.start, [replace(process, unset=mpi.unset)], False)
        return
    wait_all(
        share.node.submit(
            Service.start,
            [worker_process(job, seats, seat, r, variables) for r in seat.ranks],
            False,
        )
        for share, seat in zip(shares, seats, strict=True)
    )


def _on_all(nodes: Sequence[Node], method: Callable[[Service], None]) -> None:
    """Call a clean-up method on every node. A node that is lost cleans up by itself."""
    for answer in [node.submit(method) for node in nodes]:
        with suppress(TfdistError):
            answer.result()


def _deliver(launch: Launch, kept: set[str]) -> Failure | None:
    """Move what a remote chief saved to where the user asked for it."""
    for name, path in launch.job.spec.outputs.items():
        copy = launch.folder.output(name, path)
        if name in kept:
            continue
        if not copy.exists():
            return Failure(kind="host_lost", reason=f"{path.name} did not come back.")
        try:
            atomic_copy(copy, path)
            copy.unlink()
        except OSError:
            launch.on_event(Kept(option=name, place=str(copy)))
    return None
