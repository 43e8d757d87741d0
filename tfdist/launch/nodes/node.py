"""Call a Service's methods on a node, and send files to nodes that share no disk with this one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tfdist.launch.machine import Machine
from tfdist.launch.nodes.node_files import CHUNK_BYTES
from tfdist.launch.nodes.service import Service
from tfdist.spec.user_facts import CodeFiles
from tfdist.usercode.cached_copy import copy_folder
from tfdist.util.errors import TfdistError

CODE_CHUNK_BYTES = 2**22  # A saved model can be large, and no other call waits behind it.


P = ParamSpec("P")
R = TypeVar("R")


class NodeLostError(TfdistError):
    """A node cannot be reached, or has stopped answering."""


class Node(ABC):
    name: str
    remote: bool

    @abstractmethod
    def submit(
        self, method: Callable[Concatenate[Service, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]:
        """Start a call. Its future always ends, if need be with NodeLostError."""

    @abstractmethod
    def close(self) -> None: ...

    def give_up(self, why: str) -> None:  # noqa: B027
        """Fail every call, now and later, as if the connection had been lost."""

    def call(
        self, method: Callable[Concatenate[Service, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self.submit(method, *args, **kwargs).result()


def wait_all(futures: Iterable[Future[R]]) -> list[R]:
    """Start every call before waiting for any, so that the nodes work at once."""
    return [future.result() for future in list(futures)]


class LocalNode(Node):
    remote = False

    def __init__(self, machine: Machine) -> None:
        self.service = Service(machine, lambda _: None, remote=False)
        self.name = "this machine"

    def submit(
        self, method: Callable[Concatenate[Service, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]:
        future: Future[R] = Future()
        future.set_result(method(self.service, *args, **kwargs))
        return future

    def close(self) -> None:
        self.service.close()


def send_file(node: Node, path: Path) -> None:
    """Put `path` in the folder of the run that is open on `node`."""
    for chunk, last in _chunks(path, CHUNK_BYTES):
        node.call(Service.write, path.name, chunk, last)


def send_code(nodes: Sequence[Node], code: CodeFiles) -> None:
    """Give each node the user's files that it lacks."""
    answers = wait_all(node.submit(Service.keep_code, code) for node in nodes)
    for name in code.files:
        targets = {
            node: folder / name
            for node, (folder, missing) in zip(nodes, answers, strict=True)
            if name in missing
        }
        if not targets:
            continue
        for chunk, last in _chunks(copy_folder(code) / name, CODE_CHUNK_BYTES):
            wait_all(
                node.submit(Service.write_code, path, chunk, last) for node, path in targets.items()
            )


def _chunks(path: Path, size: int) -> Iterator[tuple[bytes, bool]]:
    """Yield each chunk of a file, and whether it is the last. Even an empty file has one."""
    with path.open("rb") as file:
        while len(chunk := file.read(size)) == size:
            yield chunk, False
        yield chunk, True
