"""A Node is where a launcher calls the methods of a Service, on this machine or another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Concatenate, ParamSpec, TypeVar

from tfdist.launch.machine import Machine
from tfdist.launch.nodes.service import Service
from tfdist.util.errors import TfdistError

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
