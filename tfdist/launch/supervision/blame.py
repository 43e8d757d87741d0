"""Say which worker failed first, and why. Its peers only die of it, and say so more loudly."""

import signal
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tfdist.launch.nodes.node import Node, wait_all
from tfdist.launch.nodes.service import Service
from tfdist.launch.rendezvous import Seat
from tfdist.launch.supervision.watch import Watch, Worker
from tfdist.results.record import FailureKind
from tfdist.util.addresses import split_address
from tfdist.util.errors import TfdistError
from tfdist.util.logged_commands import log_ending
from tfdist.util.nccl_log import SAME_NETWORK, NcclLog
from tfdist.util.network import REFUSED
from tfdist.util.wording import listed
from tfdist.worker.events import Failure

# This is long enough to tell a frozen worker from a busy one, once a peer has given up on it.
SUSPECT_SECONDS = 3.0


class Blame:
    def __init__(self, watch: Watch, peers: Sequence[str]) -> None:
        self._watch = watch
        self._peers = peers

    def first_failure(self) -> Failure:
        watch = self._watch
        reports = sorted(
            ((worker, worker.failure) for worker in watch.workers if worker.failure),
            key=lambda pair: (pair[0].noticed, pair[1].time),
        )
        for worker, failure in reports:
            if failure.reason and failure.kind != "collective_timeout":
                return self._located(worker, failure)
        if watch.lost:
            return self._lost(*next(iter(watch.lost.items())))
        dead = sorted((w for w in watch.workers if w.died), key=lambda w: w.noticed)
        for worker in dead:
            # TensorFlow and Gloo abort when a peer goes, and mpirun kills those that are left.
            in_turn = (
                worker.state.status is None and reports and reports[0][0].noticed < worker.noticed
            )
            if worker.state.status != -signal.SIGABRT and not in_turn:
                return self._death(worker)
        if found := self.frozen(SUSPECT_SECONDS) or self.cut_off():
            return found
        if dead and not (reports and reports[0][0].noticed < dead[0].noticed):
            death = self._death(dead[0])
            if reports and reports[0][0].noticed == dead[0].noticed:
                # Either may have brought the other down.
                other = self._with_log("crashed", reports[0][0], "failed at the same moment")
                return death.model_copy(update={"reason": f"{death.reason}\n{other.reason}"})
            return death
        if reports:
            worker, failure = reports[0]
            return failure if failure.reason else self._with_log("crashed", worker, "failed")
        node, status = watch.mpirun or (watch.nodes[0], 0)
        ending = self._ending(node, watch.folder.launcher_log)
        reason = f"mpirun exited with status {status} before its workers were done. {ending}"
        return Failure(kind="crashed", reason=reason)

    def frozen(self, seconds: float) -> Failure | None:
        for worker in self._watch.workers:
            # Loading TensorFlow from a cold network disk looks the same, but for the state.
            if worker.state.frozen_seconds > seconds and (worker.joined or worker.state.suspended):
                how = f"was frozen for {worker.state.frozen_seconds:.0f} s"
                return self._with_log("hung", worker, how)
        return None

    def cut_off(self) -> Failure | None:
        """Have every node try the way to every other, and name the one that fewest can reach."""
        seats = {
            n: s for n, s in self._watch.seats.items() if s.ranks and n not in self._watch.lost
        }
        if len(seats) < 2:
            return None
        broken = self._broken_links(seats)
        if not broken:
            return None
        counts = Counter(node for source, to, _ in broken for node in (source, to))
        # Of two nodes either may be at fault. A node that has no route left knows that it is.
        routeless = {source for source, _, why in broken if "network is unreachable" in why}
        worst = max(reversed(list(seats)), key=lambda node: (counts[node], node in routeless))
        source, to, why = next(link for link in broken if worst in link[:2])
        worker = next(worker for worker in self._watch.workers if worker.node is worst)
        how = f"was cut off: {source.name} cannot reach {seats[to].place.address} ({why})"
        return self._with_log("hung", worker, how)

    def _broken_links(self, seats: dict[Node, Seat]) -> list[tuple[Node, Node, str]]:
        try:
            # Try a worker's port, or else a free one: whichever a firewall had to let through.
            ports = [s.ports[0] if s.ports else n.call(Service.listen, 0) for n, s in seats.items()]
            targets = [
                (s.place.address, port) for s, port in zip(seats.values(), ports, strict=True)
            ]
            answers = wait_all(node.submit(Service.reach, targets) for node in seats)
            wait_all(node.submit(Service.hang_up) for node in seats)
        except TfdistError:
            return []
        return [
            (source, to, why)
            for source, problems in zip(seats, answers, strict=True)
            for to, why in zip(seats, problems, strict=True)
            if why and why != REFUSED and to is not source
        ]

    def stalled(self, seconds: float, doing: str, flag: str) -> Failure:
        # In a synchronous step, the worker that the others wait for is the one behind.
        worker = min(self._watch.workers, key=lambda one: (one.serves, one.state.pulse.ticks))
        alone = len(self._watch.workers) < self._watch.job.layout.processes
        how = f"got nowhere for {seconds:.0f} s while {doing}"
        if alone:
            how += ", so a peer may be frozen or cut off"
        return self._with_log("hung", worker, f"{how}. If that is only slow, raise {flag}")

    def missing_peer(self) -> Failure:
        watch, silent = self._watch, []
        with suppress(TfdistError):
            problems = watch.nodes[0].call(Service.reach, list(map(split_address, self._peers)))
            silent = [address for address, why in zip(self._peers, problems, strict=True) if why]
        unborn = [worker.name for worker in watch.workers if not worker.events_seen]
        if silent:
            who = f"nothing listens at {', '.join(silent)}"
        else:
            who = (
                f"{', '.join(unborn)} had not started" if unborn else "not every worker had joined"
            )
        return Failure(
            kind="startup_timeout",
            reason=f"{who} after {watch.job.spec.startup_timeout:g} s. Check that every worker was "
            "started and that its port is open to the others, or raise --startup-timeout.",
        )

    def unlike_networks(self) -> Failure | None:
        """Fail nodes on which NCCL chose different networks, since it would wait for good."""
        chosen = {worker.network: worker for worker in reversed(self._watch.workers)}
        chosen.pop("", None)
        if len(chosen) < 2:
            return None
        choices = listed(
            f"{network} in {worker.name}" for network, worker in sorted(chosen.items())
        )
        return Failure(kind="workers_differ", reason=f"NCCL chose {choices}. {SAME_NETWORK}")

    def with_nccl_log(self, failure: Failure, *, stepped: bool) -> Failure:
        """Add what NCCL says of a crash or a hang, which a framework reports only as an error."""
        watch, hung = self._watch, failure.kind in ("hung", "collective_timeout")
        if watch.job.layout.device_type != "gpu" or not (hung or failure.kind == "crashed"):
            return failure
        logs = []
        for worker in watch.workers:
            with suppress(TfdistError):
                logs.append(worker.node.call(Service.nccl_log, worker.rank))
        log = max(logs, key=lambda log: bool(log.complaint), default=NcclLog())
        # Once a step has ended, the set-up is known to work.
        fix = "" if stepped else log.fix(hung_between_nodes=hung and watch.job.layout.nodes > 1)
        lines = [failure.reason, log.complaint and f"NCCL's last warning: {log.complaint}", fix]
        return failure.model_copy(update={"reason": "\n".join(filter(None, lines))})

    def _death(self, worker: Worker) -> Failure:
        node, status = self._watch.states[worker.node], worker.state.status
        if status in (None, -signal.SIGKILL) and node.out_of_memory:
            if worker.serves:
                reason = (
                    f"{worker.name} ran out of memory. Use --separate-servers, or more of them."
                )
                return Failure(kind="out_of_memory", reason=reason)
            return self._located(worker, Failure.out_of_memory(self._watch.job.layout))
        if node.full_disk:
            return self._located(worker, Failure.disk_full(node.full_disk))
        if status is None:
            return self._with_log("crashed", worker, "died")
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return self._with_log("preempted" if status == -signal.SIGTERM else "crashed", worker, how)

    def _lost(self, node: Node, error: TfdistError) -> Failure:
        workers = [worker for worker in self._watch.workers if worker.node is node]
        if not workers:
            return Failure(kind="host_lost", reason=error.cause)
        ending = log_ending(self._watch.folder.worker_log(workers[0].rank))
        return Failure(
            kind="host_lost", reason=f"{workers[0].name} is gone: {error.cause} {ending}"
        )

    def _located(self, worker: Worker, failure: Failure) -> Failure:
        """Name the worker in a failure that is one remote machine's, and not the whole run's."""
        if worker.node.remote and failure.kind in ("out_of_memory", "disk_full", "crashed"):
            return failure.model_copy(update={"reason": f"{worker.name}: {failure.reason}"})
        return failure

    def _with_log(self, kind: FailureKind, worker: Worker, what: str) -> Failure:
        ending = self._ending(worker.node, self._watch.folder.worker_log(worker.rank))
        return Failure(kind=kind, reason=f"{worker.name} {what}. {ending}")

    def _ending(self, node: Node, log: Path) -> str:
        try:
            return log_ending(log, node.call(Service.log_tail, log.name))
        except TfdistError:
            return log_ending(log)
