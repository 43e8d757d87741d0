"""Join a run's processes through its chief, over TCP, where no library offers them collectives."""

import json
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from tfdist.util import network
from tfdist.util.addresses import split_address
from tfdist.util.cores import allowed_cpus, physical_core
from tfdist.worker.events import RunFailedError

_GREETING = b"tfdist rank "
_GREETING_SECONDS = 10.0
_GO_ON, _DONE, _STOPPING = b"", b"done", b"stopping"
# A Connection reads a longer message more slowly than its pieces.
_PIECE_BYTES = 2**20


def process_name(rank: int, workers: int) -> str:
    return f"worker {rank}" if rank < workers else f"server {rank - workers}"


class Hub:
    """A Hub is one process's lines: the chief's to all others, and any other's to the chief.

    `addresses` are those of the `workers` and then of the servers. The chief listens at the first.
    A line closes with its process, so no process waits for one that has ended.
    """

    def __init__(self, addresses: Sequence[str], rank: int, workers: int) -> None:
        self.rank, self.workers = rank, workers
        self.servers = range(workers, len(addresses))
        self.server_stopping = False
        """On the chief, this says whether a server was told to stop."""
        self.server_cores: list[tuple[str, int]] = []
        self._lines: dict[int, Connection] = {}
        host, port = split_address(addresses[0])
        if rank:
            network.wait_until_served(host, port)
            self._lines[0] = _line(socket.create_connection((host, port)))
            self._lines[0].send_bytes(_GREETING + str(rank).encode())
            if rank in self.servers:
                cores = [(socket.gethostname(), physical_core(cpu)) for cpu in allowed_cpus()]
                self._send(0, json.dumps(cores).encode())
            return
        # It stays open, since a supervisor tries this port to tell if the node is cut off.
        self._listener = network.listen(port)
        awaited = {_GREETING + str(other).encode(): other for other in range(1, len(addresses))}
        while awaited:
            line = _line(self._listener.accept()[0])
            with suppress(EOFError, OSError, KeyError):  # A check of the port is no peer.
                if line.poll(_GREETING_SECONDS):
                    other = awaited.pop(line.recv_bytes(100))
                    self._lines[other] = line
        for server in self.servers:
            self.server_cores += map(tuple, json.loads(self._receive(server)))

    def collect(self, message: bytes) -> list[bytes]:
        """Return every worker's `message` on the chief, and nothing on the others."""
        if self.rank:
            self._send(0, message)
            return []
        for server in self.servers:
            self._send(server, _GO_ON)
        messages = [message, *map(self._receive, range(1, self.workers))]
        self.server_stopping = _STOPPING in list(map(self._receive, self.servers))
        return messages

    def announce(self, message: bytes) -> bytes:
        """Return the chief's `message` on every worker."""
        if self.rank:
            return self._receive(0)
        for worker in range(1, self.workers):
            self._send(worker, message)
        return message

    def answer_chief(self, stopping: Callable[[], bool]) -> bool:
        """On a server, answer the chief's next call. Return False once the run is done."""
        if self._receive(0) == _DONE:
            return False
        self._send(0, _STOPPING if stopping() else _GO_ON)
        return True

    def check_servers(self) -> None:
        """On the chief, raise if a server has left. Between calls, only that is heard from one."""
        for server in self.servers:
            if self._lines[server].poll():
                self._receive(server)

    def dismiss_servers(self) -> None:
        for server in () if self.rank else self.servers:
            self._send(server, _DONE)

    def _send(self, rank: int, message: bytes) -> None:
        with self._line_to(rank) as line:
            for start in range(0, len(message) + 1, _PIECE_BYTES):
                line.send_bytes(message[start : start + _PIECE_BYTES])

    def _receive(self, rank: int) -> bytes:
        with self._line_to(rank) as line:
            pieces = [line.recv_bytes()]
            while len(pieces[-1]) == _PIECE_BYTES:
                pieces.append(line.recv_bytes())
        return b"".join(pieces)

    @contextmanager
    def _line_to(self, rank: int) -> Iterator[Connection]:
        try:
            yield self._lines[rank]
        except (EOFError, OSError):
            cause = f"{process_name(rank, self.workers)} has left the run."
            raise RunFailedError("collective_timeout", cause, "Its log says why.") from None


def _line(connected: socket.socket) -> Connection:
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(connected.detach())
