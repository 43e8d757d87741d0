"""Talk to a node at the other end of ssh or srun."""

import itertools
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Concatenate

import psutil
from pydantic import TypeAdapter

from tfdist.launch.machine import Machine
from tfdist.launch.nodes.node import Node, NodeLostError, P, R
from tfdist.launch.nodes.service import Service
from tfdist.launch.nodes.wire import Message, SilenceError, Wire, adapters, source_version
from tfdist.results.record import Environment
from tfdist.spec import entry_points
from tfdist.spec.entry_points import python_arguments
from tfdist.spec.families.topology import LibraryBuild
from tfdist.spec.layout import DeviceType
from tfdist.spec.loops.loop_info import NodeFacts
from tfdist.spec.loops.loop_registry import DEFAULT_LOOP
from tfdist.util import errors
from tfdist.util.frameworks import Framework
from tfdist.util.logged_commands import last_lines
from tfdist.util.processes import end_trees

AGENT = python_arguments(entry_points.AGENT)
# This allows for logging in, loading modules and importing from a cold network disk.
GREETING_SECONDS = 120.0
LEAVING_SECONDS = 5.0


class RemoteNode(Node):
    """A RemoteNode is one connection. Once it is lost, every call fails, and it is replaced."""

    remote = True

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        say: Callable[[str], None],
        advise: Callable[[str], str],
    ) -> None:
        """Run `command`. If it fails, `advise` finds the fix from what it printed."""
        self.name = name
        self.lost: errors.TfdistError | None = None
        self._say = say
        self._advise = advise
        self._greeted = False
        self._ids = itertools.count()
        self._waiting: dict[int, tuple[Future[Any], TypeAdapter[Any]]] = {}
        self._lock = threading.Lock()
        self._log = tempfile.NamedTemporaryFile(prefix="tfdist-connection-")  # noqa: SIM115
        # In its own session, it outlives a Ctrl-C and can bring the checkpoint back.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._pipes = (self._process.stdin, self._process.stdout)
        self._wire = Wire(self._process.stdout.fileno(), self._process.stdin.fileno())
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def submit(
        self, method: Callable[Concatenate[Service, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> Future[R]:
        arguments, result = adapters(method)
        future: Future[R] = Future()
        with self._lock:
            if self.lost:
                future.set_exception(self.lost)
                return future
            number = next(self._ids)
            self._waiting[number] = (future, result)
        encoded = [a.dump_json(value).decode() for a, value in zip(arguments, args, strict=True)]
        name = f"{method.__module__}:{method.__qualname__}"
        self._wire.send({"id": number, "method": name, "args": encoded})
        return future

    def give_up(self, why: str) -> None:
        self._fail(self._explain(why))
        self.hang_up()

    def hang_up(self) -> None:
        """Tell the agent to clean up and leave, without waiting for it."""
        self._wire.close()
        self._pipes[0].close()

    def close(self) -> None:
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.lost else LEAVING_SECONDS)
        if self._process.poll() is None:
            end_trees([psutil.Process(self._process.pid)], grace_seconds=1)
            self._process.wait()
        self._reader.join()
        self._pipes[1].close()
        self._log.close()

    def _read(self) -> None:
        how = "the connection closed"
        try:
            for message in self._wire.receive(GREETING_SECONDS):
                if "build" in message and message["build"] != source_version():
                    self._fail(self._other_version(message["build"]))
                    return
                self._greeted = True
                self._take(message)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)  # This lets its last output reach the log.
        except SilenceError as silence:
            how = str(silence)
        except ValueError:
            how = "something else wrote into the connection"
        self._fail(self._explain(how))

    def _take(self, message: Message) -> None:
        if "say" in message:
            self._say(f"{self.name}: {message['say']}")
        if "id" not in message:
            return
        with self._lock:
            if not self.lost:
                self._resolve(message)

    def _resolve(self, message: Message) -> None:
        future, result = self._waiting[message["id"]]
        if "error" in message:
            kind, cause, fix = message["error"]
            error = getattr(errors, kind, errors.TfdistError)
            future.set_exception(error(f"on {self.name}, {cause}", fix))
        else:
            future.set_result(result.validate_json(message["result"]))
        del self._waiting[message["id"]]

    def _fail(self, error: errors.TfdistError) -> None:
        self._wire.close()
        with self._lock:
            self.lost = self.lost or error
            while self._waiting:
                self._waiting.popitem()[1][0].set_exception(error)

    def _explain(self, how: str) -> NodeLostError:
        said = last_lines(Path(self._log.name))
        if self._greeted:
            return NodeLostError(f"contact with {self.name} was lost: {how}.\n{said}".strip())
        cause = f"tfdist could not be started on {self.name}"
        return NodeLostError(
            f"{cause}:\n{said}" if said else f"{cause}: {how}.", self._advise(said)
        )

    def _other_version(self, theirs: str) -> NodeLostError:
        return NodeLostError(
            f"{self.name} has tfdist {theirs}, and this machine has {source_version()}.",
            "Install the same tfdist on both, from the same commit.",
        )


class RemoteMachine(Machine):
    """A RemoteMachine has a node answer what planning asks of a machine."""

    def __init__(self, node: Callable[[], Node]) -> None:
        super().__init__(*node().call(Service.hardware))

        @cache
        def ask(method: Callable[..., Any], *args: Any) -> Future[Any]:
            return node().submit(method, *args)

        self._ask: Callable[..., Future[Any]] = ask

    def device_type(self, requested: str, framework: Framework = "tensorflow") -> DeviceType:
        return self._answer(Service.device_type, requested, framework)

    def library(self, name: str) -> LibraryBuild:
        return self._answer(Service.library, name)

    def environment(
        self, device_type: DeviceType, *, loop: str = DEFAULT_LOOP, libraries: tuple[str, ...] = ()
    ) -> Environment:
        return self._answer(Service.environment, device_type, loop, libraries)

    def loop_facts(self, loop: str) -> NodeFacts:
        return self._answer(Service.loop_facts, loop)

    def start_asking(self, requested: str, framework: Framework, libraries: Sequence[str]) -> None:
        """Begin the look-ups that import a framework, so that all nodes make them at once."""
        self._ask(Service.device_type, requested, framework)
        for name in libraries:
            self._ask(Service.library, name)

    def _answer(self, method: Callable[..., R], *args: Any) -> R:
        answer: R = self._ask(method, *args).result()
        return answer
