"""Keep track of a run's workers by polling its nodes."""

from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from tfdist.launch.nodes.node import Node
from tfdist.launch.nodes.process_group import GroupState, WorkerState
from tfdist.launch.nodes.service import Service
from tfdist.launch.rendezvous import Seat
from tfdist.results.record import Closing
from tfdist.results.store import RunFolder
from tfdist.spec.job import Job
from tfdist.util.errors import TfdistError
from tfdist.worker.events import Event, Failure, Joined, Networked, Notice, parse_event
from tfdist.worker.hub import process_name

ANSWER_SECONDS = 120.0


@dataclass
class Worker:
    node: Node
    state: WorkerState
    title: str
    serves: bool = False
    events_seen: int = 0
    joined: bool = False
    closed: bool = False
    network: str = ""
    failure: Failure | None = None
    noticed: int = 0
    """This counts the looks until it was seen to fail or die, as nodes' clocks may differ."""

    @property
    def rank(self) -> int:
        return self.state.rank

    @property
    def name(self) -> str:
        return f"{self.title} on {self.node.name}" if self.node.remote else self.title

    @property
    def died(self) -> bool:
        """Say whether it ended with neither a result nor a failure to report."""
        return self.state.ended and not (self.closed or self.failure)


class Watch:
    def __init__(self, job: Job, folder: RunFolder, seats: Sequence[tuple[Node, Seat]]) -> None:
        self.job = job
        self.folder = folder
        self.seats = dict(seats)
        self.nodes = list(self.seats)
        count = job.layout.workers
        self.workers = [
            Worker(node, WorkerState(rank=rank), process_name(rank, count), rank >= count)
            for node, seat in seats
            for rank in seat.ranks
        ]
        """The servers are among these, since they are watched in the same way."""
        self.states: dict[Node, GroupState] = {}
        self.lost: dict[Node, TfdistError] = {}
        self._looks = 0
        self._noticed: set[str] = set()

    @property
    def all_closed(self) -> bool:
        return all(worker.closed for worker in self.workers)

    @property
    def all_reported(self) -> bool:
        return all(worker.closed or worker.failure for worker in self.workers)

    @property
    def all_ended(self) -> bool:
        return all(worker.state.ended for worker in self.workers)

    @property
    def mpirun(self) -> tuple[Node, int] | None:
        """Return the node on which mpirun ran and its exit status, once it has ended."""
        ended = (
            (n, s.mpirun_status) for n, s in self.states.items() if s.mpirun_status is not None
        )
        return next(ended, None)

    @property
    def troubled(self) -> bool:
        # Workers on other nodes may have been looked at just before they ended well.
        mpirun_failed = self.mpirun and (self.mpirun[1] or not any(w.joined for w in self.workers))
        return bool(self.lost or mpirun_failed or any(w.died or w.failure for w in self.workers))

    def look(self) -> list[Event]:
        """Poll every node, and return the first worker's new events and all workers' notices."""
        self._looks += 1
        by_rank = {worker.rank: worker for worker in self.workers}
        passed_on: list[Event] = []
        asked = [(node, node.submit(Service.look)) for node in self.nodes if node not in self.lost]
        for node, answer in asked:
            # It still pings, but is stuck on a disk or a GPU.
            if not wait([answer], ANSWER_SECONDS).done:
                node.give_up(f"it did not answer for {ANSWER_SECONDS:g} s")
            try:
                self.states[node] = answer.result()
            except TfdistError as error:
                self.lost[node] = error
                continue
            for text in set(self.states[node].notices) - self._noticed:
                self._noticed.add(text)
                passed_on.append(Notice(text=text))
            for state in self.states[node].workers:
                passed_on += self._update(by_rank[state.rank], state)
        return passed_on

    def _update(self, worker: Worker, state: WorkerState) -> list[Event]:
        worker.state = state
        worker.events_seen += len(state.events)
        events = [parse_event(line) for line in state.events]
        for event in events:
            match event:
                case Joined():
                    worker.joined = True
                case Networked():
                    worker.network = event.network
                case Closing():
                    worker.closed = True
                case Failure():
                    worker.failure = event
        if not worker.noticed and (worker.failure or worker.died):
            worker.noticed = self._looks
        first = worker is self.workers[0]
        return [event for event in events if first or isinstance(event, Notice)]
